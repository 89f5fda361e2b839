"""What a caller can set for a client, for one call, or for one task of bulk work."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypedDict, Unpack, get_args

from typing_extensions import TypeVar

from jsonrail._types._calibration import Calibration
from jsonrail._types._errors import ConfigError
from jsonrail._types._guard_options import GuardOptions, Limits
from jsonrail._types._prompts import Prompt, System
from jsonrail._types._result import Attempt

ReasoningEffort = Literal["none", "low", "medium", "high"]
Hook = Callable[[Attempt], Awaitable[object] | object]
#: The type of a call's value. Options that are not tied to one output need not name it.
Value = TypeVar("Value", default=Any)
Check = Callable[[Value], Awaitable[object] | object]

_MAX_SAMPLES = 64


@dataclass(frozen=True)
class Timeouts:
    """Deadlines in seconds. `None` turns one off."""

    #: From the start of a request to its first output. It is long, since some servers hide reasoning or load a model.
    first_token: float | None = 240
    #: The longest wait for more output.
    between_tokens: float | None = 60
    #: The whole call, with every attempt, backoff and wait for a slot.
    total: float | None = 900
    #: How long one reply may reason before it answers.
    reasoning: float | None = 600
    #: How long bulk work waits for an endpoint that answers every request with a 429 or an outage.
    no_progress: float | None = 300

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
                raise ConfigError(
                    f"Timeouts.{name} is {seconds!r}.", hint="Give a positive number of seconds, or None for no limit."
                )


class AnyBackend(Protocol):
    """A `Remote`, a `Local` or another `Backend`, which these types lie below and so cannot name."""

    async def load(self) -> None: ...


class ExamplePool(ABC):
    """The base of `jsonrail.Nearest`, which these types lie below and so cannot name. Its methods may take seconds."""

    @abstractmethod
    def _check(self, output: Any) -> None:
        """Raise a `ConfigError` unless every label fits a compiled output."""

    @abstractmethod
    def _pick(self, prompt: Prompt, task: Task | None, output: Any, part_tokens: int | None) -> Any:
        """Return the `Examples` for a prompt."""


class Options(TypedDict, Generic[Value], total=False):
    """The keyword arguments of a call. Given to a client, they are the defaults of its calls.

    Annotate a dict of shared options with it, or a function that passes them on: `**options: Unpack[Options]`.
    `Options[Invoice]` also says what `check` is given.
    """

    system: System | None
    examples: Sequence[tuple[Prompt, Any]] | ExamplePool | None
    schema_in_prompt: bool
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    seed: int | None
    reasoning: ReasoningEffort | None
    extra_body: Mapping[str, Any]
    repair: bool
    coerce: bool
    limits: Limits | None
    context: Any
    check: Check[Value] | None
    source: str | None
    evidence: bool
    samples: int
    escalate: AnyBackend | str | Literal[False] | None
    calibration: Calibration | None
    part_tokens: int | None
    timeouts: Timeouts
    max_attempts: int
    backoff: float
    on_attempt: Hook | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`Options` with every default filled in and every value checked. docs/calls.md describes each of them."""

    # What the model is told
    system: System | None = field(default=None, repr=False)
    examples: Sequence[tuple[Prompt, Any]] | ExamplePool = field(default=(), repr=False)
    schema_in_prompt: bool = True

    # Sampling
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    reasoning: ReasoningEffort | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)

    # Reading the reply
    repair: bool = True
    coerce: bool = False
    limits: Limits | None = None
    context: Any = field(default=None, repr=False)
    check: Check | None = None

    # Evidence
    source: str | None = field(default=None, repr=False)
    evidence: bool = False
    samples: int = 1
    escalate: AnyBackend | str | Literal[False] = False
    calibration: Calibration | None = None

    # Documents
    part_tokens: int | None = None

    # Attempts
    timeouts: Timeouts = Timeouts()
    max_attempts: int = 3
    backoff: float = 0.5
    on_attempt: Hook | None = None

    def __post_init__(self) -> None:
        self._require("system", Sequence | None, 'a string, or a list of {"type": "text", "text": ...}', _is_text)
        self._require("examples", Sequence | ExamplePool, "a list of (prompt, answer) pairs, or a Nearest", _are_pairs)
        self._require("temperature", int | float | None, "a number from 0", lambda value: value >= 0)
        self._require("top_p", int | float | None, "a number above 0, at most 1", lambda value: 0 < value <= 1)
        self._require("max_tokens", int | None, "a whole number from 1", lambda count: count >= 1)
        self._require("seed", int | None, "a whole number")
        efforts = get_args(ReasoningEffort)
        self._require("reasoning", str | None, f"one of {', '.join(efforts)}", lambda effort: effort in efforts)
        self._require("extra_body", Mapping, "a dict of request fields")
        self._require("limits", Limits | None, "a Limits, such as Limits(size=100_000)")
        self._require("check", object, "a function that takes the value", callable)
        self._require("source", str | None, "the text that the values come from, as a string")
        self._require(
            "samples", int, f"a whole number from 1 to {_MAX_SAMPLES}", lambda count: 1 <= count <= _MAX_SAMPLES
        )
        self._require("calibration", Calibration | None, 'a Calibration, such as Calibration.load("file.json")')
        self._require("part_tokens", int | None, "a whole number from 1", lambda count: count >= 1)
        self._require("timeouts", Timeouts, "a Timeouts, such as Timeouts(first_token=10)")
        self._require("max_attempts", int, "a whole number from 1", lambda count: count >= 1)
        self._require("backoff", int | float, "a number of seconds from 0", lambda seconds: seconds >= 0)
        self._require("on_attempt", object, "a function that takes an Attempt", callable)
        if self.calibration and not self.gathers_evidence:
            object.__setattr__(self, "evidence", True)

    @property
    def gathers_evidence(self) -> bool:
        return self.evidence or self.samples > 1 or bool(self.escalate)

    @property
    def guard_options(self) -> GuardOptions:
        """The options that every guard of a call shares."""
        limits = self.limits or GuardOptions.limits
        return GuardOptions(repair=self.repair, coerce=self.coerce, limits=limits, context=self.context)

    def updated(self, options: Options) -> Settings:
        """Return these settings, overridden by the options that are not `None`."""
        unknown = options.keys() - vars(self).keys()
        if unknown:
            raise ConfigError(
                f"Unknown argument: {', '.join(sorted(unknown))}.",
                hint=f"The arguments are {', '.join(vars(self))}. A server's own fields go in extra_body.",
            )
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        return dataclasses.replace(self, **given) if given else self

    def _require(self, name: str, kind: Any, wanted: str, holds: Callable[[Any], bool] = lambda _: True) -> None:
        """Raise unless the setting is of this kind and, if it is not `None`, `holds` is true of it."""
        value = getattr(self, name)
        if isinstance(value, kind) and (value is None or holds(value)):
            return
        raise ConfigError(f"{name} is {value!r:.100}.", hint=f"Give {wanted}.")


def _is_text(system: System) -> bool:
    return isinstance(system, str) or all(map(_is_text_block, system))


def _is_text_block(block: object) -> bool:
    match block:
        case str() | {"type": "text", "text": str()}:
            return True
    return False


def _are_pairs(examples: Sequence[object] | ExamplePool) -> bool:
    if isinstance(examples, ExamplePool):
        return True
    return all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in examples)


@dataclass(init=False)
class Task:
    """One input of `map` or `as_completed`.

    Args:
        prompt: What a single call would take as its prompt.
        id: Names the task in attempts, traces, errors and the store. A store needs it to be JSON data or a UUID.
        **options: Any options of a call. They override those that were given to `map`.
    """

    prompt: Prompt = field(repr=False)
    id: Any
    options: Options = field(repr=False)

    def __init__(self, prompt: Prompt, *, id: Any = None, **options: Unpack[Options]) -> None:
        self.prompt = prompt
        self.id = id
        self.options = options
