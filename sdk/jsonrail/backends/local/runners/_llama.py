"""A lean forward pass for models that are built like Llama, in float32 on the CPU.

When a small model decodes one token, nearly half of the time goes to small operations: views, casts and calls of
modules. Each runs with cold processor caches, because the weights have just been streamed through them. This pass does
the same arithmetic on the model's own layers in far fewer operations. It is checked against a plain pass at load.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu

from jsonrail.backends.local.runners._attention import ForwardPass, LayerAttention, layout_of

_ARCHITECTURES = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}

_Function = Callable[[Tensor], Tensor]


def is_built_like_llama(model: Any) -> bool:
    """Whether `LeanLlama` is written for this model. Code that comes with a model may differ under the same name."""
    is_known = type(model).__name__ in _ARCHITECTURES and type(model).__module__.startswith("transformers.models.")
    return (
        is_known and model.config.hidden_act == "silu" and model.dtype == torch.float32 and model.device.type == "cpu"
    )


class _RMSNorm:
    """`x / sqrt(mean(x²) + eps) * weight`, rearranged as `x / hypot(|x|, sqrt(n * eps)) * (sqrt(n) * weight)`."""

    def __init__(self, norm: Any) -> None:
        size = len(norm.weight)
        self._weight = norm.weight.detach() * size**0.5
        self._floor = torch.tensor((size * norm.variance_epsilon) ** 0.5, dtype=torch.float32)

    def __call__(self, hidden: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
        return torch.div(hidden, length.hypot_(self._floor)).mul_(self._weight)


class _Layer(NamedTuple):
    """The parts of a decoder layer. A module's `forward` is kept, since finding and calling a module takes time."""

    attention: LayerAttention
    attention_norm: _RMSNorm
    query: _Function
    key: _Function
    value: _Function
    #: Qwen3 normalises each head of its queries and of its keys.
    head_norms: tuple[_RMSNorm, _RMSNorm] | None
    output: _Function
    mlp_norm: _RMSNorm
    gate: _Function
    up: _Function
    down: _Function


def _parts_of(layer: Any, attention: LayerAttention) -> _Layer:
    block, mlp = layer.self_attn, layer.mlp
    return _Layer(
        attention=attention,
        attention_norm=_RMSNorm(layer.input_layernorm),
        query=block.q_proj.forward,
        key=block.k_proj.forward,
        value=block.v_proj.forward,
        head_norms=(_RMSNorm(block.q_norm), _RMSNorm(block.k_norm)) if hasattr(block, "q_norm") else None,
        output=block.o_proj.forward,
        mlp_norm=_RMSNorm(layer.post_attention_layernorm),
        gate=mlp.gate_proj.forward,
        up=mlp.up_proj.forward,
        down=mlp.down_proj.forward,
    )


class LeanLlama:
    """Stands in for a model's own `forward`, and shares its weights."""

    def __init__(self, model: Any) -> None:
        self._embed = model.model.embed_tokens
        self._rotary = model.model.rotary_emb
        self._layers = [_parts_of(*pair) for pair in zip(model.model.layers, layout_of(model), strict=True)]
        self._final_norm = _RMSNorm(model.model.norm)
        self._head: _Function = model.lm_head.forward

    def run(self, forward_pass: ForwardPass, tokens: Tensor, positions: Tensor, wanted: Tensor) -> Tensor:
        """Return the logits after the tokens whose indexes are in `wanted`."""
        hidden = self._embed(tokens)
        rotate = self._rotation(hidden, positions)
        for index, layer in enumerate(self._layers):
            forward_pass.layer = index
            attended = _attend(forward_pass, layer, layer.attention_norm(hidden), rotate)
            if index == len(self._layers) - 1:
                # The last keys are cached, so the rest of the work matters only where logits are wanted.
                hidden, attended = hidden[wanted], attended[wanted]
            hidden += layer.output(attended)
            normed = layer.mlp_norm(hidden)
            hidden += layer.down(silu(layer.gate(normed), inplace=True).mul_(layer.up(normed)))
        return self._head(self._final_norm(hidden))

    def _rotation(self, hidden: Tensor, positions: Tensor) -> _Function:
        """The rotary embedding for these positions, as a function that changes `[tokens, heads, size]` in place."""
        cos, sin = (table.transpose(0, 1) for table in self._rotary(hidden, positions[None]))
        half = sin.shape[-1] // 2
        # A rotation swaps the halves of a head and negates the first. The sign is put into the table only once.
        signed_sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)

        def rotate(heads: Tensor) -> Tensor:
            swapped = heads.roll(half, -1)
            return heads.mul_(cos).addcmul_(swapped, signed_sin)

        return rotate


def _attend(forward_pass: ForwardPass, layer: _Layer, normed: Tensor, rotate: _Function) -> Tensor:
    attention = layer.attention
    queries = layer.query(normed).view(-1, attention.heads, attention.key_size)
    keys = layer.key(normed).view(-1, attention.kv_heads, attention.key_size)
    values = layer.value(normed).view(-1, attention.kv_heads, attention.value_size)
    if layer.head_norms is not None:
        query_norm, key_norm = layer.head_norms
        queries, keys = query_norm(queries), key_norm(keys)
    return forward_pass.attend(rotate(queries), rotate(keys), values, attention).flatten(1)
