"""Regexes and grammars: written from schemas, converted between syntaxes, costed, and matched as text arrives.

Everything goes through one expression tree, in `_expr`:

    regex        `_regex_parser`                                    `_regex_printer`     regex
    Lark         `_lark_parser`     ->  expression, or rules  ->    `_lark_printer`      Lark
    GBNF         `_gbnf_parser`         (`_expr`, `_rules`)         `_gbnf_printer`      GBNF
    JSON Schema  `_json_rules`                                      `_recogniser`        a verdict on a text
                                                                    `_cost`              a verdict on a regex
"""

from jsonrail_schema.grammars._backtracking import BacktrackingRegex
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
from jsonrail_schema.grammars._schemas import to_gbnf, to_regex
from jsonrail_schema.grammars._tags import tags_to_gbnf

__all__ = [
    "BacktrackingRegex",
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
