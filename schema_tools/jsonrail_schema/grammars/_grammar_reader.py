"""What Lark and GBNF have in common: tokens, alternatives, groups, repeats, escapes, and errors that give the line."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, NoReturn

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.grammars._expr import LAST, Expr, Ref, Rules, alt, repeat, seq

MAX_LENGTH = 1_000_000
_MAX_NESTING = 100
_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))", re.DOTALL)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "0": "\0"}
#: The token for `{2}`, `{2,}` and `{2,5}`.
COUNT = r"(?P<count>\{\s*(?:[0-9]{1,9}\s*(?:,\s*[0-9]{0,9}\s*)?|,\s*[0-9]{1,9}\s*)\})"


class Token(NamedTuple):
    kind: str
    text: str
    offset: int


class GrammarReader(ABC):
    """`TOKENS` names each kind of token by a group. The kind "skip" is dropped."""

    SYNTAX: ClassVar[str]
    TOKENS: ClassVar[re.Pattern[str]]
    #: How a rule is written, for hints.
    EXAMPLE: ClassVar[str]

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise SchemaError(
                f"The grammar has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.", hint="Shorten it."
            )
        self._text = text.removeprefix("\ufeff")
        self._tokens = [*self._scan(), Token("end", "", len(self._text))]
        self._at = 0
        self._nesting = 0
        self._bodies: Rules = {}
        self._uses: dict[str, Token] = {}

    @abstractmethod
    def read(self) -> Rules: ...

    @abstractmethod
    def _atom(self) -> Expr: ...

    @abstractmethod
    def _ends_sequence(self) -> bool: ...

    def _scan(self) -> Iterator[Token]:
        for found in self.TOKENS.finditer(self._text):
            if found.lastgroup != "skip":
                yield Token(found.lastgroup or "", found[0], found.start())

    @property
    def _token(self) -> Token:
        return self._tokens[self._at]

    def _next(self) -> Token:
        token = self._token
        self._at += token.kind != "end"
        return token

    def _skip(self, text: str) -> bool:
        found = self._token.text == text
        self._at += found
        return found

    def _expect(self, kind: str, wanted: str) -> Token:
        if self._token.kind != kind:
            self._unexpected(wanted)
        return self._next()

    def _alternatives(self) -> Expr:
        options = [self._sequence()]
        while self._skip("|"):
            options.append(self._sequence())
        return alt(*options)

    def _sequence(self) -> Expr:
        items = []
        while self._token.kind != "end" and self._token.text not in ("|", ")", "]") and not self._ends_sequence():
            item = self._atom()
            while bounds := self._bounds():
                if bounds[1] is not None and bounds[1] < bounds[0]:
                    self._fail(self._tokens[self._at - 1], "a repeat has its bounds the wrong way round")
                item = self._repeat(item, *bounds)
            items.append(item)
        return seq(*items)

    def _repeat(self, item: Expr, low: int, high: int | None) -> Expr:
        return repeat(item, low, high)

    def _bounds(self) -> tuple[int, int | None] | None:
        if self._token.text in _BOUNDS:
            return _BOUNDS[self._next().text]
        if self._token.kind != "count":
            return None
        low, comma, high = (part.strip() for part in self._next().text[1:-1].partition(","))
        return int(low or 0), int(high) if high else None if comma else int(low)

    def _group(self, closer: str) -> Expr:
        opener = self._next()
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            self._fail(opener, f"groups nest more than {_MAX_NESTING} deep")
        inside = self._alternatives()
        self._nesting -= 1
        if not self._skip(closer):
            self._fail(opener, f"{opener.text} is never closed")
        return inside

    def _reference(self) -> Ref:
        token = self._next()
        self._uses.setdefault(token.text, token)
        return Ref(token.text)

    def _define(self, token: Token, name: str, body: Expr) -> None:
        if name in self._bodies:
            self._fail(token, f"{name} is defined twice", "Join its alternatives with |.")
        self._bodies[name] = body

    def _check_names(self, start: str) -> None:
        for name, token in self._uses.items():
            if name not in self._bodies:
                self._fail(token, f"{name} is not defined", f"Define it, as in {self.EXAMPLE}")
        if start not in self._bodies:
            raise SchemaError(f"The {self.SYNTAX} grammar has no rule {start}.", hint=f"Name its first rule {start}.")

    def _unescaped(self, token: Token, text: str) -> str:
        def character(found: re.Match[str]) -> str:
            if found[4] is not None:
                return _CONTROLS.get(found[4]) or self._other_escape(token, found[4])
            code = int(found[found.lastindex or 0], 16)
            if code > LAST:
                self._fail(token, f"{found[0]} is beyond Unicode")
            return chr(code)

        # Through UTF-16, to join the halves of a surrogate pair.
        return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def _other_escape(self, token: Token, character: str) -> str:
        if character.isalnum():
            self._fail(token, f"\\{character} is not a known escape", "List the characters, as in [0-9].")
        return character

    def _unexpected(self, wanted: str) -> NoReturn:
        token = self._token
        found = {"end": "the end", "newline": "the end of the line"}.get(token.kind, repr(token.text[:30]))
        self._fail(token, f"expected {wanted}, found {found}")

    def _unsupported(self, token: Token, construct: str) -> NoReturn:
        self._fail(token, f"{construct} is not supported", "Write it with rules, strings, classes and repeats.")

    def _fail(self, token: Token, problem: str, hint: str | None = None) -> NoReturn:
        line = self._text.count("\n", 0, token.offset) + 1
        if hint is None and ("::=" in self._text) != (self.SYNTAX == "GBNF"):
            hint = 'Rules with ::= need syntax="gbnf", and rules with : need syntax="lark".'
        raise SchemaError(
            f"Line {line} of the {self.SYNTAX} grammar: {problem}.", hint=hint or f"A rule looks like {self.EXAMPLE}"
        )
