"""The forms that a value takes on its way from the server."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final

from jsonrail_schema.flattening._flat import Flat

#: The value of a key that is not there.
ABSENT: Final = object()


@dataclass(eq=False, repr=False)
class Wire:
    """A node of a graph that has cycles if the target has recursion."""

    #: The part of the caller's schema that it stands for, whose description it shows.
    flat: Flat | None = field(default=None, kw_only=True)
    #: Sentences for the model, to follow the description.
    words: list[str] = field(default_factory=list, kw_only=True)
    #: The value constraints that the server enforces.
    keywords: dict[str, Any] = field(default_factory=dict, kw_only=True)

    #: The JSON type that the server writes; `Leaf`, `Anything` and `Union` vary.
    written_as: ClassVar[str] = ""

    def inner(self) -> Iterable[Wire]:
        return ()

    @property
    def token(self) -> str:
        return self.written_as

    @property
    def reshapes(self) -> bool:
        """Whether this node itself differs from the caller's shape."""
        return True


@dataclass(eq=False, repr=False)
class Anything(Wire):
    @property
    def reshapes(self) -> bool:
        return False


@dataclass(eq=False, repr=False)
class Leaf(Wire):
    """A scalar, or an enum of one type."""

    type: str
    enum: list[Any] | None = None
    #: Strings of the enum that stand for values which the server cannot write.
    aliases: dict[str, Any] = field(default_factory=dict)

    @property
    def token(self) -> str:
        return self.type

    @property
    def reshapes(self) -> bool:
        return bool(self.aliases)


class Absent(Wire):
    """`null`, for a key that is left out."""

    written_as = "null"


@dataclass(eq=False, repr=False)
class Text(Wire):
    """A string that holds the value as JSON text."""

    #: The JSON types that it stands for; None for all.
    types: frozenset[str] | None = None
    written_as = "string"


@dataclass(eq=False, repr=False)
class Items(Wire):
    prefix: list[Wire] = field(default_factory=list)
    rest: Wire | None = None
    written_as = "array"

    def at(self, index: int) -> Wire | None:
        return self.prefix[index] if index < len(self.prefix) else self.rest

    def inner(self) -> Iterable[Wire]:
        return [*self.prefix, self.rest] if self.rest else self.prefix

    @property
    def reshapes(self) -> bool:
        return False


@dataclass(eq=False, repr=False)
class Pairs(Wire):
    """A map, as `[{"key": ..., "value": ...}]`."""

    key: Wire = field(default_factory=Anything)
    value: Wire = field(default_factory=Anything)
    written_as = "array"

    def inner(self) -> Iterable[Wire]:
        return self.key, self.value


@dataclass(eq=False, repr=False)
class Maybe(Wire):
    """`[value]`, or `[]` for `empty`: a way to say null or absent that spends no union."""

    value: Wire
    empty: Any
    written_as = "array"

    def inner(self) -> Iterable[Wire]:
        return (self.value,)


@dataclass(frozen=True)
class Member:
    #: The caller's key. None if the value's own members are to be spliced into the container.
    name: str | None
    wire: Wire
    required: bool = True


@dataclass(eq=False, repr=False)
class Record(Wire):
    """An object, with its members by the keys that the server writes."""

    members: dict[str, Member] = field(default_factory=dict)
    others: Wire | None = None
    written_as = "object"

    def inner(self) -> Iterable[Wire]:
        return [*(member.wire for member in self.members.values()), *([self.others] if self.others else [])]

    @property
    def reshapes(self) -> bool:
        return any(key != member.name for key, member in self.members.items())


class Slots(Record):
    """A tuple, as `{"0": ..., "1": ..., "rest": [...]}`."""

    @property
    def reshapes(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class Box(Wire):
    """`{key: value}`, for the value alone."""

    key: str
    value: Wire
    written_as = "object"

    def inner(self) -> Iterable[Wire]:
        return (self.value,)


@dataclass(eq=False, repr=False)
class Union(Wire):
    members: list[Wire]

    def inner(self) -> Iterable[Wire]:
        return self.members

    @property
    def reshapes(self) -> bool:
        return False


def options(wire: Wire) -> Iterator[Wire]:
    """The forms that a value may take here, with unions opened."""
    if isinstance(wire, Union):
        for member in wire.members:
            yield from options(member)
    else:
        yield wire


def reachable(root: Wire) -> dict[Wire, list[Wire]]:
    """Each node, nearest first, with the nodes that hold it."""
    holders: dict[Wire, list[Wire]] = defaultdict(list, {root: []})
    found = [root]
    for wire in found:
        for inner in wire.inner():
            if inner not in holders:
                found.append(inner)
            holders[inner].append(wire)
    return holders


def reshaped(root: Wire) -> set[Wire]:
    """The nodes at or below which the shape differs from the caller's."""
    holders = reachable(root)
    todo = [wire for wire in holders if wire.reshapes]
    found = set(todo)
    for wire in todo:
        todo += (fresh := set(holders[wire]) - found)
        found |= fresh
    return found


def nesting(root: Wire) -> tuple[int, int]:
    """The most objects and arrays inside one another, and how many ways back into a recursion that leaves out."""
    heights: dict[Wire, int | None] = {root: None}
    stack = [(root, iter(root.inner()))]
    loops = 0
    while stack:
        wire, rest = stack[-1]
        if inner := next((each for each in rest if each not in heights), None):
            heights[inner] = None
            stack.append((inner, iter(inner.inner())))
            continue
        below = [heights[each] for each in wire.inner()]
        loops += below.count(None)
        own = 2 if isinstance(wire, Pairs) else wire.token in ("object", "array")
        heights[wire] = own + max(filter(None, below), default=0)
        stack.pop()
    return heights[root] or 0, loops
