"""A text that values are looked up in."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property

from jsonrail._sources._dates import has_unread_zone, pair_dates_with_times, read_dates, scan_dates, scan_times
from jsonrail._sources._numbers import read_numbers, scan_numbers
from jsonrail._sources._passages import PassageIndex
from jsonrail._sources._plain_text import PlainText, Span, plain
from jsonrail._sources._standard_forms import read_standard_form
from jsonrail._sources._tokens import Tokens
from jsonrail._sources._traces import Traces
from jsonrail._sources._values import ValueIndex
from jsonrail._sources._wording import DIGITS_OF_A_CODE
from jsonrail._types._errors import ConfigError
from jsonrail_schema._for_sdk import exact_decimal

#: The most characters that a source may have. This is far more than any model's context holds.
MAX_SOURCE_LENGTH = 10_000_000

#: The kinds of value that can be looked up.
Quotable = str | int | float | Decimal | date | time | datetime

_MIN_RESEMBLANCE = 0.7
_SHORT_WORD = 5
# In a run of up to this many words, each is compared with those of a value, and is like one above this percentage.
_SHORT_RUN = 6
_LIKE_WORD = 60
_MAX_LISTED_DATES = 5
# A date or an amount may have this many letters, for a month or a currency.
_MAX_LETTERS_IN_VALUE = 3
_BARE_DIGITS = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_COUNT_AND_UNIT = re.compile(r"([1-9][0-9]{0,8})( \D+)")
# A word that is broken at a line's end, and the marks of Markdown's emphasis, code, links and tables.
_MARKUP = re.compile(r"-\s*\n|[*`|]|__|\]\(")
# A time that stands at most this many characters after a date, as in "5 May at 10:00", is that date's time.
_OWN_TIME_GAP = 5
# A passage that resembles a value is shown with the rest of the words that it cuts, if they are not too long.
_REST_OF_WORD = re.compile(r"[\w.@+\-/]{0,40}\w", re.ASCII)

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
        self._places: dict[Hashable, list[Span]] = {}
        self._spellings: dict[str, dict[str, None]] = {}

    def __repr__(self) -> str:
        return f"Source({len(self.text):,} characters)"

    def prepare(self) -> None:
        """Build all the indexes. Call this in a worker thread, so that later lookups do not hold an event loop."""
        _ = self._passages, self._numbers, self._dates, self._times, self._traces

    def find(self, value: Quotable) -> Sequence[Span]:
        """Return all the places of a value, in the order of the text. The result is shared, so do not change it.

        A string matches a passage that differs from it only in how it is printed. A number, a date or a time
        matches any of its ordinary spellings.
        """
        value = _exact(value)
        # Two times in different zones are equal if they are the same instant, but may match different clocks.
        key = value.isoformat() if isinstance(value, time | datetime) else None, value
        if key not in self._places:
            self._places[key] = list(map(self._plain.printed_span, self._find_plain(value)))
        return self._places[key]

    def spellings(self, text: str) -> list[str]:
        """Return the ways in which the source spells a passage, the closest to the given one first.

        The given text stands for a spelling that has markup, or a bracket whose partner lies outside it.
        """
        if text not in self._spellings:
            printed = dict.fromkeys(self.text[start:end] for start, end in self.find(text))
            self._spellings[text] = dict.fromkeys(each if _is_clean(each) else text.strip() for each in printed)
        return sorted(self._spellings[text], key=lambda spelling: (spelling != text, spelling.split() != text.split()))

    def as_printed(self, text: str) -> str | None:
        """For a number, a date or a time in its standard form, return the passage that spells it in another way.

        So "2026-01-05" gives "5 January 2026", "3" gives "three", and "3 years" gives "three years".
        """
        if counted := _COUNT_AND_UNIT.fullmatch(text):
            counts = dict.fromkeys(self._passage(place) for place in self._numbers.find(Decimal(counted[1])))
            return next((spelling for count in counts for spelling in self.spellings(count + counted[2])), None)
        value = read_standard_form(text)
        places = [] if value is None else self._find_plain(value)
        if not places:
            return None
        passage = self._passage(places[0])
        # As strings, "1.1" and "1.10", or "7" and "007", are more likely two versions or codes than one number.
        return None if _BARE_DIGITS.fullmatch(passage) else passage

    def nearest(self, text: str) -> tuple[Span, float] | None:
        """Return the passage that is most like a text, and a similarity from 0 to 1. `None` means that none is."""
        nearest = self._passages.nearest(plain(text))
        return (self._plain.printed_span(nearest[0]), nearest[1]) if nearest else None

    def resembling(self, value: Quotable) -> str | None:
        """For a value that was not found, return a passage that is like it. `None` means that it has no trace.

        That is a near passage, the value's digits, or a number or a date that could not be read as this value.
        """
        place = self._trace(_exact(value))
        return " ".join(self._passage(self._whole_words(place)).split()) if place else None

    def other_dates(self, text: str) -> list[str]:
        """For a date that the source lacks, return the source's own dates as it prints them, if it has only a few."""
        if not (_may_be_date_or_amount(text) and read_dates(text)):
            return []
        printed: dict[str, None] = {}
        for _, place in self._date_readings:
            printed[self._passage(place)] = None
            if len(printed) > _MAX_LISTED_DATES:
                return []
        return list(printed)

    def _passage(self, place: Span) -> str:
        return self._plain.text[place.start : place.end]

    def _whole_words(self, place: Span) -> Span:
        text = self._plain.text
        before = _REST_OF_WORD.match(text[max(place.start - 50, 0) : place.start][::-1])
        after = _REST_OF_WORD.match(text, place.end)
        return Span(place.start - (before.end() if before else 0), after.end() if after else place.end)

    def _find_plain(self, value: str | Decimal | date | time) -> Sequence[Span]:
        if isinstance(value, str):
            return self._passages.find(plain(value))
        if isinstance(value, time | datetime):
            return self._find_time(value)
        return self._dates.find(value) if isinstance(value, date) else self._numbers.find(value)

    def _trace(self, value: str | Decimal | date | time) -> Span | None:
        if isinstance(value, str):
            return self._trace_of_text(value)
        if isinstance(value, Decimal):
            return _first(self._numbers.find(value.copy_negate())) or self._traces.of_number(value)
        if isinstance(value, time):
            # The model may have taken the wrong half of the day, or another zone.
            clocks = [value.replace(hour=hour, tzinfo=None) for hour in (value.hour, (value.hour + 12) % 24)]
            return _first(place for clock in clocks for place in self._times.find(clock))
        if isinstance(value, datetime):
            on_the_clock = _first(self._times.find(value.replace(tzinfo=None)))
            return on_the_clock or _first(self._dates.find(value.date())) or self._trace(value.date())
        # The text may have these numbers in an order that its other dates rule out.
        swapped = self._dates.find(value.replace(month=value.day, day=value.month)) if value.day <= 12 else ()
        return _first(swapped) or self._traces.of_date(value)

    def _trace_of_text(self, text: str) -> Span | None:
        if _may_be_date_or_amount(text):
            readings: Sequence[Decimal | date] = read_dates(text) or read_numbers(text)
            if readings:
                # A date or a number that is merely spelt alike is another value.
                found = _first(place for reading in readings for place in self._find_plain(reading))
                return found or _first(filter(None, map(self._trace, readings)))
        nearest = self._passages.nearest(plain(text))
        if nearest and nearest[1] >= _MIN_RESEMBLANCE and not _is_alike_by_chance(text, self._passage(nearest[0])):
            return nearest[0]
        # A phone number may have dots between its groups, which make it one token.
        digits = "".join(filter(str.isdecimal, text))
        return self._traces.of_number(Decimal(digits)) if len(digits) >= DIGITS_OF_A_CODE else None

    def _find_time(self, value: time | datetime) -> Sequence[Span]:
        """Compare instants where both sides have an offset from UTC, and otherwise what the clock shows."""
        on_the_clock = value.replace(tzinfo=None)
        places = self._times.find(value)
        if not places:
            places = self._times.find((on_the_clock, _NO_OFFSET))
        # A type that needs a time of day makes a model write midnight for a bare date.
        if not places and isinstance(on_the_clock, datetime) and on_the_clock.time() == time.min:
            places = [place for place in self._dates.find(on_the_clock.date()) if not self._has_own_time(place)]
        return places

    def _has_own_time(self, date_place: Span) -> bool:
        return any(date_place.end + gap in self._time_starts for gap in range(_OWN_TIME_GAP + 1))

    @cached_property
    def _plain(self) -> PlainText:
        return PlainText(self.text)

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self._plain.text)

    @cached_property
    def _traces(self) -> Traces:
        return Traces(self._plain.text)

    @cached_property
    def _passages(self) -> PassageIndex:
        return PassageIndex(self._tokens)

    @cached_property
    def _numbers(self) -> ValueIndex:
        return ValueIndex(scan_numbers(self._tokens))

    @cached_property
    def _date_readings(self) -> list[tuple[date, Span]]:
        return scan_dates(self._plain.text)

    @cached_property
    def _dates(self) -> ValueIndex:
        return ValueIndex(self._date_readings)

    @cached_property
    def _time_readings(self) -> list[tuple[time, Span]]:
        return scan_times(self._plain.text)

    @cached_property
    def _time_starts(self) -> set[int]:
        return {place.start for _, place in self._time_readings}

    @cached_property
    def _times(self) -> ValueIndex:
        """The places of times and datetimes."""
        times = self._time_readings
        readings: list[tuple[time | datetime, Span]] = [*times, *pair_dates_with_times(self._date_readings, times)]
        entries: list[tuple[Hashable, Span]] = []
        for value, span in readings:
            entries.append((value, span))
            if value.tzinfo is not None:
                entries.append((value.replace(tzinfo=None), span))
            elif not has_unread_zone(self._plain.text, span):
                entries.append(((value, _NO_OFFSET), span))
        return ValueIndex(entries)


def _exact(value: Quotable) -> str | Decimal | date | time:
    if not isinstance(value, int | float | Decimal):
        return value
    number = exact_decimal(value)
    # A signalling NaN cannot be hashed, and no text has an infinite number either.
    return number if number.is_finite() else Decimal("Infinity")


def _may_be_date_or_amount(text: str) -> bool:
    """Tell "5 May 24" and "RM9.50" from a name or a code, such as "A-1"."""
    letters = sum(map(str.isalpha, text))
    return letters == 0 or letters <= _MAX_LETTERS_IN_VALUE <= sum(map(str.isdecimal, text))


def _is_alike_by_chance(text: str, passage: str) -> bool:
    """Say whether a passage only shares letters with a text.

    A short word may only rhyme, as "some" does with "Rome". A run of words may owe its likeness to words that have
    nothing to do with the text, as "movies in the" does beside "movie type".
    """
    from rapidfuzz import fuzz

    if len(text) == len(passage) <= _SHORT_WORD and (text + passage).isascii():
        return text[0].lower() != passage[0].lower()
    own, words = ([key for key in Tokens(plain(each)).keys if key.isalnum()] for each in (text, passage))
    if not len(own) < len(words) <= _SHORT_RUN:
        return False
    alike = [word for word in words if word in "".join(own) or any(fuzz.ratio(word, each) > _LIKE_WORD for each in own)]
    return len(alike) < len(words) / 2


def _first(places: Iterable[Span]) -> Span | None:
    return next(iter(places), None)


def _is_clean(passage: str) -> bool:
    """Say whether a passage can stand by itself as a value."""
    has_pairs = all(passage.count(opening) == passage.count(closing) for opening, closing in ("()", "[]", "“”"))
    return has_pairs and passage.count('"') % 2 == 0 and not _MARKUP.search(passage) and plain(passage) == passage
