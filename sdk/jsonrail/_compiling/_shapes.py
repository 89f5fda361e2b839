"""A schema as the alternatives that a streaming check can follow side by side.

A `Slot` is a place in the document and holds the `Shape`s that a value there may have. A shape is a set of nodes
that all apply, with one branch picked from each union. Both are made on demand and then kept, so recursion is free.
What a shape cannot follow piece by piece (`not`, `if`, `contains`, a union too wide to spread) is its `residue`,
which the whole-value validator judges when the value closes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jsonrail.guard._faults import Fault
from jsonrail_schema._for_sdk import (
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
)

#: A place may have this many alternatives. Wider unions are judged when their value closes.
MAX_SHAPES = 256
_MAX_UNIONS = 4096


@dataclass(eq=False, repr=False, slots=True)
class Typed(Node):
    """A node that was made from a Pydantic type, with what JSON Schema has no words for."""

    #: The node only admits what Pydantic would coerce to this JSON type.
    coerced_to: str | None = None
    #: Returns how many leading characters of a string could be part of such a value.
    viable: Callable[[str], int] | None = None
    #: An enum, which partials show only when whole.
    whole: bool = False
    decimal: bool = False
    #: Pydantic's own verdict on a scalar. It never runs the caller's code.
    leaf: Callable[[Any], Fault | None] | None = None
    #: The core schema and config of each of `prefix_items`, then of `items`.
    item_types: tuple[Any, ...] = ()


def _least(limits: Iterable[int | None]) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _is_residue(node: Node) -> bool:
    hard = (node.not_, node.if_, node.contains, node.unevaluated_items, node.unevaluated_properties)
    return any(hard) or bool(node.dependent_schemas)


class Shape:
    """The constraints of some nodes, merged."""

    def __init__(self, shapes: Shapes, nodes: tuple[Node, ...], unspread: tuple[Node, ...]) -> None:
        self._shapes = shapes
        self.nodes = nodes
        # For a Pydantic type, the nodes are a chain of unions and references that ends in the one that counts.
        self.typed = nodes[-1] if nodes and isinstance(nodes[-1], Typed) else None
        self.residue = (*unspread, *filter(_is_residue, nodes))
        self.one_of = tuple(node for node in nodes if node.one_of)
        self.types = TYPES.intersection(*(node.types for node in nodes if node.types is not None))
        #: Types as the schema names them, before an enum narrows them.
        self.declared = self.types
        self.enum: dict[str, Any] | None = None
        for node in nodes:
            if node.enum is not None:
                values = {equality_key(value): value for value in node.enum if type_of(value) in self.declared}
                self.enum = {key: value for key, value in values.items() if self.enum is None or key in self.enum}
        self.words: list[str] | None = None
        if self.enum is not None:
            self.types = frozenset(map(type_of, self.enum.values()))
            self.words = sorted(value for value in self.enum.values() if isinstance(value, str))
        self.whole = self.enum is not None or bool(self.typed and self.typed.whole)
        self.bounds = [
            (keyword, limit)
            for node in nodes
            for keyword, limit in (
                ("minimum", node.minimum),
                ("maximum", node.maximum),
                ("exclusiveMinimum", node.exclusive_minimum),
                ("exclusiveMaximum", node.exclusive_maximum),
                ("multipleOf", node.multiple_of),
            )
            if limit is not None
        ]
        self.min_length = max((node.min_length for node in nodes), default=0)
        self.max_length = _least(node.max_length for node in nodes)
        self.patterns = [node.pattern for node in nodes if node.pattern is not None]
        self.formats = [node.format for node in nodes if node.format]
        self.min_items = max((node.min_items for node in nodes), default=0)
        self.max_items = _least(node.max_items for node in nodes)
        self.unique = any(node.unique_items for node in nodes)
        self.prefix_count = max((len(node.prefix_items) for node in nodes), default=0)
        self.required = dict.fromkeys(key for node in nodes for key in node.required).keys()
        self.dependent = [pair for node in nodes for pair in node.dependent_required.items()]
        self.min_properties = max((node.min_properties for node in nodes), default=0)
        self.max_properties = _least(node.max_properties for node in nodes)
        self.leaf = self.typed.leaf if self.typed else None
        self.viable = self.typed.viable if self.typed else None
        #: Declared keys that have been allowed: the one copy that all values share, its pointer step and its slot.
        self.known: dict[str, tuple[str, str, Slot]] = {}
        #: Their beginnings, which need no check.
        self.known_starts: set[str] = set()
        #: Whether a whole value needs more than the checks of its own type.
        self.extra = self.enum is not None or bool(self.residue or self.leaf)
        self.watched = bool(self.words is not None or self.max_length is not None or self.patterns or self.viable)
        self.any_string = not (self.extra or self.watched or self.min_length or self.formats)

    def item(self, index: int) -> Slot:
        return self._shapes.slot(tuple(filter(None, (node.for_index(index) for node in self.nodes))))

    def member(self, key: str) -> Slot:
        return self._shapes.slot(tuple(inner for node in self.nodes for inner in node.for_key(key)))

    @cached_property
    def declared_keys(self) -> frozenset[str]:
        return frozenset(key for node in self.nodes for key in node.properties)

    @cached_property
    def closed_keys(self) -> list[str] | None:
        """The sorted keys of an object that allows no others."""
        for node in self.nodes:
            if node.additional_properties and node.additional_properties.never and not node.pattern_properties:
                return sorted(node.properties)
        return None

    @cached_property
    def names(self) -> Slot | None:
        """What `propertyNames` asks of each key."""
        nodes = tuple(node.property_names for node in self.nodes if node.property_names)
        return self._shapes.slot(nodes) if nodes else None

    def number_fault(self, value: Number) -> Fault | None:
        if "number" not in self.declared and type_of(value) != "integer":
            return Fault("type", self.declared)
        for keyword, limit in self.bounds:
            if keyword == "multipleOf":
                holds = is_multiple(value, limit)
            else:
                # Floats compare as they were written, which only differs from Python's way across types.
                simple = type(value) is type(limit) or (type(limit) is int and abs(limit) < 1e15)
                a, b = (value, limit) if simple else (exact_decimal(value), exact_decimal(limit))
                holds = not keyword.startswith("exclusive") if a == b else (a > b) == keyword.endswith("inimum")
            if not holds:
                return Fault(keyword, limit)
        return None

    def string_fault(self, text: str) -> Fault | None:
        if len(text) < self.min_length:
            return Fault("minLength", self.min_length)
        for pattern in () if self.typed else self.patterns:
            if not search_pattern(pattern, text):
                return Fault("pattern", pattern)
        for name in self.formats:
            if not matches_format(name, text):
                return Fault("format", name)
        return None

    def array_fault(self, items: list[Any]) -> Fault | None:
        return Fault("minItems", self.min_items) if len(items) < self.min_items else None

    def object_fault(self, members: dict[str, Any]) -> Fault | None:
        if not members.keys() >= self.required:
            missing = ", ".join(abbreviate(key) for key in self.required if key not in members)
            return Fault("required", message=f"A required key is missing: {missing}.")
        if len(members) < self.min_properties:
            return Fault("minProperties", self.min_properties)
        for key, others in self.dependent:
            for other in others if key in members else ():
                if other not in members:
                    return Fault(
                        "dependentRequired", message=f"The key {abbreviate(key)} needs {abbreviate(other)} beside it."
                    )
        return None

    def fault(self, value: Any) -> Fault | None:
        """What is wrong with a whole value of one of this shape's types, whose parts have passed."""
        fault = None
        if type(value) is dict:
            fault = self.object_fault(value)
        elif type(value) is str:
            fault = self.string_fault(value)
        elif type(value) is list:
            fault = self.array_fault(value)
        elif value is not None and type(value) is not bool:
            fault = self.number_fault(value)
        if fault or not self.extra:
            return fault
        if self.enum is not None and equality_key(value) not in self.enum:
            return Fault("enum", self.enum)
        return self.leaf(value) if self.leaf else self.judge(value, self.residue)

    def judge(self, value: Any, nodes: Iterable[Node]) -> Fault | None:
        for node in nodes:
            if violation := self._shapes.validator.first_error(value, node):
                return Fault(violation.keyword, message=violation.message, pointer=violation.pointer)
        return None

    def type_fault(self, kind: str) -> Fault:
        """Why no value of this JSON type will do."""
        if self.enum is not None and (kind in self.declared or (kind == "number" and "integer" in self.declared)):
            return Fault("enum", self.enum)
        if self.typed and self.typed.coerced_to:
            return Fault("type", frozenset({self.typed.coerced_to}))
        return Fault("type", self.declared)


class Slot:
    """The shapes that a value may have in one place, by JSON type."""

    def __init__(self, shapes: Iterable[Shape]) -> None:
        self.shapes = tuple(dict.fromkeys(shapes))
        self.members = frozenset(self.shapes)
        self.objects, self.arrays, self.strings, self.booleans, self.nulls = (
            tuple(shape for shape in self.shapes if kind in shape.types)
            for kind in ("object", "array", "string", "boolean", "null")
        )
        self.numbers = tuple(shape for shape in self.shapes if shape.types & {"integer", "number"})
        only = self.strings[0] if len(self.strings) == 1 else None
        self.any_string = bool(only and only.any_string)
        self.any_number = len(self.numbers) == 1 and not (self.numbers[0].bounds or self.numbers[0].extra)
        #: Enum values that have passed here before.
        self.known: set[str] = set()
        # Pydantic reads JSON numbers as floats, so a Decimal keeps its digits only if it is handed over as a string.
        # That is safe where no other type of a union would take the string.
        typed = (shape.typed for shape in (*self.numbers, *self.strings) if shape.typed and shape.enum is None)
        takers = [node for node in typed if node.types != frozenset({"integer"}) and node.coerced_to != "integer"]
        self.decimal = bool(takers) and all(node.decimal for node in takers)

    def of(self, kind: str) -> tuple[Shape, ...]:
        shapes: tuple[Shape, ...] = getattr(self, kind + "s")
        return shapes


class Shapes:
    """Makes and keeps the slots of one schema."""

    def __init__(self, root: Node) -> None:
        self._root = root
        self._slots: dict[tuple[Node, ...], Slot] = {}
        self._shapes: dict[tuple[frozenset[Node], tuple[Node, ...]], Shape] = {}
        self._unions: dict[tuple[Slot, ...], Slot] = {}
        self.root = self.slot((root,))

    @cached_property
    def validator(self) -> Validator:
        return Validator(self._root)

    def slot(self, nodes: tuple[Node, ...]) -> Slot:
        """The slot for a value that must satisfy all these nodes."""
        return self._slots.get(nodes) or self._slots.setdefault(nodes, Slot(self._spread(nodes)))

    def union(self, slots: tuple[Slot, ...]) -> Slot:
        if len(self._unions) > _MAX_UNIONS:
            self._unions.clear()
        found = self._unions.get(slots)
        return found or self._unions.setdefault(slots, Slot(shape for slot in slots for shape in slot.shapes))

    def _spread(self, nodes: tuple[Node, ...]) -> list[Shape]:
        """One shape for each way to pick a branch from every union among these nodes."""
        done = []
        room = MAX_SHAPES - 1
        todo: list[tuple[dict[Node, None], list[Node], list[tuple[Node, tuple[Node, ...]]], tuple[Node, ...]]]
        todo = [({}, list(nodes), [], ())]
        while todo:
            taken, pending, unions, unspread = todo.pop()
            for node in pending:
                if node not in taken:
                    taken[node] = None
                    pending += (*filter(None, (node.ref,)), *node.all_of)
                    unions += ((node, branches) for branches in (node.any_of, node.one_of) if branches)
            if not unions:
                key = frozenset(taken), unspread
                shape = self._shapes.get(key) or self._shapes.setdefault(key, Shape(self, tuple(taken), unspread))
                done.append(shape)
                continue
            (owner, branches), *rest = unions
            if len(branches) - 1 > room and not isinstance(owner, Typed):
                todo.append((taken, [], rest, (*unspread, owner)))
            else:
                room -= len(branches) - 1
                todo += ((dict(taken), [branch], list(rest), unspread) for branch in reversed(branches))
        return [shape for shape in done if shape.types]
