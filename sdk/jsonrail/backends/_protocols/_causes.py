"""The causes of a failed request, each with the signs that give it away.

`CAUSES` is read from the top, and the first row that fits wins. The order matters, because a server that refuses a
schema quotes it, and its property names could pass for any other complaint. So the rows above the refused constraint
have only labels, or phrases that no property would be called.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace

from jsonrail._types._errors import (
    AuthenticationError,
    ConstraintRefused,
    InvalidOutput,
    ModelNotFound,
    OutputError,
    PromptTooLong,
    RateLimited,
    Refused,
    ServerError,
    TokenLimitReached,
)
from jsonrail.backends._protocols._complaints import Complaint


@dataclass(frozen=True)
class Cause:
    """An error to raise, and its signs. Every sign that is given must be there."""

    error: type[ServerError | OutputError]
    hint: str
    retryable: bool = False
    #: The `keyword` of an `OutputError`.
    keyword: str | None = None
    statuses: Container[int] = range(300, 1000)
    #: A pattern for the complaint's message or labels.
    says: str | None = None
    #: A pattern for its labels alone.
    labelled: str | None = None
    #: The request had a constraint, or tools.
    needs_constraint: bool = False
    needs_tools: bool = False
    #: The server named no time after which to try again.
    needs_no_delay: bool = False

    def fits(self, status: int, complaint: Complaint, *, constrained: bool, has_tools: bool, has_delay: bool) -> bool:
        if status not in self.statuses or (self.needs_tools and not has_tools):
            return False
        if (self.needs_constraint and not constrained) or (self.needs_no_delay and has_delay):
            return False
        if self.labelled and not complaint.is_labelled(self.labelled):
            return False
        return self.says is None or complaint.search(self.says) is not None


_BAD_REQUEST = (400, 422)
_CLIENT_ERRORS = range(400, 500)
_ALL_BUT_429 = frozenset(range(400, 600)) - {429}

_FILTERED = Cause(Refused, "The provider's content filter blocked the prompt. Reword it.", statuses=(400, 403))
_TOO_LONG = Cause(PromptTooLong, "Shorten the prompt, lower max_tokens, or give the model a longer context.")
_CONSTRAINT = Cause(
    ConstraintRefused, "Simplify the schema, or check that `dialect` names this server.", needs_constraint=True
)
_SPENT = Cause(
    RateLimited, "The quota is spent, so waiting will not help. Check the account's billing.", needs_no_delay=True
)
_NO_MODEL = Cause(ModelNotFound, "Check the model's name. `jsonrail probe` lists what a server has.")
_BAD_KEY = Cause(AuthenticationError, "Check the API key, and that it may use this model.")
_TRANSIENT = Cause(ServerError, "Try again later, or add a fallback backend.", retryable=True)
_BAD_FIELD = Cause(ServerError, "Check the messages, the sampling settings and extra_body.")

#: A 400 or 422 that blames nothing, in answer to a request with a constraint.
UNEXPLAINED = Cause(
    ConstraintRefused,
    "If the schema is not the cause, check the messages and extra_body.",
    statuses=_BAD_REQUEST,
    needs_constraint=True,
)

CAUSES = (
    # Failures of the prompt or of the generation, which some providers report as a bad request.
    replace(_FILTERED, labelled=r"content_filter|policy_violation|(bio_|cyber_|responsibleai)policy|invalid_prompt"),
    replace(_FILTERED, says=r"(was|been) flagged|content (filtering|management) policy|requires moderation"),
    replace(_FILTERED, says=r"data_inspection_failed|content exists risk"),
    Cause(
        InvalidOutput, "Simplify the schema, or use a stronger model.", labelled=r"json_validate_failed|tool_use_failed"
    ),
    Cause(
        TokenLimitReached,
        "Reasoning counts against max_tokens. Raise that, or lower the model's reasoning effort.",
        keyword="max_tokens",
        statuses=_BAD_REQUEST,
        says=r"model output limit was reached|token limit reached|max_tokens_exceeded",
    ),
    replace(_TOO_LONG, statuses=(413,)),
    # A request that is larger than a whole minute's allowance never fits.
    replace(_TOO_LONG, statuses=(429,), says=r"request too large"),
    replace(
        _TOO_LONG,
        statuses=_ALL_BUT_429,
        says=(
            r"context_length_exceeded|too_many_prompt_tokens|context (length|size|window|limit)"
            r"|maximum (model|prompt) length|input token(s exceeded| count)|`inputs`.* must (be <=|have less)"
            r"|(input|prompt) (is too long|(length|is longer).* (exceeds|than))"
        ),
    ),
    # The tools and the constraint. A simpler form of them would not mend a conversation whose calls are out of order.
    Cause(
        ServerError,
        "Follow each message that calls tools with one result for each call, and leave such messages as they came.",
        statuses=_BAD_REQUEST,
        says=(
            r"`?tool_result`? blocks?|no tool (output|call) found|role\W+tool\b|responding to each|tool call id"
            r"|thought.signature|invalid `signature`|must be passed back"
        ),
    ),
    Cause(
        ConstraintRefused,
        "Choose a model that can call tools, or turn tool calling on in the server.",
        statuses=(400, 404, 422, 500, 501),
        says=r"\btools?\b|tool.?(choice|call|use|config)|function.call|\bstrict\b|for function|--jinja",
        needs_tools=True,
    ),
    replace(
        _CONSTRAINT,
        statuses=(400, 422, 424, 500, 501),
        says=(
            r"schema|grammar|response_?format|output_?config(?!\.effort)|text\.format|structured.output"
            r"|structural.tag|guided_"
            r"|regex|ebnf|json[_ ](object|mode)|invalid format|too many states|generate parser|initialize samplers"
            # This is how Ollama reports a grammar that killed its runner. Sending it again would kill the next one.
            r"|runner has unexpectedly stopped|vocabulary required for format"
        ),
    ),
    # OpenRouter has no upstream that enforces it.
    replace(_CONSTRAINT, statuses=(404,), says=r"can handle the requested parameters"),
    # The way to the server, and the account
    Cause(
        ServerError,
        "Redirects are not followed, to keep keys safe. Set base_url to the new address.",
        statuses=range(300, 400),
    ),
    Cause(AuthenticationError, "Put the proxy's user name and password in its URL.", statuses=(407,)),
    replace(_SPENT, statuses=(402,)),
    # Google gives a delay of seconds even for a quota that lasts until the next day.
    replace(_SPENT, statuses=(429,), labelled="PerDay", needs_no_delay=False),
    replace(_SPENT, labelled=r"insufficient_quota|budget_exceeded"),
    replace(
        _SPENT,
        statuses=_CLIENT_ERRORS,
        says=r"insufficient_quota|credit balance|spend(ing)?[ _-](cap|limit)|usage limits?\b|billing_(hard|not|error)",
    ),
    # A 402 with a delay is OpenRouter's budget of requests in flight, which clears by itself.
    Cause(RateLimited, "Lower the concurrency, or add a fallback backend.", retryable=True, statuses=(402, 429)),
    # llama-server reports this as a 500, and gateways as a 403 or a 404.
    Cause(
        ServerError,
        "Choose a model that takes this kind of input, or send text alone.",
        says=(
            r"(image|audio|vision|multimodal)\w*( input)? (is )?not (support|enabled)|not a multimodal model"
            r"|support (image|multimodal)|unsupported content\[\]|image: unknown format"
        ),
    ),
    replace(
        _NO_MODEL,
        says=(
            r"model_not_found|deploymentnotfound|\bmodel( \S+)? (is |was |does )?not (found|exist)|invalid model"
            r"|not a valid model|supported API model names|model identifier is invalid|unexpected model name"
            r"|on-demand throughput"
        ),
    ),
    replace(_NO_MODEL, statuses=(404,), says=r"\bmodels?\b"),
    replace(_BAD_KEY, statuses=(401, 403)),
    replace(_BAD_KEY, says=r"api[ _-]?key (not valid|expired)|(invalid|incorrect)[ _](x-)?api[ _-]?key|valid api key"),
    Cause(ServerError, "Nothing answers chat requests at this path. Check base_url and dialect.", statuses=(404, 405)),
    # The server's own trouble. llama-server also answers 500 to some requests that can never work.
    replace(_BAD_FIELD, statuses=(500,), says=r"requires --jinja|cannot use both"),
    replace(_TRANSIENT, statuses=frozenset({408, 409, 424, *range(500, 1000)}) - {501}),
    replace(
        _TRANSIENT,
        says=r"overloaded|queue is full|loading model|server busy|failed during generation|incomplete.generation",
    ),
    # A bad request that blames something other than the constraint
    replace(
        _BAD_FIELD,
        says=(
            r"temperature|top_[pk]|max_(\w+_)?tokens|\bseed\b|penalty|logprobs|stream_options|effort|reasoning|think"
            r"|\bmessages\b|\broles?\b|\btools?\b|tool_choice|function calling"
            r"|image|multimodal|audio|\bfiles?\b|\bpdf\b|document|video|fetch content"
            r"|(unknown|unrecognized|unsupported)[ _](request )?(parameter|argument|name|value)|api.version|https"
        ),
    ),
    UNEXPLAINED,
)


def find_cause(status: int, complaint: Complaint, *, constrained: bool, has_tools: bool, has_delay: bool) -> Cause:
    constrained = constrained or has_tools  # The schemas of tools can be refused as any other can.
    for cause in CAUSES:
        if cause.fits(status, complaint, constrained=constrained, has_tools=has_tools, has_delay=has_delay):
            return cause
    return _BAD_FIELD
