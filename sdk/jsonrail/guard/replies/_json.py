"""Finding the JSON documents in a reply that may also hold prose, fences and reasoning.

A document that leads the reply, after nothing but reasoning and a fence, is judged as it comes. Any other is a
candidate: if it breaks, it is dropped and skipped, and a `</think>` shows that it was a draft.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from jsonrail._compiling._output import CompiledOutput
from jsonrail._types._errors import InvalidOutput, OutputError, Runaway, Truncated
from jsonrail._types._events import Repair, RepairKind, Restart
from jsonrail._types._guard_options import GuardOptions
from jsonrail.guard._faults import invalid, truncated
from jsonrail.guard._text import keep
from jsonrail.guard.checking._document import Document
from jsonrail.guard.replies._answers import Answers, Candidate, Standing
from jsonrail.guard.replies._loops import Loop
from jsonrail.guard.replies._prose import (
    CONTEXT,
    Opening,
    Skipper,
    is_inside_something,
    opening,
    scalar_at,
    standing_after,
)
from jsonrail.guard.replies._reader import THINK_END, THINK_TAGS, Reader, tag_at

if TYPE_CHECKING:
    from jsonrail_schema import Plan

_TOKEN = re.compile(r'(?P<space>\s+)|[^\s{}\[\]<`":]+|.', re.DOTALL)
_FENCE = re.compile(r"`{3,9}(?:[ \t]?([A-Za-z][\w+-]{0,19}))?")
_FENCE_UNDECIDED = re.compile(r"`{1,9}\Z|`{3,9}[ \t]?(?:[A-Za-z][\w+-]{0,19})?\Z")
_MARKUP = re.compile(r"`|<[|/A-Za-z]")
_LABEL = re.compile(r"\[[A-Z][A-Za-z]{0,2}")
_TAGS = (*THINK_TAGS, *THINK_TAGS.values())


def _starts_label(candidate: Candidate, error: OutputError) -> bool:
    """Whether what seemed to be a list is more like [THINK], [TOOL_CALLS] or [Answer]."""
    text = "".join(candidate.raw)[: (error.offset or 0) + 1 - candidate.document.start]
    return isinstance(error, InvalidOutput) and _LABEL.fullmatch(text) is not None


class JsonReader(Reader):
    def __init__(self, compiled: CompiledOutput, plan: Plan | None, options: GuardOptions) -> None:
        super().__init__(options)
        assert compiled.shapes is not None
        self._compiled, self._plan, self._root = compiled, plan, compiled.shapes.root
        self._open: Candidate | None = None
        self._skipper: Skipper | None = None
        #: The candidate that events and snapshots are about.
        self._shown: Candidate | None = None
        self._start_over()

    def _start_over(self) -> None:
        self._leading = True
        #: The language of the open code block, which is "" for JSON.
        self._fence: str | None = None
        #: A block marked as JSON has been opened, and no document has started in it.
        self._promised = False
        self._recent = "\n"
        #: Whole, but waiting for the end of its line.
        self._pending: Candidate | None = None
        self._answers = Answers()

    @property
    def complete(self) -> bool:
        answer = self._answers.best or self._pending
        return bool(answer and answer.leads and not self._answers.doubt)

    @property
    def tentative(self) -> bool:
        return bool(self._shown and not self._shown.leads)

    @property
    def repairs(self) -> list[Repair]:
        inner = self._shown.document.builder.repairs if self._shown else ()
        return sorted((*self._repairs, *inner), key=lambda repair: repair.offset)

    def snapshot(self) -> Any:
        return self._shown.document.builder.snapshot() if self._shown else None

    def document_at(self, pointer: str) -> Document:
        return self._shown.document if self._shown else self._document(0)

    def pointer(self) -> str | None:
        return self._open.document.builder.pointer() if self._open else None

    def excuses(self, loop: Loop) -> bool:
        return bool(self._open and self._open.document.excuses(loop))

    def settle(self) -> bool:
        self._end_line()
        self._collect()
        answers = self._answers
        if not answers.best or answers.doubt or self._awaits_block:
            return False
        return not (self._open and answers.may_differ(self._open))

    @property
    def _awaits_block(self) -> bool:
        """Whether the answer so far is only prose's example of a JSON block that has not come."""
        return bool(self._promised and self._answers.best and self._answers.best.standing < Standing.OWN_LINE)

    def result(self) -> Any:
        self._end_line()
        answer = self._answers.verdict(self._base)
        if self._awaits_block:
            raise truncated("at the start of a JSON block", self._base)
        self._show(answer)
        self._collect()
        return answer.document.value

    def _collect(self) -> None:
        if self._shown:
            self._take_events(self._shown.document)

    def _show(self, candidate: Candidate | None, reason: str = "") -> None:
        if self._shown and self._shown is not candidate:
            self._collect()
            if self._shown.document.builder.has_begun:
                self.events.append(Restart(reason))
                self.revision += 1
        self._shown = candidate

    def _note(self, kind: RepairKind, index: int) -> None:
        """Report a kind of framing once, and prose once before the answer and once after it."""
        since = self._answers.best.document.start if self._answers.best and kind == "prose" else 0
        if not any(repair.kind == kind and repair.offset >= since for repair in self._repairs):
            self._repairs.append(Repair(kind, self._base + index))

    def _step(self, text: str, final: bool) -> str | None:
        if self._open:
            return self._read(self._open, text, final)
        if self._skipper:
            index, done = self._skipper.skip(text, self._base, final=final)
            if done:
                self._skipper, self._recent = None, "."
                return self._advance(text, index)
            self._wait(text, index)
            return None
        return self._prose(text, final) if self._repair else self._strict(text)

    # Between documents

    def _strict(self, text: str) -> str | None:
        stop = len(text) - len(text.lstrip(" \t\r\n"))
        self._count_spaces(0, stop)
        if stop == len(text):
            self._wait(text, stop)
            return None
        if self._answers.best:
            raise invalid(f"{text[stop]!r} follows the JSON value.", "syntax", offset=self._base + stop)
        return self._begin(text, stop, Standing.LEADS)

    def _prose(self, text: str, final: bool) -> str | None:
        index = 0
        while token := _TOKEN.match(text, index):
            char, stop = text[index], token.end()
            if token["space"]:
                if "\n" in token[0]:
                    self._end_line()
                self._count_spaces(index, stop)
                self._recent = (self._recent + token[0])[-CONTEXT:]
                index = stop
                continue
            if char == "<" or (char == "[" and not (self._leading and self._may_be("array"))):
                if (tag := tag_at(text, index, _TAGS, final=final)) is None:
                    break
                if tag:
                    return self._reasoning(text, index, tag)
            if char == "`":
                if not final and _FENCE_UNDECIDED.match(text, index):
                    break
                if fence := _FENCE.match(text, index):
                    index = self._toggle_fence(fence)
                    continue
            if self._pending:
                self._after_pending(text, index)
            started = self._bracket(text, index, final) if char in "{[" else self._scalar(text, index, final)
            if started is None:
                break
            if started:
                return started
            stop = index + 1 if self._pending else stop
            self._leading = self._promised = False
            self._note("prose", index)
            self._recent = (self._recent + text[index:stop])[-CONTEXT:]
            if not self._fence:
                self._answers.follow(text[index:stop])
            index = stop
        self._wait(text, index)
        return None

    def _reasoning(self, text: str, index: int, tag: str) -> str:
        if tag in THINK_TAGS:
            self._end_line()
            self._think_end, self._recent = THINK_TAGS[tag], "\n"
            self._note("think", index)
        else:
            self._show(None, "What came so far was reasoning.")
            self._start_over()
            self._repairs = [Repair("think", 0)]
        return self._advance(text, index + len(tag))

    def _toggle_fence(self, fence: re.Match[str]) -> int:
        self._end_line()
        self._note("fence", fence.start())
        language = (fence[1] or "").lower()
        self._recent, self._promised = "\n", language.startswith("json")
        if self._fence is not None and not self._promised:
            self._fence = None
            return fence.start(1) if language else fence.end()
        self._fence = "" if self._promised else language
        self._leading = self._leading and not self._fence
        return fence.end()

    def _may_be(self, kind: str) -> bool:
        """Whether the document may have this JSON type, in the caller's shape or the wire's."""
        return bool(self._root.of(kind) or (self._plan and self._plan.starts_as(kind)))

    def _standing(self) -> Standing:
        if self._leading:
            return Standing.LEADS
        if self._fence:
            return Standing.WEAK
        standing = standing_after(self._recent)
        return Standing.FENCED if self._fence == "" and standing is Standing.OWN_LINE else standing

    def _bracket(self, text: str, index: int, final: bool) -> str | None:
        """The text to go on with if a document starts here, "" if none does, or None to wait."""
        if self._leading and (text[index] == "{" or self._may_be("array")):
            return self._begin(text, index, Standing.LEADS)
        kind = opening(self._recent, text, index, final=final)
        if kind is Opening.UNDECIDED:
            return None
        if kind is Opening.PROSE:
            return ""
        if is_inside_something(self._recent + text[index]):
            self._skipper = Skipper(self._base + index)
            return self._advance(text, index)
        if kind is Opening.DOCUMENT or (self._leading and kind is Opening.EMPTY):
            return self._begin(text, index, self._standing())
        self._leading = False
        standing = Standing.WEAK if kind is Opening.MENTION else self._standing()
        return self._begin(text, index, standing, ends_line=True)

    def _scalar(self, text: str, index: int, final: bool) -> str | None:
        kind = "" if self._pending else scalar_at(text, index, final=final)
        if kind == "" or (kind and not self._may_be(kind)):
            return ""
        if not self._leading and standing_after(self._recent) is Standing.IN_SENTENCE:
            return ""
        standing = self._standing()
        if standing < Standing.FENCED and (self._root.objects or self._root.arrays):
            standing = Standing.WEAK
        return kind and self._begin(text, index, standing, ends_line=True)

    # Candidates

    def _document(self, start: int) -> Document:
        return Document(self._compiled, self._plan, start, self._options)

    def _begin(self, text: str, index: int, standing: Standing, *, ends_line: bool = False) -> str:
        self._open = candidate = Candidate(self._document(self._base + index), text[index], standing, ends_line)
        self._leading = self._promised = False
        self._answers.follow(text[index], is_prose=False)
        if candidate.leads or not (self._shown or candidate.is_weak or ends_line):
            self._show(candidate)
        return self._advance(text, index)

    def _read(self, candidate: Candidate, text: str, final: bool) -> str | None:
        document = candidate.document
        keep(candidate.raw, text)
        try:
            rest = document.parser.feed(text, final=final)
            if rest is None:
                self._base += len(text)
                return None
            document.validate()
        except Runaway as error:
            candidate.cut(error.offset or 0)
            raise
        except (InvalidOutput, Truncated) as error:
            if candidate.leads and not (self._repair and _starts_label(candidate, error)):
                raise
            return self._drop(candidate, error)
        self._open, self._base, self._recent = None, document.parser.offset, "."
        candidate.cut(self._base)
        self._pending = candidate
        if not candidate.ends_line:
            self._end_line()
        return rest

    def _drop(self, candidate: Candidate, error: OutputError) -> str:
        """Give up a broken candidate. Returns the text to read again."""
        self._open, self._base = None, candidate.document.start
        raw, fault = "".join(candidate.raw), (error.offset or 0) - self._base
        error.partial = candidate.document.builder.snapshot()
        if candidate is self._shown:
            self._show(None, error.message)
        if ends := list(THINK_END.finditer(raw, 0, fault + 1)):
            return self._advance(raw, ends[-1].start())
        self._note("prose", 0)
        fits = bool(self._root.objects if candidate.opener == "{" else self._root.arrays)
        candidate.cut((error.offset or 0) + 1)
        self._answers.add_broken(candidate, error, fits=fits)
        if candidate.opener in "{[":
            self._skipper = Skipper(self._base + min(fault, len(raw) - 1))
            return raw
        self._recent = "."
        return self._advance(raw, max(fault, 1))

    def _after_pending(self, text: str, index: int) -> None:
        """Only a full stop or markup may follow a candidate that has to end its line."""
        if _MARKUP.match(text, index):
            self._end_line()
        elif text[index] != "." or self._recent.endswith(".."):
            if self._pending is self._shown:
                self._show(None, "What looked like the answer starts a sentence.")
            self._pending = None

    def _end_line(self) -> None:
        """The pending candidate is whole and valid."""
        candidate, self._pending = self._pending, None
        if not candidate:
            return
        if self._repair and candidate.document.is_its_schema():
            if candidate is self._shown:
                self._show(None, "The model quoted the schema.")
            return
        if not candidate.leads and candidate.document.is_foreign():
            candidate.standing = Standing.WEAK
        if self._answers.best:
            self._note("prose", candidate.document.start - self._base)
        self._answers.add(candidate)
        if candidate is self._answers.best and not candidate.is_weak:
            self._show(candidate, "What looked like the answer was not.")
