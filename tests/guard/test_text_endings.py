"""Where a reply ends: whitespace never cuts a text short, and an answer that nothing can extend is complete."""

from typing import Annotated, Literal

import pytest
from pydantic import Field

from jsonrail import Choice, Grammar, Guard, Regex, Runaway, SyncClient, Tag, Tagged, Truncated
from jsonrail.testing import Reply, ScriptedBackend
from tests.guard.feeding import COUNT, error, outcome, value

TAG, SPAN = Tag("<a>", COUNT, "</a>"), '<a>{"count": 1}</a>'
TEXTS = [Regex(r"[\s\S]+"), Regex(r"Total\s*\d*"), Regex(r"(?=T)[\s\S]+"), Grammar("root ::= [^.]+", "gbnf")]
RATING = Annotated[int, Field(ge=1, le=10)]


@pytest.mark.parametrize("output", TEXTS, ids=repr)
@pytest.mark.parametrize("space", [" ", "\n"])
def test_whitespace_in_a_text_gives_all_of_it_or_an_error(output, space):
    text = "Total" + space * 70 + "12"
    assert value(output, text) == text
    found = error(output, "Total" + space * 700 + "12")
    assert (type(found), found.kind) == (Runaway, "whitespace")


def test_whitespace_between_tags_gives_all_of_them_or_an_error():
    assert len(value(Tagged(TAG), SPAN + " " * 70 + SPAN).spans) == 2
    assert type(error(Tagged(TAG), SPAN + " " * 700 + SPAN)) is Runaway


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (Regex(r"\d+"), "12"),
        (Regex(r"\d+\s*"), "12"),
        (Grammar('root ::= "(" root? ")" [ \\n]*', "gbnf"), "(())"),
        (Tagged(TAG, stop_after_first=True), SPAN),
    ],
)
def test_endless_whitespace_where_nothing_else_may_come_is_dropped_and_reported(output, text):
    found = outcome(output, text + "\n" * 100)
    assert getattr(found.value, "text", found.value) == text
    assert [(repair.kind, repair.offset) for repair in found.repairs] == [("whitespace", len(text))]


@pytest.mark.parametrize(
    ("output", "whole", "open_ended"),
    [
        (Choice("yes", "yes, but", "no"), "no", "yes"),
        (Choice("a", "ab"), "a\n", "\n"),
        (Regex(r"\d{2,3}"), "123", "12"),
        (Regex(r"(?!0)\d{2,3}"), "123", "12"),
        (Grammar('root ::= "(" root* ")" "!"?', "gbnf"), "()!", "()"),
        (Tagged(TAG, stop_after_first=True), SPAN, SPAN[:-1]),
        (Literal["no", "not sure"], '"no"', '"no'),
        (Literal["no", "not sure"], "not sure", "no"),
        (bool, "true", "tru"),
        (int | None, "null", "1"),
        (int, "12\n", "12"),
        (float, "1.5 ", "1.5"),
        (Literal[1, 2, 10], "2", "1"),
        (RATING, "2", "1"),
        (RATING, "10", "11"),
        ({"type": "integer", "maximum": 5}, "5", "-5"),
        ({"type": "number", "maximum": 5}, "4 ", "4"),
    ],
    ids=repr,
)
def test_an_answer_is_complete_when_nothing_can_extend_it(output, whole, open_ended):
    for text in (whole, open_ended):
        guard = Guard(output)
        guard.feed(text)
        assert guard.complete is (text == whole), text


def test_a_complete_answer_passes_at_the_token_limit():
    def ask(text):
        with SyncClient(ScriptedBackend(Reply(text, finish="length")), backoff=0) as client:
            return client.structured("Is ice warm?", Choice("yes", "yes, but", "no"), max_tokens=1)

    assert ask("no") == "no"
    with pytest.raises(Truncated):
        ask("yes")
