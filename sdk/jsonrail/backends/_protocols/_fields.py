"""Small helpers for the JSON objects that go to a server and come back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

#: A JSON object: a request's body, a frame, or a part of either.
Fields = dict[str, Any]


def without_none(**fields: Any) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def without(fields: Mapping[str, Any], *names: str) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}


def token_count(usage: Mapping[str, Any], *paths: str) -> int:
    """The count at the first of these dotted paths that has one, or else 0."""
    for path in paths:
        value: Any = usage
        for name in path.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        if value and isinstance(value, int):
            return value
    return 0
