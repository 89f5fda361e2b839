"""The arguments of `Local`, which are checked before anything is loaded."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from jsonrail._types._errors import ConfigError

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Whitespace = Literal["minified", "spaced", "bounded", "unbounded"]
_MAX_BATCH = 1024


@dataclass(frozen=True)
class EngineConfig:
    """See `Local` for the meaning of each field."""

    model: str
    device: str
    dtype: Dtype
    whitespace: Whitespace
    max_batch: int
    context: int | None
    reasoning_tokens: int
    trust_remote_code: bool
    revision: str | None
    image_settings: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        if not self.model:
            raise ConfigError("The model's name is empty.", hint="Pass a Hugging Face id or a folder.")
        if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", self.device):
            raise ConfigError(f"Unknown device {self.device!r}.", hint='Use "auto", "cpu", "cuda", "cuda:1" or "mps".')
        _check_choice("dtype", self.dtype, get_args(Dtype))
        _check_choice("whitespace", self.whitespace, get_args(Whitespace))
        _check_count("max_batch", self.max_batch, least=1)
        if self.max_batch > _MAX_BATCH:
            raise ConfigError(f"max_batch is {self.max_batch:,}.", hint=f"Pass {_MAX_BATCH:,} or less.")
        _check_count("reasoning_tokens", self.reasoning_tokens, least=0)
        if self.context is not None:
            _check_count("context", self.context, least=2)
        if not isinstance(self.revision, str | None):
            raise ConfigError(f"revision is {self.revision!r}.", hint="Pass a branch, a tag or a commit as a string.")
        if not isinstance(self.trust_remote_code, bool):
            raise ConfigError(f"trust_remote_code is {self.trust_remote_code!r}.", hint="Pass True or False.")
        if not isinstance(self.image_settings, Mapping | None):
            raise ConfigError(f"image_settings is {self.image_settings!r}.", hint="Pass a dict.")


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ConfigError(f"Unknown {name} {value!r}.", hint=f"Use one of {', '.join(map(repr, choices))}.")


def _check_count(name: str, value: object, *, least: int) -> None:
    if type(value) is not int or value < least:
        raise ConfigError(f"{name} is {value!r}.", hint=f"Pass a whole number, {least} or more.")
