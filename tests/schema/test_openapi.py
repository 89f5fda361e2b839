"""Schemas in the dialects of OpenAPI and Gemini, and the envelopes that APIs put around a schema."""

import json
import re

import pytest

from jsonrail import Guard, InvalidOutput
from jsonrail_schema import SchemaError, simplify, to_regex
from jsonrail_schema._reading._tree import normalise
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._rewrite._targets import TARGETS
from tests.support.cases import FOLDER

BOAT = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
REF = {"$ref": "#/$defs/Boat"}
TERN = {"name": "Tern"}
TEXT_OR_NULL = {"type": "string", "nullable": True}


def field(name, schema, valid, invalid, **top):
    """A case for an object whose one required key has this schema."""
    whole = {"type": "object", "properties": {"x": schema}, "required": ["x"], "$defs": {"Boat": BOAT}, **top}
    return {"id": name, "schema": whole, "valid": [{"x": x} for x in valid], "invalid": [{"x": x} for x in invalid]}


CASES = [
    *map(json.loads, (FOLDER / "more-schemas.jsonl").read_text("utf-8").splitlines()),
    field("ref", {**REF, "nullable": True}, [None, TERN], [{}, 1]),
    field("ref-in-draft-4", {**REF, "nullable": True}, [None, TERN], [{}], **{"$schema": "json-schema.org/draft-04"}),
    field("ref-to-nullable", REF, [None, TERN], [{}], **{"$defs": {"Boat": {**BOAT, "nullable": True}}}),
    field("all-of", {"allOf": [REF], "nullable": True}, [None, TERN], [{}]),
    field("all-of-with-type", {"type": "object", "allOf": [REF], "nullable": True}, [None, TERN], [{}]),
    field("inside-all-of", {"allOf": [REF, {"nullable": True}]}, [None, TERN], [{}]),
    field("one-of", {"oneOf": [REF, {"type": "integer"}], "nullable": True}, [None, TERN, 1], ["a"]),
    field("inside-one-of", {"oneOf": [TEXT_OR_NULL, {"type": "integer", "nullable": True}]}, [None, "a", 1], [True]),
    field("beside-null-branch", {"oneOf": [TEXT_OR_NULL, {"type": "null"}]}, [None, "a"], [1]),
    field("enum", {"type": "string", "enum": ["ebb"], "nullable": True}, [None, "ebb"], ["slack"]),
    field("enum-without-type", {"enum": [1, 2], "nullable": True}, [None, 1], [3]),
    field("const", {"const": "ebb", "nullable": True}, [None, "ebb"], ["slack"]),
    field("object-without-type", {"properties": BOAT["properties"], "nullable": True}, [None, TERN], [{"name": 1}]),
    field("bounds", {"type": "integer", "minimum": 1, "nullable": True}, [None, 1], [0]),
    field("items", {"type": "array", "items": TEXT_OR_NULL}, [[None, "a"]], [None, [1]]),
    field("recursive", {"$ref": "#", "nullable": True}, [None, {"x": None}], [{}]),
    field("swagger", {"type": "string", "x-nullable": True}, [None, "a"], [1]),
    field("only-one-part", {"allOf": [REF, {"type": "object", "nullable": True}]}, [TERN], [None]),
    field("gemini-counts", {"type": "ARRAY", "items": {"type": "NUMBER"}, "maxItems": "1"}, [[1.5]], [[1, 2]]),
    field("gemini-enum", {"type": "STRING", "format": "enum", "enum": ["EAST"]}, ["EAST"], ["east"]),
    {"id": "root", "schema": {**BOAT, "nullable": True}, "valid": [None, TERN], "invalid": [{}]},
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


def read_by_guard(schema, value):
    guard = Guard(schema)
    for character in json.dumps(value):
        guard.feed(character)
    return guard.finish()


@each_case
def test_the_verdict_and_the_guard(case):
    validator = Validator(case["schema"])
    for value in case["valid"]:
        assert validator.first_error(value) is None
        assert read_by_guard(case["schema"], value) == value
    for value in case["invalid"]:
        assert validator.first_error(value) is not None
        with pytest.raises(InvalidOutput):
            read_by_guard(case["schema"], value)


@each_case
def test_every_target_can_carry_the_valid_values(case):
    for target in TARGETS:
        plan = simplify(case["schema"], target)
        for value in case["valid"]:
            sent = plan.encode(value)
            assert Validator(plan.schema).first_error(sent) is None, target
            assert plan.decode(sent) == value, target


@each_case
def test_the_regex(case):
    regex = to_regex(case["schema"])
    assert all(re.fullmatch(regex, json.dumps(value)) for value in case["valid"])
    assert not any(re.fullmatch(regex, json.dumps(value)) for value in case["invalid"])


def test_a_nullable_reference_keeps_its_description():
    schema = field("", {**REF, "nullable": True, "description": "The boat, if any."}, [], [])["schema"]
    assert json.dumps(simplify(schema, "openai").schema).count("The boat, if any.") == 1


@pytest.mark.parametrize("schema", [{"type": "ARRAY", "min_items": 1}, {"any_of": [{"type": "STRING"}]}])
def test_a_gemini_schema_with_python_names_is_refused(schema):
    with pytest.raises(SchemaError, match="by_alias"):
        normalise(schema)


TOOL = {"name": "book", "description": "Books a berth"}


@pytest.mark.parametrize(
    ("envelope", "pointer"),
    [
        ({**TOOL, "inputSchema": BOAT}, "/inputSchema"),
        ({**TOOL, "title": "Book", "inputSchema": BOAT, "outputSchema": BOAT, "annotations": {}}, "/inputSchema"),
        ({"tools": [{**TOOL, "inputSchema": BOAT}]}, "/tools/0/inputSchema"),
        ({**TOOL, "input_schema": BOAT, "cache_control": {"type": "ephemeral"}}, "/input_schema"),
        ({**TOOL, "type": "object", "parameters": BOAT}, "/parameters"),
        ({**TOOL, "parametersJsonSchema": BOAT}, "/parametersJsonSchema"),
        ({"function_declarations": [{**TOOL, "parameters": BOAT}]}, "/function_declarations/0/parameters"),
        ({"responseMimeType": "application/json", "responseSchema": BOAT}, "/responseSchema"),
        ({"toolSpec": {**TOOL, "inputSchema": {"json": BOAT}}}, "/toolSpec/inputSchema"),
        ({"schema": BOAT}, "/schema"),
        ({**TOOL, "inputSchema": '{"type": "object"}'}, "/inputSchema"),
        ({**TOOL, "parameter_definitions": {"berth": {"type": "int"}}}, "/parameter_definitions"),
        ({**TOOL, "parameters": [{"name": "boat", "in": "query", "schema": BOAT}]}, "/parameters/0/schema"),
        ({"extra_body": {"structured_outputs": {"json": BOAT}}}, "/extra_body/structured_outputs/json"),
        ({"components": {"schemas": {"Boat": BOAT}}}, "/components/schemas"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": BOAT}}}, "/response_format/json_schema"),
        ({"format": {"type": "json_schema", "schema": BOAT}}, "/format/schema"),
        ({"required": True, "content": {"application/json": {"schema": BOAT}}}, "/content/application~1json/schema"),
        ({"openapi": "3.0.3", "components": {"schemas": {"Boat": BOAT}}}, ""),
        (BOAT["properties"], "/name"),
        ({"items": {"type": "array"}, "total": {"type": "number"}}, "/total"),
        ({"title": {"enum": ["Mr", "Ms"]}}, "/title"),
        ({"name": "string", "berth": "int"}, "/name"),
    ],
)
def test_an_envelope_is_refused(envelope, pointer):
    for use in (Guard, lambda schema: simplify(schema, "openai")):
        with pytest.raises(SchemaError, match="not a schema") as caught:
            use(envelope)
        assert caught.value.pointer == pointer


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"name": {}, "inputSchema": BOAT}},
        {**BOAT, "name": "boat", "parameters": {"draught": 2}},
        {"title": "string", "default": {"type": "object"}, "x-source": {"type": "string"}},
        {"openapi": "3.0.3", "components": {"schemas": {"Boat": BOAT}}, "$ref": "#/components/schemas/Boat"},
    ],
)
def test_a_schema_with_the_keys_of_an_envelope_is_read(schema):
    assert read_by_guard(schema, TERN) == TERN
