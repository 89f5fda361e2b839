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

from jsonrail_schema._flattening._flat import CONTAINERS, Flat
from jsonrail_schema._reading._keywords import excerpt
from jsonrail_schema._reading._node import Node, walk
from jsonrail_schema._rewrite._targets import Target
from jsonrail_schema._rewrite._wire import Anything, Box, JsonText, Leaf, Maybe, Union, Wire
from jsonrail_schema._rewrite.lowering._arrays import lower_array
from jsonrail_schema._rewrite.lowering._budget import Budget, floor_price, key_price, price_per_key
from jsonrail_schema._rewrite.lowering._constraints import ConstraintWriter
from jsonrail_schema._rewrite.lowering._discriminators import optional_discriminators, twin_names
from jsonrail_schema._rewrite.lowering._enums import enum_leaves
from jsonrail_schema._rewrite.lowering._objects import lower_object
from jsonrail_schema._rewrite.lowering._placement import Placement
from jsonrail_schema._rewrite.lowering._report import ChangeReport
from jsonrail_schema._rewrite.lowering._spelling import stand_in, unused_name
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


class Lowerer:
    """Lowers one schema, once. With `by_depth`, a definition is shared only between uses at the same depth."""

    def __init__(self, root: Flat, target: Target, *, by_depth: bool) -> None:
        self.root = root
        self.target = target
        self.budget = Budget(target.limits)
        self.report = ChangeReport()
        self.constraints = ConstraintWriter(target, self.budget, self.report)
        #: Every key of the schema, and the stand-ins for some. The key of a wrapper must be none of these.
        self.taken_keys = {key for node in walk(root) for key in node.properties}
        #: The keys that have got a property of their own so far.
        self.declared_keys: set[str] = set()
        self.optional_discriminators = optional_discriminators(root)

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
        if self.target.object_root and not is_record:
            wire = self._boxed_root()
        else:
            wire = self.value(self.root, Placement())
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
        return Box(key, self.value(self.root, Placement(depth=1)))

    # For the modules that lower containers

    def value(self, flat: Flat, placement: Placement) -> Wire:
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
                self.constraints.apply(leaf, flat, placement.copies)
                return leaf

    def opaque(self, flat: Flat, reason: str) -> Wire:
        """The form of a value with nothing inside it enforced. `reason` is a predicate, for the report."""
        is_described = flat.kind != "any"
        if is_described:
            self.report.note(flat, "client", "type", f"{reason}; all that it holds is checked by the client")
        wire: Wire
        if self.target.anything is None:
            self.report.note(flat, "rewritten", "type", f"{reason}, so it is sent as JSON text in a string")
            wire = JsonText(flat.types, flat=flat, sentences=["A JSON value, written as text in a string."])
        else:
            wire = Anything(flat=flat)
        if is_described and self._excerpted_characters < _MAX_EXCERPT_CHARACTERS:
            schema = excerpt(flat, _MAX_EXCERPT_NODES, written=self._excerpted_objects)
            self._excerpted_characters += len(schema)
            wire.sentences.append(f"The value must fit this schema: {schema}")
        return wire

    def defer(self, step: Callable[[], None], rank: float = 0) -> None:
        """Run a step after those of a lower rank, and those of the same rank that are already waiting."""
        heappush(self._queue, (rank, next(self._arrivals), step))

    def inside(self, placement: Placement, flat: Flat, wire: Wire, *, levels: int = 1, copies: int = 1) -> Placement:
        """The placement of the members of a container."""
        is_unfolding = self._by_depth or self.target.refs == "none"
        return Placement(
            depth=placement.depth + levels,
            copies=placement.copies * copies if self.budget.is_limited("states") else 1,
            ancestors=(*placement.ancestors, (flat, wire)) if is_unfolding else (),
        )

    @property
    def free_values_are_costly(self) -> bool:
        """A free value takes a union, of which Anthropic allows few, and several strings, which are costly on TGI."""
        return self.budget.is_limited("unions") or self.budget.is_limited("states")

    # Each kind of value

    def _anything(self, flat: Flat, placement: Placement) -> Wire:
        if self.target.anything is not None:
            return Anything(flat=flat)
        if placement.depth >= self.target.depth or self.free_values_are_costly:
            return self.opaque(flat, "may be any value")
        self.report.note(flat, "rewritten", "type", "may be any value; an object or an array is sent as JSON text")
        containers = JsonText(CONTAINERS, sentences=["An object or an array, written as JSON text."])
        return Union([*map(Leaf, _SCALAR_TYPES), containers], flat=flat)

    def _enum(self, flat: Flat, placement: Placement) -> Wire:
        if (flat, 0) in self._shared:
            return self._shared[flat, 0]
        leaves = enum_leaves(self, flat, placement.copies)
        if len(leaves) > 1:
            return Union(list(leaves), flat=flat)
        [leaf] = leaves
        leaf.flat = flat
        # Without references each use has to be paid for, unless the values are only in the description.
        is_free_to_reuse = self.target.refs != "none" or not leaf.enum
        if len(flat.enum or ()) > _MAX_INLINE_VALUES and is_free_to_reuse:
            self._shared[flat, 0] = leaf
        return leaf

    def _union(self, flat: Flat, placement: Placement) -> Wire:
        branches = flat.branches
        if len(branches) == 1:
            return Union([self.value(branches[0], placement)], flat=flat)
        nested = [branch for branch in branches if branch.kind in ("object", "array", "any")]
        if nested and placement.depth >= self.target.depth:
            return self.opaque(flat, _TOO_DEEP)
        key = self._sharing_key(flat, placement)
        if key in self._shared:
            return self._shared[key]
        # Branches past the limit would all look alike, and the tag on each is a property too.
        if len(nested) > max(self.budget.left("properties"), 1):
            return self.opaque(flat, _PAST_LIMITS)
        extra_price = max(sum(map(floor_price, branches)) - floor_price(flat), 0)
        if not self.budget.try_spend(unions=1, states=placement.copies * extra_price):
            return self._unaffordable_union(flat, placement)
        wire = Union(self._branches(flat, placement), flat=flat)
        if len(branches) > _MAX_INLINE_BRANCHES and placement.depth and self.target.refs != "none":
            self._shared[key] = wire
        return wire

    def _branches(self, union: Flat, placement: Placement) -> list[Wire]:
        """The form of each branch. Classes that would look alike are wrapped in their names."""
        names = twin_names(union)
        forms: list[Wire] = []
        box_keys: set[str] = set()
        for branch in union.branches:
            if branch not in names:
                forms.append(self.value(branch, placement))
                continue
            key = unused_name(stand_in(names[branch], ()), self.taken_keys, box_keys)
            box_keys.add(key)
            self.budget.spend(properties=1, characters=len(key), states=placement.copies * key_price(key))
            self.report.note_tag(branch, key)
            forms.append(Box(key, self.value(branch, placement.one_level_deeper())))
        return forms

    def _unaffordable_union(self, flat: Flat, placement: Placement) -> Wire:
        not_null = [branch for branch in flat.branches if branch.kind != "null"]
        if len(not_null) == 1 and self.budget.left("unions") < 1 and placement.depth < self.target.depth:
            self.report.note(flat, "rewritten", "anyOf", "is past the server's limit on unions; [] is null, [x] is x")
            inner = self.value(not_null[0], placement.one_level_deeper())
            return Maybe(inner, None, flat=flat, sentences=["A list of the one value, or [] for null."])
        return self.opaque(flat, _PAST_LIMITS)

    def _container_by_price(self, flat: Flat, placement: Placement) -> Wire:
        """A placeholder for a container that waits its turn. Those with the lowest price per new key go first."""
        placeholder = Union([])

        def lower_if_still_cheapest(rank: float) -> None:
            # Its keys may have been declared elsewhere while it waited.
            price = placement.copies * price_per_key(flat, self.declared_keys)
            if price > rank:
                self.defer(lambda: lower_if_still_cheapest(price), price)
            else:
                placeholder.branches.append(self._container(flat, placement))

        self.defer(lambda: lower_if_still_cheapest(_UNPRICED), _UNPRICED)
        return placeholder

    def _container(self, flat: Flat, placement: Placement) -> Wire:
        enclosing = [wire for ancestor, wire in placement.ancestors if ancestor is flat]
        if enclosing:
            self._recursive.add(flat)
        key = self._sharing_key(flat, placement)
        earlier = self._shared.get(key) or next((wire for wire in enclosing if wire is not self._inline_root), None)
        if earlier and self.target.refs != "none":
            return earlier
        if flat in self._recursive and self._times_written[flat] >= _MAX_UNROLLED:
            return self.opaque(flat, "is recursive, and the server is given only its first levels")
        if placement.depth >= self.target.depth:
            return self.opaque(flat, _TOO_DEEP)

        self._containers_written += 1
        self._times_written[flat] += 1
        # Arrays and unions spend no properties, yet their references can expand exponentially too.
        if self._containers_written > max(self.target.limits.properties, 1):
            return self.opaque(flat, _PAST_LIMITS)
        lower = lower_array if flat.kind == "array" else lower_object
        wire = lower(self, flat, placement)
        if wire is None:
            return self.opaque(flat, _PAST_LIMITS)
        if not isinstance(wire, JsonText):
            self.constraints.apply(wire, flat, placement.copies)
            self._shared[key] = wire
        return wire

    def _sharing_key(self, flat: Flat, placement: Placement) -> tuple[Flat, int]:
        """Uses with the same key may share a definition."""
        depth = placement.depth if self._by_depth else 0
        return flat, depth
