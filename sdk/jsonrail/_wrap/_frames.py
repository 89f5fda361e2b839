"""The protocols' readers, made to keep the frames that they read.

The program gets the server's own frames, since they hold far more than a `Delta` does. So the frames ride along in the
delta by which the attempt loop runs its clocks.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jsonrail._types._result import Finish
from jsonrail._wrap._http import http
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._base import Delta, ToolCallDelta
from jsonrail.backends._protocols import ChatReader, Fields, ReplyReader, ResponsesReader, finish_of

#: How the names of the events for a message's text, and for a call's arguments, begin.
TEXT = "response.output_text"
ARGUMENTS = "response.function_call_arguments"
#: An event of our own, which stands for all those of one function call until that has been judged.
CALL_BEGINS = "jsonrail.call"


@dataclass(slots=True, kw_only=True)
class DeltaWithFrames(Delta):
    """A delta, and what it was read from."""

    reader: FrameReader
    frames: Sequence[Fields]
    #: Each of `tool_calls` that is a piece of a function's call, with its choice.
    function_pieces: Sequence[tuple[int, ToolCallDelta]]


class FrameReader(ReplyReader):
    """Reads one `response` to the program's request."""

    def __init__(self, request: ProgramRequest, response: http.Response, **options: Any) -> None:
        super().__init__(**options)
        self.response = response
        self._request = request
        self._frames: list[Fields] = []
        if self._request.checked:
            self.gather_state("wrap")

    @abstractmethod
    def _ending(self, delta: Delta) -> Finish | None:
        """How the reply has ended, if it has. Prose may end for any reason, as it would unwrapped."""

    @abstractmethod
    def _function_pieces(self, delta: Delta) -> list[tuple[int, ToolCallDelta]]: ...

    def feed(self, data: bytes) -> DeltaWithFrames:
        delta = super().feed(data)
        frames, self._frames = self._frames, []
        return DeltaWithFrames(
            text=delta.text + delta.refusal,  # To the program, a refusal is an answer like any other.
            reasoning=delta.reasoning,
            reasoning_state=delta.reasoning_state,
            tool_calls=delta.tool_calls,
            usage=delta.usage,
            busy=delta.busy,
            model=delta.model,
            finish="stop" if self.done and self._request.passes_through else self._ending(delta),
            reader=self,
            frames=frames,
            function_pieces=self._function_pieces(delta) if delta.tool_calls else (),
        )


@dataclass
class ChoiceState:
    """What is known of one choice of a completion."""

    calls_tools: bool = False
    refuses: bool = False
    #: The server did not stream it, so nothing of it can be missing.
    came_whole: bool = False
    has_finish_reason: bool = False
    finish: Finish | None = None


class ChunkReader(FrameReader, ChatReader):
    """It also notes how each choice ends."""

    reads_every_choice = True

    def __init__(self, request: ProgramRequest, response: http.Response) -> None:
        super().__init__(request, response)
        self.choices: defaultdict[int, ChoiceState] = defaultdict(ChoiceState)
        #: The fields of each call that has pieces in `tool_calls`, by its choice and its number.
        self.call_fields: dict[tuple[int, int], Fields] = {}
        self._pieces: list[tuple[int, ToolCallDelta]] = []

    def read(self, frame: Fields) -> None:
        for choice in frame.get("choices") or ():
            choice["index"] = choice.get("index") or 0  # The package needs it, and some servers leave it out.
            state = self.choices[choice["index"]]
            message = choice.get("delta") or choice.get("message") or {}
            if message.get("refusal"):
                state.refuses = True
            if message.get("tool_calls") or any((message.get("function_call") or {}).values()):
                state.calls_tools = True
            if frame.get("object") == "chat.completion" and choice.get("message") and not self._streamed:
                state.came_whole = True
        super().read(frame)
        self._frames.append(frame)
        for choice in frame.get("choices") or ():
            for piece in choice["delta"].get("tool_calls") or ():
                fields = self.call_fields.setdefault((choice["index"], piece["index"]), {})
                for key, value in piece.items():
                    fields[key] = fields.get(key) or value

    def add_call_piece(self, choice_index: int, piece: ToolCallDelta) -> None:
        super().add_call_piece(choice_index, piece)
        self._pieces.append((choice_index, piece))

    def is_function(self, choice: int, number: int) -> bool:
        fields = self.call_fields.get((choice, number))
        return fields is not None and not fields.get("custom") and fields.get("type") in ("function", "", None)

    def choice_finished(self, index: int, reason: str) -> None:
        choice = self.choices[index]
        choice.has_finish_reason = True
        choice.finish = finish_of(reason) if self.needs_json(choice) else "stop"

    def needs_json(self, choice: ChoiceState) -> bool:
        return self._request.checked and (choice.calls_tools or (self._request.wants_json and not choice.refuses))

    def _function_pieces(self, delta: Delta) -> list[tuple[int, ToolCallDelta]]:
        pieces, self._pieces = self._pieces, []
        return [(choice, piece) for choice, piece in pieces if self.is_function(choice, piece.index)]

    def _ending(self, delta: Delta) -> Finish | None:
        if self.ended_by_server and not self._request.checked:
            return "stop"
        choices = self.choices.values()
        all_finished = len(choices) >= self._request.choices and all(choice.has_finish_reason for choice in choices)
        # A server may ignore `n`, so the end of the stream also counts.
        if not choices or not (all_finished or self.done):
            return None
        finishes = [choice.finish for choice in choices]
        if bad := next((finish for finish in finishes if finish not in ("stop", None)), None):
            return bad
        # Some servers give no finish reason. Prose needs none, whether or not tools were offered.
        is_prose = self.ended_by_server and not any(map(self.needs_json, choices))
        return "stop" if None not in finishes or is_prose or all(choice.came_whole for choice in choices) else None


class EventReader(FrameReader, ResponsesReader):
    """In a checked reply, it keeps one `CALL_BEGINS` in place of a function call's events."""

    def __init__(self, request: ProgramRequest, response: http.Response) -> None:
        super().__init__(request, response, constrained=request.wants_json)
        #: The items of reasoning that come before each call, by its number.
        self.reasoning_before: defaultdict[int, list[Fields]] = defaultdict(list)
        self._namespaced: set[int] = set()

    def error_in(self, frame: Fields) -> Fields | None:
        if self._request.passes_through and not frame.get("error"):
            return None  # The package raises only for an event that has this field.
        return super().error_in(frame)

    def read(self, frame: Fields) -> None:
        known = len(self.calls)
        if frame.get("object") == "response":
            # The server does not stream. Its response is all that will come, whatever it calls the status.
            status = "incomplete" if frame.get("status") == "incomplete" else "completed"
            super().read({**frame, "status": status})
            self._frames.append({"type": "response.created", "response": {**frame, "output": []}})
            frame = {"type": f"response.{status}", "response": frame}
        else:
            super().read(frame)
        kind, item, index = frame.get("type") or "", frame.get("item") or {}, frame.get("output_index", 0)
        if kind == "response.output_item.done" and item.get("type") == "reasoning":
            self.reasoning_before[known].append(item)
        elif self.done:
            self._note_listed_reasoning(frame["response"].get("output") or [], known)
        if item.get("namespace"):
            self._namespaced.add(index)
        is_about_a_call = is_function_call(item) or (kind.startswith(ARGUMENTS) and index not in self._namespaced)
        if self._request.checked:
            begun = [call for call in self.calls[known:] if is_function_call(call.item)]
            self._frames += [{"type": CALL_BEGINS, "number": call.number} for call in begun]
        if not (self._request.checked and is_about_a_call):
            self._frames.append(frame)

    def _note_listed_reasoning(self, output: list[Fields], first_new: int) -> None:
        since = 0
        for index, call in sorted(self.listed_calls.items()):
            if call.number >= first_new:
                self.reasoning_before[call.number] = [
                    item for item in output[since:index] if item["type"] == "reasoning"
                ]
            since = index

    def _function_pieces(self, delta: Delta) -> list[tuple[int, ToolCallDelta]]:
        return [(0, piece) for piece in delta.tool_calls if is_function_call(self.calls[piece.index].item)]

    def _ending(self, delta: Delta) -> Finish | None:
        needs_json = self._request.wants_json or (self._request.checked and self.calls)
        return "stop" if delta.finish and not needs_json else delta.finish


def is_function_call(item: Fields) -> bool:
    """A namespaced tool is not among the request's functions."""
    return item.get("type") == "function_call" and not item.get("namespace")


def reader_for(request: ProgramRequest, response: http.Response) -> FrameReader:
    return ChunkReader(request, response) if request.api == "chat" else EventReader(request, response)
