"""Asks once more for the values that stand where a pool's labels would not have them.

A model sees only a few of the labels, and a small one ignores even those: it takes the cash that was paid for the
total, though a person has corrected that twenty times. So if the whole pool points to another passage, the model is
shown that passage. It has the last word. Whichever of the two values loses stays with the answer as a conflict.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jsonrail._calls._answer import Answer
from jsonrail._calls._size import in_thread
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._evidence._trees import tree_of
from jsonrail._strategies._assembly import Piece, assembled
from jsonrail._strategies._evidence import gathered, opinions_on
from jsonrail._strategies._follow_ups import follow_up
from jsonrail._types._errors import OutputError
from jsonrail._types._evidence import Evidence
from jsonrail_schema._for_sdk import dumps, member_at, split_pointer

SECOND_LOOK_NOTE = (
    "Checked texts of this kind suggest other values. "
    "Write the whole reply again, with these unless they are wrong for this text:"
)
#: Fewer labels than this show no habit.
_FEWEST_LABELS = 8
#: Another passage must have most of the labels' support, and this many times as much as the answer's value.
_MOST = 0.5
_TIMES = 50


async def with_rivals(answer: Answer) -> Answer:
    """Make a conflict of each passage that the labels prefer to a value of an answer to one request."""
    question = answer.question
    if not (question.examples.has_pool and question.settings.gathers_evidence and question.source):
        return answer
    conflicts = {}
    for pointer, opinion in (await in_thread(opinions_on, answer)).items():
        if opinion.labels >= _FEWEST_LABELS and opinion.rival_support > max(_MOST, _TIMES * opinion.support):
            start, end = opinion.rival
            passage = " ".join(question.source.text[start:end].split())
            conflicts[pointer] = [Evidence(value=passage, start=start, end=end, confidence=opinion.rival_support)]
    return replace(answer, conflicts=conflicts)


async def reconsidered(answer: Answer, endpoints: Sequence[Endpoint]) -> Answer:
    """Show the model an answer's rivals, and take those that it agrees to. If anything fails, the answer stands."""
    question = answer.question
    if not answer.conflicts or question.output.calls_functions:
        return answer
    passages = {pointer: rival.value for pointer, [rival] in answer.conflicts.items()}
    request = f"{SECOND_LOOK_NOTE}\n{dumps(_with_members({}, passages))}"
    first, second = await follow_up(answer, endpoints, shown=answer.data, request=request, output=question.output)
    if second is None:
        return first
    # Only one value can have most of the labels' support, so such a value is the passage that the model was shown.
    opinions = await in_thread(opinions_on, second)
    agreed = [pointer for pointer in passages if pointer in opinions and opinions[pointer].support > _MOST]
    if not agreed:
        return first

    assert question.source
    assert answer.evidence is not None
    tree, second_tree = tree_of(answer.data, answer.evidence), tree_of(second.data, await in_thread(gathered, second))
    merged = _with_members(tree, {pointer: member_at(second_tree, split_pointer(pointer)) for pointer in agreed})
    pieces = [Piece.of(answer, tree), Piece.of(second, second_tree)]
    try:
        changed = await assembled(question, question.source.text, merged, pieces, first.attempts, first.timings)
    except OutputError:
        return first
    overruled = {pointer: [answer.evidence.get(pointer, Evidence(value=None, confidence=0.0))] for pointer in agreed}
    return replace(changed, conflicts={**answer.conflicts, **overruled}, reasoning=answer.reasoning)


def _with_members(root: Any, members: Mapping[str, Any]) -> Any:
    """Return a copy of an object that has these members, by their pointers."""

    def with_member(holder: Any, path: Sequence[str], member: Any) -> Any:
        return {**holder, path[0]: with_member(holder.get(path[0], {}), path[1:], member)} if path else member

    for pointer, member in members.items():
        root = with_member(root, split_pointer(pointer), member)
    return root
