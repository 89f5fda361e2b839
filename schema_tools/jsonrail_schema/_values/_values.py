"""JSON values as JSON sees them: `true` is not 1, 1.0 is, and no digit is lost. JSON Pointers lead into them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

Number = int | float | Decimal
Scalar = bool | Number | None


def exact_decimal(number: Number) -> Decimal:
    """The number as it was written: 0.1 is one tenth, not the nearest binary fraction."""
    return Decimal(repr(number) if isinstance(number, float) else number)


def exact_number(digits: str) -> float | Decimal:
    """Read a fraction as a float if that has the same digits, and otherwise as a Decimal."""
    nearest, exact = float(digits), Decimal(digits)
    return nearest if exact_decimal(nearest) == exact else exact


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


def scalars_of(value: Any) -> Iterator[Any]:
    """The scalars of a value in their order, without its nulls."""
    if isinstance(value, dict | list):
        for _, member in members_of(value):
            yield from scalars_of(member)
    elif value is not None:
        yield value


def member_at(value: Any, keys: Iterable[str]) -> Any:
    """What these keys lead to through objects, or None if nothing stands there."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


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


class Sink(Protocol):
    """Receives one JSON value, piece by piece. The parser, a plan's decoder and the guard share this interface.

    A key is `begin_key`, any number of `text`, then `end_key`; a string likewise. Text is already unescaped.
    For example, `{"a": 1}` is `begin_object()`, `begin_key()`, `text("a")`, `end_key()`, `scalar(1)`, `end()`.
    """

    def begin_object(self) -> None: ...

    def begin_array(self) -> None: ...

    def end(self) -> None:
        """Close the innermost object or array."""

    def begin_key(self) -> None: ...

    def end_key(self) -> None: ...

    def begin_string(self) -> None: ...

    def end_string(self) -> None: ...

    def text(self, piece: str) -> None: ...

    def scalar(self, value: Scalar) -> None:
        """Receive a complete number, boolean or null."""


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


class _Punctuation(str):
    """A part of JSON's own syntax, as opposed to a string."""


_COMMA, _COLON = _Punctuation(", "), _Punctuation(": ")


def dumps(value: Any) -> str:
    """JSON text for a value of any depth, Decimals included."""
    written: list[str] = []
    todo = [value]
    while todo:
        item = todo.pop()
        if isinstance(item, _Punctuation):
            written.append(item)
        elif isinstance(item, dict):
            parts = [part for key, member in item.items() for part in (_COMMA, key, _COLON, member)]
            todo += reversed([_Punctuation("{"), *parts[1:], _Punctuation("}")])
        elif isinstance(item, list | tuple):
            parts = [part for member in item for part in (_COMMA, member)]
            todo += reversed([_Punctuation("["), *parts[1:], _Punctuation("]")])
        elif isinstance(item, int | Decimal) and not isinstance(item, bool):
            # Unlike int, Decimal prints any number of digits. Every zero is written as 0.
            written.append(str(Decimal(item or 0)))
        else:
            written.append(json.dumps(item, ensure_ascii=False))
    return "".join(written)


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


def child_pointer(pointer: str, *steps: str | int) -> str:
    """The JSON Pointer (RFC 6901) that lies `steps` below `pointer`. "" is that of the whole value."""
    for step in steps:
        pointer += "/" + str(step).replace("~", "~0").replace("/", "~1")
    return pointer


def holders(pointer: str) -> list[str]:
    """Return the pointers from the root down to this one."""
    steps = pointer.split("/")
    return ["/".join(steps[:length]) for length in range(1, len(steps) + 1)]


def split_pointer(pointer: str) -> list[str]:
    """The keys and indexes of a JSON Pointer, unescaped."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
