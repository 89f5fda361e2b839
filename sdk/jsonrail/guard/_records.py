"""What a guard takes and reports: limits, events and repairs."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from jsonrail._errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Where a reply becomes a `Runaway`. Lengths count characters."""

    #: Whitespace in a row, outside strings. Indentation of up to eight characters a level is always allowed.
    whitespace: int = 64
    #: Digits in a row that repeat a short cycle, such as 10000... or 0.3333...
    digits: int = 80
    #: One number, whatever its digits.
    number_length: int = 200
    #: Text that repeats one phrase or item, at least four times over.
    repetition: int = 600
    #: Objects and arrays inside each other.
    depth: int = 128
    #: The whole reply.
    size: int = 16_000_000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not int or value < 1:
                raise ConfigError(
                    f"Limits.{field.name} cannot be {value!r}.",
                    hint="Give a positive integer. To lift a limit, make it large.",
                )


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
