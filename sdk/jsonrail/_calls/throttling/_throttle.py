"""The gate through which each request to an endpoint passes.

Requests queue at the gate in order of arrival. Four things can hold them there:

- **A stated limit,** which is `rpm`, `tpm` or a rate-limit header.
- **A pause,** after a 429 or during an outage.
- **A learned rate.** Requests are spaced by what the 429s have shown. That also lowers their concurrency, to the rate
  times the length of a request.
- **Slow start.** At first only a few requests may be in flight, and that number soon doubles again and again. So a
  low limit refuses a few requests and not hundreds.

All four hold bulk work. A single call is held only by `rpm`, `tpm` and a pause that the server has asked for, since one
stray 429 must not slow a program whose calls are far apart.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence

import anyio

from jsonrail._calls.deadlines._watchdog import running_loop
from jsonrail._calls.throttling._failures import Failures, Ticket
from jsonrail._calls.throttling._learned_rate import LearnedRate
from jsonrail._calls.throttling._pause import Pause
from jsonrail._calls.throttling._stated_limits import StatedLimits
from jsonrail._types._errors import RateLimited, ServerError
from jsonrail.backends._base import Backend, Quota

logger = logging.getLogger("jsonrail")

#: An outage is logged once it has lasted this many seconds.
_WARN_AFTER = 3.0
#: Slow start allows this many requests in flight at first, and twice as many after each span of this many seconds.
_FIRST_IN_FLIGHT = 16
_DOUBLING_TIME = 0.25
#: It begins again when no request has been in flight for this many seconds.
_IDLE_TIME = 1.0


class Throttle:
    """One endpoint's gate, on one event loop."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.now = running_loop().time
        self._stated = StatedLimits(backend)
        self._pause = Pause()
        self._learned = LearnedRate()
        self.failures = Failures()

        # Single calls have their own queue, so that they do not wait out a pause of the bulk work.
        self._single_queue = anyio.Lock(fast_acquire=True)
        self._bulk_queue = anyio.Lock(fast_acquire=True)
        self._priority_queue = anyio.Lock(fast_acquire=True)
        self._newest: object = None
        self._changed: anyio.Event | None = None

        self.requests_sent = 0
        self.in_flight = 0
        self._last_sent = -math.inf
        self._last_finished = -math.inf
        self._slow_start_began = -math.inf

        #: When the endpoint last began a reply.
        self.last_answer = -math.inf
        #: When the failures began, if the endpoint has not answered a later request.
        self._failing_since: float | None = None
        self._has_warned = False

    # Waiting for a turn

    def admit_at_once(self, prompt_tokens: int) -> Ticket | None:
        """Return a ticket for a single call if nothing holds it back, which is the usual case."""
        if self._single_queue.locked() or max(self._pause.asked_until, self._stated.due) > self.now():
            return None
        return self._issue_ticket(prompt_tokens)

    async def admit_single(self, patience: float, prompt_tokens: int) -> Ticket:
        """Wait for a single call's turn. If the server has asked for a pause longer than `patience`, try anyway."""
        pause = self._pause.asked_until - self.now()
        if 0 < pause <= patience:
            await anyio.sleep(pause)
        async with self._single_queue:
            while self._stated.due > self.now():
                await self._sleep_until(self._stated.due)
            return self._issue_ticket(prompt_tokens)

    async def admit_bulk(self, patience: float, prompt_tokens: int, *, is_first: bool) -> Ticket:
        """Wait for a bulk call's turn. Once there has been no progress for `patience` seconds, pauses are ignored.

        Calls that fail in a row may be bad prompts that stand together. So the probe is the newest prompt that waits.
        """
        this_call = object()
        if is_first:
            self._newest = this_call
        try:
            while True:
                async with self._bulk_queue:
                    while (due := math.inf if self._priority_queue.locked() else self._bulk_due(patience)) > self.now():
                        await self._sleep_until(due)
                    if not self.failures.hit_every_call or self._newest in (this_call, None):
                        return self._issue_ticket(prompt_tokens)
                # A free lock is taken without yielding, and the newest call has to run to give up its place.
                await anyio.lowlevel.checkpoint()
        finally:
            if self._newest is this_call:
                self._newest = None

    async def admit_with_priority(self, patience: float, prompt_tokens: int) -> Ticket:
        """Like `admit_bulk`, but ahead of all the calls that wait there."""
        try:
            async with self._priority_queue:
                while (due := self._bulk_due(patience)) > self.now():
                    await self._sleep_until(due)
                return self._issue_ticket(prompt_tokens)
        finally:
            self._wake()

    # What became of a request

    def answered(self, ticket: Ticket) -> None:
        """Note that the ticket's request has begun to produce output."""
        self.last_answer = self.now()
        if self._failing_since is not None and self._pause.began_before(ticket.sent_at):
            self._failing_since = None
            self._pause.end()
            self._wake()

    def note_quotas(self, quotas: Sequence[Quota]) -> None:
        self._stated.note_quotas(quotas, self.in_flight)

    def finished(self, ticket: Ticket, tokens: int) -> None:
        """Note that the ticket's request has ended in any way, and what it has used."""
        self.in_flight -= 1
        self._last_finished = self.now()
        self._stated.settle(ticket.tokens, tokens)
        self._wake()

    def failed(self, ticket: Ticket, error: ServerError) -> None:
        """Pause the endpoint after a 429, or after a failure that looks like an outage."""
        now = self.now()
        if self._failing_since is None:
            self._failing_since = now
            self._has_warned = False
        if isinstance(error, RateLimited):
            self._learned.refused(ticket.sent_at, now)
        else:
            self._learned.down()
            if not self._has_warned and now - self._failing_since >= _WARN_AFTER:
                self._has_warned = True
                kind = type(error).__name__
                logger.warning("%s seems to be down (%s). Bulk work waits for it.", self._backend.name, kind)
        self._pause.failed(error, ticket.sent_at, now)
        self._wake()

    def forget_pace(self) -> None:
        """Note that a bad prompt's 429s have gone into the learned rate, which must therefore be learned again."""
        self._learned = LearnedRate()
        self._wake()

    # Whether to go on waiting

    def is_worth_waiting_for(self, patience: float) -> bool:
        """Say whether the endpoint is failing, and its pause ends before `patience` seconds without progress have."""
        if self._failing_since is None:
            return False
        resumes_at = max(self._pause.until, self.now())
        return resumes_at < max(self._failing_since, self.last_answer) + patience

    def renew_patience(self) -> None:
        """Note that new bulk work begins. Failures that nobody is waiting out any more do not shorten its wait."""
        is_in_use = self.in_flight or self._bulk_queue.locked() or self._priority_queue.locked()
        if self._failing_since is not None and not is_in_use:
            self._failing_since = self.now()
            self._pause.reset()

    def _bulk_due(self, patience: float) -> float:
        if self._failing_since is not None and not self.is_worth_waiting_for(patience):
            return self._stated.due
        # A header may ask for any pause or pace, such as that of a limit for the day.
        paced = min(max(self._pause.due, self._last_sent + self._interval()), self._last_sent + patience)
        return max(self._stated.due, paced, self._slow_start_due())

    def _interval(self) -> float:
        return max(self._learned.interval, self._stated.quota_interval)

    def _slow_start_due(self) -> float:
        """Return the time from which one more request may be in flight."""
        doublings = math.log2((self.in_flight + 1) / _FIRST_IN_FLIGHT)
        return self._slow_start_began + doublings * _DOUBLING_TIME

    def _issue_ticket(self, prompt_tokens: int) -> Ticket:
        now = self.now()
        if not self.in_flight and now - self._last_finished > _IDLE_TIME:
            self._slow_start_began = now
        self.requests_sent += 1
        self.in_flight += 1
        # A request that starts a little late, because the machine is busy, does not delay those after it.
        interval = self._interval()
        due = self._last_sent + interval
        self._last_sent = due if due <= now < due + interval / 2 else now
        self._pause.sent(now)
        self._learned.sent(now)
        return Ticket(self.requests_sent, now, prompt_tokens, self._stated.reserve(prompt_tokens, now))

    async def _sleep_until(self, due: float) -> None:
        """Sleep until `due`, or until something has changed that may move it."""
        if self._changed is None:
            self._changed = anyio.Event()
        with anyio.CancelScope(deadline=due):
            await self._changed.wait()

    def _wake(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None
