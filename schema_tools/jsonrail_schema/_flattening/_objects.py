"""Merges the subschemas that apply to one object.

The result declares every key that any of them mentions, because the object is sent closed, and the model cannot write
a key that is not declared. That includes the keys of *hints*: subschemas such as `then`, which may or may not apply.
Each key gets the merger of all that the parts say about it. All the keys without a name share one schema.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jsonrail_schema._flattening._branches import conjuncts, keywords_of, possible_parts
from jsonrail_schema._flattening._flat import NUMBERS, Flat
from jsonrail_schema._flattening._merge import merge_counts, present
from jsonrail_schema._reading._keywords import excerpt
from jsonrail_schema._reading._node import Node
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._values._values import dumps, type_of

if TYPE_CHECKING:
    from jsonrail_schema._flattening._flatten import Flattener

#: The longest enum in `propertyNames` whose strings are each sent as a property.
_MAX_LISTED_KEYS = 32
_STRING = Node(types=frozenset({"string"}))


class _PatternProperty(NamedTuple):
    holder: Node
    pattern: str
    schema: Node


def merge_object(flattener: Flattener, flat: Flat, hints: list[Node]) -> None:
    """Fill in `flat` from its parts. `hints` are subschemas that may apply too."""
    parts = flat.parts
    merge_counts(flat, "minProperties", "maxProperties")
    flat.required = _required_keys(parts)
    listed = _listed_keys(parts)
    _merge_named_keys(flattener, flat, hints, listed)

    if flat.max_properties is not None and len(flat.required) > flat.max_properties:
        flat.cause = "it requires more keys than maxProperties allows"
    for part in parts:
        if part.unevaluated_properties:
            flat.note(part, "client", "unevaluatedProperties", "limits the keys that no other keyword describes")
    if listed:
        flat.note(flat, "rewritten", "propertyNames", "lists the keys, so each is sent as a property")
    else:
        _merge_other_keys(flattener, flat, hints)


def _required_keys(parts: Sequence[Node]) -> tuple[str, ...]:
    """The keys in `required`, and those that `dependentRequired` asks for beside them."""
    required = dict.fromkeys(key for part in parts for key in part.required)
    for part in parts:
        dependents = [others for key, others in part.dependent_required.items() if key in required]
        for others in dependents:
            required |= dict.fromkeys(others)
    return tuple(required)


def _listed_keys(parts: Sequence[Node]) -> tuple[str, ...]:
    """The keys of a map whose `propertyNames` is a short enum. Any other object has none."""
    names = conjuncts(present(part.property_names for part in parts))
    enum = next((node.enum for node in names if node.enum), None)
    if enum is None or (len(enum) > _MAX_LISTED_KEYS and isinstance(enum[0], str)):
        return ()
    validator = Validator(Node(all_of=tuple(names)))
    allowed = [key for key in enum if validator.judge(key) is None]
    strings = tuple(key for key in allowed if isinstance(key, str))
    # For dict[SomeIntEnum, ...] Pydantic lists numbers, though no key can be one. It reads their digits.
    return strings or tuple(dumps(key) for key in allowed if type_of(key) in NUMBERS)


def _mentioned_keys(flat: Flat, hints: list[Node], listed: tuple[str, ...]) -> list[str]:
    """Every key that the parts or the hints name, the declared ones first."""
    nodes = [*flat.parts, *hints]
    keys = [key for node in nodes for key in node.properties]
    keys += flat.required
    keys += listed
    for node in nodes:
        keys += node.required
        for others in node.dependent_required.values():
            keys += others
        if node.if_:
            keys += (key for condition in possible_parts([node.if_]) for key in condition.properties)
    return list(dict.fromkeys(keys))


def _banned_keys(parts: Sequence[Node]) -> set[str]:
    """The keys that `{"not": {"required": [key]}}` rules out."""
    negated = present(part.not_ for part in parts)
    return {node.required[0] for node in negated if len(node.required) == 1 and keywords_of(node) == {"required"}}


def _declarers_by_key(nodes: Iterable[Node]) -> defaultdict[str, list[Node]]:
    found = defaultdict(list)
    for node in nodes:
        for key in node.properties:
            found[key].append(node)
    return found


def _merge_named_keys(flattener: Flattener, flat: Flat, hints: list[Node], listed: tuple[str, ...]) -> None:
    parts = flat.parts
    keys = _mentioned_keys(flat, hints, listed)
    banned = _banned_keys(parts)
    declaring_parts, declaring_hints = _declarers_by_key(parts), _declarers_by_key(hints)
    # These parts have something to say even about a key that they do not declare.
    general_parts = [part for part in parts if part.pattern_properties or part.additional_properties]
    position = {part: index for index, part in enumerate(parts)}

    flattener.count_steps(len(keys) * (len(parts) + len(hints)) // 4)
    flattener.count_comparisons(len(keys) * sum(len(part.pattern_properties) + 1 for part in general_parts), flat)
    for key in keys:
        if key in banned or (listed and key not in listed):
            flat.properties[key] = flattener.never
            continue
        holders = sorted({*declaring_parts[key], *general_parts}, key=position.__getitem__)
        schemas = [inner for part in holders for inner in part.for_key(key)]
        hinted = [hint.properties[key] for hint in declaring_hints[key]]
        if schemas:
            flat.properties[key] = flattener.value(schemas, hinted)
        else:
            flat.properties[key] = _hinted_value(flattener, flat, hinted)


def _hinted_value(flattener: Flattener, flat: Flat, hinted: list[Node]) -> Flat:
    """The value of a key that no part describes. It has to fit one of the hints, if there are any."""
    possible = [hint for hint in hinted if not hint.never]
    if not possible:
        return flattener.anything(flat)
    value = flattener.value([flattener.either([[hint] for hint in possible])])
    flat.note(possible[0], "narrowed", "properties", "is applied whichever branch the object takes")
    return value


def _merge_other_keys(flattener: Flattener, flat: Flat, hints: list[Node]) -> None:
    """Make one schema for the values of all the keys that have no name, and one for those keys."""
    parts = flat.parts
    for part in parts:
        if part.property_names and flat.properties:
            flat.note(part, "client", "propertyNames", "applies to the declared keys too")

    # A part without patterns applies its `additionalProperties` to the keys that match another part's patterns too.
    for_every_key = present(part.additional_properties for part in parts if not part.pattern_properties)
    if any(node.never for node in for_every_key):
        return
    for_unmatched_keys = _schemas_of_unmatched_keys(parts)
    patterns = _pattern_properties([*parts, *hints])

    value_options = [[each.schema, *for_every_key] for each in patterns]
    key_schemas = present(part.property_names for part in parts)
    if for_unmatched_keys and not any(node.never for node in for_unmatched_keys):
        value_options.append(for_unmatched_keys)
    elif patterns:
        key_options = [[Node(each.holder.pointer, _STRING.types, pattern=each.pattern)] for each in patterns]
        key_schemas.append(flattener.either(key_options))

    for holder, pattern, schema in patterns:
        flat.note(holder, "client", "patternProperties", f"applies to the keys that match {pattern}")
        if len(value_options) > 1:
            flat.sentences[f"The value of a key that matches {pattern} must fit {excerpt(schema, 6)}."] = None

    if value_options:
        flat.additional_properties = flattener.value([flattener.either(value_options)])
    if not for_unmatched_keys:
        if not patterns and _needs_other_keys(flat):
            flat.additional_properties = flattener.anything(flat)
        else:
            message = "is not given; only the declared keys are asked for"
            flat.note(flat, "narrowed", "additionalProperties", message)
    if key_schemas and flat.additional_properties:
        flat.property_names = flattener.value([_STRING, *key_schemas])


def _schemas_of_unmatched_keys(parts: Sequence[Node]) -> list[Node]:
    """What applies to a key that is neither declared nor matched by a pattern."""
    additional = present(part.additional_properties for part in parts)
    # The innermost `unevaluatedProperties` leaves nothing unevaluated for those around it.
    return additional or present(part.unevaluated_properties for part in parts)[:1]


def _pattern_properties(nodes: list[Node]) -> list[_PatternProperty]:
    return [
        _PatternProperty(node, pattern, schema)
        for node in nodes
        for pattern, schema in node.pattern_properties.items()
        if not schema.never
    ]


def _needs_other_keys(flat: Flat) -> bool:
    """Whether an object would be useless if it were closed: it declares no keys, or too few for `minProperties`."""
    return not any(part.properties for part in flat.parts) or flat.min_properties > len(flat.properties)
