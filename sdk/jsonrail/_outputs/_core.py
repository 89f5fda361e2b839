"""Working with Pydantic's core schemas: walking one, and checking a scalar against one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, core_schema

from jsonrail._outputs._faults import MISREADING_TYPES, Fault, LeafCheck, scalar_misreading
from jsonrail._outputs._json_data import DecimalAsTuple
from jsonrail._types._outputs import QUOTED_KEY
from jsonrail_schema._for_sdk import dumps

#: A core schema, or the config under which one is built.
Core = Mapping[str, Any]

#: A shared definition may be built under any model's config, so the loosest is assumed.
UNKNOWN_CONFIG: Core = {"str_strip_whitespace": True, "coerce_numbers_to_str": True}

#: The JSON Schema keyword for each kind of error that Pydantic reports.
_KEYWORDS = {
    "missing": "required",
    "missing_argument": "required",
    "extra_forbidden": "additionalProperties",
    "enum": "enum",
    "literal_error": "enum",
    "union_tag_invalid": "enum",
    "union_tag_not_found": "required",
    "greater_than": "exclusiveMinimum",
    "greater_than_equal": "minimum",
    "less_than": "exclusiveMaximum",
    "less_than_equal": "maximum",
    "multiple_of": "multipleOf",
    "string_too_short": "minLength",
    "string_too_long": "maxLength",
    "string_pattern_mismatch": "pattern",
    "too_short": "minItems",
    "too_long": "maxItems",
    "int_from_float": "type",
    "int_parsing": "type",
    "float_parsing": "type",
    "bool_parsing": "type",
    "decimal_parsing": "type",
}
#: The keys of a core schema that hold the caller's data, or schemas that play no part in validating.
_NOT_SUBSCHEMAS = {
    *("config", "default", "expected", "members", "metadata"),
    *("serialization", "computed_fields", "return_schema", "json_schema_input_schema"),
}


def keyword_for(error_type: str) -> str:
    """The JSON Schema keyword that comes nearest to one of Pydantic's error types."""
    if error_type in _KEYWORDS:
        return _KEYWORDS[error_type]
    if error_type.endswith("_type"):
        return "type"
    if error_type.endswith("_parsing"):
        return "format"
    return "validator"


def to_json(value: Any) -> str:
    """JSON text for Pydantic to validate. It reads JSON numbers as floats, so a Decimal is not written as one."""
    try:
        return _ENCODER.encode(value)
    except (RecursionError, ValueError):
        # The value is too deep for Python, or has too many digits. Pydantic will report that as an error.
        return dumps(value)


def _spell_decimal(number: Any) -> Any:
    return number.as_tuple() if isinstance(number, DecimalAsTuple) else str(number)


_ENCODER = json.JSONEncoder(default=_spell_decimal, check_circular=False)


def is_schema(part: Any) -> bool:
    """Whether a part of a core schema is itself a schema, and not a list of choices or a dict of fields."""
    return isinstance(part, dict) and isinstance(part.get("type"), str)


def subparts(part: Any) -> dict[Any, Any]:
    """The dicts, lists and tuples directly inside a part of a core schema, by key or index."""
    entries = part.items() if isinstance(part, dict) else enumerate(part)
    skipped = _NOT_SUBSCHEMAS if is_schema(part) else ()
    return {key: inner for key, inner in entries if key not in skipped and isinstance(inner, dict | list | tuple)}


def walk_core(root: Core) -> Iterator[Core]:
    """Every schema inside a core schema, itself included. References are not followed."""
    todo: list[Any] = [root]
    seen = set()
    while todo:
        part = todo.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        if is_schema(part):
            yield part
        todo.extend(subparts(part).values())


def reachable(root: Core, starts: Iterable[Core]) -> Iterator[Core]:
    """Every schema inside some parts of a core schema, and inside the definitions that those refer to."""
    definitions = {schema["ref"]: schema for schema in walk_core(root) if "ref" in schema}
    todo = list(starts)
    while todo:
        for schema in walk_core(todo.pop()):
            yield schema
            if schema.get("schema_ref") in definitions:
                todo.append(definitions.pop(schema["schema_ref"]))


def keeps_extras(schema: Core) -> bool:
    """Whether a class keeps the keys that it does not declare."""
    return "allow" in (schema.get("extra_behavior"), schema.get("config", {}).get("extra_fields_behavior"))


def quoted_uses(root: Core) -> set[int]:
    """The uses of `Quoted` inside a core schema."""
    metadata = [schema.get("metadata") or {} for schema in walk_core(root)]
    return {entries[QUOTED_KEY] for entries in metadata if QUOTED_KEY in entries}


def leaf_check(schema: Core, config: Core) -> LeafCheck | None:
    """A check of one scalar by Pydantic itself, which also refuses what Pydantic would misread."""
    validator = None
    if config is not UNKNOWN_CONFIG:
        validator = SchemaValidator(schema, config)  # type: ignore[arg-type]
    elif schema["type"] not in MISREADING_TYPES:
        return None

    def check(value: Any) -> Fault | None:
        try:
            if validator:
                validator.validate_json(to_json(value))
        except ValidationError as error:
            first = error.errors()[0]
            return Fault(keyword_for(first["type"]), message=first["msg"] + ".")
        return scalar_misreading(schema, config, value)

    return check


def takes_decimal_tuple(schema: Core, config: Core) -> bool:
    """Whether a Decimal may be given as a tuple. Strict mode and older releases of Pydantic do not allow it."""
    probe = core_schema.decimal_schema(strict=schema.get("strict", config.get("strict")))
    try:
        SchemaValidator(probe).validate_json(to_json(DecimalAsTuple(1)))
    except ValidationError:
        return False
    return True
