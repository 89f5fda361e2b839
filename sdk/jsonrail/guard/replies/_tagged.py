"""Free text with JSON between tags. A partial is `{"text": ..., "spans": [{"begin": ..., "value": ...}]}`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jsonrail._compiling._output import CompiledOutput
from jsonrail._compiling._words import shared_length
from jsonrail._types._events import Repair, TextAdded, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._outputs import Span, Tag, Tagged, TaggedText
from jsonrail.guard._faults import invalid, truncated
from jsonrail.guard._text import keep
from jsonrail.guard.checking._document import Document
from jsonrail.guard.replies._loops import Loop
from jsonrail.guard.replies._reader import THINK_TAGS, Reader, tag_at
from jsonrail_schema._for_sdk import abbreviate, describe_choices

if TYPE_CHECKING:
    from jsonrail_schema import Plan

_SPAN_POINTER = re.compile(r"/spans/(\d+)/value/")


class TaggedReader(Reader):
    def __init__(self, compiled: CompiledOutput, plans: Sequence[Plan | None], options: GuardOptions) -> None:
        super().__init__(options)
        self._output: Tagged = compiled.output
        self._tags = {span[0].begin: span for span in zip(self._output.tags, compiled.spans, plans, strict=True)}
        # Tags inside reasoning are drafts, unless the caller's own tags are the reasoning.
        self._thoughts = [tag for tag in THINK_TAGS if options.repair and not tag.startswith(self._output.triggers)]
        firsts = {mark[0] for mark in (*self._output.triggers, *self._thoughts)}
        self._mark = re.compile("|".join(map(re.escape, firsts)) + r"|(?P<space>\s+)")
        self._text: list[str] = []
        self._spans: list[tuple[Tag, Document]] = []
        self._closed = 0
        self._in_json = False

    @property
    def _is_over(self) -> bool:
        return self._output.stop_after_first and self._closed > 0

    @property
    def complete(self) -> bool:
        return self._is_over

    @property
    def repairs(self) -> list[Repair]:
        inner = (repair for _, document in self._spans for repair in document.builder.repairs)
        return sorted((*self._repairs, *inner), key=lambda repair: repair.offset)

    def feed(self, piece: str, *, final: bool = False) -> None:
        if piece:
            keep(self._text, piece)
            self.events.append(TextAdded("/text", piece))
            self.revision += 1
        super().feed(piece, final=final)

    def _step(self, text: str, final: bool) -> str | None:
        if self._closed == len(self._spans):
            return self._free_text(text, final)
        tag, document = self._spans[-1]
        if not self._in_json:
            return self._end_tag(tag, text, final)
        rest = document.parser.feed(text, final=final)
        if rest is None:
            return None
        document.validate()
        self._in_json, self._base = False, document.parser.offset
        return rest

    def _free_text(self, text: str, final: bool) -> str | None:
        if self._is_over and text.strip():
            index = len(text) - len(text.lstrip())
            self._count_spaces(0, index)
            raise invalid("The reply must stop after its first tag.", "tag", offset=self._base + index)
        for mark in self._mark.finditer(text):
            index = mark.start()
            found = tag_at(text, index, (*self._output.triggers, *self._thoughts), final=final)
            begin = tag_at(text, index, self._tags, final=final) if found and found not in self._thoughts else found
            if begin is None:
                self._wait(text, index)
                return None
            if found in self._thoughts:
                self._think_end = THINK_TAGS[found]
                return self._advance(text, index + len(found))
            if found:
                return self._begin_span(text, index, begin)
            if mark[0].isspace():
                self._count_spaces(index, mark.end())
        self._wait(text, len(text))
        return None

    def _begin_span(self, text: str, index: int, begin: str) -> str:
        if not begin:
            stop = index + shared_length(sorted(self._tags), text[index:])
            if stop == len(text):
                raise truncated("inside a tag", self._base + stop)
            message = f"{abbreviate(text[index : stop + 1])} starts no tag. It must be {describe_choices(self._tags)}."
            raise invalid(message, "tag", offset=self._base + stop)
        tag, compiled, plan = self._tags[begin]
        text, pointer = self._advance(text, index + len(begin)), f"/spans/{len(self._spans)}"
        self._collect()
        self.events.append(ValueDone(pointer + "/begin", begin))
        document = Document(compiled, plan, self._base, self._options, pointer=pointer + "/value")
        self._spans.append((tag, document))
        self._in_json = True
        return text

    def _end_tag(self, tag: Tag, text: str, final: bool) -> str | None:
        """Whitespace may come before the end tag, or be all of it, and is never insisted on."""
        end = tag.end.lstrip()
        index = len(text) - len(text.lstrip()) if end else 0
        self._count_spaces(0, index)
        if text.startswith(end, index):
            self._closed += 1
            return self._advance(text, index + len(end))
        stop = index + shared_length([end], text[index:])
        if stop < len(text):
            message = f"The JSON after {abbreviate(tag.begin)} must be followed by {abbreviate(tag.end)}."
            raise invalid(message, "tag", offset=self._base + stop)
        if final:
            raise truncated(f"before the closing tag {abbreviate(tag.end)}", self._base + stop)
        self._wait(text, index)
        return None

    def _collect(self) -> None:
        if self._spans:
            self._take_events(self._spans[-1][1])

    def snapshot(self) -> Any:
        if not self._text:
            return None
        self._text = ["".join(self._text)]
        spans: list[dict[str, Any]] = [{"begin": tag.begin} for tag, _ in self._spans]
        for span, (_, document) in zip(spans, self._spans, strict=True):
            if (value := document.builder.snapshot()) is not None:
                span["value"] = value
        return {"text": self._text[0], "spans": spans}

    def document_at(self, pointer: str) -> Document | None:
        found = _SPAN_POINTER.match(pointer)
        return self._spans[int(found[1])][1] if found and int(found[1]) < len(self._spans) else None

    def excuses(self, loop: Loop) -> bool:
        return self._spans[-1][1].excuses(loop) if self._in_json else loop.is_base64

    def settle(self) -> bool:
        if not (0 < self._closed == len(self._spans) and self._blanks.ran_away):
            return False
        self._text = ["".join(self._text)[: self._blanks.start]]
        return True

    def result(self) -> TaggedText:
        if self._output.at_least_one and not self._spans:
            message = f"The reply has no tag. It must have {describe_choices(self._tags)}."
            raise invalid(message, "tag", offset=self._base)
        spans = tuple(Span(tag.begin, document.value) for tag, document in self._spans)
        return TaggedText("".join(self._text), spans)
