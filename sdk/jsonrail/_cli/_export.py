"""Lays out the records of a batch as the rows of `--csv`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._bulk.store._file import Record
from jsonrail_schema._for_sdk import child_pointer, split_pointer

#: A column's name, the pointer of its value, and that value.
Cell = tuple[str, str, Any]


def table_rows(source: Row, record: Record, threshold: float, items_at: str | None) -> Iterator[dict[str, Any]]:
    """Yield a record's row, or with `items_at` one for each item of that list. An input without items still has one."""
    layout = _Layout(source, record, threshold, items_at)
    cells = list(_cells(record["value"], "", "")) if "value" in record else []
    shared = [cell for cell in cells if cell[1] != items_at]
    items = next((value for _, pointer, value in cells if pointer == items_at), None)
    if items_at is None or not items:
        yield layout.row(shared, None)
        return
    name = ".".join(split_pointer(items_at))
    for index, item in enumerate(items if isinstance(items, list) else [items]):
        pointer = child_pointer(items_at, index)
        yield layout.row([*shared, *_cells(item, name, pointer)], pointer)


def error_summary(record: Record) -> str:
    """Return the class of a record's error, and the first line of its message."""
    error = record["error"]
    first_line, _, _ = error["message"].partition("\n")
    return f"{error['type']}: {first_line}"


def _cells(value: Any, name: str, pointer: str) -> Iterator[Cell]:
    """Yield the members of nested objects under dotted names. A list stays in one cell."""
    if not isinstance(value, dict):
        yield name or "value", pointer, value
        return
    for key, member in value.items():
        yield from _cells(member, f"{name}.{key}" if name else key, child_pointer(pointer, key))


class _Layout:
    """What the rows of one record share."""

    def __init__(self, source: Row, record: Record, threshold: float, items_at: str | None) -> None:
        self._start = {"id": record["id"], **source.columns}
        error = record["error"]["type"] if "error" in record else None
        self._start["result.error" if "error" in self._start else "error"] = error
        self._has_evidence = "evidence" in record
        #: The pages of all that each pointer holds.
        self._pages: dict[str, set[int]] = defaultdict(set)
        #: The confidence and pointer of each doubtful value, by the pointer of the item that it is in, if any.
        self._doubts: dict[str | None, list[tuple[float, str]]] = defaultdict(list)
        for pointer, found in record.get("evidence", {}).items():
            steps = pointer.split("/")
            holders = ["/".join(steps[:length]) for length in range(1, len(steps) + 1)]
            for holder in holders if found.get("page") else ():
                self._pages[holder].add(found["page"])
            if found["confidence"] < threshold:
                item = holders[holders.index(items_at) + 1] if items_at in holders[:-1] else None
                self._doubts[item].append((float(found["confidence"]), pointer))

    def row(self, cells: list[Cell], item: str | None) -> dict[str, Any]:
        """Return the input's id and columns, its error, its doubtful values, and each value with its page."""
        row = dict(self._start)
        if self._has_evidence:
            doubts = sorted(self._doubts[None] + (self._doubts[item] if item else []), key=lambda doubt: doubt[0])
            row["result.doubtful" if "doubtful" in row else "doubtful"] = " ".join(
                each or "value" for _, each in doubts
            )
        for name, pointer, value in cells:
            # A field may have the name of one of the input's columns, which can hold its expected value.
            name = f"value.{name}" if name in row else name
            row[name] = value
            if self._pages:
                row[f"{name}.page"] = " ".join(map(str, sorted(self._pages.get(pointer, ()))))
        return row
