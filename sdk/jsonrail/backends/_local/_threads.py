"""The engine's threads. Nothing is tied to one loop, so an engine outlives a loop."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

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
