"""The one attempt loop. Every entry point runs it, and it always streams.

The loop is an async generator that its consumer pulls, with no task behind it. Each turn makes one request. If that
fails, `Recovery` decides whether to ask the same endpoint again, to go to the next one, or to give up:

    request ──> success
       ^   └──> error ──> Recovery ──> RAISE
       └──────────────────── RETRY or FAIL_OVER
"""

from __future__ import annotations

import inspect
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Sequence
from contextlib import aclosing
from typing import Generic

import anyio

from jsonrail._types._errors import Abandoned, StringCut
from jsonrail._types._events import Restart
from jsonrail._types._options import Settings
from jsonrail._types._result import Attempt, Timings
from jsonrail.calls._clocks import CallClock
from jsonrail.calls._endpoint import Endpoint, in_order
from jsonrail.calls._exchange import Exchange, Job, Step
from jsonrail.calls._recovery import Next, Recovery
from jsonrail_schema import JsonrailError

logger = logging.getLogger("jsonrail")

#: How long an async `on_attempt` hook may delay a cancellation, in seconds.
_HOOK_GRACE = 1.0


class Call(Generic[Step]):
    """Makes requests until one succeeds or the recovery policy gives up.

    `review` is awaited after each valid reply, and fails the attempt by raising an `InvalidOutput`. What is learned
    about a constraint holds only for calls of the same `kind`.
    """

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        job: Job[Step],
        settings: Settings,
        *,
        review: Callable[[], Awaitable[None]] | None = None,
        kind: Hashable = None,
    ) -> None:
        self._endpoints = endpoints
        self._job = job
        self._settings = settings
        self._review = review
        self._kind = kind
        self.attempts: list[Attempt] = []
        self.timings = Timings(None, 0.0)
        #: The consumer has handed out something that it cannot take back, so a failure is final.
        self.committed = False
        #: The consumer can check that a new reply begins with what it has handed out.
        self.can_resume = False

    async def steps(self) -> AsyncGenerator[Step | Restart, None]:
        """Yield the steps of each reply, with a `Restart` between two replies."""
        clock = CallClock(self._settings.timeouts)
        untried = in_order(self._endpoints)
        recovery = self._take_endpoint(untried)
        while True:
            exchange = Exchange(self._job, recovery, clock)
            try:
                async with aclosing(exchange.steps()) as steps:
                    async for step in steps:
                        yield step
                if self._review:
                    await clock.wait(self._review)
            except JsonrailError as raised:
                error = raised
            except BaseException:
                await self._record_abandoned(exchange, clock)
                raise
            else:
                recovery.succeeded()
                await self._record(exchange.attempt(None), clock)
                return

            await self._record(exchange.attempt(error), clock)
            decision = recovery.after(error, self.attempts[-1].text, clock.left)
            out_of_endpoints = decision is Next.FAIL_OVER and not untried
            if decision is Next.RAISE or out_of_endpoints or self._is_too_late_to_retry(error):
                error = recovery.cause(error)
                error.attempts = tuple(self.attempts)
                raise error
            if exchange.had_output:
                yield Restart(error.message)
            if decision is Next.FAIL_OVER:
                recovery = self._take_endpoint(untried)
            await anyio.sleep(recovery.delay)

    def _take_endpoint(self, untried: list[Endpoint]) -> Recovery:
        endpoint = untried.pop(0)
        return Recovery(endpoint, self._job.modes, self._settings, kind=self._kind, last=not untried)

    def _is_too_late_to_retry(self, error: JsonrailError) -> bool:
        # A cut string is only a suspicion. The reply may be right, and a second one can show that.
        if isinstance(error, StringCut) and self.can_resume:
            return False
        return self.committed

    async def _record_abandoned(self, exchange: Exchange[Step], clock: CallClock) -> None:
        """Report a request that was cancelled or left unread. The server may well have billed it."""
        if not exchange.was_sent:
            return
        error = Abandoned("The call was cancelled, or its stream was closed, before the reply had been judged.")
        with anyio.move_on_after(_HOOK_GRACE, shield=True):
            try:
                await self._record(exchange.attempt(error), clock)
            except Exception:
                # Raising would replace the cancellation that is on its way to the caller.
                logger.exception("The on_attempt hook failed while an abandoned request was being reported.")

    async def _record(self, attempt: Attempt, clock: CallClock) -> None:
        self.attempts.append(attempt)
        first_token = self.timings.first_token
        if first_token is None and attempt.timings.first_token is not None:
            attempt_started = clock.elapsed - attempt.timings.total
            first_token = attempt_started + attempt.timings.first_token
        self.timings = Timings(first_token, clock.elapsed)
        _log(len(self.attempts), attempt)
        if self._settings.on_attempt:
            outcome = self._settings.on_attempt(attempt)
            if inspect.isawaitable(outcome):
                await outcome


def _log(number: int, attempt: Attempt) -> None:
    # The log gets the error's class and not its message, which can quote the prompt or the reply.
    if attempt.error:
        level, outcome = logging.INFO, type(attempt.error).__name__
    else:
        level, outcome = logging.DEBUG, "ok"
    message = "attempt %d on %s (mode %s): %s after %.3f s"
    logger.log(level, message, number, attempt.backend, attempt.mode, outcome, attempt.timings.total)
