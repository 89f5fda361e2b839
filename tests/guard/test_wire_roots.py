"""A root whose wire form has another JSON type than the caller's."""

import json
from typing import Any

import pytest
from pydantic import TypeAdapter

from jsonrail import Guard
from jsonrail_schema import simplify
from jsonrail_schema._rewrite._targets import TARGETS


def read(output, target, text):
    schema = output if isinstance(output, dict) else TypeAdapter(output).json_schema()
    plan = simplify(schema, target)
    guard = Guard(output, plan=plan)
    for character in text(plan):
        guard.feed(character)
    return guard.finish()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("output", "value"),
    [
        (dict[str, Any] | None, {"a": 1}),
        (dict[str, Any] | None, None),
        (dict[str, Any] | list[int], {"value": [1]}),
        (dict[int, str], {}),
        (dict[str, int] | float, 3),
        (tuple[int, ...], ()),
        ({"enum": [[1, 2], [3]]}, [3]),
    ],
)
def test_the_plans_own_form_is_read(output, value, target):
    plain = json.loads(json.dumps(value))
    assert read(output, target, lambda plan: json.dumps(plan.encode(plain))) == value


@pytest.mark.parametrize(
    ("output", "value"), [(dict[str, Any], {"value": {"amount": 3}}), (dict[str, int], {"value": 3, "more": 4})]
)
def test_a_map_in_the_callers_shape_may_have_the_wrappers_key(output, value):
    assert read(output, "generic", lambda _: json.dumps(value)) == value
