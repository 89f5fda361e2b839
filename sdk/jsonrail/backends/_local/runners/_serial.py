"""The runner for architectures that our attention cannot serve: one request at a time, on the model's own cache."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from jsonrail.backends._local.runners._attention import without_cudnn_attention
from jsonrail.backends._local.runners._runner import Feed, Runner

# A model has one of these names for its cache, in its output and in its arguments alike.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class Serial(Runner):
    """Continues the model's own cache where it can, and otherwise computes the sequence again from its first token.

    Args:
        token_by_token: The model has recurrent layers that can continue from their state by only one token at a time.
        rope_switch: In a sequence longer than this, the model rotates all keys differently, as Phi-3.5 does past 4,096.
    """

    slots = 1
    step_cost = None

    def __init__(self, model: Any, context: int, *, token_by_token: bool, rope_switch: int | None = None) -> None:
        # Such layers can read many tokens only from an empty state, so they get the whole prompt at once.
        self.chunk = context if token_by_token else 256
        self._model = model
        self._token_by_token = token_by_token
        self._rope_switch = rope_switch
        self._settings: dict[str, int] = {}
        if "logits_to_keep" in inspect.signature(model.forward).parameters:
            self._settings["logits_to_keep"] = 1
        self.clear(0)

    @without_cudnn_attention()
    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        (feed,) = feeds
        tokens = self._tokens[: feed.start] + feed.tokens
        continues = self._can_continue_to(tokens)
        if not continues:
            self.clear(0)
        # The engine may feed the last token a second time, and that one is simply skipped.
        new_tokens = tokens[len(self._tokens) :]
        if continues and self._token_by_token:
            for token in new_tokens:
                self._feed([token], feed)
        elif new_tokens:
            self._feed(new_tokens, feed)
        return self._logits[: len(feed.wanted)]

    def copy(self, source: int, target: int, length: int) -> None:
        raise NotImplementedError

    def clear(self, slot: int) -> None:
        self._tokens: list[int] = []
        self._cache: dict[str, Any] = {}
        self._logits = torch.empty(0)

    def _can_continue_to(self, tokens: list[int]) -> bool:
        """Whether the cached keys are right for `tokens`. The model's cache cannot be cut back."""
        cached = len(self._tokens)
        if self._rope_switch is not None and cached <= self._rope_switch < len(tokens):
            return False
        return bool(self._cache) and tokens[:cached] == self._tokens

    def _feed(self, tokens: list[int], feed: Feed) -> None:
        # A pass that fails leaves the cache half written, so it is forgotten until the pass is over.
        cache, self._cache = self._cache, {}
        inputs = torch.tensor([tokens], device=self._model.device).clamp(min=0)  # An image's tokens are negative.
        start = len(self._tokens)
        with feed.images.placed(start, start + len(tokens)) if feed.images else nullcontext():
            output = self._model(input_ids=inputs, use_cache=True, **cache, **self._settings)
        for name in _CACHE_NAMES:
            if name in output:
                self._cache = {name: output[name]}
                break
        self._tokens += tokens
        self._logits = output.logits[0, -1:]
