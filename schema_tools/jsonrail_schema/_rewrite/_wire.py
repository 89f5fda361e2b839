"""The wire forms: how a value is written on its way from the server.

A plan is a graph of these forms. Most have the shape of the caller's own value. The others stand in for a shape that
the target lacks, and are undone by the decoder:

    form          on the wire                      the caller's value
    Absent        null                             a key that is left out
    JsonText      "[1, 2]"                         [1, 2]
    Pairs         [{"key": "a", "value": 1}]       {"a": 1}
    Maybe         [1], or []                       1; or null, or a key that is left out
    TupleRecord   {"0": 1, "1": "a"}               [1, "a"]
    Box           {"value": 1}                     1
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, Final

from jsonrail_schema._flattening._flat import CONTAINERS, Flat


class _Missing(Enum):
    ABSENT = "absent"


#: The value of a key that is not there.
ABSENT: Final = _Missing.ABSENT


@dataclass(eq=False, repr=False)
class Wire:
    """A node of the graph, which has cycles if the target has recursion."""

    #: The part of the caller's schema that it stands for, whose description it shows.
    flat: Flat | None = field(default=None, kw_only=True)
    #: Sentences for the model, to follow the description.
    sentences: list[str] = field(default_factory=list, kw_only=True)
    #: The value constraints that the server enforces.
    keywords: dict[str, Any] = field(default_factory=dict, kw_only=True)
    #: The value constraints that it was not given, in terms of this form.
    withheld: dict[str, Any] = field(default_factory=dict, kw_only=True)

    _json_type: ClassVar[str | None] = None

    @property
    def json_type(self) -> str | None:
        """The JSON type that the server writes. It is None for `Anything` and `Union`, which have several."""
        return self._json_type

    def children(self) -> Iterable[Wire]:
        return ()


@dataclass(eq=False, repr=False)
class Anything(Wire):
    """Any JSON value, in the caller's shape."""


@dataclass(eq=False, repr=False)
class Leaf(Wire):
    """A scalar, or an enum of one type."""

    type: str
    enum: list[Any] | None = None
    #: Strings of the enum that stand for values which the server cannot write.
    aliases: dict[str, Any] = field(default_factory=dict)

    @property
    def json_type(self) -> str:
        return self.type


class Absent(Wire):
    """`null`, for a key that is left out."""

    _json_type = "null"


@dataclass(eq=False, repr=False)
class JsonText(Wire):
    """A string that holds the value as JSON text."""

    #: The JSON types that it stands for; None for all.
    types: frozenset[str] | None = None
    _json_type = "string"


@dataclass(eq=False, repr=False)
class Array(Wire):
    """A list or a tuple, written as a list."""

    prefix: list[Wire] = field(default_factory=list)
    #: The form of the items after the prefix, or None if there are none.
    rest: Wire | None = None
    _json_type = "array"

    def item(self, index: int) -> Wire | None:
        return self.prefix[index] if index < len(self.prefix) else self.rest

    def children(self) -> Iterable[Wire]:
        return [*self.prefix, self.rest] if self.rest else self.prefix


@dataclass(eq=False, repr=False)
class Pairs(Wire):
    """A map, as `[{"key": ..., "value": ...}]`."""

    key: Wire = field(default_factory=Anything)
    value: Wire = field(default_factory=Anything)
    _json_type = "array"

    def children(self) -> Iterable[Wire]:
        return self.key, self.value


@dataclass(eq=False, repr=False)
class Maybe(Wire):
    """`[value]`, or `[]` for `empty`: a way to say null or absent for a server that limits the number of unions."""

    value: Wire
    empty: _Missing | None
    _json_type = "array"

    def children(self) -> Iterable[Wire]:
        return (self.value,)


@dataclass(frozen=True)
class Member:
    """One key of a `Record`."""

    #: The caller's key. It is None for an overflow member, whose value holds further members of the same container.
    name: str | None
    wire: Wire
    #: Whether the server has to write the key.
    required: bool = True
    #: What `encode` writes for a key that the caller left out, if there is a value that means the same.
    default: Any = ABSENT


@dataclass(eq=False, repr=False)
class Record(Wire):
    """An object, with its members by the keys that the server writes."""

    members: dict[str, Member] = field(default_factory=dict)
    #: The form of the values of all other keys, or None if the object is closed.
    others: Wire | None = None
    #: The pattern that the server holds the other keys to. Only a record without members has one.
    key_pattern: str | None = None
    _json_type = "object"

    def member(self, key: str) -> Member | None:
        """The member with this key on the wire, whether it is declared or one of the others."""
        if key in self.members:
            return self.members[key]
        return Member(key, self.others, required=False) if self.others else None

    def children(self) -> Iterable[Wire]:
        declared = [member.wire for member in self.members.values()]
        return [*declared, self.others] if self.others else declared


class TupleRecord(Record):
    """A tuple, as `{"0": ..., "1": ..., "rest": [...]}`."""


@dataclass(eq=False, repr=False)
class Box(Wire):
    """`{key: value}`, for the value alone. It makes an object of a root, or tags a branch of a union."""

    key: str
    value: Wire
    _json_type = "object"

    def children(self) -> Iterable[Wire]:
        return (self.value,)


@dataclass(eq=False, repr=False)
class Union(Wire):
    """Any one of several forms, which may be unions themselves."""

    branches: list[Wire]

    def children(self) -> Iterable[Wire]:
        return self.branches


def reshapes(wire: Wire) -> bool:
    """Whether this node itself differs from the caller's shape."""
    if isinstance(wire, Leaf):
        return bool(wire.aliases)
    if type(wire) is Record:
        return any(key != member.name for key, member in wire.members.items())
    return not isinstance(wire, Anything | Array | Union)


def options(wire: Wire) -> Iterator[Wire]:
    """The forms that a value may take here, with unions opened."""
    if isinstance(wire, Union):
        for branch in wire.branches:
            yield from options(branch)
    else:
        yield wire


def parents(root: Wire) -> dict[Wire, list[Wire]]:
    """Each node of the graph, nearest to the root first, with the nodes that hold it."""
    found: dict[Wire, list[Wire]] = {root: []}
    queue = [root]
    for wire in queue:
        for child in wire.children():
            if child not in found:
                found[child] = []
                queue.append(child)
            found[child].append(wire)
    return found


def with_ancestors(wires: Iterable[Wire], holders: dict[Wire, list[Wire]]) -> set[Wire]:
    """These nodes and all that lead to one of them. `holders` comes from `parents`."""
    queue = list(wires)
    found = set(queue)
    for wire in queue:
        for parent in holders[wire]:
            if parent not in found:
                found.add(parent)
                queue.append(parent)
    return found


def reshaped(root: Wire) -> set[Wire]:
    """The nodes at or below which the shape differs from the caller's."""
    holders = parents(root)
    return with_ancestors(filter(reshapes, holders), holders)


def nesting(root: Wire) -> tuple[int, int]:
    """The most objects and arrays inside one another, and the number of recursive edges, which are not followed."""
    # A depth-first search. A node's height is None while it is on the stack, so an edge to it closes a cycle.
    heights: dict[Wire, int | None] = {root: None}
    stack = [(root, iter(root.children()))]
    recursive_edges = 0
    while stack:
        wire, children = stack[-1]
        unvisited = next((child for child in children if child not in heights), None)
        if unvisited:
            heights[unvisited] = None
            stack.append((unvisited, iter(unvisited.children())))
            continue
        below = [heights[child] for child in wire.children()]
        recursive_edges += below.count(None)
        heights[wire] = _levels(wire) + max(filter(None, below), default=0)
        stack.pop()
    return heights[root] or 0, recursive_edges


def _levels(wire: Wire) -> int:
    """How many levels of JSON a form adds."""
    if isinstance(wire, Pairs):
        return 2
    return 1 if wire.json_type in CONTAINERS else 0
