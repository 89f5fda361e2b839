"""Fits a calibration to judged answers.

A scorer flatters the values that it was fitted on. So the documents are dealt into five folds, and each fold is also
scored by a scorer that is fitted on the other four. Those probabilities are the ones to report and to test.
"""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from jsonrail._evaluation._promise import Candidate, promise
from jsonrail._evaluation._regression import fit_weights
from jsonrail._types._calibration import Calibration, probability
from jsonrail._types._features import Claim, Features

_FOLDS = 5
#: A scorer has so few weights that it learns no more from further rows. The threshold is still tested on all of them.
_MOST_ROWS = 5_000
#: The weights stay near these until the labels say otherwise. They are rounded from a regression on the default model's
#: answers for the pools of the benchmark `learning`.
_PRIORS: dict[Claim, dict[str, float]] = {
    "value": {
        "confidence": 1.2,
        "labels' support": 1.3,
        "example has it": 0.8,
        "example has it elsewhere": -2.5,
        "example nearly has it": -1.5,
        "example has its form": 0.5,
        "example's value passed over": -0.7,
        "foreign words": -0.4,
        "filler at an end": -0.3,
    },
    "null": {
        "confidence": 0.6,
        "labels' support": 1.5,
        "other values": 1.0,
        "example's value passed over": -2.3,
        "example's value given elsewhere": -1.1,
        "words left over": -0.4,
        "left over in its spot": -0.7,
    },
    "list": {},
}

Weights = Mapping[Claim, Mapping[str, float]]


class Judged(NamedTuple):
    """A place in a labelled answer."""

    #: The documents are numbered from 0, and examples with the same prompt are one document.
    document: int
    features: Features
    right: bool


def fit_calibration(
    places: Sequence[Judged], *, model: str, output: Mapping[str, str], precision: float
) -> tuple[Calibration, list[float]]:
    """Return the calibration, and the confidence that it would give each place if it had not seen that document."""
    weights = _fit(places, {})
    folds = [_fit([place for place in places if place.document % _FOLDS != fold], weights) for fold in range(_FOLDS)]
    candidates = []
    for document, features, right in places:
        if not features.is_flagged:
            # The scorer that will be used differs a little from the folds', so the threshold must hold for it too.
            held_out, final = _score(folds[document % _FOLDS], features), _score(weights, features)
            candidates.append(Candidate(document, right, features.claim == "value", held_out, (held_out, final)))
    # Each accepted value must be as likely as the precision by itself. If sure values could make up for unsure ones,
    # the promise would fail on any batch that has fewer easy rows than the labelled ones had.
    threshold, more = promise(candidates, precision, lowest=precision)
    calibration = Calibration(
        model=model,
        precision=precision,
        threshold=threshold,
        labels=len({place.document for place in places}),
        more_labels=more,
        output=output,
        weights=weights,
    )
    by_fold = [replace(calibration, weights=fold) for fold in folds]
    return calibration, [by_fold[place.document % _FOLDS].confidence(place.features) for place in places]


def _fit(places: Sequence[Judged], start: Weights) -> Weights:
    weights = {}
    for claim, prior in _PRIORS.items():
        own = [place for place in places if place.features.claim == claim]
        # A fixed stride could keep in step with the fields, and meet only some of them.
        if len(own) > _MOST_ROWS:
            own = random.Random(0).sample(own, _MOST_ROWS)
        fitted = fit_weights([(place.features.terms, place.right) for place in own], prior, start.get(claim, {}))
        weights[claim] = {name: round(weight, 4) for name, weight in sorted(fitted.items())}
    return weights


def _score(weights: Weights, features: Features) -> float:
    return probability(weights[features.claim], features.terms)
