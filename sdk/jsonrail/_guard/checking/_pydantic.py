"""Pydantic's own verdict on a document or on a list's item. This module imports Pydantic, so it is loaded on use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import ErrorDetails, ValidationError

from jsonrail._guard._errors import invalid
from jsonrail._guard.checking._frames import has_member
from jsonrail._guard.checking._rejections import ErrorList
from jsonrail._outputs._core import keyword_for, to_json
from jsonrail._types._errors import InvalidOutput
from jsonrail_schema._for_sdk import child_pointer

#: The errors whose location ends in a key that the document lacks.
_MISSING = {"missing", "missing_argument"}


def validate(
    validate_json: Callable[..., Any], value: Any, pointer: str, context: Any, offset: int | None = None
) -> Any:
    """Validate plain data in Pydantic's JSON mode. Raises an `InvalidOutput` that names the errors."""
    try:
        return validate_json(to_json(value), context=context)
    except ValidationError as failure:
        errors = ErrorList()
        for _, error in _errors(failure, value, pointer):
            errors.add(error)
        raise errors.as_one(offset) from failure


def add_further_errors(
    errors: ErrorList, validate_json: Callable[..., Any], value: Any, pointer: str, context: Any
) -> None:
    """Add what only Pydantic can find in a value that has already failed, above all by the caller's validators."""
    try:
        validate_json(to_json(value), context=context)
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
    for details in failure.errors(include_url=False, include_input=False):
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
