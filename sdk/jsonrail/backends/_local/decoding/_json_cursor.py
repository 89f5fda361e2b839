"""Follows a reply through its JSON, byte by byte. llguidance knows where the reply stands, but does not tell.

The cursor trusts the grammar to keep the JSON well formed, so it only has to move between four states:

    TEXT ──an opener──▶ JSON ──quote──▶ STRING ──backslash──▶ ESCAPE
    TEXT ◀─last close── JSON ◀─quote─── STRING ◀──any byte─── ESCAPE

A reply under a JSON Schema starts in JSON. A tagged reply starts in TEXT, and its openers are the tags' beginnings.
A reply under a regex or a grammar has no openers and stays in TEXT. After `{"tags": ["re`, the state is STRING, the
containers are `{[` and the tail is `re`.
"""

from __future__ import annotations

import re
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

# This is enough of a value to find it in the prompt, and little enough to keep the cost of a byte constant.
_TAIL_LENGTH = 48
_PUNCTUATION = b"{[}],: \t\r\n"
_QUOTE_OR_BACKSLASH = re.compile(rb'["\\]')


class LexerState(IntEnum):
    TEXT = auto()
    JSON = auto()
    STRING = auto()
    ESCAPE = auto()


# Looking a member up on its enum is slow in Python 3.11, and these are needed many times for each token.
TEXT, JSON, STRING, ESCAPE = LexerState


class JsonCursor(NamedTuple):
    """A position in a reply. It is immutable, so a rollback only needs the old cursor."""

    state: LexerState = LexerState.TEXT
    #: The texts after which JSON begins.
    openers: tuple[bytes, ...] = ()
    #: The opening brackets that have not been closed.
    containers: bytes = b""
    #: The string that is open, or that comes next, is an object's key.
    at_key: bool = False
    #: The last bytes of the open string's content, of the number or literal, or of the text outside JSON.
    tail: bytes = b""
    #: How many bytes follow the opening quote of the open string.
    string_length: int = 0
    #: The open string holds an odd number of escaped quotes, so a quotation inside it has not ended.
    in_quotation: bool = False

    @property
    def in_json(self) -> bool:
        return self.state is not TEXT

    @property
    def in_string(self) -> bool:
        return self.state is STRING or self.state is ESCAPE

    @property
    def after_digit(self) -> bool:
        """Whether the last byte is a digit of a JSON number."""
        return self.state is JSON and self.tail[-1:].isdigit()

    @property
    def in_list(self) -> bool:
        """Whether the innermost container is a list, and no string is open."""
        return self.state is JSON and self.containers.endswith(b"[")

    def after(self, data: bytes) -> JsonCursor:
        """The cursor once `data` has been written."""
        if not data:
            return self
        state, openers, containers, at_key, tail, length, in_quotation = self
        if state is STRING:
            if not _QUOTE_OR_BACKSLASH.search(data):
                tail = (tail + data)[-_TAIL_LENGTH:]
                return JsonCursor(state, openers, containers, at_key, tail, length + len(data), in_quotation)
            if data.startswith(b'"'):
                # What the string held no longer matters, so the end of any other string in this place is the same.
                return _after_bytes(JsonCursor(state, openers, containers, at_key), data)
        elif state is TEXT and not openers:
            return self
        return _after_bytes(self, data)

    def closing_quote(self, data: bytes) -> int | None:
        """The index of the first quote in `data` that would close a string."""
        index = data.find(b'"')
        if index >= 0 and self.state is JSON:
            index = data.find(b'"', index + 1)  # The first one opens the string.
        while index >= 0:
            if self.after(data[:index]).state is STRING:
                return index
            index = data.find(b'"', index + 1)
        return None

    def touches_value(self, data: bytes) -> bool:
        """Whether `data` holds more than keys and the punctuation between values."""
        cursor = self
        for byte in data:
            is_punctuation = cursor.state is JSON and byte in _PUNCTUATION
            if not is_punctuation and not cursor.at_key:
                return True
            cursor = cursor._after_byte(bytes([byte]))
        return False

    def _after_byte(self, byte: bytes) -> JsonCursor:
        match self.state:
            case LexerState.TEXT:
                return self._in_text(byte)
            case LexerState.JSON:
                return self._in_json(byte)
            case LexerState.STRING if byte == b'"':
                return self._after_value(byte, self.containers)
            case LexerState.STRING if byte == b"\\":
                return self._in_string(byte, LexerState.ESCAPE)
            case LexerState.ESCAPE if byte == b'"':
                return self._in_string(byte, LexerState.STRING)._replace(in_quotation=not self.in_quotation)
            case _:
                return self._in_string(byte, LexerState.STRING)

    def _in_text(self, byte: bytes) -> JsonCursor:
        tail = self.tail + byte
        if tail.endswith(self.openers):
            return JsonCursor(LexerState.JSON, self.openers)
        longest_opener = max(map(len, self.openers), default=1)
        return self._replace(tail=tail[-longest_opener:])

    def _in_json(self, byte: bytes) -> JsonCursor:
        if byte.isalnum() or byte in b"+-.":
            return self._replace(tail=(self.tail + byte)[-_TAIL_LENGTH:])
        if byte == b'"':
            return self._replace(state=LexerState.STRING, tail=b"", string_length=0, in_quotation=False)
        if byte in b"{[":
            return self._replace(containers=self.containers + byte, at_key=byte == b"{", tail=b"")
        if byte in b"}]":
            return self._replace(at_key=False)._after_value(byte, self.containers[:-1])
        if byte in b",:" and self.containers:
            return self._replace(at_key=byte == b"," and self.containers.endswith(b"{"), tail=b"")
        if self.tail:
            return self._after_value(byte, self.containers)
        return self

    def _in_string(self, byte: bytes, state: LexerState) -> JsonCursor:
        tail = (self.tail + byte)[-_TAIL_LENGTH:]
        return self._replace(state=state, tail=tail, string_length=self.string_length + 1)

    def _after_value(self, byte: bytes, containers: bytes) -> JsonCursor:
        """The cursor after `byte` has ended a key or a value, which leaves `containers` open."""
        if containers:
            return self._replace(state=LexerState.JSON, containers=containers, tail=b"")
        return JsonCursor(LexerState.TEXT, self.openers, tail=byte)


@lru_cache(maxsize=1024)
def _after_bytes(cursor: JsonCursor, data: bytes) -> JsonCursor:
    """Replies have the same punctuation in the same places over and over, so the result is cached."""
    for byte in data:
        cursor = cursor._after_byte(bytes([byte]))
    return cursor
