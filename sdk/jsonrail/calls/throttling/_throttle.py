"""The gate through which each request to an endpoint passes.

Requests queue at the gate in order of arrival. Three things can hold them there:

- **A pause.** A 429 or an outage pauses the whole endpoint, for as long as the server asks. If it does not say, the
  pause grows with the time that the trouble has lasted. After a pause one request goes ahead as a probe.
- **A stated limit.** With `rpm` or `tpm`, requests are spaced evenly, since servers enforce a limit "a minute" over
  shorter spans too.
- **A learned limit.** Bulk work is spaced by what 429s and rate-limit headers have shown. That also lowers its
  concurrency, to the rate times the length of a request.

A single call is held only by stated limits and by a pause that the server has asked for. One stray 429 must not slow a
program whose calls are far apart.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from jsonrail._types._errors import RateLimited, ServerError
from jsonrail.backends._base import Backend, Quota
from jsonrail.calls.deadlines._watchdog import running_loop
from jsonrail.calls.throttling._learned_rate import LearnedRate

logger = logging.getLogger("jsonrail")

#: An outage is logged once it has lasted this many seconds.
_WARN_AFTER = 3.0
_SHORTEST_PAUSE = 0.5
#: A pause doubles up to this many seconds. After that it is a share of the time that the trouble has lasted.
_DOUBLES_UP_TO = 5.0
_PAUSE_SHARE = 1 / 8
#: How long the others wait to see whether a probe fails, in seconds. A refusal comes sooner than a first token does.
_PROBE_WAIT_AFTER_429 = 0.15
_PROBE_WAIT_IN_OUTAGE = 2.0
#: The margin by which a stated limit is undercut, since requests do not reach the server evenly.
_MARGIN = 1.02
#: What a request is taken to use until one has finished, and the weight of each new one in the moving average.
_FIRST_GUESS_OF_TOKENS = 1000
_NEWEST_WEIGHT = 0.2


@dataclass(frozen=True)
class Ticket:
    """One admitted request."""

    sent_at: float
    #: The tokens that were set aside for it.
    tokens: float


class Throttle:
    """One endpoint's gate, on one event loop."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.now = running_loop().time
        # Each kind of call has its own queue, so that a single call does not wait out a pause of the bulk work.
        self._single_queue = anyio.Lock(fast_acquire=True)
        self._bulk_queue = anyio.Lock(fast_acquire=True)
        self._changed: anyio.Event | None = None
        self._learned = LearnedRate()
        self._in_flight = 0
        self._last_sent = -math.inf
        self._tokens_a_request: float | None = None
        self._quota_interval = 0.0
        # No request may start before any of these times.
        self._rpm_due = -math.inf
        self._tpm_due = -math.inf
        self._asked_until = -math.inf
        # These two hold only bulk work.
        self._paused_until = -math.inf
        self._probing_until = -math.inf
        #: When the failures began, if the endpoint has not answered a later request.
        self._failing_since: float | None = None
        self._has_warned = False
        #: The first call to fail since the last answer.
        self._first_to_fail: object = None
        #: When the latest pause began. What was sent before that says nothing about the endpoint's present state.
        self._paused_at = -math.inf
        #: How long the others will wait for the next request, if that is a probe.
        self._probe_wait = 0.0
        #: When the endpoint last began a reply.
        self.last_answer = -math.inf

    def is_worth_waiting_for(self, patience: float) -> bool:
        """Say whether the endpoint is failing, and its pause ends before `patience` seconds without progress have."""
        if self._failing_since is None:
            return False
        resumes_at = max(self._paused_until, self.now())
        return resumes_at < max(self._failing_since, self.last_answer) + patience

    def renew_patience(self) -> None:
        """Note that new bulk work begins. Failures that nobody is waiting out any more do not shorten its wait."""
        if self._failing_since is not None and not (self._in_flight or self._bulk_queue.locked()):
            self._failing_since = self.now()

    def is_lone_failure(self, call: object) -> bool:
        """Note that a call has failed, and say whether it is the only one to do so since the last answer."""
        if self._first_to_fail is None:
            self._first_to_fail = call
        return self._first_to_fail is call and self._failing_since is None

    async def admit_single(self, patience: float, prompt_tokens: int) -> Ticket:
        """Wait for a single call's turn. If the server has asked for a pause longer than `patience`, try anyway."""
        pause = self._asked_until - self.now()
        if 0 < pause <= patience:
            await anyio.sleep(pause)
        async with self._single_queue:
            while (due := max(self._rpm_due, self._tpm_due)) > self.now():
                await self._sleep_until(due)
            return self._issue_ticket(prompt_tokens)

    def admit_at_once(self, prompt_tokens: int) -> Ticket | None:
        """Return a ticket for a single call if nothing holds it back, which is the usual case."""
        if self._single_queue.locked() or max(self._asked_until, self._rpm_due, self._tpm_due) > self.now():
            return None
        return self._issue_ticket(prompt_tokens)

    async def admit_bulk(self, patience: float, prompt_tokens: int) -> Ticket:
        """Wait for a bulk call's turn. Once there has been no progress for `patience` seconds, pauses are ignored."""
        async with self._bulk_queue:
            while (due := self._bulk_due(patience)) > self.now():
                await self._sleep_until(due)
            return self._issue_ticket(prompt_tokens)

    def answered(self, ticket: Ticket) -> None:
        """Note that the ticket's request has begun to produce output."""
        self.last_answer = self.now()
        self._first_to_fail = None
        if self._failing_since is not None and ticket.sent_at > self._paused_at:
            self._failing_since = None
            self._probing_until = -math.inf
            self._wake()

    def note_quotas(self, quotas: Sequence[Quota]) -> None:
        """When a limit is nearly spent, slow down to the rate at which it refills."""
        self._quota_interval = 0.0
        for quota in quotas:
            cost = 1 if quota.unit == "requests" else self._expected_tokens()
            if quota.remaining < cost * (self._in_flight + 1):
                seconds_a_unit = quota.resets_in / max(quota.limit - quota.remaining, cost)
                self._quota_interval = max(self._quota_interval, cost * seconds_a_unit)

    def finished(self, ticket: Ticket, tokens: int) -> None:
        """Note that the ticket's request has ended in any way, and what it has used."""
        self._in_flight -= 1
        if tokens:
            average = self._tokens_a_request or tokens
            self._tokens_a_request = average + _NEWEST_WEIGHT * (tokens - average)
        if self._backend.tpm:
            self._tpm_due += self._seconds_for(tokens - ticket.tokens, self._backend.tpm)
            self._wake()

    def failed(self, ticket: Ticket, error: ServerError) -> None:
        """Pause the endpoint after a 429, or after a failure that looks like an outage."""
        now = self.now()
        if isinstance(error, RateLimited):
            self._learned.refused(ticket.sent_at, now)
        else:
            self._learned.down()
        if self._failing_since is None:
            self._failing_since = now
            self._has_warned = False
        if error.retry_after:
            self._asked_until = max(self._asked_until, now + error.retry_after)
            self._paused_until = max(self._paused_until, self._asked_until)
        if ticket.sent_at <= self._paused_at:
            # This request was on its way when the pause began, so its failure is no news.
            return
        self._begin_pause(error, now, lasted=now - self._failing_since)

    def _begin_pause(self, error: ServerError, now: float, lasted: float) -> None:
        is_rate_limit = isinstance(error, RateLimited)
        self._paused_at = now
        if not (is_rate_limit or self._has_warned) and lasted >= _WARN_AFTER:
            self._has_warned = True
            logger.warning(
                "%s seems to be down (%s). Bulk work waits for it.", self._backend.name, type(error).__name__
            )
        self._probe_wait = _PROBE_WAIT_AFTER_429 if is_rate_limit else _PROBE_WAIT_IN_OUTAGE
        self._probing_until = -math.inf
        if not error.retry_after:
            pause = max(_SHORTEST_PAUSE, min(lasted, _DOUBLES_UP_TO), lasted * _PAUSE_SHARE)
            self._paused_until = max(self._paused_until, now + pause)
        self._wake()

    def _bulk_due(self, patience: float) -> float:
        stated = max(self._rpm_due, self._tpm_due)
        if self._failing_since is not None and not self.is_worth_waiting_for(patience):
            return stated
        return max(stated, self._last_sent + self._interval(), self._paused_until, self._probing_until)

    def _interval(self) -> float:
        return max(self._learned.interval, self._quota_interval)

    def _issue_ticket(self, prompt_tokens: int) -> Ticket:
        now = self.now()
        ticket = Ticket(now, max(self._expected_tokens(), prompt_tokens))
        if self._backend.rpm:
            self._rpm_due = now + self._seconds_for(1, self._backend.rpm)
        if self._backend.tpm:
            self._tpm_due = now + self._seconds_for(ticket.tokens, self._backend.tpm)
        if self._probe_wait:
            self._probing_until, self._probe_wait = now + self._probe_wait, 0.0
        # A request that starts a little late, because the machine is busy, does not delay those after it.
        interval = self._interval()
        due = self._last_sent + interval
        self._last_sent = due if due <= now < due + interval / 2 else now
        self._learned.sent(now)
        self._in_flight += 1
        return ticket

    def _expected_tokens(self) -> float:
        return self._tokens_a_request or _FIRST_GUESS_OF_TOKENS

    def _seconds_for(self, amount: float, limit_a_minute: float) -> float:
        return amount * 60 / limit_a_minute * _MARGIN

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
