"""The runner for architectures that our attention cannot serve: one request at a time, on the model's own cache."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jsonrail.backends.local.runners._runner import Feed, Runner

# A model has one of these names for its cache, in its output and in its arguments alike.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class Serial(Runner):
    """`token_by_token` is for recurrent layers that can continue from their state by only one token at a time."""

    slots = 1
    step_cost = None

    def __init__(self, model: Any, context: int, *, token_by_token: bool) -> None:
        # Such layers can read many tokens only from an empty state, so they get the whole prompt at once.
        self.chunk = context if token_by_token else 256
        self._model = model
        self._token_by_token = token_by_token
        self._settings: dict[str, int] = {}
        if "logits_to_keep" in inspect.signature(model.forward).parameters:
            self._settings["logits_to_keep"] = 1
        self.clear(0)

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        (feed,) = feeds
        tokens = self._tokens[: feed.start] + feed.tokens
        # The model's cache cannot be cut back, so anything but a continuation starts again from the first token.
        # The engine may feed the last token a second time, and that one is simply skipped.
        continues = self._cache and tokens[: len(self._tokens)] == self._tokens
        if not continues:
            self.clear(0)
        new_tokens = tokens[len(self._tokens) :]
        if continues and self._token_by_token:
            for token in new_tokens:
                self._feed([token])
        elif new_tokens:
            self._feed(new_tokens)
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
        for name in _CACHE_NAMES:
            if name in output:
                self._cache = {name: output[name]}
                break
        self._tokens += tokens
        self._logits = output.logits[0, -1:]
