"""One tool call of a reply, on its way through a guard of its own."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from jsonrail._calls.judging._guarded_reply import GuardedReply, taken_back
from jsonrail._outputs._output import CompiledTool
from jsonrail._types._errors import OutputError
from jsonrail._types._events import Event, Repair
from jsonrail._types._tools import ToolCall
from jsonrail.backends._base import Delta

EventOrRepair = TypeVar("EventOrRepair", bound=Event | Repair)

#: The most characters that are held back while the arguments may still be blank or "null".
_LONGEST_OPENING = 16


def new_call_id() -> str:
    # Mistral takes only ids of nine letters and digits, and every other server takes those too.
    return secrets.token_hex(5)[:9]


def claim_call_id(given: str | None, taken: set[str]) -> str:
    """Return the server's id for a call, or a new one if that is missing or `taken`. The id is added to `taken`.

    Some servers give no ids, and some give the same one to every call, or to the first of every reply.
    """
    call_id = given if given and given not in taken else new_call_id()
    taken.add(call_id)
    return call_id


class PendingCall:
    """A call whose arguments stand at `pointer` in the step. A typed answer is such a call, and stays at /answer."""

    def __init__(self, call_id: str, tool: CompiledTool, arguments: GuardedReply) -> None:
        self.id = call_id
        self.tool = tool
        self.pointer = "/answer"
        self.arguments = arguments
        self.is_valid = False
        self.is_rejected = False
        #: `items()` has given this call to the caller, who may have run it.
        self.is_handed_out = False
        #: The text is held here for as long as it may mean that there are no arguments.
        self._opening: str | None = None if tool.is_answer else ""

    def feed(self, text: str, repairs: Sequence[Repair] = ()) -> Iterator[list[Event]]:
        if self._opening is not None:
            self._opening += text
            if len(self._opening) < _LONGEST_OPENING and "null".startswith(self._opening.strip()):
                return
            text, self._opening = self._opening, None
        if self.is_valid and not text.strip():
            return
        with self._locating_errors():
            if self.is_valid:
                raise taken_back()
            for events in self.arguments.feed(Delta(text=text, repairs=repairs)):
                yield self.with_step_pointers(events)

    def finish(self) -> Iterator[list[Event]]:
        text, self._opening = self._opening or "", None
        # Servers send nothing for a call without arguments, and Groq sends "null".
        if text.strip() in ("", "null") and not self.arguments.text.strip():
            text = "{}"
        yield from self.feed(text)
        with self._locating_errors():
            for events in self.arguments.finish():
                self.is_valid = True
                yield self.with_step_pointers(events)

    def move_to(self, position: int) -> None:
        self.pointer = f"/calls/{position}/arguments"

    @property
    def call_pointer(self) -> str:
        """The pointer of the whole call, with its name."""
        return self.pointer.removesuffix("/arguments")

    def with_step_pointers(self, records: Iterable[EventOrRepair]) -> list[EventOrRepair]:
        """Give events or repairs their pointers in the step."""
        return [replace(record, pointer=self.pointer + record.pointer) for record in records]

    def as_tool_call(self) -> ToolCall:
        return ToolCall(self.id, self.tool.name, self.arguments.value)

    def as_data(self, *, exact: bool = False) -> dict[str, Any]:
        arguments = self.arguments.snapshot(exact=exact)
        return {"name": self.tool.name} if arguments is None else {"name": self.tool.name, "arguments": arguments}

    @contextmanager
    def _locating_errors(self) -> Iterator[None]:
        """Mark the call as rejected on an error, and give the error its pointer in the step."""
        try:
            yield
        except OutputError as error:
            self.is_rejected = True
            error.pointer = self.pointer + (error.pointer or "")
            error.partial = None
            raise
