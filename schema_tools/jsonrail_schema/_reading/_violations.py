"""Say why a value is invalid, in words that a model can act on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from jsonrail_schema._values._values import abbreviate, child_pointer, equality_key, type_of
from jsonrail_schema._values._words import describe_choices, describe_rule

if TYPE_CHECKING:
    from jsonschema import ValidationError


@dataclass(frozen=True, slots=True)
class Violation:
    """Why a value is invalid. `pointer` points into the value."""

    message: str
    pointer: str
    keyword: str


class FailedBranch(NamedTuple):
    """A branch of a union, as the schema that jsonschema is given, and why a value does not fit it."""

    schema: Any
    violation: Violation


class _WrongTag(NamedTuple):
    """A property that has one allowed value, which an object's value for it is not."""

    key: str
    allowed: Any


def explain(error: ValidationError) -> Violation:
    """The violation that one of jsonschema's errors stands for."""
    pointer = child_pointer("", *error.path)
    if isinstance(error.validator_value, Violation):  # The keyword has already explained itself.
        inner = error.validator_value
        return Violation(inner.message, pointer + inner.pointer, inner.keyword)
    keyword = str(error.validator or "false")
    return Violation(_message(keyword, error.validator_value, error.instance), pointer, keyword)


def _message(keyword: str, limit: Any, value: Any) -> str:
    if keyword == "false":
        return "No value is allowed here."
    if keyword == "required":
        missing = next(key for key in limit if key not in value)
        return f"The required key {abbreviate(missing)} is missing."
    if keyword == "dependentRequired":
        present = [key for key in limit if key in value]
        key, missing = next((key, other) for key in present for other in limit[key] if other not in value)
        return f"The key {abbreviate(key)} needs the key {abbreviate(missing)} beside it."
    return f"{abbreviate(value)} {describe_rule(keyword, limit)}."


def explain_union(keyword: str, failures: list[FailedBranch], value: Any) -> Violation:
    """For a value that fits no branch of a union, the violation of the branch that it was most likely meant for.

    That branch has the value's type and its tags. Among several such branches, it is the one that failed deepest.
    """
    of_right_type = [failure for failure in failures if not _is_wrong_type(failure.violation)]
    if not of_right_type:
        return _explain_wrong_type(keyword, failures, value)
    wrong_tags = [_first_wrong_tag(failure.schema, value) for failure in of_right_type]
    likely = [failure for failure, tag in zip(of_right_type, wrong_tags, strict=True) if tag is None]
    if not likely:
        tags = [tag for tag in wrong_tags if tag is not None]
        if len({tag.key for tag in tags}) == 1:
            key, choices = tags[0].key, describe_choices([tag.allowed for tag in tags])
            return Violation(f"{abbreviate(value[key])} must be {choices}.", child_pointer("", key), "enum")
        likely = of_right_type
    return max((failure.violation for failure in likely), key=lambda violation: violation.pointer.count("/"))


def _is_wrong_type(violation: Violation) -> bool:
    return violation.keyword == "type" and violation.pointer == ""


def _explain_wrong_type(keyword: str, failures: list[FailedBranch], value: Any) -> Violation:
    types = {name for failure in failures for part in _conjuncts(failure.schema) for name in part.get("type", ())}
    if types and type_of(value) not in types:
        return Violation(f"{abbreviate(value)} {describe_rule('type', types)}.", "", keyword)
    return Violation(f"{abbreviate(value)} fits none of the alternatives.", "", keyword)


def _first_wrong_tag(branch: Any, value: Any) -> _WrongTag | None:
    if not isinstance(value, dict):
        return None
    for part in _conjuncts(branch):
        for key, inner in part.get("properties", {}).items():
            if key not in value:
                continue
            for inner_part in _conjuncts(inner):
                enum = inner_part.get("enum", {})
                if len(enum) == 1 and equality_key(value[key]) not in enum:
                    return _WrongTag(key, *enum.values())
    return None


def _conjuncts(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema, and those that always apply with it through `$ref` and `allOf`."""
    if schema:
        yield schema
        for inner in (schema.get("$ref"), *schema.get("allOf", ())):
            yield from _conjuncts(inner)
