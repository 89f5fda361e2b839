"""Weighing the documents of one reply against each other.

The first whole, valid document is the answer. It is in doubt if another says something else, or if a broken one
looks more like the real answer, since the valid one is then likely an example or the input.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import IntEnum

from jsonrail._types._errors import OutputError, Truncated
from jsonrail.guard._faults import invalid
from jsonrail.guard.checking._document import Document
from jsonrail_schema._for_sdk import child_pointer, equality_key

_MORE_MEMBERS = re.compile(r"""[}\]]*,["']""")
_MORE_ITEMS = re.compile(r"\]*,[-\d{\[]")
_PLACEHOLDER = re.compile(r"(?:<|:\s*[^\W\dI]|[{:,]\s*[.…])\Z")
_REMEMBERED = 24


class Standing(IntEnum):
    """How much a document's place in the reply speaks for it."""

    #: In a block of other code, or maybe a figure of speech. It counts only if there is no other.
    WEAK = 0
    IN_SENTENCE = 1
    AFTER_LABEL = 2
    OWN_LINE = 3
    FENCED = 4
    LEADS = 5


@dataclass(eq=False)
class Candidate:
    document: Document
    #: Its first character.
    opener: str
    standing: Standing
    #: It counts only if nothing else follows on its line.
    ends_line: bool
    raw: list[str] = field(default_factory=list)

    @property
    def leads(self) -> bool:
        return self.standing is Standing.LEADS

    @property
    def is_weak(self) -> bool:
        return self.standing is Standing.WEAK

    def cut(self, offset: int) -> None:
        """Forget the text from this offset of the reply on. How much of it was fed depends on the pieces."""
        self.raw = ["".join(self.raw)[: offset - self.document.start]]

    def members(self, error: OutputError | None = None) -> set[str]:
        """The pointers of the members that it has, the one that broke it included."""
        value = self.document.builder.snapshot()
        if not isinstance(value, dict):
            return {"/0"} if isinstance(value, list) and value else set()
        at_fault = ((error and error.pointer) or "").split("/")[1:2]
        return {child_pointer("", key) for key in value} | {"/" + step for step in at_fault}


class Answers:
    def __init__(self) -> None:
        self.best: Candidate | None = None
        #: Why the best cannot be trusted.
        self.doubt: OutputError | None = None
        self._members: set[str] = set()
        #: The likeliest broken candidate: whether it is of the schema's type, how far it got, and its error.
        self._failure: tuple[bool, int, OutputError] | None = None
        #: The members of broken candidates that stood apart from the prose.
        self._attempted: dict[str, OutputError] = {}
        #: The first characters after the best, less whitespace, and its kind of brackets that prose has left open.
        self._after = ""
        self._brackets = 0

    def add(self, candidate: Candidate) -> None:
        """Take a whole, valid document."""
        best = self.best
        if not best or (best.is_weak and not candidate.is_weak):
            self.best, self.doubt, self._after, self._brackets = candidate, None, "", 0
            self._members = candidate.members()
            if candidate.standing is Standing.IN_SENTENCE:
                self.doubt = next((error for key, error in self._attempted.items() if key in self._members), None)
        elif not self.doubt and candidate.is_weak == best.is_weak and not _same(candidate, best):
            self._distrust("The reply holds two different answers.", candidate.document.start)

    def add_broken(self, candidate: Candidate, error: OutputError, *, fits: bool) -> None:
        """Take a document that failed. `fits` says whether the schema allows its type."""
        length = (error.offset or 0) - candidate.document.start
        if candidate.ends_line and candidate.opener in "{[":
            return
        failure = (fits and not candidate.is_weak, length, error)
        if not self._failure or failure[:2] >= self._failure[:2]:
            self._failure = failure
        if candidate.ends_line or candidate.is_weak or self.doubt or _is_template(candidate, error):
            return
        members = candidate.members(error)
        if self.best and not self.best.is_weak:
            if self.may_differ(candidate) if isinstance(error, Truncated) else self._rivals(candidate, members):
                self.doubt = error
        elif candidate.standing >= Standing.OWN_LINE:
            self._attempted.update(dict.fromkeys(members, error))

    def _rivals(self, broken: Candidate, members: set[str]) -> bool:
        assert self.best
        if broken.opener == self.best.opener and (members & self._members or (members and not self._members)):
            return True
        is_alike = broken.opener == self.best.opener or broken.standing is Standing.FENCED
        return is_alike and broken.standing > self.best.standing

    def may_differ(self, unfinished: Candidate) -> bool:
        """Whether a document that was cut off is anything but the model repeating its answer."""
        assert self.best
        if self._rivals(unfinished, set()):
            return True
        if unfinished.opener != self.best.opener:
            return False
        is_repeat = self.best.raw[0].startswith("".join(unfinished.raw).rstrip("` \t\r\n"))
        return not is_repeat or self.best.standing < Standing.OWN_LINE

    def follow(self, word: str, *, is_prose: bool = True) -> None:
        """Take prose or a document's first character, and look for signs that the answer had not ended after all."""
        best = self.best
        if not best or self.doubt:
            return
        earlier, end = self._after.strip("}]"), best.document.parser.offset
        self._after = (self._after + word)[:_REMEMBERED]
        if best.opener not in "{[":
            if best.standing < Standing.OWN_LINE and any(map(str.isalnum, word)) and "<" not in self._after:
                self._distrust("The reply goes on after what may be only a step towards its answer.", end)
        elif not best.is_weak:
            if is_prose:
                self._brackets += (word == best.opener) - (word == ("}" if best.opener == "{" else "]"))
            has_more_items = best.opener == "[" and best.leads and _MORE_ITEMS.match(self._after)
            if (self._brackets < 0 and earlier) or has_more_items or _MORE_MEMBERS.match(self._after):
                self._distrust("The JSON seems to go on after its closing bracket.", end)
            self._brackets = max(self._brackets, 0)

    def _distrust(self, message: str, offset: int) -> None:
        self.doubt = invalid(message, "ambiguous", offset=offset)

    def verdict(self, end: int) -> Candidate:
        """The answer of a reply that ends at this offset."""
        if self.doubt:
            raise self.doubt
        if self._failure and (not self.best or (self.best.is_weak and self._failure[0])):
            raise self._failure[2]
        if not self.best:
            raise invalid("There is no JSON answer in the reply.", "json", offset=end)
        return self.best


def _same(one: Candidate, other: Candidate) -> bool:
    return equality_key(one.document.builder.value) == equality_key(other.document.builder.value)


def _is_template(candidate: Candidate, error: OutputError) -> bool:
    """Whether an object broke at a placeholder, such as <number>, int or three dots, but not Infinity."""
    text = candidate.raw[0][-_REMEMBERED:]
    return error.keyword == "syntax" and candidate.opener == "{" and bool(_PLACEHOLDER.search(text))
