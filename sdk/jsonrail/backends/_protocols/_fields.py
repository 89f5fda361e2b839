"""What the protocols share in writing JSON objects, and in reading token counts and probabilities from them."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from jsonrail.backends._base import TokenLogprob
from jsonrail_schema._for_sdk import member_at

#: A JSON object: a request's body, a frame, or a part of either.
Fields = dict[str, Any]

# Each of these holds one constraint or one setting, and a mixture of two would be neither.
_NEVER_MERGED = ("response_format", "format", "guided_json", "thinking")


class Route(NamedTuple):
    """A request as it goes out."""

    #: It may end in a query.
    path: str
    body: Fields


def merged(fields: Mapping[str, Any], extra: Mapping[str, Any]) -> Fields:
    """Merge one level deep, so that Ollama's `options` and the like are added to and not replaced."""
    both = dict(fields)
    for name, value in extra.items():
        if isinstance(value, Mapping) and isinstance(both.get(name), Mapping) and name not in _NEVER_MERGED:
            both[name] = {**both[name], **value}
        else:
            both[name] = value
    return both


def without_empty(**fields: Any) -> Fields:
    return {name: value for name, value in fields.items() if value}


def without_none(**fields: Any) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def without(fields: Mapping[str, Any], *names: str) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}


def token_count(usage: Mapping[str, Any], *paths: str) -> int:
    """The count at the first of these dotted paths that has one, or else 0."""
    for path in paths:
        value = member_at(usage, path.split("."))
        if value and isinstance(value, int):
            return value
    return 0


def dollars_charged(usage: Mapping[str, Any]) -> Decimal | None:
    """What the provider says that a request has cost."""
    match usage:
        case {"cost": fee, "is_byok": True, "cost_details": {"upstream_inference_cost": upstream}}:
            amounts = [fee, upstream]  # OpenRouter, with the caller's own key for the upstream
        case {"cost": {"total_cost": cost}} | {"cost": cost}:  # Perplexity and OpenRouter
            amounts = [cost]
        case {"cost_in_usd_ticks": int(ticks)}:  # xAI
            amounts = [ticks / 10**10]
        case _:
            return None
    if all(type(amount) in (int, float) and 0 <= amount < math.inf for amount in amounts):
        return sum((Decimal(str(amount)) for amount in amounts), Decimal(0))
    return None


def read_logprobs(logprobs: Any) -> list[TokenLogprob]:
    """The tokens in the `logprobs` field of a frame.

    Probabilities are an extra, so they never fail a reply: a token that cannot be read is left out. The tokens then no
    longer add up to the text, which whoever aligns the two has to allow for in any case.
    """
    tokens = []
    for entry in _entries(logprobs):
        if isinstance(entry, dict) and _is_number(entry.get("logprob")):
            tokens.append(TokenLogprob(_spelling(entry), float(entry["logprob"])))
    return tokens


def _entries(logprobs: Any) -> list[Any]:
    match logprobs:
        case list():  # The Responses API and Ollama
            return logprobs
        case {"content": list(entries)}:  # Chat completions
            return entries
        case {"tokens": list(tokens), "token_logprobs": list(numbers)} if len(tokens) == len(numbers):  # Together
            return [{"token": token, "logprob": number} for token, number in zip(tokens, numbers, strict=True)]
    return []


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and -math.inf <= value < 1


def _spelling(entry: dict[str, Any]) -> str | bytes:
    """The bytes if there are any, since the text of a token that holds part of a character is not exact."""
    with suppress(TypeError, ValueError):
        match entry.get("bytes"):
            case [_, *_] as numbers:
                return bytes(numbers)
            case str(encoded) if encoded:  # How a server written in Go encodes bytes.
                return base64.b64decode(encoded, validate=True)
    token = entry.get("token")
    return token if isinstance(token, str) else ""
