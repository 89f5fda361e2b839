"""The shared replies, each fed whole, by character, by byte and split at every offset."""

import pytest

from jsonrail import InvalidOutput, Runaway, Truncated
from tests.guard.feeding import error, outcome, value
from tests.support.cases import MORE_REPLIES, REPLIES


@pytest.mark.parametrize("case", [case for case in REPLIES if "value" in case], ids=lambda case: case["note"])
def test_a_reply_gives_its_value(case):
    assert value(case["schema"], case["text"]) == case["value"]


@pytest.mark.parametrize("case", [case for case in REPLIES if "error" in case], ids=lambda case: case["note"])
def test_a_reply_gives_its_error(case):
    reason = case["error"]
    expected = Runaway if "runaway" in reason else Truncated if "truncated" in reason else InvalidOutput
    assert type(error(case["schema"], case["text"])) is expected


@pytest.mark.parametrize("case", MORE_REPLIES, ids=lambda case: case["id"])
def test_a_reply_with_one_meaning_gives_it_and_any_other_is_an_error(case):
    found = outcome(case["schema"], case["text"], coerce=case.get("coerce", False))
    if "error" in case:
        assert type(found.error) is (Truncated if "truncated" in case["error"] else InvalidOutput)
    elif found.error:
        assert case.get("may_refuse"), found.error
    else:
        assert found.value == case["value"]


@pytest.mark.parametrize("case", [case for case in MORE_REPLIES if "value" in case], ids=lambda case: case["id"])
def test_what_strict_reading_refuses_is_refused_or_reported(case):
    if not outcome(case["schema"], case["text"], repair=False).error:
        assert not outcome(case["schema"], case["text"], coerce=True).repairs
    elif case.get("coerce"):
        assert error(case["schema"], case["text"])
        assert outcome(case["schema"], case["text"], coerce=True).repairs
    elif not case.get("may_refuse"):
        assert outcome(case["schema"], case["text"]).repairs


@pytest.mark.parametrize("case", [case for case in REPLIES if "value" in case], ids=lambda case: case["note"])
def test_coerce_keeps_the_value_of_a_reply_that_does_not_need_it(case):
    assert value(case["schema"], case["text"], coerce=True) == case["value"]
