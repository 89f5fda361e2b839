"""Puts the pieces of text on a PDF's page into reading order.

A PDF has no lines, tables or columns, only pieces of text with coordinates. Pieces at one height make a line, and a
wide gap starts a new cell. A line is written with a tab between its cells, so a table's row stays a row. Where the
cells on both sides of a gap read as running text, they are columns, and the left one is written before the right.

All distances are measured in heights of the text.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from jsonrail._documents._contents import Words
from jsonrail._types._evidence import Box

_SPACE_GAP = 0.1
_CELL_GAP = 0.45
_PARAGRAPH_GAP = 0.7
#: A line of running text is at least this wide, and a column has at least this many of them.
_PROSE_WIDTH = 9
_COLUMN_LINES = 3
#: A table's row has at least this many cells. Up to this many other lines, such as wrapped text, may follow one.
_ROW_CELLS = 3
_LINES_BETWEEN_ROWS = 2
#: If there are more columns than the fullest row has cells, by more than this, the cells are not aligned.
_SPARE_COLUMNS = 1


class Word(NamedTuple):
    text: str
    #: Its box on the page as that is shown, in shares of the page's width and height.
    box: Box


@dataclass
class Piece:
    """Words that follow one another. The edges are in points, on a page that is turned to make them upright."""

    words: list[Word]
    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top


#: The cells of a line, from left to right.
Line = list[Piece]


def upright(words: list[Word], box: Box, angle: int) -> Piece:
    """Make a piece of text that is turned clockwise by `angle` degrees."""
    left, top, right, bottom = box
    for _ in range(round(angle / 90) % 4):
        left, top, right, bottom = top, -right, bottom, -left
    return Piece(words, left, top, right, bottom)


def lay_out(pieces_by_angle: dict[int, list[Piece]]) -> tuple[str, Words]:
    """Return a page's text and the boxes of its words. Text at another angle than most, such as a stamp, comes last."""
    writer = _Writer()
    for pieces in sorted(pieces_by_angle.values(), key=len, reverse=True):
        writer.write(_in_reading_order(_lines(pieces)))
    return "".join(writer.texts), writer.words


def _lines(pieces: list[Piece]) -> list[Line]:
    lines: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda piece: piece.top + piece.bottom):
        if lines and _are_level(lines[-1][0], piece):
            lines[-1].append(piece)
        else:
            lines.append([piece])
    return [_cells(line) for line in lines]


def _are_level(one: Piece, other: Piece) -> bool:
    return min(one.bottom, other.bottom) - max(one.top, other.top) >= min(one.height, other.height) / 2


def _cells(pieces: list[Piece]) -> Line:
    cells: Line = []
    for piece in sorted(pieces, key=lambda piece: piece.left):
        if not cells or piece.left - cells[-1].right > _CELL_GAP * piece.height:
            cells.append(piece)
            continue
        cell = cells[-1]
        words = piece.words
        if abs(piece.left - cell.right) < _SPACE_GAP * piece.height and abs(piece.top - cell.top) < piece.height / 5:
            # A change of font has cut one word in two.
            words = [_as_one(cell.words.pop(), words[0]), *words[1:]]
        cell.words += words
        cell.right = max(cell.right, piece.right)
    return cells


def _as_one(first: Word, second: Word) -> Word:
    lefts, tops, rights, bottoms = zip(first.box, second.box, strict=True)
    return Word(first.text + second.text, (min(lefts), min(tops), max(rights), max(bottoms)))


def _in_reading_order(lines: list[Line]) -> list[Line]:
    gutter = _gutter(lines)
    if gutter is None:
        return lines
    ordered: list[Line] = []
    # A line across the gutter, such as a title, ends one band of columns and starts the next.
    for _, group in groupby(lines, key=lambda line: any(cell.left < gutter < cell.right for cell in line)):
        band = list(group)
        left = [cells for line in band if (cells := [cell for cell in line if cell.left < gutter])]
        right = [cells for line in band if (cells := [cell for cell in line if cell.left >= gutter])]
        if _is_prose(left) and _is_prose(right):
            band = _in_reading_order(left) + _in_reading_order(right)
        ordered += band
    return ordered


def _gutter(lines: list[Line]) -> float | None:
    """Return a place just left of where most long lines start, among those that have others to their left."""
    wide = [cell for line in lines for cell in line if _is_wide(cell)]
    if not wide:
        return None
    first_end = min(cell.right for cell in wide)
    starts = Counter(round(cell.left) for cell in wide if cell.left > first_end)
    return starts.most_common(1)[0][0] - 2 if starts else None


def _is_wide(cell: Piece) -> bool:
    return cell.right - cell.left >= _PROSE_WIDTH * cell.height


def _is_prose(lines: list[Line]) -> bool:
    """Tell running text from a side of a table, which has short cells, or is mostly names and numbers."""
    full_lines = sum(all(map(_is_wide, line)) for line in lines)
    initials = [word.text[0] for line in lines for cell in line for word in cell.words]
    names_and_numbers = sum(initial.isupper() or initial.isdigit() for initial in initials)
    return full_lines >= max(_COLUMN_LINES, len(lines) / 2) and names_and_numbers < len(initials) / 2


def _tables(lines: Sequence[Line]) -> Iterator[list[int]]:
    """Yield the numbers of the rows of each table."""
    rows: list[int] = []
    for number, line in enumerate(lines):
        if len(line) >= _ROW_CELLS:
            if rows and number - rows[-1] > _LINES_BETWEEN_ROWS + 1:
                yield rows
                rows = []
            rows.append(number)
    if rows:
        yield rows


def _column_starts(rows: Sequence[Line]) -> list[float]:
    """Return the left edge of each column. Cells that overlap from above are in one column."""
    starts: list[float] = []
    end = float("-inf")
    for cell in sorted((cell for row in rows for cell in row), key=lambda cell: cell.left):
        if cell.left > end:
            starts.append(cell.left)
        end = max(end, cell.right)
    return starts


def _empty_cells(lines: Sequence[Line]) -> dict[int, Counter[int]]:
    """Count the empty cells before each cell of each line. Without them, a debit could not be told from a credit."""
    empty: dict[int, Counter[int]] = defaultdict(Counter)
    for numbers in _tables(lines):
        header, *body = rows = [lines[number] for number in numbers]
        # A heading is often not above its column's text, so the header counts only if it names an empty column.
        starts = _column_starts(body)
        if len(header) > len(starts):
            starts = _column_starts(rows)
        if len(starts) > max(map(len, rows)) + _SPARE_COLUMNS:
            continue
        for number in range(numbers[0], numbers[-1] + 1):
            row = lines[number]
            if 1 < len(row) < len(starts):
                columns = [0, *(bisect_right(starts, cell.right) for cell in row)]
                for index, (previous, column) in enumerate(pairwise(columns)):
                    empty[number][index] = max(column - previous - 1, 0)
    return empty


class _Writer:
    """Writes lines as text, and notes where each word went."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.words = Words()
        self._length = 0
        self._line_count = 0

    def write(self, lines: list[Line]) -> None:
        empty_cells = _empty_cells(lines)
        for number, line in enumerate(lines):
            if self.texts:
                follows_closely = number > 0 and not _starts_paragraph(line[0], lines[number - 1][0])
                self._add("\n" if follows_closely else "\n\n")
            self._line_count += 1
            for index, cell in enumerate(line):
                self._add("\t" * (empty_cells[number][index] + (index > 0)))
                self._write_words(cell.words)

    def _write_words(self, words: list[Word]) -> None:
        start = self._length
        for word in words:
            self.words.add(start, start + len(word.text), self._line_count, word.box)
            start += len(word.text) + 1
        self._add(" ".join(word.text for word in words))

    def _add(self, text: str) -> None:
        self.texts.append(text)
        self._length += len(text)


def _starts_paragraph(cell: Piece, above: Piece) -> bool:
    return cell.top - above.bottom > _PARAGRAPH_GAP * cell.height
