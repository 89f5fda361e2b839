"""Undoes how a text was printed or marked up, and keeps the way back to its offsets.

Every reader of this package works on the plain text. "Brook &amp; Sons" becomes "Brook & Sons", and the place of
"Sons" there, 8-12, leads back to 12-16.
"""

from __future__ import annotations

import html
import unicodedata
from array import array
from bisect import bisect_right
from typing import NamedTuple

import regex

_PRINTING = regex.compile(
    r"""
    (?=[^\x20\w]|[^\x00-\x7f])    # This is only for speed.
    (?:
      (?P<entity>&(?:\#[0-9]{1,7}|\#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,30});)
    | \\(?P<escaped>[!-/:-@\[\]-`{-~])                                  # Markdown's escapes
    | (?P<space></?(?i:b|i|u|em|strong|span|mark|br|p|td)\ ?/?>|(?<=\n)(?:>\ ?)++(?=\p{L}))
    | (?P<composed>[\ufb00-\ufb06\u0622\u0623\u0625])                   # Ligatures, and alef with a sign
    | (?P<surrogate>\p{Cs})
    # The rest is dropped: a hyphen that breaks a word at a line's end, invisible marks, trade marks and vowel marks.
    | (?<=\p{L})(?:[\-\u2010\xad¬][\ \t]*+\r?\n[\ \t]*+|[\x02\ufffe])(?=\p{Ll})  # PDF readers write the last two.
    | (?!(?<!\d)\u200b|\u200d\p{So})[\p{Cf}\p{Variation_Selector}™®]
    | [\u0640\u064b-\u065f\u0670[[\u0591-\u05c7]&&\p{Mn}]]
    | (?<=\p{Cyrillic})\u0301
    )
    """,
    regex.VERBOSE | regex.V1,
)


class Span(NamedTuple):
    """A place in a text, such that `text[start:end]` is the passage."""

    start: int
    end: int


class PlainText:
    """A text without the marks of its printing."""

    def __init__(self, printed: str) -> None:
        #: Where each replacement ends, in the plain text and in the printed one.
        self._plain_ends = array("i", [0])
        self._printed_ends = array("i", [0])
        self.text = _PRINTING.sub(self._replace, printed)

    def printed_span(self, span: Span) -> Span:
        """Return where a passage of the plain text stands in the printed one."""
        if len(self._plain_ends) == 1:
            return span
        return Span(self._printed_offset(span.start), self._printed_offset(span.end))

    def _printed_offset(self, offset: int) -> int:
        index = bisect_right(self._plain_ends, offset) - 1
        return self._printed_ends[index] + offset - self._plain_ends[index]

    def _replace(self, match: regex.Match[str]) -> str:
        plain = _plain_form(match)
        self._plain_ends.append(self._plain_ends[-1] + match.start() - self._printed_ends[-1] + len(plain))
        self._printed_ends.append(match.end())
        return plain


def plain(printed: str) -> str:
    """Return a text without the marks of its printing."""
    return _PRINTING.sub(_plain_form, printed)


def _plain_form(match: regex.Match[str]) -> str:
    match match.lastgroup:
        case "entity":
            character = html.unescape(match[0])
            return character if len(character) > 2 else plain(character)
        case "escaped":
            return match["escaped"]
        case "space":
            return " "
        case "composed":
            return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", match[0])))
        case "surrogate":
            # Half of a character cannot be encoded, and makes the native libraries panic.
            return "\ufffd"
    return ""
