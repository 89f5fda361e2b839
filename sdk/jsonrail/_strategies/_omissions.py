"""Asks once more for the lines that look like a list's items and belong to none, and reports those that remain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls._size import in_thread
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._evidence._rows import Lines, commonest_line
from jsonrail._evidence._trees import Tree, holds_rows, spans_of, tree_of, with_leaves
from jsonrail._evidence._uncovered import find_uncovered, lists_in
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._sources import Span
from jsonrail._strategies._assembly import Piece, assembled
from jsonrail._strategies._evidence import concluded, gathered
from jsonrail._strategies._follow_ups import follow_up
from jsonrail._strategies._second_look import reconsidered, with_rivals
from jsonrail._strategies.parts._schemas import PartOutput
from jsonrail._types._errors import OutputError
from jsonrail._types._evidence import Evidence
from jsonrail_schema._for_sdk import Node

LEFT_OUT_NOTE = "An earlier answer has no items for these lines. Give items only for those that were asked for."


@dataclass(frozen=True)
class Recovered:
    """A row that a second request gave, and the list that it goes into."""

    pointer: str
    start: int
    row: Tree


async def with_uncovered(answer: Answer) -> Answer:
    """Note the lines that an answer to one request has left out."""
    question = answer.question
    if not isinstance(question.output, JsonOutput) or question.source is None or not _has_list(answer.data):
        return answer
    text = question.source.text

    def find() -> dict[str, list[Span]]:
        return find_uncovered(_tree(answer), question.output.tree, text)

    return replace(answer, uncovered=await in_thread(find))


async def completed(answer: Answer, endpoints: Sequence[Endpoint]) -> Answer:
    """Finish an answer to one request: with the rows that it left out, a second look, and the pages of its values."""
    answer = await _with_rows_left_out(await with_uncovered(answer), endpoints)
    return await in_thread(concluded, await reconsidered(await with_rivals(answer), endpoints))


async def _with_rows_left_out(answer: Answer, endpoints: Sequence[Endpoint]) -> Answer:
    """Ask for the rows that an answer has left out, as the next turn of its conversation.

    The model sees its answer, so it can tell that it has left a line out on purpose. If this request fails, or the
    longer list is not valid, the answer stands as it is, and its lines stay uncovered.
    """
    question = answer.question
    if not answer.uncovered or question.output.calls_functions:
        return answer
    assert question.source
    text, schema = question.source.text, question.output.tree
    output = await in_thread(_part_output, question)
    spans = sorted(span for spans in answer.uncovered.values() for span in spans)
    lines = "\n".join(text[start:end] for start, end in spans)
    request = f"{LEFT_OUT_NOTE} Do not repeat the other items.\n\n{lines}"
    first, second = await follow_up(answer, endpoints, shown=answer.data, request=request, output=output.compiled)
    if second is None:
        return first

    tree = await in_thread(_tree, answer)
    second_tree = tree_of(second.data, await in_thread(gathered, second))
    if rows := await in_thread(recovered_rows, [second_tree], answer.uncovered, schema, text):
        pieces = [Piece.of(answer, tree), Piece(second_tree, second.repairs, output.branches_of(second))]
        with suppress(OutputError):
            return await assembled(question, text, with_rows(tree, schema, rows), pieces, first.attempts, first.timings)
    return first


def _has_list(data: object) -> bool:
    return isinstance(data, list) or (isinstance(data, dict) and any(map(_has_list, data.values())))


def _tree(answer: Answer) -> Tree:
    is_gathered = answer.question.settings.gathers_evidence and answer.evidence is not None
    return tree_of(answer.data, (answer.evidence or {}) if is_gathered else gathered(answer))


def _part_output(question: Question) -> PartOutput:
    """Compiling a large output would hold the event loop for long, so it is done here and not on its first use."""
    output = PartOutput(question.output)
    _ = output.compiled
    return output


def recovered_rows(
    trees: Iterable[Tree], uncovered: Mapping[str, Sequence[Span]], schema: Node, text: str
) -> list[Recovered]:
    """Return those rows of the second answers that stand on an uncovered line, and at most one for each line."""
    lines = Lines(text)
    open_lines: dict[str, list[tuple[str, Span]]] = defaultdict(list)
    for pointer, spans in uncovered.items():
        for span in spans:
            open_lines[text[span.start : span.end]].append((pointer, span))

    rows = []
    for found in (found for tree in trees for found in lists_in(tree, [schema])):
        for row in found.items:
            if not (spans := spans_of(row)):
                continue
            line = commonest_line(spans, lines)
            # A row may have been placed on an equal line that another row has already.
            waiting = [each for each in open_lines[lines[line]] if found.is_like(each[0])]
            if waiting:
                pointer, span = min(waiting, key=lambda each: abs(each[1].start - lines.spans[line].start))
                open_lines[lines[line]].remove((pointer, span))
                rows.append(Recovered(pointer, span.start, _moved(row, lines.spans[line], span)))
    return rows


def _moved(row: Tree, line: Span, other: Span) -> Tree:
    def move(leaf: Evidence) -> Evidence:
        if line == other or leaf.start is None or leaf.end is None or not line.start <= leaf.start < line.end:
            return leaf
        shift = other.start - line.start
        return replace(leaf, start=leaf.start + shift, end=leaf.end + shift)

    moved: Tree = with_leaves(row, move)
    return moved


def with_rows(tree: Tree, schema: Node, rows: Sequence[Recovered]) -> Tree:
    """Return a value with the rows put into their lists, each before the first item that stands below it."""
    if not rows:
        return tree
    copy = _with_new_lists(tree)
    for found in list(lists_in(copy, [schema])):
        new = sorted((row for row in rows if row.pointer == found.pointer), key=lambda row: row.start, reverse=True)
        items: list[Tree] = []
        for item in found.items:
            # An item may take a value from far above it, such as a heading, so its middle value gives its place.
            spans = sorted(spans_of(item))
            while new and spans and new[-1].start < spans[len(spans) // 2].start:
                items.append(new.pop().row)
            items.append(item)
        found.items[:] = items + [row.row for row in reversed(new)]
    return copy


def _with_new_lists(tree: Tree) -> Tree:
    """Copy a tree down to its rows, which stay the very same objects."""
    if isinstance(tree, dict):
        return {key: _with_new_lists(member) for key, member in tree.items()}
    if isinstance(tree, list):
        return [_with_new_lists(item) if holds_rows(item) else item for item in tree]
    return tree
