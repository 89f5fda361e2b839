"""What a call hands back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Generic, Literal

from jsonrail._prices import price
from jsonrail._types._errors import ConfigError
from jsonrail._types._evidence import DEFAULT_THRESHOLD, Evidence
from jsonrail._types._outputs import T
from jsonrail._types._prompts import JsonContent, Message

if TYPE_CHECKING:
    from jsonrail._pages import Files
    from jsonrail._types._events import Repair
    from jsonrail._types._features import FeatureTable
    from jsonrail_schema import JsonrailError

#: Why a reply ended. "refused" covers content filters, and "invalid" is a server's report that it broke the schema.
Finish = Literal["stop", "length", "refused", "invalid"]
#: How much of the output the server was asked to enforce.
ModeName = Literal["full", "grammar", "structure", "json", "prompt"]


@dataclass(frozen=True)
class Usage:
    """Token counts. Output includes reasoning, and input includes what was read from a cache or written to one."""

    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cached_tokens: int = 0
    #: The input tokens that were written to a prompt cache, which some providers bill at a higher price.
    cache_write_tokens: int = 0
    #: Some of the counts are our guess from the length of the text, since the reply ended before its usage came.
    estimated: bool = False
    #: Those of `cache_write_tokens` that are kept for an hour, which costs more still.
    cache_write_1h_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.estimated or other.estimated,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
        )


@dataclass(frozen=True)
class Timings:
    """Seconds from the start of the call, or of the attempt. `first_token` is `None` if no output came."""

    first_token: float | None
    total: float


@dataclass(frozen=True, repr=False)
class Attempt:
    """One request and what came of it. The repr leaves out the prompt and the reply, so it is safe to log."""

    backend: str
    #: `None` if the attempt failed before a request could be built.
    mode: ModeName | None
    error: JsonrailError | None
    #: The reply as far as it was read, and the part of the value that it held.
    text: str
    partial: Any
    usage: Usage
    timings: Timings
    request_id: str | None
    #: All the attempts of one call share this id.
    call_id: str = ""
    #: The id of the `Task`, in bulk work.
    task_id: Any = None
    #: The messages that were sent, with everything that jsonrail added.
    messages: Sequence[Message] = field(default=(), hash=False)
    #: Who served the request, and the model that answered, as the server names it.
    provider: str | None = None
    model: str | None = None
    #: `None` if the reply was stopped before the server gave one.
    finish_reason: Finish | None = None
    #: What the server says that it has charged, in US dollars.
    charged: Decimal | None = None

    def __repr__(self) -> str:
        error = type(self.error).__name__ if self.error else None
        shown = ("model", "finish_reason", "usage", "timings", "request_id", "call_id", "task_id")
        rest = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"Attempt(backend={self.backend!r}, mode={self.mode!r}, error={error}, {rest})"

    @property
    def cost(self) -> Decimal | None:
        """What the server has charged in US dollars, or else the list price, which needs the extra `cost`."""
        if self.charged is not None:
            return self.charged
        if self.provider is None or self.model is None:
            return None
        return price(
            self.provider,
            self.model,
            input_tokens=self.usage.input_tokens,
            output_tokens=self.usage.output_tokens,
            cache_read_tokens=self.usage.cached_tokens,
            cache_write_tokens=self.usage.cache_write_tokens,
            cache_write_1h_tokens=self.usage.cache_write_1h_tokens,
        )


def _written_out(message: Message) -> Message:
    content = message.get("content")
    if not isinstance(content, JsonContent):
        return message
    from jsonrail_schema._for_sdk import dumps

    return {**message, "content": dumps(content.data)}


def total_cost(attempts: Sequence[Attempt]) -> Decimal | None:
    """Add up the costs of the attempts that used any tokens. The total is unknown if one of them is."""
    total = Decimal(0)
    for attempt in attempts:
        if attempt.usage.total_tokens or attempt.error is None:
            cost = attempt.cost
            if cost is None:
                return None
            total += cost
    return total


class _NoEvidence(dict[str, Evidence]):
    """The evidence of a call that did not ask for any. A lookup says how to ask."""

    def __missing__(self, pointer: str) -> Evidence:
        raise KeyError(f"{pointer}: the call did not ask for evidence. Pass evidence=True.")


@dataclass(frozen=True)
class Result(Generic[T]):
    """A validated value, and how it was got."""

    value: T
    #: The reply as the model wrote it, before repairs and in the shape that was sent.
    text: str = field(repr=False)
    reasoning: str = field(repr=False)
    repairs: tuple[Repair, ...]
    timings: Timings
    #: Every request made, the successful one last.
    attempts: tuple[Attempt, ...]
    #: The evidence for each scalar and null of the value, by its JSON Pointer. It is empty unless it was asked for.
    evidence: Mapping[str, Evidence] = field(default_factory=_NoEvidence, repr=False, hash=False)
    #: The text that the evidence's `start` and `end` point into.
    source: str | None = field(default=None, repr=False)
    _conversation: Sequence[Message] = field(default=(), repr=False, compare=False)
    #: By pointer, the rivals of a value: from parts of a `Document`, from an overruled reply, or from labels.
    conflicts: Mapping[str, Sequence[Evidence]] = field(default_factory=dict, repr=False, hash=False)
    #: By a list's pointer, the start and end of each passage of `source` that looks like an item and belongs to none.
    uncovered: Mapping[str, Sequence[tuple[int, int]]] = field(default_factory=dict, repr=False, hash=False)
    #: What `to_html` draws a document's pages from.
    files: Files | None = field(default=None, repr=False, compare=False)
    #: Whether the model of the option `escalate` was asked. If that failed, the value is still the first model's.
    escalated: bool = field(default=False, repr=False)
    #: The first model's own result, if the call was escalated.
    first: Result[T] | None = field(default=None, repr=False, compare=False)
    #: The confidence from which a value is accepted: the calibration's, or else 0.5. With `None`, no value is.
    threshold: float | None = field(default=DEFAULT_THRESHOLD, repr=False)
    #: What `evaluate` fits a calibration on.
    features: FeatureTable | None = field(default=None, repr=False, compare=False)

    @property
    def messages(self) -> list[Message]:
        """The prompt's messages with the reply added, in your own shape, ready to be continued on any backend."""
        return [_written_out(message) for message in self._conversation]

    @property
    def usage(self) -> Usage:
        """Tokens used by all the attempts."""
        return sum((attempt.usage for attempt in self.attempts), Usage())

    @property
    def cost(self) -> Decimal | None:
        """The list price of the attempts in US dollars, or `None` for an unknown model. It needs the extra `cost`."""
        return total_cost(self.attempts)

    def doubtful(self, threshold: float | None = None) -> list[str]:
        """Return the pointers whose confidence is below `threshold`, or else the result's own, the least sure first."""
        self._require_evidence()
        below = self.threshold if threshold is None else threshold
        pointers = [pointer for pointer, found in self.evidence.items() if below is None or found.confidence < below]
        return sorted(pointers, key=lambda pointer: self.evidence[pointer].confidence)

    def to_html(self) -> str:
        """Return a self-contained page: the source with its passages marked, beside the fields, the least sure first.

        A PDF's own pages are shown, with a box around each value. A notebook shows this page for such a result.
        """
        from jsonrail._pages import evidence_page

        self._require_evidence()
        return evidence_page(self)

    def _repr_html_(self) -> str | None:
        return self.to_html() if self.evidence else None

    def _require_evidence(self) -> None:
        if isinstance(self.evidence, _NoEvidence):
            raise ConfigError("The call did not ask for evidence.", hint="Pass evidence=True.")
