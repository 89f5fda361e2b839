"""OpenAI's chat completions, which most servers speak."""

from __future__ import annotations

import re
from typing import Any

from jsonrail._types._result import Usage
from jsonrail.backends._base import Request
from jsonrail.backends.remote._address import Address
from jsonrail.backends.remote._constraints import Fields
from jsonrail.backends.remote._dialects import Dialect
from jsonrail.backends.remote._protocol import Protocol, count, given


class Chat(Protocol):
    @staticmethod
    def path(address: Address) -> str:
        return f"{address.api}/chat/completions"

    @staticmethod
    def body(request: Request, dialect: Dialect) -> Fields:
        return given(
            messages=[
                {**message, "role": "system"}
                if message["role"] == "developer" and not dialect.has_developer_role
                else message
                for message in request.messages
            ],
            stream_options={"include_usage": True},
            temperature=request.temperature,
            top_p=request.top_p if request.top_p != 1 or dialect.takes_top_p_of_one else None,
            seed=request.seed,
            **{dialect.token_field: request.max_tokens or dialect.default_max_tokens},
        )

    def read(self, frame: dict[str, Any]) -> None:
        for choice in frame.get("choices") or ():
            self.recognised = True
            if choice.get("index"):
                continue
            # A server that ignores `stream` sends a message.
            delta = choice["delta"] or {} if "delta" in choice else choice.get("message") or {}
            if content := delta.get("content"):
                if type(content) is str:
                    self.text.append(content)
                else:
                    self._read_parts(content)
            if len(delta) > 1 or not content:
                if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
                    self.reasoning.append(reasoning)
                if refusal := delta.get("refusal"):
                    self.refusal.append(refusal)
            if reason := choice.get("finish_reason"):
                self.finished(reason)
        if usage := frame.get("usage"):
            self.usage = chat_usage(usage)

    def _read_parts(self, parts: list[dict[str, Any]]) -> None:
        for part in parts:
            if part["type"] == "text":
                self.text.append(part["text"])
            elif part["type"] == "thinking":
                self.reasoning += (thought["text"] for thought in part["thinking"])


def chat_usage(usage: dict[str, Any]) -> Usage:
    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    # Gemini counts reasoning in the total alone.
    unlisted = max(count(usage, "total_tokens") - prompt - completion, 0)
    reasoning = count(usage.get("completion_tokens_details"), "reasoning_tokens") or count(usage, "reasoning_tokens")
    cached = count(usage.get("prompt_tokens_details"), "cached_tokens")
    return Usage(prompt, completion + unlisted, reasoning or unlisted, cached)


def amendment(complaint: str, body: Fields) -> Fields | None:
    """The change that a server asks for, if it refused one of the fields that we add. `None` removes a field."""
    if "stream_options" in body and "stream_options" in complaint:
        return {"stream_options": None}
    # OpenAI streams some models only to verified organisations, and some servers do not stream beside tools.
    if body.get("stream") and re.search(r"(?<!mid-)\bstream(ing)?\b", complaint, re.IGNORECASE):
        return {"stream": False, "stream_options": None}
    if "max_tokens" in body and re.search(r"max_tokens.* not supported.*max_completion_tokens", complaint):
        return {"max_tokens": None, "max_completion_tokens": body["max_tokens"]}
    # TGI refuses a limit that the context has no room for, where other servers stop when it is full.
    room = re.search(r"must be <= (\d+)\. Given: (\d+) `inputs` tokens", complaint)
    if room and 0 < (left := int(room[1]) - int(room[2])) < body.get("max_tokens", 0):
        return {"max_tokens": left}
    return None
