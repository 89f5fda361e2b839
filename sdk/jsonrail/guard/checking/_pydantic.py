"""Pydantic's own verdicts, in JSON mode: on a document, on a list's item and on a scalar."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, core_schema

from jsonrail._types._errors import InvalidOutput
from jsonrail.guard._faults import Fault, invalid
from jsonrail_schema._for_sdk import child_pointer, dumps

Core = Mapping[str, Any]

_KEYWORDS = {
    "missing": "required",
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
    **{f"{name}_parsing": "type" for name in ("int", "float", "bool", "decimal")},
}
_SHOWN_ERRORS = 5


def _keyword(kind: str) -> str:
    if kind in _KEYWORDS:
        return _KEYWORDS[kind]
    return "type" if kind.endswith("_type") else "format" if kind.endswith("_parsing") else "validator"


def _text(value: Any) -> str:
    try:
        return json.dumps(value, default=str, check_circular=False)
    except (RecursionError, ValueError):
        return dumps(value)  # Too deep or too many digits for Python. Pydantic will say that it is for it too.


def _pointer(value: Any, location: tuple[str | int, ...], kind: str) -> str:
    """A location without the names of union branches, which are not in the document."""
    pointer = ""
    for step in location:
        if step in value if isinstance(value, dict) else isinstance(value, list) and step in range(len(value)):
            value, pointer = value[step], child_pointer(pointer, step)
    return child_pointer(pointer, location[-1]) if kind == "missing" and location else pointer


def validate(validate_json: Callable[[str], Any], value: Any, pointer: str, offset: int | None = None) -> Any:
    """Pydantic's verdict in JSON mode. Raises `InvalidOutput` with the first few errors."""
    try:
        return validate_json(_text(value))
    except ValidationError as error:
        raise _invalid(error, value, pointer, offset) from error


def _invalid(error: ValidationError, value: Any, base: str, offset: int | None) -> InvalidOutput:
    found = [
        (base + _pointer(value, item["loc"], item["type"]), item)
        for item in error.errors(include_url=False, include_input=False)[:_SHOWN_ERRORS]
    ]
    words = "; ".join(f"{pointer or '(root)'}: {item['msg']}" for pointer, item in found)
    more = error.error_count() - len(found)
    message = f"The value is not valid: {words}{f'; and {more} more' if more else ''}"
    return invalid(message.removesuffix(".") + ".", _keyword(found[0][1]["type"]), found[0][0], offset)


def leaf_check(schema: Core, config: Core) -> Callable[[Any], Fault | None] | None:
    if config.get("unknown"):
        return None
    validator = SchemaValidator(schema, config)  # type: ignore[arg-type]

    def check(value: Any) -> Fault | None:
        try:
            validator.validate_json(_text(value))
        except ValidationError as error:
            first = error.errors()[0]
            return Fault(_keyword(first["type"]), message=first["msg"] + ".")
        return None

    return check


class ItemType:
    """The type of a list's items, validated on their own."""

    def __init__(self, schema: Core, config: Core, definitions: dict[str, Core]) -> None:
        self._schema, self._config, self._definitions = schema, config, definitions

    @cached_property
    def validate_json(self) -> Callable[[str], Any]:
        schema: Any = self._schema
        if self._definitions:
            schema = core_schema.definitions_schema(schema, list(self._definitions.values()))
        config: Any = {} if self._config.get("unknown") else self._config
        return SchemaValidator(schema, config).validate_json
