"""The evidence for a value: its place, its agreement and its confidence."""

import json
import math
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from jsonrail import Tag, Tagged
from jsonrail._evidence._agreement import most_agreed
from jsonrail._evidence._gather import gather_evidence
from jsonrail._outputs._output import compile_output
from jsonrail._sources import Source
from jsonrail.backends import TokenLogprob


def gather(value, source=None, output=True, **signs):
    return gather_evidence(value, compile_output(output), source=source and Source(source), **signs)


def marked(value, source):
    """The source with each value's pointer written after its place."""
    for pointer, found in sorted(gather(value, source).items(), key=lambda item: -item[1].end):
        source = f"{source[: found.end]}<{pointer}>{source[found.end :]}"
    return source


def test_every_scalar_and_null_has_evidence():
    evidence = gather({"a/b": [1, None], "c": {"d": True}, "e": []})
    assert {pointer: found.value for pointer, found in evidence.items()} == {
        "/a~1b/0": 1,
        "/a~1b/1": None,
        "/c/d": True,
    }
    for found in evidence.values():
        assert (found.start, found.end, found.probability, found.agreement) == (None, None, None, None)
        assert 0.5 < found.confidence < 1


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"total": 9.5}, "Tea 9.50\nSubtotal 9.50\nTotal 9.50</total>\nCash 9.50"),
        ({"dueDate": "1 May"}, "Date: 1 May\nDue date: 1 May</dueDate>"),
        ({"to": "Oslo", "from": "Oslo"}, "A round trip from Oslo</from> to Oslo</to>"),
        ({"kind": "song", "title": "Song of Joy"}, "Song of Joy</title> is the song</kind>"),
        ({"rating": 6, "best": 6}, "I give it 6</rating> out of 6</best>"),
        ({"nights": 2, "adults": 2}, "For 2</adults> adults and 2</nights> nights"),
        ({"name": "Bill"}, "The bill went to Bill</name>"),
        (["a", "a", "a"], "a</0> b a</1> c a</2>"),
        ([{"n": "plums", "c": 2}, {"n": "pears", "c": 2}], "2</1/c> pears</1/n>, 2</0/c> plums</0/n>, 2 figs"),
        ([{"n": "tea", "c": 1}, {"n": "jam", "c": 1}], "1</0/c> tea</0/n>\n1 egg\n1</1/c> jam</1/n>\n1 bun"),
        ({"shipping": {"city": "Rome"}}, "Billing\ncity: Rome\n\nShipping\ncity: Rome</shipping/city>"),
        ({"总价": 30}, "单价30元，总价30</总价>元"),
    ],
)
def test_the_right_occurrence_is_chosen(value, expected):
    source = expected
    for pointer in gather(value):
        source = source.replace(f"<{pointer}>", "")
    assert marked(value, source) == expected


def test_many_equal_rows_each_get_their_own_place():
    evidence = gather([{"name": "tea", "price": 2.5}] * 300, "tea 2.50\n" * 300)
    assert [found.start for found in evidence.values()] == [9 * row + at for row in range(300) for at in (0, 4)]


def test_dates_and_decimals_are_found_in_the_spelling_of_the_source():
    class Bill(BaseModel):
        day: date | None
        total: Decimal | None

    source = "Paid €1.234,50 on 5 March 2024"
    evidence = gather({"day": "2024-03-05", "total": "1234.5"}, source, Bill)
    assert [source[found.start : found.end] for found in evidence.values()] == ["5 March 2024", "1.234,50"]


def test_times_and_datetimes_without_an_offset_are_found():
    source = "Doors open at 7 pm. Sold on 5 March 2024, 09:15"
    evidence = gather(["19:00:00", "2024-03-05T09:15:00"], source, tuple[time, datetime])
    assert [source[found.start : found.end] for found in evidence.values()] == ["7 pm", "5 March 2024, 09:15"]


def test_a_near_match_ranks_between_a_passage_and_an_invention():
    source = "Ana Silva of Northwind Traders"
    exact, near, invented = gather(["Ana Silva", "Northwind Trader", "Contoso"], source).values()
    assert source[near.start : near.end] == "Northwind Traders"
    assert (exact.similarity, invented.similarity) == (1, None)
    assert exact.confidence > near.confidence > invented.confidence
    assert invented.confidence < 0.5 < exact.confidence


def test_absence_does_not_count_against_a_label_a_boolean_or_a_sentence():
    class Review(BaseModel):
        stars: Literal["good", "bad"]
        again: bool
        summary: str
        note: str

    value = {"stars": "good", "again": True, "summary": "She likes it a lot.", "note": "she would buy it again"}
    with_source, without = gather(value, "Loved this kettle!", Review), gather(value, None, Review)
    assert with_source == without


@pytest.mark.parametrize(
    ("value", "is_doubtful"),
    [
        ("ZX-9981", True),
        ("Contoso", True),
        ("ana@example.org", True),
        ("12 rue de la vieille porte", True),
        ("https://example.org/a/b/c/d/e", True),
        (7, True),
        ("positiv", False),
        ("needs_review", False),
        ("Der Kunde ist sehr zufrieden.", False),
        ("顾客对这个水壶非常满意。", False),
    ],
)
def test_the_look_of_an_absent_value_decides_and_not_the_name_of_its_key(value, is_doubtful):
    keys = ["sku", "asset_tag", "sentiment", "stimmung", "summary", "reply_to", "due_date", "price"]
    (score,) = {found.confidence for found in gather(dict.fromkeys(keys, value), "Loved this kettle!").values()}
    assert (score < 0.5) == is_doubtful


def test_a_term_that_may_be_null_is_expected_in_the_source():
    term, nullable = gather(["wifi", "wifi"], "A table for two", tuple[str, str | None]).values()
    assert nullable.confidence < 0.5 < term.confidence


def test_of_two_fields_that_claim_one_passage_the_likelier_ranks_higher():
    value = {"city": "Lima", "country": "Lima", "day": "Monday"}
    text = json.dumps(value)
    pieces = {'{"city": ': 0, '"Lima",': -0.2, ' "country": ': 0, '"Lima", ': -0.3, '"day": ': 0, '"Monday"}': -0.3}
    evidence = gather(
        value,
        "Lima on Monday",
        text=text,
        positions={"/city": (9, 15), "/country": (28, 34), "/day": (43, 51)},
        logprobs=[TokenLogprob(*piece) for piece in pieces.items()],
    )
    assert evidence["/city"].probability == pytest.approx(math.exp(-0.2))
    assert evidence["/day"].confidence > evidence["/city"].confidence > evidence["/country"].confidence


def test_a_field_that_got_its_default_has_evidence():
    class Order(BaseModel):
        note: str | None = None
        currency: str = "EUR"

    evidence = gather([{}], "An order", list[Order], other_samples=[[{"currency": "EUR"}]])
    assert {pointer: found.value for pointer, found in evidence.items()} == {"/0/note": None, "/0/currency": "EUR"}
    assert all(found.agreement == 1 and found.confidence > 0.5 for found in evidence.values())
    assert gather({}, output=Order.model_json_schema()) == {}


def test_two_spellings_of_one_amount_or_time_agree():
    evidence = gather(["1.00", "09:30"], output=tuple[Decimal, time], other_samples=[[1.0, "09:30:00"]])
    assert [found.agreement for found in evidence.values()] == [1, 1]


def test_the_tag_of_a_span_is_a_label():
    value = {"spans": [{"begin": "<n>", "value": 7}]}
    assert gather(value, "It is 7", Tagged(Tag("<n>", int, "</n>")))["/spans/0/begin"].confidence > 0.5


def test_agreement_follows_items_that_moved():
    value = {"rows": [{"a": 1, "b": 2}, {"a": 3, "b": 4}], "tags": ["x", "y", "y"], "ok": True, "note": None}
    other = {"rows": [{"a": 3.0, "b": 5}], "tags": ["y", "z", "x"], "ok": 1}
    evidence = gather(value, other_samples=[other])
    assert {pointer for pointer, found in evidence.items() if found.agreement == 1} == {
        "/rows/1/a",
        "/tags/0",
        "/tags/1",
        "/note",
    }
    assert evidence["/ok"].agreement == 0.5
    assert evidence["/ok"].confidence < evidence["/note"].confidence


@pytest.mark.parametrize(
    ("samples", "index"),
    [
        (["a", "b", "b"], 1),
        (["a", "b"], 0),
        ([{"a": 1, "b": 9}, {"a": 8, "b": 2}, {"a": 1, "b": 2}], 2),
        ([[9, 8, 7, 1, 2, 3], [3, 2, 1], [1, 2, 3]], 1),
        ([[1], [], []], 1),
        ([{"a": [1]}, {"a": 1}, {"a": 1}], 1),
    ],
)
def test_the_sample_that_agrees_most_is_picked(samples, index):
    assert most_agreed(samples) == index


def test_a_near_match_casts_no_doubt_on_the_values_inside_it():
    source = "Delivery Tuesday Morning"
    beside = gather({"day": "Tuesday", "title": "Delivery Tuesday Mornings"}, source)
    assert beside["/title"].similarity < 1
    assert beside["/day"] == gather({"day": "Tuesday"}, source)["/day"]
