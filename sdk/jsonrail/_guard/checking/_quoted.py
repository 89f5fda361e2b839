"""A builder that holds `Quoted` values to the source text.

A quoted value is not shown while it is read. When it is whole, it is looked up in the source. If it is there, it is
added in the source's own spelling. If not, the nearest thing around it that may be left out is left out: the value
itself, or an object or list that holds it. If nothing may be, the reply is rejected.

What has been shown cannot be taken back. So an object or list that might have to be left out is not shown either,
until it has ended.

Take `{"lines": [{"name": "tea", "price": 2}, {"name": "cake", "price": 3}]}`, with `name` quoted and required, and a
source that has only "Tea". Each line is held back, since it is a list item and stands or falls with its name. The first
is shown as `{"name": "Tea", "price": 2}` when it ends. The second is read to its end, and then dropped.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from jsonrail._guard._errors import invalid
from jsonrail._guard.checking._builder import Builder
from jsonrail._guard.checking._frames import ContainerFrame, events_of
from jsonrail._guard.checking._lookup import reads_as_value, string_from_source
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._quoting import declared_shapes, item_slots
from jsonrail._outputs._shapes import Shape
from jsonrail._outputs._slots import ValueSlot
from jsonrail._outputs._typed import TypedNode
from jsonrail._types._errors import InvalidOutput
from jsonrail._types._events import Repair
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema._for_sdk import TYPES, Scalar, abbreviate, type_of

_QUOTABLE_TYPES = frozenset({"string", "integer", "number"})
_MAX_SUGGESTION_LENGTH = 400


class _Removal(Enum):
    """How a value may be left out."""

    IMPOSSIBLE = auto()
    AS_NULL = auto()
    FROM_ITS_PARENT = auto()


@dataclass
class _OpenValue:
    """What is known about a value that has begun, apart from what the builder checks."""

    #: The shapes that the caller's type names for it. Unlike a frame's live shapes, these never give way to a fallback.
    shapes: list[Shape]
    #: Whether it is marked as quoted, or lies in a list that is.
    is_quoted: bool
    removal: _Removal
    #: Whether it is hidden until it ends, because of what it holds.
    is_held: bool = False
    #: Whether it is to be left out when it ends.
    is_doomed: bool = False
    #: The error for the first of its members that was left out.
    loss: InvalidOutput | None = None


class QuotingBuilder(Builder):
    """A `Builder` for an output that has quoted values."""

    def __init__(self, compiled: JsonOutput, options: GuardOptions, pointer: str = "") -> None:
        super().__init__(compiled, options, pointer)
        assert options.source is not None
        self._source = options.source
        #: There is one for each open container, and one for the scalar that is being read.
        self._open_values: list[_OpenValue] = []
        self._scalar_offset = 0
        #: Each key that was written and left out, with the kept copy of its object. It may show the object's class.
        self.lost_keys: list[tuple[object, str]] = []
        #: What the model wrote for each string that was respelled, by its pointer and its spelling in the source.
        self.written_strings: dict[tuple[str, str], str] = {}

    def on_scalar(self, start: int, end: int) -> None:
        """Hear from the parser where the scalar starts that it is about to finish."""
        self._scalar_offset = start

    # The sink's methods

    def begin_object(self) -> None:
        self._begin_container("object")
        super().begin_object()

    def begin_array(self) -> None:
        self._begin_container("array")
        super().begin_array()

    def end(self) -> None:
        frame, current = self._frame, self._open_values[-1]
        if current.loss and not current.is_doomed and all(shape.fault(frame.kept) for shape in frame.live):
            # It cannot do without what it has lost, as when a list has become too short.
            self._doom_nearest(current.loss)
            frame.live = self._shapes.anything.shapes
        if current.is_doomed:
            self._frames.pop()
            self._frame = self._frames[-1]
            self._leave_out()
        else:
            super().end()
            self._release(frame.shown, frame.pointer)

    def known_string(self, text: str) -> bool:
        return False

    def begin_string(self) -> None:
        current = self._begin("string")
        if current.is_quoted:
            self._hold(current)
        super().begin_string()
        if current.is_quoted and self._string:
            # It is the source's spelling that has to be valid, so the text is only judged once it is whole.
            self._string.prefix = None

    def end_string(self) -> None:
        string, current, pointer = self._string, self._open_values[-1], self.pointer()
        assert string is not None
        text = "".join(string.parts)
        has_right_type = bool(self._frame.slot.strings)
        if current.is_quoted and has_right_type and not _is_label(current, text):
            spelling = self._spelling(text, current, string.shapes)
            if spelling is None:
                self._miss(text)
            elif spelling != text:
                if not self._source.find(text):
                    self.repairs.append(Repair("as_printed", self._scalar_offset, pointer, text))
                self.written_strings[pointer, spelling] = text
                text = spelling
                string.parts = [text]
        if current.is_doomed:
            self._string = None
            self._leave_out()
        else:
            super().end_string()
            self._release(text, pointer)

    def scalar(self, value: Scalar) -> None:
        json_type = type_of(value)
        current = self._begin("number" if json_type == "integer" else json_type)
        if current.is_quoted and not self._may_stay(value, current):
            self._miss(value)
        if current.is_doomed:
            self._leave_out()
        else:
            super().scalar(value)
            self._open_values.pop()

    # Looking values up

    def _spelling(self, text: str, current: _OpenValue, live: tuple[Shape, ...]) -> str | None:
        """The string to add for a quoted one, or None if it is valid but the source lacks it."""
        spelling = string_from_source(text, current.shapes, self._source)
        if spelling is not None:
            return spelling
        if all(shape.fault(text) for shape in live):
            return text  # The builder rejects it, and says which rule it breaks.
        if not any("string" in shape.types and not shape.fault(text) for shape in current.shapes):
            return next(iter(self._source.spellings(text)), None)  # Only the caller's validator can read it.
        return None

    def _may_stay(self, value: Scalar, current: _OpenValue) -> bool:
        """Whether a number or literal that is to be quoted is in the source, or is not for this class to judge."""
        if value is None or _is_label(current, value):
            return True
        if isinstance(value, bool):
            # Pydantic would turn true into the number 1.
            return not any(shape.is_coercion and "boolean" in shape.types for shape in current.shapes)
        return not self._frame.slot.numbers or bool(self._source.find(value))

    def _miss(self, written: Any) -> None:
        """The source lacks the value that is being read."""
        pointer = self.pointer()
        message = self._complaint(written)
        if self._doom_nearest(invalid(message, "quoted", pointer)):
            self.repairs.append(Repair("not_in_source", self._scalar_offset, pointer, written))

    def _complaint(self, written: Any) -> str:
        """A small model copies what the message quotes, so quote the passage that it may mean if there is one."""
        is_text = isinstance(written, str) and not any(reads_as_value(shape) for shape in self._open_values[-1].shapes)
        suggestion = self._source.resembling(written) if is_text else None
        if suggestion is not None:
            passage = abbreviate(suggestion, _MAX_SUGGESTION_LENGTH)
            return f"The value is not in the source text. Copy it exactly as it is written there: {passage}."
        dates = self._source.other_dates(written) if isinstance(written, str) else []
        if dates:
            return f"That date is not in the source text. The dates there are: {', '.join(map(abbreviate, dates))}."
        return f"{abbreviate(written)} is not in the source text. Copy the value from there exactly."

    def _doom_nearest(self, error: InvalidOutput) -> bool:
        """Mark the nearest value that may be left out. If there is none, reject the reply and return False."""
        for depth in reversed(range(len(self._open_values))):
            candidate = self._open_values[depth]
            if candidate.removal is _Removal.IMPOSSIBLE:
                continue
            is_container = depth + 1 < len(self._frames)
            if is_container and self._frames[depth + 1] in self._shown_frames():
                break
            candidate.is_doomed = True
            if depth:
                parent = self._open_values[depth - 1]
                parent.loss = parent.loss or error
            return True
        self._reject(error)
        return False

    # The life of a value

    def _begin(self, json_type: str) -> _OpenValue:
        """Work out what is known about a value that starts now."""
        slot = self._slot()
        frame = self._frame
        in_quoted_list = False
        parents: list[Shape] = []
        if self._open_values:
            parent = self._open_values[-1]
            in_quoted_list = parent.is_quoted
            parents = [shape for shape in frame.live if shape in parent.shapes] or parent.shapes
            # A class of a union that would ignore the key has no say in what becomes of its value.
            parents = [shape for shape in parents if frame.key in shape.declared_keys] or parents
            slot = self._shapes.union(tuple(_member_slot(shape, frame) for shape in parents))
        shapes = declared_shapes(slot)
        # A value of a type that is not declared here is for a validator of the caller's to convert.
        of_this_type = [shape for shape in shapes if shape in slot.of(json_type)] or shapes
        is_quoted = in_quoted_list or any(shape.quoted for shape in of_this_type)
        current = _OpenValue(shapes, is_quoted, _removal(slot, parents, frame))
        self._open_values.append(current)
        return current

    def _begin_container(self, json_type: str) -> None:
        current = self._begin(json_type)
        current.shapes = [shape for shape in current.shapes if json_type in shape.types]
        if current.removal is not _Removal.IMPOSSIBLE and _may_fall(tuple(current.shapes), current.is_quoted):
            self._hold(current)

    def _hold(self, current: _OpenValue) -> None:
        if self._muted is None:
            self._muted = self._frame
            current.is_held = True

    def _release(self, shown: Any, pointer: str) -> None:
        """A value has been added. If it was held, show all of it now."""
        if self._open_values.pop().is_held and not self.errors:
            self.events.extend(events_of(shown, pointer))
            self.revision += 1

    def _leave_out(self) -> None:
        """Drop the value that has just ended, and all that was noted about it."""
        frame, pointer = self._frame, self.pointer()
        path = tuple(each.next_step for each in self._frames)
        while self.rounded and self.rounded[-1][0][: len(path)] == path:
            self.rounded.pop()
        while self.positions and (next(reversed(self.positions)) + "/").startswith(pointer + "/"):
            self.positions.popitem()

        current = self._open_values.pop()
        if current.is_held and not self.errors:
            self._muted = None
        if current.removal is _Removal.AS_NULL:
            super().scalar(None)
            return
        if self._muted is frame and not self.errors:
            self._muted = None
        if frame.key is not None:
            self.lost_keys.append((frame.kept, frame.key))
        frame.key = frame.member_pointer = None


def _member_slot(parent: Shape, frame: ContainerFrame) -> ValueSlot:
    return parent.item(len(frame.kept)) if frame.key is None else parent.member(frame.key)


def _is_label(current: _OpenValue, value: Any) -> bool:
    """Whether the value is an enum's, such as "unknown" beside a quoted string. Those need not be in the source."""
    return any(shape.is_label and type_of(value) in shape.types and not shape.fault(value) for shape in current.shapes)


def _is_nullable(slot: ValueSlot) -> bool:
    shapes = [shape for shape in declared_shapes(slot) if not _is_opaque(shape)]
    return any("null" in shape.types and not shape.fault(None) for shape in shapes)


def _is_opaque(shape: Shape) -> bool:
    """Whether it takes anything only because the guard cannot look into its Python type, such as an IP address."""
    return shape.types == TYPES and any(isinstance(node, TypedNode) for node in shape.nodes)


def _removal(slot: ValueSlot, parents: list[Shape], frame: ContainerFrame) -> _Removal:
    """How the member that `frame` is reading may be left out. `parents` are the frame's shapes."""
    if frame.key is None and parents and all(len(frame.kept) >= parent.prefix_count for parent in parents):
        return _Removal.FROM_ITS_PARENT
    if _is_nullable(slot):
        return _Removal.AS_NULL
    if frame.key is not None and not any(parent.needs_key(frame.key) for parent in parents):
        return _Removal.FROM_ITS_PARENT
    return _Removal.IMPOSSIBLE


@lru_cache(maxsize=1024)
def _may_fall(containers: tuple[Shape, ...], is_quoted: bool) -> bool:
    """Whether an object or list with these shapes holds a quoted value that it cannot do without."""
    todo = [(shape, is_quoted) for shape in containers]
    for shape, in_quoted_list in todo:
        quoted = in_quoted_list or shape.quoted
        if quoted and not shape.is_label and not shape.types.isdisjoint(_QUOTABLE_TYPES):
            return True
        for slot in _essential_parts(shape):
            todo.extend((inner, quoted) for inner in declared_shapes(slot) if (inner, quoted) not in todo)
    return False


def _essential_parts(shape: Shape) -> list[ValueSlot]:
    """The slots of the members and items that cannot always be left out."""
    slots = []
    if "object" in shape.types:
        keys = [key for key in (*shape.declared_keys, *shape.required) if shape.needs_key(key)]
        slots += [slot for slot in map(shape.member, keys) if not _is_nullable(slot)]
    if "array" in shape.types:
        items = item_slots(shape)
        slots += [slot for slot in items[: shape.prefix_count] if not _is_nullable(slot)]
        if shape.min_items > shape.prefix_count:
            slots += items[shape.prefix_count :]
    return slots
