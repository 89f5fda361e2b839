"""The one walk from a flattened schema to wire forms.

Each value gets the plainest form that the target has for it, and is paid for from the target's limits. The walk goes
breadth first: a container's form is made at once, and its members wait in a queue. So the limits are spent on the keys
nearest the root. What does not fit in them is still asked for, but *opaque*: as free JSON or as JSON text, with its
schema in words.

For example, Azure takes five levels. In a schema with seven, the fifth level's objects become strings that are
described as "A JSON value, written as text in a string. The value must fit this schema: ...".
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from jsonrail_schema._flattening._flat import CONTAINERS, Flat, as_flat
from jsonrail_schema._reading._keywords import assertions, excerpt
from jsonrail_schema._reading._node import Node, walk
from jsonrail_schema._rewrite._targets import Target
from jsonrail_schema._rewrite._wire import (
    ABSENT,
    Absent,
    Anything,
    Array,
    Box,
    JsonText,
    Leaf,
    Maybe,
    Member,
    Pairs,
    Record,
    TupleRecord,
    Union,
    Wire,
    options,
)
from jsonrail_schema._rewrite.lowering._budget import (
    CONTAINER_PRICE,
    DEFINITION_NAME_LENGTH,
    NULL_PRICE,
    PAIR_PRICE,
    STRING_PRICE,
    Budget,
    Placement,
    floor_price,
    key_price,
    price_per_key,
    trie_size,
)
from jsonrail_schema._rewrite.lowering._constraints import ConstraintWriter
from jsonrail_schema._rewrite.lowering._discriminators import optional_discriminators, twin_names
from jsonrail_schema._rewrite.lowering._enums import EnumWriter
from jsonrail_schema._rewrite.lowering._keys import (
    OVERFLOW_KEY,
    absent_means_null,
    can_be_always_written,
    can_be_open,
    other_values,
    pay_for_keys,
)
from jsonrail_schema._rewrite.lowering._report import ChangeReport
from jsonrail_schema._rewrite.lowering._spelling import can_write_string, stand_in, unused_name
from jsonrail_schema._values._values import dumps

#: How often a recursive part is written out where a reference cannot be used.
_MAX_UNROLLED = 3
#: A wider union is a definition, or a syntax tree's would be repeated in each of its own branches.
_MAX_INLINE_BRANCHES = 12
#: A longer enum is a definition.
_MAX_INLINE_VALUES = 4
#: The most characters that the schemas of all opaque values may take, and the most subschemas in one of them.
_MAX_EXCERPT_CHARACTERS = 50_000
_MAX_EXCERPT_NODES = 300
#: The rank of a container whose price is not yet known. It comes after plain steps, and before any real price.
_UNPRICED = 0.5
_SCALAR_TYPES = ("string", "number", "boolean", "null")

_TOO_DEEP = "lies deeper than the server's limit"
_PAST_LIMITS = "is past the server's limits"
_FREE_FORM = "is a free-form object"


class Lowerer:
    """Lowers one schema, once. With `by_depth`, a definition is shared only between uses at the same depth."""

    def __init__(self, root: Flat, target: Target, *, by_depth: bool) -> None:
        self.root = root
        self._target = target
        self.budget = Budget(target.limits)
        self.report = ChangeReport()
        self._constraints = ConstraintWriter(target, self.budget, self.report)
        self._enums = EnumWriter(target, self.budget, self.report)
        #: Every key of the schema, and the stand-ins for some. The key of a wrapper must be none of these.
        self.taken_keys = {key for node in walk(root) for key in node.properties}

        #: The keys that have got a property of their own so far.
        self._declared_keys: set[str] = set()
        self._optional_discriminators = optional_discriminators(root)
        self._by_depth = by_depth
        #: A heap of (rank, order of arrival, step).
        self._queue: list[tuple[float, int, Callable[[], None]]] = []
        self._arrivals = count()
        #: The forms that further uses may refer to, by `_sharing_key`.
        self._shared: dict[tuple[Flat, int], Wire] = {}
        #: The root's form, which is written in place and so cannot be referred to.
        self._inline_root: Wire | None = None
        self._recursive: set[Flat] = set()
        self._times_written: Counter[Flat] = Counter()
        self._containers_written = 0
        self._excerpted_objects: set[Node] = set()
        self._excerpted_characters = 0

    def run(self) -> Wire:
        self.budget.spend(states=floor_price(self.root))
        branches = self.root.branches
        is_record = len(branches) == 1 and branches[0].kind == "object" and not branches[0].is_map
        if self._target.object_root and not is_record:
            wire = self._boxed_root()
        else:
            wire = self._value(self.root, Placement())
            if len(branches) == 1:
                # A recursive use of the root needs a definition of its own.
                self._inline_root = self._shared.pop((branches[0], 0), None)
        while self._queue:
            _, _, step = heappop(self._queue)
            step()
        return wire

    def _boxed_root(self) -> Wire:
        key = unused_name("value", {key for branch in self.root.branches for key in branch.properties})
        self.budget.spend(properties=1, characters=len(key), states=key_price(key))
        self.report.note(self.root, "rewritten", "type", f"is not an object, so it is sent as {{{dumps(key)}: ...}}")
        return Box(key, self._value(self.root, Placement(depth=1)))

    def _value(self, flat: Flat, placement: Placement) -> Wire:
        """The form of one value. The members of a container are filled in later."""
        self.report.include(flat)
        match flat.kind:
            case "union":
                return self._union(flat, placement)
            case "any":
                return self._anything(flat, placement)
            case "enum":
                return self._enum(flat, placement)
            case "object" | "array":
                if placement.depth and self.budget.is_limited("states"):
                    return self._container_by_price(flat, placement)
                return self._container(flat, placement)
            case scalar_type:
                leaf = Leaf(scalar_type, flat=flat)
                self._constraints.apply(leaf, flat, placement.copies)
                return leaf

    def _opaque(self, flat: Flat, reason: str) -> Wire:
        """The form of a value with nothing inside it enforced. `reason` is a predicate, for the report."""
        is_described = flat.kind != "any"
        if is_described:
            self.report.note(flat, "client", "type", f"{reason}; all that it holds is checked by the client")
        wire: Wire
        if self._target.anything is None:
            self.report.note(flat, "rewritten", "type", f"{reason}, so it is sent as JSON text in a string")
            wire = JsonText(flat.types, flat=flat, sentences=["A JSON value, written as text in a string."])
        else:
            wire = Anything(flat=flat)
        if is_described and self._excerpted_characters < _MAX_EXCERPT_CHARACTERS:
            schema = excerpt(flat, _MAX_EXCERPT_NODES, written=self._excerpted_objects)
            self._excerpted_characters += len(schema)
            wire.sentences.append(f"The value must fit this schema: {schema}")
        return wire

    def _defer(self, step: Callable[[], None], rank: float = 0) -> None:
        """Run a step after those of a lower rank, and those of the same rank that are already waiting."""
        heappush(self._queue, (rank, next(self._arrivals), step))

    def _inside(self, placement: Placement, flat: Flat, wire: Wire, *, levels: int = 1, copies: int = 1) -> Placement:
        """The placement of the members of a container."""
        is_unfolding = self._by_depth or self._target.refs == "none"
        return Placement(
            depth=placement.depth + levels,
            copies=placement.copies * copies if self.budget.is_limited("states") else 1,
            ancestors=(*placement.ancestors, (flat, wire)) if is_unfolding else (),
        )

    @property
    def _free_values_are_costly(self) -> bool:
        """A free value takes a union, of which Anthropic allows few, and several strings, which are costly on TGI."""
        return self.budget.is_limited("unions") or self.budget.is_limited("states")

    # Each kind of value

    def _anything(self, flat: Flat, placement: Placement) -> Wire:
        if self._target.anything is not None:
            return Anything(flat=flat)
        if placement.depth >= self._target.depth or self._free_values_are_costly:
            return self._opaque(flat, "may be any value")
        self.report.note(flat, "rewritten", "type", "may be any value; an object or an array is sent as JSON text")
        containers = JsonText(CONTAINERS, sentences=["An object or an array, written as JSON text."])
        return Union([*map(Leaf, _SCALAR_TYPES), containers], flat=flat)

    def _enum(self, flat: Flat, placement: Placement) -> Wire:
        if (flat, 0) in self._shared:
            return self._shared[flat, 0]
        leaves = self._enums.leaves(flat, placement.copies)
        if len(leaves) > 1:
            return Union(list(leaves), flat=flat)
        [leaf] = leaves
        leaf.flat = flat
        # Without references each use has to be paid for, unless the values are only in the description.
        is_free_to_reuse = self._target.refs != "none" or not leaf.enum
        if len(flat.enum or ()) > _MAX_INLINE_VALUES and is_free_to_reuse:
            self._shared[flat, 0] = leaf
        return leaf

    def _union(self, flat: Flat, placement: Placement) -> Wire:
        branches = flat.branches
        if len(branches) == 1:
            return Union([self._value(branches[0], placement)], flat=flat)
        nested = [branch for branch in branches if branch.kind in ("object", "array", "any")]
        if nested and placement.depth >= self._target.depth:
            return self._opaque(flat, _TOO_DEEP)
        key = self._sharing_key(flat, placement)
        if key in self._shared:
            return self._shared[key]
        # Branches past the limit would all look alike, and the tag on each is a property too.
        if len(nested) > max(self.budget.left("properties"), 1):
            return self._opaque(flat, _PAST_LIMITS)
        extra_price = max(sum(map(floor_price, branches)) - floor_price(flat), 0)
        if not self.budget.try_spend(unions=1, states=placement.copies * extra_price):
            return self._unaffordable_union(flat, placement)
        wire = Union(self._branches(flat, placement), flat=flat)
        if len(branches) > _MAX_INLINE_BRANCHES and placement.depth and self._target.refs != "none":
            self._shared[key] = wire
        return wire

    def _branches(self, union: Flat, placement: Placement) -> list[Wire]:
        """The form of each branch. Classes that would look alike are wrapped in their names."""
        names = twin_names(union)
        forms: list[Wire] = []
        box_keys: set[str] = set()
        for branch in union.branches:
            if branch not in names:
                forms.append(self._value(branch, placement))
                continue
            key = unused_name(stand_in(names[branch], ()), self.taken_keys, box_keys)
            box_keys.add(key)
            self.budget.spend(properties=1, characters=len(key), states=placement.copies * key_price(key))
            self.report.note_tag(branch, key)
            forms.append(Box(key, self._value(branch, placement.one_level_deeper())))
        return forms

    def _unaffordable_union(self, flat: Flat, placement: Placement) -> Wire:
        not_null = [branch for branch in flat.branches if branch.kind != "null"]
        if len(not_null) == 1 and self.budget.left("unions") < 1 and placement.depth < self._target.depth:
            self.report.note(flat, "rewritten", "anyOf", "is past the server's limit on unions; [] is null, [x] is x")
            inner = self._value(not_null[0], placement.one_level_deeper())
            return Maybe(inner, None, flat=flat, sentences=["A list of the one value, or [] for null."])
        return self._opaque(flat, _PAST_LIMITS)

    def _container_by_price(self, flat: Flat, placement: Placement) -> Wire:
        """A placeholder for a container that waits its turn. Those with the lowest price per new key go first."""
        placeholder = Union([])

        def lower_if_still_cheapest(rank: float) -> None:
            # Its keys may have been declared elsewhere while it waited.
            price = placement.copies * price_per_key(flat, self._declared_keys)
            if price > rank:
                self._defer(lambda: lower_if_still_cheapest(price), price)
            else:
                placeholder.branches.append(self._container(flat, placement))

        self._defer(lambda: lower_if_still_cheapest(_UNPRICED), _UNPRICED)
        return placeholder

    def _container(self, flat: Flat, placement: Placement) -> Wire:
        enclosing = [wire for ancestor, wire in placement.ancestors if ancestor is flat]
        if enclosing:
            self._recursive.add(flat)
        key = self._sharing_key(flat, placement)
        earlier = self._shared.get(key) or next((wire for wire in enclosing if wire is not self._inline_root), None)
        if earlier and self._target.refs != "none":
            return earlier
        if flat in self._recursive and self._times_written[flat] >= _MAX_UNROLLED:
            return self._opaque(flat, "is recursive, and the server is given only its first levels")
        if placement.depth >= self._target.depth:
            return self._opaque(flat, _TOO_DEEP)

        self._containers_written += 1
        self._times_written[flat] += 1
        # Arrays and unions spend no properties, yet their references can expand exponentially too.
        if self._containers_written > max(self._target.limits.properties, 1):
            return self._opaque(flat, _PAST_LIMITS)
        lower = self._list_or_tuple if flat.kind == "array" else self._object
        wire = lower(flat, placement)
        if wire is None:
            return self._opaque(flat, _PAST_LIMITS)
        if not isinstance(wire, JsonText):
            self._constraints.apply(wire, flat, placement.copies)
            self._shared[key] = wire
        return wire

    def _sharing_key(self, flat: Flat, placement: Placement) -> tuple[Flat, int]:
        """Uses with the same key may share a definition."""
        depth = placement.depth if self._by_depth else 0
        return flat, depth

    # Lists and tuples

    def _list_or_tuple(self, flat: Flat, placement: Placement) -> Wire | None:
        """The form of an array, or None if it does not fit in the limits."""
        is_closed = as_flat(flat.items).never
        if not flat.prefix_items:
            return self._empty_array(flat) if is_closed else self._array(flat, placement)
        has_fixed_length = is_closed and flat.min_items >= len(flat.prefix_items)
        tuples = self._target.tuples
        if tuples == "any" or (tuples == "fixed" and has_fixed_length):
            return self._array(flat, placement)
        return self._tuple_record(flat, placement)

    def _empty_array(self, flat: Flat) -> Wire:
        wire = Array(rest=Leaf("null"), flat=flat)
        if "maxItems" in self._target.keywords:
            wire.keywords["maxItems"] = 0
        else:
            wire.withheld["maxItems"] = 0
            self.report.loosen(wire, flat, "items", "must be empty")
        return wire

    def _array(self, flat: Flat, placement: Placement) -> Wire | None:
        rest = as_flat(flat.items)
        # The price of a string was paid with the array's key.
        extra_price = CONTAINER_PRICE + 2 * floor_price(rest) - STRING_PRICE
        if not self.budget.try_spend(states=placement.copies * extra_price, characters=DEFINITION_NAME_LENGTH):
            return None
        wire = Array(flat=flat)
        inside = self._inside(placement, flat, wire, copies=2)

        def fill() -> None:
            wire.prefix = [self._value(as_flat(item), inside) for item in flat.prefix_items]
            if not rest.never:
                wire.rest = self._value(rest, inside)

        self._defer(fill)
        return wire

    def _tuple_record(self, flat: Flat, placement: Placement) -> Wire | None:
        positions = {str(index): as_flat(item) for index, item in enumerate(flat.prefix_items)}
        has_rest = not as_flat(flat.items).never
        keys = len(positions)
        price = sum(key_price(key) + floor_price(item) + NULL_PRICE for key, item in positions.items())
        explanation = "A list, written as an object with the positions as keys."
        if has_rest:
            keys += 1
            price += STRING_PRICE
            explanation = "A list, written as an object with the positions as keys, then the other items."
        characters = len("rest") * keys + DEFINITION_NAME_LENGTH
        if not self.budget.try_spend(properties=keys, characters=characters, states=placement.copies * price):
            return None
        self.report.note(flat, "rewritten", "prefixItems", 'is sent as an object, {"0": ..., "1": ...}')
        wire = TupleRecord(flat=flat, sentences=[explanation])
        inside = self._inside(placement, flat, wire)

        def fill() -> None:
            required = set(list(positions)[: flat.min_items])
            wire.members = self._members(flat, positions, required, inside)
            if has_rest:
                further_items = Flat(flat.pointer, flat.types, items=flat.items)
                wire.members["rest"] = Member(None, self._value(further_items, inside))

        self._defer(fill)
        return wire

    # Objects and maps

    def _object(self, flat: Flat, placement: Placement) -> Wire | None:
        """The form of an object, or None if it does not fit in the limits."""
        target = self._target
        if not flat.is_map:
            return self._record(flat, placement)
        if not target.maps:
            return self._pairs(flat, placement)
        if as_flat(flat.additional_properties).kind == "any" and target.anything is None and flat is not self.root:
            return self._opaque(flat, _FREE_FORM)
        return self._record(flat, placement)

    def _pairs(self, flat: Flat, placement: Placement) -> Wire | None:
        values = as_flat(flat.additional_properties)
        if values.kind == "any" and (self._target.lean or self._free_values_are_costly):
            return self._opaque(flat, _FREE_FORM)
        if placement.depth + 2 > self._target.depth:
            return None
        # The price of a string was paid with the map's key.
        extra_price = 2 * (PAIR_PRICE + floor_price(values) + CONTAINER_PRICE) - STRING_PRICE
        characters = len("key") + len("value") + DEFINITION_NAME_LENGTH
        if not self.budget.try_spend(properties=2, characters=characters, states=placement.copies * extra_price):
            return None

        self.report.note(flat, "rewritten", "additionalProperties", 'is sent as a list of {"key": ..., "value": ...}')
        wire = Pairs(Leaf("string"), flat=flat, sentences=["A mapping, written as a list of keys with their values."])
        inside = self._inside(placement, flat, wire, levels=2, copies=2)
        if flat.property_names and as_flat(flat.property_names).kind == "string":
            wire.key = self._value(as_flat(flat.property_names), inside)
        else:
            self._loosen_property_names(wire, flat)

        def fill() -> None:
            wire.value = self._value(values, inside)

        self._defer(fill)
        return wire

    def _loosen_property_names(self, wire: Wire, flat: Flat) -> None:
        if flat.property_names:
            keys = "other keys" if flat.properties else "keys"
            self.report.loosen(wire, flat, "propertyNames", f"must have {keys} that fit {excerpt(flat.property_names)}")

    def _constrain_keys(self, wire: Record, flat: Flat, placement: Placement) -> None:
        """Give the server the pattern of an open object's keys if it takes one, and leave the rest to the client."""
        if flat.property_names and not flat.properties:
            keys = as_flat(flat.property_names)
            wire.key_pattern = self._constraints.key_pattern(keys, placement.copies)
            is_all_enforced = assertions(keys).keys() == {"pattern"} and not keys.changes
            if wire.key_pattern and is_all_enforced:
                self.report.withdraw(flat, "patternProperties")
                return
        self._loosen_property_names(wire, flat)

    def _record(self, flat: Flat, placement: Placement) -> Wire | None:
        declared = {key: as_flat(inner) for key, inner in flat.properties.items() if not inner.never}
        may_be_open = can_be_open(list(declared), self._target, self.budget)
        others = other_values(flat, declared, self._target, self.report, may_be_open=may_be_open)
        kept = pay_for_keys(flat, declared, self.budget, placement, has_others=others is not None)
        if declared and not kept and placement.depth:
            return None
        self._declared_keys.update(kept)
        unpaid = {key: inner for key, inner in declared.items() if key not in kept}

        wire = Record(flat=flat)
        is_open = False
        if others and may_be_open and not unpaid:
            is_open = self.budget.try_spend(open_keys=trie_size(list(kept)))
        overflow_key = None
        if is_open:
            self._constrain_keys(wire, flat, placement)
        elif unpaid or others:
            overflow_key = unused_name(OVERFLOW_KEY, self.taken_keys)
            message = f"has keys that are sent together, under {dumps(overflow_key)}"
            self.report.note(flat, "rewritten", "properties", message)
        banned = [key for key, inner in flat.properties.items() if inner.never]
        if others and banned:
            self.report.loosen(wire, flat, "properties", f"must have none of the keys {dumps(banned)}")

        def fill() -> None:
            inside = self._inside(placement, flat, wire)
            wire.members = self._members(flat, kept, set(flat.required), inside)
            if overflow_key:
                wire.members[overflow_key] = Member(None, self._overflow(flat, unpaid, others, inside))
            elif others:
                wire.others = self._value(others, inside)

        self._defer(fill)
        return wire

    def _overflow(self, flat: Flat, unpaid: dict[str, Flat], others: Flat | None, placement: Placement) -> Wire:
        """The form of the member that holds an object's `unpaid` keys and its undeclared ones."""
        rest = Flat(
            flat.pointer,
            flat.types,
            properties=dict(unpaid),
            required=tuple(key for key in flat.required if key in unpaid),
            additional_properties=others,
            property_names=flat.property_names,
        )
        pairs = None if unpaid else self._pairs(rest, placement)
        wire = pairs or self._opaque(rest, "has more keys than the server's limits allow")
        wire.sentences.insert(0, "The other keys of the enclosing object.")
        return wire

    # Declared keys, and the ways to leave one out on a server that wants every key written

    def _members(
        self, holder: Flat, values: dict[str, Flat], required: set[str], placement: Placement
    ) -> dict[str, Member]:
        """The members of the record for `holder`, by the keys that the server writes."""
        target = self._target
        discriminators = self._optional_discriminators.get(holder, set())
        required = required | discriminators
        has_too_many_optional = len(values.keys() - required) > target.optional_keys
        last_required = max((index for index, name in enumerate(values) if name in required), default=0)
        members = {}
        for index, (name, flat) in enumerate(values.items()):
            key = self._wire_key(name, flat)
            if name in discriminators:
                members[key] = self._discriminator(name, flat, placement)
                continue
            if name in required:
                members[key] = Member(name, self._value(flat, placement))
                continue
            would_be_moved = target.reorders and index < last_required
            must_be_written = (has_too_many_optional or would_be_moved) and can_be_always_written(holder, flat, target)
            if must_be_written or not self.budget.try_spend(optional=1):
                members[key] = self._always_written(holder, name, flat, placement)
                continue
            if would_be_moved:
                self.report.note(
                    flat, "narrowed", "required", "is optional, so the server writes it after the required"
                )
            members[key] = Member(name, self._value(flat, placement), required=False)
        return members

    def _wire_key(self, name: str, flat: Flat) -> str:
        """The key itself, or a stand-in if the server cannot write it."""
        looks_like_reference = name == "$ref" and not self._target.ref_key
        if can_write_string(name, self._target) and not looks_like_reference:
            return name
        key = stand_in("_ref" if looks_like_reference else name, self.taken_keys)
        self.taken_keys.add(key)
        self.report.note(flat, "rewritten", "properties", f"has a key that is sent as {dumps(key)}")
        return key

    def _discriminator(self, name: str, flat: Flat, placement: Placement) -> Member:
        """An optional key that tells the branches of a union apart, and so has to be written."""
        [default] = flat.default
        self.report.note(flat, "rewritten", "required", "tells the branches of a union apart, so it is always sent")
        return Member(name, self._value(flat, placement), default=default)

    def _always_written(self, holder: Flat, name: str, flat: Flat, placement: Placement) -> Member:
        """An optional key that the server has to write."""
        if absent_means_null(holder, flat):
            self.report.note(flat, "rewritten", "required", "is optional; it is always sent, as its default is null")
            return Member(name, self._value(flat, placement), default=None)
        return Member(name, self._with_absence(flat, placement))

    def _with_absence(self, flat: Flat, placement: Placement) -> Wire:
        """The value of an optional key that is always written, with a way to say that it is absent.

        That is `null` if the value itself cannot be null, and otherwise the marker `{"omitted": null}`.
        """
        budget, report = self.budget, self.report
        if budget.left("unions") < 1:
            report.note(flat, "rewritten", "required", "is optional; it is sent as [x], or as [] if absent")
            inner = self._value(flat, placement.one_level_deeper())
            return Maybe(inner, ABSENT, sentences=["A list of the one value, or [] to leave it out."])

        key = unused_name("omitted", self.taken_keys)
        marker_cost = {
            "properties": 1,
            "characters": len(key),
            "states": placement.copies * (key_price(key) + CONTAINER_PRICE),
        }
        marker_is_paid = flat.admits_null and placement.depth < self._target.depth and budget.try_spend(**marker_cost)
        if len(flat.branches) == 1:
            budget.spend(unions=1)
        if flat.admits_null and not marker_is_paid:
            wire = self._opaque(flat, "is at a limit")
        else:
            wire = self._value(flat, placement)

        if any(isinstance(option, Anything) or option.json_type == "null" for option in options(wire)):
            marker = f"{{{dumps(key)}: null}}"
            report.note(flat, "rewritten", "required", f"is optional; {marker} stands for absent")
            return Union([wire, Box(key, Absent())], sentences=[f"Write {marker} to leave it out."])
        if marker_is_paid:
            # The value's own null is inside JSON text, so the marker is not needed after all.
            budget.refund(**marker_cost)
        report.note(flat, "rewritten", "required", "is optional; null stands for absent")
        return Union([wire, Absent()], sentences=["Write null to leave it out."])
