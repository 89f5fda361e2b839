"""Count the states of the deterministic automaton that a server would build, and stop early if there are too many."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from jsonrail_schema.grammars._automaton import DONE, Automaton
from jsonrail_schema.grammars._expr import Chars, Expr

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
    budget = limit * _WORK_PER_WEIGHT
    automaton = Automaton(budget)
    sets: dict[Chars, int] = {}
    wide: set[int] = set()
    #: For each leaf, the number of its set and the leaves that follow it.
    steps: dict[int, tuple[int, frozenset[int]]] = {DONE: (-1, frozenset())}
    splits: dict[frozenset[int], list[frozenset[int]]] = {}
    queue = [automaton.leaves([automaton.state(expr)])]
    seen = set(queue)
    weight = 0
    for states in queue:
        targets: dict[int, list[frozenset[int]]] = defaultdict(list)
        for state in states:
            if state not in steps:
                chars = automaton.exprs[state]
                assert isinstance(chars, Chars)
                if chars not in sets and chars.count >= _WIDE_FROM:
                    wide.add(len(sets))
                steps[state] = sets.setdefault(chars, len(sets)), automaton.leaves([automaton.after[state]])
                if automaton.work > budget:
                    return Count(len(seen), complete=False)
            number, following = steps[state]
            targets[number].append(following)
        weight += 1 if wide.isdisjoint(targets) else _WIDE_WEIGHT
        offered = frozenset(targets)
        if offered not in splits:
            numbered = {number: chars for chars, number in sets.items() if number in offered}
            splits[offered] = _split(numbered)
            automaton.work += len(sets) // 8 + sum(len(chars.ranges) for chars in numbered.values())
        for together in splits[offered]:
            pieces = [following for number in together for following in targets[number]]
            following = pieces[0] if len(pieces) == 1 else pieces[0].union(*pieces)
            automaton.work += len(pieces) + sum(map(len, pieces)) // 8
            if following not in seen:
                seen.add(following)
                queue.append(following)
            if weight > limit or automaton.work > budget:
                return Count(len(seen), complete=False)
    return Count(len(seen), complete=automaton.work <= budget)


def _split(sets: dict[int, Chars]) -> list[frozenset[int]]:
    """Each combination of the numbered `sets` that some character belongs to."""
    toggles: dict[int, set[int]] = defaultdict(set)
    for number, chars in sets.items():
        for low, high in chars.ranges:
            toggles[low].add(number)
            toggles[high + 1].add(number)
    inside: frozenset[int] = frozenset()
    combinations: dict[frozenset[int], None] = {}
    for code in sorted(toggles):
        inside ^= toggles[code]
        if inside:
            combinations[inside] = None
    return list(combinations)
