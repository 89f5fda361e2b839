"""Finds what a text has that is like a number or a date, although no reader took it for that value.

The readers will never know every spelling. "1,234" under the heading "in thousands" is 1234000, and "6 Mehefin 2024" is
a day in June. Such a trace does not prove a value, but it forbids saying that the text lacks it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from datetime import date
from decimal import Decimal

import regex

from jsonrail._sources._dates import month_number
from jsonrail._sources._plain_text import Span

_NUMBER = regex.compile(r"[\-\u2212]?\d{1,30}(?:[.,'\u2019]\d{1,30}){0,8}")
_SEPARATOR = regex.compile(r"\D+")
# One digit is too common to be a trace of another number, unless that has at least this many zeros more.
_ZEROS_OF_A_SCALE = 3
# A day has its year or its month at most two words away.
_WORD = r"(?P<word>\d{1,4}+|[\p{L}\p{M}]{1,20}+)"
_DAY_AND_NEIGHBOURS = (
    r"(?<!\d)(?=0?{day}(?!\d))(?<=(?:(?<!\w){word}\W{{0,3}}){{0,2}})"
    r"0?{day}(?:st|nd|rd|th)?(?=(?:\W{{0,3}}(?:(?:day|of|de|del)\W){{0,2}}{word}){{0,2}})"
)


class Traces:
    """The traces of numbers and dates in one plain text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._numbers = _index_numbers(text)
        self._days: dict[int, dict[Hashable, Span]] = {}

    def of_number(self, number: Decimal) -> Span | None:
        """Return the place of a number that has the same digits, or that has this number as one of its groups."""
        written = f"{number.copy_abs().normalize():f}" if number.is_finite() and abs(number.adjusted()) < 30 else ""
        digits = written.replace(".", "").strip("0")
        keys = [written]
        if len(digits) > 1 or written.endswith("0" * _ZEROS_OF_A_SCALE):
            keys.append(f"{digits}e")
        return next((self._numbers[key] for key in keys if key in self._numbers), None)

    def of_date(self, day: date) -> Span | None:
        """Return a place where the number of the day stands with the year, or with the name of the month."""
        if day.day not in self._days:
            self._days[day.day] = dict(self._neighbours(day.day))
        places = self._days[day.day]
        return places.get(("year", day.year)) or places.get(("month", day.month))

    def _neighbours(self, day: int) -> Iterator[tuple[Hashable, Span]]:
        for match in regex.finditer(_DAY_AND_NEIGHBOURS.format(day=day, word=_WORD), self._text):
            words = dict(zip(match.captures("word"), match.spans("word"), strict=True))
            for word, (start, end) in words.items():
                span = Span(min(start, match.start()), max(end, match.end()))
                if word.isdecimal():
                    yield ("year", int(word)), span
                elif month := month_number(word):
                    yield ("month", month), span


def _index_numbers(text: str) -> dict[str, Span]:
    """Return places by the groups of digits that a number has, and by all its digits with an "e" for any exponent."""
    places = {match[0]: match.span() for match in _NUMBER.finditer(text)}
    numbers = {}
    for written, place in places.items():
        groups = [str(int(group)).zfill(len(group)) for group in _SEPARATOR.split(written) if group]
        parts = [group for group in groups if len(group) > 1 or len(groups) == 1]
        for key in (*parts, "".join(groups).strip("0") + "e"):
            numbers[key] = Span(*place)
    return numbers
