"""Makes unions decodable from left to right.

The decoder follows all the branches of a union at once, which works if no two of them give the same text different
meanings. Where two do, they *conflict*, and one is tagged: it is wrapped in an object whose key names it.

For example, a map is sent to OpenAI as a list of pairs. In a union of a list and a map, `[]` would be either. So the
map is sent as `{"option_2": [...]}`.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from jsonrail_schema._flattening._flat import CONTAINERS
from jsonrail_schema._rewrite._wire import (
    Absent,
    Anything,
    Array,
    Box,
    JsonText,
    Leaf,
    Maybe,
    Pairs,
    Record,
    Union,
    Wire,
    options,
    parents,
    reshaped,
    reshapes,
)
from jsonrail_schema._rewrite.lowering._spelling import unused_name

#: Past this many comparisons, branches are tagged unexamined.
_MAX_STEPS = 150_000

#: Two forms that the same text may be read as. One that is None does not exist, so nothing can conflict there.
_FormPair = tuple[Wire | None, Wire | None]


class BranchTag(NamedTuple):
    """A box that was put around one branch of a union."""

    union: Union
    box: Box


class _Conflict(Exception):
    """Some text has one meaning in one form, and another in the other."""


def tag_conflicts(root: Wire, taken: set[str]) -> list[BranchTag]:
    """Tag branches in place, with keys that are not in `taken`. A tag can make new conflicts, hence the rounds."""
    tags: list[BranchTag] = []
    steps = 0
    while True:
        finder = _ConflictFinder(root, steps)
        new_tags: list[BranchTag] = []
        for wire in reversed(parents(root)):
            if isinstance(wire, Union) and wire in finder.reshaped:
                new_tags += _tag_union(wire, finder, taken)
        if not new_tags:
            return tags
        tags += new_tags
        steps = finder.steps


def _branch_places(union: Union) -> Iterator[tuple[Union, int]]:
    """For each branch, the union that holds it directly, and its index there."""
    for index, branch in enumerate(union.branches):
        if isinstance(branch, Union):
            yield from _branch_places(branch)
        else:
            yield union, index


def _tag_union(union: Union, finder: _ConflictFinder, taken: set[str]) -> Iterator[BranchTag]:
    places = list(_branch_places(union))
    branches = [holder.branches[index] for holder, index in places]
    numbers_by_type: dict[str | None, list[int]] = {}
    for number, branch in enumerate(branches):
        numbers_by_type.setdefault(branch.json_type, []).append(number)
    of_any_type = numbers_by_type.pop(None, [])
    box_keys = {branch.key for branch in branches if isinstance(branch, Box)}

    for numbers in numbers_by_type.values():
        if finder.reshaped.isdisjoint(branches[number] for number in numbers):
            continue
        for number in _numbers_to_tag(numbers + of_any_type, branches, finder):
            branch = branches[number]
            key = unused_name("json" if isinstance(branch, JsonText) else f"option_{number + 1}", taken, box_keys)
            box_keys.add(key)
            box = Box(key, branch)
            holder, index = places[number]
            holder.branches[index] = branches[number] = box
            finder.reshaped.add(box)
            yield BranchTag(union, box)


def _numbers_to_tag(numbers: list[int], branches: list[Wire], finder: _ConflictFinder) -> Iterator[int]:
    """Which of these branches to tag. The caller tags each before the next is looked for."""
    changed = [number for number in numbers if branches[number] in finder.reshaped]
    if len(changed) * len(numbers) > _MAX_STEPS:
        yield from _without_a_key_of_their_own(numbers, branches)
        return
    for first, second in sorted({(min(pair), max(pair)) for pair in product(changed, numbers)}):
        if finder.conflict(branches[first], branches[second]):
            yield first if _tag_priority(branches[first]) > _tag_priority(branches[second]) else second


def _without_a_key_of_their_own(numbers: list[int], branches: list[Wire]) -> list[int]:
    owners = {}
    for number in numbers:
        branch = branches[number]
        if isinstance(branch, Box):
            owners[branch.key] = number
    return sorted(set(numbers) - set(owners.values()))


def _tag_priority(wire: Wire) -> int:
    """Of two branches in conflict, the one that is already furthest from the caller's shape takes the tag."""
    if isinstance(wire, Box | Absent):
        return 0
    if isinstance(wire, JsonText):
        return 3
    return 2 if reshapes(wire) else 1


class _ConflictFinder:
    """Compares forms during one round. Two forms conflict if they do themselves, or any of their members do."""

    def __init__(self, root: Wire, steps: int) -> None:
        self.reshaped = reshaped(root)
        self.steps = steps
        self._compatible: set[tuple[Wire, Wire]] = set()

    def conflict(self, first: Wire, second: Wire) -> bool:
        queue = [(first, second)]
        seen: set[tuple[Wire, Wire]] = set()
        for pair in queue:
            self.steps += 1
            if pair in seen or self._is_harmless(*pair):
                continue
            seen.add(pair)
            try:
                members = _shared_members(*sorted(pair, key=_tag_priority))
            except _Conflict:
                return True
            if members and self.steps > _MAX_STEPS:
                return True
            for left, right in members:
                if left and right:
                    queue += product(options(left), options(right))
        self._compatible |= seen
        return False

    def _is_harmless(self, first: Wire, second: Wire) -> bool:
        """Whether two forms are known to be compatible, without a look inside them."""
        if first is second or (first, second) in self._compatible or self.reshaped.isdisjoint((first, second)):
            return True
        return bool(first.json_type and second.json_type and first.json_type != second.json_type)


def _is_container_enum(wire: Wire) -> bool:
    return isinstance(wire, Leaf) and wire.type in CONTAINERS


def _shared_members(first: Wire, second: Wire) -> list[_FormPair]:
    """The members that the same text can reach in two forms of one JSON type. Raises if the two themselves conflict."""
    match first, second:
        case (other, Anything() as free) | (Anything() as free, other):
            return _members_beside_free_value(free, other)
        case (enum, other) if _is_container_enum(enum):
            return _members_beside_free_value(Anything(), other)
        case (other, enum) if _is_container_enum(enum):
            return _members_beside_free_value(Anything(), other)
        case Box() as left_box, Box() as right_box:
            return [(left_box.value, right_box.value)] if left_box.key == right_box.key else []
        case Box() as box, Record() as record if record.member(box.key) is None:
            return []
        case _ if type(first) is not type(second):
            raise _Conflict
        case Leaf() as left_leaf, Leaf() as right_leaf:
            if not (_aliases_agree(left_leaf, right_leaf) and _aliases_agree(right_leaf, left_leaf)):
                raise _Conflict
        case Array() as left_array, Array() as right_array:
            longest = max(len(left_array.prefix), len(right_array.prefix))
            return [(left_array.item(index), right_array.item(index)) for index in range(longest + 1)]
        case Pairs() as left_map, Pairs() as right_map:
            return [(left_map.value, right_map.value)]
        case Maybe() as left_maybe, Maybe() as right_maybe:
            if left_maybe.empty is not right_maybe.empty:
                raise _Conflict
            return [(left_maybe.value, right_maybe.value)]
        case Record() as left_record, Record() as right_record:
            return _shared_record_members(left_record, right_record)
    return []


def _members_beside_free_value(free: Anything, other: Wire) -> list[_FormPair]:
    """Any text is a free value as it stands, so the other form must change nothing, at any depth."""
    if reshapes(other):
        raise _Conflict
    return [(free, child) for child in other.children()]


def _aliases_agree(leaf: Leaf, other: Leaf) -> bool:
    """Whether each alias of `leaf` means the same in `other`, or cannot be written there."""
    return all(
        other.aliases.get(name, name) is value or (other.enum is not None and name not in other.enum)
        for name, value in leaf.aliases.items()
    )


def _shared_record_members(first: Record, second: Record) -> list[_FormPair]:
    shared: list[_FormPair] = []
    if first.others and second.others:
        shared.append((first.others, second.others))
    for key in first.members | second.members:
        left, right = first.member(key), second.member(key)
        if left and right:
            if left.name != right.name:
                raise _Conflict
            shared.append((left.wire, right.wire))
    return shared
