"""Anthropic's Messages API. A message is a list of content blocks, and a stream has one of them open at a time."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from jsonrail._types._result import Usage
from jsonrail.testing._dialects import error_body
from jsonrail.testing._frames._base import Frames, Json, named_event
from jsonrail.testing._script import PieceKind, Reply, usage_of

_STOP_REASONS = {"length": "max_tokens", "refused": "refusal", "invalid": "schema_enforcement_failed"}


class AnthropicFrames(Frames):
    """This API has no logprobs, so scripted ones are left out."""

    def __init__(self, reply: Reply, request: Mapping[str, Any], dialect: str, call_ids: Sequence[str] = ()) -> None:
        super().__init__(reply, request, dialect, call_ids)
        self._unused_call_ids = iter(call_ids)
        #: The position of the open block, and the kind of piece that it takes.
        self._index = -1
        self._open_kind: PieceKind | None = None

    def start(self) -> str:
        message = self._message([], stop_reason=None, usage=usage_of(self.reply, pieces_sent=0))
        return named_event("message_start", message=message)

    def keep_alive(self) -> str:
        return named_event("ping")

    def piece(self, kind: PieceKind, text: str, logprob: float | None = None) -> str:
        if kind == "tool":
            block = {"type": "tool_use", "id": next(self._unused_call_ids), "name": text, "input": {}}
            return self._close_block() + self._open_block("arguments", block)
        if kind == "arguments":
            return self._block_delta({"type": "input_json_delta", "partial_json": text})
        block_type = "thinking" if kind == "reasoning" else "text"
        frames = ""
        if kind != self._open_kind:
            frames = self._close_block() + self._open_block(kind, {"type": block_type, block_type: ""})
        return frames + self._block_delta({"type": f"{block_type}_delta", block_type: text})

    def error(self, message: str) -> str:
        return named_event("error", **error_body("anthropic", message, self.reply.error_code, in_stream=True))

    def finish(self, usage: Usage) -> str:
        delta = {"stop_reason": self._stop_reason(), "stop_sequence": None}
        ending = named_event("message_delta", delta=delta, usage={"output_tokens": usage.output_tokens})
        return self._close_block() + ending

    def done(self) -> str:
        return named_event("message_stop")

    def whole(self, usage: Usage) -> Json:
        reply = self.reply
        content: list[Json] = []
        if reply.reasoning:
            content.append({"type": "thinking", "thinking": reply.reasoning})
        if self.text or reply.refusal:
            content.append({"type": "text", "text": self.text + reply.refusal})
        for call_id, (name, arguments) in zip(self.call_ids, reply.tool_calls, strict=True):
            content.append({"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)})
        return self._message(content, self._stop_reason(), usage)

    def _message(self, content: list[Json], stop_reason: str | None, usage: Usage) -> Json:
        return {
            "id": "msg_scripted",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": stop_reason,
            "usage": {
                "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
                "cache_creation_input_tokens": usage.cache_write_tokens,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": usage.cache_write_tokens - usage.cache_write_1h_tokens,
                    "ephemeral_1h_input_tokens": usage.cache_write_1h_tokens,
                },
                "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
                "cache_read_input_tokens": usage.cached_tokens,
                "output_tokens": usage.output_tokens,
            },
        }

    def _stop_reason(self) -> str:
        if self.reply.finish in _STOP_REASONS:
            return _STOP_REASONS[self.reply.finish]
        if self.reply.refusal:
            return "refusal"
        return "tool_use" if self.reply.tool_calls else "end_turn"

    def _open_block(self, kind: PieceKind, block: Json) -> str:
        self._open_kind = kind
        self._index += 1
        return named_event("content_block_start", index=self._index, content_block=block)

    def _block_delta(self, delta: Json) -> str:
        return named_event("content_block_delta", index=self._index, delta=delta)

    def _close_block(self) -> str:
        if self._open_kind is None:
            return ""
        return named_event("content_block_stop", index=self._index)
