"""Copy the caller's schema into plain JSON types, and refuse one that is too large or too deep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._values._values import child_pointer

#: JSON objects and arrays inside one another. A level of `properties` takes two.
MAX_DEPTH = 200
MAX_VALUES = 200_000
MAX_CHARACTERS = 5_000_000
MAX_DIGITS = 1_000

_FIRST_TOO_LONG_NUMBER = 10**MAX_DIGITS
#: The pointer in an error is cut after this many steps.
_MAX_SHOWN_STEPS = 16


def snapshot(schema: Any) -> Any:
    """A private copy in plain JSON types. Raises `SchemaError` for what is not JSON or is past a limit."""
    return _Copier().copy(schema)


class _Copier:
    def __init__(self) -> None:
        self._values = 0
        self._characters = 0
        self._path: list[str | int] = []

    def copy(self, value: Any) -> Any:
        self._values += 1
        if isinstance(value, Enum):
            value = value.value
        if isinstance(value, str):
            self._characters += len(value)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise self._error(
                f"has more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters",
                "Ask for a smaller part in each call.",
            )
        if value is None or isinstance(value, str | float | Decimal):
            return value
        if isinstance(value, int):
            if abs(value) >= _FIRST_TOO_LONG_NUMBER:
                raise self._error(f"holds a number of more than {MAX_DIGITS:,} digits", "Leave that bound out.")
            return value
        if not isinstance(value, dict | list | tuple | Mapping):
            raise self._error(
                f"holds a {type(value).__name__}, which is not JSON", "Use only what json.loads can return."
            )
        if len(self._path) >= MAX_DEPTH:
            raise self._error(f"is nested more than {MAX_DEPTH} deep", "Flatten it, or write recursion with $ref.")
        if isinstance(value, list | tuple):
            return self._copy_array(value)
        return self._copy_object(value)

    def _copy_array(self, items: Sequence[Any]) -> list[Any]:
        copied = []
        for index, item in enumerate(items):
            self._path.append(index)
            copied.append(self.copy(item))
            self._path.pop()
        return copied

    def _copy_object(self, members: Mapping[Any, Any]) -> dict[str, Any]:
        copied = {}
        for key, member in members.items():
            if not isinstance(key, str):
                raise self._error(f"has the key {key!r}, which is not a string", "Put the key in quotes.")
            self._characters += len(key)
            self._path.append(key)
            copied[key] = self.copy(member)
            self._path.pop()
        return copied

    def _error(self, problem: str, hint: str) -> SchemaError:
        pointer = child_pointer("", *self._path[:_MAX_SHOWN_STEPS])
        return SchemaError(f"The schema {problem}.", pointer=pointer, hint=hint)
