"""Decides what comes of a detour: the JSON that replaces the value, a return to the mask, or an error."""

from __future__ import annotations

import re
from decimal import Decimal
from enum import Enum, auto
from itertools import accumulate

from jsonrail._sources import Source, read_numbers
from jsonrail.backends._local.decoding._grammar import GrammarState, OpenValue
from jsonrail.backends._local.decoding._prompt import Prompt
from jsonrail.backends._local.decoding.intent._complaints import ambiguous, not_allowed
from jsonrail.backends._local.decoding.intent._detours import (
    SCALE_WORD,
    Detour,
    FreeNumber,
    Progress,
    SecondLook,
)
from jsonrail.backends._local.decoding.intent._readings import ValueReader

_LIST_OF_SMALL_NUMBERS = re.compile(r"\d,\d\d?,\d\d?(?!\d)")
# What follows a member in "Oslo, Norway" is a remark on it. In "USDT" or "C++" it makes another word.
_REMARK = re.compile(r"[,.;:!]? ")


class Fallback(Enum):
    """What happens after a detour that has found no other spelling of the value."""

    #: The mask's pick changes no meaning after all.
    GO_ON = auto()
    #: In the other cases, the value becomes one that the model did not write.
    NULL = auto()
    MASK_FINISHES = auto()
    #: What has been written of the value is taken back first.
    MASK_STARTS_AGAIN = auto()


class DetourJudge:
    """Judges one detour, for the value at the end of the grammar's text. `source` is the prompt's text."""

    def __init__(
        self, grammar: GrammarState, value: OpenValue, prompt: Prompt, source: Source, *, was_sure: bool
    ) -> None:
        self._grammar = grammar
        self._value = value
        self._prompt = prompt
        self._was_sure = was_sure
        self._has_begun = grammar.chosen_length > value.content_start
        self._reader = ValueReader(grammar, source)
        self._written = value.content(grammar).decode(errors="replace")

    def verdict(self, detour: Detour, progress: Progress) -> str | Fallback:
        """Return the JSON of the value that the model meant, if that is to replace what has been written.

        Raises:
            InvalidOutput: The value has several readings, or has none and the model had begun it or was sure of it.
        """
        text = detour.text.decode(errors="replace")
        if isinstance(detour, FreeNumber):
            return self._number(text, detour.next_piece)
        if progress is Progress.GIVEN_UP:
            return Fallback.GO_ON if isinstance(detour, SecondLook) else self._string(text, is_whole=False)
        if isinstance(detour, SecondLook):
            return self._second_look(detour.original.value)
        return self._string(text, is_whole=True)

    def _string(self, text: str, *, is_whole: bool) -> str | Fallback:
        readings: list[str] = []
        with self._grammar.cut_back_to(self._value.start):
            labels = self._grammar.accepted_labels()
            if is_whole:
                readings = self._reader.labels(text, labels) if labels else self._reader.strings(text)
            is_nullable = self._grammar.accepts(b"null")
        if labels and not readings:
            if self._written in labels and _REMARK.match(text, len(self._written)):
                return Fallback.MASK_FINISHES
            if is_nullable:
                return Fallback.NULL
            if not (is_whole and (self._has_begun_a_member(labels) or self._is_unlisted_fact(text, labels))):
                # Choosing the best of the members is what an enum's mask is for.
                return Fallback.MASK_STARTS_AGAIN if self._written else Fallback.MASK_FINISHES
        return self._only_reading(readings, text, text)

    def _has_begun_a_member(self, labels: list[str]) -> bool:
        """Whether the model has written the tokens with which it would begin a member, such as `New` for "New York".

        The mask also allows `p` for "premium", but a model that writes that token is on its way to another word.
        """
        vocabulary, written = self._grammar.vocabulary, self._value.content(self._grammar)
        for label in labels:
            pieces = [vocabulary.pieces[token] for token in vocabulary.encode(label.encode())]
            if written in accumulate(pieces):
                return True
        return False

    def _is_unlisted_fact(self, text: str, labels: list[str]) -> bool:
        """Whether the model copied `text` from the prompt although it had been shown the members, as with "GBP"."""
        was_shown = all(label.encode() in self._prompt.all_messages for label in labels)
        return was_shown and bool(text.strip()) and text.encode() in self._prompt.last_message

    def _number(self, text: str, next_piece: bytes) -> str | Fallback:
        numbers = read_numbers(text)
        if numbers and SCALE_WORD.fullmatch(next_piece):
            # "1.5 million" may be meant as 1500000, or as 1.5 in a field that counts millions.
            with_word = text + next_piece.decode()
            scaled = read_numbers(with_word)
            if scaled and abs(scaled[0]) > max(map(abs, numbers)):
                return self._only_reading([text, f"{scaled[0]:f}"], with_word, with_word)

        written = self._written.removesuffix(",")
        if text.startswith(written + " ") and not numbers:
            text, numbers = written, read_numbers(written)  # The rest is other text, as in "2 12oz cans".
        if text == written and self._grammar.number_may_end():
            return Fallback.GO_ON
        if self._grammar.cursor.containers.endswith(b"[") and "," in text and not self._is_copied_amount(text):
            return Fallback.GO_ON  # This is a list without spaces, such as [100,200].
        with self._grammar.cut_back_to(self._value.start):
            readings = self._reader.numbers(text)
        return self._only_reading(readings, text, numbers[0] if numbers else text)

    def _is_copied_amount(self, text: str) -> bool:
        """Whether `text` stands in the prompt as one number, and not as a list or as a pair in brackets."""
        by_itself = rb"(?<![\d,(\[])%s(?![\d\]]|,\d)" % re.escape(text.encode())
        return not _LIST_OF_SMALL_NUMBERS.search(text) and re.search(by_itself, self._prompt.all_messages) is not None

    def _second_look(self, text: str) -> str | Fallback:
        with self._grammar.cut_back_to(self._value.start):
            readings = self._reader.strings(text) if self._value.is_string else self._reader.numbers(text)
        return readings[0] if len(readings) == 1 else Fallback.GO_ON

    def _only_reading(self, readings: list[str], text: str, value: str | Decimal) -> str | Fallback:
        if len(readings) == 1:
            return readings[0]
        # A text with several readings is a real value, so the mask must not garble it even if the model was unsure.
        if readings:
            raise ambiguous(self._grammar, self._value, text, readings)
        # The mask could only cut or pad what the model has begun, which makes 36 of 365.
        if self._was_sure or self._has_begun:
            raise not_allowed(self._grammar, self._value, value)
        return Fallback.MASK_FINISHES
