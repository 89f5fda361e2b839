"""Read GBNF, with xgrammar's liberties: underscores in names, and a rule that goes on over any number of lines."""

from __future__ import annotations

import re
from itertools import pairwise

from jsonrail_schema.grammars._expr import ANY, ROOT, Chars, Expr, Rules, expanded_size, literal
from jsonrail_schema.grammars._grammar_reader import COUNT, GrammarReader, Token
from jsonrail_schema.grammars._rules import can_be_empty, empty_rules

_MEMBER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_RANGE = re.compile(f"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)
#: The spellings that llama.cpp and xgrammar both read, and read alike.
_QUOTED = r'(?:[^\\\r\n]|\\[tnr"\\\]]|\\x[0-9a-fA-F]{2}(?![0-9a-fA-F])|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8})*+'
_COMMON_TOKEN = re.compile(rf'[A-Za-z][A-Za-z0-9-]*|["\[]{_QUOTED}|\{{[0-9]+(?:,[0-9]*)?\}}|::=|[()|*+?]|')
#: Counted repeats may add this many positions to a rule before it comes near the limit of llama.cpp.
_MAX_ADDED = 500


class GbnfReader(GrammarReader):
    SYNTAX = "GBNF"
    EXAMPLE = 'root ::= "yes" | [0-9]+'
    TOKENS = re.compile(
        r"(?P<skip>\s+|#[^\n]*)|(?P<name>[A-Za-z0-9_-]+)|(?P<defines>::=)"
        r'|(?P<string>"(?:[^"\\]|\\.)*+")|(?P<class>\[(?:[^\]\\]|\\.)*+\])'
        rf"|(?P<token>!?<[^>\s]{{1,99}}>)|{COUNT}|(?P<unclosed>[\"\[]).*|(?P<mark>.)",
        re.DOTALL,
    )

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._repeated: list[Expr] = []

    def read(self) -> Rules:
        while self._token.kind != "end":
            name = self._expect("name", "the name of a rule")
            self._expect("defines", "::=")
            self._define(name, name.text, self._alternatives())
        self._check_names(ROOT)
        return self._bodies

    def is_portable(self) -> bool:
        """Whether the text that was read takes no liberties, and has no repeat that llama.cpp refuses."""
        empty = empty_rules(self._bodies)
        return (
            all(_COMMON_TOKEN.fullmatch(token.text) for token in self._tokens)
            and self._has_plain_layout()
            and all(expanded_size(body) - body.size <= _MAX_ADDED for body in self._bodies.values())
            and not any(can_be_empty(item, empty) for item in self._repeated)
        )

    def _has_plain_layout(self) -> bool:
        """No alternative is empty, each rule starts a line, and other lines break in a group or after a bar."""
        depth = 0
        for index, (before, token) in enumerate(pairwise(self._tokens[:-1]), 1):
            depth += (before.text == "(") - (before.text == ")")
            breaks = "\n" in self._text[before.offset : token.offset]
            starts_rule = self._tokens[index + 1].kind == "defines"
            opens = before.text in ("::=", "|", "(")
            if (starts_rule or token.text in ("|", ")")) if opens else breaks != starts_rule and not depth:
                return False
        return self._tokens[-2].text not in ("::=", "|")

    def _repeat(self, item: Expr, low: int, high: int | None) -> Expr:
        self._repeated += [item] * (high != 1)
        return super()._repeat(item, low, high)

    def _ends_sequence(self) -> bool:
        return self._tokens[self._at + 1].kind == "defines"

    def _atom(self) -> Expr:
        token = self._token
        if token.kind == "name":
            return self._reference()
        if token.text == "(":
            return self._group(")")
        if token.kind == "token":
            self._unsupported(token, f"the token {token.text}")
        if token.kind == "unclosed":
            self._fail(token, f"{token.text[0]} is never closed")
        if self._skip("."):
            return ANY
        if token.kind == "class":
            return self._class(self._next())
        return literal(self._unescaped(token, self._expect("string", "a string, a class or a name").text[1:-1]))

    def _class(self, token: Token) -> Chars:
        negated = token.text.startswith("[^")
        ranges = []
        for first, last in _RANGE.findall(token.text[1 + negated : -1]):
            ranges.append((ord(self._unescaped(token, first)), ord(self._unescaped(token, last or first))))
            if ranges[-1][0] > ranges[-1][1]:
                self._fail(token, f"the range {first}-{last} runs backwards")
        return ~Chars(ranges) if negated else Chars(ranges)
