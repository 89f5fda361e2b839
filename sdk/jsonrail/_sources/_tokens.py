"""Splits text into tokens that are equal whenever two passages differ only in their form.

A token is a word, a number, or one character of any other kind. In scripts that put no spaces between their words,
each character is a token. Whitespace only separates tokens. A token's key has its case, its Unicode form and its
kind of quote or dash folded away, and the token keeps its offsets in the original text. So a passage is found by
comparing keys, and its place is exact however much the folding changes its length.

For example, "Of\ufb01ce \u2013 9.50" has the keys "office", "-" and "9.50", at 0-5, 6-7 and 8-12.
"""

from __future__ import annotations

import unicodedata
from array import array
from functools import lru_cache
from typing import NamedTuple

import regex

# Korean has spaces, but it joins particles to the names that one would quote.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\u30fc\uff70\uff9e\uff9f]"
)
#: A letter of a script that has words. Unicode counts the modifier apostrophes as letters, but they serve as quotes.
LETTER = rf"[\p{{L}}--{_UNSPACED}--[\u02b9-\u02bc]]"
# Soft hyphens, joiners, direction marks and variation selectors.
_INVISIBLE = r"[\p{Cf}\p{Variation_Selector}]"
_TOKEN = regex.compile(
    rf"""
      [A-Za-z]++(?![^\x00-\x7f])        # The commonest case comes first, for speed.
    | {LETTER}(?:{LETTER}|\p{{M}}|[\xad\u200c\u200d\u2060]+(?={LETTER}))*
    | \d+(?:[.\uff0e]\d+)*
    | [\p{{Pd}}\u2212]+
    | (?!\s|{_INVISIBLE})\X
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
    | (?<=(?<![\d,])\d{{1,3}}(?:[.,]\d{{2,3}})*)(?=,\d{{2,3}}(?!\d))    # "1|,250", but not a row such as "a,1|,250"
    | (?<=(?<![\d,])\d{{1,3}}(?:[.,]\d{{2,3}})*,)(?=\d{{2,3}}(?!\d))    # "1,|250"
    """,
    regex.VERBOSE | regex.V1,
)
_QUOTES = regex.compile(r"[\p{Quotation_Mark}`\xb4\u02b9-\u02bc\u2032\u2033]")
_DASHES = regex.compile(r"[\p{Pd}\u2212]+")
_INVISIBLES = regex.compile(_INVISIBLE)


class Span(NamedTuple):
    """A place in a text, such that `text[start:end]` is the passage."""

    start: int
    end: int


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


def fold(text: str) -> tuple[str, ...]:
    """Return the keys of a text's tokens. Two texts with equal keys count as the same passage."""
    return tuple(Tokens(text).keys)


@lru_cache(maxsize=4096)
def fold_word(word: str) -> str:
    """Fold a word for a lookup in a table. `str.lower` does not undo all that a pattern's IGNORECASE allows."""
    return " ".join(fold(word))


def _keys_of(token: str) -> tuple[str, ...]:
    if token.isascii() and token.isalnum():
        return (token.lower(),)
    folded = _QUOTES.sub("'", _INVISIBLES.sub("", token))
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", folded).casefold())
    # Turkish pairs its dotted and dotless i with other capitals than the rest of the world does.
    folded = folded.replace("i\u0307", "i").replace("\u0131", "i")
    return tuple(_TOKEN.findall(_DASHES.sub("-", folded)))
