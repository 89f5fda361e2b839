"""Passes the chunks of a chat completion on to the program, with their documents checked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jsonrail._wrap._channel import Channel
from jsonrail._wrap._completion import join_chunks
from jsonrail._wrap._reply import OpenChannel, Place, WrappedReply
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._base import Delta, Finish
from jsonrail.backends.protocols import ChatReader, Fields, ReplyReader, content_text, finish_of, without

_UNCHECKED_OUTPUT = ("refusal", "reasoning", "reasoning_content", "function_call")


@dataclass
class _Choice:
    """What is known of one choice of a completion."""

    calls_tools: bool = False
    refuses: bool = False
    has_finish_reason: bool = False
    finish: Finish | None = None


class _ChunkReader(ChatReader):
    """Keeps the chunks that it reads, and notes how each choice ends."""

    reads_every_choice = True

    def __init__(self, request: ProgramRequest, chunks: list[Fields]) -> None:
        super().__init__()
        self.choices: defaultdict[int, _Choice] = defaultdict(_Choice)
        self._checked = request.checked
        self._wants_json = request.wants_json
        self._chunks = chunks

    def read(self, frame: Fields) -> None:
        for choice in frame.get("choices") or ():
            choice["index"] = choice.get("index") or 0  # The package needs it, and some servers leave it out.
            state, said = self.choices[choice["index"]], choice.get("delta") or choice.get("message") or {}
            if said.get("refusal"):
                state.refuses = True
            if said.get("tool_calls") or said.get("function_call"):
                state.calls_tools = True
        super().read(frame)
        self._chunks.append(frame)

    def choice_finished(self, index: int, reason: str) -> None:
        choice = self.choices[index]
        choice.has_finish_reason = True
        choice.finish = finish_of(reason) if self.owes_json(choice) else "stop"

    def owes_json(self, choice: _Choice) -> bool:
        return self._checked and (choice.calls_tools or (self._wants_json and not choice.refuses))

    def verdict(self) -> Finish | None:
        """How the completion ends if no more choices come: as its first choice that ends badly, or else well."""
        finishes = [choice.finish for choice in self.choices.values()]
        for finish in finishes:
            if finish not in ("stop", None):
                return finish
        return "stop" if finishes and None not in finishes else None


class ChatReply(WrappedReply):
    """The finish reasons, and the chunks after them, wait until every document has been validated."""

    trailer = b"data: [DONE]\n\n"

    def __init__(self, request: ProgramRequest, open_channel: OpenChannel) -> None:
        super().__init__(request, open_channel)
        self._reader = _ChunkReader(request, self._received)
        #: The fields that every chunk repeats, for the chunks that are made here.
        self._header: Fields = {}
        self._usage: Fields | None = None
        self._started_calls: set[Place] = set()
        self._finish_chunks: dict[int, Fields] = {}
        self._last_chunks: list[Fields] = []

    def new_reader(self) -> ReplyReader:
        self._reader = _ChunkReader(self._request, self._received)
        return self._reader

    def whole(self, frames: list[Fields]) -> Fields:
        return join_chunks(frames)

    def cut_completion(self) -> Fields:
        return {**self._header, **super().cut_completion(), "usage": self._usage}

    def _parsed_values(self, parsed: Any) -> Iterator[tuple[Place, Any, str]]:
        for choice in parsed.choices:
            yield (choice.index, None), choice.message, "parsed"
            for number, call in enumerate(choice.message.tool_calls or ()):
                yield (choice.index, number), getattr(call, "function", None), "parsed_arguments"

    def _finish(self, delta: Delta, reader: ReplyReader) -> Finish | None:
        if reader.ended_by_server and not self._checked:
            return "stop"
        choices = self._reader.choices.values()
        all_finished = len(choices) >= self._request.choices and all(choice.has_finish_reason for choice in choices)
        # A server may ignore `n`, so the end of the stream also counts.
        return self._reader.verdict() if all_finished or reader.done else None

    def _rewrite(self, frame: Fields) -> Iterator[Fields]:
        self._usage = frame.get("usage") or self._usage
        if not frame.get("choices"):
            if frame.get("usage") or self._finish_chunks:
                self._last_chunks.append(frame)
            else:
                yield frame
            return
        self._header = without(frame, "choices", "usage")
        kept = []
        for choice in frame["choices"]:
            index, delta = choice["index"], choice["delta"]
            self._rewrite_content(index, delta)
            yield from self._rewrite_calls(index, delta)
            if choice.get("finish_reason"):
                self._finish_chunks[index] = {**frame, "choices": [{**choice, "delta": {}, "logprobs": None}]}
                choice["finish_reason"] = None
                frame = without(frame, "usage")  # It goes out with the finish reason.
            if any(delta.values()) or choice.get("logprobs") or choice.get("content_filter_results"):
                kept.append(choice)
        if kept:
            yield {**frame, "choices": kept}

    def _rewrite_content(self, index: int, delta: Fields) -> None:
        if not self._has_output:
            self._has_output = any(delta.get(key) for key in _UNCHECKED_OUTPUT)
        if content := delta.get("content"):
            channel = self._channel((index, None))
            if channel and isinstance(content, list):
                content = content_text(content)
            delta["content"] = self._through(channel, content)

    def _rewrite_calls(self, index: int, delta: Fields) -> Iterator[Fields]:
        """Change the delta's tool calls in place, and yield the chunks that have to go before it."""
        for call in delta.get("tool_calls") or ():
            place, function = (index, call["index"]), call.get("function") or {}
            if place not in self._started_calls:
                self._started_calls.add(place)
                yield from self._close_earlier_documents(index, delta)
            if function.get("name") or function.get("arguments"):
                channel = self._channel(place, function.get("name") or "")
                function["arguments"] = self._through(channel, function.get("arguments") or "")

    def _close_earlier_documents(self, index: int, delta: Fields) -> Iterator[Fields]:
        """A call starts in this delta. The package then parses the documents before it, so they have to be whole."""
        for call_number, channel in self._unclosed(index):
            if call_number is not None and not channel.reading.complete:
                continue  # The server interleaves its calls.
            rest = self._close_in_choice(index, channel)
            if not _append_in_place(delta, call_number, rest):
                yield self._chunk(index, call_number, rest)

    def _ending(self) -> Iterator[Fields]:
        for index in sorted(self._reader.choices) or [0]:
            choice = self._reader.choices[index]
            if not (choice.calls_tools or choice.refuses):
                self._channel((index, None))  # A reply without any content has to fail too.
            for call_number, channel in self._unclosed(index):
                yield self._chunk(index, call_number, self._close_in_choice(index, channel))
            chunk = self._finish_chunks.get(index) or {**self._header, "choices": [{"index": index, "delta": {}}]}
            # The documents are whole and valid, even if whitespace then ran on to the limit.
            ended_well = choice.finish == "stop" and index in self._finish_chunks
            if self._reader.owes_json(choice) and not ended_well:
                chunk["choices"][0]["finish_reason"] = "stop"
            yield chunk
        yield from self._last_chunks

    def _unclosed(self, index: int) -> list[tuple[int | None, Channel]]:
        """The open documents of a choice, each with the number of its tool call, or `None` for the content."""
        return [
            (call_number, channel)
            for (choice_index, call_number), channel in self._channels.items()
            if choice_index == index and channel and not channel.closed
        ]

    def _close_in_choice(self, index: int, channel: Channel) -> str:
        choice = self._reader.choices[index]
        return self._close(channel, beside_calls=choice.calls_tools or choice.refuses)

    def _chunk(self, index: int, call_number: int | None, text: str) -> Fields:
        """A chunk of our own, with more text for a document."""
        delta: Fields = {"content": text}
        if call_number is not None:
            delta = {"tool_calls": [{"index": call_number, "function": {"arguments": text}}]}
        return {**self._header, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}


def _append_in_place(delta: Fields, call_number: int | None, text: str) -> bool:
    """If this delta already holds a piece of the document, add the text to that piece. Say whether it did."""
    if call_number is None:
        if not isinstance(delta.get("content"), str):
            return False
        delta["content"] += text
        return True
    for call in delta["tool_calls"]:
        if call["index"] == call_number and call.get("function"):
            call["function"]["arguments"] = (call["function"].get("arguments") or "") + text
            return True
    return False
