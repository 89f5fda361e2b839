"""The runner for CUDA: passes have a few fixed shapes and the cache never moves, which is what CUDA graphs need.

Feeds of about the same length share a pass. Its rows, their width and the length that attention reads are each rounded
up to a power of two. Three feeds of 1, 5 and 9 tokens, with up to 700 tokens cached, run as 4 rows of 16 tokens over
1,024 positions. Padding writes its entries to a spare position at the end of a slot, which nothing reads.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from jsonrail.backends.local.runners._attention import ForwardPass, LayerAttention
from jsonrail.backends.local.runners._graphs import Graphs
from jsonrail.backends.local.runners._runner import MAX_PICKS, Feed, Runner

# Feeds up to this long share one pass. Longer ones are prompts, and padding the others to them would be a waste.
_SHORT_FEED = 32
_MIN_WIDTH = 8
_MIN_LENGTH = 512
# Attention kernels want lengths that are a multiple of this.
_ALIGNMENT = 16


class PassShape(NamedTuple):
    rows: int
    #: The tokens in each row.
    width: int
    #: How many positions of each slot attention reads.
    length: int

    @property
    def logit_rows(self) -> int:
        return self.rows * min(self.width, MAX_PICKS)


class Fixed(Runner):
    """`layout` has the kv heads and the entry size of each layer. Without `graphs`, the same passes run eagerly."""

    chunk = 2048
    step_cost = 256.0

    def __init__(
        self, model: Any, slots: int, context: int, layout: Sequence[tuple[int, int]], graphs: Graphs | None
    ) -> None:
        self.slots = slots
        self._model = model
        self._device = model.device
        self._graphs = graphs
        #: The positions in a slot. This is also the index of the spare one.
        self._capacity = (context + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
        self._cache = [
            torch.zeros(slots, heads, self._capacity + 1, size, dtype=model.dtype, device=model.device)
            for heads, size in layout
        ]

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        logits_by_slot: dict[int, Tensor] = {}
        for _, same_size in groupby(sorted(feeds, key=_size_class), _size_class):
            group = list(same_size)
            counts = [len(feed.wanted) for feed in group]
            # The logits are cloned, because the next graph writes to the same buffer.
            logits = self._run(group)[: sum(counts)].clone()
            for feed, rows in zip(group, logits.split_with_sizes(counts), strict=True):
                logits_by_slot[feed.slot] = rows
        return torch.cat([logits_by_slot[feed.slot] for feed in feeds])

    def copy(self, source: int, target: int, length: int) -> None:
        for layer in self._cache:
            layer[target, :, :length] = layer[source, :, :length]

    def clear(self, slot: int) -> None:
        # Hidden positions are still multiplied by zero, so an overflow left there would spoil the next request.
        for layer in self._cache:
            layer[slot].zero_()

    def _run(self, feeds: list[Feed]) -> Tensor:
        shape = PassShape(
            rows=_power_of_two(len(feeds), at_least=1),
            width=_power_of_two(max(len(feed.tokens) for feed in feeds), at_least=_MIN_WIDTH),
            length=min(_power_of_two(max(feed.end for feed in feeds), at_least=_MIN_LENGTH), self._capacity),
        )
        inputs = torch.tensor(self._pack_inputs(feeds, shape))
        run = partial(self._run_packed, shape)
        if self._graphs:
            return self._graphs.run(shape, run, inputs, sum(len(feed.wanted) for feed in feeds))
        return run(inputs.to(self._device, non_blocking=True))

    def _pack_inputs(self, feeds: list[Feed], shape: PassShape) -> list[int]:
        """Put all the inputs of a pass in one list, so that they reach the device in one copy."""
        tokens: list[int] = []
        positions: list[int] = []
        cache_positions: list[int] = []
        wanted: list[int] = []
        empty_row = Feed(feeds[0].slot, 0, [], [])
        rows = feeds + [empty_row] * (shape.rows - len(feeds))
        for feed in rows:
            padding = shape.width - len(feed.tokens)
            own_positions = list(range(feed.start, feed.end))
            wanted += [len(tokens) + index for index in feed.wanted]
            tokens += feed.tokens + [0] * padding
            positions += own_positions + [0] * padding
            cache_positions += own_positions + [self._capacity] * padding
        wanted += [0] * (shape.logit_rows - len(wanted))
        slots = [feed.slot for feed in rows]
        return tokens + positions + cache_positions + slots + wanted

    def _run_packed(self, shape: PassShape, inputs: Tensor) -> Tensor:
        count = shape.rows * shape.width
        sizes = [count, count, count, shape.rows, shape.logit_rows]
        tokens, positions, cache_positions, slots, wanted = inputs.split_with_sizes(sizes)
        forward_pass = _FixedPass(self._cache, shape, slots, positions, cache_positions)
        return forward_pass.run(self._model, tokens, positions, wanted)


class _FixedPass(ForwardPass):
    def __init__(
        self, cache: list[Tensor], shape: PassShape, slots: Tensor, positions: Tensor, cache_positions: Tensor
    ) -> None:
        super().__init__()
        self._cache = cache
        self._shape = shape
        self._slots = slots
        self._positions = positions.view(shape.rows, 1, -1)
        self._cache_positions = cache_positions.view(shape.rows, -1)
        self._biases: dict[LayerAttention, Tensor] = {}

    def attend(self, queries: Tensor, entries: Tensor, attention: LayerAttention) -> Tensor:
        rows, width, length = self._shape
        cache = self._cache[self.layer]  # [slots, kv heads, positions, size]
        if attention not in self._biases:
            self._biases[attention] = attention.bias(self._positions, length, queries.dtype)

        entries_by_row = torch.unflatten(entries.transpose(0, 1), 0, (rows, width))  # [rows, width, kv heads, size]
        cache[self._slots[:, None], :, self._cache_positions] = entries_by_row
        queries_by_row = torch.unflatten(queries, 1, (rows, -1)).transpose(0, 1)  # [rows, kv heads, queries, size]
        visible = cache[:, :, :length].index_select(0, self._slots)
        output = attention(queries_by_row, visible, self._biases[attention])
        return output.transpose(0, 1).flatten(1, 2)


def _power_of_two(size: int, *, at_least: int) -> int:
    """Round `size` up to a power of two."""
    return max(1 << (size - 1).bit_length(), at_least)


def _size_class(feed: Feed) -> int:
    return _power_of_two(len(feed.tokens), at_least=_SHORT_FEED)
