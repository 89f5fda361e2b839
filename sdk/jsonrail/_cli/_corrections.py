"""Reads labels from a table: the `--csv` of a batch that a person has corrected, or a table of their own.

What counts as a label depends on what the table can tell:

    a row with a mark in the column `checked`     all its cells
    another row that has its `original`           the cells that differ from that
    another row of a table that `batch` wrote     the cells that differ from the stored answer, if there is one
    a row of a person's own table                 all its cells

With `--csv-rows`, an input has a row for each item of a list. A row that was deleted or added then corrects the list.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonrail._cli._cells import Cells, is_respelling
from jsonrail._cli._columns import ITEM, Columns, Place, nested
from jsonrail._cli._export import Original, own_column
from jsonrail._cli._json_rows import id_text
from jsonrail._cli._tables import as_cell, read_table, without_guards
from jsonrail._evaluation._fields import ScoredField
from jsonrail._evaluation._label import ABSENT, paired
from jsonrail._types._errors import ConfigError
from jsonrail._types._label import Label, places
from jsonrail_schema._for_sdk import abbreviate, child_pointer, equality_key, holders, member_at

_MARKS = dict.fromkeys(["x", "y", "yes", "ok", "true", "1", "\u2713", "\u2714"], True)
_MARKS |= dict.fromkeys(["", "n", "no", "false", "0"], False)

Values = dict[Place, Any]


@dataclass(frozen=True)
class _Row:
    line: int
    id: str
    is_checked: bool
    #: Its cells may be a model's, and no `original` says which.
    lacks_original: bool
    cells: dict[Place, str]
    original: Original | None
    #: What its cells were written with. It is empty for a row that a person has added.
    written: Values


@dataclass
class TableEntry:
    """The rows of one input, in the order in which they were written. Rows that were added come last."""

    id: Any
    input: str | None
    rows: list[_Row] = field(default_factory=list)

    @property
    def needs_answer(self) -> bool:
        """Whether only the stored answer can tell its corrections from the model's values."""
        return self.rows[0].lacks_original and not all(row.is_checked for row in self.rows)


class Corrections:
    """A table's rows, grouped into `entries` by the input that they are for. `label` reads an entry's cells."""

    def __init__(
        self, path: Path, encoding: str, root: ScoredField, input_ids: Collection[str], input_columns: Collection[str]
    ) -> None:
        self._path = path
        self._input_ids = input_ids
        self._ids_without_zeros: dict[str, list[str]] = defaultdict(list)
        for known in sorted(input_ids):
            self._ids_without_zeros[known.lstrip("0")].append(known)

        table = list(read_table(path, encoding, [["id"]], hint="Give each row the id of its input."))
        for line, _, problem in table:
            if problem:
                raise ConfigError(f"Line {line} of {path} {problem}", hint="Save the file as CSV again.")
        headings = {name.lower(): name for row in table[:1] for name in row.cells}
        # A field is `value.checked` in a table that we have written, but may be `checked` in a person's own.
        fields = {key.lower() for key in root.declared_keys if f"value.{key.lower()}" not in headings}
        own_names = (name for name in ("error", "doubtful", "checked", "original") if name not in fields)
        self._own = {name: headings.get(own_column(name, input_columns)) for name in own_names}
        self._own["id"] = headings.get("id")

        originals = [self._original(row.cells, row.line) for row in table]
        others = [name for name in headings.values() if name not in self._own.values()]
        self._columns = Columns(others, root, list(filter(None, originals)), input_columns)
        if table and not self._columns.fields:
            found = abbreviate(list(headings.values()), 200)
            raise ConfigError(f"{path} has no column for a field. It has {found}.", hint="Check --schema.")
        self._is_persons_own = not any(heading for name, heading in self._own.items() if name != "id")
        #: The columns of a person's own table that are neither a field's nor the inputs'. One may be misspelt.
        self.unread = [
            name
            for name in others
            if self._is_persons_own
            and name not in self._columns.headings.values()
            and name.lower() not in input_columns
        ]
        rows = [self._row(row.cells, row.line, original) for row, original in zip(table, originals, strict=True)]
        # A cell that stands as it was written says nothing of how the spreadsheet spells its own.
        self.cells = Cells(
            (cell, self._columns.fields[place])
            for row in rows
            for place, cell in row.cells.items()
            if cell != as_cell(row.written.get(place))
        )
        self.entries = self._grouped(rows)

    # The rows

    def _error(self, line: int, problem: str, hint: str | None) -> ConfigError:
        return ConfigError(f"Line {line} of {self._path} {problem}", hint=hint)

    def _own_cell(self, cells: Mapping[str, str], name: str) -> str:
        return cells.get(self._own.get(name) or "", "")

    def _original(self, cells: Mapping[str, str], line: int) -> Original | None:
        cell = self._own_cell(cells, "original")
        original = Original.decoded(cell) if cell else None
        if cell and not original:
            hint = "Empty that cell, and mark the row as checked if all of it is right."
            raise self._error(line, 'has a damaged cell in the column "original".', hint)
        return original

    def _row(self, cells: Mapping[str, str], line: int, original: Original | None) -> _Row:
        mark = self._own_cell(cells, "checked")
        if mark.lower() not in _MARKS:
            hint = 'Write "x" or "yes" for a row that you have checked, and nothing for the others.'
            raise self._error(line, f'has {abbreviate(mark)} in the column "checked".', hint)
        return _Row(
            line=line,
            id=self._id(without_guards(self._own_cell(cells, "id")), original, line),
            is_checked=self._is_persons_own or _MARKS[mark.lower()],
            # The row of a failed input was written blank.
            lacks_original=not (original or self._own_cell(cells, "error")),
            cells={place: cells[heading] for place, heading in self._columns.headings.items()},
            original=original,
            written={self._columns.place_of(at): value for at, value in original.values.items()} if original else {},
        )

    def _id(self, cell: str, original: Original | None, line: int) -> str:
        """Return the id that a cell stands for, although a spreadsheet may have taken it for a number or a date."""
        if original:
            written = id_text(original.id)
            if cell == written or cell not in self._input_ids or is_respelling(cell, written):
                return written
            hint = "Sort whole rows, with all their columns. In a row that you have added, leave that cell empty."
            raise self._error(line, f'has the id {abbreviate(cell)}, but the "original" of {written}.', hint)
        if not cell:
            hint = "Give the inputs ids, or write the table with --evidence, which notes each row's input."
            raise self._error(line, "has no id, so nothing tells which input it is for.", hint)
        alike = self._ids_without_zeros.get(cell, []) if cell.isdecimal() else []
        if len(alike) > 1:
            hint = "A spreadsheet drops leading zeros. Give the inputs ids that differ in more than those."
            raise self._error(line, f"has the id {cell}, which may be {' or '.join(alike)}.", hint)
        return alike[0] if alike else cell

    def _grouped(self, rows: Sequence[_Row]) -> list[TableEntry]:
        entries: dict[tuple[str, int | None], TableEntry] = {}
        by_id: dict[str, TableEntry] = {}
        for row in sorted(rows, key=_written_order):
            if row.original:
                new = TableEntry(row.original.id, row.original.input)
                by_id[row.id] = entries.setdefault((row.id, row.original.line), new)
            elif row.id not in by_id:
                by_id[row.id] = entries.setdefault((row.id, None), TableEntry(row.id, None))
            by_id[row.id].rows.append(row)
        return list(entries.values())

    # An input's label

    def label(self, entry: TableEntry, source: Callable[[], str], stored: Any = None) -> Label:
        """Read an entry's cells. In a table without originals, a `stored` answer shows what they were written with."""
        read = [(row, row.written | dict(self._read(row, source, stored))) for row in entry.rows]
        values, written = self._shared(read), _outside_item(entry.rows[0].written)
        checked = set(_changes(nested(values), nested(written), ""))
        for row in entry.rows:
            checked.update(_earlier_checks(row)[0], self._vouched_for(row, values, ""))

        items_at = self._columns.items_at
        with_items = [(row, cells) for row, cells in read if any(_in_item(row.cells).values())]
        if items_at is not None and (values or with_items or entry.rows[0].original):
            values[items_at] = [nested(_in_item(cells)) for _, cells in with_items]
            checked.update(self._checks_of_list(entry, with_items, child_pointer("", *items_at)))
        value = nested(values)
        if entry.needs_answer and stored is not None:
            checked = set(_changes(value, self._as_shown(stored), ""))
        return Label(id=entry.id, value=value, checked=frozenset(() if value is ABSENT else checked), input=entry.input)

    def _as_shown(self, answer: Any) -> Any:
        """Return as much of an answer as the table has columns for."""
        columns = self._columns
        shown = {place: member_at(answer, place) for place in _outside_item(columns.fields)}
        if columns.items_at is not None:
            shown[columns.items_at] = [
                nested({place: member_at(item, place) for place in _in_item(columns.fields)})
                for item in member_at(answer, columns.items_at) or ()
            ]
        return nested(shown)

    def _read(self, row: _Row, source: Callable[[], str], stored: Any) -> Iterator[tuple[Place, Any]]:
        """Yield the value of each cell that says something.

        An empty cell says "no value" if it was written with one, or its row is checked. But the row of a failed input
        is blank, and the row of an added item need not repeat what the input's rows share.
        """
        is_filled = bool(row.written) or any(row.cells.values())
        is_added_item = self._columns.items_at is not None and not row.original
        for place, cell in row.cells.items():
            is_confirmed = row.is_checked and is_filled and (ITEM in place or not is_added_item)
            before = row.written.get(place) if row.original else member_at(stored, place)
            if cell or place in row.written or is_confirmed or (before is not None and not is_added_item):
                try:
                    yield place, self.cells.read(cell, self._columns.fields[place], source, before)
                except ConfigError as error:
                    problem = f"has an unusable {self._columns.headings[place]!r}. {error.message}"
                    raise self._error(row.line, problem, error.hint) from error

    def _shared(self, read: Sequence[tuple[_Row, Values]]) -> Values:
        """Return the values that an input's rows share. A correction need stand in only one of them."""
        written = read[0][0].written
        values: Values = {}
        corrected: Values = {}
        for row, cells in read:
            for place, value in _outside_item(cells).items():
                values.setdefault(place, value)
                if written and equality_key(value) == equality_key(written.get(place)):
                    continue
                if equality_key(corrected.setdefault(place, value)) != equality_key(value):
                    problem = f"has another {self._columns.headings[place]!r} than an earlier row with its id."
                    raise self._error(row.line, problem, "Make the rows of one input agree.")
        return values | corrected

    def _checks_of_list(self, entry: TableEntry, items: Sequence[tuple[_Row, Values]], pointer: str) -> Iterator[str]:
        for index, (row, cells) in enumerate(items):
            item = child_pointer(pointer, index)
            yield from _changes(nested(_in_item(cells)), nested(_in_item(row.written)), item)
            yield from (item + place for place in _earlier_checks(row)[1])
            yield from self._vouched_for(row, cells, item)
        first = entry.rows[0].original
        indexes = [row.original.index if row.original else None for row, _ in items]
        if indexes != list(range(first.length if first else 0)) or all(row.is_checked for row in entry.rows):
            yield pointer

    def _vouched_for(self, row: _Row, values: Values, item: str) -> Iterator[str]:
        """Yield what a row's mark checks: in its item, which is at `item`, or else outside it."""
        # A person cannot have checked a column that they have deleted.
        shown = {place: value for place, value in values.items() if row.is_checked and place in row.cells}
        for place, value in (_in_item(shown) if item else _outside_item(shown)).items():
            yield from places(value, child_pointer(item, *place))


def _written_order(row: _Row) -> tuple[float, int]:
    return (row.original.line, row.original.index or 0) if row.original else (math.inf, 0)


def _outside_item(values: Values) -> Values:
    return {place: value for place, value in values.items() if ITEM not in place}


def _in_item(values: Values) -> Values:
    """Return the values of a row's item, by their places within it."""
    return {place[place.index(ITEM) + 1 :]: value for place, value in values.items() if ITEM in place}


def _earlier_checks(row: _Row) -> tuple[list[str], list[str]]:
    """Return what labels had checked before the table was written: outside the row's item, and relative to it."""
    original = row.original
    if original is None or original.items_at is None or original.index is None:
        return original.checked if original else [], []
    item = child_pointer(original.items_at, original.index)
    outside = [pointer for pointer in original.checked if item not in holders(pointer)]
    return outside, [pointer.removeprefix(item) for pointer in original.checked if item in holders(pointer)]


def _changes(new: Any, old: Any, pointer: str) -> Iterator[str]:
    """Yield the places in which a value differs from what it was."""
    if isinstance(new, dict) and isinstance(old, dict):
        for key in new | old:
            yield from _changes(new.get(key), old.get(key), child_pointer(pointer, key))
    elif isinstance(new, list) and isinstance(old, list):
        partners = paired(new, old)
        if len(new) != len(old):
            yield pointer
        for index, item in enumerate(new):
            partner = old[partners[index]] if index in partners else ABSENT
            yield from _changes(item, partner, child_pointer(pointer, index))
    elif new is not ABSENT and (old is ABSENT or equality_key(new) != equality_key(old)):
        yield from places(new, pointer)
