"""Short hashes that tell whether a stored record answers the question that is being asked now.

They are part of the stored format. A change to any of them makes existing files look like those of another job.
"""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, EnumType
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from jsonrail._calls.prompting._messages import to_messages
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput, TaggedOutput
from jsonrail._types._options import Settings
from jsonrail._types._prompts import Prompt

#: The options that change what a right answer is, or what a record holds. Limits and deadlines do neither.
_OPTIONS_THAT_MATTER = (
    "system",
    "examples",
    "source",
    "temperature",
    "top_p",
    "seed",
    "reasoning",
    "extra_body",
    "evidence",
    "samples",
)
#: The packages whose annotations, such as `Ge(ge=0)`, have a repr that stays the same from release to release.
_STABLE_ANNOTATIONS = ("annotated_types", "jsonrail")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


def input_digest(task_id: Any, prompt: Prompt | None, options: Mapping[str, Any]) -> str:
    """Identify an input by its content and not by its position, so that the inputs may be edited between runs."""
    if prompt is None:
        # The input cannot be used, perhaps because of its options.
        return digest([task_id, None])
    # A file counts by what it holds.
    content = prompt if isinstance(prompt, str) else to_messages(prompt)
    own_options = option_digests(options)
    return digest([task_id, content, own_options] if own_options else [task_id, content])


def option_digests(options: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest for each option that matters and is not `None`."""
    values = {name: options[name] for name in _OPTIONS_THAT_MATTER if options.get(name) is not None}
    if "examples" in values:
        values["examples"] = [(to_messages(prompt), answer) for prompt, answer in values["examples"]]
    return {name: digest(json_data(value, skip_unset=False))[:12] for name, value in values.items()}


def settings_digests(settings: Settings) -> dict[str, str]:
    """Return a digest for each setting that matters and does not have its default."""
    defaults = Settings()
    given = {name: getattr(settings, name) for name in _OPTIONS_THAT_MATTER}
    return option_digests({name: value for name, value in given.items() if value != getattr(defaults, name)})


def output_key(compiled: CompiledOutput) -> str:
    output = compiled.output
    if isinstance(compiled, TaggedOutput):
        spans = zip(output.tags, compiled.spans, strict=True)
        return digest([[tag.begin, output_key(span), tag.end] for tag, span in spans])
    if not (isinstance(compiled, JsonOutput) and compiled.python_type):
        return output_key_of_format_1(compiled)
    if output is compiled.python_type.adapter:
        # A TypeAdapter has no public way to its type.
        return digest(output.json_schema())
    return digest(_describe_type(output, seen=[]))


def output_key_of_format_1(compiled: CompiledOutput) -> str:
    """Format 1 knew a type by its name alone, which is the same for `list[Person]` and `list[Parcel]`."""
    output = compiled.output
    if not isinstance(compiled, JsonOutput):
        return digest(dataclasses.astuple(output))
    return digest(getattr(output, "__qualname__", repr(output)) if compiled.python_type else compiled.schema)


def _describe_type(annotation: Any, seen: list[Any]) -> Any:
    """Describe a type by its own declarations, since the schema that Pydantic makes of it changes between releases.

    `seen` holds the classes and aliases that have been described. They go by their names after that.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [_describe_type(arguments[0], seen), _describe_metadata(arguments[1:])]
    if origin is Literal:
        return [repr(value) for value in arguments]
    if origin is not None:
        name = "Union" if origin in (Union, UnionType) else _describe_type(origin, seen)
        return [name, *(_describe_type(argument, seen) for argument in arguments)]
    if any(annotation is earlier for earlier in seen):
        return _name(annotation)
    seen.append(annotation)
    members = _describe_members(annotation, seen)
    return {_name(annotation): members} if members else _name(annotation)


def _describe_members(declared: Any, seen: list[Any]) -> list[Any]:
    """Describe what a class, an alias or a function declares. A type such as `int` declares nothing."""
    for attribute in ("__value__", "__supertype__"):  # These are those of a `type` statement and of a NewType.
        if hasattr(declared, attribute):
            return [_describe_type(getattr(declared, attribute), seen)]
    if isinstance(declared, EnumType):
        members: Iterable[Enum] = declared
        return [repr(member.value) for member in members]
    if hasattr(declared, "__pydantic_fields__"):
        fields = [
            [name, _describe_type(field.annotation, seen), _describe_field(field), field.is_required()]
            for name, field in declared.__pydantic_fields__.items()
        ]
        return [*fields, _docstring(declared)]
    is_named_tuple = hasattr(declared, "_fields")
    if dataclasses.is_dataclass(declared) or is_typeddict(declared) or is_named_tuple or inspect.isfunction(declared):
        try:
            hints = get_type_hints(declared, include_extras=True)
        except NameError:  # It refers to a name in the function that defined it.
            hints = dict.fromkeys(declared.__annotations__)
        return [*([name, _describe_type(hint, seen)] for name, hint in hints.items()), _docstring(declared)]
    return []


def _docstring(declared: Any) -> str:
    """Return the docstring that the model is shown, without the indentation that only newer Pythons remove."""
    text = vars(declared).get("__doc__") or ""
    is_generated = text.startswith(f"{declared.__name__}(")
    return "" if is_generated else " ".join(text.split())


def _describe_field(field: Any) -> list[Any]:
    alias = field.validation_alias if isinstance(field.validation_alias, str) else None
    return [field.description, alias, _describe_metadata(field.metadata)]


def _describe_metadata(metadata: Sequence[Any]) -> list[Any]:
    """Describe the bounds, patterns and marks on a type. Validators are code, which cannot be compared."""
    from pydantic import StringConstraints
    from pydantic.fields import FieldInfo

    described: list[Any] = []
    for item in metadata:
        if isinstance(item, FieldInfo):
            described.append(_describe_field(item))
        elif isinstance(item, StringConstraints):
            described.append([item.min_length, item.max_length, str(item.pattern)])
        elif getattr(item, "pattern", None):
            described.append(str(item.pattern))
        elif type(item).__module__.startswith(_STABLE_ANNOTATIONS) and " at 0x" not in repr(item):
            described.append(repr(item))
    return described


def _name(annotation: Any) -> str:
    return str(getattr(annotation, "__name__", annotation))
