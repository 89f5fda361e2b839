"""Runs async code for blocking callers, on an event loop in a thread of its own."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from jsonrail._types._errors import ConfigError

R = TypeVar("R")


class Portal:
    """Starts on first use. It works inside a running event loop, since it does not use the caller's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._portal: BlockingPortal | None = None
        self._stop: Callable[[], object] = lambda: None
        self._process = os.getpid()
        self._loop_thread: int | None = None

    @property
    def started(self) -> bool:
        # Threads do not survive a fork.
        return self._portal is not None and self._process == os.getpid()

    def call(self, step: Callable[[], Awaitable[R]]) -> R:
        """Run `step` on the portal's loop, and wait for its result."""
        self._refuse_own_thread()
        finished = threading.Event()

        async def run() -> R:
            try:
                return await step()
            finally:
                finished.set()

        future = self._running().start_task_soon(run)
        try:
            return future.result()
        finally:
            # After Ctrl-C, let the request unwind before the caller's own clean-up touches it.
            if future.cancel():
                finished.wait(timeout=5)

    def finish(self, close: Callable[[], Awaitable[object]]) -> None:
        """Run a clean-up, which the garbage collector may ask for at exit or on the loop's own thread."""
        with suppress(RuntimeError):
            if self._portal and self.started and not sys.is_finalizing():
                self._portal.call(close)

    def iterate(self, items: AsyncIterator[R]) -> Iterator[R]:
        """Turn an async iterator into a blocking one."""
        while True:
            try:
                item = self.call(items.__anext__)
            except StopAsyncIteration:
                return
            yield item

    @contextmanager
    def enter(self, manager: AbstractAsyncContextManager[R]) -> Iterator[R]:
        """Turn an async context manager into a blocking one."""
        self._refuse_own_thread()
        with self._running().wrap_async_context_manager(manager) as value:
            yield value

    def close(self) -> None:
        with self._lock:
            self._stop()
            self._portal = None

    def _refuse_own_thread(self) -> None:
        if threading.get_ident() == self._loop_thread and self.started:
            raise ConfigError(
                "A SyncClient was called from its own thread, where it would wait for itself.",
                hint="Hooks, checks and the iterable given to `map` run there. Use a second SyncClient in them.",
            )

    def _running(self) -> BlockingPortal:
        with self._lock:
            if self._portal is None or not self.started:
                stack = ExitStack()
                self._portal, self._process = stack.enter_context(start_blocking_portal()), os.getpid()
                self._loop_thread = self._portal.call(threading.get_ident)
                self._stop = weakref.finalize(self, _stop, self._portal, stack, self._process)
            return self._portal


def _stop(portal: BlockingPortal, stack: ExitStack, process: int) -> None:
    if process != os.getpid():
        return

    def stop() -> None:
        with stack:
            portal.call(partial(portal.stop, cancel_remaining=True))

    # The garbage collector may run this on the loop's own thread, which cannot wait for itself.
    if threading.current_thread() is threading.main_thread():
        stop()
    else:
        threading.Thread(target=stop, daemon=True).start()
