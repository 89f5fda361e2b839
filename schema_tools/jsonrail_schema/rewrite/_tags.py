"""Makes unions decodable from left to right.

The decoder follows all the branches of a union at once, which works if no two of them give the same text different
meanings. Where two do, one is wrapped in an object whose key names it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from jsonrail_schema.rewrite._scalars import fresh
from jsonrail_schema.rewrite._wire import (
    Absent,
    Anything,
    Box,
    Items,
    Leaf,
    Maybe,
    Member,
    Pairs,
    Record,
    Slots,
    Text,
    Union,
    Wire,
    options,
    reachable,
    reshaped,
)

#: Past this many comparisons, branches are tagged unexamined.
_MAX_STEPS = 150_000
_Pair = tuple[Wire | None, Wire | None]


def tag_conflicts(root: Wire, taken: set[str]) -> list[tuple[Union, Box]]:
    """Tag branches in place, with keys that are not in `taken`. A tag can make new conflicts, hence the rounds."""
    tags: list[tuple[Union, Box]] = []
    steps = 0
    while True:
        before, judge = len(tags), _Judge(root, steps)
        for union in reversed(reachable(root)):
            if isinstance(union, Union) and union in judge.reshaped:
                tags += ((union, box) for box in _tag(union, judge, taken))
        if len(tags) == before:
            return tags
        steps = judge.steps


def _places(union: Union) -> Iterator[tuple[Union, int]]:
    for index, member in enumerate(union.members):
        yield from _places(member) if isinstance(member, Union) else [(union, index)]


def _tag(union: Union, judge: _Judge, taken: set[str]) -> Iterator[Box]:
    places = list(_places(union))
    wires = [holder.members[index] for holder, index in places]
    groups: dict[str, list[int]] = {}
    for number, wire in enumerate(wires):
        groups.setdefault(wire.token, []).append(number)
    free = groups.pop("", [])
    keys = {wire.key for wire in wires if isinstance(wire, Box)}
    for group in groups.values():
        if judge.reshaped.isdisjoint(wires[number] for number in group):
            continue
        for number in _conflicting(group + free, wires, judge):
            wire = wires[number]
            keys.add(key := fresh("json" if isinstance(wire, Text) else f"option_{number + 1}", taken, keys))
            holder, index = places[number]
            holder.members[index] = wires[number] = box = Box(key, wire)
            judge.reshaped.add(box)
            yield box


def _conflicting(group: list[int], wires: list[Wire], judge: _Judge) -> Iterator[int]:
    """The numbers of the branches to tag. The caller tags each before the next is looked for."""
    changed = [number for number in group if wires[number] in judge.reshaped]
    if len(changed) * len(group) > _MAX_STEPS:
        tagged = {wire.key: number for number in group if isinstance(wire := wires[number], Box)}
        yield from sorted(set(group) - set(tagged.values()))
        return
    for pair in sorted({(min(pair), max(pair)) for pair in product(changed, group)}):
        if judge.conflict(wires[pair[0]], wires[pair[1]]):
            yield max(pair, key=lambda each: (_rank(wires[each]), each))


def _rank(wire: Wire) -> int:
    """The form that is already furthest from the caller's takes the tag."""
    return -1 if isinstance(wire, Box | Absent) else 2 if isinstance(wire, Text) else int(wire.reshapes)


class _Judge:
    """Compares forms for one round."""

    def __init__(self, root: Wire, steps: int) -> None:
        self.reshaped = reshaped(root)
        self.steps = steps
        self._agreed: set[tuple[Wire, Wire]] = set()

    def conflict(self, first: Wire, second: Wire) -> bool:
        todo, seen = [(first, second)], set()
        for pair in todo:
            a, b = pair
            self.steps += 1
            if a is b or pair in seen or pair in self._agreed or self.reshaped.isdisjoint(pair):
                continue
            if a.token and b.token and a.token != b.token:
                continue
            seen.add(pair)
            below = _meet(a, b) if _rank(a) <= _rank(b) else _meet(b, a)
            if below is None or (below and self.steps > _MAX_STEPS):
                return True
            for left, right in below:
                todo += product(options(left), options(right)) if left and right else ()
        self._agreed |= seen
        return False


def _meet(a: Wire, b: Wire) -> list[_Pair] | None:
    """What else must agree if two forms of one JSON type are to agree; None if they cannot."""
    if isinstance(b, Anything):
        a, b = b, a
    if isinstance(a, Anything) or (isinstance(a, Leaf) and a.type in ("object", "array")):
        return None if b.reshapes else [(Anything() if isinstance(a, Leaf) else a, inner) for inner in b.inner()]
    if isinstance(b, Leaf) and b.type in ("object", "array"):
        return _meet(b, a)
    if isinstance(a, Box):
        if isinstance(b, Box):
            return [(a.value, b.value)] if a.key == b.key else []
        return None if not isinstance(b, Record) or b.others or a.key in b.members else []
    if type(a) is not type(b):
        return None
    if isinstance(a, Leaf) and isinstance(b, Leaf):
        return [] if _aliases_agree(a, b) and _aliases_agree(b, a) else None
    if isinstance(a, Items) and isinstance(b, Items):
        return [(a.at(index), b.at(index)) for index in range(max(len(a.prefix), len(b.prefix)) + 1)]
    if isinstance(a, Pairs) and isinstance(b, Pairs):
        return [(a.value, b.value)]
    if isinstance(a, Maybe) and isinstance(b, Maybe):
        return [(a.value, b.value)] if a.empty is b.empty else None
    if isinstance(a, Record | Slots) and isinstance(b, Record):
        return _meet_records(a, b)
    return []


def _aliases_agree(a: Leaf, b: Leaf) -> bool:
    return all(
        b.aliases.get(name, name) is value or (b.enum is not None and name not in b.enum)
        for name, value in a.aliases.items()
    )


def _meet_records(a: Record, b: Record) -> list[_Pair] | None:
    below: list[_Pair] = [(a.others, b.others)] if a.others and b.others else []
    for key in a.members | b.members:
        x, y = (each.members.get(key) or (each.others and Member(key, each.others)) for each in (a, b))
        if x and y:
            if x.name != y.name:
                return None
            below.append((x.wire, y.wire))
    return below
