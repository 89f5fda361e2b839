"""What a calibration reads of an answer. A store keeps it, so an answer can be scored again with no request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

#: What is judged: that a value is right, that a null or an absent key has missed nothing, or that a list lacks no item.
Claim = Literal["value", "null", "list"]


@dataclass(frozen=True, kw_only=True)
class Features:
    """The numbers that describe one place in an answer."""

    claim: Claim
    #: The place's pointer, with `*` for any index or undeclared key.
    field: str
    #: The uncalibrated confidence. It is `None` for a list or an absent key, which have evidence only when calibrated.
    confidence: float | None
    #: Something was left out here, or parts of a document disagreed, so the place is doubtful however likely it is.
    is_flagged: bool
    #: The signs for and against the claim, by name. One that is missing is 0.
    signs: Mapping[str, float]

    @property
    def terms(self) -> dict[str, float]:
        """What a calibration's weights for this claim are multiplied with."""
        return {"bias": 1.0, f"field {self.field}": 1.0, **self.signs}


@dataclass(frozen=True)
class FeatureTable:
    """The features of a whole answer."""

    #: The model that gave the answer.
    model: str
    by_pointer: Mapping[str, Features]
