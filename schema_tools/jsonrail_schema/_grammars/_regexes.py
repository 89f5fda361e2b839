"""Regexes and choices that users write, in the forms that servers take."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from jsonrail_schema._grammars.expressions._expr import ROOT, alt, literal
from jsonrail_schema._grammars.grammar_syntax._gbnf_printer import print_gbnf
from jsonrail_schema._grammars.json_text._string_values import pattern_expr
from jsonrail_schema._grammars.json_text._strings import as_json_text
from jsonrail_schema._grammars.regex_syntax._parser import exact_regex
from jsonrail_schema._grammars.regex_syntax._printer import print_regex
from jsonrail_schema._grammars.regex_syntax._semantics import COMPACT, WRITING

#: The kind of compiler that a `pattern` is rewritten for.
Flavour = Literal["plain", "xgrammar", "llamacpp", "outlines"]

#: The most that one pattern may weigh (see `count_states`). outlines lists the vocabulary for every state.
_MAX_WEIGHT = {"plain": 3000, "xgrammar": 3000, "llamacpp": 3000, "outlines": 600}


@lru_cache(maxsize=1024)
def rewrite_pattern(pattern: str, flavour: Flavour) -> str | None:
    r"""A JSON Schema `pattern` as an anchored pattern with explicit classes, or None if only the client can check it.

    `\d` and `\w` are ASCII, as JSON Schema has it. "plain" describes the string's value. The other flavours are for
    compilers that put the pattern between two quotes, so they describe its JSON text: `\"` for a quote.
    """
    expr = pattern_expr(pattern, _MAX_WEIGHT[flavour])
    if expr is None:
        return None
    if flavour == "plain":
        return f"^{print_regex(expr)}$"
    text = as_json_text(expr)
    body = print_regex(text, bracketed=flavour == "llamacpp")
    needs_escapes = text is not expr
    if flavour == "xgrammar" and needs_escapes and body.isascii():
        # xgrammar forbids every escape in a string whose pattern is all ASCII. This addition matches nothing.
        body += "é{0}"
    return f"^{body}$"


def portable_regex(pattern: str, *, unicode_words: bool = False) -> str:
    r"""A Python regex for a whole text, in the syntax that xgrammar, outlines and llguidance read alike.

    `\d` and `\s` are ASCII. So is `\w`, unless `unicode_words` or `(?u)` asks for its class of several kilobytes.
    """
    return print_regex(exact_regex(pattern, WRITING if unicode_words else COMPACT)) or "()"


def regex_to_gbnf(pattern: str) -> str:
    """A grammar for the texts that a Python regex matches from first character to last."""
    return print_gbnf({ROOT: exact_regex(pattern, WRITING)})


def choice_to_regex(options: Iterable[str]) -> str:
    """A regex for exactly these strings."""
    return print_regex(alt(*map(literal, options)))


def choice_to_gbnf(options: Iterable[str]) -> str:
    """A grammar for exactly these strings."""
    return print_gbnf({ROOT: alt(*map(literal, options))})
