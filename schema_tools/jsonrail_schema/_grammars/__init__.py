"""Regexes and grammars: written from schemas, converted between syntaxes, costed, and matched as text arrives.

Everything goes through the one tree in `expressions`. The other folders read a syntax into it, or make something of it:

    regex        `regex_syntax`                            `regex_syntax`     regex
    Lark, GBNF   `grammar_syntax`  ->  `expressions`  ->   `grammar_syntax`   Lark, GBNF
    JSON Schema  `json_text`                               `automata`         a verdict on a text, or a count of states

The modules beside this one join those steps into the functions that are exported here.
"""

from jsonrail_schema._grammars._conversions import gbnf_to_lark, lark_to_gbnf, portable_gbnf
from jsonrail_schema._grammars._cost import Cost, check_regex, estimate_cost
from jsonrail_schema._grammars._recogniser import Recogniser
from jsonrail_schema._grammars._regexes import (
    choice_to_gbnf,
    choice_to_regex,
    portable_regex,
    regex_to_gbnf,
    rewrite_pattern,
)
from jsonrail_schema._grammars._schemas import to_gbnf, to_regex
from jsonrail_schema._grammars._tags import tags_to_gbnf
from jsonrail_schema._grammars.regex_syntax._backtracking import BacktrackingRegex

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
