"""Turning the pieces of a reply into whole characters."""

from __future__ import annotations

import codecs

from jsonrail._types._errors import ConfigError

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
