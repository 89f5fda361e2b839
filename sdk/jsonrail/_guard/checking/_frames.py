"""The open objects, arrays and string of a document, and the views of a value that is still being built."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jsonrail._guard._text import append_piece
from jsonrail._guard.checking._prefixes import StringPrefix
from jsonrail._outputs._shapes import Shape, ShapeTable, ValueSlot
from jsonrail._types._events import Event, TextAdded, ValueDone
from jsonrail_schema._for_sdk import child_pointer, members_of

#: A typed view is built by recursion, so it leaves out open containers below this depth.
_DEEPEST_TYPED = 130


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


class Unfinished(NamedTuple):
    """An object or array that has not ended, as a typed view is given it."""

    #: Its finished members. It is the same dict or list for as long as it is open, and only grows.
    members: Any
    #: The containers and strings in it that have not ended either, by key or index.
    open_members: Mapping[Any, Unfinished | str | None]
    #: The shapes that it may still have, if those are known.
    live: tuple[Shape, ...] = ()


def unfinished(frames: list[ContainerFrame], open_string: str | None) -> Unfinished | str | None:
    """The document that these frames are reading. The outermost frame only holds it."""
    inner: Unfinished | str | None = open_string if len(frames) <= _DEEPEST_TYPED else None
    for frame in reversed(frames[1:_DEEPEST_TYPED]):
        is_between_members = frame.member_pointer is None
        inner = Unfinished(frame.kept, {} if is_between_members else {frame.next_step: inner}, frame.live)
    return inner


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


class OpenString:
    """The string that is being read: its text so far, the shapes that it may have, and what has been announced."""

    __slots__ = ("announced", "is_visible", "parts", "prefix", "shapes")

    def __init__(self, shapes: tuple[Shape, ...], *, may_show: bool) -> None:
        #: The shapes with which it began.
        self.shapes = shapes
        self.parts: list[str] = []
        #: How many of the parts have been announced.
        self.announced = 0
        self.prefix: StringPrefix | None = None
        #: Whether partials show it as it grows. They do not while it may turn out to be an enum's value.
        self.is_visible = may_show
        for shape in shapes:
            if shape.checks_prefix and self.prefix is None:
                self.prefix = StringPrefix(shapes)
            if shape.shown_whole:
                self.is_visible = False

    @property
    def live(self) -> tuple[Shape, ...]:
        return self.prefix.live if self.prefix else self.shapes

    def start_over(self) -> None:
        """Forget the text, which is about to be read anew."""
        self.parts = []
        self.announced = 0
        if self.prefix:
            self.prefix = StringPrefix(self.shapes)

    def take_unannounced(self) -> str:
        """The text that has come since the last call."""
        text = "".join(self.parts[self.announced :])
        if text:
            del self.parts[self.announced :]
            append_piece(self.parts, text)
        self.announced = len(self.parts)
        return text

    def announced_text(self) -> str:
        """All the text, which then counts as announced. It is kept joined, so that the next call is cheap."""
        self.parts = ["".join(self.parts)]
        self.announced = 1
        return self.parts[0]


class Extent(NamedTuple):
    """How large an open string or array is, and may be. The rule for repetition needs this."""

    #: The characters or items so far.
    size: int
    #: The largest minimum among the live shapes.
    minimum: int = 0
    #: The largest maximum among them. It is None if any of them has no maximum.
    maximum: int | None = None
    #: Whether no item can be free text.
    holds_labels: bool = False


def string_extent(string: OpenString | None) -> Extent:
    if string is None:
        return Extent(1)  # A key is open, and no bound is known for it.
    shapes = _declared(string.live)
    minimum = max((shape.min_length for shape in shapes), default=0)
    maximum = _loosest([_declared_maximum(shape, shape.max_length) for shape in shapes])
    # Measuring the string takes time, and only a minimum needs it.
    size = sum(map(len, string.parts)) if minimum else 1
    return Extent(size, minimum, maximum)


def array_extent(frame: ContainerFrame) -> Extent:
    size = len(frame.kept)
    arrays = _declared(frame.live)
    strings = [item for array in arrays for item in array.item(size).strings if not item.is_fallback]
    holds_labels = all(item.shown_whole or (item.typed and item.typed.coerced_to) for item in strings)
    minimum = max(array.min_items for array in arrays)
    maximum = _loosest([_declared_maximum(array, array.max_items) for array in arrays])
    return Extent(size, minimum, maximum, holds_labels)


def _declared(live: tuple[Shape, ...]) -> tuple[Shape, ...]:
    """The live shapes without those that take anything for a validator's sake, unless only those are left."""
    return tuple(shape for shape in live if not shape.is_fallback) or live


def _declared_maximum(shape: Shape, checked_early: int | None) -> int | None:
    if checked_early is None and shape.typed:
        return shape.typed.declared_max_size
    return checked_early


def _loosest(maximums: list[int | None]) -> int | None:
    if None in maximums:
        return None
    return max((maximum for maximum in maximums if maximum is not None), default=None)
