"""Write rules as GBNF that llama.cpp, xgrammar and llguidance all take.

Each node is printed after its parts, as a `_Piece` that knows whether it needs brackets inside a larger one. A piece
moves into a helper rule of its own if it is long and used twice, if it nests deeply, or if it is a group under a
counted repeat. So `(ab|c){2,5}` is printed as `root ::= part1{2,5}` and `part1 ::= "c" | "ab"`.
"""

from __future__ import annotations

import re
from collections import Counter
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from jsonrail_schema._grammars.expressions._expr import (
    QUANTIFIERS,
    ROOT,
    Alt,
    Chars,
    Expr,
    Ref,
    Repeat,
    Rules,
    Seq,
    alt,
    fold,
    nodes,
    rebuild,
    repeat,
    seq,
)
from jsonrail_schema._grammars.regex_syntax._printer import (
    is_surrogate,
    print_class,
    quantifier,
    visible,
    with_separate_escapes,
)

#: llama.cpp refuses a count of 2,000, and a repeated group whose own counts multiply to that.
_MAX_COUNT = 1000
_MAX_DEPTH = 12
#: An expression that is used twice gets a rule if it is longer than this.
_MAX_COPIED = 24
#: "start" is llguidance's name for the root, and xgrammar reads the others as booleans.
RESERVED_NAMES = ("start", "true", "false")


class _PieceKind(Enum):
    #: A string. Its text lacks the quotes, so that neighbours can be joined.
    LITERAL = auto()
    #: A class or a name.
    ATOM = auto()
    SEQUENCE = auto()
    CHOICE = auto()


class _Piece(NamedTuple):
    """A printed expression."""

    text: str
    kind: _PieceKind
    depth: int = 0
    has_counted_repeat: bool = False

    def __str__(self) -> str:
        return f'"{self.text}"' if self.kind is _PieceKind.LITERAL else self.text


def print_gbnf(rules: Rules) -> str:
    """One rule a line, `root` first. `rules` must be free of left recursion."""
    return with_separate_escapes(_GbnfPrinter(rules).text())


class _GbnfPrinter:
    def __init__(self, rules: Rules) -> None:
        # All bodies stand under one node, so that what two rules share is seen once.
        self._all_bodies = fold(Expr(tuple(rules.values())), _with_small_counts)
        self._uses = Counter(part for node in nodes(self._all_bodies) for part in node.parts)
        self._taken_names = {ROOT}
        self._names = {name: ROOT if name == ROOT else self._new_name(name) for name in rules}
        #: The printed body of each of the grammar's own rules, by its printed name.
        self._bodies: dict[str, str] = {}
        #: The name of each helper rule, by its printed body.
        self._helpers: dict[str, str] = {}

    def text(self) -> str:
        fold(self._all_bodies, self._visit)
        helpers = {name: body for body, name in self._helpers.items()}
        root_first = {ROOT: self._bodies[ROOT]} | self._bodies | helpers
        return "".join(f"{name} ::= {body}\n" for name, body in root_first.items())

    def _visit(self, node: Expr, parts: list[_Piece]) -> _Piece:
        if node is self._all_bodies:
            self._bodies = dict(zip(self._names.values(), map(str, parts), strict=True))
            return parts[0]
        piece = self._piece(node, parts)
        if piece.depth > _MAX_DEPTH or (self._uses[node] > 1 and len(piece.text) > _MAX_COPIED):
            return self._as_helper_rule(piece)
        return piece

    def _piece(self, node: Expr, parts: list[_Piece]) -> _Piece:
        if isinstance(node, Ref):
            return _Piece(self._names[node.name], _PieceKind.ATOM)
        if isinstance(node, Chars):
            return _characters(node)
        if isinstance(node, Repeat):
            return self._repeated(parts[0], quantifier(node.low, node.high))
        if isinstance(node, Alt):
            return _compound(" | ".join(dict.fromkeys(map(str, parts))), _PieceKind.CHOICE, parts)
        return _sequence(parts)

    def _repeated(self, item: _Piece, suffix: str) -> _Piece:
        is_counted = suffix not in QUANTIFIERS
        if item.kind in (_PieceKind.LITERAL, _PieceKind.ATOM):
            operand = str(item)
        elif is_counted or item.has_counted_repeat:
            operand = str(self._as_helper_rule(item))
        else:
            operand = f"({item})"
        return _Piece(operand + suffix, _PieceKind.SEQUENCE, item.depth + 1, is_counted)

    def _as_helper_rule(self, piece: _Piece) -> _Piece:
        body = str(piece)
        if body not in self._helpers:
            self._helpers[body] = self._new_name(f"part{len(self._helpers) + 1}")
        return _Piece(self._helpers[body], _PieceKind.ATOM)

    def _new_name(self, wanted: str) -> str:
        # A name has lower case only and no separator at an end, since llguidance folds both when it reads GBNF.
        name = re.sub(r"[^a-z0-9]+", "-", wanted.lower()).strip("-")
        if not name[:1].isalpha() or name in RESERVED_NAMES:
            name = f"r{name}"
        if name in self._taken_names:
            name += f"-{len(self._taken_names)}"
        while name in self._taken_names:
            name += "x"
        self._taken_names.add(name)
        return name


def _characters(chars: Chars) -> _Piece:
    only = chars.only
    if only is None or is_surrogate(ord(only)):
        return _Piece(print_class(chars, _escape_in_class), _PieceKind.ATOM)
    return _Piece('\\"' if only == '"' else _escape(only), _PieceKind.LITERAL)


def _sequence(parts: list[_Piece]) -> _Piece:
    if all(part.kind is _PieceKind.LITERAL for part in parts):
        return _Piece("".join(part.text for part in parts), _PieceKind.LITERAL)
    words = []
    for kind, run in groupby(parts, lambda part: part.kind):
        texts = [part.text for part in run]
        if kind is _PieceKind.LITERAL:
            words.append(f'"{"".join(texts)}"')
        elif kind is _PieceKind.CHOICE:
            words += (f"({text})" for text in texts)
        else:
            words += texts
    return _compound(" ".join(words), _PieceKind.SEQUENCE, parts)


def _compound(text: str, kind: _PieceKind, parts: list[_Piece]) -> _Piece:
    depth = max(part.depth for part in parts) + 1
    return _Piece(text, kind, depth, any(part.has_counted_repeat for part in parts))


def _with_small_counts(node: Expr, parts: list[Expr]) -> Expr:
    """Rebuild a node with no count above `_MAX_COUNT`. `x{2500}` becomes `(x{1000}){2} x{500}`."""
    holds_all_bodies = node.parts and not isinstance(node, Seq | Alt | Repeat)
    if holds_all_bodies:
        return Expr(tuple(parts))
    if isinstance(node, Repeat) and max(node.low, node.high or 0) > _MAX_COUNT:
        item = parts[0]
        more = repeat(item) if node.high is None else _up_to(item, node.high - node.low)
        return seq(_exactly(item, node.low), more)
    return rebuild(node, parts)


def _exactly(item: Expr, times: int) -> Expr:
    if times <= _MAX_COUNT:
        return repeat(item, times, times)
    blocks, rest = divmod(times, _MAX_COUNT)
    return seq(_exactly(repeat(item, _MAX_COUNT, _MAX_COUNT), blocks), _exactly(item, rest))


def _up_to(item: Expr, times: int) -> Expr:
    """Each count has one derivation, so a parser does not have to follow a thousand of them."""
    if times <= _MAX_COUNT:
        return repeat(item, 0, times)
    blocks, rest = divmod(times, _MAX_COUNT)
    block = repeat(item, _MAX_COUNT, _MAX_COUNT)
    return alt(
        seq(_up_to(block, blocks - 1), repeat(item, 0, _MAX_COUNT - 1)),
        seq(_exactly(block, blocks), repeat(item, 0, rest)),
    )


def _escape_in_class(character: str) -> str:
    return f"\\x{ord(character):x}" if character in "[]^" else _escape(character)


def _escape(character: str) -> str:
    return "\\\\" if character == "\\" else visible(character)
