"""Decides whether the model is asked again before a quoted value that was not found is left out.

A failed lookup does not prove that the source lacks a value, so the model gets one chance to copy it. That request is
saved only where it does not pay: when nothing in the source is like the values, and the model was unsure of them.
Small models make such guesses in most replies, and a second request only brings others.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence

from jsonrail._calls.judging._guarded_reply import GuardedReply
from jsonrail._calls.prompting._correction import Correction
from jsonrail._types._errors import InvalidOutput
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

    def is_due(self, misses: Sequence[Miss], error: InvalidOutput) -> bool:
        """Say whether a valid answer that has lost these values is to be rejected."""
        if self._has_been_made or self._attempts_left < 1 or not self._can_retry(error):
            return False
        return any(miss.has_trace for miss in misses) or not self._are_guesses(misses)

    def _are_guesses(self, misses: Sequence[Miss]) -> bool:
        from jsonrail._evidence import logprobs_by_pointer

        reply = self._reply()
        if reply is None or not reply.logprobs:
            return False
        places = {str(number): miss.place for number, miss in enumerate(misses)}
        logprobs = logprobs_by_pointer(reply.logprobs, reply.text, reply.reasoning, places)
        return len(logprobs) == len(misses) and all(math.exp(min(each)) < _SURE for each in logprobs.values())
