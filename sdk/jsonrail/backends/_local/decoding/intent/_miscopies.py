"""Spots a value that looks like a bad copy of one in the prompt.

A model knows how JSON spells a number or a date, so it converts while it copies, and a small one often slips without
the mask ever stepping in:

    1,226.12     becomes 1246.12       a digit is lost along with the separator
    12.469,28    becomes 12.46928      the separators are misread
    834,50       becomes 83450         the decimal comma is dropped
    23,907       becomes 23            the number ends at the separator
    5 May 2031   becomes 2021-05-05    the year is written before the model has looked for it
    10 pm        becomes 10:00:00      so is the hour

A value is suspect if it is nowhere in the prompt, and differs in one of these ways from a value that is. It may still
be right, such as a sum or a later date, so the model is asked again: see `SecondLook`.
"""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from difflib import SequenceMatcher
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jsonrail._sources import Source

# A number that JSON could not hold as it stands, because it has group separators or a decimal comma.
_SEPARATED_NUMBER = re.compile(
    r"""
    (?=\d) (?<![\d.,])
    (?: \d{1,3} (?: [.,'\ \xa0\u202f\u2019] \d{3} | ,\d\d(?=,) )+ (?: [.,]\d+ )?
      | \d+ , \d\d?
    )
    (?![.,]?\d)
    """,
    re.VERBOSE | re.ASCII,
)
_PLAIN_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_MIN_SIMILARITY = 0.6
_MIN_DIGITS_FOR_SIMILARITY = 4
_ASKS_FOR_CENTS = re.compile(r"(?<![a-z])(cents?|minor|smallest)(?![a-z])|[a-z]Cents")

_ISO_MOMENT = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)?T?(?P<time>\d\d:\d\d(:\d\d)?)?")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_AFTERNOON = re.compile(r"(?<=\d) ?p\.?m\b", re.IGNORECASE)

_Moment = date | time | datetime


class Original(NamedTuple):
    """The passage of the prompt that a value may have been copied from, cut for a second look."""

    #: The start of the passage, on which the value and the passage agree.
    agreed: str
    #: The part that the model must write itself, such as the year or the digits after the first separator.
    disputed: str
    #: What the value becomes if the model does write that.
    value: str
    #: The value has so many of the passage's digits that the model need not approve of its separators as well.
    is_close: bool = False


class PromptValues:
    """The numbers, dates and times of one prompt. Nothing is read until it is needed."""

    def __init__(self, prompt: bytes) -> None:
        self._prompt = prompt

    @cached_property
    def source(self) -> Source:
        # Importing the readers compiles their patterns, and most replies never need them.
        from jsonrail._sources import Source

        return Source(self._text)

    def original_of(self, written: str) -> Original | None:
        """The passage of the prompt of which a number without its sign, a date or a time may be a bad copy."""
        if _PLAIN_NUMBER.fullmatch(written):
            return self._original_of_number(written)
        moment = _parse_moment(written)
        return None if moment is None else self._original_of_moment(moment)

    def _original_of_number(self, written: str) -> Original | None:
        if not self._separated_numbers:
            return None
        digits = _digits(written)
        scores = {
            original: _similarity(digits, original)
            for length in range(1, len(digits) + 1)
            for original in self._separated_numbers.get(digits[:length], ())
        }
        best = max(scores, key=lambda original: scores[original], default=None)
        if best is None or scores[best] < _MIN_SIMILARITY or self._may_be_converted(written, best):
            return None
        if self.source.find(Decimal(written)) or self.source.find(-Decimal(written)):
            return None
        agreed = _first_group(best)
        return Original(agreed, best.removeprefix(agreed), best, is_close=len(digits) >= _MIN_DIGITS_FOR_SIMILARITY)

    def _may_be_converted(self, written: str, original: str) -> bool:
        """Whether the number may be the original on purpose: rounded, or in another unit such as cents or thousands."""
        from jsonrail._sources import read_numbers

        if written == _first_group(original):
            return False
        whole, point, _ = written.partition(".")
        before_points = [_digits(original[: match.start()]) for match in re.finditer(r"\.", original)]
        copies_a_point = bool(point) and whole in before_points
        drops_decimal_comma = written == _digits(original) and re.search(r",\d\d?\Z", original)
        if copies_a_point or (drops_decimal_comma and not _ASKS_FOR_CENTS.search(self._text)):
            return False
        number = Decimal(written)
        for reading in read_numbers(original):
            is_rounded = not point and abs(number - reading) < 1
            is_scaled = number.normalize().as_tuple().digits == reading.normalize().as_tuple().digits
            if is_rounded or is_scaled:
                return True
        return False

    def _original_of_moment(self, moment: _Moment) -> Original | None:
        # Each alternative comes with a pattern for the part of a passage in which it differs.
        alternatives: list[tuple[_Moment, re.Pattern[str]]] = []
        if isinstance(moment, date) and moment.year not in self._years:
            for year in self._years:
                with suppress(ValueError):  # Not every year has 29 February.
                    alternatives.append((moment.replace(year=year), _YEAR))
        if isinstance(moment, time | datetime) and moment.hour < 12 and _AFTERNOON.search(self._text):
            alternatives.append((moment.replace(hour=moment.hour + 12), _AFTERNOON))
        if not alternatives or self.source.find(moment):
            return None
        for alternative, pattern in alternatives:
            for span in self.source.find(alternative):
                part = pattern.search(self._text, span.start, span.end)
                if part:
                    return Original(self._text[span.start : part.start()], part.group(), alternative.isoformat())
        return None

    @cached_property
    def _text(self) -> str:
        return self._prompt.decode()

    @cached_property
    def _years(self) -> list[int]:
        return sorted({int(year) for year in _YEAR.findall(self._text)})

    @cached_property
    def _separated_numbers(self) -> dict[str, list[str]]:
        """The numbers with separators, by their first group of digits."""
        numbers: dict[str, list[str]] = {}
        for number in dict.fromkeys(_SEPARATED_NUMBER.findall(self._text)):
            numbers.setdefault(_first_group(number), []).append(number)
        return numbers


def _first_group(number: str) -> str:
    return re.split(r"\D", number)[0]


def _parse_moment(text: str) -> _Moment | None:
    parts = _ISO_MOMENT.fullmatch(text)
    if parts is None:
        return None
    try:
        if parts["date"] and parts["time"]:
            return datetime.fromisoformat(text)
        return date.fromisoformat(text) if parts["date"] else time.fromisoformat(text)
    except ValueError:
        return None


def _similarity(digits: str, original: str) -> float:
    if digits == _first_group(original):
        return _MIN_SIMILARITY
    if len(digits) < _MIN_DIGITS_FOR_SIMILARITY:
        return 0.0
    return SequenceMatcher(None, digits, _digits(original)).ratio()


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)
