"""Each kind of constraint holds against a random model, and lets a willing one write what it wants."""

import json
import re
from functools import partial

import anyio
import jsonschema
import pytest

from jsonrail import Choice, Client, ConstraintRefused, Grammar, InvalidOutput, Regex, Runaway, Tag, Tagged
from jsonrail.backends import JsonObject, JsonSchema
from jsonrail.backends._local.decoding import _compile
from jsonrail_schema import SchemaError
from tests.local.driving import ask_now, record
from tests.support.cases import CHARACTER

AWKWARD = ['a"b', "a\\b", "a|b.*", "/x/", "line\nbreak", "<|im_end|>", "é🦙", "%json {}", "\x7f\x00", "a", "ab"]
POINT = record(x={"enum": [1, 2]}).schema


def samples(bench, constraint, count=5, **settings):
    return [ask_now(bench.local, "Go", constraint, temperature=3, seed=seed, **settings) for seed in range(count)]


def test_a_schema_holds_with_one_space_separators(bench):
    for reply in samples(bench, JsonSchema({**CHARACTER, "additionalProperties": False})):
        jsonschema.validate(value := json.loads(reply.text), CHARACTER)
        assert (reply.text, reply.finish) == (json.dumps(value), "stop")


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        (Regex(r"^\d{3}/[a-c]\w$"), r"[0-9]{3}/[a-c]\w"),
        (Regex(r"(?i)ab\Z"), r"(?i)ab"),
        (Regex(r"(?P<x>a b)\n\"#"), 'a b\n"#'),
        (Grammar('start: N ("+" N)~2\nN: /[1-9]/'), r"[1-9]\+[1-9]\+[1-9]"),
        (Grammar('root ::= d ("+" d){2}  # a sum\nd ::= [1-9]', "gbnf"), r"[1-9]\+[1-9]\+[1-9]"),
        (Grammar('root ::= word "b"\nword ::= [ab]{1,3}', "gbnf"), r"[ab]{1,3}b"),
        (Grammar('start: A B\nA: /a{1,3}/\nB: "ab"'), r"a{2,4}b"),
        (Choice(*AWKWARD), "|".join(map(re.escape, AWKWARD))),
    ],
)
def test_text_constraints_hold(bench, constraint, pattern):
    for reply in samples(bench, constraint):
        assert re.fullmatch(pattern, reply.text)
        assert reply.finish == "stop"


@pytest.mark.parametrize("option", AWKWARD)
def test_a_choice_is_text(bench, option):
    bench.wants(option)
    assert ask_now(bench.local, "Go", Choice(*AWKWARD)).text == option


def test_a_reply_without_a_choice_takes_only_the_pass_that_asks_about_reasoning(bench):
    assert ask_now(bench.local, "Go", Choice("one two three four five")).text == "one two three four five"
    assert len(bench.passes) == 1


def test_json_mode_takes_any_object_and_nothing_else(bench):
    bench.wants(text := '{"a": [1, {"b": null}], "c": "d"}')
    assert ask_now(bench.local, "Go", JsonObject()).text == text
    bench.wants("[1]")
    assert ask_now(bench.local, "Go", JsonObject(), max_tokens=3).text.startswith("{")


@pytest.mark.parametrize(
    "escapes", [r"\" \\ \b\f\n\r\t", r"\u00e9\u0000\u2028", r"\ud83e\udd99", r"http:\/\/a.b\/c", r"a\\/b"]
)
def test_strings_take_every_escape(bench, escapes):
    bench.wants(text := f'{{"a": "x{escapes}y"}}')
    assert json.loads(ask_now(bench.local, "Go", record(a="string")).text) == json.loads(text)


@pytest.mark.parametrize(
    ("start", "longest"), [("-0.", "-0." + "7" * 24), ("0.000", "0.000" + "7" * 24), ("12.", "12." + "7" * 22)]
)
@pytest.mark.parametrize("form", ["{}", '{{"a": [1, {}', "<n>{}"])
def test_an_endless_fraction_ends_beyond_the_precision_of_a_float(bench, start, longest, form):
    constraint = {
        "{": JsonSchema({"type": "number"}) if form == "{}" else JsonObject(),
        "<": Tagged(Tag("<n>", {"type": "number"}, "</n>")),
    }[form[0]]
    bench.wants(form.format(start + "7" * 60))
    text = ask_now(bench.local, "Go", constraint, max_tokens=45).text
    assert text.startswith(form.format(longest))
    assert not text.startswith(form.format(longest + "7"))


def test_a_long_integer_is_never_cut(bench):
    bench.wants(text := f'{{"id": {"1234567890" * 3}}}')
    assert ask_now(bench.local, "Go", record(id="integer")).text == text
    bench.wants("7" * 200)
    with pytest.raises(Runaway):
        anyio.run(partial(Client(bench.local).structured, "Go", int, max_attempts=1))


@pytest.mark.parametrize("second", ["0", ".", "e"])
@pytest.mark.parametrize("after", [" apples", "%", "+2", "\n", "-13", '"'])
def test_a_number_ends_where_the_model_leaves_it(bench, after, second):
    for constraint, wanted, written in [
        (JsonSchema({"type": "number"}), "12", "12"),
        (record(a="number"), '{"a": 12', '{"a": 12}'),
    ]:
        bench.wants(wanted + after, second=second)
        assert ask_now(bench.local, "Go", constraint, max_tokens=12).text == written


def test_a_number_goes_on_past_a_grouping_comma_and_is_never_stretched_to_its_minimum(bench):
    bench.wants("1,000", second="0")
    assert ask_now(bench.local, "Go", JsonSchema({"type": "integer"})).text.startswith("1000")
    bench.wants("1 a b c d", second="0")
    with pytest.raises(InvalidOutput, match="1 must be at least 100"):
        ask_now(bench.local, "Go", JsonSchema({"type": "integer", "minimum": 100}))


@pytest.mark.parametrize(
    ("schema", "wanted", "second", "written"),
    [
        ({"type": "array", "items": {"const": 1}, "maxItems": 1}, "[\n  1\n]", "]", "[1]"),
        ({**POINT, "required": [], "properties": {"x": {"const": 1}}}, '{\n  "x": 1\n}', "}", '{"x": 1}'),
        ({"type": "array", "items": {"type": "integer"}}, "[1\n]", ",", "[1]"),
        ({"type": "array", "items": {"type": "boolean"}}, "[true\n]", ",", "[true]"),
        ({"type": "array", "maxItems": 0}, "[\n  1\n]", "]", "[]"),
    ],
)
def test_a_refused_line_break_neither_empties_nor_lengthens_a_container(bench, schema, wanted, second, written):
    bench.wants(wanted, second=second)
    assert ask_now(bench.local, "Go", JsonSchema(schema), max_tokens=12).text == written


def test_long_digits_are_fine_where_they_are_text(bench):
    digits = "1234567890" * 3
    bench.wants(text := f'{{"id": "{digits}"}}')
    assert ask_now(bench.local, "Go", record(id="string")).text == text
    bench.wants(digits)
    assert ask_now(bench.local, "Go", Regex(r"\d+")).text == digits


@pytest.mark.parametrize(
    ("policy", "wanted", "written"),
    [
        ("minified", '{"a":1,"b":2}', True),
        ("minified", '{"a": 1, "b": 2}', False),
        ("spaced", '{"a":1,"b":2}', False),
        ("bounded", '{\n  "a": 1,\n  "b": 2\n}', True),
        ("bounded", "{" + "\n" * 21 + '"a": 1, "b": 2}', False),
        ("unbounded", "{" + "\n" * 21 + '"a": 1, "b": 2}', True),
    ],
)
def test_whitespace_policies(bench, monkeypatch, policy, wanted, written):
    monkeypatch.setattr(bench.engine, "compiler", _compile.GrammarCompiler(bench.vocabulary, policy))
    bench.wants(wanted)
    assert (ask_now(bench.local, "Go", record(a="integer", b="integer"), max_tokens=60).text == wanted) is written


def test_tags_bind_their_spans_and_leave_the_rest_free(bench):
    tags = Tag("<fn=a>", POINT, "</fn>"), Tag("<fn=b>", record(s="string").schema, "</fn>"), Tag('"\\/(', POINT, "")
    tagged = Tagged(*tags, triggers=["<fn=", '"\\/('])
    bench.wants(text := 'A "{" <f <fn=b>{"s": "</fn>"}</fn> and "\\/({"x": 2}, <fn=a>{"x": 1}</fn>.')
    reply = ask_now(bench.local, "Go", tagged)
    assert (reply.text, reply.finish) == (text, "stop")
    bench.wants('See <fn=c>{"x": 7}</fn>')
    assert re.match(r'See <fn=(a>\{"x": [12]\}|b>\{"s")', ask_now(bench.local, "Go", tagged, max_tokens=20).text)


@pytest.mark.parametrize(
    ("settings", "wanted", "pattern"),
    [
        ({}, "No call.", r"No call\."),
        ({"stop_after_first": True}, "No call.", r"No call\."),
        ({"stop_after_first": True}, 'A <p>{"x": 1}</p> more', r'A <p>\{"x": 1\}</p>'),
        ({"at_least_one": True}, '<p>{"x": 1}</p> more', r'<p>\{"x": 1\}</p> more'),
        ({"at_least_one": True, "stop_after_first": True}, "No call.", r'<p>\{"x": [12]\}</p>'),
    ],
)
def test_how_many_tags(bench, settings, wanted, pattern):
    bench.wants(wanted)
    assert re.fullmatch(pattern, ask_now(bench.local, "Go", Tagged(Tag("<p>", POINT, "</p>"), **settings)).text)


@pytest.mark.parametrize("name", ["<tool_call>", "<|python_tag|>"])
def test_a_tag_may_be_one_of_the_models_own_tokens(bench, tokenizer, name):
    bench.wants("Sure ", token := tokenizer.convert_tokens_to_ids(name), '{"x": 2};')
    assert ask_now(bench.local, "Go", Tagged(Tag(name, POINT, ";"))).text == f'Sure {name}{{"x": 2}};'
    assert any(token in feed.tokens for feeds in bench.passes for feed in feeds)


@pytest.mark.parametrize(
    ("constraint", "error"),
    [
        (Regex("(a"), SchemaError),
        (Regex("(?=a)b"), SchemaError),
        (Regex(r"(a)\1"), SchemaError),
        (Regex(r"[^\s\S]"), SchemaError),
        (Grammar("start: missing"), SchemaError),
        (Grammar("start: ("), SchemaError),
        (Grammar('other: "a"'), SchemaError),
        (Grammar('root ::= "a" (', "gbnf"), SchemaError),
        (Grammar('other ::= "a"', "gbnf"), SchemaError),
        (Choice("x" * 1_000_001), SchemaError),
        (Choice("\ud800"), SchemaError),
        (JsonSchema({"type": "array", "uniqueItems": True}), ConstraintRefused),
        (JsonSchema({"type": "string", "pattern": "(?!a)"}), ConstraintRefused),
        (JsonSchema({"$ref": "#/$defs/missing"}), ConstraintRefused),
        (Tagged(Tag("<a>", {"not": {"type": "string"}}, "</a>")), ConstraintRefused),
    ],
)
def test_a_bad_constraint_is_refused_before_it_is_queued(bench, constraint, error):
    with pytest.raises(error) as caught:
        ask_now(bench.local, "Go", constraint)
    assert len(str(caught.value).splitlines()) <= 3
    assert not bench.passes


def test_the_cache_of_grammars_is_bounded(bench):
    compiler = _compile.GrammarCompiler(bench.vocabulary, "spaced")
    first, kept = compiler.compile(Choice("first")), compiler.compile(Choice("kept"))
    for number in range(_compile._CACHE_ENTRIES):
        compiler.compile(Choice(str(number)))
        assert compiler.compile(Choice("kept")) is kept
    assert compiler.compile(Choice("first")) is not first
