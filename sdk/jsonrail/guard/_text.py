"""Small tools for text that arrives in pieces."""

from __future__ import annotations

from bisect import bisect_left
from os.path import commonprefix

from jsonrail.guard._faults import runaway

_BATCH = 256


def keep(parts: list[str], piece: str) -> None:
    """Append a piece. Short ones are joined in batches, since each string costs some fifty bytes."""
    parts.append(piece)
    if len(parts) >= _BATCH and len(parts[-_BATCH]) < _BATCH:
        parts[-_BATCH:] = ["".join(parts[-_BATCH:])]


def shared_length(words: list[str], text: str) -> int:
    """The length of the longest prefix of `text` that starts one of the sorted words."""
    at = bisect_left(words, text)
    if at < len(words) and words[at].startswith(text):
        return len(text)
    neighbours = words[max(at - 1, 0) : at + 1]
    return max((len(commonprefix((word, text))) for word in neighbours), default=0)  # noqa: RUF071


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
