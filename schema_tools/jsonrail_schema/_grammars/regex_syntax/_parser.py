"""Read a regex, in the spellings of ECMAScript, Python and Rust, into an expression.

The parser goes from left to right with a stack of the open groups, so deep nesting takes no recursion. Each group holds
its finished alternatives and the items of the current one. A quantifier wraps the last item, `|` finishes an
alternative, and `)` turns the group into an item of the group around it. So `a(b|cd)*` becomes
`seq(a, repeat(alt(b, seq(c, d))))`.

An expression cannot hold every construct. A lookahead or a backreference is replaced by something that matches more,
and is named in `Parsed.inexact`. Anchors are read as leaves, which `_anchors` then removes.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions._expr import (
    ANY,
    ANY_TEXT,
    EMPTY,
    QUANTIFIERS,
    Chars,
    Expr,
    alt,
    fold,
    leading,
    one_of,
    optional,
    repeat,
    seq,
    trailing,
)
from jsonrail_schema._grammars.regex_syntax import _tokens as tokens
from jsonrail_schema._grammars.regex_syntax._anchors import (
    DOLLAR,
    END,
    START,
    newline_may_follow_dollar,
    resolve_anchors,
)
from jsonrail_schema._grammars.regex_syntax._characters import CharacterParser
from jsonrail_schema._grammars.regex_syntax._cursor import Cursor
from jsonrail_schema._grammars.regex_syntax._printer import MAX_GROUPS
from jsonrail_schema._grammars.regex_syntax._semantics import ECMA, Semantics

MAX_LENGTH = 1_000_000


class Parsed(NamedTuple):
    expr: Expr
    #: The first construct that an expression cannot hold. With one, `expr` matches more than the pattern does.
    inexact: str | None


def parse_regex(pattern: str, semantics: Semantics, *, search: bool = False, flags: str = "") -> Parsed:
    """The whole texts that match `pattern`, or with `search` those that hold a match."""
    if len(pattern) > MAX_LENGTH:
        raise SchemaError(
            f"The regex has {len(pattern):,} characters, and the limit is {MAX_LENGTH:,}.", hint="Shorten it."
        )
    cursor = Cursor(pattern)
    expr = resolve_anchors(_RegexParser(cursor, semantics, search, flags).parse(), search=search)
    if expr is None:
        return Parsed(ANY_TEXT, "an anchor inside a counted repeat")
    return Parsed(expr, cursor.inexact)


def exact_regex(pattern: str, semantics: Semantics = ECMA, *, search: bool = False, flags: str = "") -> Expr:
    """As `parse_regex`, but refuses what an expression cannot hold."""
    expr, inexact = parse_regex(pattern, semantics, search=search, flags=flags)
    if inexact:
        raise SchemaError(
            f"The regex uses {inexact}, which constrained decoding cannot express.",
            hint="Write the regex without it, and check that condition on the result.",
        )
    return expr


class _Edge(Enum):
    """An end of the whole text."""

    START = auto()
    END = auto()


@dataclass
class _Group:
    """A group that is still open. The regex as a whole is one too."""

    flags: set[str]
    opened_at: int = 0
    is_lookaround: bool = False
    alternatives: list[Expr] = field(default_factory=list)
    #: The items of the alternative that is being read.
    items: list[Expr] = field(default_factory=list)
    #: Whether a quantifier may come next.
    can_repeat: bool = False

    def add(self, item: Expr) -> None:
        self.items.append(item)
        self.can_repeat = True

    def end_alternative(self) -> None:
        self.alternatives.append(seq(*self.items))
        self.items = []
        self.can_repeat = False

    def close(self) -> Expr:
        return EMPTY if self.is_lookaround else alt(*self.alternatives, seq(*self.items))


class _RegexParser:
    def __init__(self, cursor: Cursor, semantics: Semantics, search: bool, flags: str) -> None:
        self._cursor = cursor
        self._semantics = semantics
        self._characters = CharacterParser(cursor, semantics)
        self._search = search
        self._groups = [_Group(set(flags))]
        #: The ends of the text that have a `\b`, each with the word characters that are in force there. Such a `\b`
        #: says nothing, if every match has a word character at that end.
        self._boundaries: set[tuple[_Edge, Chars]] = set()

    def parse(self) -> Expr:
        cursor = self._cursor
        while True:
            group = self._groups[-1]
            if "x" in group.flags:
                cursor.take(tokens.BLANKS_AND_COMMENTS)
            if cursor.at_end():
                break
            self._read_piece(group)
        if len(self._groups) > 1:
            cursor.fail("( is never closed", group.opened_at)
        expr = group.close()
        if not all(_has_word_character_at(expr, edge, words) for edge, words in self._boundaries):
            cursor.note_inexact("a word boundary")
        # In a whole match, `$` can stand before a last newline only if the regex goes on to match that newline.
        if self._semantics.end_before_newline and not self._search and newline_may_follow_dollar(expr):
            return self._approximate("a $ before a newline", ANY_TEXT)
        return expr

    def _read_piece(self, group: _Group) -> None:
        cursor = self._cursor
        if literals := cursor.take(tokens.LITERALS):
            group.items += (self._characters.with_case(one_of(character), group.flags) for character in literals[0])
            group.can_repeat = True
            return
        if quantifier := cursor.take(tokens.QUANTIFIER):
            self._repeat_last_item(group, quantifier)
            return
        match cursor.next():
            case "(":
                self._open_group(group)
            case "|":
                group.end_alternative()
            case ")":
                self._close_group()
            case character:
                group.add(self._atom(character, group.flags))

    def _repeat_last_item(self, group: _Group, quantifier: re.Match[str]) -> None:
        cursor = self._cursor
        if not group.can_repeat:
            cursor.fail(f"{quantifier[0]} has nothing to repeat", quantifier.start())
        low, high = _bounds(quantifier)
        if high is not None and high < low:
            cursor.fail(f"{quantifier[0]} has its bounds the wrong way round", quantifier.start())
        # A lazy repeat matches the same whole texts as a greedy one.
        is_lazy = cursor.skip("?")
        if not is_lazy and cursor.skip("+"):
            cursor.note_inexact("a possessive repeat")
        group.items[-1] = repeat(group.items[-1], low, high)
        group.can_repeat = False

    def _open_group(self, outer: _Group) -> None:
        """Read what follows a `(`. A comment, a reference or a change of flags is read whole, and opens no group."""
        cursor = self._cursor
        group = _Group(set(outer.flags), opened_at=cursor.offset - 1)
        if cursor.take(tokens.COMMENT):
            outer.can_repeat = bool(outer.items)
            return
        if cursor.take(tokens.GROUP_REFERENCE):
            outer.add(self._approximate("a backreference", ANY_TEXT))
            return
        if flags := cursor.take(tokens.FLAGS):
            group.flags = tokens.changed_flags(group.flags, flags)
            if flags["end"] == ")":
                outer.flags = group.flags
                outer.can_repeat = False
                return
        else:
            self._read_group_kind(group)
        if len(self._groups) > MAX_GROUPS:
            cursor.fail(f"groups nest more than {MAX_GROUPS} deep", group.opened_at)
        self._groups.append(group)

    def _read_group_kind(self, group: _Group) -> None:
        cursor = self._cursor
        if lookaround := cursor.take(tokens.LOOKAROUND):
            cursor.note_inexact("a lookbehind" if "<" in lookaround[0] else "a lookahead")
            group.is_lookaround = True
        elif cursor.take(tokens.CONDITION):
            group.alternatives.append(self._approximate("a conditional group", EMPTY))
        elif cursor.skip("?>"):
            cursor.note_inexact("an atomic group")
        elif not cursor.take(tokens.GROUP_NAME) and cursor.skip("?"):
            cursor.fail("(? starts no known kind of group", group.opened_at)

    def _close_group(self) -> None:
        if len(self._groups) == 1:
            self._cursor.fail(") closes nothing", self._cursor.offset - 1)
        closed = self._groups.pop()
        self._groups[-1].add(closed.close())

    def _atom(self, character: str, flags: set[str]) -> Expr:
        match character:
            case ".":
                return ANY if "s" in flags else self._semantics.dot
            case "[":
                return self._whole_characters(self._characters.read_class(flags))
            case "^":
                return self._anchor(_Edge.START, flags)
            case "$":
                return self._anchor(_Edge.END, flags)
            case "\\":
                return self._escape(flags)
            case _:
                return self._characters.with_case(one_of(character), flags)

    def _anchor(self, edge: _Edge, flags: set[str]) -> Expr:
        if "m" in flags and not self._is_at(edge):
            return self._approximate("a line anchor", EMPTY)
        if edge is _Edge.START:
            return START
        if self._search and self._semantics.end_before_newline:
            return seq(optional(one_of("\n")), END)
        return DOLLAR

    def _escape(self, flags: set[str]) -> Expr:
        cursor = self._cursor
        if cursor.take(tokens.BACKREFERENCE):
            return self._approximate("a backreference", ANY_TEXT)
        if cursor.skip("A"):
            return START
        if cursor.skip("Z") or cursor.skip("z"):
            return END
        if cursor.skip("b"):
            return self._word_boundary(flags)
        if cursor.skip("B"):
            return self._approximate("a word boundary", EMPTY)
        return self._whole_characters(self._characters.read_escape(flags))

    def _word_boundary(self, flags: set[str]) -> Expr:
        edge = _Edge.END if self._cursor.at_end() else _Edge.START
        if not self._is_at(edge):
            return self._approximate("a word boundary", EMPTY)
        self._boundaries.add((edge, self._characters.word_characters(flags)))
        return EMPTY

    def _is_at(self, edge: _Edge) -> bool:
        """Whether what was just read is sure to stand at that end of the whole text."""
        if self._search or len(self._groups) > 1:
            return False
        return self._cursor.at_end() if edge is _Edge.END else not self._groups[0].items

    def _whole_characters(self, members: Chars) -> Expr:
        """ECMAScript matches one character by two sets of surrogates in a row, but an expression has no halves."""
        if members.ranges and members.ranges[0][0] >= 0xD800 and members.ranges[-1][1] <= 0xDFFF:
            return self._approximate("half of a surrogate pair", optional(ANY))
        return members

    def _approximate(self, construct: str, stand_in: Expr) -> Expr:
        self._cursor.note_inexact(construct)
        return stand_in


def _bounds(quantifier: re.Match[str]) -> tuple[int, int | None]:
    if quantifier[0] in QUANTIFIERS:
        return QUANTIFIERS[quantifier[0]]
    if quantifier["exactly"]:
        return int(quantifier["exactly"]), int(quantifier["exactly"])
    most = int(quantifier["most"]) if quantifier["most"] else None
    return int(quantifier["least"] or 0), most


def _has_word_character_at(expr: Expr, edge: _Edge, word_characters: Chars) -> bool:
    """Whether every match has a word character at that end."""

    def visit(node: Expr, below: list[bool]) -> bool:
        if node.parts:
            return all(below)
        return isinstance(node, Chars) and not (node - word_characters).ranges

    return not expr.nullable and fold(expr, visit, trailing if edge is _Edge.END else leading)
