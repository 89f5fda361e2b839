"""Reads the cells of a table of labels as values of their fields.

A spreadsheet saves what it shows, which is not always what it read or what a person typed. It writes 12.5 as "12,5",
2026-03-14 as "3/14/26", and the text "007" as "7". A cell with two readings is settled by the convention of the table's
other cells, by the value that it had when the table was written, or by the input's text. Otherwise it is refused.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from jsonrail._cli._json_rows import as_written
from jsonrail._cli._tables import LocalCell, as_cell, without_guards
from jsonrail._evaluation._fields import ScoredField
from jsonrail._sources import month_number, read_dates, read_numbers, read_times, scan_dates
from jsonrail._types._errors import ConfigError
from jsonrail_schema._for_sdk import abbreviate, exact_number

#: What a spreadsheet shows for a formula that fails, or for a column that is too narrow.
_ERROR = re.compile(r"#[A-Z][A-Z/0]+[!?]|#N/?[ADV]|#{4,}|Err:\d{3}")
_PLAIN_NUMBER = re.compile(r"[-+]?\d[\d.,]*(E[-+]\d+)?")
#: A spreadsheet takes these for numbers too, and saves them with two decimals.
_SCALED_NUMBER = re.compile(r"(-?\d+(?:[.,]\d+)?)(?:[eE]([-+]?\d{1,3})|\s?%)")
#: A spreadsheet shows a number of twelve digits or more in this way.
_SHORTENED = re.compile(r"-?\d([.,]\d{1,9})?E\+0?(1[1-9]|[2-9]\d)")
#: It takes this for a day and a month, or a month and a year.
_PART_OF_DATE = re.compile(r"(\d{1,4}|[^\W\d]{3,9})[-./ ]{0,2}(?<!\d)(\d{1,4})|(\d{1,2})[-./ ]{0,2}([^\W\d]{3,9})")
_DATE_IN_DIGITS = re.compile(r"\d{1,4}([-./])\d{1,2}\1\d{1,4}")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?( ?[AP]M)?")
#: A number that has such a mark shows which one is the decimal mark.
_DECIMAL_MARK = re.compile(r"\d([.,])(?!\d{3}(?!\d))\d+\D*$|(?:(?<![\d.,])0|\d{4})([.,])\d")
_GROUPED = re.compile(r"(?P<number>-?[1-9]\d{0,2}(?P<mark>[.,])\d{3})")
#: A spreadsheet keeps 15 digits of a whole number, and may save only about 9 of a fraction.
_KEPT_DIGITS, _SHOWN_DIGITS = 15, 9
_AS_TEXT = "Type it again with an apostrophe in front, or open the table with that column as text."


class Cells:
    """The reader for one table. It is made from the table's cells and their fields, which show its conventions."""

    def __init__(self, cells: Iterable[tuple[Any, ScoredField]]) -> None:
        #: The texts that were read in another spelling than their cell has, each as the cell and the text.
        self.respelled: list[tuple[str, str]] = []
        self._decimal_marks: set[str] = set()
        dates: dict[str, None] = {}
        for cell, field in cells:
            if isinstance(cell, str) and field.wants_number and (match := _DECIMAL_MARK.search(cell)):
                self._decimal_marks.add(match[1] or match[2])
            elif isinstance(cell, str) and field.moment_format:
                dates[cell] = None
        # Read as one text, the dates show each other the order of their day and month.
        text = "\n\n".join(dates)
        self._dates: dict[str, set[date]] = {}
        for day, (start, end) in scan_dates(text):
            self._dates.setdefault(text[start:end], set()).add(day)

    def read(self, cell: Any, field: ScoredField, source: Callable[[], str], original: Any = None) -> Any:
        """Return a cell's value. One that the field cannot take comes back as text, for the labels' check to refuse.

        Args:
            cell: The cell, which is text unless the row came from JSON.
            field: The field that it is for.
            source: Gives the text of the row's input.
            original: What the cell held when the table was written. It comes back if the cell still means that.
        """
        if not isinstance(cell, str):
            return cell
        if cell == as_cell(original).strip():
            return original
        text = without_guards(cell)
        if not text.strip() or (text.lower() == "null" and not field.admits("string")):
            return None
        if _ERROR.fullmatch(cell) and cell not in source():
            raise ConfigError(f"{abbreviate(cell)} is a spreadsheet's error.", hint="Type the value itself.")
        if field.wants_number:
            return self._number(text, field, original, may_be_local=isinstance(cell, LocalCell))
        if field.moment_format:
            return self._moment(text, field, original, source)
        if field.admits("string") and isinstance(original, str | None):
            value = _text(text, original or "", source)
            self.respelled += [(text, value)] if value != text else []
            return value
        if original is not None and is_respelling(text, as_written(original)):
            return original
        with suppress(ValueError, RecursionError):
            is_word = text.lower() in ("true", "false")
            return json.loads(text.lower() if is_word else text, parse_float=exact_number, parse_constant=str)
        if text.startswith(("[", "{")) and not field.admits("string"):
            hint = 'Write a list as in ["tea", "jam"], with straight quotes and plain spaces.'
            raise ConfigError(f"{abbreviate(text)} is not valid JSON.", hint=hint)
        return text

    def _number(self, text: str, field: ScoredField, original: Any, *, may_be_local: bool) -> Any:
        if _names_a_month(text):
            raise ConfigError(
                f"{abbreviate(text)} is a date, which a spreadsheet may have made of a number.",
                hint="Open the table with the point as its decimal mark, and type the number again.",
            )
        readings = [each for each in field.readings(text) if isinstance(each, Decimal)]
        if grouped := _GROUPED.fullmatch(text.strip(" $\u00a3\u00a5\u20ac")):
            fraction = Decimal(grouped["number"].replace(",", "."))
            marks = self._decimal_marks or ({"."} if grouped["mark"] == "." and not may_be_local else {".", ","})
            readings = [fraction if mark == grouped["mark"] else fraction.scaleb(3) for mark in sorted(marks)]
            readings = readings if field.admits("number") else [fraction.scaleb(3)]
        known = field.meaning(original)
        if isinstance(known, Decimal) and any(_is_shown_as(known, each, text) for each in readings):
            return original
        _refuse_shortened(text)
        if len(readings) > 1:
            raise _ambiguous(text, [format(each.normalize(), "f") for each in readings])
        return field.standard(format(readings[0], "f")) if readings else text

    def _moment(self, text: str, field: ScoredField, original: Any, source: Callable[[], str]) -> Any:
        readings: list[Any] = list(field.readings(text))
        if days := self._dates.get(text) or self._dates.get(text.partition(" ")[0]):
            readings = [each for each in readings if _day_of(each) in days]
        known = field.meaning(original)
        # To swap the day and the month is the usual correction, so the original cannot settle that.
        is_swappable = any((a.day, a.month) == (b.month, b.day) for a, b in _different_days(readings))
        if known in readings and not is_swappable:
            return original
        if len(readings) > 1 and not is_swappable:
            in_source = set(read_dates(source()))
            readings = [each for each in readings if _day_of(each) in in_source] or readings
        if len(readings) > 1:
            raise _ambiguous(text, [each.isoformat() for each in readings])
        return field.standard(text if len(field.readings(text)) < 2 or not readings else readings[0].isoformat())


def _text(text: str, original: str, source: Callable[[], str]) -> str:
    """Undo what a spreadsheet does to text that looks like a number, a date or a truth value."""
    is_unchanged = is_respelling(text, original)
    if not (is_unchanged or _PLAIN_NUMBER.fullmatch(text)):
        return text
    # The spellings of this number in the source, with any zeros that a spreadsheet would drop.
    zeros = "0*" if re.search(r"[.,]\d+$", text) else r"(?:[.,]0+)?"
    padded = set(re.findall(rf"(?<![\w.,/-])0*{re.escape(text)}{zeros}(?![\w/-]|[.,]\d)", source()))
    if is_unchanged:
        return text if text in padded and (original not in source() or original in text) else original
    _refuse_shortened(text)
    if len(padded) > 1 and text not in padded:
        raise ConfigError(f"{abbreviate(text)} may have lost zeros: the input has {sorted(padded)}.", hint=_AS_TEXT)
    return padded.pop() if len(padded) == 1 else text


def is_respelling(text: str, original: str) -> bool:
    """Say whether a spreadsheet that has read `original` may have saved it as `text`."""
    if original.lower() in ("true", "false"):
        return text.lower() == original.lower()
    if _CLOCK.fullmatch(text) and _CLOCK.fullmatch(original):
        return not set(read_times(text)).isdisjoint(read_times(original))
    if _PART_OF_DATE.fullmatch(original) and (parts := _date_parts(original)):
        is_date = _DATE_IN_DIGITS.fullmatch(text) or (_PART_OF_DATE.fullmatch(text) and _names_a_month(text))
        if is_date and parts <= _date_parts(text):
            return True
    if (scaled := _scaled(original)) and (shown := _scaled(text)) and text[-1].isdigit() == original[-1].isdigit():
        return re.search(r"[.,]\d\d(E|\s?%)", text) is not None and _is_shown_as(scaled, shown, text)
    # It drops leading zeros, and never adds any.
    if _PLAIN_NUMBER.fullmatch(text) and not re.match(r"0\d", text) and _PLAIN_NUMBER.fullmatch(original):
        numbers = [(known, shown) for known in _numbers(original) for shown in _numbers(text)]
        if numbers:
            return any(_is_shown_as(known, shown, text) for known, shown in numbers)
    return not _whole_dates(original).isdisjoint(_whole_dates(text))


def _names_a_month(text: str) -> bool:
    return any(map(month_number, re.findall(r"[^\W\d]{3,}", text)))


def _date_parts(text: str) -> set[int]:
    """Return the numbers of a date without their century, or none if it has a word that is no month."""
    words = re.findall(r"\d+|[^\W\d]+", text)
    numbers = [int(word) if word.isdecimal() else month_number(word) for word in words]
    return set() if None in numbers else {number % 100 for number in numbers if number is not None}


def _scaled(text: str) -> Decimal | None:
    match = _SCALED_NUMBER.fullmatch(text)
    return Decimal(match[1].replace(",", ".")).scaleb(int(match[2] or 0)) if match else None


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(text)] if text.lstrip("+-").isdecimal() else read_numbers(text)


def _whole_dates(text: str) -> set[date]:
    return {day for day, span in scan_dates(text[:40]) if span == (0, len(text))}


def _is_shown_as(number: Decimal, shown: Decimal, text: str) -> bool:
    """Say whether `shown`, which is spelled as `text`, is the number or all that a spreadsheet keeps of it."""
    _, digits, exponent = shown.as_tuple()
    if "E" in text or (len(digits) >= _SHOWN_DIGITS and int(exponent) < -2):
        return abs(number - shown) <= Decimal(5).scaleb(int(exponent) - 1)
    has_lost_digits = len(digits) > _KEPT_DIGITS and not any(digits[_KEPT_DIGITS:])
    return number == shown or (has_lost_digits and abs(number - shown) < 10 ** (len(digits) - _KEPT_DIGITS))


def _refuse_shortened(text: str) -> None:
    if _SHORTENED.fullmatch(text):
        raise ConfigError(f"{abbreviate(text)} is a number whose last digits a spreadsheet has dropped.", hint=_AS_TEXT)


def _day_of(moment: Any) -> Any:
    return moment.date() if isinstance(moment, datetime) else moment


def _different_days(readings: list[Any]) -> list[tuple[date, date]]:
    days = [each for each in readings if isinstance(each, date)]
    return [(one, other) for one in days for other in days if one.day != other.day]


def _ambiguous(text: str, readings: list[str]) -> ConfigError:
    return ConfigError(
        f"{abbreviate(text)} is ambiguous: it may be {' or '.join(readings)}.",
        hint="Save dates as in 2026-01-31, and numbers without a mark between the thousands, as in 1200 or 1.2000.",
    )
