"""Checks a plain string against the form that its key suggests, such as a date for "due_date".

A schema often declares such a field only as a string, so nothing else notices a time in a date's place. A value that
is merely unusual, such as "next Friday" for a date, gets no verdict.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto

import regex

from jsonrail._evidence._fields import Field
from jsonrail._sources import read_dates, read_numbers, read_times


class Form(Enum):
    FITS = auto()
    DOES_NOT_FIT = auto()
    UNKNOWN = auto()


def judge_form(field: Field) -> Form:
    """Say whether a string has the form that the last word of its key suggests."""
    if not isinstance(field.value, str) or field.has_format or not field.key_words:
        return Form.UNKNOWN
    judge = _JUDGES.get(field.key_words[-1])
    return judge(field.value) if judge else Form.UNKNOWN


def _judge_date(text: str) -> Form:
    if read_times(text) or regex.fullmatch(r"\d+[.,]\d\d", text):
        return Form.DOES_NOT_FIT
    return Form.FITS if read_dates(text) else Form.UNKNOWN


def _judge_amount(text: str) -> Form:
    return _verdict(bool(read_numbers(text)))


def _judge_email(text: str) -> Form:
    return _verdict(bool(regex.fullmatch(r"[^@\s]+@[^@\s]+", text)))


def _judge_phone(text: str) -> Form:
    return _verdict(sum(map(str.isdecimal, text)) >= 3)


def _verdict(fits: bool) -> Form:
    return Form.FITS if fits else Form.DOES_NOT_FIT


_JUDGES: dict[str, Callable[[str], Form]] = {
    "date": _judge_date,
    "email": _judge_email,
    **dict.fromkeys(("phone", "telephone", "fax"), _judge_phone),
    **dict.fromkeys(("amount", "balance", "cost", "fee", "price", "quantity", "subtotal", "total"), _judge_amount),
}
