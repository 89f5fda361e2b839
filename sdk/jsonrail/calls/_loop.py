"""The one attempt loop. Every entry point runs it, and it always streams."""

from __future__ import annotations

import inspect
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Generic

import anyio

from jsonrail._types._options import Settings
from jsonrail._types._result import Attempt, Timings
from jsonrail.calls._clocks import CallClock
from jsonrail.calls._endpoint import Endpoint, in_order
from jsonrail.calls._exchange import Exchange, Job, Step
from jsonrail.calls._recovery import Next, Recovery
from jsonrail.guard import Restart
from jsonrail_schema import JsonrailError

logger = logging.getLogger("jsonrail")


class Call(Generic[Step]):
    """Makes requests until one succeeds or the policy gives up."""

    def __init__(self, endpoints: Sequence[Endpoint], job: Job[Step], settings: Settings) -> None:
        self._endpoints = endpoints
        self._job = job
        self._settings = settings
        self.attempts: list[Attempt] = []
        self.timings = Timings(None, 0.0)
        #: Set by a consumer that has handed out something it cannot take back. A failure is then final.
        self.committed = False

    async def steps(self) -> AsyncGenerator[Step | Restart, None]:
        """The steps of each reply, with a `Restart` between two replies."""
        clock = CallClock(self._settings.timeouts)
        waiting = in_order(self._endpoints)
        recovery = self._next_endpoint(waiting)
        while True:
            exchange = Exchange(self._job, recovery, clock)
            try:
                async with aclosing(exchange.steps()) as steps:
                    async for step in steps:
                        yield step
            except JsonrailError as raised:
                error = raised
            else:
                await self._record(exchange.attempt(None), clock)
                return
            await self._record(exchange.attempt(error), clock)
            decision = recovery.after(error, self.attempts[-1].text, clock.left)
            if self.committed or decision is Next.RAISE or (decision is Next.FAIL_OVER and not waiting):
                error = recovery.cause(error)
                error.attempts = tuple(self.attempts)
                raise error
            if exchange.clock and exchange.clock.first_token is not None:
                yield Restart(error.message)
            if decision is Next.FAIL_OVER:
                recovery = self._next_endpoint(waiting)
            await anyio.sleep(recovery.delay)

    def _next_endpoint(self, waiting: list[Endpoint]) -> Recovery:
        endpoint = waiting.pop(0)
        return Recovery(endpoint, self._job.modes, self._settings, last=not waiting)

    async def _record(self, attempt: Attempt, clock: CallClock) -> None:
        self.attempts.append(attempt)
        first_token = self.timings.first_token
        if first_token is None and attempt.timings.first_token is not None:
            first_token = clock.elapsed - attempt.timings.total + attempt.timings.first_token
        self.timings = Timings(first_token, clock.elapsed)
        # The error's class and not its message, which can quote the prompt or the reply.
        logger.log(
            logging.INFO if attempt.error else logging.DEBUG,
            "attempt %d on %s (mode %s): %s after %.3f s",
            len(self.attempts),
            attempt.backend,
            attempt.mode,
            type(attempt.error).__name__ if attempt.error else "ok",
            attempt.timings.total,
        )
        if self._settings.on_attempt and inspect.isawaitable(outcome := self._settings.on_attempt(attempt)):
            await outcome
