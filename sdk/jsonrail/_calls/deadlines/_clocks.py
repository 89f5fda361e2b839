"""The deadlines of a call and of each of its requests."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from jsonrail._calls.deadlines._watchdog import Watchdog, running_loop
from jsonrail._threads._caller import on_caller
from jsonrail._types._errors import DeadlineExceeded, FirstTokenTimeout, ReasoningTimeout, StallTimeout, TotalTimeout
from jsonrail._types._options import Timeouts

R = TypeVar("R")


def seconds_or_infinity(limit: float | None) -> float:
    return math.inf if limit is None else limit


class CallClock:
    """The total deadline. It runs on wall time, less the time spent loading a model."""

    def __init__(self, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self.loop = running_loop()
        self._started = self.loop.time()
        self._total = seconds_or_infinity(timeouts.total)

    @property
    def elapsed(self) -> float:
        return self.loop.time() - self._started

    @property
    def deadline(self) -> float:
        return self._started + self._total

    @property
    def left(self) -> float:
        return self.deadline - self.loop.time()

    async def off_the_clock(self, work: Awaitable[R]) -> R:
        """Await `work` without counting its time."""
        elapsed = self.elapsed
        try:
            return await work
        finally:
            self._started = self.loop.time() - elapsed

    async def wait(self, step: Callable[[], Awaitable[R]]) -> R:
        """Await `step`, or raise `TotalTimeout` when the deadline passes."""
        with anyio.move_on_after(self.left):
            return await step()
        raise self.expired()

    async def on_caller(self, function: Callable[[], R]) -> R:
        """Run the caller's own code. The wait for a blocking caller that is busy with other outcomes is not counted."""
        elapsed = self.elapsed

        def run() -> R:
            self._started = self.loop.time() - elapsed
            return function()

        return await on_caller(run)

    def expired(self) -> TotalTimeout:
        return TotalTimeout(
            f"The call did not finish within {self.timeouts.total:g} s.",
            hint="Raise Timeouts(total=...), or ask for a shorter reply.",
        )


class ReplyClock:
    """The deadlines of one request.

    Each deadline is a budget of seconds. Only waiting for the backend spends it, so a slow consumer cannot trip it.
    Only real output refills it, so keep-alives cannot hold it off. Time in which our event loop is blocked is free.

    For example, with `first_token=10` and `between_tokens=2`, the budget for silence starts at 10 s. Three keep-alives
    that are 3 s apart leave 1 s of it. If a token then arrives, the budget is set to 2 s, as it is after every token.
    """

    def __init__(self, call: CallClock, backend: str) -> None:
        self._call = call
        self._backend = backend
        self._timeouts = call.timeouts
        self._started = call.elapsed
        self._silence_left = seconds_or_infinity(self._timeouts.first_token)
        self._reasoning_left = seconds_or_infinity(self._timeouts.reasoning)
        self._reasoning = False
        self._watchdog = Watchdog(call.loop)
        self.first_token: float | None = None

    @property
    def elapsed(self) -> float:
        return self._call.elapsed - self._started

    def progressed(self, *, reasoning: bool) -> None:
        """Note that output has arrived, and whether it was reasoning."""
        if self.first_token is None:
            self.first_token = self.elapsed
        self._silence_left = seconds_or_infinity(self._timeouts.between_tokens)
        self._reasoning = reasoning

    def busy(self) -> None:
        """Note hidden work. It counts as reasoning, and may be silent for as long as either kind of wait."""
        timeouts = self._timeouts
        self._silence_left = max(
            seconds_or_infinity(timeouts.between_tokens), seconds_or_infinity(timeouts.first_token)
        )
        self._reasoning = True

    def queued(self) -> None:
        """Note that the backend has been serving other requests, which is not this one's silence."""
        timeouts = self._timeouts
        seconds = timeouts.first_token if self.first_token is None else timeouts.between_tokens
        self._silence_left = seconds_or_infinity(seconds)

    def shorten(self, seconds: float) -> None:
        """Allow at most this much more silence."""
        self._silence_left = min(self._silence_left, seconds)

    async def wait(self, step: Callable[[], Awaitable[R]]) -> R:
        """Await `step`, or raise the error of whichever deadline passes first."""
        total_left = self._call.left
        reasoning_left = self._reasoning_left if self._reasoning else math.inf
        allowed = min(reasoning_left, self._silence_left)
        # A backend that always has something ready never reaches a checkpoint, so the scope alone would not stop it.
        if allowed > 0 and total_left > 0:
            with anyio.CancelScope() as scope:
                self._watchdog.start(scope, allowed, self._call.deadline)
                try:
                    return await step()
                finally:
                    self._spend(self._watchdog.stop())
        if total_left <= allowed or self._call.left <= 0:
            raise self._call.expired()
        if allowed == reasoning_left:
            raise self._reasoning_timeout()
        raise self._silence_timeout()

    def close(self) -> None:
        self._watchdog.close()

    def _spend(self, seconds: float) -> None:
        self._silence_left -= seconds
        if self._reasoning:
            self._reasoning_left -= seconds

    def _reasoning_timeout(self) -> DeadlineExceeded:
        return ReasoningTimeout(
            f"{self._backend} was still reasoning after {self._timeouts.reasoning:g} s.",
            hint="Raise Timeouts(reasoning=...), or lower the model's reasoning effort.",
        )

    def _silence_timeout(self) -> DeadlineExceeded:
        if self.first_token is None:
            return FirstTokenTimeout(
                f"{self._backend} sent no output within {self._timeouts.first_token:g} s.",
                hint="Check that the server is not overloaded, raise Timeouts(first_token=...), or add a fallback.",
            )
        return StallTimeout(
            f"{self._backend} fell silent in mid-reply for {self._timeouts.between_tokens or 0:g} s.",
            hint="Check the server's load and any proxy that buffers streams, or raise Timeouts(between_tokens=...).",
        )
