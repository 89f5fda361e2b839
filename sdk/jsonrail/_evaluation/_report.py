"""How one model did in an evaluation, and how that is worked out from the verdicts."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jsonrail._evaluation._judging import Verdict
from jsonrail._evaluation._ranking import Cut, Scored, auroc, choose_threshold, cross_validate, curve
from jsonrail._types._result import Result, Usage
from jsonrail_schema import JsonrailError


@dataclass(frozen=True)
class JudgedCall:
    """What came of one labelled example."""

    #: Names the example, as in "example 3".
    name: str
    #: It is equal for examples with the same prompt.
    prompt_key: str
    outcome: Result[Any] | JsonrailError
    usage: Usage
    verdicts: Sequence[Verdict]

    @property
    def verdicts_by_pointer(self) -> dict[str, Verdict]:
        return {verdict.pointer: verdict for verdict in self.verdicts if verdict.pointer is not None}


@dataclass(frozen=True, kw_only=True)
class ModelReport:
    """How one model did. A value is a scalar or a null. The values of a failed call all count as wrong."""

    name: str
    #: The number of examples, each of which got one call.
    calls: int
    #: The number of calls that failed, by the name of the error's class.
    failures: Mapping[str, int]
    #: The share of all the values that are right.
    accuracy: float
    #: The share of the calls in which every value is right.
    wholly_right: float
    #: The share of the values that are right in each field. A field is named as in `/lines/*/price`.
    accuracy_by_field: Mapping[str, float]
    #: The number of values that were judged in each field.
    values_by_field: Mapping[str, int]
    #: The fields of the answers that were not judged, because no label has them.
    unscored_fields: Sequence[str]
    #: The chance that a right value has a higher confidence than a wrong one. 0.5 is no better than guessing. It is
    #: `None` unless there are both right and wrong values.
    auroc: float | None
    #: The confidence from which to accept values in order to get the wanted precision, or `None` if none gives it.
    threshold: float | None
    #: The share of the values that pass the threshold, measured on examples that it was not chosen on.
    accepted: float
    #: The share of those values that are right, or `None` if none passed.
    accepted_precision: float | None
    #: The tokens of all the calls, including failed ones.
    usage: Usage
    #: The time that all the calls took together, without loading the model. Stored results have `None`.
    seconds: float | None
    #: The median time of a call that succeeded, or `None` if none did or the results were stored.
    median_seconds: float | None
    # The page shows these in detail.
    _calls: Sequence[JudgedCall] = field(repr=False, compare=False)
    _curve: Sequence[Cut] = field(repr=False, compare=False)
    _acceptable: int = field(repr=False, compare=False)


def make_report(
    name: str, calls: Sequence[JudgedCall], *, unscored: Sequence[str], precision: float, seconds: float | None
) -> ModelReport:
    verdicts = [verdict for call in calls for verdict in call.verdicts]
    by_field: defaultdict[str, list[bool]] = defaultdict(list)
    for verdict in verdicts:
        by_field[verdict.field.name].append(verdict.right)

    # Examples with one prompt get the same answer, so they must fall in one fold.
    by_prompt: defaultdict[str, list[Scored]] = defaultdict(list)
    for call in calls:
        by_prompt[call.prompt_key] += _scored(call.verdicts)
    cuts = curve(_scored(verdicts))
    threshold = choose_threshold(cuts, precision)
    accepted = []
    if threshold is not None:
        # The order of the keys keeps the folds the same however the examples are sorted.
        accepted = cross_validate([by_prompt[key] for key in sorted(by_prompt)], precision)
    # A missed value never passes a threshold. One that is rightly absent has nothing to pass, and is not counted.
    acceptable = sum(1 for verdict in verdicts if verdict.confidence is not None or not verdict.right)

    # A stored result has no attempts, and no time either.
    times = [call.outcome.timings.total for call in calls if isinstance(call.outcome, Result) and call.outcome.attempts]
    errors = [call.outcome for call in calls if isinstance(call.outcome, JsonrailError)]
    return ModelReport(
        name=name,
        calls=len(calls),
        failures=dict(Counter(type(error).__name__ for error in errors).most_common()),
        accuracy=_share([verdict.right for verdict in verdicts]),
        wholly_right=_share([_is_wholly_right(call) for call in calls]),
        accuracy_by_field={name: _share(rights) for name, rights in by_field.items()},
        values_by_field={name: len(rights) for name, rights in by_field.items()},
        unscored_fields=tuple(unscored),
        auroc=auroc(cuts),
        threshold=threshold,
        accepted=len(accepted) / acceptable if accepted else 0.0,
        accepted_precision=_share([value.right for value in accepted]) if accepted else None,
        usage=sum((call.usage for call in calls), Usage()),
        seconds=seconds,
        median_seconds=statistics.median(times) if times else None,
        _calls=calls,
        _curve=cuts,
        _acceptable=acceptable,
    )


def _scored(verdicts: Sequence[Verdict]) -> list[Scored]:
    return [Scored(verdict.confidence, verdict.right) for verdict in verdicts if verdict.confidence is not None]


def _is_wholly_right(call: JudgedCall) -> bool:
    return isinstance(call.outcome, Result) and all(verdict.right for verdict in call.verdicts)


def _share(flags: Sequence[bool]) -> float:
    return flags.count(True) / len(flags) if flags else 0.0
