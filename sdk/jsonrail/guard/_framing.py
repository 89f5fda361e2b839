"""Finding the one JSON document in a reply that may also hold prose, fences and reasoning.

A document that leads the reply, after nothing but reasoning and a fence, is judged as it comes. Any other is a
candidate: if it breaks, it is dropped and skipped. The first good one is the answer unless a later one disagrees,
which is an error, or a `</think>` shows that it was a draft.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jsonrail._errors import InvalidOutput, OutputError, Truncated
from jsonrail._spec import Spec
from jsonrail.guard._document import Document
from jsonrail.guard._faults import invalid
from jsonrail.guard._loops import Loop
from jsonrail.guard._prose import Opening, Skipper, opening, scalar_at
from jsonrail.guard._reader import THINK_END, THINK_TAGS, Reader, tag_at
from jsonrail.guard._records import Limits, Repair, RepairKind, Restart
from jsonrail_schema._values import canonical, child

if TYPE_CHECKING:
    from jsonrail_schema import Plan

_TOKEN = re.compile(r'(?P<space>\s+)|[^\s{}\[\]<`":]+|.', re.DOTALL)
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
_FENCE = re.compile(r"`{3,9}(?:[ \t]?([A-Za-z][\w+-]{0,19}))?")
_FENCE_UNDECIDED = re.compile(r"`{1,9}\Z|`{3,9}[ \t]?(?:[A-Za-z][\w+-]{0,19})?\Z")
_TAGS = (*THINK_TAGS, *THINK_TAGS.values())
# These are matched against the last few characters of prose.
_VALUE_MAY_STAND = re.compile(r"(?:\n|:\**\s)\s*`?\Z")
_INSIDE_SOMETHING = re.compile(r"""(?:["']\s*:\s*[{\[]|[A-Za-z0-9_\])]\[)\Z""")
_GOES_ON = re.compile(r'[\s}\]]*,\s*"')
_RECENT = 24


@dataclass(eq=False)
class _Candidate:
    document: Document
    #: Its first character.
    opener: str
    leads: bool
    #: It counts only if there is no other: it is in a block of other code, or might be a figure of speech.
    is_weak: bool
    #: It counts only if nothing else follows on its line.
    ends_line: bool
    raw: list[str] = field(default_factory=list)


class JsonReader(Reader):
    def __init__(self, spec: Spec, plan: Plan | None, limits: Limits, *, repair: bool) -> None:
        super().__init__(limits, repair=repair)
        assert spec.shapes is not None
        self._spec, self._plan, self._root = spec, plan, spec.shapes.root
        self._open: _Candidate | None = None
        self._skipper: Skipper | None = None
        #: The candidate that events and snapshots are about.
        self._shown: _Candidate | None = None
        self._start_over()

    def _start_over(self) -> None:
        self._leading = True
        self._fence: str | None = None
        self._recent = "\n"
        #: Whole, but waiting for the end of its line.
        self._pending: _Candidate | None = None
        self._answer: _Candidate | None = None
        #: Why the answer cannot be trusted, and why the likeliest candidate was dropped.
        self._doubt: OutputError | None = None
        self._failure: tuple[tuple[bool, int], OutputError] | None = None
        self._since_answer = ""
        self._brackets = 0

    @property
    def complete(self) -> bool:
        answer = self._answer or self._pending
        return bool(answer and answer.leads and not self._doubt)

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
        return bool(self._answer and not self._doubt and not (self._open and self._may_differ(self._open)))

    def result(self) -> Any:
        self._end_line()
        answer = self._answer
        if self._doubt:
            raise self._doubt
        if self._failure and (not answer or (answer.is_weak and self._failure[0][0])):
            raise self._failure[1]
        if not answer:
            raise invalid("There is no JSON in the reply.", "json", offset=self._base)
        self._show(answer)
        self._collect()
        return answer.document.value

    def _collect(self) -> None:
        if self._shown:
            self._take_events(self._shown.document)

    def _show(self, candidate: _Candidate | None, reason: str = "") -> None:
        if self._shown and self._shown is not candidate:
            self._collect()
            if self.snapshot() is not None or self._shown is self._answer or self._shown is self._pending:
                self.events.append(Restart(reason))
                self.revision += 1
        self._shown = candidate

    def _note(self, kind: RepairKind, index: int) -> None:
        """Report a kind of framing once before the answer and once after it. A fence is one repair."""
        since = self._answer.document.start if self._answer and kind == "prose" else 0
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
        stop: int = _JSON_SPACE.match(text).end()  # type: ignore[union-attr]
        self._count_spaces(0, stop)
        if stop == len(text):
            self._wait(text, stop)
            return None
        if self._answer:
            raise invalid(f"{text[stop]!r} follows the JSON value.", "syntax", offset=self._base + stop)
        return self._begin(text, stop)

    def _prose(self, text: str, final: bool) -> str | None:
        index = 0
        while token := _TOKEN.match(text, index):
            char, stop = text[index], token.end()
            if token["space"]:
                if "\n" in token[0]:
                    self._end_line()
                self._count_spaces(index, stop)
                self._remember(token[0])
                index = stop
                continue
            if char == "<" or (char == "[" and not (self._leading and self._root.arrays)):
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
            if char in "`<":
                self._end_line()
            elif self._pending and char != ".":
                self._drop_pending()
            started = self._bracket(text, index, final) if char in "{[" else self._scalar(text, index, final)
            if started is None:
                break
            if started:
                return started
            stop = index + 1 if self._pending else stop
            self._word(text[index:stop], index)
            index = stop
        self._wait(text, index)
        return None

    def _remember(self, text: str) -> None:
        self._recent = (self._recent + text)[-_RECENT:]
        if len(self._since_answer) < _RECENT:
            self._since_answer += "".join(text.split())

    def _word(self, word: str, index: int) -> None:
        """Prose. After the answer, look for signs that its last bracket was not its end."""
        self._leading = False
        self._note("prose", index)
        answer, earlier = self._answer, self._since_answer.strip("}]")
        self._remember(word)
        if not answer or answer.opener not in "{[" or answer.is_weak:
            return
        self._brackets += (word == answer.opener) - (word == ("}" if answer.opener == "{" else "]"))
        if (self._brackets < 0 and earlier) or (word == '"' and _GOES_ON.fullmatch(self._since_answer)):
            self._distrust("The JSON seems to go on after its closing bracket.", self._base + index)
        self._brackets = max(self._brackets, 0)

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
        self._recent = "\n"
        if self._fence is not None and not language.startswith("json"):
            self._fence = None
            return fence.start(1) if language else fence.end()
        self._fence = "" if language.startswith("json") else language
        self._leading = self._leading and not self._fence
        return fence.end()

    def _bracket(self, text: str, index: int, final: bool) -> str | None:
        """The text to go on with if a document starts here, "" if none does, or None to wait."""
        char = text[index]
        if self._leading and (char == "{" or self._root.arrays):
            return self._begin(text, index)
        kind = opening(text, index, final=final)
        stands = self._leading or _VALUE_MAY_STAND.search(self._recent)
        if kind is Opening.UNDECIDED:
            return None
        if kind is Opening.PROSE or (kind is Opening.CITATION and not stands):
            return ""
        if _INSIDE_SOMETHING.search(self._recent + char):
            self._skipper = Skipper(self._base + index)
            return self._advance(text, index)
        if kind is Opening.CITATION:
            self._leading = False
        is_doubtful = kind is not Opening.DOCUMENT and not self._leading
        return self._begin(text, index, ends_line=is_doubtful, is_weak=is_doubtful and not stands)

    def _scalar(self, text: str, index: int, final: bool) -> str | None:
        if self._pending or not (self._leading or _VALUE_MAY_STAND.search(self._recent)):
            return ""
        kind = scalar_at(text, index, final=final)
        if not kind or not self._root.of(kind):
            return kind and ""
        is_weak = bool(self._root.objects or self._root.arrays) and not self._leading and self._fence is None
        return self._begin(text, index, ends_line=True, is_weak=is_weak)

    # Candidates

    def _document(self, start: int) -> Document:
        return Document(self._spec, self._plan, start, self._limits, repair=self._repair)

    def _begin(self, text: str, index: int, *, ends_line: bool = False, is_weak: bool = False) -> str:
        document = self._document(self._base + index)
        self._open = candidate = _Candidate(
            document, text[index], self._leading, is_weak or bool(self._fence), ends_line
        )
        self._leading = False
        if candidate.leads or not (self._shown or candidate.is_weak or ends_line):
            self._show(candidate)
        return self._advance(text, index)

    def _read(self, candidate: _Candidate, text: str, final: bool) -> str | None:
        document = candidate.document
        candidate.raw.append(text)
        try:
            rest = document.parser.feed(text, final=final)
            if rest is None:
                self._base += len(text)
                return None
            document.validate()
        except (InvalidOutput, Truncated) as error:
            if candidate.leads:
                raise
            return self._drop(candidate, error)
        self._open, self._base, self._recent = None, document.parser.offset, "."
        candidate.raw = ["".join(candidate.raw)[: self._base - document.start]]
        self._pending = candidate
        if not candidate.ends_line:
            self._end_line()
        return rest

    def _drop(self, candidate: _Candidate, error: OutputError) -> str:
        """Give up a broken candidate. Returns the text to read again."""
        self._open, self._base = None, candidate.document.start
        raw, fault = "".join(candidate.raw), (error.offset or 0) - self._base
        error.partial = candidate.document.builder.snapshot()
        if candidate is self._shown:
            self._show(None, error.message)
        if ends := list(THINK_END.finditer(raw, 0, fault + 1)):
            return self._advance(raw, ends[-1].start())
        self._note("prose", 0)
        if not candidate.ends_line and not candidate.is_weak and self._disagrees(candidate, error):
            self._doubt = self._doubt or error
        fits = bool(self._root.objects if candidate.opener == "{" else self._root.arrays)
        rank = (fits and not candidate.is_weak, fault)
        if not (candidate.ends_line and candidate.opener in "{[") and (not self._failure or rank >= self._failure[0]):
            self._failure = rank, error
        if candidate.opener in "{[":
            self._skipper = Skipper(self._base + min(fault, len(raw) - 1))
            return raw
        self._recent = "."
        return self._advance(raw, max(fault, 1))

    def _disagrees(self, candidate: _Candidate, error: OutputError) -> bool:
        """Whether a broken candidate was an attempt to correct the answer."""
        answer = self._answer
        if not answer or answer.is_weak:
            return False
        if isinstance(error, Truncated):
            return self._may_differ(candidate, (error.offset or 0) - candidate.document.start)
        members = answer.document.builder.value
        first = "/".join((error.pointer or "").split("/")[:2])
        return error.keyword != "syntax" and isinstance(members, dict) and first in {child("", key) for key in members}

    def _may_differ(self, unfinished: _Candidate, length: int | None = None) -> bool:
        assert self._answer is not None
        same_kind = unfinished.opener == self._answer.opener
        return same_kind and not self._answer.raw[0].startswith("".join(unfinished.raw)[:length].rstrip())

    def _drop_pending(self) -> None:
        assert self._pending is not None
        if self._pending is self._shown:
            self._show(None, "What looked like the answer starts a sentence.")
        self._pending = None

    def _end_line(self) -> None:
        """Weigh the whole, valid candidate against the answer so far."""
        candidate, answer, self._pending = self._pending, self._answer, None
        if not candidate or (not candidate.leads and candidate.document.builder.value == self._spec.schema):
            if candidate and candidate is self._shown:
                self._show(None, "The model quoted the schema.")
            return
        if not answer or (answer.is_weak and not candidate.is_weak):
            self._answer, self._doubt, self._since_answer, self._brackets = candidate, None, "", 0
            if not candidate.is_weak:
                self._show(candidate)
            return
        self._note("prose", candidate.document.start - self._base)
        if candidate.is_weak and not answer.is_weak:
            return
        if canonical(candidate.document.builder.value) != canonical(answer.document.builder.value):
            self._distrust("The reply holds two different answers.", candidate.document.start)

    def _distrust(self, message: str, offset: int) -> None:
        self._doubt = self._doubt or invalid(message, "ambiguous", offset=offset)
