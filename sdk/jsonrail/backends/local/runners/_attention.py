"""Runs a model's own forward pass with our attention function in it.

All the tokens of a step go through the model as one row, each with its own position. Attention is the only place where
tokens meet, so only it needs to know which request a token belongs to, and only it touches the key-value cache. For two
requests, of which one is at its prompt and the other has 40 tokens cached:

    tokens       The  old  map    ␣Oslo
    positions    0    1    2      40
    attends to   slot 0           slot 1

An *entry* of the cache is one token's key and value, joined along the last dimension.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

#: The name under which transformers knows our attention function.
ATTENTION = "jsonrail"


class LayerAttention(NamedTuple):
    """How one layer attends."""

    #: How many query heads share a key head.
    group: int
    scale: float
    #: The length of the sliding window, if the layer has one.
    window: int | None
    softcap: float | None

    def bias(self, positions: Tensor, length: int, dtype: torch.dtype) -> Tensor:
        """The causal mask: 0 where a query may see a key, and minus infinity elsewhere.

        `positions` is `[..., tokens]`, and the result is `[..., tokens * group, length]`.
        """
        distance = positions[..., None, None] - torch.arange(length, device=positions.device)
        hidden = distance < 0
        if self.window is not None:
            hidden = hidden | (distance >= self.window)
        hidden = hidden.expand(*positions.shape, self.group, length).flatten(-3, -2)
        return torch.zeros(hidden.shape, dtype=dtype, device=positions.device).masked_fill_(hidden, -torch.inf)

    def __call__(self, queries: Tensor, entries: Tensor, bias: Tensor) -> Tensor:
        key_size = queries.shape[-1]
        keys, values = entries[..., :key_size], entries[..., key_size:]
        if self.softcap is None:
            return scaled_dot_product_attention(queries, keys, values, bias, scale=self.scale)
        scores = torch.tanh(queries @ keys.mT * (self.scale / self.softcap)) * self.softcap + bias
        return scores.softmax(dim=-1, dtype=torch.float32).to(values.dtype) @ values


class ForwardPass(ABC):
    """One forward pass. It knows the slot and the position of each token in the row."""

    def __init__(self) -> None:
        #: The index of the layer that is attending.
        self.layer = 0

    def run(self, model: Any, tokens: Tensor, positions: Tensor, wanted: Tensor) -> Tensor:
        """Return the logits after the tokens whose indexes are in `wanted`."""
        self.layer = 0
        previous = _current_pass.set(self)
        try:
            output = model(input_ids=tokens[None], position_ids=positions[None], logits_to_keep=wanted, use_cache=False)
        finally:
            _current_pass.reset(previous)
        logits: Tensor = output.logits[0]
        return logits

    @abstractmethod
    def attend(self, queries: Tensor, entries: Tensor, attention: LayerAttention) -> Tensor:
        """Put this layer's entries in the cache, and then attend.

        `entries` is `[kv heads, tokens, key size + value size]`. `queries` and the result are
        `[kv heads, tokens * group, size]`: the query heads that share a key head are folded into the length, so that
        keys are never repeated.
        """


# Not every architecture hands extra arguments down to its attention, so the pass is found through this.
_current_pass: ContextVar[ForwardPass] = ContextVar("jsonrail_pass")


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any) -> tuple[Tensor, None]:
    """transformers calls this in each layer, with tensors of the shape `[1, heads, tokens, size]`."""
    if options.get("s_aux") is not None or options.get("position_bias") is not None:
        raise NotImplementedError("its attention has sinks or a position bias")
    heads, tokens, size = query.shape[1:]
    kv_heads = key.shape[1]
    group = heads // kv_heads
    window = options["sliding_window"] if "sliding_window" in options else _configured_window(module)
    attention = LayerAttention(group, options.get("scaling") or size**-0.5, window or None, options.get("softcap"))

    queries = query.reshape(kv_heads, group, tokens, size).transpose(1, 2).reshape(kv_heads, tokens * group, size)
    forward_pass = _current_pass.get()
    output = forward_pass.attend(queries, torch.cat([key, value], dim=-1)[0], attention)
    forward_pass.layer += 1
    return output.reshape(kv_heads, tokens, -1).transpose(0, 1).reshape(1, tokens, heads, -1), None


def _configured_window(module: Any) -> int | None:
    """The layer's sliding window, for a model that puts it only in the attention mask, which we do not use."""
    settings = vars(module.config) if hasattr(module, "config") else {}
    layer_types = settings.get("layer_types")
    if layer_types and layer_types[module.layer_idx] != "sliding_attention":
        return None
    return settings.get("sliding_window")


AttentionInterface.register(ATTENTION, _attention)
