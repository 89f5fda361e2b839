"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jsonrail._types._result import Usage
from jsonrail.backends._base import Message, Request
from jsonrail.backends.remote._address import Address
from jsonrail.backends.remote._constraints import Fields
from jsonrail.backends.remote._dialects import Dialect
from jsonrail.backends.remote._protocol import Protocol, arguments, count, given, image_url, inline_data, parts


class Anthropic(Protocol):
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, Any] = {}

    @staticmethod
    def path(address: Address) -> str:
        return f"{address.api}/messages"

    @staticmethod
    def body(request: Request, dialect: Dialect) -> Fields:
        system: list[Mapping[str, Any]] = []
        turns: list[dict[str, Any]] = []
        for message in request.messages:
            role = "assistant" if message["role"] == "assistant" else "user"
            blocks = _blocks(message)
            if message["role"] in ("system", "developer"):
                system += blocks
            elif turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        return given(
            system=system or None,
            messages=turns,
            max_tokens=request.max_tokens or dialect.default_max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
        )

    def read(self, frame: dict[str, Any]) -> None:
        match frame.get("type"):
            case "content_block_delta":
                self._read_block(frame["delta"])
            case "content_block_start":
                self._read_block(frame["content_block"])
            case "message_start":
                self._read_state(frame["message"], frame["message"].get("usage"))
            case "message_delta":
                self._read_state(frame["delta"], frame.get("usage"))
            case "message_stop":
                self.done = True
            case "message":
                for block in frame["content"]:
                    self._read_block(block)
                self._read_state(frame, frame.get("usage"))
            case _:
                return
        self.recognised = True

    def _read_block(self, block: dict[str, Any]) -> None:
        if text := block.get("text"):
            self.text.append(text)
        elif thinking := block.get("thinking"):
            self.reasoning.append(thinking)

    def _read_state(self, state: dict[str, Any], usage: dict[str, Any] | None) -> None:
        if reason := state.get("stop_reason"):
            self.finished(reason)
        if self.finish == "refused" and (why := (state.get("stop_details") or {}).get("explanation")):
            self.refusal.append(why)
        if usage:
            self._counts |= given(**usage)
            counts = self._counts
            cached = count(counts, "cache_read_input_tokens")
            prompt = count(counts, "input_tokens") + count(counts, "cache_creation_input_tokens") + cached
            self.usage = Usage(prompt, count(counts, "output_tokens"), cached_tokens=cached)


def _blocks(message: Message) -> list[Mapping[str, Any]]:
    # A blank text block is refused.
    blocks = [_block(part) for part in parts(message) if part["type"] != "text" or part["text"].strip()]
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
    for call in message.get("tool_calls") or ():
        blocks.append(
            {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments(call)}
        )
    return blocks


def _block(part: Mapping[str, Any]) -> Mapping[str, Any]:
    """Parts that are already in Anthropic's form pass through."""
    if part["type"] == "image_url":
        return {"type": "image", "source": _source(image_url(part))}
    if part["type"] == "file":
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    return part


def _source(url: str) -> dict[str, str]:
    if inline := inline_data(url):
        return {"type": "base64", "media_type": inline[0].replace("image/jpg", "image/jpeg"), "data": inline[1]}
    return {"type": "url", "url": url}
