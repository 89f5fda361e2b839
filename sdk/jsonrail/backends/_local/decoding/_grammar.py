"""One reply's text and its state in the grammar: the logit mask, the jump-forward tokens, and rollback.

A draft is written, rolled back, and then mostly written again as the model confirms it. So a rollback only moves back
along a path of savepoints, and keeps the rest of it. Writing the same tokens again moves forward along that path. The
grammar's answers are kept in the savepoints' places, which replies share, and the matcher catches up only when it has
to be asked something new.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from llguidance import LLMatcher

from jsonrail._types._events import Repair
from jsonrail._types._outputs import Tagged
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema
from jsonrail.backends._local.decoding._compile import CompiledGrammar, refusal
from jsonrail.backends._local.decoding._json_cursor import JSON, TEXT, JsonCursor
from jsonrail.backends._local.decoding._places import Place
from jsonrail.backends._local.decoding._vocabulary import allows, mask_size

# A fraction such as a third has no end. A float holds 17 of its digits, so ending it after this many changes no value.
_MAX_DIGITS = 24
_LONG_FRACTION = re.compile(rb"-?(?=[0-9]*\.)[0.]*[1-9](?:\.?[0-9]){%d,}" % (_MAX_DIGITS - 1))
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


@dataclass(slots=True, eq=False)
class Savepoint:
    """The state of a `GrammarState` after one write. Its tokens are tuples, which the garbage collector can ignore."""

    #: How many writes lead here.
    depth: int
    #: The tokens and the text of the last of them.
    tokens: tuple[int, ...]
    data: bytes
    #: How many tokens the matcher consumes on the way here.
    consumed: int
    text_length: int
    chosen_length: int
    cursor: JsonCursor
    place: Place
    #: The value at the end of the text. Keys, `true`, `false` and `null` do not count.
    open_value: OpenValue | None = None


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
        self.has_tags = isinstance(constraint, Tagged)
        self.text = bytearray()
        #: The length of the text up to the end of the last token that the grammar did not force.
        self.chosen_length = 0
        self.cursor = _first_cursor(constraint)
        #: Where the text is not what the model wrote. Their offsets count bytes, and they have no pointers yet.
        self.repairs: list[Repair] = []
        self._matcher = compiled.matcher.deep_copy()
        self._before_name = before_name.encode()
        #: The current state, to which `roll_back` can return.
        self.here = Savepoint(0, (), b"", 0, 0, 0, self.cursor, compiled.places.first)
        self._path = [self.here]
        #: The savepoint of the path at which the matcher stands.
        self._matched = self.here
        self._narrowed: _NarrowedMask | None = None
        #: The tokens that must come next. llguidance leaves out a last one that could merge with what follows.
        self.forced_tokens: tuple[int, ...] = ()
        #: Whether the text is whole, so that nothing can follow it.
        self.done = False
        self._move_to(self.here)

    def mask(self) -> bytes:
        """The logit mask for the next token."""
        if self._narrowed and self._narrowed.text_length == len(self.text):
            return self._narrowed.mask
        # llguidance pads its masks, by a whole word where the width is a multiple of 32.
        mask = self._matcher_here().compute_bitmask()[: mask_size(self.vocabulary.width)]
        self._raise_if_failed()
        return self._without(mask, _STARTS_WITH_DIGIT) if self._is_in_long_fraction() else mask

    def allows(self, token: int) -> bool:
        """Whether the mask has this token. Asking for one token costs a small part of what the mask does."""
        vocabulary = self.vocabulary
        is_narrowed = self._narrowed and self._narrowed.text_length == len(self.text)
        if is_narrowed or self._is_in_long_fraction() or token in vocabulary.special or not vocabulary.pieces[token]:
            return allows(self.mask(), token)
        if forced := self.forced_tokens:
            return token == forced[0]
        return self.here.place.stays_after(vocabulary.pieces[token]) or self._accepted(token) == 1

    def ban(self, pattern: re.Pattern[bytes]) -> bool:
        """Take the tokens that match `pattern` out of the next mask. Returns whether that changed the mask."""
        mask = self.mask()
        self._narrowed = _NarrowedMask(len(self.text), self._without(mask, pattern))
        return self._narrowed.mask != mask

    def accepts(self, data: bytes) -> bool:
        """Whether `data` may come next, however it is cut into tokens."""
        return self._accepted(data) == len(data)

    def accepted_length(self, data: bytes) -> int:
        """How many of the first bytes of `data` may come next."""
        return self._accepted(data)

    def accepts_number(self, number: bytes) -> bool:
        """Whether `number` may come next as a whole JSON number, and not only as the start of one."""
        if not self.accepts(number):
            return False
        before = self.here
        self.write_text(number)
        may_end = self.number_may_end()
        self.roll_back(before)
        return may_end

    def number_may_end(self) -> bool:
        """Whether the mask allows a token that does not go on with a number."""
        if self.done:
            return True
        return bool(int.from_bytes(self.mask()) & ~int.from_bytes(self.vocabulary.matching(EXTENDS_NUMBER)))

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

    def write_token(self, token: int) -> None:
        """Write a token that the mask allows."""
        piece = self.vocabulary.pieces[token]
        self._write((token,), piece, len(self.text) + len(piece))

    def write_forced(self, tokens: tuple[int, ...]) -> None:
        """Write the first of the `forced_tokens`."""
        if tokens:
            self._write(tokens, self.vocabulary.decode(tokens), self.chosen_length)

    def write_text(self, data: bytes) -> None:
        """Write text that the grammar accepts."""
        if data:
            self._write(tuple(self.vocabulary.encode(data)), data, len(self.text) + len(data))

    def roll_back(self, savepoint: Savepoint) -> None:
        del self.text[savepoint.text_length :]
        self._move_to(self._path[savepoint.depth])

    def roll_forward(self, savepoint: Savepoint) -> None:
        """Undo a rollback. Nothing else may have been written since."""
        for later in self._path[self.here.depth + 1 : savepoint.depth + 1]:
            self.text += later.data
        self._move_to(savepoint)

    def cut_text(self, length: int) -> None:
        """Take back all but the first `length` bytes of the text, even if that falls inside a token."""
        if length < len(self.text):
            savepoint = self.here
            while savepoint.text_length > length:
                savepoint = self._path[savepoint.depth - 1]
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
            self._write(tuple(self.vocabulary.encode(rest)) if rest else (), rest, chosen_length)

    def _accepted(self, wanted: int | bytes) -> int:
        """Whether a token may come next, or how many bytes of a text may."""
        known = self.here.place.accepted
        if wanted not in known:
            tokens = [wanted] if isinstance(wanted, int) else self.vocabulary.byte_tokens(wanted)
            count = self._matcher_here().validate_tokens(tokens)
            self._raise_if_failed()
            self.compiled.places.count_note()
            known[wanted] = count
        return known[wanted]

    def _is_in_long_fraction(self) -> bool:
        cursor = self.cursor
        return len(cursor.tail) > _MAX_DIGITS and cursor.after_digit and bool(_LONG_FRACTION.fullmatch(cursor.tail))

    def _without(self, mask: bytes, pattern: re.Pattern[bytes]) -> bytes:
        remaining = int.from_bytes(mask) & ~int.from_bytes(self.vocabulary.matching(pattern))
        # If the grammar allows nothing else, it has the last word.
        return remaining.to_bytes(len(mask)) if remaining else mask

    def _write(self, tokens: tuple[int, ...], data: bytes, chosen_length: int) -> None:
        here, path = self.here, self._path
        depth = here.depth + 1
        self.text += data
        if depth < len(path):
            if path[depth].tokens == tokens and path[depth].chosen_length == chosen_length:
                self._move_to(path[depth])
                return
            if self._matched.depth >= depth:
                self._matcher_here()
            del path[depth:]
        cursor, consumed = here.cursor.after(data), here.consumed + len(tokens)
        is_same_string = cursor.in_string and cursor.string_length == here.cursor.string_length + len(data)
        value = here.open_value if is_same_string else _open_value(cursor, self.text)
        place = here.place.following.get(tokens) or self.compiled.places.after(here.place, here.cursor, tokens, data)
        path.append(Savepoint(depth, tokens, data, consumed, len(self.text), chosen_length, cursor, place, value))
        self._move_to(path[depth])

    def _move_to(self, savepoint: Savepoint) -> None:
        self.here, self.cursor, self.chosen_length = savepoint, savepoint.cursor, savepoint.chosen_length
        place = savepoint.place
        if not place.is_known:
            self._learn(place)
        self.forced_tokens, self.done = place.forced_tokens, place.is_done

    def _learn(self, place: Place) -> None:
        matcher, proof = self._matcher_here(), self.compiled.places.proof_of_freedom
        is_done = matcher.is_stopped()
        forced = () if is_done else tuple(matcher.compute_ff_tokens())
        self._raise_if_failed()  # A matcher that has failed is stopped too.
        may_be_free = self.cursor.in_string and not (self.cursor.at_key or place.outline.is_cut)
        is_free = bool(proof and may_be_free and self.accepts(proof))
        place.forced_tokens, place.is_done, place.is_free, place.is_known = forced, is_done, is_free, True

    def _matcher_here(self) -> LLMatcher:
        """The matcher, once it has caught up with the text."""
        here, matched = self.here, self._matched
        if matched is not here:
            self._matched = here
            if matched.consumed > here.consumed:
                self._matcher.rollback(matched.consumed - here.consumed)
            if passed := self._path[matched.depth + 1 : here.depth + 1]:
                self._matcher.consume_tokens([token for savepoint in passed for token in savepoint.tokens])
            self._raise_if_failed()
        return self._matcher

    def _raise_if_failed(self) -> None:
        """llguidance does not raise. It enters an error state."""
        if self._matcher.is_error():
            raise refusal(self.constraint, self._matcher.get_error())


def _open_value(cursor: JsonCursor, text: bytearray) -> OpenValue | None:
    if cursor.in_string:
        return None if cursor.at_key else OpenValue(len(text) - cursor.string_length - 1, is_string=True)
    if cursor.state is JSON and (cursor.tail or (text.endswith(b",") and not text.endswith(b'",'))):
        number = _NUMBER_AT_END.search(text[-_LONGEST_NUMBER:])
        if number:
            # The tail is the better witness, since the text before a tagged value may end in digits too.
            return OpenValue(len(text) - len(cursor.tail or number.group()), is_string=False)
    return None


def _first_cursor(constraint: Constraint | None) -> JsonCursor:
    if isinstance(constraint, JsonSchema | JsonObject):
        return JsonCursor(JSON)
    if isinstance(constraint, Tagged):
        return JsonCursor(TEXT, tuple(tag.begin.encode() for tag in constraint.tags))
    return JsonCursor(TEXT)
