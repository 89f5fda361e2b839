"""Runs the vision tower, on a thread of its own so that other requests go on decoding.

Models differ in how they merge images with text: some add features to later layers, some number an image's positions by
row and column, and some let its tokens attend both ways. So none of that is written here. The model's own forward pass
runs until it calls its language model, and the arguments of that call are kept.
"""

from __future__ import annotations

import copy
import threading
from collections import OrderedDict
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from jsonrail.backends._local._failures import clear_locals, translated
from jsonrail.backends._local._threads import in_thread
from jsonrail.backends._local.images._processor import ImageInputs, ImageProcessor
from jsonrail.backends._local.runners._images import EncodedImages

# Retries and samples show the same images again, so this many of the latest results are kept, in the host's memory.
_KEPT = 8


class Vision(NamedTuple):
    """All that a vision model has for images."""

    processor: ImageProcessor
    encoder: ImageEncoder


class ImageEncoder:
    """Encodes the images of one prompt at a time, which bounds the memory that the tower takes."""

    def __init__(self, model: Any) -> None:
        # The tower keeps the model's own attention, when ours is later set in this configuration and all its parts.
        for name in model.config.sub_configs:
            if (part := getattr(model.config, name)) is not model.config.get_text_config():
                setattr(model.config, name, copy.deepcopy(part))
        config = copy.deepcopy(model.config)
        config._attn_implementation = "sdpa"  # Its masks are booleans, which `EncodedImages` reads.
        self._decoder = model.get_decoder()
        self._model = _stopping_at(self._decoder, model, config)
        self._kept: OrderedDict[tuple[int, ...], Future[EncodedImages]] = OrderedDict()
        self._lock = threading.Lock()
        #: Completes when the encoder is free again.
        self.free: Future[None] = Future()
        self.free.set_result(None)

    def try_to_start(self, inputs: ImageInputs) -> Future[EncodedImages] | None:
        """Return the encoding to wait for, or `None` while the encoder is at work on other images."""
        with self._lock:
            encoding = self._kept.get(inputs.tokens)
            if encoding is None or (encoding.done() and encoding.exception()):
                if not self.free.done():
                    return None
                free = self.free = Future()
                encoding = self._kept[inputs.tokens] = in_thread(partial(self._encode, inputs), "images")
                encoding.add_done_callback(lambda _: free.set_result(None))
            self._kept.move_to_end(inputs.tokens)
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
            return encoding

    def _encode(self, inputs: ImageInputs) -> EncodedImages:
        try:
            with torch.inference_mode():
                return EncodedImages(self._decoder, inputs.tokens, self._decoder_arguments(inputs))
        except Exception as error:
            clear_locals(error)
            failure = translated(error)
        raise failure

    def _decoder_arguments(self, inputs: ImageInputs) -> dict[str, Any]:
        try:
            self._model(**{name: self._for_model(value) for name, value in inputs.arguments.items()}, use_cache=False)
        except _DecoderCalled as call:
            return call.arguments
        raise NotImplementedError("the model did not call its language model")

    def _for_model(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.to(self._model.device, self._model.dtype if value.is_floating_point() else value.dtype)


class _DecoderCalled(Exception):
    """Ends a forward pass where the language model would begin."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments


def _stop(**arguments: Any) -> NoReturn:
    raise _DecoderCalled(arguments)


def _stopping_at(decoder: nn.Module, module: Any, config: Any) -> Any:
    """A second `module` on the same weights, whose `decoder` raises `_DecoderCalled`.

    The modules around the decoder are copied, so that what a pass changes in them never reaches the decode thread.
    """
    if decoder not in module.modules():
        return module
    twin = copy.copy(module)
    # accelerate may have bound this to the original.
    vars(twin).pop("forward", None)
    twin._forward_pre_hooks = OrderedDict()
    if module is decoder:
        twin.forward = _stop
    else:
        twin.config = config
        twin._modules = {name: _stopping_at(decoder, child, config) for name, child in module.named_children()}
    return twin
