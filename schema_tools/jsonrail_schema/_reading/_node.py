"""The schema tree: the one typed form into which every draft of JSON Schema is read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from jsonrail_schema._reading._patterns import search_pattern
from jsonrail_schema._values._values import Number

#: A JSON Schema as the caller wrote it.
Schema = Mapping[str, Any] | bool

TYPES = frozenset({"object", "array", "string", "number", "integer", "boolean", "null"})


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """A subschema in the terms of draft 2020-12. Nodes compare by identity; treat them as read-only.

    Every field applies at once, and None or an empty collection means no constraint. `true` is a node with no
    constraint, and `false` one with no types. The graph may have cycles, but each passes through an item or a property.
    """

    #: Where the subschema stands in the caller's schema.
    pointer: str = ""
    #: Holds "integer" whenever it holds "number", so `type_of(value) in types` is the whole test.
    types: frozenset[str] | None = None
    #: `const` is an enum of one. An empty `enum` is read as no types.
    enum: tuple[Any, ...] | None = None

    minimum: Number | None = None
    maximum: Number | None = None
    exclusive_minimum: Number | None = None
    exclusive_maximum: Number | None = None
    multiple_of: Number | None = None

    min_length: int = 0
    max_length: int | None = None
    pattern: str | None = None
    format: str | None = None

    prefix_items: tuple[Node, ...] = ()
    #: For the items after `prefix_items`.
    items: Node | None = None
    min_items: int = 0
    max_items: int | None = None
    unique_items: bool = False
    contains: Node | None = None
    min_contains: int = 1
    max_contains: int | None = None
    unevaluated_items: Node | None = None

    properties: dict[str, Node] = field(default_factory=dict)
    pattern_properties: dict[str, Node] = field(default_factory=dict)
    additional_properties: Node | None = None
    property_names: Node | None = None
    required: tuple[str, ...] = ()
    min_properties: int = 0
    max_properties: int | None = None
    dependent_required: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dependent_schemas: dict[str, Node] = field(default_factory=dict)
    unevaluated_properties: Node | None = None

    #: The target of `$ref`, or of `$dynamicRef` on the path that leads here.
    ref: Node | None = None
    all_of: tuple[Node, ...] = ()
    any_of: tuple[Node, ...] = ()
    one_of: tuple[Node, ...] = ()
    not_: Node | None = None
    if_: Node | None = None
    then: Node | None = None
    else_: Node | None = None

    title: str | None = None
    description: str | None = None
    #: Empty, or the default as its one item.
    default: tuple[Any, ...] = ()
    #: From `"x-quoted": true`: the value must stand in the source text. It is an annotation, and is never sent.
    quoted: bool = False

    def __repr__(self) -> str:
        return f"<Node {self.pointer or '(root)'}>"

    @property
    def never(self) -> bool:
        """Whether this is the schema `false`."""
        return self.types is not None and not self.types

    def for_key(self, key: str) -> list[Node]:
        """The subschemas that apply to the value of this key."""
        found = [inner for pattern, inner in self.pattern_properties.items() if search_pattern(pattern, key)]
        if key in self.properties:
            found.append(self.properties[key])
        if not found and self.additional_properties is not None:
            found.append(self.additional_properties)
        return found

    def for_index(self, index: int) -> Node | None:
        """The subschema that applies to the item at this index, if there is one."""
        return self.prefix_items[index] if index < len(self.prefix_items) else self.items

    def in_place(self) -> Iterator[Node]:
        """The subschemas that look at the same value as this one."""
        yield from filter(None, (self.ref, self.not_, self.if_, self.then, self.else_))
        yield from (*self.all_of, *self.any_of, *self.one_of, *self.dependent_schemas.values())

    def children(self) -> Iterator[Node]:
        """Every subschema directly below this one."""
        yield from self.in_place()
        yield from (*self.properties.values(), *self.pattern_properties.values(), *self.prefix_items)
        yield from filter(None, (self.additional_properties, self.property_names, self.unevaluated_properties))
        yield from filter(None, (self.items, self.contains, self.unevaluated_items))


def walk(root: Node) -> list[Node]:
    """Every node that can be reached, once each, nearest first."""
    found, seen = [root], {root}
    for node in found:
        for inner in node.children():
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return found
