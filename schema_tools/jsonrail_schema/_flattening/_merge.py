"""Merges the value constraints of subschemas that all apply, and notes those that cannot be kept."""

from __future__ import annotations

import math
from collections.abc import Iterable

from jsonrail_schema._flattening._branches import keywords_of
from jsonrail_schema._flattening._flat import NUMBERS, Flat
from jsonrail_schema._reading._keywords import ASSERTIONS, SUBSCHEMAS, assertions, excerpt, to_keywords
from jsonrail_schema._reading._node import Node
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._values._values import Bound, abbreviate, bounds_of, dumps, type_of
from jsonrail_schema._values._words import describe_choices, describe_rule

#: A bound with more digits is not rounded to an integer, since 1e999999999 would fill the memory.
_MAX_ROUNDED_DIGITS = 1000


def present(nodes: Iterable[Node | None]) -> list[Node]:
    return [node for node in nodes if node]


def loosen_conditions(flat: Flat, kind: str) -> None:
    """Leave `not`, `if` and dependencies to the client."""
    for part in flat.parts:
        if part.not_ and not _is_merged(part.not_, kind):
            flat.loosen(part, "not", f"must not fit {excerpt(part.not_)}")
        for branch, verb in ((part.then, "fits"), (part.else_, "does not fit")):
            if part.if_ and branch:
                flat.loosen(part, "if", f"if it {verb} {excerpt(part.if_)}, it must fit {excerpt(branch)}")
        if kind in ("object", "any"):
            _loosen_dependencies(flat, part)
        if kind == "any":
            _loosen_untyped_keywords(flat, part)


def _is_merged(excluded: Node, kind: str) -> bool:
    """Whether `not` is already taken care of: it only rules out whole types, or is a double negation."""
    keywords = to_keywords(excluded, id)
    if keywords.keys() == {"type"}:
        return kind != "number" or "integer" not in keywords["type"]
    return excluded.never or keywords.keys() == {"not"}


def _loosen_dependencies(flat: Flat, part: Node) -> None:
    for key, others in part.dependent_required.items():
        flat.loosen(part, "dependentRequired", f"with the key {dumps(key)} it must have {dumps(others)} too")
    for key, inner in part.dependent_schemas.items():
        flat.loosen(part, "dependentSchemas", f"with the key {dumps(key)} it must fit {excerpt(inner)}")


def _loosen_untyped_keywords(flat: Flat, part: Node) -> None:
    """These keywords imply no type, so a value that has only them is sent as anything."""
    for keyword in sorted(assertions(part).keys() & {"minProperties", "maxProperties", "format"}):
        flat.note(part, "client", keyword, describe_rule(keyword, getattr(part, ASSERTIONS[keyword])))
    for keyword in ("unevaluatedItems", "unevaluatedProperties"):
        if inner := getattr(part, SUBSCHEMAS[keyword]):
            flat.loosen(part, keyword, f'must fit {{"{keyword}": {excerpt(inner)}}}')


def merge_enum(flat: Flat, types: frozenset[str]) -> None:
    """Keep the values of the first enum that all the parts allow. Nothing else then has to be sent."""
    listed = next(part.enum for part in flat.parts if part.enum)
    values = [value for value in listed if type_of(value) in types]
    for part in flat.parts:
        has_other_enum = part.enum and part.enum is not listed
        if has_other_enum or keywords_of(part) - {"type", "enum"}:
            validator = Validator(part)
            values = [value for value in values if validator.judge(value) is None]
    flat.enum = tuple(values)
    flat.types = frozenset(map(type_of, values))
    if "number" in flat.types:
        flat.types |= NUMBERS
    if not values:
        flat.cause = f"it must be {describe_choices(listed, 5)}, which its other constraints rule out"


def merge_counts(flat: Flat, min_keyword: str, max_keyword: str) -> None:
    """Keep the tightest of a pair of limits, such as `minItems` and `maxItems`."""
    min_field, max_field = ASSERTIONS[min_keyword], ASSERTIONS[max_keyword]
    least = max((getattr(part, min_field) for part in flat.parts), default=0)
    maxima = [getattr(part, max_field) for part in flat.parts]
    most = min((maximum for maximum in maxima if maximum is not None), default=None)
    setattr(flat, min_field, least)
    setattr(flat, max_field, most)
    if most is not None and least > most:
        flat.cause = f"{min_keyword} is {least} and {max_keyword} is {most}"


def merge_string(flat: Flat) -> None:
    merge_counts(flat, "minLength", "maxLength")
    _keep_first(flat, "pattern")
    _keep_first(flat, "format")


def _keep_first(flat: Flat, keyword: str) -> None:
    """Keep the first value of a keyword that cannot be merged, and leave the others to the client."""
    name = ASSERTIONS[keyword]
    for part in flat.parts:
        value = getattr(part, name)
        if getattr(flat, name) is None:
            setattr(flat, name, value)
        elif value not in (None, getattr(flat, name)):
            flat.loosen(part, keyword, describe_rule(keyword, value))


def merge_number(flat: Flat) -> None:
    """Keep the tightest bound on each side. Those of an integer become whole and inclusive."""
    _keep_first(flat, "multipleOf")
    low, high = _lower_bound(flat), _upper_bound(flat)
    if low:
        setattr(flat, "exclusive_minimum" if low.exclusive else "minimum", low.value)
    if high:
        setattr(flat, "exclusive_maximum" if high.exclusive else "maximum", high.value)
    if not (low and high):
        return
    if low.exact > high.exact or (low.exact == high.exact and (low.exclusive or high.exclusive)):
        flat.cause = f"no {flat.kind} lies within its bounds"
    elif isinstance(flat.multiple_of, int) and isinstance(flat.minimum, int):
        first_multiple = flat.minimum + -flat.minimum % flat.multiple_of
        if first_multiple > high.exact:
            flat.cause = f"no multiple of {abbreviate(flat.multiple_of)} lies within its bounds"


def _lower_bound(flat: Flat) -> Bound | None:
    bounds = [bound for part in flat.parts for bound in bounds_of(part.minimum, part.exclusive_minimum)]
    bound = max(bounds, key=lambda bound: (bound.exact, bound.exclusive), default=None)
    if bound and _is_rounded(flat, bound):
        least = math.floor(bound.exact) + 1 if bound.exclusive else math.ceil(bound.exact)
        return Bound(least, exclusive=False)
    return bound


def _upper_bound(flat: Flat) -> Bound | None:
    bounds = [bound for part in flat.parts for bound in bounds_of(part.maximum, part.exclusive_maximum)]
    bound = min(bounds, key=lambda bound: (bound.exact, not bound.exclusive), default=None)
    if bound and _is_rounded(flat, bound):
        most = math.ceil(bound.exact) - 1 if bound.exclusive else math.floor(bound.exact)
        return Bound(most, exclusive=False)
    return bound


def _is_rounded(flat: Flat, bound: Bound) -> bool:
    return flat.kind == "integer" and bound.exact.adjusted() < _MAX_ROUNDED_DIGITS


def loosen_contains(flat: Flat, part: Node) -> None:
    if not part.contains:
        return
    count = f"at least {part.min_contains}"
    if part.max_contains is not None:
        count += f" and at most {part.max_contains}"
    flat.loosen(part, "contains", f"must have {count} of its items fit {excerpt(part.contains)}")
    if any(most is not None and part.min_contains > most for most in (part.max_contains, flat.max_items)):
        flat.cause = "it must contain more items than it may"
