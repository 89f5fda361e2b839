"""Reads a model and its tokenizer with transformers, and says in jsonrail's errors why that failed."""

from __future__ import annotations

import json
import os
import re
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING
from transformers.utils.hub import cached_file
from transformers.utils.logging import set_tqdm_hook

from jsonrail._types._errors import ConfigError, ModelNotFound
from jsonrail.backends._local._config import EngineConfig
from jsonrail.backends._local._failures import is_out_of_memory, summary
from jsonrail.backends._local.images._encoder import ImageEncoder, Vision
from jsonrail.backends._local.images._processor import ImageProcessor, load_processor
from jsonrail.backends._local.loading._linear import modules_beside_language_model
from jsonrail_schema import JsonrailError

# transformers changes settings of its own while it loads, so two loads must not overlap.
_loading = threading.Lock()
# These vision models run only as text: Gemma 3n's tower needs timm, and Mllama sees images by cross-attention.
_TEXT_ONLY = ("gemma3n", "mllama")


class Checkpoint:
    """The files of one model, in a folder or on the Hugging Face hub. Making one reads only config.json."""

    def __init__(self, config: EngineConfig) -> None:
        _check_folder(config.model)
        self._config = config
        self._model_config = self._fetch(AutoConfig)
        #: The settings of the language model, which in a multimodal model is one part among several.
        self.text_config = self._model_config.get_text_config()
        self._quantization = getattr(self._model_config, "quantization_config", None) or getattr(
            self.text_config, "quantization_config", None
        )

    @property
    def is_quantized(self) -> bool:
        return bool(self._quantization)

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = self._fetch(AutoTokenizer)
        is_multimodal = self.text_config is not self._model_config
        # mistral-common builds its prompts in code and has no such attribute.
        if is_multimodal and not getattr(tokenizer, "chat_template", True):
            tokenizer.chat_template = self._processor_template()
        return tokenizer

    @cached_property
    def _processor(self) -> ImageProcessor | str:
        """The processor of a vision model, or else why the model reads only text."""
        config, model_config = self._config, self._model_config
        if type(model_config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return f"{config.model!r} has no vision tower."
        if model_config.model_type in _TEXT_ONLY:
            return f"The local engine cannot run the vision tower of {config.model!r}."
        try:
            return load_processor(config, model_config, self.tokenizer)
        except JsonrailError:
            raise
        except Exception as error:  # Requests without images must still be served.
            cure = "" if isinstance(error, OSError) else " A newer transformers, or torchvision, may mend that."
            return f"The processor of {config.model!r} cannot be loaded: {_whole_message(error)}{cure}"

    def vision_of(self, model: Any) -> Vision | str:
        """What shows images to the loaded model, or else why it reads only text."""
        if isinstance(self._processor, str):
            return self._processor
        return Vision(self._processor, ImageEncoder(model))

    def load_model(self, dtype: torch.dtype | str, device: torch.device) -> Any:
        """Load the weights straight onto the device, so that a GPU's model need not fit in the host's memory."""
        self._check_quantization()
        model_class, settings = self._model_class()
        if device.type != "cpu" or self.is_quantized:
            settings["device_map"] = device
        # Otherwise transformers may download compiled kernels and run them, whatever `trust_remote_code` says.
        settings["use_kernels"] = False
        # Only eager attention caps its scores, and the plain pass is what our own is checked against.
        attention = "eager" if getattr(self.text_config, "attn_logit_softcapping", None) else None
        # The bar for reading weights would fill the log of every run. Downloads have bars of their own.
        with _loading:
            previous_hook = set_tqdm_hook(_disabled_progress_bar)
            try:
                model, report = self._fetch(
                    model_class, dtype=dtype, attn_implementation=attention, output_loading_info=True, **settings
                )
            finally:
                set_tqdm_hook(previous_hook)
        missing = sorted(report["missing_keys"])
        towers = modules_beside_language_model(model)
        if missing and all(model.get_submodule(name.rpartition(".")[0]) in towers for name in missing):
            # A model that was tuned on text is often saved without its tower.
            self._processor = f"{self._config.model!r} lacks the weights of its vision tower."
        elif missing:
            raise ConfigError(
                f"The model {self._config.model!r} lacks {len(missing)} weights, such as {missing[0]}, "
                "so it would write noise.",
                hint="Use a whole checkpoint of a causal language model.",
            )
        return model

    def _model_class(self) -> tuple[Any, dict[str, Any]]:
        """What loads this model, and the settings that it needs."""
        if self._model_config.model_type == "gemma3n":
            return self._gemma3n_without_towers()
        config_class = type(self._model_config)
        needs_tower = isinstance(self._processor, ImageProcessor) or config_class not in MODEL_FOR_CAUSAL_LM_MAPPING
        if needs_tower and config_class in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            # Without an image, a vision-language model is a causal language model.
            return AutoModelForImageTextToText, {}
        return AutoModelForCausalLM, {}

    def _gemma3n_without_towers(self) -> tuple[Any, dict[str, Any]]:
        """Gemma 3n's vision tower cannot even be built without timm and torchvision, so only its text is loaded."""
        from transformers import Gemma3nForCausalLM

        class Gemma3nText(Gemma3nForCausalLM):  # type: ignore[no-untyped-call]
            _keys_to_ignore_on_load_unexpected = [r"vision", r"audio"]  # noqa: RUF012

        if self.is_quantized:
            self.text_config.quantization_config = self._quantization
        return Gemma3nText, {"config": self.text_config, "key_mapping": {r"^model\.language_model\.": "model."}}

    def _check_quantization(self) -> None:
        """transformers skips a method that it does not know, and would read the packed numbers as plain weights."""
        method = (self._quantization or {}).get("quant_method")
        if method and method not in AUTO_QUANTIZATION_CONFIG_MAPPING and method != "bitsandbytes":
            raise ConfigError(
                f"The model {self._config.model!r} is quantised with {method!r}, which transformers cannot run.",
                hint="Use another checkpoint of the model, or run this one on a server and use Remote.",
            )

    def _processor_template(self) -> str | None:
        """Some multimodal models keep their chat template in a file that only their processor reads."""
        try:
            path = cached_file(self._config.model, "chat_template.json", revision=self._config.revision)
        except OSError:
            return None
        return json.loads(Path(path).read_bytes())["chat_template"] if path else None

    def _fetch(self, loader: Any, **settings: Any) -> Any:
        config = self._config
        try:
            return loader.from_pretrained(
                config.model, revision=config.revision, trust_remote_code=config.trust_remote_code, **settings
            )
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise _unloadable(config.model, error) from error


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


def _disabled_progress_bar(make_bar: Any, args: Any, settings: Any) -> Any:
    return make_bar(*args, **{**settings, "disable": True})


def _whole_message(error: Exception) -> str:
    """The name of a missing package may stand on any line of a message."""
    return " ".join(str(error).split())[:600]


def _unloadable(model: str, error: Exception) -> JsonrailError:
    if "trust_remote_code" in str(error):
        return ConfigError(
            f"The model {model!r} comes with code of its own, which was not run.",
            hint="If you trust that code, pass trust_remote_code=True.",
        )
    if isinstance(error, ImportError) or "pip install" in str(error):
        return ConfigError(
            f"The model {model!r} needs a package that is missing or too old: {_whole_message(error)}",
            hint="Install that package, and start the program again.",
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
