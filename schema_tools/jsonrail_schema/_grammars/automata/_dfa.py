"""Match a text against a regular expression with a lazy DFA, in one dictionary lookup for most characters.

A deterministic state is a set of leaves of the nondeterministic `Automaton`. A transition is worked out when a text
first takes it, and is then cached in the state. So `(a|b)*a(a|b){25}`, whose whole automaton has 67 million states,
needs at most one new state for each character of a text. The cache is dropped when it grows too large.
"""

from __future__ import annotations

from threading import Lock

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.automata._nfa import DONE, Automaton
from jsonrail_schema._grammars.expressions._expr import Chars, Expr

_MAX_POSITIONS = 1_000_000
#: The cache is dropped when it holds this many transitions and leaves.
_MAX_CACHED = 100_000
#: The leaves that a text may visit for new transitions: so many at once, and more for each of its characters.
_FREE_WORK = 1_000_000
_WORK_PER_CHARACTER = 100


def too_ambiguous() -> SchemaError:
    """The error of a matcher that has used up its allowance of work."""
    return SchemaError(
        "The text can be read in so many ways that checking it would take too long.",
        hint='Make the grammar or regex less ambiguous: write `term ("+" term)*` in place of `sum "+" sum`.',
    )


class _State(dict[str, "_State"]):
    """A deterministic state. It maps each character that has been read in it to the next state."""

    __slots__ = ("leaves",)
    #: Empty for the state from which no match is possible.
    leaves: frozenset[int]


class Dfa:
    """The states and transitions found so far. Matchers and threads share it."""

    def __init__(self, expr: Expr) -> None:
        if expr.size > _MAX_POSITIONS:
            raise SchemaError("The regex is too large to follow.", hint="Nest fewer repeats of what can be empty.")
        self._automaton = Automaton()
        self._lock = Lock()
        self._states: dict[frozenset[int], _State] = {}
        self._cache_size = 0
        self.start = self._state_for(self._automaton.first_leaves(expr))

    def add_transition(self, state: _State, character: str) -> _State:
        """Work out the state that follows a character, and cache it."""
        with self._lock:
            if self._cache_size > _MAX_CACHED:
                self._drop_cache()
            leaves = self._automaton.after_reading(state.leaves, ord(character))
            following = state[character] = self._state_for(leaves)
            self._cache_size += 1
            return following

    def may_read(self, wanted: Chars, state: _State) -> bool:
        with self._lock:
            return self._automaton.may_read(wanted, state.leaves, {})

    def _drop_cache(self) -> None:
        for state in (self.start, *self._states.values()):
            state.clear()
        self._states = {}
        self._cache_size = 0

    def _state_for(self, leaves: frozenset[int]) -> _State:
        if leaves not in self._states:
            state = self._states[leaves] = _State()
            state.leaves = leaves
            self._cache_size += len(leaves)
        return self._states[leaves]


class DfaMatcher:
    """Follows one text through a `Dfa`. `work_share` scales the work that the text may take."""

    def __init__(self, dfa: Dfa, work_share: float) -> None:
        self._dfa = dfa
        self._state = dfa.start
        self._work_left = _FREE_WORK * work_share
        self._work_per_character = _WORK_PER_CHARACTER * work_share

    def advance(self, text: str) -> int:
        """Read on, and say how many characters of `text` leave a match possible."""
        state = self._state
        self._work_left += self._work_per_character * len(text)
        for index, character in enumerate(text):
            following = state.get(character)
            if following is None:
                self._work_left -= len(state.leaves)
                if self._work_left < 0:
                    raise too_ambiguous()
                following = self._dfa.add_transition(state, character)
            if not following.leaves:
                return index
            state = following
        self._state = state
        return len(text)

    def accepts(self) -> bool:
        return DONE in self._state.leaves

    def can_continue(self) -> bool:
        return any(leaf != DONE for leaf in self._state.leaves)

    def may_read(self, wanted: Chars) -> bool:
        """Whether the rest of a match may hold a wanted character."""
        return self._dfa.may_read(wanted, self._state)
