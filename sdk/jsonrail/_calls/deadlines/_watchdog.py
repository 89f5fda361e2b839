"""A deadline that stands still while our own event loop is blocked.

While a validator or any other code of this process holds the loop, a request cannot be sent and a reply cannot be read.
That time must not count against the server. So a wait is not given one timer, but ten ticks. A tick that comes late
shows for how long the loop was blocked, and the deadline moves back by as much.

For example, a wait of 1 s begins, and the loop is blocked from 0.05 s to 3 s. The tick that was due at 0.1 s comes at
3 s, so the deadline moves from 1 s to 3.9 s. One block can cost the server a tenth of its time at most.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from typing import Protocol

import anyio

_TICKS_A_WAIT = 10
#: A tick that is late by no more than this many seconds shows only the ordinary work of the loop.
_ORDINARY_DELAY = 0.025
#: A deadline that is this close has been reached. Sums of floats are not exact.
_ROUNDING = 1e-6


class Timer(Protocol):
    def cancel(self) -> None: ...


class EventLoop(Protocol):
    """The part of asyncio's event loop that deadlines need. anyio has no timer that calls a function."""

    def time(self) -> float: ...

    def call_at(self, when: float, callback: Callable[[], object], /) -> Timer: ...


class _TrioLoop:
    def __init__(self) -> None:
        import trio

        self._trio = trio

    def time(self) -> float:
        return self._trio.current_time()

    def call_at(self, when: float, callback: Callable[[], object], /) -> Timer:
        scope = self._trio.CancelScope()

        async def sleep_and_call() -> None:
            with scope:
                await self._trio.sleep_until(when)
                if not scope.cancel_called:
                    callback()

        self._trio.lowlevel.spawn_system_task(sleep_and_call)
        return scope


def running_loop() -> EventLoop:
    try:
        if asyncio.current_task():
            return asyncio.get_running_loop()
    except RuntimeError:
        pass  # No asyncio loop is running in this thread.
    return _TrioLoop()


class Watchdog:
    """Cancels a wait that takes too long. It watches one wait at a time, and its timer carries over to the next."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._timer: Timer | None = None
        self._tick_due = math.inf
        # These describe the current wait.
        self._scope: anyio.CancelScope | None = None
        self._started = 0.0
        self._allowed = 0.0
        self._latest = 0.0
        self._blocked = 0.0

    def start(self, scope: anyio.CancelScope, allowed: float, latest: float) -> None:
        """Cancel `scope` after `allowed` seconds in which the loop was free, or at the time `latest` in any case."""
        self._scope, self._allowed, self._latest = scope, allowed, latest
        self._started = self._loop.time()
        self._blocked = 0.0
        self._schedule_tick(self._started)

    def stop(self) -> float:
        """End the wait, and return the seconds of it in which the loop was free."""
        self._scope = None
        now = self._loop.time()
        return now - self._started - self._blocked - self._lateness(now)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._tick_due = None, math.inf

    def _deadline(self) -> float:
        return min(self._started + self._allowed + self._blocked, self._latest)

    def _lateness(self, now: float) -> float:
        """For how long the next tick has been overdue during this wait."""
        late = now - max(self._tick_due, self._started)
        return late if late > _ORDINARY_DELAY else 0.0

    def _schedule_tick(self, now: float) -> None:
        due = min(now + self._allowed / _TICKS_A_WAIT, self._deadline())
        if due < self._tick_due:
            self.close()
            self._timer, self._tick_due = self._loop.call_at(due, self._tick), due

    def _tick(self) -> None:
        now = self._loop.time()
        self._blocked += self._lateness(now)
        self._timer, self._tick_due = None, math.inf
        if self._scope is None:
            return
        if now >= self._deadline() - _ROUNDING:
            self._scope.cancel()
        else:
            self._schedule_tick(now)
