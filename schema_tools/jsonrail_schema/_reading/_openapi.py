"""What OpenAPI 3.0, and Gemini's dialect of it, say differently from JSON Schema.

`"nullable": true` is read as its writers mean it: the value may be null, whatever the other keywords say. So it also
holds beside `$ref`, `allOf` or an `enum` that does not list null, where the letter of OpenAPI 3.0.3 would ignore it.
"""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from dataclasses import fields
from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._reading._document import Subschema
from jsonrail_schema._reading._keywords import COUNTS, to_keywords
from jsonrail_schema._reading._node import Node
from jsonrail_schema._values._values import child_pointer

#: Google's Python SDK names these keywords as `Node` names its fields.
_SNAKE_CASE = {field: keyword for keyword, field in COUNTS.items()} | {"any_of": "anyOf"}
#: The fields that describe a value without constraining it.
_DESCRIPTIVE_FIELDS = ("pointer", "title", "description", "default", "quoted")


def has_gemini_type(schema: Any) -> bool:
    """Whether a subschema writes its type in capitals."""
    return isinstance(schema, dict) and isinstance(schema.get("type"), str) and schema["type"].isupper()


def refuse_snake_case(subschema: Subschema) -> None:
    """Refuse a Gemini schema that was dumped with Python's names. Its constraints would be silently ignored."""
    schema = subschema.schema
    for name in filter(_SNAKE_CASE.__contains__, schema):
        branches = schema[name] if isinstance(schema[name], list) else []
        if any(map(has_gemini_type, (schema, *branches))):
            raise SchemaError(
                f'"{name}" is not a keyword of JSON Schema.',
                pointer=child_pointer(subschema.pointer, name),
                hint=f'Write "{_SNAKE_CASE[name]}". A Schema of google-genai does so with '
                "model_dump(by_alias=True, exclude_none=True).",
            )


def says_nullable(schema: dict[str, Any]) -> bool:
    """Whether a subschema has `nullable`, or Swagger's `x-nullable`."""
    return schema.get("nullable") is True or schema.get("x-nullable") is True


def allow_null(marked: list[Node], all_nodes: Iterable[Node]) -> None:
    """Change the nodes whose subschemas say `nullable`, and those that mean it through a part, so that null fits."""
    if not marked:
        return
    marked_set = set(marked)
    for node in [node for node in all_nodes if node in marked_set or _is_nullable_through_part(node, marked_set)]:
        _add_null(node)


def _is_nullable_through_part(node: Node, marked: set[Node]) -> bool:
    # `{"allOf": [{"$ref": ...}, {"nullable": true}]}` is how writers get around a `$ref` that hides its neighbours.
    if any(part in marked and not _keywords(part) for part in node.all_of):
        return True
    # Null may fit several branches of a `oneOf`, which would then reject it.
    has_nullable_branch = any(branch in marked or branch.ref in marked for branch in node.one_of)
    return has_nullable_branch and _keywords(node) == {"oneOf"}


def _keywords(node: Node) -> set[str]:
    return {"type"} if node.never else set(to_keywords(node, lambda inner: inner))


def _add_null(node: Node) -> None:
    """Change a node in place, since references to it must see the change."""
    if not _keywords(node):
        return
    if node.types is None or any(node.in_place()):
        _make_union_with_null(node)
        return
    node.types |= {"null"}
    if node.enum is not None and None not in node.enum:
        node.enum += (None,)


def _make_union_with_null(node: Node) -> None:
    """Move a node's constraints into a new node, and make it `anyOf` that one or null."""
    constrained = copy(node)
    blank = Node()
    for field in fields(Node):
        if field.name not in _DESCRIPTIVE_FIELDS:
            setattr(node, field.name, getattr(blank, field.name))
    constrained.title = constrained.description = None
    constrained.default = ()
    null = Node(child_pointer(node.pointer, "nullable"), types=frozenset({"null"}))
    node.any_of = (constrained, null)
