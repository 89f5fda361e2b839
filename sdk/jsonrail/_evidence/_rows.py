"""Finds the line on which each item of a list stands.

A value in a table is seldom unique, but a row's values together nearly always are. So an item's candidates are the
lines that have most of its values. Where several have as many, as equal rows do, the order of the reply decides.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from jsonrail._evidence._fields import Field
from jsonrail._sources import Quotable, Span

#: A value that is on more lines than this does not suggest any of them, unless all the item's values agree.
_MAX_SUGGESTED_LINES = 32
#: A list is one of rows if this share of its items have a line to themselves.
_OWN_LINE_SHARE = 0.8
#: An item with this share of its values on one line is that line. Any other may take several.
_ONE_LINE_SHARE = 2 / 3
#: The pointer of the innermost item that holds a value, and is not the value itself.
_ITEM = re.compile(r"(.*/\d+)/")
_INDEX = re.compile(r"/\d+(?=/|$)")

Readings = tuple[Quotable, ...]


class Lines:
    """The lines of a text that are not blank, by their numbers from 0."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.spans = [Span(*match.span()) for match in re.finditer(r"[^\r\n]+", text) if not match[0].isspace()]
        self._starts = [span.start for span in self.spans]

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, number: int) -> str:
        start, end = self.spans[number]
        return self._text[start:end]

    def at(self, offset: int) -> int:
        """Return the number of the last line that starts at or before an offset."""
        return max(bisect_right(self._starts, offset) - 1, 0)


class Rows:
    """The lines of the items of a value's lists. `occurrences` has the places of each field's readings."""

    def __init__(self, fields: Sequence[Field], occurrences: Mapping[Readings, Sequence[Span]], text: str) -> None:
        self._text = text
        #: For each field of a row: its line, the text that the row may take up, and the rows of its table by line.
        self._rows: dict[str, tuple[Span | None, Span, dict[int, list[Field]]]] = {}
        # The lists of all the groups in a value are one table.
        tables: dict[str, dict[str, list[Field]]] = defaultdict(lambda: defaultdict(list))
        for field in fields:
            if occurrences[field.readings] and (item := _ITEM.match(field.pointer)):
                tables[_INDEX.sub("/*", item[1])][item[1]].append(field)
        for items in tables.values():
            if len(items) > 1:
                self._add_table(list(items.values()), occurrences)

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self._text)

    def _add_table(self, items: list[list[Field]], occurrences: Mapping[Readings, Sequence[Span]]) -> None:
        lines = self._lines
        values = [[field.readings for field in item] for item in items]
        distinct = {value for item in values for value in item}
        lines_of = {value: {lines.at(span.start) for span in occurrences[value]} for value in distinct}
        found = _find_rows(values, lines_of)
        by_line = dict(zip(found, items, strict=True))
        if len(by_line) < _OWN_LINE_SHARE * len(items):
            return
        taken = sorted(by_line)
        for item, line in zip(items, found, strict=True):
            index = bisect_left(taken, line)
            start = lines.spans[taken[index - 1]].end if index else 0
            end = lines.spans[taken[index + 1]].start if index + 1 < len(taken) else len(self._text)
            is_one_line = sum(line in lines_of[field.readings] for field in item) >= _ONE_LINE_SHARE * len(item)
            row = (lines.spans[line] if is_one_line else None, Span(start, end), by_line)
            self._rows |= dict.fromkeys((field.pointer for field in item), row)

    def narrow(self, field: Field, spans: Sequence[Span]) -> Sequence[Span]:
        """Return a value's occurrences on its row's line, or else between the rows around it, or else all of them."""
        line, room, _ = self._rows.get(field.pointer, (None, None, None))
        for start, end in filter(None, (line, room)):
            if inside := spans[bisect_left(spans, (start, 0)) : bisect_left(spans, (end, 0))]:
                return inside
        return spans

    def is_on_another_row(self, field: Field, span: Span) -> bool:
        """A value that the other item has too does not count, since a table may print it once for several rows."""
        _, _, by_line = self._rows.get(field.pointer, (None, None, None))
        owner = by_line.get(self._lines.at(span.start)) if by_line else None
        return owner is not None and all(other.readings != field.readings for other in owner)


def _find_rows(items: Sequence[Sequence[Readings]], lines_of: Mapping[Readings, set[int]]) -> list[int]:
    """Return each item's line. An item is the values that the source has, and `lines_of` has the lines of each."""
    known: dict[tuple[Readings, ...], list[int]] = {}
    candidates = []
    for values in map(tuple, items):
        if values not in known:
            known[values] = _best_lines([lines_of[value] for value in values])
        candidates.append(known[values])

    taken = {lines[0] for lines in candidates if len(lines) == 1}
    rows = []
    previous = -1
    for lines, following in zip(candidates, _next_certain_lines(candidates), strict=True):
        previous = _next_in_order(lines, previous, following, taken)
        taken.add(previous)
        rows.append(previous)
    return rows


def _best_lines(lines_by_value: list[set[int]]) -> list[int]:
    """Return the lines with most of an item's values. Among equals, those with its earlier values are better."""
    rarest, *others = sorted(lines_by_value, key=len)
    if with_all := rarest.intersection(*others):
        return sorted(with_all)
    suggested = rarest.union(*(lines for lines in others if len(lines) <= _MAX_SUGGESTED_LINES))
    has_values = {line: [line in lines for lines in lines_by_value] for line in suggested}
    best = max(has_values.values(), key=lambda has: (sum(has), has))
    return sorted(line for line, has in has_values.items() if has == best)


def _next_certain_lines(candidates: list[list[int]]) -> list[int | None]:
    """For each item, return the line of the next item that has only one candidate."""
    following: list[int | None] = []
    latest = None
    for lines in reversed(candidates):
        following.append(latest)
        if len(lines) == 1:
            latest = lines[0]
    return following[::-1]


def _next_in_order(lines: list[int], previous: int, following: int | None, taken: set[int]) -> int:
    """Return a free line between the neighbours' lines if there is one, or else the nearest free one."""
    index = bisect_right(lines, previous)
    later = lines[index : index + _MAX_SUGGESTED_LINES]
    if following is not None and not (later and later[0] < following):
        index = bisect_left(lines, following)
        later = lines[max(index - _MAX_SUGGESTED_LINES, 0) : index][::-1] + later
    nearby = later + lines[:_MAX_SUGGESTED_LINES]
    return next((line for line in nearby if line not in taken), nearby[0])


def doubled(fields: Sequence[Field], spans: Mapping[str, Span]) -> Iterator[str]:
    """Yield the pointers in each item that has the same values, at the same places, as an earlier one of its list."""
    items: dict[str, list[Field]] = defaultdict(list)
    for field in fields:
        for index in _INDEX.finditer(field.pointer):
            if index.end() < len(field.pointer):
                items[field.pointer[: index.end()]].append(field)
    seen = set()
    for item, members in items.items():
        content = frozenset((each.pointer[len(item) :], each.value, spans.get(each.pointer)) for each in members)
        key = item.rpartition("/")[0], content
        if key in seen:
            yield from (each.pointer for each in members if each.pointer in spans)
        seen.add(key)


def commonest_line(spans: Sequence[Span], lines: Lines) -> int:
    """Return the line on which most of an item's placed values stand. Among equals, it is that of the first value."""
    return Counter(lines.at(span.start) for span in spans).most_common(1)[0][0]
