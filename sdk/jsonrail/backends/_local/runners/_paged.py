"""The runner for CUDA: a paged key-value cache, which torch's variable-length attention reads in place.

The feeds of a step are joined into one row. The kernel is told where each feed starts in that row, how many tokens its
slot holds, and in which pages. So it reads each request's keys by their real length and window, and nothing is copied.

Those numbers are tensors, so a CUDA graph serves requests of any lengths. Only the sizes of the tensors are fixed, and
they are rounded up to powers of two. Three feeds of 1, 5 and 3 tokens, with 700, 40 and 0 tokens cached, run as:

    tokens          a bbbbb ccc .......     (the dots are padding)
    query starts    0   1   6   9   9
    key lengths     701 45  3   0

Padding belongs to no feed. It writes its keys to a spare page, which no request reads.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from jsonrail.backends._local.runners._attention import ForwardPass, LayerAttention, layout_of
from jsonrail.backends._local.runners._experts import group_tokens_by_expert
from jsonrail.backends._local.runners._graphs import Graphs
from jsonrail.backends._local.runners._pages import PAGE, PageTable, pages_for
from jsonrail.backends._local.runners._runner import GPU_STEP_COST, Feed, Runner

# In a longer pass the device is busy while Python launches kernels, so a graph and its padding would gain little.
_MAX_GRAPH_TOKENS = 512
# Fewer rows of logits would save little, and each size takes a graph of its own.
_MIN_LOGIT_ROWS = 16


class _PassShape(NamedTuple):
    """All that a graph of a pass fixes."""

    tokens: int
    #: The feeds, including empty ones that are padding.
    rows: int
    #: No feed is longer than this.
    longest_feed: int
    logit_rows: int


class _Inputs(NamedTuple):
    """The inputs of a pass, which are views of one tensor so that they reach the device in one copy."""

    tokens: Tensor
    positions: Tensor
    #: Where in the cache each token's key and value go.
    cache_indexes: Tensor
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


class Paged(Runner):
    """All slots share `pages` pages, which must hold one whole context. Without `graphs`, passes run eagerly."""

    chunk = 2048
    step_cost = GPU_STEP_COST

    def __init__(self, model: Any, slots: int, context: int, pages: int, graphs: Graphs | None) -> None:
        self.slots = slots
        group_tokens_by_expert(model)
        self._model = model
        self._device = model.device
        self._context = context
        self._graphs = graphs
        self._table = PageTable(slots, pages)
        self._spare_page = pages
        zeros = partial(torch.zeros, pages + 1, PAGE, dtype=model.dtype, device=model.device)
        self._cache = [
            _LayerCache(zeros(layer.kv_heads, layer.key_size), zeros(layer.kv_heads, layer.value_size))
            for layer in layout_of(model)
        ]

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        self._table.resize({feed.slot: feed.end for feed in feeds})
        tokens = sum(len(feed.tokens) for feed in feeds)
        wanted = sum(len(feed.wanted) for feed in feeds)
        longest_feed = max(len(feed.tokens) for feed in feeds)
        if self._graphs is None or tokens > _MAX_GRAPH_TOKENS or feeds[0].has_image:
            shape = _PassShape(tokens, len(feeds), longest_feed, wanted)
            inputs, sizes = self._pack_inputs(feeds, shape)
            return self._run(shape, sizes, inputs.to(self._device, non_blocking=True))

        shape = self._padded_shape(tokens, longest_feed, wanted)
        inputs, sizes = self._pack_inputs(feeds, shape)
        # The logits are cloned, because the next graph writes to the same buffer.
        return self._graphs.run(shape, partial(self._run, shape, sizes), inputs, wanted)[:wanted].clone()

    def has_room(self, lengths: Mapping[int, int]) -> bool:
        return self._table.has_room({slot: min(length, self._context) for slot, length in lengths.items()})

    def copy(self, source: int, target: int, length: int) -> None:
        self._table.resize({target: length})
        targets = self._pages_of(target)
        sources = self._pages_of(source)[: len(targets)]
        for tensor in chain.from_iterable(self._cache):
            tensor[targets] = tensor[sources]

    def clear(self, slot: int) -> None:
        # A kernel may multiply hidden positions by zero, so an overflow left there could spoil the next request.
        pages = self._pages_of(slot)
        self._table.resize({slot: 0})
        for tensor in chain.from_iterable(self._cache):
            tensor.index_fill_(0, pages, 0)

    def _pages_of(self, slot: int) -> Tensor:
        return torch.tensor(self._table.held[slot], dtype=torch.long).to(self._device, non_blocking=True)

    def _padded_shape(self, tokens: int, longest_feed: int, wanted: int) -> _PassShape:
        tokens = _power_of_two(tokens)
        return _PassShape(
            tokens=tokens,
            # If every feed has one token, the kernel takes a faster path, which needs as many rows as tokens.
            rows=min(tokens, _power_of_two(self.slots)),
            longest_feed=1 if longest_feed == 1 else tokens,
            logit_rows=min(tokens, _power_of_two(max(wanted, _MIN_LOGIT_ROWS))),
        )

    def _pack_inputs(self, feeds: Sequence[Feed], shape: _PassShape) -> tuple[Tensor, list[int]]:
        """Return the fields of `_Inputs` joined in one tensor, and the size of each."""
        tokens: list[int] = []
        positions: list[int] = []
        cache_indexes: list[int] = []
        wanted: list[int] = []
        query_starts = [0]
        pages: list[int] = []
        pages_in_row = pages_for(self._context)
        for feed in feeds:
            wanted += [len(tokens) + index for index in feed.wanted]
            tokens += feed.tokens
            positions += feed.positions
            cache_indexes += self._table.indexes(feed.slot, feed.start, feed.end)
            query_starts.append(len(tokens))
            pages += _padded(self._table.held[feed.slot], pages_in_row, self._spare_page)
        fields = [
            _padded(tokens, shape.tokens, 0),
            _padded(positions, shape.tokens, 0),
            _padded(cache_indexes, shape.tokens, self._spare_page * PAGE),
            _padded(wanted, shape.logit_rows, 0),
            _padded(query_starts, shape.rows + 1, len(tokens)),
            _padded([feed.end for feed in feeds], shape.rows, 0),
            _padded(pages, shape.rows * pages_in_row, self._spare_page),
        ]
        return torch.tensor(list(chain.from_iterable(fields))), [len(field) for field in fields]

    def _run(self, shape: _PassShape, sizes: list[int], packed: Tensor) -> Tensor:
        inputs = _Inputs(*packed.split_with_sizes(sizes))
        forward_pass = _PagedPass(self._cache, shape, inputs)
        return forward_pass.run(self._model, inputs.tokens, inputs.positions, inputs.wanted)


class _PagedPass(ForwardPass):
    def __init__(self, cache: list[_LayerCache], shape: _PassShape, inputs: _Inputs) -> None:
        super().__init__()
        self._cache = cache
        self._longest_feed = shape.longest_feed
        self._cache_indexes = inputs.cache_indexes
        self._query_starts = inputs.query_starts.int()
        self._key_lengths = inputs.key_lengths.int()
        self._pages = inputs.pages.int().view(shape.rows, -1)
        is_padding = torch.arange(shape.tokens, device=inputs.tokens.device) >= inputs.query_starts[-1:]
        self._is_padding = is_padding.view(-1, 1, 1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, attention: LayerAttention) -> Tensor:
        cache = self._cache[self.layer]
        cache.keys.flatten(0, 1).index_copy_(0, self._cache_indexes, keys)
        cache.values.flatten(0, 1).index_copy_(0, self._cache_indexes, values)
        output = paged_attention(
            queries,
            cache.keys,
            cache.values,
            attention,
            query_starts=self._query_starts,
            longest_feed=self._longest_feed,
            key_lengths=self._key_lengths,
            pages=self._pages,
        )
        # The kernel leaves the output of padding uninitialised, and it might hold NaNs.
        return output.masked_fill_(self._is_padding, 0)


def paged_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attention: LayerAttention,
    *,
    query_starts: Tensor,
    longest_feed: int,
    key_lengths: Tensor,
    pages: Tensor,
) -> Tensor:
    """Causal attention by torch's kernel. Each feed's queries are the last tokens of its `key_lengths` keys."""
    # Older releases of torch lack this module or its paging, and the trial at load then chooses another runner.
    from torch.nn.attention.varlen import varlen_attn

    if attention.softcap is not None or attention.sinks is not None:
        raise NotImplementedError("torch's paged attention cannot cap scores")
    earlier_keys = -1 if attention.window is None else attention.window - 1
    output = varlen_attn(
        queries.contiguous(),
        keys,
        values,
        cu_seq_q=query_starts,
        # The kernel wants a tensor of this shape, but it takes the lengths from `seqused_k`.
        cu_seq_k=query_starts,
        max_q=longest_feed,
        max_k=pages.shape[1] * PAGE,
        scale=attention.scale,
        window_size=(earlier_keys, 0 if attention.causal else longest_feed),
        enable_gqa=attention.group > 1,
        seqused_k=key_lengths,
        block_table=pages,
        # Left to split the keys of a paged cache, FlashAttention 2 sometimes returns NaNs.
        num_splits=1,
    )
    assert isinstance(output, Tensor)
    return output


def _padded(numbers: list[int], length: int, padding: int) -> list[int]:
    return numbers + [padding] * (length - len(numbers))


def _power_of_two(size: int) -> int:
    """Round `size` up to a power of two."""
    return 1 << (size - 1).bit_length()
