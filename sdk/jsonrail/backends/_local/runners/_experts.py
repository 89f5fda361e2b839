"""Keeps a mixture-of-experts model from copying an expert's weights for each token.

transformers either sorts the tokens by expert and reads each expert's weights in place (`grouped_mm`), or gathers a
copy of the weights for every token (`batched_mm`). Left to itself it gathers whenever a CUDA graph is captured on a
card without a grouped kernel. For a prompt of 300 tokens, that is 32 times the size of a layer of Qwen3-30B-A3B.
"""

from __future__ import annotations

from typing import Any

import torch

# Only these generations of cards have a grouped kernel. Elsewhere the host loops over the experts that were chosen.
_GROUPED_KERNEL_CAPABILITIES = (9, 10)


def group_tokens_by_expert(model: Any) -> None:
    """Make the model's experts, if it has any, read their weights in place."""
    for experts in _expert_layers(model):
        if experts.config._experts_implementation in ("auto", "batched_mm"):
            experts.config._experts_implementation = "grouped_mm"


def experts_wait_for_device(model: Any) -> bool:
    """Whether the host has to read which experts were chosen in the middle of a pass, which no graph can record."""
    if not _expert_layers(model):
        return False
    if model.device.type != "cuda" or model.dtype != torch.bfloat16 or torch.version.hip:
        return True
    return torch.cuda.get_device_capability(model.device)[0] not in _GROUPED_KERNEL_CAPABILITIES


def _expert_layers(model: Any) -> list[Any]:
    # transformers puts these two attributes on every layer whose implementation can be chosen.
    return [module for module in model.modules() if hasattr(module, "has_gate") and hasattr(module, "config")]
