"""Bytes to JSON frames: server-sent events, lines of JSON, or one whole document.

Content types are too often wrong to go by, so each line speaks for itself. Lines are cut as bytes, which keeps U+2028
and split UTF-8 harmless.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_core import from_json

MAX_FRAME_BYTES = 16 << 20
DONE = object()


class BadFrame(Exception):
    """The stream cannot be read any further. To skip the frame would be to lose text without a sign."""


@contextmanager
def known_shape() -> Iterator[None]:
    """Around code that reads frames without checking their types."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        raise BadFrame("a frame of an unknown shape") from error


class Framer:
    def __init__(self) -> None:
        #: Some line was neither part of an event nor JSON, as in a proxy's page.
        self.stray = False
        self._unfinished: list[bytes] = []
        #: The lines so far of a frame that spans several.
        self._held: list[bytes] = []
        self._size = 0
        self._bare = False
        self._is_error = False
        self._after_return = False

    def feed(self, data: bytes) -> Iterator[Any]:
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        lines = data.splitlines()
        rest = lines.pop() if lines and not data.endswith((b"\n", b"\r")) else b""
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._size -= sum(map(len, self._unfinished))
            self._unfinished.clear()
        for line in lines:
            if self._held or self._is_error:
                yield from self._unusual(line)
            elif line[:6] == b"data: ":
                try:
                    frame = from_json(line[6:], cache_strings="keys")
                except ValueError:
                    yield from self._unusual(line)
                else:
                    yield frame
            elif line:
                yield from self._unusual(line)
        if rest:
            self._keep(self._unfinished, rest)

    def close(self) -> Iterator[Any]:
        """The last frame, if it lacks only its line ending. One that was cut off is dropped."""
        if self._unfinished:
            yield from self.feed(b"\n")
        if self._held:
            yield from self._parse(b"\n".join(self._held))

    def _unusual(self, line: bytes) -> Iterator[Any]:
        line = line.removeprefix(b"\xef\xbb\xbf")
        name, _, value = line.partition(b":")
        if self._bare:
            self._keep(self._held, line + b"\n")
        elif not line:
            yield from self._end_event()
        elif name in (b"data", b"error"):
            # llama.cpp once sent errors in a field of their own.
            self._is_error |= name == b"error"
            yield from self._data(value.strip())
        elif name == b"event":
            self._is_error = value.strip() == b"error"
        elif line.lstrip()[:1] in (b"{", b"["):
            yield from self._data(line.strip())
            self._bare = bool(self._held)
        elif name not in (b"", b"id", b"retry"):
            self.stray = True

    def _data(self, payload: bytes) -> Iterator[Any]:
        if self._held:
            self._keep(self._held, payload)
        elif payload == b"[DONE]":
            yield DONE
        elif frames := self._parse(payload):
            yield from frames
        elif payload[:1] in (b"{", b"["):
            self._keep(self._held, payload)
        elif payload and self._is_error:
            yield {"error": payload.decode(errors="replace")}

    def _end_event(self) -> Iterator[Any]:
        if self._held:
            payload = b"\n".join(self._held)
            self._size -= sum(map(len, self._held))
            self._held.clear()
            if not (frames := self._parse(payload)):
                raise BadFrame("a frame that is not JSON")
            yield from frames
        self._is_error = False

    def _parse(self, payload: bytes) -> tuple[Any, ...]:
        try:
            frame = from_json(payload, cache_strings="keys")
        except ValueError:
            try:
                frame = json.loads(payload)  # Slower, but it takes half a surrogate pair.
            except (ValueError, RecursionError):
                return ()
        return (
            ({"error": frame},) if self._is_error and not (isinstance(frame, dict) and "error" in frame) else (frame,)
        )

    def _keep(self, parts: list[bytes], data: bytes) -> None:
        parts.append(data)
        self._size += len(data)
        if self._size > MAX_FRAME_BYTES:
            raise BadFrame(f"a frame of more than {MAX_FRAME_BYTES >> 20} MiB")
