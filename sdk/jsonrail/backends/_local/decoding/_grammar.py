"""One reply's text and its state in the grammar: the logit mask, the jump-forward tokens, and rollback."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jsonrail._types._events import Repair
from jsonrail._types._outputs import Tagged
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema
from jsonrail.backends._local.decoding._compile import CompiledGrammar, refusal
from jsonrail.backends._local.decoding._json_cursor import JsonCursor, LexerState
from jsonrail.backends._local.decoding._vocabulary import mask_size

# A fraction such as a third has no end. A float holds 17 of its digits, so ending it after this many changes no value.
_LONG_FRACTION = re.compile(rb"-?(?=[0-9]*\.)[0.]*[1-9](?:\.?[0-9]){23,}")
#: Finds the tokens that would go on with a JSON number.
EXTENDS_NUMBER = re.compile(rb"\A[0-9.eE]")
_STARTS_WITH_DIGIT = re.compile(rb"\A[0-9]")
# A comma after a number does not end it for certain, since the model may be writing 1,234.
_NUMBER_AT_END = re.compile(rb"-?[0-9][0-9.eE+\-]*,?\Z|-\Z")
_LONGEST_NUMBER = 64
_TOOL_NAME = re.compile(rb"[\w.:/-]*")


class OpenValue(NamedTuple):
    """The string or number that a reply is in the middle of."""

    #: The offset in the reply's text of the value's first byte, which for a string is its opening quote.
    start: int
    is_string: bool

    @property
    def content_start(self) -> int:
        return self.start + 1 if self.is_string else self.start

    def content(self, grammar: GrammarState) -> bytes:
        """What has been written of the value, without a quote."""
        return bytes(grammar.text[self.content_start :])


class Savepoint(NamedTuple):
    """A state that a `GrammarState` can roll back to."""

    #: How many tokens the matcher had consumed.
    consumed: int
    text_length: int
    chosen_length: int
    cursor: JsonCursor


class _NarrowedMask(NamedTuple):
    """A mask with some tokens banned. It holds only while the text has this length."""

    text_length: int
    mask: bytes


class GrammarState:
    """Wraps an llguidance matcher, and keeps the text that the matcher has accepted."""

    def __init__(self, compiled: CompiledGrammar, constraint: Constraint | None, before_name: str = "") -> None:
        """`before_name` is the text before a tool's name, if the model decides whether and which tool to call."""
        self.compiled = compiled
        self.constraint = constraint
        self.vocabulary = compiled.vocabulary
        self.text = bytearray()
        #: The length of the text up to the end of the last token that the grammar did not force.
        self.chosen_length = 0
        self.cursor = _first_cursor(constraint)
        #: Where the text is not what the model wrote. Their offsets count bytes, and they have no pointers yet.
        self.repairs: list[Repair] = []
        self._matcher = compiled.matcher.deep_copy()
        self._before_name = before_name.encode()
        self._consumed = 0
        #: The state before each write.
        self._history: list[Savepoint] = []
        self._narrowed: _NarrowedMask | None = None

    @property
    def done(self) -> bool:
        """Whether the text is whole, so that nothing can follow it."""
        return self._matcher.is_stopped()

    def mask(self) -> bytes:
        """The logit mask for the next token."""
        if self._narrowed and self._narrowed.text_length == len(self.text):
            return self._narrowed.mask
        # llguidance pads its masks, by a whole word where the width is a multiple of 32.
        mask = self._matcher.compute_bitmask()[: mask_size(self.vocabulary.width)]
        self._raise_if_failed()
        if self.cursor.after_digit and _LONG_FRACTION.fullmatch(self.cursor.tail):
            return self._without(mask, _STARTS_WITH_DIGIT)
        return mask

    def ban(self, pattern: re.Pattern[bytes]) -> bool:
        """Take the tokens that match `pattern` out of the next mask. Returns whether that changed the mask."""
        mask = self.mask()
        self._narrowed = _NarrowedMask(len(self.text), self._without(mask, pattern))
        return self._narrowed.mask != mask

    def forced_tokens(self) -> list[int]:
        """The tokens that must come next. llguidance leaves out a last one that could merge with what follows."""
        return [] if self.done else self._matcher.compute_ff_tokens()

    def accepts(self, data: bytes) -> bool:
        """Whether `data` may come next, however it is cut into tokens."""
        return self.accepted_length(data) == len(data)

    def accepted_length(self, data: bytes) -> int:
        """How many of the first bytes of `data` may come next."""
        return self._matcher.validate_tokens(self.vocabulary.byte_tokens(data))

    def accepts_number(self, number: bytes) -> bool:
        """Whether `number` may come next as a whole JSON number, and not only as the start of one."""
        if not self.accepts(number):
            return False
        before = self.savepoint()
        self.write_text(number)
        may_end = self.number_may_end()
        self.roll_back(before)
        return may_end

    def number_may_end(self) -> bool:
        """Whether the mask allows a token that does not go on with a number."""
        if self.done:
            return True
        return bool(int.from_bytes(self.mask()) & ~int.from_bytes(self.vocabulary.matching(EXTENDS_NUMBER)))

    def open_value(self) -> OpenValue | None:
        """The value at the end of the text. Keys, `true`, `false` and `null` do not count."""
        cursor, length = self.cursor, len(self.text)
        if cursor.in_string:
            return None if cursor.at_key else OpenValue(length - cursor.string_length - 1, is_string=True)
        if cursor.state is LexerState.JSON and (cursor.tail or self.text.endswith(b",")):
            number = _NUMBER_AT_END.search(bytes(self.text[-_LONGEST_NUMBER:]))
            if number:
                # The tail is the better witness, since the text before a tagged value may end in digits too.
                return OpenValue(length - len(cursor.tail or number.group()), is_string=False)
        return None

    def open_tool_name(self, more: bytes = b"") -> bytes | None:
        """What has been written of a tool's name, if the text ends in one once `more` is added."""
        if not self._before_name or self.cursor.in_json:
            return None
        _, found, name = (self.cursor.tail + more).rpartition(self._before_name)
        return name if found and _TOOL_NAME.fullmatch(name) else None

    def takes_free_text(self) -> bool:
        """Whether the open string has no format, pattern or enum. Hardly any of those takes this character."""
        return self.accepts(b"~")

    def accepted_labels(self) -> list[str]:
        """The strings of the schema's enums and consts that may come next."""
        quoted = [b'"%s"' % label for label in self.compiled.labels]
        return [json.loads(label) for label in quoted if self.accepts(label)]

    def write_token(self, token: int, *, is_forced: bool = False) -> None:
        """Write a token that the mask allows."""
        self._consume([token], self.vocabulary.pieces[token])
        if not is_forced:
            self.chosen_length = len(self.text)

    def write_text(self, data: bytes) -> None:
        """Write text that the grammar accepts."""
        if data:
            self._consume(self.vocabulary.encode(data), data)
            self.chosen_length = len(self.text)

    def savepoint(self) -> Savepoint:
        return Savepoint(self._consumed, len(self.text), self.chosen_length, self.cursor)

    def roll_back(self, savepoint: Savepoint) -> None:
        if self._consumed > savepoint.consumed:
            self._matcher.rollback(self._consumed - savepoint.consumed)
            self._raise_if_failed()
        self._consumed = savepoint.consumed
        self.cursor = savepoint.cursor
        self.chosen_length = savepoint.chosen_length
        del self.text[savepoint.text_length :]
        while self._history and self._history[-1].consumed >= savepoint.consumed:
            self._history.pop()

    def cut_text(self, length: int) -> None:
        """Take back all but the first `length` bytes of the text, even if that falls inside a token."""
        if length < len(self.text):
            savepoint = next(earlier for earlier in reversed(self._history) if earlier.text_length <= length)
            kept = bytes(self.text[savepoint.text_length : length])
            self.roll_back(savepoint)
            self.write_text(kept)
            self._narrowed = None

    @contextmanager
    def cut_back_to(self, length: int) -> Iterator[None]:
        """Cut the text to `length` bytes for the duration of a block."""
        rest, chosen_length = bytes(self.text[length:]), self.chosen_length
        self.cut_text(length)
        try:
            yield
        finally:
            self.write_text(rest)
            self.chosen_length = chosen_length

    def _without(self, mask: bytes, pattern: re.Pattern[bytes]) -> bytes:
        remaining = int.from_bytes(mask) & ~int.from_bytes(self.vocabulary.matching(pattern))
        # If the grammar allows nothing else, it has the last word.
        return remaining.to_bytes(len(mask)) if remaining else mask

    def _consume(self, tokens: list[int], data: bytes) -> None:
        self._matcher.consume_tokens(tokens)
        self._raise_if_failed()
        self._history.append(self.savepoint())
        self._consumed += len(tokens)
        self.text += data
        self.cursor = self.cursor.after(data)

    def _raise_if_failed(self) -> None:
        """llguidance does not raise. It enters an error state."""
        if self._matcher.is_error():
            raise refusal(self.constraint, self._matcher.get_error())


def _first_cursor(constraint: Constraint | None) -> JsonCursor:
    if isinstance(constraint, JsonSchema | JsonObject):
        return JsonCursor(LexerState.JSON)
    if isinstance(constraint, Tagged):
        return JsonCursor(LexerState.TEXT, tuple(tag.begin.encode() for tag in constraint.tags))
    return JsonCursor(LexerState.TEXT)
