"""Read GBNF, with xgrammar's liberties: underscores in names, and a rule that goes on over any number of lines."""

from __future__ import annotations

import re

from jsonrail_schema.grammars._expr import ANY, ROOT, Chars, Expr, Rules, literal
from jsonrail_schema.grammars._grammar_reader import COUNT, GrammarReader, Token

_MEMBER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_RANGE = re.compile(f"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)


class GbnfReader(GrammarReader):
    SYNTAX = "GBNF"
    EXAMPLE = 'root ::= "yes" | [0-9]+'
    TOKENS = re.compile(
        r"(?P<skip>\s+|#[^\n]*)|(?P<name>[A-Za-z0-9_-]+)|(?P<defines>::=)"
        r'|(?P<string>"(?:[^"\\]|\\.)*+")|(?P<class>\[(?:[^\]\\]|\\.)*+\])'
        rf"|(?P<token>!?<[^>\s]{{1,99}}>)|{COUNT}|(?P<unclosed>[\"\[]).*|(?P<mark>.)",
        re.DOTALL,
    )

    def read(self) -> Rules:
        while self._token.kind != "end":
            name = self._expect("name", "the name of a rule")
            self._expect("defines", "::=")
            self._define(name, name.text, self._alternatives())
        self._check_names(ROOT)
        return self._bodies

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
