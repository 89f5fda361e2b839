"""Constraints in words, for error messages and for the descriptions that a model reads."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from jsonrail_schema._values._values import abbreviate, dumps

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
    """The values of an enum as a phrase, such as `one of "a", "b" and 3 more`."""
    listed = ", ".join(abbreviate(value, 200) for value in list(values)[:limit])
    if len(values) == 1:
        return listed
    if len(values) > limit:
        return f"one of {listed} and {len(values) - limit:,} more"
    return f"one of {listed}"


def describe_rule(keyword: str, limit: Any) -> str:
    """What a keyword asks of a value, as the predicate of a sentence, such as "must be at least 3".

    `limit` is the keyword's value. For `enum` it is a mapping from `equality_key` to each allowed value.
    """
    if keyword == "type":
        names = set(limit) - {"integer"} if "number" in limit else limit
        return "must be " + " or ".join(words for name, words in _TYPE_NAMES.items() if name in names)
    if keyword == "enum":
        return f"must be {describe_choices(limit.values())}"
    template = _DEMANDS[keyword]
    if "{}" not in template:
        return template
    shown = limit if isinstance(limit, str) else dumps(limit)
    plural = "" if limit == 1 else "s"
    return template.format(shown, s=plural)


def sentence(predicate: str) -> str:
    """A predicate as a sentence of its own."""
    # A full stop straight after a pattern would look like part of it.
    full_stop = " ." if "regular expression" in predicate else "."
    return predicate[0].upper() + predicate[1:] + full_stop
