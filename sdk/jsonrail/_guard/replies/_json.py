"""Finding the JSON answer in a reply that may also hold prose, code fences and reasoning.

Each thing that looks like JSON becomes a `Candidate`, and is parsed and checked as it comes. If it leads the reply,
its first error is the reply's. Any other candidate may be an example or a draft, so if it breaks it is skipped, and
`AnswerPicker` weighs all of them at the end. `_TRANSITIONS` has the reader's states.

In `Not {"count": "four"} but {"count": 4}`, the first candidate breaks at `"four`. A `Restart` takes back its events,
it is skipped to its closing brace, and the second candidate is the answer.

A mark that ends reasoning without having opened it shows that everything so far was a draft, and the reader starts
over. Without repairs there is no prose: whitespace, one document and whitespace are the whole reply.
"""

from __future__ import annotations

import json
import re
from typing import Any, Literal

from jsonrail._guard._document import Document
from jsonrail._guard._errors import invalid, truncated
from jsonrail._guard._text import append_piece, end_of_match
from jsonrail._guard.replies._answers import AnswerPicker, Candidate, Prominence
from jsonrail._guard.replies._examples import reject_example
from jsonrail._guard.replies._loops import Loop
from jsonrail._guard.replies._prose import Opening, Prose, may_become_scalar, scalar_type_at
from jsonrail._guard.replies._reader import GO_ON, WAIT, AnswerReader, StepOutcome
from jsonrail._guard.replies._reasoning import REASONING_END, REASONING_ENDS, REASONING_MARKS
from jsonrail._guard.replies._roots import RootSchema
from jsonrail._guard.replies._skipper import Skipper
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._types._errors import InvalidOutput, OutputError, Runaway, Truncated
from jsonrail._types._events import Repair, RepairKind, Restart
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema import Plan

_MARKS = (*REASONING_MARKS, *REASONING_ENDS)
#: The first two characters of a reasoning mark, or its first at the end of the piece.
_MARK_START = re.compile("|".join(sorted({rf"{re.escape(mark[0])}(?:{re.escape(mark[1])}|\Z)" for mark in _MARKS})))
#: A word of prose stops before anything that may start JSON, a fence or a mark. Such a character is a word by itself.
_WORD = re.compile(rf'[^\s{{}}\[\]<`":](?:(?!{_MARK_START.pattern})[^\s{{}}\[\]<`":])*|.')
#: Words with one space between them, none of which can start a literal or a mark. Before an answer, they are passed
#: as one word, which saves time.
_PLAIN_WORDS = re.compile(rf"(?![ tfnTFN])(?:(?!{_MARK_START.pattern})[A-Za-z]| (?![ tfnTFN]))+(?<=[A-Za-z])")
_WHITESPACE = re.compile(r"\s+")
_JSON_WHITESPACE = re.compile(r"[ \t\r\n]+")
_FENCE = re.compile(r"`{3,9}(?:[ \t]?(?P<language>[A-Za-z][\w+-]{0,19}))?")
_UNFINISHED_FENCE = re.compile(r"`{1,9}\Z|`{3,9}[ \t]?(?:[A-Za-z][\w+-]{0,19})?\Z")
_MARKUP = re.compile(r"`|<[|/A-Za-z]")
#: As much of [THINK], [TOOL_CALLS] or [Answer] as can pass for the start of a list.
_BRACKETED_WORD = re.compile(r"\[[A-Z][A-Za-z]{0,2}")
_BETWEEN_LINES = re.compile(r"[\s,]{0,60}")
_CONTAINER_TYPES = {"{": "object", "[": "array"}

_State = Literal["prose", "document", "next line", "line end", "skipping"]
#: For each state, what can happen in it and which state follows. Only the end of reasoning leaves this table.
_TRANSITIONS: dict[_State, dict[str, _State]] = {
    # Between documents. A fragment is the rest of a broken document, or of one whose start was not seen.
    "prose": {"document begins": "document", "fragment begins": "skipping"},
    # The candidate's parser gets the text.
    "document": {"is valid": "line end", "is broken": "prose", "may be a first line": "next line"},
    # If another object follows, they are all read again as JSON Lines.
    "next line": {"document begins": "document", "is valid": "line end", "is broken": "prose"},
    # A candidate that may be the start of a sentence waits here. Any other is accepted at once.
    "line end": {"is accepted": "prose", "starts a sentence": "prose"},
    "skipping": {"fragment ends": "prose"},
}


class JsonReader(AnswerReader):
    """Reads a reply whose answer is a JSON document."""

    #: The document in hand, in the states "document", "next line" and "line end".
    _candidate: Candidate
    #: What passes over the broken document, in the state "skipping".
    _skipper: Skipper

    def __init__(self, compiled: JsonOutput, plan: Plan | None, options: GuardOptions) -> None:
        super().__init__(options)
        self._compiled = compiled
        self._plan = plan
        self._root = RootSchema(compiled, plan)
        #: The candidate that events and snapshots are about.
        self._shown: Candidate | None = None
        self._start_over()

    def _start_over(self) -> None:
        self._state: _State = "prose"
        self._prose = Prose()
        self._answers = AnswerPicker()

    def _move(self, event: str) -> StepOutcome:
        self._state = _TRANSITIONS[self._state][event]
        return GO_ON

    # What the guard asks

    @property
    def complete(self) -> bool:
        if self._answers.best:
            return self._answers.best.leads and not self._answers.doubt
        if self._state == "line end":
            return self._candidate.leads
        if self._state == "document":
            digits = self._candidate.document.parser.unread_root_number
            return self._candidate.leads and digits is not None and self._root.is_whole_number(digits)
        # A last word waits ahead of the cursor, in case it goes on.
        if self._prose.at_start and not self.thinking and self._root.is_whole_literal(self._ahead()):
            return True
        label = self._bare_label(self._ahead())
        return label is not None and not self._root.has_longer_label(label)

    @property
    def tentative(self) -> bool:
        return self._shown is not None and not self._shown.leads

    @property
    def repairs(self) -> list[Repair]:
        repairs = list(self._repairs)
        if self._shown:
            repairs += self._shown.document.builder.repairs
        return sorted(repairs, key=lambda repair: repair.offset)

    def snapshot(self) -> Any:
        return self._shown.document.builder.snapshot() if self._shown else None

    def typed_snapshot(self) -> Any:
        return self._shown.document.typed_snapshot() if self._shown else None

    def positions(self) -> dict[str, tuple[int, int]]:
        return self._shown.document.builder.positions if self._shown else {}

    def document_at(self, pointer: str) -> Document:
        return self._shown.document if self._shown else self._new_document(0)

    def pointer(self) -> str | None:
        return self._candidate.document.builder.pointer() if self._state == "document" else None

    def allows_loop(self, loop: Loop) -> bool:
        if self._state == "document":
            return self._repetition.allows_in_document(loop, self._candidate.document)
        # After an answer, nothing is gained by waiting for a loop to end.
        has_answer = self._answers.best is not None and self._answers.best.leads
        return not has_answer and self._repetition.allows_in_prose(loop)

    def settle(self) -> bool:
        self._end_line()
        self._accept_bare_label()
        self._collect()
        if self._answers.best is None or self._answers.doubt or self._awaits_block():
            return False
        is_in_document = self._state in ("document", "next line")
        return not (is_in_document and self._answers.may_differ(self._candidate))

    def result(self) -> Any:
        self._end_line()
        self._accept_bare_label()
        answer = self._answers.verdict(self._offset)
        if self._awaits_block():
            raise truncated("at the start of a JSON block", self._offset)
        if self._prose.text:
            reject_example(answer, self._prose.text, self._compiled.schema, self._options)
        self._show(answer)
        self._collect()
        return answer.document.result()

    def _awaits_block(self) -> bool:
        """Whether the answer so far is only an example in the prose before a JSON block that has not come."""
        best = self._answers.best
        return self._prose.awaits_document and best is not None and best.prominence < Prominence.OWN_LINE

    # Events and repairs

    def _collect(self) -> None:
        if self._shown:
            self._take_events(self._shown.document)

    def _show(self, candidate: Candidate | None, reason: str = "What looked like the answer was not.") -> None:
        """Make events and snapshots be about this candidate. `reason` is for the `Restart`, if that takes one."""
        if self._shown and self._shown is not candidate:
            self._collect()
            if self._shown.document.builder.has_begun:
                self.events.append(Restart(reason))
                self.revision += 1
        self._shown = candidate

    def _hide(self, candidate: Candidate, reason: str) -> None:
        if candidate is self._shown:
            self._show(None, reason)

    def _report(self, kind: RepairKind, offset: int) -> None:
        """Report each kind of framing once, but prose once before the answer and once after it."""
        since = 0
        if kind == "prose" and self._answers.best:
            since = self._answers.best.document.start
        for repair in self._repairs:
            if repair.kind == kind and repair.offset >= since:
                return
        self._repairs.append(Repair(kind, offset))

    # The steps

    def feed(self, piece: str, *, final: bool = False) -> None:
        # Nearly every piece lies inside a document, and goes straight to its parser.
        if self._state == "document":
            try:
                if self._read_document(piece, final) is WAIT:
                    return
            finally:
                if self._shown:
                    self._take_events(self._shown.document)
            piece = ""
        super().feed(piece, final=final)

    def _step(self, final: bool) -> StepOutcome:
        if self._state == "document":
            return self._read_document(self._take_rest(), final)
        if self._state == "skipping":
            return self._skip_document(final)
        if self._state == "next line":
            return self._look_for_next_line(final)
        if self._index == len(self._text):
            return WAIT
        return self._read_prose(final) if self._repair else self._read_strictly()

    # Between documents

    def _read_strictly(self) -> StepOutcome:
        if whitespace := _JSON_WHITESPACE.match(self._text, self._index):
            self._advance_over_whitespace(len(whitespace[0]))
            return GO_ON
        if self._answers.best:
            raise invalid(f"{self._ahead(1)!r} follows the JSON value.", "syntax", offset=self._offset)
        return self._begin(Prominence.LEADS)

    def _read_prose(self, final: bool) -> StepOutcome:
        """Read one token of prose: whitespace, a reasoning mark, a fence, the start of a document, or a word."""
        text, index = self._text, self._index
        char = text[index]
        if self._state == "prose" and self._answers.best is None and (words := _PLAIN_WORDS.match(text, index)):
            return self._pass_word(words[0])
        if char.isspace():
            return self._pass_whitespace(text[index : end_of_match(_WHITESPACE, text, index)])

        # A list that leads the reply starts at once. If it proves to be [THINK], `_drop` finds that out.
        if _MARK_START.match(text, index) and not self._starts_leading_list(char):
            if not final and self._may_become_mark(_MARKS):
                return WAIT
            if mark := self._mark_ahead(_MARKS):
                return self._read_reasoning_mark(mark)
        if char == "`":
            if not final and _UNFINISHED_FENCE.match(text, index):
                return WAIT
            if fence := _FENCE.match(text, index):
                return self._read_fence(fence)

        if self._state == "line end":
            return self._read_rest_of_line()
        if char in _CONTAINER_TYPES:
            return self._read_bracket(char, final)
        if not final and may_become_scalar(text, index):
            return WAIT
        return self._read_scalar_or_word()

    def _starts_leading_list(self, char: str) -> bool:
        return char == "[" and self._prose.at_start and self._root.may_be_written_as("array")

    def _read_reasoning_mark(self, mark: str) -> StepOutcome:
        if mark in REASONING_MARKS:
            self._end_line()
            self._prose.add_reasoning()
            self._report("think", self._offset)
            self._reasoning_ends = REASONING_MARKS[mark]
        else:
            self._show(None, "What came so far was reasoning.")
            self._start_over()
            self._repairs = [Repair("think", 0)]
            self._reasoning_ends = REASONING_ENDS[mark]
        self._advance(len(mark))
        return GO_ON

    def _read_fence(self, fence: re.Match[str]) -> StepOutcome:
        self._end_line()
        self._report("fence", self._offset)
        language = fence["language"] or ""
        opens_block = self._prose.add_fence(language)
        # The word after a closing fence is prose.
        self._advance(len(fence[0]) if opens_block else len(fence[0]) - len(language))
        return GO_ON

    def _read_rest_of_line(self) -> StepOutcome:
        """Only full stops or markup may follow a candidate that must end its line."""
        if _MARKUP.match(self._text, self._index):
            self._end_line()
            return GO_ON
        if self._ahead(1) == "." and not self._prose.ends_in_ellipsis:
            return self._pass_word(".")
        self._hide(self._candidate, "What looked like the answer starts a sentence.")
        return self._move("starts a sentence")

    def _read_bracket(self, bracket: str, final: bool) -> StepOutcome:
        prose = self._prose
        if prose.at_start and (bracket == "{" or self._starts_leading_list(bracket)):
            return self._begin(Prominence.LEADS)
        opening = prose.opening(self._text, self._index, final=final)
        if opening is Opening.UNDECIDED:
            return WAIT
        if opening is Opening.PROSE:
            return self._pass_word(bracket)
        if prose.is_member_or_index(bracket):
            return self._begin_skipping(self._offset)
        if opening is Opening.DOCUMENT or (opening is Opening.EMPTY and prose.at_start):
            return self._begin(prose.prominence())

        # What is left may be a citation or a figure of speech, even at the start of the reply.
        prose.at_start = False
        prominence = Prominence.WEAK if opening is Opening.MENTION else prose.prominence()
        return self._begin(prominence, must_end_line=True)

    def _read_scalar_or_word(self) -> StepOutcome:
        json_type = scalar_type_at(self._text, self._index)
        if json_type and (self._prose.at_start or not self._prose.is_in_sentence()):
            if self._root.may_be_written_as(json_type):
                prominence = self._prose.prominence()
                if prominence < Prominence.FENCED and (self._root.allows("object") or self._root.allows("array")):
                    prominence = Prominence.WEAK
                return self._begin(prominence, must_end_line=True)
            if json_type == "string" and self._options.coerce:  # It may hold the answer as JSON text.
                return self._begin(Prominence.WEAK, must_end_line=True)
        return self._pass_word(self._text[self._index : end_of_match(_WORD, self._text, self._index)])

    def _pass_whitespace(self, whitespace: str) -> StepOutcome:
        if "\n" in whitespace:
            self._end_line()
        self._advance_over_whitespace(len(whitespace))
        self._prose.add_whitespace(whitespace)
        return GO_ON

    def _pass_word(self, word: str) -> StepOutcome:
        self._report("prose", self._offset)
        self._prose.add_word(word)
        if not self._prose.in_other_code:
            self._answers.follow(word)
        self._advance(len(word))
        return GO_ON

    # Documents

    def _new_document(self, start: int) -> Document:
        return Document(self._compiled, self._plan, start, self._options)

    def _begin(self, prominence: Prominence, *, must_end_line: bool = False) -> StepOutcome:
        """Start a candidate at the cursor."""
        first_char = self._ahead(1)
        candidate = Candidate(self._new_document(self._offset), first_char, prominence, must_end_line)
        self._candidate = candidate
        self._prose.add_document()
        self._answers.follow(first_char, is_prose=False)
        # The first likely answer is shown as it arrives. Any other is shown only once it has been picked.
        is_likely = not (candidate.is_weak or must_end_line)
        if candidate.leads or (is_likely and self._shown is None):
            self._show(candidate)
        return self._move("document begins")

    def _read_document(self, text: str, final: bool) -> StepOutcome:
        """Pass text to the candidate's parser. The cursor is set again once the document has ended or broken."""
        candidate = self._candidate
        parser = candidate.document.parser
        append_piece(candidate.raw, text)
        try:
            if not parser.feed(text, final=final):
                return WAIT
        except Runaway as error:
            candidate.cut(error.offset or 0)
            raise
        except (InvalidOutput, Truncated) as error:
            if candidate.leads and not (self._repair and _is_bracketed_word(candidate, error)):
                raise
            return self._drop(candidate, error)

        self._continue_from(parser.offset, parser.unread)
        candidate.cut(parser.offset)
        if self._may_be_first_line(candidate):
            return self._move("may be a first line")
        return self._validate(candidate)

    def _validate(self, candidate: Candidate) -> StepOutcome:
        """Give a whole document its final check. The cursor is just after it."""
        document = candidate.document
        try:
            document.validate()
        except InvalidOutput as error:
            # With `coerce`, the answer may follow a copy of the schema, or an object of the model's own.
            may_precede_answer = self._options.coerce and (document.is_its_schema() or document.is_foreign())
            if candidate.leads and not (self._repair and may_precede_answer):
                raise
            candidate.raw.append(self._take_rest())
            return self._drop(candidate, error)
        self._move("is valid")
        if not candidate.must_end_line:
            self._end_line()
        return GO_ON

    def _end_line(self) -> None:
        """If a whole, valid candidate has been waiting for the end of its line, accept it."""
        if self._state != "line end":
            return
        self._move("is accepted")
        candidate = self._candidate
        if self._repair and candidate.document.is_its_schema():
            self._hide(candidate, "The model quoted the schema.")
            return
        if not candidate.leads and (candidate.document.is_foreign() or self._is_coerced_remark(candidate)):
            candidate.prominence = Prominence.WEAK
        if self._answers.best:
            self._report("prose", candidate.document.start)
        self._answers.add(candidate)
        if candidate is self._answers.best and not candidate.is_weak:
            self._show(candidate)

    def _is_coerced_remark(self, candidate: Candidate) -> bool:
        """Whether a document stands in a sentence, and is of a type that only `coerce` could make an answer of."""
        json_type = _CONTAINER_TYPES.get(candidate.first_char)
        is_other_type = json_type is not None and not self._root.may_be_written_as(json_type)
        return is_other_type and candidate.prominence is Prominence.IN_SENTENCE

    # Broken documents

    def _drop(self, candidate: Candidate, error: OutputError) -> StepOutcome:
        """Give up a broken candidate, and go back to read its text as something else."""
        start, text = candidate.document.start, candidate.text()
        fault = (error.offset or 0) - start
        error.partial = candidate.document.builder.snapshot()
        self._hide(candidate, error.message)
        self._move("is broken")
        self._continue_from(start, text)

        if reasoning_ends := list(REASONING_END.finditer(text, 0, fault + 1)):
            self._advance(reasoning_ends[-1].start())  # It was a draft that ran into the end of the reasoning.
            return GO_ON
        self._report("prose", start)
        candidate.cut(start + fault + 1)
        type_fits = self._root.allows("object" if candidate.first_char == "{" else "array")
        self._answers.add_broken(candidate, error, type_fits=type_fits)
        if candidate.is_container:
            return self._begin_skipping(start + min(fault, len(text) - 1))
        self._advance(min(max(fault, 1), len(text)))
        return GO_ON

    def _begin_skipping(self, fault: int) -> StepOutcome:
        self._skipper = Skipper(fault)
        return self._move("fragment begins")

    def _skip_document(self, final: bool) -> StepOutcome:
        length, has_ended = self._skipper.skip(self._ahead(), self._offset, final=final)
        self._advance(length)
        if not has_ended:
            return WAIT
        self._prose.add_document()
        return self._move("fragment ends")

    # JSON Lines, which `coerce` reads as a list

    def _may_be_first_line(self, candidate: Candidate) -> bool:
        if not (self._options.coerce and self._repair) or candidate.is_lines:
            return False
        wants_list = self._root.allows("array") and not self._root.may_be_written_as("object")
        return wants_list and candidate.first_char == "{" and candidate.prominence >= Prominence.AFTER_LABEL

    def _look_for_next_line(self, final: bool) -> StepOutcome:
        first = self._candidate
        after_gap = end_of_match(_BETWEEN_LINES, self._text, self._index)
        if after_gap == len(self._text) and not final:
            return WAIT
        if not self._text.startswith("{", after_gap):
            return self._validate(first)

        self._hide(first, "What looked like the answer was its first line.")
        self._continue_from(first.document.start, first.text() + self._ahead())
        self._begin(first.prominence)
        self._candidate.is_lines = True
        self._candidate.document.parser.expect_lines()
        return GO_ON

    # A label without quotes

    def _bare_label(self, unread: str = "") -> str | None:
        """Return the label that all of the prose is, if the output is a choice of labels."""
        if not (self._prose.may_be_label and self._repair) or self._state != "prose" or self.thinking:
            return None
        return self._root.bare_label((self._prose.text + unread).rstrip(), coerce=self._options.coerce)

    def _accept_bare_label(self) -> None:
        label = self._bare_label()
        if not label:
            return
        prose = next(repair for repair in self._repairs if repair.kind == "prose")
        self._repairs.remove(prose)
        self._report("bare_label", prose.offset)
        # The label is in the caller's shape, whatever shape was sent.
        document = Document(self._compiled, None, prose.offset, self._options)
        document.parser.feed(json.dumps(label, ensure_ascii=False), final=True)
        document.validate()
        if document.builder.positions:
            # The parser saw the label in quotes that the reply does not have.
            start = prose.offset + self._prose.text.index(label)
            document.builder.positions[""] = (start, start + len(label))
        self._prose.add_document()
        self._answers.add(Candidate(document, '"', Prominence.LEADS))


def _is_bracketed_word(candidate: Candidate, error: OutputError) -> bool:
    """Whether what seemed to be a list is more like [THINK], [TOOL_CALLS] or [Answer]."""
    up_to_fault = candidate.text()[: (error.offset or 0) + 1 - candidate.document.start]
    return isinstance(error, InvalidOutput) and _BRACKETED_WORD.fullmatch(up_to_fault) is not None
