"""For random types and replies: whatever a typed view shows is the start of the value that the reply ends with."""

import json
import os
from random import Random

import pytest
from pydantic import BaseModel

from jsonrail import InvalidOutput
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._output import compile_output
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema import simplify
from tests.support.random_types import RandomTypes, random_reply

TYPES = int(os.environ.get("JSONRAIL_RANDOM_TYPES", "30"))


def is_start_of(view, whole):
    if type(view) is not type(whole):
        return False
    if isinstance(view, BaseModel):
        return all(is_start_of(getattr(view, name), getattr(whole, name)) for name in view.model_fields_set)
    if isinstance(view, dict):
        return all(key in whole and is_start_of(member, whole[key]) for key, member in view.items())
    if isinstance(view, list | tuple):
        return len(view) <= len(whole) and all(map(is_start_of, view, whole))
    return whole.startswith(view) if isinstance(view, str) else view == whole


@pytest.mark.parametrize("target", ["openai", "local"])
def test_every_view_is_the_start_of_the_value(target):
    unfinished = 0
    for seed in range(TYPES):
        random = Random(seed)
        compiled = compile_output(RandomTypes(random).kind(depth=1 + seed % 3).annotation)
        plan = simplify(compiled.schema, target)
        for _ in range(2):
            text = json.dumps(random_reply(plan.schema, random))
            guard, views = CallGuard(compiled, plan, GuardOptions()), []
            try:
                for character in text:
                    guard.feed(character)
                    views.append(guard.typed_snapshot())
                whole = guard.finish()
            except InvalidOutput:
                continue
            shown = [view for view in views if view is not None and view is not whole]
            assert [view for view in shown if not is_start_of(view, whole)][:1] == [], (seed, text, whole)
            unfinished += len(shown)
    assert unfinished > 10 * TYPES
