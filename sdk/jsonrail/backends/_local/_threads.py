"""Lets event loops wait for the engine's threads. Nothing is tied to one loop, so an engine outlives a loop."""

from __future__ import annotations

import asyncio
import atexit
import ctypes
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio

T = TypeVar("T")

_EXIT_WAIT = 10.0
_threads: weakref.WeakSet[_Thread] = weakref.WeakSet()
#: The names of the threads that were at work in a parent process when this one was forked.
_lost_in_fork: set[str] = set()


class _Thread(threading.Thread):
    #: Ends the work early. It is `None` once the work is over.
    stop: Callable[[], None] | None = None

    def interrupt(self) -> None:
        """Make the thread exit at its next line of Python.

        Python has no plain way to do this. The decode thread needs none, since it checks for a stop between steps. But
        a load is one call of `from_pretrained`, which can take minutes and cannot be cancelled. Waiting for it would
        hang Ctrl-C, leaving it running can abort the process (see `_stop_threads`), and a subprocess could not hand
        the model over. This runs only while the interpreter exits, so the half-done work is never used.
        """
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(SystemExit))


def in_thread(work: Callable[[], T], name: str, stop: Callable[[], None] | None = None) -> Future[T]:
    """Start `work` on a thread of its own, so that slow work never queues behind other slow work.

    When the program ends, the work is told to `stop`, or else interrupted.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            try:
                result = work()
            finally:
                # This comes first, because whoever waits for the future may fork at once.
                thread.stop = None
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    thread = _Thread(target=run, name=f"jsonrail-{name}", daemon=True)
    thread.stop = stop or thread.interrupt
    # The thread is noted before it starts, since another thread may fork as soon as the work has begun.
    _threads.add(thread)
    thread.start()
    return future


@atexit.register
def _stop_threads() -> None:
    """End our threads before the interpreter does: a daemon thread that is inside torch then aborts the process."""
    for thread in list(_threads):
        if not thread.is_alive():
            continue
        if stop := thread.stop:
            stop()
        thread.join(_EXIT_WAIT)


def was_running_at_fork(name: str) -> bool:
    """Whether this process is a fork that was made while `in_thread` was running work of this name."""
    return f"jsonrail-{name}" in _lost_in_fork


def _forget_threads() -> None:
    """A forked process has only the thread that forked."""
    _lost_in_fork.update(thread.name for thread in _threads if thread.stop)
    _threads.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_threads)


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
