"""JSON numbers between two bounds, with a limit on every run of digits."""

from __future__ import annotations

from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import NamedTuple

from jsonrail_schema.grammars._expr import (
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
from jsonrail_schema.grammars._unicode import DIGIT

#: Enough for any 64-bit integer, and for the fraction of any float that Python prints without an exponent.
DIGITS = 20
_SCALE = 10**DIGITS
#: A bound beyond this many digits is not enforced.
_MAX_BOUND_DIGITS = 40
_EXACT = Context(prec=_MAX_BOUND_DIGITS + DIGITS + 1, Emax=MAX_EMAX, Emin=MIN_EMIN)

_ZERO, _NONZERO, _MINUS, _POINT, _E = one_of("0"), span("1", "9"), one_of("-"), one_of("."), one_of("eE")
_FRACTION = optional(seq(_POINT, repeat(DIGIT, 1, DIGITS)))
_POWER = repeat(DIGIT, 1, 3)
INTEGER = seq(optional(_MINUS), alt(_ZERO, seq(_NONZERO, repeat(DIGIT, 0, DIGITS - 1))))
NUMBER = seq(INTEGER, _FRACTION, optional(seq(_E, optional(one_of("+-")), _POWER)))
_BELOW_ONE = seq(_NONZERO, _FRACTION, _E, _MINUS, repeat(_ZERO, 0, 2), _NONZERO, repeat(DIGIT, 0, 2))
_FROM_ONE = seq(_NONZERO, _FRACTION, _E, optional(one_of("+")), _POWER)


class Bound(NamedTuple):
    value: Decimal
    exclusive: bool


def number_between(lower: list[Bound], upper: list[Bound], *, whole: bool) -> Expr:
    """Every number within the bounds, to `DIGITS` decimal places. An exponent is allowed where it cannot pass them."""
    if any(bound.value.adjusted() >= _MAX_BOUND_DIGITS and bound.value > 0 for bound in lower) or any(
        bound.value.adjusted() >= _MAX_BOUND_DIGITS and bound.value < 0 for bound in upper
    ):
        return NUMBER
    low = max((_scaled(bound, 1) for bound in lower if bound.value.adjusted() < _MAX_BOUND_DIGITS), default=None)
    high = min((_scaled(bound, -1) for bound in upper if bound.value.adjusted() < _MAX_BOUND_DIGITS), default=None)
    if low is None and high is None:
        return INTEGER if whole else NUMBER
    if not whole and low is not None and high is not None and low > high:
        return NUMBER  # the bounds are closer together than the last decimal place
    negative = _magnitudes(max(-(high or 0), 1), None if low is None else -low, whole)
    return alt(_magnitudes(max(low or 0, 0), high, whole), seq(_MINUS, negative))


def _scaled(bound: Bound, inward: int) -> int:
    """The nearest allowed value, in units of the last decimal place."""
    shifted = bound.value.scaleb(DIGITS, _EXACT)
    rounded = int(shifted.to_integral_value(ROUND_CEILING if inward > 0 else ROUND_FLOOR))
    return rounded + inward * (bound.exclusive and rounded == shifted)


def _magnitudes(low: int, high: int | None, whole: bool) -> Expr:
    """Unsigned numbers from `low` to `high`, both scaled."""
    top = 10 ** max(2 * DIGITS, len(str(low)) + 1) - 1 if high is None else high
    if low > top:
        return NEVER
    if whole:
        return _integers(-(-low // _SCALE), top // _SCALE)
    (first, low_fraction), (last, high_fraction) = divmod(low, _SCALE), divmod(top, _SCALE)
    options = []
    if first == last:
        options.append(_with_fraction(first, low_fraction, high_fraction))
    else:
        if low_fraction:
            options.append(_with_fraction(first, low_fraction, _SCALE - 1))
        cut = high_fraction < _SCALE - 1
        options.append(seq(_integers(first + bool(low_fraction), last - cut), _FRACTION))
        if cut:
            options.append(_with_fraction(last, 0, high_fraction))
    if low <= 1 and top >= _SCALE - 1:
        options.append(_BELOW_ONE)
    if low <= _SCALE and high is None:
        options.append(_FROM_ONE)
    return alt(*options)


def _integers(low: int, high: int) -> Expr:
    if low > high:
        return NEVER
    first, last = str(low), str(high)
    if len(first) == len(last):
        return _digits(first, last)
    shortest = len(first) + (low != 10 ** (len(first) - 1))
    longest = len(last) - (high != 10 ** len(last) - 1)
    return alt(
        _digits(first, "9" * len(first)) if shortest > len(first) else NEVER,
        seq(_NONZERO, repeat(DIGIT, shortest - 1, longest - 1)),
        _digits("1".ljust(len(last), "0"), last) if longest < len(last) else NEVER,
    )


def _with_fraction(integer: int, low: int, high: int) -> Expr:
    digits = _digits(f"{low:0{DIGITS}}", f"{high:0{DIGITS}}", may_stop=True)
    return seq(literal(str(integer)), alt(seq(_POINT, nonempty(digits)), NEVER if low else EMPTY))


def _digits(low: str, high: str, *, may_stop: bool = False) -> Expr:
    """The digit strings from `low` to `high`, which are equally long. With `may_stop`, final zeros may be left out."""
    size = len(low)
    from_zero, to_nines = not low.strip("0"), not high.strip("9")
    if from_zero and (to_nines or not high.strip("0")):
        return repeat(DIGIT if to_nines else _ZERO, 0 if may_stop else size, size)
    if may_stop and to_nines and low == "1".rjust(size, "0"):
        # "Above zero" is the usual exclusive bound. Counting its digits exactly would nest twenty groups.
        return seq(repeat(_ZERO, 0, size - 1), _NONZERO, repeat(DIGIT, 0, size - 1))

    def starting(first: str, last: str, rest_low: str, rest_high: str) -> Expr:
        return seq(span(first, last), _digits(rest_low, rest_high, may_stop=may_stop)) if first <= last else NEVER

    zeros, nines = "0" * (size - 1), "9" * (size - 1)
    if low[0] == high[0]:
        options = [starting(low[0], low[0], low[1:], high[1:])]
    else:
        low_cut, high_cut = low[1:] != zeros, high[1:] != nines
        options = [
            starting(low[0], low[0], low[1:], nines) if low_cut else NEVER,
            starting(chr(ord(low[0]) + low_cut), chr(ord(high[0]) - high_cut), zeros, nines),
            starting(high[0], high[0], zeros, high[1:]) if high_cut else NEVER,
        ]
    return alt(*options, EMPTY if may_stop and from_zero else NEVER)
