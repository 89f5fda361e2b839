"""The JSON Schema of a Python type, corrected where a grammar made from Pydantic's own would not fit the type."""

from __future__ import annotations

import re

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

_DECIMAL = r"^-?[0-9]+(\.[0-9]+)?$"
_NAIVE = "^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}$"
#: The blocks that hold the living scripts. Few grammar compilers know Unicode's own classes.
_LETTERS = r"\u00c0-\u1fff\u3040-\ud7ff"
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]", re.DOTALL)
_KEYS: dict[str, JsonSchemaValue] = {
    "int": {"pattern": "^-?[0-9]+$"},
    "float": {"pattern": _DECIMAL},
    "decimal": {"pattern": _DECIMAL},
    "bool": {"enum": ["true", "false"]},
}


def _widened(pattern: str) -> str:
    r"""To Pydantic `\w` is a letter of any script, but to JSON Schema only an ASCII one."""

    def widen(found: re.Match[str]) -> str:
        token = r"[\w]" if found[0] == r"\w" else found[0]
        return re.sub(r"\\.", lambda escape: _LETTERS * (escape[0] == r"\w") + escape[0], token)

    return _ESCAPE_OR_CLASS.sub(widen, pattern)


class TightSchema(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        made = super().str_schema(schema)
        if "pattern" in made:
            made["pattern"] = _widened(made["pattern"])
        return made

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        # The format "date-time" insists on a time zone.
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "pattern": _NAIVE}
        return super().datetime_schema(schema)

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        made = super().decimal_schema(schema)
        for branch in made.get("anyOf", ()):
            # Some releases of Pydantic give no pattern, and some one that looks ahead, which no grammar can.
            if branch.get("type") == "string":
                branch["pattern"] = _DECIMAL
        return made

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        made = super().dict_schema(schema)
        if names := _KEYS.get(schema.get("keys_schema", core_schema.any_schema())["type"]):
            made["propertyNames"] = {"type": "string", **names}
        return made
