"""A reply that breaks a JSON Schema raises at the first character that makes it hopeless. `‸` marks that character."""

import json

import pytest

from jsonrail import ConfigError, Guard, InvalidOutput, SchemaError, Truncated
from tests.guard.feeding import COUNT, INTEGER, STRING, TEXT, array, error, obj, stops, value
from tests.support.cases import SCHEMAS

ARMOR = obj(armor={"enum": ["chain", "chainmail", "plate"]})
PETS = {"oneOf": [obj(kind={"const": "cat"}, lives=INTEGER), obj(kind={"const": "dog"}, tricks=array(STRING))]}
TREE = {"$defs": {"n": obj(id=INTEGER, kids=array({"$ref": "#/$defs/n"}))}, "$ref": "#/$defs/n"}


@pytest.mark.parametrize("repair", [True, False])
@pytest.mark.parametrize(
    ("schema", "text", "keyword", "pointer"),
    [
        (COUNT, '{"count": ‸"', "type", "/count"),
        (COUNT, '{"count": ‸[', "type", "/count"),
        (COUNT, '{"count": ‸n', "type", "/count"),
        (COUNT, '{"count": ‸t', "type", "/count"),
        (TEXT, '{"text": ‸-', "type", "/text"),
        (array(INTEGER), "‸{", "type", ""),
        (ARMOR, '{"armor": "‸l', "enum", "/armor"),
        (ARMOR, '{"armor": "chainm‸o', "enum", "/armor"),
        (ARMOR, '{"armor": "pla‸"', "enum", "/armor"),
        (ARMOR, '{"armor": ‸1', "enum", "/armor"),
        (obj(a={"const": "x"}), '{"a": "x‸x', "enum", "/a"),
        (COUNT, '{"co‸l', "additionalProperties", ""),
        (COUNT, '{"coun‸"', "additionalProperties", ""),
        (array(COUNT), '[{"count": 1}, {"count‸s', "additionalProperties", "/1"),
        (COUNT, "{‸}", "required", ""),
        ({"propertyNames": {"maxLength": 2}}, '{"ab‸c', "propertyNames", ""),
        ({"propertyNames": {"pattern": "^[a-z]+$"}}, '{"ab‸1', "propertyNames", ""),
        ({"maxProperties": 1}, '{"a": 1, "b‸"', "maxProperties", ""),
        ({"minProperties": 2}, '{"a": 1‸}', "minProperties", ""),
        ({"dependentRequired": {"a": ["b"]}}, '{"a": 1‸}', "dependentRequired", ""),
        ({"patternProperties": {"^n": INTEGER}}, '{"a": "", "n": ‸"', "type", "/n"),
        ({"additionalProperties": INTEGER}, '{"a/b~": ‸"', "type", "/a~1b~0"),
        (array({"maxLength": 3}), '["abc‸d', "maxLength", "/0"),
        (array({"pattern": r"^[A-Z]{2}-\d+$"}), '["QX-4‸x', "pattern", "/0"),
        (array(INTEGER, maxItems=2), "[1, 2, ‸3", "maxItems", ""),
        (array(INTEGER, minItems=2), "[1‸]", "minItems", ""),
        (array({}, uniqueItems=True), '[{"a": 1}, {"a": 1.0‸}', "uniqueItems", ""),
        ({"prefixItems": [INTEGER, STRING]}, "[1, ‸2", "type", "/1"),
        ({"prefixItems": [INTEGER], "items": False}, "[1, ‸2", "items", "/1"),
        (PETS, '{"kind": "‸b', "enum", "/kind"),
        (PETS, '{"kind": "cat", "‸t', "additionalProperties", ""),
        (PETS, '{"lives": 9, "kind": "‸d', "enum", "/kind"),
        ({"anyOf": [array(INTEGER), array(STRING)]}, '[1, ‸"', "type", "/1"),
        ({"allOf": [array({"maxLength": 5}), array({"maxLength": 2})]}, '["ab‸c', "maxLength", "/0"),
        (TREE, '{"id": 1, "kids": [{"id": 2, "kids": [{"id": ‸"', "type", "/kids/0/kids/0/id"),
        (array({"not": {"required": ["a"]}}), '[{"a": 1‸}', "not", "/0"),
        (array({"contains": INTEGER}), '[["a"‸]', "contains", "/0"),
        (array({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}), '[{"a": 1, "b": 2‸}', "oneOf", "/0"),
    ],
)
def test_it_raises_on_the_very_character(schema, text, keyword, pointer, repair):
    assert stops(schema, text, repair=repair) == (InvalidOutput, keyword, pointer, 0)


@pytest.mark.parametrize(
    ("schema", "text", "keyword"),
    [
        ({"maximum": 10}, "‸11,", "maximum"),
        ({"exclusiveMinimum": 0}, "‸0.0,", "exclusiveMinimum"),
        ({"multipleOf": 0.01}, "‸1.005,", "multipleOf"),
        (INTEGER, "‸1.5,", "type"),
        ({"minLength": 3}, '"ab‸",', "minLength"),
        ({"pattern": "x"}, '"ab‸",', "pattern"),
        ({"format": "date"}, '"soon‸",', "format"),
    ],
)
def test_what_more_text_could_mend_is_judged_when_the_value_closes(schema, text, keyword):
    assert stops(array(schema), "[" + text)[:3] == (InvalidOutput, keyword, "/0")


def test_an_escape_is_judged_as_the_character_that_it_stands_for():
    assert value(ARMOR, r'{"\u0061rmor": "pl\u0061te"}') == {"armor": "plate"}
    assert stops(ARMOR, r'{"armor": "pl‸\u0062') == (InvalidOutput, "enum", "/armor", 5)


def test_a_union_too_wide_to_follow_is_judged_when_its_value_closes():
    wide = array({"anyOf": [obj(**{f"k{n}": INTEGER}) for n in range(300)]})
    assert value(wide, '[{"k299": 1}]') == [{"k299": 1}]
    assert stops(wide, '[{"k299": "x"‸}')[::3] == (InvalidOutput, 0)


@pytest.mark.parametrize("case", SCHEMAS, ids=lambda case: case.get("name") or case["note"])
def test_awkward_schemas(case):
    for instance in case["valid"]:
        assert value(case["schema"], json.dumps(instance)) == instance
    for instance in case["invalid"]:
        assert error(case["schema"], json.dumps(instance), repair=False)


def test_the_message_says_what_would_do():
    assert '"plate"' in error(ARMOR, '{"armor": "l').message
    assert '"count"' in error(COUNT, '{"x').message


def test_an_error_keeps_the_finished_part_and_the_guard_stays_failed():
    guard = Guard(array(COUNT))
    with pytest.raises(InvalidOutput) as first:
        guard.feed('[{"count": 1}, {"count": "')
    assert first.value.partial == [{"count": 1}, {}]
    assert [event.pointer for event in guard.drain()] == ["/0/count", "/0"]
    for again in (lambda: guard.feed("x"), guard.finish):
        with pytest.raises(InvalidOutput) as later:
            again()
        assert later.value is first.value


def test_a_cut_off_reply_says_where_it_ends():
    found = error(obj(a=array(STRING)), '{"a": ["x", "y')
    assert (type(found), found.pointer, found.offset, found.partial) == (Truncated, "/a/1", 14, {"a": ["x", "y"]})


def test_a_finished_guard_takes_no_more():
    guard = Guard(COUNT)
    guard.feed('{"count": 1}')
    assert guard.finish() is guard.finish()
    with pytest.raises(ConfigError):
        guard.feed(" ")


def test_only_text_is_fed():
    with pytest.raises(ConfigError, match="NoneType"):
        Guard(COUNT).feed(None)


@pytest.mark.parametrize("output", ["{}", [int], {"type": "text"}, {"$ref": "#/none"}, {"pattern": "("}, object()])
def test_an_unusable_output_is_refused_before_any_text(output):
    with pytest.raises(SchemaError):
        Guard(output)


def test_a_schema_that_is_changed_between_guards_is_read_anew():
    schema = {"type": "integer"}
    earlier = Guard(schema)
    schema["type"] = "string"
    assert value(schema, '"a"') == "a"
    earlier.feed("1")
    assert earlier.finish() == 1
