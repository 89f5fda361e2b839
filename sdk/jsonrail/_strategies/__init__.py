"""Plain functions over `ask`, for calls that need more than one answer or more than its value.

None of them touches the attempt loop. `answer` applies those that a question's prompt and options call for.
"""

from __future__ import annotations

from collections.abc import Sequence

from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls._size import in_thread
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._strategies._calibration import calibrated, check_calibration, scored
from jsonrail._strategies._evidence import concluded, with_evidence
from jsonrail._strategies._samples import best_answer
from jsonrail._strategies._shelf import Division, Shelf
from jsonrail._types._errors import PromptTooLong
from jsonrail_schema import JsonrailError

__all__ = ["Division", "Shelf", "answer", "calibrated", "check_calibration", "point_to_documents", "scored", "streamed"]


async def answer(question: Question, endpoints: Sequence[Endpoint], shelf: Shelf | None = None) -> Answer:
    """Answer a question as `generate` and bulk work do."""
    check_calibration(question.settings.calibration, question.output, endpoints)
    return await scored(await _unscored_answer(question, endpoints, shelf), endpoints)


async def _unscored_answer(question: Question, endpoints: Sequence[Endpoint], shelf: Shelf | None) -> Answer:
    if question.material:
        return await _answer_from_documents(question, endpoints, shelf)
    try:
        only = await best_answer(question, endpoints)
    except PromptTooLong as error:
        point_to_documents(error)
        raise
    if not question.settings.gathers_evidence:
        return only
    # This imports the indexes of a source, which most programs never need.
    from jsonrail._strategies._omissions import completed

    return await completed(only, endpoints)


def point_to_documents(error: PromptTooLong) -> None:
    error.hint = f"{error.hint or ''} To extract from a long text in parts, pass it as a Document.".lstrip()


async def _answer_from_documents(question: Question, endpoints: Sequence[Endpoint], shelf: Shelf | None) -> Answer:
    from jsonrail._strategies._omissions import completed
    from jsonrail._strategies.parts._reader import Reader

    reader = Reader(question, endpoints, shelf)
    if await reader.fits():
        try:
            whole = await best_answer(question, endpoints)
        except JsonrailError as error:
            await reader.divide_after(error)
        else:
            return await completed(whole, endpoints)
    await reader.read()
    return await reader.answer()


async def streamed(answer: Answer) -> Answer:
    """Add its evidence to the answer of a stream. Nothing is asked for again, since its values may be out already."""
    question = answer.question
    if not (question.material or question.settings.evidence):
        return answer

    from jsonrail._strategies._omissions import with_uncovered
    from jsonrail._strategies._second_look import with_rivals

    answer = await with_uncovered(await with_evidence(answer) if question.settings.evidence else answer)
    return await in_thread(concluded, await with_rivals(answer))
