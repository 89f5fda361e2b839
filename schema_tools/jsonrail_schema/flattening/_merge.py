"""Merges the value constraints of subschemas that all apply, and notes those that cannot be kept."""

from __future__ import annotations

import math

from jsonrail_schema.flattening._flat import NUMBERS, Flat
from jsonrail_schema.reading._keywords import ASSERTIONS, assertions, excerpt, to_keywords
from jsonrail_schema.reading._tree import SUBSCHEMAS, Node
from jsonrail_schema.reading._validate import Validator
from jsonrail_schema.values._values import abbreviate, dumps, exact_decimal, type_of
from jsonrail_schema.values._words import describe_choices, describe_rule


def note_conditions(flat: Flat, kind: str) -> None:
    for part in flat.parts:
        if part.not_ and not _is_merged(part.not_, kind):
            flat.loosen(part, "not", f"must not fit {excerpt(part.not_)}")
        for branch, verb in ((part.then, "fits"), (part.else_, "does not fit")):
            if part.if_ and branch:
                flat.loosen(part, "if", f"if it {verb} {excerpt(part.if_)}, it must fit {excerpt(branch)}")
        if kind in ("object", "any"):
            for key, others in part.dependent_required.items():
                flat.loosen(part, "dependentRequired", f"with the key {dumps(key)} it must have {dumps(others)} too")
            for key, inner in part.dependent_schemas.items():
                flat.loosen(part, "dependentSchemas", f"with the key {dumps(key)} it must fit {excerpt(inner)}")
        if kind == "any":
            for keyword in sorted(assertions(part).keys() & {"minProperties", "maxProperties", "format"}):
                flat.note(part, "client", keyword, describe_rule(keyword, getattr(part, ASSERTIONS[keyword])))
            for keyword in ("unevaluatedItems", "unevaluatedProperties"):
                if inner := getattr(part, SUBSCHEMAS[keyword]):
                    flat.loosen(part, keyword, f'must fit {{"{keyword}": {excerpt(inner)}}}')


def _is_merged(excluded: Node, kind: str) -> bool:
    """Whether `not` is already taken care of: it only rules out whole types, or is a double negation."""
    keywords = to_keywords(excluded, id)
    if keywords.keys() == {"type"}:
        return kind != "number" or "integer" not in keywords["type"]
    return excluded.never or keywords.keys() == {"not"}


def merge_enum(flat: Flat, types: frozenset[str]) -> None:
    listed = next(part.enum for part in flat.parts if part.enum)
    values = [value for value in listed if type_of(value) in types]
    for part in flat.parts:
        if to_keywords(part, id).keys() - {"type", "enum"} or (part.enum and part.enum is not listed):
            validator = Validator(part)
            values = [value for value in values if validator.judge(value) is None]
    flat.enum = tuple(values)
    flat.types = frozenset(map(type_of, values))
    if "number" in flat.types:
        flat.types |= NUMBERS
    if not values:
        flat.cause = f"it must be {describe_choices(listed, 5)}, which its other constraints rule out"


def merge_counts(flat: Flat, least: str, most: str) -> None:
    low = max((getattr(part, ASSERTIONS[least]) for part in flat.parts), default=0)
    high = min((top for part in flat.parts if (top := getattr(part, ASSERTIONS[most])) is not None), default=None)
    setattr(flat, ASSERTIONS[least], low)
    setattr(flat, ASSERTIONS[most], high)
    if high is not None and low > high:
        flat.cause = f"{least} is {low} and {most} is {high}"


def keep_first(flat: Flat, keyword: str) -> None:
    """Keep the first value of a keyword that cannot be merged, and leave the others to the client."""
    name = ASSERTIONS[keyword]
    for part in flat.parts:
        value = getattr(part, name)
        if getattr(flat, name) is None:
            setattr(flat, name, value)
        elif value not in (None, getattr(flat, name)):
            flat.loosen(part, keyword, describe_rule(keyword, value))


def merge_number(flat: Flat) -> None:
    keep_first(flat, "multipleOf")
    edges = []
    for name, sign in (("minimum", 1), ("maximum", -1)):
        bounds = [
            (exact_decimal(value) if sign > 0 else exact_decimal(value).copy_negate(), exclusive, value)
            for part in flat.parts
            for exclusive, value in enumerate((getattr(part, name), getattr(part, f"exclusive_{name}")))
            if value is not None
        ]
        if bounds:
            edge, exclusive, value = max(bounds, key=lambda bound: bound[:2])
            if flat.kind == "integer" and edge.adjusted() < 1000:
                whole = math.floor(edge) + 1 if exclusive else math.ceil(edge)
                edge, exclusive, value = exact_decimal(whole), False, sign * whole
            setattr(flat, f"exclusive_{name}" if exclusive else name, value)
            edges.append((exact_decimal(value), exclusive))
    if len(edges) == 2:
        (low, open_low), (high, open_high) = edges
        step = flat.multiple_of
        if low > high or (low == high and (open_low or open_high)):
            flat.cause = f"no {flat.kind} lies within its bounds"
        elif isinstance(step, int) and isinstance(flat.minimum, int) and flat.minimum + -flat.minimum % step > high:
            flat.cause = f"no multiple of {abbreviate(step)} lies within its bounds"
