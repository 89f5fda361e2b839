"""Decides whether a run of a text's words is a given passage, once their letters and digits are known to be the same.

Punctuation between words does not count, so "Acme Inc" is in "Acme, Inc." and "LLC" is in "L.L.C.". It does count
where it makes another number, and where the passage would be only a part of a word, a number or an address.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from itertools import accumulate

import regex

from jsonrail._sources._plain_text import Span
from jsonrail._sources._tokens import Tokens

# Unicode counts some signs as punctuation that are read out as words, and does not count the bar of a table.
_PUNCTUATION = regex.compile(r"[\p{P}|--[%‰@#]]+", regex.V1)
# A passage may begin or end with these although the text does not. Others change its meaning, as in "-5" or "A-".
_OPTIONAL_AT_EDGES = frozenset(".,;:!?'。、")
#: With this many digits, a passage is a code such as a phone number, whose groups may be divided in any way.
DIGITS_OF_A_CODE = 7
_JOINERS = frozenset("./:-_")
# One group of "1 234 567" may be a cell of a table, but two of them are neither a cell nor the number.
_GROUP_BEFORE = regex.compile(r"(?<=(?<![\w+.,:/\-])\d{1,3}\p{Zs})\d{3}\p{Zs}\d{3}(?!\d)")
_GROUP_AFTER = regex.compile(r"(?<=(?P<groups>(?<![\d.,])\d{1,3}\p{Zs}\d{3}))\p{Zs}\d{3}(?!\d)")
_JOINERS_IN_EMAIL = frozenset(".-_+")
# A word of at most this many capitals is an abbreviation, such as "US" or "WHO".
_MAX_ABBREVIATION = 3


class Words:
    """The tokens of a text that are not punctuation."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        marks = set(filter(_PUNCTUATION.fullmatch, set(tokens.keys)))
        #: For each word, its index among the tokens.
        self.indexes = array("i", (index for index, key in enumerate(tokens.keys) if key not in marks))
        self.keys = [key for key in tokens.keys if key not in marks]

    def span(self, first: int, stop: int) -> Span:
        """Return the place of the words from `first` up to, but not including, `stop`."""
        return self.tokens.span(self.indexes[first], self.indexes[stop - 1] + 1)

    def written(self, first: int, stop: int) -> str:
        """Return the text of a run of words, in lower case."""
        tokens, indexes = self.tokens, self.indexes
        return tokens.text[tokens.starts[indexes[first]] : tokens.ends[indexes[stop - 1]]].lower()

    def gaps(self, first: int, stop: int) -> dict[int, str]:
        """Return what stands between the words of a run, by the number of letters before it.

        A gap is its folded punctuation, and one space at the end if it has any whitespace.
        """
        tokens, gaps = self.tokens, {}
        for position, offset in enumerate(accumulate(map(len, self.keys[first : stop - 1])), first):
            before, after = self.indexes[position : position + 2]
            has_space = any(map(str.isspace, tokens.text[tokens.ends[before] : tokens.starts[after]]))
            gaps[offset] = "".join(tokens.keys[before + 1 : after]) + " " * has_space
        return gaps


def place_if_same(passage: Words, text: Words, first: int, stop: int) -> Span | None:
    """Return the place of the text's words from `first` to `stop`, if they are the passage."""
    # Most places have the passage just as it is written, which is quick to see.
    if text.written(first, stop) != passage.written(0, len(passage.keys)):
        gaps = passage.gaps(0, len(passage.keys)), text.gaps(first, stop)
        if not _is_divided_alike("".join(passage.keys), *gaps):
            return None
    tokens, marks = text.tokens, passage.tokens.keys
    start = _take_marks(reversed(marks[: passage.indexes[0]]), tokens, text.indexes[first], step=-1)
    last = _take_marks(marks[passage.indexes[-1] + 1 :], tokens, text.indexes[stop - 1], step=1)
    if start is None or last is None or not (tokens.can_cut_before(start) and tokens.can_cut_before(last + 1)):
        return None
    span = tokens.span(start, last + 1)
    if _is_part_of_identifier(tokens.text, span) or _is_other_word(passage, tokens.text[span.start : span.end]):
        return None
    return span


def _is_divided_alike(letters: str, one: dict[int, str], other: dict[int, str]) -> bool:
    is_code = sum(map(str.isdecimal, letters)) >= DIGITS_OF_A_CODE
    # "1/12/2024" and "11/2/2024" have the same digits too, so one side must have all the gaps of the other.
    may_regroup = is_code and (one.keys() <= other.keys() or other.keys() <= one.keys())
    for offset in one.keys() | other.keys():
        gaps = one.get(offset, ""), other.get(offset, "")
        if not letters[offset - 1 : offset + 1].isdecimal():
            # "not able" is not "notable".
            if not may_regroup and (offset not in one or offset not in other) and " " in gaps:
                return False
        elif not _are_same_separators(*gaps) and not (may_regroup and "," not in "".join(gaps)):
            return False
    return True


def _are_same_separators(one: str, other: str) -> bool:
    """Compare two gaps between digits. "3-5" is neither "3/5" nor "35", but "200, 12" is "200 12"."""
    return bool(one and other) and (one.strip() == other.strip() or one[-1] == other[-1] == " ")


def _take_marks(marks: Iterable[str], tokens: Tokens, edge: int, step: int) -> int | None:
    """Move the edge of a place over the punctuation that the passage has there. `None` means that some is missing."""
    for mark in marks:
        if 0 <= edge + step < len(tokens.keys) and tokens.keys[edge + step] == mark:
            edge += step
        elif mark not in _OPTIONAL_AT_EDGES:
            return None
    return edge


def _is_part_of_identifier(text: str, span: Span) -> bool:
    """Say whether a passage is joined to more of its kind, as "INV-2024" is in "INV-2024-001"."""
    first, last = _GROUP_BEFORE.match(text, span.start), _GROUP_AFTER.match(text, span.end)
    if (first and first.end() <= span.end) or (last and last.start("groups") >= span.start):
        return True
    before, after = text[max(span.start - 2, 0) : span.start], text[span.end : span.end + 2]
    for edge, beyond in ((0, before[::-1]), (-1, after)):
        if beyond[1:].isalnum() and not beyond[0].isspace():
            parts = text[span.start : span.end].split()
            part = parts[edge]
            if beyond[0] in (_JOINERS_IN_EMAIL if "@" in part else _JOINERS & set(part[1:-1])):
                return True
            # "14 High Street" is not "12-14 High Street". A number alone may be one end of a range, and a year too.
            if len(parts) > 1 and len(part) < 4 and beyond[0] in "-\u2013/" and (part + beyond[1]).isdecimal():
                return True
    return False


def _is_other_word(passage: Words, found: str) -> bool:
    """Say whether an abbreviation has only met a word with the same letters, as "US" meets "us" or "Us"."""
    letters = "".join(passage.keys)
    if len(letters) > _MAX_ABBREVIATION or not (letters.isalpha() and passage.tokens.text.isupper()):
        return False
    return found.islower() or (len(letters) == 2 and found.istitle() and not found.isupper())
