"""Key patterns on vLLM and SGLang, and line breaks on TGI."""

import json

import pytest
import xgrammar
from xgrammar.testing import _is_grammar_accept_string

from jsonrail_schema import simplify, to_gbnf
from jsonrail_schema._for_sdk import sketch

INTEGER = {"type": "integer"}
PATTERN = "^[a-z]{2}$"
BY_PATTERN = {"type": "object", "patternProperties": {PATTERN: INTEGER}, "additionalProperties": False}
BY_NAMES = {"type": "object", "propertyNames": {"pattern": PATTERN}, "additionalProperties": INTEGER}


def accepts(schema, value):
    return _is_grammar_accept_string(xgrammar.Grammar.from_json_schema(json.dumps(schema)), json.dumps(value))


def left_to_the_client(plan):
    return [change.keyword for change in plan.changes if change.kind == "client"]


@pytest.mark.parametrize("target", ["vllm", "sglang"])
@pytest.mark.parametrize("schema", [BY_PATTERN, BY_NAMES])
def test_the_server_enforces_the_pattern_of_a_maps_keys(schema, target):
    plan = simplify(schema, target)
    assert accepts(plan.schema, {"ab": 1, "cd": 2})
    assert not accepts(plan.schema, {"long": 1})
    assert not accepts(plan.schema, {"ab": "x"})
    assert "properties" not in plan.schema
    assert left_to_the_client(plan) == []
    assert "[a-z]{2}" in sketch(plan.schema)
    assert _is_grammar_accept_string(xgrammar.Grammar.from_ebnf(to_gbnf(plan.schema)), '{"ab": 1}')


def test_values_that_are_reshaped_come_back_under_their_keys():
    values = {"type": "object", "properties": {"pair": {"enum": [[1], [2]]}}, "required": ["pair"]}
    plan = simplify(BY_NAMES | {"additionalProperties": values}, "vllm")
    written = plan.encode({"ab": {"pair": [2]}})
    assert accepts(plan.schema, written)
    assert plan.decode(written) == {"ab": {"pair": [2]}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (BY_PATTERN | {"properties": {"name": INTEGER}}, {"name": 1, "ab": 2}),
        (BY_PATTERN | {"patternProperties": {PATTERN: INTEGER, "^[0-9]$": INTEGER}}, {"ab": 1, "7": 2}),
        (BY_PATTERN | {"additionalProperties": True}, {"long": "x"}),
        (BY_NAMES | {"propertyNames": {"pattern": "^a"}}, {'a"b': 1}),
        (BY_NAMES | {"propertyNames": {"pattern": "^[a-z]+$", "maxLength": 3}}, {"abc": 1}),
        (BY_NAMES | {"propertyNames": {"pattern": PATTERN, "not": {"const": "no"}}}, {"ab": 1}),
    ],
    ids=["declared keys", "two patterns", "open", "escapes", "a length too", "an exception"],
)
def test_rules_for_keys_that_the_server_cannot_take_are_left_to_the_client(schema, value):
    plan = simplify(schema, "vllm")
    assert accepts(plan.schema, value)
    assert left_to_the_client(plan)


def test_a_second_try_has_no_pattern_for_keys():
    assert accepts(simplify(BY_PATTERN, "vllm", structure_only=True).schema, {"long": 1})


def test_the_plan_says_which_strings_tgi_cannot_give_a_line_break():
    properties = {
        "address": {"type": "string"},
        "code": {"type": "string", "pattern": PATTERN},
        "day": {"type": "string", "format": "date"},
        "kind": {"enum": ["home", "work"]},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    narrowed = {
        target: [change.pointer for change in simplify(schema, target).changes if change.kind == "narrowed"]
        for target in ("tgi", "vllm")
    }
    assert narrowed == {"tgi": ["/properties/address"], "vllm": []}
