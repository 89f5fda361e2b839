"""The event loop that runs the calls of blocking code, in a background thread.

All the blocking clients of a process use the same one, so they can share connections. It runs for as long as something
holds it: an open client, a call, or a backend's open connections.
"""

from __future__ import annotations

import asyncio
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from jsonrail._threads._waiting import Worker

#: How long a thread waits for the loop to unwind what has been cancelled, in seconds.
UNWINDING_TIME = 5.0
_LOOKUPS_AT_ONCE = 32

# The garbage collector may release a hold while this thread is taking another.
_lock = threading.RLock()
_shared: LoopThread | None = None


class LoopThread:
    """An asyncio loop and its thread. Get one from `hold_loop`."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.getaddrinfo = partial(_look_up, asyncio.Semaphore(_LOOKUPS_AT_ONCE))  # type: ignore[method-assign]
        #: For the id of each holder, what lets go of the loop when that is collected.
        self._holders: dict[int, weakref.finalize[..., Any]] = {}
        self._is_released = False
        self._process = os.getpid()
        self._stopped = asyncio.Event()
        #: A loop refers to its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread_id: int | None = None
        #: Where gevent has replaced threads by greenlets, this is one.
        self._thread: Any = threading.Thread(target=self._serve, name="jsonrail-portal", daemon=True)
        if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
            self._thread = sys.modules["gevent"].Greenlet(_hidden_from_other_greenlets, self._serve)

    @property
    def is_lost(self) -> bool:
        """Whether the loop will never run again: a fork lacks its thread, and an interpreter that ends freezes it."""
        return self._process != os.getpid() or sys.is_finalizing()

    @property
    def is_current(self) -> bool:
        return threading.get_ident() == self._thread_id and not self.loop.is_closed()

    @property
    def can_be_waited_for(self) -> bool:
        """The garbage collector may end a `with` block at any time and on any thread, the loop's own included."""
        return not (self.is_lost or self.is_current)

    def hold(self, holder: object) -> bool:
        """Keep the loop running until `holder` is released or collected. Return False if it is too late for that."""
        with _lock:
            if id(holder) not in self._holders:
                let_go = self._holders[id(holder)] = weakref.finalize(holder, self._let_go, id(holder))
                let_go.atexit = False  # The program's own exit handlers may still make calls.
            return not self._is_released

    def release(self, holder: object) -> None:
        """The last release stops the loop, which then closes what is still open on it."""
        if let_go := self._holders.get(id(holder)):
            let_go()

    def join_if_released(self) -> None:
        if self._is_released and self.can_be_waited_for:
            self._thread.join(UNWINDING_TIME)

    def call_soon(self, function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            self.loop.call_soon_threadsafe(function)

    def start_soon(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start a task, with a copy of this thread's context variables."""

        def start() -> None:
            # A caller that is inside trio has told anyio so by a context variable.
            if sniffio := sys.modules.get("sniffio"):
                sniffio.current_async_library_cvar.set(None)
            task = self.loop.create_task(work())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self.loop.call_soon_threadsafe(start)

    def _let_go(self, holder_id: int) -> None:
        global _shared
        if self.is_lost:
            return
        with _lock:
            del self._holders[holder_id]
            if self._holders:
                return
            self._is_released = True
            if _shared is self:
                _shared = None
        self.call_soon(self._stopped.set)

    def _serve(self) -> None:
        self._thread_id = threading.get_ident()
        runner = asyncio.Runner(loop_factory=lambda: self.loop)
        while not self._stopped.is_set():
            # asyncio lets these two end a loop. Raised by one client's async hook, they must not end the others' calls.
            with suppress(KeyboardInterrupt, SystemExit):
                runner.run(self._stopped.wait())
        runner.close()


def hold_loop(holder: object) -> LoopThread:
    """Hold the process's loop, and start it if need be. Code on that loop gets another, since it will block its own."""
    global _shared
    with _lock:
        if (shared := _shared) and not shared.is_current and shared.hold(holder):
            return shared
        thread = LoopThread()
        thread.hold(holder)
        _shared = _shared or thread
    thread._thread.start()
    return thread


async def _look_up(turns: asyncio.Semaphore, *arguments: Any, **keywords: Any) -> Any:
    """Resolve a host's name. asyncio's own pool of threads refuses work as soon as the main thread has ended."""
    async with turns:
        worker = Worker()
        try:
            return await worker.run(partial(socket.getaddrinfo, *arguments, **keywords))
        finally:
            worker.stop()


def _hidden_from_other_greenlets(run_loop: Callable[[], None]) -> None:
    """Run a loop that counts as running only while its own greenlet is.

    asyncio notes the running loop for the whole OS thread, so Django would take every request for async code.
    """
    greenlet = sys.modules["greenlet"]
    own = greenlet.getcurrent()
    hidden: asyncio.AbstractEventLoop | None = None
    has_ended = False

    def on_switch(event: str, greenlets: tuple[object, object]) -> None:
        nonlocal hidden
        if own in greenlets and not has_ended:
            running = asyncio._get_running_loop()
            asyncio._set_running_loop(hidden)
            hidden = running
        if earlier:
            earlier(event, greenlets)

    earlier = greenlet.settrace(on_switch)
    try:
        run_loop()
    finally:
        has_ended = True
        asyncio._set_running_loop(hidden)
        if greenlet.gettrace() is on_switch:
            greenlet.settrace(earlier)


def _leave_the_parents_loop() -> None:
    global _lock, _shared
    if _shared and not isinstance(_shared._thread, threading.Thread):
        # Unlike a thread, a greenlet lives on in a fork, where it would take the data of its parent's sockets.
        _shared._thread.kill(block=False)
        _shared.loop.set_exception_handler(lambda *_: None)  # Its tasks are left unfinished on purpose.
    _lock, _shared = threading.RLock(), None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_the_parents_loop)
