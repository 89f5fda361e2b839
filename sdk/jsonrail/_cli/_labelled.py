"""The input of `jsonrail eval`: the rows that `batch` reads, each with its right answer."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from jsonrail._cli._inputs import Inputs
from jsonrail._evaluation._fields import ScoredField, root_field
from jsonrail._evaluation._run import Example
from jsonrail._types._errors import ConfigError
from jsonrail_schema._for_sdk import abbreviate

_HINT = 'Write a row as {"prompt": "Send it to Oslo.", "expected": {"city": "Oslo"}}, or give each field a column.'


def read_examples(rows: Inputs, output: Any) -> list[Example]:
    """A row that cannot be used is an error, since leaving it out would change the figures."""
    root = root_field(output)
    examples = []
    for row in rows:
        prompt, origin = row._checked_prompt(), row._origin()
        name = f"line {origin['line']}"
        if row.id is not None:
            name += f" (id {abbreviate(row.id)})"
        examples.append(Example(name, prompt, _label(origin.get("columns", {}), root, name)))
    if not examples:
        raise ConfigError("The file holds no examples.", hint=_HINT)
    return examples


def _label(columns: Mapping[str, Any], root: ScoredField, row_name: str) -> Any:
    """Return the column "expected", or else an object of the columns that are named after fields."""
    cells = {_column_key(name): cell for name, cell in columns.items()}
    if "expected" in cells and "expected" not in root.declared_keys:
        return _read_cell(cells["expected"], root)
    label = {}
    for key in root.declared_keys:
        if key in columns:
            label[key] = _read_cell(columns[key], root.member(key))
        elif _column_key(key) in cells:
            label[key] = _read_cell(cells[_column_key(key)], root.member(key))
    if not label:
        found = f"Beside its prompt it has {abbreviate(list(columns), 200)}."
        raise ConfigError(f'There is no "expected" in {row_name}, and no column for a field. {found}', hint=_HINT)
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
