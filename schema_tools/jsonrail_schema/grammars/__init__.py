"""Regexes and grammars: written from schemas, converted between syntaxes, costed, and matched as text arrives.

Parsers (regex, Lark, GBNF, JSON Schema) build the tree in `_expr`; printers (regex, GBNF, Lark) and automata read it.
"""

from jsonrail_schema.grammars._cost import Cost, check_regex, estimate_cost
from jsonrail_schema.grammars._regexes import (
    choice_to_gbnf,
    choice_to_regex,
    portable_regex,
    regex_to_gbnf,
    rewrite_pattern,
)

__all__ = [
    "Cost",
    "check_regex",
    "choice_to_gbnf",
    "choice_to_regex",
    "estimate_cost",
    "portable_regex",
    "regex_to_gbnf",
    "rewrite_pattern",
]
