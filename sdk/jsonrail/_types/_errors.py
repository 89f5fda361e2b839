"""The error tree.

JsonrailError
├── SchemaError               the schema, regex or grammar cannot be used
├── ConfigError               an argument, a missing extra, a device
├── Abandoned                 never raised: the error of an attempt that the caller cancelled
├── DeadlineExceeded
│   ├── FirstTokenTimeout
│   │   └── ReasoningTimeout
│   ├── StallTimeout
│   └── TotalTimeout
├── ServerError               the server or the local engine
│   ├── ConnectionFailed
│   ├── RateLimited
│   ├── AuthenticationError
│   ├── ModelNotFound
│   ├── PromptTooLong
│   ├── ConstraintRefused
│   └── OutOfMemory
└── OutputError               the model's reply
    ├── InvalidOutput
    │   ├── ConstraintIgnored
    │   └── StringCut
    ├── Truncated
    ├── Runaway
    └── Refused
"""

from __future__ import annotations

from typing import Any, Literal, TypeVar

# The schema package raises these two as well, so it defines them.
from jsonrail_schema import JsonrailError as JsonrailError
from jsonrail_schema import SchemaError as SchemaError


class ConfigError(JsonrailError):
    """An argument or the environment is wrong, so no request was made."""


class Abandoned(JsonrailError):
    """The caller cancelled the call or closed its stream in mid-request. Only `on_attempt` sees this error."""


class DeadlineExceeded(JsonrailError):
    """One of the `Timeouts` ran out."""


class FirstTokenTimeout(DeadlineExceeded):
    """No output came within `Timeouts.first_token`."""


class ReasoningTimeout(FirstTokenTimeout):
    """The model was still reasoning after `Timeouts.reasoning`."""


class StallTimeout(DeadlineExceeded):
    """Output stopped for longer than `Timeouts.between_tokens`."""


class TotalTimeout(DeadlineExceeded):
    """The call, with all its attempts, outlasted `Timeouts.total`."""


class ServerError(JsonrailError):
    """The server or the local engine failed. `retryable` says whether the same request could succeed later."""

    #: Bulk work has seen this prompt fail while others were answered.
    is_about_the_prompt = False

    def __init__(
        self,
        message: str,
        *,
        hint: str | None = None,
        status: int | None = None,
        request_id: str | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, hint=hint)
        self.status = status
        self.request_id = request_id
        self.retryable = retryable
        self.retry_after = retry_after


class ConnectionFailed(ServerError):
    """The connection could not be made, or was lost."""


class RateLimited(ServerError):
    """The server asks for fewer requests, or the quota is spent."""


class AuthenticationError(ServerError):
    """The API key is missing or was not accepted."""


class ModelNotFound(ServerError):
    """The server, the model hub or the folder has no such model."""


class PromptTooLong(ServerError):
    """The prompt does not fit the model's context."""


class ConstraintRefused(ServerError):
    """The backend would not take this form of the schema, regex or grammar."""

    #: False if the server gave no reason, so that the constraint is only the likeliest cause.
    explained: bool = True


class OutOfMemory(ServerError):
    """The local engine ran out of memory."""


class OutputError(JsonrailError):
    """The reply cannot be used. `pointer` points into the value, and `offset` counts characters of the reply."""

    def __init__(
        self,
        message: str,
        *,
        pointer: str | None = None,
        hint: str | None = None,
        keyword: str | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(message, pointer=pointer, hint=hint)
        self.keyword = keyword
        self.offset = offset


class InvalidOutput(OutputError):
    """The reply is malformed, is ambiguous or breaks the schema. `keyword` names the rule that it broke."""


class ConstraintIgnored(InvalidOutput):
    """The server accepted a constraint and then sent text that the constraint forbids."""


class StringCut(InvalidOutput):
    """A grammar ended a string where the model meant to write a quotation mark, or kept a line break out of it."""


class Truncated(OutputError):
    """The reply stopped before the value was whole."""


RunawayKind = Literal["whitespace", "digits", "repetition", "depth", "size"]


class Runaway(OutputError):
    """The reply loops, or has passed one of the `Limits`. `kind` says which."""

    def __init__(
        self,
        message: str,
        *,
        kind: RunawayKind = "repetition",
        pointer: str | None = None,
        hint: str | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(message, pointer=pointer, hint=hint, offset=offset)
        self.kind = kind


class Refused(OutputError):
    """The model or a content filter declined to answer."""


# The classes below are not public. Each is a case of its parent that the attempt loop treats in a way of its own.

ErrorClass = TypeVar("ErrorClass", bound=type[JsonrailError])


def named_as_its_parent(case: ErrorClass) -> ErrorClass:
    """Logs, traces and results files show an error's class by name, and must show one that the manual has."""
    case.__name__ = case.__mro__[1].__name__
    return case


@named_as_its_parent
class GrammarRestarted(InvalidOutput):
    """The server started its grammar again in the middle of a long reply."""


@named_as_its_parent
class Misquoted(InvalidOutput):
    """The reply has a `Quoted` value that is not in the source, and perhaps other faults too."""

    #: For values that were nearly right: a line for each, with what the model may write in its place.
    alternatives: str | None = None
    #: The start and end in the reply of each value that was not found, and what to show the model there.
    misquotes: tuple[tuple[int, int, str], ...] = ()
    #: By pointer, the quoted values of that reply that were found, and that the next reply must not turn into null.
    found: dict[str, Any] | None = None


@named_as_its_parent
class PossibleExample(InvalidOutput):
    """The reply's only JSON may be an example that the model made up because it has no answer."""


@named_as_its_parent
class NoToolCalled(InvalidOutput):
    """The reply calls none of the tools, although it had to."""


@named_as_its_parent
class ToolCalledInstead(InvalidOutput):
    """The model called a tool that the output does not offer, and gave no answer."""


@named_as_its_parent
class TokenLimitReached(Truncated):
    """The reply was cut at `max_tokens`, and would be cut there again."""
