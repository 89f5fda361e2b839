"""The model's own forward pass, with our attention in it.

All the tokens of a step go through the model as one row, each with its own position. Attention is the only place where
tokens meet, so it alone needs to know whose they are, and it alone touches the key-value store.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "jsonrail"


class Pass(ABC):
    """One forward pass: it knows which slot and position each token of the row has."""

    def __init__(self) -> None:
        self.layer = 0

    def run(self, model: Any, tokens: Tensor, positions: Tensor, wanted: Tensor) -> Tensor:
        self.layer = 0
        previous = _current.set(self)
        try:
            output = model(input_ids=tokens[None], position_ids=positions[None], logits_to_keep=wanted, use_cache=False)
        finally:
            _current.reset(previous)
        logits: Tensor = output.logits[0]
        return logits

    @abstractmethod
    def attend(self, queries: Tensor, entries: Tensor, head: Head) -> Tensor:
        """Store this layer's entries, then attend.

        `queries` and the result are `[kv heads, tokens * group, size]`: query heads that share a key are folded into
        the length, so keys are never repeated. `entries` is `[kv heads, tokens, key size + value size]`.
        """


class Head:
    """How one layer attends."""

    __slots__ = ("group", "scale", "softcap", "window")

    def __init__(self, group: int, scale: float, window: int | None, softcap: float | None) -> None:
        self.group, self.scale, self.window, self.softcap = group, scale, window, softcap

    def bias(self, positions: Tensor, length: int, dtype: torch.dtype) -> Tensor:
        """`[..., tokens]` to `[..., tokens * group, length]`: 0 where a query may see a key, else minus infinity."""
        behind = positions[..., None, None] - torch.arange(length, device=positions.device)
        hidden = behind < 0 if self.window is None else (behind < 0) | (behind >= self.window)
        hidden = hidden.expand(*positions.shape, self.group, length).flatten(-3, -2)
        return torch.zeros(hidden.shape, dtype=dtype, device=positions.device).masked_fill_(hidden, -torch.inf)

    def __call__(self, queries: Tensor, entries: Tensor, bias: Tensor) -> Tensor:
        size = queries.shape[-1]
        keys, values = entries[..., :size], entries[..., size:]
        if self.softcap is None:
            return scaled_dot_product_attention(queries, keys, values, bias, scale=self.scale)
        scores = torch.tanh(queries @ keys.mT * (self.scale / self.softcap)) * self.softcap + bias
        return scores.softmax(dim=-1, dtype=torch.float32).to(values.dtype) @ values


_current: ContextVar[Pass] = ContextVar("jsonrail_pass")


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any) -> tuple[Tensor, None]:
    if options.get("s_aux") is not None or options.get("position_bias") is not None:
        raise NotImplementedError("its attention has sinks or a position bias")
    heads, tokens, size = query.shape[1:]
    kv_heads = key.shape[1]
    group = heads // kv_heads
    window = options["sliding_window"] if "sliding_window" in options else _window_of(module)
    head = Head(group, options.get("scaling") or size**-0.5, window or None, options.get("softcap"))
    queries = query.reshape(kv_heads, group, tokens, size).transpose(1, 2).reshape(kv_heads, tokens * group, size)
    current = _current.get()
    output = current.attend(queries, torch.cat([key, value], dim=-1)[0], head)
    current.layer += 1
    return output.reshape(kv_heads, tokens, -1).transpose(0, 1).reshape(1, tokens, heads, -1), None


def _window_of(module: Any) -> int | None:
    """For the models that put their window only in the mask."""
    settings = vars(module.config) if hasattr(module, "config") else {}
    kinds = settings.get("layer_types")
    return settings.get("sliding_window") if not kinds or kinds[module.layer_idx] == "sliding_attention" else None


AttentionInterface.register(ATTENTION, _attention)
