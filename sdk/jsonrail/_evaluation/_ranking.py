"""How well confidence tells right values from wrong ones, and how near it is to a probability.

A threshold accepts the values whose confidence is at least that high. Lowering it step by step gives a curve: more
values are accepted, and the precision, which is the share of them that are right, tends to fall.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

_BANDS = 10


class Scored(NamedTuple):
    confidence: float
    right: bool


@dataclass(frozen=True)
class Cut:
    """The values that a threshold accepts."""

    threshold: float
    accepted: int
    right: int

    @property
    def precision(self) -> float:
        return self.right / self.accepted


def curve(values: Iterable[Scored]) -> list[Cut]:
    """Return a cut at each distinct confidence, from the highest to the lowest."""
    cuts = []
    accepted = right = 0
    for confidence, group in groupby(sorted(values, reverse=True), key=lambda value: value.confidence):
        tied = list(group)
        accepted += len(tied)
        right += sum(1 for value in tied if value.right)
        cuts.append(Cut(confidence, accepted, right))
    return cuts


def auroc(cuts: Sequence[Cut]) -> float | None:
    """Return the chance that a right value outranks a wrong one, where a tie counts half. It needs one of each."""
    if not cuts or cuts[-1].right in (0, cuts[-1].accepted):
        return None
    area = 0.0
    right_above = wrong_above = 0
    for cut in cuts:
        wrong = cut.accepted - cut.right
        area += (wrong - wrong_above) * (right_above + cut.right) / 2
        right_above, wrong_above = cut.right, wrong
    return area / (right_above * wrong_above)


class Band(NamedTuple):
    """The values whose confidences lie in the same tenth of the scale."""

    size: int
    mean_confidence: float
    share_right: float


def bands(values: Iterable[Scored]) -> list[Band]:
    """Return the bands that have values, from the lowest."""
    groups: defaultdict[int, list[Scored]] = defaultdict(list)
    for value in values:
        groups[min(int(value.confidence * _BANDS), _BANDS - 1)].append(value)
    return [Band(len(groups[at]), *map(statistics.fmean, zip(*groups[at], strict=True))) for at in sorted(groups)]


def calibration_error(found: Sequence[Band]) -> float | None:
    """Return how far a value's band is, on average, from being right as often as its confidence says."""
    if not found:
        return None
    gaps = [abs(band.mean_confidence - band.share_right) for band in found]
    return statistics.fmean(gaps, weights=[band.size for band in found])
