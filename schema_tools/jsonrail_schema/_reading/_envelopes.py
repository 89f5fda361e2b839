"""Refuse a tool, a response format or a request that was pasted whole. As a schema it would allow anything.

JSON Schema ignores keywords that it does not know, so such an envelope is a valid schema with no constraint. It is told
by its keys: no constraining keyword at the top, and a path of keys that APIs use, which ends at a schema.

The opposite slip is refused too: only the inside of `properties`, such as `{"name": {"type": "string"}}`.
"""

from __future__ import annotations

from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._reading._keywords import ASSERTIONS, SUBSCHEMA_LISTS, SUBSCHEMA_MAPS, SUBSCHEMAS
from jsonrail_schema._reading._node import TYPES
from jsonrail_schema._values._values import abbreviate, child_pointer

#: The keys that hold a schema, in lower case and without underscores, since most APIs have two spellings.
_SCHEMA_KEYS = frozenset(
    {
        *("schema", "jsonschema", "parameters", "function"),  # OpenAI, OpenAPI
        *("inputschema", "outputschema", "requestedschema"),  # Anthropic, MCP, Bedrock
        *("parametersjsonschema", "responseschema", "responsejsonschema"),  # Gemini
        *("argsschema", "paramsjsonschema", "guidedjson", "json", "grammar"),  # LangChain, OpenAI's agents, vLLM, TGI
        *("parameterdefinitions", "args", "schemas"),  # Cohere, LangChain, OpenAPI's components
    }
)
#: The keys that hold a further envelope, or a list of them.
_ENVELOPE_KEYS = frozenset(
    {
        *("tools", "functions", "responseformat", "text", "format", "outputformat", "outputconfig"),
        *("toolspec", "toolconfig", "functiondeclarations", "generationconfig", "result"),
        *("requestbody", "responses", "200", "201", "components", "content", "application/json", "parameters"),
        *("extrabody", "structuredoutputs"),
    }
)
_CONSTRAINING_KEYWORDS = frozenset(
    {*ASSERTIONS, *SUBSCHEMAS, *SUBSCHEMA_LISTS, *SUBSCHEMA_MAPS}
    | {"enum", "const", "dependencies", "$ref", "$dynamicRef", "$recursiveRef"}
)
#: A schema with one of these says what its values are, so its unknown keys are only annotations.
_DEFINING_KEYWORDS = frozenset({"properties", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"})
#: Keywords that constrain nothing, and may hold what looks like a schema.
_DATA_KEYWORDS = frozenset({"definitions", "default", "example", "examples", "additionalItems", "contentSchema"})
#: The other keywords that constrain nothing.
_ANNOTATIONS = frozenset(
    {
        *("title", "description", "id", "type", "deprecated", "readOnly", "writeOnly", "nullable"),
        *("contentMediaType", "contentEncoding"),
    }
)
#: How a type is named in a shorthand such as `{"age": "int"}`.
_TYPE_NAMES = TYPES | {"str", "int", "float", "bool"}


def refuse_envelope(root: Any) -> None:
    """Raise `SchemaError` if `root` is an API's wrapper around a schema."""
    if not isinstance(root, dict) or _is_schema(root):
        return
    if "openapi" in root or "swagger" in root:
        raise SchemaError(
            "This is a whole OpenAPI document, not a schema.",
            pointer="",
            hint='Add a "$ref" at its top that names the schema you want, such as "#/components/schemas/Order".',
        )
    path = _path_to_schema(root)
    if path:
        raise SchemaError(
            "This is an API's wrapper around a schema, not a schema.",
            pointer=child_pointer("", *path),
            hint=f'Pass only the JSON Schema that is inside "{path[-1]}".',
        )


def refuse_bare_properties(root: Any) -> None:
    """Raise `SchemaError` if `root` maps the names of fields to their schemas, types, descriptions or sample values."""
    if not isinstance(root, dict) or _has_json_type(root) or root.keys() & _DEFINING_KEYWORDS:
        return
    for key, value in root.items():
        if _describes_field(key, value) or (_is_unknown(key) and not root.keys() & _CONSTRAINING_KEYWORDS):
            raise SchemaError(
                f"This is a map of properties, not a schema. JSON Schema would ignore {abbreviate(key)}.",
                pointer=child_pointer("", key),
                hint='Put a schema for each field under "properties", as in '
                '{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}.',
            )


def _is_unknown(key: str) -> bool:
    is_keyword = key in _CONSTRAINING_KEYWORDS or key in _DATA_KEYWORDS or key in _ANNOTATIONS
    return not (is_keyword or key.startswith(("$", "x-")))


def _describes_field(key: str, value: Any) -> bool:
    if not (_is_unknown(key) or key in _ANNOTATIONS):
        return False
    if isinstance(value, str):
        return value in _TYPE_NAMES and key not in ("title", "description")
    # Real schemas keep definitions of objects under names of their own, so those prove nothing.
    if not isinstance(value, dict) or "properties" in value:
        return False
    return _has_json_type(value) or bool(value.keys() & _DEFINING_KEYWORDS)


def _has_json_type(schema: dict[str, Any]) -> bool:
    declared = schema.get("type")
    return isinstance(declared, list) or (isinstance(declared, str) and declared.lower() in TYPES)


def _is_schema(root: dict[str, Any]) -> bool:
    # "format" holds an object only in an envelope, and "required" holds a boolean in OpenAPI's.
    keywords = root.keys() & _CONSTRAINING_KEYWORDS
    if isinstance(root.get("format"), dict):
        keywords.discard("format")
    if isinstance(root.get("required"), bool):
        keywords.discard("required")
    if keywords:
        return True
    # An envelope's "type" is "function" or the like. One that says "object" is still given away by its name.
    return _has_json_type(root) and "name" not in root


def _path_to_schema(envelope: Any) -> list[str | int]:
    """The keys and indexes that lead to the first schema inside an envelope. Empty if there is none."""
    if isinstance(envelope, list):
        for index, item in enumerate(envelope):
            if path := _path_to_schema(item):
                return [index, *path]
    elif isinstance(envelope, dict):
        for key, value in envelope.items():
            name = key.lower().replace("_", "")
            if name in _SCHEMA_KEYS and _holds_object(value):
                return [key]
            if name in _ENVELOPE_KEYS and (path := _path_to_schema(value)):
                return [key, *path]
    return []


def _holds_object(value: Any) -> bool:
    """Whether this is an object, or the JSON text of one, as some APIs send a schema."""
    return isinstance(value, dict) or (isinstance(value, str) and value.lstrip().startswith("{"))
