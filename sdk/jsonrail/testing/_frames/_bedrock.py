"""Bedrock's Converse API, which streams binary messages."""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from jsonrail._types._result import Usage
from jsonrail.testing._frames._base import SIGNATURE, Frames, Json, dumps
from jsonrail.testing._script import PieceKind, Reply

_STOP_REASONS = {"length": "max_tokens", "refused": "content_filtered", "invalid": "malformed_model_output"}
_EXCEPTIONS = {400: "validationException", 429: "throttlingException", 503: "serviceUnavailableException"}
_STRING_TYPE = 7


class BedrockFrames(Frames):
    """This API has no logprobs, so scripted ones are left out."""

    content_type = "application/vnd.amazon.eventstream"
    own_dialect = "bedrock"

    def __init__(self, reply: Reply, request: Mapping[str, Any], dialect: str, call_ids: Sequence[str] = ()) -> None:
        super().__init__(reply, request, dialect, call_ids)
        self._unused_call_ids = iter(call_ids)
        #: The position of the open block, and the kind of piece that it takes.
        self._index = -1
        self._open_kind: PieceKind | None = None

    def start(self) -> bytes:
        return _event("messageStart", role="assistant")

    def keep_alive(self) -> bytes:
        """The API has none, so this is an event that a client does not know."""
        return _event("ping")

    def piece(self, kind: PieceKind, text: str, logprob: float | None = None) -> bytes:
        if kind == "tool":
            start = {"toolUse": {"toolUseId": next(self._unused_call_ids), "name": text}}
            return self._next_block("arguments") + self._block_event("contentBlockStart", start=start)
        deltas = {"arguments": {"toolUse": {"input": text}}, "reasoning": {"reasoningContent": {"text": text}}}
        frames = b"" if kind == self._open_kind else self._next_block(kind)
        return frames + self._block_event("contentBlockDelta", delta=deltas.get(kind, {"text": text}))

    def error(self, message: str) -> bytes:
        kind = _EXCEPTIONS.get(self.reply.error_code, "internalServerException")
        return _message({":message-type": "exception", ":exception-type": kind}, {"message": message})

    def finish(self, usage: Usage) -> bytes:
        ending = _event("messageStop", stopReason=self._stop_reason()) + _event("metadata", usage=_counts(usage))
        return self._next_block(None) + ending

    def whole(self, usage: Usage) -> Json:
        reply = self.reply
        content: list[Json] = []
        if reply.reasoning:
            content.append({"reasoningContent": {"reasoningText": {"text": reply.reasoning, "signature": SIGNATURE}}})
        if self.text or reply.refusal:
            content.append({"text": self.text + reply.refusal})
        for call_id, (name, arguments) in zip(self.call_ids, reply.tool_calls, strict=True):
            content.append({"toolUse": {"toolUseId": call_id, "name": name, "input": json.loads(arguments)}})
        message = {"role": "assistant", "content": content}
        return {"output": {"message": message}, "stopReason": self._stop_reason(), "usage": _counts(usage)}

    def _stop_reason(self) -> str:
        if self.reply.refusal:
            return "guardrail_intervened"
        return _STOP_REASONS.get(self.reply.finish, "tool_use" if self.reply.tool_calls else "end_turn")

    def _next_block(self, kind: PieceKind | None) -> bytes:
        """Close the open block. Only that of a tool call has an event for its start."""
        frames = b""
        if self._open_kind == "reasoning":
            frames += self._block_event("contentBlockDelta", delta={"reasoningContent": {"signature": SIGNATURE}})
        if self._open_kind is not None:
            frames += self._block_event("contentBlockStop")
        self._open_kind = kind
        self._index += 1
        return frames

    def _block_event(self, kind: str, **fields: Any) -> bytes:
        return _event(kind, contentBlockIndex=self._index, **fields)


def _counts(usage: Usage) -> Json:
    return {
        "inputTokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cacheReadInputTokens": usage.cached_tokens,
        "cacheWriteInputTokens": usage.cache_write_tokens,
        "cacheDetails": [{"ttl": "1h", "inputTokens": usage.cache_write_1h_tokens}],
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
    }


def _event(kind: str, **fields: Any) -> bytes:
    return _message({":message-type": "event", ":event-type": kind}, fields)


def _message(headers: Mapping[str, str], fields: Json) -> bytes:
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING_TYPE, len(value)) + value.encode()
        for name, value in {**headers, ":content-type": "application/json"}.items()
    )
    payload = dumps(fields).encode(errors="backslashreplace")
    # The total also counts the two lengths and the two checksums.
    lengths = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    return _with_checksum(_with_checksum(lengths) + head + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
