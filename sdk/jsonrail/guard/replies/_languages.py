"""Replies that are text in a language: `Regex`, `Choice` and `Grammar`."""

from __future__ import annotations

import re
from typing import Any

from jsonrail._compiling._language import Language
from jsonrail._types._events import Repair, TextAdded, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail.guard._faults import invalid, truncated
from jsonrail.guard._text import keep
from jsonrail.guard.replies._loops import Loop
from jsonrail.guard.replies._reader import THINK_TAGS, Reader, tag_at
from jsonrail_schema._for_sdk import abbreviate

_RUN = re.compile(r"(\s+)|\S+")


class LanguageReader(Reader):
    """With repairs, reasoning before the text and whitespace around it are dropped unless the language takes them."""

    def __init__(self, language: Language, options: GuardOptions) -> None:
        super().__init__(options)
        self._language = language
        self._matcher = language.matcher()
        self._parts: list[str] = []
        self._sent = 0
        self._started = not options.repair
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
