"""The calls of a `Sink` as data, so that the decoder can wait for one, keep it, and pass it on later."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from jsonrail_schema._errors import JsonrailError
from jsonrail_schema._values._values import Scalar, Sink, abbreviate, equality_key

#: The name of a `Sink` method, then its argument if it has one.
SinkEvent = tuple[Any, ...]

_DEPTH_CHANGES = {
    **dict.fromkeys(("begin_object", "begin_array", "begin_key", "begin_string"), 1),
    **dict.fromkeys(("end", "end_key", "end_string"), -1),
}


class WireError(JsonrailError):
    """A value is in neither the wire's shape nor, unmistakably, the caller's."""


def wrong_form(problem: str) -> WireError:
    return WireError(f"The value does not have the form that was asked for: {problem}.")


class EventSink:
    """A sink that hands each call to one function, as a `SinkEvent`."""

    def __init__(self, handle: Callable[[SinkEvent], None]) -> None:
        self._handle = handle
        self.begin_object = partial(handle, ("begin_object",))
        self.begin_array = partial(handle, ("begin_array",))
        self.end = partial(handle, ("end",))
        self.begin_key = partial(handle, ("begin_key",))
        self.end_key = partial(handle, ("end_key",))
        self.begin_string = partial(handle, ("begin_string",))
        self.end_string = partial(handle, ("end_string",))

    def text(self, piece: str) -> None:
        self._handle(("text", piece))

    def scalar(self, value: Scalar) -> None:
        self._handle(("scalar", value))

    def written_as(self, forms: object, keys: list[str]) -> None:
        """The one call that other sinks lack. A `BranchRecorder` gets it just before the end of a container."""
        self._handle(("written_as", forms, keys))


def emit(event: SinkEvent, out: Sink) -> None:
    getattr(out, event[0])(*event[1:])


def depth_change(event: SinkEvent) -> int:
    """1 for an event that opens something, -1 for one that closes it, and otherwise 0."""
    return _DEPTH_CHANGES.get(event[0], 0)


def members_only(container_type: str, out: Sink) -> Sink:
    """A sink that takes one object or array, and passes on its members without the brackets. Null has no members."""
    depth = 0

    def handle(event: SinkEvent) -> None:
        nonlocal depth
        is_first = depth == 0
        depth += depth_change(event)
        if is_first and event not in ((f"begin_{container_type}",), ("scalar", None)):
            raise wrong_form(f"the other members must come as an {container_type}")
        if not is_first and depth > 0:
            emit(event, out)

    return EventSink(handle)


def unique_members(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """An object from its members. A key may be repeated only with the same value."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and equality_key(found[key]) != equality_key(value):
            raise wrong_form(f"the key {abbreviate(key)} has two values")
        found[key] = value
    return found


class ValueBuilder:
    """A sink that builds the value, without any schema."""

    def __init__(self) -> None:
        self.value: Any = None
        #: Each open container's type and contents. In an object, keys and values take turns.
        self._open: list[tuple[str, list[Any]]] = []
        self._pieces: list[str] = []

    def _add(self, value: Any) -> None:
        if self._open:
            _, contents = self._open[-1]
            contents.append(value)
        else:
            self.value = value

    def begin_object(self) -> None:
        self._open.append(("object", []))

    def begin_array(self) -> None:
        self._open.append(("array", []))

    def end(self) -> None:
        container_type, contents = self._open.pop()
        if container_type == "object":
            self._add(unique_members(zip(contents[::2], contents[1::2], strict=True)))
        else:
            self._add(contents)

    def begin_string(self) -> None:
        self._pieces = []

    def end_string(self) -> None:
        self._add("".join(self._pieces))

    def text(self, piece: str) -> None:
        self._pieces.append(piece)

    begin_key, end_key = begin_string, end_string

    def scalar(self, value: Scalar) -> None:
        self._add(value)
