"""Reading a reply that is text in a language: a `Regex`, a `Choice` or a `Grammar`.

The language's matcher follows the text, and the reply fails at the first character that it rejects. With repairs,
reasoning before the text and whitespace around it are dropped, unless the language takes them as text:

    BEFORE_TEXT ── anything else ──> IN_TEXT ── whitespace that the language rejects, after a whole text ──> AFTER_TEXT

Whitespace that the language takes is part of the answer, so a long run of it is never where the answer ends. The
exception is a language that allows nothing else from there on, such as a grammar that ends in optional whitespace.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Any

from jsonrail._guard._errors import invalid, runaway, truncated
from jsonrail._guard._text import WhitespaceRun, append_piece
from jsonrail._guard.replies._loops import Loop
from jsonrail._guard.replies._reader import GO_ON, WAIT, AnswerReader, StepOutcome
from jsonrail._guard.replies._reasoning import REASONING_MARKS
from jsonrail._outputs._language import Language
from jsonrail._types._events import Repair, TextAdded, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema._for_sdk import abbreviate

_TOKEN = re.compile(r"\s|\S+")


class _State(Enum):
    BEFORE_TEXT = auto()
    IN_TEXT = auto()
    AFTER_TEXT = auto()


class LanguageReader(AnswerReader):
    """Reads a reply whose answer is one text of the language."""

    def __init__(self, language: Language, options: GuardOptions) -> None:
        super().__init__(options)
        self._language = language
        #: Whether a run of whitespace in the text has its own limit. A long count may ask for one that is longer.
        self._counts_whitespace = language.max_repeats < options.limits.repetition
        self._matcher = language.matcher()
        self._state = _State.BEFORE_TEXT if options.repair else _State.IN_TEXT
        self._whitespace_in_text = WhitespaceRun.in_text(options.limits)
        #: The offset in the reply at which the text starts.
        self._text_start = 0
        #: The pieces of the text, and how many of them events have announced.
        self._parts: list[str] = []
        self._announced = 0
        #: The answer, once it is known.
        self._value: str | None = None

    @property
    def complete(self) -> bool:
        if self._state is _State.IN_TEXT:
            return not self._matcher.can_continue() and self._is_accepted()
        return self._state is _State.AFTER_TEXT

    def _is_accepted(self) -> bool:
        """Whether the text so far is in the language."""
        if self._language.is_followed:
            return self._matcher.accepts()
        return self._language.accepts("".join(self._parts))

    def _only_whitespace_can_follow(self) -> bool:
        return not self._matcher.can_continue(ignoring_whitespace=True) and self._is_accepted()

    def _step(self, final: bool) -> StepOutcome:
        if self._index == len(self._text):
            return WAIT
        if self._state is _State.BEFORE_TEXT:
            return self._read_before_text(final)
        for token in _TOKEN.findall(self._text, self._index):
            if self._state is _State.AFTER_TEXT:
                self._read_after_text(token)
            else:
                self._read_text(token)
        return WAIT

    def _read_before_text(self, final: bool) -> StepOutcome:
        if not final and self._may_become_mark(REASONING_MARKS):
            return WAIT
        mark, char = self._mark_ahead(REASONING_MARKS), self._ahead(1)
        if mark and (self._options.always_skip_reasoning or not self._language.takes(mark)):
            self._repairs.append(Repair("think", self._offset))
            self._reasoning_ends = REASONING_MARKS[mark]
            self._advance(len(mark))
        elif char.isspace() and self._language.is_followed and not self._language.takes(char):
            if not self._repairs:
                self._repairs.append(Repair("whitespace", self._offset))
            self._advance_over_whitespace(1)
        else:
            self._state = _State.IN_TEXT
            self._text_start = self._offset
        return GO_ON

    def _read_text(self, token: str) -> None:
        """Read a word, or one character of whitespace."""
        if token.isspace() and self._counts_whitespace:
            self._count_whitespace_in_text()
        rejected = self._matcher.feed(token)
        taken = token[:rejected]
        self._parts.append(taken)
        self._advance(len(taken))
        if rejected is None:
            return
        if not (self._repair and token.isspace() and self._language.accepts("".join(self._parts))):
            raise self._rejection(token[rejected])
        self._state = _State.AFTER_TEXT
        self._repairs.append(Repair("whitespace", self._offset))
        self._read_after_text(token)

    def _count_whitespace_in_text(self) -> None:
        run_length = self._offset - self._whitespace_in_text.start_before(self._offset)
        limit = self._options.limits.whitespace
        if run_length == limit and self._only_whitespace_can_follow():
            raise runaway("whitespace", limit, self._offset)
        self._whitespace_in_text.add(self._offset, self._offset + 1)

    def _read_after_text(self, token: str) -> None:
        if not token.isspace():
            raise self._rejection(" " + token[0])
        self._advance_over_whitespace(len(token))

    def _rejection(self, rejected: str) -> Exception:
        shown = abbreviate("".join(self._parts)[-40:] + rejected, 80)
        message = f"The reply must {self._language.demand}, but it has {shown}."
        return invalid(message, self._language.keyword, "", self._offset)

    def _collect(self) -> None:
        if self._language.is_choice:
            return  # A choice appears only when it is whole.
        new_text = "".join(self._parts[self._announced :])
        if new_text:
            del self._parts[self._announced :]
            append_piece(self._parts, new_text)
            self._announced = len(self._parts)
            self.events.append(TextAdded("", new_text))
            self.revision += 1

    def snapshot(self) -> Any:
        if self._language.is_choice:
            return self._value
        return "".join(self._parts) or None

    def positions(self) -> dict[str, tuple[int, int]]:
        if self._value is None:
            return {}
        start = self._text_start + "".join(self._parts).index(self._value)
        return {"": (start, start + len(self._value))}

    def allows_loop(self, loop: Loop) -> bool:
        if self.thinking:
            return self._repetition.allows_in_prose(loop)
        if loop.unit.isspace() and (self._counts_whitespace or self._state is not _State.IN_TEXT):
            return True
        return self._repetition.allows_in_language(loop, self._language.max_repeats)

    def settle(self) -> bool:
        if self._state is _State.AFTER_TEXT:
            return True
        if self._state is _State.BEFORE_TEXT or not self._only_whitespace_can_follow():
            return False
        text = "".join(self._parts)
        if not text[-1:].isspace() or not self._language.accepts(text.rstrip()):
            return False
        self._value = text.rstrip()
        self._report_trimming(text)
        return True

    def result(self) -> str:
        if self._value is None:
            text = "".join(self._parts)
            is_whole = self._state is _State.AFTER_TEXT or self._is_accepted()
            self._value = text if is_whole else self._trimmed(text)
        self.events.append(ValueDone("", self._value))
        if self._language.is_choice:
            self.revision += 1
        return self._value

    def _trimmed(self, text: str) -> str:
        """Judge a text that is not in the language once more, without the whitespace around it."""
        if self._repair:
            for trimmed in dict.fromkeys((text.rstrip(), text.strip())):
                if trimmed != text and self._language.accepts(trimmed):
                    self._report_trimming(text)
                    return trimmed
        if self._language.is_followed:
            raise truncated(f"too soon: it must {self._language.demand}", self._offset, "")
        raise invalid(f"The reply must {self._language.demand}.", self._language.keyword, "", self._offset)

    def _report_trimming(self, text: str) -> None:
        trailing = len(text) - len(text.rstrip())
        self._repairs.append(Repair("whitespace", self._offset - trailing))
