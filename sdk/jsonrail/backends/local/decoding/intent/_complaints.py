"""The errors for a value that the model meant and the grammar cannot take. A retry shows their messages to it."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from pydantic_core import from_json

from jsonrail._types._errors import InvalidOutput
from jsonrail.backends._base import Constraint, JsonSchema
from jsonrail_schema._for_sdk import Node, Validator, abbreviate, child_pointer, normalise, type_of
from jsonrail_schema.rewrite._formats import format_hint

_HINT = (
    "The grammar would have turned this into another value. Loosen the field, or say in its description what to write."
)
_MAX_LISTED = 4

_Path = list[str | int]


def ambiguous(constraint: Constraint | None, before: bytes, written: str, readings: list[str]) -> InvalidOutput:
    """The error for a value with several readings. `before` is the reply's text up to the value."""
    message = f"{abbreviate(written)} could mean {' or '.join(readings[:_MAX_LISTED])}. Write the one that is meant."
    hint = "Say in the prompt or in the field's description how the text writes its dates, times or numbers."
    return InvalidOutput(message, pointer=_pointer(_path(constraint, before)), keyword="format", hint=hint)


def not_allowed(constraint: Constraint | None, before: bytes, value: str | Decimal) -> InvalidOutput:
    """The error for a value that has no reading which the grammar accepts. It names the rule, if it can find it."""
    path = _path(constraint, before)
    if isinstance(constraint, JsonSchema) and path is not None:
        root = normalise(constraint.schema)
        validator = Validator(root)
        for node in _nodes_at(root, path, type_of(value)):
            violation = validator.first_error(value, node)
            if violation:
                template = format_hint("pattern", node.pattern) or format_hint("format", node.format)
                message = (
                    f"{abbreviate(value)} is not in the right format. {template}" if template else violation.message
                )
                return InvalidOutput(message, pointer=_pointer(path), keyword=violation.keyword, hint=_HINT)
    return InvalidOutput(f"{abbreviate(value)} is not allowed here.", pointer=_pointer(path), hint=_HINT)


def _path(constraint: Constraint | None, before: bytes) -> _Path | None:
    """The keys and indexes that lead to the value after `before`. They are unknown in a reply that is not one JSON."""
    if not isinstance(constraint, JsonSchema):
        return None
    try:
        member: Any = from_json(before + b"null", allow_partial=True)
    except ValueError:  # The document is nested too deeply for this parser.
        return None
    path: _Path = []
    while isinstance(member, dict | list) and member:
        path.append(next(reversed(member)) if isinstance(member, dict) else len(member) - 1)
        member = member[path[-1]]
    return path


def _pointer(path: _Path | None) -> str | None:
    return None if path is None else child_pointer("", *path)


def _nodes_at(root: Node, path: _Path, json_type: str) -> list[Node]:
    """The subschemas, in any branch of a union, that may apply to a value at `path`. Those for its type come first."""
    nodes = _with_branches([root])
    for step in path:
        if isinstance(step, str):
            nodes = _with_branches(inner for node in nodes for inner in node.for_key(step))
        else:
            nodes = _with_branches(filter(None, (node.for_index(step) for node in nodes)))
    return sorted(nodes, key=lambda node: json_type not in (node.types or ()))


def _with_branches(nodes: Iterable[Node]) -> list[Node]:
    found = list(nodes)
    for node in found:
        found += [inner for inner in node.in_place() if inner not in found]
    return found
