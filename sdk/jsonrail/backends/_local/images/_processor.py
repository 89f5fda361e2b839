"""Lets a vision model's own processor resize a prompt's images, and write the tokens that stand for them.

The processor gives every image the same placeholder token, so two prompts with different images would seem to share a
prefix. Each placeholder is therefore replaced by a negative number, which is a hash of the prompt's images. Whatever
compares tokens then tells the prompts apart, without knowing of images.
"""

from __future__ import annotations

import hashlib
import inspect
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PROCESSOR_MAPPING, ProcessorMixin
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.models.auto.processing_auto import processor_class_from_name

from jsonrail._types._errors import ConfigError
from jsonrail.backends._local._config import EngineConfig
from jsonrail.backends._local._failures import is_out_of_memory, summary
from jsonrail.backends._local.images._pixels import decode_images

# A token has room for only 63 bits of a hash. With a secret key, nobody can search for two images that share them.
_HASH_KEY = secrets.token_bytes(16)


class ImageInputs(NamedTuple):
    """The start of a prompt, as far as the token after its last image."""

    #: An image's tokens are negative, so equal tokens mean equal inputs.
    tokens: tuple[int, ...]
    #: The arguments of the model's forward pass.
    arguments: dict[str, Any]


class ImageProcessor:
    """One of transformers' processors. `placeholder` is the token that its model replaces with part of an image."""

    def __init__(self, processor: Any, placeholder: int, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._processor = processor
        self._placeholder = placeholder
        #: The tokenizer may have a template of its own, which knows only text.
        self.chat_template = processor.chat_template or processor.tokenizer.chat_template

    def process(
        self, text: str, urls: Sequence[str], revise: Callable[[list[int]], list[int]]
    ) -> tuple[list[int], ImageInputs]:
        """Tokenize what the template has written. `revise` may change the tokens of the text, but no special ones."""
        arguments = self._run(text, urls)
        written = arguments["input_ids"]
        tokens = revise(written[0].tolist())
        if self._placeholder not in tokens[:-1]:
            raise ConfigError("The model's chat template left the images out.", hint="Put them in a user's message.")
        length = len(tokens) - tokens[::-1].index(self._placeholder) + 1
        for name, value in arguments.items():
            if isinstance(value, Tensor) and value.shape == written.shape:
                arguments[name] = _for_tokens(tokens[:length], written, value)
        arguments["input_ids"] = torch.tensor([tokens[:length]])

        digest = hashlib.blake2b(repr(list(urls)).encode(), key=_HASH_KEY, digest_size=8).digest()
        image_token = -1 - (int.from_bytes(digest) >> 1)
        tokens = [image_token if token == self._placeholder else token for token in tokens]
        return tokens, ImageInputs(tuple(tokens[:length]), arguments)

    def _run(self, text: str, urls: Sequence[str]) -> dict[str, Any]:
        images, beginning = decode_images(urls), self._processor.tokenizer.bos_token
        has_beginning = bool(beginning) and text.startswith(beginning)
        try:
            outputs = self._processor(
                text=[text],
                images=[images],
                images_kwargs=dict(self._settings),
                add_special_tokens=not has_beginning,
                padding=False,
                return_tensors="pt",
            )
        except Exception as error:  # Each processor has errors of its own.
            if is_out_of_memory(error):
                raise
            raise ConfigError(
                f"The model's processor refused the images: {summary(error)}",
                hint="Check their shapes and Local's image_settings, and put them in a user's message.",
            ) from error
        return dict(outputs)


def load_processor(config: EngineConfig, model_config: Any, tokenizer: Any) -> ImageProcessor:
    """Load a model's processor without its parts for video and sound, which need torchvision and more."""
    images = AutoImageProcessor.from_pretrained(
        config.model, revision=config.revision, trust_remote_code=config.trust_remote_code
    )
    settings, known = config.image_settings or {}, sorted(images.valid_kwargs.__annotations__)
    if unknown := [name for name in settings if name not in known]:
        raise ConfigError(f"Unknown image setting {unknown[0]!r}.", hint=f"This model has {', '.join(known)}.")
    saved, _ = ProcessorMixin.get_processor_dict(config.model, revision=config.revision)
    named = "processor_class" in saved and processor_class_from_name(saved["processor_class"])
    whole: Any = named or PROCESSOR_MAPPING[type(model_config)]

    class ForImages(whole):  # type: ignore[misc]
        def check_argument_for_proper_class(self, *_: Any) -> None:
            """Let the other parts be `None`."""

    arguments = {name: saved[name] for name in inspect.signature(whole).parameters if name in saved}
    arguments |= dict.fromkeys(whole.get_attributes()) | {"image_processor": images, "tokenizer": tokenizer}
    return ImageProcessor(ForImages(**arguments), model_config.image_token_id, settings)


def _for_tokens(tokens: list[int], written: Tensor, values: Tensor) -> Tensor:
    """Give `tokens` the values that the `written` tokens have, such as their types. A prompt's last token is text."""
    by_token = dict(zip(written[0].tolist(), values[0].tolist(), strict=True))
    for_text = values[0, -1].item()
    return values.new_tensor([[by_token.get(token, for_text) for token in tokens]])
