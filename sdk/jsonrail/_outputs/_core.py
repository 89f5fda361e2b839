"""Working with Pydantic's core schemas: walking one, and validating a part of one on its own."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Protocol

from pydantic_core import SchemaValidator, ValidationError, core_schema

from jsonrail._outputs._faults import Fault
from jsonrail._outputs._typed import DecimalAsTuple, LeafCheck
from jsonrail._types._quoted import QUOTED_KEY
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

# Pydantic reads a bare number as a Unix time, or as seconds after midnight, so 20260105 becomes a day in 1970. These
# numbers could be a year, a time of day, or a date without its separators. A real Unix time has 9, 10 or 13 digits.
_COMPACT_DATE = r"\+?(\d{3,8}|\d{12}|\d{14})(\.\d*)?"
_DATE_FAULT = Fault("format", message="The date must be written as YYYY-MM-DD.", is_misreading=True)
_TIME_FAULT = Fault("format", message="The time must be written as HH:MM:SS.", is_misreading=True)
#: By type, the texts that Pydantic would take for another value than their writer meant, and what to write instead.
_MISREADINGS = {
    "date": (re.compile(_COMPACT_DATE), _DATE_FAULT),
    "datetime": (re.compile(_COMPACT_DATE), _DATE_FAULT),
    "time": (re.compile(r"[\d.]+"), _TIME_FAULT),
    # In much of the world, "12.000" is twelve thousand. In a union, Pydantic does not prefer the integer.
    "int": (re.compile(r"[+-]?[1-9]\d{0,2}\.000"), Fault("type", message="The integer must have no separator.")),
}


class TypeValidator(Protocol):
    """What a `TypeAdapter` and a `SchemaValidator` have in common."""

    def validate_json(self, text: str, /, *, context: Any = None) -> Any: ...

    def validate_python(self, value: Any, /, *, strict: bool | None = None, context: Any = None) -> Any: ...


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


def quoted_uses(root: Core) -> set[int]:
    """The uses of `Quoted` inside a core schema."""
    metadata = [schema.get("metadata") or {} for schema in walk_core(root)]
    return {entries[QUOTED_KEY] for entries in metadata if QUOTED_KEY in entries}


def leaf_check(schema: Core, config: Core) -> LeafCheck | None:
    """A check of one scalar by Pydantic itself, which also refuses what Pydantic would misread."""
    misreading = _MISREADINGS.get(schema["type"])
    validator = None
    if config is not UNKNOWN_CONFIG:
        validator = SchemaValidator(schema, config)  # type: ignore[arg-type]
    elif misreading is None:
        return None

    def check(value: Any) -> Fault | None:
        try:
            if validator:
                validator.validate_json(to_json(value))
        except ValidationError as error:
            first = error.errors()[0]
            return Fault(keyword_for(first["type"]), message=first["msg"] + ".")
        if misreading and misreading[0].fullmatch(str(value).strip()):
            return misreading[1]
        return None

    return check


def takes_decimal_tuple(schema: Core, config: Core) -> bool:
    """Whether a Decimal may be given as a tuple. Strict mode and older releases of Pydantic do not allow it."""
    probe = core_schema.decimal_schema(strict=schema.get("strict", config.get("strict")))
    try:
        SchemaValidator(probe).validate_json(to_json(DecimalAsTuple(1)))
    except ValidationError:
        return False
    return True


class PartType:
    """The type of one part of a value, such as a list's item, for validating that part on its own."""

    def __init__(self, schema: Core, config: Core, definitions: dict[str, Core]) -> None:
        self._schema = schema
        self._config = config
        self._definitions = definitions

    @cached_property
    def validator(self) -> TypeValidator:
        schema: Any = self._schema
        if self._definitions:
            schema = core_schema.definitions_schema(schema, list(self._definitions.values()))
        config: Any = {} if self._config is UNKNOWN_CONFIG else self._config
        return SchemaValidator(schema, config)
