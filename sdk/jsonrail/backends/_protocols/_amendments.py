"""The amendments that can be made to a request which a server has rejected.

Each is a function from the rejection and the body to a better body, or to `None` if it has nothing to offer. They are
tried in the order of `AMENDMENTS`.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial

from jsonrail._types._errors import ConstraintRefused, ServerError
from jsonrail.backends._protocols._causes import UNEXPLAINED
from jsonrail.backends._protocols._failures import Rejection
from jsonrail.backends._protocols._fields import Fields, without
from jsonrail.backends._protocols._messages import SYSTEM_ROLES, parts_of, text_of
from jsonrail.backends._protocols._responses import INCLUDE_LOGPROBS, INCLUDE_REASONING

# The words for a field that a model does not take at all. A value that is out of range is the caller's to correct.
_UNSUPPORTED = (
    r"unsupported|not support|unknown|unrecognized|deprecated|extra_forbidden|not (permitted|allowed)|cannot both"
    r"|may only be set"
)
_LOGPROBS = r"log[ _]?prob"
_NO_SYSTEM_ROLE = (
    r"system (role|messages?|prompts?) (is |are )?not (supported|allowed)|does not support '(system|developer)'"
    r"|developer instruction is not enabled|roles must alternate user/assistant"
)
# Each of these gives the size of the context, and then that of the prompt.
_CONTEXT_AND_PROMPT = (
    r"must be <= (\d+)\. Given: (\d+) `inputs` tokens",  # TGI
    r"context length is (\d+) tokens.*?(\d+) tokens from the input",  # SGLang
    r"context length is (\d+) tokens and your request has (\d+) input tokens",  # Older vLLM
)
_LIMIT_ABOVE_CONTEXT = r"cannot be greater than max_model_len|is too large: \d+\.This model supports at most"
#: Where the protocols and dialects take the effort for reasoning. Anthropic also has `output_config.effort`.
REASONING_FIELDS = ("reasoning_effort", "reasoning", "thinking", "think")
# Anthropic takes no budget below the first of these.
_THINKING_BUDGETS = {"low": 1024, "medium": 4096, "high": 8192}


@dataclass(frozen=True)
class Amendment:
    """One way to correct a request."""

    amend: Callable[[Rejection, Fields], Fields | None]
    #: The statuses of the rejections that it is tried for.
    statuses: Container[int] = (400, 422)
    #: The server would reject later requests in the same way, so they are corrected before they are sent.
    lasting: bool = True
    #: What the caller loses by it, to follow the server's name in a warning.
    warning: str | None = None


def _drop_named_logprobs(rejection: Rejection, body: Fields) -> Fields | None:
    return _without_logprobs(body) if rejection.complaint.search(_LOGPROBS) else None


def _drop_suspected_logprobs(rejection: Rejection, body: Fields) -> Fields | None:
    """A rejection that names no cause may be about logprobs, and they are less to lose than the constraint."""
    vague_refusal = rejection.cause is UNEXPLAINED or rejection.status == 404
    if type(rejection.error) is ServerError or (isinstance(rejection.error, ConstraintRefused) and vague_refusal):
        return _without_logprobs(body)
    return None


def _without_logprobs(body: Fields) -> Fields:
    return _not_including(INCLUDE_LOGPROBS, without(body, "logprobs", "top_logprobs"))


def _not_including(entry: str, body: Fields) -> Fields:
    if entry not in (body.get("include") or ()):
        return body
    others = [other for other in body["include"] if other != entry]
    return {**body, "include": others} if others else without(body, "include")


def _drop_encrypted_reasoning(rejection: Rejection, body: Fields) -> Fields | None:
    """A model that does not reason refuses to be asked for its reasoning."""
    return _not_including(INCLUDE_REASONING, body) if rejection.complaint.search("encrypted.content") else None


def _drop_stream_options(rejection: Rejection, body: Fields) -> Fields | None:
    return without(body, "stream_options") if rejection.complaint.search("stream_options") else None


def _stop_streaming(rejection: Rejection, body: Fields) -> Fields | None:
    """OpenAI streams some models only to verified organisations, and some servers do not stream beside tools."""
    if body.get("stream") and rejection.complaint.search(r"(?<!mid-)\bstream(ing)?\b"):
        return {**without(body, "stream_options"), "stream": False}
    return None


def _refuses_field(rejection: Rejection, body: Fields, name: str) -> bool:
    return name in body and _calls_unsupported(rejection, rf"\b{name}\b")


def _calls_unsupported(rejection: Rejection, subject: str) -> bool:
    # A refused schema is quoted in the complaint, and may have a property of the same name.
    if isinstance(rejection.error, ConstraintRefused) and rejection.error.explained:
        return False
    return bool(rejection.complaint.search(subject) and rejection.complaint.search(_UNSUPPORTED))


def _drop_field(name: str, rejection: Rejection, body: Fields) -> Fields | None:
    return without(body, name) if _refuses_field(rejection, body, name) else None


def _rename_field(old: str, new: str, sign: str, rejection: Rejection, body: Fields) -> Fields | None:
    """Respell a refused field, if the complaint has the sign of a server that knows the other spelling."""
    if _refuses_field(rejection, body, old) and rejection.complaint.search(sign):
        return {**without(body, old), new: body[old]}
    return None


def _respell_reasoning(rejection: Rejection, body: Fields) -> Fields | None:
    """Ask for the nearest thing that a model offers, where it has no such level."""
    if not _calls_unsupported(rejection, "effort|think"):
        return None
    refuses_none = rejection.complaint.search("'none'")  # Some models always reason, and the least is "low".
    match body:
        case {"reasoning_effort": "none"} if refuses_none:
            return {**body, "reasoning_effort": "low"}
        case {"reasoning": {"effort": "none"} as reasoning} if refuses_none:
            return {**body, "reasoning": {**reasoning, "effort": "low"}}
        case {"think": str()} if rejection.complaint.search("think value"):  # Ollama, for a model with only a switch
            return {**body, "think": True}
        case {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}, "max_tokens": limit}:
            # Anthropic's older models take a budget, which has to leave room for the answer.
            budget = min(_THINKING_BUDGETS.get(effort, 0), limit // 2)
            if budget >= _THINKING_BUDGETS["low"]:
                return {**_without_reasoning(body), "thinking": {"type": "enabled", "budget_tokens": budget}}
    return None


def _drop_reasoning(rejection: Rejection, body: Fields) -> Fields | None:
    return _without_reasoning(body) if _calls_unsupported(rejection, "reasoning|effort|think") else None


def _without_reasoning(body: Fields) -> Fields:
    amended = without(body, *REASONING_FIELDS, "output_config")
    if output_config := without(body.get("output_config") or {}, "effort"):
        amended["output_config"] = output_config
    return amended


def _drop_excessive_limit(rejection: Rejection, body: Fields) -> Fields | None:
    """Without a limit these servers stop when the context is full, which is before they would reach this one."""
    return without(body, "max_tokens") if rejection.complaint.search(_LIMIT_ABOVE_CONTEXT) else None


def _fit_limit_to_context(rejection: Rejection, body: Fields) -> Fields | None:
    """Some servers refuse a limit that the context has no room for, where others stop when it is full."""
    for pattern in _CONTEXT_AND_PROMPT:
        if sizes := rejection.complaint.search(pattern):
            room = int(sizes[1]) - int(sizes[2])
            if 0 < room < body.get("max_tokens", 0):
                return {**body, "max_tokens": room}
    return None


def _fold_system_message(rejection: Rejection, body: Fields) -> Fields | None:
    """For a chat template without a system role, put the system message at the start of the first user message."""
    if not rejection.complaint.search(_NO_SYSTEM_ROLE):
        return None
    match body.get("messages"):
        case [{"role": role} as system, {"role": "user"} as user, *rest] if role in SYSTEM_ROLES:
            content: object
            if isinstance(user.get("content"), str):
                content = f"{text_of(system)}\n\n{user['content']}"
            else:
                content = [*parts_of(system), *parts_of(user)]
            return {**body, "messages": [{**user, "content": content}, *rest]}
    return None


def _dropping(name: str) -> Amendment:
    return Amendment(partial(_drop_field, name), warning=f"does not take {name}, so it is left out")


_NO_LOGPROBS = "refused to give logprobs, so values have no probability"

AMENDMENTS = (
    # OpenAI answers 403 for models whose logprobs it withholds, and llama-server answers 500.
    Amendment(_drop_named_logprobs, statuses=(400, 403, 404, 422, 500, 501), warning=_NO_LOGPROBS),
    Amendment(_drop_encrypted_reasoning),
    Amendment(_drop_stream_options),
    Amendment(_stop_streaming, lasting=False),
    Amendment(partial(_rename_field, "max_tokens", "max_completion_tokens", "max_completion_tokens")),
    Amendment(partial(_rename_field, "max_completion_tokens", "max_tokens", _UNSUPPORTED)),
    Amendment(partial(_rename_field, "seed", "random_seed", "extra_forbidden")),  # Mistral, behind a gateway
    # Where a model takes either of these two but not both, the temperature is the one to keep.
    _dropping("top_p"),
    _dropping("temperature"),
    _dropping("seed"),
    _dropping("random_seed"),
    Amendment(_respell_reasoning),
    Amendment(_drop_reasoning, warning="does not take this setting for reasoning, so it is left out"),
    Amendment(_fit_limit_to_context, lasting=False),
    Amendment(_drop_excessive_limit, lasting=False),
    Amendment(_fold_system_message, statuses=(400, 422, 500)),
    Amendment(_drop_suspected_logprobs, statuses=(400, 404, 422), warning=_NO_LOGPROBS),
)
