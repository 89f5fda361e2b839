"""Count the states of the deterministic automaton that a server would build, and stop early if there are too many.

This is the subset construction. A deterministic state is a set of leaves of the nondeterministic `Automaton`. The sets
of characters that those leaves wait for may overlap, so the alphabet is first divided into the groups of characters
that belong to the same sets. Each group leads to one next state. In `[a-z]x|[m-z]y`, the start state has the groups
a-l and m-z. The first leads to the state {x}, and the second to {x, y}.

States are counted by *weight*, which is what they cost a server. Our own *work* has a budget too, since a few states
can have very many leaves.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from jsonrail_schema._grammars.automata._nfa import DONE, Automaton
from jsonrail_schema._grammars.expressions._expr import Chars, Expr

#: A server lists the tokens that each state allows. A state that takes almost any character allows almost every token,
#: and has further states for the bytes of UTF-8. So a state with a set of `_WIDE_FROM` characters weighs more than 1.
_WIDE_WEIGHT = 10
_WIDE_FROM = 1000
#: Steps of work for each unit of weight that the caller allows.
_WORK_PER_WEIGHT = 40
#: An operation on a set handles about this many members in the time of one step.
_MEMBERS_PER_STEP = 8

_Leaves = frozenset[int]
#: Sets of characters go by number, since numbers are quicker to hash. This one stands for what `DONE` waits for.
_NO_CHARACTERS = -1


class StateCount(NamedTuple):
    states: int
    #: False if counting stopped at the limit, so that there are more.
    complete: bool


def count_states(expr: Expr, limit: int) -> StateCount:
    """Count until the states weigh more than `limit`. The time taken is linear in `limit`."""
    construction = _SubsetConstruction(limit)
    try:
        construction.explore(expr)
    except _LimitReached:
        return StateCount(len(construction.states), complete=False)
    return StateCount(len(construction.states), complete=True)


class _LimitReached(Exception):
    pass


class _SubsetConstruction:
    def __init__(self, max_weight: int) -> None:
        self._max_weight = max_weight
        self._max_work = max_weight * _WORK_PER_WEIGHT
        self._automaton = Automaton(self._max_work)
        self._set_numbers: dict[Chars, int] = {}
        self._wide_sets: set[int] = set()
        #: For each leaf, the number of the set that it waits for, and the leaves that follow it.
        self._steps: dict[int, tuple[int, _Leaves]] = {DONE: (_NO_CHARACTERS, frozenset())}
        self._groups: dict[frozenset[int], list[frozenset[int]]] = {}
        self.states: set[_Leaves] = set()

    def explore(self, expr: Expr) -> None:
        """Fill `states`, breadth first. Raises `_LimitReached`."""
        automaton, states = self._automaton, self.states
        queue = [automaton.first_leaves(expr)]
        states.update(queue)
        weight = 0
        for state in queue:
            targets = self._targets_by_set(state)
            weight += 1 if self._wide_sets.isdisjoint(targets) else _WIDE_WEIGHT
            for group in self._character_groups(frozenset(targets)):
                pieces = [leaves for number in group for leaves in targets[number]]
                following = pieces[0] if len(pieces) == 1 else pieces[0].union(*pieces)
                automaton.work += len(pieces) + sum(map(len, pieces)) // _MEMBERS_PER_STEP
                if following not in states:
                    states.add(following)
                    queue.append(following)
                if weight > self._max_weight or automaton.work > self._max_work:
                    raise _LimitReached
        if automaton.work > self._max_work:
            raise _LimitReached

    def _targets_by_set(self, state: _Leaves) -> dict[int, list[_Leaves]]:
        """For each set of characters that a leaf of the state waits for, what follows each such leaf."""
        targets = defaultdict(list)
        steps = self._steps
        for leaf in state:
            number, following = steps.get(leaf) or self._new_step(leaf)
            targets[number].append(following)
        return targets

    def _new_step(self, leaf: int) -> tuple[int, _Leaves]:
        automaton = self._automaton
        chars = automaton.exprs[leaf]
        assert isinstance(chars, Chars)
        if chars not in self._set_numbers:
            self._set_numbers[chars] = len(self._set_numbers)
            if chars.count >= _WIDE_FROM:
                self._wide_sets.add(self._set_numbers[chars])
        step = self._steps[leaf] = self._set_numbers[chars], automaton.leaves([automaton.after[leaf]])
        if automaton.work > self._max_work:
            raise _LimitReached
        return step

    def _character_groups(self, numbers: frozenset[int]) -> list[frozenset[int]]:
        if numbers not in self._groups:
            sets = {number: chars for chars, number in self._set_numbers.items() if number in numbers}
            self._groups[numbers] = _overlaps(sets)
            self._automaton.work += len(self._set_numbers) // _MEMBERS_PER_STEP
            self._automaton.work += sum(len(chars.ranges) for chars in sets.values())
        return self._groups[numbers]


def _overlaps(sets: dict[int, Chars]) -> list[frozenset[int]]:
    """Each combination of the numbered `sets` that some character belongs to, found by a sweep over the code points."""
    entered_or_left: dict[int, set[int]] = defaultdict(set)
    for number, chars in sets.items():
        for low, high in chars.ranges:
            entered_or_left[low].add(number)
            entered_or_left[high + 1].add(number)
    inside: frozenset[int] = frozenset()
    combinations = []
    for code in sorted(entered_or_left):
        inside ^= entered_or_left[code]
        if inside:
            combinations.append(inside)
    return list(dict.fromkeys(combinations))
