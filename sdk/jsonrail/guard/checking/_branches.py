"""Gives each member of a union the type that the model wrote. This module imports Pydantic, so it is loaded on use.

Pydantic picks the branch of a union from the decoded value alone, and `{"order": 7}` suits both `Approve` and `Reject`.
The plan knows more, since it saw the reply as it was written, and lists each such place as a `BranchChoice`.

Usually Pydantic would pick the written branch at every one, and the value is validated from JSON as always. Otherwise
each of those containers is validated on its own, as its written branch, and the instance is put in its place. Pydantic
then validates the whole from Python objects, and keeps the instances.

A dict is no instance of a class, so in `Crew | dict[str, Any]` it would still become a `Crew` and lose its keys. In
that case Pydantic is told to forbid unknown keys. If that does not help either, the reply is invalid.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, ValidationError

from jsonrail._compiling._branch_types import BranchTypes, branch_types
from jsonrail._compiling._core import TypeValidator, to_json
from jsonrail.guard.checking._items import copied
from jsonrail_schema._for_sdk import BranchChoice


def validate_as_written(
    validator: TypeValidator,
    adapter: TypeAdapter[Any],
    choices: Sequence[BranchChoice],
    value: Any,
    text: str,
    *,
    context: Any,
) -> Any:
    """Like `validator.validate_json(text)`, but each of the choices gets its written branch.

    `text` is the JSON text of `value`, which may be one item of the document. `adapter` is that of the whole type.
    """
    types = branch_types(adapter)
    texts = [to_json(_value_at(value, choice.path)) for choice in choices]
    if all(_is_picked(types, choice, own, context) for choice, own in zip(choices, texts, strict=True)):
        return validator.validate_json(text, context=context)
    if types.has_strict_parts:
        # From Python objects, a strict date would refuse its text. So strictness is checked here, and not below.
        validator.validate_json(text, context=context)

    # The value is the only item of a list, so that the root can be replaced like any other container.
    holder = [copied(value)]
    holding_instances: set[tuple[str | int, ...]] = set()
    options: dict[str, Any] = {"strict": False, "context": context}
    for choice, own_text in zip(choices, texts, strict=True):
        written = types.union_of(choice.written)
        if written is None:
            continue
        path = tuple(choice.path)
        try:
            if path in holding_instances:
                _, instance = written.validate_python(_value_at(holder[0], path), strict=False, context=context)
            else:
                _, instance = written.validate_json(own_text, context=context)
        except ValidationError as error:
            raise _rebuilt(error, error.errors(), path) from error
        if isinstance(instance, dict) and not _keeps_dict(types, choice, instance, options):
            options |= {"extra": "forbid"}
            if not (types.can_forbid_extras and _keeps_dict(types, choice, instance, options)):
                raise _taken_for_a_class(instance, path)
        *parent_path, last = (0, *path)
        _value_at(holder, parent_path)[last] = instance
        holding_instances.update(path[:length] for length in range(len(path)))
    try:
        return validator.validate_python(holder[0], **options)
    except ValidationError as error:
        # Each rival class complains that the instance is not one of its own. The model cannot act on that.
        real = [item for item in error.errors() if not _is_rivals_complaint(item)]
        raise _rebuilt(error, real or error.errors(), ()) from error


def _value_at(value: Any, path: Sequence[str | int]) -> Any:
    return reduce(getitem, path, value)


def _is_picked(types: BranchTypes, choice: BranchChoice, text: str, context: Any) -> bool:
    """Whether Pydantic picks a written branch by itself."""
    # If the written class's own validator refuses the value, Pydantic goes on to a rival.
    possible = types.union_of(choice.possible, with_own_validators=True)
    if possible is None or types.has_ordered_union:
        return False
    try:
        number, _ = possible.validate_json(text, context=context)
    except ValidationError:
        # No branch takes it as it stands. The whole type will mend it with a validator, or report it.
        return True
    return choice.possible[number] in choice.written


def _keeps_dict(types: BranchTypes, choice: BranchChoice, members: dict[Any, Any], options: dict[str, Any]) -> bool:
    """Whether the union leaves a validated dict as it is."""
    possible = types.union_of(choice.possible)
    if possible is None:
        return True
    try:
        number, picked = possible.validate_python(members, **options)
    except ValidationError:
        return True  # The whole type will report it.
    return choice.possible[number] in choice.written or bool(picked == members)


def _taken_for_a_class(members: dict[Any, Any], path: tuple[str | int, ...]) -> ValidationError:
    problem = PydanticCustomError("union_branch", "A free-form object cannot be kept here. Use one of the other forms")
    return ValidationError.from_exception_data("union", [{"type": problem, "loc": path, "input": members}])


def _is_rivals_complaint(item: ErrorDetails) -> bool:
    is_plain_data = item["input"] is None or isinstance(item["input"], dict | list | str | int | float)
    return item["type"] in ("model_type", "dataclass_type", "dict_type") and not is_plain_data


def _rebuilt(error: ValidationError, items: list[ErrorDetails], path: tuple[str | int, ...]) -> ValidationError:
    """An error with these items of the container at `path`, and with their locations in the whole value."""
    details: list[InitErrorDetails] = [
        {"type": PydanticCustomError(item["type"], item["msg"]), "loc": (*path, *item["loc"]), "input": item["input"]}
        for item in items
    ]
    return ValidationError.from_exception_data(error.title, details)
