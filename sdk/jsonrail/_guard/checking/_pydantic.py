"""Pydantic's own verdict on a document or on a list's item. This module imports Pydantic, so it is loaded on use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import ErrorDetails, ValidationError, core_schema

from jsonrail._guard._errors import invalid
from jsonrail._guard.checking._builder import Suspect
from jsonrail._guard.checking._frames import has_member
from jsonrail._guard.checking._rejections import ErrorList, broken_rule
from jsonrail._outputs._core import Core, keyword_for, to_json
from jsonrail._outputs._pins import RIVAL_ERROR
from jsonrail._outputs._validators import PartType
from jsonrail._types._errors import InvalidOutput
from jsonrail_schema._for_sdk import child_pointer

#: The errors whose location ends in a key that the document lacks.
_MISSING = {"missing", "missing_argument"}


def validate(validator: Callable[..., Any], value: Any, pointer: str, context: Any, offset: int | None = None) -> Any:
    """Validate plain data. Raises an `InvalidOutput` that names the errors."""
    try:
        return validator(value, context=context)
    except ValidationError as failure:
        errors = ErrorList()
        for _, error in _errors(failure, value, pointer):
            errors.add(error)
        raise errors.as_one(offset) from failure


def refuse_misreadings(whole: PartType, suspects: list[Suspect], value: Any, context: Any) -> None:
    """Raise `InvalidOutput` if the caller's validators leave one of these values for Pydantic to misread."""
    by_schema: dict[int, dict[Any, Suspect]] = {}
    for suspect in suspects:
        assert suspect.shape.typed
        by_schema.setdefault(id(suspect.shape.typed.source), {}).setdefault(_likeness(suspect.value), suspect)

    def check(candidates: dict[Any, Suspect], arrived: Any) -> Any:
        suspect = candidates.get(_likeness(arrived))
        if suspect and (fault := suspect.shape.fault(arrived)) and fault.is_misreading:
            raise broken_rule([fault], "The value", suspect.pointer)
        return arrived

    def watch(schema: Core, copy: Any) -> Any:
        if id(schema) not in by_schema:
            return copy
        return core_schema.no_info_before_validator_function(partial(check, by_schema[id(schema)]), copy)

    with suppress(ValidationError):
        whole.changed(watch).validate_json(to_json(value), context=context)


def _likeness(value: Any) -> Any:
    """What is left of a value that a validator has only tidied. What a validator makes up is the caller's own."""
    if isinstance(value, str):
        return value.strip().lower()
    return (type(value), value) if isinstance(value, int | float) else type(value)


def add_further_errors(
    errors: ErrorList, validator: Callable[..., Any], value: Any, pointer: str, context: Any
) -> None:
    """Add what only Pydantic can find in a value that has already failed, above all by the caller's validators."""
    try:
        validator(value, context=context)
    except ValidationError as failure:
        if errors.is_full:
            return  # There is no telling which of Pydantic's errors have been counted already.
        known = {error.pointer for error in errors.named}
        for details, error in _errors(failure, value, pointer):
            # Pydantic reports on every branch of a union, while the early checks follow the one that the model took.
            in_union = len(_document_steps(value, details)) < len(details["loc"])
            # They also report a missing or unknown key at its object, and Pydantic reports it at the key.
            about_key = error.keyword in ("required", "additionalProperties")
            place = error.pointer or ""
            is_known = place in known or (about_key and place.rpartition("/")[0] in known)
            if not is_known and (error.keyword == "validator" or not in_union):
                errors.add(error)


def _errors(failure: ValidationError, value: Any, base: str) -> Iterator[tuple[ErrorDetails, InvalidOutput]]:
    found = failure.errors(include_url=False, include_input=False)
    # Each rival of a written class complains that the value is not its own. The model cannot act on that.
    for details in [details for details in found if details["type"] != RIVAL_ERROR] or found:
        pointer = child_pointer(base, *_document_steps(value, details))
        error = invalid(details["msg"], keyword_for(details["type"]), pointer)
        error.__cause__ = failure
        yield details, error


def _document_steps(value: Any, details: ErrorDetails) -> list[str | int]:
    """An error's location without the names of union branches, which are not in the document."""
    location = details["loc"]
    steps = []
    for index, step in enumerate(location):
        if has_member(value, step):
            value = value[step]
            steps.append(step)
        elif details["type"] in _MISSING and index == len(location) - 1:
            steps.append(step)
    return steps
