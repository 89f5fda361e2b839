"""What can be wrong with a reply, and the errors that say so."""

from __future__ import annotations

from typing import Any, NamedTuple

from jsonrail._types._errors import InvalidOutput, Runaway, RunawayKind, Truncated
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import describe_rule

_LIMIT_WORDS = {
    "whitespace": "The reply has more than {:,} whitespace characters in a row.",
    "digits": "A number repeats its digits for more than {:,} characters.",
    "number_length": "A number is longer than {:,} characters.",
    "repetition": "The reply has repeated itself for more than {:,} characters.",
    "depth": "The value is nested more than {:,} levels deep.",
    "size": "The reply is longer than {:,} characters.",
}


class Fault(NamedTuple):
    """Why a shape does not fit. `limit` is the keyword's value. `message` replaces the usual words."""

    keyword: str
    limit: Any = None
    message: str | None = None
    #: Below the value's own pointer.
    pointer: str = ""


def explain(faults: list[Fault], subject: str) -> Fault:
    """One fault, in words, for all the shapes that a value failed at once."""
    fault = faults[0]
    if not fault.message:
        limit = fault.limit
        alike = [other.limit for other in faults if other.keyword == fault.keyword]
        if fault.keyword == "enum":
            limit = {key: value for values in alike for key, value in values.items()}
        elif fault.keyword == "type":
            limit = frozenset().union(*alike)
        return fault._replace(message=f"{subject} {describe_rule(fault.keyword, limit)}.")
    return fault


def invalid(message: str, keyword: str, pointer: str | None = None, offset: int | None = None) -> InvalidOutput:
    hints = {
        "syntax": "The reply must be well-formed JSON.",
        "json": "The reply must hold a JSON document.",
        "ambiguous": "The reply must be one JSON document, with quotes and backslashes escaped inside strings.",
        "duplicate": "Each key must appear once.",
    }
    hint = hints.get(keyword, "Ask again, or loosen the schema if this should be allowed.")
    return InvalidOutput(message, keyword=keyword, pointer=pointer, offset=offset, hint=hint)


def from_check(error: JsonrailError, offset: int) -> InvalidOutput:
    """A decoder has met text that is not in its wire shape, or a pattern has run out of time."""
    from jsonrail_schema._for_sdk import WireError

    keyword = "type" if isinstance(error, WireError) else "pattern"
    return InvalidOutput(error.message, hint=error.hint, keyword=keyword, offset=offset)


def runaway(kind: RunawayKind, limit: int, offset: int | None, name: str | None = None) -> Runaway:
    """`name` is the field of `Limits` that was passed, where it differs from the kind."""
    name = name or kind
    hint = f"If such a reply is expected, raise Limits({name}=...)."
    return Runaway(_LIMIT_WORDS[name].format(limit), kind=kind, offset=offset, hint=hint)


def truncated(where: str, offset: int, pointer: str | None = None) -> Truncated:
    hint = "If the model ran out of tokens, raise max_tokens or ask for less."
    return Truncated(f"The reply ends {where}.", offset=offset, pointer=pointer, hint=hint)
