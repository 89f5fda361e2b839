"""What the subschemas that apply to one object say about its keys.

A flat object declares every key that any of them mentions, because it is sent closed, and the model cannot write
a key that is not declared. That includes the keys of *hints*: subschemas such as `then`, which may or may not apply.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jsonrail_schema._flattening._branches import conjuncts, keywords_of, possible_parts
from jsonrail_schema._flattening._flat import NUMBERS, Flat
from jsonrail_schema._flattening._merge import present
from jsonrail_schema._reading._node import Node
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._values._values import dumps, type_of

#: The longest enum in `propertyNames` whose strings are each sent as a property.
_MAX_LISTED_KEYS = 32


class _PatternProperty(NamedTuple):
    holder: Node
    pattern: str
    schema: Node


def required_keys(parts: Sequence[Node]) -> tuple[str, ...]:
    """The keys in `required`, and those that `dependentRequired` asks for beside them."""
    required = dict.fromkeys(key for part in parts for key in part.required)
    for part in parts:
        dependents = [others for key, others in part.dependent_required.items() if key in required]
        for others in dependents:
            required |= dict.fromkeys(others)
    return tuple(required)


def listed_keys(parts: Sequence[Node]) -> tuple[str, ...]:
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


def mentioned_keys(flat: Flat, hints: list[Node], listed: tuple[str, ...]) -> list[str]:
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


def banned_keys(parts: Sequence[Node]) -> set[str]:
    """The keys that `{"not": {"required": [key]}}` rules out."""
    negated = present(part.not_ for part in parts)
    return {node.required[0] for node in negated if len(node.required) == 1 and keywords_of(node) == {"required"}}


def declarers_by_key(nodes: Iterable[Node]) -> defaultdict[str, list[Node]]:
    found = defaultdict(list)
    for node in nodes:
        for key in node.properties:
            found[key].append(node)
    return found


def schemas_of_unmatched_keys(parts: Sequence[Node]) -> list[Node]:
    """What applies to a key that is neither declared nor matched by a pattern."""
    additional = present(part.additional_properties for part in parts)
    # The innermost `unevaluatedProperties` leaves nothing unevaluated for those around it.
    return additional or present(part.unevaluated_properties for part in parts)[:1]


def pattern_properties(nodes: list[Node]) -> list[_PatternProperty]:
    return [
        _PatternProperty(node, pattern, schema)
        for node in nodes
        for pattern, schema in node.pattern_properties.items()
        if not schema.never
    ]


def needs_other_keys(flat: Flat) -> bool:
    """Whether an object would be useless if it were closed: it declares no keys, or too few for `minProperties`."""
    return not any(part.properties for part in flat.parts) or flat.min_properties > len(flat.properties)
