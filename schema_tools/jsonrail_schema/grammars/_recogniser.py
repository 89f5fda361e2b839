"""Follow a text as it arrives, and notice the first character after which it cannot match."""

from __future__ import annotations

from copy import copy
from functools import lru_cache
from threading import Lock
from typing import Literal

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.grammars._automaton import DONE, Automaton
from jsonrail_schema.grammars._conversions import read_grammar
from jsonrail_schema.grammars._expr import ROOT, Chars, Expr, Ref, Rules
from jsonrail_schema.grammars._regex_parser import PYTHON, WIDEST, exact_regex
from jsonrail_schema.grammars._rules import inlined, references

_MAX_INLINED = 5000
_MAX_POSITIONS = 1_000_000
#: A cache of deterministic states is dropped when it holds this many transitions and members.
_MAX_CACHED = 100_000
#: Steps that a text may take at once, and for each of its characters. Only a very ambiguous grammar needs more.
_FREE_WORK, _WORK_PER_CHARACTER = 2_000_000, 1000
#: The same for a regex, which works only on the transitions that it has not taken before.
_FREE_SCAN, _SCAN_PER_CHARACTER = 1_000_000, 100
#: A `pattern` gets this share of that, since giving up on one only puts its verdict off until the string closes.
_PATTERN_SHARE = 0.05


class Recogniser:
    """Matches one text against a Lark grammar, a GBNF grammar or a Python regex.

    With `search`, the regex is a JSON Schema `pattern`, which may match anywhere. Where regex engines disagree it is
    then read in the widest way, so a hopeless text is hopeless for all of them.
    """

    def __init__(self, text: str, syntax: Literal["lark", "gbnf", "regex"], *, search: bool = False) -> None:
        self._compiled = _compile(text, syntax, search)
        self._share = _PATTERN_SHARE if search else 1
        self._restart()

    def _restart(self) -> None:
        self._run = _Scan(self._compiled, self._share) if isinstance(self._compiled, _Dfa) else _Earley(self._compiled)
        self._hopeless = False

    def fresh(self) -> Recogniser:
        """A recogniser for another text."""
        other = copy(self)
        other._restart()
        return other

    def feed(self, text: str) -> int | None:
        """Read on. Returns the offset in `text` of the first hopeless character, or None. After one, all are."""
        good = 0 if self._hopeless else self._run.advance(text)
        self._hopeless |= good < len(text)
        return good if self._hopeless else None

    def accepts(self) -> bool:
        """Whether the text so far is a whole match."""
        return not self._hopeless and self._run.accepts()


def _too_ambiguous() -> SchemaError:
    return SchemaError(
        "The text can be read in so many ways that checking it would take too long.",
        hint='Make the grammar or regex less ambiguous: write `term ("+" term)*` in place of `sum "+" sum`.',
    )


@lru_cache(maxsize=128)
def _compile(text: str, syntax: str, search: bool) -> _Dfa | Rules:
    if syntax == "regex":
        return _Dfa(exact_regex(text, WIDEST if search else PYTHON, search=search))
    rules = inlined(read_grammar(text, syntax, PYTHON), _MAX_INLINED)
    return rules if references(rules[ROOT]) else _Dfa(rules[ROOT])


class _State(dict[str, "_State"]):
    """A deterministic state, holding the transitions that have been taken from it."""

    __slots__ = ("leaves",)
    leaves: frozenset[int]


class _Dfa:
    """Built as it is used, and shared between recognisers and threads."""

    def __init__(self, expr: Expr) -> None:
        if expr.size > _MAX_POSITIONS:
            raise SchemaError("The regex is too large to follow.", hint="Nest fewer repeats of what can be empty.")
        self._automaton = Automaton()
        self._lock = Lock()
        self._states: dict[frozenset[int], _State] = {}
        self._cached = 0
        self.start = self._intern(self._automaton.leaves([self._automaton.state(expr)]))

    def step(self, state: _State, character: str) -> _State:
        code, exprs, after = ord(character), self._automaton.exprs, self._automaton.after
        with self._lock:
            if self._cached > _MAX_CACHED:
                for old in (self.start, *self._states.values()):
                    old.clear()
                self._states, self._cached = {}, 0
            moved = [after[leaf] for leaf in state.leaves if isinstance(chars := exprs[leaf], Chars) and code in chars]
            following = state[character] = self._intern(self._automaton.leaves(moved))
            self._cached += 1
            return following

    def _intern(self, leaves: frozenset[int]) -> _State:
        if leaves not in self._states:
            self._states[leaves] = _State()
            self._states[leaves].leaves = leaves
            self._cached += len(leaves)
        return self._states[leaves]


class _Scan:
    def __init__(self, dfa: _Dfa, share: float) -> None:
        self._share = share
        self._dfa = dfa
        self._state = dfa.start
        self._allowance = _FREE_SCAN * share

    def advance(self, text: str) -> int:
        """How many characters of `text` leave a match possible."""
        state = self._state
        self._allowance += _SCAN_PER_CHARACTER * self._share * len(text)
        for index, character in enumerate(text):
            following = state.get(character)
            if following is None:
                self._allowance -= len(state.leaves)
                if self._allowance < 0:
                    raise _too_ambiguous()
                following = self._dfa.step(state, character)
            if not following.leaves:
                return index
            state = following
        self._state = state
        return len(text)

    def accepts(self) -> bool:
        return DONE in self._state.leaves


class _Call:
    """A rule that was entered at one position, and where to go on when it ends."""

    __slots__ = ("returns",)

    def __init__(self) -> None:
        self.returns: list[tuple[int, _Call]] = []


class _Earley:
    """Earley's algorithm over the automaton's states. Items point at their callers, so no chart is kept.

    No rule but the first can be empty. A call that ends its rule reuses that rule's `_Call`, which makes right
    recursion linear.
    """

    def __init__(self, rules: Rules) -> None:
        self._automaton = Automaton()
        self._starts = {name: self._automaton.state(body) for name, body in rules.items()}
        self._leaves: dict[int, frozenset[int]] = {}
        self._top = _Call()
        self._allowance = _FREE_WORK
        self._close([(self._starts[ROOT], self._top)])

    def advance(self, text: str) -> int:
        """How many characters of `text` leave a match possible."""
        for index, code in enumerate(map(ord, text)):
            moved = [item for chars, item in self._waiting if code in chars]
            if not moved:
                return index
            self._close(moved)
        return len(text)

    def accepts(self) -> bool:
        return self._finished

    def _close(self, todo: list[tuple[int, _Call]]) -> None:
        automaton = self._automaton
        waiting: list[tuple[Chars, tuple[int, _Call]]] = []
        calls: dict[str, _Call] = {}
        seen: set[tuple[int, _Call]] = set()
        entered: set[tuple[int, _Call]] = set()
        for item in todo:
            if item in entered:
                continue
            entered.add(item)
            state, call = item
            if state not in self._leaves:
                self._leaves[state] = automaton.leaves([state])
            for leaf in self._leaves[state]:
                if (leaf, call) in seen:
                    continue
                seen.add((leaf, call))
                expr, after = automaton.exprs[leaf], automaton.after[leaf]
                if isinstance(expr, Chars):
                    waiting.append((expr, (after, call)))
                elif not isinstance(expr, Ref):
                    todo += call.returns
                elif after == DONE:
                    todo.append((self._starts[expr.name], call))
                else:
                    if expr.name not in calls:
                        calls[expr.name] = _Call()
                        todo.append((self._starts[expr.name], calls[expr.name]))
                    calls[expr.name].returns.append((after, call))
        self._waiting = waiting
        self._finished: bool = (DONE, self._top) in seen
        self._allowance += _WORK_PER_CHARACTER - len(todo) - len(seen)
        if self._allowance < 0:
            raise _too_ambiguous()
