"""What a regex costs a server that compiles it to an automaton.

The length of a regex does not predict that cost, so `count_states` builds the same automaton under a budget. A regex is
safe if the budget lasts. The short `(a|b)*a(a|b){25}` is not, and a list of ten thousand words is.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Protocol

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._flattening._flatten import flatten
from jsonrail_schema._grammars.automata._determinise import count_states
from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    MAX_CODE_POINT,
    Chars,
    Expr,
    alt,
    copies,
    expanded_size,
    fold,
    nodes,
    optional,
    seq,
)
from jsonrail_schema._grammars.expressions._rules import reduced, unrolled
from jsonrail_schema._grammars.json_text._rules import JsonRules, MemberRule, least_length
from jsonrail_schema._grammars.json_text._string_values import IntersectionLimits
from jsonrail_schema._grammars.regex_syntax._parser import parse_regex
from jsonrail_schema._grammars.regex_syntax._printer import regex_length
from jsonrail_schema._grammars.regex_syntax._semantics import COMPACT
from jsonrail_schema._reading._node import Schema, walk

#: The weight (see `count_states`) that any regex may have. Each character that it spells out adds one, up to
#: `_MAX_WEIGHT`, so a long list of words passes and a short regex with as many states does not.
_FREE_WEIGHT = 12_000
_MAX_WEIGHT = 150_000
#: The weight that TGI's regex for a schema may have.
_SCHEMA_WEIGHT = 12_000
#: A schema with more characters in its keys and enums, or with more subschemas, is far past that weight.
_MAX_SPELLED = 30_000
_MAX_SUBSCHEMAS = 2_000
#: How often TGI's regex follows a recursive reference.
_TGI_DEPTH = 3
_NO_INTERSECTIONS = IntersectionLimits(max_states=0, total_states=0)
#: Up to this `_interegular_effort`, interegular took at most three seconds on regexes for real schemas.
_QUICK_EFFORT = 450_000
#: With more, older TGI takes seconds even where the automaton is small.
_MAX_OPTIONAL_KEYS = 4


class _HasPattern(Protocol):
    @property
    def pattern(self) -> str: ...


@dataclass(frozen=True)
class Cost:
    """The size of a regex and of its deterministic automaton."""

    #: The length of the regex. For a schema that is not safe, it may be a lower bound.
    characters: int
    #: The states of the automaton. Counting stops at a limit, so where it is not safe this is a lower bound.
    states: int
    #: Whether a server that compiles automata can be given it.
    safe: bool
    #: Why not, as a clause that starts with "it" or "its". Empty if it is safe.
    reason: str = ""
    #: Whether even interegular, TGI's compiler and the slowest, should be done within a few seconds.
    quick: bool = False


def estimate_cost(source: str | _HasPattern | Schema) -> Cost:
    """The cost of a regex, or of the regex that TGI would build from a schema as it stands.

    The estimate takes a bounded time, however costly the regex is.

    Args:
        source: A regex as a string or as an object with a `pattern`, or a JSON Schema.

    Raises:
        SchemaError: The regex or the schema is malformed.
    """
    if isinstance(source, Mapping | bool):
        return _schema_cost(source)
    cost, inexact = _regex_cost(source if isinstance(source, str) else source.pattern)
    if cost.safe and inexact:
        return replace(cost, safe=False, quick=False, reason=f"it uses {inexact}, which an automaton lacks")
    return cost


def check_regex(pattern: str) -> None:
    """Refuse a regex that is malformed, or whose automaton explodes."""
    cost, _ = _regex_cost(pattern)
    if not cost.safe:
        raise SchemaError(
            f"The regex would hang a server that compiles it: {cost.reason}.",
            hint="For JSON, pass the schema itself, or to_regex(schema). Otherwise use smaller counts, make the "
            "alternatives start differently, or use a Grammar.",
        )


@lru_cache(maxsize=64)
def _regex_cost(pattern: str) -> tuple[Cost, str | None]:
    """The cost of a regex, and the first construct in it that an automaton lacks."""
    expr, inexact = parse_regex(pattern, COMPACT)
    return _cost(expr, len(pattern), min(_FREE_WEIGHT + expr.size, _MAX_WEIGHT)), inexact


def _schema_cost(schema: Schema) -> Cost:
    root = flatten(schema)
    subschemas = walk(root)
    spelled = least_length(root)
    if spelled > _MAX_SPELLED or len(subschemas) > _MAX_SUBSCHEMAS:
        return Cost(spelled, 0, safe=False, reason="it is very long, so its automaton was not built")
    expr = unrolled(reduced(_TgiJsonRules("space", sys.maxsize, _NO_INTERSECTIONS).build(root)), _TGI_DEPTH)
    cost = _cost(expr, regex_length(expr), _SCHEMA_WEIGHT)
    optional_keys = max(len(node.properties) - len(node.required) for node in subschemas)
    if cost.safe and optional_keys > _MAX_OPTIONAL_KEYS:
        return replace(cost, safe=False, quick=False, reason=f"it has {optional_keys} optional keys in one object")
    return cost


class _TgiJsonRules(JsonRules):
    """Writes optional keys as older TGI does, which is what makes its automata explode."""

    def _any_subset(self, members: Sequence[MemberRule]) -> Expr:
        """An alternative for each member, with all the others optional around it. These alternatives overlap."""
        written = [self._member(member) for member in members]
        before = [EMPTY]
        for member in written[:-1]:
            before.append(seq(before[-1], optional(seq(member, self._comma))))
        after = [EMPTY]
        for member in reversed(written[1:]):
            after.append(seq(optional(seq(self._comma, member)), after[-1]))
        return alt(*map(seq, before, written, reversed(after)))


def _cost(expr: Expr, characters: int, max_weight: int) -> Cost:
    states, complete = count_states(expr, max_weight)
    if complete:
        return Cost(characters, states, safe=True, quick=_interegular_effort(expr, states) <= _QUICK_EFFORT)
    cause = _likely_cause(expr, max_weight)
    reason = f"{cause}, so its automaton is too costly (counting stopped at {states:,} states)"
    return Cost(characters, states, safe=False, reason=reason)


def _likely_cause(expr: Expr, max_weight: int) -> str:
    positions = expanded_size(expr)
    if positions * 10 > max_weight and positions > 10 * expr.size:
        return "its counted repeats are large"
    if expr.size > max_weight:
        return "it is very long"
    return "its alternatives or repeats overlap"


class _Tables(NamedTuple):
    #: The leaves of an expression, with its counted repeats written out.
    positions: int
    #: The positions of the expression and of all its subexpressions together.
    rows: int


def _interegular_effort(expr: Expr, states: int) -> int:
    """About how many table cells interegular fills.

    It builds a table for every subexpression, with a row for each state and a column for each set of characters. It
    also lists the members of every set, which costs about one column for every 200.
    """

    def visit(node: Expr, below: list[_Tables]) -> _Tables:
        positions = (sum(part.positions for part in below) or 1) * copies(node)
        return _Tables(positions, rows=positions + sum(part.rows for part in below))

    positions, rows = fold(expr, visit)
    sets = [node for node in nodes(expr) if isinstance(node, Chars)]
    listed_members = sum(min(chars.count, MAX_CODE_POINT - chars.count) for chars in sets)
    columns = len(sets) + listed_members // 200
    return rows * columns * max(states, positions) // positions
