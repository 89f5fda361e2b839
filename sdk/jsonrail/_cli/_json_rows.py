"""JSON as the rows of an input have it, where a number is also text: section 1.10 is not section 1.1."""

from __future__ import annotations

import json
from collections import Counter
from decimal import Decimal
from typing import Any

from jsonrail_schema._for_sdk import dumps


class Missing(str):
    """`NaN`, which Python and pandas write for a value that is missing."""


class _SpelledNumber(Decimal):
    def __init__(self, text: str) -> None:
        self.text = text


def parse_row(text: str) -> Any:
    """Read JSON, keeping each number's spelling. A key that comes twice is a `ValueError`, since one would be lost."""
    return json.loads(text, parse_float=_SpelledNumber, parse_constant=_constant, object_pairs_hook=_object)


def as_written(value: Any) -> str:
    """Return a string as it is, and anything else as JSON whose numbers are spelled as they were read."""
    return value if isinstance(value, str) else _json_text(value)


def id_text(row_id: Any) -> str:
    """Return an id as a table shows it, so that 7 and "7" are the same."""
    return "" if row_id is None else as_written(row_id).strip()


def with_floats(value: Any) -> Any:
    """Return the data that Python's own reader would have given."""
    return value if isinstance(value, str) else json.loads(_json_text(value))


def _json_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(key)}: {_json_text(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_json_text, value)) + "]"
    return value.text if isinstance(value, _SpelledNumber) else dumps(value)


def _constant(name: str) -> str:
    return Missing(name) if name == "NaN" else name


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} comes twice")
    return members
