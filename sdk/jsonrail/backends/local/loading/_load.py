"""Loads a model and its tokenizer from a folder or the Hugging Face hub, and starts an engine on them."""

from __future__ import annotations

import os
import re
import threading
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from jsonrail._types._errors import ConfigError, ModelNotFound
from jsonrail.backends.local._config import Dtype, EngineConfig
from jsonrail.backends.local._failures import is_out_of_memory, summary, translated
from jsonrail.backends.local.decoding._vocabulary import Vocabulary
from jsonrail.backends.local.loading._linear import bfloat16_is_faster, to_float32
from jsonrail.backends.local.loading._probe import runner_for, unscaled_length
from jsonrail.backends.local.scheduling._engine import Engine
from jsonrail_schema import JsonrailError

# On CUDA every slot is allocated whole, so a model's full context would leave room for few of them.
_CUDA_CONTEXT = 8192
_UNSTATED_CONTEXT = 2048
_SAMPLE = b'The old map shows {"city": "Oslo", "year": 1952} in red ink.'
# transformers changes settings of its own while it loads, so two loads must not overlap.
_loading = threading.Lock()


def load_engine(config: EngineConfig) -> Engine:
    """Load the model and start its decode thread. Every failure is raised as a `JsonrailError`."""
    try:
        return _load(config)
    except Exception as error:
        failure = translated(error)
    raise failure


def _load(config: EngineConfig) -> Engine:
    device = _pick_device(config.device)
    dtype = pick_dtype(config.dtype, device)
    _check_folder(config.model)
    model_config = _fetch(AutoConfig, config)
    context = _pick_context(model_config.get_text_config(), config.context, device)
    tokenizer = _fetch(AutoTokenizer, config)
    # For float32 on the CPU, the weights are loaded as they were saved, so that 16-bit ones can be packed.
    packs_weights = device.type == "cpu" and dtype == torch.float32
    model = _load_model(config, model_config, "auto" if packs_weights else dtype)
    parameters = model.num_parameters()
    if packs_weights:
        to_float32(model)
    model.to(device)
    with torch.inference_mode():
        # Most models have more logits than their tokenizer has tokens, and only a pass tells for sure how many.
        width = model(input_ids=torch.tensor([[0, 1]], device=device)).logits.shape[-1]
        vocabulary = Vocabulary(tokenizer, width, _end_tokens(model, tokenizer))
        sample = vocabulary.encode(_SAMPLE)[:16]
        if len(sample) < 8:
            raise ModelNotFound(f"{config.model!r} has no usable tokenizer.", hint="Save it beside the model.")
        runner = runner_for(model, sample, slots=config.max_batch, context=context, parameters=parameters)
    return Engine(runner, tokenizer, vocabulary, context, config)


def _check_folder(model: str) -> None:
    """transformers takes whatever is not a folder for a hub id, and then complains about that."""
    hint = "Pass a Hugging Face id, or the folder that holds config.json."
    if os.path.isfile(model):
        raise ModelNotFound(f"{model!r} is a file.", hint=f"{hint} For a GGUF file, run llama-server and use Remote.")
    if os.path.isdir(model):
        if not os.path.isfile(os.path.join(model, "config.json")):
            raise ModelNotFound(f"The folder {model!r} holds no model.", hint=hint)
    elif not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        raise ModelNotFound(f"There is no folder {model!r}, and it is not an id such as 'owner/name'.", hint=hint)


def _load_model(config: EngineConfig, model_config: Any, dtype: torch.dtype | str) -> Any:
    # Only eager attention caps its scores, and the plain pass is what our own is checked against.
    attention = "eager" if getattr(model_config.get_text_config(), "attn_logit_softcapping", None) else None
    # The bar for reading weights would fill the log of every run. Downloads have bars of their own.
    with _loading:
        previous_hook = set_tqdm_hook(_disabled_progress_bar)
        try:
            model, report = _fetch(
                AutoModelForCausalLM, config, dtype=dtype, attn_implementation=attention, output_loading_info=True
            )
        finally:
            set_tqdm_hook(previous_hook)
    if missing := sorted(report["missing_keys"]):
        raise ConfigError(
            f"The model {config.model!r} lacks {len(missing)} weights, such as {missing[0]}, so it would write noise.",
            hint="Use a whole checkpoint of a causal language model.",
        )
    return model


def _disabled_progress_bar(make_bar: Any, args: Any, settings: Any) -> Any:
    return make_bar(*args, **{**settings, "disable": True})


def _fetch(loader: Any, config: EngineConfig, **settings: Any) -> Any:
    try:
        return loader.from_pretrained(
            config.model, revision=config.revision, trust_remote_code=config.trust_remote_code, **settings
        )
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise _unloadable(config.model, error) from error


def _unloadable(model: str, error: Exception) -> JsonrailError:
    if "trust_remote_code" in str(error):
        return ConfigError(
            f"The model {model!r} comes with code of its own, which was not run.",
            hint="If you trust that code, pass trust_remote_code=True.",
        )
    if isinstance(error, OSError):
        return ModelNotFound(
            f"The model {model!r} cannot be fetched: {summary(error)}",
            hint="Check the folder or the Hugging Face id, and the network. A gated model needs HF_TOKEN.",
        )
    return ConfigError(
        f"The model {model!r} cannot be loaded: {summary(error)}",
        hint="It must be a causal language model that transformers knows, saved with its tokenizer.",
    )


def _pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= count:
        raise ConfigError(
            f"There is no device {name!r}: torch {torch.__version__} finds {count or 'no'} CUDA devices.",
            hint='Use device="auto", or check the driver and that this build of torch supports it.',
        )
    return torch.device(name)


def pick_dtype(name: Dtype, device: torch.device) -> torch.dtype:
    """The dtype with this name. For "auto", it is the one that the device runs faster."""
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cpu":
        return torch.bfloat16 if bfloat16_is_faster() else torch.float32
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
