"""Cuts the bytes of a response into frames, which are JSON values.

A body may be server-sent events, lines of JSON, or one whole document. Content types are too often wrong to go by, so
the `Framer` judges each line by how it looks:

    data: {"a": 1}       an event whose data is the frame {"a": 1}
    data: [DONE]         the frame `DONE`
    event: error         the data of this event is an error, and becomes {"error": ...}
    {"a": 1}             a frame on a line of its own
    : ping               nothing, like `id:` and `retry:`

A line that opens an object or array and is not whole JSON begins a frame of several lines. In an event, that frame
ends at the next blank line. Outside one, it is an indented document that ends with the body. Lines are cut as bytes, so
U+2028 is no line break, and a character may be split between two reads.
"""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from pydantic_core import from_json

MAX_FRAME_BYTES = 16 << 20
#: The frame that ends an event stream.
DONE = object()
_NOT_JSON = object()
_OPENING_BRACKETS = (b"{", b"[")


class BadFrame(Exception):
    """The stream cannot be read any further. To skip the frame would be to lose text without a sign."""


class _FramerState(Enum):
    BETWEEN_FRAMES = auto()
    #: In an event whose data spans several lines.
    IN_EVENT = auto()
    #: In an event that is marked as an error.
    IN_ERROR = auto()
    #: In a document of several lines, which takes up the rest of the body.
    IN_DOCUMENT = auto()


class _Buffer:
    """Pieces of a line or of a frame, up to the size of the largest frame."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self._size = 0

    def add(self, piece: bytes) -> None:
        self.pieces.append(piece)
        self._size += len(piece) + 1
        if self._size > MAX_FRAME_BYTES:
            raise BadFrame(f"a frame of more than {MAX_FRAME_BYTES >> 20} MiB")

    def take(self, separator: bytes) -> bytes:
        joined = separator.join(self.pieces)
        self.pieces, self._size = [], 0
        return joined


class Framer:
    """Serves one response. Push its bytes into `feed`, and call `close` at its end."""

    def __init__(self) -> None:
        #: Some line was neither part of an event nor JSON, as in a proxy's page.
        self.saw_stray_line = False
        self._state = _FramerState.BETWEEN_FRAMES
        self._line = _Buffer()
        self._frame = _Buffer()
        self._after_carriage_return = False

    def feed(self, data: bytes) -> Iterator[Any]:
        """The frames that these bytes complete."""
        lines, rest = self._split(data)
        between_frames = _FramerState.BETWEEN_FRAMES
        for line in lines:
            # Nearly every line is a whole frame or the blank line after one, so those two take a short path.
            if self._state is between_frames:
                if not line:
                    continue
                if line[:6] == b"data: ":
                    try:
                        frame = from_json(line[6:], cache_strings="keys")
                    except ValueError:
                        pass
                    else:
                        yield frame
                        continue
            yield from self._read_line(line)
        if rest:
            self._line.add(rest)

    def close(self) -> Iterator[Any]:
        """The last frame, if it lacks only its line ending. One that was cut off is dropped."""
        if self._line.pieces:
            yield from self.feed(b"\n")
        if self._frame.pieces:
            frame = self._parse(self._frame.take(b"\n"))
            if frame is not _NOT_JSON:
                yield frame

    def _split(self, data: bytes) -> tuple[list[bytes], bytes]:
        """The lines that these bytes complete, and the start of the next."""
        if self._after_carriage_return:
            data = data.removeprefix(b"\n")
        self._after_carriage_return = data.endswith(b"\r")
        lines, rest = data.splitlines(), b""
        if lines and not data.endswith((b"\n", b"\r")):
            rest = lines.pop()
        if lines and self._line.pieces:
            lines[0] = self._line.take(b"") + lines[0]
        return lines, rest

    def _read_line(self, line: bytes) -> Iterator[Any]:
        line = line.removeprefix(codecs.BOM_UTF8)
        name, _, value = line.partition(b":")
        value = value.strip()
        if self._state is _FramerState.IN_DOCUMENT:
            self._frame.add(line)
        elif not line:
            yield from self._end_event()
        elif name == b"data":
            yield from self._read_data(value, _FramerState.IN_EVENT)
        elif name == b"error":  # Older builds of llama.cpp send errors in a field of their own.
            self._state = _FramerState.IN_ERROR
            yield from self._read_data(value, _FramerState.IN_ERROR)
        elif name == b"event":
            self._name_event(value)
        elif line.lstrip().startswith(_OPENING_BRACKETS):
            yield from self._read_data(line.strip(), _FramerState.IN_DOCUMENT)
        elif name not in (b"", b"id", b"retry"):
            self.saw_stray_line = True

    def _name_event(self, name: bytes) -> None:
        if name == b"error":
            self._state = _FramerState.IN_ERROR
        elif not self._frame.pieces:
            self._state = _FramerState.BETWEEN_FRAMES

    def _read_data(self, payload: bytes, state_if_unfinished: _FramerState) -> Iterator[Any]:
        if self._frame.pieces:
            self._frame.add(payload)
        elif payload == b"[DONE]":
            yield DONE
        elif (frame := self._parse(payload)) is not _NOT_JSON:
            yield frame
        elif payload.startswith(_OPENING_BRACKETS):
            self._frame.add(payload)
            if self._state is _FramerState.BETWEEN_FRAMES:
                self._state = state_if_unfinished
        elif payload and self._state is _FramerState.IN_ERROR:
            yield {"error": payload.decode(errors="replace")}

    def _end_event(self) -> Iterator[Any]:
        if self._frame.pieces:
            frame = self._parse(self._frame.take(b"\n"))
            if frame is _NOT_JSON:
                raise BadFrame("a frame that is not JSON")
            yield frame
        self._state = _FramerState.BETWEEN_FRAMES

    def _parse(self, payload: bytes) -> Any:
        frame = _load(payload)
        if frame is _NOT_JSON or self._state is not _FramerState.IN_ERROR:
            return frame
        says_error = isinstance(frame, dict) and "error" in frame
        return frame if says_error else {"error": frame}


def _load(payload: bytes) -> Any:
    try:
        return from_json(payload, cache_strings="keys")
    except ValueError:
        pass
    try:
        return json.loads(payload)  # This is slower, but it takes half a surrogate pair.
    except (ValueError, RecursionError):
        return _NOT_JSON
