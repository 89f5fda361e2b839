"""Divide a grammar into lexemes that a greedy lexer cannot get wrong.

llguidance is fast inside a lexeme and slow between them, so lexemes should be long. But it ends one only when no lexeme
that is allowed there can take the next character, and it never backs up: `[a-z]+` followed by `"s"` matches nothing.
So this starts from the longest lexemes, and breaks up those that can run on over what should follow another.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from itertools import groupby

from jsonrail_schema.grammars._automaton import DONE, Automaton
from jsonrail_schema.grammars._expr import (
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

    __slots__ = ("text",)

    def __init__(self, text: Expr) -> None:
        super().__init__()
        self.text = text


def with_lexemes(rules: Rules) -> Rules:
    """The same inlined rules, whose leaves are now only `Ref`s and `Lexeme`s."""
    return _Divider(rules).divide()


class _Divider:
    def __init__(self, rules: Rules) -> None:
        #: Expressions that may not be one lexeme.
        self._broken: set[Expr] = set()
        self._lexemes: dict[Expr, Lexeme] = {}
        self._automaton = Automaton()
        self._entry = cache(lambda lexeme: self._automaton.leaves([self._automaton.state(lexeme.text)]))
        self._after = cache(lambda state: self._automaton.leaves([self._automaton.after[state]]))
        self._run_on = cache(self._runs_on_with)
        self._rules = {name: fold(body, self._grouped)[0] for name, body in rules.items()}

    def _grouped(self, node: Expr, below: list[tuple[Expr, int]]) -> tuple[Expr, int]:
        """The node, with each run of regular items beside a rule as one item; and its depth."""
        parts = [part for part, _ in below]
        depth = max((depth for _, depth in below), default=0) + 1
        mixed = not self._broken.isdisjoint(parts)
        if mixed and isinstance(node, Seq):
            runs = [list(run) for _, run in groupby(parts, lambda part: part in self._broken)]
            node = seq(*(item for run in runs for item in (run if run[0] in self._broken else [seq(*run)])))
        else:
            node = rebuild(node, parts)
        if mixed or isinstance(node, Ref) or node.size > _MAX_SIZE or depth > _MAX_NESTING:
            self._broken.add(node)
        return node, depth

    def divide(self) -> Rules:
        while True:
            rules = {name: fold(body, self._cut, self._inside) for name, body in self._rules.items()}
            overrunning = self._overrunning(rules)
            if not overrunning:
                return rules
            self._broken |= {node for node, lexeme in self._lexemes.items() if lexeme in overrunning}

    def _inside(self, node: Expr) -> tuple[Expr, ...]:
        return node.parts if node in self._broken else ()

    def _cut(self, node: Expr, parts: list[Expr]) -> Expr:
        if node in self._broken or node is EMPTY:
            return rebuild(node, parts)
        if node not in self._lexemes:
            self._lexemes[node] = Lexeme(nonempty(node))
        return optional(self._lexemes[node]) if node.nullable else self._lexemes[node]

    def _overrunning(self, rules: Rules) -> set[Lexeme]:
        starts, follows = _neighbours(rules)
        found: set[Lexeme] = set()
        rivals: dict[Lexeme, set[Lexeme]] = defaultdict(set)
        for allowed in {frozenset(allowed) for allowed in (starts, *follows.values())}:
            for lexeme in allowed:
                rivals[lexeme] |= allowed
        for ended, others in rivals.items():
            following = _union([self._first(lexeme) for lexeme in follows[ended]])
            for other in others - found:
                if self._automaton.work > _MAX_WORK:
                    return found
                if _meet(self._run_on(ended, other), following):
                    found.add(other)
        return found

    def _first(self, lexeme: Lexeme) -> Chars:
        return _union([self._chars(state) for state in self._entry(lexeme)])

    def _chars(self, state: int) -> Chars:
        chars = self._automaton.exprs[state]
        return chars if isinstance(chars, Chars) else NEVER

    def _runs_on_with(self, ended: Lexeme, other: Lexeme) -> Chars:
        """The characters with which `other` can go on after a text that is a whole `ended`."""
        pairs = [(a, b) for a in self._entry(ended) for b in self._entry(other)]
        seen = set(pairs)
        onward = []
        for a, b in pairs:
            self._automaton.work += 1
            if self._automaton.work > _MAX_WORK:
                break
            if a == DONE:
                onward.append(self._chars(b))
            elif _meet(self._chars(a), self._chars(b)):
                new = {(x, y) for x in self._after(a) for y in self._after(b)} - seen
                seen |= new
                pairs += new
        return _union(onward)


def _union(sets: list[Chars]) -> Chars:
    return Chars(pair for chars in set(sets) for pair in chars.ranges)


def _meet(one: Chars, other: Chars) -> bool:
    return any(low in other for low, _ in one.ranges) or any(low in one for low, _ in other.ranges)


def _neighbours(rules: Rules) -> tuple[set[Lexeme], dict[Expr, set[Lexeme]]]:
    """The lexemes that can start the text, and those that can follow each lexeme."""
    #: What starts a node also starts these, and what follows a node also follows those.
    starts_too: dict[Expr, list[Expr]] = defaultdict(list)
    follows_too: dict[Expr, list[Expr]] = defaultdict(list)
    every = nodes(Expr(tuple(rules.values())))[:-1]
    adjacent = []
    for node in every:
        for part in (rules[node.name],) if isinstance(node, Ref) else leading(node):
            starts_too[part].append(node)
        follows_too[node] += (rules[node.name],) if isinstance(node, Ref) else trailing(node)
        if isinstance(node, Seq):
            waiting: list[Expr] = []
            for part in node.parts:
                adjacent += [(earlier, part) for earlier in waiting]
                waiting = [*waiting, part] if part.nullable else [part]
        elif isinstance(node, Repeat) and node.high != 1:
            adjacent.append((node.parts[0], node.parts[0]))
    firsts = _spread({node: {node} for node in every if isinstance(node, Lexeme)}, starts_too)
    seeds: dict[Expr, set[Lexeme]] = defaultdict(set)
    for part, later in adjacent:
        seeds[part] |= firsts[later]
    follows = _spread(seeds, follows_too)
    return firsts[rules[ROOT]], {node: follows[node] for node in every if isinstance(node, Lexeme)}


def _spread(seeds: dict[Expr, set[Lexeme]], edges: dict[Expr, list[Expr]]) -> dict[Expr, set[Lexeme]]:
    sets = defaultdict(set, seeds)
    todo = list(seeds)
    for node in todo:
        for target in edges[node]:
            if not sets[node] <= sets[target]:
                sets[target] |= sets[node]
                todo.append(target)
    return sets
