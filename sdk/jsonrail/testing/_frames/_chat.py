"""OpenAI's chat completions, with the variations of the other servers that speak it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from jsonrail._types._result import Usage
from jsonrail.testing._dialects import error_body
from jsonrail.testing._frames._base import Frames, Json, dumps, logprob_entry
from jsonrail.testing._script import PieceKind, Reply, pieces

#: What each token gets when a request asks for logprobs and the reply does not script them.
_PLACEHOLDER_LOGPROB = -0.5


class ChatFrames(Frames):
    """The first choice is streamed piece by piece. The other choices of a request with `n` come with the finish."""

    def __init__(self, reply: Reply, request: Mapping[str, Any], dialect: str, call_ids: Sequence[str] = ()) -> None:
        super().__init__(reply, request, dialect, call_ids)
        self._envelope = {"id": "chatcmpl-scripted", "created": 1, "model": self.model}
        self._choices = _choice_texts(reply, request.get("n") or 1)
        self._reasoning_field = "reasoning" if dialect in ("vllm", "ollama") else "reasoning_content"
        self._finish_reason = _finish_reason(reply)
        self._call_index = -1

    def start(self) -> str:
        frames = []
        if self.dialect == "azure":
            frames.append(self._frame([], prompt_filter_results=[]))
        for index in range(len(self._choices)):
            frames.append(self._delta({"role": "assistant", "content": ""}, index))
        return "".join(frames)

    def piece(self, kind: PieceKind, text: str, logprob: float | None = None) -> str:
        match kind:
            case "tool":
                self._call_index += 1
                call = self._call(self._call_index, text, arguments="")
                return self._delta({"tool_calls": [{"index": self._call_index, **call}]})
            case "arguments":
                return self._delta({"tool_calls": [{"index": self._call_index, "function": {"arguments": text}}]})
            case "reasoning":
                return self._delta({self._reasoning_field: text})
            case "refusal":
                return self._delta({"refusal": text})
            case _:
                return self._delta({"content": text}, logprobs=self._logprobs([(text, logprob)]))

    def error(self, message: str) -> str:
        body = error_body(self.dialect, message, self.reply.error_code, in_stream=True)
        frame = f"data: {dumps(body)}\n\n"
        if self.dialect in ("vllm", "sglang", "tgi"):
            return frame + self.done()
        return frame

    def finish(self, usage: Usage) -> str:
        frames = []
        for index in range(1, len(self._choices)):
            for text, logprob in self._tokens(index):
                frames.append(self._delta({"content": text}, index, logprobs=self._logprobs([(text, logprob)])))
        for index in range(len(self._choices)):
            frames.append(self._delta({}, index, finish_reason=self._finish_reason))
        if (self.request.get("stream_options") or {}).get("include_usage"):
            frames.append(self._frame([], usage=_usage(usage)))
        return "".join(frames)

    def done(self) -> str:
        return "data: [DONE]\n\n"

    def whole(self, usage: Usage) -> Json:
        shared: Json = {"role": "assistant", "refusal": self.reply.refusal or None}
        if self.reply.reasoning:
            shared[self._reasoning_field] = self.reply.reasoning
        if self.reply.tool_calls:
            shared["tool_calls"] = [self._call(index, *call) for index, call in enumerate(self.reply.tool_calls)]
        choices = [
            {
                "index": index,
                "message": {**shared, "content": "".join(text) or None},
                "logprobs": self._logprobs(self._tokens(index)),
                "finish_reason": self._finish_reason,
            }
            for index, text in enumerate(self._choices)
        ]
        return {**self._envelope, "object": "chat.completion", "choices": choices, "usage": _usage(usage)}

    def _delta(
        self, delta: Json, index: int = 0, *, logprobs: Json | None = None, finish_reason: str | None = None
    ) -> str:
        return self._frame([{"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}])

    def _frame(self, choices: list[Json], **more: Any) -> str:
        chunk = {**self._envelope, "object": "chat.completion.chunk", "choices": choices, **more}
        return f"data: {dumps(chunk)}\n\n"

    def _tokens(self, index: int) -> Iterable[tuple[str, float | None]]:
        """The pieces of one choice, each with its scripted logprob. An alternative text has no scripted logprobs."""
        is_alternative = 1 <= index <= len(self.reply.alternatives)
        scripted = () if is_alternative else self.reply.logprobs
        return zip_longest(pieces(self._choices[index], self.reply.chunk), scripted or ())

    def _logprobs(self, tokens: Iterable[tuple[str, float | None]]) -> Json | None:
        if not self.request.get("logprobs"):
            return None
        entries = []
        for text, logprob in tokens:
            if self.reply.logprobs is None:
                logprob = _PLACEHOLDER_LOGPROB
            if text and logprob is not None:
                entries.append(logprob_entry(text, logprob))
        return {"content": entries} if entries else None

    def _call(self, index: int, name: str, arguments: str) -> Json:
        return {"id": self.call_ids[index], "type": "function", "function": {"name": name, "arguments": arguments}}


def _choice_texts(reply: Reply, count: int) -> list[str | Sequence[str]]:
    """The text of each choice. Where the reply has too few alternatives, its own text fills in."""
    texts = [reply.text, *reply.alternatives]
    texts += [reply.text] * (count - len(texts))
    return texts[:count]


def _finish_reason(reply: Reply) -> str:
    if reply.finish == "length":
        return "length"
    if reply.finish == "refused":
        return "content_filter"
    return "tool_calls" if reply.tool_calls else "stop"


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
