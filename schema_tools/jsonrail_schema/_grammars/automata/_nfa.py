"""A nondeterministic automaton that is built only as far as it is walked, so a large repeat costs nothing up front.

This is Thompson's construction, done lazily. A state is an expression that is still to be matched, with the state that
follows it. The first visit to a compound state expands it into the states that it reaches without reading anything.
The state of `a{1000}` expands into one for `a`, which is followed by a new and unexpanded state for `a{999}`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from jsonrail_schema._grammars.expressions._expr import EMPTY, Alt, Chars, Expr, Ref, Repeat, Seq, one_less, seq

#: The state in which an expression has been matched.
DONE = 0
#: `may_read` gives up after this many leaves.
_MAX_SEARCHED = 5000


class Automaton:
    """States are numbers. Those that matter to a caller are the leaves: `DONE`, and those of a `Chars` or a `Ref`."""

    def __init__(self, max_work: float = math.inf) -> None:
        self._max_work = max_work
        #: For each state, what it has to match, and the state that follows.
        self.exprs: list[Expr] = [EMPTY]
        self.after: list[int] = [DONE]
        #: States visited so far, for callers that have a budget.
        self.work = 0
        #: For each state that has been expanded, the states that it reaches without reading anything.
        self._moves: list[list[int] | None] = [None]

    def state(self, expr: Expr, after: int = DONE) -> int:
        """A new state that matches `expr` and then goes on to `after`."""
        self.exprs.append(expr)
        self.after.append(after)
        self._moves.append(None)
        return len(self.exprs) - 1

    def leaves(self, states: Iterable[int]) -> frozenset[int]:
        """The leaves that `states` reach without reading anything. Past `max_work`, only some of them."""
        stack = list(states)
        seen = set(stack)
        found = []
        work_left = self._max_work - self.work
        while stack and len(seen) <= work_left:
            state = stack.pop()
            if state == DONE or isinstance(self.exprs[state], Chars | Ref):
                found.append(state)
                continue
            moves = self._moves[state]
            if moves is None:
                moves = self._moves[state] = self._expand(state)
            for move in moves:
                if move not in seen:
                    seen.add(move)
                    stack.append(move)
        self.work += len(seen)
        return frozenset(found)

    def first_leaves(self, expr: Expr) -> frozenset[int]:
        """The leaves at which a match of `expr` starts."""
        return self.leaves([self.state(expr)])

    def after_reading(self, leaves: Iterable[int], code: int) -> frozenset[int]:
        """The leaves that follow `leaves` when the character with this code is read."""
        moved = []
        for leaf in leaves:
            chars = self.exprs[leaf]
            if isinstance(chars, Chars) and code in chars:
                moved.append(self.after[leaf])
        return self.leaves(moved)

    def remainder(self, state: int) -> Expr:
        """All that is still to be matched from a state."""
        parts = []
        while state != DONE:
            parts.append(self.exprs[state])
            state = self.after[state]
        return seq(*parts)

    def may_read(self, wanted: Chars, states: Iterable[int], rule_starts: Mapping[str, int]) -> bool:
        """Whether a wanted character can be read from one of `states`, now or later. True if the search is too long."""
        queue = list(self.leaves(states) - {DONE})
        seen = {DONE, *queue}
        for leaf in queue:
            expr = self.exprs[leaf]
            if len(seen) > _MAX_SEARCHED or (isinstance(expr, Chars) and expr.overlaps(wanted)):
                return True
            following = [self.after[leaf]]
            if isinstance(expr, Ref):
                following.append(rule_starts[expr.name])
            new = self.leaves(following) - seen
            seen |= new
            queue += new
        return False

    def _expand(self, state: int) -> list[int]:
        expr, after = self.exprs[state], self.after[state]
        if isinstance(expr, Alt):
            return [self.state(option, after) for option in expr.parts]
        if isinstance(expr, Seq):
            for item in reversed(expr.parts):
                after = self.state(item, after)
            return [after]
        assert isinstance(expr, Repeat)
        first_round = self._first_round(expr, after)
        return [first_round, after] if expr.low == 0 else [first_round]

    def _first_round(self, expr: Repeat, after: int) -> int:
        """The state that matches a repeat's item once, and then whatever is left of the repeat."""
        if expr.high == 1:
            return self.state(expr.item, after)
        if expr.high is None and expr.low <= 1:
            # One copy of the item serves every round, or `x+` nested n deep would take 2**n states.
            loop = self.state(Repeat(expr.item, 0, None), after)
            each_round = self.state(expr.item, loop)
            self._moves[loop] = [each_round, after]
            return each_round
        later_rounds = self.state(Repeat(expr.item, *one_less(expr.low, expr.high)), after)
        return self.state(expr.item, later_rounds)
