"""The values that a string's `pattern`, `format` and lengths allow together, as far as a compiler can afford them."""

from __future__ import annotations

import math
from typing import NamedTuple

from jsonrail_schema._grammars.automata._intersection import Intersector
from jsonrail_schema._grammars.expressions._expr import ANY_TEXT, Expr, is_never, nesting
from jsonrail_schema._grammars.expressions._lengths import Lengths, lengths_of, tightened
from jsonrail_schema._grammars.json_text._formats import FORMATS
from jsonrail_schema._grammars.json_text._patterns import is_affordable, pattern_expr
from jsonrail_schema._grammars.regex_syntax._parser import exact_regex

#: The most that a `pattern` may weigh (see `count_states`).
_PATTERN_WEIGHT = 3000


class IntersectionLimits(NamedTuple):
    """How large an exact intersection may be."""

    #: The states for one string, and for all the strings of a schema.
    max_states: int
    total_states: int
    #: Its leaves and its depth once it is written out. A grammar never writes it out, and limits neither.
    max_size: float = math.inf
    max_nesting: float = math.inf


class StringValues:
    """Combines the constraints of the strings of one schema, which share a budget."""

    def __init__(self, limits: IntersectionLimits) -> None:
        self._limits = limits
        self._intersector = Intersector(limits.max_states, limits.total_states)

    def matching(self, pattern: str | None, format: str | None, allowed: Lengths) -> Expr | None:
        """The strings that meet the constraints, and perhaps more. None if only the lengths can be enforced.

        What is too costly to combine is given up in this order: the format beside a pattern, then the exact length, and
        then the length altogether.
        """
        by_pattern = None if pattern is None else pattern_expr(pattern, _PATTERN_WEIGHT)
        by_format = exact_regex(FORMATS[format]) if format in FORMATS else None
        if by_pattern is None or by_pattern is ANY_TEXT:
            return by_format and self._with_lengths(by_format, allowed)
        if by_format is not None:
            both = self._intersection([by_pattern, by_format], allowed)
            # Our shape of a format lacks some rare spellings, and the pattern may ask for just those.
            if both is not None and not is_never(both):
                return both
        return self._with_lengths(by_pattern, allowed)

    def _with_lengths(self, values: Expr, allowed: Lengths) -> Expr:
        tight = tightened(values, allowed)
        if is_never(tight) or allowed.covers(lengths_of(tight)):
            return tight
        exact = self._intersection([values], allowed)
        if exact is not None:
            return exact
        return tight if is_affordable(tight, _PATTERN_WEIGHT) else values

    def _intersection(self, exprs: list[Expr], allowed: Lengths) -> Expr | None:
        result = self._intersector.intersection(exprs, allowed)
        if result is None or result.size > self._limits.max_size or nesting(result) > self._limits.max_nesting:
            return None
        return result
