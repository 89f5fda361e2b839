"""Chooses the runner for a model.

No list of architectures is kept. Our attention is put into the model, a few tokens are run through it in two slots, and
the logits are compared with those of a plain forward pass. A model that fails this trial runs serially.
"""

from __future__ import annotations

import logging
from typing import Any

import torch
from torch import Tensor

from jsonrail._types._errors import OutOfMemory
from jsonrail.backends.local._failures import is_out_of_memory, summary
from jsonrail.backends.local.runners._attention import ATTENTION, ForwardPass, LayerAttention
from jsonrail.backends.local.runners._fixed import Fixed
from jsonrail.backends.local.runners._graphs import Graphs, agree, cuda_capture
from jsonrail.backends.local.runners._ragged import Ragged
from jsonrail.backends.local.runners._runner import Feed, Runner
from jsonrail.backends.local.runners._serial import Serial

_logger = logging.getLogger("jsonrail")
_ATTENTION_LAYERS = {"full_attention", "sliding_attention"}
# The key-value cache may take this share of the free memory. The rest is for activations, logits and graphs.
_CACHE_SHARE = 0.6


def runner_for(model: Any, sample: list[int], *, slots: int, context: int, parameters: int) -> Runner:
    """The fastest runner that gives this model's logits. `sample` is a dozen or so tokens of ordinary text."""
    expected = model(input_ids=torch.tensor([sample], device=model.device)).logits[0]
    own_attention = model.config._attn_implementation
    try:
        _check_config(model, context)
        model.config._attn_implementation = ATTENTION
        if not _batches_correctly(Ragged(model, 2, parameters), sample, expected):
            raise NotImplementedError("its batched logits differ from a plain pass")
    except Exception as error:  # An architecture may fail in any way on a pass that it was not written for.
        if is_out_of_memory(error):
            raise
        model.config._attn_implementation = own_attention
        _logger.warning("%s runs one request at a time, without drafts: %s", type(model).__name__, summary(error))
        return Serial(model, context, token_by_token=not _continues_by_several_tokens(model, sample, expected))
    if model.device.type != "cuda":
        return Ragged(model, slots, parameters)
    layout = layout_of(model)
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info(model.device)
    slots = min(slots, slots_that_fit(layout, context, model.dtype, free_bytes))
    return Fixed(model, slots, context, layout, Graphs(model.device, cuda_capture(model.device)))


def unscaled_length(config: Any) -> int | None:
    """The length past which the model rescales all its positions, so that one long request would change the others."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    if rope.get("rope_type") == "dynamic":
        return int(config.max_position_embeddings)
    return None


def layout_of(model: Any) -> list[tuple[int, int]]:
    """The kv heads and the entry size of each layer, as its attention shows them."""
    forward_pass = _LayoutPass()
    zero = torch.zeros(1, dtype=torch.long, device=model.device)
    forward_pass.run(model, tokens=zero, positions=zero, wanted=zero)
    return forward_pass.layout


def slots_that_fit(layout: list[tuple[int, int]], context: int, dtype: torch.dtype, free: int) -> int:
    """How many slots of `context` tokens the cache can have, with `free` bytes of memory on the device."""
    sizes = [heads * size * context * dtype.itemsize for heads, size in layout]
    # A pass also copies one layer of each slot.
    needed = sum(sizes) + max(sizes)
    if needed > free * _CACHE_SHARE:
        raise OutOfMemory(
            f"A context of {context:,} tokens needs {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free.",
            hint="Pass a lower context, or use a smaller model.",
        )
    return int(free * _CACHE_SHARE // needed)


class _LayoutPass(ForwardPass):
    """A pass of one token, which notes the shape of each layer's entries."""

    def __init__(self) -> None:
        super().__init__()
        self.layout: list[tuple[int, int]] = []

    def attend(self, queries: Tensor, entries: Tensor, attention: LayerAttention) -> Tensor:
        self.layout.append((entries.shape[0], entries.shape[2]))
        return attention(queries, entries, queries.new_zeros(attention.group, 1))


def _check_config(model: Any, context: int) -> None:
    """Rule out what a short trial would not show."""
    config = model.config.get_text_config()
    others = set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS
    if others:
        raise NotImplementedError(f"it has {', '.join(sorted(others))} layers")
    if getattr(model, "_is_stateful", False):
        raise NotImplementedError("it has recurrent layers")
    unscaled = unscaled_length(config)
    if unscaled and context > unscaled:
        raise NotImplementedError(f"it rescales its positions past {unscaled:,} tokens")


def _batches_correctly(runner: Runner, sample: list[int], expected: Tensor) -> bool:
    """Feed the sample to two slots, cut in different places, and once after a draft that is taken back."""
    end = len(sample)
    runner.forward([Feed(0, 0, sample[:3] + sample[:2], [0]), Feed(1, 0, sample[:-2], [0])])
    logits = runner.forward([Feed(1, end - 2, sample[-2:], [0, 1]), Feed(0, 3, sample[3:], [0, end - 4])])
    return agree(logits, expected[[end - 2, end - 1, 3, end - 1]])


def _continues_by_several_tokens(model: Any, sample: list[int], expected: Tensor) -> bool:
    """Whether the model's own cache can be continued by several tokens in one pass."""
    runner = Serial(model, len(sample), token_by_token=False)
    try:
        runner.forward([Feed(0, 0, sample[:-2], [])])
        return agree(runner.forward([Feed(0, len(sample) - 2, sample[-2:], [1])]), expected[-1:])
    except Exception:
        return False
