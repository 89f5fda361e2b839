"""Logistic regression by Newton's method, on rows that each have few of the terms.

The weights have a normal prior. With few rows they stay near its means, and no weight can grow without bound when all
the rows are right.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from jsonrail._types._calibration import probability

#: The terms of one row by their names, and whether the row is right.
Row = tuple[Mapping[str, float], bool]

_PRIOR_VARIANCE = 0.8
# The share of right values can be anything from none to all, so the data alone should decide the bias.
_PRIOR_VARIANCE_OF_BIAS = 25.0
_MOST_STEPS = 40
_TOLERANCE = 1e-3


def fit_weights(rows: Sequence[Row], prior: Mapping[str, float], start: Mapping[str, float]) -> dict[str, float]:
    """Return the likeliest weights. `prior` has the means that are not 0, and `start` only saves steps."""
    names = dict.fromkeys([*(name for terms, _ in rows for name in terms), *prior])
    weights = {name: start.get(name, prior.get(name, 0.0)) for name in names}
    loss = _loss(rows, prior, weights)
    for _ in range(_MOST_STEPS):
        step, size = _newton_step(rows, prior, weights), 1.0
        # Far from the optimum, a whole step may overshoot.
        while True:
            tried = {name: weight + size * step[name] for name, weight in weights.items()}
            tried_loss = _loss(rows, prior, tried)
            if tried_loss <= loss or size < _TOLERANCE:
                break
            size /= 2
        gain, weights, loss = loss - tried_loss, tried, tried_loss
        if gain < _TOLERANCE:
            break
    return weights


def _variance(name: str) -> float:
    return _PRIOR_VARIANCE_OF_BIAS if name == "bias" else _PRIOR_VARIANCE


def _loss(rows: Sequence[Row], prior: Mapping[str, float], weights: Mapping[str, float]) -> float:
    loss = sum((weight - prior.get(name, 0.0)) ** 2 / (2 * _variance(name)) for name, weight in weights.items())
    for terms, right in rows:
        chance = probability(weights, terms)
        loss -= math.log(max(chance if right else 1 - chance, 1e-15))
    return loss


def _newton_step(rows: Sequence[Row], prior: Mapping[str, float], weights: Mapping[str, float]) -> dict[str, float]:
    gradient = {name: (prior.get(name, 0.0) - weight) / _variance(name) for name, weight in weights.items()}
    hessian = {name: defaultdict(float, {name: 1 / _variance(name)}) for name in weights}
    for terms, right in rows:
        chance = probability(weights, terms)
        for name, term in terms.items():
            gradient[name] += (right - chance) * term
            line, scale = hessian[name], chance * (1 - chance) * term
            for other, other_term in terms.items():
                line[other] += scale * other_term
    return _solve(hessian, gradient)


def _solve(matrix: Mapping[str, defaultdict[str, float]], vector: dict[str, float]) -> dict[str, float]:
    """Solve a symmetric system by Gaussian elimination, which uses up both arguments.

    The sparsest lines go first. No row has the terms of two fields, so an output with hundreds of fields stays cheap.
    """
    order = sorted(matrix, key=lambda name: len(matrix[name]))
    for name in order:
        line = matrix[name]
        for other in [other for other in line if other != name]:
            factor = matrix[other].pop(name) / line[name]
            vector[other] -= factor * vector[name]
            for column, entry in line.items():
                if column != name:
                    matrix[other][column] -= factor * entry
    solution: dict[str, float] = {}
    for name in reversed(order):
        known = sum(entry * solution[column] for column, entry in matrix[name].items() if column != name)
        solution[name] = (vector[name] - known) / matrix[name][name]
    return solution
