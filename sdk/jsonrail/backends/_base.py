"""The seam between the attempt loop and whatever generates text: a request in, a stream of deltas out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

from jsonrail._outputs import Choice, Grammar, Regex, Tagged

Message = Mapping[str, Any]


@dataclass(frozen=True)
class JsonSchema:
    """A schema that has been rewritten for this backend. Shared with the plan cache, so never changed."""

    schema: Mapping[str, Any]


@dataclass(frozen=True)
class JsonObject:
    """Any JSON object: what servers call JSON mode."""


#: In a request, each tag of a `Tagged` holds a rewritten JSON Schema, never a Python type.
Constraint = JsonSchema | JsonObject | Regex | Choice | Grammar | Tagged


@dataclass(frozen=True)
class Request:
    """One request to a model. `None` leaves a setting to the backend."""

    messages: Sequence[Message] = field(repr=False)
    constraint: Constraint | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Usage:
    """Token counts, as far as the backend reported them. Output includes reasoning, and input includes cached."""

    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cached_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cached_tokens + other.cached_tokens,
        )


#: "refused" covers content filters, and "invalid" is a server's own word that the reply broke the schema.
Finish = Literal["stop", "length", "refused", "invalid"]


@dataclass(slots=True)
class Delta:
    """All that has arrived since the last delta, joined. Only text, reasoning and a refusal count as progress."""

    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    finish: Finish | None = None
    #: The request's total so far, not an increment.
    usage: Usage | None = None
    request_id: str | None = None
    #: The server has turned to work that it does not show, such as hidden reasoning or a hosted tool.
    busy: bool = False


@dataclass(frozen=True)
class Profile:
    """What the attempt loop needs to know about a backend."""

    #: The target to give `simplify`: a dialect's name, or "local".
    target: str
    #: The kinds of constraint that `stream` can enforce, natively or by converting them.
    takes: frozenset[type[Constraint]]
    #: It goes on compiling a constraint after we hang up, so one that timed out must not be sent again.
    keeps_compiling: bool = False
    #: Under a constraint, a quote that the model meant as text ends the string.
    cuts_strings: bool = True
    #: The server shows a JSON Schema constraint to the model itself, so the prompt need not repeat it.
    shows_schema: bool = False


class Backend(ABC):
    """Generates text. It has no deadlines and no retries, and raises only `JsonrailError`s."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Names the model and its place in messages and attempts. Holds no secret."""

    async def load(self) -> None:  # noqa: B027
        """Do the slow preparation that comes before the clocks start. Called before each request."""

    def slot(self) -> AbstractAsyncContextManager[object]:
        """Wait for room for one more request. The first-token clock starts once inside."""
        return nullcontext()

    @abstractmethod
    async def profile(self) -> Profile:
        """Say what this backend can do. Called inside the slot, on the first-token clock."""

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        """Send the request and yield its reply. Cancelling or closing the generator stops the work at once.

        The caller wraps each step in a cancel scope, so the generator must not yield from inside one of its own.
        """

    async def aclose(self) -> None:  # noqa: B027
        """Release connections, threads and memory. The backend opens them again if it is used later."""
