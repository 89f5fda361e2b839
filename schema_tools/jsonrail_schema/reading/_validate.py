"""The final verdict on a value, by jsonschema.

jsonschema is given the normalised tree, so it reads drafts and references as the rest of the package does. The keywords
that are replaced here are those where it is inexact, quadratic, or uses `re` with no time bound.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.reading._keywords import to_keywords
from jsonrail_schema.reading._patterns import SlowPattern, compile_pattern, search_pattern, shared_allowance
from jsonrail_schema.reading._tree import Node, Schema, normalise, walk
from jsonrail_schema.values._values import abbreviate, child_pointer, equality_key, exact_decimal, is_multiple, type_of
from jsonrail_schema.values._words import describe_choices, describe_rule

if TYPE_CHECKING:
    from jsonschema import ValidationError

_Errors = Iterator["ValidationError"]
#: The verdicts of one run, by subschema and value. Without them, recursive unions take exponential time.
_verdicts: ContextVar[dict[tuple[int, int], tuple[Any, Violation | None]]] = ContextVar("verdicts")


@dataclass(frozen=True, slots=True)
class Violation:
    """Why a value is invalid. `pointer` points into the value."""

    message: str
    pointer: str
    keyword: str


class Validator:
    """Judges whole values. It can be shared between threads."""

    def __init__(self, schema: Schema | Node) -> None:
        self._root = schema if isinstance(schema, Node) else normalise(schema)
        self._schemas = _spell(self._root)
        self._validator = _validator_class()(True)

    def first_error(self, value: Any, node: Node | None = None) -> Violation | None:
        """The most helpful error, under the whole schema or under one node of its tree."""
        try:
            return self.judge(value, node)
        except SlowPattern as error:
            return Violation(error.message, "", "pattern")

    def judge(self, value: Any, node: Node | None = None) -> Violation | None:
        """`first_error`, except that a pattern which runs out of time raises `SlowPattern`."""
        token = _verdicts.set({})
        try:
            with shared_allowance():
                return _verdict(self._validator, self._schemas[node or self._root], value)
        except RecursionError:
            return Violation("The value is nested too deeply to be checked.", "", "depth")
        finally:
            _verdicts.reset(token)


def matches_format(name: str, text: str) -> bool:
    """Whether a string has a format. An unknown format admits anything."""
    from jsonschema import Draft202012Validator

    try:
        if name == "regex":
            return bool(compile_pattern(text))
        if name in ("iri", "iri-reference"):
            # An IRI is a URI once its other characters are escaped. The library's own parser takes seconds.
            name, text = "u" + name[1:], "".join(c if c < "\xa0" else "%20" for c in text)
        return bool(Draft202012Validator.FORMAT_CHECKER.conforms(text, name))
    except (SchemaError, ValueError, ArithmeticError, RecursionError):
        return False


def _spell(root: Node) -> dict[Node, Any]:
    """Each node as a 2020-12 schema. A `$ref` holds its target itself."""
    schemas: dict[Node, Any] = {node: False if node.never else {} for node in walk(root)}
    for node, schema in schemas.items():
        if not node.never:
            schema |= to_keywords(node, schemas.__getitem__)
            if node.enum:
                schema["enum"] = {equality_key(value): value for value in node.enum}
    return schemas


def _verdict(validator: Any, schema: Any, value: Any) -> Violation | None:
    verdicts, key = _verdicts.get(), (id(schema), id(value))
    if key not in verdicts:
        errors = validator.descend(value, schema)
        try:
            sys._getframe(sys.getrecursionlimit() // 3)
        except ValueError:
            error = next(errors, None)
        else:
            # A new thread has a new stack, so depth is no limit.
            with ThreadPoolExecutor(1) as pool:
                error = pool.submit(copy_context().run, lambda: next(errors, None)).result()
        verdicts[key] = value, None if error is None else _explain(error)
    return verdicts[key][1]


def _explain(error: ValidationError) -> Violation:
    pointer, keyword = child_pointer("", *error.path), str(error.validator or "false")
    if isinstance(inner := error.validator_value, Violation):
        return Violation(inner.message, pointer + inner.pointer, inner.keyword)
    value: Any = error.instance
    limit: Any = error.validator_value
    if keyword == "false":
        message = "No value is allowed here."
    elif keyword == "required":
        message = f"The required key {abbreviate(next(key for key in limit if key not in value))} is missing."
    elif keyword == "dependentRequired":
        key, other = next((key, other) for key in limit if key in value for other in limit[key] if other not in value)
        message = f"The key {abbreviate(key)} needs the key {abbreviate(other)} beside it."
    else:
        message = f"{abbreviate(value)} {describe_rule(keyword, limit)}."
    return Violation(message, pointer, keyword)


def _error(violation: Violation | None = None, *path: str | int) -> ValidationError:
    from jsonschema import ValidationError

    return ValidationError("", path=path, validator_value=violation) if violation else ValidationError("")


def _check(types: str, holds: Callable[[Any, Any], bool]) -> Callable[..., _Errors]:
    """A keyword that applies to some types, or to all, and has no subschemas."""
    names = types.split()

    def keyword(validator: Any, limit: Any, value: Any, schema: Any) -> _Errors:
        if (not names or type_of(value) in names) and not holds(value, limit):
            yield _error()

    return keyword


def _bound(compare: Callable[[Any, Any], bool]) -> Callable[..., _Errors]:
    return _check(
        "integer number", lambda value, limit: value == value and compare(exact_decimal(value), exact_decimal(limit))
    )


def _ref(validator: Any, target: Any, value: Any, schema: Any) -> _Errors:
    if violation := _verdict(validator, target, value):
        yield _error(violation)


def _union(keyword: str) -> Callable[..., _Errors]:
    def check(validator: Any, branches: list[Any], value: Any, schema: Any) -> _Errors:
        failures = []
        for branch in branches:
            if violation := _verdict(validator, branch, value):
                failures.append((branch, violation))
            elif keyword == "anyOf":
                return
        if len(failures) == len(branches):
            yield _error(_closest(validator, failures, value, keyword))
        elif len(failures) < len(branches) - 1:
            yield _error(Violation(f"{abbreviate(value)} fits more than one of the alternatives.", "", keyword))

    return check


def _closest(validator: Any, failures: list[tuple[Any, Violation]], value: Any, keyword: str) -> Violation:
    """The error of the branch that the value was meant for."""

    def parts(branch: Any) -> Iterator[dict[str, Any]]:
        if branch:
            yield branch
            for inner in (branch.get("$ref"), *branch.get("allOf", ())):
                yield from parts(inner)

    def tags(branch: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        for part in parts(branch) if isinstance(value, dict) else ():
            for key, inner in part.get("properties", {}).items():
                if key in value:
                    yield from ((key, tag["enum"]) for tag in parts(inner) if len(tag.get("enum", ())) == 1)

    typed = [failure for failure in failures if (failure[1].keyword, failure[1].pointer) != ("type", "")]
    if not typed:
        types = {name for branch, _ in failures for part in parts(branch) for name in part.get("type", ())}
        wanted = (
            describe_rule("type", types) if types and type_of(value) not in types else "fits none of the alternatives"
        )
        return Violation(f"{abbreviate(value)} {wanted}.", "", keyword)
    wrong = [[(key, tag) for key, tag in tags(branch) if equality_key(value[key]) not in tag] for branch, _ in typed]
    if all(wrong) and len({found[0][0] for found in wrong}) == 1:
        key, allowed = wrong[0][0][0], [item for found in wrong for item in found[0][1].values()]
        return Violation(
            f"{abbreviate(value[key])} must be {describe_choices(allowed)}.", child_pointer("", key), "enum"
        )
    meant = [failure for failure, found in zip(typed, wrong, strict=True) if not found] or typed
    return max((violation for _, violation in meant), key=lambda violation: violation.pointer.count("/"))


def _not(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    if not _verdict(validator, inner, value):
        yield _error()


def _if(validator: Any, condition: Any, value: Any, schema: Any) -> _Errors:
    yield from _ref(validator, schema.get("else" if _verdict(validator, condition, value) else "then", True), value, {})


def _members(validator: Any, inner: Any, value: Any, keys: Any, keyword: str) -> _Errors:
    for key in keys:
        if inner is False:
            what = f"The key {abbreviate(key)}" if isinstance(key, str) else f"An item at index {key}"
            yield _error(Violation(f"{what} is not allowed.", "", keyword), key)
        else:
            yield from validator.descend(value[key], inner, path=key)


def _properties(validator: Any, properties: dict[str, Any], value: Any, schema: Any) -> _Errors:
    for key in value if isinstance(value, dict) else ():
        if key in properties:
            yield from _members(validator, properties[key], value, (key,), "properties")


def _pattern_properties(validator: Any, patterns: dict[str, Any], value: Any, schema: Any) -> _Errors:
    for pattern, inner in patterns.items() if isinstance(value, dict) else ():
        yield from _members(
            validator, inner, value, (k for k in value if search_pattern(pattern, k)), "patternProperties"
        )


def _is_named(key: str, schema: dict[str, Any]) -> bool:
    return key in schema.get("properties", ()) or any(
        search_pattern(p, key) for p in schema.get("patternProperties", ())
    )


def _additional_properties(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        yield from _members(
            validator, inner, value, (k for k in value if not _is_named(k, schema)), "additionalProperties"
        )


def _items(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, list) and inner != {}:
        yield from _members(validator, inner, value, range(len(schema.get("prefixItems", ())), len(value)), "items")


def _evaluated(validator: Any, schema: Any, value: Any, keyword: str | None = None) -> set[Any]:
    """The keys or indexes that a schema has looked at. `keyword` counts only in the schemas below the first."""
    if not isinstance(schema, dict):
        return set()
    found: set[Any]
    if isinstance(value, dict):
        if "additionalProperties" in schema or keyword in schema:
            return set(value)
        found = {key for key in value if _is_named(key, schema)}
        applied = [inner for key, inner in schema.get("dependentSchemas", {}).items() if key in value]
    else:
        if "items" in schema or keyword in schema:
            return set(range(len(value)))
        found, applied = set(range(len(schema.get("prefixItems", ())))), []
        if "contains" in schema:
            found.update(i for i, item in enumerate(value) if not _verdict(validator, schema["contains"], item))
    applied += schema.get("$ref"), *schema.get("allOf", ())
    applied += (b for b in (*schema.get("anyOf", ()), *schema.get("oneOf", ())) if not _verdict(validator, b, value))
    if "if" in schema:
        failed = _verdict(validator, schema["if"], value)
        applied += [schema.get("else")] if failed else [schema["if"], schema.get("then")]
    below = "unevaluatedProperties" if isinstance(value, dict) else "unevaluatedItems"
    return found.union(*(_evaluated(validator, inner, value, below) for inner in applied))


def _unevaluated(keyword: str, kind: type[dict[str, Any] | list[Any]]) -> Callable[..., _Errors]:
    def check(validator: Any, inner: Any, value: Any, schema: Any) -> _Errors:
        if isinstance(value, kind):
            seen = _evaluated(validator, schema, value)
            keys = value if isinstance(value, dict) else range(len(value))
            yield from _members(validator, inner, value, (key for key in keys if key not in seen), keyword)

    return check


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, validators

    keywords = {
        "$ref": _ref,
        "type": _check("", lambda value, types: type_of(value) in types),
        "enum": _check("", lambda value, allowed: equality_key(value) in allowed),
        "minimum": _bound(operator.ge),
        "maximum": _bound(operator.le),
        "exclusiveMinimum": _bound(operator.gt),
        "exclusiveMaximum": _bound(operator.lt),
        "multipleOf": _check("integer number", is_multiple),
        "pattern": _check("string", lambda text, pattern: search_pattern(pattern, text)),
        "format": _check("string", lambda text, name: matches_format(name, text)),
        "uniqueItems": _check("array", lambda items, _: len(set(map(equality_key, items))) == len(items)),
        "anyOf": _union("anyOf"),
        "oneOf": _union("oneOf"),
        "not": _not,
        "if": _if,
        "items": _items,
        "properties": _properties,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedItems": _unevaluated("unevaluatedItems", list),
        "unevaluatedProperties": _unevaluated("unevaluatedProperties", dict),
    }
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
