"""Lets a task of any event loop wait for another thread."""

from __future__ import annotations

import asyncio
import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import TypeVar

import anyio
import anyio.lowlevel

T = TypeVar("T")


async def result_of(future: Future[T]) -> T:
    """Wait for a future without taking a thread. Being cancelled leaves the future as it is."""
    if not future.done():
        done = anyio.Event()
        wake = setter_for_threads(done)
        future.add_done_callback(lambda _: wake())
        await done.wait()
    return future.result()


def setter_for_threads(event: anyio.Event) -> Callable[[], None]:
    """Return a function by which any thread can set an event of the running loop."""
    # anyio's own bridge blocks the calling thread until the loop answers, so one busy loop would stall every request.
    call_soon: Callable[[Callable[[], None]], object]
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        call_soon = asyncio.get_running_loop().call_soon_threadsafe
    else:
        import trio

        call_soon = trio.lowlevel.current_trio_token().run_sync_soon

    def set_soon() -> None:
        with suppress(RuntimeError):  # The waiter's loop has ended.
            call_soon(event.set)

    return set_soon


class Worker:
    """A thread for one series of blocking steps, which a task may abandon, and which never delays the program's exit.

    anyio's pool of threads would do, but it deadlocks where gevent has patched after it was imported, as under
    `gunicorn --preload`.
    """

    def __init__(self) -> None:
        self._steps: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        threading.Thread(target=_run_each, args=[self._steps], name="jsonrail-request", daemon=True).start()
        #: Ends the thread after its current step.
        self.stop = weakref.finalize(self, self._steps.put, None)

    async def run(self, step: Callable[[], T]) -> T:
        future: Future[T] = Future()

        def run_step() -> None:
            try:
                future.set_result(step())
            except BaseException as error:
                future.set_exception(error)

        await anyio.lowlevel.checkpoint()
        self._steps.put(partial(copy_context().run, run_step))
        return await result_of(future)


def _run_each(steps: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    while step := steps.get():
        step()
        del step


class SharedSemaphore:
    """A first-come semaphore that tasks of any number of event loops can share."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._free = self._size
        self._queue: deque[Future[None]] = deque()
        # The garbage collector may end an abandoned turn while this thread is taking another.
        self._lock = threading.RLock()

    @asynccontextmanager
    async def enter(self) -> AsyncIterator[None]:
        """Wait for a turn, and hold it until the block ends."""
        if self._process != os.getpid():
            self._start_afresh()  # A fork has none of the tasks that had turns.
        turn: Future[None] | None = None
        with self._lock:
            if self._free:
                self._free -= 1
            else:
                turn = Future()
                self._queue.append(turn)
                self._let_in()
        try:
            if turn:
                await result_of(turn)
            yield
        finally:
            with self._lock:
                was_still_waiting = turn and turn.cancel()
                if not was_still_waiting:
                    self._free += 1
                    self._let_in()

    def _let_in(self) -> None:
        while self._free and self._queue:
            turn = self._queue.popleft()
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)
