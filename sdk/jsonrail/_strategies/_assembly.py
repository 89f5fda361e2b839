"""Makes one answer of a value that was put together from several replies."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from jsonrail._calls._answer import Answer, Written
from jsonrail._calls._question import Question
from jsonrail._calls._size import in_thread
from jsonrail._evidence._trees import Tree, data_of, leaves_of, subtrees
from jsonrail._evidence._uncovered import find_uncovered
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._sources import Source
from jsonrail._strategies._evidence import gathered
from jsonrail._types._errors import OutputError
from jsonrail._types._events import Repair
from jsonrail._types._evidence import Evidence, doubts_of
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._result import Attempt, Timings
from jsonrail_schema._for_sdk import dumps

#: The value of one reply, and its repairs.
Piece = tuple[Tree, Sequence[Repair]]


async def assembled(
    question: Question, text: str, tree: Tree, pieces: Sequence[Piece], attempts: Sequence[Attempt], timings: Timings
) -> Answer:
    """Validate a value by the caller's own output and `check`. The places of its leaves count in `text`."""
    answer = await in_thread(_assemble, question, text, tree, pieces, tuple(attempts), timings)
    if objection := await question.objection_to(answer.value):
        raise objection
    return answer


def guard_for_merged(question: Question) -> CallGuard:
    """Return a guard for data whose pieces have each passed one, so that only the output's own rules are left."""
    settings = question.settings
    limits = replace(settings.guard_options.limits, size=sys.maxsize, repetition=sys.maxsize)
    return CallGuard(question.output, None, GuardOptions(limits=limits, context=settings.context))


def _assemble(
    question: Question, text: str, tree: Tree, pieces: Sequence[Piece], attempts: tuple[Attempt, ...], timings: Timings
) -> Answer:
    output, data = question.output, data_of(tree)
    reply = dumps(data) if isinstance(output, JsonOutput) else data or ""
    guard = guard_for_merged(question)
    try:
        guard.feed(reply)
        value = guard.finish()
    except OutputError as error:
        error.message = f"The value that the parts of the document gave together is not valid. {error.message}"
        error.hint = "If a document may lack this value, make it nullable. `partial` has what was read."
        raise

    written = Written(
        output=output, value=value, data=data, branches=(), text=reply, reasoning="", positions={}, logprobs=()
    )
    repairs = tuple(_moved_repairs(pieces, tree))
    answer = Answer(
        question=question if question.source else replace(question, source=Source(text)),
        value=value,
        data=data,
        written=[written],
        text=reply,
        message={"role": "assistant", "content": reply},
        reasoning="",
        repairs=repairs,
        attempts=attempts,
        timings=timings,
    )
    # The caller's own `source` is another text than the document's.
    is_placed = question.settings.source in (None, text)
    if is_placed:
        answer = replace(answer, uncovered=find_uncovered(tree, output.tree, text))
    if not question.settings.gathers_evidence:
        return replace(answer, evidence=doubts_of(repairs) or None)
    if not is_placed:
        return replace(answer, evidence=gathered(answer))
    placed = {pointer: leaf for pointer, leaf in subtrees(tree) if isinstance(leaf, Evidence)}
    # This adds the defaults of a Python type.
    unplaced = gathered(replace(answer, question=replace(question, source=None))) if output.is_python_type else {}
    evidence = unplaced | placed
    return replace(answer, evidence=evidence | doubts_of(repairs, evidence))


def _moved_repairs(pieces: Iterable[Piece], merged: Tree) -> Iterator[Repair]:
    """Give each repair the pointer that its value has now. A repair of a value that was overruled is left out."""
    holders = dict(subtrees(merged))
    pointers = {id(leaf): pointer for pointer, leaf in holders.items() if isinstance(leaf, Evidence)}

    def moved(pointer: str, own: dict[str, Tree]) -> str | None:
        holder = pointer
        while holder not in own:
            holder = holder.rpartition("/")[0]
        for leaf in leaves_of(own[holder]):
            if id(leaf) in pointers:
                return "/".join(pointers[id(leaf)].split("/")[: holder.count("/") + 1]) + pointer[len(holder) :]
        return None if isinstance(holders.get(holder), Evidence) else pointer

    for tree, repairs in pieces:
        own = dict(subtrees(tree)) if repairs else {}
        for repair in repairs:
            pointer = moved(repair.pointer, own)
            doubt = None if repair.doubt is None else moved(repair.doubt, own)
            if pointer is not None or doubt is not None:
                yield replace(repair, pointer=pointer or doubt or "", doubt=doubt)
