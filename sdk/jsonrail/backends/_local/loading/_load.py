"""Loads a model and its tokenizer from a folder or the Hugging Face hub, and starts an engine on them."""

from __future__ import annotations

import logging
import shutil
from typing import Any

import torch

from jsonrail._types._errors import ConfigError, ModelNotFound
from jsonrail.backends._local._config import Dtype, EngineConfig
from jsonrail.backends._local._failures import clear_locals, free_unused_memory, translated
from jsonrail.backends._local.decoding._step import Sampling
from jsonrail.backends._local.decoding._vocabulary import Vocabulary
from jsonrail.backends._local.loading._checkpoint import Checkpoint
from jsonrail.backends._local.loading._linear import bfloat16_is_faster, to_float32
from jsonrail.backends._local.loading._probe import runner_for, unscaled_length
from jsonrail.backends._local.runners._runner import Runner
from jsonrail.backends._local.scheduling._engine import Engine

_logger = logging.getLogger("jsonrail")
# On CUDA the cache must have room for one whole context, and a model's full context may not fit.
_CUDA_CONTEXT = 8192
_UNSTATED_CONTEXT = 2048
_SAMPLE = b'The old map shows {"city": "Oslo", "year": 1952} in red ink.'


def load_engine(config: EngineConfig) -> Engine:
    """Load the model and start its decode thread. Every failure is raised as a `JsonrailError`."""
    try:
        return _load(config)
    except Exception as error:
        # The caller may keep the error while it loads again, with a lower context for example.
        clear_locals(error)
        failure = translated(error)
    free_unused_memory()
    raise failure


def _load(config: EngineConfig) -> Engine:
    device = _pick_device(config.device)
    dtype = pick_dtype(config.dtype, device)
    checkpoint = Checkpoint(config)
    context = _pick_context(checkpoint.text_config, config.context, device)
    tokenizer = checkpoint.tokenizer
    model, parameters = _load_model(checkpoint, dtype, device)
    if dtype == torch.float16 and _overflows(model, tokenizer):
        if config.dtype != "auto":
            raise ConfigError(f"{config.model!r} overflows in float16.", hint='Use dtype="bfloat16" or "float32".')
        _logger.warning("%s overflows in float16, so it is loaded again in float32.", config.model)
        del model
        free_unused_memory()
        dtype = torch.float32
        model, parameters = _load_model(checkpoint, dtype, device)
    vision = checkpoint.vision_of(model)
    with torch.inference_mode():
        # Most models have more logits than their tokenizer has tokens, and only a pass tells for sure how many.
        width = model(input_ids=torch.tensor([[0, 1]], device=device)).logits.shape[-1]
        vocabulary = Vocabulary(tokenizer, width, _end_tokens(model, tokenizer))
        sample = vocabulary.encode(_SAMPLE)[:16]
        if len(sample) < 8:
            raise ModelNotFound(f"{config.model!r} has no usable tokenizer.", hint="Save it beside the model.")
        runner = runner_for(model, sample, slots=config.max_batch, context=context, parameters=parameters)
    _log_setup(config.model, device, dtype, runner, context)
    sampling = _recommended_sampling(model.generation_config)
    return Engine(runner, tokenizer, vocabulary, context, config, sampling, vision)


def _load_model(checkpoint: Checkpoint, dtype: torch.dtype, device: torch.device) -> tuple[Any, int]:
    """The model, and the number of its parameters, which cannot be counted once they are packed."""
    # For float32 on the CPU, the weights are loaded as they were saved, so that 16-bit ones can be packed.
    packs_weights = device.type == "cpu" and dtype == torch.float32 and not checkpoint.is_quantized
    model = checkpoint.load_model("auto" if packs_weights else dtype, device)
    parameters = model.num_parameters()
    if packs_weights:
        to_float32(model)
    return model, parameters


@torch.inference_mode()
def _overflows(model: Any, tokenizer: Any) -> bool:
    """Whether ordinary text takes the model's numbers out of the range of its dtype."""
    # The largest numbers usually arise at the token that begins a text, so the tokenizer is left to add it.
    tokens = tokenizer.encode(_SAMPLE.decode())[:16] or [0]
    logits = model(input_ids=torch.tensor([tokens], device=model.device)).logits
    return not logits.amax(dim=-1).isfinite().all()


def _log_setup(model: str, device: torch.device, dtype: torch.dtype, runner: Runner, context: int) -> None:
    if runner.slots > 1:
        batching = f"{runner.slots} slots of up to {context:,} tokens. Requests are batched"
    else:
        batching = f"1 slot of up to {context:,} tokens. Requests run one at a time"
    _logger.info("%s runs on %s in %s, with %s.", model, device, str(dtype).removeprefix("torch."), batching)


def _pick_device(name: str) -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        _warn_of_unused_gpu()
        return torch.device("cpu")
    if name == "cpu":
        return torch.device(name)

    kind, _, index = name.partition(":")
    count = torch.mps.device_count() if kind == "mps" else torch.cuda.device_count()
    if int(index or 0) >= count:
        raise ConfigError(
            f"There is no device {name!r}: torch {torch.__version__} finds {count or 'no'} {kind.upper()} devices.",
            hint='Use device="auto", or check the driver and that this build of torch supports it.',
        )
    if kind == "mps":
        _logger.warning('device="mps" is untested. Batched passes are used only if they match a plain pass there.')
    return torch.device(name)


def _warn_of_unused_gpu() -> None:
    """Say so if "auto" falls to the CPU on a machine that seems to have a GPU."""
    if shutil.which("nvidia-smi"):
        cause = "finds no CUDA device" if torch.version.cuda else "was built without CUDA"
        _logger.warning(
            "The model runs on the CPU: an NVIDIA driver is installed, but torch %s %s. "
            'Pass device="cpu" if you want that.',
            torch.__version__,
            cause,
        )
    elif torch.backends.mps.is_available():
        _logger.warning('The model runs on the CPU. Pass device="mps" to try the GPU, or device="cpu" to stay there.')


def pick_dtype(name: Dtype, device: torch.device) -> torch.dtype:
    """The dtype with this name. For "auto", it is the one that the device runs faster."""
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cpu":
        return torch.bfloat16 if bfloat16_is_faster() else torch.float32
    if device.type == "mps":
        return torch.bfloat16  # Several models overflow in float16.
    # Before compute capability 8, bfloat16 is emulated.
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def _pick_context(model_config: Any, wanted: int | None, device: torch.device) -> int:
    most: int | None = getattr(model_config, "max_position_embeddings", None)
    if wanted is None:
        context = unscaled_length(model_config) or most or _UNSTATED_CONTEXT
        return min(context, _CUDA_CONTEXT) if device.type == "cuda" else context
    if most and wanted > most:
        raise ConfigError(
            f"context={wanted} is more than the model's {most:,} positions.", hint="Lower it or leave it out."
        )
    return wanted


def _recommended_sampling(settings: Any) -> Sampling:
    """What the model's generation_config.json says."""
    if not settings.do_sample:
        return Sampling()
    temperature = 1.0 if settings.temperature is None else settings.temperature
    return Sampling(temperature, settings.top_p or 1.0, settings.top_k)


def _end_tokens(model: Any, tokenizer: Any) -> set[int]:
    """A chat model often ends its turn with another token than its tokenizer's, so all that are named count."""
    ends: set[int] = set()
    for source in (tokenizer, model.generation_config, model.config.get_text_config()):
        named = getattr(source, "eos_token_id", None)
        if isinstance(named, int):
            ends.add(named)
        elif named:
            ends.update(named)
    return ends
