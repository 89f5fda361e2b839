"""Runs the program's own code on the thread that made a blocking call.

Database connections, locks and thread-local settings belong to a thread, and Django refuses queries beside a running
loop. So whatever may run a validator, a check, a hook or an iterable of the program's goes through `on_caller`. In an
async program that is a plain call.
"""

from __future__ import annotations

import asyncio
import itertools
import queue
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, Self, TypeVar

import anyio

from jsonrail._threads._loop_thread import UNWINDING_TIME, LoopThread, hold_loop

R = TypeVar("R")

_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)
_END: Any = object()


class _Errand(Generic[R]):
    """A function that a task waits for the caller to run."""

    def __init__(self, function: Callable[[], R], *, is_owed: bool) -> None:
        self._function = function
        #: It is run even after the call has been cancelled.
        self.is_owed = is_owed
        self.is_over = asyncio.Event()
        self._has_begun = False
        self._values: list[R] = []
        self._error: BaseException | None = None

    def run(self) -> None:
        """Run the function, unless it has been. An interruption such as Ctrl-C is the caller's own, and is raised."""
        if self._has_begun:
            return
        self._has_begun = True
        try:
            self._values.append(self._function())
        except Exception as error:
            self._error = error

    def result(self) -> R:
        if self._values:
            return self._values[0]
        raise self._error or asyncio.CancelledError


class Caller:
    """A thread that starts work on the loop, and runs the errands of that work while it waits.

    Leaving its `with` block cancels what is still running, as after Ctrl-C, and waits for that to unwind.
    """

    def __init__(self, thread: LoopThread) -> None:
        self.thread = thread
        self._outer = _caller.get()
        self._running: dict[Future[Any], anyio.CancelScope | None] = {}
        self._errands: deque[_Errand[Any]] = deque()
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.is_cancelled = False
        self.has_left = False

    @property
    def is_nested(self) -> bool:
        """Whether the call comes from a validator, a hook or the consumer of another, which it therefore holds up."""
        return self._outer is not None and not self._outer.has_left

    def __enter__(self) -> Self:
        if not self.thread.hold(self):
            self.thread = hold_loop(self)  # Another thread has just closed the client.
        _caller.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._running and not self.thread.is_lost:
                self.cancel()
            if self.thread.can_be_waited_for:
                self._serve_until(lambda: not self._running, time.monotonic() + UNWINDING_TIME)
        finally:
            self.has_left = True
            if self._errands:
                self.thread.call_soon(self._run_errands)
            if _caller.get() is self:  # The garbage collector runs in the context of some other call.
                _caller.set(self._outer)
            self.thread.release(self)

    # On the caller's thread

    def start(self, step: Callable[[], Awaitable[R]]) -> Future[R | None]:
        """Start `step` on the loop. If it is cancelled, its result is `None`."""
        future: Future[R | None] = Future()
        self._running[future] = None
        self.thread.start_soon(partial(self._run, step, future))
        return future

    def wait(self, *futures: Future[Any]) -> None:
        """Run errands until one of the futures is done. An interruption such as Ctrl-C cancels all the work."""
        try:
            self._serve_until(lambda: any(future.done() for future in futures), None)
        except BaseException:
            self.cancel()
            raise

    def call(self, step: Callable[[], Awaitable[R]]) -> R:
        future: Future[Any] = self.start(step)
        self.wait(future)
        result: R = future.result()
        return result

    def cancel(self) -> None:
        self.is_cancelled = True
        self.thread.call_soon(self._cancel_scopes)

    def _serve_until(self, is_done: Callable[[], bool], deadline: float | None) -> None:
        while True:
            self._run_errands()
            if is_done():
                return
            try:
                self._news.get(timeout=None if deadline is None else max(deadline - time.monotonic(), 0))
            except queue.Empty:
                return

    def _run_errands(self) -> None:
        while self._errands:
            # It stays in the queue until its task has been told, so that Ctrl-C cannot lose it at any point.
            errand = self._errands[0]
            if errand.is_owed or not self.is_cancelled:
                errand.run()
            self.thread.call_soon(errand.is_over.set)
            self._errands.popleft()

    # On a worker thread

    def run_for_worker(self, function: Callable[..., R], *arguments: Any) -> R:
        if self.has_left:
            return function(*arguments)
        errand = _Errand(partial(function, *arguments), is_owed=False)
        return asyncio.run_coroutine_threadsafe(self.run_errand(errand), self.thread.loop).result()

    # On the loop's thread

    async def run_errand(self, errand: _Errand[R]) -> R:
        self._errands.append(errand)
        if self.has_left:
            self._run_errands()
        self._news.put(None)
        # Like a plain call, it cannot be cancelled while it runs.
        with anyio.CancelScope(shield=True):
            await errand.is_over.wait()
        return errand.result()

    async def _run(self, step: Callable[[], Awaitable[R]], future: Future[R | None]) -> None:
        _caller.set(self)
        result = None
        try:
            with anyio.CancelScope() as self._running[future]:
                if not self.is_cancelled:
                    result = await step()
        except BaseException as error:
            settle = partial(future.set_exception, error)
        else:
            settle = partial(future.set_result, result)
        del self._running[future]
        settle()
        self._news.put(None)

    def _cancel_scopes(self) -> None:
        for scope in filter(None, list(self._running.values())):
            scope.cancel()


def blocking_caller() -> Caller | None:
    """The blocking caller that the current task works for, if it has one."""
    caller = _caller.get()
    # A validator may run an event loop of its own, whose tasks inherit the variable.
    return caller if caller and caller.thread.is_current and not caller.has_left else None


async def on_caller(function: Callable[..., R], *arguments: Any, even_if_cancelled: bool = False) -> R:
    """Call a function that may run the program's own code."""
    if caller := blocking_caller():
        return await caller.run_errand(_Errand(partial(function, *arguments), is_owed=even_if_cancelled))
    return function(*arguments)


def is_nested_call() -> bool:
    caller = blocking_caller()
    return caller is not None and caller.is_nested


@contextmanager
def keeping_the_loop(holder: object) -> Iterator[None]:
    """Within a blocking call, keep the loop running for `holder`, even after every client has been closed."""
    thread = caller.thread if (caller := blocking_caller()) else None
    del caller
    if thread:
        thread.hold(holder)
    try:
        yield
    finally:
        if thread:
            thread.release(holder)


class EachOnCaller(Generic[R]):
    """Iterates over what may run the program's own code to make each item. Unlike a generator, it needs no closing."""

    def __init__(self, items: Iterable[R]) -> None:
        # A chain calls `iter` only when its first item is asked for.
        self._items = itertools.chain(items)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> R:
        item: R = await on_caller(next, self._items, _END)
        if item is _END:
            raise StopAsyncIteration
        return item
