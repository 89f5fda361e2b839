"""Gets the value that the model meant when the grammar would bend it into another one, or else fails.

For a date, a model writes `"5` and wants ` January`. The mask allows only digits, and would lead it to `"5010-01-05"`.
So when the grammar rejects the argmax token inside a value, the reply takes a detour:

1. The model finishes the value without a mask: `5 January 2026`.
2. That text is read as a date, a time, a number, an enum member or a code with other punctuation.
3. If the grammar accepts exactly one reading, that replaces the value, in the text and in the transcript:
   `"2026-01-05"`.
4. Otherwise the request fails with an `InvalidOutput`, provided that the model was sure. If it was not, the detour is
   rolled back and the mask's pick stands.

A finished value that looks like a bad copy of one in the prompt takes a detour too: see `_miscopies` and `SecondLook`.

A value that may still be replaced is held back from the caller. Free text is not, so that it streams. It can only fail,
as when `maxLength` would cut it off.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from jsonrail._types._errors import InvalidOutput
from jsonrail.backends.local.decoding._grammar import EXTENDS_NUMBER, GrammarState
from jsonrail.backends.local.decoding._json_cursor import Place
from jsonrail.backends.local.decoding._prompt import Prompt
from jsonrail.backends.local.decoding._step import Pick
from jsonrail.backends.local.decoding._transcript import Transcript
from jsonrail.backends.local.decoding.intent import _complaints
from jsonrail.backends.local.decoding.intent._detours import (
    MAX_VALUE_LENGTH,
    UNFINISHED_NUMBER,
    Detour,
    FreeNumber,
    FreeString,
    Progress,
    SecondLook,
)
from jsonrail.backends.local.decoding.intent._miscopies import PromptValues, first_group
from jsonrail.backends.local.decoding.intent._open_value import OpenValue, open_value
from jsonrail.backends.local.decoding.intent._quotes import QuoteMeaning
from jsonrail.backends.local.decoding.intent._respelling import Respeller, cut_at_quote

if TYPE_CHECKING:
    from jsonrail.backends.local.decoding.intent._readings import ValueReader

# A rejected argmax token with less than this probability is only a guess, and the mask's pick is as good.
_MIN_LOGPROB = math.log(0.1)
# The model is sure if its argmax token is this many times as likely as the mask's pick.
_SURE_LOG_RATIO = math.log(10)

_NEEDS_ESCAPING = re.compile(rb"[\x00-\x1f\x7f\\]")
_START_OF_NUMBER = re.compile(rb" ?(?:-|-?[0-9]+)")
# A word that may multiply the number before it. Most single letters, such as "m", are units instead.
_WORD = re.compile(rb" ?[A-Za-z]{4,}|[kKM]|bn")
# No format, and hardly any pattern, takes this character. A string that does is free text.
_FREE_TEXT_PROBE = b"~"


class Replaced(NamedTuple):
    """The text from the offset `start` on has been replaced with the value that the model meant."""

    start: int
    #: The log probability of what the model wrote on its detour.
    logprob: float


class Resumed(NamedTuple):
    """The detour has been rolled back, and the pick at which it began is to be taken after all."""

    pick: Pick


@dataclass
class _Watch:
    """What is known about one value of the reply."""

    value: OpenValue
    is_free_text: bool = False
    #: The value has been replaced or left to the mask, so it is not questioned again.
    is_settled: bool = False
    has_had_second_look: bool = False
    #: The lengths of the text at which the model has already written without the mask.
    freed_at: set[int] = field(default_factory=set)


class _Departure(NamedTuple):
    """Where a detour left the reply."""

    pick: Pick
    #: How many tokens of the transcript lie wholly before the value, and the tokens that followed them.
    base: int
    tokens: list[int]
    #: The text that those tokens write before the value.
    lead: bytes


class ValueKeeper:
    """Watches over the strings and numbers of one reply."""

    def __init__(self, prompt: Prompt, grammar: GrammarState, transcript: Transcript, respeller: Respeller) -> None:
        self.detour: Detour | None = None
        self._prompt = prompt
        self._grammar = grammar
        self._vocabulary = grammar.vocabulary
        self._transcript = transcript
        self._respeller = respeller
        self._prompt_values = PromptValues(prompt.all_messages)
        self._watch = _Watch(OpenValue(-1, is_string=False))
        self._departure = _Departure(Pick(0, 0), 0, [], b"")

    def held_from(self) -> int | None:
        """The offset from which the text may still be replaced. This is called whenever text has been written."""
        value = open_value(self._grammar)
        if value and self._can_replace(self._watch_of(value)):
            return value.start
        return None

    def must_check(self, piece: bytes) -> bool:
        """Whether a token that the grammar forces next could overrule the model in a value that it has begun."""
        value = open_value(self._grammar)
        if value is None or self._grammar.chosen_length <= value.content_start:
            return False
        if value == self._watch.value and self._watch.is_settled:
            return False
        closes_label = piece.startswith(b'"') and value.content(self._grammar) in self._grammar.compiled.labels
        return not (value.is_string and closes_label)

    def begin_detour(self, pick: Pick) -> Progress | None:
        """Leave the grammar if this pick would change a value's meaning. Returns `None` if the pick can stand.

        Raises:
            InvalidOutput: The model was sure of text that the grammar rejects, in a value that cannot be replaced.
        """
        value = open_value(self._grammar) or self._rejected_number(pick)
        if value is None:
            return None
        watch = self._watch_of(value)
        if watch.is_settled:
            return None
        if len(self._grammar.text) not in watch.freed_at and self._is_overruled(value, pick):
            return self._begin_free_writing(watch, pick)
        if not watch.has_had_second_look and self._ends(value, pick.token) and self._can_replace(watch):
            return self._begin_second_look(watch, pick)
        return None

    def end_detour(self, progress: Progress) -> Replaced | Resumed:
        """Replace the value with what the model meant, or go back to where the detour began.

        Raises:
            InvalidOutput: The model was sure of a value that has no reading that the grammar accepts, or several.
        """
        detour, self.detour = self.detour, None
        assert detour
        text = detour.text.decode(errors="replace")
        if isinstance(detour, SecondLook):
            spelling = self._judge_second_look(text) if progress is Progress.FINISHED else None
        elif isinstance(detour, FreeNumber):
            spelling = self._judge_number(text, detour.next_piece)
        else:
            spelling = self._judge_string(text, is_whole=progress is Progress.FINISHED)
        self._transcript.cut(self._departure.base)
        if spelling is None:
            self._transcript.extend(self._departure.tokens)
            return Resumed(self._departure.pick)
        self._replace(spelling.encode())
        return Replaced(self._watch.value.start, detour.logprob)

    # When to leave the grammar

    def _watch_of(self, value: OpenValue) -> _Watch:
        if value != self._watch.value:
            self._watch = _Watch(value, is_free_text=value.is_string and self._grammar.accepts(_FREE_TEXT_PROBE))
        return self._watch

    def _can_replace(self, watch: _Watch) -> bool:
        if watch.is_free_text or watch.is_settled:
            return False
        is_short = len(self._grammar.text) - watch.value.start <= MAX_VALUE_LENGTH
        return is_short and b"\\" not in watch.value.content(self._grammar)

    def _rejected_number(self, pick: Pick) -> OpenValue | None:
        """The number that the model wants to begin, if the grammar wants a number here but rejects that one."""
        grammar, cursor = self._grammar, self._grammar.cursor
        piece = self._vocabulary.pieces[pick.argmax]
        if pick.token == pick.argmax or cursor.place is not Place.JSON or not _START_OF_NUMBER.fullmatch(piece):
            return None
        space = b" " if piece.startswith(b" ") else b""
        if cursor.tail or not any(grammar.accepts(space + bytes([first])) for first in b"-0123456789"):
            return None
        return OpenValue(len(grammar.text), is_string=False)

    def _is_overruled(self, value: OpenValue, pick: Pick) -> bool:
        """Whether the grammar rejects what the model wants to add to the value, or its wish to end it."""
        if pick.token == pick.argmax or pick.argmax_logprob < _MIN_LOGPROB:
            return False
        grammar, wanted = self._grammar, self._vocabulary.pieces[pick.argmax]
        if not value.is_string:
            content = value.content(grammar)
            goes_on = UNFINISHED_NUMBER.fullmatch(content + wanted)
            ends_in_digit = content[-1:].isdigit()
            adds_word = ends_in_digit and _WORD.fullmatch(wanted)
            ends_too_early = ends_in_digit and not grammar.number_may_end()
            return bool(goes_on or adds_word or ends_too_early) and not grammar.accepts(wanted)
        quoted = cut_at_quote(grammar.cursor, wanted)
        if quoted:
            may_be_text = quoted.meaning is QuoteMeaning.TEXT or quoted.cursor.tail.endswith(b" ")
            if may_be_text and grammar.accepts(quoted.escaped):
                return False
            wanted = quoted.up_to_quote
        # An end token, a raw line break or a wrong escape breaks JSON's syntax, and says nothing about the value.
        breaks_syntax = (
            pick.argmax in self._vocabulary.special
            or grammar.cursor.place is Place.ESCAPE
            or _NEEDS_ESCAPING.search(wanted)
        )
        return not breaks_syntax and not grammar.accepts(wanted)

    def _ends(self, value: OpenValue, token: int) -> bool:
        piece = self._vocabulary.pieces[token]
        return piece.startswith(b'"') if value.is_string else not EXTENDS_NUMBER.match(piece)

    def _begin_free_writing(self, watch: _Watch, pick: Pick) -> Progress | None:
        watch.freed_at.add(len(self._grammar.text))
        content = watch.value.content(self._grammar)
        if not self._can_replace(watch):
            if _is_sure(pick):
                wanted = self._vocabulary.pieces[pick.argmax].partition(b'"')[0]
                raise self._not_allowed(_string_of(content + wanted))
            return None
        self._note_departure(pick)
        kind = FreeString if watch.value.is_string else FreeNumber
        self.detour = kind(content, self._transcript, self._vocabulary)
        return self.detour.take(pick)

    def _begin_second_look(self, watch: _Watch, pick: Pick) -> Progress | None:
        watch.has_had_second_look = True
        content = watch.value.content(self._grammar)
        digits = content.removeprefix(b"-")
        original = self._prompt_values.original_of(digits.decode(errors="replace"))
        # The detour must leave room for itself, and for the value that may replace it.
        if original is None or self._transcript.room <= 2 * len(original.encode()):
            return None
        self._note_departure(pick)
        sign = content.removesuffix(digits)
        opening = sign + first_group(original).encode()
        self._transcript.cut(self._departure.base)
        self._transcript.extend(self._vocabulary.encode(self._departure.lead + b'"' + opening))
        self.detour = SecondLook(opening, sign + original.encode(), self._transcript, self._vocabulary)
        return Progress.GOING_ON

    def _note_departure(self, pick: Pick) -> None:
        """Find the value's first token, and go back one more, which the tokenizer may want to merge with it."""
        tokens, vocabulary = self._transcript.tokens, self._vocabulary
        length = len(self._grammar.text) - self._watch.value.start
        base, text = len(tokens), b""
        while len(text) <= length and base > len(self._prompt.tokens) and tokens[base - 1] not in vocabulary.special:
            base -= 1
            text = vocabulary.pieces[tokens[base]] + text
        self._departure = _Departure(pick, base, tokens[base:], lead=text[: max(len(text) - length, 0)])

    # What to make of a detour. Each method returns the JSON that replaces the value, or `None` to resume.

    def _judge_string(self, text: str, *, is_whole: bool) -> str | None:
        is_first_token = not self._watch.value.content(self._grammar)
        with self._at_value_start() as reader:
            labels = self._grammar.accepted_labels()
            if not is_whole:
                readings = []
            elif labels:
                readings = reader.labels(text, labels)
            else:
                readings = reader.strings(text)
        if labels and is_first_token and len(readings) != 1 and not self._is_unlisted_fact(text, labels):
            # Choosing the best of the members is what an enum's mask is for.
            self._watch.is_settled = True
            return None
        return self._only_reading(readings, text, text)

    def _is_unlisted_fact(self, text: str, labels: list[str]) -> bool:
        """Whether the model copied `text` from the prompt although it had been shown the members, as with "GBP"."""
        was_shown = all(label.encode() in self._prompt.all_messages for label in labels)
        return was_shown and bool(text.strip()) and text.encode() in self._prompt.last_message

    def _judge_number(self, text: str, next_piece: bytes) -> str | None:
        from jsonrail._sources import read_numbers

        numbers = read_numbers(text)
        if _WORD.fullmatch(next_piece):
            # "1.5 million" may be meant as 1500000, or as 1.5 in a field that counts millions.
            with_word = text + next_piece.decode()
            scaled = read_numbers(with_word)
            if scaled and numbers and abs(scaled[0]) > max(map(abs, numbers)):
                return self._only_reading([text, f"{scaled[0]:f}"], with_word, with_word)
        content = self._watch.value.content(self._grammar).decode().removesuffix(",")
        if text.startswith(content + " ") and not numbers:
            text, numbers = content, read_numbers(content)  # The rest is other text, as in "2 12oz cans".
        if text == content and self._grammar.number_may_end():
            return None
        if self._grammar.cursor.containers.endswith(b"[") and "," in text and not self._is_copied_amount(text):
            return None  # This is a list without spaces, such as [100,200].
        with self._at_value_start() as reader:
            readings = reader.numbers(text)
        return self._only_reading(readings, text, numbers[0] if numbers else text)

    def _is_copied_amount(self, text: str) -> bool:
        amount = rb"(?<![\d,(\[])%s(?![\d\]]|,\d)" % re.escape(text.encode())
        is_list = re.search(r"\d,\d\d?,\d\d?(?!\d)", text)
        return not is_list and re.search(amount, self._prompt.all_messages) is not None

    def _judge_second_look(self, text: str) -> str | None:
        with self._at_value_start() as reader:
            readings = reader.strings(text) if self._watch.value.is_string else reader.numbers(text)
        return readings[0] if len(readings) == 1 else None

    def _only_reading(self, readings: list[str], text: str, value: str | Decimal) -> str | None:
        if len(readings) == 1:
            return readings[0]
        # A value with several readings has shown itself to be real, so the mask must not be left to garble it.
        if readings:
            raise _complaints.ambiguous(self._grammar.constraint, self._text_before_value(), text, readings)
        if _is_sure(self._departure.pick):
            raise self._not_allowed(value)
        return None

    def _not_allowed(self, value: str | Decimal) -> InvalidOutput:
        return _complaints.not_allowed(self._grammar.constraint, self._text_before_value(), value)

    def _text_before_value(self) -> bytes:
        return bytes(self._grammar.text[: self._watch.value.start])

    @contextmanager
    def _at_value_start(self) -> Iterator[ValueReader]:
        """Take the value out of the grammar for a while, so that the grammar can judge others in its place."""
        # Importing the readers compiles their patterns, and most replies never need them.
        from jsonrail.backends.local.decoding.intent._readings import ValueReader

        with self._grammar.cut_back_to(self._watch.value.start):
            yield ValueReader(self._grammar, self._prompt_values.source)

    def _replace(self, spelling: bytes) -> None:
        self._watch.is_settled = True
        self._grammar.cut_text(self._watch.value.start)
        is_string = spelling.endswith(b'"')
        unclosed = spelling.removesuffix(b'"')
        self._grammar.write_text(unclosed)
        self._transcript.extend(self._vocabulary.encode(self._departure.lead + unclosed))
        if is_string:
            self._respeller.close_string(b'"')
        elif not self._grammar.done:
            self._grammar.ban(EXTENDS_NUMBER)


def _is_sure(pick: Pick) -> bool:
    return pick.argmax_logprob - pick.logprob >= _SURE_LOG_RATIO


def _string_of(content: bytes) -> str:
    """The string that the content of a JSON string stands for."""
    text = content.decode(errors="replace")
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:  # The text ends inside an escape.
        return text
