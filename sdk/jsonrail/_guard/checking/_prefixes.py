"""Following a string or a key as it grows, to find the first character that no shape allows.

Each live shape may have rules that the start of a string can break: an enum, `maxLength`, an anchored pattern, or the
look of a number that Pydantic would coerce. Every piece of text drops the shapes that it breaks. When the last shape
goes, the string is hopeless, and the character at fault is the one up to which some shape held out.

With the shapes `{"enum": ["ebb"]}` and `{"maxLength": 2}`, the piece `even` breaks the first at index 1 and the second
at index 2. So the fault is `maxLength`, at index 2.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from jsonrail._guard._text import append_piece
from jsonrail._outputs._faults import Fault
from jsonrail._outputs._shapes import Shape
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import Recogniser, shared_length

#: Patterns and coercions are followed for this many characters. Beyond that, they are judged when the string closes.
FOLLOWED = 4096

# Pydantic's regex engines agree with ours only on printable ASCII, and on patterns without these constructs.
_PRINTABLE = re.compile(r"[ -~]*")
_PYDANTIC_ONLY = re.compile(r"\(\?[^:]|\[\[|&&|--|~~|\\[^dDwWsS\W]|\\[<>]")
#: A count inside another, or a large one after an open repeat, multiplies the states that each character visits.
_COSTLY = re.compile(r"\d\d\}.*\)\{\d*,?\d\d|[*+].*\{\d*,?\d{3}")


class DeadEnd(NamedTuple):
    """Where in a piece of text some shapes stop fitting, and why."""

    position: int
    faults: list[Fault]


@lru_cache(maxsize=256)
def _recogniser(pattern: str) -> Recogniser | None:
    """A recogniser for a pattern that is worth following. One without an anchor can still match at any later point."""
    if "^" not in pattern or _COSTLY.search(pattern):
        return None
    try:
        return Recogniser(pattern, "regex", search=True)
    except SchemaError:
        return None


def _fresh_recognisers(shape: Shape) -> dict[str, Recogniser]:
    recognisers = {}
    for pattern in shape.patterns:
        if shape.typed and _PYDANTIC_ONLY.search(pattern):
            continue
        if recogniser := _recogniser(pattern):
            recognisers[pattern] = recogniser.fresh()
    return recognisers


class StringPrefix:
    """The live shapes of one unfinished string."""

    def __init__(self, shapes: tuple[Shape, ...]) -> None:
        self.live = shapes
        self._length = 0
        #: The start of the string. All of it is kept while an enum is live.
        self._head = ""
        self._has_enum = any(shape.words is not None for shape in shapes)
        self._recognisers = {shape: _fresh_recognisers(shape) for shape in shapes if shape.patterns}

    def takes(self, char: str) -> bool:
        """Whether the lengths and enums leave room for this character."""
        text = self._head + char
        for shape in self.live:
            has_room = shape.max_length is None or self._length < shape.max_length
            if has_room and (shape.words is None or shared_length(shape.words, text) == len(text)):
                return True
        return False

    def feed(self, piece: str) -> DeadEnd | None:
        """Take more of the string. Returns the dead end if no shape is left."""
        if not self.live:
            return DeadEnd(0, [])
        start = self._length
        self._length += len(piece)
        if start < FOLLOWED or self._has_enum:
            self._head += piece

        broken: dict[Shape, tuple[int, Fault]] = {}
        for shape in self.live:
            if shape.checks_prefix and (faults := self._faults(shape, piece, start)):
                broken[shape] = min(faults, key=lambda placed: placed[0])
        if not broken:
            return None
        self.live = tuple(shape for shape in self.live if shape not in broken)
        self._has_enum = any(shape.words is not None for shape in self.live)
        if self.live:
            return None
        last = max(position for position, _ in broken.values())
        return DeadEnd(last, [fault for position, fault in broken.values() if position == last])

    def _faults(self, shape: Shape, piece: str, start: int) -> list[tuple[int, Fault]]:
        """The rules of a shape that the piece breaks, each with its index. The piece begins at `start`."""
        faults = []
        if shape.words is not None:
            fitting = shared_length(shape.words, self._head)
            if fitting < self._length:
                faults.append((fitting - start, Fault("enum", shape.enum)))
        if shape.max_length is not None and self._length > shape.max_length:
            faults.append((shape.max_length - start, Fault("maxLength", shape.max_length)))
        if start >= FOLLOWED:
            return faults
        piece = piece[: FOLLOWED - start]
        if shape.viable_length:
            fitting = shape.viable_length(self._head[:FOLLOWED])
            if fitting < start + len(piece):
                faults.append((fitting - start, shape.type_fault("string")))
        if shape in self._recognisers:
            faults += self._pattern_faults(shape, piece)
        return faults

    def _pattern_faults(self, shape: Shape, piece: str) -> list[tuple[int, Fault]]:
        """Feed a shape's patterns. Those that cannot be followed any further are judged when the string closes."""
        followed = piece
        if shape.typed and (printable := _PRINTABLE.match(piece)):
            followed = printable[0]
        can_go_on = len(followed) == len(piece)
        faults = []
        try:
            for pattern, recogniser in self._recognisers[shape].items():
                position = recogniser.feed(followed)
                if position is not None:
                    faults.append((position, Fault("pattern", pattern)))
        except SchemaError:
            can_go_on = False  # The text has too many readings.
        if not can_go_on:
            del self._recognisers[shape]
        return faults


class KeyPrefix:
    """One unfinished key, and the shapes of its object that still allow it."""

    def __init__(self, shapes: tuple[Shape, ...]) -> None:
        self._parts: list[str] = []
        self._length = 0
        #: Each live shape, with the state of its `propertyNames` if it has that keyword.
        self._live = {shape: StringPrefix(shape.key_slot.strings) if shape.key_slot else None for shape in shapes}

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def feed(self, piece: str) -> int | None:
        """Take more of the key. If no shape is left, returns the index of the character that ended the last one."""
        start = self._length
        self._length += len(piece)
        append_piece(self._parts, piece)
        last = 0
        for shape, name in list(self._live.items()):
            fitting = len(piece)
            if name and (dead_end := name.feed(piece)):
                fitting = dead_end.position
            if shape.closed_keys is not None:
                fitting = min(fitting, shared_length(shape.closed_keys, self.text) - start)
            if fitting < len(piece):
                del self._live[shape]
                last = max(last, fitting)
        return None if self._live else last

    def survivors(self) -> list[Shape]:
        """The shapes whose `propertyNames` allow the whole key."""
        return [
            shape
            for shape, name in self._live.items()
            if name is None or any(not name_shape.fault(self.text) for name_shape in name.live)
        ]
