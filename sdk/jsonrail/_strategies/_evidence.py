"""Adds evidence to an answer, from its own reply and from any other samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jsonrail._calls._answer import Answer, Written
from jsonrail._calls._size import in_thread
from jsonrail._types._evidence import Evidence, doubts_of
from jsonrail_schema._for_sdk import member_at, split_pointer

if TYPE_CHECKING:
    from jsonrail._evidence._locator import Opinion

#: A value on which parts disagreed keeps this share of its confidence, which is less than any default threshold.
_DISPUTED = 0.4


async def with_evidence(answer: Answer, other_samples: Sequence[Answer] = ()) -> Answer:
    # Searching a long source takes seconds, for which the event loop must not stand still.
    return replace(answer, evidence=await in_thread(gathered, answer, other_samples))


def concluded(answer: Answer) -> Answer:
    """Give each value its page and boxes, and make the pointers of conflicts and of uncovered lines doubtful."""
    files, evidence, conflicts = answer.question.files, dict(answer.evidence or {}), answer.conflicts
    if files:
        evidence = {pointer: files.located(found) for pointer, found in evidence.items()}
        conflicts = {pointer: list(map(files.located, others)) for pointer, others in conflicts.items()}
    return _with_doubts(replace(answer, evidence=evidence, conflicts=conflicts), (*conflicts, *answer.uncovered))


def with_conflicts(answer: Answer, others: Mapping[str, Sequence[Evidence]]) -> Answer:
    """Add other values to the conflicts of an answer that is concluded."""
    conflicts = {pointer: [*answer.conflicts.get(pointer, ()), *values] for pointer, values in others.items()}
    return _with_doubts(replace(answer, conflicts={**answer.conflicts, **conflicts}), others)


def _with_doubts(answer: Answer, pointers: Iterable[str]) -> Answer:
    evidence = dict(answer.evidence or {})
    for pointer in pointers:
        if found := evidence.get(pointer):
            evidence[pointer] = replace(found, confidence=found.confidence * _DISPUTED)
        else:
            # A value that was settled as null may have been left out, for its default.
            value = member_at(answer.data, split_pointer(pointer))
            evidence[pointer] = Evidence(value=None if isinstance(value, list | dict) else value, confidence=0.0)
    return replace(answer, evidence=evidence)


def gathered(answer: Answer, other_samples: Sequence[Answer] = ()) -> dict[str, Evidence]:
    """Return the evidence for each scalar of an answer. It may take seconds."""
    from jsonrail._evidence._gather import gather_evidence
    from jsonrail._sources import Span

    files = answer.question.files
    pictures = [Span(page.start, page.end) for page in files.scans] if files else []
    evidence: dict[str, Evidence] = {}
    earlier_calls: Counter[str | None] = Counter()
    for written in answer.written:
        found = gather_evidence(
            written.data,
            written.output,
            validated=written.value,
            source=answer.question.source,
            pictures=pictures,
            text=written.text,
            reasoning=written.reasoning,
            positions=written.positions,
            logprobs=written.logprobs,
            other_samples=[_counterpart(sample, written, earlier_calls[written.tool]) for sample in other_samples],
        )
        evidence |= {written.pointer + pointer: each for pointer, each in found.items()}
        earlier_calls[written.tool] += 1
    return evidence | doubts_of(answer.repairs, evidence)


def opinions_on(answer: Answer) -> dict[str, Opinion]:
    """Return what the labels of the question's pool say about each field of an answer. It may take seconds."""
    question = answer.question
    locator = question.examples.locator(question.source) if question.source else None
    return locator.opinions(answer.data) if locator else {}


def _counterpart(sample: Answer, written: Written, occurrence: int) -> Any:
    """Return the data that another sample has in this place, or `None` if it did not make this tool call."""
    same_tool = [other.data for other in sample.written if other.tool == written.tool]
    if written.data in same_tool:
        return written.data
    return same_tool[occurrence] if occurrence < len(same_tool) else None
