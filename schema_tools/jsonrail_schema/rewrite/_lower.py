"""The one walk from a flattened schema to wire forms.

It goes breadth first, so the limits are spent on the keys nearest the root. What they do not stretch to is still asked
for, as free JSON or as JSON text, with its schema in words.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple, cast

from jsonrail_schema.flattening._changes import Change
from jsonrail_schema.flattening._flat import Flat
from jsonrail_schema.reading._keywords import excerpt
from jsonrail_schema.reading._tree import Node, walk
from jsonrail_schema.rewrite._budget import (
    CONTAINER,
    NULL,
    STRING,
    Budget,
    floor_price,
    key_price,
    price_per_key,
    trie_size,
)
from jsonrail_schema.rewrite._scalars import Constraints, alias, fresh, is_awkward
from jsonrail_schema.rewrite._targets import Target
from jsonrail_schema.rewrite._wire import (
    ABSENT,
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
)
from jsonrail_schema.values._values import dumps

#: How often a recursive part is written out where a reference cannot be used.
_UNROLLED = 3
#: A wider union is a definition, or a syntax tree's would be repeated in each of its own branches.
_FEW_BRANCHES = 12
_EXCERPT_CHARACTERS = 50_000
#: What a definition's name may add to the characters of a schema.
_NAME = 24
_PLAIN_KEY = re.compile(r"[\w .$@:/-]+", re.ASCII)
_CONTAINERS = frozenset({"object", "array"})
_SCALARS = ("string", "number", "boolean", "null")


class Spot(NamedTuple):
    """Where a value stands."""

    #: The containers around it, on the wire.
    depth: int = 0
    #: How often a regex spells it: an array's item appears twice.
    copies: int = 1
    #: The same containers by their schemas, if the graph is being unfolded.
    path: tuple[tuple[Flat, Wire], ...] = ()


def _flat(node: Node | None) -> Flat:
    return cast(Flat, node)


def _branches(flat: Flat) -> list[Flat]:
    return [_flat(member) for member in flat.any_of] or [flat]


def _admits_null(flat: Flat) -> bool:
    return any(branch.types is None or "null" in branch.types for branch in _branches(flat))


class Lowerer:
    def __init__(self, root: Flat, target: Target, *, by_depth: bool) -> None:
        """With `by_depth`, a definition is shared only between uses at the same depth."""
        self._root = root
        self._target = target
        self._by_depth = by_depth
        self.budget = Budget(target.limits)
        self._constraints = Constraints(target, self.budget)
        self.note = self._constraints.note
        #: Keys that wrappers must avoid.
        self.keys = {key for node in walk(root) for key in node.properties}
        self._shared: dict[tuple[Flat, int], Wire] = {}
        self._todo: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._priced = target.limits.states < math.inf
        self._declared: set[str] = set()
        self._written: Counter[Flat] = Counter()
        self._recursive: set[Flat] = set()
        self._excerpts: set[Node] = set()
        self._in_place: Wire | None = None
        self._containers = 0
        self._excerpted = 0

    @property
    def changes(self) -> list[Change]:
        return list(self._constraints.changes)

    def run(self) -> Wire:
        root, target = self._root, self._target
        branches = _branches(root)
        is_record = len(branches) == 1 and branches[0].kind == "object" and not self._is_map(branches[0])
        boxed = target.object_root and not is_record
        key = fresh("value", {key for branch in branches for key in branch.properties})
        self.budget.spend(states=floor_price(root))
        if boxed:
            self.budget.spend(properties=1, characters=len(key), states=key_price(key))
            self.note(root, "rewritten", "type", f"is not an object, so it is sent as {{{dumps(key)}: ...}}")
        wire = self._value(root, Spot(depth=boxed))
        if not boxed and len(branches) == 1:
            # The root is written in place, so a recursive use needs a definition of its own.
            self._in_place = self._shared.pop((branches[0], 0), None)
        while self._todo:
            heappop(self._todo)[-1]()
        return Box(key, wire) if boxed else wire

    def _is_map(self, flat: Flat) -> bool:
        return not flat.properties and flat.additional_properties is not None

    def _value(self, flat: Flat, spot: Spot) -> Wire:
        self._constraints.changes.update(dict.fromkeys(flat.changes))
        kind = flat.kind
        if kind == "union":
            return self._union(flat, spot)
        if kind == "any":
            return self._anything(flat, spot)
        if kind in _CONTAINERS:
            return self._container(flat, spot) if not spot.depth or not self._priced else self._later(flat, spot)
        if kind == "enum":
            return self._enum(flat, spot)
        leaf = Leaf(kind, flat=flat)
        self._constraints.apply(leaf, flat, spot.copies)
        return leaf

    def _later(self, flat: Flat, spot: Spot) -> Wire:
        """A container that waits its turn: those that give the most new keys for their price go first."""
        holder = Union([])

        def wait(rank: float) -> None:
            def step() -> None:
                # Its keys may have been declared elsewhere in the meantime.
                if (now := spot.copies * price_per_key(flat, self._declared)) > rank:
                    wait(now)
                else:
                    holder.members.append(self._container(flat, spot))

            self._queue(step, rank)

        wait(0.5)
        return holder

    def _queue(self, step: Callable[[], None], rank: float = 0) -> None:
        heappush(self._todo, (rank, next(self._order), step))

    def _enum(self, flat: Flat, spot: Spot) -> Wire:
        if shared := self._shared.get((flat, 0)):
            return shared
        mixed = len(frozenset(flat.types or ()) - {"number"}) > 1
        one_type = mixed and not self.budget.take(unions=1)
        leaves = self._constraints.enum(flat, spot.copies, one_type=one_type)
        wire = leaves[0] if len(leaves) == 1 else Union(list(leaves))
        wire.flat = flat
        # Without references each use is paid for, unless it is only words.
        free = self._target.refs != "none" or not leaves[0].enum
        if len(leaves) == 1 and len(flat.enum or ()) > 4 and free:
            self._shared[flat, 0] = wire
        return wire

    def _union(self, flat: Flat, spot: Spot) -> Wire:
        branches = _branches(flat)
        if len(branches) == 1:
            return Union([self._value(branches[0], spot)], flat=flat)
        nested = sum(branch.kind in _CONTAINERS or branch.kind == "any" for branch in branches)
        if nested and spot.depth >= self._target.depth:
            return self._opaque(flat, "lies deeper than the server's limit")
        if shared := self._shared.get(key := self._key(flat, spot)):
            return shared
        # Branches past the limit would all look alike, and the tag on each is a property too.
        if nested > max(self.budget.left("properties"), 1):
            return self._opaque(flat, "is past the server's limits")
        price = max(sum(map(floor_price, branches)) - floor_price(flat), 0)
        if self.budget.take(unions=1, states=spot.copies * price):
            wire = Union([self._value(branch, spot) for branch in branches], flat=flat)
            if len(branches) > _FEW_BRANCHES and spot.depth and self._target.refs != "none":
                self._shared[key] = wire
            return wire
        others = [branch for branch in branches if branch.kind != "null"]
        if len(others) == 1 and self.budget.left("unions") < 1 and spot.depth < self._target.depth:
            self.note(flat, "rewritten", "anyOf", "is past the server's limit on unions; [] is null, [x] is x")
            inner = self._value(others[0], spot._replace(depth=spot.depth + 1))
            return Maybe(inner, None, flat=flat, words=["A list of the one value, or [] for null."])
        return self._opaque(flat, "is past the server's limits")

    def _anything(self, flat: Flat, spot: Spot) -> Wire:
        target = self._target
        if target.anything is not None:
            return Anything(flat=flat)
        # Anthropic's few unions are better spent elsewhere, and each string costs TGI dearly.
        if spot.depth >= target.depth or min(target.limits.unions, target.limits.states) < math.inf:
            return self._opaque(flat, "may be any value")
        self.note(flat, "rewritten", "type", "may be any value; an object or an array is sent as JSON text")
        text = Text(_CONTAINERS, words=["An object or an array, written as JSON text."])
        return Union([*map(Leaf, _SCALARS), text], flat=flat)

    def _opaque(self, flat: Flat, reason: str) -> Wire:
        """The value, with nothing inside it enforced."""
        if flat.kind != "any":
            self.note(flat, "client", "type", f"{reason}; all that it holds is checked by the client")
        wire: Wire = Anything(flat=flat)
        if self._target.anything is None:
            self.note(flat, "rewritten", "type", f"{reason}, so it is sent as JSON text in a string")
            wire = Text(flat.types, flat=flat, words=["A JSON value, written as text in a string."])
        if flat.kind != "any" and self._excerpted < _EXCERPT_CHARACTERS:
            shape = excerpt(flat, 300, written=self._excerpts)
            self._excerpted += len(shape)
            wire.words.append(f"The value must fit this schema: {shape}")
        return wire

    def _container(self, flat: Flat, spot: Spot) -> Wire:
        target = self._target
        key = self._key(flat, spot)
        around = [wire for outer, wire in spot.path if outer is flat]
        if around:
            self._recursive.add(flat)
        shared = self._shared.get(key) or next((wire for wire in around if wire is not self._in_place), None)
        if shared and target.refs != "none":
            return shared
        if flat in self._recursive and self._written[flat] >= _UNROLLED:
            return self._opaque(flat, "is recursive, and the server is given only its first levels")
        if spot.depth >= target.depth:
            return self._opaque(flat, "lies deeper than the server's limit")
        self._containers += 1
        self._written[flat] += 1
        build = self._array if flat.kind == "array" else self._map if self._is_map(flat) else self._record
        # Arrays and unions spend no properties, yet their references can expand exponentially too.
        wire = build(flat, spot) if self._containers <= max(target.limits.properties, 1) else None
        if wire is None:
            return self._opaque(flat, "is past the server's limits")
        if not isinstance(wire, Text):
            self._constraints.apply(wire, flat, spot.copies)
            self._shared[key] = wire
        return wire

    def _key(self, flat: Flat, spot: Spot) -> tuple[Flat, int]:
        """Uses with the same key may share a definition."""
        return flat, spot.depth if self._by_depth else 0

    def _inside(self, spot: Spot, flat: Flat, wire: Wire, *, levels: int = 1, copies: int = 1) -> Spot:
        unfolding = self._by_depth or self._target.refs == "none"
        path = (*spot.path, (flat, wire)) if unfolding else ()
        return Spot(spot.depth + levels, spot.copies * copies if self._priced else 1, path)

    def _array(self, flat: Flat, spot: Spot) -> Wire | None:
        prefix, rest = [_flat(slot) for slot in flat.prefix_items], _flat(flat.items)
        fixed = rest.never and flat.min_items >= len(prefix)
        tuples = self._target.tuples
        if (prefix and not (tuples == "any" or (tuples == "fixed" and fixed))) or (rest.never and not prefix):
            return self._slots(flat, spot)
        if not self.budget.take(states=spot.copies * (CONTAINER + 2 * floor_price(rest) - STRING), characters=_NAME):
            return None
        wire = Items(flat=flat)
        inside = self._inside(spot, flat, wire, copies=2)

        def fill() -> None:
            wire.prefix = [self._value(slot, inside) for slot in prefix]
            wire.rest = None if rest.never else self._value(rest, inside)

        self._queue(fill)
        return wire

    def _slots(self, flat: Flat, spot: Spot) -> Wire | None:
        if not flat.prefix_items:
            return self._empty_array(flat)
        slots = {str(index): _flat(slot) for index, slot in enumerate(flat.prefix_items)}
        rest = None if _flat(flat.items).never else Flat(flat.pointer, flat.types, items=flat.items)
        price = sum(key_price(key) + floor_price(slot) + NULL for key, slot in slots.items()) + (STRING if rest else 0)
        size = len(slots) + bool(rest)
        if not self.budget.take(properties=size, characters=4 * size + _NAME, states=spot.copies * price):
            return None
        self.note(flat, "rewritten", "prefixItems", 'is sent as an object, {"0": ..., "1": ...}')
        words = "A list, written as an object with the positions as keys" + (", then the other items." if rest else ".")
        wire = Slots(flat=flat, words=[words])
        required = set(list(slots)[: flat.min_items])
        self._queue(lambda: self._members(wire, flat, slots, required, ("rest", rest) if rest else None, spot))
        return wire

    def _empty_array(self, flat: Flat) -> Wire:
        wire = Items(rest=Leaf("null"), flat=flat)
        if "maxItems" in self._target.keywords:
            wire.keywords["maxItems"] = 0
        else:
            self._constraints.loosen(wire, flat, "items", "must be empty")
        return wire

    def _map(self, flat: Flat, spot: Spot) -> Wire | None:
        target, values = self._target, _flat(flat.additional_properties)
        if target.maps and values.kind == "any" and target.anything is None and flat is not self._root:
            return self._opaque(flat, "is a free-form object")
        if target.maps:
            return self._record(flat, spot)
        return self._pairs(flat, spot)

    def _pairs(self, flat: Flat, spot: Spot) -> Wire | None:
        target, values, names = self._target, _flat(flat.additional_properties), flat.property_names
        if values.kind == "any" and (target.lean or min(target.limits.unions, target.limits.states) < math.inf):
            return self._opaque(flat, "is a free-form object")
        price = 2 * (key_price("key") + key_price("value") + STRING + floor_price(values) + CONTAINER) - STRING
        if spot.depth + 2 > target.depth or not self.budget.take(
            properties=2, characters=8 + _NAME, states=spot.copies * price
        ):
            return None
        self.note(flat, "rewritten", "additionalProperties", 'is sent as a list of {"key": ..., "value": ...}')
        wire = Pairs(Leaf("string"), flat=flat, words=["A mapping, written as a list of keys with their values."])
        inside = self._inside(spot, flat, wire, levels=2, copies=2)
        if names and _flat(names).kind == "string":
            wire.key = self._value(_flat(names), inside)
        else:
            self._loosen_names(wire, flat)
        self._queue(lambda: setattr(wire, "value", self._value(values, inside)))
        return wire

    def _loosen_names(self, wire: Wire, flat: Flat) -> None:
        if flat.property_names:
            predicate = f"must have {'other ' * bool(flat.properties)}keys that fit {excerpt(flat.property_names)}"
            self._constraints.loosen(wire, flat, "propertyNames", predicate)

    def _record(self, flat: Flat, spot: Spot) -> Wire | None:
        target, others = self._target, flat.additional_properties
        declared = {key: _flat(inner) for key, inner in flat.properties.items() if not inner.never}
        can_open = target.maps and self._can_open(list(declared))
        described = any(part.pattern_properties for part in flat.parts) or flat.min_properties > len(declared)
        needless = others and declared and _flat(others).kind == "any" and not described
        if needless and (target.lean or (target.maps and not can_open)):
            self.note(
                flat, "narrowed", "additionalProperties", "allows other keys; only the declared ones are asked for"
            )
            others = None
        kept = self._affordable(declared, flat, spot, spare=others is not None)
        if declared and not kept and spot.depth:
            return None
        wire = Record(flat=flat)
        self._declared.update(kept)
        left = {key: inner for key, inner in declared.items() if key not in kept}
        is_open = bool(others and can_open and not left and self.budget.take(open_keys=trie_size(list(kept))))
        spill = None
        if left or (others and not is_open):
            rest = Flat(flat.pointer, flat.types, properties=dict(left), additional_properties=others)
            rest.required = tuple(key for key in flat.required if key in left)
            rest.property_names = flat.property_names
            spill = fresh("other_keys", self.keys), rest
            self.note(flat, "rewritten", "properties", f"has keys that are sent together, under {dumps(spill[0])}")
        elif is_open:
            self._loosen_names(wire, flat)
        if others and (banned := [key for key, inner in flat.properties.items() if inner.never]):
            self._constraints.loosen(wire, flat, "properties", f"must have none of the keys {dumps(banned)}")

        def fill() -> None:
            self._members(wire, flat, kept, set(flat.required), spill, spot)
            if is_open:
                wire.others = self._value(_flat(others), self._inside(spot, flat, wire))

        self._queue(fill)
        return wire

    def _can_open(self, keys: list[str]) -> bool:
        """Whether the server can spell "any key but these". llama.cpp puts their bytes in classes, unescaped."""
        left = self.budget.left("open_keys")
        return left == math.inf or (trie_size(keys) <= left and all(map(_PLAIN_KEY.fullmatch, keys)))

    def _affordable(self, declared: dict[str, Flat], flat: Flat, spot: Spot, *, spare: bool) -> dict[str, Flat]:
        """The leading keys that the limits stretch to, paid for."""
        required = set(flat.required)
        spill = {"properties": 1, "characters": 16, "states": spot.copies * (key_price("other_keys") + STRING)}
        prices = [
            {
                "properties": 1,
                "characters": len(key) + 4,
                "states": spot.copies * (key_price(key) + floor_price(inner) + NULL * (key not in required)),
            }
            for key, inner in declared.items()
        ]
        total = {name: sum(price[name] for price in prices) + spare * spill[name] for name in spill}
        total["characters"] += _NAME
        total["states"] += spot.copies * (CONTAINER - STRING)
        if self.budget.take(**total) or not declared:
            return declared
        # Part of an object is worth the extra key only if it is a fair part.
        if spot.depth and not all(
            sum(price[name] for price in prices[:4]) + spill[name] <= self.budget.left(name) for name in spill
        ):
            return {}
        self.budget.spend(**spill)
        kept = {}
        for (key, inner), price in zip(declared.items(), prices, strict=True):
            if not self.budget.take(**price):
                break
            kept[key] = inner
        return kept

    def _members(
        self,
        wire: Record,
        flat: Flat,
        members: dict[str, Flat],
        required: set[str],
        spill: tuple[str, Flat] | None,
        spot: Spot,
    ) -> None:
        target, inside = self._target, self._inside(spot, flat, wire)
        all_present = len(members.keys() - required) > target.optional_keys
        last_required = max((index for index, key in enumerate(members) if key in required), default=0)
        for index, (name, inner) in enumerate(members.items()):
            key = name
            if is_awkward(name, target) or (name == "$ref" and not target.ref_key):
                key = alias("_ref" if name == "$ref" else name, self.keys)
                self.keys.add(key)
                self.note(inner, "rewritten", "properties", f"has a key that is sent as {dumps(key)}")
            early = target.reorders and index < last_required
            if name in required:
                wire.members[key] = Member(name, self._value(inner, inside))
            elif (all_present or early) and not self._is_open(inner):
                wire.members[key] = Member(name, self._omittable(inner, inside))
            elif self.budget.take(optional=1):
                if early:
                    self.note(inner, "narrowed", "required", "is optional, so the server writes it after the required")
                wire.members[key] = Member(name, self._value(inner, inside), required=False)
            else:
                wire.members[key] = Member(name, self._omittable(inner, inside))
        if spill:
            key, rest = spill
            wire.members[key] = Member(None, self._spilled(rest, inside))

    def _spilled(self, rest: Flat, spot: Spot) -> Wire:
        if rest.kind == "array":
            return self._value(rest, spot)
        pairs = None if rest.properties else self._pairs(rest, spot)
        wire = pairs or self._opaque(rest, "has more keys than the server's limits allow")
        wire.words.insert(0, "The other keys of the enclosing object.")
        return wire

    def _is_open(self, flat: Flat) -> bool:
        """Whether a value can be null and any object too, which leaves nothing to mean "absent"."""
        if self._target.anything is None or not _admits_null(flat):
            return False
        return any(branch.kind == "any" or branch.additional_properties for branch in _branches(flat))

    def _omittable(self, flat: Flat, spot: Spot) -> Wire:
        """The value of a key that is always written, with a way to say that it is absent."""
        target, budget = self._target, self.budget
        is_union = len(_branches(flat)) > 1
        if budget.left("unions") < 1:
            self.note(flat, "rewritten", "required", "is optional; it is sent as [x], or as [] if absent")
            inner = self._value(flat, spot._replace(depth=spot.depth + 1))
            return Maybe(inner, ABSENT, words=["A list of the one value, or [] to leave it out."])
        key = fresh("omitted", self.keys)
        marked = (
            _admits_null(flat)
            and spot.depth < target.depth
            and budget.take(properties=1, characters=len(key), states=spot.copies * (key_price(key) + CONTAINER))
        )
        budget.spend(unions=not is_union)
        wire = self._value(flat, spot) if marked or not _admits_null(flat) else self._opaque(flat, "is at a limit")
        if any(isinstance(option, Anything) or option.token == "null" for option in options(wire)):
            self.note(flat, "rewritten", "required", f"is optional; {{{dumps(key)}: null}} stands for absent")
            return Union([wire, Box(key, Absent())], words=[f"Write {{{dumps(key)}: null}} to leave it out."])
        if marked:
            budget.spend(properties=-1, characters=-len(key), states=-spot.copies * (key_price(key) + CONTAINER))
        self.note(flat, "rewritten", "required", "is optional; null stands for absent")
        return Union([wire, Absent()], words=["Write null to leave it out."])
