"""Constraints in words, for error messages and for the descriptions that a model reads."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from jsonrail_schema.values._values import abbreviate, dumps

_DEMANDS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} character{s}",
    "maxLength": "must have at most {} character{s}",
    "pattern": "must match the regular expression {}",
    "format": "must have the format {}",
    "minItems": "must have at least {} item{s}",
    "maxItems": "must have at most {} item{s}",
    "uniqueItems": "must not repeat an item",
    "contains": "must contain an item of the required kind",
    "minContains": "must contain at least {} item{s} of the required kind",
    "maxContains": "must contain at most {} item{s} of the limited kind",
    "minProperties": "must have at least {} key{s}",
    "maxProperties": "must have at most {} key{s}",
    "not": "must not fit the excluded schema",
}
_TYPE_NAMES = {
    "object": "an object",
    "array": "an array",
    "string": "a string",
    "number": "a number",
    "integer": "an integer",
    "boolean": "a boolean",
    "null": "null",
}


def describe_choices(values: Collection[Any], limit: int = 20) -> str:
    listed = ", ".join(abbreviate(value, 200) for value in list(values)[:limit])
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return listed if len(values) == 1 else f"one of {listed}{more}"


def describe_rule(keyword: str, limit: Any) -> str:
    """What a keyword asks of a value, as the predicate of a sentence."""
    if keyword == "type":
        names = set(limit) - {"integer"} if "number" in limit else limit
        return "must be " + " or ".join(words for name, words in _TYPE_NAMES.items() if name in names)
    if keyword == "enum":
        return f"must be {describe_choices(limit.values())}"
    template = _DEMANDS[keyword]
    if "{}" not in template:
        return template
    return template.format(limit if isinstance(limit, str) else dumps(limit), s="" if limit == 1 else "s")


def sentence(predicate: str) -> str:
    """A full stop straight after a pattern would look like part of it."""
    return predicate[0].upper() + predicate[1:] + (" ." if "regular expression" in predicate else ".")
