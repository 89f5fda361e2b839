"""Passes without padding, for processors on which every token costs time. Slots grow as they are used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jsonrail.backends.local._attention import Head, Pass
from jsonrail.backends.local._runner import Feed, Runner

_GROWTH = 256
# Parameters times tokens: about half a second of a small processor.
_WORK_PER_STEP = 35_000_000_000


class Ragged(Runner):
    step_cost = 20.0

    def __init__(self, model: Any, slots: int, parameters: int) -> None:
        self.slots = slots
        self.chunk = min(max(_WORK_PER_STEP // parameters, 64), 512)
        self._model, self._device = model, model.device
        #: For each slot and layer, `[1, kv heads, capacity, key size + value size]`.
        self._store: list[dict[int, Tensor]] = [{} for _ in range(slots)]

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        for feed in feeds:
            wanted += [len(tokens) + index for index in feed.wanted]
            tokens += feed.tokens
            positions += range(feed.start, feed.start + len(feed.tokens))
        inputs = (torch.tensor(row, dtype=torch.long, device=self._device) for row in (tokens, positions, wanted))
        return _RaggedPass(self._store, feeds).run(self._model, *inputs)

    def copy(self, source: int, target: int, length: int) -> None:
        self._store[target] = {layer: _grown(held, length, length) for layer, held in self._store[source].items()}

    def clear(self, slot: int) -> None:
        self._store[slot] = {}


class _RaggedPass(Pass):
    def __init__(self, store: list[dict[int, Tensor]], feeds: Sequence[Feed]) -> None:
        super().__init__()
        self._spans = [(store[feed.slot], feed.start, feed.start + len(feed.tokens)) for feed in feeds]
        self._counts = [len(feed.tokens) for feed in feeds]
        self._biases: dict[tuple[int, int | None], list[Tensor]] = {}

    def attend(self, queries: Tensor, entries: Tensor, head: Head) -> Tensor:
        if (kind := (head.group, head.window)) not in self._biases:
            self._biases[kind] = [
                head.bias(torch.arange(start, end, device=queries.device), end, queries.dtype)
                for _, start, end in self._spans
            ]
        outputs = []
        for (layers, start, end), own_queries, own_entries, bias in zip(
            self._spans,
            queries[None].split_with_sizes([count * head.group for count in self._counts], dim=2),
            entries[None].split_with_sizes(self._counts, dim=2),
            self._biases[kind],
            strict=True,
        ):
            held = layers.get(self.layer)
            if held is None or held.shape[2] < end:
                held = layers[self.layer] = _grown(own_entries if held is None else held, start, end)
            held.narrow(2, start, end - start).copy_(own_entries)
            outputs.append(head(own_queries, held.narrow(2, 0, end), bias))
        return (torch.cat(outputs, dim=2) if len(outputs) > 1 else outputs[0])[0]


def _grown(held: Tensor, kept: int, needed: int) -> Tensor:
    grown = held.new_empty(1, held.shape[1], needed + max(_GROWTH, needed // 4), held.shape[3])
    grown[:, :, :kept] = held[:, :, :kept]
    return grown
