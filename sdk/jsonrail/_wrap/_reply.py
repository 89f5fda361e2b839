"""What the chat and responses APIs share in passing a reply on to the program.

The program gets the server's own frames, since they hold far more than a `Delta` does. A reply passes through here
twice:

1. The backend calls `receive` with the bytes of each read. The protocol's reader makes a delta of them, by which the
   attempt loop runs its clocks, and the frames ride along in that delta.
2. The loop calls `feed` with the delta. Each JSON document in the frames goes through a `Channel`, which checks it,
   and the frames are given out with the channel's text in place of the model's.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jsonrail._wrap._channel import Channel
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._base import Delta, Finish
from jsonrail.backends.protocols import Fields, ReplyReader

#: Opens the channel for the named tool's arguments or, given `None`, for a message's content. It returns `None` if that
#: text is not to be checked.
OpenChannel = Callable[[str | None], Channel | None]
#: Where a document is in a reply: a choice and a tool call (`None` for the content), or an output item and its part.
Place = tuple[int, int | None]


@dataclass(slots=True)
class DeltaWithFrames(Delta):
    """A delta, and the frames that it was read from."""

    frames: Sequence[Fields] = ()


class WrappedReply(ABC):
    """A `ReplyHandler` whose steps are lists of frames for the program."""

    #: What follows the last frame of a stream.
    trailer = b""

    def __init__(self, request: ProgramRequest, open_channel: OpenChannel) -> None:
        self._request = request
        self._checked = request.checked
        self._open_channel = open_channel
        self._channels: dict[Place, Channel | None] = {}
        self._latest: Channel | None = None
        #: The frames that the reader has read since the last delta.
        self._received: list[Fields] = []
        # A stream can be retried only until its first frame is out, so frames are held until one has real output.
        self._held: list[Fields] = []
        self._has_output = False

    @abstractmethod
    def new_reader(self) -> ReplyReader:
        """The reader for a response, which adds each of its frames to `_received`."""

    @abstractmethod
    def whole(self, frames: list[Fields]) -> Fields:
        """The body of an unstreamed response."""

    @abstractmethod
    def _parsed_values(self, parsed: Any) -> Iterator[tuple[Place, Any, str]]:
        """Where the package's `parse` has put the value of each document: its place, an object and an attribute."""

    @abstractmethod
    def _finish(self, delta: Delta, reader: ReplyReader) -> Finish | None:
        """How the reply has ended, if it has. Prose may end for any reason, as it would unwrapped."""

    @abstractmethod
    def _rewrite(self, frame: Fields) -> Iterator[Fields]:
        """The frames to give out for this one, in a checked reply."""

    @abstractmethod
    def _ending(self) -> Iterator[Fields]:
        """Close every document of a checked reply, and give the frames that were waiting for the verdict."""

    def receive(self, reader: ReplyReader, data: bytes) -> DeltaWithFrames:
        delta = reader.feed(data)
        frames = self._received.copy()
        self._received.clear()
        ends_as_it_will = reader.done and self._request.passes_through
        return DeltaWithFrames(
            text=delta.text + delta.refusal,  # To the program, a refusal is an answer like any other.
            reasoning=delta.reasoning,
            tool_calls=delta.tool_calls,
            usage=delta.usage,
            busy=delta.busy,
            model=delta.model,
            finish="stop" if ends_as_it_will else self._finish(delta, reader),
            frames=frames,
        )

    def restore_classes(self, parsed: Any) -> None:
        """Put the guard's values in what the package's `parse` returns, wherever its own may be of the wrong class.

        The model shows which class of a union it means by the keys that it writes, even as null. The program's shape
        leaves such keys out, and the package parses that text.
        """
        for place, holder, attribute in self._parsed_values(parsed):
            channel = self._channels.get(place)
            if channel and getattr(holder, attribute, None) is not None and channel.text_hides_classes:
                setattr(holder, attribute, channel.reading.value)

    def encode(self, frame: Fields) -> bytes:
        return b"data: %s\n\n" % json.dumps(frame).encode()

    def cut_completion(self) -> Fields:
        """What the package's `LengthFinishReasonError` carries."""
        choice = {"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": self.text}}
        return {"object": "chat.completion", "choices": [choice]}

    @property
    def text(self) -> str:
        return self._latest.labelled_text if self._latest else ""

    @property
    def thinking(self) -> bool:
        return self._latest is not None and self._latest.reading.thinking

    @property
    def complete(self) -> bool:
        return self._is_only_content and all(channel.reading.complete for channel in self._open_channels())

    @property
    def settled(self) -> bool:
        return self._is_only_content and all(channel.reading.settled for channel in self._open_channels())

    def snapshot(self) -> Any:
        return self._latest.reading.snapshot() if self._latest else None

    def feed(self, delta: Delta) -> Iterator[list[Fields]]:
        assert isinstance(delta, DeltaWithFrames)
        if self._checked:
            for frame in delta.frames:
                self._held += self._rewrite(frame)
        else:
            self._held += delta.frames
            # The input of a hosted tool is no output in a `Delta`, but the program is waiting to show it.
            if not self._has_output:
                self._has_output = delta.has_output or any(frame.get("delta") for frame in delta.frames)
        if self._has_output and self._held and self._request.streamed:
            frames, self._held = self._held, []
            yield frames

    def finish(self) -> Iterator[list[Fields]]:
        if self._checked:
            self._held += self._ending()
        yield self._held

    @property
    def _is_only_content(self) -> bool:
        """Each choice has one checked document, and no tool call. After a call another may always follow."""
        if len(self._channels) != self._request.choices:
            return False
        return all(channel and channel.tool is None for channel in self._channels.values())

    def _open_channels(self) -> list[Channel]:
        return [channel for channel in self._channels.values() if channel]

    def _channel(self, place: Place, tool: str | None = None) -> Channel | None:
        """The channel of the document at this place, which is opened at its first use."""
        if place not in self._channels:
            self._channels[place] = self._open_channel(tool)
        self._latest = self._channels[place] or self._latest
        return self._channels[place]

    def _through(self, channel: Channel | None, text: str) -> str:
        """The text to give out for this piece of the model's."""
        if channel:
            text = channel.feed(text)
        if text:
            self._has_output = True
        return text

    def _close(self, channel: Channel, *, beside_calls: bool = False) -> str:
        """Validate a document, and return the rest of its text."""
        self._latest = channel
        if channel.tool is not None:
            if not channel.closed and not channel.reading.text.strip():
                # Servers send no text at all for a function without arguments.
                return channel.feed("{}") + channel.close()
        elif beside_calls and not channel.written and not channel.reading.complete:
            # Words that introduce a tool call are not an answer.
            return channel.set_aside()
        return channel.close()
