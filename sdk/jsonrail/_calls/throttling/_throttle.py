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
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

import anyio
from anyio.lowlevel import RunVar

from jsonrail._calls.throttling._failures import Failures, Ticket
from jsonrail._calls.throttling._learned_rate import LearnedRate
from jsonrail._calls.throttling._pause import Pause
from jsonrail._calls.throttling._stated_limits import StatedLimits
from jsonrail._threads._waiting import setter_for_threads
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


class _Queues:
    """The calls of one event loop that wait at a gate."""

    def __init__(self) -> None:
        # Single calls have their own queue, so that they do not wait out a pause of the bulk work.
        self.single = anyio.Lock(fast_acquire=True)
        self.bulk = anyio.Lock(fast_acquire=True)
        self.priority = anyio.Lock(fast_acquire=True)
        self.newest: object = None


_queues: RunVar[WeakKeyDictionary[Throttle, _Queues]] = RunVar("queues")


class Throttle:
    """One endpoint's gate. Each event loop has its own queues there, and the first calls of all those take turns."""

    def __init__(self, backend: Backend, now: Callable[[], float] = time.monotonic) -> None:
        self._backend = backend
        self.now = now
        #: It is held while the throttle or its `failures` change, and never across a wait.
        self.lock = threading.RLock()
        self._stated = StatedLimits(backend)
        self._quota_interval = 0.0
        self._pause = Pause()
        self._learned = LearnedRate()
        self.failures = Failures()
        #: The functions that wake the calls which sleep at the gate.
        self._sleepers: list[Callable[[], None]] = []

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

    def sibling(self) -> Throttle:
        """Return a gate for another key, which shares only `rpm` and `tpm` with this one."""
        other = Throttle(self._backend, self.now)
        other.lock, other._stated = self.lock, self._stated
        return other

    # Waiting for a turn

    def admit_at_once(self, prompt_tokens: int) -> Ticket | None:
        """Return a ticket for a single call if nothing holds it back, which is the usual case."""
        with self.lock:
            if self._queues().single.locked() or max(self._pause.asked_until, self._stated.due) > self.now():
                return None
            return self._issue_ticket(prompt_tokens)

    async def admit_single(self, patience: float, prompt_tokens: int) -> Ticket:
        """Wait for a single call's turn. If the server has asked for a pause longer than `patience`, try anyway."""
        pause = self._pause.asked_until - self.now()
        if 0 < pause <= patience:
            await anyio.sleep(pause)
        async with self._queues().single, self._once_due(lambda: self._stated.due):
            return self._issue_ticket(prompt_tokens)

    async def admit_bulk(self, patience: float, prompt_tokens: int, *, is_first: bool) -> Ticket:
        """Wait for a bulk call's turn. Once there has been no progress for `patience` seconds, pauses are ignored.

        Calls that fail in a row may be bad prompts that stand together. So the probe is the newest prompt that waits.
        """
        queues, this_call = self._queues(), object()
        if is_first:
            queues.newest = this_call

        def due() -> float:
            return math.inf if queues.priority.locked() else self._bulk_due(patience)

        try:
            while True:
                async with queues.bulk, self._once_due(due):
                    if not self.failures.hit_every_call or queues.newest in (this_call, None):
                        return self._issue_ticket(prompt_tokens)
                # A free lock is taken without yielding, and the newest call has to run to give up its place.
                await anyio.lowlevel.checkpoint()
        finally:
            if queues.newest is this_call:
                queues.newest = None

    async def admit_with_priority(self, patience: float, prompt_tokens: int) -> Ticket:
        """Like `admit_bulk`, but ahead of all the calls that wait there."""
        try:
            async with self._queues().priority, self._once_due(lambda: self._bulk_due(patience)):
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
        self._quota_interval = self._stated.interval_for(quotas, self.in_flight)

    def finished(self, ticket: Ticket, tokens: int) -> None:
        """Note that the ticket's request has ended in any way, and what it has used."""
        with self.lock:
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
        if self._failing_since is not None and not (self.in_flight or self._sleepers):
            self._failing_since = self.now()
            self._pause.reset()

    def _bulk_due(self, patience: float) -> float:
        if self._failing_since is not None and not self.is_worth_waiting_for(patience):
            return self._stated.due
        # A header may ask for any pause or pace, such as that of a limit for the day.
        paced = min(max(self._pause.due, self._last_sent + self._interval()), self._last_sent + patience)
        return max(self._stated.due, paced, self._slow_start_due())

    def _interval(self) -> float:
        return max(self._learned.interval, self._quota_interval)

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

    def _queues(self) -> _Queues:
        of_this_loop = _queues.get(None)
        if of_this_loop is None:
            of_this_loop = WeakKeyDictionary()
            _queues.set(of_this_loop)
        if self not in of_this_loop:
            of_this_loop[self] = _Queues()
        return of_this_loop[self]

    @asynccontextmanager
    async def _once_due(self, due: Callable[[], float]) -> AsyncIterator[None]:
        """Sleep until the time that `due` gives, which any change may move. Then run the block under the lock."""
        while True:
            with self.lock:
                seconds = due() - self.now()
                if seconds <= 0:
                    yield
                    return
                changed = anyio.Event()
                wake = setter_for_threads(changed)
                self._sleepers.append(wake)
            try:
                with anyio.move_on_after(seconds):
                    await changed.wait()
            finally:
                self._sleepers.remove(wake)

    def _wake(self) -> None:
        for wake in list(self._sleepers):
            wake()
