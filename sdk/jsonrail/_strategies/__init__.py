"""Plain functions over `ask`, for calls that need more than one answer or more than its value.

None of them touches the attempt loop. `answer` applies those that a question's options call for.
"""

from __future__ import annotations

from collections.abc import Sequence

from jsonrail._calls._answer import Answer
from jsonrail._calls._ask import ask
from jsonrail._calls._question import Question
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._strategies._evidence import with_evidence
from jsonrail._strategies._samples import best_of_samples

__all__ = ["answer", "with_evidence"]


async def answer(question: Question, endpoints: Sequence[Endpoint]) -> Answer:
    """Answer a question as `generate` and bulk work do."""
    if question.settings.samples > 1:
        return await best_of_samples(question, endpoints)
    only = await ask(question, endpoints)
    return await with_evidence(only) if question.settings.evidence else only
