"""A builder that holds `Quoted` values to the source text.

A quoted value is not shown while it is read. When it is whole, it is looked up in the source. If it is there, it is
added in the source's own spelling. If the source has only something like it, the reply is rejected. If the source has
no trace of it, the nearest nullable value or list item is left out: the value itself, or an object or list that holds
it and has no trace in the source either. If there is none, the reply is rejected, so a default never takes its place.

What has been shown cannot be taken back. So an object or list that might have to be left out is not shown either,
until it has ended.

Take `{"lines": [{"name": "tea", "price": 2}, {"name": "cake", "price": 3}]}`, with `name` quoted and required, and a
source that has only "Tea". Each line is held back, since it is a list item and stands or falls with its name. The first
is shown as `{"name": "Tea", "price": 2}` when it ends. The second is read to its end, and then dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from jsonrail._guard._errors import misquoted
from jsonrail._guard.checking._builder import Builder
from jsonrail._guard.checking._frames import ContainerFrame, events_of
from jsonrail._guard.checking._lookup import quoted_reading, string_from_source
from jsonrail._guard.checking._rejections import ErrorList
from jsonrail._guard.checking._withdrawn import withdrawn
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._quoting import declared_shapes, item_slots
from jsonrail._outputs._shapes import Shape, ValueSlot
from jsonrail._outputs._typed import TypedNode
from jsonrail._types._errors import InvalidOutput, Misquoted
from jsonrail._types._events import Repair
from jsonrail._types._guard_options import GuardOptions, Miss
from jsonrail_schema._for_sdk import TYPES, Scalar, abbreviate, type_of

_QUOTABLE_TYPES = frozenset({"string", "integer", "number"})
_MAX_PASSAGE_LENGTH = 400


class _Removal(Enum):
    """How a value may be left out."""

    IMPOSSIBLE = auto()
    AS_NULL = auto()
    FROM_ITS_LIST = auto()


_WAYS_OUT = {_Removal.IMPOSSIBLE: "", _Removal.AS_NULL: ", or write null", _Removal.FROM_ITS_LIST: ", or leave it out"}
_OTHER_CHOICE = {
    _Removal.IMPOSSIBLE: ", or whichever passage is right",
    _Removal.AS_NULL: " or null",
    _Removal.FROM_ITS_LIST: ", or leave it out",
}


@dataclass
class _OpenValue:
    """What is known about a value that has begun, apart from what the builder checks."""

    #: The shapes that the caller's type names for it. Unlike a frame's live shapes, these never give way to a fallback.
    shapes: list[Shape]
    #: Whether it is marked as quoted, or lies in a list that is.
    is_quoted: bool
    removal: _Removal
    #: How many repairs had been made when it began.
    earlier_repairs: int
    #: Whether it is hidden until it ends, because of what it holds.
    is_held: bool = False
    #: The value because of which it is to be left out when it ends.
    doom: Miss | None = None
    #: The first value because of which one of its members was left out.
    loss: Miss | None = None
    #: Whether the source has any of the quoted values in it, or something like one.
    has_trace: bool = False


class QuotingBuilder(Builder):
    """A `Builder` for an output that has quoted values."""

    def __init__(self, compiled: JsonOutput, options: GuardOptions, pointer: str = "") -> None:
        super().__init__(compiled, options, pointer)
        assert options.source is not None
        self._source = options.source
        self._options = options
        #: There is one for each open container, and one for the scalar that is being read.
        self._open_values: list[_OpenValue] = []
        self._scalar_place = (0, 0)
        #: The values because of which something has been left out.
        self.losses: list[Miss] = []
        self._near_misses = [] if options.near_misses is None else options.near_misses.setdefault(compiled, [])
        self._earlier_misses = self._near_misses.copy()
        self._root_pointer = pointer
        #: The nullable values that are in the source, by pointer. Those in lists are left out, since items can move.
        self._found: dict[str, Scalar | str] = {}
        #: What the model wrote for each string that was respelled, by its pointer and its spelling in the source.
        self.written_strings: dict[tuple[str, str], str] = {}

    def on_scalar(self, start: int, end: int) -> None:
        """Hear from the parser where the scalar stands that it is about to finish."""
        self._scalar_place = (start, end)

    def refused_losses(self, offset: int) -> InvalidOutput | None:
        """The error for the values that have been left out, if the options refuse to lose any of them."""
        errors = ErrorList()
        self.add_losses(errors)
        if not errors:
            return None
        return errors.as_one(offset) if len(errors.named) > 1 else errors.first(offset)

    def add_losses(self, errors: ErrorList) -> None:
        """Add the values that have been left out to the errors, if there are any or the options refuse a loss."""
        refused = {miss.place for miss in self._refused(self.losses)}
        for miss in self.losses if errors or refused else ():
            if miss.place in refused or not miss.is_nullable:
                errors.add(miss.error)
            else:
                # A retry shows it as null without a word. That null is ours, so it is doubtful if the model copies it.
                errors.misquotes += miss.error.misquotes
                self._near_misses.append(miss)

    def _refused(self, misses: list[Miss]) -> Sequence[Miss]:
        refuses_losses = self._options.refuses_losses
        return refuses_losses(misses) if misses and refuses_losses else []

    def account_for_withdrawn(self, offset: int) -> None:
        """Make each place of the finished value doubtful from which an earlier reply's near miss has gone.

        Raises:
            Misquoted: The options refuse to lose that value.
        """
        doubtful = {repair.doubt for repair in self.repairs}
        for miss, place in withdrawn(self._earlier_misses, self.value, self._source):
            if miss.has_trace and self._refused([miss]):
                raise _given_up(miss, self._root_pointer + place, offset)
            if self._root_pointer + place not in doubtful:
                repair = Repair("not_in_source", offset, miss.pointer, miss.written, doubt=place)
                self.repairs.append(repair.inside(self._root_pointer))

    # The sink's methods

    def begin_object(self) -> None:
        self._begin_container("object")
        super().begin_object()

    def begin_array(self) -> None:
        self._begin_container("array")
        super().begin_array()

    def end(self) -> None:
        frame, current = self._frame, self._open_values[-1]
        if current.loss and not current.doom and all(shape.fault(frame.kept) for shape in frame.live):
            # It cannot do without what it has lost, as when a list has become too short.
            self._doom_nearest(current.loss)
            frame.live = self._shapes.anything.shapes
        if current.doom and not self._may_lose(current):
            self._refuse(current.doom)
            current.doom = None
        if current.doom:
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
            if spelling is not None:
                self._note_found(text)
            if spelling is None:
                self._miss(text, quoted_reading(text, current.shapes))
            elif spelling != text:
                if not self._source.find(text):
                    self.repairs.append(Repair("as_printed", self._scalar_place[0], pointer, text))
                self.written_strings[pointer, spelling] = text
                text = spelling
                string.parts = [text]
        if current.doom:
            self._string = None
            self._leave_out()
        else:
            super().end_string()
            self._release(text, pointer)

    def scalar(self, value: Scalar) -> None:
        if (
            value is None
            and self._options.kept_values
            and (pointer := self.next_pointer()) in self._options.kept_values
        ):
            # Told that it may write null for one value, a small model often does so for those beside it too.
            self.repairs.append(Repair("overruled", self._scalar_place[0], pointer, doubt=pointer))
            value = self._options.kept_values[pointer]
            if isinstance(value, str):
                self.begin_string()
                self.text(value)
                self.end_string()
                return
        json_type = type_of(value)
        current = self._begin("number" if json_type == "integer" else json_type)
        if current.is_quoted and not self._may_stay(value, current):
            self._miss(value, value)
        if current.doom:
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
        if is_found := bool(self._source.find(value)):
            self._note_found(value)
        return is_found or not self._frame.slot.numbers

    def _note_found(self, value: Scalar | str) -> None:
        self._note_trace()
        if self._open_values[-1].removal is _Removal.AS_NULL and all(each.key is not None for each in self._frames[1:]):
            self._found[self.pointer()] = value

    def _note_trace(self) -> None:
        for each in self._open_values:
            each.has_trace = True

    def _miss(self, written: Any, reading: Any) -> None:
        """The value that is being read was not found. `reading` is what was looked for, such as a string's date."""
        pointer, passage = self.pointer(), self._source.resembling(reading)
        if passage is not None:
            self._note_trace()
        error = misquoted(self._complaint(written, passage), pointer)
        is_nullable = self._open_values[-1].removal is _Removal.AS_NULL
        error.misquotes = ((*self._scalar_place, "null" if is_nullable else "..."),)
        error.found = self._found
        if pointer and isinstance(reading, str):
            error.alternatives = self._alternatives(
                pointer, [passage] if passage else self._source.other_dates(reading)
            )
        inner = pointer.removeprefix(self._root_pointer)
        miss = Miss(error, inner, written, passage, self._scalar_place, is_nullable, has_trace=passage is not None)
        if self._doom_nearest(miss):
            self.repairs.append(Repair("not_in_source", self._scalar_place[0], pointer, written))

    def _complaint(self, written: Any, passage: str | None) -> str:
        """Name the value and what the model may have meant. Leaving it out must stay an easy answer."""
        if passage is not None:
            remedy = f"The nearest there is {abbreviate(passage, _MAX_PASSAGE_LENGTH)}. Use that if it is the value"
        elif isinstance(written, str) and (dates := self._source.other_dates(written)):
            remedy = f"The dates there are: {', '.join(map(abbreviate, dates))}"
        else:
            remedy = "Copy the value from there"
        way_out = _WAYS_OUT[self._open_values[-1].removal]
        return f"{abbreviate(written)} is not in the source text. {remedy}{way_out}."

    def _alternatives(self, pointer: str, passages: list[str]) -> str | None:
        choices = " or ".join(abbreviate(passage, _MAX_PASSAGE_LENGTH) for passage in passages)
        other_choice = _OTHER_CHOICE[self._open_values[-1].removal]
        return f"{abbreviate(pointer[1:], _MAX_PASSAGE_LENGTH)}: {choices}{other_choice}" if choices else None

    def _doom_nearest(self, miss: Miss) -> bool:
        """Mark the nearest value that may be left out. If there is none, reject the reply and return False."""
        for depth in reversed(range(len(self._open_values))):
            candidate = self._open_values[depth]
            if candidate.removal is _Removal.IMPOSSIBLE:
                continue
            is_container = depth + 1 < len(self._frames)
            if not self._may_lose(candidate) or (is_container and self._frames[depth + 1] in self._shown_frames()):
                break
            candidate.doom = candidate.doom or miss
            if depth:
                parent = self._open_values[depth - 1]
                parent.loss = parent.loss or miss
            return True
        self._refuse(miss)
        return False

    def _refuse(self, miss: Miss) -> None:
        self._near_misses.append(miss)
        # A model that is asked again keeps its other values only if it is shown them, so the reply is read to its end.
        if self._refused([miss]):
            self._reads_on = True
        self._reject(miss.error)

    def _may_lose(self, value: _OpenValue) -> bool:
        return not value.has_trace or (value.removal is _Removal.AS_NULL and self._options.prefers_doubt)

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
        current = _OpenValue(shapes, is_quoted, _removal(slot, parents, frame), len(self.repairs))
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
        assert current.doom
        self.losses.append(replace(current.doom, has_trace=current.has_trace))
        if current.has_trace:
            self._near_misses.append(current.doom)
        doubt = pointer if current.removal is _Removal.AS_NULL else frame.pointer
        self.repairs[current.earlier_repairs :] = [
            replace(repair, doubt=doubt) if repair.kind == "not_in_source" else repair
            for repair in self.repairs[current.earlier_repairs :]
        ]
        if current.is_held and not self.errors:
            self._muted = None
        if current.removal is _Removal.AS_NULL:
            super().scalar(None)
            return
        if self._muted is frame and not self.errors:
            self._muted = None
        frame.member_pointer = None


def _given_up(miss: Miss, pointer: str, offset: int) -> Misquoted:
    nearest = f"has {abbreviate(miss.passage, _MAX_PASSAGE_LENGTH)}" if miss.passage else "has a part of it"
    return misquoted(f"{abbreviate(miss.written)} has been left out, but the source text {nearest}.", pointer, offset)


def _member_slot(parent: Shape, frame: ContainerFrame) -> ValueSlot:
    return parent.item(len(frame.kept)) if frame.key is None else parent.member(frame.key)


def _is_label(current: _OpenValue, value: Any) -> bool:
    """Whether the value is an enum's, such as "unknown" beside a quoted string. Those need not be in the source."""
    return any(shape.is_label and type_of(value) in shape.types and not shape.fault(value) for shape in current.shapes)


def _is_nullable(slot: ValueSlot) -> bool:
    shapes = [shape for shape in declared_shapes(slot) if not _has_unstated_type(shape)]
    return any("null" in shape.types and not shape.fault(None) for shape in shapes)


def _has_unstated_type(shape: Shape) -> bool:
    """Whether it takes null only for want of a type, as an IP address or a schema with only `properties` does."""
    is_opaque = any(isinstance(node, TypedNode) for node in shape.nodes)
    return shape.types == TYPES and (is_opaque or bool(shape.declared_keys))


def _removal(slot: ValueSlot, parents: list[Shape], frame: ContainerFrame) -> _Removal:
    """How the member that `frame` is reading may be left out. `parents` are the frame's shapes."""
    if frame.key is None and parents and all(len(frame.kept) >= parent.prefix_count for parent in parents):
        return _Removal.FROM_ITS_LIST
    return _Removal.AS_NULL if _is_nullable(slot) else _Removal.IMPOSSIBLE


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
        # The empty key stands for those that are not declared, as in a dict.
        keys = (*shape.declared_keys, *shape.required, "")
        slots += [slot for slot in map(shape.member, keys) if not _is_nullable(slot)]
    if "array" in shape.types:
        items = item_slots(shape)
        slots += [slot for slot in items[: shape.prefix_count] if not _is_nullable(slot)]
        if shape.min_items > shape.prefix_count:
            slots += items[shape.prefix_count :]
    return slots
