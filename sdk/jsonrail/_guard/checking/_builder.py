"""The last sink that a document passes through: it checks the caller's schema, builds the value and makes the events.

Each open object or array is a `ContainerFrame` with the shapes that it may still have, its *live* shapes. The slot
of a member is the union of what those shapes want there. When the member is whole, only the shapes that wanted one of
its surviving shapes stay live. The reply is hopeless as soon as nothing survives.

For the output `Cat | Dog`, the text `{` opens a frame with both shapes. The key `"kind"` gets the slot
`"cat" | "dog"`. Its value `"dog"` leaves only `Dog` live, so a later key that only `Cat` allows is an error at once.

The value is built twice over. The *shown* copy goes into events and partials. The *kept* copy is private, and is what
gets validated and returned, so nothing that a reader does to a partial can reach the result.

A broken rule goes to `_reject`, which normally raises. If the options ask to read on, it notes the error instead. The
builder then shows nothing more, lets the rejected value be anything, and goes on checking the rest.

The `known_*` methods are the parser's fast path. They take a whole key or string in one call if it is sure to pass.
"""

from __future__ import annotations

from decimal import Decimal
from typing import Any, NamedTuple

from jsonrail._guard._errors import invalid
from jsonrail._guard.checking._frames import (
    ContainerFrame,
    Extent,
    OpenString,
    Unfinished,
    array_extent,
    has_member,
    snapshot,
    string_extent,
    unfinished,
)
from jsonrail._guard.checking._numbers import Unreadable, ValuePath, number_to_keep
from jsonrail._guard.checking._prefixes import KeyPrefix
from jsonrail._guard.checking._rejections import ErrorList, broken_rule, wrong_key, wrong_type
from jsonrail._guard.checking._unions import faults_in_union, misreading_would_win, possible_misreadings
from jsonrail._outputs._faults import Fault
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._shapes import FOREIGN, Shape, ValueSlot
from jsonrail._types._errors import InvalidOutput
from jsonrail._types._events import Event, Repair, RepairKind, TextAdded, TextReplaced, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema._for_sdk import Scalar, abbreviate, child_pointer, equality_key, exact_decimal

#: The fast path remembers this many characters of the start of a key.
_REMEMBERED_START = 32


class Partial(NamedTuple):
    """What has been shown of a document."""

    value: Any
    #: The pointers of the objects and arrays in it that have not ended.
    open_pointers: frozenset[str]


class Suspect(NamedTuple):
    """A value that a shape would misread, unless the caller's own validator changes it first."""

    shape: Shape
    value: Any
    pointer: str


class Builder:
    """A `Sink` for one document, whose pointers all start with `pointer`."""

    def __init__(self, compiled: JsonOutput, options: GuardOptions, pointer: str = "") -> None:
        self._shapes = compiled.shapes
        self._reads_on = options.all_errors or options.coerce
        #: Whether the parser must give every fraction as a Decimal.
        self.keeps_digits = compiled.has_decimals
        # A coercion may move a number into a Decimal's place, where even a trailing zero counts.
        self._keeps_zeros = options.coerce and compiled.has_decimals

        # The document is the only item of a list, so that every value has a parent.
        self._frame = ContainerFrame(pointer, 0, (), [], [])
        self._frame.slot = self._shapes.root
        self._frame.member_pointer = pointer
        self._frames = [self._frame]
        self._key: KeyPrefix | None = None
        self._string: OpenString | None = None
        #: The frame whose current member is checked but not shown, such as the second value of a repeated key.
        self._muted: ContainerFrame | None = None

        self.events: list[Event] = []
        self.repairs: list[Repair] = []
        self.revision = 0
        #: The errors that it has read past, and what had been shown before the first.
        self.errors = ErrorList()
        self._last_partial: Partial | None = None
        #: The error of a document that has none of its type's keys. It may be an example, so it is not raised here.
        self.foreign_error: InvalidOutput | None = None
        #: Whether the verdict will give each object the branch that it was written in, whichever Pydantic prefers.
        self.knows_branches = False
        self.suspects: list[Suspect] = []
        #: The numbers that a float has rounded, as they were written.
        self.rounded: list[tuple[ValuePath, Decimal]] = []
        #: Where each scalar is written in the reply, by pointer. A `PositionTracker` fills it.
        self.positions: dict[str, tuple[int, int]] = {}

        #: Set by the parser: where the next object or array starts.
        self.offset = 0
        #: For the parser: how far before the end of the last piece of text its fault lies. A decoder may have held
        #: back the piece's start, so only its end has a known place in the reply.
        self.fault_distance: int | None = None

    @property
    def value(self) -> Any:
        """The kept copy of the finished document."""
        return self._frames[0].kept[0]

    @property
    def has_begun(self) -> bool:
        """Whether there has been anything to show."""
        return len(self._frames) > 1 or bool(self._frames[0].kept or (self._string and self._string.is_visible))

    def pointer(self) -> str:
        """The pointer of the value that is being read. Between two members, it is that of their container."""
        frame = self._frame
        return frame.pointer if frame.member_pointer is None else frame.member_pointer

    def open_container(self) -> object:
        """The kept copy of the innermost object or array."""
        return self._frame.kept

    def next_pointer(self) -> str:
        """The pointer of the value that is being read, or of the item that comes next."""
        frame = self._frame
        if frame.member_pointer is None:
            return child_pointer(frame.pointer, len(frame.kept))
        return frame.member_pointer

    def repaired(self, kind: RepairKind, offset: int) -> None:
        # A literal is reported before the builder hears of it.
        pointer = self.next_pointer() if kind == "python_literal" else self.pointer()
        self.repairs.append(Repair(kind, offset, pointer))

    # Verdicts

    def _reject(self, error: InvalidOutput) -> tuple[Shape, ...]:
        """Raise an error, or note it and read on. Returns the shapes with which the rejected value goes on."""
        if not self._reads_on:
            raise error
        if not self.errors:
            self._last_partial = self.partial()
        self.errors.add(error)
        self._muted = self._frames[0]
        if self._string:
            self._string.is_visible = False
        return self._shapes.anything.shapes

    def _reject_type(self, slot: ValueSlot, json_type: str) -> tuple[Shape, ...]:
        return self._reject(wrong_type(slot, json_type, self.pointer()))

    def _survivors(self, live: tuple[Shape, ...], value: Any) -> tuple[Shape, ...]:
        """The shapes that a whole value has. It is rejected if there are none."""
        if len(live) == 1:
            fault = live[0].fault(value)
            return self._reject_value(value, [fault]) if fault else live
        faults = faults_in_union(live, value)
        survivors = tuple(shape for shape in live if shape not in faults)
        pydantic_picks = not (self.knows_branches and isinstance(value, dict))
        if not survivors or (faults and pydantic_picks and misreading_would_win(live, faults, value)):
            return self._reject_value(value, list(faults.values()))
        if faults and pydantic_picks and (misreading := possible_misreadings(faults, survivors)):
            self.suspects += [Suspect(shape, value, self.pointer()) for shape in misreading]
            return misreading + survivors
        return survivors

    def _reject_value(self, value: Any, faults: list[Fault]) -> tuple[Shape, ...]:
        faults = [fault for fault in faults if fault.is_misreading] or faults
        error = broken_rule(faults, abbreviate(value), self.pointer())
        if error.keyword == FOREIGN and len(self._frames) == 2:
            self.foreign_error = error
            return self._frame.live
        return self._reject(error)

    # Objects and arrays

    def begin_object(self) -> None:
        slot = self._slot()
        self._push(slot.objects or self._reject_type(slot, "object"), {}, {})

    def begin_array(self) -> None:
        slot = self._slot()
        live = slot.arrays or self._reject_type(slot, "array")
        self._push(live, [], [])
        if len(live) == 1 and live[0].uniform_item:
            self._frame.slot = live[0].uniform_item
            self._frame.has_uniform_items = True

    def _push(self, live: tuple[Shape, ...], shown: Any, kept: Any) -> None:
        self._frame = ContainerFrame(self.pointer(), self.offset, live, shown, kept)
        self._frames.append(self._frame)
        if self._muted is None:
            self.revision += 1

    def end(self) -> None:
        frame = self._frame
        live = self._survivors(frame.live, frame.kept)
        self._frame = self._frames[-2]
        # The frame stays on the stack until its parent has taken it, so that an error's partial still shows it.
        self._add(frame.shown, frame.kept, live)
        self._frames.pop()

    def _slot(self) -> ValueSlot:
        """The slot of the value that starts now."""
        frame = self._frame
        if frame.member_pointer is None:
            index = len(frame.kept)
            frame.member_pointer = f"{frame.pointer}/{index}"
            if not frame.has_uniform_items:
                self._open_item(frame, index)
        return frame.slot

    def _open_item(self, frame: ContainerFrame, index: int) -> None:
        with_room = [shape for shape in frame.live if shape.max_items is None or index < shape.max_items]
        if not with_room:
            self._reject(broken_rule([Fault("maxItems", frame.live[0].max_items)], "The array", frame.pointer))
            with_room = list(frame.live)
        if not frame.open_member({shape: shape.item(index) for shape in with_room}, self._shapes):
            self._reject(invalid(f"An item at index {index} is not allowed.", "items", frame.member_pointer))
            frame.open_unchecked_member(self._shapes)
            return
        if index == 0 and any(shape.unique_items for shape in frame.live):
            frame.item_keys = set()
        if len(frame.live) == 1:
            shape = frame.live[0]
            frame.has_uniform_items = index >= shape.prefix_count and shape.max_items is None and not shape.unique_items

    def _add(self, shown: Any, kept: Any, live: tuple[Shape, ...]) -> None:
        """Give a whole value, which has these shapes, to its parent."""
        frame = self._frame
        if frame.slot_by_shape:
            frame.narrow(live)
        key = frame.key
        if key is None:
            if frame.item_keys is not None:
                self._check_unique(frame, frame.item_keys, equality_key(kept))
            frame.shown.append(shown)
            frame.kept.append(kept)
        elif key not in frame.kept:
            frame.shown[key] = shown
            frame.kept[key] = kept
        elif equality_key(kept) != equality_key(frame.kept[key]):
            message = f"The key {abbreviate(key)} appears twice, with different values."
            raise invalid(message, "duplicate", frame.member_pointer)
        if self._muted is None:
            self.events.append(ValueDone(frame.member_pointer, shown))  # type: ignore[arg-type]
        elif self._muted is frame:
            self._muted = None
        frame.member_pointer = frame.key = None

    def _check_unique(self, frame: ContainerFrame, item_keys: set[str], item_key: str) -> None:
        if item_key in item_keys:
            allowing_repeats = tuple(shape for shape in frame.live if not shape.unique_items)
            if allowing_repeats:
                frame.live = allowing_repeats
            else:
                self._reject(broken_rule([Fault("uniqueItems")], "The array", frame.pointer))
        item_keys.add(item_key)

    # Keys

    def known_key(self, key: str) -> bool:
        """Take a whole key at once, if it has been allowed here before. Returns whether it was taken."""
        frame = self._frame
        if len(frame.live) > 1 or key in frame.kept:
            return False
        seen = frame.live[0].seen_keys.get(key)
        if not seen:
            return False
        frame.key, step, frame.slot = seen
        frame.member_pointer = frame.pointer + step
        frame.slot_by_shape = ()
        return True

    def starts_known_key(self, text: str) -> bool:
        """Whether this is the start of a key that has been allowed here before."""
        live = self._frame.live
        return len(live) == 1 and text in live[0].seen_key_starts

    def declares_key_starting(self, text: str) -> bool:
        """Whether the schema of the open object names a key that starts with this text."""
        return any(key.startswith(text) for shape in self._frame.live for key in shape.declared_keys)

    def begin_key(self) -> None:
        self._key = KeyPrefix(self._frame.live)

    def _key_text(self, key: KeyPrefix, piece: str) -> None:
        position = key.feed(piece)
        # When it reads on, `end_key` rejects the key, and can name all of it.
        if position is not None and not self._reads_on:
            self.fault_distance = len(piece) - position
            start = key.text[: len(key.text) - self.fault_distance + 1]
            raise wrong_key(f"starting {abbreviate(start)}", self._frame.live, self.pointer(), has_good_name=False)

    def end_key(self) -> None:
        assert self._key is not None
        prefix, self._key = self._key, None
        frame, key = self._frame, prefix.text
        if self.known_key(key):
            return
        step = child_pointer("", key)
        if self._open_member(frame, key, prefix.survivors()):
            self._remember_key(frame, key, step)
        else:
            frame.open_unchecked_member(self._shapes)
        frame.key = key
        frame.member_pointer = frame.pointer + step
        if key in frame.kept and self._muted is None:
            self._muted = frame

    def _open_member(self, frame: ContainerFrame, key: str, live: list[Shape]) -> bool:
        """Set the slot for a key's value, given the shapes that allow its name. Returns False if it is rejected."""
        count = len(frame.kept) if key in frame.kept else len(frame.kept) + 1
        with_room = [shape for shape in live if shape.max_properties is None or count <= shape.max_properties]
        if live and not with_room:
            self._reject(broken_rule([Fault("maxProperties", live[0].max_properties)], "The object", frame.pointer))
            with_room = live
        if frame.open_member({shape: shape.member(key) for shape in with_room}, self._shapes):
            return True
        self._reject(wrong_key(abbreviate(key), frame.live, frame.pointer, has_good_name=bool(live)))
        return False

    def _remember_key(self, frame: ContainerFrame, key: str, step: str) -> None:
        """Let the fast path take this key from now on. Only declared keys are kept, so the memory is bounded."""
        shape = frame.live[0]
        if len(frame.live) > 1 or shape.max_properties is not None or key not in shape.declared_keys:
            return
        shape.seen_keys[key] = key, step, frame.slot
        if key.isidentifier():
            shape.seen_key_starts.update(key[:stop] for stop in range(min(len(key), _REMEMBERED_START) + 1))

    # Strings

    def known_string(self, text: str) -> bool:
        """Take a whole string at once, if it is sure to pass. Returns whether it was taken."""
        frame = self._frame
        if frame.key is None and not frame.has_uniform_items:
            return False
        slot = self._slot()
        if not (slot.any_string or text in slot.seen_words):
            return False
        if self._muted is None:
            self.revision += 1
            if text and slot.any_string:
                self.events.append(TextAdded(frame.member_pointer, text))  # type: ignore[arg-type]
        self._add(text, text, slot.strings)
        return True

    def begin_string(self) -> None:
        slot = self._slot()
        shapes = slot.strings or self._reject_type(slot, "string")
        self._string = OpenString(shapes, may_show=self._muted is None)
        if self._string.is_visible:
            self.revision += 1

    def text(self, piece: str) -> None:
        string = self._string
        if string is None:
            assert self._key is not None
            self._key_text(self._key, piece)
        elif string.prefix is None:
            string.parts.append(piece)
        elif dead_end := string.prefix.feed(piece):
            self._reject_text(string, piece, dead_end.position, dead_end.faults)
        else:
            string.parts.append(piece)
            if not string.is_visible and self._muted is None:
                string.is_visible = not any(shape.shown_whole for shape in string.prefix.live)

    def _reject_text(self, string: OpenString, piece: str, position: int, faults: list[Fault]) -> None:
        """The character at this position of the piece fits no shape. What comes before it is still shown."""
        self.fault_distance = len(piece) - position
        string.parts.append(piece[:position])
        start = "".join(string.parts) + piece[position : position + 1]
        string.shapes = self._reject(broken_rule(faults, f"The string starting {abbreviate(start)}", self.pointer()))
        string.prefix = None
        string.parts.append(piece[position:])

    def end_string(self) -> None:
        string = self._string
        assert string is not None
        text = "".join(string.parts)
        live = self._survivors(string.live, text)
        if string.is_visible:
            self.flush()
        elif self._muted is None:
            self.revision += 1
            if len(string.shapes) == 1 and string.shapes[0].words:
                self._frame.slot.seen_words.add(text)
        self._add(text, text, live)
        self._string = None

    def flush(self) -> None:
        """Announce the text that the open string has gained."""
        string = self._string
        if string and string.is_visible and (text := string.take_unannounced()):
            self.events.append(TextAdded(self.pointer(), text))
            self.revision += 1

    def takes(self, char: str) -> bool:
        """Whether the open string could go on with this character, as far as is known."""
        prefix = self._string.prefix if self._string else None
        return prefix is None or prefix.takes(char)

    def replace_text(self, old: str, new: str) -> None:
        """Read the open string or key anew. That is impossible if a decoder has held back or changed its text."""
        if self._key and self._key.text == old:
            self.begin_key()
            self.text(new)
        elif self._string and "".join(self._string.parts) == old:
            self.flush()
            self._string.start_over()
            self.text(new)
            if self._string.is_visible:
                self.events.append(TextReplaced(self.pointer(), self._string.announced_text()))
                self.revision += 1
        else:
            raise invalid("The string mixes bare backslashes with what may be escapes.", "ambiguous")

    # Numbers and literals

    def expect(self, json_type: str) -> None:
        """A value of this type has started, though it is not whole yet."""
        slot = self._slot()
        if not slot.of(json_type):
            self._reject_type(slot, json_type)

    def scalar(self, value: Scalar) -> None:
        slot = self._slot()
        shown = kept = value
        if value is None:
            live = self._survivors(slot.nulls or self._reject_type(slot, "null"), value)
        elif value is True or value is False:
            live = self._survivors(slot.booleans or self._reject_type(slot, "boolean"), value)
        else:
            live = slot.numbers or self._reject_type(slot, "number")
            if type(value) is Decimal:
                shown, kept = self._read_fraction(value, slot)
            if not (slot.any_integer and type(value) is int):
                live = self._survivors(live, kept)
        is_shown = self._muted is None
        self._add(shown, kept, live)
        if is_shown:
            self.revision += 1

    def _read_fraction(self, written: Decimal, slot: ValueSlot) -> tuple[Scalar, Scalar]:
        """The shown and the kept form of a number with a fraction or an exponent."""
        nearest = float(written)
        is_rounded = exact_decimal(nearest) != written
        try:
            kept = number_to_keep(written, nearest, slot, is_rounded=is_rounded)
        except Unreadable as reason:
            self._reject(invalid(str(reason), "type", self.pointer()))
            return written, written
        if type(kept) is int:
            return kept, kept
        if isinstance(kept, Decimal):
            return (written if is_rounded else nearest), kept
        if is_rounded or (self._keeps_zeros and repr(nearest) != str(written)):
            self.rounded.append((tuple(frame.next_step for frame in self._frames), written))
        return nearest, nearest

    # Views

    def snapshot(self) -> Any:
        """The value so far, or None before there is anything."""
        if self._last_partial:
            return self._last_partial.value
        return snapshot(self._shown_frames(), self._shown_string())

    def unfinished(self) -> Unfinished | str | None:
        """The kept copy of what is shown, or None if the document has not begun, has ended or has failed."""
        return None if self.errors else unfinished(self._shown_frames(), self._shown_string())

    def _shown_string(self) -> str | None:
        if not (self._string and self._string.is_visible):
            return None
        self.flush()
        return self._string.announced_text()

    def partial(self) -> Partial:
        """The snapshot, and which of its parts are unfinished."""
        if self._last_partial:
            return self._last_partial
        return Partial(self.snapshot(), frozenset(frame.pointer for frame in self._shown_frames()[1:]))

    def _shown_frames(self) -> list[ContainerFrame]:
        if self._muted is None:
            return self._frames
        return self._frames[: self._frames.index(self._muted) + 1]

    def values_along(self, steps: list[str]) -> list[tuple[Any, Any]]:
        """The shown and the kept value at the root and after each step of a pointer, as far as they have been read."""
        frames = self._frames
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

    def string_extent(self) -> Extent:
        """How long the open string is, and how long the schema lets it be."""
        return string_extent(self._string)

    def array_extent(self, since: int) -> Extent | None:
        """The same for the innermost container that has been open since this offset, if that is an array."""
        frame = next(frame for frame in reversed(self._frames) if frame.start <= since)
        if frame is self._frames[0] or not isinstance(frame.kept, list):
            return None
        return array_extent(frame)
