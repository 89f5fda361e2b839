"""One JSON document inside a reply, which is a message's content or a tool call's arguments.

The model's text goes in, and clean JSON in the program's shape comes out. A document that fails normally ends the reply
at once. But with `on_invalid="return"` the program may yet be given that reply, and a server that stores the
conversation has to finish it. The text is then read on, and what comes out is what the model wrote, in the program's
shape if it was JSON at all.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from jsonrail._calls._modes import Mode
from jsonrail._calls.judging._guarded_reply import GuardedReply, Reading, taken_back
from jsonrail._calls.judging._partials import PartialValues
from jsonrail._calls.prompting._tool_history import call_entry
from jsonrail._calls.tools._call import CheckedText, PendingCall, object_in
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._output import compile_output
from jsonrail._outputs._tools import safe_name
from jsonrail._types._errors import InvalidOutput, OutputError
from jsonrail._types._events import Restart
from jsonrail._wrap._json_writer import JsonWriter
from jsonrail._wrap._tools import ProgramTools
from jsonrail.backends._protocols import Fields
from jsonrail_schema._for_sdk import dumps


class CheckedDocument(CheckedText):
    """A message's content. It gives out its JSON as that grows if it is `live`, and otherwise at the end."""

    guarded: GuardedReply

    def __init__(self, reading: Reading, mode: Mode, *, live: bool = False, blames: bool = False) -> None:
        super().__init__(reading, mode, blames=blames)
        self.closed = False
        #: Words beside a tool call that must not reach the package until it has parsed the reply.
        self.withheld = ""
        # A value that is not in the source takes the list item around it along, which a stream could not take back.
        self._live = live and not mode.compiled.has_quoted
        self._writer = JsonWriter(_dump_for(mode.compiled))
        self._partials = PartialValues("exact")
        self._written: list[str] = []

    @property
    def written(self) -> str:
        """All the text that has been given out."""
        return "".join(self._written)

    @property
    def complete(self) -> bool:
        return self.error is None and self.guarded.complete

    def feed(self, text: str) -> str:
        """Check more of the model's text, and return what can be given out for it."""
        if self.closed:
            return ""
        self.pieces.append(text)
        steps = list(self.check(text))
        if self.error:
            return ""
        try:
            if self._written and any(type(event) is Restart for events in steps for event in events):
                raise taken_back()
            if self._live and not self.guarded.tentative:
                value = self._partials.partial(self.guarded)
                if value is not PartialValues.NOTHING:
                    return self._give(self._writer.extend(value, whole=False))
        except OutputError as error:
            self.fail(error)
        return ""

    def close(self) -> str:
        """Validate the document, and return the rest of its text. Only then does the text become whole JSON."""
        if self.closed:
            return ""
        list(self.validate())
        self.closed = True
        if not self._written:
            return self._give(_text_for_program(self))
        if self.is_valid:
            try:
                return self._give(self._writer.extend(self.guarded.data, whole=True))
            except OutputError as error:
                self.fail(error)
        with suppress(OutputError):
            return self._give(self._writer.extend(_read_as({}, self), whole=True))
        return ""

    def set_aside(self) -> str:
        """Close on text that is no answer. It is withheld if the package would try to parse it as a Python type."""
        self.closed, self.error = True, None
        if not self.guarded.compiled.is_python_type:
            return self._give(self.text)
        self.withheld = self.text
        return ""

    def _give(self, text: str) -> str:
        if text:
            self._written.append(text)
        return text


class ProgramCall(PendingCall):
    """A call of one of the program's functions. `exact` is the tool's schema to the letter."""

    def __init__(self, name: str, mode: Mode | None, reading: Reading, exact: CompiledOutput | None = None) -> None:
        super().__init__(name, mode, reading)
        self._exact = exact
        #: The call as the server's API has it, for the fields that are not ours to check.
        self.fields: Fields = {}
        #: The items of reasoning that a response has before this call, and wants back with it.
        self.reasoning: list[Fields] = []

    @cached_property
    def for_program(self) -> str:
        """The arguments that the program gets, once the reply is over."""
        return _text_for_program(self)

    def as_entry(self) -> Fields:
        """The model is shown its own text, since nothing rewrites the program's messages. Servers want an object."""
        data = object_in(self.text) or self.data
        name = safe_name(self.name) if self.error else self.name
        entry = call_entry(self.id, name, data if isinstance(data, dict) else {})
        if self.fields.get("extra_content"):
            entry["extra_content"] = self.fields["extra_content"]  # Gemini wants its thought signature back.
        return entry

    def fail(self, error: OutputError) -> None:
        """A loose check says that "many" does not match a pattern. The model should hear that it is no integer."""
        if self.mode and self._exact is not self.mode.compiled and type(error) is InvalidOutput:
            try:
                _read_as(self._exact, self)
            except OutputError as exact:
                if isinstance(exact, InvalidOutput) and (exact.pointer or "") == (error.pointer or ""):
                    error = exact
        super().fail(error)


@dataclass(frozen=True)
class DocumentOpener:
    """Opens the documents of one reply."""

    reading: Reading
    content: Mode | None
    functions: ProgramTools
    tool_modes: Mapping[str, Mode]
    live: bool

    def for_content(self) -> CheckedDocument | None:
        if self.content is None:
            return None
        # Beside tools, prose is a right answer too, so it proves nothing against the server.
        return CheckedDocument(self.reading, self.content, live=self.live, blames=not self.functions.names)

    def for_call(self, name: str) -> ProgramCall:
        function = self.functions.checked.get(name)
        if function is None:
            return ProgramCall(name, None, self.reading)
        mode = self.tool_modes.get(name) or Mode("prompt", function.required)
        return ProgramCall(name, mode, self.reading, function.exact)


def _text_for_program(checked: CheckedText) -> str:
    """The model's own text, unless the program would get another value if it parsed that."""
    guarded = checked.guarded
    if guarded is None:
        return checked.text
    dump = _dump_for(guarded.compiled)
    if not checked.is_valid:
        with suppress(OutputError):  # A document that was cut off, or is no JSON, is never closed up.
            return dump(_read_as({}, checked)) if guarded.reshapes else checked.text
        return checked.text
    # A quoted value comes back in the source's spelling, and that is not reported as a repair.
    if guarded.repairs or guarded.reshapes or guarded.compiled.has_quoted:
        return dump(guarded.data)
    return guarded.text if dump is dumps or dump(guarded.data) == dumps(guarded.data) else dump(guarded.data)


def _read_as(output: Any, checked: CheckedText) -> Any:
    """Read a whole text again, as another output."""
    assert checked.mode
    guard = CallGuard(compile_output(output), checked.mode.plan, checked.reading.options)
    guard.feed(checked.text)
    guard.finish()
    return guard.snapshot(exact=True)


def _dump_for(compiled: CompiledOutput) -> Callable[[Any], str]:
    # Pydantic reads a JSON number as a float, so a Decimal keeps its digits only in a string.
    return partial(json.dumps, ensure_ascii=False, default=str) if compiled.has_decimals else dumps
