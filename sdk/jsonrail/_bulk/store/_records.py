"""An outcome as the fields of a record, and back."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from jsonrail._bulk.store._file import Record
from jsonrail._bulk.store._privacy import seal, unseal
from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._kinds import CompiledOutput, TextOutput
from jsonrail._strategies import calibrated
from jsonrail._types import _errors as errors
from jsonrail._types._events import Repair
from jsonrail._types._evidence import DEFAULT_THRESHOLD, Evidence
from jsonrail._types._features import Features, FeatureTable
from jsonrail._types._guard_options import GuardOptions, Limits
from jsonrail._types._result import Usage, total_cost
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import BranchChoice, equality_key

#: The fields of a `Repair` and of `Evidence` that hold what the model wrote.
_QUOTING_FIELDS = ("written", "value", "left_out")
#: A stored value has been through the caller's limits once already.
_NO_LIMITS = Limits(**{field.name: sys.maxsize for field in dataclasses.fields(Limits)})


# Writing


def answer_fields(answer: Answer, *, may_differ: bool) -> Record:
    """Lay out an answer. With `may_differ`, its type may have added to what the model wrote."""
    [written] = answer.written
    value = written.output.plain_value(answer.value)
    fields: Record = {"value": value, "repairs": [repair.kind for repair in answer.repairs]}
    hidden: Record = {}
    if not isinstance(written.output, TextOutput) and answer.data != value:
        hidden["data"] = answer.data
        if may_differ and not written.output.calls_functions:
            hidden["fields"] = json_data(answer.value, skip_unset=False)
    if any(written.branches):
        fields["branches"] = written.branches

    findings: Record = {}
    if answer.repairs:
        findings["repaired"] = [dataclasses.asdict(repair) for repair in answer.repairs]
    if answer.evidence is not None:
        findings["evidence"] = {pointer: dataclasses.asdict(found) for pointer, found in answer.evidence.items()}
    if answer.conflicts:
        findings["conflicts"] = {key: list(map(dataclasses.asdict, each)) for key, each in answer.conflicts.items()}
    if answer.escalated:
        fields["escalated"] = True
    if error := answer.escalation_error:
        fields["escalation_error"] = {"type": type(error).__name__, "retry": _may_pass(error)}
    if answer.first:
        fields["first"] = answer_fields(answer.first, may_differ=may_differ)
    if answer.uncovered:
        fields["uncovered"] = {pointer: list(map(list, spans)) for pointer, spans in answer.uncovered.items()}
    fields |= _without_unshown(findings, set(_scalars(value))) if written.output.is_python_type else findings
    hidden |= {name: found for name, found in findings.items() if found != fields[name]}
    if hidden:
        fields["sealed"] = seal(hidden, answer.question)
    return fields | _calibration_fields(answer)


def _calibration_fields(answer: Answer) -> Record:
    fields: Record = {"features": dataclasses.asdict(answer.features)} if answer.features else {}
    return fields if answer.threshold == DEFAULT_THRESHOLD else fields | {"threshold": answer.threshold}


def with_confidences_of(answer: Answer, record: Record) -> Record:
    """Return a record with the confidences that its answer has under today's calibration."""
    stored = record.get("evidence", {})
    confidences = {pointer: found.confidence for pointer, found in (answer.evidence or {}).items()}
    then = {pointer: float(found["confidence"]) for pointer, found in stored.items()}
    if (confidences, answer.threshold) == (then, threshold_of(record)):
        return record
    blank = dataclasses.asdict(Evidence(value=None, confidence=0))
    evidence = {pointer: stored.get(pointer, blank) | {"confidence": now} for pointer, now in confidences.items()}
    kept = {name: field for name, field in record.items() if name != "threshold"}
    return kept | {"evidence": evidence} | _calibration_fields(answer)


def sealed_whole(answer: Answer) -> Record:
    """Hide all of a part's answer. The caller's type has not seen it yet, and so has masked nothing."""
    fields = answer_fields(answer, may_differ=False)
    return dict.fromkeys(fields) | {"sealed": seal(fields, answer.question)}


def _without_unshown(findings: Record, shown: set[str]) -> Record:
    """Put a null wherever a repair or a piece of evidence quotes something that the value does not show."""

    def blanked(quoted: Any) -> Any:
        if isinstance(quoted, list):
            return [blanked(member) for member in quoted]
        return quoted if shown.issuperset(_scalars(quoted)) else None

    def cleaned(finding: Record | list[Record]) -> Any:
        if isinstance(finding, list):
            return list(map(cleaned, finding))
        return {name: blanked(member) if name in _QUOTING_FIELDS else member for name, member in finding.items()}

    return {
        name: cleaned(found) if name == "repaired" else {key: cleaned(found[key]) for key in found}
        for name, found in findings.items()
    }


def error_fields(error: JsonrailError, sealed_for: Question | None) -> Record:
    """Lay out an error. With `sealed_for`, a message that may quote the reply is sealed."""
    fields = {"type": type(error).__name__, "message": str(error), "pointer": error.pointer, "retry": _may_pass(error)}
    if isinstance(error, errors.ServerError) and error.is_about_the_prompt:
        fields["alone"] = True
    if sealed_for is None or not isinstance(error, errors.OutputError) or isinstance(error, errors.Truncated):
        return {"error": fields}
    message = f"The reply was rejected ({error.keyword or fields['type']}). The reason may quote it, and so is sealed."
    return {"error": fields | {"message": message}, "sealed": seal({"message": str(error)}, sealed_for)}


def _may_pass(error: JsonrailError) -> bool:
    """A prompt that is too long costs nothing to try again, and only the server knows whether its limit has risen."""
    return not isinstance(error, errors.OutputError) or isinstance(error.__cause__, errors.ConnectionFailed)


def attempt_fields(outcome: Answer | JsonrailError, *, priced: bool) -> Record:
    attempts = outcome.attempts
    return {
        "model": (attempts[-1].model or attempts[-1].backend) if attempts else None,
        "attempts": len(attempts),
        "usage": dataclasses.asdict(sum((attempt.usage for attempt in attempts), Usage())),
        "cost": total_cost(attempts) if priced else None,
    }


# Reading


def stored_error(record: Record, question: Question) -> JsonrailError:
    stored = record["error"] | _hidden_fields(record, question)
    error_class = getattr(errors, stored["type"], JsonrailError)
    # The record has the error's whole text: its message, a line for its pointer if it has one, its hint, and a tally.
    text, *tally = re.split(r"\n(?=The call gave up after .*\Z)", stored["message"])
    message, _, pointer_and_hint = text.partition("\nAt: ")
    _, _, hint = pointer_and_hint.partition("\n")
    error: JsonrailError = error_class(message, hint=hint or None)
    error.pointer, error.stored_tally = stored.get("pointer"), next(iter(tally), None)
    return error


def stored_answer(record: Record, question: Question, *, typed: bool = True) -> Answer:
    """Rebuild an answer, which has no attempts. Unless it is `typed`, its value is plain data that is taken on trust.

    Raises:
        OutputError: The output rejects the stored reply.
    """
    record = record | _hidden_fields(record, question)
    data = record.get("data", record["value"])
    branches = [[BranchChoice(*fields) for fields in document] for document in record.get("branches", ())]
    text, value = _validated(data, branches, question) if typed else ("", record["value"])
    if typed and "data" in record:
        # A default factory has made another id this time, so the first one is put into the reply.
        completed = _completed(data, record.get("fields", record["value"]), json_data(value, skip_unset=False))
        if completed != data:
            with suppress(errors.OutputError):
                _, value = _validated(completed, branches, question)

    # Before format 3, a record had only the kinds of its repairs.
    repairs = record.get("repaired") or [{"kind": kind, "offset": 0} for kind in record.get("repairs", ())]
    evidence = {pointer: _evidence(fields) for pointer, fields in record.get("evidence", {}).items()}
    conflicts = {pointer: list(map(_evidence, others)) for pointer, others in record.get("conflicts", {}).items()}
    uncovered = {pointer: list(map(tuple, spans)) for pointer, spans in record.get("uncovered", {}).items()}
    first = None
    if "first" in record:
        # The answer that counts stays valid, even if today's validators reject the one that it has replaced.
        with suppress(errors.OutputError):
            first = stored_answer(record["first"], question, typed=typed)
    return dataclasses.replace(
        Answer.from_data(question, value, data, branches, text),
        repairs=tuple(Repair(**fields) for fields in _with_floats(repairs)),
        evidence=evidence if "evidence" in record else None,
        conflicts=conflicts,
        uncovered=uncovered,
        escalated=bool(record.get("escalated")),
        first=first,
        features=_features(_with_floats(record["features"])) if record.get("features") else None,
        threshold=threshold_of(record),
    )


def recalibrated(answer: Answer, record: Record) -> Answer:
    """Give a stored answer the confidences of its question's calibration, or the uncalibrated ones."""
    model = record.get("asked", {}).get("model") or record.get("model") or ""
    return dataclasses.replace(calibrated(answer, model), first=answer.first and calibrated(answer.first, model))


def _features(stored: Record) -> FeatureTable:
    return FeatureTable(stored["model"], {pointer: Features(**each) for pointer, each in stored["by_pointer"].items()})


def threshold_of(record: Record) -> float | None:
    threshold = record.get("threshold", DEFAULT_THRESHOLD)
    return None if threshold is None else float(threshold)


def _evidence(stored: Record) -> Evidence:
    fields = _with_floats(stored)
    return Evidence(**fields | {"boxes": tuple(map(tuple, fields.get("boxes", ())))})


def shows_the_same(answer: Answer, record: Record) -> bool:
    """Say whether a rebuilt value is the record's. Order does not count, since a set has another in each process."""
    value = answer.question.output.plain_value(answer.value)
    return value == record["value"] or Counter(_scalars(value)) == Counter(_scalars(record["value"]))


def _hidden_fields(record: Record, question: Question) -> Record:
    try:
        return unseal(record, question)
    except (ValueError, TypeError) as error:
        raise errors.InvalidOutput("The sealed part of the stored record cannot be read.") from error


def _validated(data: Any, branches: list[list[BranchChoice]], question: Question) -> tuple[str, Any]:
    """Return the text of a reply with this data, and its value."""
    # The reply has been repaired and looked up in its source already. Doing either again could only change it.
    options = GuardOptions(repair=False, limits=_NO_LIMITS, context=question.settings.context)

    def validate(compiled: CompiledOutput, text: str, index: int) -> Any:
        choices = branches[index] if branches else ()
        guard = CallGuard(compiled, None, dataclasses.replace(options, branch_choices=choices))
        guard.feed(text)
        return guard.finish()

    return question.output.restore(data, validate)


def _completed(data: Any, first: Any, today: Any) -> Any:
    """Add to a reply the members that it left out, where the first run filled in something else than today's has."""
    if all(isinstance(each, list) for each in (data, first, today)) and len(data) == len(first) == len(today):
        return [_completed(*members) for members in zip(data, first, today, strict=True)]
    if not all(isinstance(each, dict) for each in (data, first, today)):
        return data
    completed = dict(data)
    for key in first.keys() & today.keys():
        if key in data:
            completed[key] = _completed(data[key], first[key], today[key])
        elif equality_key(first[key]) != equality_key(today[key]):
            completed[key] = first[key]
    return completed


def _with_floats(value: Any) -> Any:
    """A record's numbers are read as Decimals. Make a float again of each that a float can hold."""
    if isinstance(value, dict):
        return {key: _with_floats(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_floats(member) for member in value]
    return float(value) if isinstance(value, Decimal) and Decimal(repr(float(value))) == value else value


def _scalars(value: Any) -> Iterator[str]:
    """Yield the text of each key and each scalar in plain data."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for member in value:
            yield from _scalars(member)
    else:
        yield str(_with_floats(value))
