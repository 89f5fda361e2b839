"""From the wire's shape to the caller's, as the value arrives.

The decoder is a `Sink` that stands between the parser and another sink. It passes each event on as soon as its meaning
is known. For example, where null stands for an absent key, `{"note": null, "id": 7}` goes on as `{"id": 7}`: the key
"note" is held back until its value shows whether it is there.

Whatever does not have its wire form is passed on unchanged, since a model that the server did not constrain often
answers in the caller's shape.

The code reads like a recursive descent parser, but events are pushed to it, and a reply may nest deeper than Python's
stack allows. So each function is a generator, a *task*, and `_Trampoline` runs them on a stack of its own:

    event = yield               wait for the next event
    result = yield _task(...)   call another task, which may nest without limit
    result = yield from ...     call a task that does not nest, which is quicker

Two arguments recur. `position` says which forms may stand there, and is None if the value needs no decoding. `held_key`
is the key of the value being read, if it has not been passed on yet.
"""

from __future__ import annotations

import json
import math
from bisect import bisect_left
from collections.abc import Callable, Generator, Sequence
from typing import Any

from jsonrail_schema._rewrite._events import (
    EventSink,
    SinkEvent,
    depth_change,
    emit,
    members_only,
    unique_members,
    wrong_form,
)
from jsonrail_schema._rewrite._positions import Position, PositionTable
from jsonrail_schema._rewrite._wire import ABSENT, Wire
from jsonrail_schema._values._values import Sink, abbreviate, exact_number, feed_key, feed_value, type_of

_Task = Generator[Any, Any, Any]
_END = ("end",)
_NULL = ("scalar", None)
_BAD_PAIR = 'each entry must be {"key": <string>, "value": ...}'


def decoder(table: PositionTable, out: Sink) -> Sink:
    """A sink that takes a reply in the wire's shape, and feeds it to `out` in the caller's."""
    if table.root is None:
        return out
    return EventSink(_Trampoline(_document(table.root, table.unboxed_root, out)).send)


class _Trampoline:
    """Runs a task, and the tasks that it calls, without using Python's stack."""

    def __init__(self, task: _Task) -> None:
        self._stack = [task]
        next(task)

    def send(self, message: Any) -> None:
        """Give an event to the innermost task, and run until a task waits for the next one."""
        stack = self._stack
        while True:
            try:
                called = stack[-1].send(message)
            except StopIteration as finished:
                stack.pop()
                message = finished.value
            else:
                if called is None:
                    return
                stack.append(called)
                message = None


def _document(root: Position, unboxed_root: Position | None, out: Sink) -> _Task:
    while True:
        first = yield
        if unboxed_root is None:
            yield _value(root, first, out)
        elif first[0] == "begin_object":
            yield _object(root, out, None, unboxed=unboxed_root)
        else:
            yield _value(unboxed_root, first, out)


def _value(position: Position | None, first: SinkEvent, out: Sink, held_key: str | None = None) -> _Task:
    """Decode the value whose first event has just arrived. Returns whether it is present, as opposed to absent."""
    kind = first[0]
    if position:
        # These forms may turn out to be absent, so they decide about the key themselves.
        if position.null_means_absent and first == _NULL:
            return False
        if kind == "begin_object" and (position.records or position.boxes):
            return (yield _object(position, out, held_key, unboxed=position))
        if kind == "begin_array" and position.maybes:
            return (yield _maybe(position, out, held_key))
    _release(held_key, out)
    if kind == "scalar":
        out.scalar(first[1])
    elif position is None:
        yield from _copy(first, out)
    elif kind == "begin_string" and position.holds_json_text:
        text = yield from _whole_text()
        feed_value(_parse_json_text(text), out)
    elif kind == "begin_string" and position.aliases:
        yield from _aliased_string(position, out)
    elif kind == "begin_array" and position.arrays:
        yield _array(position, out)
    elif kind == "begin_array" and position.pairs:
        yield _pairs(position, out)
    else:
        yield from _copy(first, out)
    return True


def _release(held_key: str | None, out: Sink) -> None:
    if held_key is not None:
        feed_key(held_key, out)


def _close(position: Position, forms: Sequence[Wire], out: Sink, keys: Sequence[str] = ()) -> None:
    """End a container that had one of these forms, and these keys on the wire."""
    if position.table.reports_forms:
        names = [position.names.get(key, key) for key in keys]
        emit(("written_as", forms, [name for name in names if name is not None]), out)
    out.end()


def _copy(first: SinkEvent, out: Sink) -> _Task:
    """Pass on a whole value as it is."""
    emit(first, out)
    depth = depth_change(first)
    while depth:
        event = yield
        if event[0] == "text":
            out.text(event[1])
        else:
            emit(event, out)
            depth += depth_change(event)


# Strings and keys. Each task starts after the opening event.


def _whole_text() -> _Task:
    """Return the text, and pass on nothing."""
    pieces = []
    while (event := (yield))[0] == "text":
        pieces.append(event[1])
    return "".join(pieces)


def _text_unless_held(candidates: list[str], begin: Callable[[], None], out: Sink) -> _Task:
    """Pass on the text from the moment that none of the sorted candidates starts with it.

    Returns the text, and whether it is still held back. The caller passes on the closing event.
    """
    pieces = []
    is_held = True
    while (event := (yield))[0] == "text":
        pieces.append(event[1])
        if not is_held:
            out.text(event[1])
            continue
        text = "".join(pieces)
        index = bisect_left(candidates, text)
        is_held = index < len(candidates) and candidates[index].startswith(text)
        if not is_held:
            begin()
            out.text(text)
    return "".join(pieces), is_held


def _aliased_string(position: Position, out: Sink) -> _Task:
    text, is_held = yield from _text_unless_held(position.held_strings, out.begin_string, out)
    if is_held:
        feed_value(position.aliases.get(text, text), out)
    else:
        out.end_string()


# Forms that are written as arrays. Each task starts after the opening bracket.


def _array(position: Position, out: Sink) -> _Task:
    out.begin_array()
    longest_prefix = max(len(array.prefix) for array in position.arrays)
    index, item_position = 0, None
    while (first := (yield)) != _END:
        if index <= longest_prefix:
            item_position = position.table.position(array.item(index) for array in position.arrays)
        yield _value(item_position, first, out)
        index += 1
    _close(position, position.arrays, out)


def _maybe(position: Position, out: Sink, held_key: str | None) -> _Task:
    """Decode `[]` or `[value]`. Returns whether the value is present."""
    first = yield
    if first != _END:
        inner = position.table.position(maybe.value for maybe in position.maybes)
        is_present = yield _value(inner, first, out, held_key)
        if (yield) != _END:
            raise wrong_form("this list holds one value at most")
        return is_present
    if position.maybes[0].empty is ABSENT:
        return False
    _release(held_key, out)
    out.scalar(None)
    return True


def _pairs(position: Position, out: Sink) -> _Task:
    value_position = position.table.position(pairs.value for pairs in position.pairs)
    out.begin_object()
    while (first := (yield)) != _END:
        if first[0] != "begin_object":
            raise wrong_form(_BAD_PAIR)
        yield _pair(value_position, out)
    _close(position, position.pairs, out)


def _pair(value_position: Position | None, out: Sink) -> _Task:
    """Decode the inside of `{"key": ..., "value": ...}`. A value that comes before its key waits for it."""
    missing = {"key", "value"}
    waiting: list[SinkEvent] = []
    while (yield) != _END:
        part = yield from _whole_text()
        first = yield
        if part not in missing or (part == "key" and first[0] != "begin_string"):
            raise wrong_form(_BAD_PAIR)
        missing.remove(part)
        if part == "value":
            yield _value(value_position, first, EventSink(waiting.append) if "key" in missing else out)
            continue
        out.begin_key()
        while (event := (yield))[0] == "text":
            out.text(event[1])
        out.end_key()
        for event in waiting:
            emit(event, out)
    if missing:
        raise wrong_form(_BAD_PAIR)


# Forms that are written as objects. Each task starts after the opening brace.


def _object(position: Position, out: Sink, held_key: str | None, *, unboxed: Position) -> _Task:
    """Decode a box, or else an object at the position `unboxed`. Returns whether the value is present."""
    peeked: list[SinkEvent] = []
    if position.boxes:
        box_key = yield from _peek_at_box(position, peeked)
        if box_key is not None and not _is_bare_map(position, unboxed, first=peeked[-1]):
            return (yield from _box(position, box_key, peeked[-1], out, held_key))
    if unboxed is not position:
        return (yield from _replay(peeked, _object(unboxed, out, held_key, unboxed=unboxed)))
    _release(held_key, out)
    read_members = _tuple if position.tuples else _record
    yield from _replay(peeked, read_members(position, out))
    return True


def _peek_at_box(position: Position, peeked: list[SinkEvent]) -> _Task:
    """Add events to `peeked` until they show whether the first key is that of a box. Returns that key, or None.

    For a box, the last event is the first of its value.
    """
    event = yield
    peeked.append(event)
    key = ""
    while event[0] in ("begin_key", "text") and any(box_key.startswith(key) for box_key in position.box_keys):
        event = yield
        peeked.append(event)
        if event[0] == "text":
            key += event[1]
    if event[0] != "end_key" or key not in position.box_keys:
        return None
    peeked.append((yield))
    return key


def _is_bare_map(position: Position, unboxed: Position, first: SinkEvent) -> bool:
    """Whether `{"value": ...}` is a root map in the caller's shape, since it holds what the box cannot."""
    if unboxed is position or not unboxed.pairs:
        return False
    json_type = type_of(first[1]) if first[0] == "scalar" else first[0].removeprefix("begin_")
    return not unboxed.allows(json_type)


def _box(position: Position, box_key: str, first: SinkEvent, out: Sink, held_key: str | None) -> _Task:
    inner = position.table.position(box.value for box in position.boxes if box.key == box_key)
    is_present = yield _value(inner, first, out, held_key)
    if (yield) != _END:
        raise wrong_form(f"{abbreviate(box_key)} must be the only key of its object")
    return is_present


def _replay(events: list[SinkEvent], task: _Task) -> _Task:
    """Run a task whose first events have already arrived."""
    try:
        called = next(task)
        for event in events:
            while called is not None:
                called = task.send((yield called))
            called = task.send(event)
        while True:
            called = task.send((yield called))
    except StopIteration as finished:
        return finished.value


def _record(position: Position, out: Sink) -> _Task:
    out.begin_object()
    # The next sink catches a repeated key, unless one of the two is absent and so never reaches it.
    presence: dict[str, bool] = {}
    keys = []
    while (yield) != _END:
        key, is_held = yield from _text_unless_held(position.held_keys, out.begin_key, out)
        keys.append(key)
        if not is_held:
            out.end_key()
            yield _value(position.member(key), (yield), out)
            continue
        name = position.names.get(key, key)
        member_out = members_only("object", out) if name is None else out
        is_present = yield _value(position.member(key), (yield), member_out, name)
        if presence.setdefault(key, is_present) != is_present:
            raise wrong_form(f"the key {abbreviate(key)} has two values")
    _close(position, position.records, out, keys)


def _refuse_item(event: SinkEvent) -> None:
    raise wrong_form("the positions of a list must come in order, with no gap")


def _tuple(position: Position, out: Sink) -> _Task:
    """Decode `{"0": ..., "1": ..., "rest": [...]}`. A member that comes out of turn must be absent or empty."""
    out.begin_array()
    length: float = 0
    while (yield) != _END:
        key = yield from _whole_text()
        if key not in position.names:
            raise wrong_form(f"{abbreviate(key)} is not a position of the list")
        member = position.member(key)
        if position.names[key] is None:
            is_due = any(length == len(record.members) - 1 for record in position.tuples)
            yield _value(member, (yield), members_only("array", out if is_due else EventSink(_refuse_item)))
            if is_due:
                length = math.inf  # Nothing may follow the rest.
        elif length == int(key):
            is_present = yield _value(member, (yield), out)
            if is_present:
                length += 1
        else:
            yield _value(member, (yield), EventSink(_refuse_item))
    _close(position, position.tuples, out)


def _parse_json_text(text: str) -> Any:
    """The value, with no digit lost. Text that does not even start as JSON is a string that the model did not quote."""
    try:
        return json.loads(
            text, strict=False, parse_float=exact_number, parse_constant=_refuse, object_pairs_hook=unique_members
        )
    except (ValueError, ArithmeticError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise wrong_form(f"{abbreviate(text)} must hold one whole JSON value") from error
        return text


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
