"""The errors that say what is wrong with a reply, each with its hint."""

from __future__ import annotations

from jsonrail._types._errors import InvalidOutput, Misquoted, Runaway, RunawayKind, Truncated
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import WireError

#: The hint of an `InvalidOutput`, by its keyword.
_HINTS = {
    "syntax": "The reply must be well-formed JSON.",
    "json": "The reply must hold a JSON document.",
    "ambiguous": "The reply must be one JSON document, with quotes and backslashes escaped inside strings.",
    "duplicate": "Each key must appear once.",
}
_SCHEMA_HINT = "Explain this rule in the prompt, use a stronger model, or loosen the schema if this should be allowed."
#: The message of a `Runaway`, by the field of `Limits` that was passed.
_LIMIT_MESSAGES = {
    "whitespace": "The reply has more than {:,} whitespace characters in a row.",
    "digits": "A number repeats its digits for more than {:,} characters.",
    "number_length": "A number is longer than {:,} characters.",
    "repetition": "The reply has repeated itself for more than {:,} characters.",
    "depth": "The value is nested more than {:,} levels deep.",
    "size": "The reply is longer than {:,} characters.",
}


def invalid(message: str, keyword: str, pointer: str | None = None, offset: int | None = None) -> InvalidOutput:
    hint = _HINTS.get(keyword, _SCHEMA_HINT)
    return InvalidOutput(message, keyword=keyword, pointer=pointer, offset=offset, hint=hint)


def misquoted(message: str, pointer: str | None, offset: int | None = None) -> Misquoted:
    hint = "If the text may lack this value, make the field nullable and pass evidence=True."
    return Misquoted(message, keyword="quoted", pointer=pointer, offset=offset, hint=hint)


def from_check(error: JsonrailError, offset: int) -> InvalidOutput:
    """The error for text that is not in a plan's wire shape, or for a pattern that has run out of time."""
    keyword = "type" if isinstance(error, WireError) else "pattern"
    return InvalidOutput(error.message, hint=error.hint, keyword=keyword, offset=offset)


def runaway(kind: RunawayKind, limit: int, offset: int | None, name: str | None = None) -> Runaway:
    """The error for a reply that has passed a limit. `name` is its field of `Limits`, if that differs from `kind`."""
    name = name or kind
    hint = f"If such a reply is expected, raise Limits({name}=...)."
    return Runaway(_LIMIT_MESSAGES[name].format(limit), kind=kind, offset=offset, hint=hint)


def truncated(where: str, offset: int, pointer: str | None = None) -> Truncated:
    """The error for a reply that is cut off. `where` completes the sentence "The reply ends ..."."""
    hint = "If the model ran out of tokens, raise max_tokens or ask for less."
    return Truncated(f"The reply ends {where}.", offset=offset, pointer=pointer, hint=hint)
