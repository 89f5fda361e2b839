"""Passes the chunks of a chat completion on to the program, with their documents checked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from jsonrail._types._result import Finish
from jsonrail._wrap._completion import join_chunks
from jsonrail._wrap._document import DocumentOpener
from jsonrail._wrap._reply import Place, StreamTranscript, WrappedReply, restore_class
from jsonrail._wrap._requests import ProgramRequest
from jsonrail._wrap._retries import FunctionCall
from jsonrail.backends._base import Delta
from jsonrail.backends._protocols import ChatReader, Fields, ReplyReader, content_text, finish_of, without

T = TypeVar("T")

_UNCHECKED_OUTPUT = ("refusal", "reasoning", "reasoning_content", "function_call")


@dataclass
class _ChoiceState:
    """What is known of one choice of a completion."""

    calls_tools: bool = False
    refuses: bool = False
    #: The server did not stream it, so nothing of it can be missing.
    came_whole: bool = False
    has_finish_reason: bool = False
    finish: Finish | None = None


class _ChunkReader(ChatReader):
    """Keeps the chunks that it reads, and notes how each choice ends."""

    reads_every_choice = True

    def __init__(self, request: ProgramRequest, chunks: list[Fields]) -> None:
        super().__init__()
        self.choices: defaultdict[int, _ChoiceState] = defaultdict(_ChoiceState)
        self._checked = request.checked
        self._wants_json = request.wants_json
        self._chunks = chunks
        if self._checked:
            self.gather_state("wrap")

    def unfinished_state(self) -> Fields:
        """The reasoning state of a reply that is stopped before its end."""
        return self._chat_state.data()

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
        self._chunks.append(frame)

    def choice_finished(self, index: int, reason: str) -> None:
        choice = self.choices[index]
        choice.has_finish_reason = True
        choice.finish = finish_of(reason) if self.needs_json(choice) else "stop"

    def needs_json(self, choice: _ChoiceState) -> bool:
        return self._checked and (choice.calls_tools or (self._wants_json and not choice.refuses))

    def verdict(self) -> Finish | None:
        """How the completion ends if no more choices come: as its first choice that ends badly, or else well."""
        finishes = [choice.finish for choice in self.choices.values()]
        for finish in finishes:
            if finish not in ("stop", None):
                return finish
        return "stop" if finishes and None not in finishes else None


class ChatTranscript(StreamTranscript):
    def __init__(self) -> None:
        self._header: Fields = {}
        self._choices: set[int] = set()
        self._has_content = False

    def record(self, frames: list[Fields]) -> None:
        for frame in frames:
            for choice in frame.get("choices") or ():
                self._header = self._header or without(frame, "choices", "usage")
                self._choices.add(choice["index"])
                self._has_content = self._has_content or bool(choice["delta"].get("content"))

    def continued_by(self, frames: list[Fields]) -> list[Fields]:
        """The role and the reasoning have been given, and so have the words that introduce the calls, if any were."""
        choices = [choice for frame in frames for choice in frame.get("choices") or ()]
        wanted = ["tool_calls", "function_call", "refusal"]
        if not (self._has_content and any(choice["delta"].get("tool_calls") for choice in choices)):
            wanted.append("content")
        for choice in choices:
            choice["delta"] = {key: value for key, value in choice["delta"].items() if key in wanted}
        same_id = {"id": self._header["id"]} if "id" in self._header else {}
        return [frame | same_id for frame in frames]

    def cut_off(self) -> list[Fields]:
        choices = [{"index": index, "delta": {}, "finish_reason": "length"} for index in sorted(self._choices)]
        return [{**self._header, "choices": choices}]


class ChatReply(WrappedReply[ChatTranscript]):
    """The function calls, the finish reasons and the chunks after them wait until every document has been validated."""

    trailer = b"data: [DONE]\n\n"

    def __init__(
        self,
        request: ProgramRequest,
        opener: DocumentOpener | None,
        transcript: ChatTranscript,
        kept: Sequence[FunctionCall],
    ) -> None:
        super().__init__(request, opener, transcript, kept)
        self._reader = _ChunkReader(request, self._received)
        #: The fields that every chunk repeats, for the chunks that are made here.
        self._header: Fields = {}
        self._usage: Fields | None = None
        #: The pieces of each tool call whose name has not come yet, or that is not a function's.
        self._other_pieces: defaultdict[Place, list[Fields]] = defaultdict(list)
        self._finish_chunks: dict[int, Fields] = {}
        self._last_chunks: list[Fields] = []

    def new_reader(self) -> ReplyReader:
        self._reader = _ChunkReader(self._request, self._received)
        return self._reader

    def whole(self, frames: list[Fields]) -> Fields:
        return join_chunks(frames)

    def cut_completion(self) -> Fields:
        return {**self._header, **super().cut_completion(), "usage": self._usage}

    @property
    def reasoning_state(self) -> list[Any]:
        # What belongs to single calls goes back with those calls.
        blocks = [without(data, "of_calls") for data in (*self._state, self._reader.unfinished_state())]
        return [data for data in blocks if data]

    def with_classes_restored(self, parsed: T) -> T:
        for choice in cast(Any, parsed).choices:
            restore_class(choice.message, "parsed", self._contents.get((choice.index, 0)))
            for entry, call in zip(choice.message.tool_calls or (), self._calls_to_give(choice.index), strict=False):
                restore_class(entry.function, "parsed_arguments", call.document)
        return parsed

    def restore_class_in_event(self, event: Any, frame: Any) -> None:
        if event.type == "content.done":
            restore_class(event, "parsed", self._contents.get((frame.choices[0].index, 0)))
        elif event.type == "tool_calls.function.arguments.done":
            restore_class(event, "parsed_arguments", self._calls_to_give(frame.choices[0].index)[event.index].document)

    @property
    def complete(self) -> bool:
        """Calls need no finish reason either, if the server has ended the stream and each of them is whole."""
        if not (self._calls and self._reader.ended_by_server) or self._finish_chunks:
            return super().complete
        return all(call.is_valid or (call.document and call.document.complete) for call in self._calls.values())

    def _choice_of(self, place: Place) -> int:
        return place[0]

    def _finish(self, delta: Delta, reader: ReplyReader) -> Finish | None:
        if reader.ended_by_server and not self._checked:
            return "stop"
        choices = self._reader.choices.values()
        all_finished = len(choices) >= self._request.choices and all(choice.has_finish_reason for choice in choices)
        # A server may ignore `n`, so the end of the stream also counts.
        if not (all_finished or reader.done):
            return None
        if verdict := self._reader.verdict():
            return verdict
        # Some servers give no finish reason. Prose needs none, whether or not tools were offered.
        is_prose = reader.ended_by_server and not any(map(self._reader.needs_json, choices))
        return "stop" if choices and (is_prose or all(choice.came_whole for choice in choices)) else None

    def _rewrite(self, frame: Fields) -> Iterator[Fields]:
        self._usage = frame.get("usage") or self._usage
        if not frame.get("choices"):
            if frame.get("usage") and self._request.hides_usage:
                return
            if frame.get("usage") or self._finish_chunks:
                self._last_chunks.append(frame)
            else:
                yield frame
            return
        self._header = without(frame, "choices", "usage")
        to_pass_on = []
        for choice in frame["choices"]:
            index, delta = choice["index"], choice["delta"]
            self._rewrite_content(index, delta)
            if delta.get("tool_calls"):
                for piece in delta.pop("tool_calls"):
                    self._take_piece((index, piece["index"]), piece)
            if choice.get("finish_reason"):
                self._finish_chunks[index] = {**frame, "choices": [{**choice, "delta": {}, "logprobs": None}]}
                choice["finish_reason"] = None
                frame = without(frame, "usage")  # It goes out with the finish reason.
            if any(delta.values()) or choice.get("logprobs") or choice.get("content_filter_results"):
                to_pass_on.append(choice)
        if to_pass_on:
            yield {**frame, "choices": to_pass_on}
        elif frame.get("usage") and self._finish_chunks:
            self._last_chunks.append(frame)  # OpenRouter's chunk of usage has an empty choice.

    def _rewrite_content(self, index: int, delta: Fields) -> None:
        if not self._has_output:
            self._has_output = any(delta.get(key) for key in _UNCHECKED_OUTPUT)
        if content := delta.get("content"):
            document = self._content_document((index, 0))
            if document and isinstance(content, list):
                content = content_text(content)
            delta["content"] = self._checked_text(document, content)

    def _take_piece(self, place: Place, piece: Fields) -> None:
        """Add a piece of a tool call to what is held of that call."""
        function = piece.get("function") or {}
        call = self._calls.get(place)
        if call is None and not function.get("name"):
            self._other_pieces[place].append(piece)
            return
        call = call or self._begin_call(place, piece.get("id"), function["name"], {})
        for each in [*self._other_pieces.pop(place, ()), piece]:
            call.id = call.id or each.get("id")
            call.fields |= {key: value for key, value in each.items() if value or key not in call.fields}
            call.feed((each.get("function") or {}).get("arguments") or "")

    def _add_ending(self) -> None:
        indexes = sorted(self._reader.choices) or [0]
        for index in indexes:
            self._held += self._last_content(index)
            self._held += self._tool_calls(index)
        self._held += map(self._finish_chunk, indexes)
        self._held += self._last_chunks

    def _last_content(self, index: int) -> Iterator[Fields]:
        choice = self._reader.choices[index]
        has_other_answer = bool(choice.calls_tools or choice.refuses or self._kept)
        # A reply without any content has to fail too.
        document = self._contents.get((index, 0)) if has_other_answer else self._content_document((index, 0))
        if document:
            yield self._chunk(index, {"content": self._close(document, beside_calls=has_other_answer)})

    def _tool_calls(self, index: int) -> Iterator[Fields]:
        """Each function call as OpenAI streams it, with its name and then its arguments. Other calls follow."""
        for (choice_index, _), call in self._calls.items():
            if choice_index == index and call.document:
                self._close(call.document)
        calls = self._calls_to_give(index)
        for number, call in enumerate(calls):
            opening = {**call.fields, "index": number, "id": call.id, "function": {"name": call.name, "arguments": ""}}
            yield self._chunk(index, {"tool_calls": [opening]})
            yield self._chunk(index, {"tool_calls": [{"index": number, "function": {"arguments": call.arguments}}]})
        others = [pieces for (choice_index, _), pieces in self._other_pieces.items() if choice_index == index]
        for number, pieces in enumerate(others, len(calls)):
            for piece in pieces:
                yield self._chunk(index, {"tool_calls": [{**piece, "index": number}]})

    def _finish_chunk(self, index: int) -> Fields:
        """The server's finish reason, unless the program gets calls or a whole document that it does not show."""
        choice = self._reader.choices[index]
        chunk = self._finish_chunks.get(index) or self._chunk(index, {})
        said_stop = choice.finish == "stop" and index in self._finish_chunks
        if choice.calls_tools:
            return chunk
        if self._kept:
            chunk["choices"][0]["finish_reason"] = "tool_calls"
        elif self._reader.needs_json(choice) and self._ended_well and not said_stop:
            chunk["choices"][0]["finish_reason"] = "stop"
        return chunk

    def _chunk(self, index: int, delta: Fields) -> Fields:
        """A chunk of our own."""
        return {**self._header, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
