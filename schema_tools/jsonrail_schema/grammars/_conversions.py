"""Grammars that users write, checked and converted between syntaxes."""

from __future__ import annotations

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.grammars._expr import Rules
from jsonrail_schema.grammars._gbnf_parser import GbnfReader
from jsonrail_schema.grammars._gbnf_printer import print_gbnf
from jsonrail_schema.grammars._lark_parser import LarkReader
from jsonrail_schema.grammars._lark_printer import print_lark
from jsonrail_schema.grammars._regex_parser import WRITING, Reading
from jsonrail_schema.grammars._rules import tidy, without_left_recursion


def read_grammar(text: str, syntax: str, reading: Reading = WRITING) -> Rules:
    """Refuses a grammar that is malformed, uses an undefined rule, has no start rule or derives no text."""
    if syntax not in ("lark", "gbnf"):
        raise SchemaError(f"Unknown grammar syntax {syntax!r}.", hint='Use syntax="lark" or syntax="gbnf".')
    return tidy((LarkReader(text, reading) if syntax == "lark" else GbnfReader(text)).read())


def lark_to_gbnf(text: str) -> str:
    """The same language as GBNF, without left recursion."""
    return print_gbnf(without_left_recursion(read_grammar(text, "lark")))


def portable_gbnf(text: str) -> str:
    """The same GBNF without what llama.cpp refuses: left recursion, large counts, underscores, loose line breaks.

    A text that has none of them is returned as it is.
    """
    reader = GbnfReader(text)
    written = reader.read()
    rules = tidy(written)
    safe = without_left_recursion(rules)
    if safe == rules and written.keys() <= rules.keys() and reader.is_portable():
        return text.removeprefix("\ufeff")
    return print_gbnf(safe)


def gbnf_to_lark(text: str) -> str:
    """The same language as Lark, with terminals chosen for llguidance's greedy lexer."""
    return print_lark(read_grammar(text, "gbnf"))
