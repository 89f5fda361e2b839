"""Adds evidence to a result, from one reply or from several samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jsonrail._calls._job import OutputJob
from jsonrail._calls._size import in_thread
from jsonrail._types._outputs import T
from jsonrail._types._result import Result


async def with_evidence(result: Result[T], job: OutputJob, other_samples: Sequence[Any] = ()) -> Result[T]:
    """Return the result of `job` with its evidence. `other_samples` are the JSON data of the call's other replies."""
    # Searching a long source takes seconds, for which the event loop must not stand still.
    evidence = await in_thread(job.reply.gather_evidence, job.source, other_samples)
    return replace(result, evidence=evidence, source=job.source.text if job.source else None)
