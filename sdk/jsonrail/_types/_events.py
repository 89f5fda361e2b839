"""What a guard reports: events and repairs."""

from __future__ import annotations

from dataclasses import dataclass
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
]


@dataclass(frozen=True, slots=True)
class Repair:
    """One departure from strict JSON that was forgiven. A string reports each kind once, where it first occurs."""

    kind: RepairKind
    offset: int
    pointer: str = ""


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
    """Forget every event and partial so far: they were not the answer."""

    reason: str
    pointer: str = ""


Event: TypeAlias = TextAdded | TextReplaced | ValueDone | Restart
