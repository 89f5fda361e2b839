"""What is known about the string or key that is being read."""

from __future__ import annotations

from enum import Enum, auto

from jsonrail._guard.checking._builder import Builder
from jsonrail._guard.syntax._backslashes import LOOKBEHIND, BareBackslashes
from jsonrail._guard.syntax._punctuation import STRAIGHT_QUOTE, straighten
from jsonrail._guard.syntax._quotes import LOOKAHEAD
from jsonrail._types._events import RepairKind


class Quoting(Enum):
    """How a string is delimited."""

    STRAIGHT = auto()
    #: Any curly or straight quote of the same kind may close it, since models lose track of which way they face.
    CURLY = auto()
    TRIPLE = auto()


STRAIGHT, CURLY, TRIPLE = Quoting


class StringToken:
    """The state of one string, which the readers of its quotes and of its escapes share."""

    def __init__(self, builder: Builder, opening_mark: str, start: int, is_key: bool) -> None:
        self._builder = builder
        #: The straight quote, single or double, that the opening mark is or stands for.
        self.quote = STRAIGHT_QUOTE[opening_mark]
        self.quoting = STRAIGHT if opening_mark == self.quote else CURLY
        #: The offset of the opening mark in the reply.
        self.start = start
        self.is_key = is_key
        #: The pieces of the string as the model wrote them, and as they were read.
        self.raw: list[str] = []
        self.text: list[str] = []
        #: The kinds of repair that have been reported for this string.
        self.repairs: tuple[RepairKind, ...] = ()
        #: How many quotations stray quotes have opened and not closed.
        self.quotations = 0
        self.has_curly_opener = False
        self.has_escapes = False
        #: It is set at the first backslash that starts no escape.
        self.bare_backslashes: BareBackslashes | None = None

    def report(self, kind: RepairKind, offset: int) -> None:
        """Report a repair, unless this string has had one of its kind."""
        if kind not in self.repairs:
            self.repairs += (kind,)
            self._builder.repaired(kind, offset)

    def raw_tail(self) -> str:
        """Return the end of the raw text and forget the rest, which is only needed until backslashes prove bare."""
        self.raw = ["".join(self.raw)[-LOOKBEHIND:]]
        return self.raw[0]

    def lookahead(self, text: str, index: int) -> str:
        """Return the text from `index` on, as the rules for quotes need it."""
        ahead = text[index : index + LOOKAHEAD]
        return straighten(ahead) if self.quoting is CURLY else ahead

    def straightened(self, text: str) -> str:
        """In a string that curly quotes delimit, they count as straight ones."""
        return straighten(text) if self.quoting is CURLY else text
