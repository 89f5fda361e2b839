"""Remembers which branch of a union the model wrote, where the decoded value no longer shows it.

Take `Approve(order, notify=True) | Reject(order, reason="")`. A server that wants every key gets the reply
`{"order": 7, "reason": null}`, which can only be a `Reject`. But it decodes to `{"order": 7}`, which both classes take.

So for each container, the decoder also reports the forms that it could have had, and the keys that were written. Once
a value is whole, `BranchRecorder.choices` walks it beside the flattened schema. At each union it keeps the branches
that the reply fits best, and it lists the containers that a *rival* branch might take too. The sdk sees to it that
Pydantic gives those the right type.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from jsonrail_schema._flattening._flat import CONTAINERS, Flat, as_flat
from jsonrail_schema._reading._node import walk
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._rewrite._decode import decoder
from jsonrail_schema._rewrite._events import EventSink, SinkEvent, emit
from jsonrail_schema._rewrite._positions import PositionTable
from jsonrail_schema._rewrite._wire import Record, Wire
from jsonrail_schema._rewrite.lowering._discriminators import enum_values
from jsonrail_schema._values._values import Sink, equality_key, members_of, type_of

KeyPath = tuple[str | int, ...]
_Container = dict[str, Any] | list[Any]

# The distance of a value from a branch. An object that has all the keys of one class, and no others, is that class.
_KEYS_UNWRITTEN = 1
_KEY_UNDECLARED = 1_000_000
_MISFIT = math.inf

_ANYTHING = Flat()


class BranchChoice(NamedTuple):
    """A container that the caller's type could take for another branch than the one it was written in.

    It is plain JSON data, so that it can be stored beside the value. A branch is named by the pointers of the
    subschemas that were merged into it. One that takes any value has none.
    """

    #: The keys and indexes that lead to it, within the value that was asked about.
    path: Sequence[str | int]
    #: The branches that the reply fits best. There are several if it really is ambiguous.
    written: list[list[str]]
    #: Those and their rivals, in the order of the schema.
    possible: list[list[str]]


class _DecodedContainer(NamedTuple):
    """What the decoder knew of one container."""

    #: It is kept here so that its id is not reused.
    container: object
    forms: Sequence[Wire]
    #: The caller's names of the keys that were written, those that stood for "absent" included.
    keys: list[str]


class BranchRecorder:
    """The branches of one reply. `open_container` gives the dict or list that the decoder's sink is building."""

    def __init__(self, root: Flat, positions: PositionTable, open_container: Callable[[], object]) -> None:
        self._root = root
        self._positions = positions
        self._open_container = open_container
        self._reports: dict[int, _DecodedContainer] = {}
        self._has_decoded = False

    def decoder(self, out: Sink) -> Sink:
        """To be used in place of `Plan.decoder`. A reply that is in the caller's own shape needs none."""
        self._has_decoded = True

        def handle(event: SinkEvent) -> None:
            if event[0] == "written_as":
                container = self._open_container()
                self._reports[id(container)] = _DecodedContainer(container, *event[1:])
            else:
                emit(event, out)

        return decoder(self._positions, EventSink(handle))

    def carry_over(self, old: Any, new: Any) -> None:
        """Apply what is known of a value's containers to those at the same places in a copy of it."""
        pairs = [(old, new)]
        for original, copy in pairs:
            if type(original) is not type(copy) or not isinstance(copy, dict | list):
                continue
            if id(original) in self._reports:
                self._reports[id(copy)] = self._reports[id(original)]._replace(container=copy)
            members = dict(members_of(original))
            pairs += [(members[step], inner) for step, inner in members_of(copy) if step in members]

    def choices(self, value: Any, steps: Sequence[str] = ()) -> list[BranchChoice]:
        """The choices within a whole value that stands at `steps` in the document. Inner containers come first."""
        if not isinstance(value, dict | list):
            return []
        branches = list(self._root.branches)
        for step in steps:
            branches = _member_branches(branches, step)
        return list(_Chooser(self._reports, by_keys_only=not self._has_decoded).choices(branches, branches, value, ()))


def has_rival_branches(root: Flat) -> bool:
    """Whether some union has a branch that could take a container which was written in another."""
    for node in walk(root):
        containers = [branch for branch in as_flat(node).branches if branch.kind in CONTAINERS or branch.kind == "any"]
        if any(_may_be_rivals(first, second) for first, second in combinations(containers, 2)):
            return True
    return False


def _may_be_rivals(first: Flat, second: Flat) -> bool:
    if not first.kind == second.kind == "object":
        return {first.kind, second.kind} != CONTAINERS
    for key in first.properties:
        ours, theirs = enum_values(first, key), enum_values(second, key)
        if ours and theirs and ours.isdisjoint(theirs):
            return False
    return _may_hold(first, second.required) or _may_hold(second, first.required)


def _may_hold(flat: Flat, keys: Iterable[str]) -> bool:
    return flat.additional_properties is not None or all(key in flat.properties for key in keys)


def _may_take(flat: Flat, value: _Container) -> bool:
    """Whether a lenient validator, which ignores unknown keys and converts types, might take a container."""
    if flat.kind != type_of(value):
        return flat.kind == "any"
    if isinstance(value, list):
        return True
    for key, inner in value.items():
        allowed = enum_values(flat, key)
        if allowed and isinstance(inner, str) and equality_key(inner) not in allowed:
            return False
    return all(key in value for key in flat.required)


def _member_schema(flat: Flat, step: str | int) -> Flat | None:
    """The schema of a key's value, or of the item at an index."""
    if flat.kind == "any":
        return _ANYTHING
    if flat.kind == "array":
        return as_flat(flat.for_index(int(step))) if str(step).isdecimal() else None
    return as_flat(flat.properties.get(str(step), flat.additional_properties))


def _member_branches(schemas: list[Flat], step: str | int) -> list[Flat]:
    """The branches that a member has in any of the schemas."""
    members = filter(None, (_member_schema(flat, step) for flat in schemas))
    return list(dict.fromkeys(branch for member in members for branch in member.branches))


def _pointers(branches: list[Flat]) -> list[list[str]]:
    return [[part.pointer for part in flat.parts] for flat in branches]


class _Chooser:
    """Finds the choices in one value.

    If the model was not shown the wire's forms, only its keys say what it meant. With `by_keys_only`, an object is
    therefore a choice only if it was written as a class, and some rival would ignore one of its keys.
    """

    def __init__(self, reports: dict[int, _DecodedContainer], *, by_keys_only: bool) -> None:
        self._reports = reports
        self._by_keys_only = by_keys_only
        self._distances: dict[tuple[Flat, int], float] = {}
        self._validators: dict[Flat, Validator] = {}

    def choices(
        self, candidates: list[Flat], possible: list[Flat], value: _Container, path: KeyPath
    ) -> Iterator[BranchChoice]:
        """`candidates` are the branches that lie within those written above. `possible` adds those within rivals."""
        written = self._nearest(candidates, value)
        if written:
            # The members are all read as those of one branch, so that the choices among them fit together.
            followed = written[:1]
        else:
            # The value needs a conversion, such as "7" to 7, so only its form can tell.
            written = [flat for flat in candidates if _may_take(flat, value) and self._has_form(flat, value)]
            followed = written or candidates
        possible = [flat for flat in possible if flat in written or _may_take(flat, value)]
        for step, inner in members_of(value):
            if isinstance(inner, dict | list):
                below = _member_branches(followed, step), _member_branches(possible, step)
                yield from self.choices(*below, inner, (*path, step))
        rivals = [flat for flat in possible if flat not in written]
        if self._by_keys_only:
            written = [flat for flat in written if flat.properties]
            rivals = [flat for flat in rivals if self._ignores_a_key(flat, value)]
        if written and rivals:
            yield BranchChoice(path, _pointers(written), _pointers(possible))

    def _ignores_a_key(self, flat: Flat, value: _Container) -> bool:
        return flat.kind == "object" and isinstance(value, dict) and not _may_hold(flat, self._written_keys(value))

    def _nearest(self, candidates: list[Flat], value: _Container) -> list[Flat]:
        """The branches that the value fits best, if it fits any."""
        candidates = [flat for flat in candidates if flat.kind in (type_of(value), "any")]
        if len(candidates) == 1:
            return candidates
        distances = {flat: self._distance(flat, value) for flat in candidates}
        least = min(distances.values(), default=_MISFIT)
        return [flat for flat, distance in distances.items() if distance == least and distance != _MISFIT]

    def _distance(self, flat: Flat, value: Any) -> float:
        if flat.any_of:
            return min(self._distance(branch, value) for branch in flat.branches)
        if flat.kind == "any":
            return _KEY_UNDECLARED * (len(value) + 1) if isinstance(value, dict | list) else 0
        if flat.kind not in CONTAINERS:
            if flat not in self._validators:
                self._validators[flat] = Validator(flat)
            return 0 if self._validators[flat].first_error(value) is None else _MISFIT
        if flat.kind != type_of(value):
            return _MISFIT
        # Without this memo, nested unions take exponential time.
        if (flat, id(value)) not in self._distances:
            self._distances[flat, id(value)] = self._container_distance(flat, value)
        return self._distances[flat, id(value)]

    def _container_distance(self, flat: Flat, value: _Container) -> float:
        if not self._has_form(flat, value):
            return _MISFIT
        distance: float = 0
        if isinstance(value, dict):
            keys = self._written_keys(value)
            distance += _KEY_UNDECLARED * len(keys - flat.properties.keys())
            if flat.properties.keys() - keys:
                distance += _KEYS_UNWRITTEN
        for step, inner in members_of(value):
            member = _member_schema(flat, step)
            distance += self._distance(member, inner) if member else _MISFIT
            if distance == _MISFIT:
                break
        return distance

    def _written_keys(self, value: dict[str, Any]) -> set[str]:
        report = self._reports.get(id(value))
        return {*value, *report.keys} if report else set(value)

    def _has_form(self, flat: Flat, value: _Container) -> bool:
        """Whether a container was written with the tag, the form, and the keys or the length of this branch."""
        if flat.kind == "any":
            return True
        report = self._reports.get(id(value))
        forms = report.forms if report else []
        if isinstance(value, dict):
            keys = self._written_keys(value)
            if not (_may_hold(flat, keys) and all(key in value for key in flat.required)):
                return False
            # A reply from a server that did not enforce the schema may lack keys that every form asks for.
            forms = [form for form in forms if _has_exactly(form, keys)] or forms
        elif len(value) < flat.min_items or (flat.max_items is not None and len(value) > flat.max_items):
            return False
        return not forms or any(form.flat is flat for form in forms)


def _has_exactly(form: Wire, keys: set[str]) -> bool:
    """Whether the server could have written an object with just these keys in this form."""
    if not isinstance(form, Record) or form.flat is None:
        return True
    required = (member.name for member in form.members.values() if member.required and member.name is not None)
    return keys.issuperset(required) and _may_hold(form.flat, keys)
