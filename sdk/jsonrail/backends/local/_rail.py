"""One reply's text and its place in the grammar, with a way back."""

from __future__ import annotations

import re
from typing import NamedTuple

from jsonrail._types._outputs import Tagged
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema
from jsonrail.backends.local._compile import Compiled, refusal
from jsonrail.backends.local._scan import Scan
from jsonrail.backends.local._vocabulary import mask_size

_DIGIT = re.compile(rb"\A[0-9]")


class Mark(NamedTuple):
    consumed: int
    length: int
    scan: Scan


class Rail:
    def __init__(self, compiled: Compiled, constraint: Constraint | None) -> None:
        self.compiled = compiled
        self.vocabulary = compiled.vocabulary
        self.text = bytearray()
        self.scan = Scan()
        self._tags: list[bytes] = []
        if isinstance(constraint, JsonSchema | JsonObject):
            self.scan = Scan((b"",), in_json=True)
        elif isinstance(constraint, Tagged):
            self.scan = Scan(tuple(tag.begin.encode() for tag in constraint.tags))
            self._tags = [text.encode() for tag in constraint.tags for text in (tag.begin, tag.end)]
        self._constraint = constraint
        self._matcher = compiled.matcher.deep_copy()
        self._consumed = 0
        self._narrowed: tuple[int, bytes] | None = None

    @property
    def done(self) -> bool:
        """The text is whole, and nothing can follow it."""
        return self._matcher.is_stopped()

    def mask(self) -> bytes:
        """The tokens that may come next, one bit each."""
        if self._narrowed and self._narrowed[0] == len(self.text):
            return self._narrowed[1]
        # llguidance pads its masks, by a whole word where the width is a multiple of 32.
        mask = self._matcher.compute_bitmask()[: mask_size(self.vocabulary.width)]
        self._check()
        return self._without(mask, _DIGIT) if self.scan.digits_spent else mask

    def rule_out(self, kind: re.Pattern[bytes]) -> bool:
        """Take a kind of token out of the mask at this place. False if that changes nothing."""
        mask = self.mask()
        self._narrowed = len(self.text), self._without(mask, kind)
        return self._narrowed[1] != mask

    def push(self, token: int) -> None:
        """Write a token that the mask allows."""
        self._consume([token], self.vocabulary.pieces[token])

    def push_forced(self) -> list[int]:
        """Write what the grammar leaves no choice about, short of any end that could merge with what follows."""
        forced: list[int] = []
        if not self.done and (forced := self._matcher.compute_ff_tokens()):
            self._consume(forced, self.vocabulary.decode(forced))
        return forced

    def accepts(self, data: bytes) -> bool:
        return self._matcher.validate_tokens(self.vocabulary.spell(data)) == len(data)

    def write(self, data: bytes) -> None:
        """Write accepted text that is not what the model's own token spells."""
        self._consume(self.vocabulary.encode(data), data)

    def names_tag(self, token: int) -> bool:
        """Is this a special token, such as `<|python_tag|>`, whose name is part of a tag?"""
        vocabulary = self.vocabulary
        is_marker = token in vocabulary.special and token not in vocabulary.ends
        return is_marker and any(vocabulary.pieces[token] in tag for tag in self._tags)

    def mark(self) -> Mark:
        return Mark(self._consumed, len(self.text), self.scan)

    def rewind(self, mark: Mark) -> None:
        if self._consumed > mark.consumed:
            self._matcher.rollback(self._consumed - mark.consumed)
            self._check()
        self._consumed, self.scan = mark.consumed, mark.scan
        del self.text[mark.length :]

    def _without(self, mask: bytes, kind: re.Pattern[bytes]) -> bytes:
        others = int.from_bytes(mask) & ~int.from_bytes(self.vocabulary.matching(kind))
        # Where the schema leaves nothing else, it has the last word.
        return others.to_bytes(len(mask)) if others else mask

    def _consume(self, tokens: list[int], data: bytes) -> None:
        if tokens:
            self._matcher.consume_tokens(tokens)
            self._check()
        self._consumed += len(tokens)
        self.text += data
        self.scan = self.scan.after(data)

    def _check(self) -> None:
        if self._matcher.is_error():
            raise refusal(self._constraint, self._matcher.get_error())
