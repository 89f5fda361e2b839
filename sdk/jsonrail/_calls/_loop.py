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
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, Generic, NoReturn

import anyio

from jsonrail._calls._exchange import Exchange
from jsonrail._calls._job import (
    CheckFailed,
    FailedOver,
    Failure,
    Interrupted,
    Job,
    ModelMistake,
    ReplyHandler,
    ReplyT_co,
    StepT,
)
from jsonrail._calls._tracing import CallTrace, start_trace
from jsonrail._calls.deadlines._clocks import CallClock, seconds_or_infinity
from jsonrail._calls.recovery._endpoint import Endpoint, in_order
from jsonrail._calls.recovery._policy import Next, Recovery
from jsonrail._threads._caller import on_caller
from jsonrail._types._errors import Abandoned
from jsonrail._types._events import Restart
from jsonrail._types._result import Attempt, Timings
from jsonrail_schema import JsonrailError

logger = logging.getLogger("jsonrail")

#: How long an async `on_attempt` hook may delay a cancellation, in seconds.
_HOOK_GRACE = 1.0


class Call(Generic[ReplyT_co]):
    """Makes requests until one succeeds or the recovery policy gives up.

    `can_retry` says whether the consumer could still use another reply after an error. `before_retry` is awaited before
    each retry, with the error and the seconds of the wait that follows.
    """

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        job: Job[ReplyT_co],
        can_retry: Callable[[JsonrailError], bool],
        before_retry: Callable[[JsonrailError, float], Awaitable[None]] | None = None,
    ) -> None:
        self._endpoints = endpoints
        self._job = job
        self._settings = job.settings
        self._can_retry = can_retry
        self._before_retry = before_retry
        self._id = secrets.token_hex(8)
        self._trace: CallTrace | None = None
        self.attempts: list[Attempt] = []
        self.timings = Timings(None, 0.0)
        self._exchanges: list[Exchange[ReplyT_co]] = []

    @property
    def replies(self) -> list[ReplyT_co]:
        """The handler of each reply so far."""
        return [exchange.handler for exchange in self._exchanges if exchange.handler]

    @property
    def reply(self) -> ReplyT_co:
        """The handler of the latest reply. There is one from the first step on."""
        return self.replies[-1]

    async def steps(self: Call[ReplyHandler[StepT]]) -> AsyncGenerator[StepT | Restart, None]:
        """Yield the steps of each reply, with a `Restart` between two replies."""
        clock = CallClock(self._settings.timeouts)
        recoveries = self._recoveries()
        recovery = next(recoveries)
        with self._traced():
            while True:
                exchange = Exchange(self._job, recovery, clock, self._id)
                exchange.on_delta = self._trace.note if self._trace else None
                self._exchanges.append(exchange)
                try:
                    async with aclosing(exchange.steps()) as steps:
                        async for step in steps:
                            yield step
                    error = await clock.wait(partial(self._job.check, self.reply)) if self._settings.check else None
                except JsonrailError as raised:
                    error = raised
                    if exchange.succeeded:
                        # A check may make a call of its own, whose failure says nothing about this reply or endpoint.
                        await self._record(exchange, error, clock)
                        self._give_up(error, recovery)
                except BaseException:
                    await self._record_abandoned(exchange, clock)
                    raise

                if error is None:
                    recovery.succeeded()
                    await self._record(exchange, None, clock)
                    return
                await self._record(exchange, error, clock)
                following = self._next_recovery(recovery, recoveries, error, clock)
                has_had_effects = self._job.has_side_effects and exchange.was_validated
                if following is None or has_had_effects or not self._can_retry(error):
                    self._give_up(error, recovery)
                failure = _failure_of(exchange, recovery) if following is recovery else FailedOver()
                self._job.failed(exchange.handler, failure)
                if exchange.had_output:
                    yield Restart(error.message)
                recovery = following
                if self._before_retry:
                    await self._before_retry(error, recovery.delay)
                await recovery.turns.rest(clock, recovery.delay)

    def _next_recovery(
        self, current: Recovery, fallbacks: Iterator[Recovery], error: JsonrailError, clock: CallClock
    ) -> Recovery | None:
        """Return the state of the endpoint that is to be asked next, or `None` to give up."""
        match current.after(error, self.attempts[-1].text, clock.left):
            case Next.RETRY:
                return current
            case Next.FAIL_OVER:
                return next(fallbacks, None)
            case Next.RAISE:
                return None

    def _give_up(self, error: JsonrailError, recovery: Recovery) -> NoReturn:
        error = recovery.final_error(error)
        error.attempts = tuple(self.attempts)
        raise error

    def _recoveries(self) -> Iterator[Recovery]:
        """Yield the state for each endpoint that the call goes to, as it gets there."""
        timeouts = self._settings.timeouts
        patience = min(seconds_or_infinity(timeouts.no_progress), seconds_or_infinity(timeouts.total))
        if self._job.is_bulk and len(self._endpoints) == 1:
            # With no fallback to try first, bulk work waits out a limit or an outage from the start.
            yield Recovery(self._endpoints[0], self._job, last=True, patience=patience)
            return

        endpoints = in_order(self._endpoints)
        limited = []
        for endpoint in endpoints:
            recovery = Recovery(endpoint, self._job, last=endpoint is endpoints[-1])
            yield recovery
            # This is noted now, since another call may have been answered there by the time that this one returns.
            if recovery.turns.throttle.is_worth_waiting_for(patience):
                limited.append(recovery)
        if self._job.is_bulk and limited:
            # No fallback could help. Of the endpoints that are limited or down, wait for the one that answered last.
            likeliest = max(limited, key=lambda recovery: recovery.turns.throttle.last_answer).endpoint
            yield Recovery(likeliest, self._job, last=True, patience=patience)

    @contextmanager
    def _traced(self) -> Iterator[None]:
        self._trace = start_trace(self._id, self._job.task_id, self._settings)
        failure: BaseException | None = None
        try:
            yield
        except BaseException as error:
            failure = error if isinstance(error, Exception) else Abandoned("The call was cancelled.")
            raise
        finally:
            if self._trace:
                self._trace.end(failure)

    async def _record_abandoned(self, exchange: Exchange[Any], clock: CallClock) -> None:
        """Report a request that was cancelled or left unread. The server may well have billed it."""
        if exchange.handler is None:
            return
        error = Abandoned("The call was cancelled, or its stream was closed, before the reply had been judged.")
        with anyio.move_on_after(_HOOK_GRACE, shield=True):
            try:
                await self._record(exchange, error, clock)
            except Exception:
                # Raising would replace the cancellation that is on its way to the caller.
                logger.exception("The on_attempt hook failed while an abandoned request was being reported.")

    async def _record(self, exchange: Exchange[Any], error: JsonrailError | None, clock: CallClock) -> None:
        attempt = exchange.attempt(error)
        self.attempts.append(attempt)
        first_token = self.timings.first_token
        if first_token is None and attempt.timings.first_token is not None:
            attempt_started = clock.elapsed - attempt.timings.total
            first_token = attempt_started + attempt.timings.first_token
        self.timings = Timings(first_token, clock.elapsed)
        _log(len(self.attempts), attempt)
        if self._trace:
            self._trace.add(attempt, exchange.backend)
        if self._settings.on_attempt:
            outcome = await on_caller(self._settings.on_attempt, attempt, even_if_cancelled=True)
            if inspect.isawaitable(outcome):
                await outcome


def _failure_of(exchange: Exchange[Any], recovery: Recovery) -> Failure:
    if recovery.mistake is None:
        return Interrupted()
    return CheckFailed(recovery.mistake) if exchange.succeeded else ModelMistake(recovery.mistake)


def _log(number: int, attempt: Attempt) -> None:
    # The log gets the error's class and not its message, which can quote the prompt or the reply.
    if attempt.error:
        level, outcome = logging.INFO, type(attempt.error).__name__
    else:
        level, outcome = logging.DEBUG, "ok"
    message = "attempt %d on %s (mode %s): %s after %.3f s"
    logger.log(level, message, number, attempt.backend, attempt.mode, outcome, attempt.timings.total)
