"""Divide a grammar into lexemes that a greedy lexer cannot get wrong.

llguidance is fast inside a lexeme and slow between them, so lexemes should be long. But it ends one only when no lexeme
that is allowed there can take the next character, and it never backs up: `[a-z]+` followed by `"s"` matches nothing.

So every largest subexpression that calls no rule starts as one lexeme. A lexeme *overruns* if, after a text that is a
whole lexeme allowed at the same place, it can go on with a character that may also start the next lexeme. Each lexeme
that overruns is split into its parts, and the search starts again. In the example, `[a-z]+` overruns itself with "s",
and becomes a repeat of the lexeme `[a-z]`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import groupby, product
from typing import NamedTuple

from jsonrail_schema._grammars.automata._nfa import DONE, Automaton
from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    NEVER,
    ROOT,
    Chars,
    Expr,
    Ref,
    Repeat,
    Rules,
    Seq,
    fold,
    leading,
    nodes,
    nonempty,
    optional,
    rebuild,
    seq,
    trailing,
)

_MAX_SIZE = 20_000
#: Rust's regex parser has a limit on nesting.
_MAX_NESTING = 100
#: When the search for overruns has taken this many steps, the lexemes stand as they are.
_MAX_WORK = 500_000


class Lexeme(Expr):
    """A leaf that stands for a regular, non-empty expression."""

    __slots__ = ("expr",)

    def __init__(self, expr: Expr) -> None:
        super().__init__()
        self.expr = expr


def with_lexemes(rules: Rules) -> Rules:
    """The same inlined rules, with only `Ref`s and `Lexeme`s as leaves."""
    return _LexemeDivider(rules).divide()


class _Grouped(NamedTuple):
    expr: Expr
    depth: int


class _LexemeDivider:
    def __init__(self, rules: Rules) -> None:
        #: The expressions that must not be one lexeme.
        self._split: set[Expr] = set()
        self._lexemes: dict[Expr, Lexeme] = {}
        self._rules = {name: fold(body, self._group).expr for name, body in rules.items()}

    def divide(self) -> Rules:
        finder = _OverrunFinder()
        while True:
            rules = {name: fold(body, self._to_lexemes, self._parts_if_split) for name, body in self._rules.items()}
            overrunning = finder.overrunning(rules)
            if not overrunning:
                return rules
            self._split |= {node for node, lexeme in self._lexemes.items() if lexeme in overrunning}

    def _group(self, node: Expr, below: list[_Grouped]) -> _Grouped:
        """Mark a node as split if it calls a rule or is too large, and make one part of each run that is not split."""
        parts = [part.expr for part in below]
        depth = max((part.depth for part in below), default=0) + 1
        has_split_part = not self._split.isdisjoint(parts)
        joins_runs = has_split_part and isinstance(node, Seq)
        node = seq(*self._with_runs_joined(parts)) if joins_runs else rebuild(node, parts)
        if has_split_part or isinstance(node, Ref) or node.size > _MAX_SIZE or depth > _MAX_NESTING:
            self._split.add(node)
        return _Grouped(node, depth)

    def _with_runs_joined(self, parts: list[Expr]) -> list[Expr]:
        joined: list[Expr] = []
        for is_split, run in groupby(parts, lambda part: part in self._split):
            items = list(run)
            joined += items if is_split else [seq(*items)]
        return joined

    def _parts_if_split(self, node: Expr) -> tuple[Expr, ...]:
        return node.parts if node in self._split else ()

    def _to_lexemes(self, node: Expr, parts: list[Expr]) -> Expr:
        if node in self._split or node is EMPTY:
            return rebuild(node, parts)
        if node not in self._lexemes:
            self._lexemes[node] = Lexeme(nonempty(node))
        return optional(self._lexemes[node]) if node.nullable else self._lexemes[node]


class _OverrunFinder:
    """Finds the lexemes that overrun. It keeps what it has worked out from one round to the next."""

    def __init__(self) -> None:
        automaton = self._automaton = Automaton()
        self._first_leaves = cache(lambda lexeme: automaton.first_leaves(lexeme.expr))
        self._next_leaves = cache(lambda leaf: automaton.leaves([automaton.after[leaf]]))
        self._continuations = cache(self._find_continuations)

    def overrunning(self, rules: Rules) -> set[Lexeme]:
        at_start, followers = _first_and_follow(rules)
        # The rivals of a lexeme are those that are allowed at some place where it is, itself included.
        rivals: dict[Lexeme, set[Lexeme]] = defaultdict(set)
        for allowed in {frozenset(allowed) for allowed in (at_start, *followers.values())}:
            for lexeme in allowed:
                rivals[lexeme] |= allowed
        found: set[Lexeme] = set()
        for ended, its_rivals in rivals.items():
            next_characters = _union([self._first_characters(lexeme) for lexeme in followers[ended]])
            for rival in its_rivals - found:
                if self._automaton.work > _MAX_WORK:
                    return found
                if self._continuations(ended, rival).overlaps(next_characters):
                    found.add(rival)
        return found

    def _first_characters(self, lexeme: Lexeme) -> Chars:
        return _union([self._awaited(leaf) for leaf in self._first_leaves(lexeme)])

    def _awaited(self, leaf: int) -> Chars:
        chars = self._automaton.exprs[leaf]
        return chars if isinstance(chars, Chars) else NEVER

    def _find_continuations(self, ended: Lexeme, rival: Lexeme) -> Chars:
        """The characters with which `rival` can go on after a text that is a whole `ended`. Both read it in step."""
        queue = list(product(self._first_leaves(ended), self._first_leaves(rival)))
        seen = set(queue)
        continuations = []
        for ended_leaf, rival_leaf in queue:
            self._automaton.work += 1
            if self._automaton.work > _MAX_WORK:
                break
            if ended_leaf == DONE:
                continuations.append(self._awaited(rival_leaf))
            elif self._awaited(ended_leaf).overlaps(self._awaited(rival_leaf)):
                new = set(product(self._next_leaves(ended_leaf), self._next_leaves(rival_leaf))) - seen
                seen |= new
                queue += new
        return _union(continuations)


def _union(sets: list[Chars]) -> Chars:
    return Chars(pair for chars in set(sets) for pair in chars.ranges)


def _first_and_follow(rules: Rules) -> tuple[set[Lexeme], dict[Expr, set[Lexeme]]]:
    """The lexemes that can start the text, and those that can follow each lexeme: the FIRST and FOLLOW sets."""
    all_nodes = nodes(Expr(tuple(rules.values())))[:-1]
    lexemes = [node for node in all_nodes if isinstance(node, Lexeme)]
    # `starts` maps a node to those that can begin with it, and `last_parts` to those that it can end with.
    starts: dict[Expr, list[Expr]] = defaultdict(list)
    last_parts: dict[Expr, list[Expr]] = defaultdict(list)
    for node in all_nodes:
        if isinstance(node, Ref):
            starts[rules[node.name]].append(node)
            last_parts[node].append(rules[node.name])
        else:
            for part in leading(node):
                starts[part].append(node)
            last_parts[node] += trailing(node)
    first = _propagate({lexeme: {lexeme} for lexeme in lexemes}, starts)
    follows_directly: dict[Expr, set[Lexeme]] = defaultdict(set)
    for node in all_nodes:
        for earlier, later in _adjacent_parts(node):
            follows_directly[earlier] |= first[later]
    follow = _propagate(follows_directly, last_parts)
    return first[rules[ROOT]], {lexeme: follow[lexeme] for lexeme in lexemes}


def _adjacent_parts(node: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each pair of a node's parts in which the second can match straight after the first."""
    if isinstance(node, Repeat) and node.high != 1:
        yield node.item, node.item
    elif isinstance(node, Seq):
        just_before: list[Expr] = []
        for part in node.parts:
            for earlier in just_before:
                yield earlier, part
            just_before = [*just_before, part] if part.nullable else [part]


def _propagate(initial: dict[Expr, set[Lexeme]], edges: dict[Expr, list[Expr]]) -> dict[Expr, set[Lexeme]]:
    """Pass each node's set along the edges until no set grows."""
    sets = defaultdict(set, initial)
    queue = list(initial)
    for node in queue:
        for target in edges[node]:
            if not sets[node] <= sets[target]:
                sets[target] |= sets[node]
                queue.append(target)
    return sets
