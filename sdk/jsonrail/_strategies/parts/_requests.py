"""Asks for one part of a document, and divides a part that is too much for the server or for one reply."""

from __future__ import annotations

import math
import re
import sys
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls._size import CHARACTERS_A_TOKEN
from jsonrail._calls.prompting._material import Material
from jsonrail._calls.prompting._messages import joined_content, texts
from jsonrail._documents import SEPARATOR, Contents
from jsonrail._evidence._trees import Path, tree_of, with_leaves
from jsonrail._sources import Source, Span
from jsonrail._strategies._assembly import Piece
from jsonrail._strategies._evidence import gathered
from jsonrail._strategies._shelf import Division
from jsonrail._strategies.parts._outline import Outline, joined
from jsonrail._strategies.parts._schemas import PartOutput, fields_of, is_too_wide
from jsonrail._types._errors import PromptTooLong, Runaway, TokenLimitReached
from jsonrail._types._evidence import Evidence
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import Target, scalars_of

PART_NOTE = (
    "You are shown one part of a longer document. Give only what this part states. "
    "Use null, or an empty list, for what it does not state."
)

#: How servers state their context when they refuse a prompt.
_CONTEXT = re.compile(r"(?:context|max_model_len|maximum|limit)[^\d.]{0,40}(\d[\d,]{2,})|(\d[\d,]{2,}) maximum", re.I)
#: A division is blind if nothing shows that smaller parts will help. After this many in a row, the error stands.
_MAX_BLIND_DIVISIONS = 3
#: New parts aim at this share of what a reply that was cut off had got through.
_MARGIN = 0.75
_LAST_VALUES = 50


@dataclass(frozen=True)
class Part:
    """What one request is about."""

    #: The passages of the document, in order.
    spans: tuple[Span, ...]
    #: The fields that are asked for, or `None` for all of them.
    fields: tuple[Path, ...] | None = None
    #: What the model is told about the passages.
    note: str = PART_NOTE
    blind_divisions: int = 0

    @property
    def length(self) -> int:
        return sum(end - start for start, end in self.spans)


@dataclass(frozen=True)
class Reading(Piece):
    """The answer for one part. Its offsets count in the whole document."""

    part: Part


class Requests:
    """Makes the questions for the parts of one document. All its methods may take long, and do no I/O."""

    def __init__(self, question: Question, material: Material) -> None:
        self._question = question
        self._material = material
        self._text = material.contents.text
        self._outputs: dict[tuple[Path, ...] | None, PartOutput] = {}
        self.whole = Part((Span(0, len(self._text)),))

    @cached_property
    def outline(self) -> Outline:
        return Outline(self._material.contents)

    def question(self, part: Part) -> Question:
        """Return the question for a part. The caller's type and `check` are for the whole value, and are left out."""
        whole, contents = self._question, self._material.contents
        shown = Contents.joined(contents.cut(*span) for span in self._shown(part))
        system = joined_content(whole.settings.system, part.note)
        settings = replace(whole.settings, system=system, check=None, examples=())
        question = Question.of(self._material.showing(shown), self._output(part).compiled, settings, whole.task)
        return replace(question, examples=whole.examples)

    def reading(self, part: Part, answer: Answer) -> Reading:
        """Place the values of a part's answer in the document."""
        shown = self._shown(part)
        question = answer.question
        if question.files is None:
            assert question.material
            answer = replace(answer, question=replace(question, source=Source(question.material.contents.text)))
        evidence = answer.evidence if question.settings.gathers_evidence and question.files else gathered(answer)
        assert evidence is not None

        # The prompt's other text follows the part in its source, as it follows the document in the whole source.
        spans = [*shown, Span(len(self._text) + len(SEPARATOR), sys.maxsize)]
        starts = [0, *accumulate(end - start + len(SEPARATOR) for start, end in shown)]

        def moved(found: Evidence) -> Evidence:
            if found.start is None or found.end is None:
                return found
            index = bisect_right(starts, found.start) - 1
            shift = spans[index].start - starts[index]
            return replace(found, start=found.start + shift, end=min(found.end + shift, spans[index].end))

        tree = with_leaves(tree_of(_only(answer.data, part.fields or [()]), evidence), moved)
        return Reading(tree, answer.repairs, self._output(part).branches_of(answer), part)

    def cut(self, part: Part, size: int) -> list[Part]:
        return [replace(part, spans=spans) for spans in self.outline.cut(part.spans, size)]

    def fields_with(self, paths: Sequence[Path]) -> tuple[Path, ...]:
        """Return the fields that hold the values at these paths, or that those values hold."""
        fields = self._fields(self.whole)
        return tuple(field for field in fields if any(path[: len(field)] == field[: len(path)] for path in paths))

    def narrowed(self, part: Part, target: str | Target) -> list[Part]:
        """Divide a part's fields into groups that a server's limits on schemas allow."""
        if len(self._fields(part)) == 1 or not is_too_wide(self._output(part).schema, target):
            return [part]
        return [each for half in self._grouped(part, 2) for each in self.narrowed(half, target)]

    def division_after(self, part: Part, error: JsonrailError) -> Division | None:
        """Return how to divide a part that has failed, or `None` if its size was not the cause."""
        if isinstance(error, PromptTooLong):
            return self._after_refusal(part, error)
        if isinstance(error, TokenLimitReached) or (isinstance(error, Runaway) and error.kind == "size"):
            return self._after_cut_reply(part, error.partial)
        return None

    def divided(self, part: Part, division: Division) -> list[Part]:
        """Return the parts to ask for in place of one, or none if that would not help."""
        size, groups, is_blind = division
        part = replace(part, blind_divisions=part.blind_divisions + 1 if is_blind else 0)
        if part.blind_divisions > _MAX_BLIND_DIVISIONS:
            return []
        by_text = self.cut(part, max(min(size, part.length * 2 // 3), 1))
        by_fields = self._grouped(part, max(groups, 2))
        choices = (by_fields, by_text) if groups > 1 else (by_text, by_fields)
        return next((parts for parts in choices if len(parts) > 1), [])

    def _after_refusal(self, part: Part, error: PromptTooLong) -> Division:
        sent = sum(map(len, texts(error.attempts[-1].messages))) if error.attempts else 0
        overhead = max(sent - part.length, 0)
        stated = _CONTEXT.search(error.message)
        room = int((stated[1] or stated[2]).replace(",", "")) * CHARACTERS_A_TOKEN if stated else sent
        description = len(self._output(part).compiled.describe(None))
        groups = min(math.ceil(3 * description / room), len(self._fields(part))) if room else 1
        # Half of the room is for the reply, and for text whose tokens are shorter than most.
        size = (room - overhead) // 2 if room > 1.2 * overhead else part.length // 2
        return Division(size, groups, groups == 1 and (room < overhead or part.length < overhead / 4))

    def _after_cut_reply(self, part: Part, partial: Any) -> Division:
        """A long list needs less text, and many fields need smaller groups."""
        fields = self._fields(part)
        written = [value for path in fields if (value := _at(partial, path)) is not _ABSENT]
        sizes = [len(repr(value)) for value in written]
        longest = written[sizes.index(max(sizes))] if written else None
        if len(written) > 1 and not (isinstance(longest, list | dict) and max(sizes) > sum(sizes) * 2 / 3):
            return Division(part.length // 2, math.ceil(len(fields) / (len(written) * _MARGIN)), False)
        # The furthest of the values' first places shows how far the model had read. Its last value may be cut short.
        text = "".join(self._text[start:end] for start, end in part.spans)
        strings = list(map(str, scalars_of(longest)))[:-1]
        reach = max((text.find(string) for string in strings[-_LAST_VALUES:] if len(string) > 3), default=0)
        if reach <= 0:
            return Division(part.length // 2, 1, len(strings) < 2)
        # Equal rows have their first place long before the model has stopped.
        return Division(int(max(reach, sum(map(len, strings))) * _MARGIN), 1, False)

    def _grouped(self, part: Part, count: int) -> list[Part]:
        fields = self._fields(part)
        size = math.ceil(len(fields) / count)
        return [replace(part, fields=fields[start : start + size]) for start in range(0, len(fields), size)]

    def _fields(self, part: Part) -> tuple[Path, ...]:
        return part.fields or tuple(fields_of(self._question.output.tree))

    def _output(self, part: Part) -> PartOutput:
        if part.fields not in self._outputs:
            self._outputs[part.fields] = PartOutput(self._question.output, part.fields)
        return self._outputs[part.fields]

    def _shown(self, part: Part) -> list[Span]:
        return joined([*self.outline.context(part.spans), *part.spans], self._text)

    def located(self, error: JsonrailError, part: Part) -> JsonrailError:
        """Add to an error's message which pages it is about."""
        pages = [page for span in part.spans for page in self._material.contents.pages_of(*span)]
        scans = [page for page in pages if page.is_scan]
        if scans:
            numbers = ", ".join(str(page.number) for page in scans)
            where = f"There is no text on page {numbers} of {scans[0].file}, so the model was sent a picture."
            hint = "If it takes no images, use one that does, or pass text from OCR to Document.from_pages."
            error.hint = " ".join(filter(None, (error.hint, hint)))
        elif part == self.whole:
            return error
        elif pages:
            first, last = pages[0].number, pages[-1].number
            where = (
                f"This was on page {first}" + (f" to page {last}" if last != first else "") + f" of {pages[0].file}."
            )
        else:
            where = f"This was in characters {part.spans[0].start:,} to {part.spans[-1].end:,} of the document."
        error.message = f"{error.message} {where}"
        return error


_ABSENT = object()


def _at(data: Any, path: Path) -> Any:
    for key in path:
        if not isinstance(data, dict) or key not in data:
            return _ABSENT
        data = data[key]
    return _ABSENT if data is None and not path else data


def _only(data: Any, wanted: Sequence[Path]) -> Any:
    """Leave out the fields that were not asked for."""
    if () in wanted or not isinstance(data, dict):
        return data
    inside = {key: [path[1:] for path in wanted if path[0] == key] for key in data}
    return {key: _only(member, inside[key]) for key, member in data.items() if inside[key]}
