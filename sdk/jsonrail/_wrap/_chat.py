"""Chat completions, for a wrapped client."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jsonrail._wrap._api import Api, Frames, Json, Open, Reply
from jsonrail._wrap._chunks import Tidier, joined
from jsonrail._wrap._fields import find_schema
from jsonrail.backends._base import Finish, Message
from jsonrail.backends.remote._chat import chat_usage
from jsonrail.calls._modes import Mode
from jsonrail.calls._prompt import instructed

_CUT: dict[str, Finish] = {"length": "length", "content_filter": "refused"}
_ENDINGS = {"stop", "tool_calls", "function_call", "stop_sequence", "eos_token", "eos", "end_turn"}
_UNCHECKED_OUTPUT = ("refusal", "reasoning", "reasoning_content", "function_call")


class Chat(Api):
    trailer = b"data: [DONE]\n\n"

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._own = find_schema(body)

    @property
    def format(self) -> Json:
        if self._own:
            return {"type": "json_schema", "name": "output", "schema": self._own.schema}
        mode = self.body.get("response_format") or {}
        return {**mode.get("json_schema", {}), "type": mode.get("type")}

    @property
    def functions(self) -> list[Json]:
        return [tool["function"] for tool in self.body.get("tools") or () if tool.get("type") == "function"]

    @property
    def messages(self) -> Sequence[Message]:
        return list(self.body.get("messages") or ())

    def varied(self, wanted: Json | None, functions: dict[str, Json], told: Mode | None, more: list[Message]) -> Json:
        body = {**self.body, "stream": True}
        if not self.live:
            body["stream_options"] = {"include_usage": True}
        if self._own:
            del body[self._own.path[0]]
        if wanted is None:
            body.pop("response_format", None)
        elif self._own and "schema" in wanted:
            body |= self._own.replaced(self.body, wanted["schema"])
        elif wanted != self.format:
            details = {key: value for key, value in wanted.items() if key != "type"}
            body["response_format"] = {"type": wanted["type"], **({"json_schema": details} if details else {})}
        if functions:
            body["tools"] = [
                {**tool, "function": functions[tool["function"]["name"]]} if tool.get("type") == "function" else tool
                for tool in body["tools"]
            ]
        body["messages"] = [*(instructed(self.messages, told) if told else self.messages), *more]
        return body

    def reply(self, open_channel: Open | None) -> Reply:
        return _ChatReply(self, open_channel)


class _ChatReply(Reply):
    def __init__(self, api: Api, open_channel: Open | None) -> None:
        super().__init__(api, open_channel)
        self._header: Json = {}
        self._tidier = Tidier()
        self._reasons: dict[int, str | None] = {}
        self._started: set[tuple[int, int]] = set()
        self._finished: dict[int, Json] = {}
        self._last_frames: list[Json] = []
        self._refusing: set[int] = set()
        self._calling: set[int] = set()
        self._usage: Json | None = None

    def frames_of(self, frame: Json) -> list[Json]:
        return [self._tidier.tidied(frame)]

    def summarise(self, frames: list[Json]) -> Frames:
        summary = Frames(frames=frames)
        for frame in frames:
            if frame.get("usage"):
                self._usage = frame["usage"]
                summary.usage = chat_usage(frame["usage"])
            for choice in frame.get("choices") or ():
                index, delta = choice["index"], choice["delta"]
                self._reasons[index] = choice.get("finish_reason") or self._reasons.get(index)
                if delta.get("refusal"):
                    self._refusing.add(index)
                if delta.get("tool_calls") or delta.get("function_call"):
                    self._calling.add(index)
                if any(delta.get(key) for key in ("content", "refusal", "function_call")) or _calls(delta):
                    summary.text = "output"
                if delta.get("reasoning") or delta.get("reasoning_content"):
                    summary.reasoning = "output"
                if choice.get("finish_reason") and len(self._reasons) >= (self._api.body.get("n") or 1):
                    summary.finish = self.verdict()
        return summary

    def verdict(self) -> Finish | None:
        owed = [reason for index, reason in self._reasons.items() if self._owes_json(index)]
        if cut := next((_CUT[reason] for reason in owed if reason in _CUT), None):
            return cut
        return "stop" if self._reasons and all(self._reasons.values()) and _ENDINGS.issuperset(owed) else None

    def _owes_json(self, index: int) -> bool:
        """Prose and refusals may end for any reason, as they would unwrapped."""
        return bool(self._open) and (index in self._calling or (self._api.wants_json and index not in self._refusing))

    def whole(self, frames: list[Json]) -> Json:
        return joined(frames)

    def completion(self) -> Json:
        return {**self._header, **super().completion(), "usage": self._usage}

    def _rewrite(self, frame: Json) -> Iterator[Json]:
        if not frame.get("choices"):
            if frame.get("usage") or self._finished:
                self._last_frames.append(frame)
            else:
                yield frame
            return
        self._header = _without(frame, "choices", "usage")
        kept = []
        for choice in frame["choices"]:
            index, delta = choice["index"], choice["delta"]
            yield from self._rewrite_delta(index, delta)
            # The finish reason waits for the verdict.
            if choice.get("finish_reason"):
                self._finished[index] = {**frame, "choices": [{**choice, "delta": {}, "logprobs": None}]}
                choice["finish_reason"], frame = None, _without(frame, "usage")
            if any(delta.values()) or choice.get("logprobs") or choice.get("content_filter_results"):
                kept.append(choice)
        if kept:
            yield {**frame, "choices": kept}

    def _rewrite_delta(self, index: int, delta: Json) -> Iterator[Json]:
        """Change the delta in place, and yield what has to go before it."""
        self._has_output |= any(delta.get(key) for key in _UNCHECKED_OUTPUT)
        if content := delta.get("content"):
            channel = self._channel((index, None))
            if channel and isinstance(content, list):
                content = "".join(part["text"] for part in content if part["type"] == "text")
            delta["content"] = self._through(channel, content)
        for call in delta.get("tool_calls") or ():
            key, function = (index, call["index"]), call.get("function") or {}
            if key not in self._started:
                self._started.add(key)
                # The package parses a document as soon as the next one starts.
                yield from self._closing(index, delta)
            if function.get("name") or function.get("arguments"):
                channel = self._channel(key, function.get("name") or "")
                function["arguments"] = self._through(channel, function.get("arguments") or "")

    def _closing(self, index: int, beside: Json | None = None) -> Iterator[Json]:
        """The rest of a choice's documents: of all of them, or of those that are over when `beside` starts another."""
        for key, channel in self._channels.items():
            assert isinstance(key, tuple)
            choice, call = key
            if choice != index or channel is None or channel.closed:
                continue
            if beside is not None and call is not None and not channel.reading.complete:
                continue
            rest = self._close(channel, beside_tools=index in self._calling or index in self._refusing)
            if beside and (holder := _holder(beside, call)):
                holder["content" if call is None else "arguments"] += rest
            else:
                calls = [{"index": call, "function": {"arguments": rest}}]
                delta = {"content": rest} if call is None else {"tool_calls": calls}
                yield {**self._header, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}

    def _ending(self) -> Iterator[Json]:
        for index in sorted(self._reasons) or [0]:
            if index not in self._calling and index not in self._refusing:
                self._channel((index, None))
            yield from self._closing(index)
            frame = self._finished.get(index) or {**self._header, "choices": [{"index": index, "delta": {}}]}
            # The documents are whole and valid, even if whitespace then ran on to the limit.
            if self._owes_json(index) and frame["choices"][0].get("finish_reason") not in _ENDINGS:
                frame["choices"][0]["finish_reason"] = "stop"
            yield frame
        yield from self._last_frames


def _calls(delta: Json) -> bool:
    return any(
        any((call.get("function") or call.get("custom") or {}).values()) for call in delta.get("tool_calls") or ()
    )


def _holder(delta: Json, call: int | None) -> Json | None:
    """The part of this delta that already holds text of the given document."""
    if call is None:
        return delta if isinstance(delta.get("content"), str) else None
    return next((entry.get("function") for entry in delta["tool_calls"] if entry["index"] == call), None)


def _without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}
