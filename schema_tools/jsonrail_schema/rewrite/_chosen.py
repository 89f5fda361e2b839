"""Remembers which branch of a union the model wrote, where the decoded value no longer shows it.

Take `Approve(order, notify=True) | Reject(order, reason="")`. A server that wants every key gets the reply
`{"order": 7, "reason": null}`, which can only be a `Reject`. But it decodes to `{"order": 7}`, which both classes take.

So for each object, the decoder also reports the forms that it could have had, and the keys that it dropped as absent.
Once a value is whole, `BranchRecorder.choices` walks it beside the flattened schema. At each union it keeps the
branches that the reply fits best, and it lists the objects that some other branch would take too. The sdk then builds
those objects itself, before Pydantic can pick another class.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from jsonrail_schema.flattening._flat import CONTAINERS, Flat, as_flat
from jsonrail_schema.reading._tree import walk
from jsonrail_schema.reading._validate import Validator
from jsonrail_schema.rewrite._decode import decoder
from jsonrail_schema.rewrite._events import Event, EventSink, emit
from jsonrail_schema.rewrite._positions import PositionTable
from jsonrail_schema.rewrite._wire import Pairs, Record
from jsonrail_schema.rewrite.lowering._discriminators import enum_values
from jsonrail_schema.values._sink import Sink
from jsonrail_schema.values._values import equality_key, type_of

#: The keys and indexes that lead to a value, as in a JSON Pointer.
Path = tuple[str, ...]

# How far a value is from a branch. An object that has all the keys of one class and no others is that class.
_KEYS_UNWRITTEN = 1
_KEY_UNDECLARED = 1_000_000
_MISFIT = math.inf

_ANYTHING = Flat()


class Choice(NamedTuple):
    """An object that the caller's type could take for another branch than the one it was written in."""

    #: Where it stands within the value that was asked about.
    path: Path
    #: The branches that the reply fits best. There are several if it really is ambiguous.
    written: list[Flat]
    #: Those and their rivals, in the order of the schema.
    possible: list[Flat]


class _Report(NamedTuple):
    """What the decoder knew of one object."""

    forms: Sequence[Record | Pairs]
    absent_keys: list[str]


def has_rival_branches(root: Flat) -> bool:
    """Whether some union has a branch that could take a value which was written in another."""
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


@dataclass
class _OpenContainer:
    path: Path
    #: The key or index of the member being read.
    step: str | int


class BranchRecorder:
    """Decodes one reply into `out`, as `Plan.decoder` does. The parser feeds `sink`."""

    def __init__(self, root: Flat, positions: PositionTable, out: Sink) -> None:
        self._root = root
        self._out = out
        self._open: list[_OpenContainer] = []
        self._key_pieces: list[str] | None = None
        self._reports: dict[Path, _Report] = {}
        self.sink = decoder(positions, EventSink(self._handle))

    def choices(self, value: Any, steps: Sequence[str] = ()) -> list[Choice]:
        """The choices within a whole value that stands at `steps` in the document. Inner objects come first."""
        schemas = list(self._root.branches)
        for step in steps:
            schemas = _members(schemas, step)
        base = tuple(steps)
        found = _Chooser(self._reports).choices(schemas, schemas, value, base)
        return [choice._replace(path=choice.path[len(base) :]) for choice in found]

    def _handle(self, event: Event) -> None:
        """Keep track of the path in the caller's shape, file each report under it, and pass the other events on."""
        match event:
            case ("written_as", forms, absent_keys):
                self._reports[self._open[-1].path] = _Report(forms, absent_keys)
                return
            case ("text", piece) if self._key_pieces is not None:
                self._key_pieces.append(piece)
            case ("begin_key",):
                self._key_pieces = []
            case ("end_key",):
                self._open[-1].step = "".join(self._key_pieces or ())
                self._key_pieces = None
            case ("begin_object",):
                self._open.append(_OpenContainer(self._current_path(), ""))
            case ("begin_array",):
                self._open.append(_OpenContainer(self._current_path(), 0))
            case ("end",):
                self._open.pop()
                self._count_item()
            case ("end_string",) | ("scalar", _):
                self._count_item()
        emit(event, self._out)

    def _current_path(self) -> Path:
        if not self._open:
            return ()
        return (*self._open[-1].path, str(self._open[-1].step))

    def _count_item(self) -> None:
        if self._open and isinstance(self._open[-1].step, int):
            self._open[-1].step += 1


def _member(flat: Flat, step: str) -> Flat | None:
    """The schema of a key's value, or of the item at an index."""
    if flat.kind == "any":
        return _ANYTHING
    if flat.kind == "array":
        return as_flat(flat.for_index(int(step))) if step.isdecimal() else None
    return as_flat(flat.properties.get(step, flat.additional_properties))


def _members(schemas: list[Flat], step: str) -> list[Flat]:
    """The branches of that member in any of the schemas."""
    members = filter(None, (_member(flat, step) for flat in schemas))
    return list(dict.fromkeys(branch for member in members for branch in member.branches))


def _steps(value: dict[str, Any] | list[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        return iter(value.items())
    return ((str(index), item) for index, item in enumerate(value))


def _may_take(flat: Flat, value: dict[str, Any] | list[Any]) -> bool:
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


class _Chooser:
    """Finds the choices in one value."""

    def __init__(self, reports: dict[Path, _Report]) -> None:
        self._reports = reports
        self._distances: dict[tuple[Flat, Path], float] = {}
        self._validators: dict[Flat, Validator] = {}

    def choices(self, candidates: list[Flat], possible: list[Flat], value: Any, path: Path) -> Iterator[Choice]:
        """`candidates` are the branches here of the branches written above. `possible` adds those of their rivals."""
        if not isinstance(value, dict | list):
            return
        written = self._nearest(candidates, value, path)
        # The members are all read as those of one branch, so that the choices among them fit together.
        followed = written[:1] or [flat for flat in candidates if _may_take(flat, value)]
        written = written or [flat for flat in followed if self._has_form(flat, value, path)]
        possible = [flat for flat in possible if flat in written or _may_take(flat, value)]
        for step, inner in _steps(value):
            if isinstance(inner, dict | list):
                yield from self.choices(_members(followed, step), _members(possible, step), inner, (*path, step))
        if isinstance(value, dict) and written and len(written) < len(possible):
            yield Choice(path, written, possible)

    def _nearest(self, candidates: list[Flat], value: Any, path: Path) -> list[Flat]:
        """The branches that the value fits best. There are none if it needs a conversion, such as "7" to 7."""
        if len(candidates) == 1:
            return candidates
        distances = {flat: self._distance(flat, value, path) for flat in candidates}
        least = min(distances.values(), default=_MISFIT)
        return [flat for flat, distance in distances.items() if distance == least and distance != _MISFIT]

    def _distance(self, flat: Flat, value: Any, path: Path) -> float:
        if flat.any_of:
            return min(self._distance(branch, value, path) for branch in flat.branches)
        if (flat, path) not in self._distances:
            self._distances[flat, path] = self._new_distance(flat, value, path)
        return self._distances[flat, path]

    def _new_distance(self, flat: Flat, value: Any, path: Path) -> float:
        if flat.kind == "any":
            return _KEY_UNDECLARED * len(value) if isinstance(value, dict | list) else 0
        if flat.kind not in CONTAINERS:
            if flat not in self._validators:
                self._validators[flat] = Validator(flat)
            return 0 if self._validators[flat].first_error(value) is None else _MISFIT
        if flat.kind != type_of(value) or not self._has_form(flat, value, path):
            return _MISFIT
        distance: float = 0
        if isinstance(value, dict):
            keys = self._written_keys(value, path)
            distance += _KEY_UNDECLARED * len(keys - flat.properties.keys())
            if flat.properties.keys() - keys:
                distance += _KEYS_UNWRITTEN
        for step, inner in _steps(value):
            member = _member(flat, step)
            distance += self._distance(member, inner, (*path, step)) if member else _MISFIT
            if distance == _MISFIT:
                break
        return distance

    def _written_keys(self, value: dict[str, Any], path: Path) -> set[str]:
        report = self._reports.get(path)
        return {*value, *report.absent_keys} if report else set(value)

    def _has_form(self, flat: Flat, value: Any, path: Path) -> bool:
        """Whether a container was written with the tag, the keys and the length of this branch."""
        if isinstance(value, list):
            return flat.min_items <= len(value) and (flat.max_items is None or len(value) <= flat.max_items)
        keys = self._written_keys(value, path)
        if not (_may_hold(flat, keys) and all(key in value for key in flat.required)):
            return False
        if path not in self._reports:
            return True
        forms = self._reports[path].forms
        # A reply from a server that did not enforce the schema may lack keys that every form asks for.
        complete = [form for form in forms if _has_required_keys(form, keys)]
        return any(form.flat is flat for form in complete or forms)


def _has_required_keys(form: Record | Pairs, keys: set[str]) -> bool:
    if isinstance(form, Pairs):
        return True
    return all(member.name in keys for member in form.members.values() if member.required and member.name is not None)
