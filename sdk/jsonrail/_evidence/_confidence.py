"""Scores a value by whichever signs there are.

The score is a logistic function of a sum, and each sign adds to the sum or takes from it. A sign that is missing
adds nothing, so a value about which nothing is known scores a little above one half. The weights are rounded from a
logistic regression on labelled extractions by small models. They rank values well, but they are not calibrated.

For example, a name that is in the source starts at 0.5 + 0.25. If a likelier field has claimed the same passage, it
loses 0.6 + 0.6, and its score is about 0.4 before its own tokens are counted.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jsonrail._evidence._fields import Field, Kind
from jsonrail._evidence._places import Place
from jsonrail._sources import Span

_PRIOR = 0.5

_IN_SOURCE = 0.25
# A model that copies a value keeps its case. One that recalls a word, which the source happens to have, may not.
_IN_SOURCE_RESPELT = -0.75
_NEAR_MATCH = -1.0
# A value from another row of a table than the rest of its item is most often a slip of one line.
_ON_ANOTHER_ROW = -1.5
_NOT_IN_SOURCE = -4.0
# A term that the source lacks may be a judgement, such as a sentiment, so that alone does not make it doubtful.
_TERM_NOT_IN_SOURCE = -0.4
# Nothing can confirm such a term either, so it never ranks high.
_BEST_FOR_ABSENT_TERM = 0.1
# A model that repeats a row is very sure of its tokens, so they must not lift the copy out of doubt.
_BEST_FOR_DOUBLED = -1.5
# A model with nothing to say often repeats the key, as in {"playlist": "playlist"}.
_ECHOES_KEY = -0.7

_SHARES_PASSAGE = -0.6
_SHARES_PASSAGE_WITH_LIKELIER = -0.6
_CONTAINS_RIVAL = -0.7
_OVERLAPS_RIVAL = -0.2

# These multiply the log-odds of the value's least likely token, and of all its tokens together.
_WEAKEST_TOKEN = 0.3
_ALL_TOKENS = 0.15
# A probability that is closer than this to 0 or 1 says little more.
_SMOOTHING = 1e-3

# This multiplies how far the agreement is above or below the neutral share.
_AGREEMENT = 4.0
_NEUTRAL_AGREEMENT = 0.6


class Rival(NamedTuple):
    """Another value whose place overlaps that of the value in question."""

    span: Span
    probability: float | None


@dataclass(frozen=True)
class Signs:
    """All that is known about one value."""

    field: Field
    has_source: bool
    place: Place | None
    rivals: Sequence[Rival]
    logprobs: Sequence[float] | None
    probability: float | None
    agreement: float | None


def confidence(signs: Signs) -> float:
    """Return a score between 0 and 1."""
    total = _PRIOR + _from_logprobs(signs) + _from_agreement(signs)
    if signs.has_source and signs.field.kind.may_be_copied:
        total += _from_place(signs) + _from_rivals(signs)
        if signs.field.kind is Kind.TERM and signs.place is None:
            total = min(total, _BEST_FOR_ABSENT_TERM)
    if signs.place and signs.place.is_doubled:
        total = min(total, _BEST_FOR_DOUBLED)
    return 1 / (1 + math.exp(-total))


def _from_place(signs: Signs) -> float:
    place, value = signs.place, signs.field.value
    if place is None:
        return _TERM_NOT_IN_SOURCE if signs.field.kind is Kind.TERM else _NOT_IN_SOURCE
    if place.similarity < 1:
        return _NEAR_MATCH
    if place.is_on_another_row:
        return _ON_ANOTHER_ROW
    score = _IN_SOURCE_RESPELT if place.differs_in_case else _IN_SOURCE
    if isinstance(value, str) and value.casefold() in signs.field.key_words:
        score += _ECHOES_KEY
    return score


def _from_rivals(signs: Signs) -> float:
    """Only the worst of the conflicts counts."""
    if signs.place is None:
        return 0.0
    span = signs.place.span
    return min((_from_rival(span, signs.probability, rival) for rival in signs.rivals), default=0.0)


def _from_rival(span: Span, probability: float | None, rival: Rival) -> float:
    if rival.span == span:
        if probability is not None and rival.probability is not None and rival.probability > probability:
            return _SHARES_PASSAGE + _SHARES_PASSAGE_WITH_LIKELIER
        return _SHARES_PASSAGE
    if span.start <= rival.span.start and rival.span.end <= span.end:
        return _CONTAINS_RIVAL
    return _OVERLAPS_RIVAL


def _from_logprobs(signs: Signs) -> float:
    logprobs = signs.logprobs
    if logprobs is None:
        return 0.0
    if signs.field.kind is Kind.PROSE:
        # A sentence can be worded in many ways, so the product of its tokens would only measure its length.
        return (_WEAKEST_TOKEN + _ALL_TOKENS) * log_odds(math.exp(sum(logprobs) / len(logprobs)))
    return _WEAKEST_TOKEN * log_odds(math.exp(min(logprobs))) + _ALL_TOKENS * log_odds(math.exp(sum(logprobs)))


def log_odds(probability: float) -> float:
    return math.log((probability + _SMOOTHING) / (1 - probability + _SMOOTHING))


def _from_agreement(signs: Signs) -> float:
    if signs.agreement is None:
        return 0.0
    score = _AGREEMENT * (signs.agreement - _NEUTRAL_AGREEMENT)
    if signs.field.kind is Kind.PROSE:
        # Samples seldom word a sentence alike, even when they all mean the same.
        return max(score, 0.0)
    return score
