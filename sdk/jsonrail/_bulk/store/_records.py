"""An outcome as the fields of a record, and back."""

from __future__ import annotations

import dataclasses
import sys
from decimal import Decimal
from typing import Any

from jsonrail._bulk.store._file import Record
from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._guard import CallGuard
from jsonrail._outputs._kinds import CompiledOutput, TextOutput
from jsonrail._types import _errors as errors
from jsonrail._types._events import Repair
from jsonrail._types._evidence import Evidence
from jsonrail._types._guard_options import Limits
from jsonrail._types._result import Result, Timings, Usage, total_cost
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import BranchChoice

#: A stored value has been through the caller's limits once already.
_NO_LIMITS = Limits(**{field.name: sys.maxsize for field in dataclasses.fields(Limits)})


def answer_fields(answer: Answer) -> Record:
    [written] = answer.written
    value = written.output.plain_value(answer.value)
    fields = {"value": value, "repairs": [repair.kind for repair in answer.repairs]}
    if not isinstance(written.output, TextOutput) and answer.data != value:
        # Validators and serializers have made the value into something that the type may not read back.
        fields["data"] = answer.data
    if any(written.branches):
        fields["branches"] = written.branches
    if answer.evidence is not None:
        fields["evidence"] = {pointer: dataclasses.asdict(found) for pointer, found in answer.evidence.items()}
    return fields


def error_fields(error: JsonrailError) -> Record:
    is_about_this_input = isinstance(error, errors.OutputError | errors.PromptTooLong)
    was_cut_off = isinstance(error.__cause__, errors.ConnectionFailed)
    retry = was_cut_off or not is_about_this_input
    return {"error": {"type": type(error).__name__, "message": str(error), "pointer": error.pointer, "retry": retry}}


def attempt_fields(outcome: Answer | JsonrailError, *, priced: bool) -> Record:
    attempts = outcome.attempts
    return {
        "model": (attempts[-1].model or attempts[-1].backend) if attempts else None,
        "attempts": len(attempts),
        "usage": dataclasses.asdict(sum((attempt.usage for attempt in attempts), Usage())),
        "cost": total_cost(attempts) if priced else None,
    }


def stored_error(record: Record) -> JsonrailError:
    stored = record["error"]
    error_class = getattr(errors, stored["type"], JsonrailError)
    # The record has the error's whole text: its message, a line for its pointer if it has one, and its hint.
    message, _, pointer_and_hint = stored["message"].partition("\nAt: ")
    _, _, hint = pointer_and_hint.partition("\n")
    error: JsonrailError = error_class(message, hint=hint or None)
    error.pointer = stored.get("pointer")
    return error


def stored_result(record: Record, question: Question | None) -> Result[Any]:
    """Rebuild a result, which has no attempts. With a question, its value is validated again, and so gets its type."""
    text, value = "", record["value"]
    if question is not None:
        text, value = _validated_again(record, question)
    repairs = tuple(Repair(kind, 0) for kind in record.get("repairs", ()))
    result = Result(value, text, "", repairs, Timings(None, 0.0), ())
    if question is not None:
        result = dataclasses.replace(result, _conversation=(*question.prompt, {"role": "assistant", "content": text}))
    if "evidence" not in record:
        return result
    evidence = {pointer: _evidence(fields) for pointer, fields in record["evidence"].items()}
    return dataclasses.replace(
        result, evidence=evidence, source=question.source.text if question and question.source else None
    )


def _validated_again(record: Record, question: Question) -> tuple[str, Any]:
    """Return the stored reply as text, and its value."""
    options = dataclasses.replace(question.guard_options, limits=_NO_LIMITS)

    def validate(compiled: CompiledOutput, text: str, index: int) -> Any:
        stored = record["branches"][index] if "branches" in record else []
        choices = [BranchChoice(*fields) for fields in stored]
        guard = CallGuard(compiled, None, dataclasses.replace(options, branch_choices=choices))
        guard.feed(text)
        return guard.finish()

    return question.output.restore(record.get("data", record["value"]), validate)


def _evidence(fields: Record) -> Evidence:
    with_floats: Record = {
        name: float(value) if isinstance(value, Decimal) else value for name, value in fields.items()
    }
    return Evidence(**with_floats)
