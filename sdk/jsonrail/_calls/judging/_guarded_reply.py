"""A reply on its way through the guard, with the checks that need to know what was sent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jsonrail._calls._answer import Written
from jsonrail._calls._modes import Mode
from jsonrail._calls.judging._blame import (
    as_ignored,
    ignored_constraint,
    is_start_of_json,
    may_have_restarted,
    restarted,
)
from jsonrail._calls.judging._cut_strings import CutStringDetector
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._kinds import JsonOutput, TextOutput
from jsonrail._outputs._output import compile_output
from jsonrail._types._errors import InvalidOutput, OutputError, StringCut, ToolCalledInstead
from jsonrail._types._events import Event, ReasoningAdded, Repair, RepairKind, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._outputs import Regex
from jsonrail._types._prompts import JsonContent, Message
from jsonrail.backends._base import Delta, JsonSchema, Profile, TokenLogprob
from jsonrail_schema import Plan

#: One network read can hold a whole reply. Fed in pieces of this length, it still gives a series of partial values.
PIECE = 2048
_ANY_TEXT = Regex(r"[\s\S]*")


@dataclass(frozen=True)
class Reading:
    """How the texts of one reply are read."""

    backend: str
    profile: Profile
    options: GuardOptions
    cut_detector: CutStringDetector | None = None
    #: A text that has failed is read to its end, unless it runs away.
    reads_on: bool = False
    #: An attempt is left, which could use the calls that follow a rejected one.
    may_be_retried: bool = False

    def free_text(self) -> GuardedReply:
        """A guard for any text still removes reasoning, and stops a runaway."""
        reading = replace(self, options=replace(self.options, always_skip_reasoning=True))
        return GuardedReply(reading, Mode("prompt", compile_output(_ANY_TEXT)))


class GuardedReply(CallGuard):
    """A guard that is also the `ReplyHandler` of a reply that is one text.

    With a `cut_detector` in its reading, it looks out for strings that the grammar cut. With `blames`, a reply that the
    constraint should have made impossible is reported as `ConstraintIgnored`.
    """

    def __init__(self, reading: Reading, mode: Mode, *, blames: bool = True) -> None:
        super().__init__(mode.compiled, mode.plan, reading.options)
        self.compiled = mode.compiled
        #: The validated value, once `end` has passed.
        self.value: Any = None
        #: How much of the text the guard has read.
        self.characters = 0
        #: More text has arrived than the guard has read.
        self.behind = False
        self.logprobs: list[TokenLogprob] = []
        self._backend = reading.backend
        self._profile = reading.profile
        self._mode = mode
        self._shows_reasoning = reading.options.shows_reasoning
        self._blames = blames
        self._cut_detector = reading.cut_detector if mode.constraint else None
        self._loses_line_breaks = isinstance(mode.constraint, JsonSchema) and not reading.profile.writes_line_breaks
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_state: list[Mapping[str, Any]] = []
        self._called_tool: str | None = None
        self._backend_repairs: dict[tuple[RepairKind, str], Repair] = {}

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    @property
    def reshapes(self) -> bool:
        """The text is in another shape than the caller's."""
        return isinstance(self._mode.plan, Plan) and self._mode.plan.reshapes

    @property
    def repairs(self) -> tuple[Repair, ...]:
        return tuple(sorted([*super().repairs, *self._backend_repairs.values()], key=lambda repair: repair.offset))

    @property
    def data(self) -> Any:
        return self.snapshot(exact=True)

    def message(self) -> Message:
        content: Any = self.text
        if isinstance(self.compiled, JsonOutput) and (self.reshapes or super().repairs):
            content = JsonContent(self.data)
        elif isinstance(self.value, str) and isinstance(self.compiled, TextOutput):
            content = self.value
        if self._reasoning_state:
            return {"role": "assistant", "content": content, "reasoning_state": self._reasoning_state}
        return {"role": "assistant", "content": content}

    def written(self) -> Sequence[Written]:
        whole = Written(
            output=self.compiled,
            value=self.value,
            data=self.data,
            branches=self.branch_choices(),
            text=self.text,
            reasoning=self.reasoning,
            positions=self.positions(),
            logprobs=self.logprobs,
        )
        return [whole]

    def take(self, delta: Delta) -> Iterator[list[Event]]:
        if delta.reasoning:
            self._reasoning.append(delta.reasoning)
            if self._shows_reasoning:
                yield [ReasoningAdded(delta.reasoning)]
        if delta.logprobs:
            self.logprobs += delta.logprobs
        if delta.reasoning_state:
            self._reasoning_state += delta.reasoning_state
        if delta.tool_calls:
            self._called_tool = self._called_tool or delta.tool_calls[0].name
        text = delta.text
        for start in range(0, len(text), PIECE):
            piece = text[start : start + PIECE]
            self._text.append(piece)
            self.characters += len(piece)
            self.behind = start + PIECE < len(text)
            try:
                events = self.feed(piece)
            except OutputError as error:
                yield from self._up_to_a_cut(self.drain())
                self._raise_if_ignored(error)
                raise
            yield from self._up_to_a_cut(events)
            if self.settled:
                return
        for repair in delta.repairs:
            located = replace(repair.inside(self.pointer()), offset=self.characters - 1)
            self._backend_repairs.setdefault((located.kind, located.pointer), located)

    def end(self) -> Iterator[list[Event]]:
        try:
            self.value = self.finish()
        except OutputError as error:
            if self._called_tool:
                raise _tool_call_for_an_answer(self._called_tool) from error
            self._raise_if_ignored(error)
            raise
        # A repair could take the start of a second document for a part of the first.
        self._raise_if_restart_broke_the_syntax()
        yield from self._up_to_a_cut(self.drain())

    def _up_to_a_cut(self, events: list[Event]) -> Iterator[list[Event]]:
        """Yield the events, but stop with `StringCut` at the first string that the grammar seems to have damaged."""
        detector = self._cut_detector
        if detector is not None and (detector or self._loses_line_breaks):
            for index, event in enumerate(events):
                error = self._damage(event, detector) if type(event) is ValueDone else None
                if error and self._was_written_under_a_grammar():
                    yield events[:index]
                    raise error
        yield events

    def _damage(self, event: ValueDone, detector: CutStringDetector) -> StringCut | None:
        """Look over a finished string, or the keys of a finished object."""
        strings: Iterable[str] = event.value if isinstance(event.value, dict) else ()
        if isinstance(event.value, str):
            written = self.as_written(event.pointer, event.value)
            if self._loses_line_breaks and detector.is_flattened(written):
                return _string_cut(written, "to have lost a line break or a tab of the prompt", event.pointer)
            strings = [written]
        for string in strings:
            if detector.is_cut(string):
                return _string_cut(string, "cut where the prompt has a quotation mark", event.pointer)
        return None

    def _was_written_under_a_grammar(self) -> bool:
        # A server whose reply needed repairs applied no grammar, unless they were repairs of valid JSON.
        return all(repair.kind in ("not_in_source", "as_printed", "backslash") for repair in super().repairs)

    def _raise_if_ignored(self, error: OutputError) -> None:
        self._raise_if_restart_broke_the_syntax()
        if not (self._blames and isinstance(error, InvalidOutput)):
            return
        if ignored_constraint(self._mode, self.text, loose_enum_case=self._profile.loose_enum_case):
            if may_have_restarted(self._mode, self.text, self._profile):
                raise restarted(self._backend, self._profile) from error
            raise as_ignored(error, self._backend) from error

    def _raise_if_restart_broke_the_syntax(self) -> None:
        if self._profile.restarts_grammar_after is None or not isinstance(self.compiled, JsonOutput):
            return
        if may_have_restarted(self._mode, self.text, self._profile) and not is_start_of_json(self.text):
            raise restarted(self._backend, self._profile)


def _tool_call_for_an_answer(name: str) -> ToolCalledInstead:
    return ToolCalledInstead(
        f"The model called the tool {name!r:.100}, and gave no answer.",
        keyword="tool_call",
        hint="To offer tools, ask for the output Tools(..., answer=...), and leave them out of extra_body.",
    )


def _string_cut(string: str, damage: str, pointer: str) -> StringCut:
    return StringCut(
        f"The string ending {string[-40:]!r} seems {damage}.",
        pointer=pointer,
        hint="Allow another attempt, in which jsonrail asks without the grammar, or use the local engine.",
    )


def taken_back() -> InvalidOutput:
    """The error for a reply that contradicts what its consumer has already handed out."""
    return InvalidOutput(
        "The reply changed the meaning of text that had already been streamed.",
        keyword="ambiguous",
        hint="Call without streaming, so that the whole reply is read before any of it is passed on.",
    )
