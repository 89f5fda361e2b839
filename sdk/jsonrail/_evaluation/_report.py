"""How one model did in an evaluation, and how that is worked out from the verdicts."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jsonrail._evaluation._fitting import Judged, fit_calibration
from jsonrail._evaluation._judging import Verdict
from jsonrail._evaluation._promise import Candidate, promise
from jsonrail._evaluation._ranking import Band, Scored, auroc, bands, calibration_error, curve
from jsonrail._types._calibration import Calibration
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
    #: The verdicts on its values, lists and absent keys.
    all_verdicts: Sequence[Verdict]
    #: The same for the first model's answer, if the call was escalated.
    first: JudgedCall | None = None

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdicts on its values."""
        return [verdict for verdict in self.all_verdicts if not verdict.is_on_completeness]

    @property
    def verdicts_by_pointer(self) -> dict[str, Verdict]:
        return {verdict.pointer: verdict for verdict in self.verdicts if verdict.pointer is not None}


@dataclass(frozen=True, kw_only=True)
class ConfidenceReport:
    """How far confidence can be relied on."""

    #: The chance that a right value has a higher confidence than a wrong one. 0.5 is no better than guessing. It is
    #: `None` unless there are both right and wrong values.
    auroc: float | None
    #: The mean gap between confidence and the share of the values that are right, over ten bands of confidence.
    calibration_error: float | None
    #: From this confidence up, new values have the wanted precision, with 90% confidence. It is `None` if the examples
    #: cannot promise that.
    threshold: float | None
    #: The share of the values that pass the threshold.
    accepted: float
    #: The share of those values that are right, or `None` if none passed.
    accepted_precision: float | None
    #: The share of the labels' values, without nulls, that were found and passed.
    accepted_recall: float | None
    # The page plots these. Each point of the curve is a share accepted and its precision.
    _curve: Sequence[tuple[float, float]] = field(repr=False, compare=False)
    _bands: Sequence[Band] = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class ModelReport(ConfidenceReport):
    """How one model did. A value is a scalar or a null. The values of a failed call all count as wrong.

    Its own `threshold` and the other figures of a `ConfidenceReport` are for confidence as the client gave it.
    Where a call was escalated, they and the calibration are for the first answer, whose confidence decides that.
    """

    name: str
    #: The number of examples, each of which got one call.
    calls: int
    #: The number of calls that failed, by the name of the error's class.
    failures: Mapping[str, int]
    #: The share of all the values that are right.
    accuracy: float
    #: Of the values that the model gave, without nulls, the share that are right.
    precision: float | None
    #: Of the labels' values, without nulls, the share that the model gave.
    recall: float | None
    #: The share of the calls in which every value is right.
    wholly_right: float
    #: The share of the values that are right in each field. A field is named as in `/lines/*/price`.
    accuracy_by_field: Mapping[str, float]
    #: The number of values that were judged in each field.
    values_by_field: Mapping[str, int]
    #: The fields of the answers that were not judged, because no label has them.
    unscored_fields: Sequence[str]
    #: The share of the calls that were escalated, and what `accuracy` and `wholly_right` would be without that.
    escalated: float
    accuracy_unescalated: float
    wholly_right_unescalated: float
    #: The calibration that these examples give. Pass it as `calibration=` to calls that are like theirs.
    calibration: Calibration
    #: What confidence is worth under that calibration. Each example is scored as if it had not been among them.
    calibrated: ConfidenceReport
    #: The tokens of all the calls, including failed ones.
    usage: Usage
    #: The time that all the calls took together, without loading the model. Stored results have `None`.
    seconds: float | None
    #: The median time of a call that succeeded, or `None` if none did or the results were stored.
    median_seconds: float | None
    # The page shows these in detail.
    _calls: Sequence[JudgedCall] = field(repr=False, compare=False)


def make_report(
    name: str,
    calls: Sequence[JudgedCall],
    *,
    output: Mapping[str, str],
    unscored: Sequence[str],
    precision: float,
    seconds: float | None,
) -> ModelReport:
    verdicts = [verdict for call in calls for verdict in call.verdicts]
    by_field: defaultdict[str, list[bool]] = defaultdict(list)
    for verdict in verdicts:
        by_field[verdict.field.name].append(verdict.right)

    first_calls = [call.first or call for call in calls]
    first_verdicts = [verdict for call in first_calls for verdict in call.verdicts]
    tables = [call.outcome.features for call in first_calls if isinstance(call.outcome, Result)]
    # A fallback may have answered some of the calls, and a calibration is for one model.
    model = statistics.mode([table.model for table in tables if table] or [name])
    places = _places(first_calls, model)
    calibration, chances = fit_calibration(
        [place.judged for place in places], model=model, output=output, precision=precision
    )
    as_given = [
        Candidate(judged.document, judged.right, judged.features.claim == "value", chance, [confidence])
        for (judged, _, confidence), chance in zip(places, chances, strict=True)
        if confidence is not None
    ]
    rescored = [
        replace(place.verdict, confidence=chance)
        for place, chance in zip(places, chances, strict=True)
        if not place.verdict.is_on_completeness
    ]

    results = [call.outcome for call in calls if isinstance(call.outcome, Result)]
    # A stored result has no attempts, and no time either.
    times = [result.timings.total for result in results if result.attempts]
    errors = [call.outcome for call in calls if isinstance(call.outcome, JsonrailError)]
    return ModelReport(
        **vars(_confidence_report(first_verdicts, first_verdicts, promise(as_given, precision).threshold)),
        name=name,
        calls=len(calls),
        failures=dict(Counter(type(error).__name__ for error in errors).most_common()),
        accuracy=_share([verdict.right for verdict in verdicts]) or 0.0,
        precision=_share([verdict.right for verdict in verdicts if verdict.field.meaning(verdict.value) is not None]),
        recall=_share([verdict.right for verdict in verdicts if _is_wanted(verdict)]),
        wholly_right=_share([_is_wholly_right(call) for call in calls]) or 0.0,
        accuracy_by_field={name: statistics.fmean(rights) for name, rights in by_field.items()},
        values_by_field={name: len(rights) for name, rights in by_field.items()},
        unscored_fields=tuple(unscored),
        escalated=sum(result.escalated for result in results) / len(calls),
        accuracy_unescalated=_share([verdict.right for verdict in first_verdicts]) or 0.0,
        wholly_right_unescalated=_share([_is_wholly_right(call) for call in first_calls]) or 0.0,
        calibration=calibration,
        calibrated=_confidence_report(rescored, first_verdicts, calibration.threshold),
        usage=sum((call.usage for call in calls), Usage()),
        seconds=seconds,
        median_seconds=statistics.median(times) if times else None,
        _calls=calls,
    )


class _Place(NamedTuple):
    """A place in an answer that has both features and a verdict."""

    judged: Judged
    verdict: Verdict
    #: Its confidence in the result, if it has one.
    confidence: float | None


def _places(calls: Sequence[JudgedCall], model: str) -> list[_Place]:
    # Examples with one prompt get the same answer, so they are one document. The order of the keys keeps the folds the
    # same however the examples are sorted.
    documents = {key: number for number, key in enumerate(sorted({call.prompt_key for call in calls}))}
    places = []
    for call in sorted(calls, key=lambda call: call.prompt_key):
        result = call.outcome
        if not (isinstance(result, Result) and result.features and result.features.model == model):
            continue
        for verdict in call.all_verdicts:
            if verdict.pointer is not None and (features := result.features.by_pointer.get(verdict.pointer)):
                found = result.evidence.get(verdict.pointer)
                judged = Judged(documents[call.prompt_key], features, verdict.right)
                places.append(_Place(judged, verdict, found.confidence if found else None))
    return places


def _confidence_report(
    rated: Sequence[Verdict], verdicts: Sequence[Verdict], threshold: float | None
) -> ConfidenceReport:
    """`rated` are some of the verdicts, with the confidences that are to be judged."""
    scored = [Scored(verdict.confidence, verdict.right) for verdict in rated if verdict.confidence is not None]
    accepted = [verdict for verdict in rated if threshold is not None and (verdict.confidence or 0) >= threshold]
    # A missed value never passes a threshold. One that is rightly absent has nothing to pass, and is not counted.
    acceptable = sum(1 for verdict in verdicts if verdict.confidence is not None or not verdict.right)
    wanted = sum(map(_is_wanted, verdicts))
    cuts, banded = curve(scored), bands(scored)
    return ConfidenceReport(
        auroc=auroc(cuts),
        calibration_error=calibration_error(banded),
        threshold=threshold,
        accepted=len(accepted) / acceptable if accepted else 0.0,
        accepted_precision=_share([verdict.right for verdict in accepted]),
        accepted_recall=sum(verdict.right and _is_wanted(verdict) for verdict in accepted) / wanted if wanted else None,
        _curve=[(cut.accepted / acceptable, cut.precision) for cut in cuts],
        _bands=banded,
    )


def _is_wanted(verdict: Verdict) -> bool:
    """Say whether the label has a value here, and not a null."""
    return verdict.field.meaning(verdict.expected) is not None


def _is_wholly_right(call: JudgedCall) -> bool:
    return isinstance(call.outcome, Result) and all(verdict.right for verdict in call.verdicts)


def _share(flags: Sequence[bool]) -> float | None:
    return statistics.fmean(flags) if flags else None
