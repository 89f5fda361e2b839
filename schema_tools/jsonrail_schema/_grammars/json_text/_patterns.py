"""Read a JSON Schema `pattern` as an expression, if a server can afford it."""

from __future__ import annotations

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.automata._determinise import count_states
from jsonrail_schema._grammars.expressions._expr import Chars, Expr, expanded_size, nesting, nodes
from jsonrail_schema._grammars.regex_syntax._parser import exact_regex
from jsonrail_schema._grammars.regex_syntax._semantics import ECMA

_MAX_POSITIONS = 1500
_MAX_RANGES = 100
_MAX_NESTING = 60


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
