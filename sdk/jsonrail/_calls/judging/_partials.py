"""Decides how often to copy out a partial value, so that the cost of a reply stays linear in its length.

A snapshot takes time in proportion to the document, so one for every token would be quadratic. A snapshot is due
when either of these holds:

- The reply has grown by a fixed share since the last one. The sizes then form a geometric series.
- All the text that has arrived has been read, and snapshots have taken only a small share of the time so far.

So a slow model gives a partial for every token, and a megabyte that arrives at once gives a few hundred.
"""

from __future__ import annotations

import time
from typing import Any, Final, Literal, Protocol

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

    def typed_snapshot(self) -> Any:
        """Return the value so far as the output's own type, or None if there is none to show."""

    def item(self, pointer: str, value: Any) -> Any:
        """Return a finished element of a list as the caller's type."""


class PartialValues:
    """Hands out the partial values of one call, in one of three forms.

    They are "plain" data, "exact" data with a Decimal where a float would lose digits, or "typed" like the result.
    """

    #: What `partial` returns when it has no new value. `None` cannot say that, since it is JSON's null.
    NOTHING: Final = object()

    def __init__(self, form: Literal["plain", "exact", "typed"]) -> None:
        self._form = form
        self._reply: GrowingReply | None = None
        # These describe the last snapshot.
        self._revision: int | None = None
        self._characters = 0
        self._next_due_at = 0.0
        self._last_given: Any = self.NOTHING

    def partial(self, reply: GrowingReply, *, final: bool = False) -> Any:
        """Return the value so far, or `NOTHING` if it has not changed or it is too soon."""
        if final and self._form == "typed":
            return self.NOTHING if reply.value is self._last_given else reply.value
        is_new_reply = reply is not self._reply
        if is_new_reply:
            self._reply = reply
            self._revision = None
            self._characters = 0
        if self._revision_of(reply) == self._revision or not (final or self._is_due(reply)):
            return self.NOTHING

        value = self._snapshot(reply)
        if value is None and not final:
            # Until the end, `None` means that the document has not begun.
            self._revision = None
            return self.NOTHING
        if value is self._last_given or (is_new_reply and self._form != "typed" and value == self._last_given):
            return self.NOTHING
        self._last_given = value
        return value

    def _revision_of(self, reply: GrowingReply) -> int:
        # A closing quote or bracket changes no plain data, but gives a value its type.
        return reply.revision + (reply.characters if self._form == "typed" else 0)

    def _is_due(self, reply: GrowingReply) -> bool:
        if reply.characters - self._characters >= reply.characters * _GROWTH:
            return True
        return not reply.behind and time.perf_counter() >= self._next_due_at

    def _snapshot(self, reply: GrowingReply) -> Any:
        started = time.perf_counter()
        value = reply.typed_snapshot() if self._form == "typed" else reply.snapshot(exact=self._form == "exact")
        self._next_due_at = started + (time.perf_counter() - started) / _TIME_SHARE
        self._revision = self._revision_of(reply)
        self._characters = reply.characters
        return value
