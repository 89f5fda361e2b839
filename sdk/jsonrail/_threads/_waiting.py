"""Lets a task of any event loop wait for another thread, without taking a thread itself."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


async def result_of(future: Future[T]) -> T:
    """Wait for a future without taking a thread. Being cancelled leaves the future as it is."""
    if not future.done():
        done, call_soon = anyio.Event(), _call_soon_from_thread()

        def wake(_: Future[T]) -> None:
            with suppress(RuntimeError):  # The waiter's loop has ended.
                call_soon(done.set)

        future.add_done_callback(wake)
        await done.wait()
    return future.result()


def _call_soon_from_thread() -> Callable[[Callable[[], None]], Any]:
    # anyio's own bridge blocks the calling thread until the loop answers, so one busy loop would stall every request.
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        return asyncio.get_running_loop().call_soon_threadsafe
    import trio

    return trio.lowlevel.current_trio_token().run_sync_soon


class SharedSemaphore:
    """A first-come semaphore that tasks of any number of event loops can share."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._queue: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def enter(self) -> AsyncIterator[None]:
        """Wait for a turn, and hold it until the block ends."""
        turn: Future[None] = Future()
        with self._lock:
            self._queue.append(turn)
            self._let_in()
        try:
            await result_of(turn)
            yield
        finally:
            with self._lock:
                was_still_waiting = turn.cancel()
                if not was_still_waiting:
                    self._free += 1
                    self._let_in()

    def _let_in(self) -> None:
        while self._free and self._queue:
            turn = self._queue.popleft()
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)
