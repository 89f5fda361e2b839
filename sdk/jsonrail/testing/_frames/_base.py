"""What the writers of all protocols have in common."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from jsonrail._types._result import Usage
from jsonrail.testing._script import PieceKind, Reply

Json = dict[str, Any]

#: What a scripted model signs its reasoning with. It is Base64, as a real signature is.
SIGNATURE = "c2NyaXB0ZWQ="

# Real servers send non-ASCII text unescaped.
dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Frames(ABC):
    """Writes one reply to one request, either as a stream or whole.

    For a stream, the server calls `start`, then `piece` or `keep_alive` for each step, and then either `error`, or
    `finish` and `done`. Each returns the text or bytes to send, which may be empty or hold several frames.
    """

    content_type = "text/event-stream"
    #: Whether a request that does not mention `stream` gets a stream.
    streams_by_default = False
    #: A protocol that belongs to one cloud has that cloud's errors, whichever server is imitated.
    own_dialect: str | None = None

    def __init__(self, reply: Reply, request: Mapping[str, Any], dialect: str, call_ids: Sequence[str] = ()) -> None:
        self.reply = reply
        self.request = request
        self.dialect = self.own_dialect or dialect
        #: The id of each of the reply's tool calls.
        self.call_ids = call_ids
        self.model = request.get("model", "")
        self.text = "".join(reply.text)

    def start(self) -> str | bytes:
        """What comes before the first piece."""
        return ""

    def keep_alive(self) -> str | bytes:
        """A frame that carries no output."""
        return ": keep-alive\n\n"

    @abstractmethod
    def piece(self, kind: PieceKind, text: str, logprob: float | None = None) -> str | bytes:
        """One piece of output. The kind "tool" starts the next tool call, and its text is the name of the tool."""

    @abstractmethod
    def error(self, message: str) -> str | bytes:
        """An error inside the stream."""

    @abstractmethod
    def finish(self, usage: Usage) -> str | bytes:
        """The finish reason and the usage."""

    def done(self) -> str:
        """The marker that ends the stream."""
        return ""

    @abstractmethod
    def whole(self, usage: Usage) -> Json:
        """The body of a response that is not streamed."""


def named_event(event: str, /, **fields: Any) -> str:
    """A server-sent event that repeats its name in its data, as the Responses and Messages APIs write it."""
    return f"event: {event}\ndata: {dumps({'type': event, **fields})}\n\n"


def logprob_entry(token: str, logprob: float) -> Json:
    """A token and its logprob, in the form that OpenAI and Ollama share."""
    return {"token": token, "logprob": logprob, "bytes": list(token.encode(errors="replace")), "top_logprobs": []}
