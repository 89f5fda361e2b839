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

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from jsonrail._outputs._shapes import Shape
from jsonrail._outputs._typed import TypedNode
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import Node, Validator, walk

#: A place may have this many alternatives. A wider union is judged when its value closes.
MAX_SHAPES = 256
#: Which unions of slots come up depends on the replies, so their cache is bounded.
_MAX_CACHED_UNIONS = 4096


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
