"""AUROC and thresholds."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsonrail import Client, evaluate
from jsonrail._evaluation._ranking import Scored, auroc, choose_threshold, cross_validate, curve
from jsonrail.backends import Profile
from jsonrail.testing import Reply, ScriptedBackend

CONFIDENCES = st.sampled_from([0, 0.25, 0.5, 1]) | st.floats(0, 1)
VALUES = st.lists(st.builds(Scored, CONFIDENCES, st.booleans()), max_size=20)


@given(VALUES)
def test_auroc_is_the_share_of_pairs_in_the_right_order(values):
    pairs = [(a.confidence, b.confidence) for a in values if a.right for b in values if not b.right]
    expected = sum(1 if a > b else 0.5 if a == b else 0 for a, b in pairs) / len(pairs) if pairs else None
    assert auroc(curve(values)) == pytest.approx(expected)


@given(VALUES, st.sampled_from([0.5, 0.8, 1]))
def test_the_threshold_accepts_the_most_values_that_reach_the_precision(values, precision):
    def accepted(threshold):
        return [value.right for value in values if value.confidence >= threshold]

    candidates = [accepted(value.confidence) for value in values]
    best = max((rights for rights in candidates if sum(rights) / len(rights) >= precision), key=len, default=None)
    threshold = choose_threshold(curve(values), precision)
    assert (None if threshold is None else accepted(threshold)) == best


def test_a_threshold_has_no_more_digits_than_it_needs():
    assert choose_threshold(curve([Scored(0.87654, True), Scored(0.5, False)]), 1) == 0.87
    assert choose_threshold(curve([Scored(0.87654, True), Scored(0.8761, False)]), 1) == 0.8765


def test_a_threshold_is_scored_on_examples_that_it_was_not_chosen_on():
    sure, lucky, wrong = Scored(0.99, True), Scored(0.2, True), Scored(0.5, False)
    examples = [[sure, lucky]] * 4 + [[wrong]]
    # On all five examples the threshold is perfect. Chosen without the last, it is low enough to let that one pass.
    assert choose_threshold(curve(value for example in examples for value in example), 1) == 0.99
    assert cross_validate(examples, 1) == [sure] * 4 + [wrong]


async def measure(labelled, precision=1):
    """The model always answers "Oslo", so it is confident where the prompt has that word."""

    def reply(request):
        return Reply(status=400) if "outage" in request.messages[-1]["content"] else json.dumps("Oslo")

    client = Client(ScriptedBackend(reply, _profile=Profile()), max_attempts=1)
    return await evaluate(client, labelled, str, precision=precision)


SURE = [(f"Send {n} to Oslo.", "Oslo") for n in range(8)]


@pytest.mark.anyio
async def test_copies_of_one_example_do_not_vouch_for_each_other():
    evaluation = await measure(SURE[:1] * 10)
    assert (evaluation.models[0].accepted, evaluation.models[0].accepted_precision) == (0, None)
    assert "The threshold is uncertain" in str(evaluation)


@pytest.mark.anyio
async def test_failed_calls_lower_the_share_accepted():
    doubtful = [(f"Send {n} to Lima.", "Lima") for n in range(6)]
    [model] = (await measure([*SURE, *doubtful, ("An outage", "Oslo"), ("Another outage", "Oslo")])).models
    assert (model.auroc, model.accepted, model.accepted_precision) == (1, 0.5, 1)


@pytest.mark.anyio
async def test_a_precision_that_cannot_be_reached_is_said():
    evaluation = await measure([*SURE, ("From Oslo to Lima.", "Lima")], precision=0.95)
    assert (evaluation.models[0].threshold, evaluation.models[0].accepted) == (None, 0)
    assert "No threshold gives 95% precision" in str(evaluation)
