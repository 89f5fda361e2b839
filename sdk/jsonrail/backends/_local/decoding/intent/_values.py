"""Gets the value that the model meant when the grammar would bend it into another one, or else fails.

For a date, a model writes `"5` and wants ` January`. The mask allows only digits, and would lead it to `"5010-01-05"`.
So when the grammar rejects the argmax token inside a value, the reply takes a detour:

1. The model finishes the value without a mask: `5 January 2026`.
2. That text is read as a date, a time, a number, an enum member or a code with other punctuation.
3. If the grammar accepts exactly one reading, that replaces the value, in the text and in the transcript:
   `"2026-01-05"`.
4. Otherwise the request fails with an `InvalidOutput`, or the value falls back to null or to the mask's pick.

Whatever replaces the model's own text is noted as a repair.

A finished value that looks like a bad copy of one in the prompt takes a detour too: see `_miscopies` and `SecondLook`.

A value that may still be replaced is held back from the caller. Free text is not, so that it streams. It can only fail,
as when `maxLength` would cut it off.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jsonrail._types._events import Repair
from jsonrail.backends._local.decoding._grammar import EXTENDS_NUMBER, GrammarState, OpenValue
from jsonrail.backends._local.decoding._json_cursor import LexerState
from jsonrail.backends._local.decoding._prompt import Prompt, Transcript
from jsonrail.backends._local.decoding._step import Pick
from jsonrail.backends._local.decoding.intent._complaints import not_allowed
from jsonrail.backends._local.decoding.intent._detours import (
    MAX_VALUE_LENGTH,
    SCALE_WORD,
    UNFINISHED_NUMBER,
    Detour,
    FreeNumber,
    FreeString,
    Progress,
    SecondLook,
)
from jsonrail.backends._local.decoding.intent._miscopies import PromptValues
from jsonrail.backends._local.decoding.intent._respelling import QuoteMeaning, Respeller, cut_at_quote

_NEEDS_ESCAPING = re.compile(rb"[\x00-\x1f\x7f\\]")
_START_OF_NUMBER = re.compile(rb" ?(?:-|-?[0-9]+)")


class Replaced(NamedTuple):
    """The text from the offset `start` on has been replaced, as a rule with the value that the model meant."""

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
        value = self._grammar.here.open_value
        if value and self._can_replace(self._watch_of(value)):
            return value.start
        return None

    def must_check(self) -> bool:
        """Whether a token that the grammar forces next could overrule the model in a value that it has begun."""
        value = self._grammar.here.open_value
        if value is None or self._grammar.chosen_length <= value.start:
            return False
        return value != self._watch.value or not self._watch.is_settled

    def begin_detour(self, pick: Pick) -> Progress | None:
        """Leave the grammar if this pick would change a value's meaning. Returns `None` if the pick can stand.

        Raises:
            InvalidOutput: The model was sure of text that the grammar rejects, in a value that cannot be replaced.
        """
        value = self._grammar.here.open_value or self._rejected_number(pick)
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
            InvalidOutput: The model's value has no reading that the grammar accepts, or several.
        """
        # Importing the readers of dates and numbers compiles their patterns, and most replies never need them.
        from jsonrail.backends._local.decoding.intent._judge import DetourJudge, Fallback

        detour, self.detour = self.detour, None
        assert detour
        value, departure = self._watch.value, self._departure
        written = value.content(self._grammar) if isinstance(detour, SecondLook) else detour.text
        judge = DetourJudge(
            self._grammar, value, self._prompt, self._prompt_values.source, was_sure=departure.pick.is_sure
        )
        verdict = judge.verdict(detour, progress)
        self._transcript.cut(departure.base)
        if verdict is not Fallback.GO_ON:
            self._watch.is_settled = True
            repair = Repair("respelled", value.start, written=_string_of(written))
            if isinstance(verdict, Fallback):
                repair = replace(repair, kind="overruled", doubt="")
            self._grammar.repairs.append(repair)
        match verdict:
            case Fallback.GO_ON | Fallback.MASK_FINISHES:
                self._transcript.extend(departure.tokens)
                return Resumed(departure.pick)
            case Fallback.MASK_STARTS_AGAIN:
                self._start_string_again()
                return Replaced(value.start, logprob=0.0)
            case Fallback.NULL:
                self._replace(b"null")
            case _:
                self._replace(verdict.encode())
        return Replaced(value.start, detour.logprob)

    def _watch_of(self, value: OpenValue) -> _Watch:
        if value != self._watch.value:
            self._watch = _Watch(value, is_free_text=value.is_string and self._grammar.takes_free_text())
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
        if pick.token == pick.argmax or cursor.state is not LexerState.JSON or not _START_OF_NUMBER.fullmatch(piece):
            return None
        space = b" " if piece.startswith(b" ") else b""
        if cursor.tail or not any(grammar.accepts(space + bytes([first])) for first in b"-0123456789"):
            return None
        return OpenValue(len(grammar.text), is_string=False)

    def _is_overruled(self, value: OpenValue, pick: Pick) -> bool:
        """Whether the grammar rejects what the model wants to add to the value, or its wish to end it."""
        if not pick.is_overruled:
            return False
        grammar, wanted = self._grammar, self._vocabulary.pieces[pick.argmax]
        if not value.is_string:
            content = value.content(grammar)
            goes_on = UNFINISHED_NUMBER.fullmatch(content + wanted)
            adds_word = content[-1:].isdigit() and SCALE_WORD.fullmatch(wanted)
            ends_too_early = content.removeprefix(b"-") and not grammar.number_may_end()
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
            or grammar.cursor.state is LexerState.ESCAPE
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
            if pick.is_sure:
                wanted = self._vocabulary.pieces[pick.argmax].partition(b'"')[0]
                raise not_allowed(self._grammar, watch.value, _string_of(content + wanted))
            return None
        self._note_departure(pick)
        kind = FreeString if watch.value.is_string else FreeNumber
        self.detour = kind(content, self._transcript, self._vocabulary)
        return self.detour.take(pick)

    def _begin_second_look(self, watch: _Watch, pick: Pick) -> Progress | None:
        watch.has_had_second_look = True
        content = watch.value.content(self._grammar).decode(errors="replace")
        sign = "-" if content.startswith("-") else ""
        original = self._prompt_values.original_of(content.removeprefix(sign))
        # There must be room for the detour, and for the value that may come of it.
        if original is None or self._transcript.room <= 2 * len(original.value.encode()) + len(
            original.agreed.encode()
        ):
            return None
        self._note_departure(pick)
        opening = self._departure.lead + f'"{sign}{original.agreed}'.encode()
        self._transcript.cut(self._departure.base)
        self._transcript.extend(self._vocabulary.encode(opening))
        self.detour = SecondLook(original._replace(value=sign + original.value), self._transcript, self._vocabulary)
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

    def _start_string_again(self) -> None:
        """Take back all but the string's opening quote, and keep the model from making the same false start."""
        value = self._watch.value
        false_start = value.content(self._grammar)
        self._grammar.cut_text(value.content_start)
        self._transcript.extend(self._vocabulary.encode(self._departure.lead + b'"'))
        self._grammar.ban(re.compile(rb"\A%s\Z" % re.escape(false_start)))

    def _replace(self, spelling: bytes) -> None:
        self._grammar.cut_text(self._watch.value.start)
        is_string = spelling.endswith(b'"')
        unclosed = spelling.removesuffix(b'"')
        self._grammar.write_text(unclosed)
        self._transcript.extend(self._vocabulary.encode(self._departure.lead + unclosed))
        if is_string:
            self._respeller.close_string(b'"')
        elif not self._grammar.done:
            self._grammar.ban(EXTENDS_NUMBER)


def _string_of(content: bytes) -> str:
    """The string that the content of a JSON string stands for."""
    text = content.decode(errors="replace")
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:  # The text ends inside an escape.
        return text
