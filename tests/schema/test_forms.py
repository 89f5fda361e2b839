"""The forms themselves: what is sent, what is reported, and how replies are read."""

import json
from decimal import Decimal

import pytest

from jsonrail_schema import JsonrailError, estimate_cost, simplify
from jsonrail_schema._rewrite._events import ValueBuilder
from jsonrail_schema._rewrite._targets import TARGETS
from jsonrail_schema._values._values import equality_key, feed_key
from tests.schema.test_round_trips import assert_exact, record
from tests.support.cases import CHARACTER, SPARQL, TWELVE_LISTS
from tests.support.rules import CHECKERS, subschemas

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
NULLABLE = {"type": ["integer", "null"]}
MAP = {"type": "object", "additionalProperties": INTEGER}
PAIR = {"type": "array", "prefixItems": [INTEGER, TEXT], "items": INTEGER}


def one(schema):
    return record({"x": schema}, ["x"])


def reported(plan, kind):
    return {(change.pointer, change.keyword) for change in plan.changes if change.kind == kind}


@pytest.mark.parametrize(
    ("schema", "value", "wire"),
    [
        (record({"x": INTEGER}), {}, {"x": None}),
        (record({"x": NULLABLE}), {"x": None}, {"x": None}),
        (record({"x": NULLABLE}), {}, {"x": {"omitted": None}}),
        ({"items": INTEGER}, [1], {"value": [1]}),
        (one(MAP), {"x": {"k": 1}}, {"x": [{"key": "k", "value": 1}]}),
        (one(PAIR), {"x": [1, "a", 2]}, {"x": {"0": 1, "1": "a", "rest": [2]}}),
        (one({}), {"x": "[1]"}, {"x": "[1]"}),
        (one({}), {"x": [1]}, {"x": {"json": "[1]"}}),
        (one({"enum": ['5"', "6'"]}), {"x": '5"'}, {"x": "5'"}),
        (one({"anyOf": [{"items": TEXT}, MAP]}), {"x": {}}, {"x": {"option_2": []}}),
        (one(TEXT) | MAP, {"x": "a", "y": 1}, {"x": "a", "other_keys": [{"key": "y", "value": 1}]}),
    ],
)
def test_wire_forms(schema, value, wire):
    assert assert_exact(schema, [value], "openai").encode(value) == wire


@pytest.mark.parametrize("target", TARGETS)
def test_a_plain_schema_keeps_its_shape(target):
    sink = ValueBuilder()
    plan = simplify(CHARACTER, target)
    assert plan.decoder(sink) is sink
    assert list(plan.schema["properties"]) == list(CHARACTER["properties"])
    assert not reported(plan, "client")
    assert reported(plan, "narrowed") == {("", "additionalProperties")}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (record({"x": INTEGER, "y": NULLABLE}), {}),
        ({"items": INTEGER}, [1]),
        ({"enum": ["a"]}, "a"),
        (MAP, {"valued": 1, "b": 2}),
        ({"anyOf": [record({"value": INTEGER}), one(TEXT)]}, {"value": 1}),
        (one(MAP), {"x": {"key": 1}}),
        (one(PAIR), {"x": [1, "a"]}),
        (one({}), {"x": {"a": [1]}}),
        (one(TEXT) | MAP, {"x": "a", "y": 1}),
    ],
)
def test_an_answer_in_the_callers_shape_passes_through(schema, value):
    assert simplify(schema, "generic").decode(value) == value


@pytest.mark.parametrize(
    ("schema", "wire"),
    [
        (MAP, {"value": [1]}),
        (MAP, {"value": [{"key": "a"}]}),
        (MAP, {"value": [{"key": 1, "value": 1}]}),
        (MAP, {"value": [{"key": "a", "value": 1}, {"key": "a", "value": 2}]}),
        (MAP, {"value": [], "more": 1}),
        (PAIR, {"value": {"0": None, "1": "a", "rest": []}}),
        (PAIR, {"value": {"0": 1, "1": None, "rest": [2]}}),
        (PAIR, {"value": {"first": 1}}),
        (one({}), {"x": {"json": '{"cut": '}}),
        (one({}), {"x": {"json": "[NaN]"}}),
        (one({}), {"x": {"json": "[" * 100_000}}),
        (one(TEXT) | MAP, {"x": "a", "other_keys": 1}),
    ],
)
def test_what_has_no_one_meaning_is_an_error(schema, wire):
    with pytest.raises(JsonrailError, match="form that was asked for"):
        simplify(schema, "generic").decode(wire)


def test_a_value_may_come_before_its_key():
    assert simplify(MAP).decode({"value": [{"value": {"a": [1]}, "key": "k"}]}) == {"k": {"a": [1]}}


def test_json_text_loses_no_digits():
    plan = simplify(one({}), "tgi")
    value = {"x": [10**40 + 1, Decimal("0.12345678901234567890123"), 0.1]}
    assert plan.decode(plan.encode(value)) == value


def test_decoding_has_no_depth_limit():
    plan = simplify(record({"next": {"$ref": "#"}}), "openai")
    wire, value = {"next": None}, {}
    for _ in range(5000):
        wire, value = {"next": wire}, {"next": value}
    assert equality_key(plan.decode(wire)) == equality_key(value)


class Log:
    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        return lambda *arguments: self.calls.append((name, *arguments))


def test_the_decoder_holds_back_only_what_it_must():
    log = Log()
    decoder = simplify(record({"note": TEXT}), "openai").decoder(log)
    decoder.begin_object()
    decoder.begin_key()
    decoder.text("no")
    decoder.text("te")
    decoder.end_key()
    assert log.calls == [("begin_object",)]
    decoder.begin_string()
    decoder.text("Hel")
    assert log.calls[-4:] == [("text", "note"), ("end_key",), ("begin_string",), ("text", "Hel")]
    decoder.end_string()
    decoder.begin_key()
    decoder.text("nx")
    assert log.calls[-2:] == [("begin_key",), ("text", "nx")]


@pytest.mark.parametrize(
    ("inner", "keyword", "words"),
    [
        ({"type": "integer", "multipleOf": 5}, "multipleOf", "multiple of 5"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems", "not repeat"),
        ({"contains": {"const": 7}, "minContains": 2}, "contains", "at least 2"),
        ({"type": "string", "format": "path"}, "format", "format path"),
        ({"type": "string", "maxLength": 5}, "maxLength", "at most 5 characters"),
        ({"type": "string", "pattern": "^(?!x)"}, "pattern", "^(?!x)"),
        ({"patternProperties": {"^x-": TEXT}}, "patternProperties", "^x-"),
        ({"propertyNames": {"maxLength": 3}}, "propertyNames", '"maxLength": 3'),
        ({"type": "string", "not": {"const": "no"}}, "not", '"no"'),
        ({"type": "integer", "if": {"minimum": 5}, "then": {"multipleOf": 2}}, "if", '"multipleOf": 2'),
        ({"type": "object", "dependentRequired": {"a": ["b"]}}, "dependentRequired", '"b"'),
        ({"oneOf": [{"maximum": 10}, {"minimum": 5}]}, "oneOf", "only one"),
    ],
)
def test_what_xgrammar_lacks_is_reported_and_put_in_words(inner, keyword, words):
    plan = simplify(one(inner), "sglang")
    sent = plan.schema["properties"]["x"]
    assert ("/properties/x", keyword) in reported(plan, "client")
    assert keyword not in sent
    assert words in sent["description"]


@pytest.mark.parametrize(
    ("schema", "kind", "keyword"),
    [
        ({"unevaluatedProperties": False}, "client", "unevaluatedProperties"),
        ({"propertyNames": {"const": "a"}, "unevaluatedProperties": False}, "client", "unevaluatedProperties"),
        ({"properties": {"a": False, "b": TEXT}, "additionalProperties": TEXT}, "client", "properties"),
        ({"oneOf": [TEXT, {}, True]}, "client", "oneOf"),
        ({"type": "number", "not": INTEGER}, "client", "not"),
        (record({"a": {"minimum": 2, "maximum": 1}}), "narrowed", "type"),
    ],
)
def test_no_difference_goes_unreported(schema, kind, keyword):
    assert keyword in {change.keyword for change in simplify(schema, "openai").changes if change.kind == kind}


def test_a_union_with_more_branches_than_the_server_has_properties():
    schema = {"anyOf": [record({f"k{number}": TEXT}) for number in range(150)]}
    assert_exact(schema, [{"k0": "a"}, {"k149": "b"}], "azure")


def test_a_wide_union_of_constants_needs_no_tags():
    schema = one({"oneOf": [{"const": text} for text in ('5"', *map(str, range(600)))]})
    assert assert_exact(schema, [{"x": '5"'}], "openai").encode({"x": "599"}) == {"x": "599"}


def test_values_that_all_get_the_same_stand_in_stay_distinct():
    values = [chr(first) + chr(second) for first in range(1, 8) for second in range(1, 8)]
    assert_exact({"enum": values}, values, "openai")


def test_tgi_spends_its_states_on_new_keys_before_repeated_ones():
    address = record(dict.fromkeys(("street", "city", "country", "postcode"), TEXT))
    schema = record({f"stop_{number}": address for number in range(20)} | {"last": record({"rare": TEXT})})
    assert "rare" in simplify(schema, "tgi").schema["properties"]["last"]["anyOf"][0]["properties"]


def test_tgi_gets_more_states_for_more_keys_but_only_up_to_a_point():
    sent = [simplify(many(count, TEXT, required=True), "tgi").schema["properties"] for count in (60, 200, 400)]
    assert len(sent[0]) == 60
    assert len(sent[1]) == len(sent[2]) < 90


@pytest.mark.parametrize("target", ["vllm", "llamacpp", "tgi"])
def test_a_pattern_that_repeats_a_class_is_sent(target):
    assert "pattern" in simplify(one({"pattern": "^[0-9]{4}-[0-9]{2}$"}), target).schema["properties"]["x"]


def test_anthropics_unions_are_counted_at_the_depth_limit_too():
    schema, value = many(50, TEXT, required=False), {"key_49": "a"}
    for _ in range(19):
        schema, value = one(schema), {"x": value}
    assert_exact(schema, [value], "anthropic")


def test_structure_only_sends_no_value_constraint():
    schema = one({"type": "string", "pattern": "^a+$", "maxLength": 3})
    assert simplify(schema, "local").schema["properties"]["x"].keys() == {"type", "pattern", "maxLength"}
    assert simplify(schema, "local", structure_only=True).schema["properties"]["x"].keys() == {"type", "description"}


@pytest.mark.parametrize("target", TARGETS)
def test_order_and_descriptions_are_kept(target):
    stop = record({"name": TEXT | {"description": "As on the sign"}}) | {"description": "A stop"}
    uses = {key: {"$ref": "#/$defs/Stop", "description": f"Where we {key}"} for key in ("start", "end")}
    sent = simplify(record({"why": TEXT} | uses, ["end"]) | {"$defs": {"Stop": stop}}, target).schema
    assert list(sent["properties"]) == ["why", "start", "end"]
    assert "Where we start" in sent["properties"]["start"]["description"]
    assert all(text in json.dumps(sent) for text in ("Where we end", "A stop", "As on the sign"))
    if TARGETS[target].reorders:
        assert sent["required"] == ["why", "start", "end"]


def test_keys_that_only_a_branch_declares_are_kept():
    conditional = {"if": {"properties": {"kind": {"const": "a"}}}, "then": {"properties": {"size": INTEGER}}}
    mixed = {"anyOf": [{"properties": {"left": TEXT}}, {"properties": {"right": TEXT}}]}
    schema = {"properties": {"kind": TEXT}, "allOf": [conditional, mixed]}
    assert_exact(schema, [{"kind": "a", "size": 1, "left": "l", "right": "r"}], "openai")


@pytest.mark.parametrize("target", TARGETS)
def test_keys_that_a_pattern_declares_are_never_given_up(target):
    schema = {"properties": {"a" * 50: TEXT}, "patternProperties": {"^x-": {}}}
    assert_exact(schema, [{"x-note": [1]}], target, structure_only=True)


def many(count, inner, *, required):
    keys = [f"key_{number}" for number in range(count)]
    return record(dict.fromkeys(keys, inner), keys if required else ())


@pytest.mark.parametrize("target", ["openai", "azure", "anthropic", "gemini", "tgi", "vllm"])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (many(60, NULLABLE, required=False), {"key_1": None, "key_30": 1, "key_58": None, "key_59": 2}),
        (many(30, {"type": ["string", "integer", "null"]}, required=False), {"key_28": "1", "key_29": None}),
        (many(5200, INTEGER, required=False), {"key_0": 1, "key_5199": 2}),
        (many(6, {"enum": [f"value {n}" for n in range(400)]}, required=False), {"key_5": "value 399"}),
        (one({"enum": [f"{n:080}" for n in range(300)]}), {"x": "0" * 80}),
    ],
)
def test_budgets_are_respected_and_lose_nothing(schema, value, target):
    assert_exact(schema, [value], target)


def test_a_definition_that_is_used_at_two_depths_is_cut_only_where_it_is_too_deep():
    shared = {"$ref": "#/$defs/Shared"}
    deep, value = shared, {"x": {"x": 1}}
    for _ in range(8):
        deep, value = one(deep), {"x": value}
    schema = record({"near": shared, "far": deep}, ["near", "far"]) | {"$defs": {"Shared": one(one(INTEGER))}}
    near = {"x": {"x": 1}}
    assert assert_exact(schema, [{"near": near, "far": value}], "openai").encode({"near": near})["near"] == near


@pytest.mark.parametrize("schema", [TWELVE_LISTS, SPARQL])
def test_tgi_never_gets_optional_keys(schema):
    sent = simplify(schema, "tgi").schema
    assert list(sent["properties"]) == list(schema["properties"])
    assert all(each["required"] == list(each["properties"]) for each in subschemas(sent) if "properties" in each)
    assert estimate_cost(sent).safe
    assert not estimate_cost(schema).safe


@pytest.mark.parametrize("target", ["llamacpp", "ollama"])
def test_llamacpp_gets_nothing_that_disarms_it(target):
    def sent(inner):
        return simplify(one(inner), target).schema["properties"]["x"]

    assert sent({"pattern": r"^\d{2}$"})["pattern"] == "^[0-9]{2}$"
    assert "pattern" not in sent({"pattern": "^(?=a)a$"})
    assert "maxLength" not in sent({"maxLength": 5000})
    assert "maxItems" not in sent({"items": {"maxLength": 100}, "maxItems": 100})
    assert sent({"items": {"maxLength": 100}, "maxItems": 5})["maxItems"] == 5
    assert '"#"' not in json.dumps(simplify({"items": {"$ref": "#"}}, target).schema)


@pytest.mark.parametrize(
    ("target", "schema", "rule"),
    [
        ("openai", record({"x": TEXT}), "not required"),
        ("openai", one({}), "no type"),
        ("openai", one(MAP), "not closed"),
        ("openai", TEXT, "root"),
        ("azure", one(one(one(one(one(one(TEXT)))))), "levels"),
        ("azure", many(101, TEXT, required=True), "properties"),
        ("anthropic", record({"x": {"$ref": "#"}}), "recursive"),
        ("anthropic", many(25, TEXT, required=False), "optional"),
        ("anthropic", many(17, NULLABLE, required=True), "unions"),
        ("gemini", {"const": 1}, "const"),
        ("bedrock", {"type": "string", "pattern": "a"}, "pattern"),
        ("bedrock", {"type": "integer", "minimum": 1}, "minimum"),
    ],
)
def test_the_rule_checkers_can_fail(target, schema, rule):
    assert rule in " ".join(CHECKERS[target](schema))


def test_a_key_cannot_be_both_given_and_left_out():
    decoder = simplify(record({"x": INTEGER}), "openai").decoder(ValueBuilder())
    decoder.begin_object()
    feed_key("x", decoder)
    decoder.scalar(1)
    feed_key("x", decoder)
    with pytest.raises(JsonrailError, match="two values"):
        decoder.scalar(None)


def json_depth(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if members is None else 1 + max(map(json_depth, members), default=0)


def test_vllm_gets_at_most_64_levels_of_json():
    schema, value = TEXT, "x"
    for _ in range(45):
        schema, value = {"anyOf": [one(schema), INTEGER]}, {"x": value}
    plan = assert_exact(schema, [value], "vllm")
    assert json_depth(plan.schema) <= 64
    assert plan.encode(value) == value


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("schema", [True, {}, {"description": "Anything"}, {"additionalProperties": True}])
def test_schemas_that_allow_anything(schema, target):
    assert_exact(schema, [None, "1", [1], {"value": {"json": "1"}}], target)
