"""Read GBNF, with xgrammar's liberties: underscores in names, and a rule that goes on over any number of lines."""

from __future__ import annotations

import re
from itertools import pairwise

from jsonrail_schema._grammars.expressions._expr import (
    ANY,
    QUANTIFIERS,
    ROOT,
    Chars,
    Expr,
    Rules,
    expanded_size,
    literal,
)
from jsonrail_schema._grammars.expressions._rules import can_be_empty, nullable_rules
from jsonrail_schema._grammars.grammar_syntax._gbnf_printer import RESERVED_NAMES
from jsonrail_schema._grammars.grammar_syntax._parser import COUNT, GrammarParser, GrammarToken

_MEMBER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_RANGE = re.compile(f"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)
#: The inside of a string or a class, in the spellings that llama.cpp, xgrammar and llguidance all read alike.
_QUOTED = r'(?:[^\\\r\n]|\\[tnr"\\\]]|\\x[0-9a-fA-F]{2}(?![0-9a-fA-F]))*+'
#: A token that they all read alike: a name, a string or class, a count, an operator, or the empty token at the end.
_COMMON_TOKEN = re.compile(rf'[A-Za-z][A-Za-z0-9-]*|["\[]{_QUOTED}|\{{[0-9]+(?:,[0-9]*)?\}}|::=|[()|*+?]|')
#: xgrammar reads these names as its own functions.
_XGRAMMAR_MACROS = frozenset({"ExcludeToken", "Regex", "Substring", "TagDispatch", "Token", "TokenTagDispatch"})
#: Counted repeats may add this many positions to a rule before it comes near the limit of llama.cpp.
_MAX_ADDED = 500


class GbnfParser(GrammarParser):
    SYNTAX = "GBNF"
    EXAMPLE = 'root ::= "yes" | [0-9]+'
    TOKENS = re.compile(
        r"(?P<skip>\s+|#[^\n]*)"
        r"|(?P<name>[A-Za-z0-9_-]+)"
        r"|(?P<defines>::=)"
        r'|(?P<string>"(?:[^"\\]|\\.)*+")'
        r"|(?P<class>\[(?:[^\]\\]|\\.)*+\])"
        r"|(?P<special_token>!?<[^>\s]{1,99}>)"
        rf"|{COUNT}"
        r'|(?P<unclosed>["\[]).*'
        r"|(?P<mark>.)",
        re.DOTALL,
    )

    def __init__(self, text: str) -> None:
        super().__init__(text)
        #: Every expression that is repeated more than once.
        self._repeated_items: list[Expr] = []
        #: Whether a class has no members or a repeat has no rounds, both of which llguidance refuses.
        self._has_idle_part = False

    def parse(self) -> Rules:
        while self._token.kind != "end":
            name = self._expect("name", "the name of a rule")
            self._expect("defines", "::=")
            self._define(name, self._alternatives())
        self._check_names(ROOT)
        return self._bodies

    def is_portable(self) -> bool:
        """Whether the text that was parsed takes no liberties, and has no name or repeat that a compiler refuses."""
        nullable = nullable_rules(self._bodies)
        return (
            all(_COMMON_TOKEN.fullmatch(token.text) for token in self._tokens)
            and self._has_plain_layout()
            and self._has_portable_names()
            and not self._has_idle_part
            and not any(_is_quantifier(first) and _is_quantifier(second) for first, second in pairwise(self._tokens))
            and all(expanded_size(body) - body.size <= _MAX_ADDED for body in self._bodies.values())
            and not any(can_be_empty(item, nullable) for item in self._repeated_items)
        )

    def _has_portable_names(self) -> bool:
        # llguidance ignores case, and takes "myRule" for "my-rule".
        folded = {re.sub("(?<=[a-z])(?=[A-Z])", "-", name).lower() for name in self._bodies}
        return (
            len(folded) == len(self._bodies)
            and folded.isdisjoint(RESERVED_NAMES)
            and _XGRAMMAR_MACROS.isdisjoint(self._bodies)
        )

    def _has_plain_layout(self) -> bool:
        """No alternative is empty, each rule starts a line, and other lines break only in a group or after a bar."""
        depth = 0
        for before, token, after in zip(self._tokens, self._tokens[1:], self._tokens[2:], strict=False):
            if before.text == "(":
                depth += 1
            elif before.text == ")":
                depth -= 1
            starts_line = "\n" in self._text[before.offset : token.offset]
            starts_rule = after.kind == "defines"
            if before.text in ("::=", "|", "("):
                if starts_rule or token.text in ("|", ")"):  # An alternative is empty.
                    return False
            elif depth == 0 and starts_line != starts_rule:
                return False
        last = self._tokens[-2]
        return last.text not in ("::=", "|")

    def _repeat(self, item: Expr, low: int, high: int | None) -> Expr:
        if high == 0:
            self._has_idle_part = True
        if high != 1:
            self._repeated_items.append(item)
        return super()._repeat(item, low, high)

    def _at_end_of_body(self) -> bool:
        return self._peek().kind == "defines"

    def _atom(self) -> Expr:
        token = self._token
        if token.kind == "name":
            return self._reference()
        if token.text == "(":
            return self._group(")")
        if token.kind == "special_token":
            self._unsupported(token, f"the token {token.text}")
        if token.kind == "unclosed":
            self._fail(token, f"{token.text[0]} is never closed")
        if self._skip("."):
            return ANY
        if token.kind == "class":
            return self._class(self._next())
        self._expect("string", "a string, a class or a name")
        return literal(self._unescaped(token, token.text[1:-1]))

    def _class(self, token: GrammarToken) -> Chars:
        inside = token.text[1:-1]
        ranges = []
        for first, last in _RANGE.findall(inside.removeprefix("^")):
            low, high = ord(self._unescaped(token, first)), ord(self._unescaped(token, last or first))
            if low > high:
                self._fail(token, f"the range {first}-{last} runs backwards")
            ranges.append((low, high))
        members = ~Chars(ranges) if inside.startswith("^") else Chars(ranges)
        if not ranges or not members.ranges:
            self._has_idle_part = True
        return members


def _is_quantifier(token: GrammarToken) -> bool:
    return token.kind == "count" or token.text in QUANTIFIERS
