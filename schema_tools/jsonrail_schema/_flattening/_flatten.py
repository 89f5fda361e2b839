"""A schema without combinators: the same shapes, in terms that a grammar can follow.

For each value, the subschemas that apply are multiplied out into alternatives. Each alternative is split by JSON type,
and its parts are merged into one `Flat` node. If that gives several nodes, a union holds them. For example,

    {"allOf": [{"minLength": 1}, {"type": ["string", "null"], "maxLength": 9}]}

becomes a union of a string of 1 to 9 characters, and null. Nodes are memoized by the subschemas that they come from,
so a recursive schema gives a graph with cycles.

What cannot be said in those terms is loosened: the model is told of it, and the client checks it. Two things are
narrowed, because a model that is left free goes astray: keywords imply their type, and an object that declares keys
has no others unless it says so.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._flattening._branches import (
    Alternative,
    Combinator,
    Expander,
    are_disjoint,
    conjuncts,
    constrains,
    is_tagged,
    possible_parts,
    viable_branches,
)
from jsonrail_schema._flattening._flat import CONTAINERS, NUMBERS, Flat
from jsonrail_schema._flattening._keys import (
    banned_keys,
    declarers_by_key,
    listed_keys,
    mentioned_keys,
    needs_other_keys,
    pattern_properties,
    required_keys,
    schemas_of_unmatched_keys,
)
from jsonrail_schema._flattening._merge import (
    loosen_conditions,
    loosen_contains,
    merge_counts,
    merge_enum,
    merge_number,
    merge_string,
    present,
)
from jsonrail_schema._flattening._prune import prune
from jsonrail_schema._flattening._types import declared_types, kinds
from jsonrail_schema._reading._keywords import excerpt
from jsonrail_schema._reading._node import TYPES, Node, Schema, walk
from jsonrail_schema._reading._patterns import SlowPattern, shared_allowance
from jsonrail_schema._reading._tree import normalise
from jsonrail_schema._values._values import equality_key, type_of

MAX_COMPARISONS = 300_000
_ANY_STRING = Node(types=frozenset({"string"}))
_Nodes = tuple[Node, ...]


def flatten(schema: Schema | Node, *, fold: bool = False) -> Flat:
    """Raises `SchemaError` if no value can fit. With `fold`, a union that refines an object is never multiplied out."""
    root = schema if isinstance(schema, Node) else normalise(schema)
    try:
        with shared_allowance():
            flat = _Flattener(root, fold=fold).run()
    except SlowPattern as error:
        raise SchemaError(error.message, pointer="", hint=error.hint) from error
    if flat.never:
        raise _unsatisfiable(flat)
    return flat


def _unsatisfiable(flat: Flat) -> SchemaError:
    """The error for a node that no value fits, pointing at the subschema that is to blame."""
    seen = set()
    while isinstance(flat.cause, Flat) and flat not in seen:
        seen.add(flat)
        flat = flat.cause
    reason = flat.cause if isinstance(flat.cause, str) else "it must contain itself, without end"
    return SchemaError(
        f"No value can satisfy the schema: {reason}.",
        pointer=flat.pointer,
        hint="Relax one of the constraints, or make that part optional.",
    )


class _Flattener:
    """Flattens one schema. Containers are filled from a queue, so long chains of references need no deep stack."""

    def __init__(self, root: Node, *, fold: bool) -> None:
        self._root = root
        self._expander = Expander(fold=fold)
        # Intersecting recursive schemas can take exponentially many nodes.
        self._max_steps = 20_000 + 10 * len(walk(root))
        self._comparisons = 0
        #: The node of each value, by its subschemas and hints.
        self._values: dict[tuple[_Nodes, _Nodes], Flat] = {}
        #: Every node that is not a union, by its alternative, hints and kind.
        self._shapes: dict[tuple[Alternative, _Nodes, str], Flat] = {}
        self._unions: dict[tuple[_Nodes, ...], Node] = {}
        self._blanks: dict[str, Node] = {}
        self._unfilled: deque[tuple[Flat, Alternative, _Nodes]] = deque()
        self._never = Flat(types=frozenset(), cause="nothing is allowed there")

    def run(self) -> Flat:
        root = self._value([self._root])
        while self._unfilled:
            flat, alternative, hints = self._unfilled.popleft()
            fill = self._fill_object if flat.kind == "object" else self._fill_array
            fill(flat, possible_parts([*hints, *_conditional_subschemas(alternative)]))
        nodes = [*self._shapes.values(), *(flat for flat in self._values.values() if flat.any_of)]
        prune(nodes)
        # A part that is left out may be impossible only because it was narrowed.
        for flat in nodes:
            if flat.never:
                root.changes += [change for change in flat.changes if change.kind == "narrowed"]
        return root

    def _value(self, schemas: Iterable[Node], hints: Iterable[Node] = ()) -> Flat:
        """The node for a value that fits all of `schemas`. `hints` may apply too, so their keys are declared."""
        key = tuple(dict.fromkeys(schemas)), tuple(dict.fromkeys(hints))
        if key not in self._values:
            self._values[key] = self._new_value(*key)
        return self._values[key]

    def _anything(self, holder: Flat) -> Flat:
        """The node for a member of `holder` that nothing describes."""
        return self._value([self._blanks.setdefault(holder.pointer, Node(holder.pointer))])

    def _either(self, options: list[list[Node]]) -> Node:
        """A subschema that the caller never wrote. A value fits it by fitting all the nodes of any one option."""
        key = tuple(dict.fromkeys(map(tuple, options)))
        if key not in self._unions:
            branches = tuple(map(_all_of, key))
            self._unions[key] = branches[0] if len(key) == 1 else Node(branches[0].pointer, any_of=branches)
        return self._unions[key]

    def _count_steps(self, steps: int) -> None:
        """Count work. Once there has been too much, the remaining values are left to the client."""
        self._expander.steps += steps

    def _count_comparisons(self, comparisons: int, flat: Flat) -> None:
        """Count comparisons, and refuse the schema once there have been too many."""
        self._comparisons += comparisons
        if self._comparisons > MAX_COMPARISONS:
            raise SchemaError(
                f"Merging the schema compares keys and enum values with subschemas over {MAX_COMPARISONS:,} times.",
                pointer=flat.pointer,
                hint="Refer to a long enum with no keyword beside the reference, or use fewer patternProperties.",
            )

    def _new_value(self, schemas: _Nodes, hints: _Nodes) -> Flat:
        union = Flat(schemas[-1].pointer if schemas else self._root.pointer)
        if self._expander.steps > self._max_steps:
            union.note(union, "client", "allOf", "is too intricate to merge, so any value may be sent")
            return self._shapes.setdefault((Alternative(schemas), hints, "any"), union)

        nodes = conjuncts(schemas)
        expansion = self._expander.expand(nodes)
        shapes = [flat for each in expansion.alternatives for flat in self._shapes_of(each, hints, union.pointer)]
        branches = tuple(dict.fromkeys(shapes))
        _annotate(union, nodes)
        for combinator, options in expansion.unions:
            if combinator.keyword == "oneOf":
                _note_one_of(union, combinator, options)
        _note_merges(union, nodes)

        if len(branches) == 1 and not _adds_words(union, branches[0]):
            branches[0].changes += union.changes
            return branches[0]
        union.any_of = branches
        return union

    def _shapes_of(self, alternative: Alternative, hints: _Nodes, default_pointer: str) -> list[Flat]:
        """One node for each kind of value that an alternative allows."""
        parts = alternative.parts
        types = declared_types(parts)
        shapes = []
        for kind in kinds(parts, types):
            key = (alternative, hints if kind in CONTAINERS else (), kind)
            if key not in self._shapes:
                flat = self._shapes[key] = Flat(parts[-1].pointer if parts else default_pointer, parts=parts)
                self._merge(flat, kind, types, alternative)
                if kind in CONTAINERS:
                    self._unfilled.append((flat, alternative, hints))
            shapes.append(self._shapes[key])
        return shapes

    def _merge(self, flat: Flat, kind: str, types: frozenset[str] | None, alternative: Alternative) -> None:
        """Merge all that the parts say of the value itself, as opposed to its members."""
        self._count_steps(1)
        _annotate(flat, flat.parts)
        for combinator in alternative.folded:
            _loosen_folded(flat, combinator)
        if kind == "enum":
            longest = max(len(part.enum or ()) for part in flat.parts)
            self._count_comparisons(longest * len(flat.parts), flat)
            merge_enum(flat, TYPES if types is None else types)
            return
        if kind == "never":
            flat.cause = "no type is allowed there"
            return
        loosen_conditions(flat, kind)
        if kind == "any":
            return
        flat.types = NUMBERS if kind == "number" else frozenset({kind})
        if types is None:
            flat.note(flat, "narrowed", "type", f"is not given; the keywords imply {kind}")
        if kind == "string":
            merge_string(flat)
        elif kind in NUMBERS:
            merge_number(flat)

    # Objects

    def _fill_object(self, flat: Flat, hints: list[Node]) -> None:
        """Fill in `flat` from its parts. `hints` are subschemas that may apply too.

        Each key gets the merger of all that the parts say about it. All the keys without a name share one schema.
        """
        parts = flat.parts
        merge_counts(flat, "minProperties", "maxProperties")
        flat.required = required_keys(parts)
        listed = listed_keys(parts)
        self._merge_named_keys(flat, hints, listed)

        if flat.max_properties is not None and len(flat.required) > flat.max_properties:
            flat.cause = "it requires more keys than maxProperties allows"
        for part in parts:
            if part.unevaluated_properties:
                flat.note(part, "client", "unevaluatedProperties", "limits the keys that no other keyword describes")
        if listed:
            flat.note(flat, "rewritten", "propertyNames", "lists the keys, so each is sent as a property")
        else:
            self._merge_other_keys(flat, hints)

    def _merge_named_keys(self, flat: Flat, hints: list[Node], listed: tuple[str, ...]) -> None:
        parts = flat.parts
        keys = mentioned_keys(flat, hints, listed)
        banned = banned_keys(parts)
        declaring_parts, declaring_hints = declarers_by_key(parts), declarers_by_key(hints)
        # These parts have something to say even about a key that they do not declare.
        general_parts = [part for part in parts if part.pattern_properties or part.additional_properties]
        position = {part: index for index, part in enumerate(parts)}

        self._count_steps(len(keys) * (len(parts) + len(hints)) // 4)
        self._count_comparisons(len(keys) * sum(len(part.pattern_properties) + 1 for part in general_parts), flat)
        for key in keys:
            if key in banned or (listed and key not in listed):
                flat.properties[key] = self._never
                continue
            holders = sorted({*declaring_parts[key], *general_parts}, key=position.__getitem__)
            schemas = [inner for part in holders for inner in part.for_key(key)]
            hinted = [hint.properties[key] for hint in declaring_hints[key]]
            if schemas:
                flat.properties[key] = self._value(schemas, hinted)
            else:
                flat.properties[key] = self._hinted_value(flat, hinted)

    def _hinted_value(self, flat: Flat, hinted: list[Node]) -> Flat:
        """The value of a key that no part describes. It has to fit one of the hints, if there are any."""
        possible = [hint for hint in hinted if not hint.never]
        if not possible:
            return self._anything(flat)
        value = self._value([self._either([[hint] for hint in possible])])
        flat.note(possible[0], "narrowed", "properties", "is applied whichever branch the object takes")
        return value

    def _merge_other_keys(self, flat: Flat, hints: list[Node]) -> None:
        """Make one schema for the values of all the keys that have no name, and one for those keys."""
        parts = flat.parts
        for part in parts:
            if part.property_names and flat.properties:
                flat.note(part, "client", "propertyNames", "applies to the declared keys too")

        # A part without patterns applies its `additionalProperties` to the keys that match another part's patterns too.
        for_every_key = present(part.additional_properties for part in parts if not part.pattern_properties)
        if any(node.never for node in for_every_key):
            return
        for_unmatched_keys = schemas_of_unmatched_keys(parts)
        patterns = pattern_properties([*parts, *hints])

        value_options = [[each.schema, *for_every_key] for each in patterns]
        key_schemas = present(part.property_names for part in parts)
        if for_unmatched_keys and not any(node.never for node in for_unmatched_keys):
            value_options.append(for_unmatched_keys)
        elif patterns:
            key_options = [[Node(each.holder.pointer, _ANY_STRING.types, pattern=each.pattern)] for each in patterns]
            key_schemas.append(self._either(key_options))

        for holder, pattern, schema in patterns:
            flat.note(holder, "client", "patternProperties", f"applies to the keys that match {pattern}")
            if len(value_options) > 1:
                flat.sentences[f"The value of a key that matches {pattern} must fit {excerpt(schema, 6)}."] = None

        if value_options:
            flat.additional_properties = self._value([self._either(value_options)])
        if not for_unmatched_keys:
            if not patterns and needs_other_keys(flat):
                flat.additional_properties = self._anything(flat)
            else:
                message = "is not given; only the declared keys are asked for"
                flat.note(flat, "narrowed", "additionalProperties", message)
        if key_schemas and flat.additional_properties:
            flat.property_names = self._value([_ANY_STRING, *key_schemas])

    # Arrays

    def _fill_array(self, flat: Flat, hints: list[Node]) -> None:
        merge_counts(flat, "minItems", "maxItems")
        flat.unique_items = any(part.unique_items for part in flat.parts)

        prefix_length = max((len(part.prefix_items) for part in flat.parts), default=0)
        *prefix, rest = [self._item(flat, hints, index) for index in range(prefix_length + 1)]
        if flat.max_items is not None and flat.max_items <= prefix_length:
            prefix, rest = prefix[: flat.max_items], self._never
        flat.prefix_items, flat.items = tuple(prefix), rest

        if flat.unique_items and not prefix and rest.enum and len(rest.enum) < flat.min_items:
            flat.cause = f"it needs {flat.min_items} different items, and there are only {len(rest.enum)}"
        for part in flat.parts:
            loosen_contains(flat, part)
            if part.unevaluated_items:
                flat.note(part, "client", "unevaluatedItems", "limits the items that no other keyword describes")

    def _item(self, flat: Flat, hints: list[Node], index: int) -> Flat:
        schemas = present(part.for_index(index) for part in flat.parts)
        is_unevaluated = not schemas and not hints and not any(part.contains for part in flat.parts)
        if is_unevaluated:
            schemas = present(part.unevaluated_items for part in flat.parts)[:1]
        if not schemas:
            return self._anything(flat)
        return self._value(schemas, present(hint.for_index(index) for hint in hints))


def _all_of(nodes: _Nodes) -> Node:
    return nodes[0] if len(nodes) == 1 else Node(nodes[0].pointer, all_of=nodes)


def _conditional_subschemas(alternative: Alternative) -> list[Node]:
    """The subschemas that apply to some values of an alternative and not to others."""
    found = [inner for part in alternative.parts for inner in (part.then, part.else_) if inner]
    found += [inner for part in alternative.parts for inner in part.dependent_schemas.values()]
    found += [branch for union in alternative.folded for branch in union.branches]
    return found


def _annotate(flat: Flat, nodes: Iterable[Node]) -> None:
    """Take the title, description and default from the last node that has each."""
    for node in nodes:
        flat.title = node.title or flat.title
        flat.description = node.description or flat.description
        flat.default = node.default or flat.default


def _adds_words(union: Flat, branch: Flat) -> bool:
    """Whether a union tells the model anything that its only branch does not."""
    same = (union.title, union.description, union.default) == (branch.title, branch.description, branch.default)
    return bool(union.sentences) or not same


def _note_merges(flat: Flat, nodes: list[Node]) -> None:
    for node in nodes:
        if node.all_of:
            flat.note(node, "rewritten", "allOf", "is merged into one schema")
        if node.ref and constrains(node):
            flat.note(node, "rewritten", "$ref", "is merged with the keywords beside it")


def _loosen_folded(flat: Flat, union: Combinator) -> None:
    how_many = "exactly one" if union.keyword == "oneOf" else "at least one"
    branches = "; ".join(excerpt(branch, 12) for branch in union.branches[:20])
    flat.loosen(union.holder, union.keyword, f"must fit {how_many} of: {branches}")


def _note_one_of(flat: Flat, union: Combinator, options: list[Alternative]) -> None:
    flat.note(union.holder, "rewritten", "oneOf", "is sent as anyOf")
    if not _are_exclusive(options) or len(viable_branches(union)) < len(union.branches):
        flat.loosen(union.holder, "oneOf", "must fit only one of the alternatives")


def _are_exclusive(options: list[Alternative]) -> bool:
    """Whether their enums, their types or a tag show that no value fits two of the alternatives."""
    values: list[set[str]] = []
    types: list[set[str]] = []
    for option in options:
        enum = next((part.enum for part in option.parts if part.enum), ())
        values.append(set(map(equality_key, enum)))
        types.append(set(map(type_of, enum)) or set(declared_types(option.parts) or TYPES))
    return (all(values) and are_disjoint(values)) or are_disjoint(types) or is_tagged(options)
