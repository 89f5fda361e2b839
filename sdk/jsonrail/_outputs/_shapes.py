"""A schema as the alternatives that a streaming check can follow side by side.

A `ValueSlot` is a place in the document. It holds the `Shape`s that a value in that place may have. A shape is a set of
nodes that all apply: it is found by following every `$ref` and `allOf`, and picking one branch of every union.

    {"type": "string", "anyOf": [{"maxLength": 2}, {"enum": ["none"]}]}

has one slot with two shapes: a string of at most two characters, and the string "none". The guard drops the second at
the first character of "ok", and the first at the third character of "none".

Slots and shapes are made when a reply first reaches them, and are then kept, so a recursive schema needs no special
treatment.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jsonrail._outputs._faults import Fault, misspelt_key
from jsonrail._outputs._typed import FALLBACK, UNUSED_ALIAS, TypedNode
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import (
    BOUNDS,
    TYPES,
    Node,
    Number,
    Validator,
    abbreviate,
    equality_key,
    exact_decimal,
    is_multiple,
    matches_format,
    search_pattern,
    type_of,
    walk,
)

#: Each keyword that limits a number, with its field of `Node`.
_NUMBER_FIELDS = BOUNDS | {"multipleOf": "multiple_of"}
_COMPARISONS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
#: The keyword of the fault of an object that has keys, but none of its type's.
FOREIGN = "properties"
#: A place may have this many alternatives. A wider union is judged when its value closes.
MAX_SHAPES = 256
#: Which unions of slots come up depends on the replies, so their cache is bounded.
_MAX_CACHED_UNIONS = 4096


class Shape:
    """The constraints of some nodes that all apply to one value.

    The guard checks most of them while the value arrives: `item` and `member` give the slot of each part, and `fault`
    checks what is left once the value is whole. The nodes whose keywords cannot be followed part by part (`not`, `if`,
    `contains`, a union that is too wide) are `deferred` to the whole-value validator.
    """

    def __init__(self, shapes: ShapeTable, nodes: tuple[Node, ...], wide_unions: tuple[Node, ...]) -> None:
        self._shapes = shapes
        self.nodes = nodes
        # For a Python type, the nodes are a chain of unions and references that ends in the one that counts.
        self.typed = nodes[-1] if nodes and isinstance(nodes[-1], TypedNode) else None
        self.leaf_check = self.typed.leaf_check if self.typed else None
        self.deferred = (*wide_unions, *filter(_needs_whole_value, nodes))
        #: The nodes with a `oneOf` of which this shape has taken a branch.
        self.one_of = tuple(node for node in nodes if node.one_of)

        self._merge_types(nodes)
        self._merge_number_rules(nodes)
        self._merge_string_rules(nodes)
        self._merge_array_rules(nodes)
        self._merge_object_rules(nodes)

        #: Whether a whole value needs more than the checks of its own JSON type.
        self.has_extra_checks = self.enum is not None or bool(self.deferred or self.leaf_check)
        #: Whether every string fits.
        self.any_string = not (self.has_extra_checks or self.checks_prefix or self.min_length or self.formats)

        #: The declared keys that have been allowed before. Each has the one copy of the key that all values share,
        #: its step in a JSON Pointer, and its slot.
        self.seen_keys: dict[str, tuple[str, str, ValueSlot]] = {}
        #: The beginnings of those keys, which need no check either.
        self.seen_key_starts: set[str] = set()

    def _merge_types(self, nodes: tuple[Node, ...]) -> None:
        #: The JSON types as the schema names them.
        self.declared_types = TYPES.intersection(*(node.types for node in nodes if node.types is not None))
        #: The allowed values, by their `equality_key`.
        self.enum = _common_enum(nodes, self.declared_types)
        #: The JSON types that a value can really have, which an enum may narrow.
        self.types = self.declared_types
        #: The strings among the enum's values, sorted.
        self.words: list[str] | None = None
        if self.enum is not None:
            self.types = frozenset(map(type_of, self.enum.values()))
            self.words = sorted(value for value in self.enum.values() if isinstance(value, str))
        #: Whether partials show a string only once it is whole.
        self.shown_whole = self.enum is not None or bool(self.typed and self.typed.shown_whole)

    def _merge_number_rules(self, nodes: tuple[Node, ...]) -> None:
        self.number_rules: list[tuple[str, Number]] = []
        for node in nodes:
            for keyword, name in _NUMBER_FIELDS.items():
                limit = getattr(node, name)
                if limit is not None:
                    self.number_rules.append((keyword, limit))

    def _merge_string_rules(self, nodes: tuple[Node, ...]) -> None:
        self.min_length = max((node.min_length for node in nodes), default=0)
        self.max_length = _tightest(node.max_length for node in nodes)
        self.patterns = [node.pattern for node in nodes if node.pattern is not None]
        self.formats = [node.format for node in nodes if node.format]
        self.viable_length = self.typed.viable_length if self.typed else None
        #: Whether the start of a string can already break a rule.
        self.checks_prefix = bool(
            self.words is not None or self.max_length is not None or self.patterns or self.viable_length
        )

    def _merge_array_rules(self, nodes: tuple[Node, ...]) -> None:
        self.min_items = max((node.min_items for node in nodes), default=0)
        self.max_items = _tightest(node.max_items for node in nodes)
        self.unique_items = any(node.unique_items for node in nodes)
        #: How many of the first items have a schema of their own.
        self.prefix_count = max((len(node.prefix_items) for node in nodes), default=0)

    def _merge_object_rules(self, nodes: tuple[Node, ...]) -> None:
        # The keys of a dict are a set that keeps its order.
        self.required = dict.fromkeys(key for node in nodes for key in node.required).keys()
        self.dependent_required = [pair for node in nodes for pair in node.dependent_required.items()]
        self.min_properties = max((node.min_properties for node in nodes), default=0)
        self.max_properties = _tightest(node.max_properties for node in nodes)
        #: Whether Pydantic would turn an object with none of the type's keys into an instance of defaults.
        self._may_be_all_defaults = bool(
            self.typed and self.typed.ignores_other_keys and self.typed.properties and not self.required
        )

    # The parts of a value

    def item(self, index: int) -> ValueSlot:
        """The slot of an array's item."""
        nodes = [node.for_index(index) for node in self.nodes]
        return self._shapes.slot(tuple(filter(None, nodes)))

    @cached_property
    def uniform_item(self) -> ValueSlot | None:
        """The slot of every item, if they all have the same one and need no counting or comparing."""
        if self.prefix_count or self.max_items is not None or self.unique_items or not self.item(0).shapes:
            return None
        return self.item(0)

    def member(self, key: str) -> ValueSlot:
        """The slot of an object's member."""
        return self._shapes.slot(tuple(inner for node in self.nodes for inner in node.for_key(key)))

    @cached_property
    def declared_keys(self) -> frozenset[str]:
        return frozenset(key for node in self.nodes for key in node.properties)

    @cached_property
    def closed_keys(self) -> list[str] | None:
        """The sorted keys of an object that allows no others. It is None for an open object."""
        for node in self.nodes:
            if node.additional_properties and node.additional_properties.never and not node.pattern_properties:
                return sorted(node.properties)
        return None

    @cached_property
    def key_slot(self) -> ValueSlot | None:
        """What `propertyNames` asks of each key."""
        nodes = tuple(node.property_names for node in self.nodes if node.property_names)
        return self._shapes.slot(nodes) if nodes else None

    def needs_key(self, key: str) -> bool:
        """Whether the key is required, under this name or another alias."""
        return key in self.required or bool(self.typed and key in self.typed.keys_without_default)

    # What kind of shape it is

    @property
    def core_type(self) -> str | None:
        """Pydantic's name for the type of a scalar."""
        return self.typed.core_type if self.typed else None

    @property
    def is_coercion(self) -> bool:
        """Whether it stands for the values of other JSON types that Pydantic turns into a number or a boolean."""
        return bool(self.typed and self.typed.coerced_to not in (None, "string"))

    @property
    def is_label(self) -> bool:
        """Whether the value is one of a fixed set."""
        return self.enum is not None or self.core_type == "enum"

    @cached_property
    def is_fallback(self) -> bool:
        """Whether it takes any value only because the caller's own code sees it first, or Pydantic may ignore it."""
        return FALLBACK in self.nodes or UNUSED_ALIAS in self.nodes

    @cached_property
    def quoted(self) -> bool:
        return any(node.quoted for node in self.nodes)

    # Verdicts

    def fault(self, value: Any) -> Fault | None:
        """What is wrong with a whole value that has one of this shape's types, and whose parts have passed."""
        fault = None
        if type(value) is dict:
            fault = self._object_fault(value)
        elif type(value) is str:
            fault = self._string_fault(value)
        elif type(value) is list:
            fault = self._array_fault(value)
        elif value is not None and type(value) is not bool:
            fault = self._number_fault(value)
        if fault or not self.has_extra_checks:
            return fault
        if self.enum is not None and equality_key(value) not in self.enum:
            return Fault("enum", self.enum)
        if self.leaf_check:
            return self.leaf_check(value)
        return self.whole_value_fault(value, self.deferred)

    def whole_value_fault(self, value: Any, nodes: Iterable[Node]) -> Fault | None:
        """The first fault that the whole-value validator finds under any of these nodes."""
        for node in nodes:
            if violation := self._shapes.validator.first_error(value, node):
                return Fault(violation.keyword, message=violation.message, pointer=violation.pointer)
        return None

    def type_fault(self, json_type: str) -> Fault:
        """Why no value of this JSON type fits."""
        is_declared = json_type in self.declared_types or (json_type == "number" and "integer" in self.declared_types)
        if self.enum is not None and is_declared:
            return Fault("enum", self.enum)
        if self.typed and self.typed.coerced_to:
            return Fault("type", frozenset({self.typed.coerced_to}))
        return Fault("type", self.declared_types)

    def _number_fault(self, value: Number) -> Fault | None:
        if "number" not in self.declared_types and type_of(value) != "integer":
            return Fault("type", self.declared_types)
        for keyword, limit in self.number_rules:
            if not _number_holds(keyword, value, limit):
                return Fault(keyword, limit)
        return None

    def _string_fault(self, text: str) -> Fault | None:
        if len(text) < self.min_length:
            return Fault("minLength", self.min_length)
        # The pattern of a Python type is in Pydantic's dialect, and is left to its `leaf_check`.
        if not self.typed:
            for pattern in self.patterns:
                if not search_pattern(pattern, text):
                    return Fault("pattern", pattern)
        for name in self.formats:
            if not matches_format(name, text):
                return Fault("format", name)
        if self.max_length is not None and len(text) > self.max_length:
            return Fault("maxLength", self.max_length)
        return None

    def _array_fault(self, items: list[Any]) -> Fault | None:
        if len(items) < self.min_items:
            return Fault("minItems", self.min_items)
        return None

    def _object_fault(self, members: dict[str, Any]) -> Fault | None:
        if not members.keys() >= self.required:
            missing = ", ".join(abbreviate(key) for key in self.required if key not in members)
            return Fault("required", message=f"A required key is missing: {missing}.")
        if len(members) < self.min_properties:
            return Fault("minProperties", self.min_properties)
        for key, others in self.dependent_required:
            missing_others = [other for other in others if other not in members]
            if key in members and missing_others:
                message = f"The key {abbreviate(key)} needs {abbreviate(missing_others[0])} beside it."
                return Fault("dependentRequired", message=message)
        if self._may_be_all_defaults and members and self.declared_keys.isdisjoint(members):
            expected = abbreviate(sorted(self.declared_keys), 400)
            message = f"The object has none of the keys that were asked for: {expected}."
            return Fault(FOREIGN, message=message, is_misreading=True)
        if self.typed and self.typed.optional_keys and not members.keys() <= self.declared_keys:
            keeps_others = not self.typed.ignores_other_keys
            return misspelt_key(members, self.declared_keys, self.typed.optional_keys, keeps_others=keeps_others)
        return None


def _needs_whole_value(node: Node) -> bool:
    subschemas = (node.not_, node.if_, node.contains, node.unevaluated_items, node.unevaluated_properties)
    return any(subschemas) or bool(node.dependent_schemas)


def _tightest(maximums: Iterable[int | None]) -> int | None:
    return min((maximum for maximum in maximums if maximum is not None), default=None)


def _common_enum(nodes: tuple[Node, ...], types: frozenset[str]) -> dict[str, Any] | None:
    """The values of these types that every enum among the nodes has. It is None if no node has an enum."""
    common = None
    for node in nodes:
        if node.enum is None:
            continue
        values = {equality_key(value): value for value in node.enum if type_of(value) in types}
        if common is not None:
            values = {key: value for key, value in values.items() if key in common}
        common = values
    return common


def _number_holds(keyword: str, value: Number, limit: Number) -> bool:
    if keyword == "multipleOf":
        return is_multiple(value, limit)
    # A float counts as it was written, so 0.1 equals Decimal("0.1"). Python only differs from that across types.
    python_agrees = type(value) is type(limit) or (type(limit) is int and abs(limit) < 1e15)
    if not python_agrees:
        value, limit = exact_decimal(value), exact_decimal(limit)
    return bool(_COMPARISONS[keyword](value, limit))


class ValueSlot:
    """The shapes that a value may have in one place, sorted by JSON type."""

    def __init__(self, shapes: Iterable[Shape]) -> None:
        self.shapes = tuple(dict.fromkeys(shapes))
        self.shape_set = frozenset(self.shapes)
        self.objects = self._with_type("object")
        self.arrays = self._with_type("array")
        self.strings = self._with_type("string")
        self.numbers = self._with_type("integer", "number")
        self.booleans = self._with_type("boolean")
        self.nulls = self._with_type("null")

        # Short cuts for the guard's fast path.
        #: Whether every string fits, and fits the same one shape.
        self.any_string = len(self.strings) == 1 and self.strings[0].any_string
        #: The same for every integer.
        self.any_integer = len(self.numbers) == 1 and not (
            self.numbers[0].number_rules or self.numbers[0].has_extra_checks
        )
        #: The enum values that have passed here before.
        self.seen_words: set[str] = set()
        self.has_decimal = any(shape.core_type == "decimal" for shape in self.numbers)

    def _with_type(self, *json_types: str) -> tuple[Shape, ...]:
        return tuple(shape for shape in self.shapes if not shape.types.isdisjoint(json_types))

    def of(self, json_type: str) -> tuple[Shape, ...]:
        """The shapes of one JSON type. Integers count as "number"."""
        shapes: tuple[Shape, ...] = getattr(self, json_type + "s")
        return shapes


@dataclass
class _PartialShape:
    """A shape whose unions have not all been resolved yet."""

    #: The nodes that apply so far. The dict is a set that keeps its order.
    nodes: dict[Node, None] = field(default_factory=dict)
    #: The unions of which no branch has been picked yet, each with the node that has it.
    open_unions: list[tuple[Node, tuple[Node, ...]]] = field(default_factory=list)
    #: The nodes whose unions are left to the whole-value validator.
    wide_unions: tuple[Node, ...] = ()

    def with_nodes(self, added: Iterable[Node]) -> _PartialShape:
        """A copy to which these nodes apply too, with all that they refer to."""
        copy = _PartialShape(dict(self.nodes), list(self.open_unions), self.wide_unions)
        todo = list(added)
        for node in todo:
            if node in copy.nodes:
                continue
            copy.nodes[node] = None
            if node.ref:
                todo.append(node.ref)
            todo.extend(node.all_of)
            copy.open_unions.extend((node, branches) for branches in (node.any_of, node.one_of) if branches)
        return copy


class ShapeTable:
    """Makes and keeps the slots of one schema. `root` is that of the whole document."""

    def __init__(self, tree: Node) -> None:
        self._tree = tree
        self._slots: dict[tuple[Node, ...], ValueSlot] = {}
        self._shapes: dict[tuple[frozenset[Node], tuple[Node, ...]], Shape] = {}
        self._unions: dict[tuple[ValueSlot, ...], ValueSlot] = {}
        self.root = self.slot((tree,))

    @cached_property
    def validator(self) -> Validator:
        """The whole-value validator. Most schemas never need it."""
        return Validator(self._tree)

    @property
    def anything(self) -> ValueSlot:
        """The slot that takes every value."""
        return self.slot(())

    def slot(self, nodes: tuple[Node, ...]) -> ValueSlot:
        """The slot for a value that must satisfy all these nodes."""
        # With `setdefault`, threads that race here end up with the same slot.
        return self._slots.get(nodes) or self._slots.setdefault(nodes, ValueSlot(self._alternatives(nodes)))

    def union(self, slots: tuple[ValueSlot, ...]) -> ValueSlot:
        """The slot for a value that must fit any one of these slots."""
        if found := self._unions.get(slots):
            return found
        if len(self._unions) > _MAX_CACHED_UNIONS:
            self._unions.clear()
        return self._unions.setdefault(slots, ValueSlot(shape for slot in slots for shape in slot.shapes))

    def _alternatives(self, nodes: tuple[Node, ...]) -> list[Shape]:
        """One shape for each way to pick a branch from every union among these nodes, in the schema's order."""
        shapes = []
        count = 1
        stack = [_PartialShape().with_nodes(nodes)]
        while stack:
            partial = stack.pop()
            if not partial.open_unions:
                shapes.append(self._shape(partial))
                continue
            owner, branches = partial.open_unions.pop(0)
            # The validator cannot judge the tree of a Python type, so its unions are always followed.
            if count + len(branches) - 1 <= MAX_SHAPES or isinstance(owner, TypedNode):
                count += len(branches) - 1
                stack.extend(partial.with_nodes([branch]) for branch in reversed(branches))
            else:
                _refuse_quoted(branches)
                partial.wide_unions += (owner,)
                stack.append(partial)
        return [shape for shape in shapes if shape.types]

    def _shape(self, partial: _PartialShape) -> Shape:
        key = frozenset(partial.nodes), partial.wide_unions
        if found := self._shapes.get(key):
            return found
        return self._shapes.setdefault(key, Shape(self, tuple(partial.nodes), partial.wide_unions))


def _refuse_quoted(branches: tuple[Node, ...]) -> None:
    for node in walk(Node(any_of=branches)):
        if node.quoted:
            raise SchemaError(
                f"A quoted value cannot be checked inside a union of more than {MAX_SHAPES} branches.",
                pointer=node.pointer,
                hint="Make the union smaller, or move the quoted value out of it.",
            )
