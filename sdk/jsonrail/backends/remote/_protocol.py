"""What the wire protocols share: one request's body going out, and its frames gathered into deltas."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from jsonrail._types._errors import ConfigError
from jsonrail._types._result import Usage
from jsonrail.backends._base import Delta, Finish, Message, Request
from jsonrail.backends.remote._address import Address
from jsonrail.backends.remote._constraints import Fields
from jsonrail.backends.remote._dialects import Dialect
from jsonrail.backends.remote._framing import DONE, BadFrame, known_shape

#: A reason that is not here is no finish at all, so that only a document that is whole by itself can pass.
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos_token", "eos"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "prohibited_content"), "refused"),
    "schema_enforcement_failed": "invalid",
    "repetition": "invalid",
}
_ABORTS = ("abort", "server_interrupted", "error")


class ErrorFrame(Exception):
    """The server reported an error inside a 200 response. The argument is the frame."""


class Protocol(ABC):
    """An instance reads one reply."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.refusal: list[str] = []
        self.finish: Finish | None = None
        self.usage: Usage | None = None
        #: A frame of this protocol has come.
        self.recognised = False
        #: The server has said that nothing follows.
        self.done = False
        self._half_pair = ""

    @staticmethod
    @abstractmethod
    def path(address: Address) -> str: ...

    @staticmethod
    @abstractmethod
    def body(request: Request, dialect: Dialect) -> Fields:
        """The request's fields, other than the model and the constraint."""

    @abstractmethod
    def read(self, frame: dict[str, Any]) -> None: ...

    def read_all(self, frames: Iterable[Any]) -> None:
        with known_shape():
            for frame in frames:
                if frame is DONE:
                    self.done = self.recognised = True
                elif type(frame) is list:
                    self.read_all(frame)  # Gemini wraps its errors so.
                elif type(frame) is dict:
                    if frame.get("error") or frame.get("object") == "error":
                        raise ErrorFrame(frame)
                    self.read(frame)
                if self.done:
                    return

    def finished(self, reason: str) -> None:
        name = reason.lower().partition(":")[0]
        if name in _ABORTS:
            raise ErrorFrame(f"it stopped generating, for the reason {name!r}")
        self.finish = _FINISHES.get(name, self.finish)

    def take(self) -> Delta:
        """All that has been read since the last delta."""
        try:
            delta = Delta("".join(self.text), "".join(self.reasoning), "".join(self.refusal), self.finish, self.usage)
        except TypeError as error:
            raise BadFrame("text that is not a string") from error
        self.text, self.reasoning, self.refusal, self.finish, self.usage = [], [], [], None, None
        if self._half_pair or not delta.text.isascii():
            delta.text = self._whole_characters(delta)
        return delta

    def _whole_characters(self, delta: Delta) -> str:
        """A server that counts in UTF-16 can put the halves of an emoji in two frames."""
        text, self._half_pair = self._half_pair + delta.text, ""
        if "\ud800" <= text[-1] <= "\udbff" and not delta.finish:
            text, self._half_pair = text[:-1], text[-1]
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def given(**fields: Any) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def count(counts: Mapping[str, Any] | None, name: str) -> int:
    value = (counts or {}).get(name)
    return value if isinstance(value, int) else 0


def parts(message: Message) -> list[Mapping[str, Any]]:
    """A message's content as a list of typed parts."""
    content = message.get("content") or []
    listed = [content] if isinstance(content, str | Mapping) else content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in listed]


def image_url(part: Mapping[str, Any]) -> str:
    image = part["image_url"]
    url: str = image if isinstance(image, str) else image["url"]
    return url


def inline_data(url: str) -> tuple[str, str] | None:
    """The media type and the base64 of a data URL."""
    head = re.match(r"data:([^;,]*)[^,]*;base64,", url)
    return (head[1], "".join(url[head.end() :].split())) if head else None


def arguments(call: Mapping[str, Any]) -> Any:
    """OpenAI holds a tool call's arguments as JSON text, and the other protocols as an object."""
    value = call["function"].get("arguments") or {}
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ConfigError(
            f"The arguments of a tool call in the prompt are not JSON: {error}.", hint="Write them with json.dumps."
        ) from error
