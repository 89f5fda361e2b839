"""Faster linear layers for the CPU.

A step of a few tokens takes as long as reading the weights does. Checkpoints hold 16-bit weights, so they are kept in
16 bits, laid out for FBGEMM, and widened inside its kernel: float32 arithmetic at half the memory traffic.
"""

from __future__ import annotations

import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from jsonrail.backends._local.runners._llama import LinearPart, joinable_layers

_16_BIT = (torch.bfloat16, torch.float16)
# Packing a layer is serial, and it takes most of the time of a load.
_PACKERS = 4


class PackedLinear(nn.Module):
    """A linear layer that keeps float16 weights and computes in float32.

    It can be made of several layers that take the same inputs. Its outputs are then theirs, side by side.
    """

    def __init__(self, *linears: nn.Linear) -> None:
        super().__init__()
        weights = [linear.weight.detach() for linear in linears]
        # A lone layer may be the large one that gives the logits, so it is not copied once more.
        weight = weights[0].float() if len(weights) == 1 else torch.cat(weights).float()
        biases = [linear.bias.detach().float() for linear in linears if linear.bias is not None]
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, torch.cat(biases) if biases else None)
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self._multiply(inputs, self._packed)
        return outputs


def can_pack() -> bool:
    """Whether this is an x86 processor, and this build of torch has FBGEMM's float16 kernel."""
    # Builds for Arm can call their engine "x86" too, and the kernel needs at least AVX2.
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    has_avx2 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    has_kernel = torch.backends.quantized.engine in ("x86", "fbgemm")
    return is_x86 and has_avx2 and has_kernel and hasattr(torch.ops.quantized, "linear_prepack_fp16")


def to_float32(model: Any) -> None:
    """Make a CPU model compute in float32, with its 16-bit linear layers packed where that works."""
    # Many vision towers read their layers' weights themselves, and the trial below runs only text.
    towers = modules_beside_language_model(model)
    replaced = [
        (parent, name, child)
        for parent in model.modules()
        for name, child in parent.named_children()
        if can_pack() and child not in towers and _fits_float16(child)
    ]
    packed = _pack([child for _, _, child in replaced], joinable_layers(model))
    for parent, name, child in replaced:
        setattr(parent, name, packed[child])
    model.float()
    try:
        with torch.inference_mode():
            model(input_ids=torch.tensor([[0, 1]]))
    except (AttributeError, TypeError):
        # This architecture reads its layers' weights itself, so it gets its plain layers back.
        for parent, name, child in replaced:
            setattr(parent, name, child.float())


def modules_beside_language_model(model: Any) -> set[nn.Module]:
    """The modules of a multimodal model's towers, and of what joins them to its language model."""
    if model.config.get_text_config() is model.config:
        return set()
    return {*model.modules()} - {*model.get_decoder().modules(), model.get_output_embeddings()}


def _pack(linears: list[nn.Linear], joinable: list[list[nn.Linear]]) -> dict[nn.Linear, nn.Module]:
    """A packed replacement for each of `linears`. Each group in `joinable` is packed as one layer."""
    groups = [group for group in joinable if set(group) <= set(linears)]
    joined = {linear for group in groups for linear in group}
    groups += [[linear] for linear in linears if linear not in joined]
    with ThreadPoolExecutor(min(torch.get_num_threads(), _PACKERS)) as threads:
        packed = list(threads.map(lambda group: PackedLinear(*group), groups))

    replacements: dict[nn.Linear, nn.Module] = {}
    for group, whole in zip(groups, packed, strict=True):
        start = 0
        for linear in group:
            replacements[linear] = LinearPart(whole, start, linear.out_features) if linear in joined else whole
            start += linear.out_features
    return replacements


def bfloat16_is_faster() -> bool:
    """Time a layer in bfloat16 and in float32. bfloat16 is less exact, so it has to win clearly.

    It does so only on processors that have instructions for it.
    """
    weight, inputs = torch.full((1024, 1024), 0.5, dtype=torch.bfloat16), torch.ones(32, 1024)
    bfloat16_layer = _linear_with(weight)
    float32_layer = PackedLinear(bfloat16_layer) if can_pack() else _linear_with(weight.float())
    return 1.5 * _best_time(bfloat16_layer, inputs.bfloat16()) < _best_time(float32_layer, inputs)


def _linear_with(weight: Tensor) -> nn.Linear:
    # On the meta device the layer draws no random numbers, which would disturb the program's own.
    layer = nn.Linear(1, 1, bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return layer


def _fits_float16(module: nn.Module) -> bool:
    if type(module) is not nn.Linear or module.weight.dtype not in _16_BIT:
        return False
    lowest, highest = module.weight.detach().aminmax()
    return max(-float(lowest), float(highest)) < torch.finfo(torch.float16).max


def _best_time(layer: Callable[[Tensor], Tensor], inputs: Tensor) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        layer(inputs)
        times.append(time.perf_counter() - start)
    return min(times)
