"""Scores a value by whichever signs there are.

The score is a logistic function of a sum, and each sign adds to the sum or takes from it. A sign that is missing
adds nothing, so a value about which nothing is known scores a little above one half. The weights are round numbers,
chosen on labelled extractions by small models. They rank values well, but they are not calibrated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jsonrail._evidence._fields import Field, Kind
from jsonrail._evidence._places import Place

_PRIOR = 0.5
_IN_SOURCE = 0.5
_NEAR_MATCH = -1.0
_NOT_IN_SOURCE = -3.0
_SAME_PLACE_AS_RIVAL = -1.0
_LESS_LIKELY_THAN_RIVAL = -1.0
_LOG_ODDS = 0.5
_AGREEMENT = 4.0

# Probabilities closer than this to 0 or 1 say no more.
_MIN_PROBABILITY = 1e-4


@dataclass(frozen=True)
class Signs:
    """All that is known about one value."""

    field: Field
    has_source: bool
    place: Place | None
    logprobs: Sequence[float] | None
    agreement: float | None
    #: The place and the probability of each other value whose place overlaps this one's.
    rivals: Sequence[tuple[Place, float | None]]


def confidence(signs: Signs) -> float:
    total = _PRIOR + _from_source(signs) + _from_rivals(signs) + _from_logprobs(signs) + _from_agreement(signs)
    return 1 / (1 + math.exp(-total))


def _from_source(signs: Signs) -> float:
    if not signs.has_source or signs.field.kind is not Kind.FACT:
        return 0.0
    if signs.place is None:
        return _NOT_IN_SOURCE
    return _IN_SOURCE if signs.place.similarity == 1 else _NEAR_MATCH


def _from_rivals(signs: Signs) -> float:
    if signs.field.kind is not Kind.FACT or not signs.rivals:
        return 0.0
    score = _SAME_PLACE_AS_RIVAL
    if signs.logprobs is not None:
        own = math.exp(sum(signs.logprobs))
        if any(probability is not None and probability > own for _, probability in signs.rivals):
            score += _LESS_LIKELY_THAN_RIVAL
    return score


def _from_logprobs(signs: Signs) -> float:
    if signs.logprobs is None:
        return 0.0
    logprob = sum(signs.logprobs)
    if signs.field.kind is Kind.PROSE:
        # A sentence can be worded in many ways, so the product of its tokens would only measure its length.
        logprob /= len(signs.logprobs)
    probability = math.exp(logprob)
    return _LOG_ODDS * math.log((probability + _MIN_PROBABILITY) / (1 - probability + _MIN_PROBABILITY))


def _from_agreement(signs: Signs) -> float:
    if signs.agreement is None:
        return 0.0
    score = _AGREEMENT * (signs.agreement - 0.6)
    # Samples seldom word a sentence alike, even when they all mean the same.
    return max(score, 0.0) if signs.field.kind is Kind.PROSE else score
