"""Finds the lines of the source that look like a list's items, but belong to none.

The rows that were read show what a row looks like. A line's shape has one symbol for each of its cells, or else for
each run of words and each figure. A word that all the rows have beside their values stays itself:

    06/22/2015 <tab> Maxim <tab> San Jose <tab> 150        9 a a 9
    Item: Claw hammer, quantity 2                          Item a quantity 9
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import groupby

from rapidfuzz import distance

from jsonrail._evidence._rows import Lines, commonest_line
from jsonrail._evidence._trees import Tree, holds_rows, leaves_of, spans_of, subtrees
from jsonrail._outputs._walker import applicable_nodes, member_nodes
from jsonrail._sources import Span, read_numbers
from jsonrail._types._evidence import Evidence
from jsonrail_schema._for_sdk import Node, child_pointer, exact_decimal

Shape = tuple[str, ...]

#: A tab, a bar, a wide gap, or a comma as CSV has it and as neither prose nor a number does.
_CELL_BREAK = re.compile(r"\t|\||(?<=[^\s.!?:])  +|[,;](?!\s|$|\d\d\b|\d{3}\b)|(?<!\d)[,;](?=\d)")
_TOKEN = re.compile(r"\w*\d[\w.,:/-]*|\w+")
_AMOUNT = re.compile(r"\W*\d[\d.,]*\W*")
_WORD, _FIGURE = "a", "9"

#: The share of rows that must have a word for it to be part of their shape, and that must have a line to themselves.
_MOST = 0.8
#: Items that make up less of their lines than this stand in prose, and are no rows.
_MIN_COVERAGE = 0.5
#: A line with this many symbols may differ in one from a row, as a name with a digit in it does.
_LONG_SHAPE = 6
#: Rows of one table are at most this many lines apart, which leaves room for a page's footer and header.
_MAX_GAP = 8
_KNOWN_SHAPES = 16


def cells_of(line: str) -> list[str]:
    return [cell for cell in map(str.strip, _CELL_BREAK.split(line)) if cell]


def shape_of(line: str, fixed_words: Set[str] = frozenset()) -> Shape:
    cells = cells_of(line)
    if len(cells) > 1 and not fixed_words:
        return ("|", *(_FIGURE if _is_figure(cell) else _WORD for cell in cells))
    tokens = _TOKEN.findall(line)
    symbols = (token if token in fixed_words else _FIGURE if _is_figure(token) else _WORD for token in tokens)
    return tuple(each for symbol, run in groupby(symbols) for each in ([symbol] if symbol == _WORD else run))


def _is_figure(text: str) -> bool:
    return 0 < sum(map(str.isdigit, text)) >= sum(map(str.isalpha, text)) - 1


@dataclass(frozen=True)
class ItemList:
    """One list of a value."""

    pointer: str
    #: The pointer with a star for each index. The lists of all the groups in a value have one pattern.
    pattern: str
    items: list[Tree]
    nodes: Sequence[Node]

    def is_like(self, pointer: str) -> bool:
        """Say whether the list at a pointer has this list's pattern."""
        steps, own = pointer.split("/"), self.pattern.split("/")
        return len(steps) == len(own) and all(wanted in ("*", step) for step, wanted in zip(steps, own, strict=True))


def lists_in(tree: Tree, nodes: Sequence[Node], pointer: str = "", pattern: str = "") -> Iterator[ItemList]:
    """Yield the lists whose items could be rows: not those inside a row, nor those that hold groups of rows."""
    if isinstance(tree, Evidence):
        return
    nodes = applicable_nodes(nodes, {} if isinstance(tree, dict) else [])
    if isinstance(tree, dict):
        for key, member in tree.items():
            step = child_pointer("", key)
            yield from lists_in(member, member_nodes(nodes, key), pointer + step, pattern + step)
    elif any(map(holds_rows, tree)):
        for index, group in enumerate(tree):
            yield from lists_in(group, member_nodes(nodes, index), child_pointer(pointer, index), f"{pattern}/*")
    else:
        yield ItemList(pointer, pattern, tree, nodes)


def find_uncovered(tree: Tree, schema: Node, text: str) -> dict[str, list[Span]]:
    """Return, by a list's pointer, the lines of `text` that its items seem to have left out."""
    by_pattern: dict[str, list[ItemList]] = defaultdict(list)
    for found in lists_in(tree, [schema]):
        if not any(node.max_items == len(found.items) or node.prefix_items for node in found.nodes):
            by_pattern[found.pattern].append(found)
    if not by_pattern:
        return {}

    lines = Lines(text)
    tables = [_Table(lists, lines) for lists in by_pattern.values()]
    covered = {line for table in tables for line in table.covered}
    with_values = {lines.at(span.start) for span in spans_of(tree)}
    is_only_table = sum(table.has_objects for table in tables) <= 1
    uncovered = defaultdict(list)
    # An empty list comes last, and gets only what no other list has claimed.
    for table in sorted(tables, key=lambda table: not table.rows):
        for line in table.left_out(covered, with_values, is_only_table):
            covered.add(line)
            uncovered[table.list_at(line).pointer].append(lines.spans[line])
    return dict(uncovered)


class _Table:
    """The rows of the lists that have one pattern."""

    def __init__(self, lists: list[ItemList], lines: Lines) -> None:
        self._lists = lists
        self._lines = lines
        self._keys = [key for node in applicable_nodes(member_nodes(lists[0].nodes, 0)) for key in node.properties]
        self._items = [item for found in lists for item in found.items]
        self.has_objects = bool(self._keys) or any(not isinstance(item, Evidence) for item in self._items)
        self._owners: dict[int, ItemList] = {}
        self._spans: dict[int, list[Span]] = defaultdict(list)
        self._placed = 0
        other_lines: list[int] = []
        for found in lists:
            for spans in filter(None, map(spans_of, found.items)):
                row = commonest_line(spans, lines)
                self._owners[row] = found
                self._spans[row] += (span for span in spans if lines.at(span.start) == row)
                other_lines += {lines.at(span.start) for span in spans} - {row}
                self._placed += 1
        self.rows = sorted(self._owners)
        # If few items reach beyond their line, those are more likely mistakes, which must not hide another row.
        self.covered = {*self.rows, *(other_lines if len(other_lines) >= self._placed / 2 else ())}

    def list_at(self, line: int) -> ItemList:
        """Return the list of the nearest row."""
        index = bisect_left(self.rows, line)
        nearest = min(self.rows[max(index - 1, 0) : index + 1], key=lambda row: abs(row - line), default=None)
        return self._lists[0] if nearest is None else self._owners[nearest]

    def left_out(self, covered: Set[int], with_values: Set[int], is_only_table: bool) -> list[int]:
        if not self._items:
            return self._table_like_the_schema(covered | with_values, is_only_table)
        if len(self.rows) < max(_MOST * self._placed, len(self._items) / 2, 1 if is_only_table else 2):
            return []
        fixed_words = self._fixed_words()
        if not self._are_rows(fixed_words):
            return []
        shapes = Counter(shape_of(self._lines[row], fixed_words) for row in self.rows)
        known = [shape for shape, _ in shapes.most_common(_KNOWN_SHAPES)]
        usual = [shape for shape in known if shapes[shape] > shapes[known[0]] / 2]
        longest = max(len(self._lines[row]) for row in self.rows)
        first, last = self.rows[0], self.rows[-1]

        def is_alike(line: int) -> bool:
            if line in covered or len(self._lines[line]) > 3 * longest + 40:
                return False
            shape = shape_of(self._lines[line], fixed_words)
            if first < line < last:
                return _is_like(shape, known)
            # A total below a table has fewer cells than the usual row, or holds another of the answer's values.
            return line not in with_values and _is_like(shape, [each for each in usual if len(each) <= len(shape)])

        alike = [line for line in range(len(self._lines)) if is_alike(line) and not self._is_repeat_or_header(line)]
        if known[0] == (_WORD,):
            # Any line of text has this shape, so only a gap in a solid run of items counts.
            return [line for line in alike if first < line < last] if len(self.rows) > (last - first) * 0.7 else []
        if not (is_only_table and self.has_objects and (fixed_words or len(known[0]) > 4)):
            alike = self._joined_to_rows(alike)
        return self._before_the_total(alike)

    def _fixed_words(self) -> set[str]:
        """Return the words that most rows have outside their values. In a table with cells, those are columns."""
        if len(self.rows) < 2 or len(cells_of(self._lines[self.rows[0]])) > 1:
            return set()
        counts = Counter(word for row in self.rows for word in set(_TOKEN.findall(self._rest_of(row))))
        return {word for word, count in counts.items() if count >= _MOST * len(self.rows) and word.isalpha()}

    def _rest_of(self, row: int) -> str:
        """Return a row's text without its values."""
        start, text = self._lines.spans[row].start, self._lines[row]
        for span in self._spans[row]:
            text = text[: span.start - start] + " " * (span.end - span.start) + text[span.end - start :]
        return text

    def _are_rows(self, fixed_words: Set[str]) -> bool:
        def is_row(row: int) -> bool:
            line = self._lines[row]
            rest = sum(len(token) for token in _TOKEN.findall(self._rest_of(row)) if token not in fixed_words)
            return len(cells_of(line)) > 1 or rest <= (1 - _MIN_COVERAGE) * sum(map(len, _TOKEN.findall(line)))

        # Two names in a block of signatures stand on lines of their own, and yet are no table.
        is_enough = self.has_objects or len(self.rows) > 3
        return is_enough and sum(map(is_row, self.rows)) >= _MOST * len(self.rows)

    def _is_repeat_or_header(self, line: int) -> bool:
        text = self._lines[line]
        if not self.has_objects and not self._scalars.isdisjoint(cells_of(text)):
            # A list of scalars may be meant to have each of them once.
            return True
        has_cells_of_words = len(cells_of(text)) > 1 and _FIGURE not in shape_of(text)
        return has_cells_of_words and (text == self._first_line or self._names_the_keys(text) or not text.strip("|-: "))

    @cached_property
    def _scalars(self) -> set[str]:
        return {str(leaf.value) for leaf in leaves_of(self._items)}

    @cached_property
    def _first_line(self) -> str:
        """The line that starts the run of lines with cells in which the first row stands."""
        line = self.rows[0]
        while line > 0 and len(cells_of(self._lines[line - 1])) > 1:
            line -= 1
        return self._lines[line]

    def _names_the_keys(self, text: str) -> bool:
        words = set(re.findall(r"[^\W_]+", text.casefold()))
        named = sum(not words.isdisjoint(re.findall(r"[^\W_]+", key.casefold())) for key in self._keys)
        return named >= max(2, len(self._keys) / 2)

    def _joined_to_rows(self, alike: list[int]) -> list[int]:
        """Keep the lines that are in one run with a row that was read."""
        runs: list[list[int]] = []
        for line in sorted([*alike, *self.rows]):
            is_between_rows = self.rows[0] < line <= self.rows[-1] or len(cells_of(self._lines[line])) > 2
            if not runs or line - runs[-1][-1] > (_MAX_GAP if is_between_rows else self._stride):
                runs.append([])
            runs[-1].append(line)
        rows = set(self.rows)
        return [line for run in runs if not rows.isdisjoint(run) for line in run if line not in rows]

    @property
    def _stride(self) -> int:
        """How many lines an item takes."""
        return round(len(self.covered) / len(self.rows))

    def _before_the_total(self, alike: list[int]) -> list[int]:
        """A line below the rows that has the sum of a column ends the table."""
        below = bisect_left(alike, self.rows[-1])
        if below == len(alike) or len(self._items) < 2:
            return alike
        columns: dict[str, list[Decimal]] = defaultdict(list)
        for item in self._items:
            for pointer, leaf in subtrees(item):
                if isinstance(leaf, Evidence) and leaf.start is not None and _AMOUNT.fullmatch(str(leaf.value)):
                    readings = read_numbers(leaf.value) if isinstance(leaf.value, str) else [exact_decimal(leaf.value)]
                    columns[pointer] += readings[:1]
        sums = set(map(sum, columns.values()))
        figures = [token for token in _TOKEN.findall(self._lines[alike[below]]) if _is_figure(token)]
        is_total = figures and not sums.isdisjoint(read_numbers(figures[-1]))
        return alike[:below] if is_total else alike

    def _table_like_the_schema(self, covered: Set[int], is_only_table: bool) -> list[int]:
        """With no row to go by, look for a table whose header names the item's keys, or that has a cell for each."""
        if not self._keys:
            return []
        shapes = [shape_of(self._lines[line]) for line in range(len(self._lines))]
        for shape, group in groupby(range(len(shapes)), key=shapes.__getitem__):
            run = list(group)
            if _FIGURE not in shape or len(run) < 2 or not covered.isdisjoint(run):
                continue
            has_header = run[0] > 0 and self._names_the_keys(self._lines[run[0] - 1])
            if has_header or (is_only_table and len(run) > 2 and len(shape) - shape.count("|") == len(self._keys)):
                rest = range(run[0], len(shapes))
                return [line for line in rest if line not in covered and _is_like(shapes[line], [shape])]
        return []


def _is_like(shape: Shape, known: Sequence[Shape]) -> bool:
    if shape in known:
        return True
    distances = (distance.Indel.distance(shape, each) for each in known)
    return len(shape) >= _LONG_SHAPE and _FIGURE in shape and any(each <= 2 for each in distances)
