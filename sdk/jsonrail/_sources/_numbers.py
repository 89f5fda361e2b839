"""Reads the numbers of a text in their ordinary spellings.

One scan finds each run of digits and separators, and gives every value that the run has under some convention:
"1.234" is both 1.234 and 1234. A sign, a percent sign or a word such as "million" beside the run belongs to the
number. A part of a number is never a number itself, so 234 is not in "1,234", and 5 is not in "-5".
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

import regex

from jsonrail._sources._number_words import scan_number_words
from jsonrail._sources._tokens import LETTER, Span, Tokens, fold_word

# These multiply the number before them, which then does not count by itself.
_SCALE_WORDS = {
    "hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12,
    "millionen": 6, "millones": 6, "milioni": 6, "miljoen": 6, "mio": 6, "milliard": 9, "milliarden": 9, "mrd": 9,
    "bn": 9, "mn": 6, "万": 4, "萬": 4, "만": 4, "亿": 8, "億": 8, "억": 8,
}  # fmt: skip
# These may also be units, so the number counts with and without them: "5m" may be five metres.
_SCALE_SIGNS = {
    "k": 3,
    "千": 3,
    "m": 6,
    "b": 9,
    "%": -2,
    "\uff05": -2,
    "percent": -2,
    "per cent": -2,
    "cent": -2,
    "¢": -2,
}
_SCALES = _SCALE_WORDS | _SCALE_SIGNS

_MINUS = r"[\-\u2212\u2013\uff0d]"
_NUMBER = regex.compile(
    rf"""
    (?=[\d.{_MINUS}])
    (?P<minus>(?<![\w%)\-]){_MINUS}(?:\p{{Sc}}|[A-Z]{{2,3}}\ ?)?)?
    (?P<digits>
        (?<!\d[.,:/\-]?)\d{{1,3}}(?:[\ \xa0\u2009\u202f'\u2019]\d{{3}}){{1,6}}(?!\d)(?:[.,]\d+)?
      | \d+(?:[.,\uff0e\u066b\u066c]\d+)*
      | (?<![\w.])\.\d+
    )
    (?P<exponent>[eE][+\-]?\d{{1,3}}(?!\w))?
    (?:[\ \xa0]?(?i:(?P<scale>\L<scales>)s?)(?!{LETTER}))?
    """,
    regex.VERBOSE | regex.V1,
    scales=list(_SCALES),
)
_FRACTION = regex.compile(
    r"(?=[\d¼-¾⅐-⅞])(?<![\d/.,])(?:(?P<whole>\d{1,6})[ \-]?)??"
    r"(?:(?<!\d)(?P<top>\d{1,2})[/\u2044](?P<bottom>\d{1,2})(?![\d/])|(?P<glyph>[¼-¾⅐-⅞]))"
)
# Accountants write a negative amount as "(5.00)" or "5.00-".
_OPENING_BRACKET = regex.compile(r"(?<=\(\p{Sc}?)")
_TRAILING_MINUS = regex.compile(r"-(?!\S)")

# A hyphen that begins a line, as in "-5 apples", may be a bullet.
_BULLET = regex.compile(r"(?<=^ *)-\d+ \p{L}{3}", regex.MULTILINE)

# Each convention has a pattern for the whole number, its group separator and its decimal mark.
_CONVENTIONS = (
    (regex.compile(r"\d*\.?\d+|(?!0)\d{1,3}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?"), ",", "."),
    (regex.compile(r"\d+,\d+|(?!0)\d{1,3}(?:\.\d{3})+(?:,\d+)?"), ".", ","),
)
_SIMPLE_NUMBER = regex.compile(r"[0-9]+(?:\.[0-9][0-9]?)?")
_PLAIN_SEPARATORS = str.maketrans("\uff0e\u066b\u066c", "..,", " \xa0\u2009\u202f'\u2019")
# A longer run of digits is data of another kind.
_MAX_LENGTH = 200


def read_numbers(text: str) -> list[Decimal]:
    """Return the values that a short text may have, if all of it is one number, apart from a currency or a unit."""
    found = list(scan_numbers(Tokens(text)))
    if not found:
        return []
    start, end = min(span.start for _, span in found), max(span.end for _, span in found)
    return list(dict.fromkeys(value for value, span in found if span == (start, end)))


def scan_numbers(tokens: Tokens) -> Iterator[tuple[Decimal, Span]]:
    """Yield each reading of each number in a text, with its place."""
    text = tokens.text
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        if end - start > _MAX_LENGTH:
            continue
        value = _simple_value(match[0])
        if value is not None and not text.startswith(("-", ")"), end):
            yield value, Span(start, end)
        else:
            yield from _read_match(match)
            yield from _read_as_list(match)
    for match in _FRACTION.finditer(tokens.text):
        yield from _read_fraction(match)
    yield from scan_number_words(tokens)


@lru_cache(maxsize=4096)
def _simple_value(written: str) -> Decimal | None:
    """Return the value of a number such as "12" or "9.50". Most numbers are of this kind, and have just one reading."""
    return Decimal(written) if _SIMPLE_NUMBER.fullmatch(written) else None


def _read_match(match: regex.Match[str]) -> Iterator[tuple[Decimal, Span]]:
    scale = fold_word(match["scale"] or "")
    start, end = match.start(), max(match.end("digits"), match.end("exponent"))
    for value in _read_digits(match["digits"]):
        if match["exponent"]:
            value = Decimal(f"{value:f}{match['exponent']}")
        if match["minus"]:
            value = value.copy_negate()
        if scale not in _SCALE_WORDS:
            yield value, Span(start, end)
        if scale in _SCALES:
            yield value.scaleb(_SCALES[scale]), Span(*match.span())
        if _is_accountants_negative(match.string, start, end) or _BULLET.match(match.string, start):
            yield value.copy_negate(), Span(start, end)


def _read_digits(digits: str) -> list[Decimal]:
    if digits.isdecimal():
        return [Decimal(digits)]
    digits = digits.translate(_PLAIN_SEPARATORS)
    return [
        Decimal(digits.replace(separator, "").replace(decimal_mark, "."))
        for pattern, separator, decimal_mark in _CONVENTIONS
        if pattern.fullmatch(digits)
    ]


def _is_accountants_negative(text: str, start: int, end: int) -> bool:
    if text.startswith(")", end):
        return bool(_OPENING_BRACKET.match(text, start))
    return text.startswith("-", end) and bool(_TRAILING_MINUS.match(text, end))


def _read_as_list(match: regex.Match[str]) -> Iterator[tuple[Decimal, Span]]:
    """Read "1,2,3", or the cells of a row such as "nails,3,250" or "nails 3 250.00", as several numbers."""
    digits, start = match["digits"], match.start("digits")
    if " " in digits:
        cells = digits.split(" ")
    elif "," in digits and (_is_between_commas(match) or not _read_digits(digits)):
        cells = digits.split(",")
    else:
        return
    # No number of its own begins with a zero, so "5 000" is only five thousand.
    if any(regex.match(r"0\d\d", cell) for cell in cells):
        return
    sign = -1 if match["minus"] else 1
    for cell in cells:
        for value in _read_digits(cell):
            yield value * sign, Span(start, start + len(cell))
        start += len(cell) + 1
        sign = 1


def _is_between_commas(match: regex.Match[str]) -> bool:
    """Say whether a number has a comma before or after it that no space follows, as in a row of a CSV file."""
    text, (start, end) = match.string, match.span()
    return text[start - 1 : start] == "," or bool(regex.match(r",\S", text, pos=end))


def _read_fraction(match: regex.Match[str]) -> Iterator[tuple[Decimal, Span]]:
    if match["glyph"]:
        top, bottom = unicodedata.normalize("NFKC", match["glyph"]).split("\u2044")
    else:
        top, bottom = match["top"], match["bottom"]
    if 0 < int(top) < int(bottom):
        yield int(match["whole"] or 0) + Decimal(top) / Decimal(bottom), Span(*match.span())
