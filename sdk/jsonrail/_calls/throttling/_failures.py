"""What the failures of all the calls at one endpoint say about it, as opposed to their prompts.

Only a call's first request counts as a sample of the endpoint's state. A retry is of a prompt that is already suspect.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

#: Failures are common once this many of the latest so many calls have begun with one.
_MANY_FAILURES = 4
_LATEST_CALLS = 16
#: A rate limit that has shown itself is believed in for this many seconds.
_LIMIT_MEMORY = 300.0


@dataclass(frozen=True)
class Ticket:
    """One admitted request."""

    #: The requests to an endpoint are numbered from 1, in the order in which they are sent.
    number: int
    sent_at: float
    prompt_tokens: int
    #: The tokens that were set aside for it.
    tokens: float


class Failures:
    """One endpoint's recent failures and answers."""

    def __init__(self) -> None:
        self._calls = 0
        #: The numbers of the latest calls whose first request failed.
        self._failed_calls: deque[int] = deque(maxlen=_LATEST_CALLS)
        #: The number of the latest request that failed right before or after another call's.
        self._failed_in_a_row = 0
        self._limit_shown_at = -math.inf
        #: Of the requests that have been answered, the one that was sent last.
        self.last_answered = Ticket(0, -math.inf, 0, 0)
        #: The statuses that a prompt has been seen to get again and again, while others were answered.
        self.statuses_of_bad_prompts: set[int | None] = set()

    def number_call(self) -> int:
        """Note that a call is sending its first request, and return its number."""
        self._calls += 1
        return self._calls

    def first_request_failed(self, number: int, ticket: Ticket) -> None:
        if number - 1 in self._failed_calls or number + 1 in self._failed_calls:
            self._failed_in_a_row = max(self._failed_in_a_row, ticket.number)
        self._failed_calls.append(number)

    def answered(self, ticket: Ticket, *, after_a_429: bool) -> None:
        if ticket.number > self.last_answered.number:
            self.last_answered = ticket
        if after_a_429:
            self._limit_shown_at = ticket.sent_at

    @property
    def hit_every_call(self) -> bool:
        """Two calls in a row have failed, and no later request has been answered."""
        return self._failed_in_a_row > self.last_answered.number

    @property
    def are_rare(self) -> bool:
        return sum(number > self._calls - _LATEST_CALLS for number in self._failed_calls) < _MANY_FAILURES

    def show_a_limit(self, now: float) -> bool:
        """Say whether a prompt has lately been answered after a 429, which only a real rate limit explains."""
        return now < self._limit_shown_at + _LIMIT_MEMORY
