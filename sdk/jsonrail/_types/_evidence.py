"""What is known about one value of a result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jsonrail._types._events import Repair

#: The left, top, right and bottom edges of a rectangle.
Box = tuple[float, float, float, float]
#: Without a calibration, a value whose confidence is below this is doubtful.
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Where one scalar or null of a result stands in the source, and how far it can be trusted.

    A list has evidence of its own if an item was left out of it. With a calibration every list has, and so has every
    absent key: its confidence is the probability that nothing is missing there.
    """

    #: The value, as plain JSON, or `None` for a list.
    value: Any
    #: `source[start:end]` is the value's passage. Both are `None` if the value has no place in the source.
    start: int | None = None
    end: int | None = None
    #: The page of a `Document` on which the passage begins, counted from 1.
    page: int | None = None
    #: On a PDF's page, a box around each line of the passage, in shares of the page's width and height.
    boxes: tuple[Box, ...] = ()
    #: How like the value its passage is: 1 if the source has the value, less for a near match, `None` for no passage.
    similarity: float | None = None
    #: The product of the probabilities of the value's tokens, or `None` if the backend gave none for this value.
    probability: float | None = None
    #: The share of the samples, or of the two models of an escalated call, that have this value. It is `None` for one.
    agreement: float | None = None
    #: A score from 0 to 1. Values with a higher score are more often right. A calibration makes it a probability.
    confidence: float
    #: What the model wrote in this place, if jsonrail has left that out. The value is then doubtful.
    left_out: list[Any] = field(default_factory=list, hash=False)


def doubts_of(repairs: Iterable[Repair], known: Mapping[str, Evidence] | None = None) -> dict[str, Evidence]:
    """Return the evidence for each pointer that a repair makes doubtful. It adds to what is `known` of that pointer."""
    written: dict[str, list[Any]] = {}
    for repair in repairs:
        if repair.doubt is not None:
            written.setdefault(repair.doubt, []).append(repair.written)
    unknown = Evidence(value=None, confidence=0.0)
    return {
        pointer: replace((known or {}).get(pointer, unknown), confidence=0.0, left_out=values)
        for pointer, values in written.items()
    }
