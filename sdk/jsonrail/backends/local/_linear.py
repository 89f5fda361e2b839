"""Faster linear layers for the CPU.

A step of a few tokens takes as long as reading the weights does. Checkpoints hold 16-bit weights, so they are kept in
16 bits, laid out for FBGEMM, and widened inside its kernel: float32 arithmetic at half the memory traffic.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

_HALF = (torch.bfloat16, torch.float16)
# Packing a layer is serial, and it takes most of the time of a load.
_PACKERS = 4


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        bias = None if linear.bias is None else linear.bias.detach().float()
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach().float(), bias)
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self._multiply(inputs, self._packed)
        return outputs


def can_pack() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(torch.ops.quantized, "linear_prepack_fp16")


def to_float32(model: Any) -> None:
    """Make a CPU model compute in float32, with its 16-bit linear layers packed where that works."""
    replaced = [
        (parent, name, child)
        for parent in model.modules()
        for name, child in parent.named_children()
        if can_pack() and _fits_float16(child)
    ]
    with ThreadPoolExecutor(min(torch.get_num_threads(), _PACKERS)) as threads:
        packed = threads.map(PackedLinear, [child for _, _, child in replaced])
        for (parent, name, _), layer in zip(replaced, packed, strict=True):
            setattr(parent, name, layer)
    model.float()
    try:
        with torch.inference_mode():
            model(input_ids=torch.tensor([[0, 1]]))
    except (AttributeError, TypeError):
        # This architecture reads its layers' weights itself.
        for parent, name, child in replaced:
            setattr(parent, name, child.float())


def bfloat16_is_faster() -> bool:
    """Time both. It wins only with instructions of its own, and it has to win clearly, being less exact."""
    weight, inputs = torch.full((1024, 1024), 0.5, dtype=torch.bfloat16), torch.ones(32, 1024)
    half, full = nn.Linear(1, 1, bias=False, device="meta"), nn.Linear(1, 1, bias=False, device="meta")
    half.weight, full.weight = nn.Parameter(weight, False), nn.Parameter(weight.float(), False)
    return 1.5 * _best_time(half, inputs.bfloat16()) < _best_time(PackedLinear(half) if can_pack() else full, inputs)


def _fits_float16(module: nn.Module) -> bool:
    if type(module) is not nn.Linear or module.weight.dtype not in _HALF:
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
