"""Reading a number that the parser's fast path does not take: one that is long, cut, or has an exponent."""

from __future__ import annotations

import re
from decimal import Decimal, InvalidOperation

from jsonrail._guard._errors import invalid, runaway
from jsonrail._types._guard_options import Limits

#: A JSON number, or any beginning of one.
_NUMBER_PREFIX = re.compile(r"-?(?:(?:0|[1-9][0-9]*+)(?:(?:\.[0-9]++)?[eE][+-]?[0-9]*+|\.[0-9]*+)?)?")
#: Digits that repeat a longer cycle than this are not taken for a loop.
_MAX_CYCLE = 12


def number_prefix(text: str, index: int, offset: int, limits: Limits) -> str:
    """Return as much of the text at `index` as can begin a number. `offset` is that place in the reply."""
    match = _NUMBER_PREFIX.match(text, index, min(index + limits.number_length + 1, len(text)))
    token = match[0] if match else ""
    if len(token) > limits.digits:
        for stop in range(limits.digits + 1, len(token) + 1):
            if _is_cyclic(token[stop - limits.digits - 1 : stop]):
                raise runaway("digits", limits.digits, offset + stop - 1)
    if len(token) > limits.number_length:
        raise runaway("digits", limits.number_length, offset + len(token) - 1, "number_length")
    return token


def _is_cyclic(digits: str) -> bool:
    """Whether the digits are one short cycle, more than three times over."""
    longest_cycle = min((len(digits) - 1) // 3, _MAX_CYCLE)
    return any(digits.startswith(digits[cycle:]) for cycle in range(1, longest_cycle + 1))


def number_value(token: str) -> int | Decimal:
    """Return the exact value of a well-formed JSON number."""
    try:
        number = Decimal(token)
    except InvalidOperation:
        raise invalid("The number's exponent is too large.", "syntax") from None
    # An int is made from the Decimal, since int() refuses a string of thousands of digits.
    return int(number) if token.lstrip("-").isdigit() else number
