"""What a guard reports: events and repairs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

RepairKind = Literal[
    "quote",
    "control_character",
    "backslash",
    "fence",
    "prose",
    "think",
    "trailing_comma",
    "comment",
    "python_literal",
    "single_quotes",
    "unquoted_key",
    "whitespace",
    "missing_comma",
    "punctuation",
    "triple_quotes",
    "doubled_braces",
    "tuple",
    "bare_label",
    "json_lines",
    "coerced",
    "not_in_source",
    "as_printed",
    "respelled",
    "overruled",
]


@dataclass(frozen=True, slots=True)
class Repair:
    """One way in which the reply was not what was asked for, and was accepted anyway.

    A string reports each kind of repair once, where it first occurs.
    """

    kind: RepairKind
    #: Where it is in the reply, in characters.
    offset: int
    #: The JSON Pointer of the value that it affects.
    pointer: str = ""
    #: What the model wrote, for a value that was coerced, respelled or left out.
    written: Any = field(default=None, compare=False)
    #: The pointer that is doubtful because of this: that of a null in the place of a value, or of a shortened list.
    doubt: str | None = field(default=None, compare=False)

    def inside(self, pointer: str) -> Repair:
        """Return this repair for a value that has become a part of another, at `pointer`."""
        return replace(self, pointer=pointer + self.pointer, doubt=None if self.doubt is None else pointer + self.doubt)


@dataclass(frozen=True, slots=True)
class TextAdded:
    """The string at `pointer` grew by `text`."""

    pointer: str
    text: str


@dataclass(frozen=True, slots=True)
class TextReplaced:
    """The backslashes of the unfinished string at `pointer` were read anew. `text` is all of it so far."""

    pointer: str
    text: str


@dataclass(frozen=True, slots=True)
class ValueDone:
    """The value at `pointer` is whole. `value` is plain JSON data."""

    pointer: str
    value: Any


@dataclass(frozen=True, slots=True)
class Restart:
    """What has come at or under `pointer` was not the answer. Discard those events, and keep all others.

    The pointer is "" for a retry, which takes back everything. With `Tools` it may be "/answer" or that of one call.
    """

    reason: str
    pointer: str = ""


@dataclass(frozen=True, slots=True)
class ReasoningAdded:
    """The model's reasoning grew by `text`. It is no part of the value."""

    text: str
    #: Every event has a pointer, by which a `Restart` takes it back.
    pointer: str = field(default="", repr=False, kw_only=True)


Event: TypeAlias = TextAdded | TextReplaced | ValueDone | ReasoningAdded | Restart
