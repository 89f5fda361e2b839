"""Short hashes that tell whether a stored record answers the question that is being asked now.

They are part of the stored format. A change to any of them makes existing files look like those of another job.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from jsonrail._compiling._output import CompiledOutput
from jsonrail._types._outputs import Tagged
from jsonrail._types._prompts import Prompt
from jsonrail.calls._examples import json_data
from jsonrail.calls._messages import to_messages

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
    # A file counts by what it holds.
    content = prompt if prompt is None or isinstance(prompt, str) else to_messages(prompt)
    own_options = option_digests(options)
    return digest([task_id, content, own_options] if own_options else [task_id, content])


def option_digests(options: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest for each option that matters and is not `None`."""
    values = {name: options[name] for name in _OPTIONS_THAT_MATTER if options.get(name) is not None}
    if "examples" in values:
        values["examples"] = [(to_messages(prompt), answer) for prompt, answer in values["examples"]]
    return {name: digest(json_data(value, skip_unset=False))[:12] for name, value in values.items()}


def output_key(compiled: CompiledOutput) -> str:
    output = compiled.output
    if isinstance(output, Tagged):
        spans = zip(output.tags, compiled.spans, strict=True)
        return digest([[tag.begin, output_key(span), tag.end] for tag, span in spans])
    if compiled.adapter is None:
        return output_key_of_format_1(compiled)
    if output is compiled.adapter:
        # A TypeAdapter has no public way to its type.
        return digest(compiled.adapter.json_schema())
    return digest(_describe_type(output, seen=set()))


def output_key_of_format_1(compiled: CompiledOutput) -> str:
    """Format 1 knew a type by its name alone, which is the same for `list[Person]` and `list[Parcel]`."""
    output = compiled.output
    if compiled.adapter is not None:
        return digest(getattr(output, "__qualname__", repr(output)))
    return digest(dataclasses.astuple(output) if compiled.schema is None else compiled.schema)


def _describe_type(annotation: Any, seen: set[type]) -> Any:
    """Describe a type by its own declarations, since the schema that Pydantic makes of it changes between releases."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [_describe_type(arguments[0], seen), _describe_metadata(arguments[1:])]
    if origin is Literal:
        return [repr(value) for value in arguments]
    if origin is not None:
        name = "Union" if origin in (Union, UnionType) else _name(origin)
        return [name, *(_describe_type(argument, seen) for argument in arguments)]
    if not isinstance(annotation, type) or annotation in seen:
        return _name(annotation)
    members = _describe_members(annotation, seen)
    return {_name(annotation): members} if members else _name(annotation)


def _describe_members(cls: type, seen: set[type]) -> list[Any]:
    if issubclass(cls, Enum):
        return [repr(member.value) for member in cls]
    if hasattr(cls, "__pydantic_fields__"):
        seen.add(cls)
        return [
            [name, _describe_type(field.annotation, seen), field.description, _describe_metadata(field.metadata)]
            for name, field in cls.__pydantic_fields__.items()
        ]
    if dataclasses.is_dataclass(cls) or is_typeddict(cls):
        seen.add(cls)
        try:
            hints = get_type_hints(cls, include_extras=True)
        except NameError:  # The class refers to a name in the function that defined it.
            hints = dict.fromkeys(cls.__annotations__)
        return [[name, _describe_type(hint, seen)] for name, hint in hints.items()]
    return []


def _describe_metadata(metadata: Sequence[Any]) -> list[str]:
    """Describe the bounds and marks on a type. Validators are code, which cannot be compared."""
    stable = [item for item in metadata if type(item).__module__.startswith(_STABLE_ANNOTATIONS)]
    return [repr(item) for item in stable if " at 0x" not in repr(item)]


def _name(annotation: Any) -> str:
    return str(getattr(annotation, "__name__", annotation))
