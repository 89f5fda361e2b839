"""The set of texts that a `Regex`, `Choice` or `Grammar` allows, and matchers that follow a text through it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Protocol

from jsonrail._compiling._words import shared_length
from jsonrail._types._errors import InvalidOutput
from jsonrail._types._outputs import Choice, Grammar, Regex
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import SlowPattern, compile_pattern, describe_choices, search_pattern

_LONG_COUNT = re.compile(r"[{~]\s*\d{2}")


class Matcher(Protocol):
    def feed(self, text: str) -> int | None:
        """The index of the first character that makes the text hopeless, if there is one."""

    def accepts(self) -> bool: ...


class _Options:
    def __init__(self, words: list[str]) -> None:
        self._words, self._text = words, ""

    def feed(self, text: str) -> int | None:
        good = shared_length(self._words, self._text + text) - len(self._text)
        self._text += text[:good]
        return good if good < len(text) else None

    def accepts(self) -> bool:
        return self._text in self._words


class _AtTheEnd:
    """For a regex that no automaton can follow, such as one that looks around."""

    def __init__(self, pattern: str) -> None:
        self._pattern, self._parts = pattern, [""]

    def feed(self, text: str) -> None:
        self._parts.append(text)

    def accepts(self) -> bool:
        return search_pattern(self._pattern, "".join(self._parts))


class Language:
    """A compiled output. Raises `SchemaError`."""

    def __init__(self, output: Regex | Choice | Grammar) -> None:
        from jsonrail_schema._for_sdk import Recogniser

        self.matcher: Callable[[], Matcher]
        self.is_choice = isinstance(output, Choice)
        self.is_followed = True
        #: It spells out a long repetition, so loops are left for it to bound.
        self.counts = True
        if isinstance(output, Choice):
            words = sorted(output.options)
            self.matcher = lambda: _Options(words)
            self.keyword, self.demand = "enum", f"be {describe_choices(output.options)}"
        elif isinstance(output, Grammar):
            self.matcher = Recogniser(output.text, output.syntax).fresh
            self.keyword, self.demand = "grammar", "follow the grammar"
            self.counts = bool(_LONG_COUNT.search(output.text))
        else:
            try:
                self.matcher = Recogniser(output.pattern, "regex").fresh
            except SchemaError:
                compile_pattern(output.pattern)
                self.matcher, self.is_followed = lambda: _AtTheEnd(rf"\A(?:{output.pattern})\Z"), False
            self.keyword, self.demand = "pattern", f"match the regular expression {output.pattern}"
            self.counts = bool(_LONG_COUNT.search(output.pattern))

    def takes(self, text: str) -> bool:
        return self.is_followed and self.matcher().feed(text) is None

    def accepts(self, text: str) -> bool:
        matcher = self.matcher()
        try:
            return matcher.feed(text) is None and matcher.accepts()
        except SlowPattern as error:
            raise InvalidOutput(error.message, hint=error.hint, keyword="pattern", pointer="") from error
