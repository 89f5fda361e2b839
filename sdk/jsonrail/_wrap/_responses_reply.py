"""Passes the events of a response on to the program, with their documents checked.

The Responses API says everything several times: in deltas, in a `.done` event for the text, for its part and for its
item, and in the last event. All of them have to tell the same story, so each repetition gets the channel's text in
place of the model's. An event that repeats an unfinished document waits, with all that follow it, for the last event,
which may say that the reply was cut.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

from jsonrail._wrap._channel import Channel
from jsonrail._wrap._reply import OpenChannel, Place, WrappedReply
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._base import Delta, Finish
from jsonrail.backends.protocols import Fields, ReplyReader, ResponsesReader

_LAST_EVENTS = ("response.completed", "response.incomplete")
_TEXT, _ARGUMENTS = "response.output_text", "response.function_call_arguments"
_POSITION_FIELDS = ("item_id", "output_index", "content_index")


class _Repetition(NamedTuple):
    """A whole document inside an event. Its text is `holder[key]`."""

    holder: Fields
    key: str
    #: Has the `_POSITION_FIELDS` that say where the document is in the response.
    position: Fields


class _EventReader(ResponsesReader):
    """Keeps the events that it reads."""

    def __init__(self, request: ProgramRequest, events: list[Fields]) -> None:
        super().__init__()
        self._passes_through = request.passes_through
        self._events = events

    def error_in(self, frame: Fields) -> Fields | None:
        if self._passes_through and not frame.get("error"):
            return None  # The package raises only for an event that has this field.
        return super().error_in(frame)

    def read(self, frame: Fields) -> None:
        super().read(frame)
        if frame.get("object") == "response":  # The server does not stream.
            self._events.append({"type": "response.created", "response": {**frame, "output": []}})
            self._events.append({"type": f"response.{frame.get('status') or 'completed'}", "response": frame})
        else:
            self._events.append(frame)


class ResponsesReply(WrappedReply):
    def __init__(self, request: ProgramRequest, open_channel: OpenChannel) -> None:
        super().__init__(request, open_channel)
        self._owes_json = request.wants_json
        #: The response as the latest event gave it, and its output items by their index.
        self._response: Fields = {}
        self._items: dict[int, Fields] = {}
        self._waiting: deque[Fields] = deque()
        self._sequence_numbers = count()

    def new_reader(self) -> ReplyReader:
        return _EventReader(self._request, self._received)

    def whole(self, frames: list[Fields]) -> Fields:
        response: Fields = next(frame["response"] for frame in reversed(frames) if _is_last(frame))
        if response.get("output") is None:
            response["output"] = [frame["item"] for frame in frames if frame["type"] == "response.output_item.done"]
        return response

    def encode(self, frame: Fields) -> bytes:
        if self._checked:
            frame["sequence_number"] = next(self._sequence_numbers)
        name = " ".join(frame.get("type", "").split())  # A line break would start another field of the event.
        return b"event: %s\n%s" % (name.encode(), super().encode(frame))

    def _parsed_values(self, parsed: Any) -> Iterator[tuple[Place, Any, str]]:
        for index, item in enumerate(parsed.output):
            if item.type == "function_call":
                yield (index, 0), item, "parsed_arguments"
            elif item.type == "message":
                for content_index, part in enumerate(item.content):
                    yield (index, content_index), part, "parsed"

    def _finish(self, delta: Delta, reader: ReplyReader) -> Finish | None:
        if delta.tool_calls and self._checked:
            self._owes_json = True
        if delta.finish and not self._owes_json:
            return "stop"
        return delta.finish

    def _rewrite(self, frame: Fields) -> Iterator[Fields]:
        kind = frame.get("type")
        if isinstance(frame.get("response"), dict):
            self._response = frame["response"]
            self._restore_schemas(self._response)
        if kind == "response.output_item.added":
            self._items[frame["output_index"]] = frame.get("item") or {}
        if kind in (f"{_TEXT}.delta", f"{_ARGUMENTS}.delta"):
            frame["delta"] = self._through(self._channel_at(frame), frame.get("delta") or "")
            if not frame["delta"] and not frame.get("logprobs"):
                return
        elif frame.get("delta"):
            self._has_output = True
        self._waiting.append(frame)
        while self._waiting and not self._must_wait(self._waiting[0]):
            yield from self._release(self._waiting.popleft())

    def _restore_schemas(self, response: Fields) -> None:
        """A response echoes the request, and the program knows nothing of the rewritten schemas."""
        if self._request.wants_json:
            response["text"] = {**(response.get("text") or {}), "format": self._request.format}
        functions = {function["name"]: function for function in self._request.functions}
        for tool in response.get("tools") or ():
            if tool.get("type") == "function":
                tool |= functions.get(tool.get("name"), {})

    def _ending(self) -> Iterator[Fields]:
        frames = list(self._waiting)
        if not any(map(_is_last, frames)):
            frames += self._missing_ending()
        for frame in frames:
            yield from self._release(frame)

    def _missing_ending(self) -> list[Fields]:
        """The events that a server would have ended with, for one whole document that it never ended."""
        [((output_index, content_index), channel)] = self._channels.items()
        assert channel
        part = {"type": "output_text", "text": "", "annotations": []}
        known = self._items.get(output_index, {})
        item = {"type": "message", "role": "assistant", **known, "status": "completed", "content": [part]}
        self._items[output_index] = item
        events: list[Fields] = []
        if not channel.closed:
            position = {"item_id": item.get("id"), "output_index": output_index, "content_index": content_index}
            events = [
                {"type": f"{_TEXT}.done", **position, "text": "", "logprobs": []},
                {"type": "response.content_part.done", **position, "part": part},
                {"type": "response.output_item.done", "output_index": output_index, "item": item},
            ]
        output = [self._items[index] for index in sorted(self._items)]
        response = {**self._response, "status": "completed", "output": output}
        return [*events, {"type": "response.completed", "response": response}]

    def _must_wait(self, frame: Fields) -> bool:
        if _is_last(frame):
            return True
        return any(not (channel.closed or channel.reading.complete) for channel, _ in self._documents(frame))

    def _release(self, frame: Fields) -> Iterator[Fields]:
        """The event with its documents in the program's shape, after the rest of their deltas."""
        for channel, (holder, key, position) in self._documents(frame):
            if not channel.closed:
                # A document that had no deltas is read from its repetition.
                rest = "" if channel.reading.text else channel.feed(holder.get(key) or "")
                rest += self._close(channel, beside_calls=self._calls_tools(frame))
                if not _is_last(frame):
                    yield _delta_event(channel, position, rest)
            holder[key] = channel.written
        if _is_last(frame):
            self._require_answer(frame["response"])
            if self._open_channels():
                # The documents are whole and valid, even if whitespace then ran on to the limit.
                frame["type"] = "response.completed"
                frame["response"] |= {"status": "completed", "incomplete_details": None}
        yield frame

    def _require_answer(self, response: Fields) -> None:
        """Fail a response that has no document, no call and no refusal, by closing an empty document."""
        has_call = any(item.get("type") not in ("message", "reasoning") for item in self._output(response))
        parts = [part for item in response.get("output") or () for part in item.get("content") or ()]
        if self._channels or has_call or any(part.get("type") == "refusal" for part in parts):
            return
        if channel := self._channel((0, 0)):
            self._close(channel)

    def _calls_tools(self, frame: Fields) -> bool:
        items = self._output(frame.get("response") or self._response)
        return any(str(item.get("type")).endswith("_call") for item in items)

    def _output(self, response: Fields) -> Iterable[Fields]:
        """The response's items. Some servers list none in it, and then those that were streamed count."""
        return response.get("output") or self._items.values()

    def _documents(self, frame: Fields) -> list[tuple[Channel, _Repetition]]:
        """The checked documents that the event holds whole."""
        documents = [(self._channel_at(found.position), found) for found in self._repetitions(frame)]
        return [(channel, found) for channel, found in documents if channel]

    def _repetitions(self, frame: Fields) -> Iterator[_Repetition]:
        kind = frame.get("type")
        if kind == f"{_TEXT}.done":
            yield _Repetition(frame, "text", frame)
        elif kind == f"{_ARGUMENTS}.done":
            yield _Repetition(frame, "arguments", frame)
        elif kind == "response.content_part.done" and frame["part"].get("type") == "output_text":
            yield _Repetition(frame["part"], "text", frame)
        elif kind == "response.output_item.done":
            yield from self._repetitions_in_item(frame["output_index"], frame["item"])
        elif kind in _LAST_EVENTS:
            for index, item in enumerate(frame["response"].get("output") or ()):
                yield from self._repetitions_in_item(index, item)

    def _repetitions_in_item(self, index: int, item: Fields) -> Iterator[_Repetition]:
        self._items[index] = item
        position = {"item_id": item.get("id"), "output_index": index}
        if item.get("type") == "function_call":
            yield _Repetition(item, "arguments", position)
        elif item.get("type") == "message":
            for content_index, part in enumerate(item.get("content") or ()):
                if part.get("type") == "output_text":
                    yield _Repetition(part, "text", {**position, "content_index": content_index})

    def _channel_at(self, position: Fields) -> Channel | None:
        index = position.get("output_index", 0)
        item = self._items.get(index, {})
        # Commentary is not the answer, and a namespaced tool is not among the request's functions.
        if item.get("phase") == "commentary" or item.get("namespace"):
            return None
        tool = item.get("name", "") if item.get("type") == "function_call" else None
        return self._channel((index, position.get("content_index", 0)), tool)


def _is_last(frame: Fields) -> bool:
    return frame.get("type") in _LAST_EVENTS


def _delta_event(channel: Channel, position: Fields, text: str) -> Fields:
    kind = _TEXT if channel.tool is None else _ARGUMENTS
    where = {name: position[name] for name in _POSITION_FIELDS if name in position}
    return {"type": f"{kind}.delta", **where, "delta": text, "logprobs": []}
