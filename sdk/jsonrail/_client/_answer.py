"""One whole call without streaming, as `generate` and bulk work make it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from jsonrail._calls._job import OutputJob
from jsonrail._calls._size import in_thread, is_large_output
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._client._samples import best_of
from jsonrail._client._stream import Stream
from jsonrail._outputs._output import compile_output
from jsonrail._types._options import Settings
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result
from jsonrail._types._task import Task


def job_for(prompt: Prompt, output: Any, settings: Settings) -> OutputJob:
    compiled = compile_output(output)
    if not compiled.tools:
        return OutputJob(prompt, compiled, settings)
    from jsonrail._calls.tools import ToolsJob

    return ToolsJob(prompt, compiled, settings)


async def make_job(prompt: Prompt, output: Any, settings: Settings) -> OutputJob:
    if is_large_output(output):
        return await in_thread(job_for, prompt, output, settings)
    return job_for(prompt, output, settings)


async def answer(
    endpoints: Sequence[Endpoint], job: OutputJob, task: Task | None = None
) -> tuple[Result[Any], OutputJob]:
    """Return the result, and the job that holds the reply that it came from. A `task` marks a call of bulk work."""
    ask = partial(_ask_once, endpoints, task)
    if job.settings.samples > 1:
        return await best_of(job.settings.samples, job, ask)
    return await ask(job), job


async def _ask_once(endpoints: Sequence[Endpoint], task: Task | None, job: OutputJob) -> Result[Any]:
    async with Stream[Any](endpoints, lambda: job, task=task) as stream:
        return await stream.result()
