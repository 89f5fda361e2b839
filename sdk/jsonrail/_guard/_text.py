"""Text that arrives in pieces: making whole characters of it, keeping it, and measuring its whitespace."""

from __future__ import annotations

import codecs
import re

from jsonrail._guard._errors import runaway
from jsonrail._types._errors import ConfigError
from jsonrail._types._guard_options import Limits

_BATCH = 256
_BYTE_ORDER_MARK = "\ufeff"
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class CharacterDecoder:
    """Decodes UTF-8, joins the surrogate pairs that a server has split, and drops a leading byte order mark."""

    def __init__(self) -> None:
        # Bytes that are not UTF-8 become lone surrogates, which the parser refuses inside a string.
        self._utf8 = _Utf8Decoder("surrogateescape")
        #: The first half of a surrogate pair, if the last piece ended in one.
        self.held_half = ""
        #: How many characters were dropped before the text.
        self.dropped = 0
        #: Whether any two surrogates were joined, after which offsets no longer count the characters that were fed.
        self.has_joined = False

    @property
    def is_inside_character(self) -> bool:
        return bool(self.held_half or self._utf8.getstate()[0])

    def decode(self, piece: object, *, is_first: bool) -> str:
        """The whole characters that this piece brings. `is_first` says that none have come before."""
        if isinstance(piece, bytes | bytearray | memoryview):
            piece = self._utf8.decode(piece)
        if not isinstance(piece, str):
            raise ConfigError(f"A guard reads str or bytes, not {type(piece).__name__}.", hint="Skip empty deltas.")
        text = self.held_half + piece
        self.held_half = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        text = text.removesuffix(self.held_half)
        joined = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
        if len(joined) < len(text):
            self.has_joined = True
        if not is_first:
            return joined
        unmarked = joined.lstrip(_BYTE_ORDER_MARK)
        self.dropped += len(joined) - len(unmarked)
        return unmarked


def append_piece(parts: list[str], piece: str) -> None:
    """Append a piece to a list. Short pieces are joined in batches, since each string costs some fifty bytes."""
    parts.append(piece)
    if len(parts) >= _BATCH and len(parts[-_BATCH]) < _BATCH:
        parts[-_BATCH:] = ["".join(parts[-_BATCH:])]


def end_of_match(pattern: re.Pattern[str], text: str, index: int) -> int:
    """Return the index after what the pattern matches at `index`, or `index` itself if it does not match."""
    match = pattern.match(text, index)
    return match.end() if match else index


class WhitespaceRun:
    """Measures the latest run of whitespace, which may span several pieces. Positions are offsets in the reply."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.start = 0
        self._stop = 0

    @classmethod
    def in_text(cls, limits: Limits) -> WhitespaceRun:
        """For whitespace that is part of a text answer. It may be as long as any other repetition."""
        return cls(max(limits.whitespace, limits.repetition))

    def start_before(self, offset: int) -> int:
        """Return where the whitespace just before this offset starts. With no whitespace there, that is `offset`."""
        return self.start if offset == self._stop else offset

    def add(self, start: int, stop: int, indentation: int = 0) -> None:
        """Count whitespace. A run that is longer than both the limit and `indentation` raises `Runaway`."""
        if start != self._stop:
            self.start = start
        self._stop = stop
        if stop - self.start > self._limit and stop - self.start > indentation:
            limit = max(self._limit, indentation)
            raise runaway("whitespace", limit, self.start + limit)
