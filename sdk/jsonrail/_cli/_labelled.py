"""The input of `jsonrail eval`: the rows that `batch` reads, each with its right answer."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._evaluation._fields import ScoredField, root_field
from jsonrail._evaluation._run import Example
from jsonrail._types._errors import ConfigError
from jsonrail_schema._for_sdk import abbreviate

_HINT = (
    'Write a row as {"prompt": "Send it to Oslo.", "expected": {"city": "Oslo"}}, or give each field a column. '
    "If the right answers have another name, pass it as --expected NAME."
)


def read_examples(rows: Sequence[Row], output: Any, expected: str) -> list[Example]:
    """A row that cannot be used is an error, since leaving it out would change the figures."""
    if not rows:
        raise ConfigError("The file holds no examples.", hint=_HINT)
    for row in rows:
        if row.error:
            raise row.error
    root = root_field(output)
    return [Example(row.name, row.prompt, _label(row, root, expected)) for row in rows]


def _label(row: Row, root: ScoredField, expected: str) -> Any:
    """Return the column that `expected` names, or else an object of the columns that are named after fields."""
    cells = {_column_key(name): cell for name, cell in row.columns.items()}
    if _column_key(expected) in cells and expected not in root.declared_keys:
        return _read_cell(cells[_column_key(expected)], root)
    label = {}
    for key in root.declared_keys:
        if key in row.columns:
            label[key] = _read_cell(row.columns[key], root.member(key))
        elif _column_key(key) in cells:
            label[key] = _read_cell(cells[_column_key(key)], root.member(key))
    if not label:
        found = f"Beside its prompt it has {abbreviate(list(row.columns), 200)}."
        raise ConfigError(f'There is no "{expected}" in {row.name}, and no column for a field. {found}', hint=_HINT)
    return label


def _column_key(name: str) -> str:
    """Let the heading "Due date" stand for the key "due_date" or "dueDate"."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _read_cell(cell: Any, field: ScoredField) -> Any:
    """A spreadsheet has only text, so a cell is read as JSON where the field takes no string."""
    if not isinstance(cell, str):
        return cell
    if not cell.strip():
        return None
    if field.admits("string"):
        return cell
    if cell.lower() in ("true", "false", "null"):
        return json.loads(cell.lower())
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_float=Decimal, parse_constant=str)
    return cell
