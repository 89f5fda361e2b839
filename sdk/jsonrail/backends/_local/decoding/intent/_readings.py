"""Finds the JSON for a value that a model wrote in its own spelling.

This module does not look at the schema. It reads the text in every way that it knows, spells each reading as JSON, and
asks the grammar which of those spellings it accepts. `5 January 2026` becomes `"2026-01-05"` where a date is wanted,
and `"2026-01-05T00:00:00"` where a datetime is. The caller uses the result only if exactly one reading is left.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal

from jsonrail._sources import Source, likely_numbers, read_dates, read_datetimes, read_numbers, read_times
from jsonrail.backends._local.decoding._grammar import GrammarState

_WORDS_FOR_NULL = {"", "na", "nil", "none", "null", "unknown", "notavailable", "notprovided", "notspecified"}
_PUNCTUATION_IN_NUMBER = re.compile(r"\d\W+\d|[.,]\d")
# "5m" may be five metres or five million.
_SCALE_OR_UNIT = re.compile(r"(?<=\d) ?[mb]\Z", re.IGNORECASE)
# A run of this many digits is a code, such as a phone number, in which punctuation means nothing.
_DIGITS_OF_A_CODE = 7
# What may differ between two spellings of one label. The signs of "C++", "A-" and "1.5" are a part of its meaning.
_LABEL_SEPARATORS = re.compile(r"(?<=[^\W\d])[-./]+(?=\w)|(?<=\w)[-./]+(?=[^\W\d])|[\s_]|\.\Z")


class ValueReader:
    """Reads spellings for a grammar that stands just before a value. `source` is the prompt, which may hold clues."""

    def __init__(self, grammar: GrammarState, source: Source) -> None:
        self._grammar = grammar
        self._source = source

    def numbers(self, text: str, *, quoted: bool = False) -> list[str]:
        """The JSON of each number that `text` may mean and that the grammar accepts."""
        # A percentage keeps its number, as it does when a model writes 12% in place of a JSON number.
        text = text.replace("_", "").removesuffix("%")
        readings = read_numbers(text)
        if _SCALE_OR_UNIT.search(text):
            readings += read_numbers(text[:-1])
        spellings = {}
        for number in readings:
            spelling = self._first_accepted(_number_spellings(number), quoted=quoted)
            if spelling:
                spellings[number] = spelling
        return [spellings[number] for number in likely_numbers(text, list(spellings), self._source.text)]

    def strings(self, text: str) -> list[str]:
        """The JSON of each value that the string `text` may mean and that the grammar accepts."""
        if self._means_null(text):
            return ["null"]
        dates, times = read_dates(text), read_times(text)
        if dates or times:
            found = self._moments(read_datetimes(text)) or self._moments(dates) or self._moments(times)
            if not found and not times:
                found = self._moments([datetime.combine(day, time.min) for day in dates])
            return found or self._repunctuated(text)
        return self._repunctuated(text) or self.numbers(text, quoted=True)

    def labels(self, text: str, labels: Collection[str]) -> list[str]:
        """The JSON of the enum members that `text` spells in another case or with other separators."""
        found = [label for label in labels if _label_key(label) == _label_key(text)]
        if not found and self._means_null(text):
            return ["null"]
        return [_quoted(label) for label in sorted(found)]

    def _means_null(self, text: str) -> bool:
        return "".join(filter(str.isalnum, text.casefold())) in _WORDS_FOR_NULL and self._accepts("null")

    def _moments(self, readings: Sequence[date | time | datetime]) -> list[str]:
        # "2:15" may be in the afternoon, but not if the prompt says "2:15 am".
        if len(readings) > 1:
            readings = [reading for reading in readings if self._source.find(reading)] or readings
        spellings = (self._first_accepted(_moment_spellings(reading), quoted=True) for reading in readings)
        return [spelling for spelling in spellings if spelling]

    def _repunctuated(self, text: str) -> list[str]:
        """The same letters and digits, with the case and the punctuation that the grammar wants."""
        if _PUNCTUATION_IN_NUMBER.search(text) and not _is_code(text):
            return []
        written = ""
        for index, character in enumerate(text):
            options = [character]
            if character.isalnum():
                options = [gap + form for gap in ("", "-", " ") for form in (character, character.swapcase())]
            fitting = next((option for option in options if self._accepts(_quoted(written + option)[:-1])), None)
            is_minus_sign = character == "-" and index == 0
            if fitting:
                written += fitting
            elif character.isalnum() or is_minus_sign:
                return []
        return [_quoted(written)] if written and self._accepts(_quoted(written)) else []

    def _first_accepted(self, spellings: Iterable[str], *, quoted: bool) -> str | None:
        for spelling in spellings:
            if quoted and self._accepts(_quoted(spelling)):
                return _quoted(spelling)
            if not quoted and self._grammar.accepts_number(spelling.encode()):
                return spelling
        return None

    def _accepts(self, text: str) -> bool:
        return self._grammar.accepts(text.encode())


def _number_spellings(number: Decimal) -> list[str]:
    spellings = [f"{number:f}", f"{number:.0f}", f"{number:.2f}"]
    return [spelling for spelling in spellings if Decimal(spelling) == number]


def _moment_spellings(moment: date | time | datetime) -> list[str]:
    spellings = [moment.isoformat()]
    if isinstance(moment, time | datetime) and not moment.second and not moment.microsecond:
        spellings.append(moment.isoformat(timespec="minutes"))
    return [form for spelling in spellings for form in (spelling.replace("+00:00", "Z"), spelling.replace("T", " "))]


def _is_code(text: str) -> bool:
    is_number = bool(re.search(r"\d[.,]\d", text) and read_numbers(text))
    return not is_number and sum(character.isdigit() for character in text) >= _DIGITS_OF_A_CODE


def _label_key(text: str) -> str:
    return _LABEL_SEPARATORS.sub("", text.casefold())


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
