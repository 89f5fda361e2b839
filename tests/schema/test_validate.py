"""The final verdict."""

from decimal import Decimal

import pytest

from jsonrail_schema._reading._checks import matches_format
from jsonrail_schema._reading._patterns import SlowPattern, search_pattern
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._reading._violations import Violation
from tests.support.needs import corpus


@pytest.mark.parametrize(
    ("name", "draft"),
    [("suite-draft2020-12", {}), ("suite-draft4", {"$schema": "http://json-schema.org/draft-04/schema#"})],
)
def test_the_official_suites(name, draft):
    wrong = []
    for group in corpus(name):
        validator = Validator(draft | group["schema"] if draft else group["schema"])
        for case in group["tests"]:
            # The suite takes formats as mere annotations. Here they are checked.
            if "only an annotation" not in case["description"]:
                wrong += [case] * ((validator.first_error(case["data"]) is None) != case["valid"])
    assert wrong == []


@pytest.mark.parametrize(
    ("pattern", "match", "miss"),
    [
        (r"^\d+$", "12", "١٢"),
        (r"^\w+$", "a_1", "é"),
        (r"^[^\W\d]+$", "a_", "a1"),
        (r"^\s$", "\ufeff", "\x1c"),
        (r"^[\S]$", "\x1c", "\ufeff"),
        (r"^abc$", "abc", "abc\n"),
        (r"^a.c$", "a🦊c", "a\rc"),
        (r"^\p{L}+$", "éж", "é1"),
        (r"\bcat\b", "écaté", "cats"),
        (r"^[\w-.]+$", "a-.", "a,"),
        (r"^[^]$", "\n", ""),
        (r"^\u{1F98A}\ud83e\udd8a\cJ$", "🦊🦊\n", "🦊"),
        (r"^(?<x>.)\k<x>$", "aa", "ab"),
        (r"^a{e}$", "a{e}", "b"),
        (r"^[[(]$", "[", "a"),
        (r"(?i)^abc\z", "ABC", "ABCD"),
        (r"^(?!x).", "y", "x"),
    ],
)
def test_patterns_mean_what_they_do_in_ecmascript(pattern, match, miss):
    assert search_pattern(pattern, match)
    assert not search_pattern(pattern, miss)


def test_a_pattern_that_backtracks_for_ever_is_neither_a_match_nor_a_miss():
    pattern, text = r"^(a|a)*$", "a" * 50 + "!"
    with pytest.raises(SlowPattern):
        search_pattern(pattern, text)
    assert "takes too long" in Validator({"not": {"pattern": pattern}}).first_error(text).message


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.991),
        ({"multipleOf": 3}, 10**40 + 2, 10**40),
        ({"multipleOf": 0.5}, Decimal("1e999999999"), Decimal("1e-999999999")),
        ({"maximum": 0.1}, Decimal("0.1"), Decimal("0.100000000000000000001")),
        ({"minimum": 1e23}, 10**23, 10**23 - 1),
        ({"type": "integer"}, Decimal("2.000"), Decimal("2.0000000000000000000000000000000001")),
        ({"enum": [0.1, [1]]}, Decimal("0.10"), [True]),
        ({"uniqueItems": True}, [1, True, "1", [0], [False]], [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]),
        ({"type": "integer", "maximum": 0}, -(10**5000), 10**5000),
    ],
    ids=lambda _: "",
)
def test_numbers_are_exact(schema, valid, invalid):
    assert Validator(schema).first_error(valid) is None
    assert Validator(schema).first_error(invalid)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", "2024-02-29", "2023-02-29"),
        ("date-time", "2024-02-29T10:00:00Z", "2024-02-29 10:00"),
        ("uri", "https://example.com/a", "not a uri"),
        ("iri", "https://example.com/é", "é"),
        ("regex", r"\p{L}", "("),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
    ],
)
def test_formats(name, good, bad):
    assert matches_format(name, good)
    assert not matches_format(name, bad)
    assert matches_format("path", bad)


def pet(kind, **properties):
    return {"type": "object", "properties": {"kind": {"const": kind}, **properties}, "required": list(properties)}


PETS = {"items": {"oneOf": [pet("cat", lives={"maximum": 9}), pet("dog", tricks={"type": "array"})]}}


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (PETS, [{"kind": "cat", "lives": 10}], Violation("10 must be at most 9.", "/0/lives", "maximum")),
        (PETS, [{"kind": "dog"}], Violation('The required key "tricks" is missing.', "/0", "required")),
        (PETS, [{"kind": "eel"}], Violation('"eel" must be one of "cat", "dog".', "/0/kind", "enum")),
        (
            {"anyOf": [{"type": "number"}, {"type": "null"}]},
            "1",
            Violation('"1" must be a number or null.', "", "anyOf"),
        ),
        (
            {"additionalProperties": False},
            {"a/b": 1},
            Violation('The key "a/b" is not allowed.', "/a~1b", "additionalProperties"),
        ),
        ({"maxLength": 1}, "x" * 999, Violation(f'"{"x" * 56}... must have at most 1 character.', "", "maxLength")),
    ],
)
def test_the_error_is_the_one_that_helps(schema, value, expected):
    assert Validator(schema).first_error(value) == expected


def test_depth_is_no_limit():
    validator = Validator({"anyOf": [{"type": "integer"}, {"type": "array", "items": {"$ref": "#"}}]})
    good, bad = 1, "x"
    for _ in range(600):
        good, bad = [good], [bad]
    assert validator.first_error(good) is None
    assert validator.first_error(bad).pointer == "/0" * 600


def test_overlapping_recursive_unions_are_not_exponential():
    branch = {"type": "array", "items": {"$ref": "#"}}
    value = "x"
    for _ in range(60):
        value = [value]
    assert Validator({"anyOf": [branch, dict(branch)]}).first_error(value)


def test_many_unique_objects():
    items = [{"n": number} for number in range(30_000)]
    assert Validator({"uniqueItems": True}).first_error(items) is None
