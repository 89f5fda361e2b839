"""The set of texts that a `Regex`, `Choice` or `Grammar` allows, and matchers that follow a text through it."""

from __future__ import annotations

import re
import sys
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from typing import Protocol

from jsonrail._types._errors import InvalidOutput
from jsonrail._types._outputs import Choice, Grammar, Regex
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import BacktrackingRegex, Recogniser, SlowPattern, describe_choices, shared_length

#: The count of a repeat, such as `{64}`, `{8,64}` or Lark's `~8..64`, with its lower and upper end.
_COUNT = re.compile(r"[{~]\s*(\d{0,9})\s*(?:(?:,|\.\.)\s*(\d{1,9}))?")
#: An upper end past this is too far off to wait for.
_MAX_AWAITED_COUNT = 10_000


class Matcher(Protocol):
    """Follows one text as it arrives."""

    def feed(self, text: str) -> int | None:
        """Read on. Return the index of the first character that makes the text hopeless, if there is one."""

    def accepts(self) -> bool:
        """Whether the text so far is in the language."""

    def can_continue(self, *, ignoring_whitespace: bool = False) -> bool:
        """Whether a longer text that starts with the text so far is in the language. True if that cannot be known.

        With `ignoring_whitespace`, that text must add something other than whitespace.
        """


class _ChoiceMatcher:
    def __init__(self, sorted_options: list[str]) -> None:
        self._options = sorted_options
        self._text = ""

    def feed(self, text: str) -> int | None:
        viable = shared_length(self._options, self._text + text) - len(self._text)
        self._text += text[:viable]
        return viable if viable < len(text) else None

    def accepts(self) -> bool:
        return self._text in self._options

    def can_continue(self, *, ignoring_whitespace: bool = False) -> bool:
        # In sorted order, the options that extend the text come straight after it.
        for index in range(bisect_right(self._options, self._text), len(self._options)):
            option = self._options[index]
            if not option.startswith(self._text):
                break
            if not (ignoring_whitespace and option.removeprefix(self._text).isspace()):
                return True
        return False


class _BacktrackingMatcher:
    """Judges a text only as a whole, for a regex that no automaton can follow, such as one that looks around."""

    def __init__(self, regex: BacktrackingRegex, approximation: Recogniser | None) -> None:
        self._regex = regex
        self._parts: list[str] = []
        #: Takes all that the regex matches, and more. It is dropped once it can tell nothing about the text.
        self._approximation = approximation and approximation.fresh()

    def feed(self, text: str) -> None:
        self._parts.append(text)
        try:
            # A text that is hopeless as it stands may still match once the whitespace around it is removed.
            if self._approximation and self._approximation.feed(text) is not None:
                self._approximation = None
        except SchemaError:  # The text is too costly to follow.
            self._approximation = None

    def accepts(self) -> bool:
        return self._regex.fullmatch("".join(self._parts))

    def can_continue(self, *, ignoring_whitespace: bool = False) -> bool:
        if self._approximation is None:
            return True
        return self._approximation.can_continue(ignoring_whitespace=ignoring_whitespace)


def _max_repeats(source: str) -> int:
    """An upper bound for a regex or grammar. Its counts may be nested, so they are multiplied."""
    repeats = 1
    for lower, upper in _COUNT.findall(source):
        count = int(lower or 0)
        if upper and int(upper) <= _MAX_AWAITED_COUNT:
            count = int(upper)
        repeats = min(repeats * max(count, 1), sys.maxsize)
    return repeats


class Language:
    """A compiled `Regex`, `Choice` or `Grammar`. Raises `SchemaError` if the output is malformed."""

    def __init__(self, output: Regex | Choice | Grammar) -> None:
        self._output = output
        self.is_choice = isinstance(output, Choice)
        #: Makes a matcher for one text.
        self.matcher: Callable[[], Matcher]
        #: Whether a matcher notices the first hopeless character. If not, its `accepts` goes over the whole text.
        self.is_followed = True
        #: How often the output's own counts may ask for something in a row, so that this is no sign of a loop.
        self.max_repeats: int
        #: The `keyword` of an `InvalidOutput`, and the words that complete "The reply must".
        self.keyword: str
        self.demand: str
        if isinstance(output, Choice):
            self.matcher = partial(_ChoiceMatcher, sorted(output.options))
            self.keyword, self.demand = "enum", f"be {describe_choices(output.options)}"
            self.max_repeats = max(map(len, output.options))
        elif isinstance(output, Grammar):
            self.matcher = Recogniser(output.text, output.syntax).fresh
            self.keyword, self.demand = "grammar", "follow the grammar"
            self.max_repeats = _max_repeats(output.text)
        else:
            self._compile_regex(output.pattern)
            self.keyword, self.demand = "pattern", f"match the regular expression {output.pattern}"
            self.max_repeats = _max_repeats(output.pattern)

    def _compile_regex(self, pattern: str) -> None:
        try:
            self.matcher = Recogniser(pattern, "regex").fresh
        except SchemaError:
            self.matcher = partial(_BacktrackingMatcher, BacktrackingRegex(pattern), _approximation(pattern))
            self.is_followed = False

    def takes(self, text: str) -> bool:
        """Whether a text of the language can start with `text`.

        For a regex that cannot be followed, that is known only if the regex spells `text` out.
        """
        if self.is_followed:
            return self.matcher().feed(text) is None
        assert isinstance(self._output, Regex)
        pattern = self._output.pattern
        if text not in pattern.replace("\\", ""):
            return False
        approximation = _approximation(pattern)
        return approximation is not None and approximation.feed(text) is None

    def accepts(self, text: str) -> bool:
        """Whether a whole text is in the language. Raises `InvalidOutput` if a regex takes too long on it."""
        matcher = self.matcher()
        try:
            return matcher.feed(text) is None and matcher.accepts()
        except SlowPattern as error:
            raise InvalidOutput(error.message, hint=error.hint, keyword="pattern", pointer="") from error


def _approximation(pattern: str) -> Recogniser | None:
    """A recogniser for the regex without its lookarounds and backreferences, unless even that is too large."""
    try:
        return Recogniser(pattern, "regex", approximate=True)
    except SchemaError:
        return None
