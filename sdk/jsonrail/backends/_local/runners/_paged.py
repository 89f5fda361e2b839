"""The runner for CUDA: a paged key-value cache, which the attention kernel in `_kernel` reads in place.

The feeds of a step are joined into one row. The kernel is told where each feed starts in that row, how many tokens its
slot holds, and in which pages. So it reads each request's keys by their real length and window, and nothing is copied.

Those numbers are tensors, so a CUDA graph serves requests of any lengths. Only the number of tokens is fixed, and a
step is padded to the size of the smallest graph that holds it. Three feeds of 1, 5 and 3 tokens, with 700, 40 and 0
tokens cached, run on a runner with four slots as:

    tokens          a   bbbbb ccc .......   (the dots are padding)
    query starts    0   1     6   9   16   16
    key lengths     701 45    3   7   0

The padding is one more feed. It keeps its keys in a spare page, which no request reads.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from jsonrail.backends._local.runners._attention import ForwardPass, LayerAttention, layout_of
from jsonrail.backends._local.runners._experts import group_tokens_by_expert
from jsonrail.backends._local.runners._graphs import Capture, Graphs
from jsonrail.backends._local.runners._llama import LeanLlama
from jsonrail.backends._local.runners._pages import PAGE, PageTable, pages_for
from jsonrail.backends._local.runners._runner import GPU_STEP_COST, MAX_PICKS, Feed, Runner

# In a longer pass the device is busy while Python launches kernels, so a graph and its padding would gain little.
_GRAPH_TOKENS = (1, 2, 4, 8, 16, 32, 64, 128, 192, 256, 384, 512)


class _PassShape(NamedTuple):
    """All that a graph of a pass fixes."""

    tokens: int
    #: The most feeds, not counting the padding.
    feeds: int
    logit_rows: int


class _Inputs(NamedTuple):
    """The inputs of a pass, which are views of one tensor so that they reach the device in one copy."""

    tokens: Tensor
    positions: Tensor
    #: The page, and the place in it, to which each token's key and value go.
    token_pages: Tensor
    token_places: Tensor
    wanted: Tensor
    #: Where each feed starts in the row, and where the last one ends.
    query_starts: Tensor
    key_lengths: Tensor
    #: The pages of each feed's slot, in rows of equal length.
    pages: Tensor


class _LayerCache(NamedTuple):
    """Both tensors are `[pages, PAGE, kv heads, size]`."""

    keys: Tensor
    values: Tensor


def page_size(layout: Sequence[LayerAttention]) -> int:
    """How many numbers a page holds, for the keys and values of all layers."""
    return PAGE * sum(layer.kv_heads * (layer.key_size + layer.value_size) for layer in layout)


class Paged(Runner):
    """All slots share `pages` pages, which must hold one whole context.

    `lean`, if it is given, runs the passes in place of the model's own code. They run eagerly until `capture_graphs`.
    """

    chunk = 2048
    step_cost = GPU_STEP_COST
    is_asynchronous = True

    def __init__(self, model: Any, slots: int, context: int, pages: int, lean: LeanLlama | None = None) -> None:
        self.slots = slots
        group_tokens_by_expert(model)
        self._model = model
        self._lean = lean
        self._device = model.device
        self._context = context
        self._graphs: Graphs[_PassShape] = Graphs(model.device)
        self._table = PageTable(slots, pages)
        self._spare_page = pages
        self._pages_in_row = pages_for(max(context, *_GRAPH_TOKENS))
        layout = layout_of(model)
        # A page is contiguous across all layers, so that copying a prefix takes one operation for each of its pages.
        self._memory = torch.empty(pages + 1, page_size(layout), dtype=model.dtype, device=model.device)
        self._cache = list(_layer_caches(self._memory, layout))

    def capture_graphs(self, capture: Capture) -> None:
        """Record a graph for each size of pass. Call this while the slots are empty."""
        # The largest comes first, so that the others fit in the memory that it has taken.
        for tokens in reversed(_GRAPH_TOKENS):
            shape = _PassShape(tokens, min(tokens, self.slots), min(tokens, self.slots * MAX_PICKS))
            length = min(tokens, self._context)
            self._table.resize({0: length})
            sample = self._pack([Feed(0, 0, [index % 8 for index in range(length)], [length - 1])], shape)
            self._graphs.record(shape, capture, partial(self._run, shape), self._pack([], shape), sample)
        self.clear(0)

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        self._table.resize({feed.slot: feed.end for feed in feeds})
        tokens, wanted = sum(len(feed.tokens) for feed in feeds), sum(len(feed.wanted) for feed in feeds)
        fitting = [shape for shape in self._graphs.shapes if tokens <= shape.tokens and wanted <= shape.logit_rows]
        if fitting and not feeds[0].has_image:
            shape = min(fitting)
            # The logits are cloned, because the next replay writes to the same buffer.
            return self._graphs.replay(shape, self._pack(feeds, shape))[:wanted].clone()
        shape = _PassShape(tokens, len(feeds), wanted)
        return self._run(shape, self._pack(feeds, shape).to(self._device, non_blocking=True))

    def has_room(self, lengths: Mapping[int, int]) -> bool:
        return self._table.has_room({slot: min(length, self._context) for slot, length in lengths.items()})

    def copy(self, source: int, target: int, length: int) -> None:
        self._table.resize({target: length})
        for target_page, source_page in zip(self._table.held[target], self._table.held[source], strict=False):
            self._memory[target_page].copy_(self._memory[source_page])

    def clear(self, slot: int) -> None:
        # The kernel reads nothing past the end of a feed, so the pages may keep their numbers.
        self._table.resize({slot: 0})

    def _sizes(self, shape: _PassShape) -> list[int]:
        """The size of each field of `_Inputs`."""
        feeds = shape.feeds + 1
        return [*[shape.tokens] * 4, shape.logit_rows, feeds + 1, feeds, feeds * self._pages_in_row]

    def _pack(self, feeds: Sequence[Feed], shape: _PassShape) -> Tensor:
        """Join the fields of `_Inputs` in one tensor on the host."""
        tokens: list[int] = []
        positions: list[int] = []
        cache_indexes: list[int] = []
        wanted: list[int] = []
        pages = np.full((shape.feeds + 1, self._pages_in_row), self._spare_page)
        for row, feed in enumerate(feeds):
            wanted += [len(tokens) + index for index in feed.wanted]
            tokens += feed.tokens
            positions += feed.positions
            cache_indexes += self._table.indexes(feed.slot, feed.start, feed.end)
            held = self._table.held[feed.slot]
            pages[row, : len(held)] = held

        padding, empty_feeds = shape.tokens - len(tokens), [0] * (shape.feeds - len(feeds))
        cache_indexes += [self._spare_page * PAGE + index % PAGE for index in range(padding)]
        fields: list[Any] = [
            tokens + [0] * padding,
            positions + [0] * padding,
            *np.divmod(cache_indexes, PAGE),
            wanted + [0] * (shape.logit_rows - len(wanted)),
            list(accumulate([0, *(len(feed.tokens) for feed in feeds), padding, *empty_feeds])),
            [*(feed.end for feed in feeds), padding, *empty_feeds],
            pages.ravel(),
        ]
        return torch.from_numpy(np.concatenate([np.asarray(field, dtype=np.int64) for field in fields]))

    def _run(self, shape: _PassShape, packed: Tensor) -> Tensor:
        inputs = _Inputs(*packed.split_with_sizes(self._sizes(shape)))
        forward_pass = _PagedPass(self._cache, inputs)
        if self._lean is not None:
            return self._lean.run(forward_pass, inputs.tokens, inputs.positions, inputs.wanted)
        return forward_pass.run(self._model, inputs.tokens, inputs.positions, inputs.wanted)


def _layer_caches(memory: Tensor, layout: Sequence[LayerAttention]) -> Iterator[_LayerCache]:
    """Each layer's part of every page."""
    for layer, part in zip(layout, memory.split_with_sizes([page_size([each]) for each in layout], 1), strict=True):
        halves = part.tensor_split([PAGE * layer.kv_heads * layer.key_size], dim=1)
        yield _LayerCache(*(half.view(len(memory), PAGE, layer.kv_heads, -1) for half in halves))


class _PagedPass(ForwardPass):
    def __init__(self, cache: list[_LayerCache], inputs: _Inputs) -> None:
        super().__init__()
        self._cache = cache
        self._inputs = inputs
        self._pages = inputs.pages.view(len(inputs.key_lengths), -1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, attention: LayerAttention) -> Tensor:
        # Where Triton is missing this import fails, and the trial at load then chooses another runner.
        from jsonrail.backends._local.runners._kernel import paged_attention

        cache, inputs = self._cache[self.layer], self._inputs
        cache.keys[inputs.token_pages, inputs.token_places] = keys
        cache.values[inputs.token_pages, inputs.token_places] = values
        return paged_attention(
            queries,
            cache.keys,
            cache.values,
            attention,
            query_starts=inputs.query_starts,
            key_lengths=inputs.key_lengths,
            pages=self._pages,
        )
