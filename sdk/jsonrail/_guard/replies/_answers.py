"""Weighing the JSON documents of one reply against each other.

The first whole, valid document is the answer. The reply is ambiguous, and so an error, if another valid
document says something else, or if a broken one looks more like the real answer. In

    Format: {"count": 0}
    Answer: {"count": NaN}

the only valid document is an example. That shows in the broken one, which comes later and has the same key.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import IntEnum

from jsonrail._guard._document import Document
from jsonrail._guard._errors import invalid
from jsonrail._types._errors import OutputError, Truncated
from jsonrail_schema._for_sdk import child_pointer, equality_key

_CLOSING_BRACKET = {"{": "}", "[": "]"}
# These two match the text after an answer, with its whitespace removed.
_MORE_MEMBERS = re.compile(r"""[}\]]*,["']""")
_MORE_ITEMS = re.compile(r"\]*,[-\d{\[]")
#: The end of an object that broke at <number>, int or three dots, but not at what may start a literal or Infinity.
_PLACEHOLDER = re.compile(r"(?:<|:\s*[^\W\dtfnTFI]|[{:,]\s*[.…])\Z")
#: How many characters these patterns need.
_WINDOW = 24


class Prominence(IntEnum):
    """How strongly a document's place in the reply suggests that it is the answer."""

    #: It is in a block of other code, or may be a figure of speech. It counts only if there is no other.
    WEAK = 0
    IN_SENTENCE = 1
    AFTER_LABEL = 2
    OWN_LINE = 3
    FENCED = 4
    #: Nothing but reasoning and a code fence comes before it.
    LEADS = 5


@dataclass(eq=False)
class Candidate:
    """A document that may be the answer."""

    document: Document
    first_char: str
    prominence: Prominence
    #: It counts only if nothing else follows on its line. That goes for scalars, and for what may be a citation.
    must_end_line: bool = False
    #: It is JSON Lines, read as one array.
    is_lines: bool = False
    #: Its text, in pieces.
    raw: list[str] = field(default_factory=list)

    @property
    def leads(self) -> bool:
        return self.prominence is Prominence.LEADS

    @property
    def is_weak(self) -> bool:
        return self.prominence is Prominence.WEAK

    @property
    def is_container(self) -> bool:
        return self.first_char in _CLOSING_BRACKET

    def text(self) -> str:
        self.raw = ["".join(self.raw)]
        return self.raw[0]

    def cut(self, offset: int) -> None:
        """Forget the text from this offset of the reply on. How much of it was fed depends on the pieces."""
        self.raw = [self.text()[: offset - self.document.start]]

    def members(self, error: OutputError | None = None) -> set[str]:
        """Return the pointers of its members, including the one at which it broke. All items count as the first."""
        value = self.document.builder.snapshot()
        if isinstance(value, list) and value:
            return {"/0"}
        if not isinstance(value, dict):
            return set()
        pointers = {child_pointer("", key) for key in value}
        if error and error.pointer:
            pointers.add("/" + error.pointer.split("/")[1])
        return pointers


class AnswerPicker:
    """Picks the answer among the documents that a reply has had so far."""

    def __init__(self) -> None:
        self.best: Candidate | None = None
        #: Why the best candidate cannot be trusted.
        self.doubt: OutputError | None = None
        self._best_members: set[str] = set()
        #: The error of the broken candidate that was most like an answer, and that candidate's rank.
        self._failure: OutputError | None = None
        self._failure_rank = (False, 0)
        #: The members of the broken candidates that stood apart from the prose, each with that candidate's error.
        self._attempted_members: dict[str, OutputError] = {}
        #: The first characters after the best candidate, less whitespace.
        self._after_best = ""
        #: How many of the best candidate's kind of bracket the prose after it has left open.
        self._open_brackets = 0

    def add(self, candidate: Candidate) -> None:
        """Take a whole, valid document."""
        best = self.best
        if best is None or (best.is_weak and not candidate.is_weak):
            self._choose(candidate)
        elif not self.doubt and candidate.is_weak == best.is_weak and not _have_same_value(candidate, best):
            self._distrust("The reply holds two different answers.", candidate.document.start)

    def _choose(self, candidate: Candidate) -> None:
        self.best, self.doubt = candidate, None
        self._best_members = candidate.members()
        self._after_best, self._open_brackets = "", 0
        if candidate.prominence is Prominence.IN_SENTENCE:
            # After a failed attempt at the same members, a document in a sentence is likely a remark on it.
            errors = (error for member, error in self._attempted_members.items() if member in self._best_members)
            self.doubt = next(errors, None)

    def add_broken(self, candidate: Candidate, error: OutputError, *, type_fits: bool) -> None:
        """Take a document that failed. `type_fits` says whether the schema allows its JSON type."""
        if candidate.must_end_line and candidate.is_container:
            return  # It was a citation, or a mention of {} or [].
        is_plausible, length = type_fits and not candidate.is_weak, (error.offset or 0) - candidate.document.start
        if self._failure is None or (is_plausible, length) >= self._failure_rank:
            self._failure, self._failure_rank = error, (is_plausible, length)
        if candidate.must_end_line or candidate.is_weak or self.doubt or _is_template(candidate):
            return

        members = candidate.members(error)
        if self.best is None or self.best.is_weak:
            if candidate.prominence >= Prominence.OWN_LINE:
                self._attempted_members.update(dict.fromkeys(members, error))
        elif isinstance(error, Truncated):
            if self.may_differ(candidate):
                self.doubt = error
        elif self._rivals_best(candidate, members):
            self.doubt = error

    def _rivals_best(self, broken: Candidate, members: set[str]) -> bool:
        """Whether a broken document is about the same members as the best one, or stands in a better place."""
        assert self.best is not None
        has_same_type = broken.first_char == self.best.first_char
        has_same_subject = members & self._best_members or (members and not self._best_members)
        if has_same_type and (has_same_subject or self.best.is_lines):
            return True
        return (has_same_type or broken.prominence is Prominence.FENCED) and broken.prominence > self.best.prominence

    def may_differ(self, unfinished: Candidate) -> bool:
        """Whether a document that was cut off is anything but the model repeating its answer."""
        assert self.best is not None
        if self._rivals_best(unfinished, set()):
            return True
        if unfinished.first_char != self.best.first_char:
            return False
        is_repeat = self.best.text().startswith(unfinished.text().rstrip("` \t\r\n"))
        return not is_repeat or self.best.prominence < Prominence.OWN_LINE

    def follow(self, word: str, *, is_prose: bool = True) -> None:
        """Take prose or a document's first character, and look for signs that the answer had not ended after all."""
        best = self.best
        if best is None or self.doubt:
            return
        end = best.document.parser.offset
        had_more_than_brackets = bool(self._after_best.strip("}]"))
        self._after_best = (self._after_best + word)[:_WINDOW]

        if not best.is_container:
            has_words = any(char.isalnum() for char in word) and "<" not in self._after_best
            if has_words and best.prominence < Prominence.OWN_LINE:
                self._distrust("The reply goes on after what may be only a step towards its answer.", end)
        elif not best.is_weak:
            closes_nothing = is_prose and self._count_bracket(word, best.first_char)
            has_more_items = best.first_char == "[" and best.leads and _MORE_ITEMS.match(self._after_best)
            if (closes_nothing and had_more_than_brackets) or has_more_items or _MORE_MEMBERS.match(self._after_best):
                self._distrust("The JSON seems to go on after its closing bracket.", end)

    def _count_bracket(self, word: str, opening_bracket: str) -> bool:
        """Pair up the brackets in prose. Return whether this word is a closing one that has no partner."""
        if word == opening_bracket:
            self._open_brackets += 1
        elif word == _CLOSING_BRACKET[opening_bracket]:
            if self._open_brackets == 0:
                return True
            self._open_brackets -= 1
        return False

    def _distrust(self, message: str, offset: int) -> None:
        self.doubt = invalid(message, "ambiguous", offset=offset)

    def verdict(self, end: int) -> Candidate:
        """Return the answer of a reply that ends at this offset, or raise why it has none."""
        if self.doubt:
            raise self.doubt
        was_plausible, _ = self._failure_rank
        if self._failure and (self.best is None or (self.best.is_weak and was_plausible)):
            raise self._failure
        if self.best is None:
            raise invalid("There is no JSON answer in the reply.", "json", offset=end)
        return self.best


def _have_same_value(one: Candidate, other: Candidate) -> bool:
    return equality_key(one.document.builder.value) == equality_key(other.document.builder.value)


def _is_template(candidate: Candidate) -> bool:
    """Whether a broken object only shows the form of an answer, as {"count": <number>} does."""
    ends_in_placeholder = _PLACEHOLDER.search(candidate.text()[-_WINDOW:]) is not None
    return ends_in_placeholder and candidate.first_char == "{" and candidate.document.parser.string_start is None
