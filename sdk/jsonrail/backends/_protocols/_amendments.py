"""The amendments that can be made to a request which a server has rejected.

Each is a function from the rejection and the body to a better body, or to `None` if it has nothing to offer. They are
tried in the order of `AMENDMENTS`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any

from jsonrail._types._errors import ConstraintRefused, PromptTooLong, ServerError
from jsonrail._types._prompts import SYSTEM_ROLES
from jsonrail.backends._protocols._causes import UNEXPLAINED
from jsonrail.backends._protocols._chat_state import with_stand_ins
from jsonrail.backends._protocols._failures import Rejection
from jsonrail.backends._protocols._fields import Fields, without
from jsonrail.backends._protocols._messages import parts_of, text_of
from jsonrail.backends._protocols._providers import BLANK_REASONING, SKIPPED_SIGNATURE
from jsonrail.backends._protocols._responses import INCLUDE_LOGPROBS, INCLUDE_REASONING

# The words for a field that a model does not take at all. A value that is out of range is the caller's to correct.
_UNSUPPORTED = (
    r"unsupported|(not|n't|no longer) (\w+ )?(support|accept)|unknown|unrecogni[sz]ed|unexpected|deprecated"
    r"|extra_forbidden|not (permitted|allowed|available|enabled|compatible)|incompatible"
    r"|cannot (both|be (used|set|specified|combined))|may only be set|only (the default|\S+ is allowed)"
)
_LOGPROBS = r"log[ _]?prob"
_NO_SYSTEM_ROLE = (
    r"system (role|messages?|prompts?) (is |are )?not (supported|allowed)|does not support '(system|developer)'"
    r"|developer instruction is not enabled|roles must alternate user/assistant|n't support system messages"
)
_FORCED_CALL = r'(?<!"auto" )(?<!auto-)tool.?choice|forced? (tool|function)'
_STALE_STATE = r"invalid `?signature|bound to a different|blocks .* cannot be modified|invalid_encrypted_content"
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_LIMIT = r"max(imum)?[_ ]?(\w+[_ ]?)?tokens"
_TOO_LARGE = r"too (large|big|high|many)|exceed|(greater|larger|less|more) than|at most|above|range|[<>]=? ?\d"
_TOO_SMALL = r"too (small|low)|below|minimum|(must|should) be (>|greater|larger|more)"
_REASONING = r"reasoning|effort|think"
_LACKS_LEVEL = (
    rf"{_UNSUPPORTED}|one of|should be|(valid|allowed) (value|option|level)|invalid (reasoning|thinking)"
    r"|mandatory|cannot be (disabled|turned off)|only works in|instead of"
)
_ALWAYS_REASONS = r"\bnone\b|mandatory|disabled|turned off|only works in"
_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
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
    """The clouds spell `top_p` as `topP`."""
    return name in body and _calls_unsupported(rejection, rf"\b{name.replace('_', '_?')}\b")


def _calls_unsupported(rejection: Rejection, subject: str, words: str = _UNSUPPORTED) -> bool:
    named = rejection.complaint.search(subject)
    # A refused schema is quoted in the complaint, and may have a property of the same name. What is named first is
    # what is refused, as in "temperature is not supported with tools".
    if named and isinstance(rejection.error, ConstraintRefused) and rejection.cause.says:
        constraint = rejection.complaint.search(rejection.cause.says)
        if constraint and constraint.start() < named.start():
            return False
    return bool(named and rejection.complaint.search(words))


def _drop_field(name: str, rejection: Rejection, body: Fields) -> Fields | None:
    return without(body, name) if _refuses_field(rejection, body, name) else None


def _drop_unroutable(name: str, rejection: Rejection, body: Fields) -> Fields | None:
    """OpenRouter does not say which field no upstream takes, and any of them is less to lose than the constraint."""
    is_strict = (body.get("provider") or {}).get("require_parameters")
    return without(body, name) if is_strict and rejection.complaint.search("requested parameters") else None


def _stop_forcing_a_call(rejection: Rejection, body: Fields) -> Fields | None:
    """The tools stay strict, and a reply that calls none of them is asked for again."""
    is_forced = body.get("tool_choice") in ("required", {"type": "any"})
    return without(body, "tool_choice") if is_forced and rejection.complaint.search(_FORCED_CALL) else None


def _set_top_p_to_one(rejection: Rejection, body: Fields) -> Fields | None:
    """Mistral's reasoning models demand this at a temperature of 0, where `top_p` makes no difference."""
    is_greedy = body.get("temperature") == 0
    return {**body, "top_p": 1} if is_greedy and rejection.complaint.search("top_p must be 1") else None


def _drop_stale_state(rejection: Rejection, body: Fields) -> Fields | None:
    """Claude signs its thinking together with all that came before, which a retry or another output changes."""
    if not rejection.complaint.search(_STALE_STATE):
        return None
    name = "input" if "input" in body else "messages"
    return {**body, name: _without_state(body[name])} if isinstance(body.get(name), list) else None


def _without_state(items: list[Any]) -> list[Any]:
    """State is a block of a message's content, or an item beside the messages. No message may be left empty."""
    kept = []
    for item in items:
        match item:
            case {"type": "thinking" | "redacted_thinking" | "reasoning"}:
                pass
            case {"role": "assistant", "content": list(blocks)}:
                if blocks := _without_state(blocks):
                    kept.append({**item, "content": blocks})
            case _:
                kept.append(item)
    return kept


def _add_stand_ins(sign: str, stand_in: Fields, rejection: Rejection, body: Fields) -> Fields | None:
    """The dialects of DeepSeek and Gemini do this in advance, but a gateway can hide who is behind it."""
    if "messages" in body and rejection.complaint.search(sign):
        return {**body, "messages": with_stand_ins(body["messages"], stand_in)}
    return None


def _stop_thinking_in_this_turn(rejection: Rejection, body: Fields) -> Fields | None:
    """Anthropic's older models cannot begin to think in the middle of a tool loop."""
    return _without_reasoning(body) if rejection.complaint.search("expected `thinking`") else None


def _rename_field(old: str, new: str, sign: str, rejection: Rejection, body: Fields) -> Fields | None:
    """Respell a refused field, if the complaint has the sign of a server that knows the other spelling."""
    if _refuses_field(rejection, body, old) and rejection.complaint.search(sign):
        return {**without(body, old), new: body[old]}
    return None


def _respell_reasoning(rejection: Rejection, body: Fields) -> Fields | None:
    """Ask for the nearest thing that a model offers, where it has no such level."""
    if not _refuses_reasoning(rejection):
        return None
    says = rejection.complaint.search
    match body:
        case {"reasoning_effort": effort} if nearest := _nearest_level(effort, rejection):
            return {**body, "reasoning_effort": nearest}
        case {"reasoning": {"effort": effort} as reasoning} if nearest := _nearest_level(effort, rejection):
            return {**body, "reasoning": {**reasoning, "effort": nearest}}
        case {"output_config": {"effort": effort} as config} if nearest := _nearest_level(effort, rejection):
            return {**body, "output_config": {**config, "effort": nearest}}
        case {"think": str()} if says("think value"):  # Ollama, for a model with only a switch
            return {**body, "think": True}
        case {"thinking": {"type": "disabled"}} if says("between_tools"):
            return {**body, "thinking": {"type": "between_tools"}}
        case {"thinking": {"type": "disabled"}} if says("adaptive|output_config"):
            config = {**body.get("output_config", {}), "effort": "low"}
            return {**body, "thinking": {"type": "adaptive"}, "output_config": config}
        case {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}, "max_tokens": limit}:
            # Anthropic's older models take a budget, which has to leave room for the answer.
            budget = min(_THINKING_BUDGETS.get(effort, 0), limit // 2)
            if budget >= _THINKING_BUDGETS["low"]:
                return {**_without_reasoning(body), "thinking": {"type": "enabled", "budget_tokens": budget}}
    return None


def _level_as_budget(rejection: Rejection, body: Fields) -> Fields | None:
    """Gemini's older models take only a budget. Its compatible endpoint converts a level by itself."""
    budget = _THINKING_BUDGETS.get(body.get("reasoning_effort", ""))
    if budget and rejection.complaint.search("thinking.level is not supported"):
        return {**without(body, "reasoning_effort"), "thinking": {"type": "enabled", "budget_tokens": budget}}
    return None


def _refuses_reasoning(rejection: Rejection) -> bool:
    return _calls_unsupported(rejection, _REASONING, _LACKS_LEVEL)


def _nearest_level(refused: str, rejection: Rejection) -> str | None:
    """The nearest of the levels that the complaint lists, and of two the higher. Some reasoning never becomes none."""
    offered = [level for level in _LEVELS[1:] if level != refused and rejection.complaint.search(rf"\b{level}\b")]
    if offered and refused in _LEVELS:
        return min(reversed(offered), key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(refused)))
    return "low" if refused == "none" and rejection.complaint.search(_ALWAYS_REASONS) else None


def _drop_reasoning(rejection: Rejection, body: Fields) -> Fields | None:
    return _without_reasoning(body) if _refuses_reasoning(rejection) else None


def _without_reasoning(body: Fields) -> Fields:
    amended = without(body, *REASONING_FIELDS, "output_config")
    if output_config := without(body.get("output_config") or {}, "effort"):
        amended["output_config"] = output_config
    return amended


def _lower_limit(lower: Callable[[int, set[int]], int | None], rejection: Rejection, body: Fields) -> Fields | None:
    """Some servers refuse a limit that the context has no room for, where others stop when it is full.

    Each has its own words for that, so `lower` goes by the limit and the numbers in the complaint alone.
    """
    name = _refused_limit(rejection, body)
    # A count of "at least" so many tokens is only where the server stopped counting.
    if name is None or rejection.complaint.search("at least"):
        return None
    limit = lower(body[name], _numbers_in(rejection))
    return {**body, name: limit} if limit and 0 < limit < body[name] else None


def _refused_limit(rejection: Rejection, body: Fields) -> str | None:
    """The field with the limit on the reply, if a lower one could satisfy the server."""
    says = rejection.complaint.search
    if isinstance(rejection.error, PromptTooLong):
        blames_the_reply = says(rf"{_LIMIT}|completion|(?<!any )output|generat|total")
        is_refused = blames_the_reply or not says(r"input|prompt|messages|request \(|entity|payload")
    else:
        is_refused = _calls_unsupported(rejection, rf"{_LIMIT}|\bcontext\b", _TOO_LARGE) and not says(_TOO_SMALL)
    return next((name for name in _LIMIT_FIELDS if is_refused and isinstance(body.get(name), int)), None)


def _numbers_in(rejection: Rejection) -> set[int]:
    """A gateway may repeat the status in its message, and that is no size."""
    written = re.findall(r"(?<![\w.-])\d{1,9}(?:,\d{3}){0,2}(?![\w-])", rejection.complaint.message)
    return {int(number.replace(",", "")) for number in written} - {rejection.status}


def _room_in_context(limit: int, numbers: set[int]) -> int | None:
    """The numbers are the sizes of the context and the prompt, or else the context and the total, and perhaps more."""
    others = sorted(numbers - {limit})
    if len(others) < 2:
        return None
    *smaller, largest = others
    prompt = largest - limit
    largest_is_total = prompt in numbers or len(others) > 2 or limit not in numbers
    if prompt > 0 and largest_is_total:
        # If no number is left for the context, it is the same as the limit.
        return max(set(smaller) - {prompt}, default=limit) - prompt
    return largest - smaller[0] if len(others) == 2 else None


def _stated_maximum(limit: int, numbers: set[int]) -> int | None:
    return min(numbers - {limit}) if len(numbers - {limit}) == 1 else None


def _drop_excessive_limit(rejection: Rejection, body: Fields) -> Fields | None:
    """Without a limit a server stops at its own, or when the context is full. Either comes before this one."""
    name = _refused_limit(rejection, body)
    if name is None:
        return None
    room = None if rejection.complaint.search("at least") else _room_in_context(body[name], _numbers_in(rejection))
    return without(body, name) if room is None or room > 0 else None


def _fold_system_message(rejection: Rejection, body: Fields) -> Fields | None:
    """For a chat template without a system role, put the system message at the start of the first user message."""
    if not rejection.complaint.search(_NO_SYSTEM_ROLE):
        return None
    match body.get("messages"):
        case [{"role": "user", "content": list(blocks)} as user, *rest] if isinstance(body.get("system"), list):
            return {**without(body, "system"), "messages": [{**user, "content": [*body["system"], *blocks]}, *rest]}
        case [{"role": role} as system, {"role": "user"} as user, *rest] if role in SYSTEM_ROLES:
            content: object
            if isinstance(user.get("content"), str):
                content = f"{text_of(system)}\n\n{user['content']}"
            else:
                content = [*parts_of(system), *parts_of(user)]
            return {**body, "messages": [{**user, "content": content}, *rest]}
    return None


def _dropping(
    name: str,
    drop: Callable[[str, Rejection, Fields], Fields | None] = _drop_field,
    statuses: Container[int] = (400, 422),
) -> Amendment:
    return Amendment(partial(drop, name), statuses, warning=f"does not take {name}, so it is left out")


# Where a model takes `top_p` or `temperature` but not both, the temperature is the one to keep.
_OPTIONAL_FIELDS = (
    *("top_p", "temperature", "seed", "random_seed", "max_output_tokens"),
    *("chat_template_kwargs", "skip_special_tokens", "include", "store"),
)
_NO_LOGPROBS = "refused to give logprobs, so values have no probability"

AMENDMENTS = (
    # The conversation
    Amendment(_drop_stale_state, lasting=False),
    Amendment(_stop_thinking_in_this_turn, lasting=False),
    Amendment(partial(_add_stand_ins, "reasoning_content.* (passed back|missing)", BLANK_REASONING)),
    Amendment(partial(_add_stand_ins, "missing.* thought.signature", SKIPPED_SIGNATURE)),
    Amendment(_fold_system_message, statuses=(400, 422, 500)),
    # Fields that the complaint names. OpenAI answers 403 where it withholds logprobs, and llama-server answers 500.
    Amendment(_drop_named_logprobs, statuses=(400, 403, 404, 422, 500, 501), warning=_NO_LOGPROBS),
    Amendment(_stop_forcing_a_call, statuses=(400, 404, 422)),
    Amendment(_drop_encrypted_reasoning),
    Amendment(_drop_stream_options),
    Amendment(_stop_streaming, lasting=False),
    Amendment(partial(_rename_field, "max_tokens", "max_completion_tokens", "max_completion_tokens")),
    Amendment(partial(_rename_field, "max_completion_tokens", "max_tokens", _UNSUPPORTED)),
    Amendment(partial(_rename_field, "seed", "random_seed", "extra_forbidden")),  # Mistral, behind a gateway
    Amendment(_set_top_p_to_one),
    *map(_dropping, _OPTIONAL_FIELDS),
    Amendment(_level_as_budget),
    Amendment(_respell_reasoning),
    Amendment(_drop_reasoning, warning="does not take this setting for reasoning, so it is left out"),
    # The limit. Groq answers 413 if it takes a request above a minute's allowance.
    Amendment(partial(_lower_limit, _room_in_context), statuses=(400, 413, 422), lasting=False),
    Amendment(_drop_excessive_limit, lasting=False),
    Amendment(partial(_lower_limit, _stated_maximum), lasting=False),
    # Guesses, from the least to lose to the most
    Amendment(_drop_suspected_logprobs, statuses=(400, 404, 422), warning=_NO_LOGPROBS),
    *(_dropping(name, _drop_unroutable, (404,)) for name in ("seed", "top_p", "temperature", "reasoning")),
)
