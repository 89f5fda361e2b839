"""JSON numbers between two bounds, with a limit on every run of digits.

The bounds are first *scaled* into integers that count units of the last decimal place. A range is then divided by sign,
by the number of digits before the point, and digit by digit from the left, until each piece is a fixed prefix followed
by free digits. So the integers from 0 to 130 are `[0-9]`, `[1-9][0-9]` and `1([0-2][0-9]|30)`.
"""

from __future__ import annotations

from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context

from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    NEVER,
    Expr,
    alt,
    literal,
    nonempty,
    one_of,
    optional,
    repeat,
    seq,
    span,
)
from jsonrail_schema._grammars.expressions._unicode import DIGIT
from jsonrail_schema._values._values import Bound

#: Enough for any 64-bit integer, and for the fraction of any float that Python prints without an exponent.
DIGITS = 20
#: The number 1, scaled.
_ONE = 10**DIGITS
#: A bound beyond this many digits is not enforced.
_MAX_BOUND_DIGITS = 40
_EXACT = Context(prec=_MAX_BOUND_DIGITS + DIGITS + 1, Emax=MAX_EMAX, Emin=MIN_EMIN)

_ZERO, _NONZERO, _MINUS, _POINT, _E = one_of("0"), span("1", "9"), one_of("-"), one_of("."), one_of("eE")
_FRACTION = optional(seq(_POINT, repeat(DIGIT, 1, DIGITS)))
_POWER = repeat(DIGIT, 1, 3)
INTEGER = seq(optional(_MINUS), alt(_ZERO, seq(_NONZERO, repeat(DIGIT, 0, DIGITS - 1))))
NUMBER = seq(INTEGER, _FRACTION, optional(seq(_E, optional(one_of("+-")), _POWER)))
#: Scientific notation for the numbers between 0 and 1, and for those from 1 up.
_SCIENTIFIC_BELOW_ONE = seq(_NONZERO, _FRACTION, _E, _MINUS, repeat(_ZERO, 0, 2), _NONZERO, repeat(DIGIT, 0, 2))
_SCIENTIFIC_FROM_ONE = seq(_NONZERO, _FRACTION, _E, optional(one_of("+")), _POWER)


def number_between(lower: tuple[Bound, ...], upper: tuple[Bound, ...], *, whole: bool) -> Expr:
    """Every number within the bounds, to `DIGITS` decimal places. An exponent is allowed where it cannot pass them."""
    only_huge_positive = any(_is_huge(bound) and bound.exact > 0 for bound in lower)
    only_huge_negative = any(_is_huge(bound) and bound.exact < 0 for bound in upper)
    if only_huge_positive or only_huge_negative:
        return NUMBER
    low = max((_least_allowed(bound) for bound in lower if not _is_huge(bound)), default=None)
    high = min((_greatest_allowed(bound) for bound in upper if not _is_huge(bound)), default=None)
    if low is None and high is None:
        return INTEGER if whole else NUMBER
    if not whole and low is not None and high is not None and low > high:
        return NUMBER  # The bounds are closer together than the last decimal place.
    from_zero_up = _unsigned(max(low or 0, 0), high, whole)
    below_zero = _unsigned(max(-(high or 0), 1), None if low is None else -low, whole)
    return alt(from_zero_up, seq(_MINUS, below_zero))


def _is_huge(bound: Bound) -> bool:
    return bound.exact.adjusted() >= _MAX_BOUND_DIGITS


def _least_allowed(lower: Bound) -> int:
    scaled = lower.exact.scaleb(DIGITS, _EXACT)
    if lower.exclusive:
        return int(scaled.to_integral_value(ROUND_FLOOR)) + 1
    return int(scaled.to_integral_value(ROUND_CEILING))


def _greatest_allowed(upper: Bound) -> int:
    return -_least_allowed(Bound(upper.exact.copy_negate(), upper.exclusive))


def _unsigned(low: int, high: int | None, whole: bool) -> Expr:
    """The numbers without a sign from `low` to `high`, which are both scaled."""
    # Without an upper bound, a number has `DIGITS` digits before the point, or one more than the lower bound has.
    top = 10 ** max(2 * DIGITS, len(str(low)) + 1) - 1 if high is None else high
    if low > top:
        return NEVER
    if whole:
        rounded_up = (low + _ONE - 1) // _ONE
        return _integers(rounded_up, top // _ONE)
    options = _decimals(low, top)
    if low <= 1 and top >= _ONE - 1:
        options.append(_SCIENTIFIC_BELOW_ONE)
    if low <= _ONE and high is None:
        options.append(_SCIENTIFIC_FROM_ONE)
    return alt(*options)


def _decimals(low: int, high: int) -> list[Expr]:
    """The alternatives for the numbers from `low` to `high`, both scaled, without an exponent."""
    first, low_fraction = divmod(low, _ONE)
    last, high_fraction = divmod(high, _ONE)
    if first == last:
        return [_with_fraction(first, low_fraction, high_fraction)]
    # The integer parts at the two ends may allow only some fractions. Those between them allow any.
    at_low_end: Expr = NEVER
    at_high_end: Expr = NEVER
    if low_fraction > 0:
        at_low_end = _with_fraction(first, low_fraction, _ONE - 1)
        first += 1
    if high_fraction < _ONE - 1:
        at_high_end = _with_fraction(last, 0, high_fraction)
        last -= 1
    return [at_low_end, seq(_integers(first, last), _FRACTION), at_high_end]


def _with_fraction(integer: int, low: int, high: int) -> Expr:
    """An integer part, and then a fraction from `low` to `high`. A fraction of zero may be left out."""
    digits = _digit_strings(f"{low:0{DIGITS}}", f"{high:0{DIGITS}}", may_stop=True)
    no_fraction = EMPTY if low == 0 else NEVER
    return seq(literal(str(integer)), alt(seq(_POINT, nonempty(digits)), no_fraction))


def _integers(low: int, high: int) -> Expr:
    """The integers from `low` to `high`, which are not scaled and not negative."""
    if low > high:
        return NEVER
    first, last = str(low), str(high)
    if len(first) == len(last):
        return _digit_strings(first, last)
    # The lengths at the two ends may allow only some integers. Those between them allow any.
    shortest, longest = len(first), len(last)
    at_low_end: Expr = NEVER
    at_high_end: Expr = NEVER
    if low != 10 ** (shortest - 1):
        at_low_end = _digit_strings(first, "9" * shortest)
        shortest += 1
    if high != 10**longest - 1:
        at_high_end = _digit_strings("1".ljust(longest, "0"), last)
        longest -= 1
    return alt(at_low_end, seq(_NONZERO, repeat(DIGIT, shortest - 1, longest - 1)), at_high_end)


def _digit_strings(low: str, high: str, *, may_stop: bool = False) -> Expr:
    """The digit strings from `low` to `high`, which are equally long. With `may_stop`, final zeros may be left out."""
    size = len(low)
    from_zeros, to_zeros, to_nines = low == "0" * size, high == "0" * size, high == "9" * size
    if from_zeros and (to_nines or to_zeros):
        return repeat(DIGIT if to_nines else _ZERO, 0 if may_stop else size, size)
    if may_stop and to_nines and low == "1".rjust(size, "0"):
        # "Above zero" is the usual exclusive bound. Counting its digits exactly would nest twenty groups.
        return seq(repeat(_ZERO, 0, size - 1), _NONZERO, repeat(DIGIT, 0, size - 1))
    options = [
        seq(span(lowest[0], highest[0]), _digit_strings(lowest[1:], highest[1:], may_stop=may_stop))
        for lowest, highest in _split_at_first_digit(low, high)
    ]
    if may_stop and from_zeros:
        options.append(EMPTY)
    return alt(*options)


def _split_at_first_digit(low: str, high: str) -> list[tuple[str, str]]:
    """Divide a range into ranges that allow the same rest after each first digit: 25-71 is 25-29, 30-69 and 70-71."""
    if low[0] == high[0]:
        return [(low, high)]
    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    first, last = int(low[0]), int(high[0])
    at_low_end, between, at_high_end = [], [], []
    if low[1:] != zeros:
        at_low_end.append((low, f"{first}{nines}"))
        first += 1
    if high[1:] != nines:
        at_high_end.append((f"{last}{zeros}", high))
        last -= 1
    if first <= last:
        between.append((f"{first}{zeros}", f"{last}{nines}"))
    return at_low_end + between + at_high_end
