"""Judges whether a model meant a bare quote to close its JSON string, from what it writes next."""

from __future__ import annotations

import re
from enum import Enum, auto

from jsonrail.backends._local.decoding._json_cursor import JsonCursor

_MORE_JSON = re.compile(
    rb"""
      \s* [}\]]                  # the container ends
    | [ ,]* [\r\n\t]             # the line ends
    | \s* [,:] \s* ["{\[}\]]     # another key or value follows
    | \s* ```                    # the code block ends
    """,
    re.VERBOSE,
)
_JSON_OR_PROSE = re.compile(rb" *[,:]? *")
_WORD = re.compile(rb" ?[0-9A-Za-z\x80-\xff]")


class QuoteMeaning(Enum):
    CLOSES_STRING = auto()
    TEXT = auto()
    UNDECIDED = auto()


def meaning_of_quote(before: JsonCursor, following: bytes) -> QuoteMeaning:
    """Judge a quote that stands at the cursor `before`, and that the model follows with `following`."""
    if _MORE_JSON.match(following):
        return QuoteMeaning.CLOSES_STRING
    if _JSON_OR_PROSE.fullmatch(following):
        return QuoteMeaning.UNDECIDED
    opens_quotation = before.tail.endswith((b" ", b"(")) and not following.startswith((b",", b":"))
    if before.in_quotation or opens_quotation or _WORD.match(following):
        return QuoteMeaning.TEXT
    return QuoteMeaning.CLOSES_STRING


def quote_is_text(before: JsonCursor, following: bytes) -> bool:
    """The last word on a quote, when no more of what follows will be seen."""
    meaning = meaning_of_quote(before, following)
    if meaning is QuoteMeaning.UNDECIDED:
        # Tokenizers write a lone space before a digit, and in an open quotation a digit is more text.
        return before.in_quotation and following == b" "
    return meaning is QuoteMeaning.TEXT
