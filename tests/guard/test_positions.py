"""Where each scalar of the value is written in the reply."""

import json
from typing import Annotated, Literal

import pytest

from jsonrail import Choice, Quoted, Regex, Tag, Tagged
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._output import compile_output
from jsonrail._sources import Source
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema import simplify
from jsonrail_schema._rewrite._targets import TARGETS
from tests.guard.feeding import INTEGER, STRING, array, obj, pieces


def written(output, text, plan=None, **options):
    """The text at each position, having checked that the cuts do not matter."""
    found = []
    for size in (1, 5, len(text)):
        guard = CallGuard(compile_output(output), plan, GuardOptions(track_positions=True, **options))
        for piece in pieces(text, size):
            guard.feed(piece)
        guard.finish()
        found.append({pointer: text[start:end] for pointer, (start, end) in guard.positions().items()})
    assert found[0] == found[1] == found[2]
    return found[0]


def test_each_scalar_and_null_has_its_token():
    text = '\ufeffSure 🚀:\n```json\n{"a/b": ["x\\n", -1.50, null], c: \'é\', "d": {}, "e": True}\n```'
    assert written({}, text) == {"/a~1b/0": '"x\\n"', "/a~1b/1": "-1.50", "/a~1b/2": "null", "/c": "'é'", "/e": "True"}


def test_a_draft_has_no_say():
    assert written({}, '{"a": 1, "b": 2}</think>{"a": 30}') == {"/a": "30"}


SCHEMA = {
    "type": "object",
    "properties": {
        "skipped": INTEGER,
        "by name": {"type": "object", "additionalProperties": INTEGER},
        "pair": {"type": "array", "prefixItems": [STRING, INTEGER], "items": False},
        "maybe": {"type": ["string", "null"]},
        "either": {"anyOf": [array(INTEGER), {"type": "object", "additionalProperties": STRING}]},
    },
    "required": ["pair"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("target", TARGETS)
def test_pointers_are_the_caller_s_whatever_shape_was_sent(target):
    data = {"by name": {"ann": 11, "bo": 12}, "pair": ["p", 13], "maybe": "m", "either": {"k": "v"}}
    plan = simplify(SCHEMA, target)
    assert written(SCHEMA, json.dumps(plan.encode(data)), plan) == {
        "/by name/ann": "11",
        "/by name/bo": "12",
        "/pair/0": '"p"',
        "/pair/1": "13",
        "/maybe": '"m"',
        "/either/k": '"v"',
    }


def test_a_value_that_comes_before_its_key_does_not_get_the_key_s_position():
    schema = obj(names={"type": "object", "additionalProperties": STRING})
    text = '{"names": [{"value": "a", "key": "a"}, {"key": "b", "value": "c"}]}'
    assert written(schema, text, simplify(schema, "openai")) == {"/names/b": '"c"'}


def test_the_values_inside_a_string_of_json_have_no_position():
    schema, data = INTEGER, 1
    for _ in range(8):
        schema, data = obj(a=schema), {"a": data}
    plan = simplify(schema, "azure")
    assert written(schema, json.dumps(plan.encode(data)), plan) == {}


def test_what_was_left_out_has_no_position_and_shifts_the_rest():
    output = tuple[list[tuple[int, Annotated[str, Quoted()]]], Annotated[str | None, Quoted()]]
    found = written(output, '[[[1, "cake"], [2, "tea"], [3, "pie"]], "bun"]', source=Source("Tea"))
    assert found == {"/0/0/0": "2", "/0/0/1": '"tea"'}


def test_a_coerced_value_keeps_the_positions_that_still_hold():
    output = tuple[Literal["ebb"], list[int]]
    assert written(output, '["EBB", "[1]"]', coerce=True) == {"/0": '"EBB"'}
    assert written(obj(a=INTEGER), '{"result": {"a": 1}}', coerce=True) == {}


def test_tagged_and_text_outputs_have_positions():
    tagged = Tagged(Tag("<a>", list[int], "</a>"))
    assert written(tagged, "So <a>[1]</a>, <a>[22]</a>") == {"/spans/0/value/0": "1", "/spans/1/value/0": "22"}
    assert written(Choice("yes", "no"), "<think>no</think>\n yes\n") == {"": "yes"}
    assert written(Regex(r"(?=\d)\d+"), " 12 ") == {"": "12"}
    assert written(Literal["ebb", "flood"], " flood.\n") == {"": "flood"}


def test_json_lines_have_positions():
    assert written(array(obj(a=INTEGER)), '{"a": 1}\n{"a": 22}', coerce=True) == {"/0/a": "1", "/1/a": "22"}
