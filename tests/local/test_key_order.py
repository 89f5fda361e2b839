"""An optional key that the model has skipped can still come later, and the mask lets nothing else through."""

import json
import random
from itertools import permutations

import jsonschema
import pytest

from jsonrail.backends import JsonSchema
from jsonrail.backends._local.decoding._compile import GrammarCompiler
from jsonrail_schema import simplify
from tests.local.driving import ask_now

INTEGER = {"type": "integer"}
PAIR = {"type": "object", "properties": {"x": INTEGER, "y": INTEGER}, "additionalProperties": False}
LAYOUTS = {"spaced": {}, "minified": {"separators": (",", ":")}, "bounded": {"indent": 1}, "unbounded": {"indent": 30}}


def accepter(bench, schema, whitespace="spaced"):
    """A function that says whether the grammar of a schema takes a text as a whole reply."""
    compiled = GrammarCompiler(bench.vocabulary, whitespace).compile(JsonSchema(simplify(schema, "local").schema))

    def accepts(text):
        matcher = compiled.matcher.deep_copy()
        return matcher.consume_tokens(bench.vocabulary.encode(text.encode())) and matcher.is_accepting()

    return accepts


def test_a_model_that_starts_with_a_later_key_keeps_the_earlier_ones(bench):
    schema = {"type": "array", "items": PAIR}
    bench.wants(text := '[{"y": 1, "x": 2}, {"x": 3, "y": 4}, {"y": 5}, {}]')
    assert ask_now(bench.local, "Go", JsonSchema(schema)).text == text


def test_a_key_comes_once_and_never_before_a_required_key_that_precedes_it(bench):
    properties = dict.fromkeys("aBcDe", INTEGER)
    accepts = accepter(bench, {"type": "object", "properties": properties, "required": ["B", "D"]})
    orders = ["".join(order) for count in range(6) for order in permutations("aBcDe", count)]
    for keys in [*orders, "aBDa", "BDB", "BccD"]:
        is_whole = {"B", "D"} <= set(keys) and len(set(keys)) == len(keys)
        pairs = [pair for pair in ("Bc", "BD", "De") if set(pair) <= set(keys)]
        is_in_order = all(keys.index(first) < keys.index(second) for first, second in pairs)
        assert accepts("{" + ", ".join(f'"{key}": 1' for key in keys) + "}") == (is_whole and is_in_order), keys


def test_a_model_that_wants_more_keys_than_there_are_is_stopped(bench):
    bench.wants('{"y": 1, "x": 2, "z": 3}')
    assert ask_now(bench.local, "Go", JsonSchema(PAIR)).text == '{"y": 1, "x": 2}'


def test_a_very_wide_object_takes_its_keys_in_any_order(bench):
    keys = [f'é "{number}"' for number in range(100)]
    accepts = accepter(bench, {"type": "object", "properties": dict.fromkeys(keys, INTEGER)})
    assert accepts(json.dumps(dict.fromkeys(random.Random(0).sample(keys, 100), 1), ensure_ascii=False))


SHAPES = [
    {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3},
    {"type": "array", "items": INTEGER, "maxItems": 1},
    {"type": "array", "prefixItems": [INTEGER, INTEGER], "items": False, "minItems": 1},
    {"type": "array", "prefixItems": [INTEGER], "items": {"type": "string"}, "minItems": 2},
    {"type": "object", "properties": {"x": INTEGER}, "additionalProperties": {"type": "string"}},
    {"anyOf": [PAIR, {"type": "object", "additionalProperties": True}, {"type": "null"}]},
    {"anyOf": [{"$ref": "#"}, {**INTEGER, "maximum": 5}]},
    {"enum": [[], "s"]},
    {},
]
VALUES = [None, 1, 12, "s", [], [1], [1, 2], [1, 2, 3], [1, 2, 3, 4], [1, "s"], [1, "s", "s"], {}, {"x": "s"}]
VALUES += [{"y": "s", "x": 1}, {"y": 1, "x": 1}, {"b": {"b": 1, "a": 1}, "a": 1}, {"b": {"b": 9}}]


@pytest.mark.parametrize("whitespace", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES, ids=json.dumps)
def test_the_rest_of_the_schema_holds_as_before(bench, shape, whitespace):
    schema = {"type": "object", "properties": {"a": INTEGER, "b": shape}, "additionalProperties": False}
    accepts, validator = accepter(bench, schema, whitespace), jsonschema.Draft202012Validator(schema)
    for value in VALUES:
        document = {"b": value, "a": 1}
        assert accepts(json.dumps(document, **LAYOUTS[whitespace])) == validator.is_valid(document), value
