"""Where a document can be cut, and what a part needs from the text above it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

from jsonrail._calls.prompting._messages import MAX_SCANS
from jsonrail._documents import Contents
from jsonrail._evidence._rows import Lines
from jsonrail._evidence._uncovered import cells_of, shape_of
from jsonrail._sources import Span

#: A line up to this long is never cut, and neither is a table's row.
_SHORT_LINE = 400
_HEADING_LENGTH = 80
#: The most lines above a table's rows that count as its caption and header.
_LEAD_LINES = 6
#: A scanned page takes about as many tokens as this many characters.
_SCAN_LENGTH = 4_000
#: A value's passage reaches at most this many characters to either side.
_PASSAGE_REACH = 200

_SENTENCE_END = re.compile(r"[.!?;]['\"\u201d)]?(?:\s+|$)|[\u3002\uff01\uff1f]")
_WORD = re.compile(r"[^\W_]{3,}")
_SPACE = re.compile(r"\s+")
#: A quoted cell of CSV. The line breaks and delimiters in it count as spaces, so that its row is one line.
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?:[^"]|""){0,10000}+"(?![^,;\t\r\n])')
_AS_SPACES = str.maketrans(dict.fromkeys("\r\n\t,;|", " "))
_LABEL = re.compile(r"\W*(\w[\w ]{0,30}):")
#: A digit, but not one of a year on its own, since years often head a table's columns.
_FIGURE = re.compile(r"(?<!\d)(?!(?:19|20)\d\d(?![\d.,/-]))\d")


class Cut(IntEnum):
    """How good a place the start of a line is for a cut."""

    #: It would part a row from its wrapped text, a heading from what it heads, or the halves of a sentence.
    BAD = 0
    LINE = 1
    #: A sentence, a row or a record starts here.
    ITEM = 2
    PARAGRAPH = 3
    #: A page or a section starts here.
    SECTION = 4


class Outline:
    """The headings and tables of a document, as far as its lines show them. Making one reads the whole text."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._lines = lines = Lines(_QUOTED_CELL.sub(lambda cell: cell[0].translate(_AS_SPACES), contents.text))
        self._cells = [len(cells_of(lines[number])) for number in range(len(lines))]
        self._has_figures = [bool(_FIGURE.search(lines[number])) for number in range(len(lines))]
        self._page_starts = {lines.at(page.start - 1) + 1 for page in contents.pages}
        self._is_row = [self._looks_like_row(number) for number in range(len(lines))]
        self._headings = [number for number in range(len(lines)) if self._is_heading(number)]
        self._leads = self._find_leads()
        # In records of the form "Name: Ada", the first label that comes again starts each record.
        labels = Counter(map(self._label, range(len(lines))))
        self._first_label = next((label for label, count in labels.items() if label and count > 2), "")

    def cut(self, spans: Iterable[Span], size: int) -> list[tuple[Span, ...]]:
        """Divide passages into parts of about `size` characters at most, cutting a passage only if it is longer."""
        parts: list[list[Span]] = []
        room = 0
        for span in spans:
            for number, piece in enumerate(self._pieces(span, size)):
                if number or piece.end - piece.start > room:
                    parts.append([])
                    room = size
                parts[-1].append(piece)
                room -= piece.end - piece.start
        return list(map(tuple, parts))

    def context(self, spans: Sequence[Span]) -> list[Span]:
        """Return the heading that these passages stand under, and the caption and header of a table that they cut."""
        wanted: set[int] = set()
        for span in spans:
            first = self._lines.at(span.start)
            if not self._is_heading(first):
                wanted.update(self._headings[: bisect_left(self._headings, first)][-1:])
            starts_in_table = (line for line in range(first, first + _LEAD_LINES) if line in self._leads)
            wanted.update(line for line in self._leads.get(next(starts_in_table, -1), ()) if line < first)
        # A line that the passages have themselves, such as a header on each page, is not shown twice.
        shown = {self._lines[line] for span in spans for line in self._numbers(span)}
        lines = [line for line in sorted(wanted) if self._lines[line] not in shown]
        return [self._lines.spans[line] for line in lines if len(self._lines[line]) <= _SHORT_LINE]

    def passage(self, span: Span, reach: int) -> Span:
        """Return the lines within `reach` characters of a value, or the sentences around it in a long line."""
        lines, reach = self._lines, min(reach, _PASSAGE_REACH)
        first, last = lines.spans[lines.at(span.start - reach)], lines.spans[lines.at(span.end + reach)]
        start, end = first.start, last.end
        if span.start - start > reach + _SHORT_LINE:
            start = self._break_in(span.start - reach - _PASSAGE_REACH, span.start - reach)
        if end - span.end > reach + _SHORT_LINE:
            end = self._break_in(span.end + reach, span.end + reach + _PASSAGE_REACH)
        return Span(start, end)

    def line_about(self, topic: str, spans: Sequence[Span]) -> Span:
        """Return the start of the line, within these passages, that has most of a topic's words."""
        words = set(_WORD.findall(topic.casefold()))
        numbers = [line for span in spans for line in self._numbers(span)]
        best = max(numbers, key=lambda line: len(words.intersection(_WORD.findall(self._lines[line].casefold()))))
        start, end = self._lines.spans[best]
        start = max(start, spans[0].start)
        return Span(start, min(end, start + _SHORT_LINE))

    def record(self, span: Span, taken: Sequence[int]) -> Span:
        """Return a row's line, with the lines around it that belong to it. `taken` has the offsets of other values."""

        def belongs(line: int, boundary: int) -> bool:
            if not 0 <= line < len(self._lines) or self._rank(boundary) > Cut.LINE:
                return False
            start, end = self._lines.spans[line]
            return bisect_left(taken, start) == bisect_left(taken, end)

        first = last = row = self._lines.at(span.start)
        while row - first < _LEAD_LINES and belongs(first - 1, first):
            first -= 1
        while last - row < _LEAD_LINES and belongs(last + 1, last + 1):
            last += 1
        return Span(self._lines.spans[first].start, self._lines.spans[last].end)

    def _numbers(self, span: Span) -> range:
        return range(self._lines.at(span.start), self._lines.at(span.end - 1) + 1)

    def _pieces(self, span: Span, size: int) -> Iterator[Span]:
        start = span.start
        while start < span.end:
            limit = min(start + size, span.end)
            scans = [page for page in self._contents.pages_of(start, limit) if page.is_scan]
            allowed = min(max(size // _SCAN_LENGTH, 1), MAX_SCANS)
            if len(scans) > allowed:
                end = scans[allowed].start
            else:
                end = limit if limit == span.end else min(self._best_end(start, limit), span.end)
            if piece := self._contents.text[start:end].rstrip():
                yield Span(start, start + len(piece))
            start = end

    def _best_end(self, start: int, limit: int) -> int:
        """Return the best place for a cut in the second half of this range, and the last of equally good ones."""
        lines = self._lines
        first, middle, last = lines.at(start), lines.at((start + limit) // 2), lines.at(limit)
        if last > first:
            best = max(range(min(middle + 1, last), last + 1), key=lambda line: (self._rank(line), line))
            return lines.spans[best].start
        if len(lines[first]) > _SHORT_LINE and not self._is_row[first]:
            return self._break_in((start + limit) // 2, max(limit, start + _SHORT_LINE))
        return lines.spans[first + 1].start if first + 1 < len(lines) else len(self._contents.text)

    def _break_in(self, start: int, end: int) -> int:
        """Return the last start of a sentence in a range, or else of a word."""
        for pattern in (_SENTENCE_END, _SPACE):
            ends = [match.end() for match in pattern.finditer(self._contents.text, start, end) if match.end() < end]
            if ends:
                return ends[-1]
        return end

    def _rank(self, line: int) -> Cut:
        text, above = self._lines[line], self._lines[line - 1].rstrip()
        ends_sentence = bool(_SENTENCE_END.match(above[-1]) or _SENTENCE_END.fullmatch(above[-2:]))
        if self._is_heading(line - 1) or above.endswith(":") or line - 1 in self._leads.get(line, ()):
            return Cut.BAD
        if text[0].islower() and not (ends_sentence or self._is_row[line]):
            return Cut.BAD
        if self._first_label and self._label(line) and self._label(line - 1):
            return Cut.PARAGRAPH if self._label(line) == self._first_label else Cut.LINE
        if self._is_row[line - 1] and self._cells[line] < self._cells[line - 1] and not self._is_heading(line):
            return Cut.BAD
        if line in self._page_starts or self._is_heading(line):
            return Cut.SECTION
        if self._follows_gap(line):
            return Cut.PARAGRAPH
        return Cut.ITEM if self._is_row[line] or ends_sentence else Cut.LINE

    def _label(self, line: int) -> str | None:
        match = _LABEL.match(self._lines[line])
        return match[1] if match else None

    def _follows_gap(self, line: int) -> bool:
        spans = self._lines.spans
        return line == 0 or self._contents.text.count("\n", spans[line - 1].end, spans[line].start) > 1

    def _is_heading(self, line: int) -> bool:
        text = self._lines[line].strip()
        if text.startswith("#"):
            return True
        is_short = len(text) <= _HEADING_LENGTH and not self._is_row[line] and self._cells[line] == 1
        return is_short and self._follows_gap(line) and (text.isupper() or text.istitle()) and text[-1] not in ".,;"

    def _looks_like_row(self, line: int) -> bool:
        """A row is like a line near it. A header is not, since it lacks the figures or has no such line above it."""
        cells, lines = self._cells, self._lines
        if not self._has_figures[line]:
            return line > 0 and cells[line] > 1 and cells[line] == cells[line - 1] and not self._has_figures[line - 1]
        near = [other for other in range(max(line - 2, 0), min(line + 3, len(lines))) if other != line]
        near = [other for other in near if self._has_figures[other]]
        if cells[line] > 1:
            return any(cells[other] > 1 and abs(cells[other] - cells[line]) <= 1 for other in near)
        if len(lines[line]) > 2 * _HEADING_LENGTH:
            return False
        return shape_of(lines[line]) in [shape_of(lines[other]) for other in near]

    def _is_wrapped(self, line: int) -> bool:
        """Say whether a line below a row is more likely the rest of that row than the start of something else."""
        goes_on = self._lines[line][0].isspace() or self._lines[line][0].islower()
        return not self._follows_gap(line) and (goes_on or (self._cells[line] == 1 and not self._label(line)))

    def _find_leads(self) -> dict[int, tuple[int, ...]]:
        """Return, for each row, the lines that lead into it: its table's header, and the latest lines between rows."""
        leads: dict[int, tuple[int, ...]] = {}
        header: tuple[int, ...] = ()
        lead: tuple[int, ...] = ()
        previous_row = -1
        for line in (line for line, is_row in enumerate(self._is_row) if is_row):
            first = previous_row + 1
            while 0 < first < line and self._is_wrapped(first):
                first += 1
            if latest := tuple(range(max(first, line - _LEAD_LINES), line)):
                names_columns = any(
                    self._cells[other] > max(self._cells[line] / 2, 1) and not self._has_figures[other]
                    for other in latest
                )
                if names_columns or previous_row < 0 or line - previous_row > 2 * _LEAD_LINES:
                    header = latest
                lead = header + latest
            leads[line] = lead
            previous_row = line
        return leads


def joined(spans: Iterable[Span], text: str) -> list[Span]:
    """Sort spans, and make one of those that overlap or that only whitespace parts."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and not text[result[-1].end : span.start].strip():
            result[-1] = Span(result[-1].start, max(result[-1].end, span.end))
        else:
            result.append(span)
    return result
