"""What is known about one value of a result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Where one scalar or null of a result stands in the source, and how far it can be trusted."""

    #: The value, as plain JSON.
    value: Any
    #: `source[start:end]` is the value's passage. Both are `None` if the value has no place in the source.
    start: int | None = None
    end: int | None = None
    #: How like the value its passage is: 1 if the source has the value, less for a near match, `None` for no passage.
    similarity: float | None = None
    #: The product of the probabilities of the value's tokens, or `None` if the backend gave none for this value.
    probability: float | None = None
    #: The share of the samples that have this value, or `None` if there was only one.
    agreement: float | None = None
    #: A score from 0 to 1. Values with a higher score are more often right, but it is not a probability.
    confidence: float
