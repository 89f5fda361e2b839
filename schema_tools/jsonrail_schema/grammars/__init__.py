"""Regexes and grammars: written from schemas, converted between syntaxes, costed, and matched as text arrives.

Parsers (regex, Lark, GBNF, JSON Schema) build the tree in `_expr`; printers (regex, GBNF, Lark) and automata read it.
"""

from jsonrail_schema.grammars._conversions import gbnf_to_lark, lark_to_gbnf, portable_gbnf
from jsonrail_schema.grammars._cost import Cost, check_regex, estimate_cost
from jsonrail_schema.grammars._recogniser import Recogniser
from jsonrail_schema.grammars._regexes import (
    choice_to_gbnf,
    choice_to_regex,
    portable_regex,
    regex_to_gbnf,
    rewrite_pattern,
)
from jsonrail_schema.grammars._schemas import tags_to_gbnf, to_gbnf, to_regex

__all__ = [
    "Cost",
    "Recogniser",
    "check_regex",
    "choice_to_gbnf",
    "choice_to_regex",
    "estimate_cost",
    "gbnf_to_lark",
    "lark_to_gbnf",
    "portable_gbnf",
    "portable_regex",
    "regex_to_gbnf",
    "rewrite_pattern",
    "tags_to_gbnf",
    "to_gbnf",
    "to_regex",
]
