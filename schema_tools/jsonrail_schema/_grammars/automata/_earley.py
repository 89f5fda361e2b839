"""Match a text against a recursive grammar, one character at a time, with Earley's algorithm.

An *item* is one way to read the text so far: a state of the `Automaton`, which is a place inside a rule, and the call
of that rule. After each character, the items are closed under Earley's steps. An item at a reference *predicts* the
rule, which starts a call. An item at the end of its rule *completes* the call, which resumes the callers. An item at a
set of characters waits, to *scan* the next character.

Under `list: "[" list* "]"`, after the text `[[`, items wait for `[` and for `]`. Reading `]` completes the inner call,
and the outer list goes on waiting for the same two.

A call points at its callers, so no chart is kept and finished parts of the text are freed. A reference at the very end
of a rule reuses that rule's call, like a tail call, which makes right recursion linear. The rules must be reduced: as
no rule but the root is empty, a call never completes at the position where it started.
"""

from __future__ import annotations

from jsonrail_schema._grammars.automata._dfa import too_ambiguous
from jsonrail_schema._grammars.automata._nfa import DONE, Automaton
from jsonrail_schema._grammars.expressions._expr import ROOT, Chars, Ref, Rules

#: The steps that a text may take: so many at once, and more for each of its characters. Only a very ambiguous grammar
#: needs more.
_FREE_WORK = 2_000_000
_WORK_PER_CHARACTER = 1000


class _RuleCall:
    """A rule that was entered at one position of the text."""

    __slots__ = ("callers",)

    def __init__(self) -> None:
        #: The items that go on when the rule ends.
        self.callers: list[_Item] = []


_Item = tuple[int, _RuleCall]


class EarleyMatcher:
    """Follows one text through a grammar."""

    def __init__(self, rules: Rules) -> None:
        self._automaton = Automaton()
        self._rule_starts = {name: self._automaton.state(body) for name, body in rules.items()}
        self._leaves: dict[int, frozenset[int]] = {}
        self._root_call = _RuleCall()
        self._work_left = _FREE_WORK
        #: Each set of characters that may come next, with the item that follows it.
        self._waiting: list[tuple[Chars, _Item]] = []
        self._root_is_complete = False
        self._close([(self._rule_starts[ROOT], self._root_call)])

    def advance(self, text: str) -> int:
        """Read on, and say how many characters of `text` leave a match possible."""
        for index, code in enumerate(map(ord, text)):
            scanned = [item for chars, item in self._waiting if code in chars]
            if not scanned:
                return index
            self._close(scanned)
        return len(text)

    def accepts(self) -> bool:
        return self._root_is_complete

    def can_continue(self) -> bool:
        return bool(self._waiting)

    def may_read(self, wanted: Chars) -> bool:
        """Whether the rest of a match may hold a wanted character."""
        if any(chars.overlaps(wanted) for chars, _ in self._waiting):
            return True
        # The rest is made of what is left of each open rule, and of the rules that called those.
        items = [item for _, item in self._waiting]
        seen_calls: set[_RuleCall] = set()
        for _, call in items:
            if call not in seen_calls:
                seen_calls.add(call)
                items += call.callers
        return self._automaton.may_read(wanted, (state for state, _ in items), self._rule_starts)

    def _close(self, queue: list[_Item]) -> None:
        """Predict and complete until every item waits for a character. This runs for each character of the text."""
        automaton = self._automaton
        waiting: list[tuple[Chars, _Item]] = []
        new_calls: dict[str, _RuleCall] = {}
        seen_items: set[_Item] = set()
        seen_leaves: set[_Item] = set()
        for item in queue:
            if item in seen_items:
                continue
            seen_items.add(item)
            state, call = item
            if state not in self._leaves:
                self._leaves[state] = automaton.leaves([state])
            for leaf in self._leaves[state]:
                if (leaf, call) in seen_leaves:
                    continue
                seen_leaves.add((leaf, call))
                expr, after = automaton.exprs[leaf], automaton.after[leaf]
                if isinstance(expr, Chars):
                    waiting.append((expr, (after, call)))
                elif not isinstance(expr, Ref):  # The leaf is `DONE`, which completes the call.
                    queue += call.callers
                elif after == DONE:  # Predict a rule as a tail call.
                    queue.append((self._rule_starts[expr.name], call))
                else:  # Predict a rule. All its callers at this position share one call.
                    if expr.name not in new_calls:
                        new_calls[expr.name] = _RuleCall()
                        queue.append((self._rule_starts[expr.name], new_calls[expr.name]))
                    new_calls[expr.name].callers.append((after, call))
        self._waiting = waiting
        self._root_is_complete = (DONE, self._root_call) in seen_leaves
        self._work_left += _WORK_PER_CHARACTER - len(queue) - len(seen_leaves)
        if self._work_left < 0:
            raise too_ambiguous()
