"""The errors for a value that the model meant and the grammar cannot take. A retry shows their messages to it."""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic_core import from_json

from jsonrail._outputs._walker import nodes_at
from jsonrail._types._errors import InvalidOutput
from jsonrail._types._outputs import Tagged
from jsonrail.backends._base import Constraint, JsonSchema
from jsonrail.backends._local.decoding._grammar import GrammarState, OpenValue
from jsonrail_schema._for_sdk import Validator, abbreviate, child_pointer, format_hint, normalise, type_of

_HINT = (
    "The grammar would have turned this into another value. Loosen the field, or say in its description what to write."
)
_MAX_LISTED = 4

_Path = list[str | int]


class _Location(NamedTuple):
    """Where a value stands in a JSON document of the reply."""

    schema: Any
    path: _Path
    #: This is `None` in a tagged reply, which may hold several documents.
    pointer: str | None


def ambiguous(grammar: GrammarState, opened: OpenValue, written: str, readings: list[str]) -> InvalidOutput:
    """The error for a value with several readings."""
    message = f"{abbreviate(written)} could mean {' or '.join(readings[:_MAX_LISTED])}. Write the one that is meant."
    hint = "Say in the prompt or in the field's description how the text writes its dates, times or numbers."
    pointer = _locate(grammar.constraint, bytes(grammar.text[: opened.start])).pointer
    return InvalidOutput(message, pointer=pointer, keyword="format", hint=hint)


def not_allowed(grammar: GrammarState, opened: OpenValue, value: str | Decimal) -> InvalidOutput:
    """The error for a value that has no reading which the grammar accepts. It names the rule, if it can find it."""
    schema, path, pointer = _locate(grammar.constraint, bytes(grammar.text[: opened.start]))
    root = normalise(schema)
    validator = Validator(root)
    # The branches for the value's own type explain it best.
    for node in sorted(nodes_at(root, path), key=lambda node: type_of(value) not in (node.types or ())):
        violation = validator.first_error(value, node)
        if violation:
            template = format_hint("pattern", node.pattern) or format_hint("format", node.format)
            message = f"{abbreviate(value)} is not in the right format. {template}" if template else violation.message
            return InvalidOutput(message, pointer=pointer, keyword=violation.keyword, hint=_HINT)
    return InvalidOutput(f"{abbreviate(value)} is not allowed here.", pointer=pointer, hint=_HINT)


def wrong_length(grammar: GrammarState, accepted: bytes, *, wants_more: bool) -> InvalidOutput:
    """The error for a list that the model wants to go on with, or to end, after the text `accepted`."""
    text = bytes(grammar.text) + accepted
    _, path, pointer = _locate(grammar.constraint, text if text.rstrip().endswith(b"[") else text + b",")
    count = path[-1] if path else "these"
    return InvalidOutput(
        f"The list must have {'at most' if wants_more else 'more than'} {count} item{'' if count == 1 else 's'}.",
        pointer=pointer and pointer.rpartition("/")[0],
        keyword="maxItems" if wants_more else "minItems",
        hint=_HINT,
    )


def no_such_tool(start: bytes) -> InvalidOutput:
    """The error for a name that the grammar would turn into the name of another tool."""
    return InvalidOutput(
        f"There is no tool whose name goes {start.decode(errors='replace')!r}. Use a listed name, or call no tool.",
        keyword="tool",
        hint="Allow another attempt, or say in the tools' descriptions what they cannot do.",
    )


def _locate(constraint: Constraint | None, before: bytes) -> _Location:
    """Find the schema and path of the value that follows the text `before`. If that fails, its schema is `True`."""
    # The parser refuses a document that is nested very deeply.
    with suppress(ValueError):
        if isinstance(constraint, JsonSchema):
            path = _path_at_end(before)
            return _Location(constraint.schema, path, child_pointer("", *path))
        if isinstance(constraint, Tagged):
            tag = max(constraint.tags, key=lambda tag: before.rfind(tag.begin.encode()))
            _, _, document = before.rpartition(tag.begin.encode())
            return _Location(tag.schema, _path_at_end(document), pointer=None)
    return _Location(schema=True, path=[], pointer=None)


def _path_at_end(document: bytes) -> _Path:
    """The keys and indexes that lead to the next value of an unfinished document."""
    member: Any = from_json(document + b"null", allow_partial=True)
    path: _Path = []
    while isinstance(member, dict | list) and member:
        last: Any = next(reversed(member)) if isinstance(member, dict) else len(member) - 1
        path.append(last)
        member = member[last]
    return path
