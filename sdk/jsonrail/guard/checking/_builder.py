"""The sink at the end of the line: it checks the caller's schema, builds the value and makes the events.

Each open object or array is a `_Frame` with the shapes that it may still have. A value's slot is the union of what
those shapes want there, and when it is whole, only the shapes that wanted one of its surviving shapes live on. The
reply is hopeless as soon as nothing survives.

The value is built twice over. One copy goes into events and partials. The other is private and is what gets
validated and returned, so nothing that a reader does to a partial can reach the result.
"""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any, NamedTuple

from jsonrail._compiling._shapes import Shape, Shapes, Slot
from jsonrail._types._errors import InvalidOutput
from jsonrail._types._events import Event, Repair, RepairKind, TextAdded, TextReplaced, ValueDone
from jsonrail.guard._faults import Fault, explain, invalid
from jsonrail.guard._text import keep
from jsonrail.guard.checking._prefixes import KeyPrefix, Prefix
from jsonrail_schema._for_sdk import Scalar, abbreviate, child_pointer, equality_key, exact_decimal

_SUBJECTS = {"object": "An object", "array": "An array", "string": "A string", "number": "A number"}


class Extent(NamedTuple):
    """The size of an open string or array, beside the sizes that the schema allows."""

    size: int
    minimum: int
    maximum: int | None
    #: No item of the array can be free text.
    holds_labels: bool = False


class _Frame:
    __slots__ = ("child", "kept", "key", "live", "pointer", "seen", "shown", "slot", "start", "steady", "wanted")

    def __init__(self, pointer: str, live: tuple[Shape, ...], shown: Any, kept: Any, start: int) -> None:
        self.pointer, self.live, self.shown, self.kept, self.start = pointer, live, shown, kept, start
        #: The current member's key, pointer and slot. In an array they are set when the item starts.
        self.key: str | None = None
        self.child: str | None = None
        self.slot: Slot
        #: With several live shapes, the slot that each wants for the current member.
        self.wanted: tuple[Slot, ...] = ()
        #: Every further item has the same slot and needs no counting.
        self.steady = False
        self.seen: set[str] | None = None


class Builder:
    """A `Sink` for one document, whose pointers all start with `pointer`."""

    def __init__(self, shapes: Shapes, pointer: str = "", *, keeps_digits: bool = False) -> None:
        self._shapes = shapes
        self.keeps_digits = keeps_digits
        # The document is the only item of a list, so that every value has a parent.
        self._frame = _Frame(pointer, (), [], [], 0)
        self._frame.slot, self._frame.child = shapes.root, pointer
        self._frames = [self._frame]
        #: The frame whose current key is a repeat. Its second value is checked and compared, but not shown.
        self._muted: _Frame | None = None
        self._parts: list[str] | None = None
        self._sent = 0
        self._hidden = False
        self._live: tuple[Shape, ...] = ()
        self._prefix: Prefix | None = None
        self._key: KeyPrefix | None = None
        self.events: list[Event] = []
        self.repairs: list[Repair] = []
        self.revision = 0
        #: Set by the parser: where the next object or array starts.
        self.offset = 0
        #: For the parser: how far before the end of the last piece of text its fault lies. A decoder may have held
        #: back the piece's start, so only its end has a known place in the reply.
        self.fault_distance: int | None = None
        #: The numbers that a float has rounded, by path.
        self.rounded: list[tuple[tuple[str | int, ...], Decimal]] = []

    @property
    def value(self) -> Any:
        """The private copy of the finished document."""
        return self._frames[0].kept[0]

    @property
    def has_begun(self) -> bool:
        """Whether there has been anything to show."""
        return len(self._frames) > 1 or bool(self._frames[0].kept) or (self._parts is not None and not self._hidden)

    def pointer(self) -> str:
        frame = self._frame
        return frame.pointer if frame.child is None else frame.child

    def repaired(self, kind: RepairKind, offset: int) -> None:
        frame, pointer = self._frame, self.pointer()
        if kind == "python_literal" and frame.child is None:
            pointer = child_pointer(pointer, len(frame.kept))
        self.repairs.append(Repair(kind, offset, pointer))

    # Objects and arrays

    def begin_object(self) -> None:
        slot = self._slot()
        self._push(slot.objects or self._wrong_type(slot, "object"), {}, {})

    def begin_array(self) -> None:
        slot = self._slot()
        self._push(slot.arrays or self._wrong_type(slot, "array"), [], [])

    def _push(self, live: tuple[Shape, ...], shown: Any, kept: Any) -> None:
        self._frame = _Frame(self.pointer(), live, shown, kept, self.offset)
        self._frames.append(self._frame)
        self.revision += self._muted is None

    def end(self) -> None:
        frame = self._frame
        live = self._survivors(frame.live, frame.kept)
        self._frames.pop()
        self._frame = self._frames[-1]
        try:
            self._add(frame.shown, frame.kept, live)
        except InvalidOutput:
            self._frames.append(frame)
            raise

    def _slot(self) -> Slot:
        """The slot of the value that starts now."""
        frame = self._frame
        if frame.child is None:
            index = len(frame.kept)
            frame.child = f"{frame.pointer}/{index}"
            if not frame.steady:
                self._plan_item(frame, index)
        return frame.slot

    def _plan_item(self, frame: _Frame, index: int) -> None:
        roomy = [shape for shape in frame.live if shape.max_items is None or index < shape.max_items]
        if not roomy:
            raise self._error([Fault("maxItems", frame.live[0].max_items)], "The array", frame.pointer)
        if not self._want(frame, {shape: shape.item(index) for shape in roomy}):
            raise invalid(f"An item at index {index} is not allowed.", "items", frame.child)
        if not index and any(shape.unique for shape in frame.live):
            frame.seen = set()
        only = frame.live[0]
        frame.steady = not (frame.wanted or only.unique) and only.max_items is None and index >= only.prefix_count

    def _want(self, frame: _Frame, slots: dict[Shape, Slot]) -> bool:
        """Set the slot of the next member. False if no shape takes any value there."""
        slots = {shape: slot for shape, slot in slots.items() if slot.shapes}
        if not slots:
            return False
        frame.live, wanted = tuple(slots), tuple(slots.values())
        frame.slot, frame.wanted = (self._shapes.union(wanted), wanted) if len(wanted) > 1 else (wanted[0], ())
        return True

    def _add(self, shown: Any, kept: Any, live: tuple[Shape, ...]) -> None:
        """Give a whole value to its parent."""
        frame = self._frame
        if frame.wanted:
            pairs = zip(frame.live, frame.wanted, strict=True)
            frame.live = tuple(shape for shape, slot in pairs if not slot.members.isdisjoint(live))
        key = frame.key
        if key is None:
            if frame.seen is not None:
                self._check_unique(frame, frame.seen, equality_key(kept))
            frame.shown.append(shown)
            frame.kept.append(kept)
        elif key not in frame.kept:
            frame.shown[key] = shown
            frame.kept[key] = kept
        elif equality_key(kept) != equality_key(frame.kept[key]):
            raise invalid(f"The key {abbreviate(key)} appears twice, with different values.", "duplicate", frame.child)
        if self._muted is None:
            self.events.append(ValueDone(frame.child, shown))  # type: ignore[arg-type]
        elif self._muted is frame:
            self._muted = None
        frame.child = frame.key = None

    def _check_unique(self, frame: _Frame, seen: set[str], item: str) -> None:
        if item in seen:
            frame.live = tuple(shape for shape in frame.live if not shape.unique)
            if not frame.live:
                raise self._error([Fault("uniqueItems")], "The array", frame.pointer)
        seen.add(item)

    def _survivors(self, live: tuple[Shape, ...], value: Any) -> tuple[Shape, ...]:
        """The shapes that a whole value has. Raises if there are none."""
        if len(live) == 1:
            if fault := live[0].fault(value):
                raise self._error([fault], abbreviate(value))
            return live
        faults = {shape: shape.fault(value) for shape in live}
        live = tuple(shape for shape, fault in faults.items() if not fault)
        if len(live) > 1 and any(shape.one_of for shape in live):
            verdicts = {node: live[0].judge(value, (node,)) for node in {n for shape in live for n in shape.one_of}}
            faults = {shape: next(filter(None, map(verdicts.get, shape.one_of)), None) for shape in live}
            live = tuple(shape for shape, fault in faults.items() if not fault)
        if not live:
            raise self._error(list(filter(None, faults.values())), abbreviate(value))
        return live

    def _error(self, faults: list[Fault], subject: str, pointer: str | None = None) -> InvalidOutput:
        fault = explain(faults, subject)
        pointer = self.pointer() if pointer is None else pointer
        return invalid(fault.message or "", fault.keyword, pointer + fault.pointer)

    def _wrong_type(self, slot: Slot, kind: str) -> tuple[Shape, ...]:
        if not slot.shapes:
            raise invalid("No value is allowed here.", "false", self.pointer())
        found = _SUBJECTS.get(kind, "A boolean" if kind == "boolean" else "Null")
        raise self._error([shape.type_fault(kind) for shape in slot.shapes], f"{found} is not allowed: the value")

    # Keys

    def known_key(self, key: str) -> bool:
        """Take a whole key at once, if it is one that has been allowed here before."""
        frame = self._frame
        if len(frame.live) > 1 or key in frame.kept or not (known := frame.live[0].known.get(key)):
            return False
        frame.key, step, frame.slot = known
        frame.child, frame.wanted = frame.pointer + step, ()
        return True

    def starts_known_key(self, text: str) -> bool:
        live = self._frame.live
        return len(live) == 1 and text in live[0].known_starts

    def begin_key(self) -> None:
        self._parts, self._key = [], KeyPrefix(self._frame.live)

    def end_key(self) -> None:
        assert self._parts is not None
        assert self._key is not None
        frame, key, prefix = self._frame, "".join(self._parts), self._key
        self._parts = self._key = None
        if self.known_key(key):
            return
        live = prefix.survivors(key)
        count = len(frame.kept) + (key not in frame.kept)
        roomy = [shape for shape in live if shape.max_properties is None or count <= shape.max_properties]
        if live and not roomy:
            raise self._error([Fault("maxProperties", live[0].max_properties)], "The object")
        if not self._want(frame, {shape: shape.member(key) for shape in roomy}):
            raise self._wrong_key(abbreviate(key), named=bool(live))
        step = child_pointer("", key)
        frame.key, frame.child = key, frame.pointer + step
        if not frame.wanted and frame.live[0].max_properties is None and key in frame.live[0].declared_keys:
            frame.live[0].known[key] = key, step, frame.slot
            if key.isidentifier():
                frame.live[0].known_starts.update(key[:stop] for stop in range(min(len(key), 32) + 1))
        if key in frame.kept and self._muted is None:
            self._muted = frame

    def _wrong_key(self, words: str, *, named: bool) -> InvalidOutput:
        live = self._frame.live
        allowed = [name for shape in live for name in shape.closed_keys or ()]
        is_closed = named or all(shape.closed_keys is not None for shape in live)
        message = f"The key {words} is not allowed."
        if allowed:
            message += f" The keys are {abbreviate(list(dict.fromkeys(allowed)), 400)}."
        return invalid(message, "additionalProperties" if is_closed else "propertyNames", self.pointer())

    # Strings

    def known_string(self, text: str) -> bool:
        """Take a whole string at once, if it is sure to pass."""
        frame = self._frame
        if frame.key is None and not frame.steady:
            return False
        slot = self._slot()
        if slot.any_string:
            if text and self._muted is None:
                self.events.append(TextAdded(frame.child, text))  # type: ignore[arg-type]
        elif text not in slot.known:
            return False
        self.revision += self._muted is None
        self._add(text, text, slot.strings)
        return True

    def begin_string(self) -> None:
        slot = self._slot()
        self._live = live = slot.strings or self._wrong_type(slot, "string")
        self._parts, self._sent = [], 0
        self._prefix = Prefix(live) if any(shape.watched for shape in live) else None
        self._hidden = self._muted is not None or any(shape.whole for shape in live)
        self.revision += not self._hidden

    def text(self, piece: str) -> None:
        assert self._parts is not None
        if self._key:
            if (index := self._key.feed(piece)) is not None:
                self.fault_distance, start = len(piece) - index, "".join(self._parts) + piece[: index + 1]
                raise self._wrong_key(f"starting {abbreviate(start)}", named=False)
        elif self._prefix:
            if failure := self._prefix.feed(piece):
                index, faults = failure
                self.fault_distance, start = len(piece) - index, "".join(self._parts) + piece[: index + 1]
                self._parts.append(piece[:index])
                raise self._error(faults, f"The string starting {abbreviate(start)}")
            if self._hidden and self._muted is None and not any(shape.whole for shape in self._prefix.live):
                self._hidden = False
        self._parts.append(piece)

    def end_string(self) -> None:
        assert self._parts is not None
        text = "".join(self._parts)
        live = self._survivors(self._prefix.live if self._prefix else self._live, text)
        self.flush()
        if self._hidden and self._muted is None:
            self.revision += 1
            if len(self._live) == 1 and self._live[0].words:
                self._frame.slot.known.add(text)
        self._add(text, text, live)
        self._parts = self._prefix = None

    def flush(self) -> None:
        """Announce the text that the open string has gained."""
        parts = self._parts
        if parts and self._sent < len(parts) and not (self._hidden or self._key):
            if text := "".join(parts[self._sent :]):
                del parts[self._sent :]
                keep(parts, text)
                self.events.append(TextAdded(self.pointer(), text))
                self.revision += 1
            self._sent = len(parts)

    def takes(self, char: str) -> bool:
        """Whether the open string could go on with this character, as far as is known."""
        return self._prefix is None or self._prefix.takes(char)

    def replace_text(self, old: str, new: str) -> None:
        """Read the open string anew. That is impossible if a decoder has held back or changed its text."""
        if self._parts is None or "".join(self._parts) != old:
            raise invalid("The string mixes bare backslashes with what may be escapes.", "ambiguous")
        self.flush()
        self._parts = []
        if self._key:
            self._key = KeyPrefix(self._frame.live)
        elif self._prefix:
            self._prefix = Prefix(self._live)
        self._sent = 1
        self.text(new)
        if self._hidden or self._key:
            self._sent = 0
        else:
            self.events.append(TextReplaced(self.pointer(), new))
            self.revision += 1

    # Numbers and literals

    def expect(self, kind: str) -> None:
        """A value of this type has started."""
        slot = self._slot()
        if not slot.of(kind):
            self._wrong_type(slot, kind)

    def scalar(self, value: Scalar) -> None:
        slot, is_shown = self._slot(), self._muted is None
        if value is None:
            live = slot.nulls or self._wrong_type(slot, "null")
        elif value is True or value is False:
            live = slot.booleans or self._wrong_type(slot, "boolean")
        else:
            live = slot.numbers or self._wrong_type(slot, "number")
        if type(value) is Decimal:
            self._fraction(value, slot)
        else:
            self._add(value, value, live if slot.any_number and type(value) is int else self._survivors(live, value))
        self.revision += is_shown

    def _fraction(self, value: Decimal, slot: Slot) -> None:
        near = float(value)
        is_rounded = exact_decimal(near) != value
        # A validator of the caller's that sees the raw number gets a float unless that would lose digits.
        if slot.decimal and (is_rounded or all(shape.typed for shape in slot.numbers)):
            self._add(value if is_rounded else near, value, self._survivors(slot.numbers, value))
            return
        if math.isinf(near):
            raise invalid(f"The number {value} is too large for a float.", "type", self.pointer())
        if is_rounded and value == int(value) and not any("number" in shape.types for shape in slot.numbers):
            self._add(int(value), int(value), self._survivors(slot.numbers, int(value)))
            return
        frames = self._frames if is_rounded and self._muted is None else ()
        path = tuple(len(frame.kept) if frame.key is None else frame.key for frame in frames)
        self._add(near, near, self._survivors(slot.numbers, near))
        if path:
            self.rounded.append((path, value))

    # Views

    def snapshot(self) -> Any:
        """The value so far. Open containers are copied, and finished ones are shared."""
        frames, inner = self._frames, []
        if self._muted:
            frames = frames[: frames.index(self._muted) + 1]
        elif self._parts is not None and not (self._hidden or self._key):
            self.flush()
            self._parts[:] = inner = ["".join(self._parts)]
            self._sent = 1
        for frame in reversed(frames):
            copy = frame.shown.copy()
            if inner and frame.key is None:
                copy += inner
            elif inner:
                copy[frame.key] = inner[0]
            inner = [copy]
        return inner[0][0] if inner[0] else None

    def find(self, steps: list[str]) -> list[tuple[Any, Any]]:
        """The shown and the private value at the root and after each step, as far as they have been read."""
        shown, kept, path = self._frames[0].shown, self._frames[0].kept, []
        for depth, step in enumerate(("0", *steps)):
            key = int(step) if isinstance(kept, list) and step.isdecimal() else step
            frames = self._frames[depth : depth + 2]
            if key in kept if isinstance(kept, dict) else isinstance(key, int) and key < len(kept):
                shown, kept = shown[key], kept[key]
            elif len(frames) == 2 and frames[0].kept is kept and key in (frames[0].key, len(kept)):
                shown, kept = frames[1].shown, frames[1].kept
            else:
                break
            path.append((shown, kept))
        return path

    def string_extent(self) -> Extent:
        """How long the open string is, and how long the schema allows it to be."""
        live = () if self._key else self._live
        minimum = max((shape.min_length for shape in live), default=0)
        # Measuring the string takes time, and only a minimum needs it.
        size = sum(map(len, self._parts or ())) if minimum else 1
        return Extent(size, minimum, _greatest([shape.max_length for shape in live]))

    def array_extent(self, since: int) -> Extent | None:
        """The same for the innermost container that has been open since this offset, if that is an array."""
        frame = next(frame for frame in reversed(self._frames) if frame.start <= since)
        if not isinstance(frame.kept, list) or not frame.live:
            return None
        size = len(frame.kept)
        items = [item for shape in frame.live for item in shape.item(size).strings]
        return Extent(
            size,
            max(shape.min_items for shape in frame.live),
            _greatest([shape.max_items for shape in frame.live]),
            holds_labels=all(item.whole or (item.typed and item.typed.coerced_to) for item in items),
        )

    def declares_key_starting(self, text: str) -> bool:
        """Whether the open object declares a key that starts with this text."""
        return any(key.startswith(text) for shape in self._frame.live for key in shape.declared_keys)


def _greatest(bounds: list[int | None]) -> int | None:
    """The loosest of some upper bounds, where None is no bound."""
    return None if None in bounds else max((bound for bound in bounds if bound is not None), default=None)
