"""Makes Pydantic take a given branch of a union, and changes nothing else. This module imports Pydantic.

A container is *pinned* by wrapping it in the JSON text, together with the branches that it may have. `pinning` changes
a core schema to match: each object and array unwraps a container that is pinned to it, and refuses one that is pinned
to another. So a union is left with the written branch, and all the rest is validated from JSON as always.

The caller's `before` and `wrap` validators must see plain data. So the pins are taken off on the way in, and are put
on what the validator hands on: on the same object, or else on its copy at the same place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic_core import PydanticCustomError, core_schema

from jsonrail._outputs._core import Core, keeps_extras

#: The types of core schema that are written as an object or an array.
CONTAINER_TYPES = (
    *("model", "dataclass", "typed-dict", "call", "named-tuple"),
    *("dict", "ordered-dict", "frozendict", "counter", "list", "tuple", "set", "frozenset", "deque", "generator"),
)
#: Stands for every branch that takes any value.
ANY = core_schema.any_schema()
#: The type of the error with which a rival refuses a pinned container.
RIVAL_ERROR = "rival_branch"

_BRANCHES = "\0branches"
_VALUE = "\0value"


def pinned(container: Any, branches: Sequence[Core]) -> dict[str, Any]:
    return {_BRANCHES: [id(branch) for branch in branches], _VALUE: container}


def _is_pinned(value: Any) -> bool:
    return type(value) is dict and _BRANCHES in value


def pinned_to(value: dict[str, Any], branch: Core) -> bool:
    return id(branch) in value[_BRANCHES]


def pinning(as_instance: Callable[[Any], Any], schema: Core, copy: Any) -> Any:
    """The change that makes a core schema read pins. `as_instance` validates one pinned container on its own."""
    kind = schema["type"]
    if kind in ("function-before", "function-wrap", "function-plain"):
        function = copy["function"]
        copy["function"] = {**function, "function": partial(_call_without_pins, kind, function["function"])}
    elif kind == "tagged-union":
        if callable(tag_of := copy["discriminator"]):
            copy["discriminator"] = lambda value: tag_of(_Pins(value).plain)
        untagged = core_schema.union_schema(list(copy["choices"].values()))
        return _switch(_is_pinned, {False: copy, True: untagged})
    elif kind == "any":
        return _gate(ANY, copy)
    elif kind in CONTAINER_TYPES and not schema.get("root_model"):
        if schema.get("custom_init"):
            # Its `__init__` validates with the class's own validator, which knows no pins but keeps instances.
            copy = core_schema.no_info_before_validator_function(partial(_with_instances, as_instance), copy)
        elif kind in ("model", "typed-dict") and keeps_extras(schema):
            fields = copy
            while "fields" not in fields and "schema" in fields:
                fields = fields["schema"]
            fields.setdefault("extras_schema", _gate(ANY, ANY))
        return _gate(schema, copy)
    return copy


def _gate(branch: Core, inner: Any) -> Any:
    """A schema that takes what `inner` takes, bare or pinned to this branch."""
    if branch is ANY:
        inner = core_schema.no_info_after_validator_function(lambda value: _Pins(value).plain, inner)
    wrapper = core_schema.typed_dict_schema({_VALUE: core_schema.typed_dict_field(inner)}, extra_behavior="ignore")
    unwrapping = core_schema.no_info_after_validator_function(itemgetter(_VALUE), wrapper)

    def way_in(value: Any) -> bool | None:
        return (pinned_to(value, branch) or None) if _is_pinned(value) else False

    return _switch(way_in, {False: inner, True: unwrapping})


def _switch(test: Callable[[Any], bool | None], choices: dict[bool, Any]) -> Any:
    """A schema that picks by a test, and fails if that gives None. Unlike a validator, it leaves its input as JSON."""
    # The tags show in an error's location, where they must not be taken for keys or indexes.
    tags = {False: "\0bare", True: "\0pinned", None: None}
    return core_schema.tagged_union_schema(
        {tags[answer]: schema for answer, schema in choices.items()},
        lambda value: tags[test(value)],
        custom_error_type=RIVAL_ERROR,
        custom_error_message="This form cannot be kept here. Use one of the other forms",
    )


def _with_instances(as_instance: Callable[[Any], Any], value: Any) -> Any:
    if _is_pinned(value):
        return as_instance(value)
    if type(value) is dict:
        return {key: _with_instances(as_instance, member) for key, member in value.items()}
    return [_with_instances(as_instance, item) for item in value] if type(value) is list else value


def _call_without_pins(kind: str, function: Callable[..., Any], value: Any, *arguments: Any) -> Any:
    pins = _Pins(value)
    if kind == "function-wrap":
        handler, *info = arguments
        return function(pins.plain, lambda inner, *location: handler(pins.put_on(inner), *location), *info)
    result = function(pins.plain, *arguments)
    return pins.put_on(result) if kind == "function-before" else result


#: The steps that lead to a container. That into a list has the list's length too, since items move if it changes.
_Place = tuple[Any, ...]


class _Pin(NamedTuple):
    container: Any
    branches: list[int]


def _members(container: Any) -> list[tuple[Any, Any]]:
    if type(container) is dict:
        return list(container.items())
    return [((index, len(container)), item) for index, item in enumerate(container)]


def _mapped(container: Any, place: _Place, function: Callable[[Any, _Place], Any]) -> Any:
    members = [function(member, (*place, step)) for step, member in _members(container)]
    return dict(zip(container, members, strict=True)) if type(container) is dict else type(container)(members)


def _containers(value: Any) -> list[Any]:
    found = [value] if type(value) in (dict, list, tuple) else []
    for container in found:
        found.extend(member for _, member in _members(container) if type(member) in (dict, list, tuple))
    return found


class _Pins:
    """The pins that have been taken off a value, which is then `plain`."""

    def __init__(self, value: Any) -> None:
        self._by_place: dict[_Place, _Pin] = {}
        self.plain = value
        if any(map(_is_pinned, _containers(value))):
            self.plain = self._take_off(value, ())
        #: They are kept here so that their ids are not reused.
        self._originals = {id(container): container for container in _containers(self.plain)}

    def _take_off(self, value: Any, place: _Place) -> Any:
        if _is_pinned(value):
            container = self._take_off(value[_VALUE], place)
            self._by_place[place] = _Pin(container, value[_BRANCHES])
            return container
        return _mapped(value, place, self._take_off) if type(value) in (dict, list) else value

    def put_on(self, result: Any) -> Any:
        """A validator's result with the pins on. It is an error if a pinned object was both copied and moved."""
        if not self._by_place:
            return result
        present = set(map(id, _containers(result)))
        by_id = {id(pin.container): pin for pin in self._by_place.values()}
        gone = {place: pin for place, pin in self._by_place.items() if id(pin.container) not in present}
        new_keys: set[str] = set()

        def put(value: Any, place: _Place) -> Any:
            if type(value) not in (dict, list, tuple):
                return value
            is_new = id(value) not in self._originals
            pin = gone.pop(place, None) if is_new else by_id.get(id(value))
            if is_new and not pin and type(value) is dict:
                new_keys.update(value)
            copy = _mapped(value, place, put)
            return {_BRANCHES: pin.branches, _VALUE: copy} if pin else copy

        with_pins = put(result, ())
        if any(type(pin.container) is dict and new_keys & pin.container.keys() for pin in gone.values()):
            raise PydanticCustomError("union_branch", "This form cannot be kept here. Write out each of its keys")
        return with_pins
