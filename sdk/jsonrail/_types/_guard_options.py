"""How a guard reads a reply."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Protocol

from jsonrail._types._errors import ConfigError, Misquoted

if TYPE_CHECKING:
    from jsonrail_schema._for_sdk import BranchChoice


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
        for limit in fields(self):
            value = getattr(self, limit.name)
            if type(value) is not int or value < 1:
                raise ConfigError(
                    f"Limits.{limit.name} cannot be {value!r}.",
                    hint="Give a positive integer. To lift a limit, make it large.",
                )


class SourceIndex(Protocol):
    """What the guard needs of a `jsonrail._sources.Source`."""

    text: str

    def find(self, value: Any) -> Sequence[tuple[int, int]]: ...

    def spellings(self, text: str) -> list[str]: ...

    def as_printed(self, text: str) -> str | None: ...

    def resembling(self, value: Any) -> str | None: ...

    def other_dates(self, text: str) -> list[str]: ...


@dataclass(frozen=True)
class Miss:
    """A quoted value that was not found in the source."""

    error: Misquoted
    pointer: str
    written: Any
    #: The passage that is like it, if there is one.
    passage: str | None
    #: Its start and end in the reply.
    place: tuple[int, int]
    is_nullable: bool
    #: Whether the source has something like it, or has another value of the object that would be left out with it.
    has_trace: bool


@dataclass(frozen=True, kw_only=True)
class GuardOptions:
    """All of a guard's options, as one record that goes from a call to each part of the guard."""

    #: Whether text that is not strict JSON is read where it has one meaning.
    repair: bool = True
    limits: Limits = Limits()
    #: Whether valid JSON of the wrong shape is read where exactly one reading fits the output.
    coerce: bool = False
    #: Pydantic's validation context.
    context: Any = None
    #: The text in which `Quoted` values must stand. Without one they are not looked up, as when stored data is read.
    source: SourceIndex | None = None
    #: Whether a nullable value becomes null even if the source has something like it, since the caller reads doubts.
    prefers_doubt: bool = False
    #: It is given the values that an answer has lost, and returns those for which the answer is to be rejected.
    refuses_losses: Callable[[Sequence[Miss]], Sequence[Miss]] | None = None
    #: By output, the misses that are doubtful if a later reply lacks them. The attempts of one call share this.
    near_misses: dict[Any, list[Miss]] | None = field(default=None, compare=False)
    #: By pointer, the quoted values that stand in for a null, since the reply that this one corrects had them right.
    kept_values: Mapping[str, Any] | None = field(default=None, compare=False)
    #: The texts of the prompt. Repetition that they show too is data, not a runaway.
    prompt: tuple[str, ...] = ()
    #: Whether to read on past a broken constraint, and name every error at the end.
    all_errors: bool = False
    #: Whether to note where in the reply each scalar of the value is written.
    track_positions: bool = False
    #: Whether a leading block of reasoning is left out even of a text output that would allow it.
    always_skip_reasoning: bool = False
    #: Whether the text in a block of reasoning is given as events.
    shows_reasoning: bool = False
    #: For reading stored data again without its plan: the `CallGuard.branch_choices` of the reply that it came from.
    branch_choices: Sequence[BranchChoice] = ()
