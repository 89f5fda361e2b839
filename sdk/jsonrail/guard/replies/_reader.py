"""What the readers of the three kinds of reply (JSON, text in a language, tagged text) have in common."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from jsonrail._types._events import Event, Repair
from jsonrail._types._guard_options import GuardOptions
from jsonrail.guard._faults import truncated
from jsonrail.guard._text import Blanks
from jsonrail.guard.checking._document import Document
from jsonrail.guard.replies._loops import Loop

#: Each tag that opens a block of reasoning, with the tag that closes it.
THINK_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "scratchpad", "seed:think")},
    **{f"<{name}>": f"</{name}>" for name in ("Think", "THINK", "Thinking")},
    "[THINK]": "[/THINK]",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
THINK_END = re.compile("|".join(map(re.escape, THINK_TAGS.values())))


def tag_at(text: str, index: int, tags: Collection[str], *, final: bool) -> str | None:
    """The tag that starts at `index`, "" if there is none, or None if more text could complete one."""
    rest = text[index : index + max(map(len, tags))]
    found = max((tag for tag in tags if rest.startswith(tag)), key=len, default="")
    return None if not final and any(tag != rest and tag.startswith(rest) for tag in tags) else found


class Reader(ABC):
    """Takes the text of a reply, in pieces. Subclasses give `_step`, which consumes what it can."""

    def __init__(self, options: GuardOptions) -> None:
        self._options = options
        self._repair = options.repair
        self._carry = ""
        #: The offset of the text that `_step` is given.
        self._base = 0
        self._think_end = ""
        self._blanks = Blanks(options.limits.whitespace)
        self._repairs: list[Repair] = []
        self.events: list[Event] = []
        self.revision = 0

    @property
    def thinking(self) -> bool:
        return bool(self._think_end)

    @property
    def complete(self) -> bool:
        return False

    @property
    def tentative(self) -> bool:
        return False

    @property
    def repairs(self) -> list[Repair]:
        return self._repairs

    def feed(self, piece: str, *, final: bool = False) -> None:
        text: str | None = self._carry + piece
        self._carry = ""
        try:
            while text is not None:
                text = self._think(text) if self._think_end else self._step(text, final)
        finally:
            self._collect()

    def finish(self) -> Any:
        self.feed("", final=True)
        if self._think_end:
            raise truncated("while the model is still reasoning", self._base + len(self._carry))
        return self.result()

    def _wait(self, text: str, index: int) -> None:
        """Keep the text from `index` on for the next piece."""
        self._carry = self._advance(text, index)

    def _advance(self, text: str, index: int) -> str:
        self._base += index
        return text[index:]

    def _think(self, text: str) -> str | None:
        end = self._think_end
        if (found := text.find(end)) < 0:
            self._wait(text, max(len(text) - len(end) + 1, 0))
            return None
        self._think_end = ""
        return self._advance(text, found + len(end))

    def _count_spaces(self, start: int, stop: int) -> None:
        """Note a run of whitespace, by its indexes in the current text."""
        self._blanks.add(self._base + start, self._base + stop)

    def _take_events(self, document: Document) -> None:
        builder = document.builder
        builder.flush()
        if builder.events:
            self.events += builder.events
            builder.events.clear()
        self.revision += builder.revision
        builder.revision = 0

    @abstractmethod
    def _step(self, text: str, final: bool) -> str | None:
        """Returns the text to go on with, or None once it needs more."""

    @abstractmethod
    def _collect(self) -> None:
        """Bring `events` and `revision` up to date."""

    @abstractmethod
    def snapshot(self) -> Any: ...

    @abstractmethod
    def excuses(self, loop: Loop) -> bool: ...

    @abstractmethod
    def settle(self) -> bool:
        """The reply has begun to loop. Returns whether what came before is an answer, which `result` then gives."""

    @abstractmethod
    def result(self) -> Any: ...

    def document_at(self, pointer: str) -> Document | None:
        """The JSON document that a pointer of an event lies in."""
        return None

    def pointer(self) -> str | None:
        """Where in the value the reader is, if it is inside one."""
        return None
