"""Schemas as regexes and grammars."""

import itertools
import json
import random
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jsonrail_schema import SchemaError, estimate_cost, to_gbnf, to_regex
from jsonrail_schema._grammars._conversions import gbnf_to_lark
from jsonrail_schema._grammars._tags import tags_to_gbnf
from jsonrail_schema._reading._validate import Validator
from tests.grammars import compilers
from tests.grammars.samples import disagreements, optional_lists, texts
from tests.support import needs
from tests.support.cases import SCHEMAS, TWELVE_LISTS


def llguidance_through_lark(grammar):
    return compilers.llguidance_lark(gbnf_to_lark(grammar))


FORMS = [
    (to_regex, compilers.python_regex),
    (to_regex, compilers.outlines_regex),
    (to_gbnf, compilers.llamacpp_gbnf),
    (to_gbnf, compilers.xgrammar_gbnf),
    (to_gbnf, compilers.llguidance_gbnf),
    (to_gbnf, llguidance_through_lark),
]
#: Cases with a constraint that only the client can check.
LOOSE = ("Overlapping oneOf", "A Decimal-style union", "Nested maxLength", "Keywords that grammars tend to ignore")


def matcher(schema, **options):
    return compilers.python_regex(to_regex(schema, **options))


def declared_order(value, schema):
    if not isinstance(value, dict):
        return value
    return {key: value[key] for key in (*schema.get("properties", ()), *value) if key in value}


@pytest.mark.parametrize(("convert", "compiler"), FORMS)
@pytest.mark.parametrize("case", SCHEMAS, ids=lambda case: case["note"][:40])
def test_cases(convert, compiler, case):
    accepts = compiler(convert(case["schema"]))
    for value, escaped in itertools.product(case["valid"], (False, True)):
        assert accepts(json.dumps(declared_order(value, case["schema"]), ensure_ascii=escaped))
    if not case["note"].startswith(LOOSE):
        for value, escaped in itertools.product(case["invalid"], (False, True)):
            assert not accepts(json.dumps(declared_order(value, case["schema"]), ensure_ascii=escaped))


@pytest.mark.parametrize(("convert", "compiler"), [*FORMS, (to_regex, compilers.interegular_regex)])
@pytest.mark.parametrize("required", ["", "a", "c", "bd", "abcd"])
def test_any_subset_of_the_optional_keys(convert, compiler, required):
    accepts = compiler(convert({"properties": {key: {"const": 1} for key in "abcd"}, "required": list(required)}))
    for size in range(5):
        for keys in itertools.combinations("abcd", size):
            assert accepts(json.dumps(dict.fromkeys(keys, 1))) == (set(required) <= set(keys))
    assert not any(map(accepts, ['{, "a": 1}', '{"a": 1, }', '{"a": 1"b": 1}', '{"a": 1, "a": 1}']))


def mixed(count):
    return {"properties": {f"key{n:04}": {"type": ["boolean", "string"][n % 2]} for n in range(count)}}


def test_the_regex_is_linear_in_the_optional_keys():
    assert len(to_regex(TWELVE_LISTS)) <= 3500
    for schema, count in [(optional_lists, 12), (optional_lists, 20), (optional_lists, 100), (mixed, 12), (mixed, 20)]:
        assert len(to_regex(schema(10 * count))) <= 11 * len(to_regex(schema(count)))


@pytest.mark.parametrize(
    ("compiler", "values"),
    [(compilers.outlines_regex, [1] * 150), (compilers.python_regex, [1] * 900), (compilers.python_regex, range(500))],
)
def test_very_many_optional_keys_do_not_nest_too_deeply(compiler, values):
    members = [(f"k{n}", value) for n, value in enumerate(values)]
    accepts = compiler(to_regex({"properties": {key: {"const": value} for key, value in members}}))
    generator = random.Random(0)
    for size in (1, 2, 3, 40) * 20:
        chosen = [members[index] for index in sorted(generator.sample(range(len(members)), size))]
        assert accepts(json.dumps(dict(chosen)))
        assert size == 1 or not accepts(json.dumps(dict(reversed(chosen))))


@pytest.mark.parametrize(("convert", "compiler"), [*FORMS, (to_regex, compilers.interegular_regex)])
@pytest.mark.parametrize("schema", [{}, {"maxLength": 12}, {"pattern": "^[^x]*$"}])
def test_strings_take_every_escape_and_nothing_that_breaks_json(convert, compiler, schema):
    accepts = compiler(convert({"type": "string", **schema}))
    assert accepts(r'"\"\\\/\b\f\n\r\t\u00e9\uD83E\uDD8A' + 'é\x7f"')
    assert not any(map(accepts, ['"a"b"', '"\n"', '"\x1f"', r'"\x41"', r'"\u00g0"', r'"\"']))


@pytest.mark.parametrize(
    ("whitespace", "allowed"), [("minified", [0]), ("space", [1]), ("bounded", [0, 1, 2, 3])], ids=str
)
@pytest.mark.parametrize(("convert", "compiler"), FORMS)
def test_whitespace_is_a_policy_and_never_unbounded(convert, compiler, whitespace, allowed):
    schema = {"properties": {"a": {"items": {"type": "integer"}}, "b": {"const": {"c": []}}}}
    value = {"a": [1, 2], "b": {"c": []}}
    styles = [{"separators": (",", ":")}, {}, {"indent": 2}, {"indent": "\t"}, {"indent": 50}]
    accepts = compiler(convert(schema, whitespace=whitespace))
    assert [index for index, style in enumerate(styles) if accepts(json.dumps(value, **style))] == allowed


def test_digit_runs_are_bounded():
    accepts = matcher({"type": "number"})
    assert all(map(accepts, ["0", "-0.5", "1e-07", "1.5E+300", str(2**64), "0.00012345678901234567"]))
    assert not any(map(accepts, ["1" * 21, "0." + "3" * 21, "1e1000", "01", "1.", ".5", "-"]))
    for bound in ({"minimum": 0}, {"exclusiveMinimum": 0}, {"maximum": 1e308}, {"minimum": 1e308}):
        assert not any(map(matcher({"type": "number", **bound}), ["1" * 50, "0." + "3" * 50, "0." + "0" * 50]))


BOUNDS = st.decimals(-1200, 1200, places=2) | st.integers(-1200, 1200).map(Decimal) | st.just(Decimal(0))


@settings(max_examples=150)
@given(
    st.sampled_from(["integer", "number"]),
    st.dictionaries(st.sampled_from(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]), BOUNDS),
    st.lists(BOUNDS, max_size=10),
)
def test_numeric_bounds_are_exact(kind, bounds, others):
    schema = {"type": kind, **{keyword: float(bound) for keyword, bound in bounds.items()}}
    steps = [sign * Decimal(step) for step in ("0", "1", "0.01", "0.001", "0.10", "10") for sign in (1, -1)]
    numbers = {number + step for number in (*bounds.values(), *others, Decimal(0)) for step in steps}
    texts = [str(int(number)) if kind == "integer" else f"{number + 0:f}" for number in numbers]
    texts = [text for text in texts if not re.fullmatch(r"-[0.]+", text)]
    validator = Validator(schema)
    try:
        accepts = matcher(schema)
    except SchemaError:
        accepts = set().__contains__
    assert disagreements(accepts, lambda text: validator.first_error(Decimal(text)) is None, texts) == []


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, [1e-07, 0.5, 1.0], [0.0, 1.01, 1e20]),
        ({"type": "number", "minimum": 0}, [0, 1e-07, 1e300], [-1e-07]),
        ({"type": "number", "minimum": 1e-30, "maximum": 2e-30}, [1.5e-30], ["1"]),
        ({"format": "date"}, ["2024-02-29", "2024-12-31"], ["2024-02-30", "2024-04-31", "2024-13-01"]),
        ({"format": "date-time"}, ["2024-02-29T23:59:59.123+05:30"], ["2024-02-29T24:00:00Z", "2024-02-29"]),
        ({"format": "time"}, ["08:30:00Z"], ["08:30"]),
        ({"format": "duration"}, ["P1Y2M3DT4H5M6S", "PT1.5S", "P2W"], ["P", "PT", "1D"]),
        ({"format": "uuid"}, ["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
        ({"format": "email"}, ["a.b+c@d-e.example"], ["a", "a@", "a b@c"]),
        ({"format": "hostname"}, ["a-b.example"], ["-a", "a..b"]),
        ({"format": "ipv4"}, ["192.0.2.255"], ["192.0.2.256", "192.0.2"]),
        ({"format": "ipv6"}, ["::1", "2001:db8::", "::ffff:192.0.2.1", "1:2:3:4:5:6:7:8"], ["12345::", "g::"]),
        ({"format": "uri"}, ["https://a.example/b?c=%20#d", "urn:a:b"], ["a b", "/path"]),
        ({"pattern": "^[a-z]+$", "minLength": 2, "maxLength": 3}, ["ab", "abc"], ["a", "abcd", "A1"]),
        ({"prefixItems": [{"const": 1}, {"const": 2}], "items": False}, [[], [1], [1, 2]], [[2], [1, 2, 2]]),
        (
            {"prefixItems": [{"const": 1}], "items": {"const": 2}, "minItems": 2, "maxItems": 3},
            [[1, 2], [1, 2, 2]],
            [[], [1], [1, 2, 2, 2]],
        ),
        ({"type": "array", "maxItems": 0}, [[]], [[1]]),
        ({"type": "object", "additionalProperties": False}, [{}], [{"a": 1}]),
        ({"properties": {"a": False, "b": {"const": 1}}}, [{}, {"b": 1}], [{"a": 1}]),
        (
            {"properties": {"id": {"const": 1}}, "additionalProperties": {"const": 2}},
            [{"id": 1, "i": 2, "idx": 2, "": 2, "\n": 2}, {"x": 2}],
            [{"id": 2}, {"x": 1}],
        ),
        ({"patternProperties": {"^x-": {"const": 1}}, "additionalProperties": False}, [{"x-a": 1}], [{"a": 1}]),
        ({"type": "object", "minProperties": 1, "maxProperties": 1}, [{"a": 1}], [{}, {"a": 1, "b": 2}]),
        ({"enum": [None, 1.5, [1, "é"], {"a": True}, "\ud800"]}, [None, 1.5, [1, "é"], {"a": True}, "\ud800"], [1]),
    ],
)
def test_keywords(schema, good, bad):
    assert disagreements(matcher(schema), list(map(json.dumps, good)).__contains__, map(json.dumps, good + bad)) == []


def test_recursion_is_unrolled_in_a_regex_and_unlimited_in_a_grammar():
    schema = {"type": "array", "items": {"$ref": "#"}}
    assert [size for size in range(1, 7) if matcher(schema, depth=3)("[" * size + "]" * size)] == [1, 2, 3, 4]
    assert compilers.llamacpp_gbnf(to_gbnf(schema))("[" * 200 + "]" * 200)


def chain(length, keys):
    levels = {
        f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in keys}, "required": list(keys)}
        for n in range(length)
    }
    return {"$ref": "#/$defs/d0", "$defs": levels | {f"d{length}": {"type": "null"}}}


def test_references_that_expand_exponentially():
    with pytest.raises(SchemaError, match="Use a grammar"):
        to_regex(chain(60, "ab"))
    assert len(to_gbnf(chain(60, "ab"))) < 5000
    assert not estimate_cost(chain(60, "ab")).safe


def test_a_long_chain_of_references_needs_no_deep_stack():
    text = '{"a": ' * 1500 + "null" + "}" * 1500
    assert matcher(chain(1500, "a"))(text)
    assert compilers.recogniser("gbnf")(to_gbnf(chain(1500, "a")))(text)


def test_a_regex_that_no_parser_could_read_is_refused():
    levels = {f"d{n}": {"prefixItems": [{"$ref": f"#/$defs/d{n + 1}"}], "items": False} for n in range(600)}
    with pytest.raises(SchemaError, match="nest"):
        to_regex({"$ref": "#/$defs/d0", "$defs": levels | {"d600": {"type": "null"}}})


@pytest.mark.parametrize("convert", [to_regex, to_gbnf])
@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"properties": {"a": {"$ref": "#"}}, "required": ["a"], "type": "object"},
        {"pattern": "^a{3}$", "maxLength": 2},
        {"$ref": "#/nowhere"},
        {"type": "text"},
    ],
)
def test_a_bad_schema_is_refused_with_a_pointer(convert, schema):
    with pytest.raises(SchemaError) as caught:
        convert(schema)
    assert caught.value.pointer is not None


TAGS = [("<f=a>", {"type": "integer"}, "</f>"), ("<f=b>", {"items": {"$ref": "#"}}, "</f>"), ("aab", {"const": 1}, "")]
ONE, TWO = "<f=a>1</f>", "<f=b>[[]]</f>"


@pytest.mark.parametrize("compiler", [*compilers.GBNF_COMPILERS, compilers.llguidance_gbnf, llguidance_through_lark])
@pytest.mark.parametrize(
    ("options", "good", "bad"),
    [
        (
            {},
            ["", "a < b <f é", ONE, f"x<{ONE} y {TWO}<", "aaab1"],
            ["<f=", "<<f=c>", "<f=a>[]</f>", "<f=a>1", "aaab", "aab2"],
        ),
        ({"at_least_one": True}, [ONE, f"{ONE} and {TWO}."], ["", "text", f"text{ONE}"]),
        ({"stop_after_first": True}, ["", "text", f"text{ONE}"], [f"{ONE}.", ONE + TWO]),
        ({"at_least_one": True, "stop_after_first": True}, [TWO], ["", f"{ONE}."]),
    ],
)
def test_tags(compiler, options, good, bad):
    assert disagreements(compiler(tags_to_gbnf(TAGS, ["<f=", "aab"], **options)), good.__contains__, good + bad) == []


@pytest.mark.parametrize("compiler", [*compilers.GBNF_COMPILERS, compilers.llguidance_gbnf])
def test_long_text_around_tags(compiler):
    accepts = compiler(tags_to_gbnf(TAGS, ["<f=", "aab"]))
    text = ("a banana < an apple, " * 20 + ONE) * 10
    assert accepts(text)
    assert not accepts(text + "<f=a>x</f>")


@pytest.mark.parametrize("triggers", [["ab"], ["a"], ["aab", "ba"], ["aba", "bb"]])
def test_a_trigger_is_found_wherever_it_stands(triggers):
    accepts = compilers.recogniser("gbnf")(tags_to_gbnf([(begin, {"const": 1}, "") for begin in triggers], triggers))

    def every_trigger_starts_a_tag(text):
        return not re.search("|".join(triggers), re.sub(f"({'|'.join(triggers)})(1?)", close_tag, text))

    def close_tag(found):
        return " " if found[2] else found[0]

    assert disagreements(accepts, every_trigger_starts_a_tag, texts("ab1", 6)) == []


@pytest.mark.model
def test_llguidance_can_mask_the_text_around_tags_for_a_real_vocabulary():
    from llguidance import LLMatcher, grammar_from
    from llguidance.hf import from_tokenizer
    from transformers import AutoTokenizer

    tokenizer = from_tokenizer(AutoTokenizer.from_pretrained(needs.MODEL))
    grammar = tags_to_gbnf([("<tool_call>", {"type": "string"}, "</tool_call>")], ["<tool_call>"])
    llguidance = LLMatcher(tokenizer, grammar_from("gbnf", grammar), log_level=0)
    for token in tokenizer.tokenize_str("I think a < b, so <to be sure " * 10 + '<tool_call>"Oslo"</tool_call> done'):
        llguidance.compute_bitmask()
        assert llguidance.consume_token(token), llguidance.get_error()
    assert llguidance.is_accepting()
