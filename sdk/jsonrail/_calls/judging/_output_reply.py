"""What a client needs of the reply to any kind of output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from jsonrail._calls._answer import Written
from jsonrail._calls._exchange import ReplyHandler
from jsonrail._types._events import Event, Repair
from jsonrail._types._prompts import Message


class GrowingReply(Protocol):
    """What a stream shows of a reply while it arrives."""

    #: The validated value, once `finish` has passed.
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


class OutputReply(GrowingReply, ReplyHandler[list[Event]], Protocol):
    """A `ReplyHandler` whose steps are lists of events. `GuardedReply` and `ToolsReply` are the two kinds."""

    @property
    def reasoning(self) -> str: ...

    @property
    def repairs(self) -> tuple[Repair, ...]: ...

    @property
    def data(self) -> Any:
        """The value as plain JSON data in the caller's shape, with every digit."""

    def message(self) -> Message:
        """Return the finished reply as an assistant message. Its content may be a `JsonContent`."""

    def written(self) -> Sequence[Written]:
        """Return what the finished value is made of."""
