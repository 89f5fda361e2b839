"""Passes in a few fixed shapes over a store that never moves, which is what CUDA graphs need."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from jsonrail.backends.local._attention import Head, Pass
from jsonrail.backends.local._graphs import Graphs
from jsonrail.backends.local._runner import MAX_ASKS, Feed, Runner

# Feeds up to this long share one pass. Longer ones are prompts, and padding the others to them would be a waste.
_SHORT = 32
_MIN_WIDTH = 8
_MIN_LENGTH = 512


class Shape(NamedTuple):
    rows: int
    width: int
    #: How many positions of each slot attention looks at.
    length: int

    @property
    def asks(self) -> int:
        return self.rows * min(self.width, MAX_ASKS)


class Fixed(Runner):
    """`layout` has the kv heads and the entry size of each layer. Without `graphs`, the same passes run eagerly."""

    chunk = 2048
    step_cost = 256.0

    def __init__(
        self, model: Any, slots: int, context: int, layout: Sequence[tuple[int, int]], graphs: Graphs | None
    ) -> None:
        self.slots = slots
        self._model, self._device, self._graphs = model, model.device, graphs
        # Attention kernels want aligned lengths. Padding is written to one position more, which nothing reads.
        self._length = -(-context // 16) * 16
        self._store = [
            torch.zeros(slots, heads, self._length + 1, size, dtype=model.dtype, device=model.device)
            for heads, size in layout
        ]

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        logits: dict[int, Tensor] = {}
        for _, alike in groupby(sorted(feeds, key=_size_class), _size_class):
            group = list(alike)
            counts = [len(feed.wanted) for feed in group]
            # Cloned, because the next graph writes to the same buffer.
            rows = self._run(group)[: sum(counts)].clone().split_with_sizes(counts)
            logits.update(zip((feed.slot for feed in group), rows, strict=True))
        return torch.cat([logits[feed.slot] for feed in feeds])

    def copy(self, source: int, target: int, length: int) -> None:
        for layer in self._store:
            layer[target, :, :length] = layer[source, :, :length]

    def clear(self, slot: int) -> None:
        # Hidden positions are still multiplied by zero, so an overflow left there would spoil the next request.
        for layer in self._store:
            layer[slot].zero_()

    def _run(self, feeds: list[Feed]) -> Tensor:
        shape = Shape(
            _bucket(len(feeds), 1),
            _bucket(max(len(feed.tokens) for feed in feeds), _MIN_WIDTH),
            min(_bucket(max(feed.start + len(feed.tokens) for feed in feeds), _MIN_LENGTH), self._length),
        )
        inputs = torch.tensor(self._lay_out(feeds, shape))
        run = partial(self._pass, shape)
        if self._graphs:
            return self._graphs.run(shape, run, inputs, sum(len(feed.wanted) for feed in feeds))
        return run(inputs.to(self._device, non_blocking=True))

    def _lay_out(self, feeds: list[Feed], shape: Shape) -> list[int]:
        """All the inputs of a pass in one list, so that they reach the device in one copy."""
        tokens: list[int] = []
        positions: list[int] = []
        targets: list[int] = []
        wanted: list[int] = []
        rows = feeds + [Feed(feeds[0].slot, 0, [], [])] * (shape.rows - len(feeds))
        for feed in rows:
            padding, span = shape.width - len(feed.tokens), range(feed.start, feed.start + len(feed.tokens))
            wanted += [len(tokens) + index for index in feed.wanted]
            tokens += feed.tokens + [0] * padding
            positions += [*span, *[0] * padding]
            targets += [*span, *[self._length] * padding]
        return tokens + positions + targets + [feed.slot for feed in rows] + wanted + [0] * (shape.asks - len(wanted))

    def _pass(self, shape: Shape, inputs: Tensor) -> Tensor:
        tokens, positions, targets, slots, wanted = inputs.split_with_sizes(
            [shape.rows * shape.width] * 3 + [shape.rows, shape.asks]
        )
        return _FixedPass(self._store, shape, slots, positions, targets).run(self._model, tokens, positions, wanted)


class _FixedPass(Pass):
    def __init__(self, store: list[Tensor], shape: Shape, slots: Tensor, positions: Tensor, targets: Tensor) -> None:
        super().__init__()
        self._store, self._shape, self._slots = store, shape, slots
        self._positions, self._targets = positions.view(shape.rows, 1, -1), targets.view(shape.rows, -1)
        self._biases: dict[tuple[int, int | None], Tensor] = {}

    def attend(self, queries: Tensor, entries: Tensor, head: Head) -> Tensor:
        (rows, width, length), held = self._shape, self._store[self.layer]
        if (kind := (head.group, head.window)) not in self._biases:
            self._biases[kind] = head.bias(self._positions, length, queries.dtype)
        held[self._slots[:, None], :, self._targets] = torch.unflatten(entries.transpose(0, 1), 0, (rows, width))
        own_queries = torch.unflatten(queries, 1, (rows, -1)).transpose(0, 1)
        output = head(own_queries, held[:, :, :length].index_select(0, self._slots), self._biases[kind])
        return output.transpose(0, 1).flatten(1, 2)


def _bucket(size: int, least: int) -> int:
    return max(1 << (size - 1).bit_length(), least)


def _size_class(feed: Feed) -> int:
    return _bucket(len(feed.tokens), _SHORT)
