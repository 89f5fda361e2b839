"""The root of the error tree. `jsonrail._types._errors` draws the whole of it."""

from __future__ import annotations

from typing import Any


class JsonrailError(Exception):
    """Any failure of jsonrail. It prints as what happened, where, and what to do."""

    def __init__(self, message: str, *, pointer: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.pointer = pointer
        self.hint = hint
        #: Every request that the failed call made, as `jsonrail.Attempt` records.
        self.attempts: tuple[Any, ...] = ()
        #: The part of the value that had been read.
        self.partial: Any = None

    def __str__(self) -> str:
        where = None if self.pointer is None else f"At: {self.pointer or '(root)'}"
        return "\n".join(line for line in (self.message, where, self.hint) if line)


class SchemaError(JsonrailError):
    """The schema, regex or grammar cannot be used. `pointer` points into the schema."""
