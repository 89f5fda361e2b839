"""The open objects and arrays of a document, and the views of a value that is still being built."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jsonrail._outputs._shapes import Shape
from jsonrail._outputs._slots import ShapeTable, ValueSlot
from jsonrail._types._events import Event, TextAdded, ValueDone
from jsonrail_schema._for_sdk import child_pointer, members_of


class ContainerFrame:
    """An object or array that has begun and not yet ended."""

    __slots__ = (
        *("pointer", "start", "live", "shown", "kept"),
        *("key", "member_pointer", "slot", "slot_by_shape", "has_uniform_items", "item_keys"),
    )

    def __init__(self, pointer: str, start: int, live: tuple[Shape, ...], shown: Any, kept: Any) -> None:
        self.pointer = pointer
        #: The offset of its opening bracket in the reply.
        self.start = start
        #: The shapes that it may still have.
        self.live = live
        #: Its finished members, once for events and partials and once for the result.
        self.shown = shown
        self.kept = kept

        #: The key and pointer of the member that is being read. Between members, both are None.
        self.key: str | None = None
        self.member_pointer: str | None = None
        #: The slot of that member.
        self.slot: ValueSlot
        #: If several shapes are live, the slot that each of them has for that member.
        self.slot_by_shape: tuple[ValueSlot, ...] = ()
        #: Whether every further item has the same slot, and needs no counting.
        self.has_uniform_items = False
        #: The `equality_key` of each item, if some shape wants them to be unique.
        self.item_keys: set[str] | None = None

    def open_member(self, slots: dict[Shape, ValueSlot], shapes: ShapeTable) -> bool:
        """Set the slot of the next member, given each live shape's. Returns False if none takes any value there."""
        slots = {shape: slot for shape, slot in slots.items() if slot.shapes}
        if not slots:
            return False
        self.live = tuple(slots)
        if len(slots) == 1:
            self.slot = slots[self.live[0]]
            self.slot_by_shape = ()
        else:
            self.slot_by_shape = tuple(slots.values())
            self.slot = shapes.union(self.slot_by_shape)
        return True

    def open_unchecked_member(self, shapes: ShapeTable) -> None:
        """Let the next member be anything, since it has already been rejected."""
        self.slot = shapes.anything
        self.slot_by_shape = ()

    def narrow(self, member_shapes: tuple[Shape, ...]) -> None:
        """Keep the shapes whose slot has one of those that the finished member turned out to have."""
        pairs = zip(self.live, self.slot_by_shape, strict=True)
        fitting = tuple(shape for shape, slot in pairs if not slot.shape_set.isdisjoint(member_shapes))
        # None fits only if the member has been rejected, and then it says nothing about this frame.
        if fitting:
            self.live = fitting

    @property
    def next_step(self) -> str | int:
        """The key or index of the member that is being read."""
        return len(self.kept) if self.key is None else self.key


def snapshot(frames: list[ContainerFrame], open_string: str | None) -> Any:
    """The value so far. The open containers are copied, and the finished ones are shared."""
    inner: Any = open_string
    for frame in reversed(frames):
        copy = frame.shown.copy()
        if inner is not None and frame.key is None:
            copy.append(inner)
        elif inner is not None:
            copy[frame.key] = inner
        inner = copy
    # The outermost frame is a list that holds the document.
    return inner[0] if inner else None


def values_along(frames: list[ContainerFrame], steps: list[str]) -> list[tuple[Any, Any]]:
    """The shown and the kept value at the root and after each step of a pointer, as far as they have been read."""
    shown, kept = frames[0].shown, frames[0].kept
    found = []
    for depth, step in enumerate(("0", *steps)):
        key = int(step) if isinstance(kept, list) and step.isdecimal() else step
        is_open = depth + 1 < len(frames) and frames[depth].kept is kept and key == frames[depth].next_step
        if has_member(kept, key):
            shown, kept = shown[key], kept[key]
        elif is_open:
            shown, kept = frames[depth + 1].shown, frames[depth + 1].kept
        else:
            break
        found.append((shown, kept))
    return found


def has_member(value: Any, step: str | int) -> bool:
    """Whether a JSON value is an object with this key, or an array with this index."""
    if isinstance(value, dict):
        return step in value
    return isinstance(value, list) and isinstance(step, int) and 0 <= step < len(value)


def events_of(value: Any, pointer: str) -> Iterator[Event]:
    """The events of a whole value, in the order in which reading it would have made them."""
    if isinstance(value, dict | list):
        for step, member in members_of(value):
            yield from events_of(member, child_pointer(pointer, step))
    elif isinstance(value, str) and value:
        yield TextAdded(pointer, value)
    yield ValueDone(pointer, value)
