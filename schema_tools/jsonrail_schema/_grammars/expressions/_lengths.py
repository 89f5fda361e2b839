r"""Restrict an expression to the texts of certain lengths, by tightening its repeats.

Each part of a sequence may take what the other parts leave, and a repeat may have as many rounds as fit. So
`[a-z][a-z0-9]*` within 8 characters is `[a-z][a-z0-9]{0,7}`. That is exact where only one part varies in length. Where
several do, each is bounded but their sum is not: `a*b*` within 3 becomes `a{0,3}b{0,3}`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from jsonrail_schema._grammars.expressions._expr import NEVER, Alt, Chars, Expr, Repeat, alt, fold, repeat, seq


class Lengths(NamedTuple):
    """A range of lengths, with both ends included."""

    least: int
    #: Infinity if there is no limit.
    most: float

    def covers(self, other: Lengths) -> bool:
        return self.least <= other.least and other.most <= self.most


def lengths_of(expr: Expr) -> Lengths:
    """The lengths of the shortest and the longest text that an expression matches."""
    return fold(expr, _lengths)


def _lengths(node: Expr, parts: list[Lengths]) -> Lengths:
    if isinstance(node, Chars):
        return Lengths(1, 1)
    if isinstance(node, Repeat):
        return Lengths(parts[0].least * node.low, parts[0].most * (node.high or math.inf))
    if isinstance(node, Alt):
        return Lengths(min(part.least for part in parts), max(part.most for part in parts))
    return Lengths(sum(part.least for part in parts), sum(part.most for part in parts))


def tightened(expr: Expr, allowed: Lengths) -> Expr:
    """An expression that matches all of `expr`'s texts of the allowed lengths, and as few others as repeats can say.

    It recurses, so `expr` must be shallow, as those of `pattern_expr` are.
    """
    own = lengths_of(expr)
    if allowed.covers(own):
        return expr
    if own.least > allowed.most or own.most < allowed.least:
        return NEVER
    if isinstance(expr, Alt):
        return alt(*(tightened(option, allowed) for option in expr.parts))
    if isinstance(expr, Repeat):
        return _tightened_repeat(expr, allowed)
    return _tightened_sequence(expr.parts, allowed)


def _tightened_sequence(parts: tuple[Expr, ...], allowed: Lengths) -> Expr:
    lengths = [lengths_of(part) for part in parts]
    result = []
    for index, part in enumerate(parts):
        others = lengths[:index] + lengths[index + 1 :]
        least = max(allowed.least - sum(other.most for other in others), 0)
        most = allowed.most - sum(other.least for other in others)
        result.append(tightened(part, Lengths(int(least), most)))
    return seq(*result)


def _tightened_repeat(expr: Repeat, allowed: Lengths) -> Expr:
    item = lengths_of(expr.item)
    low, high = expr.low, expr.high
    if allowed.least > 0:
        low = max(low, 1, math.ceil(allowed.least / item.most))
    if allowed.most < math.inf:
        rounds_that_fit = int(allowed.most) // item.least
        high = rounds_that_fit if high is None else min(high, rounds_that_fit)
    # One round must make up the whole length only if there is no second.
    one_round = Lengths(allowed.least if high == 1 else 0, allowed.most - item.least * max(low - 1, 0))
    return repeat(tightened(expr.item, one_round), low, high)
