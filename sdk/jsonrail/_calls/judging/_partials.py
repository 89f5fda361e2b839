"""Decides how often to copy out a partial value, so that the cost of a reply stays linear in its length.

A snapshot takes time in proportion to the document, so one for every token would be quadratic. A snapshot is due
when either of these holds:

- The reply has grown by a fixed share since the last one. The sizes then form a geometric series.
- All the text that has arrived has been read, and snapshots have taken only a small share of the time so far.

So a slow model gives a partial for every token, and a megabyte that arrives at once gives a few hundred.
"""

from __future__ import annotations

import time
from typing import Any, Final, Protocol

#: The two shares that are named above.
_GROWTH = 1 / 64
_TIME_SHARE = 1 / 50


class GrowingReply(Protocol):
    """What a stream shows of a reply while it arrives."""

    #: The validated value, once `end` has passed.
    value: Any
    #: How much text has been read, and whether more has arrived than that.
    characters: int
    behind: bool

    @property
    def revision(self) -> int:
        """A number that grows when `snapshot` may give something new."""

    @property
    def tentative(self) -> bool:
        """What is being read may yet turn out to be a draft."""

    def snapshot(self, *, exact: bool = False) -> Any:
        """Return the value so far. With `exact`, it has a Decimal wherever a float would lose digits."""

    def item(self, pointer: str, value: Any) -> Any:
        """Return a finished element of a list as the caller's type."""


class PartialValues:
    """Hands out the partial values of one call. With `exact`, they have a Decimal where a float would lose digits."""

    #: What `partial` returns when it has no new value. `None` cannot say that, since it is JSON's null.
    NOTHING: Final = object()

    def __init__(self, *, exact: bool = False) -> None:
        self._exact = exact
        self._reply: GrowingReply | None = None
        # These describe the last snapshot.
        self._revision: int | None = None
        self._characters = 0
        self._next_due_at = 0.0
        self._last_given: Any = self.NOTHING

    def partial(self, reply: GrowingReply, *, final: bool = False) -> Any:
        """Return the value so far, or `NOTHING` if it has not changed or it is too soon."""
        is_new_reply = reply is not self._reply
        if is_new_reply:
            self._reply = reply
            self._revision = None
            self._characters = 0
        if reply.revision == self._revision or not (final or self._is_due(reply)):
            return self.NOTHING

        value = self._snapshot(reply)
        if value is None and not final:
            # Until the end, `None` means that the document has not begun.
            self._revision = None
            return self.NOTHING
        if is_new_reply and value == self._last_given:
            return self.NOTHING
        self._last_given = value
        return value

    def _is_due(self, reply: GrowingReply) -> bool:
        if reply.characters - self._characters >= reply.characters * _GROWTH:
            return True
        return not reply.behind and time.perf_counter() >= self._next_due_at

    def _snapshot(self, reply: GrowingReply) -> Any:
        started = time.perf_counter()
        value = reply.snapshot(exact=self._exact)
        self._next_due_at = started + (time.perf_counter() - started) / _TIME_SHARE
        self._revision = reply.revision
        self._characters = reply.characters
        return value
