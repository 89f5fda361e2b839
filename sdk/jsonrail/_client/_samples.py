"""Asks one question several times at once, and keeps the answer that agrees most with the others."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import anyio

from jsonrail._calls._job import OutputJob
from jsonrail._calls._task_groups import ungrouped
from jsonrail._client._evidence import with_evidence
from jsonrail._types._result import Result, Timings
from jsonrail_schema import JsonrailError


async def best_of(
    count: int, job: OutputJob, ask: Callable[[OutputJob], Awaitable[Result[Any]]]
) -> tuple[Result[Any], OutputJob]:
    """Take `count` samples, and return the chosen one's result and job.

    A sample that fails has no vote. If all of them fail, the first one's error is raised.
    """
    from jsonrail._evidence import most_agreed

    jobs = [job.for_sample(number) for number in range(count)]
    results: dict[int, Result[Any]] = {}
    errors: dict[int, JsonrailError] = {}

    async def take_sample(number: int) -> None:
        try:
            results[number] = await ask(jobs[number])
        except JsonrailError as error:
            errors[number] = error

    started = anyio.current_time()
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            for number in range(count):
                tasks.start_soon(take_sample, number)

    attempts = [attempt for number in sorted(errors) for attempt in errors[number].attempts]
    if not results:
        errors[0].attempts = tuple(attempts)
        raise errors[0]

    numbers = sorted(results)
    chosen = numbers.pop(most_agreed([jobs[number].reply.data for number in numbers]))
    for number in [*numbers, chosen]:
        attempts += results[number].attempts
    timings = Timings(results[chosen].timings.first_token, anyio.current_time() - started)
    result = replace(results[chosen], attempts=tuple(attempts), timings=timings)
    others = [jobs[number].reply.data for number in numbers]
    return await with_evidence(result, jobs[chosen], others), jobs[chosen]
