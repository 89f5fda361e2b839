"""The JSON Schema of a Python type, as it is sent to a server.

A server may enforce the schema with a grammar. Where Pydantic's own schema is narrower than the type, the model is
then forced to invent something, such as a UTC offset. Where it is wider, the model may write what the type refuses.
`TightSchema` corrects both.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from jsonrail._outputs._aliases import KeyPath, PathTree, lookup_paths
from jsonrail_schema._for_sdk import formats

#: The blocks that hold the living scripts. Few grammar compilers know Unicode's own classes.
_LETTERS = r"\u00c0-\u1fff\u3040-\ud7ff"
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]", re.DOTALL)
_ESCAPE = re.compile(r"\\.")
#: How the keys of a dict are written, by the type of the keys.
_KEY_RULES: dict[str, JsonSchemaValue] = {
    "int": {"pattern": "^-?[0-9]+$"},
    "float": {"pattern": formats.DECIMAL_PATTERN},
    "decimal": {"pattern": formats.DECIMAL_PATTERN},
    "bool": {"enum": ["true", "false"]},
}
#: By whether the type forbids a time zone, demands one, or takes both.
_TIME_RULES: dict[str, JsonSchemaValue] = {
    "naive": {"pattern": formats.NAIVE_TIME_PATTERN},
    "aware": {"pattern": formats.AWARE_TIME_PATTERN, "format": "time"},
    "either": {"pattern": formats.TIME_PATTERN},
}
_DATETIME_RULES: dict[str, JsonSchemaValue] = {
    "naive": {"pattern": formats.NAIVE_DATETIME_PATTERN},
    "aware": {"pattern": formats.AWARE_DATETIME_PATTERN, "format": "date-time"},
    "either": {"pattern": formats.DATETIME_PATTERN},
}


class TightSchema(GenerateJsonSchema):
    """Generates a JSON Schema that admits what the type admits, as nearly as a grammar can say it."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        made = super().str_schema(schema)
        if "pattern" in made:
            made["pattern"] = _widen_word_class(made["pattern"])
        return made

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return {"type": "string", **_TIME_RULES[_time_zone_rule(schema)]}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return {"type": "string", **_DATETIME_RULES[_time_zone_rule(schema)]}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        made = super().timedelta_schema(schema)
        if made.get("format") == "duration":
            return {"type": "string", "pattern": formats.TIMEDELTA_PATTERN}
        return made

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        made = super().generate_inner(schema)
        # No server knows "uuid4". The version is left to the client, since a grammar would change a copied digit.
        if schema["type"] == "uuid" and "format" in made:
            made["format"] = "uuid"
        return made

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        is_web = set(schema.get("allowed_schemes") or ()) == {"http", "https"}
        return {"type": "string", "pattern": formats.WEB_URL_PATTERN if is_web else formats.URL_PATTERN}

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        made = super().decimal_schema(schema)
        for branch in made.get("anyOf", ()):
            # Some releases of Pydantic give no pattern, and some give one that looks ahead, which no grammar can.
            if branch.get("type") == "string":
                branch["pattern"] = formats.DECIMAL_PATTERN
        return made

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        made = super().dict_schema(schema)
        key_type = schema.get("keys_schema", core_schema.any_schema())["type"]
        if key_type in _KEY_RULES:
            made["propertyNames"] = {"type": "string", **_KEY_RULES[key_type]}
        return made

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return _closed_if_empty(super().model_schema(schema))

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _closed_if_empty(super().dataclass_schema(schema))

    def field_is_present(self, field: Any) -> bool:
        """Do not ask for a dataclass's field with `init=False`, since Pydantic would throw the answer away."""
        return field.get("init") is not False and super().field_is_present(field)

    def _named_required_fields_schema(self, named_required_fields: Sequence[tuple[str, bool, Any]]) -> JsonSchemaValue:
        """Put a field with an `AliasPath` where the path leads. Pydantic lists it by name, and never looks there."""
        paths = [self._path_to_ask_for(name, field.get("validation_alias")) for name, _, field in named_required_fields]
        if all(len(path) == 1 for path in paths):
            return super()._named_required_fields_schema(named_required_fields)
        tree: PathTree[JsonSchemaValue] = PathTree()
        for path, (name, is_required, field) in zip(paths, named_required_fields, strict=True):
            alone = super()._named_required_fields_schema([(name, is_required, field)])
            for field_schema in alone["properties"].values():
                tree.add(path, field_schema, is_required=is_required)
        return _schema_of_paths(tree)

    def kw_arguments_schema(
        self, arguments: list[core_schema.ArgumentsParameter], var_kwargs_schema: core_schema.CoreSchema | None
    ) -> JsonSchemaValue:
        """Put a function's parameter where its `AliasPath` or `AliasChoices` leads. Pydantic lists it by name."""
        made = super().kw_arguments_schema(arguments, var_kwargs_schema)
        if all(isinstance(argument.get("alias", ""), str) for argument in arguments):
            return made
        tree: PathTree[JsonSchemaValue] = PathTree()
        for argument in arguments:
            listed_as = self.get_argument_name(argument)
            path = self._path_to_ask_for(argument["name"], argument.get("alias"))
            tree.add(path, made["properties"][listed_as], is_required=listed_as in made.get("required", ()))
        return made | _schema_of_paths(tree)

    def _path_to_ask_for(self, name: str, alias: Any) -> KeyPath:
        """The first of a field's paths that is a plain key, or else its first path."""
        config = self._config.config_dict
        paths = lookup_paths(
            name,
            alias,
            by_alias=config.get("validate_by_alias", True),
            by_name=bool(config.get("validate_by_name") or config.get("populate_by_name")),
        )
        return next((path for path in paths if len(path) == 1), paths[0])


def _closed_if_empty(made: JsonSchemaValue) -> JsonSchemaValue:
    """An object that declares no keys would be asked for as a free-form map, which a class without fields is not."""
    if made.get("properties") == {}:
        made.setdefault("additionalProperties", False)
    return made


def _time_zone_rule(schema: Mapping[str, Any]) -> str:
    constraint = schema.get("tz_constraint")
    if constraint is None:
        return "either"
    return "naive" if constraint == "naive" else "aware"


def _widen_word_class(pattern: str) -> str:
    r"""Add the letters of other scripts to `\w`. To Pydantic it has them, but to JSON Schema it is ASCII."""

    def widen_escape(escape: re.Match[str]) -> str:
        return _LETTERS + escape[0] if escape[0] == r"\w" else escape[0]

    def widen_token(token: re.Match[str]) -> str:
        in_class = r"[\w]" if token[0] == r"\w" else token[0]
        return _ESCAPE.sub(widen_escape, in_class)

    return _ESCAPE_OR_CLASS.sub(widen_token, pattern)


def _schema_of_paths(tree: PathTree[JsonSchemaValue]) -> JsonSchemaValue:
    """The schema of the objects and lists through which some fields' paths lead."""
    parts = list(tree.leaves)
    if tree.members:
        properties = {key: _schema_of_paths(member) for key, member in tree.members.items()}
        parts.append({"type": "object", "properties": properties, "required": tree.required_keys()})
    if tree.items:
        array: JsonSchemaValue = {"type": "array", "minItems": tree.min_items()}
        if leading := tree.leading_items():
            array["prefixItems"] = [_schema_of_paths(item) for item in leading]
        if trailing := tree.trailing_items():
            array["items"] = {"anyOf": [_schema_of_paths(item) for item in trailing]}
        parts.append(array)
    if len(parts) > 1:
        return {"allOf": parts}
    return parts[0] if parts else {}
