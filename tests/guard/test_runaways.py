"""Loops stop soon, repetitive data does not, and each limit is exact."""

import base64
import json
import random

import pytest
from pydantic import conlist

from jsonrail import ConfigError, Guard, InvalidOutput, Limits, Runaway, ValueDone
from jsonrail_schema._reading import _patterns
from tests.guard.feeding import COUNT, INTEGER, STRING, TEXT, array, error, pieces, run, value


def loop(output, lead, unit, **options):
    """The error, and how many characters of the loop it took, which the cuts must not change."""
    text = lead + unit * (30_000 // len(unit))
    whole, cut = (run(output, parts, **options) for parts in ([text], pieces(text, 3)))
    assert whole == cut
    assert type(cut.error) is Runaway, cut
    return cut.error, cut.stopped_at - len(lead)


@pytest.mark.parametrize("unit", [" ", "\n", "\t", "\r\n", " \n  "])
@pytest.mark.parametrize("lead", ["", "```json\n", "Sure:", "{", '{"a"', '{"a":', '["a"', '["1"', '["1",', '[["a "]'])
def test_endless_whitespace(lead, unit):
    found, length = loop({}, lead, unit)
    assert found.kind == "whitespace"
    assert length < 70


@pytest.mark.parametrize(("lead", "unit"), [("[1", "0"), ("[0.", "3"), ("[0.", "142857"), ("[1e", "9"), ("", "12")])
def test_endless_digits(lead, unit):
    found, length = loop({}, lead, unit)
    assert found.kind == "digits"
    assert length < 90


def test_endless_digits_without_a_cycle():
    found = run({}, ["[0.", str(3**1000)]).error
    assert (found.kind, found.offset) == ("digits", 201)


@pytest.mark.parametrize(
    ("lead", "unit"),
    [
        *(('{"text": "', unit) for unit in ("very ", "I am sorry. ", "\\n", "\n", "!", "-", "_", "Ha", "0", "好")),
        ('{"', "key"),
        ("[", '"soil", '),
        ("[", "0, "),
        ("{", '"a": 1, '),
        ("[1, /*", "so "),
        ("<think>", "Wait, let me check that again. "),
        ("Well, ", "let me think. "),
    ],
)
def test_endless_repetition(lead, unit):
    found, length = loop({}, lead, unit)
    assert found.kind == "repetition"
    assert length < 660


def test_a_long_phrase_must_come_four_times():
    phrase = " ".join(map(str, range(100))) + ". "
    assert run(STRING, [json.dumps(phrase * 3)]).value == phrase * 3
    assert loop(STRING, '"', phrase)[1] < 4.3 * len(phrase)


def test_even_spaces_in_a_string_end():
    assert loop(STRING, '"', " ")[1] < 20_000


ZEROS = [0.0] * 1536
NOISE = random.Random(0).randbytes(900)


@pytest.mark.parametrize(
    ("output", "data"),
    [
        (TEXT, {"text": "a" + " " * 5000 + "b"}),
        (array({"type": "number"}, minItems=1536, maxItems=1536), ZEROS),
        (array({"type": "number"}, maxItems=2000), ZEROS),
        (conlist(float, min_length=1536), ZEROS),
        (array(array(INTEGER, minItems=40), minItems=40), [[0] * 40] * 40),
        (array({"type": "boolean"}, minItems=500), [False] * 500),
        ({"type": "string", "minLength": 3000}, "ab " * 1000),
        *(
            (STRING, encode(data).decode())
            for encode in (base64.b64encode, base64.encodebytes)
            for data in (NOISE, bytes(3000), b"\xff" * 3000, b"\x01" * 3000, b"hello" * 600, b"\xeb<\xfa" * 1000)
        ),
        ({}, [{"id": n, "status": "the same long words in every single one of the rows"} for n in range(200)]),
    ],
    ids=lambda found: str(found)[:24],
)
def test_repetitive_data_is_not_a_runaway(output, data):
    found = run(output, pieces(json.dumps(data), 7))
    assert found.value == data, found.error


def test_repetition_past_what_the_schema_asks_for_is_a_runaway():
    assert 3000 < loop(array(INTEGER, minItems=1000), "[", "0, ")[1] < 3100


def test_deep_indentation_is_not_a_runaway():
    data = json.loads("[" * 30 + "1" + "]" * 30)
    assert run({}, [json.dumps(data, indent=8)]).value == data


@pytest.mark.parametrize("unit", [" ", "\n", "Done. ", '\n{"count": 1}'])
def test_a_loop_after_the_answer_settles_it(unit):
    guard = Guard(COUNT)
    guard.feed('{"count": 1}' + unit * 700)
    assert guard.settled
    assert guard.feed('{"count": 2}') == []
    assert guard.finish() == {"count": 1}


def test_a_loop_inside_a_second_answer_settles_nothing():
    assert loop(COUNT, '{"count": 1} Sorry: {"count": 2', " ")[0].kind == "whitespace"


def test_what_follows_a_loop_has_no_say():
    assert value(COUNT, '{"count": 1}\n{"count"' + " " * 70 + "x") == {"count": 1}


def test_an_answer_that_a_loop_settles_is_announced():
    guard = Guard(array(INTEGER))
    assert guard.feed("Answer: [1]" + " " * 70)[-1] == ValueDone("", [1])


@pytest.mark.parametrize(
    ("name", "kind", "within", "beyond"),
    [
        ("whitespace", "whitespace", "[" + " " * 12 + "]", "[" + " " * 13 + "]"),
        ("digits", "digits", "[" + "7" * 12 + "]", "[" + "7" * 13 + "]"),
        ("number_length", "digits", "[123456789012]", "[1234567890123]"),
        ("depth", "depth", "[" * 12 + "]" * 12, "[" * 13 + "]" * 13),
        ("size", "size", '["abcdefgh"]', '["abcdefghi"]'),
        ("repetition", "repetition", '["' + "no" * 5 + '"]', '["' + "no" * 7 + '"]'),
    ],
)
def test_each_limit_can_be_set(name, kind, within, beyond):
    limits = Limits(**{name: 12})
    assert value({}, within, limits=limits) == json.loads(within)
    found = error({}, beyond, limits=limits)
    assert (type(found), found.kind) == (Runaway, kind)
    assert f"Limits({name}=" in found.hint


def test_limits_can_be_lifted():
    lifted = Limits(whitespace=10**6, digits=10**4, number_length=10**4, repetition=10**6, depth=10**4)
    assert run({}, ["[" + " " * 2000 + "1" + "0" * 5000 + "]"], limits=lifted).value == [10**5000]
    assert run(list[int], ["[1" + "0" * 5000 + "]"], limits=lifted).error.keyword == "validator"
    deep = "[" * 5000 + "]" * 5000
    assert not run({"items": {"$ref": "#"}}, [deep], limits=lifted).error
    assert type(run(list, [deep], limits=lifted).error) is InvalidOutput


@pytest.mark.parametrize("bad", [0, -1, 1.5, None, True])
def test_a_limit_is_a_positive_integer(bad):
    with pytest.raises(ConfigError, match="depth"):
        Limits(depth=bad)


SLOW, BAIT = "^(a|aa)+(?=b)", "a" * 80 + "!"


@pytest.mark.parametrize(
    ("schema", "data"),
    [({"pattern": SLOW}, BAIT), ({"patternProperties": {SLOW: {}}}, {BAIT: 1}), ({"not": {"pattern": SLOW}}, BAIT)],
)
def test_a_slow_pattern_gives_up(schema, data, monkeypatch):
    monkeypatch.setattr(_patterns, "MATCH_SECONDS", 0.02)
    found = run(array(schema), [json.dumps([data])]).error
    assert (type(found), found.keyword) == (InvalidOutput, "pattern")
    assert "too long" in found.message


@pytest.mark.parametrize("pattern", ["^([ab]{1,200}){1,200}$", "^[ab]*[ab]{1,3000}$", "^[ab]{1,1500}[ab]{1,1500}$"])
def test_a_pattern_with_too_many_readings_to_follow_is_judged_at_the_end(pattern):
    text = "".join(random.Random(0).choices("ab", k=3000))
    assert run({"pattern": pattern}, [json.dumps(text)]).value == text


def test_the_strings_of_one_piece_share_an_allowance(monkeypatch):
    monkeypatch.setattr(_patterns, "TOTAL_SECONDS", 0)
    assert "too long" in run(array({"pattern": "a"}), [json.dumps(["a"] * 50)]).error.message
