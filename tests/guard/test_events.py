"""Events, snapshots and items. The invariants of partials are in test_properties.py."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from jsonrail import Guard, InvalidOutput, TextAdded, ValueDone
from jsonrail_schema import simplify
from tests.guard.feeding import INTEGER, STRING, array, error, outcome


def snapshots(guard, text):
    seen = []
    for char in text:
        guard.feed(char)
        if guard.snapshot() not in seen[-1:]:
            seen.append(guard.snapshot())
    return seen


def test_events_come_in_the_order_of_the_text():
    assert outcome({}, '{"a/b": ["hi", 12, ""], "c": null}').events == [
        TextAdded("/a~1b/0", "hi"),
        ValueDone("/a~1b/0", "hi"),
        ValueDone("/a~1b/1", 12),
        ValueDone("/a~1b/2", ""),
        ValueDone("/a~1b", ["hi", 12, ""]),
        ValueDone("/c", None),
        ValueDone("", {"a/b": ["hi", 12, ""], "c": None}),
    ]


def test_text_is_announced_with_the_piece_that_brings_it():
    guard = Guard({})
    assert guard.feed('["ab') == [TextAdded("/0", "ab")]
    assert guard.feed("c\\") == [TextAdded("/0", "c")]
    assert guard.feed('n"') == [TextAdded("/0", "\n")]
    assert guard.feed(",") == [ValueDone("/0", "abc\n")]


def test_numbers_literals_and_enum_values_appear_whole():
    guard = Guard({"prefixItems": [INTEGER, {}, {"enum": ["open", "open_urgent"]}, STRING]})
    assert [seen[-1] for seen in snapshots(guard, '[123, true, "open_urgent", "ab"]')[1:]] == [
        *(123, True, "open_urgent"),
        *("", "a", "ab"),
    ]


def test_a_number_at_the_root_is_whole_only_at_the_end():
    guard = Guard(int)
    assert (guard.feed("12"), guard.snapshot()) == ([], None)
    assert (guard.finish(), guard.drain()) == (12, [ValueDone("", 12)])


def test_nothing_done_to_a_partial_reaches_the_result():
    guard = Guard({})
    for event in guard.feed('{"a": [1], "b": {"c": 2}, '):
        if isinstance(event.value, list | dict):
            event.value.clear()
    guard.snapshot().clear()
    guard.feed('"d": 3}')
    assert guard.finish() == {"a": [1], "b": {"c": 2}, "d": 3}


class Line(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def is_lower(cls, name):
        assert name.islower()
        return name


class Order(BaseModel):
    kind: Literal["order"]
    rows: list[Line]


class Tally(BaseModel):
    kind: Literal["tally"]
    rows: list[float]


def items(output, text, parent):
    guard = Guard(output)
    done = [event for event in guard.feed(text) if type(event) is ValueDone and event.pointer]
    return [guard.item(e.pointer, e.value) for e in done if e.pointer.rpartition("/")[0] == parent]


def test_an_item_has_its_own_type_before_the_list_ends():
    assert items(Order, '{"rows": [{"name": "a"}, {"name": "b"}, {"na', "/rows") == [Line(name="a"), Line(name="b")]
    assert items(tuple[Line, float], '[{"name": "a"}, "1.5"]', "") == [Line(name="a"), 1.5]
    assert items(array(array(INTEGER)), "[[1], [2", "") == [[1]]


def test_an_item_has_the_type_of_the_branch_that_the_reply_took():
    assert repr(items(Order | Tally, '{"kind": "tally", "rows": [1, ', "/rows")) == "[1.0]"


def test_an_item_goes_through_its_validators():
    with pytest.raises(InvalidOutput) as caught:
        items(list[Line], '[{"name": "a"}, {"name": "B"}, ', "")
    assert caught.value.pointer == "/1/name"


SCORES = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"by": {"type": "object", "additionalProperties": {"maximum": 9, **INTEGER}}, "note": STRING},
        "required": ["by"],
    },
}


def test_a_rewritten_reply_is_seen_in_the_caller_s_shape():
    plan, data = simplify(SCORES, "openai"), [{"by": {"ann": 1, "bo": 2}}, {"by": {}, "note": "hi"}]
    wire = plan.encode(data)
    assert wire != data
    assert outcome(SCORES, json.dumps(wire), plan=plan).events == outcome(SCORES, json.dumps(data)).events
    assert snapshots(Guard(SCORES, plan=plan), json.dumps(wire))[-1] == data


def test_text_that_a_decoder_held_back_does_not_move_the_offset():
    schema = {"anyOf": [array(INTEGER), {"additionalProperties": INTEGER, "propertyNames": {"maxLength": 2}}]}
    plan = simplify(schema, "openai")
    assert error(schema, '{"value": {"optic": 1}}', plan=plan).offset == len('{"value": {"op')


def test_a_rewritten_reply_is_held_to_the_original_schema():
    plan = simplify(SCORES, "openai")
    text = json.dumps(plan.encode([{"by": {"ann": 1}}])).replace("1", "10")
    found = error(SCORES, text, plan=plan)
    assert (found.keyword, found.pointer) == ("maximum", "/0/by/ann")
