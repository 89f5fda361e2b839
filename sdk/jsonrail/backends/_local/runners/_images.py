"""Puts a prompt's encoded images into the passes of any runner.

The runner feeds an image's tokens like any others, and a hook on the language model swaps their embeddings and
positions for those that the encoder has kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from jsonrail._types._errors import ConfigError
from jsonrail.backends._local.runners._attention import BOTH_WAYS


class EncodedImages:
    """The `arguments` with which a model called its `decoder`, for a prompt's `tokens` up to just after its images."""

    def __init__(self, decoder: nn.Module, tokens: Sequence[int], arguments: Mapping[str, Any]) -> None:
        self.length = len(tokens)
        self._decoder = decoder
        arguments = {name: value for name, value in arguments.items() if value is not None}

        positions = arguments.pop("position_ids", torch.arange(self.length)[None])
        self._positions: Tensor = positions.cpu()
        #: What to add to the position of a later token. In Qwen's models an image has fewer positions than tokens.
        self.shift = int(self._positions.flatten()[-1]) + 1 - self.length

        self._masks = _masks_in_images(tokens, arguments.pop("attention_mask", None))
        #: The images whose tokens attend both ways. Each must be fed whole, and alone.
        self.blocks = _image_ranges(tokens) if self._masks else []
        #: Qwen3-VL adds these to its first layers. Each has a row for every token of an image.
        self._deep_features = [features.cpu() for features in arguments.pop("deepstack_visual_embeds", ())]
        #: The embeddings, and whatever else has the shape `[1, tokens, ...]`.
        self._by_token = {name: value.cpu() for name, value in arguments.items() if isinstance(value, Tensor)}
        if any(value.shape[:2] != (1, self.length) for value in self._by_token.values()):
            raise unsupported("does not read an image as tokens")

    def next_stop(self, position: int) -> int:
        """The first position from `position` on at which a feed may end."""
        return next((block.stop for block in self.blocks if position in block[1:]), position)

    @contextmanager
    def placed(self, start: int, end: int) -> Iterator[None]:
        """Give the language model the tokens from `start` to `end` of this prompt, in a pass that has only those."""

        def swap(_: nn.Module, args: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return args, given | self._arguments(start, end, given)

        with self._decoder.register_forward_pre_hook(swap, with_kwargs=True):
            yield

    def _arguments(self, start: int, end: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """The tokens after the encoded ones keep the values that they were `given`."""
        device = given["inputs_embeds"].device
        later = torch.arange(max(start, self.length), max(end, self.length)) + self.shift
        positions = torch.cat([self._positions[..., start:end], later.expand(*self._positions.shape[:-1], -1)], dim=-1)
        arguments: dict[str, Any] = {"position_ids": positions.to(device)}
        for name, encoded in self._by_token.items():
            values = given.get(name)
            if values is None:
                values = encoded.new_zeros(1, end - start, *encoded.shape[2:], device=device)
            rows = encoded[:, start:end].to(device)
            arguments[name] = torch.cat([rows, values[:, rows.shape[1] :]], dim=1)
        if self._deep_features:
            first, last = (int(self._by_token["visual_pos_masks"][:, :stop].sum()) for stop in (start, end))
            arguments["deepstack_visual_embeds"] = [features[first:last].to(device) for features in self._deep_features]
        if range(start, end) in self.blocks:
            arguments["attention_mask"] = self._masks
        return arguments


def _masks_in_images(tokens: Sequence[int], masks: Any) -> dict[str, object] | None:
    """The masks to give the layers of each type for one image, or `None` if the model's own `masks` are causal."""
    in_image = torch.tensor(tokens) < 0
    within_images = in_image[:-1] & in_image[1:]

    def attends_both_ways(mask: Any) -> bool:
        if not isinstance(mask, Tensor) or mask.dim() != 4:
            return False
        sees_next_token = mask[0, 0].diagonal(1).cpu()
        if sees_next_token.any() and not (isinstance(masks, Mapping) and sees_next_token.equal(within_images)):
            raise unsupported("attends both ways in another manner than Gemma 3")
        return bool(sees_next_token.any())

    by_type = masks if isinstance(masks, Mapping) else {"": masks}
    marks = {layer_type: BOTH_WAYS if attends_both_ways(mask) else None for layer_type, mask in by_type.items()}
    return marks if any(marks.values()) else None


def _image_ranges(tokens: Sequence[int]) -> list[range]:
    runs = [list(run) for is_image, run in groupby(range(len(tokens)), key=lambda at: tokens[at] < 0) if is_image]
    return [range(run[0], run[-1] + 1) for run in runs]


def unsupported(reason: str) -> ConfigError:
    return ConfigError(
        f"The local engine cannot show images to this model, which {reason}.",
        hint="Use another model, or run this one on a server and use Remote.",
    )
