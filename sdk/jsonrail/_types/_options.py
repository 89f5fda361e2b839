"""What a caller can set for a client or for one call."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from jsonrail._types._errors import ConfigError
from jsonrail._types._guard_options import GuardOptions, Limits

if TYPE_CHECKING:
    from jsonrail._types._result import Attempt

Hook = Callable[["Attempt"], Awaitable[object] | object]


@dataclass(frozen=True)
class Timeouts:
    """Deadlines in seconds. `None` turns one off."""

    #: From the start of a request to its first output. Long, since some servers hide reasoning or load a model.
    first_token: float | None = 240
    #: The longest wait for more output.
    between_tokens: float | None = 60
    #: The whole call, with every attempt, backoff and wait for a slot.
    total: float | None = 900
    #: How long one reply may reason before it answers.
    reasoning: float | None = 600

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
                raise ConfigError(
                    f"Timeouts.{name} is {seconds!r}.", hint="Give a positive number of seconds, or None for no limit."
                )


class Options(TypedDict, total=False):
    """Keyword arguments of a call. Given to a client, they are the defaults of its calls."""

    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    seed: int | None
    extra_body: Mapping[str, Any]
    timeouts: Timeouts
    max_attempts: int
    backoff: float
    repair: bool
    limits: Limits | None
    schema_in_prompt: bool
    on_attempt: Hook | None


@dataclass(frozen=True)
class Settings:
    """`Options` with every default filled in."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)
    timeouts: Timeouts = Timeouts()
    max_attempts: int = 3
    backoff: float = 0.5
    repair: bool = True
    limits: Limits | None = None
    schema_in_prompt: bool = True
    on_attempt: Hook | None = None

    def __post_init__(self) -> None:
        self._require("timeouts", Timeouts, "a Timeouts, such as Timeouts(first_token=10)")
        self._require("extra_body", Mapping, "a dict of request fields")
        self._require("max_attempts", int, "a whole number from 1", lambda count: count >= 1)
        self._require("backoff", int | float, "a number of seconds from 0", lambda seconds: seconds >= 0)
        self._require("max_tokens", int | None, "a whole number from 1", lambda count: count >= 1)
        self._require("temperature", int | float | None, "a number from 0", lambda value: value >= 0)
        self._require("top_p", int | float | None, "a number above 0, at most 1", lambda value: 0 < value <= 1)
        self._require("seed", int | None, "a whole number")

    @property
    def guard_options(self) -> GuardOptions:
        return GuardOptions(repair=self.repair, limits=self.limits or Limits())

    def _require(self, name: str, kind: Any, wanted: str, holds: Callable[[Any], bool] = lambda _: True) -> None:
        value = getattr(self, name)
        if not isinstance(value, kind) or not (value is None or holds(value)):
            raise ConfigError(f"{name} is {value!r}.", hint=f"Give {wanted}.")

    def updated(self, options: Options) -> Settings:
        """These settings, overridden by the options that are not `None`."""
        if unknown := options.keys() - vars(self).keys():
            raise ConfigError(
                f"Unknown argument: {', '.join(sorted(unknown))}.",
                hint=f"The arguments are {', '.join(vars(self))}. A server's own fields go in extra_body.",
            )
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        return dataclasses.replace(self, **given) if given else self
