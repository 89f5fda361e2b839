"""What a regex costs a server that compiles it to an automaton."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Protocol

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.flattening._flatten import flatten
from jsonrail_schema.grammars._determinise import count_states
from jsonrail_schema.grammars._expr import (
    EMPTY,
    LAST,
    Chars,
    Expr,
    Repeat,
    alt,
    expanded_size,
    fold,
    nodes,
    optional,
    seq,
)
from jsonrail_schema.grammars._json_rules import JsonRules, Member, least_length
from jsonrail_schema.grammars._regex_parser import COMPACT, parse_regex
from jsonrail_schema.grammars._regex_printer import regex_length
from jsonrail_schema.grammars._rules import tidy, unrolled
from jsonrail_schema.reading._tree import Schema, walk

#: The weight (see `count_states`) that any regex may have. Each character that it spells out adds one, up to the
#: second figure, so a long list of words passes and a short regex with as many states does not.
_FREE_WEIGHT = 12_000
_MAX_WEIGHT = 150_000
_SCHEMA_WEIGHT = 12_000
#: A schema with more characters in its keys and enums, or more subschemas, is far past that weight.
_MAX_SPELLED, _MAX_PARTS = 30_000, 2_000
_TGI_DEPTH = 3
#: Up to this `_effort`, interegular took at most three seconds on regexes for real schemas.
_QUICK_EFFORT = 450_000
#: With more, older TGI takes seconds even where the automaton is small.
_MAX_OPTIONAL_KEYS = 4


class _HasPattern(Protocol):
    @property
    def pattern(self) -> str: ...


@dataclass(frozen=True)
class Cost:
    """The size of a regex and of its deterministic automaton."""

    #: Counting stops at a limit, so where it is not safe these two are lower bounds.
    characters: int
    states: int
    #: Whether a server that compiles automata can be given it.
    safe: bool
    #: Why not, as a clause that starts with "it" or "its". Empty if it is safe.
    reason: str = ""
    #: Whether even interegular, TGI's compiler and the slowest, should be done within a few seconds.
    quick: bool = False


def estimate_cost(source: str | _HasPattern | Schema) -> Cost:
    """The cost of a regex, or of the regex that TGI would build from a schema as it stands. Bounded in time."""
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
    expr, inexact = parse_regex(pattern, COMPACT)
    return _cost(expr, len(pattern), min(_FREE_WEIGHT + expr.size, _MAX_WEIGHT)), inexact


def _schema_cost(schema: Schema) -> Cost:
    root = flatten(schema)
    parts = walk(root)
    optional_keys = max(len(node.properties) - len(node.required) for node in parts)
    if (least := least_length(root)) > _MAX_SPELLED or len(parts) > _MAX_PARTS:
        return Cost(least, 0, safe=False, reason="it is very long, so its automaton was not built")
    expr = unrolled(tidy(_AsTgiWrites("space", sys.maxsize).build(root)), _TGI_DEPTH)
    cost = _cost(expr, regex_length(expr), _SCHEMA_WEIGHT)
    if cost.safe and optional_keys > _MAX_OPTIONAL_KEYS:
        return replace(cost, safe=False, quick=False, reason=f"it has {optional_keys} optional keys in one object")
    return cost


class _AsTgiWrites(JsonRules):
    def _any_subset(self, members: Sequence[Member]) -> Expr:
        """An alternative for each member, with all the others optional around it. They overlap."""
        written = [self._member(member) for member in members]
        before = accumulate((optional(seq(member, self._comma)) for member in written[:-1]), seq, initial=EMPTY)
        after = [EMPTY]
        for member in reversed(written[1:]):
            after.append(seq(optional(seq(self._comma, member)), after[-1]))
        return alt(*map(seq, before, written, reversed(after)))


def _cost(expr: Expr, characters: int, limit: int) -> Cost:
    states, complete = count_states(expr, limit)
    if complete:
        return Cost(characters, states, safe=True, quick=_effort(expr, states) <= _QUICK_EFFORT)
    positions = expanded_size(expr)
    if positions * 10 > limit and positions > 10 * expr.size:
        cause = "its counted repeats are large"
    else:
        cause = "it is very long" if expr.size > limit else "its alternatives or repeats overlap"
    reason = f"{cause}, so its automaton is too costly (counting stopped at {states:,} states)"
    return Cost(characters, states, safe=False, reason=reason)


def _effort(expr: Expr, states: int) -> int:
    """interegular builds a table for every subexpression, and lists the members of every class."""

    def visit(node: Expr, below: list[tuple[int, int]]) -> tuple[int, int]:
        positions = sum(positions for positions, _ in below) or 1
        positions *= (node.high or node.low or 1) if isinstance(node, Repeat) else 1
        return positions, positions + sum(rows for _, rows in below)

    positions, rows = fold(expr, visit)
    sets = [node for node in nodes(expr) if isinstance(node, Chars)]
    columns = len(sets) + sum(min(chars.count, LAST - chars.count) for chars in sets) // 200
    return rows * columns * max(states, positions) // positions
