"""Finds the place in a value that each column of a table stands for. It undoes the layout of `_export`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jsonrail._cli._export import Original
from jsonrail._cli._tables import column_key
from jsonrail._evaluation._fields import ScoredField
from jsonrail._evaluation._label import ABSENT
from jsonrail_schema._for_sdk import split_pointer

#: The keys that lead to a cell's value.
Place = tuple[str, ...]
#: In a place, it stands for the index of the row's own item. No heading can hold it.
ITEM = "\0"


class Columns:
    """The columns of one table that hold values. Any other, such as a person's notes, is left aside."""

    def __init__(
        self, headings: Sequence[str], root: ScoredField, originals: Sequence[Original], input_columns: Collection[str]
    ) -> None:
        #: The heading and the field of each place that has a column.
        self.headings: dict[Place, str] = {}
        self.fields: dict[Place, ScoredField] = {}
        #: The list that has a row for each item, if there is one.
        self.items_at: Place | None = None
        if originals and originals[0].items_at is not None:
            self.items_at = tuple(split_pointer(originals[0].items_at))

        # Where a table has both "total" and "value.total", the first is a column of the input.
        self._by_name = {column_key(name): name for name in headings} | {name: name for name in headings}
        self._names = [name.removeprefix("value.") for name in headings]
        self._input_columns = input_columns
        self._has_originals = bool(originals)
        self._written = dict.fromkeys(self.place_of(pointer) for each in originals for pointer in each.values)
        self._find((), root)

    def place_of(self, pointer: str) -> Place:
        steps, items_at = tuple(split_pointer(pointer)), self.items_at
        if items_at is not None and steps[: len(items_at)] == items_at:
            return (*items_at, ITEM, *steps[len(items_at) + 1 :])
        return steps

    def _find(self, place: Place, field: ScoredField) -> None:
        name = ".".join(step for step in place if step != ITEM)
        prefix = f"{name}." if name else ""
        below = [each[len(prefix) :] for each in self._names if each.lower().startswith(prefix.lower())]
        candidates = (f"value.{name or 'value'}", name or "value", column_key(name))
        heading = next((self._by_name[each] for each in candidates if each in self._by_name), None)
        # Without originals, only the headings show that a list's items have rows of their own.
        may_have_rows = not self._has_originals and self.items_at is None and field.admits("array")
        if may_have_rows and field.item(0).declared_keys.keys() & below:
            self.items_at = place
        if place == self.items_at:
            self._find((*place, ITEM), field.item(0))
            return
        if heading:
            self.headings[place], self.fields[place] = heading, field
        for key in self._keys(place, field, below) if below else ():
            self._find((*place, key), field.member(key))

    def _keys(self, place: Place, field: ScoredField, below: Sequence[str]) -> Collection[str]:
        """Return an object's declared keys, and those of a map that the table has."""
        others = [each[len(place)] for each in self._written if each[: len(place)] == place != each]
        is_map = not field.declared_keys and field.admits("object") and not field.admits("string")
        if is_map and not self._has_originals:
            others = [key for key in below if place or key.lower() not in self._input_columns]
        return dict.fromkeys([*field.declared_keys, *others])


def nested(cells: Mapping[Place, Any]) -> Any:
    """Build the value that has these cells, or `ABSENT` if there are none.

    An object that is null in some row has a column of its own, beside those of its members.
    """
    members: dict[str, dict[Place, Any]] = defaultdict(dict)
    for place, value in cells.items():
        if place:
            members[place[0]][place[1:]] = value
    is_null = () in cells and all(value is None for value in cells.values())
    if not members or is_null or cells.get(()) is not None:
        return cells.get((), ABSENT)
    return {key: nested(inner) for key, inner in members.items()}
