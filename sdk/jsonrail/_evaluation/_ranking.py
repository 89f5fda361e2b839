"""How well confidence tells right values from wrong ones.

A threshold accepts the values whose confidence is at least that high. Lowering it step by step gives a curve: more
values are accepted, and the precision, which is the share of them that are right, tends to fall.

A threshold that is chosen on some values flatters itself on those values. So it is scored by cross-validation: the
examples are dealt into five folds, and each fold is put through the threshold that the other four would choose.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

_FOLDS = 5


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


def choose_threshold(cuts: Sequence[Cut], precision: float) -> float | None:
    """Return the threshold that accepts the most values at this precision or better, if there is one."""
    reached = [index for index, cut in enumerate(cuts) if cut.precision >= precision]
    if not reached:
        return None
    last = reached[-1]
    highest_rejected = cuts[last + 1].threshold if last + 1 < len(cuts) else -math.inf
    return _round_down(cuts[last].threshold, above=highest_rejected)


def _round_down(number: float, above: float) -> float:
    """Round to few digits, so that a threshold can be copied from a report and still accept the same values."""
    for digits in range(2, 16):
        rounded: float = math.floor(number * 10**digits) / 10**digits
        if above < rounded <= number:
            return rounded
    return number


def cross_validate(examples: Sequence[Sequence[Scored]], precision: float) -> list[Scored]:
    """Return the values that pass a threshold which was chosen without their own example."""
    folds = [list(chain.from_iterable(examples[start::_FOLDS])) for start in range(_FOLDS)]
    accepted = []
    for index, held_out in enumerate(folds):
        others = chain.from_iterable(folds[:index] + folds[index + 1 :])
        threshold = choose_threshold(curve(others), precision)
        if threshold is not None:
            accepted += [value for value in held_out if value.confidence >= threshold]
    return accepted
