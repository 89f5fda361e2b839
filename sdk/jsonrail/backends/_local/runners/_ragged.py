"""The runner for the CPU, where every token costs time: passes have no padding, and slots grow as they are used.

It needs only torch's plain operations, so it also serves a GPU that `Paged` cannot. An *entry* of its cache is one
token's key and value, joined along the last dimension.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from jsonrail.backends._local.runners._attention import ForwardPass, LayerAttention, without_cudnn_attention
from jsonrail.backends._local.runners._experts import group_tokens_by_expert
from jsonrail.backends._local.runners._llama import LeanLlama
from jsonrail.backends._local.runners._runner import GPU_STEP_COST, Feed, Runner

_MIN_GROWTH = 256
# The parameters times the tokens of one step. This much takes a small processor about half a second.
_WORK_PER_STEP = 35_000_000_000
_MIN_CHUNK = 64
_MAX_CHUNK = 512
_CPU_STEP_COST = 20.0

#: One slot's entries by layer, each of the shape `[1, kv heads, capacity, key size + value size]`.
_SlotCache = dict[int, Tensor]


class Ragged(Runner):
    """Joins the feeds into one row for the linear layers, and attends to each feed's slot in turn.

    `lean`, if it is given, runs the passes in place of the model's own code.
    """

    def __init__(self, model: Any, slots: int, parameters: int, lean: LeanLlama | None = None) -> None:
        self.slots = slots
        if model.device.type == "cpu":
            self.chunk = min(max(_WORK_PER_STEP // parameters, _MIN_CHUNK), _MAX_CHUNK)
            self.step_cost = _CPU_STEP_COST
        else:
            self.chunk = _MAX_CHUNK
            self.step_cost = GPU_STEP_COST
        group_tokens_by_expert(model)
        self._model = model
        self._lean = lean
        self._device = model.device
        self._cache: list[_SlotCache] = [{} for _ in range(slots)]

    @without_cudnn_attention()
    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        for feed in feeds:
            wanted += [len(tokens) + index for index in feed.wanted]
            tokens += feed.tokens
            positions += feed.positions
        inputs = [torch.tensor(row, dtype=torch.long, device=self._device) for row in (tokens, positions, wanted)]
        forward_pass = _RaggedPass(self._cache, feeds)
        if self._lean is not None:
            return self._lean.run(forward_pass, *inputs)
        return forward_pass.run(self._model, *inputs)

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
        self._biases: dict[tuple[int | None, int, bool], list[Tensor | None]] = {}

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, attention: LayerAttention) -> Tensor:
        tokens, kv_heads, group = queries.shape[0], attention.kv_heads, attention.group
        entries = torch.cat([keys, values], dim=-1).transpose(0, 1)
        if tokens == 1:
            # This is every step of a lone request's prose, and it needs no mask and no reordering.
            visible = self._store(self._feeds[0], entries, attention)
            output = _attend(queries.view(1, kv_heads, group, -1), visible, None, attention)
            return output.reshape(1, attention.heads, -1)

        kind = attention.window, group, attention.causal
        if kind not in self._biases:
            self._biases[kind] = [_causal_bias(feed, attention, queries) for feed in self._feeds]
        biases = self._biases[kind]

        # The query heads that share a key head are folded into the length, so that each key is read only once.
        folded = queries.view(tokens, kv_heads, group, -1).transpose(0, 1).reshape(1, kv_heads, tokens * group, -1)
        queries_by_feed = folded.split_with_sizes([length * group for length in self._lengths], dim=2)
        entries_by_feed = entries.split_with_sizes(self._lengths, dim=1)
        outputs = [
            _attend(own_queries, self._store(feed, own_entries, attention), bias, attention)
            for feed, own_queries, own_entries, bias in zip(
                self._feeds, queries_by_feed, entries_by_feed, biases, strict=True
            )
        ]
        output = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)
        return output.view(kv_heads, tokens, group, -1).transpose(0, 1).reshape(tokens, attention.heads, -1)

    def _store(self, feed: Feed, entries: Tensor, attention: LayerAttention) -> Tensor:
        """Write a feed's entries to its slot, and return all the entries that the feed can attend to."""
        slot, end = self._cache[feed.slot], feed.end
        cached = slot.get(self.layer)
        if cached is None:
            cached = slot[self.layer] = _with_more_room(entries[None], kept=0, needed=end)
        elif cached.shape[2] < end:
            cached = slot[self.layer] = _with_more_room(cached, kept=feed.start, needed=end)
        cached.narrow(2, feed.start, len(feed.tokens)).copy_(entries)
        first = attention.first_visible(feed.start)
        return cached.narrow(2, first, end - first)


def _causal_bias(feed: Feed, attention: LayerAttention, queries: Tensor) -> Tensor | None:
    """The mask for a feed's folded queries: 0 where a query may see a key, and minus infinity elsewhere.

    A single token sees all the entries that it is given, so it needs no mask.
    """
    if len(feed.tokens) == 1:
        return None
    key_positions = torch.arange(attention.first_visible(feed.start), feed.end, device=queries.device)
    distance = key_positions[-len(feed.tokens) :, None] - key_positions
    hidden = (distance < 0) & attention.causal
    if attention.window is not None:
        hidden |= distance >= attention.window
    return queries.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf).repeat_interleave(attention.group, dim=0)


def _attend(queries: Tensor, entries: Tensor, bias: Tensor | None, attention: LayerAttention) -> Tensor:
    keys, values = entries.split_with_sizes([attention.key_size, attention.value_size], dim=-1)
    if attention.softcap is None and attention.sinks is None:
        return scaled_dot_product_attention(queries, keys, values, bias, scale=attention.scale)
    scores = queries @ keys.mT * attention.scale
    if attention.softcap is not None:
        scores = torch.tanh(scores / attention.softcap) * attention.softcap
    if bias is not None:
        scores += bias
    if attention.sinks is not None:
        sinks = attention.sinks.view(1, -1, attention.group, 1).repeat(1, 1, scores.shape[2] // attention.group, 1)
        scores = torch.cat([scores, sinks], dim=-1)
    weights = scores.softmax(dim=-1, dtype=torch.float32)[..., : keys.shape[2]]
    return weights.to(values.dtype) @ values


def _with_more_room(entries: Tensor, *, kept: int, needed: int) -> Tensor:
    """A copy of the first `kept` entries, in a tensor with room for more than `needed`."""
    _, heads, _, size = entries.shape
    grown = entries.new_empty(1, heads, needed + max(_MIN_GROWTH, needed // 4), size)
    grown[:, :, :kept] = entries[:, :, :kept]
    return grown
