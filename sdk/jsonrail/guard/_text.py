"""Small tools for text that arrives in pieces."""

from __future__ import annotations

from jsonrail.guard._faults import runaway

_BATCH = 256


def keep(parts: list[str], piece: str) -> None:
    """Append a piece. Short ones are joined in batches, since each string costs some fifty bytes."""
    parts.append(piece)
    if len(parts) >= _BATCH and len(parts[-_BATCH]) < _BATCH:
        parts[-_BATCH:] = ["".join(parts[-_BATCH:])]


class Blanks:
    """The latest run of whitespace, by its offsets in the reply."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.start = self._stop = 0

    @property
    def ran_away(self) -> bool:
        return self._stop - self.start > self._limit

    def room(self, start: int) -> int:
        """How much whitespace may come at this offset."""
        return self._limit - (start - self.start if start == self._stop else 0)

    def add(self, start: int, stop: int, indentation: int = 0) -> None:
        if start != self._stop:
            self.start = start
        self._stop = stop
        if stop - self.start > self._limit and stop - self.start > indentation:
            limit = max(self._limit, indentation)
            raise runaway("whitespace", limit, self.start + limit)
