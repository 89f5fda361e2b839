"""One JSON document inside a reply, such as a message's content or a tool call's arguments.

A `CheckedDocument` takes the model's text and gives clean JSON in the program's shape. A document that fails normally
ends the reply at once. But with `on_invalid="return"` the program may yet be given that reply, and a server that stores
the conversation has to finish it. The error is then noted and the text is read on, with only a watch for runaways.
What comes out is what the model wrote, in the program's shape if it was JSON at all.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from jsonrail._calls._modes import Mode
from jsonrail._calls.judging._cut_strings import CutStringDetector
from jsonrail._calls.judging._guarded_reply import GuardedReply, taken_back
from jsonrail._calls.judging._partials import PartialValues
from jsonrail._calls.tools._call import PendingCall, new_call_id
from jsonrail._calls.tools._reply import ANY_TEXT
from jsonrail._guard import CallGuard, Guard, Restart
from jsonrail._outputs._kinds import CompiledOutput, CompiledTool
from jsonrail._outputs._output import compile_output
from jsonrail._types._errors import InvalidOutput, OutputError, Runaway
from jsonrail._types._events import Event
from jsonrail._types._guard_options import GuardOptions
from jsonrail._wrap._json_writer import JsonWriter
from jsonrail._wrap._tools import ProgramTools
from jsonrail.backends._base import Delta, Profile
from jsonrail_schema._for_sdk import dumps


@dataclass(frozen=True)
class ReadingSettings:
    """How the documents of one reply are read."""

    backend: str
    profile: Profile
    options: GuardOptions
    passages: CutStringDetector | None = None
    #: A document that has failed is read to its end.
    reads_on: bool = False

    def guard(self, output: Any, plan: Any = None) -> Guard[Any]:
        return CallGuard(compile_output(output), plan, self.options)


class CheckedDocument:
    """It gives out its JSON as that grows if it is `live`, and otherwise at the end."""

    def __init__(self, settings: ReadingSettings, mode: Mode, *, live: bool = False, blames: bool = False) -> None:
        self._settings = settings
        self._plan = mode.plan
        self.guarded = GuardedReply(
            settings.backend, settings.profile, mode, settings.options, settings.passages, blames=blames
        )
        self.closed = False
        #: Why the document failed, if it did.
        self.error: OutputError | None = None
        # A value that is not in the source takes the list item around it along, which a stream could not take back.
        self._live = live and not mode.compiled.has_quoted
        # Pydantic reads a JSON number as a float, so a Decimal keeps its digits only in a string.
        self._dump = _dumps_quoting_decimals if mode.compiled.has_decimals else dumps
        self._writer = JsonWriter(self._dump)
        self._partials = PartialValues(exact=True)
        self._text: list[str] = []
        self._written: list[str] = []
        #: It reads the text of a document that has failed.
        self._runaway_guard: Guard[Any] | None = None

    @property
    def text(self) -> str:
        """The model's text."""
        return "".join(self._text)

    @property
    def written(self) -> str:
        """All the text that has been given out."""
        return "".join(self._written)

    @property
    def is_valid(self) -> bool:
        return self.closed and self.error is None

    @property
    def ran_away(self) -> bool:
        return isinstance(self.error, Runaway)

    @property
    def complete(self) -> bool:
        return self.error is None and self.guarded.complete

    @property
    def text_hides_classes(self) -> bool:
        """Whether the text fits several classes of a union, so that only `guarded.value` has the one that was meant."""
        return self.is_valid and self.guarded.value is not None and any(self.guarded.guard.branch_choices())

    def feed(self, text: str) -> str:
        """Check more of the model's text, and return what can be given out for it."""
        if self.closed:
            return ""
        self._text.append(text)
        with self._noting_errors():
            if self._runaway_guard:
                self._runaway_guard.feed(text)
                return ""
            for events in self._check(text):
                if self._written and any(type(event) is Restart for event in events):
                    raise taken_back()
            if self._live and not self.guarded.guard.tentative:
                partial = self._partials.partial(self.guarded)
                if partial is not PartialValues.NOTHING:
                    return self._give(self._writer.extend(partial, whole=False))
        return ""

    def close(self) -> str:
        """Validate the document, and return the rest of its text. Only then does the text become whole JSON."""
        if self.closed:
            return ""
        if self.error is None:
            with self._noting_errors():
                self._validate()
                self.closed = True
                return self._give(self._rest_of_valid_text())
        self.closed = True
        return self._give(self._rest_of_failed_text())

    def set_aside(self) -> str:
        """Close on text that is no answer. It is left out if the package would try to parse it as a Python type."""
        self.closed, self.error = True, None
        return "" if self.guarded.compiled.is_python_type else self._give(self.text)

    def fail(self, error: OutputError) -> None:
        """Note why the document has failed, and raise that unless it is to be read on."""
        self.error = error
        if not self._settings.reads_on or isinstance(error, Runaway):
            raise error
        self._runaway_guard = self._settings.guard(ANY_TEXT)
        self._runaway_guard.feed(self.text)

    def _check(self, text: str) -> Iterator[list[Event]]:
        return self.guarded.feed(Delta(text=text))

    def _validate(self) -> None:
        list(self.guarded.finish())

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except OutputError as error:
            self.fail(error)

    def _rest_of_valid_text(self) -> str:
        value = self.guarded.guard.snapshot(exact=True)
        if self._written or self._differs_from_text(value):
            return self._writer.extend(value, whole=True)
        return self.guarded.text

    def _rest_of_failed_text(self) -> str:
        """A document that was cut off, or is no JSON, is never closed up."""
        if self._written or self.guarded.reshapes:
            with suppress(OutputError):
                any_json = self._settings.guard({}, self._plan)
                any_json.feed(self.text)
                any_json.finish()
                return self._writer.extend(any_json.snapshot(exact=True), whole=True)
        return "" if self._written else self.text

    def _differs_from_text(self, value: Any) -> bool:
        """Whether the program would get another value if it parsed the model's own text."""
        # A quoted value comes back in the source's spelling, and that is not reported as a repair.
        if self.guarded.guard.repairs or self.guarded.reshapes or self.guarded.compiled.has_quoted:
            return True
        return self._dump is not dumps and self._dump(value) != dumps(value)

    def _give(self, text: str) -> str:
        if text:
            self._written.append(text)
        return text


class CheckedArguments(CheckedDocument):
    """A tool call's arguments, which are held until their verdict. `exact` is the tool's schema to the letter."""

    def __init__(self, settings: ReadingSettings, mode: Mode, name: str, exact: CompiledOutput) -> None:
        super().__init__(settings, mode)
        self._exact = exact
        self._call = PendingCall(new_call_id(), CompiledTool(name, name, None, mode.compiled), self.guarded)
        self._call.pointer = ""

    def fail(self, error: OutputError) -> None:
        super().fail(self._exact_error_for(error))

    def _check(self, text: str) -> Iterator[list[Event]]:
        return self._call.feed(text)

    def _validate(self) -> None:
        list(self._call.finish())

    def _exact_error_for(self, error: OutputError) -> OutputError:
        """A loose check says that "many" does not match a pattern. The model should hear that it is no integer."""
        if self._exact is self.guarded.compiled or type(error) is not InvalidOutput:
            return error
        try:
            guard = self._settings.guard(self._exact, self._plan)
            guard.feed(self.text)
            guard.finish()
        except OutputError as exact_error:
            if isinstance(exact_error, InvalidOutput) and (exact_error.pointer or "") == error.pointer:
                return exact_error
        return error


class DocumentOpener:
    """Opens the documents of one reply. It gives `None` for a text that is not checked."""

    def __init__(
        self,
        settings: ReadingSettings,
        content: Mode | None,
        functions: ProgramTools,
        tool_modes: Mapping[str, Mode],
        *,
        live: bool,
    ) -> None:
        self._settings = settings
        self._content = content
        self._functions = functions
        self._tool_modes = tool_modes
        self._live = live

    def for_content(self) -> CheckedDocument | None:
        if self._content is None:
            return None
        # Beside tools, prose is a right answer too, so it proves nothing against the server.
        return CheckedDocument(self._settings, self._content, live=self._live, blames=not self._functions.names)

    def for_call(self, name: str) -> CheckedArguments | None:
        function = self._functions.checked.get(name)
        if function:
            mode = self._tool_modes.get(name) or Mode("prompt", function.required)
            return CheckedArguments(self._settings, mode, name, function.exact)
        if self._functions.could_have(name):
            return None
        any_json = compile_output({})
        document = CheckedArguments(replace(self._settings, reads_on=True), Mode("prompt", any_json), name, any_json)
        document.fail(self._unknown_tool(name))
        return document

    @property
    def reads_on(self) -> bool:
        return self._settings.reads_on

    def _unknown_tool(self, name: str) -> InvalidOutput:
        return InvalidOutput(
            f"The model called {name!r}, which is not one of its functions ({', '.join(self._functions.names)}).",
            keyword="tool",
            hint="Describe the tools more clearly, or set tool_choice.",
        )


def _dumps_quoting_decimals(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
