"""Many calls at once, in bounded memory.

A feeder task takes a slot, reads one prompt and starts a task for it. That task gives its slot back only when the
consumer has taken its outcome. So at most `concurrency` prompts and outcomes exist at a time, and a slow consumer
holds back the input.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sized
from contextlib import asynccontextmanager, contextmanager

import anyio
from anyio.abc import TaskGroup

from jsonrail._client._tasks import ungrouped
from jsonrail._types._errors import ConfigError
from jsonrail._types._outputs import T
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result
from jsonrail_schema import JsonrailError

Prompts = Iterable[Prompt] | AsyncIterable[Prompt]


@asynccontextmanager
async def as_completed(
    prompts: Prompts, call: Callable[[Prompt], Awaitable[Result[T]]], concurrency: int, progress: bool
) -> AsyncIterator[AsyncIterator[tuple[int, Result[T] | JsonrailError]]]:
    if isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable | AsyncIterable):
        raise ConfigError("Expected many prompts.", hint="Pass a list, an iterable or an async iterable of prompts.")
    if not isinstance(concurrency, int) or concurrency < 1:
        raise ConfigError(f"concurrency is {concurrency!r}.", hint="Give a whole number from 1.")
    send, receive = anyio.create_memory_object_stream[tuple[int, Result[T] | JsonrailError]]()
    slots = anyio.Semaphore(concurrency)

    async def run(index: int, prompt: Prompt) -> None:
        outcome: Result[T] | JsonrailError
        try:
            outcome = await call(prompt)
        except JsonrailError as error:
            outcome = error
        advance_bar(isinstance(outcome, JsonrailError))
        await send.send((index, outcome))
        slots.release()

    async def feed(calls: TaskGroup) -> None:
        index = 0
        await slots.acquire()
        async for prompt in _iterate(prompts):
            calls.start_soon(run, index, prompt)
            index += 1
            await slots.acquire()

    async def run_all() -> None:
        async with anyio.create_task_group() as calls:
            await feed(calls)
        send.close()

    total = len(prompts) if isinstance(prompts, Sized) else None
    with send, receive, progress_bar(total, shown=progress) as advance_bar, ungrouped():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run_all)
            yield receive
            tasks.cancel_scope.cancel()


@contextmanager
def progress_bar(total: int | None, *, shown: bool) -> Iterator[Callable[[bool], None]]:
    """A bar on standard error. Call what it yields for each finished input, with whether that failed."""
    if not shown:
        yield lambda failed: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.description}",
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, failures = bar.add_task("", total=total), 0

        def advance(failed: bool) -> None:
            nonlocal failures
            if failed:
                failures += 1
            bar.update(task, advance=1, description=f"{failures} failed" if failures else "")

        yield advance


async def _iterate(prompts: Prompts) -> AsyncIterator[Prompt]:
    if isinstance(prompts, AsyncIterable):
        async for prompt in prompts:
            yield prompt
    else:
        for prompt in prompts:
            yield prompt
