"""Lays out a result's evidence: the source with its passages marked, beside the fields.

The fields are listed with the least sure first, and numbered in that order. The number ties a field to its passage.
Both carry it as a class, so a CSS rule can light up one while the mouse is on the other, and each links to the other.

Passages may overlap, which HTML elements cannot. So the source is cut at every start and end, and each segment is
marked for all the fields that cover it. If field 1 is "New York" and field 2 is "York City", the segments are:

    "New " (1)   "York" (1 and 2)   " City" (2)

A passage on a PDF's page is a box on a picture of that page. The source's text is shown only for the other passages.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Protocol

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


class Page(Protocol):
    """What the layout needs of a document's page."""

    @property
    def start(self) -> int: ...
    @property
    def picture(self) -> Callable[[], str] | None: ...
    @property
    def is_scan(self) -> bool: ...
    def boxes(self, start: int, end: int) -> Sequence[Sequence[float]]: ...


class Files(Protocol):
    """The documents with whose text a source begins."""

    @property
    def scans(self) -> Sequence[Page]: ...
    def pages_of(self, start: int, end: int) -> Sequence[Page]: ...


class Findings(Protocol):
    """What the layout needs of a `Result`."""

    @property
    def source(self) -> str | None: ...
    @property
    def files(self) -> Files | None: ...
    @property
    def evidence(self) -> Mapping[str, Located]: ...
    @property
    def conflicts(self) -> Mapping[str, Sequence[Located]]: ...
    @property
    def uncovered(self) -> Mapping[str, Sequence[tuple[int, int]]]: ...
    @property
    def threshold(self) -> float | None: ...


class Field(NamedTuple):
    number: int
    pointer: str
    evidence: Located
    #: The confidence from which a value is accepted. With `None`, no value is.
    threshold: float | None

    @property
    def level(self) -> str:
        """The field's colour on the page follows this."""
        if self.threshold is None or self.evidence.confidence < self.threshold:
            return "doubtful"
        return "sure" if self.evidence.confidence >= _SURE_FROM else "middling"


class Segment(NamedTuple):
    """A piece of the source, and the fields whose passages start with it, cover it, and end with it."""

    text: str
    starting: list[Field]
    covering: list[Field]
    ending: list[Field]


class Mark(NamedTuple):
    """A passage of a field. A list's passages are the lines that it has left out."""

    field: Field
    start: int
    end: int
    #: The field links to its first passage.
    is_first: bool = True


@dataclass
class Sheet:
    """A page that is shown as a picture, and its passages, each with its boxes."""

    page: Page
    marks: list[tuple[Mark, Sequence[Sequence[float]]]] = field(default_factory=list)


class EvidenceView:
    """A source and its fields, as one part of a page.

    `name` tells it from an equal view on the same page.

    With `pictured`, only the pages of those pointers are drawn, and `spare_pages` more. A value may have to be looked
    for on any page, so the whole text is shown too, with every passage.
    """

    def __init__(
        self, result: Findings, name: str = "", pictured: Container[str] | None = None, spare_pages: int = 0
    ) -> None:
        ranked = sorted(result.evidence.items(), key=lambda entry: entry[1].confidence)
        self.source = result.source or ""
        self.fields = [Field(number, *entry, result.threshold) for number, entry in enumerate(ranked, 1)]
        self.conflicts, self.uncovered = result.conflicts, result.uncovered
        self.is_paired = len(self.fields) <= _MAX_PAIRED_FIELDS
        # Several views can share a notebook's page, so the ids that links point to start with a hash of the view.
        self.id = "jr-" + hashlib.sha256(repr((name, result.source, ranked)).encode()).hexdigest()[:12]

        sheets: dict[int, Sheet] = {}
        self._in_text: list[Mark] = []
        self.is_all_in_text = pictured is not None
        for mark in self._marks():
            pages = result.files.pages_of(mark.start, mark.end) if result.files else ()
            if pages and pages[0].picture:
                sheet = sheets.setdefault(pages[0].start, Sheet(pages[0]))
                sheet.marks.append((mark, pages[0].boxes(mark.start, mark.end)))
            if self.is_all_in_text or not (pages and pages[0].picture):
                self._in_text.append(mark)
        self.sheets = [
            sheet
            for sheet in sheets.values()
            if pictured is None or any(mark.field.pointer in pictured for mark, _ in sheet.marks)
        ]
        if result.files and spare_pages:
            for page in result.files.pages_of(0, len(self.source)):
                if page.picture and not page.is_scan:
                    sheets.setdefault(page.start, Sheet(page))
            taken = {sheet.page.start for sheet in self.sheets}
            self.sheets += [sheet for start, sheet in sheets.items() if start not in taken][:spare_pages]
        # Any value may come from a scan, and none has a place on it.
        self.sheets += map(Sheet, result.files.scans if result.files else ())
        self.sheets.sort(key=lambda sheet: sheet.page.start)
        drawn = (mark for sheet in self.sheets for mark, boxes in sheet.marks if boxes)
        #: The numbers of the fields that have a passage to link to.
        self.linked = {mark.field.number for mark in (*self._in_text, *drawn)}
        self.shows_text = bool(self.source and (self._in_text or self.is_all_in_text or not self.sheets))

    def _marks(self) -> Iterator[Mark]:
        for each in self.fields:
            start, end = each.evidence.start, each.evidence.end
            if start is not None and end is not None and start < end:
                yield Mark(each, start, end)
            for index, (start, end) in enumerate(self.uncovered.get(each.pointer, ())):
                yield Mark(each, start, end, is_first=index == 0)

    def segments(self) -> Iterator[Segment]:
        starting: defaultdict[int, list[Mark]] = defaultdict(list)
        ending: defaultdict[int, list[Field]] = defaultdict(list)
        for mark in self._in_text:
            starting[mark.start].append(mark)
            ending[mark.end].append(mark.field)

        covering: dict[int, Field] = {}
        for start, end in pairwise(sorted({0, len(self.source), *starting, *ending})):
            covering.update((mark.field.number, mark.field) for mark in starting[start])
            anchored = [mark.field for mark in starting[start] if mark.is_first]
            yield Segment(self.source[start:end], anchored, sorted(covering.values()), ending[end])
            for each in ending[end]:
                del covering[each.number]
