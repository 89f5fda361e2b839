"""Regex, Choice, Grammar and Tagged."""

import pytest
from pydantic import BaseModel

from jsonrail import (
    Choice,
    ConfigError,
    Grammar,
    Guard,
    InvalidOutput,
    Regex,
    Runaway,
    Span,
    Tag,
    Tagged,
    TextAdded,
    Truncated,
    ValueDone,
)
from jsonrail_schema import simplify
from jsonrail_schema._reading import _patterns
from tests.guard.feeding import COUNT, INTEGER, array, error, outcome, run, stops, value

PHONE, ANSWER = Regex(r"\d{3}-\d{4}"), Choice("yes", "yes, but", "no")
SUM = Grammar('start: NUMBER ("+" NUMBER)*\nNUMBER: /[0-9]+/')
NESTED = Grammar('root ::= "(" root* ")"', "gbnf")
PASSWORD = Regex(r"(?=.*\d)\w+")


@pytest.mark.parametrize(
    ("output", "text"),
    [(PHONE, "555-0100"), (ANSWER, "yes"), (ANSWER, "yes, but"), (SUM, "1+23"), (NESTED, "(()())"), (PASSWORD, "a1")],
)
def test_text_in_the_language_is_returned_and_what_surrounds_it_is_a_repair(output, text):
    assert (value(output, text, repair=False), outcome(output, text).repairs) == (text, ())
    for padded, kind in ((f"\n{text}\n", "whitespace"), (f"<think>hm</think>\n{text}", "think")):
        found = outcome(output, padded)
        assert (found.value, found.repairs[0].kind) == (text, kind)
        assert error(output, padded, repair=False)


@pytest.mark.parametrize(("pattern", "text"), [(r"\s*a\s*", " a\n"), ("<think>.*", "<think>x</think>y"), ("a*", "")])
def test_nothing_that_the_language_takes_is_dropped(pattern, text):
    assert value(Regex(pattern), text) == text


@pytest.mark.parametrize(
    ("output", "text", "keyword"),
    [
        (PHONE, "55‸x", "pattern"),
        (PHONE, "555-0100‸1", "pattern"),
        (PHONE, "555-0100 ‸o", "pattern"),
        (ANSWER, "‸m", "enum"),
        (ANSWER, "no‸t", "enum"),
        (SUM, "1+‸+", "grammar"),
        (NESTED, "()‸)", "grammar"),
    ],
)
def test_other_text_is_stopped_at_once(output, text, keyword):
    assert stops(output, text) == (InvalidOutput, keyword, "", 0)


@pytest.mark.parametrize(("output", "text"), [(PHONE, "555-"), (ANSWER, "ye"), (ANSWER, ""), (NESTED, "(()")])
def test_half_a_text_is_truncated(output, text):
    assert type(error(output, text)) is Truncated


def test_a_regex_that_looks_around_is_judged_at_the_end(monkeypatch):
    found = outcome(PASSWORD, "abc")
    assert (found.error.keyword, found.stopped_at) == ("pattern", None)
    monkeypatch.setattr(_patterns, "MATCH_SECONDS", 0.02)
    assert "too long" in run(Regex("(a|aa)+(?=b)"), ["a" * 80 + "!"]).error.message


def test_text_streams_but_a_choice_appears_whole():
    assert Guard(PHONE).feed("55") == [TextAdded("", "55")]
    assert outcome(ANSWER, "yes, but").events == [ValueDone("", "yes, but")]


def test_loops():
    assert type(run(Regex("[a-z ]+"), ["so on " * 200]).error) is Runaway
    assert run(Regex("(ab){500}"), ["ab" * 500]).value == "ab" * 500
    for output, text in ((ANSWER, "no"), (Regex(r"a\s*"), "a")):
        guard = Guard(output)
        guard.feed(text + "\n" * 100)
        assert (guard.settled, guard.finish()) == (True, text)


class City(BaseModel):
    city: str


TAGS = Tag("<call=weather>", City, "</call>"), Tag("<call=count>", COUNT, "</call>")
CALLS = Tagged(*TAGS, triggers=["<call="])
COUNTED = '<call=count>{"count": 1}</call>'


def test_tagged_text_gives_its_spans_in_order():
    text = f'If a <b: <call=weather>\n{{"city": "</call>"}}\n</call> and {COUNTED}.'
    found = value(CALLS, text)
    assert found.text == text
    assert found.spans == (Span("<call=weather>", City(city="</call>")), Span("<call=count>", {"count": 1}))
    assert value(CALLS, "No call.").spans == ()


@pytest.mark.parametrize(
    ("output", "text", "keyword", "pointer"),
    [
        (CALLS, "<call=‸x", "tag", None),
        (CALLS, COUNTED + '<call=count>{"count": ‸"', "type", "/spans/1/value/count"),
        (CALLS, '<call=count>{"count": 1} </‸x', "tag", None),
        (Tagged(*TAGS, stop_after_first=True), COUNTED + " ‸a", "tag", None),
    ],
)
def test_a_bad_span_is_stopped_at_once(output, text, keyword, pointer):
    assert stops(output, text) == (InvalidOutput, keyword, pointer, 0)


def test_a_cut_off_span_is_truncated():
    for cut in range(len("<call="), len(COUNTED)):
        assert type(run(CALLS, COUNTED[:cut]).error) is Truncated


def test_a_tag_can_be_required_and_one_in_reasoning_does_not_count():
    assert error(Tagged(*TAGS, at_least_one=True), f"<think>{COUNTED}</think>Hi").keyword == "tag"


def test_a_span_is_repaired():
    found = outcome(CALLS, '<call=weather>{"city": "the "Big" Apple",}</call>')
    assert found.value.spans[0].value.city == 'the "Big" Apple'
    assert [repair.kind for repair in found.repairs] == ["quote", "trailing_comma"]


def test_a_partial_of_tagged_text():
    guard = Guard(CALLS)
    guard.feed(text := 'So <call=weather>{"city": "Os')
    assert guard.snapshot() == {"text": text, "spans": [{"begin": "<call=weather>", "value": {"city": "Os"}}]}


def test_each_tag_has_its_own_plan():
    output, plan = Tagged(Tag("<a>", array(INTEGER), "</a>")), simplify(array(INTEGER), "openai")
    (key,) = plan.encode([1])
    assert value(output, f'<a>{{"{key}": [1]}}</a>', plan=[plan]).spans == (Span("<a>", [1]),)
    with pytest.raises(ConfigError):
        Guard(output, plan=plan)
