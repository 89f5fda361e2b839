"""Lays out a result's evidence: the source with its passages marked, beside the fields.

The fields are listed with the least sure first, and numbered in that order. The number ties a field to its passage.
Both carry it as a class, so a CSS rule can light up one while the mouse is on the other, and each links to the other.

Passages may overlap, which HTML elements cannot. So the source is cut at every start and end, and each segment is
marked for all the fields that cover it. If field 1 is "New York" and field 2 is "York City", the segments are:

    "New " (1)   "York" (1 and 2)   " City" (2)
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, Protocol

_DOUBTFUL_BELOW = 0.5
_SURE_FROM = 0.8
# To light up in pairs, each field needs a CSS rule that searches the whole view. That makes a large view slow, so there
# the fields and passages only link to each other.
_MAX_PAIRED_FIELDS = 80


class Located(Protocol):
    """What the layout needs of an `Evidence`. The templates read the rest."""

    @property
    def start(self) -> int | None: ...
    @property
    def end(self) -> int | None: ...
    @property
    def confidence(self) -> float: ...


class Field(NamedTuple):
    number: int
    pointer: str
    evidence: Located

    @property
    def level(self) -> str:
        """The field's colour on the page follows this."""
        if self.evidence.confidence < _DOUBTFUL_BELOW:
            return "doubtful"
        return "sure" if self.evidence.confidence >= _SURE_FROM else "middling"


class Segment(NamedTuple):
    """A piece of the source, and the fields whose passages start with it, cover it, and end with it."""

    text: str
    starting: list[Field]
    covering: list[Field]
    ending: list[Field]


class EvidenceView:
    """A source and its fields, as one part of a page. `name` tells it from an equal view on the same page."""

    def __init__(self, source: str | None, evidence: Mapping[str, Located], name: str = "") -> None:
        ranked = sorted(evidence.items(), key=lambda entry: entry[1].confidence)
        self.source = source or ""
        self.fields = [Field(number, pointer, found) for number, (pointer, found) in enumerate(ranked, 1)]
        self.is_paired = len(self.fields) <= _MAX_PAIRED_FIELDS
        # Several views can share a notebook's page, so the ids that links point to start with a hash of the view.
        self.id = "jr-" + hashlib.sha256(repr((name, source, ranked)).encode()).hexdigest()[:12]

    def segments(self) -> Iterator[Segment]:
        starting: defaultdict[int, list[Field]] = defaultdict(list)
        ending: defaultdict[int, list[Field]] = defaultdict(list)
        for field in self.fields:
            start, end = field.evidence.start, field.evidence.end
            if start is not None and end is not None and start < end:
                starting[start].append(field)
                ending[end].append(field)

        covering: dict[int, Field] = {}
        for start, end in pairwise(sorted({0, len(self.source), *starting, *ending})):
            covering.update((field.number, field) for field in starting[start])
            yield Segment(self.source[start:end], starting[start], sorted(covering.values()), ending[end])
            for field in ending[end]:
                del covering[field.number]
