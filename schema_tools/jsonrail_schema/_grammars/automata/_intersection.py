"""The texts that match several expressions at once and have a length within bounds.

This is the product construction, with a counter. The automata of all the expressions read a text in step, and a state
of the product holds the leaves that each has reached. A forward pass lists the states that are reached after each
number of characters. A backward pass then writes, for each number and state, the expression for the rest of the text.
For `a*b*` within 2 characters, the result is `(a[ab]?|bb?)?`.

The result shares its parts, so a grammar holds it in about one rule for each number and state. Written out as a regex,
it can be exponentially larger.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from jsonrail_schema._grammars.automata._nfa import DONE, Automaton
from jsonrail_schema._grammars.expressions._expr import ANY, EMPTY, NEVER, Chars, Expr, alt, is_never, seq
from jsonrail_schema._grammars.expressions._lengths import Lengths, lengths_of

#: For each of the expressions, the leaves that it has reached.
_State = tuple[frozenset[int], ...]


class Intersector:
    """Builds intersections within a budget of states: `max_states` for each, and `total_states` for all together."""

    def __init__(self, max_states: int, total_states: int) -> None:
        self._max_states = max_states
        self._states_left = total_states

    def intersection(self, exprs: Sequence[Expr], allowed: Lengths) -> Expr | None:
        """The texts of the allowed lengths that all `exprs` match, or None if that takes too many states."""
        longest = min(allowed.most, *(lengths_of(expr).most for expr in exprs))
        is_endless = longest == math.inf
        if is_endless and len(exprs) > 1:
            return None
        # Without a maximum, counting stops at the minimum. From there on, the one expression goes on as it would alone.
        last_count = allowed.least if is_endless else int(longest)
        product = _Product(exprs)
        layers = self._layers(product, last_count)
        if layers is None:
            return None
        rests: dict[_State, Expr] = {}
        for count in reversed(range(len(layers))):
            if is_endless and count == last_count:
                rests = {state: product.rest_alone(state) for state in layers[count]}
            else:
                rests = {state: product.rest(state, rests, may_end=count >= allowed.least) for state in layers[count]}
        return rests[product.start]

    def _layers(self, product: _Product, last_count: int) -> list[list[_State]] | None:
        """The states that are reached after 0, 1, 2 and up to `last_count` characters."""
        budget = min(self._max_states, self._states_left)
        if last_count > budget:
            return None
        layers = [[product.start]]
        used = 0
        while len(layers) <= last_count and used <= budget:
            targets = (target for state in layers[-1] for target in product.transitions(state))
            layers.append(list(dict.fromkeys(targets)))
            used += len(layers[-1])
        self._states_left -= used
        return layers if used <= budget else None


class _Product:
    """The deterministic automaton that runs several expressions in step. It is built as far as it is walked."""

    def __init__(self, exprs: Sequence[Expr]) -> None:
        self._automaton = Automaton()
        self.start: _State = tuple(self._automaton.first_leaves(expr) for expr in exprs)
        self._transitions: dict[_State, dict[_State, Chars]] = {}
        #: The results of `rest`, by what they are made of. States with the same future share one expression.
        self._rests: dict[tuple[object, ...], Expr] = {}

    def transitions(self, state: _State) -> dict[_State, Chars]:
        """Each state that can follow, with the characters that lead to it."""
        if state not in self._transitions:
            targets: dict[_State, Chars] = defaultdict(lambda: NEVER)
            for group in self._character_groups(state):
                member, _ = group.ranges[0]
                target = tuple(self._automaton.after_reading(leaves, member) for leaves in state)
                if all(target):
                    targets[target] |= group
            self._transitions[state] = targets
        return self._transitions[state]

    def _character_groups(self, state: _State) -> list[Chars]:
        """Divide the alphabet so that no leaf of the state can tell two characters of one group apart."""
        awaited = (self._automaton.exprs[leaf] for leaves in state for leaf in sorted(leaves))
        groups = [ANY]
        for chars in dict.fromkeys(awaited):
            if isinstance(chars, Chars):
                groups = [part for group in groups for part in (group & chars, group - chars) if part.ranges]
        return groups

    def rest(self, state: _State, later_rests: dict[_State, Expr], *, may_end: bool) -> Expr:
        """The rest of the text from a state, given the rest from each state that is one character further."""
        ends_here = may_end and all(DONE in leaves for leaves in state)
        first_characters: dict[Expr, Chars] = {}
        for target, chars in self.transitions(state).items():
            later = later_rests.get(target, NEVER)
            if not is_never(later):
                first_characters[later] = first_characters[later] | chars if later in first_characters else chars
        key = (ends_here, frozenset(first_characters.items()))
        if key not in self._rests:
            options = [seq(chars, later) for later, chars in first_characters.items()]
            self._rests[key] = alt(*options, EMPTY if ends_here else NEVER)
        return self._rests[key]

    def rest_alone(self, state: _State) -> Expr:
        """The rest of the text from a state of a single expression, whatever its length."""
        (leaves,) = state
        return alt(*map(self._automaton.remainder, sorted(leaves)))
