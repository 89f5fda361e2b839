"""Splits plain text into tokens that are equal whenever two passages differ only in their form.

A token is a word, a number, or one character of any other kind. In scripts that put no spaces between their words,
each character is a token. Whitespace only separates tokens. A token's key has its case, its Unicode form and its
kind of quote or dash folded away, and the token keeps its offsets in the text. So a passage is found by
comparing keys, and its place is exact however much the folding changes its length.

For example, "Straße \u2013 9.50" has the keys "strasse", "-" and "9.50", at 0-6, 7-8 and 9-13.
"""

from __future__ import annotations

import unicodedata
from array import array
from functools import lru_cache

import regex

from jsonrail._sources._plain_text import Span, plain

# Korean has spaces, but it joins particles to the names that one would quote.
UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\u30fc\uff70\uff9e\uff9f]"
)
#: A letter of a script that has words. Unicode counts the modifier apostrophes as letters, but they serve as quotes.
LETTER = rf"[\p{{L}}--{UNSPACED}--[\u02b9-\u02bc]]"
# Arabic and Hebrew join words such as "and", "to" and "in" to the next word, as one letter each.
_JOINED_WORD = r"(?<!\p{L}\p{L})(?<![\p{L}--[وفובלמש]])[وفبكلוהבכלמש](?=\p{L}{3})"
_TOKEN = regex.compile(
    rf"""
      [A-Za-z]++(?![^\x00-\x7f])        # The commonest case comes first, for speed.
    | {_JOINED_WORD}
    | {LETTER}(?:{LETTER}|\p{{M}})*
    | \d+(?:[.\uff0e]\d+)*
    | [\p{{Pd}}\u2212]+
    | _+
    | (?![\s\u200b])\X
    """,
    regex.VERBOSE | regex.V1,
)
_APOSTROPHE = r"['\u2019\u02bc]"
_INSIDE_WORD = regex.compile(
    rf"""
      (?<={LETTER}\p{{M}}*)(?=\d)(?!\d[\d,]*[.,]\d\d(?!\d))     # "A|12", but not an amount, as in "RM|9.50"
    | (?<=\d)(?<!\d[.,]\d\d)(?={LETTER})                        # "12|B", but not "9.50|EUR"
    # "don|'t" and "O|'Brien", but not "Ann|'s" or "l|'eau"
    | (?<=[nN])(?={_APOSTROPHE}[tT]\b) | (?<=[nN]{_APOSTROPHE})(?=[tT]\b)
    | (?<=\bO)(?={_APOSTROPHE}{LETTER}) | (?<=\bO{_APOSTROPHE})(?={LETTER})
    | (?<={LETTER}{_APOSTROPHE})(?=(?i:s|d|m|ll|re|ve)\b)
    | (?<={LETTER}|\d)(?=_+(?:{LETTER}|\d))                     # "snake|_case"
    | (?<=(?:{LETTER}|\d)_+)(?={LETTER}|\d)                     # "snake_|case"
    | (?<=(?<![\d,])\d{{1,3}}(?:[.,]\d{{2,3}}){{0,6}})(?=,\d{{2,3}}(?!\d))    # "1|,250", but not "a,1|,250"
    | (?<=(?<![\d,])\d{{1,3}}(?:[.,]\d{{2,3}}){{0,6}},)(?=\d{{2,3}}(?!\d))    # "1,|250"
    | (?<=\d)(?={_APOSTROPHE}\d{{3}}) | (?<=\d{_APOSTROPHE})(?=\d{{3}})       # "1|'|250"
    | (?<=(?<![\w%)\p{{Pd}}\n])[\-\u2212])(?=\d)          # "-|5", but no range or bullet
    | (?<=(?<![\d:])\d\d?)(?=:[0-5]\d(?![.,]?\d)) | (?<=(?<!\d)\d\d?:)(?=[0-5]\d(?![.,]?\d))    # "10|:|30"
    | (?<=(?<![\w.)])\.)(?=\d)                                  # ".|5"
    """,
    regex.VERBOSE | regex.V1,
)
_QUOTES = regex.compile(r"[\p{Quotation_Mark}`\xb4\u02b9-\u02bc\u2032\u2033]")
_DASHES = regex.compile(r"[\p{Pd}\u2212]+")
# Turkish pairs its dotted and dotless i with other capitals than the rest of the world does. Persian and Arabic
# keyboards have different codes for two letters.
_SAME_LETTERS = str.maketrans({"\u0131": "i", "\u06cc": "\u064a", "\u06a9": "\u0643", "œ": "oe", "æ": "ae", "&": "and"})


class Tokens:
    """The tokens of a text, as parallel sequences of their keys, starts and ends."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.keys: list[str] = []
        self.starts = array("i")
        self.ends = array("i")
        known: dict[str, tuple[str, ...]] = {}
        for match in _TOKEN.finditer(text):
            written = match[0]
            keys = known.get(written)
            if keys is None:
                keys = known[written] = _keys_of(written)
            start, end = match.span()
            for key in keys:
                self.keys.append(key)
                self.starts.append(start)
                self.ends.append(end)

    def span(self, first: int, stop: int) -> Span:
        """Return the place of the tokens from `first` up to, but not including, `stop`."""
        return Span(self.starts[first], self.ends[stop - 1])

    def can_cut_before(self, index: int) -> bool:
        """Say whether a passage may begin or end between this token and the one before it."""
        if index == 0 or index == len(self.keys):
            return True
        previous_end, start = self.ends[index - 1], self.starts[index]
        if previous_end < start:
            return True
        # The tokens overlap if they come from one character, as the three dots of an ellipsis do.
        return previous_end == start and not _INSIDE_WORD.match(self.text, start)


@lru_cache(maxsize=4096)
def fold_word(word: str) -> str:
    """Fold a word for a lookup in a table. `str.lower` does not undo all that a pattern's IGNORECASE allows."""
    return " ".join(Tokens(plain(word)).keys)


def _keys_of(token: str) -> tuple[str, ...]:
    if token.isascii() and token.isalnum():
        return (token.lower(),)
    folded = _QUOTES.sub("'", token)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", folded).casefold())
    folded = folded.replace("i\u0307", "i").translate(_SAME_LETTERS)
    return tuple(_TOKEN.findall(_DASHES.sub("-", folded)))
