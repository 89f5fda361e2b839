"""What a file holds: one text, and the pages that its passages stand on."""

from __future__ import annotations

import base64
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from jsonrail._types._evidence import Box, Evidence

#: What stands between two pages or files.
SEPARATOR = "\n\n"


class Words:
    """The offsets of a page's words in its text, and their boxes. A long PDF has millions, so they are packed."""

    def __init__(self) -> None:
        self._starts = array("L")
        self._ends = array("L")
        self._lines = array("L")
        self._edges = array("f")

    def add(self, start: int, end: int, line: int, box: Box) -> None:
        self._starts.append(start)
        self._ends.append(end)
        self._lines.append(line)
        self._edges.extend(box)

    def boxes(self, start: int, end: int) -> tuple[Box, ...]:
        """Return one box for each line of a passage."""
        by_line: dict[int, list[Sequence[float]]] = {}
        for index in range(bisect_right(self._ends, start), bisect_left(self._starts, end)):
            by_line.setdefault(self._lines[index], []).append(self._edges[4 * index : 4 * index + 4])
        return tuple(map(_around, by_line.values()))


def _around(boxes: Iterable[Sequence[float]]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return round(min(lefts), 4), round(min(tops), 4), round(max(rights), 4), round(max(bottoms), 4)


@dataclass(frozen=True, kw_only=True)
class Page:
    """One page of a file, which is `text[start:end]` of its contents."""

    #: The name of the file, which may be an attachment.
    file: str | None
    #: It is counted from 1, within its own file.
    number: int
    start: int
    end: int
    words: Words | None = None
    #: It draws the page, and returns the picture as a data URL.
    picture: Callable[[], str] | None = None
    #: The page has no text to read, so a model is shown its picture.
    is_scan: bool = False
    #: A hash of the file, which tells one scan from another.
    digest: str = ""

    def boxes(self, start: int, end: int) -> tuple[Box, ...]:
        """Return a box for each line that a passage has on this page."""
        return self.words.boxes(start - self.start, end - self.start) if self.words else ()


@dataclass(frozen=True)
class Contents:
    """The text of one or more files. Text that has no pages, such as the body of an e-mail, lies between the pages."""

    text: str = field(repr=False)
    pages: Sequence[Page] = field(default=(), repr=False)

    @classmethod
    def joined(cls, pieces: Iterable[Contents]) -> Contents:
        texts: list[str] = []
        pages: list[Page] = []
        offset = 0
        for piece in pieces:
            texts.append(piece.text)
            pages += (replace(page, start=page.start + offset, end=page.end + offset) for page in piece.pages)
            offset += len(piece.text) + len(SEPARATOR)
        return cls(SEPARATOR.join(texts), pages)

    @property
    def scans(self) -> list[Page]:
        return [page for page in self.pages if page.is_scan]

    def cut(self, start: int, end: int) -> Contents:
        """Return a passage, with the scans that end in it."""
        scans = [page for page in self.pages_of(start, end) if page.is_scan and page.end <= end]
        pages = [replace(page, start=page.start - start, end=page.end - start) for page in scans]
        return Contents(self.text[start:end], pages)

    def pages_of(self, start: int, end: int) -> Sequence[Page]:
        """Return the pages that a passage touches."""
        first = bisect_right(self.pages, start, key=lambda page: page.end)
        return self.pages[first : bisect_left(self.pages, end, key=lambda page: page.start)]

    def located(self, found: Evidence) -> Evidence:
        """Add the page on which a value begins, and its boxes there."""
        if found.start is None or found.end is None or not (pages := self.pages_of(found.start, found.end)):
            return found
        return replace(found, page=pages[0].number, boxes=pages[0].boxes(found.start, found.end))


def scan_label(file: str, number: int) -> str:
    """Return the text that stands in for a scanned page. A model is shown the picture after it."""
    return f"[Page {number} of {file} is an image.]"


def data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
