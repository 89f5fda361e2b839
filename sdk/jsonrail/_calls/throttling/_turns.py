"""How one call waits for its turn at an endpoint's throttle, and which of its failures it waits out.

A single call spends an attempt on every failure. Bulk work spends only time on a 429 or an outage. It must still tell
those from a failure that its own prompt causes, or one such prompt would hold up the others and never end.
"""

from __future__ import annotations

import math

from jsonrail._calls.deadlines._clocks import CallClock
from jsonrail._calls.throttling._throttle import Throttle, Ticket
from jsonrail._types._errors import ConnectionFailed, RateLimited, ServerError

#: These statuses are about the server as a whole. A plain 500 may be about one request.
_OUTAGE_STATUSES = {502, 503, 504, 529}
#: A call that has failed this often while others were being answered is at fault itself.
_MOST_FAILURES_BESIDE_PROGRESS = 10
#: For this many seconds after its first 429, a call goes ahead of the others. Under a limit on tokens, short prompts
#: would otherwise take each bit of room before there was enough for a long one. A limit refills within this time.
_PRIORITY_TIME = 60.0


class Turns:
    """One call's turns at one throttle. It waits for at most `patience` seconds on an endpoint that is failing."""

    def __init__(self, throttle: Throttle, patience: float, *, bulk: bool) -> None:
        self.throttle = throttle
        self._patience = patience
        self._bulk = bulk
        self._ticket: Ticket | None = None
        self._had_output = False
        self._was_cut = False
        self._started = throttle.now()
        self._last_failure = math.inf
        self._failures_beside_progress = 0
        self._first_429_at: float | None = None

    async def wait(self, clock: CallClock, prompt_tokens: int) -> None:
        """Wait until the next request may be sent. `finished` must follow."""
        if self._bulk:
            # A long queue is what bulk work expects, and `patience` bounds the wait for an endpoint that is down.
            admit = self.throttle.admit_with_priority if self._has_priority() else self.throttle.admit_bulk
            self._ticket = await clock.off_the_clock(admit(self._patience, prompt_tokens))
        elif ticket := self.throttle.admit_at_once(prompt_tokens):
            self._ticket = ticket
        else:
            # A retry has already waited for as long as its own error said.
            patience = min(self._patience, clock.left) if self._ticket is None else 0.0
            self._ticket = await clock.wait(lambda: self.throttle.admit_single(patience, prompt_tokens))
        self._had_output = False

    def answered(self) -> None:
        assert self._ticket
        self._had_output = True
        self.throttle.answered(self._ticket)

    def finished(self, tokens: int) -> None:
        assert self._ticket
        self.throttle.finished(self._ticket, tokens)

    def waits_out(self, error: ServerError) -> bool:
        """Report a retryable failure to the throttle, and say whether the call goes on without spending an attempt."""
        if self._had_output:
            # An outage begins by cutting the replies that are under way. A second cut is the prompt's own.
            is_first_cut, self._was_cut = not self._was_cut, True
            return self._bulk and is_first_cut
        if self._ticket is None or self._is_own_fault(error):
            return False
        if isinstance(error, RateLimited) and self._first_429_at is None:
            self._first_429_at = self.throttle.now()
        self.throttle.failed(self._ticket, error)
        return self._bulk and self.throttle.is_worth_waiting_for(self._patience)

    def _has_priority(self) -> bool:
        return self._first_429_at is not None and self.throttle.now() < self._first_429_at + _PRIORITY_TIME

    def _is_own_fault(self, error: ServerError) -> bool:
        """Note a failure, and say whether this call's prompt is a likelier cause than the state of the endpoint."""
        if self.throttle.last_answer > self._last_failure:
            self._failures_beside_progress += 1
        self._last_failure = self.throttle.now()
        if self._failures_beside_progress >= _MOST_FAILURES_BESIDE_PROGRESS:
            return True
        if isinstance(error, RateLimited | ConnectionFailed) or error.status in _OUTAGE_STATUSES:
            return False
        return self.throttle.is_lone_failure(self) and self.throttle.last_answer > self._started
