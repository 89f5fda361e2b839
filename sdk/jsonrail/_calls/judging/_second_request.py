"""Decides whether the model is asked again before a quoted value that was not found is left out.

A failed lookup does not prove that the source lacks a value, so the model gets one chance to copy it. Only a guess is
not asked for again. That is a value which nothing in the source is like, and which the model either was unsure of, or
took from the output's own description, as "best" from "A ranking word, such as best".

Small models make guesses in most replies, and write them again if a correction names them. So a request that is made
for other values shows the nullable ones as null, and says nothing of them.
"""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Callable, Sequence

from jsonrail._calls.judging._guarded_reply import GuardedReply
from jsonrail._calls.prompting._correction import Correction
from jsonrail._types._guard_options import Miss
from jsonrail_schema import JsonrailError

#: A model was sure of a value if each of its tokens had at least this probability.
_SURE = 0.99


class SecondRequest:
    """The policy for one call. Where no further request can be made, a doubtful answer is better than none."""

    def __init__(self, max_attempts: int, can_retry: Callable[[JsonrailError], bool]) -> None:
        self._attempts_left = max_attempts
        self._can_retry = can_retry
        self._has_been_made = False
        self._reply: Callable[[], GuardedReply | None] = lambda: None

    def begin_attempt(self, correction: Correction | None, reply: GuardedReply | None = None) -> None:
        """Count a request. The tokens' probabilities will be taken from its `reply`."""
        self._attempts_left -= 1
        self._has_been_made |= correction is not None and correction.is_about_a_quote
        # The reply refers to this object. A cycle would keep the source's indexes until the next collection.
        self._reply = weakref.ref(reply) if reply else lambda: None

    def worth_asking_for(self, misses: Sequence[Miss]) -> Sequence[Miss]:
        """The values that the model is to be asked for again. If there are none, a valid answer stands without them."""
        if self._has_been_made or self._attempts_left < 1 or not self._can_retry(misses[0].error):
            return []
        reply = self._reply()
        if reply is None or not reply.logprobs:
            return misses
        from jsonrail._evidence._alignment import logprobs_by_pointer

        places = {str(number): miss.place for number, miss in enumerate(misses) if not miss.has_trace}
        logprobs = logprobs_by_pointer(reply.logprobs, reply.text, reply.reasoning, places)
        description = reply.compiled.describe(None)
        return [
            miss for number, miss in enumerate(misses) if not _is_guess(miss, logprobs.get(str(number)), description)
        ]


def _is_guess(miss: Miss, logprobs: Sequence[float] | None, description: str) -> bool:
    if not logprobs:
        return False
    is_unsure = math.exp(min(logprobs)) < _SURE
    return is_unsure or bool(re.search(rf"(?<!\w){re.escape(str(miss.written))}(?!\w)", description, re.IGNORECASE))
