"""A lean forward pass for models that are built like Llama, on CUDA or in float32 on the CPU.

When a small model decodes one token, nearly half of the time goes to small operations: views, casts and calls of
modules. On a CPU each runs with cold caches, because the weights have just been streamed through them. On a GPU each is
a kernel that leaves the memory idle, even inside a graph. This pass does the same arithmetic on the model's own layers
in far fewer operations. It is checked against a plain pass at load.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu

from jsonrail.backends._local.runners._attention import ForwardPass, LayerAttention, layout_of

_MODEL_TYPES = {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid"}

_Function = Callable[[Tensor], Tensor]


def suits_lean_pass(model: Any) -> bool:
    """Whether `LeanLlama` is written for this model, on its device and in its dtype."""
    is_float32_on_cpu = model.device.type == "cpu" and model.dtype == torch.float32
    return (is_float32_on_cpu or model.device.type == "cuda") and is_built_like_llama(model)


def is_built_like_llama(model: Any) -> bool:
    """Whether `LeanLlama` is written for this model. Code that comes with a model may differ under the same name."""
    config = model.config
    if config.model_type not in _MODEL_TYPES or not type(model).__module__.startswith("transformers.models."):
        return False
    if config.model_type == "granitemoehybrid":
        # Granite 4 has one class for all its models. Only some have no experts and no recurrent layers.
        is_dense = not config.num_local_experts and all(layer.self_attn is not None for layer in model.model.layers)
        if not is_dense or config.position_embedding_type != "rope":
            return False
    return bool(config.hidden_act == "silu")


def joinable_layers(model: Any) -> list[list[nn.Linear]]:
    """The groups of linear layers that take the same inputs, and that the lean pass can run as one layer."""
    if not is_built_like_llama(model):
        return []
    groups = [group for layer in model.model.layers for group in (_attention_inputs(layer), _mlp_inputs(layer))]
    return [group for group in groups if len(group) > 1]


def _attention_inputs(layer: Any) -> list[Any]:
    return [layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj]


def _mlp_inputs(layer: Any) -> list[Any]:
    if hasattr(layer, "shared_mlp"):
        return [layer.shared_mlp.input_linear]
    return [layer.mlp.gate_proj, layer.mlp.up_proj]


def _mlp_output(layer: Any) -> Any:
    return layer.shared_mlp.output_linear if hasattr(layer, "shared_mlp") else layer.mlp.down_proj


class LinearPart(nn.Module):
    """One of the layers that were joined into `whole`. It lets the model's own forward pass run too."""

    def __init__(self, whole: nn.Module, start: int, size: int) -> None:
        super().__init__()
        self.whole = whole
        self._outputs = slice(start, start + size)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.whole(inputs)
        return outputs[..., self._outputs].contiguous()


def _side_by_side(linears: list[nn.Module]) -> _Function:
    """A function that gives the outputs of all these layers in one tensor."""
    if len(linears) == 1:
        return linears[0].forward
    if isinstance(linears[0], LinearPart):
        return linears[0].whole.forward
    return lambda inputs: torch.cat([linear.forward(inputs) for linear in linears], dim=-1)


def _rms_norm(weight: Tensor, eps: float) -> _Function:
    """The function `x / sqrt(mean(x²) + eps) * weight`. The weight may have a row for each head."""
    size = weight.shape[-1]
    if not weight.is_cpu:
        # On a GPU, torch has one kernel for this, which computes in float32.
        if weight.dim() == 1:
            return lambda hidden: rms_norm(hidden, [size], weight, eps)
        return lambda heads: rms_norm(heads, [size], None, eps).mul_(weight)

    # On the CPU it has none, and `x / hypot(|x|, sqrt(n * eps)) * (sqrt(n) * weight)` takes the fewest operations.
    scaled_weight, floor = weight.detach() * size**0.5, weight.new_tensor((size * eps) ** 0.5)

    def normalise(hidden: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
        return torch.div(hidden, length.hypot_(floor)).mul_(scaled_weight)

    return normalise


class _Layer(NamedTuple):
    """The parts of a decoder layer. A module's `forward` is kept, since finding and calling a module takes time."""

    attention: LayerAttention
    attention_norm: _Function
    query_key_value: _Function
    #: Qwen3 normalises each head of its queries and keys.
    head_norm: _Function | None
    output: _Function
    mlp_norm: _Function
    gate_and_up: _Function
    down: _Function


def _parts_of(layer: Any, attention: LayerAttention, eps: float) -> _Layer:
    head_norm = None
    if hasattr(layer.self_attn, "q_norm"):
        for_queries = layer.self_attn.q_norm.weight.expand(attention.heads, -1)
        for_keys = layer.self_attn.k_norm.weight.expand(attention.kv_heads, -1)
        head_norm = _rms_norm(torch.cat([for_queries, for_keys]), eps)
    return _Layer(
        attention=attention,
        attention_norm=_rms_norm(layer.input_layernorm.weight, eps),
        query_key_value=_side_by_side(_attention_inputs(layer)),
        head_norm=head_norm,
        output=layer.self_attn.o_proj.forward,
        mlp_norm=_rms_norm(layer.post_attention_layernorm.weight, eps),
        gate_and_up=_side_by_side(_mlp_inputs(layer)),
        down=_mlp_output(layer).forward,
    )


class LeanLlama:
    """Stands in for a model's own `forward`, and shares its weights."""

    def __init__(self, model: Any) -> None:
        self._embed = model.model.embed_tokens
        self._rotary = model.model.rotary_emb
        eps = model.config.rms_norm_eps
        self._layers = [
            _parts_of(layer, attention, eps)
            for layer, attention in zip(model.model.layers, layout_of(model), strict=True)
        ]
        self._final_norm = _rms_norm(model.model.norm.weight, eps)
        self._head: _Function = model.lm_head.forward
        # Only Granite has these three factors.
        self._embedding_factor = getattr(model.config, "embedding_multiplier", 1.0)
        self._residual_factor = getattr(model.config, "residual_multiplier", 1.0)
        self._logits_divisor = getattr(model.config, "logits_scaling", 1.0)

    def run(self, forward_pass: ForwardPass, tokens: Tensor, positions: Tensor, wanted: Tensor) -> Tensor:
        """Return the logits after the tokens whose indexes are in `wanted`."""
        hidden = self._embed(tokens) * self._embedding_factor
        rotate = self._rotation(hidden, positions)
        for index, layer in enumerate(self._layers):
            forward_pass.layer = index
            attended = _attend(forward_pass, layer, layer.attention_norm(hidden), rotate)
            if index == len(self._layers) - 1:
                # The last keys are cached, so the rest of the work matters only where logits are wanted.
                hidden, attended = hidden[wanted], attended[wanted]
            hidden.add_(layer.output(attended), alpha=self._residual_factor)
            gate, up = layer.gate_and_up(layer.mlp_norm(hidden)).chunk(2, dim=-1)
            hidden.add_(layer.down(silu(gate).mul_(up)), alpha=self._residual_factor)
        return self._head(self._final_norm(hidden)).div_(self._logits_divisor)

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
    heads, kv_heads = layer.attention.heads, layer.attention.kv_heads
    projected = layer.query_key_value(normed).view(-1, heads + 2 * kv_heads, layer.attention.key_size)
    queries_and_keys, values = projected.split_with_sizes([heads + kv_heads, kv_heads], dim=1)
    if layer.head_norm is not None:
        queries_and_keys = layer.head_norm(queries_and_keys)
    queries, keys = rotate(queries_and_keys).split_with_sizes([heads, kv_heads], dim=1)
    return forward_pass.attend(queries, keys, values, layer.attention).flatten(1)
