"""The Responses API, for a wrapped client."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count

from jsonrail._types._result import Usage
from jsonrail._wrap._api import Api, Frames, Json, Open, Reply
from jsonrail._wrap._channel import Channel
from jsonrail.backends._base import Finish, Message
from jsonrail.calls._modes import Mode
from jsonrail.calls._prompt import describe

_LAST = {"response.completed", "response.incomplete"}
_UNSEEN_WORK = re.compile(r"reasoning|(?<!function)(?<!custom_tool)_call")
_TEXT, _ARGUMENTS = "response.output_text", "response.function_call_arguments"


class Responses(Api):
    @property
    def format(self) -> Json:
        return (self.body.get("text") or {}).get("format") or {}

    @property
    def functions(self) -> list[Json]:
        return [tool for tool in self.body.get("tools") or () if tool.get("type") == "function"]

    @property
    def messages(self) -> Sequence[Message]:
        given = self.body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)

    def varied(self, wanted: Json | None, functions: dict[str, Json], told: Mode | None, more: list[Message]) -> Json:
        body = {**self.body, "stream": True}
        if wanted != self.format:
            body["text"] = {**body.get("text", {}), "format": wanted or {"type": "text"}}
        if functions:
            body["tools"] = [functions[t["name"]] if t.get("type") == "function" else t for t in body["tools"]]
        if told:
            # In the input, since JSON mode looks for the word "JSON" only there.
            more = [{"role": "system", "content": describe(told)}, *more]
        if more:
            body["input"] = [*self.messages, *more]
        return body

    def reply(self, open_channel: Open | None) -> Reply:
        return _ResponsesReply(self, open_channel)


class _ResponsesReply(Reply):
    def __init__(self, api: Api, open_channel: Open | None) -> None:
        super().__init__(api, open_channel)
        self._response: Json = {}
        self._items: dict[int, Json] = {}
        self._waiting: deque[Json] = deque()
        self._numbers = count()

    def summarise(self, frames: list[Json]) -> Frames:
        summary = Frames(frames=frames)
        for frame in frames:
            kind = frame.get("type", "")
            if kind in _LAST:
                summary.usage, summary.finish = _usage(frame["response"]), self._finish(frame["response"])
            elif kind.startswith((_TEXT, _ARGUMENTS, "response.refusal", "response.custom_tool")):
                summary.text = "output" if frame.get("delta") else summary.text
            elif frame.get("delta"):
                summary.reasoning = "output"
            if kind != "keepalive":
                item = (frame.get("item") or {}).get("type", "")
                summary.busy = not frame.get("delta") and bool(_UNSEEN_WORK.search(f"{kind} {item}"))
        return summary

    def _finish(self, response: Json) -> Finish:
        items = response.get("output") or self._items.values()
        owes_json = self._api.wants_json or any(item.get("type") == "function_call" for item in items)
        # Prose may end for any reason, as it would unwrapped.
        if response.get("status") != "incomplete" or not (self._open and owes_json):
            return "stop"
        return "refused" if (response.get("incomplete_details") or {}).get("reason") == "content_filter" else "length"

    def frames_of(self, frame: Json) -> list[Json]:
        if frame.get("object") != "response":
            return [frame]
        kind = f"response.{frame.get('status') or 'completed'}"
        return [{"type": "response.created", "response": {**frame, "output": []}}, {"type": kind, "response": frame}]

    def whole(self, frames: list[Json]) -> Json:
        response: Json = next(frame["response"] for frame in reversed(frames) if frame.get("type") in _LAST)
        if response.get("output") is None:
            response["output"] = [frame["item"] for frame in frames if frame["type"] == "response.output_item.done"]
        return response

    def encode(self, frame: Json) -> bytes:
        if self._open:
            frame["sequence_number"] = next(self._numbers)
        return b"event: %s\n%s" % (" ".join(frame.get("type", "").split()).encode(), super().encode(frame))

    def _rewrite(self, frame: Json) -> Iterator[Json]:
        kind = frame.get("type")
        if isinstance(response := frame.get("response"), dict):
            self._response = self._as_asked(response)
        if kind == "response.output_item.added":
            self._items[frame["output_index"]] = frame.get("item") or {}
        if kind in (f"{_TEXT}.delta", f"{_ARGUMENTS}.delta"):
            frame["delta"] = self._through(self._channel_of(frame), frame.get("delta") or "")
            if not frame["delta"] and not frame.get("logprobs"):
                return
        elif frame.get("delta"):
            self._has_output = True
        self._waiting.append(frame)
        # What repeats an unfinished document waits for the last event, which may say that the reply was cut.
        while self._waiting and not self._must_wait(self._waiting[0]):
            yield from self._released(self._waiting.popleft())

    def _as_asked(self, response: Json) -> Json:
        """A response echoes the request, and the caller knows nothing of the rewritten schemas."""
        if self._api.wants_json:
            response["text"] = {**(response.get("text") or {}), "format": self._api.format}
        functions = {function["name"]: function for function in self._api.functions}
        for tool in response.get("tools") or ():
            if tool.get("type") == "function":
                tool |= functions.get(tool.get("name"), {})
        return response

    def _ending(self) -> Iterator[Json]:
        frames = list(self._waiting)
        if not any(frame.get("type") in _LAST for frame in frames):
            frames += self._own_ending()
        for frame in frames:
            yield from self._released(frame)

    def _own_ending(self) -> list[Json]:
        """The events that a server would have ended with, for a whole document that it never ended."""
        [(key, channel)] = self._channels.items()
        assert isinstance(key, tuple)
        assert channel
        part = {"type": "output_text", "text": "", "annotations": []}
        item = {
            "type": "message",
            "role": "assistant",
            **self._items.get(key[0], {}),
            "status": "completed",
            "content": [part],
        }
        self._items[key[0]] = item
        where = {"item_id": item.get("id"), "output_index": key[0], "content_index": key[1]}
        unsaid: list[Json] = [
            {"type": f"{_TEXT}.done", **where, "text": "", "logprobs": []},
            {"type": "response.content_part.done", **where, "part": part},
            {"type": "response.output_item.done", "output_index": key[0], "item": item},
        ]
        response = {**self._response, "status": "completed", "output": [self._items[i] for i in sorted(self._items)]}
        return [*([] if channel.closed else unsaid), {"type": "response.completed", "response": response}]

    def _must_wait(self, frame: Json) -> bool:
        channels = (channel for channel, *_ in self._documents(frame))
        return frame.get("type") in _LAST or any(
            not (channel.closed or channel.reading.complete) for channel in channels
        )

    def _released(self, frame: Json) -> Iterator[Json]:
        """The frame with its documents in the caller's shape, after the rest of their deltas."""
        last = frame.get("type") in _LAST
        for channel, holder, field, where in list(self._documents(frame)):
            if not channel.closed:
                start = "" if channel.reading.text else channel.feed(holder.get(field) or "")
                rest = start + self._close(channel, beside_tools=self._calls_tools(frame))
                kind = _ARGUMENTS if channel.label else _TEXT
                if not last:
                    yield {"type": f"{kind}.delta", **where, "delta": rest, "logprobs": []}
            holder[field] = channel.written
        if last:
            self._require_answer(frame["response"])
        if last and self._checked():
            # The documents are whole and valid, even if whitespace then ran on to the limit.
            frame["type"] = "response.completed"
            frame["response"] |= {"status": "completed", "incomplete_details": None}
        yield frame

    def _require_answer(self, response: Json) -> None:
        kinds = {item.get("type") for item in response.get("output") or self._items.values()}
        parts = [part for item in response.get("output") or () for part in item.get("content") or ()]
        answered = self._channels or kinds - {"message", "reasoning"} or any(p.get("type") == "refusal" for p in parts)
        if not answered and (channel := self._channel(None)):
            self._close(channel)

    def _calls_tools(self, frame: Json) -> bool:
        items = (frame.get("response") or self._response).get("output") or self._items.values()
        return any(str(item.get("type")).endswith("_call") for item in items)

    def _documents(self, frame: Json) -> Iterator[tuple[Channel, Json, str, Json]]:
        """Each checked document that the frame holds whole: its channel, the dict and key of its text, its place."""
        kind = frame.get("type")
        found: list[tuple[Json, str, Json]] = []
        if kind in (f"{_TEXT}.done", f"{_ARGUMENTS}.done"):
            found = [(frame, "text" if kind == f"{_TEXT}.done" else "arguments", frame)]
        elif kind == "response.content_part.done" and frame["part"].get("type") == "output_text":
            found = [(frame["part"], "text", frame)]
        elif kind == "response.output_item.done":
            found = list(self._in_item(frame["output_index"], frame["item"]))
        elif kind in _LAST:
            output = frame["response"].get("output") or ()
            found = [document for index, item in enumerate(output) for document in self._in_item(index, item)]
        for holder, field, place in found:
            if channel := self._channel_of(place):
                yield (
                    channel,
                    holder,
                    field,
                    {k: place[k] for k in ("item_id", "output_index", "content_index") if k in place},
                )

    def _in_item(self, index: int, item: Json) -> Iterator[tuple[Json, str, Json]]:
        self._items[index] = item
        where = {"item_id": item.get("id"), "output_index": index}
        if item.get("type") == "function_call":
            yield item, "arguments", where
        elif item.get("type") == "message":
            for position, part in enumerate(item.get("content") or ()):
                if part.get("type") == "output_text":
                    yield part, "text", {**where, "content_index": position}

    def _channel_of(self, place: Json) -> Channel | None:
        index = place.get("output_index", 0)
        item = self._items.get(index, {})
        # Commentary is not the answer, and a namespaced tool is not among the request's functions.
        if item.get("phase") == "commentary" or item.get("namespace"):
            return None
        tool = item.get("name", "") if item.get("type") == "function_call" else None
        return self._channel((index, place.get("content_index", 0)), tool)


def _usage(response: Json) -> Usage:
    usage = response.get("usage") or {}
    return Usage(
        usage.get("input_tokens") or 0,
        usage.get("output_tokens") or 0,
        (usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
        (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0,
    )
