"""How a Python type looks while its value is unfinished. This module imports Pydantic.

A `Place` is where a value may stand, such as a field or a list's item. It has a `Form` for each kind of object or array
that may stand there. A form validates one finished member at a time, and builds an instance of its members without
validating that instance. So the caller's validators run on whole values only.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

from pydantic_core import core_schema

from jsonrail._outputs._aliases import field_paths, named_fields
from jsonrail._outputs._core import Core, keeps_extras
from jsonrail._outputs._validators import PartType

#: Validates the member in hand with a type that takes an array or object of only that member.
Validate = Callable[[PartType], Any]

_ANY = core_schema.any_schema()
_ARRAYS: dict[str, Any] = {
    "list": list,
    "generator": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": deque,
}
_DICTS: dict[str, Any] = {"dict": dict, "frozendict": dict, "ordered-dict": OrderedDict}
#: The schemas that only lead to another, each with the key of that one.
_WRAPPERS = {
    **dict.fromkeys(("function-before", "function-after", "function-wrap", "default", "custom-error"), "schema"),
    "json-or-python": "json_schema",
    "lax-or-strict": "lax_schema",
}
#: The finished fields of the object whose next field is being validated.
_finished_fields: ContextVar[Mapping[str, Any]] = ContextVar("finished_fields")


class Place:
    """What may stand in one place of a value. It is worked out on first use, so a type may be recursive."""

    def __init__(self, part: PartType) -> None:
        self._part = part

    @cached_property
    def _alternatives(self) -> list[PartType]:
        return list(_alternatives(self._part))

    @cached_property
    def forms(self) -> list[Form]:
        return [form for part in self._alternatives for form in _forms(part)]

    @cached_property
    def takes_text(self) -> bool:
        """Whether the start of a string has the right type here. That of a date or a secret has not."""
        return any(part.schema["type"] in ("str", "any") for part in self._alternatives)

    def absent(self) -> Any:
        """What stands here before the value has begun."""
        match self.forms:
            case [ArrayForm() as array] if len(self._alternatives) == 1 and not array.root_models:
                return array.build([], {})
        return None


def _alternatives(part: PartType, *, is_converted: bool = False) -> Iterator[PartType]:
    """Look through unions, references and validators. A string that is converted to another class is left out."""
    schema = part.schema
    match schema["type"]:
        case "definition-ref":
            inner = [part.definitions[schema["schema_ref"]]]
        case "nullable":
            inner = [schema["schema"], core_schema.none_schema()]
        case "union":
            inner = [choice[0] if isinstance(choice, tuple) else choice for choice in schema["choices"]]
        case "tagged-union":
            inner = list({id(choice): choice for choice in schema["choices"].values()}.values())
        case "chain":
            inner = schema["steps"][:1]
        case wrapper if wrapper in _WRAPPERS:
            inner = [schema[_WRAPPERS[wrapper]]]
            is_converted |= _converts(schema)
        case kind:
            if not (is_converted and kind in ("str", "any")):
                yield part
            return
    for each in inner:
        yield from _alternatives(part.part(each), is_converted=is_converted)


def _converts(wrapper: Core) -> bool:
    """Pydantic reads a `Path` or a `SecretStr` as a string, and makes the instance afterwards."""
    function = wrapper.get("function", {}).get("function")
    return "schema" not in wrapper or (wrapper["type"] == "function-after" and isinstance(function, type))


def _forms(part: PartType) -> list[Form]:
    schema = part.schema
    match schema["type"]:
        case "any":
            lists, dicts = core_schema.list_schema(), core_schema.dict_schema()
            return [ArrayForm(part.part(lists)), DictForm(part.part(dicts))]
        case "model" if schema.get("root_model"):
            forms = Place(part.part(schema["schema"])).forms
            for form in forms:
                form.root_models.append(schema["cls"])
            return forms
        case "model" | "dataclass":
            inside = _alternatives(part.part(schema["schema"]))
            return [ObjectForm(fields, schema) for fields in inside if "fields" in fields.schema]
        case "typed-dict":
            return [ObjectForm(part, schema)]
        case kind if kind in _DICTS:
            return [DictForm(part)]
        case kind if kind in _ARRAYS and (kind != "tuple" or schema.get("variadic_item_index") == 0):
            return [ArrayForm(part)]
    # Anything else, such as a pair or a named tuple, is shown once it is whole.
    return []


class Form(ABC):
    """One kind of object or array."""

    #: The type of its JSON data, and of the `finished` members that its methods take.
    container: type[Any] = dict

    def __init__(self, part: PartType) -> None:
        self.part = part
        #: The root models that hold it, from the innermost.
        self.root_models: list[Any] = []

    def declares(self, key: str) -> bool:
        return True

    @abstractmethod
    def place(self, step: Any) -> Place | None:
        """The place of the member with this key or index."""

    @abstractmethod
    def add(self, finished: Any, validate: Validate) -> None:
        """Validate a member, and add it to the finished ones."""

    def build(self, finished: Any, unfinished: Mapping[Any, Any]) -> Any:
        """Make a new value of the members so far. The `unfinished` ones come by their key or index in the JSON."""
        value = self._build(finished, unfinished)
        for cls in self.root_models:
            value = _model(cls, {"root": value}, {"root"}, None)
        return value

    @abstractmethod
    def _build(self, finished: Any, unfinished: Mapping[Any, Any]) -> Any: ...


class ArrayForm(Form):
    container = list

    def __init__(self, part: PartType) -> None:
        super().__init__(part)
        self._class = _ARRAYS[part.schema["type"]]
        items = part.schema.get("items_schema", _ANY)
        item = items[0] if self._class is tuple else items
        self._one_item = part.part(core_schema.list_schema(item))
        # An unfinished item may have no hash, or another one than it will have.
        self._place = None if self._class in (set, frozenset) else Place(part.part(item))

    def place(self, step: int) -> Place | None:
        return self._place

    def add(self, finished: list[Any], validate: Validate) -> None:
        items = validate(self._one_item)
        # A set refuses an item that has no hash.
        finished += self._class(items)

    def _build(self, finished: list[Any], unfinished: Mapping[int, Any]) -> Any:
        return self._class([*finished, *unfinished.values()])


class DictForm(Form):
    def __init__(self, part: PartType) -> None:
        super().__init__(part)
        keys, values = (part.schema.get(name, _ANY) for name in ("keys_schema", "values_schema"))
        self._one_member = part.part(core_schema.dict_schema(keys, values))
        # Where keys are converted, as "1" is to 1, a member appears once it is whole.
        self._place = Place(part.part(values)) if keys["type"] in ("str", "any", "literal") else None

    def place(self, step: str) -> Place | None:
        return self._place

    def add(self, finished: dict[Any, Any], validate: Validate) -> None:
        finished |= validate(self._one_member)

    def _build(self, finished: dict[Any, Any], unfinished: Mapping[str, Any]) -> Any:
        return _DICTS[self.part.schema["type"]]({**finished, **unfinished})


class ObjectForm(Form):
    """A model, a dataclass or a TypedDict. `owner` is its core schema, and `part` the type of its fields."""

    def __init__(self, part: PartType, owner: Core) -> None:
        config = owner.get("config", {})
        part = part.part(part.schema, config)
        super().__init__(part)
        self._owner = owner
        self._fields = named_fields(part.schema)
        self._places = {name: Place(part.part(field["schema"])) for name, field in self._fields.items()}
        paths = [(path, name) for name, field in self._fields.items() for path in field_paths(name, field, config)]
        self._keys = {path[0] for path, _ in paths}
        #: The field of each key that holds one field, whole.
        self._names = {path[0]: name for path, name in paths if len(path) == 1}
        self._keeps_extras = keeps_extras(owner) or keeps_extras(part.schema)

    @cached_property
    def _one_member(self) -> PartType:
        """Every field has its finished value as its default, so that a validator finds the others in `info.data`."""
        fields = {
            name: core_schema.model_field(
                core_schema.with_default_schema(
                    field["schema"], default_factory=partial(_finished_field, name), validate_default=False
                ),
                validation_alias=field.get("validation_alias"),
            )
            for name, field in self._fields.items()
        }
        schema = core_schema.model_fields_schema(
            fields,
            extra_behavior="allow" if self._keeps_extras else "ignore",
            extras_schema=self.part.schema.get("extras_schema"),
        )
        return self.part.part(schema)

    def declares(self, key: str) -> bool:
        return key in self._keys

    def place(self, step: str) -> Place | None:
        return self._places[self._names[step]] if step in self._names else None

    def add(self, finished: dict[str, Any], validate: Validate) -> None:
        token = _finished_fields.set(finished)
        try:
            values, extras, given = validate(self._one_member)
        finally:
            _finished_fields.reset(token)
        finished |= {name: value for name, value in (extras or {}).items() if name not in values}
        finished |= {name: value for name, value in values.items() if name in given - (extras or {}).keys()}

    def _build(self, finished: dict[str, Any], unfinished: Mapping[str, Any]) -> Any:
        given = finished | {self._names[key]: value for key, value in unfinished.items()}
        values = {name: given[name] if name in given else place.absent() for name, place in self._places.items()}
        extras = {name: value for name, value in given.items() if name not in values}
        if self._owner["type"] == "model":
            return _model(self._owner["cls"], values, set(given), extras if self._keeps_extras else None)
        if self._owner["type"] == "typed-dict":
            return {name: values[name] for name, field in self._fields.items() if field.get("required", True)} | given
        instance = object.__new__(self._owner["cls"])
        for name, field in self._fields.items():
            if not field.get("init_only"):
                object.__setattr__(instance, name, values[name])
        return instance


def _finished_field(name: str) -> Any:
    return _finished_fields.get().get(name)


def _model(cls: Any, values: dict[str, Any], given: set[str], extras: dict[str, Any] | None) -> Any:
    """Unlike `model_construct`, this runs neither `model_post_init` nor the factories of defaults."""
    instance = object.__new__(cls)
    object.__setattr__(instance, "__dict__", values)
    object.__setattr__(instance, "__pydantic_fields_set__", given)
    object.__setattr__(instance, "__pydantic_extra__", extras)
    object.__setattr__(instance, "__pydantic_private__", {} if cls.__private_attributes__ else None)
    return instance
