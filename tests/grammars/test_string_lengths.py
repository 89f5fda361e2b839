"""A `pattern` or a `format` beside a length, and beside each other."""

import json
import random

import pytest

from jsonrail_schema import SchemaError, estimate_cost, to_gbnf, to_regex
from jsonrail_schema._reading._validate import Validator
from tests.grammars import compilers, samples
from tests.grammars.test_schemas import FORMS

SLUG = "^[a-z]+(-[a-z]+)*$"
GBNF_COMPILERS = [*compilers.GBNF_COMPILERS, compilers.llguidance_gbnf]


def check(accepts, good, bad):
    assert [text for text in good if not accepts(json.dumps(text))] == []
    assert [text for text in bad if accepts(json.dumps(text))] == []


@pytest.mark.parametrize(("convert", "compiler"), FORMS)
@pytest.mark.parametrize(
    ("keywords", "good", "bad"),
    [
        ({"pattern": r"\d{4}", "maxLength": 4}, ["2019"], ["Tick", "x2019", "20190"]),
        ({"pattern": r"\d{4}", "maxLength": 6}, ["2019", '"2019"', "é 2019"], ["xx2019x", "201"]),
        (
            {"pattern": "^[A-Z][a-z]*$", "minLength": 3, "maxLength": 40},
            ["Ada", "A" + "a" * 39],
            ["Al", "A" + "a" * 40],
        ),
        ({"pattern": SLUG, "maxLength": 6}, ["ab-cde", "a-b-c"], ["abc-def", "ab-", "a-b-c-d"]),
        ({"pattern": SLUG, "minLength": 4}, ["a-bc", "abcd", "a-b" * 30], ["a-b", "abc-"]),
        ({"pattern": "^(ab)+$|^c$", "minLength": 3, "maxLength": 7}, ["abab", "ababab"], ["c", "ab", "abababab"]),
        ({"format": "ipv4", "maxLength": 7}, ["1.2.3.4"], ["1.2.3.44"]),
        ({"format": "date", "pattern": "^2"}, ["2024-02-29"], ["1999-01-01", "2", "2024-13-01"]),
        ({"format": "date", "pattern": ".*"}, ["2024-02-29"], ["soon"]),
    ],
)
def test_exact(convert, compiler, keywords, good, bad):
    check(compiler(convert({"type": "string", **keywords})), good, bad)


@pytest.mark.parametrize("compiler", GBNF_COMPILERS)
@pytest.mark.parametrize(
    ("keywords", "good", "bad"),
    [
        ({"pattern": SLUG, "maxLength": 63}, ["ab-" * 20 + "abc"], ["ab-" * 21 + "a"]),
        ({"pattern": r"\d{4}", "maxLength": 100}, ["x" * 50 + "2019" + "\n" * 46], ["x" * 50 + "2019" + "x" * 47]),
        ({"format": "email", "maxLength": 254}, ["a" * 200 + "@" + "b" * 53], ["a" * 200 + "@" + "b" * 54]),
        ({"pattern": SLUG, "maxLength": 600}, ["ab-" * 199 + "abc"], ["ab-" * 200 + "a"]),
    ],
)
def test_a_grammar_stays_exact_for_longer_strings(compiler, keywords, good, bad):
    check(compiler(to_gbnf({"type": "string", **keywords})), good, bad)


def test_a_regex_bounds_each_part_where_the_exact_one_is_too_large():
    regex = to_regex({"type": "string", "pattern": SLUG, "maxLength": 20})
    check(compilers.python_regex(regex), ["a" * 20, "a-" * 9 + "ab"], ["a" * 21, "a-" * 10 + "a"])
    assert estimate_cost(regex).safe


@pytest.mark.parametrize("convert", [to_regex, to_gbnf])
def test_a_pattern_that_no_length_fits_is_refused(convert):
    with pytest.raises(SchemaError, match="No value"):
        convert({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 3})


def test_many_costly_strings_share_one_budget():
    def size(count):
        strings = {f"k{n}": {"type": "string", "pattern": SLUG, "maxLength": 500 + n} for n in range(count)}
        return len(to_gbnf({"properties": strings, "required": list(strings)}))

    assert size(100) < 2 * size(10)


def test_random_patterns_agree_with_the_validator():
    texts = samples.texts('ab"', 5)
    for seed in range(60):
        low = random.Random(seed).randint(0, 3)
        lengths = {"minLength": low, "maxLength": low + seed % 3} if seed % 4 else {"minLength": low}
        schema = {"type": "string", "pattern": "^(" + samples.regex(seed, ["a", "b", "."]) + ")" + "$" * (seed % 2)}
        validator = Validator(schema | lengths)
        valid = {text for text in texts if validator.first_error(text) is None}
        if valid:
            accepts = compilers.recogniser("gbnf")(to_gbnf(schema | lengths))
            assert {text for text in texts if accepts(json.dumps(text))} == valid, schema | lengths
