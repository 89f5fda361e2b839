"""One tool call of a reply, on its way through a guard of its own. `wrap` reads a reply's content in the same way."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from jsonrail._calls._modes import Mode
from jsonrail._calls.judging._guarded_reply import GuardedReply, Reading, taken_back
from jsonrail._calls.prompting._tool_history import call_entry
from jsonrail._types._errors import OutputError, Runaway
from jsonrail._types._events import Event, Repair
from jsonrail.backends._base import Delta
from jsonrail_schema._for_sdk import exact_number, split_pointer

#: The most characters that are held back while the arguments may still be empty.
_LONGEST_OPENING = 16
#: Some gateways open a call with empty arguments, and then send the real ones.
_PLACEHOLDER = re.compile(r"\A\s*(?:\{\s*\}|null)\s*(?=\{)")


def new_call_id() -> str:
    # Mistral takes only ids of nine letters and digits, and every other server takes those too.
    return secrets.token_hex(5)[:9]


class CheckedText:
    """A text that keeps its error. Without a `mode` it is not checked.

    Many servers take tools without enforcing them, so only with `blames` does a bad text count against the server.
    """

    def __init__(self, reading: Reading, mode: Mode | None, *, blames: bool = False) -> None:
        self.reading = reading
        self._reads_on = reading.reads_on
        self.mode = mode
        self.guarded = GuardedReply(reading, mode, blames=blames) if mode else None
        self.is_valid = False
        #: Why the text was rejected, if it was, and where in it.
        self.error: OutputError | None = None
        self.error_pointer = ""
        self.pieces: list[str] = []
        #: It watches a text that has failed for a runaway.
        self._watch: GuardedReply | None = None

    @property
    def text(self) -> str:
        """What the model wrote."""
        return "".join(self.pieces)

    def fail(self, error: OutputError) -> None:
        """Reject the text, and raise the error unless the reply is to be read on."""
        self.is_valid, self.error, self.error_pointer = False, error, error.pointer or ""
        if not self._reads_on or isinstance(error, Runaway):
            raise error
        self._watch = self.reading.free_text()
        list(self._watch.take(Delta(text=self.text)))

    def check(self, text: str, repairs: Sequence[Repair] = ()) -> Iterator[list[Event]]:
        """Check the latest of the `pieces`."""
        try:
            if self.is_valid:
                raise taken_back()
            if self._watch:
                list(self._watch.take(Delta(text=text)))
            elif self.guarded:
                yield from self.guarded.take(Delta(text=text, repairs=repairs))
        except OutputError as error:
            self.fail(error)

    def validate(self) -> Iterator[list[Event]]:
        if self.guarded and not self.error:
            try:
                yield from self.guarded.end()
                self.is_valid = True
            except OutputError as error:
                self.fail(error)


class PendingCall(CheckedText):
    """A call as far as it has come, whose text is its arguments. A typed answer is such a call too."""

    def __init__(self, name: str, mode: Mode | None, reading: Reading, *, is_answer: bool = False) -> None:
        super().__init__(reading, mode)
        # A model that is not shown the calls which it went on to make may think them made.
        self._reads_on |= reading.may_be_retried and not is_answer
        self.name = name
        self.is_answer = is_answer
        #: The name and the id that the server gave. Its id is also `id`, unless another call has that.
        self.given_name = name
        self.given_id: str | None = None
        self.id = new_call_id()
        #: `items()` has given this call to the caller, who may have run it.
        self.is_handed_out = False
        #: The arguments so far may mean that there are none, or only hold their place. They are not yet checked.
        self.is_empty = True

    def __str__(self) -> str:
        return f"{self.given_name}({self.text})"

    @property
    def arguments(self) -> GuardedReply:
        """The guard of a call that is known to be checked."""
        assert self.guarded
        return self.guarded

    @property
    def is_whole(self) -> bool:
        """Whether the arguments have reached their end, with no error so far."""
        if self.guarded and not self.is_empty:
            return self.error is None and self.guarded.complete
        return self.error is None and object_in(self.text) is not None

    @property
    def data(self) -> Any:
        """The arguments as JSON data in the caller's shape. Those of a rejected call go as far as they are JSON."""
        if self.guarded and self.is_valid:
            return self.guarded.data
        if isinstance(self.error, Runaway):
            return {}  # A model that is shown its loop goes on with it.
        written = None if self.guarded and self.guarded.reshapes else object_in(self.text)
        return written or (self.guarded and self.guarded.data) or {}

    def as_entry(self) -> dict[str, Any]:
        """Return the call as a member of an assistant message's "tool_calls"."""
        return call_entry(self.id, self.name, self.data)

    def repeats(self, other: PendingCall) -> bool:
        return self.name == other.name and bool(self.data == other.data)

    def may_correct(self, rejected: PendingCall) -> bool:
        """Whether this call agrees with a rejected one in every argument that was not at fault."""
        ours, theirs = self.data, rejected.data
        if self.name != rejected.name or not (isinstance(ours, dict) and isinstance(theirs, dict)):
            return self.name == rejected.name
        at_fault = split_pointer(rejected.error_pointer)[:1]
        return all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys() if key not in at_fault)

    def feed(self, text: str, repairs: Sequence[Repair] = ()) -> Iterable[list[Event]]:
        if self.is_empty:
            text = _PLACEHOLDER.sub("", self.text + text)
            self.pieces = [text]
            compact = "".join(text.split())
            if len(text) < _LONGEST_OPENING and ("null".startswith(compact) or "{}".startswith(compact)):
                return ()
            self.is_empty = False
        elif self._adds_nothing(text):
            return ()
        else:
            self.pieces.append(text)
        return self.check(text, repairs)

    def finish(self) -> Iterator[list[Event]]:
        if self.guarded is None:
            self.is_valid = self.error is None and (self.is_empty or self.is_whole)
        elif self.is_empty:
            # Servers send nothing for a call without arguments, and Groq sends "null".
            means_none = self.text.strip() in ("", "null") and not self.is_answer
            yield from self.check("{}" if means_none else self.text)
        yield from self.validate()

    def _adds_nothing(self, text: str) -> bool:
        """Some gateways follow whole arguments with a placeholder, or with the same arguments once more."""
        if not text.strip():
            return self.is_valid
        again = object_in(text) if text.rstrip().endswith("}") else None
        return again is not None and self.is_whole and again in ({}, object_in(self.text))


def object_in(text: str) -> dict[str, Any] | None:
    """Return the object that a text is, if it is one in strict JSON."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        data = json.loads(text, parse_float=exact_number, parse_constant=str)
        if isinstance(data, dict):
            return data
    return None
