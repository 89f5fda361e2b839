"""A nondeterministic automaton that is built only as far as it is walked, so a large repeat costs nothing up front."""

from __future__ import annotations

import math
from collections.abc import Iterable

from jsonrail_schema.grammars._expr import EMPTY, Alt, Chars, Expr, Ref, Repeat, Seq

#: The state in which an expression has been matched.
DONE = 0


class Automaton:
    """A state is an expression that is still to be matched, and the state that follows it.

    The states that matter to a caller are the leaves: `DONE`, and those whose expression is `Chars` or a `Ref`.
    """

    def __init__(self, max_work: float = math.inf) -> None:
        self._max_work = max_work
        self.exprs: list[Expr] = [EMPTY]
        self.after: list[int] = [DONE]
        #: States visited so far, for callers that have a budget.
        self.work = 0
        self._moves: list[list[int] | None] = [None]

    def state(self, expr: Expr, after: int = DONE) -> int:
        self.exprs.append(expr)
        self.after.append(after)
        self._moves.append(None)
        return len(self.exprs) - 1

    def leaves(self, states: Iterable[int]) -> frozenset[int]:
        """The leaves that `states` reach without reading anything. Past `max_work`, only some of them."""
        stack = list(states)
        seen = set(stack)
        found = []
        room = self._max_work - self.work
        while stack and len(seen) <= room:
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

    def _expand(self, state: int) -> list[int]:
        expr, after = self.exprs[state], self.after[state]
        if isinstance(expr, Alt):
            return [self.state(option, after) for option in expr.parts]
        if isinstance(expr, Seq):
            for item in reversed(expr.parts):
                after = self.state(item, after)
            return [after]
        assert isinstance(expr, Repeat)
        item, low, high = expr.parts[0], expr.low, expr.high
        if high is None and low <= 1:
            # One copy of the item serves every round, or `x+` nested n deep would take 2**n states.
            loop = self.state(EMPTY)
            moves = self._moves[loop] = [self.state(item, loop), after]
            return moves[:1] if low else moves
        rest = after if high == 1 else self.state(Repeat(item, max(low - 1, 0), high and high - 1), after)
        return [self.state(item, rest), *([after] if low == 0 else [])]
