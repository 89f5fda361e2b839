"""A JSON Schema as a regex or a grammar."""

from __future__ import annotations

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._flattening._flatten import flatten
from jsonrail_schema._grammars.expressions._expr import Expr, Rules, expanded_size, is_never
from jsonrail_schema._grammars.expressions._rules import is_recursive, reduced, unrolled
from jsonrail_schema._grammars.grammar_syntax._gbnf_printer import print_gbnf
from jsonrail_schema._grammars.json_text._rules import (
    GRAMMAR_INTERSECTIONS,
    GRAMMAR_MAX_COUNT,
    JsonRules,
    Whitespace,
    least_length,
)
from jsonrail_schema._grammars.json_text._string_values import IntersectionLimits
from jsonrail_schema._grammars.regex_syntax._printer import MAX_LEAVES, print_regex
from jsonrail_schema._reading._node import Schema

#: A regex takes the first of these limits on lengths and counts under which its repeats add few enough positions.
_REGEX_MAX_COUNTS = (1000, 256, 64, 16, 4)
_MAX_ADDED_POSITIONS = 8000
_REGEX_INTERSECTIONS = IntersectionLimits(max_states=300, total_states=3000, max_size=300, max_nesting=40)
#: A regex follows recursion to `_LEAST_DEPTH` whatever that costs, and on to `_MOST_DEPTH` while it stays small.
_LEAST_DEPTH = 2
_MOST_DEPTH = 8
_SMALL_REGEX = 6000


def to_regex(schema: Schema, *, whitespace: Whitespace = "space", depth: int | None = None) -> str:
    """Write a regex for the JSON text of a schema's values, with keys in their declared order.

    What a regex cannot express, or only at great cost, is let through, so validate the result.

    Args:
        schema: A JSON Schema of any draft.
        whitespace: "space" for one space after each comma and colon, "minified" for none, or "bounded" for a choice
            of nothing, a space, or a newline with indentation.
        depth: How often to follow recursion, free-form values included. The default is 2 to 8, as far as the regex
            stays small.

    Raises:
        SchemaError: The schema is malformed, no value satisfies it, or its regex would be too large.
    """
    root = flatten(schema)
    _check_length(least_length(root))
    for max_count in _REGEX_MAX_COUNTS:
        rules = _satisfiable(JsonRules(whitespace, max_count, _REGEX_INTERSECTIONS).build(root))
        expr = _unrolled_while_small(rules) if depth is None else unrolled(rules, depth)
        _check_length(expr.size)
        if expanded_size(expr) - expr.size <= _MAX_ADDED_POSITIONS:
            break
    return print_regex(expr)


def to_gbnf(schema: Schema, *, whitespace: Whitespace = "space") -> str:
    """Write a GBNF grammar for the JSON text of a schema's values, with keys in their declared order.

    Unlike a regex, it follows recursion to any depth. What it cannot express is let through, so validate the result.

    Args:
        schema: A JSON Schema of any draft.
        whitespace: As for `to_regex`.

    Raises:
        SchemaError: The schema is malformed, or no value satisfies it.
    """
    rules = JsonRules(whitespace, GRAMMAR_MAX_COUNT, GRAMMAR_INTERSECTIONS).build(flatten(schema))
    return print_gbnf(_satisfiable(rules))


def _satisfiable(rules: Rules) -> Rules:
    """The reduced rules, with an error in the terms of a schema if they derive nothing."""
    try:
        return reduced(rules)
    except SchemaError:
        raise SchemaError(
            "No value can satisfy the schema.",
            pointer="",
            hint="Look for bounds that contradict each other, or a required key that holds its own object.",
        ) from None


def _check_length(length: int) -> None:
    if length > MAX_LEAVES:
        raise SchemaError(
            f"With its references written out, the schema needs a regex of more than {MAX_LEAVES:,} characters.",
            pointer="",
            hint="Use a grammar, which names the parts that repeat, or ask for a smaller part in each call.",
        )


def _unrolled_while_small(rules: Rules) -> Expr:
    expr = unrolled(rules, 0)
    if not is_recursive(rules):
        return expr
    for depth in range(1, _MOST_DEPTH + 1):
        deeper = unrolled(rules, depth)
        max_size = MAX_LEAVES if depth <= _LEAST_DEPTH else _SMALL_REGEX
        if deeper.size > max_size and not is_never(expr):
            break
        expr = deeper
    return expr
