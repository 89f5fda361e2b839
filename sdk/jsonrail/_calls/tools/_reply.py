"""The reply to a request with tools: free text and calls, as one value that grows.

Its data is `{"calls": [{"name": ..., "arguments": ...}], "answer": ...}`, and events and evidence point into that.

The reader of calls judges them, and this module follows it with events. For example:

    "I'll look."                 may be the answer, and is streamed at /answer
    get_order begins             a `Restart` takes back /answer; /calls/0/name is done
    {"number": 7}                is streamed at /calls/0/arguments
    Refund begins                get_order is validated, and /calls/0 is done
    the server ends the reply    Refund is validated, and the calls become a `Step`
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

from jsonrail._calls._answer import Written
from jsonrail._calls._modes import Mode
from jsonrail._calls.judging._guarded_reply import GuardedReply, Reading
from jsonrail._calls.tools._call import PendingCall
from jsonrail._calls.tools._reader import Offer, Progress
from jsonrail._calls.tools._retry import FailedTurn, RetryHistory
from jsonrail._calls.tools._tags import TagSplitter
from jsonrail._guard._errors import runaway
from jsonrail._guard.checking._frames import events_of
from jsonrail._types._errors import InvalidOutput, NoToolCalled, OutputError
from jsonrail._types._events import Event, ReasoningAdded, Repair, Restart, ValueDone
from jsonrail._types._prompts import Message
from jsonrail._types._tools import Step, ToolCall
from jsonrail.backends._base import Delta, JsonSchema, TokenLogprob
from jsonrail_schema._for_sdk import dumps


class ToolsReply:
    """The `OutputReply` to a `Tools` output. It adds to the calls that the `history` has kept."""

    # More calls may always follow, so only the server can say that the reply is over.
    complete = False
    settled = False
    tentative = False
    behind = False

    def __init__(self, mode: Mode, reading: Reading, history: RetryHistory) -> None:
        self._mode = mode
        self._reading = reading
        self._names = [tool.sent_name for tool in mode.compiled.tools]
        self._reader = history.new_reader(Offer(self._names, self._open_call, reading))
        self._splitter = None if mode.tools else TagSplitter(mode.compiled, reading.options)
        self._content = reading.free_text()
        #: The place of each call that has had events, and how many of those calls have had their `ValueDone`.
        self._places: dict[PendingCall, int] = {}
        self._announced = 0
        #: The server may yet say, or has said, that none of the reply's calls is to be run.
        self._may_be_void = reading.profile.may_void_calls and mode.name == "full"
        self._is_void = False
        #: Events have been given at /answer.
        self._shows_an_answer = False
        self.reasoning_state: list[Mapping[str, Any]] = []
        self.logprobs: list[TokenLogprob] = []
        self.value: Any = None
        self.characters = 0
        self.revision = 0

    @property
    def text(self) -> str:
        if self._splitter:
            return self._splitter.text
        return "\n".join(filter(None, [self._content.text, *map(str, self._reader.written.values())]))

    @property
    def content(self) -> str:
        """The text beside the calls, without reasoning."""
        return str(self._content.snapshot() or "").strip()

    @property
    def reasoning(self) -> str:
        return self._content.reasoning

    @property
    def thinking(self) -> bool:
        return self._content.thinking

    @property
    def repairs(self) -> tuple[Repair, ...]:
        return tuple(each.inside(self._pointer_of(call)) for call in self._parts() for each in call.arguments.repairs)

    @property
    def data(self) -> Any:
        return self.snapshot(exact=True)

    def snapshot(self, *, exact: bool = False) -> Any:
        calls, answer = self._reader.calls, self._answer_so_far(lambda guard: guard.snapshot(exact=exact))
        if answer is None and not calls and self.value is None:
            return None
        return {"calls": [_as_data(call, exact=exact) for call in calls], "answer": answer}

    def typed_snapshot(self) -> Step[Any] | None:
        calls = self._reader.calls
        begun = [ToolCall(call.id, call.name, call.guarded.typed_snapshot()) for call in calls if call.guarded]
        if begun := [call for call in begun if call.arguments is not None]:
            return Step(tuple(begun), None)
        answer = self._answer_so_far(GuardedReply.typed_snapshot)
        return None if answer is None else Step((), answer)

    def _answer_so_far(self, view: Callable[[GuardedReply], Any]) -> Any:
        if self._reader.answers and not self._reader.calls:
            return view(self._reader.answers[0].arguments)
        return (self.content or None) if self._is_answering_in_text() else None

    def item(self, pointer: str, value: Any) -> Any:
        call = self._reader.calls[int(pointer.removeprefix("/calls/"))]
        call.is_handed_out = True
        return _as_tool_call(call)

    def message(self) -> Message:
        """Return the reply as an assistant message, with the caller's own names and shapes."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content or None}
        if self._reader.calls:
            message["tool_calls"] = [call.as_entry() for call in self._reader.calls]
        if self._reader.answers:
            message["content"] = dumps(self._reader.answers[0].data)
        if self.reasoning_state:
            message["reasoning_state"] = self.reasoning_state
        return message

    def written(self) -> Sequence[Written]:
        _share_out_tokens(self.logprobs, list(self._reader.written.values()))
        return [
            replace(arguments, pointer=self._pointer_of(call), tool=call.name)
            for call in self._parts()
            for arguments in call.arguments.written()
        ]

    def as_failed_turn(self) -> FailedTurn:
        return FailedTurn(self._reader, self.content, self.reasoning_state, self._is_void)

    def take(self, delta: Delta) -> Iterator[list[Event]]:
        if delta.finish == "invalid":
            self._may_be_void = self._is_void = True
        self.logprobs += delta.logprobs
        self.reasoning_state += delta.reasoning_state
        for part in self._splitter.feed(delta) if self._splitter else [delta]:
            yield from self._read(part)
        if delta.finish == "length":
            with self._placing_errors():
                self._reader.raise_rejection()  # Unlike the token limit, this can be corrected.

    def end(self) -> Iterator[list[Event]]:
        self._may_be_void = False
        if self._splitter:
            yield from self._read(self._splitter.finish())
        for _ in self._content.end():
            pass  # The text's last event comes with the step, and only if the text is the answer.
        yield from self._follow(self._reader.finish(self.content))
        yield self._catch_up()
        yield from self._conclude()

    def _read(self, delta: Delta) -> Iterator[list[Event]]:
        if delta.text or delta.tool_calls:
            self.revision += 1
        self.characters += delta.answer_length
        if self.characters > self._reading.options.limits.size:
            raise runaway("size", self._reading.options.limits.size, None)

        for events in self._content.take(Delta(text=delta.text, reasoning=delta.reasoning)):
            if reasoning := [event for event in events if type(event) is ReasoningAdded]:
                yield list(reasoning)
            if len(events) > len(reasoning) and self._is_answering_in_text():
                self._shows_an_answer = True
                yield [replace(event, pointer="/answer") for event in events if type(event) is not ReasoningAdded]
        for piece in delta.tool_calls:
            repairs = delta.repairs if piece is delta.tool_calls[-1] else ()
            yield from self._follow(self._reader.feed(piece, repairs))

    def _is_answering_in_text(self) -> bool:
        return self._mode.compiled.output.answer is str and not self._reader.calls

    def _open_call(self, name: str, number: int) -> PendingCall:
        if name not in self._names:
            return PendingCall(name, None, self._reading)
        index, mode = self._names.index(name), self._mode
        tool, plan = mode.compiled.tools[index], mode.plan[index] if isinstance(mode.plan, tuple) else None
        constraint = JsonSchema(plan.schema) if plan and mode.name in ("full", "grammar") else None
        arguments = Mode(mode.name, tool.arguments, constraint, plan)
        return PendingCall(tool.name, arguments, self._reading, is_answer=tool.is_answer)

    def _follow(self, progress: Iterable[Progress]) -> Iterator[list[Event]]:
        """Give the events of calls their pointers in the step."""
        with self._placing_errors():
            for call, events in progress:
                if not events:
                    yield self._catch_up()
                elif call in self._places or self._parts() == [call]:
                    self._shows_an_answer |= call.is_answer
                    pointer = self._pointer_of(call)
                    yield [replace(event, pointer=pointer + event.pointer) for event in events]

    @contextmanager
    def _placing_errors(self) -> Iterator[None]:
        """Give the error of a call its pointer in the step."""
        try:
            yield
        except OutputError as error:
            for call in [*self._places, *self._reader.answers]:
                if call.error is error:
                    error.pointer, error.partial = self._pointer_of(call) + call.error_pointer, None
            raise

    def _catch_up(self) -> list[Event]:
        """Return the events for calls that have begun, have been dropped, or are done. They are done in order."""
        calls = self._reader.calls
        events: list[Event] = []
        if calls and self._shows_an_answer:
            self._shows_an_answer = False
            events.append(Restart("What came before the first call was not the answer.", "/answer"))
        while self._places and calls[len(self._places) - 1 : len(self._places)] != [next(reversed(self._places))]:
            _, place = self._places.popitem()
            events.append(Restart("A call was a repeat of another.", f"/calls/{place}"))
        for place, call in enumerate(calls[len(self._places) :], len(self._places)):
            self._places[call] = place
            events.append(ValueDone(f"/calls/{place}/name", call.name))
            if call.is_valid:  # It was kept of an earlier attempt, whose events have been taken back.
                events += events_of(call.arguments.snapshot(), self._pointer_of(call))
        done = 0 if self._may_be_void else len(calls)
        while self._announced < done and self._reader.is_accepted(calls[self._announced]):
            events.append(ValueDone(f"/calls/{self._announced}", _as_data(calls[self._announced])))
            self._announced += 1
        self.revision += bool(events)
        return events

    def _conclude(self) -> Iterator[list[Event]]:
        """Make the value. An answer beside calls stays in the message, since the model has not seen their results."""
        calls, answers = self._reader.calls, self._reader.answers
        answer_tool = next((tool for tool in self._mode.compiled.tools if tool.is_answer), None)
        if answer_tool and not (calls or answers) and self.content:
            # The server did not force a call, and the model has answered in its text.
            answer = PendingCall(answer_tool.name, Mode("prompt", answer_tool.arguments), self._reading, is_answer=True)
            answers.append(answer)
            yield from self._follow((answer, events) for events in chain(answer.feed(self.content), answer.finish()))

        if len(answers) > 1:
            raise InvalidOutput(
                "The reply has two answers.", keyword="ambiguous", hint="To allow several, make the answer a list."
            )
        if calls:
            self.value = Step(tuple(map(_as_tool_call, calls)), None)
        elif answers:
            self.value = Step((), answers[0].arguments.value)
        elif self._is_answering_in_text() and self.content:
            self.value = Step((), self.content)
            yield [ValueDone("/answer", self.content)]
        else:
            raise NoToolCalled(
                "The reply calls none of the tools.",
                keyword="no_call",
                hint="If no tool may fit, allow an answer with Tools(..., answer=str).",
            )
        self.revision += 1
        yield [ValueDone("", self.snapshot())]

    def _parts(self) -> list[PendingCall]:
        """Return the calls that make up the value."""
        return self._reader.calls or self._reader.answers[:1]

    def _pointer_of(self, call: PendingCall) -> str:
        return "/answer" if call.is_answer else f"/calls/{self._places[call]}/arguments"


def _as_tool_call(call: PendingCall) -> ToolCall:
    return ToolCall(call.id, call.name, call.arguments.value)


def _as_data(call: PendingCall, *, exact: bool = False) -> dict[str, Any]:
    arguments = call.guarded.snapshot(exact=exact) if call.guarded else None
    return {"name": call.name} if arguments is None else {"name": call.name, "arguments": arguments}


def _share_out_tokens(logprobs: Sequence[TokenLogprob], calls: Sequence[PendingCall]) -> None:
    """Give each call the tokens that spell its arguments. They are sought from the end, since reasoning comes first."""
    spellings = [_as_bytes(entry.token) for entry in logprobs]
    ends = list(accumulate(len(spelling) for spelling in spellings))
    whole = b"".join(spellings)
    limit = len(whole)
    for call in reversed(calls):
        text = _as_bytes(call.arguments.text)
        start = whole.rfind(text, 0, limit)
        if start < 0:
            continue
        limit = start
        for entry, spelling, end in zip(logprobs, spellings, ends, strict=True):
            # A token may reach beyond the arguments at either end, and only its part inside them counts.
            token_start = end - len(spelling)
            inside = whole[max(token_start, start) : min(end, start + len(text))]
            if inside:
                call.arguments.logprobs.append(TokenLogprob(inside, entry.logprob))


def _as_bytes(token: str | bytes) -> bytes:
    return token if isinstance(token, bytes) else token.encode("utf-8", "surrogatepass")
