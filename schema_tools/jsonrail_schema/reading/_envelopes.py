"""Refuse a tool or a response format that was pasted whole. As a schema it would allow almost anything."""

from __future__ import annotations

from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.values._pointers import child_pointer

_SCHEMA_KEYS = ("schema", "parameters", "input_schema", "json_schema", "function")


def refuse_envelope(root: Any) -> None:
    """Raise `SchemaError` if `root` is an API's wrapper around a schema."""
    if not isinstance(root, dict) or not root.keys() <= {"type", "name", "description", "strict", *_SCHEMA_KEYS}:
        return
    for key in _SCHEMA_KEYS:
        if isinstance(root.get(key), dict) and ("name" in root or root.get("type") == key):
            raise SchemaError(
                "This is an API's wrapper around a schema, not a schema.",
                pointer=child_pointer("", key),
                hint=f'Pass only the JSON Schema that is inside "{key}".',
            )
