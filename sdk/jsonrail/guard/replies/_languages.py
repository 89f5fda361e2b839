"""Replies that are text in a language: `Regex`, `Choice` and `Grammar`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Protocol

from jsonrail._types._errors import InvalidOutput
from jsonrail._types._events import Repair, TextAdded, ValueDone
from jsonrail._types._guard_options import Limits
from jsonrail._types._outputs import Choice, Grammar, Regex
from jsonrail.guard._faults import invalid, truncated
from jsonrail.guard._text import keep, shared_length
from jsonrail.guard.replies._loops import Loop
from jsonrail.guard.replies._reader import THINK_TAGS, Reader, tag_at
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import SlowPattern, abbreviate, compile_pattern, describe_choices, search_pattern

_RUN = re.compile(r"(\s+)|\S+")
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


class LanguageReader(Reader):
    """With repairs, reasoning before the text and whitespace around it are dropped unless the language takes them."""

    def __init__(self, language: Language, limits: Limits, *, repair: bool) -> None:
        super().__init__(limits, repair=repair)
        self._language = language
        self._matcher = language.matcher()
        self._parts: list[str] = []
        self._sent = 0
        self._started = not repair
        #: The text is whole, and only whitespace may follow.
        self._ended = False
        self._value: str | None = None

    def _step(self, text: str, final: bool) -> str | None:
        if not self._started and text:
            return self._lead(text, final)
        for run in _RUN.finditer(text):
            start, stop = run.span()
            if run[1] and not self._language.counts:
                self._take(text, start, min(stop, start + self._blanks.room(self._base + start)))
            else:
                self._take(text, start, stop)
            if run[1] and (self._ended or not self._language.counts):
                self._count_spaces(start, stop)
        self._wait(text, len(text))
        return None

    def _lead(self, text: str, final: bool) -> str | None:
        tag = tag_at(text, 0, THINK_TAGS, final=final)
        if tag is None:
            self._wait(text, 0)
            return None
        if tag and not self._language.takes(tag):
            self._think_end = THINK_TAGS[tag]
            self._repairs.append(Repair("think", self._base))
            return self._advance(text, len(tag))
        if text[0].isspace() and self._language.is_followed and not self._language.takes(text[0]):
            if not self._repairs:
                self._repairs.append(Repair("whitespace", self._base))
            self._count_spaces(0, 1)
            return self._advance(text, 1)
        self._started = True
        return text

    def _take(self, text: str, start: int, stop: int) -> None:
        hopeless = 0 if self._ended else self._matcher.feed(text[start:stop])
        good = stop if hopeless is None else start + hopeless
        self._parts.append(text[start:good])
        if good == stop or (self._ended and text[good].isspace()):
            return
        so_far = "".join(self._parts)
        if self._repair and text[good].isspace() and self._language.accepts(so_far):
            self._ended = True
            self._repairs.append(Repair("whitespace", self._base + good))
            return
        shown = abbreviate(so_far[-40:] + " " * self._ended + text[good], 80)
        message = f"The reply must {self._language.demand}, but it has {shown}."
        raise invalid(message, self._language.keyword, "", self._base + good)

    def _collect(self) -> None:
        if not self._language.is_choice and (text := "".join(self._parts[self._sent :])):
            del self._parts[self._sent :]
            keep(self._parts, text)
            self._sent = len(self._parts)
            self.events.append(TextAdded("", text))
            self.revision += 1

    def snapshot(self) -> Any:
        return self._value if self._language.is_choice else "".join(self._parts) or None

    def excuses(self, loop: Loop) -> bool:
        return not self.thinking and (self._language.counts or loop.is_base64)

    def settle(self) -> bool:
        text = "".join(self._parts)
        if self.thinking or not (self._ended or self._blanks.ran_away):
            return False
        if not self._ended and not self._language.accepts(text := text.rstrip()):
            return False
        self._value = text
        return True

    def result(self) -> str:
        text = self._value or "".join(self._parts)
        if not (self._value or self._ended or (self._language.is_followed and self._matcher.accepts())):
            text = self._trimmed(text)
        self._value = text
        self.events.append(ValueDone("", text))
        self.revision += self._language.is_choice
        return text

    def _trimmed(self, text: str) -> str:
        for shorter in dict.fromkeys((text, text.rstrip(), text.strip()) if self._repair else (text,)):
            if self._language.accepts(shorter):
                if shorter != text:
                    self._repairs.append(Repair("whitespace", self._base - len(text) + len(text.rstrip())))
                return shorter
        if self._language.is_followed:
            raise truncated(f"too soon: it must {self._language.demand}", self._base, "")
        raise invalid(f"The reply must {self._language.demand}.", self._language.keyword, "", self._base)
