"""Options in, a running engine out."""

from __future__ import annotations

import os
import re
import threading
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from jsonrail._types._errors import ConfigError, ModelNotFound
from jsonrail.backends.local._engine import Engine
from jsonrail.backends.local._failures import is_out_of_memory, summary, translated
from jsonrail.backends.local._linear import bfloat16_is_faster, to_float32
from jsonrail.backends.local._options import Dtype, Options
from jsonrail.backends.local._probe import runner_for, steady_length
from jsonrail.backends.local._vocabulary import Vocabulary
from jsonrail_schema import JsonrailError

# On CUDA every slot is allocated whole, so a model's full context would leave room for few of them.
_CUDA_CONTEXT = 8192
_UNSTATED_CONTEXT = 2048
_SAMPLE = b'The old map shows {"city": "Oslo", "year": 1952} in red ink.'
# transformers changes settings of its own while it loads, so two loads must not overlap.
_loading = threading.Lock()


def load_engine(options: Options) -> Engine:
    try:
        return _load(options)
    except Exception as error:
        failure = translated(error)
    raise failure


def _load(options: Options) -> Engine:
    device = _device(options.device)
    dtype = pick_dtype(options.dtype, device)
    _check_folder(options.model)
    config = _fetch(AutoConfig, options)
    context = _context(config.get_text_config(), options.context, device)
    tokenizer = _fetch(AutoTokenizer, options)
    packs = device.type == "cpu" and dtype == torch.float32
    model = _model(options, config, "auto" if packs else dtype)
    parameters = model.num_parameters()
    if packs:
        to_float32(model)
    model.to(device)
    with torch.inference_mode():
        width = model(input_ids=torch.tensor([[0, 1]], device=device)).logits.shape[-1]
        vocabulary = Vocabulary(tokenizer, width, _end_tokens(model, tokenizer))
        sample = vocabulary.encode(_SAMPLE)[:16]
        if len(sample) < 8:
            raise ModelNotFound(f"{options.model!r} has no usable tokenizer.", hint="Save it beside the model.")
        runner = runner_for(model, sample, slots=options.max_batch, context=context, parameters=parameters)
    return Engine(runner, tokenizer, vocabulary, context, options)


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


def _model(options: Options, config: Any, dtype: torch.dtype | str) -> Any:
    # Only eager attention caps its scores, and the plain pass is what our own is checked against.
    attention = "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None
    # The bar for reading weights would fill the log of every run. Downloads have bars of their own.
    with _loading:
        hook = set_tqdm_hook(lambda make, args, settings: make(*args, **{**settings, "disable": True}))
        try:
            model, report = _fetch(
                AutoModelForCausalLM, options, dtype=dtype, attn_implementation=attention, output_loading_info=True
            )
        finally:
            set_tqdm_hook(hook)
    if missing := sorted(report["missing_keys"]):
        raise ConfigError(
            f"The model {options.model!r} lacks {len(missing)} weights, such as {missing[0]}, so it would write noise.",
            hint="Use a whole checkpoint of a causal language model.",
        )
    return model


def _fetch(loader: Any, options: Options, **settings: Any) -> Any:
    try:
        return loader.from_pretrained(
            options.model, revision=options.revision, trust_remote_code=options.trust_remote_code, **settings
        )
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise _unloadable(options.model, error) from error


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


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cpu" and int(name.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
        raise ConfigError(
            f"There is no device {name!r}: torch {torch.__version__} finds {count or 'no'} CUDA devices.",
            hint='Use device="auto", or check the driver and that this build of torch supports it.',
        )
    return torch.device(name)


def pick_dtype(name: Dtype, device: torch.device) -> torch.dtype:
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cpu":
        return torch.bfloat16 if bfloat16_is_faster() else torch.float32
    # Before compute capability 8, bfloat16 is emulated.
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def _context(config: Any, wanted: int | None, device: torch.device) -> int:
    most: int | None = getattr(config, "max_position_embeddings", None)
    if wanted is None:
        context = steady_length(config) or most or _UNSTATED_CONTEXT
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
        ends.update([named] if isinstance(named, int) else named or ())
    return ends
