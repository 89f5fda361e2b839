"""Grammars that users write, checked and converted between syntaxes."""

from __future__ import annotations

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions._expr import Rules
from jsonrail_schema._grammars.expressions._rules import reduced
from jsonrail_schema._grammars.grammar_syntax._gbnf_parser import GbnfParser
from jsonrail_schema._grammars.grammar_syntax._gbnf_printer import print_gbnf
from jsonrail_schema._grammars.grammar_syntax._lark_parser import LarkParser
from jsonrail_schema._grammars.grammar_syntax._lark_printer import print_lark
from jsonrail_schema._grammars.grammar_syntax._left_recursion import without_left_recursion
from jsonrail_schema._grammars.regex_syntax._semantics import WRITING, Semantics


def read_grammar(text: str, syntax: str, semantics: Semantics = WRITING) -> Rules:
    """Parse a grammar into reduced rules.

    Refuses one that is malformed, uses an undefined rule, has no start rule or derives no text.
    """
    if syntax not in ("lark", "gbnf"):
        raise SchemaError(f"Unknown grammar syntax {syntax!r}.", hint='Use syntax="lark" or syntax="gbnf".')
    parser = LarkParser(text, semantics) if syntax == "lark" else GbnfParser(text)
    return reduced(parser.parse())


def lark_to_gbnf(text: str) -> str:
    """The same language as GBNF, without left recursion."""
    return print_gbnf(without_left_recursion(read_grammar(text, "lark")))


def portable_gbnf(text: str) -> str:
    """The same GBNF without what llama.cpp, xgrammar or llguidance refuses.

    That is left recursion, large counts, reserved names, underscores, loose line breaks and a few rare spellings. A
    text that has none of them is returned as it is.
    """
    parser = GbnfParser(text)
    written = parser.parse()
    rules = reduced(written)
    portable = without_left_recursion(rules)
    every_rule_is_used = written.keys() <= rules.keys()
    if portable == rules and every_rule_is_used and parser.is_portable():
        return text.removeprefix("\ufeff")
    return print_gbnf(portable)


def gbnf_to_lark(text: str) -> str:
    """The same language as Lark, with terminals chosen for llguidance's greedy lexer."""
    return print_lark(read_grammar(text, "gbnf"))
