"""Asks a further question about an answer, in the time that its call has left."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import anyio

from jsonrail._calls._answer import Answer
from jsonrail._calls._ask import ask
from jsonrail._calls._question import Question
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._types._result import Timings
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import dumps


def in_time_left(answer: Answer) -> Question | None:
    """Return an answer's question with the time that is left, or `None` if there is none."""
    question = answer.question
    if (total := question.total_timeout) is None:
        return question
    if total <= answer.timings.total:
        return None
    timeouts = replace(question.settings.timeouts, total=total - answer.timings.total)
    return replace(question, settings=replace(question.settings, timeouts=timeouts))


async def follow_up(
    answer: Answer, endpoints: Sequence[Endpoint], *, shown: Any, request: str, output: CompiledOutput
) -> tuple[Answer, Answer | None]:
    """Add two turns to the conversation: the data that is `shown` as the model's reply, and a request.

    Returns:
        The first answer with the attempts and the time of both, and the second answer, unless that has failed.
        The caller's `check` has not seen the second.
    """
    if (question := in_time_left(answer)) is None:
        return answer, None
    turns = [{"role": "assistant", "content": dumps(shown)}, {"role": "user", "content": request}]
    settings = replace(question.settings, check=None)
    started, second = anyio.current_time(), None
    try:
        second = await ask(
            replace(question, messages=[*question.messages, *turns], output=output, settings=settings), endpoints
        )
        attempts = (*answer.attempts, *second.attempts)
    except JsonrailError as error:
        attempts = (*error.attempts, *answer.attempts)
    timings = Timings(answer.timings.first_token, answer.timings.total + anyio.current_time() - started)
    return replace(answer, attempts=attempts, timings=timings), second
