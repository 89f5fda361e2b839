"""The seam between a document's reader and a store, through which a kill costs only the parts in flight."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail_schema import JsonrailError


class Division(NamedTuple):
    """How to divide a part that was too much for the server or for one reply."""

    #: The characters in each new part.
    size: int
    #: The number of groups of fields. If that is 1, the text is divided instead.
    groups: int
    #: Nothing shows that smaller parts will help.
    is_blind: bool


class Shelf(Protocol):
    """Keeps what came of each question on the way to one document's answer."""

    async def find(self, question: Question) -> Answer | Division | None: ...

    def keep(self, answer: Answer) -> None: ...

    def keep_division(self, question: Question, error: JsonrailError, division: Division) -> None: ...
