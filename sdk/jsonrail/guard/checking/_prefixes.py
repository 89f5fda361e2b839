"""Following a string or a key as it grows, to find the first character that no shape allows."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from jsonrail._compiling._shapes import Shape
from jsonrail._compiling._words import shared_length
from jsonrail.guard._faults import Fault
from jsonrail_schema import SchemaError

if TYPE_CHECKING:
    from jsonrail_schema._for_sdk import Recogniser

#: Patterns and coercions are followed this far. Beyond it they are judged when the string closes.
FOLLOWED = 4096

_PRINTABLE = re.compile(r"[ -~]*")
_DIALECT = re.compile(r"\(\?[^:]|\[\[|&&|--|~~|\\[^dDwWsS\W]|\\[<>]")
#: A count inside another, or a large one after an open repeat, multiplies the states that each character visits.
_COSTLY = re.compile(r"\d\d\}.*\)\{\d*,?\d\d|[*+].*\{\d*,?\d{3}")


@lru_cache(maxsize=256)
def _recogniser(pattern: str) -> Recogniser | None:
    from jsonrail_schema._for_sdk import Recogniser

    if "^" not in pattern or _COSTLY.search(pattern):
        return None
    try:
        return Recogniser(pattern, "regex", search=True)
    except SchemaError:
        return None


class Prefix:
    """The live shapes of one unfinished string."""

    def __init__(self, shapes: tuple[Shape, ...]) -> None:
        self.live = shapes
        self._length = 0
        self._head = ""
        self._needs_text = any(shape.words is not None for shape in shapes)
        # Pydantic's regex engines agree with ours only on plain patterns and printable ASCII.
        self._patterns = {
            shape: [
                (pattern, recogniser.fresh())
                for pattern in shape.patterns
                if not (shape.typed and _DIALECT.search(pattern)) and (recogniser := _recogniser(pattern))
            ]
            for shape in shapes
            if shape.patterns
        }

    def takes(self, char: str) -> bool:
        """Whether the lengths and enums leave room for this character."""
        text = self._head + char
        return any(
            (shape.max_length is None or self._length < shape.max_length)
            and (shape.words is None or shared_length(shape.words, text) == len(text))
            for shape in self.live
        )

    def feed(self, piece: str) -> tuple[int, list[Fault]] | None:
        """If no shape is left: the index of the character that ended the last ones, and their faults."""
        before, self._length = self._length, self._length + len(piece)
        if before < FOLLOWED or self._needs_text:
            self._head += piece
        failures = {
            shape: found for shape in self.live if shape.watched and (found := self._fails(shape, piece, before))
        }
        if not failures:
            return None if self.live else (0, [])
        self.live = tuple(shape for shape in self.live if shape not in failures)
        self._needs_text = any(shape.words is not None for shape in self.live)
        if self.live:
            return None
        last = max(index for index, _ in failures.values())
        return last, [fault for index, fault in failures.values() if index == last]

    def _fails(self, shape: Shape, piece: str, before: int) -> tuple[int, Fault] | None:
        found = []
        if shape.words is not None and (good := shared_length(shape.words, self._head)) < self._length:
            found.append((good - before, Fault("enum", shape.enum)))
        if shape.max_length is not None and self._length > shape.max_length:
            found.append((shape.max_length - before, Fault("maxLength", shape.max_length)))
        if before < FOLLOWED:
            piece = piece[: FOLLOWED - before]
            if shape.viable and (good := shape.viable(self._head[:FOLLOWED])) < before + len(piece):
                found.append((good - before, shape.type_fault("string")))
            followed = _PRINTABLE.match(piece)[0] if shape.typed else piece  # type: ignore[index]
            try:
                for pattern, recogniser in self._patterns.get(shape, ()):
                    if (index := recogniser.feed(followed)) is not None:
                        found.append((index, Fault("pattern", pattern)))
            except SchemaError:
                followed = ""  # It has too many readings to follow, so it is judged at the end.
            if len(followed) < len(piece):
                self._patterns.pop(shape, None)
        return min(found, key=lambda failure: failure[0], default=None)


class KeyPrefix:
    """The same for a key, where the live shapes are those of its object."""

    def __init__(self, shapes: tuple[Shape, ...]) -> None:
        self._text = ""
        self._live = {shape: shape.names and Prefix(shape.names.strings) for shape in shapes}

    def feed(self, piece: str) -> int | None:
        """If no shape allows the key any longer: the index of the character that ended the last."""
        before, last, text = len(self._text), 0, self._text + piece
        for shape, name in list(self._live.items()):
            end = failure[0] if name and (failure := name.feed(piece)) else len(piece)
            if shape.closed_keys is not None:
                self._text = text
                end = min(end, shared_length(shape.closed_keys, text) - before)
            if end < len(piece):
                del self._live[shape]
                last = max(last, end)
        return None if self._live else last

    def survivors(self, key: str) -> list[Shape]:
        """The shapes whose `propertyNames` allow the whole key."""
        return [shape for shape, name in self._live.items() if not (name and all(s.fault(key) for s in name.live))]
