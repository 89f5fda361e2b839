"""Chooses a threshold whose precision holds on new examples, with 90% confidence.

The threshold that is best in hindsight falls short on new examples about half the time. So each candidate is a
statistical test, as in Learn then Test (arXiv 2110.01052): are the errors among the accepted values too few for a
precision below the wanted one to explain? The candidates are tested in a fixed order, from a high one downwards, until
one fails. That way the many tests together are wrong no more often than one.

The values of one document err together, so they count for less than as many independent ones. The test divides both
counts by the design effect, as surveys of households do. With few errors, the labels cannot show how errors cluster, so
the estimate includes one imagined document in which everything is wrong. For example, a precision of 95% takes 50
documents without an error, however many values each of them has.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

_CONFIDENCE = 0.9
_CRITICAL = NormalDist().inv_cdf(_CONFIDENCE)
_CANDIDATES = [*(step / 1000 for step in range(999, 950, -1)), *(step / 100 for step in range(95, 0, -1))]
#: A threshold that accepts less than this share of the values is not worth labelling more for.
_WORTHWHILE = 0.1
#: Nor is one that would take more labels than this.
_MOST_LABELS = 100_000


class Candidate(NamedTuple):
    """A labelled value, null or list that a threshold may accept."""

    document: int
    right: bool
    #: Whether it is a value, and not a null or a list.
    is_given: bool
    #: Its probability by a scorer that has not seen its document.
    probability: float
    #: What a threshold is compared with. If there are several versions of that, the precision must hold under each.
    scores: Sequence[float]


class Promise(NamedTuple):
    threshold: float | None
    #: About how many more documents it would take to get a threshold, or `None` if no number would do.
    more_documents: int | None


@dataclass(frozen=True)
class _Tally:
    """The values that a threshold accepts, and how many independent ones they are worth."""

    count: float
    wrong: float
    design_effect: float

    def margin(self, precision: float, times: float = 1) -> float:
        """Return by how many standard deviations the errors are fewer than allowed, with so many `times` the data."""
        if not self.count or precision == 1:
            return -math.inf
        count, wrong = (times * number / self.design_effect for number in (self.count, self.wrong))
        # This is the score test of a proportion, with a continuity correction.
        return ((1 - precision) * count - wrong - 0.5) / math.sqrt(precision * (1 - precision) * count)


def promise(candidates: Sequence[Candidate], precision: float, *, lowest: float = 0) -> Promise:
    """Return the lowest threshold, from `lowest` up, at which the accepted candidates have the precision.

    A sparse output has so many right nulls that they could hide any number of wrong values. So the values that are
    given must have the precision by themselves too, as soon as one of them is wrong.
    """
    if not candidates:
        return Promise(None, None)
    # Nothing is known of values that score lower than any that was labelled.
    least = min(score for each in candidates for score in each.scores)
    lowest = max(lowest, next((threshold for threshold in _CANDIDATES if threshold <= least), 0))
    thresholds = [threshold for threshold in _CANDIDATES if threshold >= lowest] or _CANDIDATES[:1]
    given = [each for each in candidates if each.is_given]

    # For each threshold, these are all the tallies that must pass.
    tests: list[list[_Tally]] = [[] for _ in thresholds]
    for version in range(len(candidates[0].scores)):
        for group in (candidates, given):
            found = _tallies(((each.scores[version], each.document, not each.right) for each in group), thresholds)
            for test, tally in zip(tests, found, strict=True):
                if group is candidates or tally.wrong:
                    test.append(tally)

    # The highest thresholds accept too few values to pass. The tests start where the probabilities foretell the widest
    # margin, since a start that was chosen by the verdicts themselves would be hindsight again.
    foretold = [
        _tallies(((min(each.scores), each.document, 1 - each.probability) for each in group), thresholds)
        for group in (candidates, given or candidates)
    ]
    start = max(range(len(thresholds)), key=lambda at: min(each[at].margin(precision) for each in foretold))
    chosen = None
    for threshold, test in zip(thresholds[start:], tests[start:], strict=True):
        if not _passes(test, precision):
            break
        chosen = threshold
    if chosen is not None:
        return Promise(chosen, 0)
    worthwhile = [test for test in tests if test[0].count >= _WORTHWHILE * len(candidates)]
    documents = len({each.document for each in candidates})
    more = _more_documents(worthwhile, documents, precision)
    flawless = [_Tally(documents, 0, 1)]
    if more is None and not _passes(flawless, precision):
        # Even flawless documents would be too few, so these cannot show that more would not help.
        more = _more_documents([flawless], documents, precision)
    return Promise(None, more)


def _passes(test: Sequence[_Tally], precision: float, times: float = 1) -> bool:
    return all(tally.margin(precision, times) >= _CRITICAL for tally in test)


def _more_documents(tests: Sequence[Sequence[_Tally]], documents: int, precision: float) -> int | None:
    """Suppose that further documents are like these, and find how many it takes for some threshold to pass."""
    more = 5 * math.ceil(documents / 50)
    while more <= _MOST_LABELS:
        if any(_passes(test, precision, 1 + more / documents) for test in tests):
            return more
        more += 5 * math.ceil(more / 50)
    return None


def _tallies(values: Iterable[tuple[float, int, float]], thresholds: Sequence[float]) -> list[_Tally]:
    """Tally values for each of the falling thresholds. Each is a score, a document, and 1 if it is wrong."""
    waiting = sorted(values)
    counts: defaultdict[int, int] = defaultdict(int)
    errors: defaultdict[int, float] = defaultdict(float)
    tallies = [_Tally(0, 0, 1)]
    for threshold in thresholds:
        before = len(waiting)
        while waiting and waiting[-1][0] >= threshold:
            _, document, wrong = waiting.pop()
            counts[document] += 1
            errors[document] += wrong
        tallies.append(_tally(list(counts.values()), list(errors.values())) if len(waiting) < before else tallies[-1])
    return tallies[1:]


def _tally(counts: Sequence[int], errors: Sequence[float]) -> _Tally:
    """The design effect is the variance of the errors between documents, over what independent values would have."""
    count, wrong = sum(counts), sum(errors)
    rate = wrong / count
    imagined = sum(size**2 for size in counts) / count
    variance = sum((error - rate * size) ** 2 for size, error in zip(counts, errors, strict=True)) + imagined**2
    return _Tally(count, wrong, max(1, variance / (count * rate * (1 - rate) + imagined)))
