"""Small tools for text that arrives in pieces."""

from __future__ import annotations

import re

from jsonrail._guard._errors import runaway
from jsonrail._types._guard_options import Limits

_BATCH = 256


def append_piece(parts: list[str], piece: str) -> None:
    """Append a piece to a list. Short pieces are joined in batches, since each string costs some fifty bytes."""
    parts.append(piece)
    if len(parts) >= _BATCH and len(parts[-_BATCH]) < _BATCH:
        parts[-_BATCH:] = ["".join(parts[-_BATCH:])]


def end_of_match(pattern: re.Pattern[str], text: str, index: int) -> int:
    """Return the index after what the pattern matches at `index`, or `index` itself if it does not match."""
    match = pattern.match(text, index)
    return match.end() if match else index


class WhitespaceRun:
    """Measures the latest run of whitespace, which may span several pieces. Positions are offsets in the reply."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.start = 0
        self._stop = 0

    @classmethod
    def in_text(cls, limits: Limits) -> WhitespaceRun:
        """For whitespace that is part of a text answer. It may be as long as any other repetition."""
        return cls(max(limits.whitespace, limits.repetition))

    def start_before(self, offset: int) -> int:
        """Return where the whitespace just before this offset starts. With no whitespace there, that is `offset`."""
        return self.start if offset == self._stop else offset

    def add(self, start: int, stop: int, indentation: int = 0) -> None:
        """Count whitespace. A run that is longer than both the limit and `indentation` raises `Runaway`."""
        if start != self._stop:
            self.start = start
        self._stop = stop
        if stop - self.start > self._limit and stop - self.start > indentation:
            limit = max(self._limit, indentation)
            raise runaway("whitespace", limit, self.start + limit)
