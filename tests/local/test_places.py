"""What replies share about a grammar is what llguidance would have told each of them."""

import json
import random

import pytest

from jsonrail.backends import JsonSchema
from jsonrail.backends._local.decoding import _places
from jsonrail.backends._local.decoding._compile import GrammarCompiler
from jsonrail.backends._local.decoding._grammar import GrammarState
from tests.local.driving import ask_now, record

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
PERSON = record(name="string", age="integer", city="string").schema
OPTIONAL = {"type": "object", "properties": {"a": TEXT, "b": INTEGER, "c": TEXT}, "additionalProperties": False}
TEXTS = ["", "a", "free", "Maria Lopez", 'a "b", c: {d}', "back\\slash\n", "日本語 🦉 é", "\x7f\x01", "long " * 14]
#: Each schema comes with values that lead to different places, which a careless outline would take for one.
CASES = {
    "free strings": (PERSON, [{"name": text, "age": len(text), "city": text[::-1]} for text in TEXTS]),
    "a bare string": (TEXT, TEXTS),
    "optional keys": (OPTIONAL, [{"a": "x", "b": 1, "c": "y"}, {"c": "x", "b": 2, "a": ""}, {"b": 3, "c": "z"}, {}]),
    "any keys": (
        {"type": "object", "properties": {"free": INTEGER}, "additionalProperties": TEXT},
        [{"free": 1, "freer": "x"}, {"fre": "x", "free": 2}, {"k" * 60: "x", "k" * 61: "y"}],
    ),
    "labels and formats": (
        record(plan={"enum": ["free", " ~", "freemium"]}, day={**TEXT, "format": "date"}, note="string").schema,
        [{"plan": plan, "day": "2024-02-29", "note": plan} for plan in ("free", " ~", "freemium")],
    ),
    "a label or any text": (record(v={"anyOf": [{"enum": ["free"]}, TEXT]}).schema, [{"v": text} for text in TEXTS]),
    "lengths": (record(a={**TEXT, "maxLength": 70}, b="string").schema, [{"a": text, "b": text} for text in TEXTS]),
    "a pattern": (record(a={**TEXT, "pattern": "^.*z$"}).schema, [{"a": "abc z"}, {"a": "z z"}]),
    "lists": (
        {"type": "array", "items": {"anyOf": [{"type": "array", "items": OPTIONAL}, {"type": "null"}]}},
        [[[{"a": "x"}, {"b": 1}], None, []], [None, [{}]], []],
    ),
    "counted lists": ({"type": "array", "items": TEXT, "minItems": 2, "maxItems": 4}, [TEXTS[:2], TEXTS[:4]]),
    "a tuple": ({"type": "array", "prefixItems": [TEXT, TEXT, INTEGER]}, [["a", "b", 1, None]]),
    "a constant list": (record(v={"const": [1, 2, 3]}).schema, [{"v": [1, 2, 3]}]),
    "a union of objects": (
        {"anyOf": [record(kind={"const": "a"}, v="string").schema, record(kind={"const": "b"}, v="integer").schema]},
        [{"kind": "a", "v": "x"}, {"kind": "b", "v": 1}],
    ),
}


def check(vocabulary, compiled, text, pick):
    """Write a text, cut into tokens in some way, and compare each answer with that of a matcher of its own."""
    probes = [vocabulary.find(piece) for piece in (b'"', b'",', b",", b"]", b"}", b"1", b"r", b" ", b"\\", b"\xa9")]
    grammar, matcher = GrammarState(compiled, JsonSchema({})), compiled.matcher.deep_copy()
    rest = text.encode()
    while rest:
        forced = tuple(matcher.compute_ff_tokens())
        assert (grammar.forced_tokens, grammar.done) == (forced, False), grammar.text
        token = forced[0] if forced else vocabulary.encode(rest[: pick.choice([1, 3, 20, 20])])[0]
        for other in [token] if forced else [token, *probes]:
            assert grammar.allows(other) == bool(matcher.validate_tokens([other])), (grammar.text, other)
        assert grammar.accepted_length(b'~", "') == matcher.validate_tokens(vocabulary.byte_tokens(b'~", "'))
        if not (rest.startswith(vocabulary.pieces[token]) and matcher.try_consume_tokens([token])):
            return  # The grammar refuses this spelling.
        grammar.write_token(token)
        rest = rest[len(vocabulary.pieces[token]) :]
    assert grammar.done == matcher.is_stopped()


@pytest.mark.parametrize("whitespace", ["spaced", "minified", "bounded"])
@pytest.mark.parametrize("case", CASES)
def test_a_shared_place_gives_the_answers_of_a_matcher_that_read_the_whole_reply(bench, case, whitespace):
    (schema, values), pick = CASES[case], random.Random(0)
    compiled = GrammarCompiler(bench.vocabulary, whitespace).compile(JsonSchema(schema))
    for value in values * 4:
        layouts = {"minified": {"separators": (",", ":")}, "bounded": {"indent": pick.choice([None, 1, 5])}}
        text = json.dumps(value, ensure_ascii=pick.random() < 0.3, **layouts.get(whitespace, {}))
        check(bench.vocabulary, compiled, text, pick)


def test_a_reply_with_new_texts_asks_llguidance_nothing(bench):
    constraint = JsonSchema(PERSON)
    compiled = GrammarCompiler(bench.vocabulary, "spaced").compile(constraint)
    for name, city in [("Maria Lopez", "Lisbon"), ("Kenji", "São Paulo")]:
        grammar = GrammarState(compiled, constraint)
        if name == "Kenji":
            grammar._matcher = None
        for token in bench.vocabulary.encode(f'{{"name": "{name}", "age": 31, "city": "{city}"}}'.encode()):
            assert grammar.allows(token)
            grammar.write_token(token)
        assert grammar.done


def test_a_grammar_keeps_only_so_many_places(bench, monkeypatch):
    monkeypatch.setattr(_places, "_MOST_NOTES", 50)
    compiled, pick = GrammarCompiler(bench.vocabulary, "spaced").compile(JsonSchema(PERSON)), random.Random(0)
    for age in range(1000, 9000, 97):
        check(bench.vocabulary, compiled, json.dumps({"name": "A", "age": age, "city": "B"}), pick)
        assert len(compiled.places._known) <= 50


def test_what_replies_have_between_their_values_is_drafted_and_a_reply_may_still_differ(bench):
    constraint, passes = record(habit1="boolean", habit2="boolean", habit3="boolean", habit4="boolean"), []
    bench.engine.runner.step_cost = 256.0
    for last in ["true"] * 3 + ["false"]:
        bench.wants(text := f'{{"habit1": true, "habit2": false, "habit3": true, "habit4": {last}}}')
        bench.passes.clear()
        assert ask_now(bench.local, "Go", constraint).text == text
        passes.append(len(bench.passes))
    assert passes[0] >= 4
    assert passes[2] <= 2
