"""Reads the forms in which JSON and ISO 8601 write numbers, dates and times.

A model often rewrites a date or an amount in such a form, even for a field that is only a string.
"""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal

# A whole number with a leading zero is a code, such as a postcode.
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_ISO_BEGINNINGS: list[tuple[re.Pattern[str], type[date | time]]] = [
    (re.compile(r"\d{4}-\d\d-\d\d$"), date),
    (re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:"), datetime),
    (re.compile(r"\d\d:\d\d"), time),
]


def read_standard_form(text: str) -> Decimal | date | time | None:
    """Return the number, date, time or datetime that a text spells in its standard form, if it does."""
    if _JSON_NUMBER.fullmatch(text):
        return Decimal(text)
    return read_iso_moment(text)


def read_iso_moment(text: str) -> date | time | None:
    """Read a date, a time or a datetime in its ISO form."""
    for beginning, kind in _ISO_BEGINNINGS:
        if beginning.match(text):
            with suppress(ValueError):
                return kind.fromisoformat(text)
    return None
