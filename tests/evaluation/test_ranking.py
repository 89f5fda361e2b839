"""The figures of confidence."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsonrail import Client, evaluate
from jsonrail._evaluation._ranking import Scored, auroc, bands, calibration_error, curve
from jsonrail.backends import Profile
from jsonrail.testing import Reply, ScriptedBackend

CONFIDENCES = st.sampled_from([0, 0.25, 0.5, 1]) | st.floats(0, 1)
VALUES = st.lists(st.builds(Scored, CONFIDENCES, st.booleans()), max_size=20)


@given(VALUES)
def test_auroc_is_the_share_of_pairs_in_the_right_order(values):
    pairs = [(a.confidence, b.confidence) for a in values if a.right for b in values if not b.right]
    expected = sum(1 if a > b else 0.5 if a == b else 0 for a, b in pairs) / len(pairs) if pairs else None
    assert auroc(curve(values)) == pytest.approx(expected)


def test_the_calibration_error_weighs_each_band_by_its_size():
    values = [Scored(0.95, True)] * 2 + [Scored(1, False), Scored(0.9, True), Scored(0.2, False)]
    assert bands(values) == [(1, 0.2, 0), (4, 0.95, 0.75)]
    assert calibration_error(bands(values)) == pytest.approx((0.2 + 4 * 0.2) / 5)


async def measure(labelled, precision=0.95):
    """The model always answers "Oslo", so it is confident where the prompt has that word."""

    def reply(request):
        return Reply(status=400) if "outage" in request.messages[-1]["content"] else json.dumps("Oslo")

    client = Client(ScriptedBackend(reply, _profile=Profile()), max_attempts=1)
    return await evaluate(client, labelled, str, precision=precision)


SURE = [(f"Send {n} to Oslo.", "Oslo") for n in range(60)]


@pytest.mark.anyio
async def test_copies_of_one_example_do_not_vouch_for_each_other():
    evaluation = await measure(SURE[:1] * 100)
    assert (evaluation.models[0].accepted, evaluation.models[0].accepted_precision) == (0, None)
    assert "1 labelled example cannot promise 95% precision, so nothing is accepted. Label about 50 more." in str(
        evaluation
    )


@pytest.mark.anyio
async def test_failed_calls_lower_the_share_accepted():
    doubtful = [(f"Send {n} to Lima.", "Lima") for n in range(58)]
    [model] = (await measure([*SURE, *doubtful, ("An outage", "Oslo"), ("Another outage", "Oslo")])).models
    for report in (model, model.calibrated):
        assert (report.auroc, report.accepted, report.accepted_precision, report.accepted_recall) == (1, 0.5, 1, 0.5)
    assert (model.precision, model.recall) == (60 / 118, 0.5)


@pytest.mark.anyio
@pytest.mark.parametrize(("mistakes", "precision"), [(10, 0.95), (0, 1)])
async def test_a_precision_that_cannot_be_reached_is_said(mistakes, precision):
    evaluation = await measure([*SURE, *((f"From Oslo {n} to Lima.", "Lima") for n in range(mistakes))], precision)
    assert (evaluation.models[0].threshold, evaluation.models[0].accepted) == (None, 0)
    assert "More labels would not help" in str(evaluation)
