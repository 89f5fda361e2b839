"""Gives each member of a union the type that the model wrote. This module imports Pydantic, so it is loaded on use.

Pydantic picks the branch of a union from the decoded value alone, and `{"order": 7}` suits both `Approve` and `Reject`.
The plan knows more, since it saw the reply as it was written, and lists each such container as a `BranchChoice`. The
value is validated in the first of three ways that gives every one of them its written branch:

1. From JSON, as always, if Pydantic picks those branches by itself.
2. From JSON with the defaults written out, if a `before` or `wrap` validator sees the container and so expects plain
   data. Pydantic prefers the class that knows the most keys, so `{"order": 7, "reason": ""}` is a `Reject`.
3. From Python objects. Each container is first validated on its own, as its written branch, and the instance is put in
   its place. Pydantic keeps an instance as it is.

The third way is checked for each container, because Pydantic does validate a dict, a list or a tuple again. If a
validator would change that a second time, the container is left as the model wrote it. If a rival would take it, as
`Crew` takes any dict in `Crew | dict[str, Any]`, Pydantic is told to forbid unknown keys. If neither helps, the reply
is invalid.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from operator import getitem
from typing import Any

from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, ValidationError

from jsonrail._guard.checking._items import copied, slot_at
from jsonrail._guard.checking._scalar_unions import convert_scalar_unions
from jsonrail._outputs._branch_types import branch_types
from jsonrail._outputs._core import TypeValidator, to_json
from jsonrail._outputs._output import CompiledOutput
from jsonrail_schema._for_sdk import BranchChoice

#: The keyword arguments of `validate_python`.
_Options = dict[str, Any]


class WrittenBranches:
    """Validates one value so that each of the `choices` in it gets its written branch.

    The value stands at `steps` in the document, and `validator` is that of its own type.
    """

    def __init__(
        self,
        compiled: CompiledOutput,
        validator: TypeValidator,
        choices: Sequence[BranchChoice],
        value: Any,
        steps: Sequence[str],
    ) -> None:
        assert compiled.adapter is not None
        assert compiled.shapes is not None
        self._types = branch_types(compiled.adapter)
        self._shapes = compiled.shapes
        self._validator = validator
        self._choices = choices
        self._value = value
        self._steps = steps

    def validate_json(self, text: str, /, *, context: Any) -> Any:
        """Like the validator's own `validate_json`. `text` is the JSON text of the value."""
        missed = [choice for choice in self._choices if not self._is_picked(choice, self._value, context)]
        if not missed:
            return self._validator.validate_json(text, context=context)
        if any(self._is_behind_validator(choice) for choice in missed):
            with_defaults = self._with_defaults(missed, context)
            if with_defaults is not None:
                return self._validator.validate_json(to_json(with_defaults), context=context)
        if self._types.has_strict_parts:
            # From Python objects, a strict date would refuse its text. So strictness is checked here, and not below.
            self._validator.validate_json(text, context=context)
        return self._validate_with_instances(context)

    def _is_behind_validator(self, choice: BranchChoice) -> bool:
        return any(map(self._types.is_behind_validator, choice.written))

    def _is_picked(self, choice: BranchChoice, value: Any, context: Any) -> bool:
        """Whether Pydantic picks a written branch by itself, for the choice's container within `value`."""
        # If the written class's own validator refuses the value, Pydantic goes on to a rival.
        possible = self._types.union_of(choice.possible, with_own_validators=True)
        if possible is None or self._types.has_ordered_union:
            return False
        container = _value_at(value, choice.path)
        try:
            number, _ = possible.validate_json(to_json(container), context=context)
        except ValidationError:
            # No branch takes it as it stands. The whole type will report that, unless a validator mends it first.
            return not self._is_behind_validator(choice) or self._keys_show_branch(choice, container)
        return choice.possible[number] in choice.written

    def _keys_show_branch(self, choice: BranchChoice, container: Any) -> bool:
        """Whether each rival is a class that lacks one of the container's keys."""
        rivals = [self._types.properties(branch) for branch in choice.possible if branch not in choice.written]
        return isinstance(container, dict) and all(fields and container.keys() - fields.keys() for fields in rivals)

    # From JSON, with the defaults written out

    def _with_defaults(self, missed: list[BranchChoice], context: Any) -> Any:
        """A copy of the value in which these containers have their defaults, or None if that does not settle them."""
        value = copied(self._value)
        for choice in missed:
            container = _value_at(value, choice.path)
            meant = self._as_written_branch(choice, container, context)
            for key, field in self._types.properties(choice.written[0]).items():
                if "default" in field:
                    container.setdefault(key, field["default"])
            # Pydantic validates a default only if it is written out, and a field's validator may then change it.
            is_unchanged = meant is None or meant == self._as_written_branch(choice, container, context)
            if not (is_unchanged and self._is_picked(choice, value, context)):
                return None
        return value

    def _as_written_branch(self, choice: BranchChoice, container: Any, context: Any) -> Any:
        """What the written branch makes of a container, or None if it refuses that."""
        written = self._types.union_of(choice.written)
        try:
            return written and written.validate_json(to_json(container), context=context)
        except ValidationError:
            return None

    # From Python objects

    def _validate_with_instances(self, context: Any) -> Any:
        # The value is the only item of a list, so that the root can be replaced like any other container.
        holder = [copied(self._value)]
        convert_scalar_unions(holder[0], slot_at(self._shapes, self._steps), self._shapes)
        holding_instances: set[tuple[str | int, ...]] = set()
        options: _Options = {"strict": False, "context": context}
        for choice in self._choices:
            written = self._types.union_of(choice.written)
            if written is None:
                continue
            path = tuple(choice.path)
            container = _value_at(holder[0], path)
            try:
                if path in holding_instances:
                    _, meant = written.validate_python(container, strict=False, context=context)
                else:
                    _, meant = written.validate_json(to_json(_value_at(self._value, path)), context=context)
            except ValidationError as error:
                raise _rebuilt(error, error.errors(), path) from error
            stand_in, options = self._stand_in(choice, meant, container, options)
            *parent_path, last = (0, *path)
            _value_at(holder, parent_path)[last] = stand_in
            holding_instances.update(path[:length] for length in range(len(path)))

        try:
            return self._validator.validate_python(holder[0], **options)
        except ValidationError as error:
            # Each rival class complains that the instance is not one of its own. The model cannot act on that.
            real = [item for item in error.errors() if not _is_rivals_complaint(item)]
            raise _rebuilt(error, real or error.errors(), ()) from error

    def _stand_in(self, choice: BranchChoice, meant: Any, container: Any, options: _Options) -> tuple[Any, _Options]:
        """An object of which the union makes `meant`, and the options of validation that this takes."""
        possible = self._types.union_of(choice.possible)
        if possible is None:
            return meant, options
        as_written = tuple(container) if isinstance(meant, tuple) else container
        option_sets = [options]
        if self._types.can_forbid_extras:
            option_sets.append(options | {"extra": "forbid"})
        for tried_options, stand_in in product(option_sets, (meant, as_written)):
            with suppress(ValidationError):
                _, picked = possible.validate_python(stand_in, **tried_options)
                if picked is meant or (type(picked) is type(meant) and picked == meant):
                    return stand_in, tried_options
        raise _cannot_be_kept(meant, container, tuple(choice.path))


def _value_at(value: Any, path: Sequence[str | int]) -> Any:
    return reduce(getitem, path, value)


def _cannot_be_kept(meant: Any, container: Any, path: tuple[str | int, ...]) -> ValidationError:
    subject = "A free-form object" if isinstance(meant, dict) else "This form"
    problem = PydanticCustomError("union_branch", f"{subject} cannot be kept here. Use one of the other forms")
    return ValidationError.from_exception_data("union", [{"type": problem, "loc": path, "input": container}])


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
