"""A blocking client's way to the event loop that runs its calls."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar

import anyio

from jsonrail._client._tracebacks import ShortTraceback
from jsonrail._threads._caller import Caller, on_caller
from jsonrail._threads._loop_thread import LoopThread, hold_loop
from jsonrail._types._errors import ConfigError

R = TypeVar("R")

_END: Any = object()


class Portal:
    """Holds the loop from its first use until it is closed or collected. It never uses a loop of the caller's."""

    def __init__(self) -> None:
        self._thread: LoopThread | None = None

    @property
    def started(self) -> bool:
        return self._thread is not None and not self._thread.is_lost

    def call(self, step: Callable[[], Awaitable[R]]) -> R:
        """Run `step` on the loop, and wait for its result."""
        with ShortTraceback(), self._caller() as caller:
            return caller.call(step)

    def finish(self, close: Callable[[], Awaitable[object]]) -> None:
        """Run a clean-up, unless the loop cannot be waited for. It then closes what is collected, or has ended."""
        if self._thread.can_be_waited_for if self._thread else not sys.is_finalizing():
            self.call(close)

    def iterate(self, items: AsyncIterator[R]) -> Iterator[R]:
        """Turn an async iterator into a blocking one."""
        while (item := self.call(partial(anext, items, _END))) is not _END:
            yield item

    @contextmanager
    def iterate_inside(self, manager: AbstractAsyncContextManager[AsyncIterator[R]]) -> Iterator[Iterator[R]]:
        """Do the same for a context manager that gives an iterator, and whose tasks go on between the items."""
        entered: Future[AsyncIterator[R]] = Future()

        async def stay_inside() -> None:
            async with manager as items:
                await on_caller(entered.set_result, items)
                await anyio.sleep_forever()

        def next_of(items: AsyncIterator[R]) -> R:
            if caller.is_cancelled:
                raise ConfigError(
                    "The remaining calls were cancelled, by an interruption or by the end of their `with` block.",
                    hint="Take the outcomes inside the block. To go on after Ctrl-C, run again with a store.",
                )
            item: R = caller.call(partial(anext, items, _END))
            return item

        with self._caller() as caller:
            inside = caller.start(stay_inside)
            caller.wait(entered, inside)
            if entered.done():
                # A generator would seem to be at its end once it had raised.
                yield iter(partial(next_of, entered.result()), _END)
                caller.cancel()
                caller.wait(inside)
            inside.result()

    def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            thread.release(self)
            thread.join_if_released()

    def _caller(self) -> Caller:
        if sys.is_finalizing():
            raise ConfigError(
                "A call was made while the interpreter was shutting down.",
                hint="Make it earlier, as from a function that is registered with atexit.",
            )
        thread = self._thread
        if thread is None or thread.is_lost:
            thread = self._thread = hold_loop(self)
        if thread.is_current:
            raise ConfigError(
                "A blocking client was called from an async hook or check, which runs on the loop that it waits for.",
                hint="Make that a plain function, or await a Client in it.",
            )
        return Caller(thread)
