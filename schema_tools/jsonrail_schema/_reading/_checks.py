"""jsonschema's validator, with keywords replaced where it is inexact, quadratic, or uses `re` with no time bound.

A keyword is a function of `(validator, the keyword's value, the value to check, the enclosing schema)` that yields
errors. The schemas are those of `_validate._as_schemas`: a `$ref` holds its target itself, and an `enum` is a mapping
from `equality_key` to each allowed value.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._reading._patterns import compile_pattern, search_pattern
from jsonrail_schema._reading._violations import FailedBranch, Violation, explain, explain_union
from jsonrail_schema._values._values import abbreviate, equality_key, exact_decimal, is_multiple, type_of

if TYPE_CHECKING:
    from jsonschema import ValidationError

_Errors = Iterator["ValidationError"]
_Keyword = Callable[[Any, Any, Any, Any], _Errors]
_NUMERIC = ("integer", "number")
_URI_FORMATS = {"iri": "uri", "iri-reference": "uri-reference"}


class StackTooDeep(Exception):
    """The check of a deep value has come near Python's recursion limit."""


@dataclass(slots=True)
class _Memo:
    watches_stack: bool
    #: The verdicts by the ids of a schema and a value. Each keeps its value alive, so that no id is used again.
    verdicts: dict[tuple[int, int], tuple[Any, Violation | None]] = field(default_factory=dict)


_memo: ContextVar[_Memo] = ContextVar("memo")


@contextmanager
def memoised_verdicts(*, watch_stack: bool) -> Iterator[None]:
    """Remember each result of `violation_of`. Without that, recursive unions take exponential time.

    With `watch_stack`, a check raises `StackTooDeep` well before it would run into a RecursionError.
    """
    token = _memo.set(_Memo(watch_stack))
    try:
        yield
    finally:
        _memo.reset(token)


def violation_of(schema: Any, value: Any) -> Violation | None:
    """The first error of a value under a schema. It must be called inside `memoised_verdicts`."""
    memo, key = _memo.get(), (id(schema), id(value))
    if key not in memo.verdicts:
        if memo.watches_stack and _stack_is_deep():
            raise StackTooDeep
        error = next(jsonschema_validator().descend(value, schema), None)
        memo.verdicts[key] = value, None if error is None else explain(error)
    _, violation = memo.verdicts[key]
    return violation


def _stack_is_deep() -> bool:
    # Waiting for a RecursionError would not do: the check of a format takes one for a verdict on the string.
    try:
        sys._getframe(sys.getrecursionlimit() // 3)
    except ValueError:  # There is no frame that far up.
        return False
    return True


def _fits(schema: Any, value: Any) -> bool:
    return violation_of(schema, value) is None


def _error(violation: Violation | None = None, *path: str | int) -> ValidationError:
    """An error for jsonschema to pass up. Without a violation, `explain` words it from the keyword."""
    from jsonschema import ValidationError

    if violation is None:
        return ValidationError("")
    return ValidationError("", path=path, validator_value=violation)


def _assertion(holds: Callable[[Any, Any], bool], types: tuple[str, ...] = ()) -> _Keyword:
    """A keyword that only asks that `holds(value, limit)`. With `types`, it ignores other types."""

    def keyword(validator: Any, limit: Any, value: Any, schema: Any) -> _Errors:
        if (not types or type_of(value) in types) and not holds(value, limit):
            yield _error()

    return keyword


def _bound(compare: Callable[[Any, Any], bool]) -> _Keyword:
    def holds(value: Any, limit: Any) -> bool:
        number = exact_decimal(value)
        return not number.is_nan() and compare(number, exact_decimal(limit))

    return _assertion(holds, _NUMERIC)


def _ref(validator: Any, target: Any, value: Any, schema: Any) -> _Errors:
    if violation := violation_of(target, value):
        yield _error(violation)


def _union(keyword: str, validator: Any, branches: list[Any], value: Any, schema: Any) -> _Errors:
    failures = []
    for branch in branches:
        if violation := violation_of(branch, value):
            failures.append(FailedBranch(branch, violation))
        elif keyword == "anyOf":
            return
    fitting = len(branches) - len(failures)
    if fitting == 0:
        yield _error(explain_union(keyword, failures, value))
    elif fitting > 1:
        yield _error(Violation(f"{abbreviate(value)} fits more than one of the alternatives.", "", keyword))


def _if(validator: Any, condition: Any, value: Any, schema: Any) -> _Errors:
    branch = "then" if _fits(condition, value) else "else"
    if violation := violation_of(schema.get(branch, True), value):
        yield _error(violation)


def _check_members(validator: Any, inner: Any, container: Any, keys: Iterable[str | int], keyword: str) -> _Errors:
    """Check the members of an object or array that have these keys or indexes against one subschema."""
    for key in keys:
        if inner is False:
            what = f"The key {abbreviate(key)}" if isinstance(key, str) else f"An item at index {key}"
            yield _error(Violation(f"{what} is not allowed.", "", keyword), key)
        else:
            yield from validator.descend(container[key], inner, path=key)


def _properties(validator: Any, properties: dict[str, Any], value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        for key in value:
            if key in properties:
                yield from _check_members(validator, properties[key], value, (key,), "properties")


def _pattern_properties(validator: Any, patterns: dict[str, Any], value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        for pattern, inner in patterns.items():
            keys = (key for key in value if search_pattern(pattern, key))
            yield from _check_members(validator, inner, value, keys, "patternProperties")


def _is_declared(key: str, schema: dict[str, Any]) -> bool:
    if key in schema.get("properties", ()):
        return True
    return any(search_pattern(pattern, key) for pattern in schema.get("patternProperties", ()))


def _additional_properties(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        keys = (key for key in value if not _is_declared(key, schema))
        yield from _check_members(validator, inner, value, keys, "additionalProperties")


def _items(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, list) and inner != {}:
        indexes = range(len(schema.get("prefixItems", ())), len(value))
        yield from _check_members(validator, inner, value, indexes, "items")


def _unevaluated_properties(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    if not isinstance(value, dict):
        return
    keys = list(value)
    for applied in _applied_schemas(schema, value):
        if "additionalProperties" in applied or (applied is not schema and "unevaluatedProperties" in applied):
            return
        keys = [key for key in keys if not _is_declared(key, applied)]
    yield from _check_members(validator, inner, value, keys, "unevaluatedProperties")


def _unevaluated_items(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    if not isinstance(value, list):
        return
    indexes = list(range(len(value)))
    for applied in _applied_schemas(schema, value):
        if "items" in applied or (applied is not schema and "unevaluatedItems" in applied):
            return
        prefix_length = len(applied.get("prefixItems", ()))
        indexes = [index for index in indexes if index >= prefix_length]
        if "contains" in applied:
            indexes = [index for index in indexes if not _fits(applied["contains"], value[index])]
    yield from _check_members(validator, inner, value, indexes, "unevaluatedItems")


def _applied_schemas(schema: Any, value: Any) -> Iterator[dict[str, Any]]:
    """A schema, and those that it applies to this same value. A member that one of them checks is "evaluated"."""
    if not isinstance(schema, dict):
        return
    yield schema
    applied = [schema.get("$ref"), *schema.get("allOf", ())]
    applied += [branch for branch in (*schema.get("anyOf", ()), *schema.get("oneOf", ())) if _fits(branch, value)]
    if isinstance(value, dict):
        applied += [inner for key, inner in schema.get("dependentSchemas", {}).items() if key in value]
    if "if" in schema:
        applied += [schema["if"], schema.get("then")] if _fits(schema["if"], value) else [schema.get("else")]
    for inner in applied:
        yield from _applied_schemas(inner, value)


def _all_distinct(items: list[Any], _: bool) -> bool:
    return len(set(map(equality_key, items))) == len(items)


@cache
def jsonschema_validator() -> Any:
    """The one validator that every check uses. The first call imports jsonschema."""
    from jsonschema import Draft202012Validator, validators

    keywords = {
        "$ref": _ref,
        "type": _assertion(lambda value, types: type_of(value) in types),
        "enum": _assertion(lambda value, allowed: equality_key(value) in allowed),
        "minimum": _bound(operator.ge),
        "maximum": _bound(operator.le),
        "exclusiveMinimum": _bound(operator.gt),
        "exclusiveMaximum": _bound(operator.lt),
        "multipleOf": _assertion(is_multiple, _NUMERIC),
        "pattern": _assertion(lambda text, pattern: search_pattern(pattern, text), ("string",)),
        "format": _assertion(lambda text, name: matches_format(name, text), ("string",)),
        "uniqueItems": _assertion(_all_distinct, ("array",)),
        "anyOf": partial(_union, "anyOf"),
        "oneOf": partial(_union, "oneOf"),
        "not": _assertion(lambda value, excluded: not _fits(excluded, value)),
        "if": _if,
        "items": _items,
        "properties": _properties,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedItems": _unevaluated_items,
        "unevaluatedProperties": _unevaluated_properties,
    }
    validator_class = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    # The validator's own schema is never used: every check names the schema to descend into.
    return validator_class(True)


def matches_format(name: str, text: str) -> bool:
    """Whether a string has a format. An unknown format admits anything."""
    from jsonschema import Draft202012Validator

    try:
        if name == "regex":
            return bool(compile_pattern(text))
        if name in _URI_FORMATS:
            # An IRI is a URI once its other characters are escaped. The library's own parser of IRIs takes seconds.
            name = _URI_FORMATS[name]
            text = "".join(character if character < "\xa0" else "%20" for character in text)
        return bool(Draft202012Validator.FORMAT_CHECKER.conforms(text, name))
    except (SchemaError, ValueError, ArithmeticError, RecursionError):
        return False
