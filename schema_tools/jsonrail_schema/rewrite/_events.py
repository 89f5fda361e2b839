"""Sinks and events for the decoder, and JSON text read without loss."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from jsonrail_schema._errors import JsonrailError
from jsonrail_schema.values._sink import Scalar, Sink
from jsonrail_schema.values._values import abbreviate, equality_key, exact_decimal

#: The name of a `Sink` method, then its argument if it has one.
Event = tuple[Any, ...]


class WireError(JsonrailError):
    """A value is in neither the wire's shape nor, unmistakably, the caller's."""


class Events:
    """A sink that hands each call to one function."""

    def __init__(self, handle: Callable[[Event], None]) -> None:
        self._handle = handle

    def begin_object(self) -> None:
        self._handle(("begin_object",))

    def begin_array(self) -> None:
        self._handle(("begin_array",))

    def end(self) -> None:
        self._handle(("end",))

    def begin_key(self) -> None:
        self._handle(("begin_key",))

    def end_key(self) -> None:
        self._handle(("end_key",))

    def begin_string(self) -> None:
        self._handle(("begin_string",))

    def end_string(self) -> None:
        self._handle(("end_string",))

    def text(self, piece: str) -> None:
        self._handle(("text", piece))

    def scalar(self, value: Scalar) -> None:
        self._handle(("scalar", value))


def emit(event: Event, out: Sink) -> None:
    getattr(out, event[0])(*event[1:])


def deepens(event: Event) -> int:
    """1 for an event that opens something, -1 for one that closes it."""
    name: str = event[0]
    return name.startswith("begin") - name.startswith("end")


def misfit(problem: str) -> WireError:
    return WireError(f"The value does not have the form that was asked for: {problem}.")


def spliced(opening: str, out: Sink) -> Sink:
    """A sink that passes on the members of one container, without the container."""
    depth = 0

    def handle(event: Event) -> None:
        nonlocal depth
        before, depth = depth, depth + deepens(event)
        if before and depth:
            emit(event, out)
        elif not before and event not in ((opening,), ("scalar", None)):
            raise misfit(f"the other members must come as an {opening.removeprefix('begin_')}")

    return Events(handle)


def parse(text: str) -> Any:
    def number(digits: str) -> float | Decimal:
        return value if exact_decimal(value := float(digits)) == Decimal(digits) else Decimal(digits)

    def constant(name: str) -> None:
        raise ValueError(name)

    try:
        return json.loads(text, strict=False, parse_float=number, parse_constant=constant, object_pairs_hook=_unique)
    except (ValueError, ArithmeticError, RecursionError) as error:
        if text.lstrip()[:1] in ("{", "[", '"'):
            raise misfit(f"{abbreviate(text)} must hold one whole JSON value") from error
        return text


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and equality_key(found[key]) != equality_key(value):
            raise misfit(f"the key {abbreviate(key)} has two values")
        found[key] = value
    return found


class Builder:
    """A sink that builds the value."""

    def __init__(self) -> None:
        self.value: Any = None
        self._open: list[tuple[bool, list[Any]]] = []
        self._pieces: list[str] = []

    def _add(self, value: Any) -> None:
        if self._open:
            self._open[-1][1].append(value)
        else:
            self.value = value

    def begin_object(self) -> None:
        self._open.append((True, []))

    def begin_array(self) -> None:
        self._open.append((False, []))

    def end(self) -> None:
        keyed, members = self._open.pop()
        self._add(_unique(zip(members[::2], members[1::2], strict=True)) if keyed else members)

    def begin_string(self) -> None:
        self._pieces = []

    def end_string(self) -> None:
        self._add("".join(self._pieces))

    def text(self, piece: str) -> None:
        self._pieces.append(piece)

    begin_key, end_key = begin_string, end_string

    def scalar(self, value: Scalar) -> None:
        self._add(value)
