"""The threshold's promise, on populations whose truth is known, and the regression beneath it."""

import math
import random

import pytest

from jsonrail._evaluation._fitting import Judged, fit_calibration
from jsonrail._evaluation._promise import Candidate, promise
from jsonrail._evaluation._regression import fit_weights
from jsonrail._types._features import Features
from tests.learning.simulation import WORLDS, trials


@pytest.mark.parametrize(
    "name", ["5.5% of documents wholly wrong, and no other error", "94.5% right, and only noise to go by"]
)
def test_a_precision_that_is_just_out_of_reach_is_seldom_promised(name):
    assert sum(holds for holds, _ in trials(WORLDS[name], 80, count=20, new_documents=300)) >= 18


def test_the_promise_holds_and_accepts_the_values_that_are_sure_enough():
    """Half of the values are right in 99% of cases, and the others in 90%."""
    held, shares = zip(*trials(WORLDS["two levels of confidence"], 200, count=10, new_documents=500), strict=True)
    assert sum(held) >= 9
    assert sum(shares) / len(shares) == pytest.approx(0.5, abs=0.05)


def test_sure_values_do_not_make_up_for_unsure_ones():
    """Together these are 98% right. But a batch that had only the unsure kind would be 80% right."""

    def place(document, position):
        features = Features(claim="value", field=f"/{position}", confidence=0, is_flagged=False, signs={})
        return Judged(document, features, right=position > 0 or document % 5 > 0)

    places = [place(document, position) for document in range(300) for position in range(10)]
    calibration, _ = fit_calibration(places, model="", output={}, precision=0.95)
    unsure, sure = (calibration.confidence(each.features) for each in places[:2])
    assert unsure < calibration.threshold <= sure


def test_a_precision_above_every_threshold_is_not_promised():
    assert promise(candidates(100, 1, lambda *_: False), 1, lowest=1) == (None, None)


def candidates(documents, size, is_wrong, *, is_given=lambda position: True):
    return [
        Candidate(document, not is_wrong(document, position), is_given(position), 0.98, [0.98])
        for document in range(documents)
        for position in range(size)
    ]


@pytest.mark.parametrize(("precision", "fewest"), [(0.9, 24), (0.95, 50), (0.99, 253)])
@pytest.mark.parametrize("size", [1, 20])
def test_a_promise_takes_documents_however_many_values_they_have(precision, fewest, size):
    assert promise(candidates(fewest, size, lambda *_: False), precision).threshold == 0.98
    assert promise(candidates(fewest - 1, size, lambda *_: False), precision).threshold is None


def test_errors_that_come_together_promise_less_than_as_many_that_are_scattered():
    scattered = candidates(100, 10, lambda document, position: document < 30 and position == 0)
    together = candidates(100, 10, lambda document, position: document < 3)
    assert promise(scattered, 0.95).threshold == 0.98
    threshold, more = promise(together, 0.95)
    assert threshold is None
    # The estimate supposes that the further documents are like these.
    assert promise(candidates(100 + more, 10, lambda document, _: document % 100 >= 97), 0.95).threshold == 0.98


def test_right_nulls_do_not_make_up_for_wrong_values():
    def is_wrong(document, position):
        return position == 0 and document % 10 == 0

    assert promise(candidates(200, 10, is_wrong), 0.95).threshold == 0.98
    assert promise(candidates(200, 10, is_wrong, is_given=lambda position: position == 0), 0.95) == (None, None)


def test_the_regression_finds_the_weights_that_made_the_data():
    rng, truth = random.Random(0), {"bias": 1, "sign": -2, "field 0": 0.8, "field 1": -0.8}
    rows = [{"bias": 1, "sign": rng.gauss(0, 1), f"field {number % 2}": 1} for number in range(3000)]
    chances = [1 / (1 + math.exp(-sum(truth[name] * term for name, term in row.items()))) for row in rows]
    judged = [(row, rng.random() < chance) for row, chance in zip(rows, chances, strict=True)]
    assert fit_weights(judged, {}, {"sign": 9}) == pytest.approx(truth, abs=0.2)
    assert fit_weights([], {"sign": 1}, {}) == {"sign": 1}


def test_a_few_bad_documents_do_not_show_that_more_would_not_help():
    def all_wrong(documents):
        return [Candidate(document, False, True, 0.3, [0.3]) for document in range(documents)]

    assert promise(all_wrong(5), 0.95) == (None, 45)
    assert promise(all_wrong(60), 0.95) == (None, None)
