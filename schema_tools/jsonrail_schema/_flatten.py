"""A schema without combinators: the same shapes, in terms that a grammar can follow.

What cannot be said that way is loosened. Two things are narrowed, because a model that is left free goes astray:
keywords imply their type, and an object that declares keys has no others unless it says so.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from jsonrail_schema._branches import (
    Alternative,
    Brancher,
    Union,
    are_disjoint,
    conjuncts,
    constrains,
    is_tagged,
    possibles,
)
from jsonrail_schema._changes import Change, Kind
from jsonrail_schema._errors import SchemaError
from jsonrail_schema._patterns import SlowPattern, search
from jsonrail_schema._spell import ASSERTIONS, assertions, sketch, spell
from jsonrail_schema._tree import TYPES, Node, Schema, normalise, walk
from jsonrail_schema._validate import Validator
from jsonrail_schema._values import brief, canonical, dumps, exact, type_of
from jsonrail_schema._words import choices, demand, sentence

#: The fields of `Node` that belong to each type, in the order in which a union lists the types.
_FIELDS = {
    "object": ("properties", "pattern_properties", "additional_properties", "required", "property_names"),
    "array": ("items", "prefix_items", "min_items", "max_items", "unique_items", "contains"),
    "string": ("pattern", "min_length", "max_length"),
    "number": ("minimum", "exclusive_minimum", "maximum", "exclusive_maximum", "multiple_of"),
    "integer": (),
    "boolean": (),
    "null": (),
}
_STRING_FORMATS = frozenset(
    {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"}
)
_BLANK = Node()
_NUMBERS = frozenset({"number", "integer"})
_Nodes = tuple[Node, ...]


@dataclass(eq=False, repr=False, slots=True)
class Flat(Node):
    """Exactly one of: never; a union (`any_of`, of no unions); an enum; anything; or one type with its keywords.

    Its subschemas are `Flat` too. A union of one gives a shared node the description of one use. An object's required
    keys are all in `properties`; `additional_properties` is None if it has no other keys, and `property_names` is about
    those others alone. An array always has `items`, which may be never.
    """

    #: The caller's subschemas that were merged into this one.
    parts: _Nodes = ()
    changes: list[Change] = field(default_factory=list)
    #: What was loosened, for the model to read.
    words: list[str] = field(default_factory=list)
    #: Why no value fits: the reason, or the subschema that is to blame.
    cause: str | Node | None = None

    @property
    def kind(self) -> str:
        """A type's name, "never", "union", "enum" or "any"."""
        if self.types is None:
            return "union" if self.any_of else "any"
        if self.enum:
            return "enum"
        return "number" if "number" in self.types else next(iter(self.types), "never")

    def origin(self, keyword: str) -> str:
        """The pointer of the subschema that a keyword came from."""
        name = ASSERTIONS.get(keyword)
        if name and len(self.parts) > 1:
            return next((p.pointer for p in self.parts if getattr(p, name) == getattr(self, name)), self.pointer)
        return self.pointer

    def note(self, source: Node, kind: Kind, keyword: str, message: str, words: str | None = None) -> None:
        self.changes.append(Change(source.pointer, kind, keyword, message))
        if words and words not in self.words:
            self.words.append(words)

    def loosen(self, source: Node, keyword: str, predicate: str) -> None:
        self.note(source, "client", keyword, predicate, sentence(predicate))


def flatten(schema: Schema | Node, *, fold: bool = False) -> Flat:
    """Raises `SchemaError` if no value can fit. With `fold`, a union that refines an object is never multiplied out."""
    root = schema if isinstance(schema, Node) else normalise(schema)
    flat = _Flattener(root, fold).run()
    if flat.never:
        seen = set()
        while isinstance(flat.cause, Flat) and flat not in seen:
            seen.add(flat)
            flat = flat.cause
        reason = flat.cause if isinstance(flat.cause, str) else "it must contain itself, without end"
        raise SchemaError(
            f"No value can satisfy the schema: {reason}.",
            pointer=flat.pointer,
            hint="Relax one of the constraints, or make that part optional.",
        )
    return flat


def _matches(pattern: str, key: str, part: Node) -> bool:
    try:
        return search(pattern, key)
    except SlowPattern as error:
        raise SchemaError(error.message, pointer=part.pointer, hint=error.hint) from error


def _for_key(part: Node, key: str) -> list[Node]:
    found = [inner for pattern, inner in part.pattern_properties.items() if _matches(pattern, key, part)]
    if key in part.properties:
        return [*found, part.properties[key]]
    return found or _present([part.additional_properties])


def _for_index(part: Node, index: int) -> Node | None:
    return part.prefix_items[index] if index < len(part.prefix_items) else part.items


def _present(nodes: Iterable[Node | None]) -> list[Node]:
    return [node for node in nodes if node]


def _declared_types(parts: _Nodes) -> frozenset[str] | None:
    declared = [part.types for part in parts if part.types is not None]
    for part in parts:
        if part.not_ and (excluded := spell(part.not_, id)).keys() <= {"type"} and not part.not_.never:
            declared.append(TYPES - excluded.get("type", TYPES))
    return TYPES.intersection(*declared) if declared else None


def _implied_types(parts: _Nodes) -> list[str]:
    return [
        name
        for name, fields in _FIELDS.items()
        if any(getattr(part, each) != getattr(_BLANK, each) for part in parts for each in fields)
        or (name == "string" and any(part.format in _STRING_FORMATS for part in parts))
    ]


class _Flattener:
    """Builds each node from a queue, so that long chains of references need no deep stack."""

    def __init__(self, root: Node, fold: bool) -> None:
        self._root = root
        self._brancher = Brancher(fold=fold)
        # Intersecting recursive schemas can take exponentially many nodes.
        self._max_steps = 20_000 + 10 * len(walk(root))
        self._values: dict[tuple[_Nodes, _Nodes], Flat] = {}
        self._shapes: dict[tuple[Alternative, _Nodes, str], Flat] = {}
        self._synthetic: dict[Any, Node] = {}
        self._todo: deque[tuple[Flat, Alternative, _Nodes]] = deque()
        self._never = Flat(types=frozenset(), cause="nothing is allowed there")

    def run(self) -> Flat:
        root = self._value([self._root])
        while self._todo:
            flat, alternative, hints = self._todo.popleft()
            conditional = [inner for part in flat.parts for inner in (part.then, part.else_) if inner]
            conditional += [inner for part in flat.parts for inner in part.dependent_schemas.values()]
            conditional += [branch for union in alternative.folded for branch in union.branches]
            fill = self._object if flat.kind == "object" else self._array
            fill(flat, possibles([*hints, *conditional]))
        _prune([*self._shapes.values(), *(flat for flat in self._values.values() if flat.any_of)])
        return root

    def _value(self, musts: Iterable[Node], hints: Iterable[Node] = ()) -> Flat:
        """The node for a value that fits all of `musts`. `hints` may apply too, so their keys are declared."""
        key = tuple(dict.fromkeys(musts)), tuple(dict.fromkeys(hints))
        if key not in self._values:
            self._values[key] = self._new_value(*key)
        return self._values[key]

    def _new_value(self, musts: _Nodes, hints: _Nodes) -> Flat:
        site = Flat(musts[-1].pointer if musts else self._root.pointer)
        if self._brancher.steps > self._max_steps:
            site.note(site, "client", "allOf", "is too intricate to merge, so any value may be sent")
            return self._shapes.setdefault((Alternative(musts), hints, "any"), site)
        nodes = conjuncts(musts)
        alternatives, spread = self._brancher.split(nodes)
        members = list(dict.fromkeys(flat for each in alternatives for flat in self._members(each, hints, site)))
        _annotate(site, nodes)
        for union, options in spread:
            if union.keyword == "oneOf":
                _note_one_of(site, union, options)
        for node in nodes:
            if node.all_of:
                site.note(node, "rewritten", "allOf", "is merged into one schema")
            if node.ref and constrains(node):
                site.note(node, "rewritten", "$ref", "is merged with the keywords beside it")
        only = members[0]
        same = (site.title, site.description, site.default) == (only.title, only.description, only.default)
        if len(members) == 1 and same and not site.words:
            only.changes += site.changes
            return only
        site.any_of = tuple(members)
        return site

    def _members(self, alternative: Alternative, hints: _Nodes, site: Flat) -> list[Flat]:
        parts = alternative.parts
        types = _declared_types(parts)
        if any(part.enum for part in parts):
            kinds = ["enum"]
        elif types is None:
            kinds = _implied_types(parts) or ["any"]
        else:
            kinds = [name for name in _FIELDS if name in types and not (name == "integer" and "number" in types)]
        members = []
        for kind in kinds or ["never"]:
            key = alternative, hints if kind in ("object", "array") else (), kind
            if key not in self._shapes:
                flat = self._shapes[key] = Flat(parts[-1].pointer if parts else site.pointer, parts=parts)
                self._shape(flat, kind, types, alternative, hints)
            members.append(self._shapes[key])
        return members

    def _shape(
        self, flat: Flat, kind: str, types: frozenset[str] | None, alternative: Alternative, hints: _Nodes
    ) -> None:
        self._brancher.steps += 1
        _annotate(flat, flat.parts)
        for holder, keyword, branches in alternative.folded:
            many = "exactly one" if keyword == "oneOf" else "at least one"
            flat.loosen(holder, keyword, f"must fit {many} of: {'; '.join(sketch(each, 12) for each in branches[:20])}")
        if kind == "enum":
            _enum(flat, TYPES if types is None else types)
            return
        if kind == "never":
            flat.cause = "no type is allowed there"
            return
        _note_conditions(flat, kind)
        if kind == "any":
            return
        flat.types = _NUMBERS if kind == "number" else frozenset({kind})
        if types is None:
            flat.note(flat, "narrowed", "type", f"is not given; the keywords imply {kind}")
        if kind == "string":
            _counts(flat, "minLength", "maxLength")
            _first(flat, "pattern")
            _first(flat, "format")
        elif kind in _NUMBERS:
            _number(flat)
        elif kind in ("object", "array"):
            self._todo.append((flat, alternative, hints))

    def _either(self, options: list[list[Node]]) -> Node:
        """A subschema that the caller never wrote: all the nodes of any one option."""
        key = tuple(dict.fromkeys(map(tuple, options)))
        if key not in self._synthetic:
            branches = tuple(nodes[0] if len(nodes) == 1 else Node(nodes[0].pointer, all_of=nodes) for nodes in key)
            self._synthetic[key] = branches[0] if len(key) == 1 else Node(branches[0].pointer, any_of=branches)
        return self._synthetic[key]

    def _array(self, flat: Flat, hints: list[Node]) -> None:
        parts = flat.parts
        _counts(flat, "minItems", "maxItems")
        flat.unique_items = any(part.unique_items for part in parts)
        length = max((len(part.prefix_items) for part in parts), default=0)
        slots = []
        for index in range(length + 1):
            musts = _present(_for_index(part, index) for part in parts)
            hinted = _present(_for_index(hint, index) for hint in hints)
            if not musts and not hints and not any(part.contains for part in parts):
                musts = _present(part.unevaluated_items for part in parts)
            slots.append(self._value(musts, hinted) if musts else self._anything(flat))
        if flat.max_items is not None and flat.max_items <= length:
            slots[flat.max_items :] = [self._never]
        flat.prefix_items, flat.items = tuple(slots[:-1]), slots[-1]
        for part in parts:
            if part.contains:
                most = "" if part.max_contains is None else f" and at most {part.max_contains}"
                flat.loosen(
                    part,
                    "contains",
                    f"must have at least {part.min_contains}{most} of its items fit {sketch(part.contains)}",
                )
                if any(part.min_contains > top for top in (part.max_contains, flat.max_items) if top is not None):
                    flat.cause = "it must contain more items than it may"
            if part.unevaluated_items:
                flat.note(part, "client", "unevaluatedItems", "limits the items that no other keyword describes")

    def _anything(self, holder: Flat) -> Flat:
        return self._value([self._synthetic.setdefault(holder.pointer, Node(holder.pointer))])

    def _object(self, flat: Flat, hints: list[Node]) -> None:
        parts = flat.parts
        _counts(flat, "minProperties", "maxProperties")
        required = dict.fromkeys(key for part in parts for key in part.required)
        for part in parts:
            required |= dict.fromkeys(k for key in required for k in part.dependent_required.get(key, ()))
        flat.required = tuple(required)
        declared = dict.fromkeys(key for part in parts for key in part.properties)
        keys = declared | dict.fromkeys(key for hint in hints for key in hint.properties) | required
        for node in (*parts, *hints):
            keys |= dict.fromkeys((*node.required, *(k for key, more in node.dependent_required.items() for k in more)))
            keys |= dict.fromkeys(key for test in possibles(_present([node.if_])) for key in test.properties)
        banned = {
            part.not_.required[0]
            for part in parts
            if part.not_ and len(part.not_.required) == 1 and spell(part.not_, id).keys() == {"required"}
        }
        self._brancher.steps += len(keys) * (len(parts) + len(hints)) // 4
        for key in keys:
            musts = [inner for part in parts for inner in _for_key(part, key)]
            hinted = [hint.properties[key] for hint in hints if key in hint.properties]
            if key in banned:
                flat.properties[key] = self._never
            elif musts:
                flat.properties[key] = self._value(musts, hinted)
            elif possible := [[hint] for hint in hinted if not hint.never]:
                flat.properties[key] = self._value([self._either(possible)])
                flat.note(possible[0][0], "narrowed", "properties", "is applied whichever branch the object takes")
            else:
                flat.properties[key] = self._anything(flat)
        if flat.max_properties is not None and len(required) > flat.max_properties:
            flat.cause = "it requires more keys than maxProperties allows"
        self._other_keys(flat, hints, free=not declared or flat.min_properties > len(keys))

    def _other_keys(self, flat: Flat, hints: list[Node], *, free: bool) -> None:
        """One schema for the values of all the keys that have no name, and one for those keys."""
        parts = flat.parts
        for part in parts:
            if part.unevaluated_properties:
                flat.note(part, "client", "unevaluatedProperties", "limits the keys that no other keyword describes")
            if part.property_names and flat.properties:
                flat.note(part, "client", "propertyNames", "applies to the declared keys too")
        general = _present(part.additional_properties for part in parts)
        general = general or _present(part.unevaluated_properties for part in parts)
        always = _present(part.additional_properties for part in parts if not part.pattern_properties)
        if any(node.never for node in always):
            return
        patterned = [(node, *pair) for node in (*parts, *hints) for pair in node.pattern_properties.items()]
        patterned = [(node, pattern, inner) for node, pattern, inner in patterned if not inner.never]
        options = [[inner, *always] for _, _, inner in patterned]
        names = _present(part.property_names for part in parts)
        if general and not any(node.never for node in general):
            options.append(general)
        elif patterned:
            tests = [Node(node.pointer, frozenset({"string"}), pattern=pattern) for node, pattern, _ in patterned]
            names.append(self._either([[test] for test in tests]))
        for node, pattern, inner in patterned:
            flat.note(node, "client", "patternProperties", f"applies to the keys that match {pattern}")
            if len(options) > 1:
                flat.words.append(f"The value of a key that matches {pattern} must fit {sketch(inner, 6)}.")
        if options:
            flat.additional_properties = self._value([self._either(options)])
        elif free and not general:
            flat.additional_properties = self._anything(flat)
        if not general and (patterned or not free):
            flat.note(flat, "narrowed", "additionalProperties", "is not given; only the declared keys are asked for")
        if names and flat.additional_properties:
            flat.property_names = self._value([_STRING, *names])


_STRING = Node(types=frozenset({"string"}))


def _annotate(flat: Flat, nodes: Iterable[Node]) -> None:
    for node in nodes:
        flat.title = node.title or flat.title
        flat.description = node.description or flat.description
        flat.default = node.default or flat.default


def _note_one_of(site: Flat, union: Union, options: list[Alternative]) -> None:
    site.note(union.holder, "rewritten", "oneOf", "is sent as anyOf")
    marks = []
    for option in options:
        enum = next((part.enum for part in option.parts if part.enum), None)
        types = _declared_types(option.parts)
        marks.append((set(map(canonical, enum or ())), set(map(type_of, enum)) if enum else set(types or TYPES)))
    by_value = all(values for values, _ in marks) and are_disjoint([values for values, _ in marks])
    if not (by_value or are_disjoint([types for _, types in marks]) or is_tagged(options)):
        site.loosen(union.holder, "oneOf", "must fit only one of the alternatives")


def _note_conditions(flat: Flat, kind: str) -> None:
    for part in flat.parts:
        if part.not_ and not part.not_.never and spell(part.not_, id).keys() != {"type"}:
            flat.loosen(part, "not", f"must not fit {sketch(part.not_)}")
        for branch, verb in ((part.then, "fits"), (part.else_, "does not fit")):
            if part.if_ and branch:
                flat.loosen(part, "if", f"if it {verb} {sketch(part.if_)}, it must fit {sketch(branch)}")
        if kind in ("object", "any"):
            for key, others in part.dependent_required.items():
                flat.loosen(part, "dependentRequired", f"with the key {dumps(key)} it must have {dumps(others)} too")
            for key, inner in part.dependent_schemas.items():
                flat.loosen(part, "dependentSchemas", f"with the key {dumps(key)} it must fit {sketch(inner)}")
        if kind == "any":
            for keyword in assertions(part).keys() & {"minProperties", "maxProperties", "format"}:
                flat.note(part, "client", keyword, demand(keyword, getattr(part, ASSERTIONS[keyword])))


def _enum(flat: Flat, types: frozenset[str]) -> None:
    listed = next(part.enum for part in flat.parts if part.enum)
    values = [value for value in listed if type_of(value) in types]
    for part in flat.parts:
        if spell(part, id).keys() - {"type", "enum"} or (part.enum and part.enum is not listed):
            validator = Validator(part)
            values = [value for value in values if validator.first_error(value) is None]
    flat.enum = tuple(values)
    flat.types = frozenset(map(type_of, values))
    if "number" in flat.types:
        flat.types |= _NUMBERS
    if not values:
        flat.cause = f"it must be {choices(listed, 5)}, which its other constraints rule out"


def _counts(flat: Flat, least: str, most: str) -> None:
    low = max((getattr(part, ASSERTIONS[least]) for part in flat.parts), default=0)
    high = min((top for part in flat.parts if (top := getattr(part, ASSERTIONS[most])) is not None), default=None)
    setattr(flat, ASSERTIONS[least], low)
    setattr(flat, ASSERTIONS[most], high)
    if high is not None and low > high:
        flat.cause = f"{least} is {low} and {most} is {high}"


def _first(flat: Flat, keyword: str) -> None:
    """Keep the first value of a keyword that cannot be merged, and leave the others to the client."""
    name = ASSERTIONS[keyword]
    for part in flat.parts:
        value = getattr(part, name)
        if getattr(flat, name) is None:
            setattr(flat, name, value)
        elif value not in (None, getattr(flat, name)):
            flat.loosen(part, keyword, demand(keyword, value))


def _number(flat: Flat) -> None:
    _first(flat, "multipleOf")
    edges = []
    for name, sign in (("minimum", 1), ("maximum", -1)):
        bounds = [
            (exact(value) if sign > 0 else exact(value).copy_negate(), exclusive, value)
            for part in flat.parts
            for exclusive, value in enumerate((getattr(part, name), getattr(part, f"exclusive_{name}")))
            if value is not None
        ]
        if bounds:
            edge, exclusive, value = max(bounds, key=lambda bound: bound[:2])
            if flat.kind == "integer" and edge.adjusted() < 1000:
                whole = math.floor(edge) + 1 if exclusive else math.ceil(edge)
                edge, exclusive, value = exact(whole), False, sign * whole
            setattr(flat, f"exclusive_{name}" if exclusive else name, value)
            edges.append((exact(value), exclusive))
    if len(edges) == 2:
        (low, open_low), (high, open_high) = edges
        step = flat.multiple_of
        if low > high or (low == high and (open_low or open_high)):
            flat.cause = f"no {flat.kind} lies within its bounds"
        elif isinstance(step, int) and isinstance(flat.minimum, int) and flat.minimum + -flat.minimum % step > high:
            flat.cause = f"no multiple of {brief(step)} lies within its bounds"


def _needs(flat: Flat) -> list[Node]:
    """The subschemas of which a container must hold a value."""
    if flat.items:
        return [*flat.prefix_items, flat.items][: flat.min_items]
    return [flat.properties[key] for key in flat.required]


def _prune(nodes: list[Flat]) -> None:
    """Turn each node that no finite value fits into never, and take it out of unions and tuples."""
    waiting: dict[Node, list[Flat]] = defaultdict(list)
    missing: dict[Node, int] = {}
    for flat in nodes:
        if flat.kind == "object" and not flat.additional_properties and flat.min_properties > len(flat.properties):
            flat.cause = "minProperties asks for more keys than it may have"
        needs = set(flat.any_of or _needs(flat))
        missing[flat] = -1 if flat.cause else 1 if flat.any_of else len(needs)
        for inner in needs:
            waiting[inner].append(flat)
    ready: list[Node] = [flat for flat in nodes if missing[flat] == 0]
    for node in ready:
        for flat in waiting[node]:
            missing[flat] -= 1
            if missing[flat] == 0:
                ready.append(flat)
    possible = set(ready)
    for flat in nodes:
        if flat not in possible:
            flat.cause = flat.cause or next(inner for inner in flat.any_of or _needs(flat) if inner not in possible)
            flat.types, flat.enum, flat.any_of = frozenset(), None, ()
            continue
        flat.any_of = tuple(member for member in flat.any_of if member in possible)
        if flat.additional_properties not in possible or (flat.property_names and flat.property_names not in possible):
            flat.additional_properties = flat.property_names = None
        for index, slot in enumerate(flat.prefix_items):
            if slot not in possible:
                flat.prefix_items, flat.items = flat.prefix_items[:index], slot
                break
