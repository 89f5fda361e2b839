"""One request at a time on the model's own cache, for architectures that our attention cannot serve."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jsonrail.backends.local._runner import Feed, Runner

# What a model calls its cache, in its output and in its arguments alike.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class Serial(Runner):
    """Some recurrent layers continue from their state by one token only. `token_by_token` is for them."""

    slots = 1
    step_cost = None

    def __init__(self, model: Any, context: int, *, token_by_token: bool) -> None:
        self.chunk = context if token_by_token else 256
        self._model, self._token_by_token = model, token_by_token
        self._settings = (
            {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}
        )
        self.clear(0)

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        (feed,) = feeds
        tokens = self._tokens[: feed.start] + feed.tokens
        # A state cannot be cut back. The engine feeds the last token again, though, and that one is simply skipped.
        if not self._tokens or tokens[: len(self._tokens)] != self._tokens or not self._cache:
            self.clear(0)
        new = tokens[len(self._tokens) :]
        for part in [[token] for token in new] if self._token_by_token and self._cache else [new]:
            if part:
                self._feed(part)
        return self._logits[: len(feed.wanted)]

    def copy(self, source: int, target: int, length: int) -> None:
        raise NotImplementedError

    def clear(self, slot: int) -> None:
        self._tokens: list[int] = []
        self._cache: dict[str, Any] = {}
        self._logits = torch.empty(0)

    def _feed(self, tokens: list[int]) -> None:
        # A pass that fails leaves the cache half written, so it is forgotten until the pass is over.
        cache, self._cache = self._cache, {}
        inputs = torch.tensor([tokens], device=self._model.device)
        output = self._model(input_ids=inputs, use_cache=True, **cache, **self._settings)
        self._cache = next(({name: output[name]} for name in _CACHE_NAMES if name in output), {})
        self._tokens += tokens
        self._logits = output.logits[0, -1:]
