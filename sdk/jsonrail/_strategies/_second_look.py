"""Asks once more for the values that stand where a pool's labels would not have them.

A model sees only a few of the labels, and a small one ignores even those: it takes the cash that was paid for the
total, though a person has corrected that twenty times. So if the whole pool points to another passage, the model is
shown that passage. It has the last word, and a value that it changes without having doubted it becomes a conflict.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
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
from jsonrail._types._evidence import DEFAULT_THRESHOLD, Evidence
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


async def reconsidered(answer: Answer, endpoints: Sequence[Endpoint]) -> Answer:
    """Return an answer with the passages that the model has agreed to. If anything fails, the answer stands."""
    question = answer.question
    if question.output.calls_functions or not (question.examples.has_pool and question.settings.gathers_evidence):
        return answer
    if not (passages := await in_thread(_rival_passages, answer)):
        return answer
    request = f"{SECOND_LOOK_NOTE}\n{dumps(_with_members({}, passages))}"
    first, second = await follow_up(answer, endpoints, shown=answer.data, request=request, output=question.output)
    if second is None or not (agreed := await in_thread(_agreed, second, passages)):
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
    overruled = {pointer: answer.evidence.get(pointer) for pointer in agreed}
    return replace(changed, conflicts={pointer: [old] for pointer, old in overruled.items() if old and _is_sure(old)})


def _rival_passages(answer: Answer) -> dict[str, str]:
    """Return the passages that the labels prefer to the answer's values, by pointer."""
    passages = {}
    for pointer, opinion in opinions_on(answer).items():
        is_preferred = opinion.rival_support > max(_MOST, _TIMES * opinion.support)
        if is_preferred and opinion.labels >= _FEWEST_LABELS and _has_room(answer.data, split_pointer(pointer)):
            passages[pointer] = " ".join(opinion.rival.split())
    return passages


def _has_room(data: Any, path: Sequence[str]) -> bool:
    """A passage can take the place of a scalar, or of an absent key, in an object that the answer has."""
    is_in_object = bool(path) and isinstance(member_at(data, path[:-1]), dict)
    return is_in_object and not isinstance(member_at(data, path), list | dict)


def _agreed(second: Answer, pointers: Iterable[str]) -> list[str]:
    """Only one value can have most of the labels' support, so such a value is the passage that the model was shown."""
    opinions = opinions_on(second)
    return [pointer for pointer in pointers if opinions[pointer].support > _MOST]


def _is_sure(found: Evidence) -> bool:
    return found.value is not None and found.confidence >= DEFAULT_THRESHOLD


def _with_members(root: Any, members: Mapping[str, Any]) -> Any:
    """Return a copy of an object that has these members, by their pointers."""

    def with_member(holder: Any, path: Sequence[str], member: Any) -> Any:
        return {**holder, path[0]: with_member(holder.get(path[0], {}), path[1:], member)} if path else member

    for pointer, member in members.items():
        root = with_member(root, split_pointer(pointer), member)
    return root
