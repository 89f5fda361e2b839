"""Count the states of the deterministic automaton that a server would build, and stop early if there are too many."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import NamedTuple

from jsonrail_schema.grammars._automaton import DONE, Automaton
from jsonrail_schema.grammars._expr import LAST, Chars, Expr, nodes

#: A server lists the tokens that each state allows. A state that takes almost any character allows almost every token,
#: and has further states for the bytes of UTF-8.
_WIDE_WEIGHT = 10
_WIDE_FROM = 1000
#: Steps of work for each unit of weight that the caller allows.
_WORK_PER_WEIGHT = 40


class Count(NamedTuple):
    states: int
    #: False if counting stopped at the limit, so that there are more.
    complete: bool


def count_states(expr: Expr, limit: int) -> Count:
    """Run the subset construction until the states weigh more than `limit`. Time is linear in `limit`."""
    sets = [node for node in nodes(expr) if isinstance(node, Chars)]
    wide = {chars for chars in sets if chars.count >= _WIDE_FROM}
    automaton = Automaton()
    splits: dict[frozenset[Chars], list[tuple[Chars, ...]]] = {}
    start = automaton.leaves([automaton.state(expr)])
    seen = {start}
    entered: set[frozenset[int]] = set()
    queue = deque([start])
    weight = 0
    while queue:
        targets: dict[Chars, list[int]] = defaultdict(list)
        for state in queue.popleft():
            if state != DONE and isinstance(chars := automaton.exprs[state], Chars):
                targets[chars].append(automaton.after[state])
        weight += 1 if wide.isdisjoint(targets) else _WIDE_WEIGHT
        offered = frozenset(targets)
        if offered not in splits:
            splits[offered] = _split(offered)
            automaton.work += sum(len(chars.ranges) for chars in offered) + sum(map(len, splits[offered]))
        for together in splits[offered]:
            entry = frozenset([state for chars in together for state in targets[chars]])
            automaton.work += len(entry)
            if entry not in entered:
                entered.add(entry)
                if (following := automaton.leaves(entry)) not in seen:
                    seen.add(following)
                    queue.append(following)
            if weight > limit or automaton.work > limit * _WORK_PER_WEIGHT:
                return Count(len(seen), complete=False)
    return Count(len(seen), complete=True)


def _split(sets: frozenset[Chars]) -> list[tuple[Chars, ...]]:
    """Each combination of `sets` that some character belongs to."""
    ordered = sorted(sets, key=lambda chars: chars.ranges)
    toggles: dict[int, set[int]] = defaultdict(set)
    for index, chars in enumerate(ordered):
        for low, high in chars.ranges:
            toggles[low].add(index)
            toggles[high + 1].add(index)
    inside: frozenset[int] = frozenset()
    combinations = {}
    for code in sorted(toggles):
        inside ^= toggles[code]
        if inside and code <= LAST:
            combinations[inside] = None
    return [tuple(ordered[index] for index in combination) for combination in combinations]
