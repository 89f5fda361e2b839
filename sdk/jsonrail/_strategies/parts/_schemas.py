"""The schema that a part is asked for: the output's own, less all that only the whole document can satisfy.

Outside of lists, any value may be null, since another part may be the one that has it. A list may be short or empty,
but its items are as strict as ever. An item that holds rows of its own is an exception, since a cut can go through it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from jsonrail._calls._answer import Answer
from jsonrail._evidence._trees import Path
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput
from jsonrail._outputs._output import compile_output
from jsonrail._outputs._walker import admits_null, applicable_nodes, leaves
from jsonrail_schema import simplify
from jsonrail_schema._for_sdk import (
    BranchChoice,
    Node,
    Target,
    child_pointer,
    members_of,
    rules_of,
    split_pointer,
    to_keywords,
)

_NULL = Node(types=frozenset({"null"}))


def fields_of(node: Node, path: Path = (), ancestors: Sequence[Node] = ()) -> Iterator[Path]:
    """Yield the paths of the smallest values that can be asked for on their own."""
    branches = [branch for branch in applicable_nodes([node]) if branch.types != _NULL.types]
    objects = [branch for branch in branches if branch.properties]
    is_plain_object = len(objects) == 1 and leaves(branches) == objects and objects[0] not in ancestors
    if not is_plain_object or objects[0].pattern_properties or _takes_other_keys(objects[0]):
        yield path
        return
    for key, member in objects[0].properties.items():
        yield from fields_of(member, (*path, key), [*ancestors, objects[0]])


def _takes_other_keys(node: Node) -> bool:
    return node.additional_properties is not None and not node.additional_properties.never


class PartOutput:
    """The output that a part is asked for. With `wanted`, it has only those fields."""

    def __init__(self, whole: CompiledOutput, wanted: Sequence[Path] | None = None) -> None:
        relaxed = _Relaxer().relax(whole.tree)
        if not any(node.properties or _is_list(node) for node in applicable_nodes([whole.tree])):
            relaxed = _or_null(relaxed)
        self._writer = _Writer()
        self.schema = self._writer.write(relaxed if wanted is None else _only(relaxed, wanted))
        self._is_for_type = whole.is_python_type

    @cached_property
    def compiled(self) -> JsonOutput:
        compiled = compile_output(self.schema)
        assert isinstance(compiled, JsonOutput)
        return replace(compiled, stands_in_for_type=self._is_for_type)

    def branches_of(self, answer: Answer) -> list[BranchChoice]:
        """Return the union branches that an answer was written in, by their pointers in the whole output's schema."""
        choices = [choice for document in answer.written[0].branches for choice in document]
        origins = dict(self._writer.origins(self.schema)) if choices else {}

        def original(branches: list[list[str]]) -> list[list[str]]:
            return [[origins[pointer] for pointer in branch if pointer in origins] for branch in branches]

        return [BranchChoice(choice.path, original(choice.written), original(choice.possible)) for choice in choices]


def is_too_wide(schema: dict[str, Any], target: str | Target) -> bool:
    """Say whether a server's limits would leave some of a schema to the client."""
    rules = rules_of(target)
    no_limits = replace(rules.limits, **{limit.name: math.inf for limit in fields(rules.limits)})

    def losses(rules: Target) -> int:
        return sum(change.kind != "rewritten" for change in simplify(schema, rules).changes)

    return losses(rules) > losses(replace(rules, limits=no_limits))


class _Relaxer:
    """Copies a schema, which may have cycles."""

    def __init__(self) -> None:
        self._copies: dict[Node, Node] = {}

    def relax(self, node: Node) -> Node:
        if node in self._copies:
            return self._copies[node]
        self._copies[node] = copy = replace(
            node,
            default=(),
            min_properties=0,
            dependent_required={},
            dependent_schemas={},
            unevaluated_properties=None,
            contains=None,
            if_=None,
            then=None,
            else_=None,
            not_=None,
            # Nulls can make a value fit several branches.
            one_of=(),
        )
        copy.ref = node.ref and self.relax(node.ref)
        copy.all_of = tuple(map(self.relax, node.all_of))
        copy.any_of = tuple(map(self.relax, node.any_of or node.one_of))
        copy.properties = {key: self._member(member) for key, member in node.properties.items()}
        if node.additional_properties and _takes_other_keys(node):
            copy.additional_properties = self.relax(node.additional_properties)
        if not node.prefix_items:
            copy.min_items = 0
            if node.items and _is_group(node.items):
                copy.items = self.relax(node.items)
        return copy

    def _member(self, node: Node) -> Node:
        branches = leaves(applicable_nodes([node]))
        is_tag = len(branches) == 1 and len(branches[0].enum or ()) == 1
        needs_no_null = is_tag or any(map(_is_list, branches)) or admits_null([node])
        return self.relax(node) if needs_no_null else _or_null(self.relax(node), node)


def _is_list(node: Node) -> bool:
    return "array" in (node.types or ()) and not node.prefix_items


def _is_group(item: Node) -> bool:
    members = applicable_nodes(member for node in applicable_nodes([item]) for member in node.properties.values())
    return any(inner.properties for node in members if node.items for inner in applicable_nodes([node.items]))


def _or_null(node: Node, described_by: Node | None = None) -> Node:
    description = (described_by or node).description
    if description and not any(node.in_place()) and not node.properties:
        return Node(any_of=(replace(node, description=None), _NULL), description=description)
    return Node(any_of=(node, _NULL))


def _only(node: Node, wanted: Sequence[Path]) -> Node:
    """Leave out the other fields. They are not forbidden, so a reply that has them anyway is accepted."""
    if () in wanted or node.types == _NULL.types:
        return node
    inside = {key: [path[1:] for path in wanted if path[0] == key] for key in node.properties}
    return replace(
        node,
        ref=node.ref and _only(node.ref, wanted),
        all_of=tuple(_only(inner, wanted) for inner in node.all_of),
        any_of=tuple(_only(inner, wanted) for inner in node.any_of),
        properties={key: _only(member, inside[key]) for key, member in node.properties.items() if inside[key]},
        required=tuple(key for key in node.required if inside.get(key)),
        additional_properties=None,
    )


class _Writer:
    """Writes nodes as a JSON Schema."""

    def __init__(self) -> None:
        self._names: dict[Node, str] = {}
        self._definitions: dict[str, Any] = {}
        self._origins: dict[int, str] = {}

    def write(self, root: Node) -> dict[str, Any]:
        schema: dict[str, Any] = self._subschema(root)
        if self._definitions:
            schema["$defs"] = self._definitions
        return schema

    def _subschema(self, node: Node) -> Any:
        if node.never:
            return False
        schema = to_keywords(replace(node, ref=None), self._subschema)
        if node.ref:
            schema["$ref"] = f"#/$defs/{self._define(node.ref)}"
        if node.types:
            names = sorted(node.types - {"integer"} if "number" in node.types else node.types)
            schema["type"] = names[0] if len(names) == 1 else names
        annotations = {"title": node.title, "description": node.description, "x-quoted": node.quoted}
        schema |= {keyword: value for keyword, value in annotations.items() if value}
        if node.default:
            schema["default"] = node.default[0]
        schema = {keyword: list(value) if isinstance(value, tuple) else value for keyword, value in schema.items()}
        if node.dependent_required:
            schema["dependentRequired"] = {key: list(keys) for key, keys in node.dependent_required.items()}
        self._origins[id(schema)] = node.pointer
        return schema

    def _define(self, node: Node) -> str:
        if node not in self._names:
            name = "".join(filter(str.isalnum, "".join(split_pointer(node.pointer)[-1:]))) or "Root"
            self._names[node] = name = f"{name}{len(self._names)}" if name in self._definitions else name
            self._definitions[name] = {}
            self._definitions[name] = self._subschema(node)
        return self._names[node]

    def origins(self, written: Any, pointer: str = "") -> Iterator[tuple[str, str]]:
        """Yield the pointer of each subschema that was written, and the one that it has in the caller's schema."""
        if self._origins.get(id(written)):
            yield pointer, self._origins[id(written)]
        if isinstance(written, dict | list):
            for step, member in members_of(written):
                yield from self.origins(member, child_pointer(pointer, step))
