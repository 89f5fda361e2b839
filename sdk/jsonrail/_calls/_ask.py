"""The centre of the library: a question goes in, and an answer comes out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import aclosing

from jsonrail._calls._answer import Answer
from jsonrail._calls._loop import Call
from jsonrail._calls._output_job import OutputJob, OutputReply
from jsonrail._calls._question import Question
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._outputs._kinds import ToolsOutput
from jsonrail._types._evidence import doubts_of
from jsonrail_schema import JsonrailError


async def ask(question: Question, endpoints: Sequence[Endpoint]) -> Answer:
    """Ask the endpoints in turn until one gives a valid answer. If none does, the last error is raised."""
    call = call_for(question, endpoints, lambda error: True)
    async with aclosing(call.steps()) as steps:
        async for _ in steps:
            pass
    return answer_of(question, call)


def call_for(
    question: Question, endpoints: Sequence[Endpoint], can_retry: Callable[[JsonrailError], bool]
) -> Call[OutputReply]:
    """Make the call that asks a question. A stream pulls its steps itself, and says when it is too late to retry."""
    if isinstance(question.output, ToolsOutput):
        from jsonrail._calls.tools._job import ToolsJob

        return Call(endpoints, ToolsJob(question, can_retry), can_retry)
    return Call(endpoints, OutputJob(question, can_retry), can_retry)


def answer_of(question: Question, call: Call[OutputReply]) -> Answer:
    """Return the answer of a call that has succeeded."""
    reply = call.reply
    doubts = doubts_of(reply.repairs)
    return Answer(
        question=question,
        value=reply.value,
        data=reply.data,
        written=reply.written(),
        text=call.attempts[-1].text,
        message=reply.message(),
        reasoning=reply.reasoning,
        repairs=reply.repairs,
        attempts=tuple(call.attempts),
        timings=call.timings,
        evidence=doubts if doubts or question.output.has_quoted else None,
    )
