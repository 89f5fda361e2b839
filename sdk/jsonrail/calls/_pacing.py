"""How often to copy out a partial value, so that the cost of a reply stays linear in its length."""

from __future__ import annotations

import time
from typing import Any, Final

from jsonrail.calls._reading import GuardedReply

# A snapshot costs time in proportion to the document, so one is due when the document has grown by this share...
_GROWTH = 1 / 64
# ...or when we are about to wait for the network, and snapshots have had no more than this share of the time.
_TIME_SHARE = 1 / 50


class Pacer:
    NOTHING: Final = object()

    def __init__(self, *, exact: bool = False) -> None:
        self._exact = exact
        self._reading: GuardedReply | None = None
        self._revision = -1
        self._characters = 0
        self._idle_at = 0.0
        self._latest: Any = self.NOTHING

    def partial(self, reading: GuardedReply, *, final: bool = False) -> Any:
        """The value so far, or `NOTHING` if it has not changed or it is too soon."""
        if reading is not self._reading:
            self._reading, self._revision, self._characters = reading, -1, 0
            retried = True
        elif reading.guard.revision == self._revision:
            return self.NOTHING
        else:
            retried = False
        now = time.perf_counter()
        grown = reading.characters - self._characters >= reading.characters * _GROWTH
        if not (final or grown or (now >= self._idle_at and not reading.behind)):
            return self.NOTHING
        value = reading.guard.snapshot(exact=self._exact)
        self._idle_at = now + (time.perf_counter() - now) / _TIME_SHARE
        self._revision, self._characters = reading.guard.revision, reading.characters
        # `None` is a value only at the end: until then it means that the document has not begun.
        if (value is None and not final) or (retried and value == self._latest):
            self._revision = -1 if value is None else self._revision
            return self.NOTHING
        self._latest = value
        return value
