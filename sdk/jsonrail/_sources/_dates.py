"""Reads the dates and times of a text in their ordinary spellings.

Patterns find the shapes that dates and times have, and each match gives every reading that is a real day or time
of day: "01/02/2024" may be both 1 February and 2 January. dateparser supplies the names of the months. Its own search
is not used, since it gives one reading of each date and takes minutes for a long text. A date and a time that stand
close together also make a datetime.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from functools import cache
from itertools import product
from typing import TypeVar

import regex

from jsonrail._sources._conventions import common_orders
from jsonrail._sources._number_words import read_chinese_numeral
from jsonrail._sources._numbers import read_numbers
from jsonrail._sources._plain_text import Span, plain
from jsonrail._sources._tokens import fold_word

_Value = TypeVar("_Value")

# Where a name means different months in two languages, the earlier language wins.
_LANGUAGES = (
    "en", "de", "fr", "es", "it", "pt", "nl", "sv", "da", "pl", "ru", "uk", "tr", "id",
    "cs", "sk", "hu", "ro", "fi", "nb", "el", "bg", "ar", "he", "hi",
)  # fmt: skip
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
# A year of two digits may be in either century.
_CENTURIES = (2000, 1900)
# A time belongs to a date if at most this many characters, and no other date, stand between them.
_MAX_GAP = 60
_JOINED_GAP = 1

_ORDINAL = r"(?:st|nd|rd|th|er|º|\.)?"
# A range, such as "3-5", has two days.
_DAY_IN_WORDS = r"\m(?:(?:twenty|thirty)[ \-])?(?:first|second|third|[a-z]{3,9}th)\M"
_DAYS = rf"(?P<day>\d\d?|{_DAY_IN_WORDS}){_ORDINAL}(?:\s?(?:[\-\u2013&]|to|and)\s?(?P<day>\d\d?){_ORDINAL})?"
_MONTH = r"(?P<month>\p{L}[\p{L}\p{M}]{2,11}+)\.?"
_YEAR = r"(?P<year>\d{4}|['\u2019]?\d\d(?![:.]\d|(?:st|nd|rd|th)\b|,?\s+(?:19|20)\d\d\b))(?!\d)"
_GAP = r"[\s,./\-]{0,4}+"
# The first pattern's lookahead is only for speed.
_NAMED_DATES = [
    regex.compile(pattern, regex.IGNORECASE)
    for pattern in (
        rf"(?=\d|\m)(?<!\d[/.]?){_DAYS}{_GAP}(?:(?:day\s+)?of\s+|de\s+)?{_MONTH}{_GAP}(?:del?\s+|of\s+)?{_YEAR}",
        rf"\m{_MONTH}{_GAP}(?:the\s+)?{_DAYS}(?!\d){_GAP}{_YEAR}",
        rf"(?<!\d)(?P<year>\d{{4}}){_GAP}{_MONTH}{_GAP}(?P<day>\d\d?)(?!\d|,?\s+\d{{4}})",
    )
]
_NUMERIC_DATES = [
    regex.compile(pattern)
    for pattern in (
        r"(?<!\d\.?)(?P<part>\d{1,4})(?P<mark>[./\uff0f\p{Pd}]) ?(?P<part>\d\d?)(?P=mark) ?(?P<part>\d{1,4})(?!\.?\d)",
        r"(?<!\d)(?P<part>\d{4}|\d\d)\s?[年년]\s?(?P<part>\d\d?)\s?[月월]\s?(?P<part>\d\d?)\s?[日号號일]?",
        r"(?<!\d)(?P<part>(?:19|20)\d\d)(?P<part>\d\d)(?P<part>\d\d)(?!\d)",
        r"(?<!\d)(?P<part>\d\d)(?P<part>\d\d)(?P<part>(?:19|20)\d\d)(?!\d)",
    )
]

_CHINESE_DATE = regex.compile(
    r"([\u3007零一二三四五六七八九]{4})年([一二三四五六七八九十]{1,2})月([一二三四五六七八九十]{1,3})[日号號]"
)

_HOUR_WORDS = {
    "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6,
    "seven": 7, "eight": 8, "nine": 9, "ten": 10, "eleven": 11, "twelve": 12,
}  # fmt: skip
_HALF = r"(?P<half>[ap])\.?\ ?m\b"
# The hours by which a zone is ahead of UTC. Some names stand for several zones, or for winter and summer alike.
_ZONES: dict[str, list[float]] = {
    "UTC": [0], "GMT": [0], "BST": [1], "CET": [1], "CEST": [2], "MEZ": [1], "MESZ": [2], "EET": [2], "EEST": [3],
    "MSK": [3], "IST": [5.5, 2, 1], "SGT": [8], "HKT": [8], "JST": [9], "KST": [9], "AEST": [10], "AEDT": [11],
    "NZST": [12], "NZDT": [13], "BRT": [-3], "EST": [-5], "EDT": [-4], "CST": [-6, 8], "CDT": [-5], "MST": [-7],
    "MDT": [-6], "PST": [-8], "PDT": [-7], "HST": [-10], "ET": [-5, -4], "CT": [-6, -5], "MT": [-7, -6], "PT": [-8, -7],
    "Eastern": [-5, -4], "Pacific": [-8, -7],
}  # fmt: skip
_ZONE = r"""
    (?P<zone>
        (?:Z|\ ?(?P<bracket>\()?(?-i:(?P<zone_name>\L<zones>)|utc|gmt))\b(?![+\-]\d)(?(bracket)\)?)
      | (?:\ ?(?:UTC|GMT)|(?<=:\d\d:\d\d(?:\.\d+)?)\ ?|(?<=T\d\d:\d\d)|\ ?(?=\+))
        (?P<sign>[+\-])(?P<zone_hours>[01]?\d)(?::?(?P<zone_minutes>[0-5]\d))?(?![\d:])
    )"""
_REST_OF_RANGE = regex.compile(
    rf"\s?(?:\p{{Pd}}|to|until|till|(?<=between \S{{1,5}} )and)\s?"
    rf"(?P<end>\d\d?)(?:[:.](?P<end_minute>\d\d))?\s?{_HALF}",
    regex.IGNORECASE,
)
_TIME = regex.compile(
    rf"""
      (?<!\d[:.]?)(?P<hour>\d\d?)
      (?:
          [:\uff1a](?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{{1,9}}))?)?(?!:?\d)(?:\s?{_HALF})?{_ZONE}?
        | (?:\.(?P<minute>\d\d))?(?:\s?{_HALF}{_ZONE}?|\s?(?:uhr|o['\u2019]clock)\b)
        | (?=\s?(?:[\-\u2013]|to)\s?\d\d?(?::\d\d)?\s?[ap]\.?m\b)     # The "3" of "3-5 pm".
        | \ ?h(?:\ ?(?P<minute>\d\d))?\b
        | \s?[点點時时시](?:\s?(?P<minute>\d\d?)\s?[分분]?|(?P<half_past>半))?
        | (?<=\bat\ \d\d?)(?:\.(?P<minute>\d\d))?(?![\w%]|[.,/\-]\d)
      )
    | \b(?P<hour>\L<hours>)\s(?:{_HALF}|o['\u2019]clock)
    | \b(?P<word>noon|midday|midnight)\b
    """,
    regex.VERBOSE | regex.IGNORECASE,
    hours=list(_HOUR_WORDS),
    zones=list(_ZONES),
)
# These are matched where a time begins.
_MORNING = regex.compile(r"(?<=(?:上午|早上|凌晨|午前|오전)\s?)|\S{1,9}(?: \S{1,9})? (?:in the|this) morning")
_LATER_IN_THE_DAY = regex.compile(
    r"(?<=(?:下午|晚上|傍晚|午後|오후)\s?)|\S{1,9}(?: \S{1,9})? (?:in the|this) (?:afternoon|evening)"
)
_UNREAD_ZONE = regex.compile(
    r",? \(?(?:(?!Local)(?:\p{Lu}\p{L}+ ){1,3}[tT]ime\b(?!:)|\p{Lu}\p{Ll}+/\p{Lu}|(?P<abbreviation>[A-Z]{3,5})\b)"
)
_NAMED_HOURS = {"noon": 12, "midday": 12, "midnight": 0}


def read_dates(text: str) -> list[date]:
    """Return the dates that a short text may mean, such as two for "01/02/2024"."""
    return _values(scan_dates(plain(text)))


def read_times(text: str) -> list[time]:
    """Return the times of day that a short text may mean. A time has a `tzinfo` only if the text gives an offset."""
    return _values(scan_times(plain(text)))


def read_datetimes(text: str) -> list[datetime]:
    """Return the datetimes that a short text may mean. The text must hold both a date and a time."""
    text = plain(text)
    return _values(pair_dates_with_times(scan_dates(text), scan_times(text)))


def _values(found: Iterable[tuple[_Value, Span]]) -> list[_Value]:
    return list(dict.fromkeys(value for value, _ in found))


def scan_dates(text: str) -> list[tuple[date, Span]]:
    """Return each reading of each date in a text, with its place, in the order of the text."""
    found = list(_scan_numeric_dates(text))
    for match in _CHINESE_DATE.finditer(text):
        year, month, day = map(read_chinese_numeral, match.groups())
        found += [(reading, Span(*match.span())) for reading in _real_dates(str(year), month, day)]
    for pattern in _NAMED_DATES:
        found += _scan_named_dates(pattern, text)
    return sorted(found, key=lambda reading: reading[1])


def _scan_numeric_dates(text: str) -> Iterator[tuple[date, Span]]:
    # Dates with different separators may come from different writers, so they say nothing about each other.
    by_separator: defaultdict[str, list[tuple[dict[str, list[date]], Span]]] = defaultdict(list)
    for pattern in _NUMERIC_DATES:
        for match in pattern.finditer(text):
            span, readings = Span(*match.span()), _readings_by_order(match)
            separator = match.groupdict().get("mark")
            if separator and readings and len(match.captures("part")[0]) <= 2:
                by_separator[separator].append((readings, span))
            else:
                yield from ((day, span) for days in readings.values() for day in days)
    for dates in by_separator.values():
        orders = common_orders(readings for readings, _ in dates)
        for readings, span in dates:
            yield from (
                (day, span) for order, days in readings.items() if order in orders or not orders for day in days
            )


def _readings_by_order(match: regex.Match[str]) -> dict[str, list[date]]:
    first, second, third = match.captures("part")
    readings = {}
    year_is_first = len(first) > 2 or "年" in match[0] or "년" in match[0]
    if not year_is_first:
        readings["DMY"] = _real_dates(third, int(second), int(first))
        readings["MDY"] = _real_dates(third, int(first), int(second))
    if year_is_first or len(first) == len(third) == 2:
        readings["YMD"] = _real_dates(first, int(second), int(third))
    return {order: days for order, days in readings.items() if days}


def _scan_named_dates(pattern: regex.Pattern[str], text: str) -> Iterator[tuple[date, Span]]:
    position = 0
    while match := pattern.search(text, position):
        month = month_number(match["month"])
        if month is None:
            # A real date may begin inside this match, as in "12 on 15 May 2024".
            position = match.start() + 1
            continue
        position = match.end()
        for day in match.captures("day"):
            for reading in _real_dates(match["year"].lstrip("'\u2019"), month, _day_number(day)):
                yield reading, Span(*match.span())


def _day_number(day: str) -> int:
    """Read "5" or "fifth". Another word, such as "month", gives 0, which is no day."""
    if day.isdecimal():
        return int(day)
    return int(max(read_numbers(day), default=0))


def _real_dates(year: str, month: int, day: int) -> list[date]:
    """Return the dates with these parts that the calendar has."""
    if len(year) == 4:
        years = [int(year)]
    elif len(year) == 2:
        years = [century + int(year) for century in _CENTURIES]
    else:
        return []
    dates = []
    for full_year in years:
        with suppress(ValueError):
            dates.append(date(full_year, month, day))
    return dates


def month_number(word: str) -> int | None:
    """Return the number of the month that a word names, if it names one."""
    return month_numbers().get(fold_word(word))


@cache
def month_numbers() -> dict[str, int]:
    """Return the number of each month by its names, which are folded."""
    from dateparser import languages

    numbers: dict[str, int] = {}
    for language in _LANGUAGES:
        names = languages.default_loader.get_locale(language).info
        for number, month in enumerate(_MONTHS, 1):
            for name in names[month]:
                numbers.setdefault(fold_word(name), number)
    return numbers


def scan_times(text: str) -> list[tuple[time, Span]]:
    """Return each reading of each time of day in a text, with its place, in the order of the text."""
    found = []
    for match in _TIME.finditer(text):
        minute = 30 if match["half_past"] else int(match["minute"] or 0)
        microsecond = int((match["fraction"] or "").ljust(6, "0")[:6])
        for hour, zone in product(_read_hours(match, minute), _read_zones(match)):
            with suppress(ValueError):
                reading = time(hour, minute, int(match["second"] or 0), microsecond, zone)
                found.append((reading, Span(*match.span())))
    return found


def _read_hours(match: regex.Match[str], minute: int) -> list[int]:
    if match["word"]:
        return [_NAMED_HOURS[fold_word(match["word"])]]
    hour = _HOUR_WORDS.get(fold_word(match["hour"])) or int(match["hour"])
    if match["half"] and hour <= 12:
        return [hour % 12 + (12 if match["half"] in "pP" else 0)]
    if 0 < hour < 12 and _MORNING.match(match.string, match.start()):
        return [hour]
    if 0 < hour < 12 and _LATER_IN_THE_DAY.match(match.string, match.start()):
        return [hour + 12]
    # "3:30" may be in the afternoon. A leading zero, seconds or an offset show a 24-hour clock.
    is_24_hour = (
        match["hour"].startswith("0")
        or match["second"]
        or (match["zone"] and match["zone_name"] in (None, "UTC", "GMT"))
    )
    if hour <= 12 and not is_24_hour and (rest := _REST_OF_RANGE.match(match.string, match.end())):
        # "3:30-5 pm" and "11:30-1 pm" both begin in the twelve hours before their end.
        end = (int(rest["end"]) % 12 + 12 * (rest["half"] in "pP")) * 60 + int(rest["end_minute"] or 0)
        return [min(hour % 12, hour % 12 + 12, key=lambda start: (end - start * 60 - minute - 1) % (24 * 60))]
    if hour < 12 and not is_24_hour:
        return [hour, hour + 12]
    return [hour]


def _read_zones(match: regex.Match[str]) -> list[timezone | None]:
    if not match["zone"]:
        return [None]
    if not match["sign"]:
        return [timezone(timedelta(hours=hours)) for hours in _ZONES[match["zone_name"] or "UTC"]]
    offset = timedelta(hours=int(match["zone_hours"]), minutes=int(match["zone_minutes"] or 0))
    return [timezone(-offset if match["sign"] == "-" else offset)]


def has_unread_zone(text: str, time_place: Span) -> bool:
    """Say whether a time goes on with a zone whose offset is not known here, as in "3 pm Tokyo time"."""
    match = _UNREAD_ZONE.match(text, time_place.end)
    return bool(match and (not match["abbreviation"] or match["abbreviation"] in _zone_abbreviations()))


@cache
def _zone_abbreviations() -> set[str]:
    """dateparser has one offset for each of these, although many stand for several zones."""
    from dateparser import timezones

    return {zone[0] for group in timezones.timezone_info_list for zone in group["timezones"]}


def pair_dates_with_times(
    dates: list[tuple[date, Span]], times: list[tuple[time, Span]]
) -> Iterator[tuple[datetime, Span]]:
    """Join each time to the dates just before and just after it. Both lists are in the order of the text."""
    days_by_place: dict[Span, list[date]] = {}
    for day, place in dates:
        days_by_place.setdefault(place, []).append(day)
    places = list(days_by_place)
    for clock, time_place in times:
        after = bisect_left(places, time_place)
        neighbours = places[max(after - 1, 0) : after + 1]
        gaps = {place: max(time_place.start - place.end, place.start - time_place.end) for place in neighbours}
        # A time that is joined to one date, as in "2024-03-05T10:00", does not belong to the other too.
        is_joined = any(0 <= gap <= _JOINED_GAP for gap in gaps.values())
        for place, gap in gaps.items():
            if 0 <= gap <= (_JOINED_GAP if is_joined else _MAX_GAP):
                both = Span(min(place.start, time_place.start), max(place.end, time_place.end))
                for day in days_by_place[place]:
                    yield datetime.combine(day, clock), both
