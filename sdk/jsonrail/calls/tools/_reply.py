"""The reply to a request with tools: free text and calls, as one value that grows.

Its data is `{"calls": [{"name": ..., "arguments": ...}], "answer": ...}`, and events and evidence point into that.
A call is judged as soon as the next one begins, so that it can be handed out while the model writes the rest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jsonrail._compiling._output import CompiledTool, compile_output
from jsonrail._types._errors import InvalidOutput
from jsonrail._types._events import Event, Repair, Restart, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._outputs import Regex
from jsonrail._types._prompts import Message
from jsonrail._types._tools import Step
from jsonrail.backends._base import Delta, JsonSchema, Profile, TokenLogprob, ToolCallDelta
from jsonrail.calls._modes import Mode
from jsonrail.calls._quotes import QuotedPassages
from jsonrail.calls._reading import GuardedReply
from jsonrail.calls.tools._call import PendingCall, new_call_id
from jsonrail.calls.tools._history import call_entry
from jsonrail.calls.tools._tags import TagSplitter
from jsonrail_schema import Plan
from jsonrail_schema._for_sdk import abbreviate, describe_choices, dumps

if TYPE_CHECKING:
    from jsonrail._sources import Source
    from jsonrail._types._evidence import Evidence

#: A guard for any text still removes reasoning, and stops a runaway.
_ANY_TEXT = Regex(r"[\s\S]*")


class ToolsReply:
    """The `OutputReply` to a `Tools` output. `kept` are the valid calls of earlier attempts, which this reply adds to."""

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
        passages: QuotedPassages | None,
        kept: Sequence[PendingCall],
    ) -> None:
        self._backend, self._profile, self._mode = backend, profile, mode
        self._options, self._passages = options, passages
        self._splitter = None if mode.tools else TagSplitter(mode.compiled, options)
        any_text = Mode("prompt", compile_output(_ANY_TEXT))
        self._content = GuardedReply(backend, profile, any_text, replace(options, always_skip_reasoning=True), None)
        self._kept = tuple(kept)
        self._has_announced_kept = False
        #: The calls of the step, in order. `_by_index` also has this reply's answer, by the server's own numbering.
        self.calls = list(kept)
        self._by_index: dict[int, PendingCall] = {}
        self._answer: PendingCall | None = None
        self._finished_calls = len(kept)
        #: The call that failed the reply, if one did.
        self.rejected: PendingCall | None = None
        self.reasoning_state: list[Mapping[str, Any]] = []
        self.logprobs: list[TokenLogprob] = []
        self.value: Any = None
        self.characters = 0
        self.revision = 0

    @property
    def text(self) -> str:
        if self._splitter:
            return self._splitter.text
        calls = [f"{call.tool.sent_name}({call.arguments.text})" for call in self._by_index.values()]
        return "\n".join(filter(None, [self._content.text, *calls]))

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
        return tuple(repair for call in self._parts() for repair in call.placed(call.arguments.repairs))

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
        return self.calls[int(pointer.removeprefix("/calls/"))].as_tool_call()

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

    def gather_evidence(self, source: Source | None, other_samples: Sequence[Any]) -> dict[str, Evidence]:
        from jsonrail.calls.tools._evidence import evidence_of_calls

        return evidence_of_calls(self._parts(), list(self._by_index.values()), self.logprobs, source, other_samples)

    def feed(self, delta: Delta) -> Iterator[list[Event]]:
        self.logprobs += delta.logprobs
        self.reasoning_state += delta.reasoning_state
        yield from self._read(self._splitter.feed(delta) if self._splitter else delta)

    def finish(self) -> Iterator[list[Event]]:
        if self._splitter:
            yield from self._read(self._splitter.finish())
        for call in list(self._by_index.values()):
            yield from self._finish_call(call)
        list(self._content.finish())
        yield from self._conclude()

    def _read(self, delta: Delta) -> Iterator[list[Event]]:
        if not self._has_announced_kept:
            self._has_announced_kept = True
            yield self._done_events(self._kept)
        self.characters += len(delta.text) + sum(len(piece.arguments) for piece in delta.tool_calls)
        if delta.text or delta.tool_calls:
            self.revision += 1
        for events in self._content.feed(Delta(text=delta.text, reasoning=delta.reasoning)):
            if self._is_answering_in_text():
                yield [replace(event, pointer="/answer") for event in events]
        for piece in delta.tool_calls:
            if piece.index not in self._by_index:
                yield from self._begin_call(piece)
            call = self._by_index[piece.index]
            self.rejected = call
            yield from call.feed(piece.arguments)
            self.rejected = None

    def _is_answering_in_text(self) -> bool:
        return self._mode.compiled.output.answer is str and not self.calls

    def _begin_call(self, piece: ToolCallDelta) -> Iterator[list[Event]]:
        for earlier in list(self._by_index.values()):
            if earlier.arguments.complete:
                yield from self._finish_call(earlier)
        tool, plan = self._tool_named(piece.name)
        if tool.is_answer and self._answer:
            raise InvalidOutput("The reply has two answers.", keyword="ambiguous", hint="Ask again.")
        if not (tool.is_answer or self.calls) and self.snapshot() is not None:
            yield [Restart("What came before the first call was not the answer.", "/answer")]

        # Some servers give no ids, and some give every call the same one.
        is_usable = piece.id and all(call.id != piece.id for call in [*self.calls, *self._by_index.values()])
        call_id = piece.id if piece.id and is_usable else new_call_id()
        is_enforced = self._mode.name in ("full", "grammar")
        constraint = JsonSchema(plan.schema) if plan and is_enforced else None
        arguments = self._guarded(Mode(self._mode.name, tool.arguments, constraint, plan))
        if tool.is_answer:
            self._by_index[piece.index] = self._answer = PendingCall(call_id, tool, "/answer", arguments)
            return
        pointer = f"/calls/{len(self.calls)}"
        self._by_index[piece.index] = call = PendingCall(call_id, tool, f"{pointer}/arguments", arguments)
        self.calls.append(call)
        yield [ValueDone(f"{pointer}/name", tool.name)]

    def _tool_named(self, name: str | None) -> tuple[CompiledTool, Plan | None]:
        tools = self._mode.compiled.tools
        for index, tool in enumerate(tools):
            if name == tool.sent_name:
                return tool, self._mode.plan[index] if isinstance(self._mode.plan, tuple) else None
        names = describe_choices([tool.sent_name for tool in tools])
        raise InvalidOutput(
            f"There is no tool {abbreviate(name)}. A call's name must be {names}.",
            keyword="tool",
            hint="Describe the tools more clearly.",
        )

    def _finish_call(self, call: PendingCall) -> Iterator[list[Event]]:
        if call.is_valid:
            return
        self.rejected = call
        yield from call.finish()
        self.rejected = None
        self.revision += 1
        if self._repeats_a_kept_call(call):
            self.calls.remove(call)
            yield [
                Restart("The model repeated a call that had been accepted.", call.pointer.removesuffix("/arguments"))
            ]
        # Calls are handed out in order, even if a server finishes a later one first.
        ready: list[PendingCall] = []
        for waiting in self.calls[self._finished_calls :]:
            if not waiting.is_valid:
                break
            ready.append(waiting)
        self._finished_calls += len(ready)
        yield self._done_events(ready)

    def _repeats_a_kept_call(self, call: PendingCall) -> bool:
        return any(call.as_data(exact=True) == kept.as_data(exact=True) for kept in self._kept)

    def _done_events(self, calls: Sequence[PendingCall]) -> list[Event]:
        events: list[Event] = []
        for call in calls:
            pointer = f"/calls/{self.calls.index(call)}"
            call.pointer = f"{pointer}/arguments"
            events.append(ValueDone(pointer, call.as_data()))
        return events

    def _conclude(self) -> Iterator[list[Event]]:
        """Make the value. An answer beside calls is dropped, since the model has not yet seen their results."""
        answer_tools = [tool for tool in self._mode.compiled.tools if tool.is_answer]
        if answer_tools and not (self.calls or self._answer) and self.content:
            # The server did not force a call, and the model has answered in its text.
            arguments = self._guarded(Mode("prompt", answer_tools[0].arguments))
            self._answer = PendingCall(new_call_id(), answer_tools[0], "/answer", arguments)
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
            raise InvalidOutput("The reply calls none of the tools.", keyword="tool", hint="Ask again.")
        self.revision += 1
        yield [ValueDone("", self.snapshot())]

    def _parts(self) -> list[PendingCall]:
        if self.calls or self._answer is None:
            return self.calls
        return [self._answer]

    def _guarded(self, mode: Mode) -> GuardedReply:
        # Many servers take tools without enforcing them, so invalid arguments prove nothing against the server.
        return GuardedReply(self._backend, self._profile, mode, self._options, self._passages, blames=False)
