"""The reasoning that a model may write before its answer, where no grammar applies.

    POSSIBLE ──the first argmax token opens the tag──▶ ACTIVE ──the tag closes, or the budget is spent──▶ OVER
    POSSIBLE ──any other first token───────────────────────────────────────────────────────────────────▶ OVER

A model without reasoning tags starts in OVER, and one whose chat template has opened the tag starts in ACTIVE.
"""

from __future__ import annotations

import codecs
from enum import Enum, auto

from jsonrail.backends.local.decoding._prompt import Prompt
from jsonrail.backends.local.decoding._transcript import Transcript
from jsonrail.backends.local.decoding._vocabulary import Vocabulary


class ReasoningState(Enum):
    POSSIBLE = auto()
    ACTIVE = auto()
    OVER = auto()


class Reasoning:
    """Writes one reply's reasoning to its transcript, in at most `budget` tokens and the closing tag."""

    def __init__(self, prompt: Prompt, transcript: Transcript, vocabulary: Vocabulary, budget: int) -> None:
        self.token_count = 0
        self._tags = prompt.reasoning_tags
        self._transcript = transcript
        self._vocabulary = vocabulary
        self._budget = budget
        self._unsent = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        if prompt.opens_reasoning:
            self.state = ReasoningState.ACTIVE
            self._close_if_spent()
        elif self._tags and budget > 0:
            self.state = ReasoningState.POSSIBLE
        else:
            self.state = ReasoningState.OVER

    def begin_or_skip(self, first_argmax: int) -> None:
        """Let the model reason if the first token that it wants is the opening tag."""
        if self._tags and first_argmax == self._tags.opener:
            self.state = ReasoningState.ACTIVE
            self._write([first_argmax])
            self._close_if_spent()
        else:
            self.state = ReasoningState.OVER

    def add(self, token: int) -> None:
        assert self._tags
        if token == self._tags.closer or token in self._vocabulary.end_tokens:
            self._close()
        else:
            self._write([token])
            self._unsent += self._vocabulary.pieces[token]
            self._close_if_spent()

    def take_text(self) -> str:
        """Return the reasoning that has been written since the last call."""
        text = self._decoder.decode(self._unsent)
        self._unsent.clear()
        return text

    def _close_if_spent(self) -> None:
        if self.token_count >= self._budget:
            self._close()

    def _close(self) -> None:
        assert self._tags
        self._write([self._tags.closer, *self._tags.gap])
        self.state = ReasoningState.OVER

    def _write(self, tokens: list[int]) -> None:
        self.token_count += min(len(tokens), self._transcript.room)
        self._transcript.extend(tokens)
