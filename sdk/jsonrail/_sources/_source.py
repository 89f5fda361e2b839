"""A text that values are looked up in."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property

from jsonrail._sources._dates import pair_dates_with_times, read_dates, scan_dates, scan_times
from jsonrail._sources._numbers import read_numbers, scan_numbers
from jsonrail._sources._passages import PassageIndex
from jsonrail._sources._standard_forms import read_standard_form
from jsonrail._sources._tokens import Span, Tokens, fold
from jsonrail._sources._values import ValueIndex
from jsonrail._types._errors import ConfigError

#: The most characters that a source may have. This is far more than any model's context holds.
MAX_SOURCE_LENGTH = 10_000_000

#: The kinds of value that can be looked up.
Quotable = str | int | float | Decimal | date | time | datetime

_MIN_SUGGESTED_SIMILARITY = 0.7
_MAX_LISTED_DATES = 5
# A date or an amount may have this many letters, for a month or a currency.
_MAX_LETTERS_IN_VALUE = 3
_BARE_DIGITS = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")

# This marks the key of a time whose offset from UTC the source does not give.
_NO_OFFSET = "no offset"


class Source:
    """A text, with indexes of its passages, numbers and dates.

    Making one costs nothing. Each index is built on its first use, or by `prepare`. After that, the cost of a lookup
    does not depend on the length of the text. Offsets count characters, as Python's slices do.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ConfigError(
                f"The source must be a string, not {type(text).__name__}.",
                hint="Pass the text itself. Read a file, or decode bytes, first.",
            )
        if len(text) > MAX_SOURCE_LENGTH:
            raise ConfigError(
                f"The source has {len(text):,} characters, and the limit is {MAX_SOURCE_LENGTH:,}.",
                hint="Split the text, and make one call for each part.",
            )
        self.text = text
        self._places: dict[tuple[str, ...], list[Span]] = {}
        self._spellings: dict[tuple[str, ...], dict[str, None]] = {}

    def __repr__(self) -> str:
        return f"Source({len(self.text):,} characters)"

    def prepare(self) -> None:
        """Build all the indexes. Call this in a worker thread, so that later lookups do not hold an event loop."""
        _ = self._passages, self._numbers, self._dates, self._times

    def find(self, value: Quotable) -> Sequence[Span]:
        """Return all the places of a value, in the order of the text. The result is shared, so do not change it.

        A string matches a passage that differs from it at most in case, whitespace, kind of quote or dash, and
        Unicode form. A number, a date, a time or a datetime matches any of its ordinary spellings.
        """
        if isinstance(value, str):
            return self._find_passage(fold(value))
        if isinstance(value, time | datetime):
            return self._find_time(value)
        if isinstance(value, date):
            return self._dates.find(value)
        number = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
        return self._numbers.find(number) if number.is_finite() else []

    def spelling(self, text: str) -> str | None:
        """Return a passage as the source spells it, or `None` if the source lacks it.

        Of several spellings, this picks the given one, then one that differs only in whitespace, then the first.
        """
        spellings = self._spellings_of(text)
        if text in spellings:
            return text
        words = text.split()
        for spelling in spellings:
            if spelling.split() == words:
                return spelling
        return next(iter(spellings), None)

    def as_printed(self, text: str) -> str | None:
        """For a number, a date or a time in its standard form, return the passage that spells it in another way.

        So "2026-01-05" gives "5 January 2026", and "3" gives "three".
        """
        value = read_standard_form(text)
        places = [] if value is None else self.find(value)
        if not places:
            return None
        passage = self.text[places[0].start : places[0].end]
        # As strings, "1.1" and "1.10", or "7" and "007", are more likely two versions or codes than one number.
        return None if _BARE_DIGITS.fullmatch(passage) else passage

    def nearest(self, text: str) -> tuple[Span, float] | None:
        """Return the passage that is most like a text, and a similarity from 0 to 1. `None` means that none is."""
        return self._passages.nearest(fold(text))

    def suggest(self, text: str) -> str | None:
        """For a text that the source lacks, return the passage that a model may have meant by it.

        That is the same date or number in another spelling, or else a passage that is much like the text.
        """
        place = self._suggested_place(text)
        return " ".join(self.text[place.start : place.end].split()) if place else None

    def other_dates(self, text: str) -> list[str]:
        """For a date that the source lacks, return the source's own dates as it prints them, if it has only a few."""
        if sum(map(str.isalpha, text)) > _MAX_LETTERS_IN_VALUE or not read_dates(text):
            return []
        printed: dict[str, None] = {}
        for _, (start, end) in self._date_readings:
            printed[self.text[start:end]] = None
            if len(printed) > _MAX_LISTED_DATES:
                return []
        return list(printed)

    def _suggested_place(self, text: str) -> Span | None:
        if sum(map(str.isalpha, text)) <= _MAX_LETTERS_IN_VALUE:
            readings: Sequence[Quotable] = read_dates(text) or read_numbers(text)
            if readings:
                # A date or a number that is merely similar is another value.
                return next((span for reading in readings for span in self.find(reading)), None)
        nearest = self.nearest(text)
        if nearest and nearest[1] >= _MIN_SUGGESTED_SIMILARITY:
            return nearest[0]
        return None

    def _find_passage(self, passage: tuple[str, ...]) -> list[Span]:
        if passage not in self._places:
            self._places[passage] = self._passages.find(passage)
        return self._places[passage]

    def _spellings_of(self, text: str) -> dict[str, None]:
        """Return the distinct spellings of a passage, as the keys of a dict, in the order of the text."""
        passage = fold(text)
        if passage not in self._spellings:
            self._spellings[passage] = dict.fromkeys(self.text[start:end] for start, end in self._find_passage(passage))
        return self._spellings[passage]

    def _find_time(self, value: time | datetime) -> Sequence[Span]:
        """Compare instants where both sides have an offset from UTC, and otherwise what the clock shows."""
        on_the_clock = value.replace(tzinfo=None)
        places = self._times.find(value)
        if not places:
            places = self._times.find((on_the_clock, _NO_OFFSET))
        # A type that needs a time of day makes a model write midnight for a bare date.
        if not places and isinstance(on_the_clock, datetime) and on_the_clock.time() == time.min:
            places = self._dates.find(on_the_clock.date())
        return places

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self.text)

    @cached_property
    def _passages(self) -> PassageIndex:
        return PassageIndex(self._tokens)

    @cached_property
    def _numbers(self) -> ValueIndex:
        return ValueIndex(scan_numbers(self._tokens))

    @cached_property
    def _date_readings(self) -> list[tuple[date, Span]]:
        return scan_dates(self.text)

    @cached_property
    def _dates(self) -> ValueIndex:
        return ValueIndex(self._date_readings)

    @cached_property
    def _times(self) -> ValueIndex:
        """The places of times and datetimes."""
        times = scan_times(self.text)
        readings: list[tuple[time | datetime, Span]] = [*times, *pair_dates_with_times(self._date_readings, times)]
        entries: list[tuple[Hashable, Span]] = []
        for value, span in readings:
            entries.append((value, span))
            if value.tzinfo is None:
                entries.append(((value, _NO_OFFSET), span))
            else:
                entries.append((value.replace(tzinfo=None), span))
        return ValueIndex(entries)
