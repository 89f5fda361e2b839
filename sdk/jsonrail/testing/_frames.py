"""One reply, written in each wire protocol."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from jsonrail._types._result import Usage
from jsonrail.testing._quirks import error_body
from jsonrail.testing._script import Kind, Reply, pieces

# As real servers do, send non-ASCII text unescaped.
dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Frames(ABC):
    """Writes a reply as a stream, or whole."""

    content_type = "text/event-stream"

    def __init__(self, reply: Reply, request: Mapping[str, Any], dialect: str) -> None:
        self.reply = reply
        self.request = request
        self.dialect = dialect
        self.model = request.get("model", "")
        self.text = reply.text if isinstance(reply.text, str) else "".join(reply.text)

    def start(self) -> str:
        return ""

    def keep_alive(self) -> str:
        return ": keep-alive\n\n"

    @abstractmethod
    def piece(self, kind: Kind, text: str) -> str: ...

    @abstractmethod
    def error(self, message: str) -> str: ...

    @abstractmethod
    def finish(self, usage: Usage) -> str: ...

    def done(self) -> str:
        return ""

    @abstractmethod
    def whole(self, usage: Usage) -> dict[str, Any]: ...


class ChatFrames(Frames):
    """OpenAI's chat completions, with the other servers' variations."""

    def __init__(self, reply: Reply, request: Mapping[str, Any], dialect: str) -> None:
        super().__init__(reply, request, dialect)
        self._envelope = {"id": "chatcmpl-scripted", "created": 1, "model": self.model}
        self._texts = [self.text, *reply.alternatives, *[self.text] * (request.get("n") or 1)][: request.get("n") or 1]
        self._reasoning = "reasoning" if dialect in ("vllm", "ollama") else "reasoning_content"
        self._tool = -1
        usual = "tool_calls" if reply.tool_calls else "stop"
        self._reason = {"length": "length", "refused": "content_filter"}.get(reply.finish, usual)

    def start(self) -> str:
        filters = self._frame([], prompt_filter_results=[]) if self.dialect == "azure" else ""
        return filters + "".join(self._delta({"role": "assistant", "content": ""}, i) for i in range(len(self._texts)))

    def piece(self, kind: Kind, text: str) -> str:
        if kind == "tool":
            self._tool += 1
            return self._delta({"tool_calls": [{"index": self._tool, **self._call(self._tool, text, "")}]})
        if kind == "arguments":
            return self._delta({"tool_calls": [{"index": self._tool, "function": {"arguments": text}}]})
        return self._delta({"content" if kind == "text" else self._reasoning if kind == "reasoning" else kind: text})

    def error(self, message: str) -> str:
        body = error_body(self.dialect, message, self.reply.error_code, in_stream=True)
        return f"data: {dumps(body)}\n\n" + (self.done() if self.dialect in ("vllm", "sglang", "tgi") else "")

    def finish(self, usage: Usage) -> str:
        frames = [
            self._delta({"content": piece}, index)
            for index, text in enumerate(self._texts[1:], 1)
            for piece in pieces(text, self.reply.chunk)
        ]
        frames += (self._delta({}, index, self._reason) for index in range(len(self._texts)))
        if (self.request.get("stream_options") or {}).get("include_usage"):
            frames.append(self._frame([], usage=self._usage(usage)))
        return "".join(frames)

    def done(self) -> str:
        return "data: [DONE]\n\n"

    def whole(self, usage: Usage) -> dict[str, Any]:
        shared: dict[str, Any] = {"role": "assistant", "refusal": self.reply.refusal or None}
        if self.reply.reasoning:
            shared[self._reasoning] = self.reply.reasoning
        if self.reply.tool_calls:
            shared["tool_calls"] = [self._call(index, *call) for index, call in enumerate(self.reply.tool_calls)]
        choices = [
            {
                "index": index,
                "message": {**shared, "content": text or None},
                "logprobs": self._logprobs(text),
                "finish_reason": self._reason,
            }
            for index, text in enumerate(self._texts)
        ]
        return {**self._envelope, "object": "chat.completion", "choices": choices, "usage": self._usage(usage)}

    def _delta(self, delta: dict[str, Any], index: int = 0, reason: str | None = None) -> str:
        logprobs = self._logprobs(delta.get("content"))
        return self._frame([{"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": reason}])

    def _frame(self, choices: list[Any], **more: Any) -> str:
        return f"data: {dumps({**self._envelope, 'object': 'chat.completion.chunk', 'choices': choices, **more})}\n\n"

    def _logprobs(self, text: str | None) -> dict[str, Any] | None:
        if not (text and self.request.get("logprobs")):
            return None
        tokens = pieces(text, self.reply.chunk)
        return {"content": [{"token": t, "logprob": -0.5, "bytes": None, "top_logprobs": []} for t in tokens]}

    @staticmethod
    def _call(index: int, name: str, arguments: str) -> dict[str, Any]:
        return {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}

    @staticmethod
    def _usage(usage: Usage) -> dict[str, Any]:
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }


class ResponsesFrames(Frames):
    """OpenAI's Responses API."""

    def __init__(self, reply: Reply, request: Mapping[str, Any], dialect: str) -> None:
        super().__init__(reply, request, dialect)
        self._sequence = -1
        self._index = -1
        self._open: Kind | None = None
        #: The finished output items, in the order in which their pieces come.
        self._items: list[dict[str, Any]] = []
        if reply.reasoning or reply.fault == "endless_reasoning":
            self._add(type="reasoning", summary=[{"type": "summary_text", "text": reply.reasoning}])
        if self.text or reply.tail or reply.fault == "empty_deltas":
            part = {"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}
            self._add(type="message", role="assistant", content=[part])
        if reply.refusal:
            self._add(type="message", role="assistant", content=[{"type": "refusal", "refusal": reply.refusal}])
        for index, (name, arguments) in enumerate(reply.tool_calls):
            self._add(type="function_call", call_id=f"call_{index}", name=name, arguments=arguments)

    def start(self) -> str:
        response = {**self.whole(Usage()), "status": "in_progress", "output": []}
        response |= {"usage": None, "incomplete_details": None}
        return "".join(self._event(f"response.{name}", response=response) for name in ("created", "in_progress"))

    def keep_alive(self) -> str:
        return self._event("keepalive")

    def piece(self, kind: Kind, text: str) -> str:
        if kind == "tool":
            return self._close() + self._begin("arguments")
        opening = self._close() + self._begin(kind) if kind != self._open else ""
        return opening + self._about_item(f"{self._stem()}.delta", delta=text, logprobs=[])

    def error(self, message: str) -> str:
        return self._event("error", **error_body("openai", message, self.reply.error_code, in_stream=True))

    def finish(self, usage: Usage) -> str:
        response = self.whole(usage)
        return self._close() + self._event(f"response.{response['status']}", response=response)

    def whole(self, usage: Usage) -> dict[str, Any]:
        reason = {"length": "max_output_tokens", "refused": "content_filter"}.get(self.reply.finish)
        return {
            "id": "resp_scripted",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "error": None,
            "output": self._items,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": self.request.get("tools", []),
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "total_tokens": usage.total_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens},
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            },
        }

    def _add(self, **item: Any) -> None:
        self._items.append({"id": f"item_{len(self._items)}", "status": "completed", **item})

    def _stem(self) -> str:
        stems = {"text": "output_text", "reasoning": "reasoning_summary_text", "refusal": "refusal"}
        return stems.get(self._open or "", "function_call_arguments")

    def _begin(self, kind: Kind) -> str:
        self._open = kind
        self._index = min(self._index + 1, len(self._items) - 1)
        item = self._items[self._index]
        emptied = {key: type(item[key])() for key in ("content", "summary", "arguments") if key in item}
        frames = self._about_item("output_item.added", item={**item, **emptied, "status": "in_progress"})
        for part in item.get("content", ()):
            frames += self._about_item("content_part.added", part={**part, kind: ""})
        for part in item.get("summary", ()):
            frames += self._about_item("reasoning_summary_part.added", part={**part, "text": ""})
        return frames

    def _close(self) -> str:
        if self._open is None:
            return ""
        item = self._items[self._index]
        part = (item.get("content") or item.get("summary") or [item])[0]
        said = {key: part[key] for key in ("text", "refusal", "arguments", "name", "logprobs") if key in part}
        frames = self._about_item(f"{self._stem()}.done", **said)
        if "content" in item:
            frames += self._about_item("content_part.done", part=part)
        return frames + self._about_item("output_item.done", item=item)

    def _about_item(self, event: str, /, **fields: Any) -> str:
        place = {"item_id": self._items[self._index]["id"], "output_index": self._index}
        place["summary_index" if self._open == "reasoning" else "content_index"] = 0
        return self._event(f"response.{event}", **place, **fields)

    def _event(self, event: str, /, **fields: Any) -> str:
        self._sequence += 1
        return _named_event(event, **fields, sequence_number=self._sequence)


class AnthropicFrames(Frames):
    """Anthropic's Messages API."""

    _index = -1
    _open: Kind | None = None

    def start(self) -> str:
        message: dict[str, Any] = {**self.whole(self.reply.usage or Usage(10)), "content": [], "stop_reason": None}
        return _named_event("message_start", message=message)

    def keep_alive(self) -> str:
        return _named_event("ping")

    def piece(self, kind: Kind, text: str) -> str:
        if kind == "tool":
            return self._begin(
                "arguments", {"type": "tool_use", "id": f"call_{self._index}", "name": text, "input": {}}
            )
        if kind == "arguments":
            opening, delta = "", {"type": "input_json_delta", "partial_json": text}
        else:
            name = "thinking" if kind == "reasoning" else "text"
            opening = self._begin(kind, {"type": name, name: ""}) if kind != self._open else ""
            delta = {"type": f"{name}_delta", name: text}
        return opening + _named_event("content_block_delta", index=self._index, delta=delta)

    def error(self, message: str) -> str:
        return _named_event("error", **error_body("anthropic", message, self.reply.error_code, in_stream=True))

    def finish(self, usage: Usage) -> str:
        delta = {"stop_reason": self.whole(usage)["stop_reason"], "stop_sequence": None}
        return self._close() + _named_event("message_delta", delta=delta, usage={"output_tokens": usage.output_tokens})

    def done(self) -> str:
        return _named_event("message_stop")

    def whole(self, usage: Usage) -> dict[str, Any]:
        reply = self.reply
        said = (("thinking", reply.reasoning), ("text", self.text + reply.refusal))
        content = [{"type": name, name: text} for name, text in said if text]
        for index, (name, arguments) in enumerate(reply.tool_calls):
            content.append({"type": "tool_use", "id": f"call_{index}", "name": name, "input": json.loads(arguments)})
        usual = "refusal" if reply.refusal else "tool_use" if reply.tool_calls else "end_turn"
        reasons = {"length": "max_tokens", "refused": "refusal", "invalid": "schema_enforcement_failed"}
        return {
            "id": "msg_scripted",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": reasons.get(reply.finish, usual),
            "usage": {
                "input_tokens": usage.input_tokens - usage.cached_tokens,
                "cache_read_input_tokens": usage.cached_tokens,
                "output_tokens": usage.output_tokens,
            },
        }

    def _begin(self, kind: Kind, block: dict[str, Any]) -> str:
        closing = self._close()
        self._open = kind
        self._index += 1
        return closing + _named_event("content_block_start", index=self._index, content_block=block)

    def _close(self) -> str:
        return _named_event("content_block_stop", index=self._index) if self._open else ""


class OllamaFrames(Frames):
    """Ollama's own chat API: one JSON document a line."""

    content_type = "application/x-ndjson"

    def keep_alive(self) -> str:
        return "\n"

    def piece(self, kind: Kind, text: str) -> str:
        if kind in ("tool", "arguments"):
            return ""  # Calls come whole, at the end.
        return f"{dumps(self._line({'thinking' if kind == 'reasoning' else 'content': text}))}\n"

    def error(self, message: str) -> str:
        return f"{dumps({'error': message})}\n"

    def finish(self, usage: Usage) -> str:
        return f"{dumps(self._last(usage))}\n"

    def whole(self, usage: Usage) -> dict[str, Any]:
        return self._last(usage, content=self.text + self.reply.refusal, thinking=self.reply.reasoning)

    def _last(self, usage: Usage, **message: Any) -> dict[str, Any]:
        if calls := self.reply.tool_calls:
            message["tool_calls"] = [{"function": {"name": n, "arguments": json.loads(text)}} for n, text in calls]
        return self._line(message) | {
            "done": True,
            "done_reason": "length" if self.reply.finish == "length" else "stop",
            "prompt_eval_count": usage.input_tokens,
            "eval_count": usage.output_tokens,
        }

    def _line(self, message: dict[str, Any]) -> dict[str, Any]:
        return {"model": self.model, "message": {"role": "assistant", "content": "", **message}, "done": False}


def _named_event(event: str, /, **fields: Any) -> str:
    return f"event: {event}\ndata: {dumps({'type': event, **fields})}\n\n"


#: The protocol for each ending of a path.
ROUTES: dict[str, type[Frames]] = {
    "/chat/completions": ChatFrames,
    "/responses": ResponsesFrames,
    "/messages": AnthropicFrames,
    "/api/chat": OllamaFrames,
}
