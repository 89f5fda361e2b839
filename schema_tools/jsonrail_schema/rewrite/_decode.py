"""From the wire's shape to the caller's, as the value arrives.

Each open container is a generator on an explicit stack. It yields None for the next event, or another generator to run
first. Whatever does not have its wire form is passed on unchanged, since a model that the server did not constrain
often answers in the caller's shape.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

from jsonrail_schema.rewrite._events import Event, Events, deepens, emit, misfit, parse, spliced
from jsonrail_schema.rewrite._wire import (
    ABSENT,
    Absent,
    Box,
    Items,
    Leaf,
    Maybe,
    Pairs,
    Record,
    Slots,
    Text,
    Wire,
    options,
    reshaped,
)
from jsonrail_schema.values._sink import Sink
from jsonrail_schema.values._values import abbreviate, feed_key, feed_value, type_of

_Task = Generator[Any, Any, Any]
_W = TypeVar("_W", bound=Wire)


class Codec:
    """How to read one position, where any of several forms may stand. `_tags` has made sure that they agree."""

    def __init__(self, wires: frozenset[Wire], family: Family) -> None:
        def of(form: type[_W]) -> list[_W]:
            return [wire for wire in wires if type(wire) is form]

        self.family = family
        self.tokens = {wire.token for wire in wires}
        self.absent = bool(of(Absent))
        self.text = bool(of(Text))
        self.aliases = {name: value for leaf in of(Leaf) for name, value in leaf.aliases.items()}
        self.items, self.pairs, self.maybes = of(Items), of(Pairs), of(Maybe)
        self.slots, self.boxes = of(Slots), of(Box)
        self.records: list[Record] = [*of(Record), *self.slots]
        self.names = {key: member.name for record in self.records for key, member in record.members.items()}
        self.box_keys = {box.key for box in self.boxes}
        #: Texts that cannot be passed on while they may still become one of these.
        self.held_strings = sorted(self.aliases)
        self.held_keys = sorted(
            self.box_keys.union(
                key
                for record in self.records
                for key, member in record.members.items()
                if member.name != key or _may_vanish(member.wire)
            )
        )
        self._members: dict[str | None, Codec | None] = {}

    def member(self, key: str) -> Codec | None:
        known = key if key in self.names else None
        if known not in self._members:
            self._members[known] = self.family.codec(
                record.members[key].wire if key in record.members else record.others for record in self.records
            )
        return self._members[known]


def _may_vanish(wire: Wire) -> bool:
    return any(
        isinstance(option, Absent)
        or (isinstance(option, Maybe) and option.empty is ABSENT)
        or (isinstance(option, Box) and isinstance(option.value, Absent))
        for option in options(wire)
    )


class Family:
    """The codecs of one plan, each made when it is first needed."""

    def __init__(self, root: Wire) -> None:
        self._reshaped = reshaped(root)
        self._codecs: dict[frozenset[Wire], Codec] = {}
        self._root = self.codec([root])
        self._unwrapped = self.codec([root.value]) if isinstance(root, Box) else None

    def codec(self, wires: Iterable[Wire | None]) -> Codec | None:
        """None where the shape is the caller's own."""
        key = frozenset(option for wire in wires if wire for option in options(wire))
        if key.isdisjoint(self._reshaped):
            return None
        if key not in self._codecs:
            self._codecs[key] = Codec(key, self)
        return self._codecs[key]

    def decoder(self, sink: Sink) -> Sink:
        if self._root is None:
            return sink
        stack = [self._document(self._root, sink)]
        next(stack[0])

        def send(event: Any) -> None:
            while True:
                try:
                    task = stack[-1].send(event)
                except StopIteration as stop:
                    stack.pop()
                    event = stop.value
                else:
                    if task is None:
                        return
                    stack.append(task)
                    event = None

        return Events(send)

    def _document(self, root: Codec, out: Sink) -> _Task:
        while True:
            event = yield
            if self._unwrapped is None:
                yield _value(root, event, out)
            elif event[0] == "begin_object":
                yield _object(root, out, None, self._unwrapped)
            else:
                yield _value(self._unwrapped, event, out)


def _announce(key: str | None, out: Sink) -> None:
    if key is not None:
        feed_key(key, out)


def _copy(event: Event, out: Sink) -> _Task:
    emit(event, out)
    depth = deepens(event)
    while depth:
        event = yield
        if event[0] == "text":
            out.text(event[1])
        else:
            emit(event, out)
            depth += deepens(event)


def _value(codec: Codec | None, event: Event, out: Sink, key: str | None = None) -> _Task:
    """Decode the value that starts with `event`, after `key` if it is there. Returns False if it is absent."""
    name = event[0]
    if codec:
        if codec.absent and event == ("scalar", None):
            return False
        if name == "begin_object" and (codec.records or codec.boxes):
            return (yield _object(codec, out, key, codec))
        if name == "begin_array" and codec.maybes:
            return (yield _maybe(codec, out, key))
    _announce(key, out)
    if name == "scalar":
        out.scalar(event[1])
    elif codec and name == "begin_string" and (codec.text or codec.aliases):
        yield from _string(codec, out)
    elif codec and name == "begin_array" and (codec.items or codec.pairs):
        yield _items(codec, out) if codec.items else _pairs(codec, out)
    else:
        yield from _copy(event, out)
    return True


def _held(candidates: list[str], begin: Callable[[], None], out: Sink) -> _Task:
    """Read a key or string. Returns its text, and whether it was held back as the start of a candidate."""
    pieces, held = [], True
    while (event := (yield))[0] == "text":
        pieces.append(event[1])
        if held:
            text = "".join(pieces)
            index = bisect_left(candidates, text)
            if not (held := index < len(candidates) and candidates[index].startswith(text)):
                begin()
                out.text(text)
        else:
            out.text(event[1])
    return "".join(pieces), held


def _whole() -> _Task:
    pieces = []
    while (event := (yield))[0] == "text":
        pieces.append(event[1])
    return "".join(pieces)


def _string(codec: Codec, out: Sink) -> _Task:
    if codec.text:
        feed_value(parse((yield from _whole())), out)
        return
    text, held = yield from _held(codec.held_strings, out.begin_string, out)
    if held:
        feed_value(codec.aliases.get(text, text), out)
    else:
        out.end_string()


def _items(codec: Codec, out: Sink) -> _Task:
    out.begin_array()
    index, last, inner = 0, max(len(wire.prefix) for wire in codec.items), None
    while (event := (yield))[0] != "end":
        if index <= last:
            inner = codec.family.codec(wire.at(index) for wire in codec.items)
        yield _value(inner, event, out)
        index += 1
    out.end()


def _maybe(codec: Codec, out: Sink, key: str | None) -> _Task:
    event = yield
    if event[0] != "end":
        present = yield _value(codec.family.codec(wire.value for wire in codec.maybes), event, out, key)
        if (yield)[0] != "end":
            raise misfit("this list holds one value at most")
        return present
    if codec.maybes[0].empty is ABSENT:
        return False
    _announce(key, out)
    out.scalar(None)
    return True


def _pairs(codec: Codec, out: Sink) -> _Task:
    inner = codec.family.codec(wire.value for wire in codec.pairs)
    problem = 'each entry must be {"key": <string>, "value": ...}'
    out.begin_object()
    while (event := (yield))[0] != "end":
        if event[0] != "begin_object":
            raise misfit(problem)
        missing = {"key", "value"}
        early: list[Event] = []
        while (yield)[0] != "end":
            part = yield from _whole()
            event = yield
            if part not in missing or (part == "key" and event[0] != "begin_string"):
                raise misfit(problem)
            missing.remove(part)
            if part == "value":
                yield _value(inner, event, Events(early.append) if missing else out)
                continue
            out.begin_key()
            while (event := (yield))[0] == "text":
                out.text(event[1])
            out.end_key()
            for event in early:
                emit(event, out)
        if missing:
            raise misfit(problem)
    out.end()


def _object(codec: Codec, out: Sink, key: str | None, unboxed: Codec) -> _Task:
    """An object, whose first key tells whether it is a box. If not, `unboxed` reads it."""
    seen: list[Event] = []
    if codec.boxes:
        seen.append(event := (yield))
        first = ""
        while event[0] in ("begin_key", "text") and any(each.startswith(first) for each in codec.box_keys):
            seen.append(event := (yield))
            first += event[1] if event[0] == "text" else ""
        if is_box := event[0] == "end_key" and first in codec.box_keys:
            seen.append(event := (yield))
            # A map in the caller's shape may have the box's key, and then holds what the box cannot.
            is_box = unboxed is codec or not unboxed.pairs or _may_start(unboxed, event)
        if is_box:
            inner = codec.family.codec(box.value for box in codec.boxes if box.key == first)
            present = yield _value(inner, event, out, key)
            if (yield)[0] != "end":
                raise misfit(f"{abbreviate(first)} must be the only key of its object")
            return present
    if unboxed is not codec:
        return (yield from _replay(seen, _object(unboxed, out, key, unboxed)))
    _announce(key, out)
    yield from _replay(seen, _slots(codec, out) if codec.slots else _members(codec, out))
    return True


def _may_start(codec: Codec, event: Event) -> bool:
    token = type_of(event[1]) if event[0] == "scalar" else event[0].removeprefix("begin_")
    return not codec.tokens.isdisjoint({"", token, "number" if token == "integer" else token})


def _replay(events: list[Event], task: _Task) -> _Task:
    """Run a task that reads some events which have already arrived."""
    events.reverse()
    try:
        request = next(task)
        while True:
            request = task.send(events.pop() if events and request is None else (yield request))
    except StopIteration as stop:
        return stop.value


def _members(codec: Codec, out: Sink) -> _Task:
    out.begin_object()
    seen: dict[str, bool] = {}
    while (yield)[0] != "end":
        key, held = yield from _held(codec.held_keys, out.begin_key, out)
        name = codec.names.get(key, key)
        if not held:
            out.end_key()
        sink = spliced("begin_object", out) if name is None else out
        present = yield _value(codec.member(key), (yield), sink, name if held else None)
        if held and seen.setdefault(key, present) != present:
            raise misfit(f"the key {abbreviate(key)} has two values")
    out.end()


def _slots(codec: Codec, out: Sink) -> _Task:
    def out_of_turn(event: Event) -> None:
        raise misfit("the positions of a list must come in order, with no gap")

    out.begin_array()
    count: float = 0
    while (yield)[0] != "end":
        key = yield from _whole()
        if key not in codec.names:
            raise misfit(f"{abbreviate(key)} is not a position of the list")
        is_rest = codec.names[key] is None
        due = any(count == len(wire.members) - 1 for wire in codec.slots) if is_rest else count == int(key)
        sink = out if due else Events(out_of_turn)
        present = yield _value(codec.member(key), (yield), spliced("begin_array", sink) if is_rest else sink)
        count = math.inf if is_rest and due else count + (present and due)
    out.end()
