"""The reply to a request with tools: free text and calls, as one value that grows.

Its data is `{"calls": [{"name": ..., "arguments": ...}], "answer": ...}`, and events and evidence point into that.

Each call's arguments go through a guard of their own, and the text beside them through another. A call is judged as
soon as the next one begins, so that it can be handed out while the model writes the rest. For example:

    "I'll look."                 may be the answer, and is streamed at /answer
    get_order begins             a `Restart` takes back /answer; /calls/0/name is done
    {"number": 7}                is streamed at /calls/0/arguments
    Refund begins                get_order is validated, and /calls/0 is done
    the server ends the reply    Refund is validated, and the calls become a `Step`
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from jsonrail._calls._answer import Written
from jsonrail._calls._modes import Mode
from jsonrail._calls.judging._cut_strings import CutStringDetector
from jsonrail._calls.judging._guarded_reply import GuardedReply
from jsonrail._calls.tools._call import PendingCall, claim_call_id, new_call_id
from jsonrail._calls.tools._history import call_entry
from jsonrail._calls.tools._tags import TagSplitter
from jsonrail._guard._errors import runaway
from jsonrail._outputs._output import CompiledTool, compile_output
from jsonrail._types._errors import InvalidOutput, NoToolCalled
from jsonrail._types._events import Event, Repair, Restart, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._outputs import Regex
from jsonrail._types._prompts import Message
from jsonrail._types._tools import Step
from jsonrail.backends._base import Delta, JsonSchema, Profile, TokenLogprob, ToolCallDelta
from jsonrail_schema import Plan
from jsonrail_schema._for_sdk import abbreviate, describe_choices, dumps

#: A guard for any text still removes reasoning, and stops a runaway.
ANY_TEXT = Regex(r"[\s\S]*")
#: A model may well make one call ten times, as for ten equal lines of a receipt. More than this is a loop.
_MOST_EQUAL_CALLS = 24


class ToolsReply:
    """The `OutputReply` to a `Tools` output.

    It adds to the `kept` calls, which are the valid ones of earlier attempts. No new call gets one of the `taken_ids`.
    """

    # More calls may always follow, so only the server can say that the reply is over.
    complete = False
    settled = False
    tentative = False
    behind = False

    def __init__(
        self,
        backend: str,
        profile: Profile,
        mode: Mode,
        options: GuardOptions,
        passages: CutStringDetector | None,
        kept: Sequence[PendingCall],
        taken_ids: Iterable[str],
    ) -> None:
        self._backend = backend
        self._profile = profile
        self._mode = mode
        self._options = options
        self._passages = passages
        self._taken_ids = set(taken_ids)
        self._splitter = None if mode.tools else TagSplitter(mode.compiled, options)
        any_text = Mode("prompt", compile_output(ANY_TEXT))
        self._content = GuardedReply(backend, profile, any_text, replace(options, always_skip_reasoning=True), None)
        self._kept = tuple(kept)
        #: The calls of the step, in order, and how many of them have had their `ValueDone`.
        self.calls = list(kept)
        self._announced = 0
        #: The call that gives a typed answer.
        self._answer: PendingCall | None = None
        #: All that this reply has called, by the server's own numbering.
        self._written: dict[int, PendingCall] = {}
        self._times_written: Counter[str] = Counter()
        self.reasoning_state: list[Mapping[str, Any]] = []
        self.logprobs: list[TokenLogprob] = []
        self.value: Any = None
        self.characters = 0
        self.revision = 0

    @property
    def text(self) -> str:
        if self._splitter:
            return self._splitter.text
        calls = [_as_text(call) for call in self._written.values()]
        return "\n".join(filter(None, [self._content.text, *calls]))

    @property
    def content(self) -> str:
        """The text beside the calls, without reasoning."""
        return str(self._content.snapshot() or "").strip()

    @property
    def rejected(self) -> list[PendingCall]:
        """The call that failed the reply, if one did."""
        return [call for call in self._written.values() if call.is_rejected]

    @property
    def reasoning(self) -> str:
        return self._content.reasoning

    @property
    def thinking(self) -> bool:
        return self._content.thinking

    @property
    def repairs(self) -> tuple[Repair, ...]:
        return tuple(repair.inside(call.pointer) for call in self._parts() for repair in call.arguments.repairs)

    @property
    def data(self) -> Any:
        return self.snapshot(exact=True)

    def snapshot(self, *, exact: bool = False) -> Any:
        answer = None
        if self._answer and not self.calls:
            answer = self._answer.arguments.snapshot(exact=exact)
        elif self._is_answering_in_text():
            answer = self.content or None
        if answer is None and not self.calls and self.value is None:
            return None
        return {"calls": [call.as_data(exact=exact) for call in self.calls], "answer": answer}

    def item(self, pointer: str, value: Any) -> Any:
        call = self.calls[int(pointer.removeprefix("/calls/"))]
        call.is_handed_out = True
        return call.as_tool_call()

    def message(self) -> Message:
        """Return the reply as an assistant message, with the caller's own names and shapes."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content or None}
        if self.calls:
            message["tool_calls"] = [call_entry(call.id, call.tool.name, call.arguments.data) for call in self.calls]
        elif self._answer:
            message["content"] = dumps(self._answer.arguments.data)
        if self.reasoning_state:
            message["reasoning_state"] = self.reasoning_state
        return message

    def written(self) -> Sequence[Written]:
        _share_out_tokens(self.logprobs, list(self._written.values()))
        return [
            replace(arguments, pointer=call.pointer, tool=call.tool.name)
            for call in self._parts()
            for arguments in call.arguments.written()
        ]

    def feed(self, delta: Delta) -> Iterator[list[Event]]:
        self.logprobs += delta.logprobs
        self.reasoning_state += delta.reasoning_state
        if self._splitter is None:
            yield from self._read(delta)
            return
        for part in self._splitter.feed(delta):
            yield from self._read(part)

    def finish(self) -> Iterator[list[Event]]:
        if self._splitter:
            yield from self._read(self._splitter.finish())
        for call in self._written.values():
            yield from self._finish_call(call)
        for _ in self._content.finish():
            pass  # The text's last event comes with the step, and only if the text is the answer.
        yield from self._conclude()

    def _read(self, delta: Delta) -> Iterator[list[Event]]:
        if self._announced < len(self._kept):
            yield self._announce_valid_calls()
        if delta.text or delta.tool_calls:
            self.revision += 1
        self.characters += delta.answer_length
        if self.characters > self._options.limits.size:
            raise runaway("size", self._options.limits.size, None)

        for events in self._content.feed(Delta(text=delta.text, reasoning=delta.reasoning)):
            if self._is_answering_in_text():
                yield [replace(event, pointer="/answer") for event in events]
        for piece in delta.tool_calls:
            if piece.index not in self._written:
                yield from self._begin_call(piece)
            repairs = delta.repairs if piece is delta.tool_calls[-1] else ()
            yield from self._written[piece.index].feed(piece.arguments, repairs)

    def _is_answering_in_text(self) -> bool:
        return self._mode.compiled.output.answer is str and not self.calls

    def _begin_call(self, piece: ToolCallDelta) -> Iterator[list[Event]]:
        for earlier in self._written.values():
            if not earlier.is_valid and earlier.arguments.complete:
                yield from self._finish_call(earlier)
        call = self._new_call(piece)
        if call.tool.is_answer:
            if self._answer:
                raise InvalidOutput("The reply has two answers.", keyword="ambiguous", hint="Ask again.")
            self._written[piece.index] = self._answer = call
            return

        if not self.calls and self.snapshot() is not None:
            yield [Restart("What came before the first call was not the answer.", "/answer")]
        call.move_to(len(self.calls))
        self.calls.append(call)
        self._written[piece.index] = call
        yield [ValueDone(f"{call.call_pointer}/name", call.tool.name)]

    def _new_call(self, piece: ToolCallDelta) -> PendingCall:
        tool, plan = self._tool_named(piece.name)
        call_id = claim_call_id(piece.id, self._taken_ids)
        is_enforced = self._mode.name in ("full", "grammar")
        constraint = JsonSchema(plan.schema) if plan and is_enforced else None
        return PendingCall(call_id, tool, self._guarded(Mode(self._mode.name, tool.arguments, constraint, plan)))

    def _tool_named(self, name: str | None) -> tuple[CompiledTool, Plan | None]:
        tools = self._mode.compiled.tools
        for index, tool in enumerate(tools):
            if name == tool.sent_name:
                plan = self._mode.plan[index] if isinstance(self._mode.plan, tuple) else None
                return tool, plan
        names = describe_choices([tool.sent_name for tool in tools])
        raise InvalidOutput(
            f"There is no tool {abbreviate(name)}. A call's name must be {names}.",
            keyword="tool",
            hint="Describe the tools more clearly.",
        )

    def _finish_call(self, call: PendingCall) -> Iterator[list[Event]]:
        if call.is_valid:
            return
        yield from call.finish()
        self.revision += 1
        self._stop_a_loop(call)
        if any(call.as_data(exact=True) == kept.as_data(exact=True) for kept in self._kept):
            self.calls.remove(call)
            yield [Restart("The model repeated a call that had been accepted.", call.call_pointer)]
        yield self._announce_valid_calls()

    def _stop_a_loop(self, call: PendingCall) -> None:
        """Each guard sees only its own call, so none of them can notice that one call comes over and over."""
        text = _as_text(call)
        self._times_written[text] += 1
        times, limit = self._times_written[text], self._options.limits.repetition
        if times > _MOST_EQUAL_CALLS and times * len(text) > limit:
            raise runaway("repetition", limit, None)

    def _announce_valid_calls(self) -> list[Event]:
        """Return a `ValueDone` for each call that is due one. They go in order, even if a later one finished first."""
        events: list[Event] = []
        while self._announced < len(self.calls) and self.calls[self._announced].is_valid:
            call = self.calls[self._announced]
            call.move_to(self._announced)
            events.append(ValueDone(call.call_pointer, call.as_data()))
            self._announced += 1
        return events

    def _conclude(self) -> Iterator[list[Event]]:
        """Make the value. An answer beside calls is dropped, since the model has not yet seen their results."""
        answer_tools = [tool for tool in self._mode.compiled.tools if tool.is_answer]
        if answer_tools and not (self.calls or self._answer) and self.content:
            # The server did not force a call, and the model has answered in its text.
            arguments = self._guarded(Mode("prompt", answer_tools[0].arguments))
            self._answer = PendingCall(new_call_id(), answer_tools[0], arguments)
            yield from self._answer.feed(self.content)
            yield from self._answer.finish()

        if self.calls:
            self.value = Step(tuple(call.as_tool_call() for call in self.calls), None)
        elif self._answer:
            self.value = Step((), self._answer.arguments.value)
        elif self._is_answering_in_text() and self.content:
            self.value = Step((), self.content)
            yield [ValueDone("/answer", self.content)]
        else:
            raise NoToolCalled("The reply calls none of the tools.", keyword="no_call", hint="Ask again.")
        self.revision += 1
        yield [ValueDone("", self.snapshot())]

    def _parts(self) -> list[PendingCall]:
        """Return the calls that make up the value."""
        if self.calls or self._answer is None:
            return self.calls
        return [self._answer]

    def _guarded(self, mode: Mode) -> GuardedReply:
        # Many servers take tools without enforcing them, so invalid arguments prove nothing against the server.
        return GuardedReply(self._backend, self._profile, mode, self._options, self._passages, blames=False)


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


def _as_text(call: PendingCall) -> str:
    return f"{call.tool.sent_name}({call.arguments.text})"
