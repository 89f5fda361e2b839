"""The reasoning that a model may write before its answer, where no grammar applies.

    POSSIBLE ──the first argmax token begins reasoning──▶ ACTIVE ──the closer comes, or the budget is spent──▶ OVER
    POSSIBLE ──any other first token─────────────────────────────────────────────────────────────────────────▶ OVER

A model that cannot reason starts in OVER, and one whose chat template has opened the reasoning starts in ACTIVE. On
either way to OVER, whatever the model was trained to see before its answer is written for it.

The closer is looked for in the text, because a model such as OLMo 3 spells `</think>` in several ordinary tokens.
"""

from __future__ import annotations

import codecs
from enum import Enum, auto

from jsonrail.backends._local.decoding._prompt import Prompt, Transcript
from jsonrail.backends._local.decoding._vocabulary import Vocabulary


class ReasoningState(Enum):
    POSSIBLE = auto()
    ACTIVE = auto()
    OVER = auto()


# Looking a member up on its enum is slow in Python 3.11, and these are needed many times for each token.
POSSIBLE, ACTIVE, OVER = ReasoningState


class Reasoning:
    """Writes one reply's reasoning to its transcript, in at most `budget` tokens and the closing marks."""

    def __init__(self, prompt: Prompt, transcript: Transcript, vocabulary: Vocabulary, budget: int) -> None:
        self.token_count = 0
        self._format = prompt.reasoning_format
        self._transcript = transcript
        self._vocabulary = vocabulary
        self._budget = budget
        self._unsent = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        if prompt.opens_reasoning:
            self.state = ACTIVE
            self._close_if_spent()
        elif self._format and budget > 0:
            self.state = POSSIBLE
        else:
            self._skip()

    def begin_or_skip(self, first_argmax: int) -> None:
        """Let the model reason if the first token that it wants begins the opener."""
        if self._format and first_argmax in self._format.openings:
            self.state = ACTIVE
            self._write(self._format.openings[first_argmax])
            self._close_if_spent()
        else:
            self._skip()

    def add(self, token: int) -> None:
        assert self._format
        closer = self._format.closer
        text = self._unsent + self._vocabulary.pieces[token]
        if closer in text:
            # The token may go on past the closer, so it is written only as far as that.
            start = text.index(closer)
            unwritten = text[len(self._unsent) : start + len(closer)]
            self._unsent = text[:start]
            self._close(unwritten)
        elif token in self._vocabulary.end_tokens:
            self._close(closer)
        else:
            self._write([token])
            self._unsent = text
            self._close_if_spent()

    def take_text(self) -> str:
        """Return the reasoning that has been written since the last call, but for what may be the closer's start."""
        length = len(self._unsent) - self._started_closer_length()
        text, self._unsent = self._unsent[:length], self._unsent[length:]
        return self._decoder.decode(text)

    def _started_closer_length(self) -> int:
        if self.state is not ACTIVE:
            return 0
        assert self._format
        closer = self._format.closer
        return max(length for length in range(len(closer)) if self._unsent.endswith(closer[:length]))

    def _skip(self) -> None:
        if self._format:
            self._transcript.extend(self._format.answer_header)
        self.state = OVER

    def _close_if_spent(self) -> None:
        assert self._format
        if self.token_count >= self._budget:
            self._close(self._format.closer)

    def _close(self, rest_of_closer: bytes) -> None:
        assert self._format
        self._write(self._vocabulary.encode_with_special(rest_of_closer + self._format.gap))
        self.state = OVER

    def _write(self, tokens: list[int]) -> None:
        self.token_count += min(len(tokens), self._transcript.room)
        self._transcript.extend(tokens)
