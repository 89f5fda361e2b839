"""The values that a string's `pattern`, `format` and lengths allow together, as far as a compiler can afford them."""

from __future__ import annotations

import math
from typing import NamedTuple

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.automata._determinise import count_states
from jsonrail_schema._grammars.automata._intersection import Intersector
from jsonrail_schema._grammars.expressions._expr import ANY_TEXT, Chars, Expr, expanded_size, is_never, nesting, nodes
from jsonrail_schema._grammars.expressions._lengths import Lengths, lengths_of, tightened
from jsonrail_schema._grammars.regex_syntax._parser import exact_regex
from jsonrail_schema._grammars.regex_syntax._semantics import ECMA

#: The most that a `pattern` may weigh (see `count_states`).
_PATTERN_WEIGHT = 3000
_MAX_POSITIONS = 1500
_MAX_RANGES = 100
_MAX_NESTING = 60

# The shapes of string formats. The client's check is finer: a leap year, the length of a host name.
_DATE = "[0-9]{4}-((0[13578]|1[02])-31|(0[13-9]|1[0-2])-30|(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]))"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:([0-5][0-9]|60)(\.[0-9]{{1,9}})?([Zz]|[+-]{_CLOCK})"
_AMOUNT = r"[0-9]{1,10}"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_HEX = "[0-9a-fA-F]"
_LABEL = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_URI_TEXT = rf"([A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]|%{_HEX}{{2}})*"

_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": rf"P(({_AMOUNT}[YMWD]){{1,3}}|({_AMOUNT}[YMD]){{0,3}}T({_AMOUNT}(\.[0-9]{{1,9}})?[HMS]){{1,3}})",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": rf"({_HEX}{{0,4}}:){{2,8}}({_HEX}{{0,4}}|[0-9]{{1,3}}(\.[0-9]{{1,3}}){{3}})",
    "hostname": rf"{_HOST}\.?",
    "email": rf"{_ATOM}(\.{_ATOM})*@{_HOST}",
    "uri": f"[A-Za-z][A-Za-z0-9+.-]*:{_URI_TEXT}",
    "uri-reference": _URI_TEXT,
}


def pattern_expr(pattern: str, max_weight: int) -> Expr | None:
    """The strings that a JSON Schema `pattern` accepts, if there are any and a compiler can afford them."""
    try:
        expr = exact_regex(pattern, ECMA, search=True)
    except SchemaError:
        return None
    return expr if is_affordable(expr, max_weight) else None


def is_affordable(expr: Expr, max_weight: int) -> bool:
    """Whether an expression matches something, and is small enough for every compiler."""
    return (
        expanded_size(expr) <= _MAX_POSITIONS
        and nesting(expr) <= _MAX_NESTING
        and all(0 < len(node.ranges) <= _MAX_RANGES for node in nodes(expr) if isinstance(node, Chars))
        and count_states(expr, max_weight).complete
    )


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
        by_format = exact_regex(_FORMATS[format]) if format in _FORMATS else None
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
