"""Asks one question several times at once, and keeps the answer that agrees most with the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import anyio

from jsonrail._calls._answer import Answer
from jsonrail._calls._ask import ask
from jsonrail._calls._question import Question
from jsonrail._calls._task_groups import ungrouped
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._strategies._evidence import with_evidence
from jsonrail._types._result import Timings
from jsonrail_schema import JsonrailError


async def best_answer(question: Question, endpoints: Sequence[Endpoint]) -> Answer:
    """Ask once, or as often as the option `samples` says. The answer has its evidence if the options ask for that."""
    if question.settings.samples > 1:
        return await _best_of_samples(question, endpoints)
    only = await ask(question, endpoints)
    return await with_evidence(only) if question.settings.gathers_evidence else only


async def _best_of_samples(question: Question, endpoints: Sequence[Endpoint]) -> Answer:
    """Return the chosen sample, with its evidence and with the attempts of all the samples.

    A sample that fails has no vote. If all of them fail, the first one's error is raised.
    """
    from jsonrail._evidence._agreement import most_agreed

    answers: dict[int, Answer] = {}
    errors: dict[int, JsonrailError] = {}

    async def take_sample(number: int) -> None:
        try:
            answers[number] = await ask(replace(question, sample=number), endpoints)
        except JsonrailError as error:
            errors[number] = error

    started = anyio.current_time()
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            for number in range(question.settings.samples):
                tasks.start_soon(take_sample, number)

    attempts = [attempt for number in sorted(errors) for attempt in errors[number].attempts]
    if not answers:
        errors[0].attempts = tuple(attempts)
        raise errors[0]

    others = [answers[number] for number in sorted(answers)]
    chosen = others.pop(most_agreed([sample.data for sample in others]))
    attempts += [attempt for sample in (*others, chosen) for attempt in sample.attempts]
    timings = Timings(chosen.timings.first_token, anyio.current_time() - started)
    return await with_evidence(replace(chosen, attempts=tuple(attempts), timings=timings), others)
