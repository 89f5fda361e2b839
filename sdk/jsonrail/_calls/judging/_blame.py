"""Tells whether an invalid reply proves that the server ignored its constraint.

The reply is judged against the constraint that was sent, not against the caller's schema. A server is blamed only for
text that no grammar made from that constraint could produce. A wrong type is such proof. A broken bound or format is
not, since servers differ in which of those they enforce.
"""

from __future__ import annotations

import json

from jsonrail._calls._modes import Mode
from jsonrail._guard._guard import Guard
from jsonrail._guard.replies._reasoning import REASONING_END
from jsonrail._types._errors import ConstraintIgnored, GrammarRestarted, InvalidOutput
from jsonrail.backends._base import JsonObject, JsonSchema, Profile
from jsonrail_schema import JsonrailError

_STRUCTURAL_KEYWORDS = {"type", "required", "additionalProperties"}
_ENUM_KEYWORDS = {"enum", "const"}
_SYNTAX_KEYWORDS = {"syntax", "json"}


def ignored_constraint(mode: Mode, reply: str, *, loose_enum_case: bool) -> bool:
    """Say whether `reply`, which the guard has rejected, could not have been written under the mode's constraint."""
    match mode.constraint:
        case None:
            return False
        case JsonSchema(schema):
            sent = dict(schema)
        case JsonObject():
            sent = {"type": "object"}
        case _:
            # A regex, choice or grammar of the caller's own went out as it is, so the guard's verdict holds for it.
            return mode.name == "full" and mode.plan is None

    # A server may pass reasoning through, ahead of the constrained part.
    if REASONING_END.search(reply):
        return False
    keyword = _broken_keyword(sent, reply)
    if keyword in _SYNTAX_KEYWORDS:
        return not is_start_of_json(reply)
    if keyword in _ENUM_KEYWORDS:
        return not loose_enum_case
    return keyword in _STRUCTURAL_KEYWORDS


def may_have_restarted(mode: Mode, reply: str, profile: Profile) -> bool:
    """Say whether the reply is long enough for the server to have restarted its grammar. A token has a byte or more."""
    tokens = profile.restarts_grammar_after
    return tokens is not None and mode.constraint is not None and len(reply.encode(errors="replace")) > tokens


def restarted(backend: str, profile: Profile) -> GrammarRestarted:
    """The error for a malformed reply of that length. It says nothing about the constraint in shorter replies."""
    return GrammarRestarted(
        f"The reply is malformed, probably because {backend} restarts its grammar after "
        f"{profile.restarts_grammar_after:,} tokens.",
        keyword="grammar_restarted",
        hint="Allow another attempt, in which jsonrail asks without the grammar, or ask for a shorter reply.",
    )


def as_ignored(error: InvalidOutput, backend: str) -> ConstraintIgnored:
    """Restate an error so that it names the backend that ignored its constraint."""
    ignored = ConstraintIgnored(
        error.message,
        pointer=error.pointer,
        keyword=error.keyword,
        offset=error.offset,
        hint=f"{backend} ignored the constraint that it was sent. Check its dialect and version with `jsonrail probe`.",
    )
    ignored.partial = error.partial
    ignored.__cause__ = error
    return ignored


def _broken_keyword(schema: dict[str, object], reply: str) -> str | None:
    try:
        guard = Guard(schema, repair=False)
        guard.feed(reply)
        guard.finish()
    except JsonrailError as error:
        return getattr(error, "keyword", None)
    return None


def is_start_of_json(text: str) -> bool:
    """Judge by JSON's grammar alone, which allows an empty reply, half a surrogate pair and a huge number."""
    try:
        # `int` raises a ValueError for NaN and Infinity, which are not JSON.
        json.loads(text, parse_constant=int)
    except json.JSONDecodeError as error:
        return error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
    except (ValueError, RecursionError):
        return False
    return True
