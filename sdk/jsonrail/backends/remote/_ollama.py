"""Ollama's own chat API."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jsonrail._types._errors import ConfigError
from jsonrail._types._result import Usage
from jsonrail.backends._base import Message, Request
from jsonrail.backends.remote._address import Address
from jsonrail.backends.remote._constraints import Fields
from jsonrail.backends.remote._dialects import Dialect
from jsonrail.backends.remote._protocol import Protocol, arguments, count, given, image_url, inline_data, parts


class Ollama(Protocol):
    @staticmethod
    def path(address: Address) -> str:
        return f"{address.root}/api/chat"

    @staticmethod
    def body(request: Request, dialect: Dialect) -> Fields:
        return {
            "messages": list(_messages(request.messages)),
            "options": given(
                num_predict=request.max_tokens, temperature=request.temperature, top_p=request.top_p, seed=request.seed
            ),
            # By default it drops what does not fit its context, without a word, and answers about the rest.
            "truncate": False,
            "shift": False,
        }

    def read(self, frame: dict[str, Any]) -> None:
        if message := frame.get("message"):
            if content := message.get("content"):
                self.text.append(content)
            if thinking := message.get("thinking"):
                self.reasoning.append(thinking)
            self.recognised = True
        if frame.get("done"):
            self.finished(frame.get("done_reason") or "stop")
            self.usage = Usage(count(frame, "prompt_eval_count"), count(frame, "eval_count"))
            self.done = self.recognised = True


def _messages(messages: Sequence[Message]) -> Iterator[Fields]:
    tools = {call.get("id"): call["function"]["name"] for m in messages for call in m.get("tool_calls") or ()}
    for message in messages:
        content = parts(message)
        images = [*message.get("images", ()), *(_image(part) for part in content if part["type"] != "text")]
        calls = [
            {"function": {"name": call["function"]["name"], "arguments": arguments(call)}}
            for call in message.get("tool_calls") or ()
        ]
        yield given(
            role="system" if message["role"] == "developer" else message["role"],
            content="\n\n".join(part["text"] for part in content if part["type"] == "text"),
            images=images or None,
            tool_calls=calls or None,
            tool_name=tools.get(message.get("tool_call_id", ""), message.get("tool_name")),
        )


def _image(part: Mapping[str, Any]) -> str:
    if part["type"] == "image_url" and (inline := inline_data(image_url(part))):
        return inline[1]
    raise ConfigError(
        "Ollama takes only text and images, and does not fetch an image from a URL.",
        hint="Send the image itself, as a URL of the form data:image/png;base64,...",
    )
