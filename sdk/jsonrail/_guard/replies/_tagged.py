"""Reading free text that has JSON between tags, such as `It is <call>{"city": "Oslo"}</call>, I think.`

    FREE_TEXT ── a begin tag ──> DOCUMENT ── whole and valid ──> END_TAG ── the end tag ──> FREE_TEXT

A trigger is text after which one of the begin tags must be completed. With `stop_after_first`, the first end tag leads
to the state FINISHED, in which only whitespace may come.

A partial value is `{"text": ..., "spans": [{"begin": ..., "value": ...}]}`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from jsonrail._guard._document import Document
from jsonrail._guard._errors import invalid, truncated
from jsonrail._guard._text import WhitespaceRun, append_piece, end_of_match
from jsonrail._guard.replies._loops import Loop
from jsonrail._guard.replies._reader import GO_ON, WAIT, AnswerReader, StepOutcome
from jsonrail._guard.replies._reasoning import REASONING_MARKS
from jsonrail._outputs._kinds import JsonOutput, TaggedOutput
from jsonrail._types._events import Repair, TextAdded, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._outputs import Span, Tag, TaggedText
from jsonrail_schema import Plan
from jsonrail_schema._for_sdk import abbreviate, describe_choices, shared_length

_SPAN_POINTER = re.compile(r"/spans/(\d+)/value/")
_WHITESPACE = re.compile(r"\s*")


class _State(Enum):
    FREE_TEXT = auto()
    DOCUMENT = auto()
    END_TAG = auto()
    FINISHED = auto()


class _SpanKind(NamedTuple):
    """A tag, with what it takes to read the JSON in it."""

    tag: Tag
    compiled: JsonOutput
    plan: Plan | None


class _FoundSpan(NamedTuple):
    tag: Tag
    document: Document


class TaggedReader(AnswerReader):
    """Reads the reply to a `Tagged` output. `plans` has one entry for each tag."""

    def __init__(self, compiled: TaggedOutput, plans: Sequence[Plan | None], options: GuardOptions) -> None:
        super().__init__(options)
        self._output = compiled.output
        self._kinds = {
            tag.begin: _SpanKind(tag, span, plan)
            for tag, span, plan in zip(self._output.tags, compiled.spans, plans, strict=True)
        }
        # Tags inside reasoning are drafts, unless the caller's own tags are the reasoning marks.
        self._reasoning_marks: list[str] = []
        if options.repair:
            self._reasoning_marks = [mark for mark in REASONING_MARKS if not mark.startswith(self._output.triggers)]
        self._marks = (*self._output.triggers, *self._reasoning_marks)
        first_chars = "".join(re.escape(mark[0]) for mark in self._marks)
        self._mark_or_whitespace = re.compile(rf"(?P<mark>[{first_chars}])|[^\S{first_chars}]+")

        self._state = _State.FREE_TEXT
        self._whitespace_in_text = WhitespaceRun.in_text(options.limits)
        #: The whole reply so far, in pieces.
        self._reply: list[str] = []
        self._spans: list[_FoundSpan] = []

    @property
    def complete(self) -> bool:
        return self._state is _State.FINISHED

    @property
    def repairs(self) -> list[Repair]:
        in_spans = (repair for span in self._spans for repair in span.document.builder.repairs)
        return sorted((*self._repairs, *in_spans), key=lambda repair: repair.offset)

    def feed(self, piece: str, *, final: bool = False) -> None:
        if piece:
            append_piece(self._reply, piece)
            self.events.append(TextAdded("/text", piece))
            self.revision += 1
        super().feed(piece, final=final)

    def pointer(self) -> str | None:
        return self._spans[-1].document.builder.pointer() if self._state is _State.DOCUMENT else None

    def span_extents(self) -> list[tuple[str, int, int]]:
        return [(tag.begin, document.start, document.parser.offset) for tag, document in self._spans]

    def _step(self, final: bool) -> StepOutcome:
        match self._state:
            case _State.FREE_TEXT:
                return self._read_free_text(final)
            case _State.DOCUMENT:
                return self._read_document(final)
            case _State.END_TAG:
                return self._read_end_tag(final)
            case _State.FINISHED:
                self._skip_whitespace()
                if self._ahead(1):
                    raise invalid("The reply must stop after its first tag.", "tag", offset=self._offset)
                return WAIT

    def _skip_whitespace(self) -> None:
        self._advance_over_whitespace(end_of_match(_WHITESPACE, self._text, self._index) - self._index)

    def _read_free_text(self, final: bool) -> StepOutcome:
        while found := self._mark_or_whitespace.search(self._text, self._index):
            self._advance(found.start() - self._index)
            if found["mark"]:
                if not final and self._may_become_mark(self._marks):
                    return WAIT
                if mark := self._mark_ahead(self._marks):
                    return self._read_mark(mark, final)
            if found[0].isspace():
                self._whitespace_in_text.add(self._offset, self._offset + len(found[0]))
            self._advance(len(found[0]))
        self._take_rest()
        return WAIT

    def _read_mark(self, mark: str, final: bool) -> StepOutcome:
        """Read the reasoning mark or the trigger at the cursor."""
        if mark in self._reasoning_marks:
            self._reasoning_ends = REASONING_MARKS[mark]
            self._advance(len(mark))
            return GO_ON
        if not final and self._may_become_mark(self._kinds):
            return WAIT
        begin = self._mark_ahead(self._kinds)
        if begin is None:
            raise self._no_such_tag()
        self._advance(len(begin))
        self._begin_span(self._kinds[begin])
        return GO_ON

    def _no_such_tag(self) -> Exception:
        text = self._ahead()
        matched = shared_length(sorted(self._kinds), text)
        if matched == len(text):
            return truncated("inside a tag", self._offset + matched)
        message = f"{abbreviate(text[: matched + 1])} starts no tag. It must be {describe_choices(self._kinds)}."
        return invalid(message, "tag", offset=self._offset + matched)

    def _begin_span(self, kind: _SpanKind) -> None:
        self._collect()
        pointer = f"/spans/{len(self._spans)}"
        self.events.append(ValueDone(pointer + "/begin", kind.tag.begin))
        document = Document(kind.compiled, kind.plan, self._offset, self._options, pointer=pointer + "/value")
        self._spans.append(_FoundSpan(kind.tag, document))
        self._state = _State.DOCUMENT

    def _read_document(self, final: bool) -> StepOutcome:
        document = self._spans[-1].document
        if not document.parser.feed(self._take_rest(), final=final):
            return WAIT
        document.validate()
        self._continue_from(document.parser.offset, document.parser.unread)
        self._state = _State.END_TAG
        return GO_ON

    def _read_end_tag(self, final: bool) -> StepOutcome:
        """Whitespace may come before the end tag, or be all of it, and is never insisted on."""
        tag = self._spans[-1].tag
        end = tag.end.lstrip()
        if end:
            self._skip_whitespace()
        found = self._ahead(len(end))
        if found == end:
            self._advance(len(end))
            self._state = _State.FINISHED if self._output.stop_after_first else _State.FREE_TEXT
            return GO_ON

        matched = shared_length([end], found)
        if matched < len(found):
            message = f"The JSON after {abbreviate(tag.begin)} must be followed by {abbreviate(tag.end)}."
            raise invalid(message, "tag", offset=self._offset + matched)
        if final:
            raise truncated(f"before the closing tag {abbreviate(tag.end)}", self._offset + matched)
        return WAIT

    def _collect(self) -> None:
        if self._spans:
            self._take_events(self._spans[-1].document)

    def snapshot(self) -> Any:
        if not self._reply:
            return None
        self._reply = ["".join(self._reply)]
        spans: list[dict[str, Any]] = []
        for tag, document in self._spans:
            value = document.builder.snapshot()
            spans.append({"begin": tag.begin} if value is None else {"begin": tag.begin, "value": value})
        return {"text": self._reply[0], "spans": spans}

    def typed_snapshot(self) -> TaggedText | None:
        if not self._reply:
            return None
        self._reply = ["".join(self._reply)]
        spans = (Span(tag.begin, document.typed_snapshot()) for tag, document in self._spans)
        return TaggedText(self._reply[0], tuple(span for span in spans if span.value is not None))

    def positions(self) -> dict[str, tuple[int, int]]:
        return {pointer: place for span in self._spans for pointer, place in span.document.builder.positions.items()}

    def document_at(self, pointer: str) -> Document | None:
        found = _SPAN_POINTER.match(pointer)
        if found is None or int(found[1]) >= len(self._spans):
            return None
        return self._spans[int(found[1])].document

    def allows_loop(self, loop: Loop) -> bool:
        if self._state is _State.DOCUMENT:
            return self._repetition.allows_in_document(loop, self._spans[-1].document)
        # Outside reasoning, whitespace is counted by itself.
        return (loop.unit.isspace() and not self.thinking) or self._repetition.allows_in_text(loop)

    def settle(self) -> bool:
        # In free text, more of the answer may come after any run of whitespace.
        if self._state is not _State.FINISHED:
            return False
        self._reply = ["".join(self._reply)[: self._whitespace.start]]
        self._repairs.append(Repair("whitespace", self._whitespace.start))
        return True

    def result(self) -> TaggedText:
        if self._output.at_least_one and not self._spans:
            message = f"The reply has no tag. It must have {describe_choices(self._kinds)}."
            raise invalid(message, "tag", offset=self._offset)
        spans = tuple(Span(tag.begin, document.result()) for tag, document in self._spans)
        return TaggedText("".join(self._reply), spans)
