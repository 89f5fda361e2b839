"""Reading schemas: drafts, references, and what is refused."""

import copy
from decimal import Decimal

import pytest

from jsonrail_schema import SchemaError, simplify
from jsonrail_schema._reading._snapshot import MAX_DEPTH, MAX_VALUES
from jsonrail_schema._reading._tree import normalise
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._rewrite._targets import TARGETS
from tests.support.rules import CHECKERS

DRAFT4 = "http://json-schema.org/draft-04/schema#"
DRAFT7 = "http://json-schema.org/draft-07/schema#"
DRAFT2019 = "https://json-schema.org/draft/2019-09/schema"
NUMBER = {"$defs": {"N": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"exclusiveMaximum": False, "maximum": 1}, 1, 2),
        ({"items": [{"type": "integer"}], "additionalItems": False}, [1], [1, 2]),
        ({"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, {"a": 1, "b": 1}, {"c": 1}),
        ({"properties": {"a": {"required": True}}}, {"a": 1}, {}),
        ({"definitions": {"A": {"id": "#a", "type": "null"}}, "$ref": "#a"}, None, 1),
        ({"$defs": {"a b/c": {"type": "null"}}, "$ref": "#/$defs/a%20b~1c"}, None, 1),
        ({**NUMBER, "$ref": "#/$defs/N", "maximum": 1}, 1, 2),
        ({**NUMBER, "$schema": DRAFT7, "$ref": "#/$defs/N", "maximum": 1}, 2, "x"),
        ({"$schema": DRAFT4, "type": "integer", "const": 1}, 2, "x"),
        ({**NUMBER, "properties": {"a": {"id": "a", "items": {"$ref": "#/$defs/N"}}}}, {"a": [1]}, {"a": ["x"]}),
        ({"$schema": DRAFT2019, "$recursiveAnchor": True, "type": "array", "items": {"$recursiveRef": "#"}}, [[]], [1]),
        ({"$ref": DRAFT7}, {"type": "string"}, {"type": 1}),
        ({"type": ("integer", "null"), "maximum": float("inf"), "minimum": Decimal("0.5")}, 1, 0),
    ],
)
def test_spellings(schema, valid, invalid):
    validator = Validator(schema)
    assert validator.first_error(valid) is None
    assert validator.first_error(invalid)


def chain(length, link):
    definitions = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{length}": {"type": "string"}}}


def nested(depth):
    schema = {"type": "string"}
    for _ in range(depth):
        schema = {"type": "object", "properties": {"a": schema}, "required": ["a"]}
    return schema


def holding_itself():
    schema = {"type": "array"}
    schema["items"] = schema
    return schema


def doubling():
    schema = {}
    for _ in range(60):
        schema = {"anyOf": [schema, schema]}
    return schema


REFUSED = {
    "not a schema": ("string", "", "is not a schema"),
    "type": ({"properties": {"a": {"type": "str"}}}, "/properties/a/type", "cannot be"),
    "named format": ({"name": "x", "strict": True, "schema": {}}, "/schema", "wrapper"),
    "tool": ({"type": "function", "function": {"name": "x", "parameters": {}}}, "/function", "wrapper"),
    "property": ({"properties": {"a/b": "string"}}, "/properties/a~1b", "is not a schema"),
    "required": ({"required": "name"}, "/required", "cannot be"),
    "properties": ({"properties": []}, "/properties", "cannot be"),
    "enum": ({"enum": "a"}, "/enum", "cannot be"),
    "bound": ({"minimum": "1"}, "/minimum", "cannot be"),
    "nan": ({"minimum": float("nan")}, "/minimum", "cannot be"),
    "count": ({"maxLength": -1}, "/maxLength", "cannot be"),
    "zero step": ({"multipleOf": 0}, "/multipleOf", "cannot be"),
    "empty union": ({"anyOf": []}, "/anyOf", "cannot be"),
    "pattern": ({"pattern": "(a"}, "/pattern", "cannot be used"),
    "pattern bomb": ({"pattern": "((a{999}){999}){999}"}, "/pattern", "unroll"),
    "slow pattern": ({"pattern": "^(a|a)*$", "enum": ["a" * n + "!" for n in range(50, 999)]}, "", "too long"),
    "many patterns": ({"anyOf": [{"pattern": f"a{n}"} for n in range(1001)]}, "/anyOf/1000", "patterns"),
    "python type": ({"type": str}, "/type", "not JSON"),
    "number as key": ({"properties": {1: {}}}, "/properties", "not a string"),
    "nan in enum": ({"enum": [float("nan")]}, "/enum", "cannot be"),
    "dangling": ({"items": {"$ref": "#/$defs/Gone"}}, "/items/$ref", "leads nowhere"),
    "remote": ({"$ref": "https://example.com/a.json"}, "/$ref", "ever fetched"),
    "file": ({"$ref": "other.json#/a"}, "/$ref", "ever fetched"),
    "self": ({"$ref": "#"}, "", "refers to itself"),
    "cycle": ({"allOf": [{"anyOf": [{"$ref": "#"}, {"type": "null"}]}]}, "", "refers to itself"),
    "long chain": (chain(2000, lambda ref: ref), "/$defs/d", "deep"),
    "exponential": (chain(40, lambda ref: {"allOf": [ref, dict(ref)]}), "/$defs/d", "subschemas to one value"),
    "deep": (nested(MAX_DEPTH), "/properties/a", "nested more than"),
    "holds itself": (holding_itself(), "/items", "nested more than"),
    "shared dicts": (doubling(), "/anyOf", "more than"),
    "large": ({"enum": list(range(MAX_VALUES))}, "/enum", "more than"),
    "enum under many rules": (
        {"enum": list(range(2000)), "allOf": [{"maximum": 5000 + n} for n in range(200)]},
        "",
        "compares keys",
    ),
    "keys under many patterns": (
        {"required": [f"k{n}" for n in range(1000)], "patternProperties": {f"^p{n}": {} for n in range(400)}},
        "",
        "compares keys",
    ),
    "false": (False, "", "No value"),
    "no enum": ({"enum": []}, "", "No value"),
    "not anything": ({"not": {}}, "", "No value"),
    "types": ({"allOf": [{"type": "string"}, {"type": "null"}]}, "", "No value"),
    "enum of another type": ({"type": "string", "enum": [1]}, "", "rule out"),
    "range": ({"properties": {"a": {"minimum": 2, "maximum": 1}}, "required": ["a"]}, "/properties/a", "bounds"),
    "no integer": ({"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2}, "", "bounds"),
    "no multiple": ({"type": "integer", "minimum": 1, "maximum": 4, "multipleOf": 5}, "", "multiple"),
    "lengths": ({"type": "string", "minLength": 2, "maxLength": 1}, "", "minLength"),
    "closed": ({"required": ["a"], "additionalProperties": False}, "/additionalProperties", "No value"),
    "short tuple": ({"prefixItems": [{}], "items": False, "minItems": 2}, "/items", "No value"),
    "too few distinct": ({"items": {"enum": [1, 2]}, "uniqueItems": True, "minItems": 3}, "", "different"),
    "twins": ({"oneOf": [{"type": "string"}, {"type": "string"}]}, "", "No value"),
    "endless": ({"properties": {"next": {"$ref": "#"}}, "required": ["next"]}, "", "without end"),
}


@pytest.mark.parametrize(("schema", "pointer", "words"), REFUSED.values(), ids=REFUSED)
def test_refusals_say_where_and_what_to_do(schema, pointer, words):
    with pytest.raises(SchemaError, match=words) as caught:
        simplify(schema, "openai")
    assert caught.value.pointer.startswith(pointer)
    assert caught.value.hint
    assert len(str(caught.value).splitlines()) == 3


def test_unsatisfiable_schemas_can_still_be_read():
    assert normalise(False).never


def test_an_impossible_optional_key_is_left_out():
    plan = simplify({"properties": {"a": {"minimum": 2, "maximum": 1}, "b": {"type": "null"}}}, "local")
    assert list(plan.schema["properties"]) == ["b"]


def intersections(count):
    """Merging these takes a node for every subset."""
    link = {name: {"$ref": f"#/$defs/{name}"} for name in [f"d{i}" for i in range(count + 1)]}
    definitions = {f"d{i}": {"properties": dict.fromkeys("ab", link[f"d{i + 1}"])} for i in range(1, count)}
    definitions["d0"] = {"properties": {"a": {"allOf": [link["d0"], link["d1"]]}, "b": link["d0"]}}
    return {**link["d0"], "$defs": definitions | {f"d{count}": {"type": "object"}}}


HARD = {
    "keys that double": chain(40, lambda ref: {"properties": {"a": ref, "b": ref}, "required": ["a", "b"]}),
    "items that double": chain(40, lambda ref: {"anyOf": [{"items": ref}, {"items": ref, "minItems": 2}]}),
    "a long way down": chain(1500, lambda ref: {"type": "array", "items": ref}),
    "at the depth limit": nested(MAX_DEPTH // 2 - 1),
    "unions that multiply": {
        "allOf": [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(30)]
    },
    "intersections": intersections(30),
    "a wide syntax tree": {"anyOf": [{"properties": {f"p{n}": {"items": {"$ref": "#"}}}} for n in range(400)]},
}


@pytest.mark.parametrize("target", ["openai", "anthropic", "tgi", "llamacpp"])
@pytest.mark.parametrize("schema", HARD.values(), ids=HARD)
def test_schemas_that_expand_get_a_plan_of_bounded_size(schema, target):
    plan = simplify(schema, target)
    assert len(str(plan.schema)) < 1_500_000
    assert target not in CHECKERS or CHECKERS[target](plan.schema) == []


def test_an_unknown_target_lists_the_known():
    with pytest.raises(SchemaError, match=", ".join(TARGETS)):
        simplify({}, "OpenAi ")


def test_plans_are_cached_but_share_nothing_with_the_caller():
    schema = {"properties": {"a": {"enum": ["x", ["y"]]}, "b": {"const": 1}}}
    before = copy.deepcopy(schema)
    plan = simplify(schema, "openai")
    sent = plan.schema
    assert schema == before
    assert simplify(before, "openai") is plan

    schema["properties"]["a"]["enum"][1].append("z")
    plan.schema["properties"].clear()
    plan.decode(plan.encode({"a": ["y"]}))["a"].append("z")
    assert plan.schema == sent
    assert plan.decode(plan.encode({"a": ["y"]})) == {"a": ["y"]}
    assert simplify(schema, "openai") is not plan


def test_the_cache_tells_order_and_booleans_apart():
    assert list(simplify({"properties": {"a": {}, "b": {}}}).schema["properties"]) == ["a", "b"]
    assert list(simplify({"properties": {"b": {}, "a": {}}}).schema["properties"]) == ["b", "a"]
    assert simplify({"const": 1}, "local").schema != simplify({"const": True}, "local").schema


def test_x_quoted_is_an_annotation_that_no_server_is_sent():
    schema = {"properties": {"a": {"type": "string", "x-quoted": True}, "b": {"x-quoted": False}, "c": {}}}
    assert [node.quoted for node in normalise(schema).properties.values()] == [True, False, False]
    for target in TARGETS:
        assert "x-quoted" not in str(simplify(schema, target).schema)
    with pytest.raises(SchemaError, match="true or false") as caught:
        normalise({"items": {"x-quoted": "yes"}})
    assert caught.value.pointer == "/items/x-quoted"
