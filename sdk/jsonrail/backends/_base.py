"""The seam between the attempt loop and whatever generates text: a request goes in, and deltas come out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any, Literal

from jsonrail._types._events import Repair
from jsonrail._types._options import ReasoningEffort
from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail._types._prompts import Message
from jsonrail._types._result import Finish, Usage
from jsonrail_schema._for_sdk import Target, rules_of


@dataclass(frozen=True)
class JsonSchema:
    """The reply must follow this schema, which has been rewritten for the backend. Do not change it: it is shared."""

    schema: Mapping[str, Any]


@dataclass(frozen=True)
class JsonObject:
    """The reply may be any JSON object. Servers call this JSON mode."""


#: What a backend is asked to enforce. Each tag of a `Tagged` holds a rewritten JSON Schema, never a Python type.
Constraint = JsonSchema | JsonObject | Regex | Choice | Grammar | Tagged


@dataclass(frozen=True)
class ToolDefinition:
    """A function that the model may call."""

    name: str
    #: The JSON Schema of the arguments, rewritten for the backend.
    parameters: Mapping[str, Any] | None = None
    description: str | None = None
    #: Whether the backend is asked to enforce `parameters`.
    strict: bool = False
    #: The tool as the caller wrote it, for a backend that can show the model one schema and enforce another. It has
    #: the rewritten `parameters` only if the arguments are sent in another shape.
    original: ToolDefinition | None = None
    #: Anthropic's mark for the end of what is to be cached.
    cache_control: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Request:
    """One request to a model. A setting that is `None` is left to the backend."""

    messages: Sequence[Message] = field(repr=False)
    #: It is `None`, or one of the kinds that the backend's `Profile` takes.
    constraint: Constraint | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    #: Fields of the server's own, to be merged into the request's body.
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)
    tools: Sequence[ToolDefinition] = ()
    #: Whether the model may, must or must not call one of `tools`.
    tool_choice: Literal["auto", "required", "none"] = "auto"
    #: The caller would like `Delta.logprobs`. A backend that has none answers without them.
    logprobs: bool = False
    #: How much a model that can reason should do so.
    reasoning: ReasoningEffort | None = None
    #: What the backend's `fetch_key` has just given. Without it, such a backend fetches the key itself.
    key: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    """A piece of a tool call. The first has its `id` and `name`. Until arguments come, a later one may rename it."""

    #: Which of the reply's calls this piece belongs to, counted from 0.
    index: int
    id: str | None = None
    name: str | None = None
    #: The next part of the arguments' JSON text.
    arguments: str = ""


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """A token of the reply, and the natural logarithm of the probability that the model gave it."""

    #: A token can hold part of a character, so it may be given as UTF-8 bytes.
    token: str | bytes
    logprob: float


@dataclass(frozen=True, slots=True)
class Quota:
    """What a server has said about one of its rate limits."""

    unit: Literal["requests", "tokens"]
    limit: float
    remaining: float
    #: The seconds until the whole limit is available again.
    resets_in: float


@dataclass(slots=True)
class Delta:
    """All that has arrived since the last delta. Only output (see `has_output`) holds off a deadline."""

    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    finish: Finish | None = None
    #: The request's total so far, not an increment.
    usage: Usage | None = None
    request_id: str | None = None
    #: The server has turned to work that it does not show, such as hidden reasoning or a hosted tool.
    busy: bool = False
    tool_calls: Sequence[ToolCallDelta] = ()
    #: The next tokens of the reply. They need not come in the same delta as their text.
    logprobs: Sequence[TokenLogprob] = ()
    #: The model that is answering, as the server names it.
    model: str | None = None
    quotas: Sequence[Quota] = ()
    #: Finished blocks of JSON data, such as signed reasoning, that the provider wants back when the conversation goes
    #: on. They return in the assistant message's key "reasoning_state", which other providers must leave out.
    reasoning_state: Sequence[Mapping[str, Any]] = ()
    #: The request is waiting behind others inside the backend, so the deadline for its next token starts again.
    queued: bool = False
    #: How the backend has changed the value inside which this delta ends. Their pointers start at that value.
    repairs: Sequence[Repair] = ()
    #: What the server says that it has charged for the request, in US dollars.
    charged: Decimal | None = None

    @property
    def has_answer(self) -> bool:
        """Whether the model wrote something other than reasoning."""
        return bool(self.text or self.refusal or self.tool_calls)

    @property
    def answer_length(self) -> int:
        """The number of characters in the text and in the pieces of tool calls."""
        if not self.tool_calls:
            return len(self.text)
        return len(self.text) + sum(len(piece.name or "") + len(piece.arguments) for piece in self.tool_calls)

    @property
    def has_output(self) -> bool:
        """Whether the model wrote anything. A keep-alive or a report of usage is no output."""
        return bool(self.text or self.reasoning or self.refusal or self.tool_calls)


@dataclass(frozen=True)
class Profile:
    """What the attempt loop needs to know about a backend. The default describes one that enforces nothing."""

    #: The rules by which schemas are rewritten for this backend: the name of any target that `simplify` knows.
    target: str | Target = "generic"
    #: The kinds of constraint that `stream` can enforce, natively or by converting them.
    takes: frozenset[type[Constraint]] = frozenset()
    _: KW_ONLY
    #: The server goes on compiling a constraint after we hang up, so one that timed out must not be sent again.
    keeps_compiling: bool = False
    #: Under a constraint, a quote that the model meant as text ends the string.
    cuts_strings: bool = True
    #: The server may drop what does not fit its context, and show that only in its count of input tokens.
    cuts_prompts: bool = False
    #: The server shows a JSON Schema constraint to the model itself, so the prompt need not repeat it.
    shows_schema: bool = False
    #: Under a JSON Schema, the model can still write whitespace or digits without end.
    unbounded_padding: bool = True
    #: Under a JSON Schema, an enum's value may come back in another case.
    loose_enum_case: bool = False
    #: Without a temperature the backend takes the likeliest token, so the same request gives the same reply.
    greedy_by_default: bool = False
    #: Logprobs cost nothing here, so they are asked for wherever they can save a request.
    free_logprobs: bool = False
    #: `stream` takes `Request.tools` and yields `Delta.tool_calls`. Otherwise tools are described in the prompt.
    takes_tools: bool = False
    #: A reply with strict tools may finish as "invalid", so none of its calls is handed out before its end.
    may_void_calls: bool = False
    #: After this many tokens the server puts its grammar back at its start, so a longer reply is malformed.
    restarts_grammar_after: int | None = None

    @property
    def writes_line_breaks(self) -> bool:
        """Whether a string can hold line breaks and tabs under a JSON Schema."""
        return rules_of(self.target).line_breaks


class Backend(ABC):
    """Generates text. A subclass needs a `name` and the method `stream`.

    A backend has no deadlines and no retries, since the attempt loop owns both. It reports a failure by raising a
    `ServerError`. An exception that is no `JsonrailError` is taken for a bug, and reaches the caller as it is.
    """

    #: The model that is asked, and who serves it, such as "openai". Traces and prices go by these.
    model: str | None = None
    provider: str | None = None
    #: Known rate limits, in requests and in tokens a minute. A client spaces its requests to stay within them.
    rpm: float | None = None
    tpm: float | None = None
    #: For a backend whose key can differ between calls, this gives the key. One key's 429 then holds up no other.
    fetch_key: Callable[[], Awaitable[str]] | None = None

    @property
    @abstractmethod
    def name(self) -> str:
        """Names the model and its place in messages and attempts. It must hold no secret."""

    @property
    def options(self) -> Mapping[str, Any]:
        """The backend's own settings that can change an answer, as JSON data. A store notices when one changes."""
        return {}

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        """Send the request and yield its reply. Cancelling or closing the generator must stop the work at once.

        The caller wraps each step in a cancel scope, so the generator must not yield from inside one of its own.
        """

    async def profile(self) -> Profile:
        """Say what this backend can do. This is called inside the slot, on the first-token clock."""
        return Profile()

    async def load(self) -> None:  # noqa: B027
        """Do any slow preparation. This is called before each request, while no clock is running."""

    def slot(self) -> AbstractAsyncContextManager[object]:
        """Wait for room for one more request. The first-token clock starts once the slot has been entered."""
        return nullcontext()

    async def aclose(self) -> None:  # noqa: B027
        """Release connections, threads and memory. The backend opens them again if it is used later."""
