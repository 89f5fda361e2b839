"""Makes one answer of a value that was put together from several replies."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls._size import in_thread
from jsonrail._evidence._trees import Tree, data_of, is_null, leaves_of, subtrees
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
from jsonrail_schema._for_sdk import BranchChoice, child_pointer, dumps, holders, split_pointer


@dataclass(frozen=True)
class Piece:
    """The value of one reply, and what is known of how that was written."""

    tree: Tree
    repairs: Sequence[Repair]
    branches: Sequence[BranchChoice]

    @classmethod
    def of(cls, answer: Answer, tree: Tree) -> Piece:
        """Make the piece of an answer that was written for the caller's own output."""
        return cls(tree, answer.repairs, [choice for each in answer.written[0].branches for choice in each])


async def assembled(
    question: Question, text: str, tree: Tree, pieces: Sequence[Piece], attempts: Sequence[Attempt], timings: Timings
) -> Answer:
    """Validate a value by the caller's own output and `check`. The places of its leaves count in `text`."""
    answer = await in_thread(_assemble, question, text, tree, pieces, tuple(attempts), timings)
    if objection := await question.objection_to(answer.value):
        raise objection
    return answer


def guard_for_merged(question: Question, branches: Sequence[BranchChoice] = ()) -> CallGuard:
    """Return a guard for data whose pieces have each passed one, so that only the output's own rules are left."""
    settings = question.settings
    limits = replace(settings.guard_options.limits, size=sys.maxsize, repetition=sys.maxsize)
    return CallGuard(
        question.output, None, GuardOptions(limits=limits, context=settings.context, branch_choices=branches)
    )


def _assemble(
    question: Question, text: str, tree: Tree, pieces: Sequence[Piece], attempts: tuple[Attempt, ...], timings: Timings
) -> Answer:
    output, data = question.output, data_of(tree)
    reply = dumps(data) if isinstance(output, JsonOutput) else data or ""
    moves = _Moves(pieces, tree)
    branches = moves.branches()
    guard = guard_for_merged(question, branches)
    try:
        guard.feed(reply)
        value = guard.finish()
    except OutputError as error:
        error.message = f"The value that the parts of the document gave together is not valid. {error.message}"
        error.hint = "`partial` has what was read."
        if (rejected := dict(subtrees(tree)).get(error.pointer or "")) is None or is_null(rejected):
            error.hint = f"If a document may lack this value, make it nullable. {error.hint}"
        raise

    repairs = tuple(moves.repairs())
    answer = replace(
        Answer.from_data(question, value, data, [branches], reply),
        question=question if question.source else replace(question, source=Source(text)),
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


class _Moves:
    """Finds where the values of the pieces stand in the merged tree. That holds the same objects, if it has them."""

    def __init__(self, pieces: Sequence[Piece], merged: Tree) -> None:
        self._pieces = [(piece, dict(subtrees(piece.tree))) for piece in pieces if piece.repairs or piece.branches]
        self._merged = dict(subtrees(merged)) if self._pieces else {}
        self._pointers = {id(subtree): pointer for pointer, subtree in self._merged.items()}

    def repairs(self) -> Iterator[Repair]:
        """Yield each repair with today's pointers. A repair of a value that was overruled is left out."""

        def moved(pointer: str, own: Mapping[str, Tree]) -> str | None:
            holder = next(each for each in reversed(holders(pointer)) if each in own)
            if (now := self._place_of(holder, own[holder])) is not None:
                return now + pointer[len(holder) :]
            return None if isinstance(self._merged.get(holder), Evidence) else pointer

        for piece, own in self._pieces:
            for repair in piece.repairs:
                pointer = moved(repair.pointer, own)
                doubt = None if repair.doubt is None else moved(repair.doubt, own)
                if pointer is not None or doubt is not None:
                    yield replace(repair, pointer=pointer or doubt or "", doubt=doubt)

    def branches(self) -> list[BranchChoice]:
        """Return the choices with today's paths, the inner ones first. An object of several pieces has the first's."""
        choices: dict[str, BranchChoice] = {}
        for piece, own in self._pieces:
            for choice in piece.branches:
                pointer = child_pointer("", *choice.path)
                now = self._place_of(pointer, own[pointer], by_nulls=False) if pointer in own else None
                if now is not None:
                    steps = zip(split_pointer(now), choice.path, strict=True)
                    choices.setdefault(now, choice._replace(path=[type(old)(new) for new, old in steps]))
        return sorted(choices.values(), key=lambda choice: -len(choice.path))

    def _place_of(self, pointer: str, subtree: Tree, *, by_nulls: bool = True) -> str | None:
        for inner in (subtree, *(leaf for leaf in leaves_of(subtree) if by_nulls or leaf.value is not None)):
            if id(inner) in self._pointers:
                return "/".join(self._pointers[id(inner)].split("/")[: pointer.count("/") + 1])
        return None
