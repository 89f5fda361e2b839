"""Chooses the runner for a model.

No list of architectures is kept. Our attention is put into the model, a few tokens are run through it in two slots, and
the logits are compared with those of a plain forward pass. A model that fails this trial runs serially.

A model that passes is then tried in the same way on the faster paths: a lean forward pass, and on CUDA paged
attention. Where one of them fails, it stays with the batched pass that is known to be right. So does every hybrid,
because the calls to its recurrent layers depend on the lengths of the feeds, which no graph can record.
"""

from __future__ import annotations

import logging
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor

from jsonrail.backends._local._failures import is_out_of_memory, summary
from jsonrail.backends._local.loading._paging import TRIAL_LENGTH, paged_runner
from jsonrail.backends._local.runners._attention import ATTENTION
from jsonrail.backends._local.runners._graphs import agree
from jsonrail.backends._local.runners._llama import LeanLlama, suits_lean_pass
from jsonrail.backends._local.runners._mixers import RECURRENT_LAYERS, find_mixers
from jsonrail.backends._local.runners._ragged import Ragged
from jsonrail.backends._local.runners._recurrent import Recurrent, slots_that_fit
from jsonrail.backends._local.runners._runner import Feed, Runner
from jsonrail.backends._local.runners._serial import Serial

_logger = logging.getLogger("jsonrail")
# Nemotron-H counts its feed-forward blocks as layers.
_KNOWN_LAYERS = {"full_attention", "sliding_attention", "mlp", "moe"} | RECURRENT_LAYERS


def runner_for(model: Any, sample: list[int], *, slots: int, context: int, parameters: int) -> Runner:
    """The fastest runner that gives this model's logits. `sample` is a dozen or so tokens of ordinary text."""
    on_cuda = model.device.type == "cuda"
    if on_cuda:
        sample = list(islice(cycle(sample), max(min(TRIAL_LENGTH, context), len(sample))))
    # The dtype says how much rounding to allow, and some models widen their logits, as Nemotron-H does.
    expected = model(input_ids=torch.tensor([sample], device=model.device)).logits[0].to(model.dtype)
    own_attention, own_experts = model.config._attn_implementation, model.config._experts_implementation
    try:
        _check_config(model, context)
        model.config._attn_implementation = ATTENTION
        mixers = find_mixers(model)
        trial = Ragged(model, 2, parameters)
        if not _batches_correctly(Recurrent(trial, mixers) if mixers else trial, sample, expected):
            raise NotImplementedError("its batched logits differ from a plain pass")
    except Exception as error:  # An architecture may fail in any way on a pass that it was not written for.
        if is_out_of_memory(error):
            raise
        model.config._attn_implementation, model.config._experts_implementation = own_attention, own_experts
        _logger.warning("%s runs one request at a time, without drafts: %s", type(model).__name__, summary(error))
        token_by_token = not _continues_by_several_tokens(model, sample, expected)
        rope_switch = unscaled_length(model.config.get_text_config())
        return Serial(model, context, token_by_token=token_by_token, rope_switch=rope_switch)
    if mixers:
        if on_cuda:
            slots = min(slots, slots_that_fit(mixers, model.device))
        return Recurrent(Ragged(model, slots, parameters), mixers)
    lean = _lean_pass(model, sample, expected)
    if on_cuda and (paged := paged_runner(model, lean, sample, expected, slots=slots, context=context)):
        return paged
    return Ragged(model, slots, parameters, lean)


def _lean_pass(model: Any, sample: list[int], expected: Tensor) -> LeanLlama | None:
    """The lean forward pass for this model, if there is one and it gives the model's logits."""
    if not suits_lean_pass(model):
        return None
    try:
        lean = LeanLlama(model)
        if not _batches_correctly(Ragged(model, 2, parameters=1, lean=lean), sample, expected):
            raise NotImplementedError("the logits of the lean pass differ")
    except Exception as error:  # Another release of transformers may build the model from other parts.
        if is_out_of_memory(error):
            raise
        _logger.warning("%s runs its own forward pass, which is slower: %s", type(model).__name__, summary(error))
        return None
    return lean


def unscaled_length(config: Any) -> int | None:
    """The length past which the model rescales all its positions, so that one long request would change the others."""
    parameters = getattr(config, "rope_parameters", None) or {}
    # Some models have one set of parameters for each type of layer.
    by_layer_type = [each for each in parameters.values() if isinstance(each, dict)]
    lengths = []
    for rope in by_layer_type or [parameters]:
        if rope.get("rope_type") == "longrope":
            lengths.append(int(rope["original_max_position_embeddings"]))
        elif rope.get("rope_type") == "dynamic":
            lengths.append(int(config.max_position_embeddings))
    return min(lengths, default=None)


def _check_config(model: Any, context: int) -> None:
    """Rule out what a short trial would not show."""
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if others := layer_types - _KNOWN_LAYERS:
        raise NotImplementedError(f"it has {', '.join(sorted(others))} layers")
    # The flag belongs to the architecture, whose models may have attention alone, as the default model has.
    if not layer_types and getattr(model, "_is_stateful", False):
        raise NotImplementedError("it has recurrent layers")
    unscaled = unscaled_length(config)
    if unscaled and context > unscaled:
        raise NotImplementedError(f"it rescales its positions past {unscaled:,} tokens")


def _batches_correctly(runner: Runner, sample: list[int], expected: Tensor) -> bool:
    """Feed the sample to two slots, cut in different places, with a rejected draft and a step of single tokens."""
    end = len(sample)
    passes = [
        [Feed(0, 0, sample[:3] + sample[:2], [2]), Feed(1, 0, sample[:-3], [end - 4])],
        [Feed(1, end - 3, sample[-3:-2], [0]), Feed(0, 3, sample[3:4], [0])],
        [Feed(1, end - 2, sample[-2:], [0, 1]), Feed(0, 4, sample[4:], [0, end - 5])],
    ]
    positions = [feed.start + index for feeds in passes for feed in feeds for index in feed.wanted]
    return agree(torch.cat([runner.forward(feeds) for feeds in passes]), expected[positions])


def _continues_by_several_tokens(model: Any, sample: list[int], expected: Tensor) -> bool:
    """Whether the model's own cache can be continued by several tokens in one pass."""
    runner = Serial(model, len(sample), token_by_token=False)
    try:
        runner.forward([Feed(0, 0, sample[:-2], [])])
        return agree(runner.forward([Feed(0, len(sample) - 2, sample[-2:], [1])]), expected[-1:])
    except Exception:
        return False
