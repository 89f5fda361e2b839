"""Lays out the records of a batch as the rows of `--csv`.

A table for review has two more columns. In `checked`, a person marks the rows that they have checked. `original` holds
what the row said when it was written, so that `_corrections` can tell their corrections from the model's values. It is
encoded, since a spreadsheet's "replace all" would otherwise correct it too.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._cli._inputs import text_hash
from jsonrail._cli._reviewed import Reviewed
from jsonrail._evaluation._label import ABSENT
from jsonrail._outputs._walker import member_nodes, nodes_at
from jsonrail._printable import json_line
from jsonrail._strategies.parts._schemas import fields_of
from jsonrail_schema._for_sdk import Node, child_pointer, exact_number, holders, split_pointer

#: A column's name, the pointer of its value, and that value.
Cell = tuple[str, str, Any]

#: It gives the version of the encoding, and keeps a spreadsheet from reading the cell as a number or a formula.
_PREFIX = "jr1_"
_LONGEST_ORIGINAL = 100_000_000
#: Types that refer to each other can have millions of paths.
_MOST_BLANK_COLUMNS = 1_000


@dataclass(frozen=True)
class Original:
    """A row of the table, as it was written."""

    id: Any
    input: str | None
    line: int
    #: The value of each cell, by its pointer.
    values: dict[str, Any]
    #: The places that labels had checked already. A row that is marked as checked does not list them.
    checked: list[str] = field(default_factory=list)
    #: With `--csv-rows`: the list's pointer, its length, and the index of this row's item if there is any.
    items_at: str | None = None
    length: int = 0
    index: int | None = None

    def encoded(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if value != getattr(Original, name, ABSENT)}
        return _PREFIX + base64.urlsafe_b64encode(zlib.compress(json_line(fields))).decode()

    @classmethod
    def decoded(cls, cell: str) -> Original | None:
        """Return `None` if the cell is damaged."""
        try:
            packed = base64.urlsafe_b64decode(cell.removeprefix(_PREFIX))
            text = zlib.decompressobj().decompress(packed, _LONGEST_ORIGINAL)
            return cls(**json.loads(text, parse_float=exact_number))
        except (ValueError, TypeError, zlib.error):
            return None


def own_column(name: str, input_columns: Collection[str]) -> str:
    """Return the heading of one of our own columns. `input_columns` are in lower case."""
    return f"result.{name}" if name in input_columns else name


class Table:
    """The layout of one table. A column's name holds for all its rows, whichever columns a row's own input has."""

    def __init__(
        self, input_columns: Collection[str], items_at: str | None, blank: Node | None, *, is_for_review: bool
    ) -> None:
        """The answers' values make the columns. Where there are none, the schema `blank` gives some to fill in."""
        self._items_at = items_at
        self._error, self._doubtful = (own_column(name, input_columns) for name in ("error", "doubtful"))
        #: The columns that come after those of the values.
        self.last = [own_column(name, input_columns) for name in ("checked", "original") if is_for_review]
        self._taken = {"id", *input_columns, self._error, self._doubtful, *self.last}
        paths = islice(_declared_paths(blank, items_at), _MOST_BLANK_COLUMNS) if blank else ()
        self._blank = dict.fromkeys(self._heading(".".join(path) or "value") for path in paths)

    def rows(self, answers: Iterable[tuple[Row, Reviewed]]) -> Iterator[dict[str, Any]]:
        for source, answer in answers:
            yield from self._rows_of(source, answer)

    def _rows_of(self, source: Row, answer: Reviewed) -> Iterator[dict[str, Any]]:
        """Yield an input's row, or one for each item of the chosen list. An input without items still has one."""
        findings = _Findings(answer, self._items_at)
        start = {"id": answer.record["id"], **source.columns, self._error: answer.record.get("error", {}).get("type")}
        cells = [] if answer.value is ABSENT else list(_cells(answer.value, "", ""))
        shared = [cell for cell in cells if cell[1] != self._items_at]
        items = next((value for _, pointer, value in cells if pointer == self._items_at), None) or []
        items = items if isinstance(items, list) else [items]
        is_complete = answer.is_complete
        input_hash = text_hash(source) if self.last else None
        for index in range(len(items)) or [None]:
            item, own = None, []
            if index is not None and self._items_at is not None:
                item = child_pointer(self._items_at, index)
                own = list(_cells(items[index], ".".join(split_pointer(self._items_at)), item))
            row = start | ({self._doubtful: findings.doubtful(item)} if answer.has_evidence else {}) | self._blank
            for name, pointer, value in (*shared, *own):
                name = self._heading(name)
                row[name] = value
                if findings.pages:
                    row[f"{name}.page"] = " ".join(map(str, sorted(findings.pages.get(pointer, ()))))
            if self.last:
                values = {pointer: value for _, pointer, value in (*shared, *own)}
                checked = [] if is_complete else findings.checked(item)
                original = Original(
                    source.id, input_hash, source.line, values, checked, self._items_at, len(items), index
                )
                row |= zip(self.last, ("yes" if is_complete else None, original.encoded()), strict=True)
            yield row

    def _heading(self, name: str) -> str:
        """A field may have the name of one of the input's columns, which can hold its expected value."""
        return f"value.{name}" if name.lower() in self._taken else name


def _declared_paths(schema: Node, items_at: str | None) -> Iterator[tuple[str, ...]]:
    for path in fields_of(schema):
        if child_pointer("", *path) == items_at:
            yield from fields_of(Node(any_of=tuple(member_nodes(nodes_at(schema, path), 0))), path)
        else:
            yield path


def _cells(value: Any, name: str, pointer: str) -> Iterator[Cell]:
    """Yield the members of nested objects under dotted names. A list stays in one cell."""
    if not isinstance(value, dict):
        yield name or "value", pointer, value
        return
    for key, member in value.items():
        yield from _cells(member, f"{name}.{key}" if name else key, child_pointer(pointer, key))


class _Findings:
    """What is known of an answer's values, by the pointer of the item that they are in, or `None` for the others."""

    def __init__(self, answer: Reviewed, items_at: str | None) -> None:
        self._items_at = items_at
        #: The pages of all that each pointer holds.
        self.pages: dict[str, set[int]] = defaultdict(set)
        for pointer, found in answer.evidence.items():
            for holder in holders(pointer) if found.get("page") else ():
                self.pages[holder].add(found["page"])
        self._doubts: dict[str | None, list[tuple[int, str]]] = defaultdict(list)
        for rank, pointer in enumerate(answer.doubtful):
            self._doubts[self._item_of(pointer)].append((rank, pointer))
        self._checked: dict[str | None, list[str]] = defaultdict(list)
        for pointer in sorted(answer.checked):
            self._checked[self._item_of(pointer)].append(pointer)

    def doubtful(self, item: str | None) -> str:
        doubts = sorted(self._doubts[None] + (self._doubts[item] if item else []))
        return " ".join(pointer or "value" for _, pointer in doubts)

    def checked(self, item: str | None) -> list[str]:
        return self._checked[None] + (self._checked[item] if item else [])

    def _item_of(self, pointer: str) -> str | None:
        path = holders(pointer)
        return path[path.index(self._items_at) + 1] if self._items_at in path[:-1] else None
