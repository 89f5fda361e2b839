"""The probability that the model gave to each token of a reply, before the mask and the temperature.

The logits after one token give the probability of the next. A token that the model chose has those logits already.
A jump-forward token has none, and the output layer is up to a third of a small model's work, so they are computed only
for the jump-forward tokens that touch a value. In `{"mood": "happy"}`, under an enum:

    {"  mood  ":    keys and punctuation that the grammar forced    not scored, and reported as certain
    ␣"              forced, but a part of the value                 scored from logits that are computed for it
    ha              chosen                                          scored from the logits that chose it
    ppy  "}         forced, but a part of the value                 scored from logits that are computed for it

Where the engine respells a token, such as a quote that it escapes, the text that the caller gets is reported with the
probability of the token that the model wrote. So the tokens' bytes always add up to the reply's text.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from jsonrail.backends._base import TokenLogprob


@dataclass
class ScoredToken:
    """A token of the reply, which may still be waiting for its probability."""

    token: int
    #: The position whose logits predict it, which is the one before its own.
    position: int
    #: The length of the reply's text, up to and including this token.
    end: int
    logprob: float | None = None


class LogprobQueue:
    """The tokens of one reply that have not been sent to the caller yet, in order."""

    def __init__(self) -> None:
        self._tokens: deque[ScoredToken] = deque()
        self._sent = 0

    def add(self, token: ScoredToken) -> None:
        self._tokens.append(token)

    def move_last_end(self, end: int) -> None:
        """Note that the last token's text has been respelled, and ends somewhere else."""
        self._tokens[-1].end = end

    def unscored(self) -> list[ScoredToken]:
        return [token for token in self._tokens if token.logprob is None]

    def take(self, text: bytearray, length: int, *, is_last: bool) -> list[TokenLogprob]:
        """Remove the scored tokens that lie within the first `length` bytes of `text`, and return them.

        The token limit can end a reply inside a character. With `is_last`, tokens are cut to `length` like the text.
        """
        taken = []
        while self._tokens:
            first = self._tokens[0]
            if first.logprob is None or (first.end > length and not is_last):
                break
            self._tokens.popleft()
            end = min(first.end, length)
            if end > self._sent:
                taken.append(TokenLogprob(bytes(text[self._sent : end]), first.logprob))
                self._sent = end
        return taken
