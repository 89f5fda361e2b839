"""The root of the error tree. `jsonrail._types._errors` draws the whole of it."""

from __future__ import annotations

from collections import Counter
from typing import Any


class JsonrailError(Exception):
    """Any failure of jsonrail. It prints as what happened, where, what to do, and which models were asked."""

    #: The last line of an error that was read from a results file, which has no attempts to make that line of.
    stored_tally: str | None = None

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
        return "\n".join(line for line in (self.message, where, self.hint, self._tally()) if line)

    def _tally(self) -> str | None:
        """Say which models were asked, and how often."""
        counts = Counter(attempt.backend for attempt in self.attempts)
        if not counts:
            return self.stored_tally
        total = "1 attempt" if len(self.attempts) == 1 else f"{len(self.attempts)} attempts"
        if len(counts) == 1:
            return f"The call gave up after {total} with {self.attempts[0].backend}."
        return f"The call gave up after {total}: {', '.join(f'{count} with {name}' for name, count in counts.items())}."


class SchemaError(JsonrailError):
    """The schema, regex or grammar cannot be used. `pointer` points into the schema."""
