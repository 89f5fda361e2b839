"""Follow a text as it arrives, and notice the first character after which it cannot match."""

from __future__ import annotations

from copy import copy
from functools import lru_cache
from typing import Literal

from jsonrail_schema._grammars._conversions import read_grammar
from jsonrail_schema._grammars.automata._dfa import Dfa, DfaMatcher
from jsonrail_schema._grammars.automata._earley import EarleyMatcher
from jsonrail_schema._grammars.expressions._expr import ROOT, Rules
from jsonrail_schema._grammars.expressions._rules import inlined, references
from jsonrail_schema._grammars.expressions._unicode import WHITESPACE
from jsonrail_schema._grammars.regex_syntax._parser import exact_regex, parse_regex
from jsonrail_schema._grammars.regex_syntax._semantics import LARK, PYTHON, WIDEST

_MAX_INLINED = 5000
#: A `pattern` gets this share of the usual work. Giving up on one only puts its verdict off until the string ends.
_PATTERN_WORK_SHARE = 0.05
_NOT_WHITESPACE = ~WHITESPACE


class Recogniser:
    """Matches one text against a Lark grammar, a GBNF grammar or a Python regex.

    With `search`, the regex is a JSON Schema `pattern`, which may match anywhere. Where regex engines disagree it is
    then read in the widest way, so a hopeless text is hopeless for all of them.

    A regex with a construct that no automaton can follow raises `SchemaError`. With `approximate` that construct is
    left out instead, so the recogniser takes all that the regex matches, and more.
    """

    def __init__(
        self, text: str, syntax: Literal["lark", "gbnf", "regex"], *, search: bool = False, approximate: bool = False
    ) -> None:
        self._compiled = _compile(text, syntax, search, approximate)
        self._work_share = _PATTERN_WORK_SHARE if search else 1
        self._restart()

    def _restart(self) -> None:
        self._matcher: DfaMatcher | EarleyMatcher
        if isinstance(self._compiled, Dfa):
            self._matcher = DfaMatcher(self._compiled, self._work_share)
        else:
            self._matcher = EarleyMatcher(self._compiled)
        self._hopeless = False

    def fresh(self) -> Recogniser:
        """A recogniser for another text."""
        other = copy(self)
        other._restart()
        return other

    def feed(self, text: str) -> int | None:
        """Read on. Returns the offset in `text` of the first hopeless character, or None. After one, all are."""
        if self._hopeless:
            return 0
        viable = self._matcher.advance(text)
        if viable == len(text):
            return None
        self._hopeless = True
        return viable

    def accepts(self) -> bool:
        """Whether the text so far is a whole match."""
        return not self._hopeless and self._matcher.accepts()

    def can_continue(self, *, ignoring_whitespace: bool = False) -> bool:
        """Whether some longer text that starts with the text so far is a match.

        With `ignoring_whitespace`, that text must add something other than whitespace. The answer then takes a search,
        and is True if the search would be long.
        """
        if self._hopeless:
            return False
        if ignoring_whitespace:
            return self._matcher.may_read(_NOT_WHITESPACE)
        return self._matcher.can_continue()


@lru_cache(maxsize=128)
def _compile(text: str, syntax: str, search: bool, approximate: bool) -> Dfa | Rules:
    """A DFA for a regex, and also for a grammar whose rules can all be written into the root. Otherwise the rules."""
    if syntax == "regex":
        semantics = WIDEST if search else PYTHON
        if approximate:
            return Dfa(parse_regex(text, semantics, search=search).expr)
        return Dfa(exact_regex(text, semantics, search=search))
    rules = inlined(read_grammar(text, syntax, LARK), _MAX_INLINED)
    return rules if references(rules[ROOT]) else Dfa(rules[ROOT])
