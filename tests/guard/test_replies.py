"""The shared replies, each fed whole, by character, by byte and split at every offset."""

import pytest

from jsonrail import InvalidOutput, Runaway, Truncated
from tests.guard.feeding import error, value
from tests.support.cases import REPLIES


@pytest.mark.parametrize("case", [case for case in REPLIES if "value" in case], ids=lambda case: case["note"])
def test_a_reply_gives_its_value(case):
    assert value(case["schema"], case["text"]) == case["value"]


@pytest.mark.parametrize("case", [case for case in REPLIES if "error" in case], ids=lambda case: case["note"])
def test_a_reply_gives_its_error(case):
    reason = case["error"]
    expected = Runaway if "runaway" in reason else Truncated if "truncated" in reason else InvalidOutput
    assert type(error(case["schema"], case["text"])) is expected
