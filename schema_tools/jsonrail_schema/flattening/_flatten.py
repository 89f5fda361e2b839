"""A schema without combinators: the same shapes, in terms that a grammar can follow.

What cannot be said that way is loosened. Two things are narrowed, because a model that is left free goes astray:
keywords imply their type, and an object that declares keys has no others unless it says so.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.flattening._branches import (
    Alternative,
    Brancher,
    Union,
    are_disjoint,
    conjuncts,
    constrains,
    is_tagged,
    possibles,
    viable,
)
from jsonrail_schema.flattening._flat import NUMBERS, Flat, prune
from jsonrail_schema.flattening._merge import keep_first, merge_counts, merge_enum, merge_number, note_conditions
from jsonrail_schema.reading._keywords import excerpt, to_keywords
from jsonrail_schema.reading._patterns import SlowPattern, shared_allowance
from jsonrail_schema.reading._tree import TYPES, Node, Schema, normalise, walk
from jsonrail_schema.reading._validate import Validator
from jsonrail_schema.values._values import dumps, equality_key, type_of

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
MAX_COMPARISONS = 300_000
_MAX_LISTED_KEYS = 32
_BLANK = Node()
_Nodes = tuple[Node, ...]


def flatten(schema: Schema | Node, *, fold: bool = False) -> Flat:
    """Raises `SchemaError` if no value can fit. With `fold`, a union that refines an object is never multiplied out."""
    root = schema if isinstance(schema, Node) else normalise(schema)
    try:
        with shared_allowance():
            flat = _Flattener(root, fold).run()
    except SlowPattern as error:
        raise SchemaError(error.message, pointer="", hint=error.hint) from error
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


def _by_key(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """For each key, the nodes that declare it."""
    found = defaultdict(list)
    for node in nodes:
        for key in node.properties:
            found[key].append(node)
    return found


def _present(nodes: Iterable[Node | None]) -> list[Node]:
    return [node for node in nodes if node]


def _listed_keys(parts: _Nodes) -> tuple[str, ...] | None:
    """The keys of a map whose `propertyNames` is a short enum."""
    names = conjuncts(_present(part.property_names for part in parts))
    enum = next((node.enum for node in names if node.enum), None)
    if enum is None or (len(enum) > _MAX_LISTED_KEYS and isinstance(enum[0], str)):
        return None
    validator = Validator(Node(all_of=tuple(names)))
    allowed = [key for key in enum if validator.judge(key) is None]
    # For dict[SomeIntEnum, ...] Pydantic lists numbers, though no key can be one. It reads their digits.
    digits = tuple(dumps(key) for key in allowed if type_of(key) in NUMBERS)
    return tuple(key for key in allowed if isinstance(key, str)) or digits


def _declared_types(parts: _Nodes) -> frozenset[str] | None:
    declared = [part.types for part in parts if part.types is not None]
    for part in parts:
        if part.not_ and (excluded := to_keywords(part.not_, id)).keys() <= {"type"} and not part.not_.never:
            declared.append(TYPES - excluded.get("type", TYPES))
    return TYPES.intersection(*declared) if declared else None


def _implied_types(parts: _Nodes) -> list[str]:
    def tells(part: Node, name: str) -> bool:
        value = getattr(part, name)
        if name == "additional_properties" and value:
            return constrains(value) or any(value.in_place())
        return bool(value != getattr(_BLANK, name))

    return [
        name
        for name, fields in _FIELDS.items()
        if any(tells(part, each) for part in parts for each in fields)
        or (name == "string" and any(part.format in _STRING_FORMATS for part in parts))
    ]


class _Flattener:
    """Builds each node from a queue, so that long chains of references need no deep stack."""

    def __init__(self, root: Node, fold: bool) -> None:
        self._root = root
        self._brancher = Brancher(fold=fold)
        # Intersecting recursive schemas can take exponentially many nodes.
        self._max_steps = 20_000 + 10 * len(walk(root))
        self._comparisons = 0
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
        nodes = [*self._shapes.values(), *(flat for flat in self._values.values() if flat.any_of)]
        prune(nodes)
        # A part that is left out may be impossible only because it was narrowed.
        root.changes += [each for flat in nodes if flat.never for each in flat.changes if each.kind == "narrowed"]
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
            flat.loosen(
                holder, keyword, f"must fit {many} of: {'; '.join(excerpt(each, 12) for each in branches[:20])}"
            )
        if kind == "enum":
            self._spend(max(len(part.enum or ()) for part in flat.parts) * len(flat.parts), flat)
            merge_enum(flat, TYPES if types is None else types)
            return
        if kind == "never":
            flat.cause = "no type is allowed there"
            return
        note_conditions(flat, kind)
        if kind == "any":
            return
        flat.types = NUMBERS if kind == "number" else frozenset({kind})
        if types is None:
            flat.note(flat, "narrowed", "type", f"is not given; the keywords imply {kind}")
        if kind == "string":
            merge_counts(flat, "minLength", "maxLength")
            keep_first(flat, "pattern")
            keep_first(flat, "format")
        elif kind in NUMBERS:
            merge_number(flat)
        elif kind in ("object", "array"):
            self._todo.append((flat, alternative, hints))

    def _spend(self, comparisons: int, flat: Flat) -> None:
        self._comparisons += comparisons
        if self._comparisons > MAX_COMPARISONS:
            raise SchemaError(
                f"Merging the schema compares keys and enum values with subschemas over {MAX_COMPARISONS:,} times.",
                pointer=flat.pointer,
                hint="Refer to a long enum with no keyword beside the reference, or use fewer patternProperties.",
            )

    def _either(self, options: list[list[Node]]) -> Node:
        """A subschema that the caller never wrote: all the nodes of any one option."""
        key = tuple(dict.fromkeys(map(tuple, options)))
        if key not in self._synthetic:
            branches = tuple(nodes[0] if len(nodes) == 1 else Node(nodes[0].pointer, all_of=nodes) for nodes in key)
            self._synthetic[key] = branches[0] if len(key) == 1 else Node(branches[0].pointer, any_of=branches)
        return self._synthetic[key]

    def _array(self, flat: Flat, hints: list[Node]) -> None:
        parts = flat.parts
        merge_counts(flat, "minItems", "maxItems")
        flat.unique_items = any(part.unique_items for part in parts)
        length = max((len(part.prefix_items) for part in parts), default=0)
        slots = []
        for index in range(length + 1):
            musts = _present(part.for_index(index) for part in parts)
            hinted = _present(hint.for_index(index) for hint in hints)
            if not musts and not hints and not any(part.contains for part in parts):
                musts = _present(part.unevaluated_items for part in parts)[:1]
            slots.append(self._value(musts, hinted) if musts else self._anything(flat))
        if flat.max_items is not None and flat.max_items <= length:
            slots[flat.max_items :] = [self._never]
        flat.prefix_items, flat.items = tuple(slots[:-1]), slots[-1]
        values = None if flat.prefix_items else flat.items.enum
        if flat.unique_items and values and len(values) < flat.min_items:
            flat.cause = f"it needs {flat.min_items} different items, and there are only {len(values)}"
        for part in parts:
            if part.contains:
                most = "" if part.max_contains is None else f" and at most {part.max_contains}"
                flat.loosen(
                    part,
                    "contains",
                    f"must have at least {part.min_contains}{most} of its items fit {excerpt(part.contains)}",
                )
                if any(part.min_contains > top for top in (part.max_contains, flat.max_items) if top is not None):
                    flat.cause = "it must contain more items than it may"
            if part.unevaluated_items:
                flat.note(part, "client", "unevaluatedItems", "limits the items that no other keyword describes")

    def _anything(self, holder: Flat) -> Flat:
        return self._value([self._synthetic.setdefault(holder.pointer, Node(holder.pointer))])

    def _object(self, flat: Flat, hints: list[Node]) -> None:
        parts = flat.parts
        merge_counts(flat, "minProperties", "maxProperties")
        required = dict.fromkeys(key for part in parts for key in part.required)
        for part in parts:
            required |= {k: None for key, more in part.dependent_required.items() if key in required for k in more}
        flat.required = tuple(required)
        declared = dict.fromkeys(key for part in parts for key in part.properties)
        keys = declared | dict.fromkeys(key for hint in hints for key in hint.properties) | required
        listed = _listed_keys(parts)
        keys |= dict.fromkeys(listed or ())
        for node in (*parts, *hints):
            keys |= dict.fromkeys((*node.required, *(k for key, more in node.dependent_required.items() for k in more)))
            keys |= dict.fromkeys(key for test in possibles(_present([node.if_])) for key in test.properties)
        banned = {
            part.not_.required[0]
            for part in parts
            if part.not_ and len(part.not_.required) == 1 and to_keywords(part.not_, id).keys() == {"required"}
        }
        naming, hinting = _by_key(parts), _by_key(hints)
        general = [part for part in parts if part.pattern_properties or part.additional_properties]
        order = {part: index for index, part in enumerate(parts)}
        self._brancher.steps += len(keys) * (len(parts) + len(hints)) // 4
        self._spend(len(keys) * sum(len(part.pattern_properties) + 1 for part in general), flat)
        for key in keys:
            holders = sorted({*naming[key], *general}, key=order.__getitem__)
            musts = [inner for part in holders for inner in part.for_key(key)]
            hinted = [hint.properties[key] for hint in hinting[key]]
            if key in banned or (listed and key not in listed):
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
        for part in parts:
            if part.unevaluated_properties:
                flat.note(part, "client", "unevaluatedProperties", "limits the keys that no other keyword describes")
        if listed:
            flat.note(flat, "rewritten", "propertyNames", "lists the keys, so each is sent as a property")
        else:
            self._other_keys(flat, hints, free=not declared or flat.min_properties > len(keys))

    def _other_keys(self, flat: Flat, hints: list[Node], *, free: bool) -> None:
        """One schema for the values of all the keys that have no name, and one for those keys."""
        parts = flat.parts
        for part in parts:
            if part.property_names and flat.properties:
                flat.note(part, "client", "propertyNames", "applies to the declared keys too")
        general = _present(part.additional_properties for part in parts)
        # The innermost leaves nothing unevaluated for those around it.
        general = general or _present(part.unevaluated_properties for part in parts)[:1]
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
                flat.words[f"The value of a key that matches {pattern} must fit {excerpt(inner, 6)}."] = None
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
        marks.append((set(map(equality_key, enum or ())), set(map(type_of, enum)) if enum else set(types or TYPES)))
    by_value = all(values for values, _ in marks) and are_disjoint([values for values, _ in marks])
    apart = by_value or are_disjoint([types for _, types in marks]) or is_tagged(options)
    if not apart or len(viable(union)) < len(union.branches):
        site.loosen(union.holder, "oneOf", "must fit only one of the alternatives")
