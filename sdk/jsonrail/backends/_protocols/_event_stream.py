"""Cuts AWS's binary event stream into frames. All its numbers are big-endian, and each message is:

    total length (4 bytes) | length of the headers (4) | CRC-32 of those eight bytes (4)
    headers | payload | CRC-32 of all that came before (4)

An event becomes the frame `{its type: its payload}`, and an exception becomes `{"error": ...}`.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from jsonrail.backends._protocols._fields import Fields
from jsonrail.backends._protocols._framing import MAX_FRAME_BYTES, BadFrame, Framer

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
#: The size of a header's value, by its type. Bytes and strings, which are types 6 and 7, begin with their length.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_SIZED_TYPES = (6, 7)
# No message is so long that its length begins with one of these.
_STARTS_OF_TEXT = (b"{", b"<", b" ", b"\r", b"\n")


class EventStreamFramer(Framer):
    """A body that is text, such as a whole reply or a proxy's page, is left to the base class."""

    def __init__(self) -> None:
        super().__init__()
        self._is_text: bool | None = None
        self._unread = bytearray()

    def feed(self, data: bytes) -> Iterator[Any]:
        if self._is_text is None:
            self._is_text = data.startswith(_STARTS_OF_TEXT)
        if self._is_text:
            yield from super().feed(data)
            return
        self._unread += data
        while len(self._unread) >= _PRELUDE.size:
            size, headers_size = _checked_sizes(self._unread[: _PRELUDE.size])
            if len(self._unread) < size:
                return
            message = _checked(self._unread[:size])
            del self._unread[:size]
            payload_start = _PRELUDE.size + headers_size
            yield _frame(_headers(message[_PRELUDE.size : payload_start]), message[payload_start:])


def _checked(data: bytearray) -> bytes:
    """The data without the checksum at its end."""
    content = bytes(data[:-_CHECKSUM_BYTES])
    if zlib.crc32(content) != int.from_bytes(data[-_CHECKSUM_BYTES:]):
        raise BadFrame("a frame with a wrong checksum")
    return content


def _checked_sizes(prelude: bytearray) -> tuple[int, int]:
    """A wrong size is refused at once, since we would otherwise wait for bytes that never come."""
    _checked(prelude)
    size, headers_size, _ = _PRELUDE.unpack(prelude)
    if size > MAX_FRAME_BYTES:
        raise BadFrame(f"a frame of more than {MAX_FRAME_BYTES >> 20} MiB")
    if size < _PRELUDE.size + headers_size + _CHECKSUM_BYTES:
        raise BadFrame("a frame that is shorter than its headers")
    return size, headers_size


def _headers(data: bytes) -> dict[str, str]:
    """Each header is the length of its name, the name, a type and a value. Only those with text matter here."""
    headers, start = {}, 0
    while start < len(data):
        name_end = start + 1 + data[start]
        name, kind, value_start = data[start + 1 : name_end], data[name_end], name_end + 1
        if kind in _SIZED_TYPES:
            start = value_start + 2 + int.from_bytes(data[value_start : value_start + 2])
            headers[name.decode(errors="replace")] = data[value_start + 2 : start].decode(errors="replace")
        else:
            start = value_start + _VALUE_BYTES[kind]
    if start > len(data):
        raise BadFrame("a frame whose last header is cut off")
    return headers


def _frame(headers: dict[str, str], payload: bytes) -> Fields:
    if headers[":message-type"] == "error":
        return {"error": {"type": headers.get(":error-code"), "message": headers.get(":error-message")}}
    try:
        content = json.loads(payload or b"{}")
    except (ValueError, RecursionError):
        raise BadFrame("a frame that is not JSON") from None
    if headers[":message-type"] == "exception":
        return {"error": {**content, "type": headers.get(":exception-type")}}
    return {headers[":event-type"]: content}
