"""What the chat and responses protocols have in common, for a wrapped client."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jsonrail._wrap._channel import Channel
from jsonrail.backends._base import Delta, Finish, Message
from jsonrail.calls._modes import Mode

Json = dict[str, Any]
#: Opens the channel for a message's content (given `None`) or for the named tool. `None` if nothing is to be checked.
Open = Callable[[str | None], Channel | None]


@dataclass(slots=True)
class Frames(Delta):
    """The frames of one read. `text` is only the sign that they hold output, of whatever kind."""

    frames: list[Json] = field(default_factory=list)


class Api(ABC):
    """The caller's request body, and how to vary it."""

    #: What ends a stream.
    trailer = b""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.live = bool(body.get("stream"))

    @property
    @abstractmethod
    def format(self) -> Json:
        """The requested output format, flat: `type`, and for a schema `name` and `schema`."""

    @property
    def wants_json(self) -> bool:
        return self.format.get("type") in ("json_schema", "json_object")

    @property
    def checked(self) -> bool:
        """Without a schema, a call gets the deadlines and nothing else."""
        return self.wants_json or bool(self.functions)

    @property
    @abstractmethod
    def functions(self) -> list[Json]:
        """The function tools, flat: `name`, `parameters` and `strict`."""

    @property
    @abstractmethod
    def messages(self) -> Sequence[Message]: ...

    @abstractmethod
    def varied(self, wanted: Json | None, functions: dict[str, Json], told: Mode | None, more: list[Message]) -> Json:
        """A streaming body with this format and these functions, `told` described, and more messages."""

    @abstractmethod
    def reply(self, open_channel: Open | None) -> Reply: ...


class Reply(ABC):
    """A `Reader` whose steps are frames for the caller. Without `open_channel` they pass as they are."""

    def __init__(self, api: Api, open_channel: Open | None) -> None:
        self._api = api
        self._open = open_channel
        self._channels: dict[Hashable, Channel | None] = {}
        self._latest: Channel | None = None
        self._pending: list[Json] = []
        # Frames are held until one has real output, since a stream can be retried only until its first is out.
        self._has_output = False
        self.began = False

    @abstractmethod
    def summarise(self, frames: list[Json]) -> Frames:
        """What the attempt loop needs to know of these frames."""

    @abstractmethod
    def frames_of(self, frame: Json) -> list[Json]:
        """The frame itself or, if it is a whole reply from a server that does not stream, the frames it stands for."""

    @abstractmethod
    def whole(self, frames: list[Json]) -> Json:
        """The body of an unstreamed response."""

    @abstractmethod
    def _rewrite(self, frame: Json) -> Iterator[Json]: ...

    @abstractmethod
    def _ending(self) -> Iterator[Json]: ...

    def verdict(self) -> Finish | None:
        """How the reply ended, given that the server sends no more. It may have ignored `n`."""
        return None

    def encode(self, frame: Json) -> bytes:
        return b"data: %s\n\n" % json.dumps(frame).encode()

    def completion(self) -> Json:
        """What the package's `LengthFinishReasonError` carries."""
        choice = {"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": self.text}}
        return {"object": "chat.completion", "choices": [choice]}

    @property
    def text(self) -> str:
        return self._latest.label + self._latest.reading.text if self._latest else ""

    @property
    def thinking(self) -> bool:
        return bool(self._latest and self._latest.reading.thinking)

    @property
    def complete(self) -> bool:
        # Another tool call may always follow, so only a lone document can vouch for the reply.
        return self._alone and all(channel.reading.complete for channel in self._checked())

    @property
    def settled(self) -> bool:
        return self._alone and all(channel.reading.settled for channel in self._checked())

    @property
    def _alone(self) -> bool:
        return len(self._channels) == (self._api.body.get("n") or 1) and all(
            c and not c.label for c in self._channels.values()
        )

    def snapshot(self) -> Any:
        return self._latest.reading.snapshot() if self._latest else None

    def feed(self, delta: Delta) -> Iterator[list[Json]]:
        assert isinstance(delta, Frames)
        self.began |= bool(delta.frames)
        if self._open is None:
            self._pending += delta.frames
            self._has_output |= bool(delta.text or delta.reasoning)
        else:
            for frame in delta.frames:
                self._pending += self._rewrite(frame)
        if self._has_output and self._pending and self._api.live:
            frames, self._pending = self._pending, []
            yield frames

    def finish(self) -> Iterator[list[Json]]:
        yield [*self._pending, *(self._ending() if self._open else ())]

    def _checked(self) -> list[Channel]:
        return [channel for channel in self._channels.values() if channel]

    def _channel(self, key: Hashable, tool: str | None = None) -> Channel | None:
        assert self._open
        if key not in self._channels:
            self._channels[key] = self._open(tool)
        self._latest = self._channels[key] or self._latest
        return self._channels[key]

    def _through(self, channel: Channel | None, text: str) -> str:
        text = channel.feed(text) if channel else text
        self._has_output |= bool(text)
        return text

    def _close(self, channel: Channel, *, beside_tools: bool = False) -> str:
        self._latest = channel
        reading = channel.reading
        if channel.label and not channel.closed and not reading.text.strip():
            # Servers send no text at all for a function without arguments.
            return channel.feed("{}") + channel.close()
        if beside_tools and not channel.label and not channel.written and not reading.complete:
            # Words that introduce a tool call are not an answer.
            return channel.set_aside()
        return channel.close()
