"""The probability that the model gave to each token of a reply, before the mask and the temperature.

A token that the model chose has its logits already. A jump-forward token has none, and the output layer is up to a
third of a small model's work, so logits are computed only for the jump-forward tokens that belong to a value. In
`{"mood": "happy"}`, under an enum:

    {"  mood  ":    a key and punctuation that the grammar forced    reported as certain
    ␣"              forced, but the start of the value               the model's probability
    ha              chosen                                           the model's probability
    ppy             forced, but a part of the value                  the model's probability
    "}              forced punctuation after a whole enum member     reported as certain

Where the engine respells something, such as a quote that it escapes, the text that the caller gets is reported with the
probability of what the model wrote. So the tokens' bytes always add up to the reply's text.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from jsonrail.backends._base import TokenLogprob


class _Entry(NamedTuple):
    #: The length of the reply's text, up to and including the token.
    end: int
    logprob: float


class LogprobQueue:
    """The probabilities of one reply's tokens that have not been sent to the caller yet."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque()
        self._sent_length = 0

    def add(self, end: int, logprob: float) -> None:
        """Note a token whose text ends at the offset `end`."""
        self._entries.append(_Entry(end, logprob))

    def respell(self, start: int, end: int, logprob: float = 0.0) -> None:
        """Join the tokens after the offset `start` into one that ends at `end`, and add `logprob` to theirs."""
        while self._entries and self._entries[-1].end > start:
            logprob += self._entries.pop().logprob
        self.add(end, logprob)

    def take(self, text: bytearray, length: int, *, is_last: bool) -> list[TokenLogprob]:
        """Remove and return the tokens that lie within the first `length` bytes of `text`.

        The token limit can end a reply inside a character. With `is_last`, the tokens are cut where the text is.
        """
        tokens = []
        while self._entries and (is_last or self._entries[0].end <= length):
            entry = self._entries.popleft()
            end = min(entry.end, length)
            if end > self._sent_length:
                tokens.append(TokenLogprob(bytes(text[self._sent_length : end]), entry.logprob))
                self._sent_length = end
        return tokens
