"""What the readers of the three kinds of reply have in common: JSON, text in a language, and tagged text.

A reader has a cursor in the text that it has been fed. `feed` calls the subclass's `_step` until that asks to wait.
Each step moves the cursor past something or changes the reader's state. Text that cannot be judged yet, such as `<thi`,
stays ahead of the cursor until the next piece comes, so the outcome does not depend on where the pieces are cut.

Blocks of reasoning are skipped here. A subclass only has to notice where one opens.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from enum import Enum, auto
from typing import Any

from jsonrail._guard._document import Document
from jsonrail._guard._errors import truncated
from jsonrail._guard._text import WhitespaceRun
from jsonrail._guard.replies._loops import Loop
from jsonrail._guard.replies._repetition import RepetitionRules
from jsonrail._types._events import Event, ReasoningAdded, Repair
from jsonrail._types._guard_options import GuardOptions


class StepOutcome(Enum):
    """What a reader does after a step."""

    GO_ON = auto()
    WAIT = auto()


GO_ON, WAIT = StepOutcome


class AnswerReader(ABC):
    """Takes the text of one reply in pieces, and makes events and a value of it."""

    def __init__(self, options: GuardOptions) -> None:
        self._options = options
        self._repair = options.repair
        #: The text at hand, the cursor's index in it, and the cursor's offset in the whole reply.
        self._text = ""
        self._index = 0
        self._offset = 0
        #: The marks that must come, in this order, before the open block of reasoning is over.
        self._reasoning_ends: tuple[str, ...] = ()
        self._whitespace = WhitespaceRun(options.limits.whitespace)
        self._repetition = RepetitionRules(options)
        self._repairs: list[Repair] = []
        #: The events that the guard has not taken yet.
        self.events: list[Event] = []
        #: It grows when `snapshot` would give something new.
        self.revision = 0

    @property
    def thinking(self) -> bool:
        """Whether the cursor is inside a block of reasoning."""
        return bool(self._reasoning_ends)

    @property
    @abstractmethod
    def complete(self) -> bool:
        """Whether the reply so far is a valid answer that no further text could extend."""

    @property
    def tentative(self) -> bool:
        """Whether a `Restart` may yet take back the events so far."""
        return False

    @property
    def repairs(self) -> list[Repair]:
        return self._repairs

    def feed(self, piece: str, *, final: bool = False) -> None:
        """Read a piece. `final` says that no more will come."""
        if self._index:
            self._text, self._index = self._text[self._index :], 0
        self._text += piece
        try:
            progress = GO_ON
            while progress is GO_ON:
                progress = self._skip_reasoning() if self._reasoning_ends else self._step(final)
        finally:
            self._collect()

    def finish(self) -> Any:
        """Read to the end of the reply, and return its value."""
        self.feed("", final=True)
        if self.thinking:
            raise truncated("while the model is still reasoning", self._offset + len(self._ahead()))
        return self.result()

    @abstractmethod
    def result(self) -> Any:
        """Return the value of a reply that has ended or settled."""

    @abstractmethod
    def snapshot(self) -> Any:
        """Return the value so far, as plain data."""

    def typed_snapshot(self) -> Any:
        """Return the value so far, as the type that the result will have."""
        return self.snapshot()

    @abstractmethod
    def positions(self) -> dict[str, tuple[int, int]]:
        """Return the start and end in the reply of each scalar of the result, by its pointer."""

    @abstractmethod
    def allows_loop(self, loop: Loop) -> bool:
        """Whether this repetition, which ends at the cursor, may go on."""

    @abstractmethod
    def settle(self) -> bool:
        """The reply has run away. Return whether what came before is a whole answer, which `result` then gives."""

    def document_at(self, pointer: str) -> Document | None:
        """Return the JSON document that the pointer of an event lies in."""
        return None

    def pointer(self) -> str | None:
        """Return where in the value the reader is, if it is inside one."""
        return None

    @abstractmethod
    def _step(self, final: bool) -> StepOutcome:
        """Read something at the cursor."""

    @abstractmethod
    def _collect(self) -> None:
        """Bring `events` and `revision` up to date."""

    # The cursor

    def _ahead(self, length: int | None = None) -> str:
        """Return the text from the cursor on, or its first characters."""
        if length is None:
            return self._text[self._index :]
        return self._text[self._index : self._index + length]

    def _advance(self, length: int) -> None:
        self._index += length
        self._offset += length

    def _advance_over_whitespace(self, length: int) -> None:
        self._whitespace.add(self._offset, self._offset + length)
        self._advance(length)

    def _take_rest(self) -> str:
        """Move the cursor to the end of the text at hand, and return what it passed."""
        rest = self._text[self._index :]
        self._text, self._index = "", 0
        self._offset += len(rest)
        return rest

    def _continue_from(self, offset: int, text: str) -> None:
        """Put the cursor at this offset of the reply. `text` is all that has arrived from there on."""
        self._text, self._index, self._offset = text, 0, offset

    def _mark_ahead(self, marks: Collection[str]) -> str | None:
        """Return the longest of the marks that stands at the cursor."""
        found = [mark for mark in marks if self._text.startswith(mark, self._index)]
        return max(found, key=len, default=None)

    def _may_become_mark(self, marks: Collection[str]) -> bool:
        """Whether the text at hand ends in the middle of one of the marks, which starts at the cursor."""
        length = len(self._text) - self._index
        return any(length < len(mark) and mark.startswith(self._ahead()) for mark in marks)

    # For the subclasses

    def _skip_reasoning(self) -> StepOutcome:
        end = self._reasoning_ends[0]
        found = self._text.find(end, self._index)
        if found < 0:
            # The last few characters may be the start of the mark.
            self._pass_reasoning(max(len(self._text) - self._index - len(end) + 1, 0))
            return WAIT
        self._pass_reasoning(found - self._index)
        self._advance(len(end))
        self._reasoning_ends = self._reasoning_ends[1:]
        return GO_ON

    def _pass_reasoning(self, length: int) -> None:
        if length and self._options.shows_reasoning:
            self.events.append(ReasoningAdded(self._ahead(length)))
        self._advance(length)

    def _take_events(self, document: Document) -> None:
        builder = document.builder
        builder.flush()
        if builder.events:
            self.events += builder.events
            builder.events.clear()
        if builder.revision:
            self.revision += builder.revision
            builder.revision = 0
