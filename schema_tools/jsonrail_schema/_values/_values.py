"""JSON values as JSON sees them: `true` is not 1, 1.0 is, and no digit is lost."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from jsonrail_schema._values._sink import Scalar, Sink

Number = int | float | Decimal


def exact_decimal(number: Number) -> Decimal:
    """The number as it was written: 0.1 is one tenth, not the nearest binary fraction."""
    return Decimal(repr(number) if isinstance(number, float) else number)


def type_of(value: Any) -> str:
    """The narrowest JSON type of a value, so 1.0 is an "integer"."""
    if isinstance(value, str):
        return "string"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int):
        return "integer"
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    if isinstance(value, Decimal):
        return "integer" if value.is_finite() and value == value.to_integral_value() else "number"
    if value is None:
        return "null"
    return "object" if isinstance(value, dict) else "array"


def members_of(container: dict[str, Any] | list[Any]) -> Iterable[tuple[Any, Any]]:
    """The keys of an object or the indexes of an array, each with its value."""
    return container.items() if isinstance(container, dict) else enumerate(container)


def _scientific(number: Number) -> tuple[str, int]:
    """The signed digits without trailing zeros, and the power of ten: -1200 is ("-12", 2)."""
    negative, digits, exponent = exact_decimal(number).as_tuple()
    if isinstance(exponent, str):  # an infinity or NaN
        return str(number), 0
    text = "".join(map(str, digits))
    significant = text.rstrip("0")
    if not significant:
        return "0", 0
    sign = "-" if negative else ""
    return sign + significant, exponent + len(text) - len(significant)


def is_multiple(number: Number, divisor: Number) -> bool:
    """Whether `divisor` divides `number`. The answer is exact, and quick even for 1e999999999."""
    if not exact_decimal(number).is_finite():
        return False
    digits, power = _scientific(number)
    divisor_digits, divisor_power = _scientific(divisor)
    if power < divisor_power:
        return digits == "0"
    # The digits go through Decimal because int() limits the length of a string.
    modulus = int(Decimal(divisor_digits))
    return int(Decimal(digits)) * pow(10, power - divisor_power, modulus) % modulus == 0


def equality_key(value: Any) -> str:
    """A string that is the same for two values exactly when JSON Schema calls them equal."""
    parts = []
    todo = [value]
    while todo:
        item = todo.pop()
        if isinstance(item, str):
            parts.append(f'"{len(item)}:{item}')
        elif isinstance(item, dict):
            parts.append(f"{{{len(item)}")
            for key in sorted(item):
                todo += item[key], key
        elif isinstance(item, list | tuple):
            parts.append(f"[{len(item)}")
            todo += item
        elif item is None or isinstance(item, bool):
            parts.append(str(item))
        else:
            digits, power = _scientific(item)
            parts.append(f"{digits}e{power}")
    return ",".join(parts)


def feed_value(value: Any, sink: Sink) -> None:
    """Feed a value of any depth to a sink, as a parser would."""
    # Each open container has an entry: whether it is an object, and its remaining members. The first entry stands for
    # no container and only holds the value.
    stack: list[tuple[bool, Iterator[Any]]] = [(False, iter((value,)))]
    while stack:
        is_object, members = stack[-1]
        for item in members:
            if is_object:
                key, item = item
                feed_key(key, sink)
            if isinstance(item, str):
                sink.begin_string()
                if item:
                    sink.text(item)
                sink.end_string()
            elif isinstance(item, dict):
                sink.begin_object()
                stack.append((True, iter(item.items())))
                break
            elif isinstance(item, list | tuple):
                sink.begin_array()
                stack.append((False, iter(item)))
                break
            else:
                sink.scalar(item)
        else:  # The container has no more members.
            stack.pop()
            if stack:
                sink.end()


def feed_key(key: str, sink: Sink) -> None:
    """Feed a whole key to a sink."""
    sink.begin_key()
    if key:
        sink.text(key)
    sink.end_key()


class _Writer:
    """A sink that writes JSON text."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._closers: list[str] = []
        self._needs_comma = False

    def _start(self, text: str, *, comma_next: bool) -> None:
        self.parts.append(", " + text if self._needs_comma else text)
        self._needs_comma = comma_next

    def begin_object(self) -> None:
        self._start("{", comma_next=False)
        self._closers.append("}")

    def begin_array(self) -> None:
        self._start("[", comma_next=False)
        self._closers.append("]")

    def end(self) -> None:
        self.parts.append(self._closers.pop())
        self._needs_comma = True

    def begin_key(self) -> None:
        self._start('"', comma_next=False)

    def end_key(self) -> None:
        self.parts.append('": ')

    def begin_string(self) -> None:
        self._start('"', comma_next=True)

    def end_string(self) -> None:
        self.parts.append('"')

    def text(self, piece: str) -> None:
        self.parts.append(json.dumps(piece, ensure_ascii=False)[1:-1])

    def scalar(self, value: Scalar) -> None:
        if isinstance(value, int | Decimal) and not isinstance(value, bool):
            # Unlike int, Decimal prints any number of digits. Every zero is written as 0.
            text = str(Decimal(value or 0))
        else:
            text = json.dumps(value)
        self._start(text, comma_next=True)


def dumps(value: Any) -> str:
    """JSON text for a value of any depth, Decimals included."""
    writer = _Writer()
    feed_value(value, writer)
    return "".join(writer.parts)


def abbreviate(value: Any, limit: int = 60) -> str:
    """A value as JSON, cut to fit in a message."""
    text = dumps(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


class Bound(NamedTuple):
    value: Number
    exclusive: bool

    @property
    def exact(self) -> Decimal:
        return exact_decimal(self.value)


def bounds_of(inclusive: Number | None, exclusive: Number | None) -> tuple[Bound, ...]:
    """The bounds that a pair of keywords sets, such as `minimum` and `exclusiveMinimum`."""
    bounds = []
    if inclusive is not None:
        bounds.append(Bound(inclusive, exclusive=False))
    if exclusive is not None:
        bounds.append(Bound(exclusive, exclusive=True))
    return tuple(bounds)
