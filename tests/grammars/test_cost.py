import re

import pytest

from jsonrail_schema import SchemaError, estimate_cost, to_regex
from jsonrail_schema._grammars._cost import check_regex
from tests.grammars.samples import overlapping
from tests.support.cases import CHARACTER, SCHEMAS, SPARQL, TWELVE_LISTS


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        pytest.param(overlapping("abcdefghijkl"), "overlap", id="twelve lists"),
        ("(a|b)*a(a|b){25}", "overlap"),
        (r".*a.{30}\b", "overlap"),
        ("a{1000000000}", "counted repeats"),
        ("((a{1000}){1000}){1000}", "counted repeats"),
        (".{0,5000}", "counted repeats"),
        ("(a?b?){100000}", "counted repeats"),
        pytest.param("(" * 100 + "a?b?" + "c?){2}" * 100, "", id="nested optional parts"),
    ],
)
def test_an_exploding_regex_is_refused_with_the_reason_and_the_way_out(pattern, cause):
    cost = estimate_cost(pattern)
    assert not cost.safe
    assert cause in cost.reason
    with pytest.raises(SchemaError, match=r"would hang a server.*\n.*to_regex"):
        check_regex(pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        r"[\w.+-]+@[\w-]+(\.[\w-]+)+",
        r"[\w.+-]{1,64}@[\w.-]{1,255}\.[a-z]{2,24}",
        r"https?://(www\.)?[-a-zA-Z0-9@:%._+~#=]{1,256}\.[a-zA-Z0-9()]{1,6}([-a-zA-Z0-9()@:%_+.~#?&/=]*)",
        r"\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d)?)?",
        r"\w+",
        r"(\w+\s?){1,30}",
        ".{0,200}",
        ".{1,1000}",
        r"(?s).*ANSWER: \d+.*",
        r"\p{L}+( \p{L}+){0,9}",
        "",
        pytest.param("|".join(f"{n * 7919 % 100_003:x}word{n}" for n in range(3000)), id="word list"),
        pytest.param(overlapping("abcd"), id="four lists"),
    ],
)
def test_an_ordinary_regex_passes(pattern):
    assert estimate_cost(pattern).safe
    check_regex(pattern)


@pytest.mark.parametrize("schema", [TWELVE_LISTS, SPARQL])
def test_a_schema_that_explodes_as_it_stands_is_safe_as_our_regex(schema):
    assert not estimate_cost(schema).safe
    assert estimate_cost(to_regex(schema)).safe


def test_a_safe_regex_can_still_be_too_slow_for_interegular():
    assert estimate_cost(to_regex(CHARACTER)).quick
    assert estimate_cost(to_regex(TWELVE_LISTS)).quick
    assert not estimate_cost(to_regex(SPARQL)).quick
    assert not estimate_cost("(?=a)a").quick


def test_states_are_those_of_the_automaton():
    assert estimate_cost("(a|b)*a(a|b){5}").states == 2**6
    assert estimate_cost(re.compile("abc")) == estimate_cost("abc")
    assert (estimate_cost("abc").characters, estimate_cost("abc").states) == (3, 4)


def test_a_lookahead_is_not_malformed_but_cannot_be_sent():
    check_regex("(?=a)a")
    assert "lookahead" in estimate_cost("(?=a)a").reason


def test_the_cost_of_a_schema():
    assert estimate_cost(CHARACTER).safe
    assert "5 optional keys" in estimate_cost({"properties": {key: {"type": "null"} for key in "abcde"}}).reason
    assert "counted repeats" in estimate_cost({"type": "string", "maxLength": 50_000}).reason
    assert not estimate_cost({"properties": {f"k{n}": {"type": "null"} for n in range(2000)}}).safe


@pytest.mark.parametrize("case", SCHEMAS, ids=lambda case: case["note"][:40])
def test_every_schema_has_a_cost_and_our_regex_for_it_is_safe(case):
    assert estimate_cost(case["schema"]).characters > 0
    assert estimate_cost(to_regex(case["schema"])).safe
