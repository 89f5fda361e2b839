"""Gives an answer the confidences of the call's calibration, or its own if the call has none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jsonrail._calls._answer import Answer
from jsonrail._calls._size import in_thread
from jsonrail._calls.prompting._messages import texts
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._strategies._evidence import opinions_on
from jsonrail._types._calibration import Calibration
from jsonrail._types._errors import ConfigError
from jsonrail._types._evidence import DEFAULT_THRESHOLD, Evidence
from jsonrail._types._features import Features, FeatureTable
from jsonrail_schema._for_sdk import abbreviate

_HINT = "A calibration holds only for what it was fitted on. Fit another with `evaluate`."


def check_calibration(calibration: Calibration | None, output: CompiledOutput, endpoints: Sequence[Endpoint]) -> None:
    """Raise if a calibration was fitted for another output, or for another model than the first."""
    if calibration is None:
        return
    from jsonrail._evidence._identity import field_digests

    if (model := _model_of(endpoints[0])) != calibration.model:
        raise ConfigError(f"The calibration is for the model {calibration.model}, not {model}.", hint=_HINT)
    fields = field_digests(output)
    if changed := [
        name for name in {**fields, **calibration.output} if fields.get(name) != calibration.output.get(name)
    ]:
        named = f" These fields differ: {abbreviate(list(filter(None, changed)), 200)}." if any(changed) else ""
        raise ConfigError(f"The calibration is for another output.{named}", hint=_HINT)


async def scored(answer: Answer, endpoints: Sequence[Endpoint]) -> Answer:
    """Do what `calibrated` does for an answer that these endpoints have just given."""
    if not answer.question.settings.gathers_evidence:
        return answer
    answered = {attempt.backend for attempt in answer.attempts if attempt.error is None}
    models = {_model_of(endpoint) for endpoint in endpoints if endpoint.backend.name in answered}
    return await in_thread(calibrated, answer, " and ".join(sorted(models)) or _model_of(endpoints[0]))


def calibrated(answer: Answer, model: str) -> Answer:
    """Set an answer's confidences and threshold from its features. If it has none yet, they are made, for `model`."""
    is_second_models = answer.escalated and answer.features is None
    if is_second_models or answer.evidence is None or not answer.question.settings.gathers_evidence:
        return answer
    table = answer.features or FeatureTable(model, _features(answer))
    calibration = answer.question.settings.calibration
    threshold = calibration.threshold if calibration else DEFAULT_THRESHOLD
    if calibration and (calibration.model != table.model or _lacks_signs(table, calibration)):
        # Nothing has been promised of a fallback, of another server, or of a call without the pool.
        calibration = threshold = None

    evidence = {}
    for pointer, features in table.by_pointer.items():
        confidence = calibration.confidence(features) if calibration else features.confidence
        if confidence is not None:
            found = answer.evidence.get(pointer) or Evidence(value=None, confidence=0.0)
            evidence[pointer] = replace(found, confidence=confidence)
    return replace(answer, evidence=evidence, threshold=threshold, features=table)


def _lacks_signs(table: FeatureTable, calibration: Calibration) -> bool:
    """Say whether the calibration goes by tokens' probabilities or by a pool's examples, and this answer has none."""
    values = [features for features in table.by_pointer.values() if features.claim == "value"]
    weighed = {"probability", "nearest example"} & calibration.weights.get("value", {}).keys()
    return bool(values) and not weighed <= {sign for features in values for sign in features.signs}


def _features(answer: Answer) -> dict[str, Features]:
    from jsonrail._evidence._features import gather_features
    from jsonrail._evidence._precedents import ShownExample

    question = answer.question
    return gather_features(
        answer.data,
        question.output,
        answer.evidence or {},
        source=question.source.text if question.source else "",
        examples=[
            ShownExample("\n".join(texts(example.messages)), example.answer, example.similarity)
            for example in question.examples.shown
        ],
        disputed={*answer.conflicts, *answer.uncovered},
        opinions=opinions_on(answer),
    )


def _model_of(endpoint: Endpoint) -> str:
    return endpoint.backend.model or endpoint.backend.name
