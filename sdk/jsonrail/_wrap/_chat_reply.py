"""Passes the chunks of a chat completion on to the program, with their documents checked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar, cast

from jsonrail._calls.tools._retry import RetryHistory
from jsonrail._wrap._completion import join_chunks
from jsonrail._wrap._document import DocumentOpener, ProgramCall
from jsonrail._wrap._frames import ChunkReader
from jsonrail._wrap._reply import StreamTranscript, WrappedReply, restore_class
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._protocols import Fields, content_text, without

T = TypeVar("T")

_UNCHECKED_OUTPUT = ("refusal", "reasoning", "reasoning_content", "function_call")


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
    reader: ChunkReader

    def __init__(
        self, request: ProgramRequest, opener: DocumentOpener | None, transcript: ChatTranscript, history: RetryHistory
    ) -> None:
        super().__init__(request, opener, transcript, history)
        #: The fields that every chunk repeats, for the chunks that are made here.
        self._header: Fields = {}
        self._usage: Fields | None = None
        #: The pieces of the tool calls that are not functions', by their choice and their number.
        self._other_pieces: defaultdict[tuple[int, int], list[Fields]] = defaultdict(list)
        self._finish_chunks: dict[int, Fields] = {}
        self._last_chunks: list[Fields] = []

    def whole(self, frames: list[Fields]) -> Fields:
        return join_chunks(frames)

    def cut_completion(self) -> Fields:
        return {**self._header, **super().cut_completion(), "usage": self._usage}

    @property
    def reasoning_state(self) -> list[Any]:
        # What belongs to single calls goes back with those calls.
        unfinished = [self.reader.unfinished_state()] if self._calls else []
        blocks = [without(data, "of_calls") for data in (*self._state, *unfinished)]
        return [data for data in blocks if data]

    def with_classes_restored(self, parsed: T) -> T:
        for choice in cast(Any, parsed).choices:
            if document := self._contents.get((choice.index, 0)):
                restore_class(choice.message, "parsed", document)
                choice.message.content = document.withheld or choice.message.content
            for entry, call in zip(choice.message.tool_calls or (), self._calls_to_give(choice.index), strict=False):
                restore_class(entry.function, "parsed_arguments", call)
        return parsed

    def restore_class_in_event(self, event: Any, frame: Any) -> None:
        if event.type == "content.done":
            restore_class(event, "parsed", self._contents.get((frame.choices[0].index, 0)))
        elif event.type == "tool_calls.function.arguments.done":
            restore_class(event, "parsed_arguments", self._calls_to_give(frame.choices[0].index)[event.index])

    @property
    def complete(self) -> bool:
        """Calls need no finish reason either, if the server has ended the stream and each of them is whole."""
        if not (self._calls and self.reader.ended_by_server) or self._finish_chunks:
            return super().complete
        return all(reader.is_whole for reader in self._calls.values())

    def _describe(self, call: ProgramCall, choice: int, number: int) -> None:
        call.fields = self.reader.call_fields[choice, number]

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
                    if not self.reader.is_function(index, piece["index"]):
                        self._other_pieces[index, piece["index"]].append(piece)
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

    def _add_ending(self) -> None:
        indexes = sorted(self.reader.choices) or [0]
        for index in indexes:
            self._held += self._last_content(index)
            self._held += self._tool_calls(index)
        self._held += map(self._finish_chunk, indexes)
        self._held += self._last_chunks

    def _last_content(self, index: int) -> Iterator[Fields]:
        choice = self.reader.choices[index]
        has_other_answer = bool(choice.calls_tools or choice.refuses or self._kept)
        # A reply without any content has to fail too.
        document = self._contents.get((index, 0)) if has_other_answer else self._content_document((index, 0))
        if document:
            yield self._chunk(index, {"content": self._close(document, beside_calls=has_other_answer)})

    def _tool_calls(self, index: int) -> Iterator[Fields]:
        """Each function call as OpenAI streams it, with its name and then its arguments. Other calls follow."""
        calls = self._calls_to_give(index)
        for number, call in enumerate(calls):
            call_id = call.fields.get("id") if call.id == call.given_id else call.id
            opening = {**call.fields, "index": number, "id": call_id, "function": {"name": call.name, "arguments": ""}}
            yield self._chunk(index, {"tool_calls": [opening]})
            yield self._chunk(index, {"tool_calls": [{"index": number, "function": {"arguments": call.for_program}}]})
        others = [pieces for (choice_index, _), pieces in self._other_pieces.items() if choice_index == index]
        for number, pieces in enumerate(others, len(calls)):
            for piece in pieces:
                yield self._chunk(index, {"tool_calls": [{**piece, "index": number}]})

    def _finish_chunk(self, index: int) -> Fields:
        """The server's finish reason, unless the program gets calls or a whole document that it does not show."""
        choice = self.reader.choices[index]
        chunk = self._finish_chunks.get(index) or self._chunk(index, {})
        said_stop = choice.finish == "stop" and index in self._finish_chunks
        if choice.calls_tools:
            return chunk
        if self._kept:
            chunk["choices"][0]["finish_reason"] = "tool_calls"
        elif self.reader.needs_json(choice) and self._ended_well and not said_stop:
            chunk["choices"][0]["finish_reason"] = "stop"
        return chunk

    def _chunk(self, index: int, delta: Fields) -> Fields:
        """A chunk of our own."""
        return {**self._header, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
