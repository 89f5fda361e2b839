"""The JSON Schema of a Python type. Pydantic's own lets a model write any string where a number must be spelled out."""

from __future__ import annotations

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

_DECIMAL = r"^-?[0-9]+(\.[0-9]+)?$"
_KEYS: dict[str, JsonSchemaValue] = {
    "int": {"pattern": "^-?[0-9]+$"},
    "float": {"pattern": _DECIMAL},
    "decimal": {"pattern": _DECIMAL},
    "bool": {"enum": ["true", "false"]},
}


class TightSchema(GenerateJsonSchema):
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
