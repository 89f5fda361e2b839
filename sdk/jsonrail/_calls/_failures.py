"""What the attempt loop tells a job when an attempt has failed, and another is to follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from jsonrail._calls.prompting._correction import Correction


@dataclass(frozen=True)
class ModelMistake:
    """The reply was rejected, and the same model is to be told why."""

    correction: Correction


@dataclass(frozen=True)
class CheckFailed:
    """The reply was valid, and the caller's `check` has rejected it as a whole."""

    correction: Correction


@dataclass(frozen=True)
class Interrupted:
    """The model made no mistake. The server failed, or the mode has changed."""


@dataclass(frozen=True)
class FailedOver:
    """The call has moved to a fallback, which is not shown another model's mistakes."""


Failure: TypeAlias = ModelMistake | CheckFailed | Interrupted | FailedOver
