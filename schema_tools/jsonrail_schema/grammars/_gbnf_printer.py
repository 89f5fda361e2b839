"""Write rules as GBNF that llama.cpp, xgrammar and llguidance all take."""

from __future__ import annotations

import re
from collections import Counter
from itertools import count, groupby
from typing import NamedTuple

from jsonrail_schema.grammars._expr import (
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
from jsonrail_schema.grammars._regex_printer import print_class, quantifier, visible, with_separate_escapes

#: llama.cpp refuses a count of 2,000, and a repeated group whose own counts multiply to that.
_MAX_COUNT = 1000
_MAX_DEPTH = 12
#: An expression that is used twice gets a rule if it is longer than this.
_MAX_COPIED = 24


class _Piece(NamedTuple):
    text: str
    #: One of "literal" (`text` lacks its quotes), "atom", "sequence" and "choice".
    kind: str
    depth: int = 0
    #: Whether it holds a counted repeat.
    counted: bool = False

    def __str__(self) -> str:
        return f'"{self.text}"' if self.kind == "literal" else self.text


def print_gbnf(rules: Rules) -> str:
    """One rule a line, `root` first. `rules` must be free of left recursion."""
    return with_separate_escapes(_Printer(rules).text())


class _Printer:
    def __init__(self, rules: Rules) -> None:
        # All bodies under one node, so that what two rules share is seen once.
        self._bodies = fold(Expr(tuple(rules.values())), _with_small_counts)
        self._uses = Counter(part for node in nodes(self._bodies) for part in node.parts)
        self._taken = {ROOT}
        self._names = {name: ROOT if name == ROOT else self._fresh(name) for name in rules}
        self._numbers = count(1)
        self._lines: dict[str, str] = {}
        self._made: dict[str, str] = {}

    def text(self) -> str:
        fold(self._bodies, self._visit)
        lines = {ROOT: self._lines[ROOT]} | self._lines | {name: body for body, name in self._made.items()}
        return "".join(f"{name} ::= {body}\n" for name, body in lines.items())

    def _visit(self, node: Expr, parts: list[_Piece]) -> _Piece:
        if node is self._bodies:
            self._lines = dict(zip(self._names.values(), map(str, parts), strict=True))
            return parts[0]
        piece = self._piece(node, parts)
        if piece.depth > _MAX_DEPTH or (self._uses[node] > 1 and len(piece.text) > _MAX_COPIED):
            return self._as_rule(piece)
        return piece

    def _piece(self, node: Expr, parts: list[_Piece]) -> _Piece:
        if isinstance(node, Ref):
            return _Piece(self._names[node.name], "atom")
        if isinstance(node, Chars):
            if node.only and not "\ud800" <= node.only <= "\udfff":
                return _Piece('\\"' if node.only == '"' else _escape(node.only), "literal")
            return _Piece(print_class(node, _member), "atom")
        depth = max((part.depth for part in parts), default=0) + 1
        counted = any(part.counted for part in parts)
        if isinstance(node, Repeat):
            suffix = quantifier(node.low, node.high)
            item, simple = parts[0], parts[0].kind in ("literal", "atom")
            if not simple and (counted or len(suffix) > 1):
                item, simple = self._as_rule(item), True
            return _Piece(f"{item}{suffix}" if simple else f"({item}){suffix}", "sequence", depth, len(suffix) > 1)
        if isinstance(node, Alt):
            return _Piece(" | ".join(dict.fromkeys(map(str, parts))), "choice", depth, counted)
        if all(part.kind == "literal" for part in parts):
            return _Piece("".join(part.text for part in parts), "literal")
        words = []
        for kind, run in groupby(parts, lambda part: part.kind):
            if kind == "literal":
                words.append(f'"{"".join(part.text for part in run)}"')
            else:
                words += [f"({part})" if kind == "choice" else part.text for part in run]
        return _Piece(" ".join(words), "sequence", depth, counted)

    def _as_rule(self, piece: _Piece) -> _Piece:
        if str(piece) not in self._made:
            self._made[str(piece)] = self._fresh(f"part{next(self._numbers)}")
        return _Piece(self._made[str(piece)], "atom")

    def _fresh(self, wanted: str) -> str:
        # Lower case and no separators at the ends: llguidance folds both when it reads GBNF.
        base = re.sub(r"[^a-z0-9]+", "-", wanted.lower()).strip("-")
        base = base if base[:1].isalpha() and base not in ("start", "true", "false") else f"r{base}"
        name = base
        while name in self._taken:
            name = f"{base}-{len(self._taken)}" if name == base else f"{name}x"
        self._taken.add(name)
        return name


def _with_small_counts(node: Expr, parts: list[Expr]) -> Expr:
    if node.parts and not isinstance(node, Seq | Alt | Repeat):
        return Expr(tuple(parts))
    if isinstance(node, Repeat) and max(node.low, node.high or 0) > _MAX_COUNT:
        more = repeat(parts[0]) if node.high is None else _up_to(parts[0], node.high - node.low)
        return seq(_exactly(parts[0], node.low), more)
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


def _member(character: str) -> str:
    return f"\\x{ord(character):x}" if character in "[]^" else _escape(character)


def _escape(character: str) -> str:
    return "\\\\" if character == "\\" else visible(character)
