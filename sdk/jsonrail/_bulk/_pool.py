"""Many calls at once, in bounded memory.

A feeder task waits for a free slot, reads one prompt and starts a task for it. That task gives its slot back only when
the consumer has taken its outcome. So at most `concurrency` prompts and outcomes exist at a time, besides a few prompts
that wait to be asked again, and a slow consumer holds back the input.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sized
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Self

import anyio

from jsonrail._bulk._progress import progress_bar
from jsonrail._calls._task_groups import ungrouped
from jsonrail._calls.throttling._slots import Slot, Slots, current_slot
from jsonrail._threads._caller import EachOnCaller, blocking_caller, on_caller
from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Task
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result
from jsonrail_schema import JsonrailError

Prompts = Iterable[Prompt | Task] | AsyncIterable[Prompt | Task]
Outcome = Result[Any] | JsonrailError


def check_arguments(prompts: Prompts, concurrency: int) -> None:
    if isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable | AsyncIterable):
        raise ConfigError("Expected many prompts.", hint="Pass a list, an iterable or an async iterable of prompts.")
    if not isinstance(concurrency, int) or concurrency < 1:
        raise ConfigError(f"concurrency is {concurrency!r}.", hint="Give a whole number from 1.")


class Pool:
    """Runs `call` on each input. Inside `running`, it is an async iterator of `(index, outcome)` pairs.

    If the caller's own code raises, no further call starts. Those that are running are paid for, so they finish and are
    handed out before the iteration raises. `when_done` is called once every input has had its outcome.
    """

    def __init__(
        self,
        call: Callable[[int, Prompt | Task], Awaitable[Outcome]],
        concurrency: int,
        when_done: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._call = call
        self._when_done = when_done
        self._slots = Slots(concurrency)
        self._send, self._receive = anyio.create_memory_object_stream[tuple[int, Outcome]]()
        self._feeding = anyio.CancelScope()
        self._bug: Exception | None = None

    @asynccontextmanager
    async def running(self, prompts: Prompts, *, progress: bool) -> AsyncIterator[Self]:
        total = await on_caller(len, prompts) if isinstance(prompts, Sized) else None
        with self._send, self._receive, progress_bar(total, shown=progress) as self._advance_bar, ungrouped():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._run_all, prompts)
                yield self
                tasks.cancel_scope.cancel()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[int, Outcome]:
        with suppress(anyio.EndOfStream):
            return await self._receive.receive()
        raise self._bug or StopAsyncIteration

    async def _run_all(self, prompts: Prompts) -> None:
        async with anyio.create_task_group() as calls:
            with self._feeding, self._stopping_at_a_bug():
                index = 0
                await self._slots.until_one_is_free()
                async for prompt in _iterate(prompts):
                    calls.start_soon(self._run_one, index, prompt, await self._slots.take())
                    index += 1
                    await self._slots.until_one_is_free()
        if self._when_done and self._bug is None:
            with self._stopping_at_a_bug():
                await self._when_done()
        self._send.close()

    async def _run_one(self, index: int, prompt: Prompt | Task, slot: Slot) -> None:
        current_slot.set(slot)
        with self._stopping_at_a_bug():
            outcome = await self._call(index, prompt)
            self._advance_bar(isinstance(outcome, JsonrailError))
            await self._send.send((index, outcome))
            slot.give_back()

    @contextmanager
    def _stopping_at_a_bug(self) -> Iterator[None]:
        try:
            yield
        except Exception as bug:
            self._bug = self._bug or bug
            self._feeding.cancel()


def _iterate(prompts: Prompts) -> AsyncIterable[Prompt | Task]:
    """What can be iterated in both ways, as a Django query can, is iterated in its caller's way."""
    if isinstance(prompts, AsyncIterable) and not (blocking_caller() and isinstance(prompts, Iterable)):
        return prompts
    return EachOnCaller(prompts)
