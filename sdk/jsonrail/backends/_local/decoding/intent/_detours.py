"""Two ways to let the model write a value without the grammar. Their tokens go to the transcript only."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from enum import Enum, auto

from jsonrail.backends._local.decoding._prompt import Transcript
from jsonrail.backends._local.decoding._step import Pick
from jsonrail.backends._local.decoding._vocabulary import Vocabulary
from jsonrail.backends._local.decoding.intent._miscopies import Original

#: The most bytes of a value that can be respelled. No date or amount is longer.
MAX_VALUE_LENGTH = 64

_SEPARATOR = rb"(?:[.,'_ ]|\xc2\xa0|\xe2\x80[\x99\xaf])"
#: A number in a person's spelling, as far as it has been written.
UNFINISHED_NUMBER = re.compile(rb" ?-?(?:[0-9]{1,20}(?:%s[0-9]{1,20})*%s?)?" % (_SEPARATOR, _SEPARATOR))
#: A word that may multiply the number before it. Most single letters, such as "m", are units instead.
SCALE_WORD = re.compile(rb" ?[A-Za-z]{4,}|[kKM]|bn")
_END_OF_STRING = re.compile(rb'["\r\n]')
_CONTENT = re.compile(rb"[0-9A-Za-z]")
# In a second look, the model must give each token that it is offered at least this probability.
_MIN_OFFERED_LOGPROB = math.log(0.02)


class Progress(Enum):
    GOING_ON = auto()
    FINISHED = auto()
    GIVEN_UP = auto()


class Detour(ABC):
    """Takes one pick a step, until the model has written a value in its own spelling."""

    def __init__(self, text: bytes, transcript: Transcript, vocabulary: Vocabulary) -> None:
        #: What the model has written, without quotes.
        self.text = text
        #: The log probability of the tokens that this detour has added.
        self.logprob = 0.0
        self._transcript = transcript
        self._vocabulary = vocabulary

    def mask(self) -> bytes | None:
        """The logit mask for the next pick."""
        return None

    @abstractmethod
    def take(self, pick: Pick) -> Progress: ...

    def _append(self, token: int, logprob: float) -> None:
        self._transcript.append(token)
        self.text += self._vocabulary.pieces[token]
        self.logprob += logprob


class FreeString(Detour):
    """Follows the argmax tokens to the end of a string."""

    def take(self, pick: Pick) -> Progress:
        if pick.argmax in self._vocabulary.special:
            return Progress.FINISHED
        piece = self._vocabulary.pieces[pick.argmax]
        end = _END_OF_STRING.search(piece)
        if end:
            self.text += piece[: end.start()]
            return Progress.FINISHED
        self._append(pick.argmax, pick.argmax_logprob)
        return Progress.GOING_ON if piece and len(self.text) <= MAX_VALUE_LENGTH else Progress.GIVEN_UP


class FreeNumber(Detour):
    """Follows the argmax tokens for as long as they are digits with single separators between them."""

    #: The token's text that ended the number, such as " million".
    next_piece = b""

    def take(self, pick: Pick) -> Progress:
        piece = b"" if pick.argmax in self._vocabulary.special else self._vocabulary.pieces[pick.argmax]
        if not piece or not UNFINISHED_NUMBER.fullmatch(self.text + piece):
            self.text = re.sub(rb"%s\Z" % _SEPARATOR, b"", self.text).lstrip()
            self.next_piece = piece
            return Progress.FINISHED
        self._append(pick.argmax, pick.argmax_logprob)
        return Progress.GOING_ON if len(self.text) <= MAX_VALUE_LENGTH else Progress.GIVEN_UP


class SecondLook(Detour):
    """Checks whether the model writes the disputed part of a passage, once it has been started on the passage.

    The model is offered that part token by token. Its punctuation may differ from the model's first choice, but its
    digits and words may not. So a model that meant 1500, the sum of `1,200` and `300`, goes on from `1,` with `500`,
    and the detour is given up.
    """

    def __init__(self, original: Original, transcript: Transcript, vocabulary: Vocabulary) -> None:
        super().__init__(b"", transcript, vocabulary)
        self.original = original
        self._disputed = original.disputed.encode()

    def mask(self) -> bytes:
        rest = self._disputed[len(self.text) :]
        tokens = (self._vocabulary.find(rest[:length]) for length in range(1, len(rest) + 1))
        return self._vocabulary.mask_of(token for token in tokens if token is not None)

    def take(self, pick: Pick) -> Progress:
        if not self._agrees(pick):
            return Progress.GIVEN_UP
        self._append(pick.token, pick.logprob)
        return Progress.FINISHED if self.text == self._disputed else Progress.GOING_ON

    def _agrees(self, pick: Pick) -> bool:
        pieces = self._vocabulary.pieces
        is_likely_enough = pick.logprob >= _MIN_OFFERED_LOGPROB
        if not _CONTENT.search(pieces[pick.token]):
            return is_likely_enough or self.original.is_close
        if _CONTENT.search(pieces[pick.argmax]):
            return pick.token == pick.argmax
        return is_likely_enough
