"""Which strings and numbers a server can write, and stand-ins for those that it cannot."""

from __future__ import annotations

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from jsonrail_schema._rewrite._targets import Target
from jsonrail_schema._values._values import Number, exact_decimal, type_of

#: Past this, a server that reads numbers as doubles loses digits.
MAX_SAFE_INTEGER = 2**53
#: A smaller number is printed with an exponent, which some compilers cannot read.
_MIN_EXPONENT = -4

#: Characters that some compilers can write only escaped, and others not at all.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_NEEDS_ESCAPE = re.compile(rf'["\\\t\n\r]|{_UNWRITABLE.pattern}')
_LOOKALIKES = {'"': "'", "\\": "/"}


def can_write_string(text: str, target: Target) -> bool:
    """Whether the server can be held to this key or enum value."""
    forbidden = _UNWRITABLE if target.escapes else _NEEDS_ESCAPE
    return not forbidden.search(text)


def can_write_value(value: Any, target: Target) -> bool:
    """Whether the server can be held to this value of an enum."""
    if isinstance(value, str):
        return can_write_string(value, target)
    if isinstance(value, dict):
        return can_write_value([*value, *value.values()], target)
    if isinstance(value, list):
        return all(can_write_value(item, target) and not isinstance(item, float | Decimal) for item in value)
    return value is None or isinstance(value, bool) or portable_number(value) is not None


def portable_number(number: Number, largest: int = MAX_SAFE_INTEGER) -> int | float | None:
    """The number, if every server reads and writes it with these very digits."""
    value = exact_decimal(number)
    if not value.is_finite() or value.copy_abs() > largest or (value and value.adjusted() < _MIN_EXPONENT):
        return None
    if type_of(value) == "integer":
        return int(value)
    return float(value) if exact_decimal(float(value)) == value else None


def stand_in(text: str, taken: Collection[str]) -> str:
    """A readable name for `text` that needs no escape."""
    return unused_name(_NEEDS_ESCAPE.sub(lambda match: _LOOKALIKES.get(match[0], " "), text), taken)


def unused_name(name: str, *taken: Collection[str]) -> str:
    """`name`, numbered if one of the collections has it."""
    number, candidate = 1, name
    while any(candidate in names for names in taken):
        number += 1
        if number == 10:
            # Counting on from the size keeps many clashes of one name from taking quadratic time.
            number = max(sum(map(len, taken)), number)
        candidate = f"{name}_{number}"
    return candidate
