"""Reads labels from a table: the `--csv` of a batch that a person has corrected, or a table of their own.

What counts as a label depends on what the table can tell:

    a row with a mark in the column `checked`     all its cells
    another row that has its `original`           the cells that differ from that
    a table with neither column                   every cell

With `--csv-rows`, an input has a row for each item of a list. A row that was deleted or added then corrects the list.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonrail._cli._cells import Cells, is_respelling
from jsonrail._cli._export import Original, own_column
from jsonrail._cli._json_rows import id_text
from jsonrail._cli._tables import as_cell, column_key, read_table, without_guards
from jsonrail._evaluation._fields import ScoredField
from jsonrail._evaluation._label import ABSENT, Label, paired, places
from jsonrail._types._errors import ConfigError
from jsonrail_schema._for_sdk import abbreviate, child_pointer, equality_key, split_pointer

_MARKS = {"x": True, "y": True, "yes": True, "ok": True, "true": True, "1": True, "\u2713": True, "\u2714": True}
_MARKS |= dict.fromkeys(["", "n", "no", "false", "0"], False)


@dataclass
class _Row:
    line: int
    id: str
    #: The cells that hold values, by their path. "*" stands for the index of the row's item.
    cells: dict[tuple[str, ...], str]
    original: Original | None
    is_checked: bool


@dataclass
class TableEntry:
    """The rows of one input."""

    id: Any
    input: str | None
    rows: list[_Row] = field(default_factory=list)


class Corrections:
    """A table's rows, grouped by the input that they are for."""

    def __init__(
        self, path: Path, encoding: str, root: ScoredField, input_ids: Collection[str], input_columns: Collection[str]
    ) -> None:
        self._path, self._root = path, root
        self._input_ids, self._input_columns = input_ids, input_columns
        #: The list that has a row for each item, and each column's place in the value.
        self._items_at: tuple[str, ...] | None = None
        self._fields: dict[tuple[str, ...], ScoredField] = {}
        self._headings: dict[tuple[str, ...], str] = {}
        rows = list(self._rows(encoding))
        # A cell that stands as it was written says nothing of how the spreadsheet spells its own.
        self._cells = Cells(
            (cell, self._fields[place])
            for row in rows
            for place, cell in row.cells.items()
            if not row.original or cell != as_cell(self._written(row).get(place))
        )
        self.entries = self._grouped(rows)

    # The table's rows and columns

    def _rows(self, encoding: str) -> Iterator[_Row]:
        table = list(read_table(self._path, encoding, [["id"]], hint="Give each row the id of its input."))
        for line, _, problem in table:
            if problem:
                raise ConfigError(f"Line {line} of {self._path} {problem}", hint="Save the file as CSV again.")
        headings = {name.lower(): name for row in table[:1] for name in row.cells}
        marks, originals = (self._own_heading(name, headings) for name in ("checked", "original"))
        decoded = [self._original(row.cells.get(originals, ""), row.line) for row in table]
        own = {headings.get("id"), marks, originals, *(self._own_heading(n, headings) for n in ("error", "doubtful"))}
        self._find_columns([name for name in headings.values() if name not in own], list(filter(None, decoded)))
        if table and not self._fields:
            found = abbreviate(list(headings.values()), 200)
            raise ConfigError(f"{self._path} has no column for a field. It has {found}.", hint="Check --schema.")
        by_number = defaultdict(list)
        for known in self._input_ids:
            by_number[known.lstrip("0")].append(known)
        for (line, cells, _), original in zip(table, decoded, strict=True):
            mark = _MARKS.get(cells[marks].lower()) if marks else not originals
            if mark is None:
                raise ConfigError(
                    f"Line {line} of {self._path} has {abbreviate(cells[marks])} in the column {marks!r}.",
                    hint='Write "x" or "yes" for a row that you have checked, and nothing for the others.',
                )
            row_id = self._id(without_guards(cells[headings["id"]]), original, by_number, line)
            yield _Row(line, row_id, {place: cells[name] for place, name in self._headings.items()}, original, mark)

    def _own_heading(self, name: str, headings: Mapping[str, str]) -> str:
        """Return the heading of one of our own columns, or "" if the table lacks it."""
        is_a_field = name in map(str.lower, self._root.declared_keys) and f"value.{name}" not in headings
        return "" if is_a_field else headings.get(own_column(name, self._input_columns), "")

    def _original(self, cell: str, line: int) -> Original | None:
        original = Original.decoded(cell) if cell else None
        if cell and not original:
            raise ConfigError(
                f'Line {line} of {self._path} has a damaged cell in the column "original".',
                hint="Empty that cell, and mark the row as checked if all of it is right.",
            )
        return original

    def _find_columns(self, headings: Sequence[str], originals: Sequence[Original]) -> None:
        """Match the headings with the output's fields, and with the keys that the table was written with."""
        by_key = {column_key(name): name for name in headings} | {name: name for name in headings}
        self._items_at = next(
            (tuple(split_pointer(each.items_at)) for each in originals if each.items_at is not None), None
        )
        written = {self._place(pointer) for each in originals for pointer in each.values}

        def find(place: tuple[str, ...], scored: ScoredField) -> None:
            name = ".".join(step for step in place if step != "*") or "value"
            prefix = f"{name}." if set(place) - {"*"} else ""
            below = [heading.removeprefix("value.") for heading in headings]
            below = [heading.removeprefix(prefix) for heading in below if heading.lower().startswith(prefix.lower())]
            item = scored.item(0)
            has_item_columns = not originals and self._items_at is None and item.declared_keys.keys() & below
            if place == self._items_at or (scored.admits("array") and has_item_columns):
                self._items_at = place
                return find((*place, "*"), item)
            candidates = (f"value.{name}", name, column_key(name))
            if heading := next((by_key[each] for each in candidates if each in by_key), None):
                self._headings[place], self._fields[place] = heading, scored
            keys = [each[len(place)] for each in sorted(written) if each[: len(place)] == place != each]
            if not (scored.declared_keys or originals) and scored.admits("object") and not scored.admits("string"):
                keys = [key for key in below if prefix or key.lower() not in self._input_columns]
            for key in dict.fromkeys([*scored.declared_keys, *keys]) if below else ():
                find((*place, key), scored.member(key))
            return None

        find((), self._root)

    def _place(self, pointer: str) -> tuple[str, ...]:
        steps, items_at = tuple(split_pointer(pointer)), self._items_at
        if items_at is not None and steps[: len(items_at)] == items_at:
            return (*items_at, "*", *steps[len(items_at) + 1 :])
        return steps

    def _written(self, row: _Row) -> dict[tuple[str, ...], Any]:
        return {self._place(pointer): value for pointer, value in row.original.values.items()} if row.original else {}

    def _id(self, cell: str, original: Original | None, by_number: Mapping[str, list[str]], line: int) -> str:
        """Return the id that a cell stands for, although a spreadsheet may have taken it for a number or a date."""
        if original:
            written = id_text(original.id)
            if cell == written or cell not in self._input_ids or is_respelling(cell, written):
                return written
            raise ConfigError(
                f'Line {line} of {self._path} has the id {abbreviate(cell)}, but the "original" of {written}.',
                hint="Sort whole rows, with all their columns. In a row that you have added, leave that cell empty.",
            )
        alike = by_number.get(cell.lstrip("0"), []) if cell.isdecimal() and cell[0] != "0" else []
        if len(alike) > 1:
            raise ConfigError(
                f"Line {line} of {self._path} has the id {cell}, which may be {' or '.join(sorted(alike))}.",
                hint="A spreadsheet drops leading zeros. Give the inputs ids that differ in more than those.",
            )
        return alike[0] if alike else cell

    def _grouped(self, rows: Sequence[_Row]) -> list[TableEntry]:
        """Group the rows by input, in the order in which they were written. Rows that were added come last."""
        entries: dict[tuple[str, int | None], TableEntry] = {}
        by_id: dict[str, TableEntry] = {}
        for row in sorted(
            rows, key=lambda row: (row.original.line, row.original.index or 0) if row.original else (1e99,)
        ):
            if row.original:
                entry = entries.setdefault((row.id, row.original.line), TableEntry(row.original.id, row.original.input))
            elif not row.id:
                raise ConfigError(
                    f"Line {row.line} of {self._path} has no id, so nothing tells which input it is for.",
                    hint="Give the inputs ids, or write the table with --evidence, which notes each row's input.",
                )
            else:
                entry = by_id.get(row.id) or entries.setdefault((row.id, None), TableEntry(row.id, None))
            by_id[row.id] = entry
            entry.rows.append(row)
        return list(entries.values())

    # An input's label

    def label(self, entry: TableEntry, source: Callable[[], str], stored: Any = None) -> Label:
        """Read an entry's cells. In a table without originals, a `stored` answer shows how they were spelled."""
        written: dict[tuple[str, ...], Any] = {}
        values: dict[tuple[str, ...], Any] = {}
        items: list[tuple[_Row, Any, Any]] = []
        for row in entry.rows:
            before = self._written(row)
            after = before | dict(self._read(row, before or _flattened(stored, row.cells), source))
            shared = {place: value for place, value in after.items() if "*" not in place}
            written |= {place: value for place, value in before.items() if "*" not in place}
            self._share(values, shared, written, row)
            if (row.original and row.original.index is not None) or len(shared) < len(after):
                items.append((row, self._item(before), self._item(after)))

        value = _nested(values)
        is_checked = all(row.is_checked for row in entry.rows)
        checked = set(_changes(value, _nested(written), ""))
        checked |= {pointer for row in entry.rows for pointer in self._earlier_checks(row, None)}
        if any(row.is_checked for row in entry.rows):
            checked |= self._shown(values)
        if self._items_at is not None and (items or value is not ABSENT):
            pointer = child_pointer("", *self._items_at)
            kept = [(row, old, new) for row, old, new in items if any(row.cells[p] for p in row.cells if "*" in p)]
            for index, (row, old, new) in enumerate(kept):
                place = child_pointer(pointer, index)
                checked |= {*_changes(new, old, place), *self._earlier_checks(row, place)}
                checked |= set(places(new, place)) if row.is_checked else set()
            first = entry.rows[0].original
            indexes = [row.original.index if row.original else None for row, _, _ in kept]
            if is_checked or indexes != list(range(first.length if first else 0)):
                checked.add(pointer)
            value = _nested(values | {self._items_at: [new for _, _, new in kept]})
        return Label(
            id=entry.id, value=value, checked=frozenset(checked if value is not ABSENT else ()), input=entry.input
        )

    def _read(
        self, row: _Row, before: Mapping[tuple[str, ...], Any], source: Callable[[], str]
    ) -> Iterator[tuple[tuple[str, ...], Any]]:
        """Yield the value of each cell. An empty one that was not written counts only beside others that are filled."""
        is_blank = not (row.original and row.original.values) and not any(row.cells.values())
        for place, cell in row.cells.items():
            is_added_item = self._items_at is not None and not row.original and "*" not in place
            if cell or (row.original and place in before) or (row.is_checked and not is_blank and not is_added_item):
                try:
                    yield place, self._cells.read(cell, self._fields[place], source, before.get(place))
                except ConfigError as error:
                    where = f"Line {row.line} of {self._path}, column {self._headings[place]!r}"
                    raise ConfigError(f"{where}: {error.message}", hint=error.hint) from error

    def _share(self, values: dict[Any, Any], shared: Mapping[Any, Any], written: Mapping[Any, Any], row: _Row) -> None:
        """Add a row's cells to those of its input's other rows. A correction need stand in only one of them."""
        for place, value in shared.items():
            keys = {equality_key(each[place]) for each in (values, shared) if place in each}
            changed = keys - {equality_key(written.get(place))} if written else keys
            if len(changed) > 1:
                raise ConfigError(
                    f"Line {row.line} of {self._path} has another {self._headings[place]!r} than an earlier row with "
                    f"the id {abbreviate(row.id)}.",
                    hint="Make the rows of one input agree.",
                )
            if place not in values or equality_key(value) in changed:
                values[place] = value

    def _item(self, cells: Mapping[tuple[str, ...], Any]) -> Any:
        return _nested({place[place.index("*") + 1 :]: value for place, value in cells.items() if "*" in place})

    def _earlier_checks(self, row: _Row, item: str | None) -> Iterator[str]:
        """Yield what labels had checked before the table was written: in the row's item, which is now at `item`."""
        if row.original:
            own = child_pointer(row.original.items_at or "", row.original.index or 0)
            for pointer in row.original.checked:
                is_in_item = row.original.index is not None and f"{pointer}/".startswith(f"{own}/")
                if is_in_item == (item is not None):
                    yield (item or "") + pointer.removeprefix(own if item else "")

    def _shown(self, values: Mapping[tuple[str, ...], Any]) -> set[str]:
        """Return the places that the table has a column for. A person cannot have checked any other."""
        return {
            pointer
            for place, value in values.items()
            if place in self._headings
            for pointer in places(value, child_pointer("", *place))
        }


def _flattened(value: Any, cells: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], Any]:
    """Return what a value has at each of these places."""
    found = {}
    for place in cells:
        member = value
        for key in place:
            member = member.get(key) if isinstance(member, dict) else None
        found[place] = member
    return found


def _nested(cells: Mapping[tuple[str, ...], Any]) -> Any:
    """Build the value that has these cells. An object has a column of its own if it is null in some row."""
    members: dict[str, dict[tuple[str, ...], Any]] = defaultdict(dict)
    for place, value in cells.items():
        if place:
            members[place[0]][place[1:]] = value
    if not members or cells.get(()) is not None or (() in cells and all(each is None for each in cells.values())):
        return cells.get((), ABSENT)
    return {key: _nested(inner) for key, inner in members.items()}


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
            yield from _changes(
                item, old[partners[index]] if index in partners else ABSENT, child_pointer(pointer, index)
            )
    elif new is not ABSENT and (old is ABSENT or equality_key(new) != equality_key(old)):
        yield from places(new, pointer)
