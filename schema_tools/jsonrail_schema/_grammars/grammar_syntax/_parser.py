"""What Lark and GBNF have in common: tokens, alternatives, groups, repeats, escapes, and errors that give the line.

A grammar is first cut into tokens by one regex. A recursive-descent parser then reads the body of each rule: a body is
alternatives, an alternative is a sequence, and a sequence is atoms with their repeats. A subclass reads the atoms and
the definitions around the bodies. So `"a" | b+` becomes `alt(literal("a"), repeat(Ref("b"), 1))`.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, NoReturn

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions._expr import MAX_CODE_POINT, QUANTIFIERS, Expr, Ref, Rules, alt, repeat, seq

MAX_LENGTH = 1_000_000
_MAX_NESTING = 100
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(?P<other>.))", re.DOTALL)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "0": "\0"}
#: The token for `{2}`, `{2,}` and `{2,5}`.
COUNT = r"(?P<count>\{\s*(?:[0-9]{1,9}\s*(?:,\s*[0-9]{0,9}\s*)?|,\s*[0-9]{1,9}\s*)\})"


class GrammarToken(NamedTuple):
    kind: str
    text: str
    offset: int


class GrammarParser(ABC):
    """The base of the parsers of Lark and GBNF. Each instance parses one text."""

    #: The name of the syntax, for messages.
    SYNTAX: ClassVar[str]
    #: Matches one token. The name of the group that matched is the token's kind, and the kind "skip" is dropped.
    TOKENS: ClassVar[re.Pattern[str]]
    #: How a rule is written, for hints.
    EXAMPLE: ClassVar[str]

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise SchemaError(
                f"The grammar has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.", hint="Shorten it."
            )
        self._text = text.removeprefix("\ufeff")
        self._tokens = [*self._scan(), GrammarToken("end", "", len(self._text))]
        self._index = 0
        self._nesting = 0
        self._bodies: Rules = {}
        #: Where each name is first used.
        self._first_uses: dict[str, GrammarToken] = {}

    @abstractmethod
    def parse(self) -> Rules:
        """The rules as they are written. Raises `SchemaError`."""

    @abstractmethod
    def _atom(self) -> Expr:
        """Read what a repeat can apply to."""

    @abstractmethod
    def _at_end_of_body(self) -> bool:
        """Whether the next token is past the body of the rule."""

    def _scan(self) -> Iterator[GrammarToken]:
        for found in self.TOKENS.finditer(self._text):
            if found.lastgroup != "skip":
                yield GrammarToken(found.lastgroup or "", found[0], found.start())

    @property
    def _token(self) -> GrammarToken:
        return self._tokens[self._index]

    def _next(self) -> GrammarToken:
        """Read one token. The token "end" can be read again and again."""
        token = self._token
        if token.kind != "end":
            self._index += 1
        return token

    def _peek(self) -> GrammarToken:
        """The token after the one that comes next."""
        return self._tokens[self._index + 1]

    def _skip(self, text: str) -> bool:
        """Read the next token if it has this text, and say whether it had."""
        if self._token.text != text:
            return False
        self._index += 1
        return True

    def _expect(self, kind: str, wanted: str) -> GrammarToken:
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
        while not self._at_end_of_sequence():
            items.append(self._with_repeats(self._atom()))
        return seq(*items)

    def _at_end_of_sequence(self) -> bool:
        return self._token.kind == "end" or self._token.text in ("|", ")", "]") or self._at_end_of_body()

    def _with_repeats(self, item: Expr) -> Expr:
        while bounds := self._bounds():
            low, high = bounds
            if high is not None and high < low:
                self._fail(self._tokens[self._index - 1], "a repeat has its bounds the wrong way round")
            item = self._repeat(item, low, high)
        return item

    def _repeat(self, item: Expr, low: int, high: int | None) -> Expr:
        return repeat(item, low, high)

    def _bounds(self) -> tuple[int, int | None] | None:
        """Read a quantifier, if one comes next."""
        if self._token.text in QUANTIFIERS:
            return QUANTIFIERS[self._next().text]
        if self._token.kind != "count":
            return None
        low, comma, high = (part.strip() for part in self._next().text[1:-1].partition(","))
        if not comma:
            return int(low), int(low)
        return int(low or 0), int(high) if high else None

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
        self._first_uses.setdefault(token.text, token)
        return Ref(token.text)

    def _define(self, name: GrammarToken, body: Expr) -> None:
        if name.text in self._bodies:
            self._fail(name, f"{name.text} is defined twice", "Join its alternatives with |.")
        self._bodies[name.text] = body

    def _check_names(self, start: str) -> None:
        for name, token in self._first_uses.items():
            if name not in self._bodies:
                self._fail(token, f"{name} is not defined", f"Define it, as in {self.EXAMPLE}")
        if start not in self._bodies:
            raise SchemaError(f"The {self.SYNTAX} grammar has no rule {start}.", hint=f"Name its first rule {start}.")

    def _unescaped(self, token: GrammarToken, text: str) -> str:
        """`text`, which is a part of `token`, with its escapes replaced."""

        def character(found: re.Match[str]) -> str:
            if found["other"] is not None:
                return _CONTROLS.get(found["other"]) or self._other_escape(token, found["other"])
            code = int(found[found.lastindex or 0], 16)
            if code > MAX_CODE_POINT:
                self._fail(token, f"{found[0]} is beyond Unicode")
            return chr(code)

        # A trip through UTF-16 joins the halves of a surrogate pair.
        return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def _other_escape(self, token: GrammarToken, character: str) -> str:
        """What a backslash and `character` stand for, where they are no usual escape."""
        if character.isalnum():
            self._fail(token, f"\\{character} is not a known escape", "List the characters, as in [0-9].")
        return character

    def _unexpected(self, wanted: str) -> NoReturn:
        token = self._token
        found = {"end": "the end", "newline": "the end of the line"}.get(token.kind, repr(token.text[:30]))
        self._fail(token, f"expected {wanted}, found {found}")

    def _unsupported(self, token: GrammarToken, construct: str) -> NoReturn:
        self._fail(token, f"{construct} is not supported", "Write it with rules, strings, classes and repeats.")

    def _fail(self, token: GrammarToken, problem: str, hint: str | None = None) -> NoReturn:
        line = self._text.count("\n", 0, token.offset) + 1
        looks_like = "GBNF" if "::=" in self._text else "Lark"
        if hint is None and looks_like != self.SYNTAX:
            hint = 'Rules with ::= need syntax="gbnf", and rules with : need syntax="lark".'
        raise SchemaError(
            f"Line {line} of the {self.SYNTAX} grammar: {problem}.", hint=hint or f"A rule looks like {self.EXAMPLE}"
        )
