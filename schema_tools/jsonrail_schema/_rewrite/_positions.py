"""What the decoder expects at each position of a reply.

Inside a union, the decoder cannot tell which branch the model is writing. So, as in the subset construction of an
automaton, it keeps the set of all the forms that may stand at the current position. `lowering._tags` has made sure that
they agree on the meaning of any text. Each set is worked out when a reply first reaches it, and kept for later replies.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from jsonrail_schema._rewrite._wire import (
    ABSENT,
    Absent,
    Array,
    Box,
    JsonText,
    Leaf,
    Maybe,
    Pairs,
    Record,
    TupleRecord,
    Wire,
    options,
    parents,
    reshaped,
)

_Form = TypeVar("_Form", bound=Wire)


class PositionTable:
    """The positions of one plan. With `reports_forms`, the decoder says how each container was written."""

    def __init__(self, root: Wire, *, reports_forms: bool = False) -> None:
        self.reports_forms = reports_forms
        #: The forms that the decoder has to look into.
        self._watched = reshaped(root)
        if reports_forms:
            self._watched |= {wire for wire in parents(root) if isinstance(wire, Record | Array)}
        self._positions: dict[frozenset[Wire], Position] = {}
        self.root = self.position([root])
        #: For a root that is sent in a box: the position of a reply that leaves the box out.
        self.unboxed_root = self.position([root.value]) if isinstance(root, Box) else None

    def position(self, wires: Iterable[Wire | None]) -> Position | None:
        """The position where any of these may stand, or None if a value there can be passed on as it is."""
        forms = frozenset(option for wire in wires if wire for option in options(wire))
        if forms.isdisjoint(self._watched):
            return None
        if forms not in self._positions:
            self._positions[forms] = Position(forms, self)
        return self._positions[forms]


class Position:
    """The forms that may stand at one place in a reply, sorted by kind."""

    def __init__(self, forms: frozenset[Wire], table: PositionTable) -> None:
        def of_kind(kind: type[_Form]) -> list[_Form]:
            return [form for form in forms if type(form) is kind]

        self.table = table
        self._json_types = {form.json_type for form in forms}
        self.null_means_absent = bool(of_kind(Absent))
        self.holds_json_text = bool(of_kind(JsonText))
        self.aliases = {name: value for leaf in of_kind(Leaf) for name, value in leaf.aliases.items()}
        self.arrays = of_kind(Array)
        self.pairs = of_kind(Pairs)
        self.maybes = of_kind(Maybe)
        self.boxes = of_kind(Box)
        self.tuples = of_kind(TupleRecord)
        self.records: list[Record] = [*of_kind(Record), *self.tuples]

        #: The caller's key for each key on the wire, as in `Member.name`.
        self.names = {key: member.name for record in self.records for key, member in record.members.items()}
        self.box_keys = {box.key for box in self.boxes}
        #: Sorted. A string or key is held back for as long as it may still become one of these.
        self.held_strings = sorted(self.aliases)
        self.held_keys = sorted(self.box_keys.union(*map(_changing_keys, self.records)))
        self._members: dict[str | None, Position | None] = {}

    def allows(self, json_type: str) -> bool:
        """Whether a value here may have this type on the wire."""
        if json_type == "integer" and "number" in self._json_types:
            return True
        return json_type in self._json_types or None in self._json_types

    def member(self, key: str) -> Position | None:
        """The position of a key's value."""
        # All undeclared keys share one entry, so that a reply cannot fill the memory.
        entry = key if key in self.names else None
        if entry not in self._members:
            members = [record.member(key) for record in self.records]
            self._members[entry] = self.table.position(member.wire for member in members if member)
        return self._members[entry]


def _changing_keys(record: Record) -> list[str]:
    """The keys that the caller may get under another name, or not at all."""
    return [key for key, member in record.members.items() if member.name != key or _may_be_absent(member.wire)]


def _may_be_absent(wire: Wire) -> bool:
    return any(
        isinstance(option, Absent)
        or (isinstance(option, Maybe) and option.empty is ABSENT)
        or (isinstance(option, Box) and isinstance(option.value, Absent))
        for option in options(wire)
    )
