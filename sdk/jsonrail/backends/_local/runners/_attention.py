"""Runs a model's own forward pass with our attention function in it.

All the tokens of a step go through the model as one row, each with its own position. Attention is the only place where
tokens meet, so only it needs to know which request a token belongs to, and only it touches the key-value cache. For two
requests, of which one is at its prompt and the other has 40 tokens cached:

    tokens       The  old  map    ␣Oslo
    positions    0    1    2      40
    attends to   slot 0           slot 1
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

#: The name under which transformers knows our attention function.
ATTENTION = "jsonrail"
#: Given to a layer as its attention mask, this lets each token of a feed see the feed's later tokens too.
BOTH_WAYS = object()


class LayerAttention(NamedTuple):
    """How one layer attends."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    scale: float
    #: The length of the sliding window, if the layer has one.
    window: int | None
    softcap: float | None
    #: One score for each head, which takes its share of the softmax like a key that has no value.
    sinks: Tensor | None = None
    #: This is false in a pass that feeds only one image, to a layer in which an image's tokens all see each other.
    causal: bool = True

    @property
    def group(self) -> int:
        """How many query heads share a key head."""
        return self.heads // self.kv_heads

    def first_visible(self, position: int) -> int:
        """The first position that the token at `position` attends to."""
        if self.window is None:
            return 0
        return max(position + 1 - self.window, 0)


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
    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, attention: LayerAttention) -> Tensor:
        """Put this layer's keys and values in the cache, and then attend. Each tensor is `[tokens, heads, size]`."""


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep torch's attention from choosing cuDNN, which builds a plan for each new length, and so in every step."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        # The switch belongs to the whole process. If another engine had turned it off, that one turns it on again.
        if was_enabled:
            torch.backends.cuda.enable_cudnn_sdp(True)


def layout_of(model: Any) -> list[LayerAttention]:
    """How each layer of a model attends, as a pass of one token shows it."""
    forward_pass = _LayoutPass()
    zero = torch.zeros(1, dtype=torch.long, device=model.device)
    forward_pass.run(model, tokens=zero, positions=zero, wanted=zero)
    return forward_pass.layout


class _LayoutPass(ForwardPass):
    def __init__(self) -> None:
        super().__init__()
        self.layout: list[LayerAttention] = []

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, attention: LayerAttention) -> Tensor:
        self.layout.append(attention)
        return values.new_zeros(1, attention.heads, attention.value_size)


# Not every architecture hands extra arguments down to its attention, so the pass is found through this.
_current_pass: ContextVar[ForwardPass] = ContextVar("jsonrail_pass")


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, *_: Any, **options: Any
) -> tuple[Tensor, None]:
    """transformers calls this in each layer, with tensors of the shape `[1, heads, tokens, size]`."""
    if options.get("position_bias") is not None:
        raise NotImplementedError("its attention has a position bias")
    window = options["sliding_window"] if "sliding_window" in options else _configured_window(module)
    attention = LayerAttention(
        heads=query.shape[1],
        kv_heads=key.shape[1],
        key_size=key.shape[3],
        value_size=value.shape[3],
        scale=options.get("scaling") or key.shape[3] ** -0.5,
        window=window or None,
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
        causal=attention_mask is not BOTH_WAYS,
    )
    forward_pass = _current_pass.get()
    output = forward_pass.attend(query[0].transpose(0, 1), key[0].transpose(0, 1), value[0].transpose(0, 1), attention)
    forward_pass.layer += 1
    return output[None], None


def _configured_window(module: Any) -> int | None:
    """The layer's sliding window, for a model that puts it only in the attention mask, which we do not use."""
    settings = vars(module.config) if hasattr(module, "config") else {}
    layer_types = settings.get("layer_types")
    if layer_types and layer_types[module.layer_idx] != "sliding_attention":
        return None
    return settings.get("sliding_window")


AttentionInterface.register(ATTENTION, _attention)
