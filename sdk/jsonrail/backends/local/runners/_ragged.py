"""The runner for the CPU, where every token costs time: passes have no padding, and slots grow as they are used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jsonrail.backends.local.runners._attention import ForwardPass, LayerAttention
from jsonrail.backends.local.runners._runner import Feed, Runner

_MIN_GROWTH = 256
# The parameters times the tokens of one step. This much takes a small processor about half a second.
_WORK_PER_STEP = 35_000_000_000
_MIN_CHUNK = 64
_MAX_CHUNK = 512

#: One slot's entries by layer, each of the shape `[1, kv heads, capacity, key size + value size]`.
_SlotCache = dict[int, Tensor]


class Ragged(Runner):
    """Joins the feeds into one row for the linear layers, and attends to each feed's slot in turn."""

    step_cost = 20.0

    def __init__(self, model: Any, slots: int, parameters: int) -> None:
        self.slots = slots
        self.chunk = min(max(_WORK_PER_STEP // parameters, _MIN_CHUNK), _MAX_CHUNK)
        self._model = model
        self._device = model.device
        self._cache: list[_SlotCache] = [{} for _ in range(slots)]

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        for feed in feeds:
            wanted += [len(tokens) + index for index in feed.wanted]
            tokens += feed.tokens
            positions += range(feed.start, feed.end)
        inputs = [torch.tensor(row, dtype=torch.long, device=self._device) for row in (tokens, positions, wanted)]
        return _RaggedPass(self._cache, feeds).run(self._model, *inputs)

    def copy(self, source: int, target: int, length: int) -> None:
        self._cache[target] = {
            layer: _with_more_room(entries, kept=length, needed=length)
            for layer, entries in self._cache[source].items()
        }

    def clear(self, slot: int) -> None:
        self._cache[slot] = {}


class _RaggedPass(ForwardPass):
    def __init__(self, cache: list[_SlotCache], feeds: Sequence[Feed]) -> None:
        super().__init__()
        self._cache = cache
        self._feeds = feeds
        self._lengths = [len(feed.tokens) for feed in feeds]
        self._biases: dict[LayerAttention, list[Tensor]] = {}

    def attend(self, queries: Tensor, entries: Tensor, attention: LayerAttention) -> Tensor:
        queries_by_feed = queries[None].split_with_sizes([length * attention.group for length in self._lengths], dim=2)
        entries_by_feed = entries[None].split_with_sizes(self._lengths, dim=2)
        biases = self._biases_for(attention, queries)
        outputs = [
            attention(own_queries, self._store(feed, own_entries), bias)
            for feed, own_queries, own_entries, bias in zip(
                self._feeds, queries_by_feed, entries_by_feed, biases, strict=True
            )
        ]
        if len(outputs) == 1:
            return outputs[0][0]
        return torch.cat(outputs, dim=2)[0]

    def _biases_for(self, attention: LayerAttention, queries: Tensor) -> list[Tensor]:
        """Each feed's causal mask. Layers that attend alike share them."""
        if attention not in self._biases:
            self._biases[attention] = [
                attention.bias(torch.arange(feed.start, feed.end, device=queries.device), feed.end, queries.dtype)
                for feed in self._feeds
            ]
        return self._biases[attention]

    def _store(self, feed: Feed, entries: Tensor) -> Tensor:
        """Write a feed's entries to its slot, and return all the entries that the feed can attend to."""
        slot, end = self._cache[feed.slot], feed.end
        cached = slot.get(self.layer)
        if cached is None:
            cached = slot[self.layer] = _with_more_room(entries, kept=0, needed=end)
        elif cached.shape[2] < end:
            cached = slot[self.layer] = _with_more_room(cached, kept=feed.start, needed=end)
        cached.narrow(2, feed.start, len(feed.tokens)).copy_(entries)
        return cached.narrow(2, 0, end)


def _with_more_room(entries: Tensor, *, kept: int, needed: int) -> Tensor:
    """A copy of the first `kept` entries, in a tensor with room for more than `needed`."""
    _, heads, _, size = entries.shape
    grown = entries.new_empty(1, heads, needed + max(_MIN_GROWTH, needed // 4), size)
    grown[:, :, :kept] = entries[:, :, :kept]
    return grown
