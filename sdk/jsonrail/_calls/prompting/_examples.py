"""Worked examples, shown to the model as earlier turns of the conversation.

A model copies the shape of its examples. So each answer is written in the shape that this attempt asks for, which is
not always the caller's: a strict server gets `{"counts": [{"key": "bolt", "value": 12}]}` for a map, for instance.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from typing import Any

from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._messages import SYSTEM_ROLES, to_messages
from jsonrail._guard import Guard
from jsonrail._outputs._output import CompiledOutput
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._outputs import Tagged, TaggedText
from jsonrail._types._prompts import Message, Prompt
from jsonrail_schema import Plan, SchemaError
from jsonrail_schema._for_sdk import ClassFields, Validator, dumps


class Examples:
    """The caller's examples for one output. An answer that does not fit the output is a `ConfigError`."""

    def __init__(self, pairs: Sequence[tuple[Prompt, Any]], compiled: CompiledOutput) -> None:
        if pairs and compiled.tools:
            raise ConfigError("Tools takes no examples.", hint="Put earlier calls and their results in the messages.")
        self._prompts = [to_messages(prompt) for prompt, _ in pairs]
        self._answers: list[Any] = []
        for number, (_, answer) in enumerate(pairs, 1):
            try:
                self._answers.append(_checked_answer(answer, compiled))
            except OutputError as error:
                raise ConfigError(
                    f"The answer of example {number} does not fit the output. {error.message}",
                    pointer=error.pointer,
                    hint="Give a value of the output's type, or the plain data of a right reply.",
                ) from error

    def insert_into(self, messages: Sequence[Message], mode: Mode) -> list[Message]:
        """Put the examples after the system message, ahead of the conversation."""
        start = 0
        while start < len(messages) and messages[start].get("role") in SYSTEM_ROLES:
            start += 1
        return [*messages[:start], *self._turns(mode), *messages[start:]]

    def _turns(self, mode: Mode) -> Iterator[Message]:
        for number, (prompt, answer) in enumerate(zip(self._prompts, self._answers, strict=True), 1):
            try:
                reply = _reply_text(answer, mode)
            except (SchemaError, ValueError) as error:
                raise ConfigError(
                    f"The answer of example {number} cannot be written in the shape that this server takes: {error}",
                    hint="Simplify the example. `jsonrail schema` shows what the server is sent.",
                ) from error
            yield from prompt
            yield {"role": "assistant", "content": reply}


def _checked_answer(answer: Any, compiled: CompiledOutput) -> Any:
    """Return the answer as plain JSON data, or as text for a text output."""
    if compiled.schema is None:
        text = answer.text if isinstance(answer, TaggedText) else answer
        if not isinstance(text, str):
            raise OutputError(f"It must be text, not {type(text).__name__}.")
        guard = Guard(_without_types(compiled))
        guard.feed(text)
        guard.finish()
        return text

    # The schema judges it, and not the type, whose validators may need this call's context or have side effects.
    validator = Validator(compiled.schema)
    data = json_data(answer, skip_unset=False)
    if validator.first_error(data):
        # A default need not be valid, as in `count: int = None`.
        data = json_data(answer, skip_unset=True)
        violation = validator.first_error(data)
        if violation:
            raise OutputError(violation.message, pointer=violation.pointer)
    return data


def _without_types(compiled: CompiledOutput) -> Any:
    """Return a text output. The tags of a `Tagged` take any JSON in it, so that no validator runs."""
    output = compiled.output
    if isinstance(output, Tagged):
        return Tagged(*(dataclasses.replace(tag, schema={}) for tag in output.tags), triggers=output.triggers)
    return output


def json_data(value: Any, *, skip_unset: bool) -> Any:
    """Return the JSON data that Pydantic would read this value from.

    `model_dump` would not do: it uses the serialization aliases and serializers, which describe output and not input.
    """
    from pydantic import RootModel
    from pydantic_core import to_jsonable_python

    if isinstance(value, RootModel):
        return json_data(value.root, skip_unset=skip_unset)
    if hasattr(type(value), "__pydantic_fields__") or dataclasses.is_dataclass(value):
        fields = json_data(_fields_by_alias(value, skip_unset=skip_unset), skip_unset=skip_unset)
        # The class's title tells a plan which branch of a union this is, where two of them have the same keys.
        return ClassFields(fields, getattr(value, "model_config", {}).get("title") or type(value).__name__)
    if isinstance(value, Mapping):
        return {_json_key(key): json_data(member, skip_unset=skip_unset) for key, member in value.items()}
    if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
        return [json_data(member, skip_unset=skip_unset) for member in value]
    if isinstance(value, Decimal):
        # A number keeps every digit here, and suits both a Decimal field and a JSON Schema's "number".
        return value
    return to_jsonable_python(value, fallback=str)


def _json_key(key: Any) -> str:
    data = json_data(key, skip_unset=False)
    return data if isinstance(data, str) else dumps(data)


def _fields_by_alias(instance: Any, *, skip_unset: bool) -> dict[str, Any]:
    """Return the fields of a model or dataclass, each under the key that it is read from."""
    from pydantic import AliasChoices, AliasPath, Json

    fields = getattr(type(instance), "__pydantic_fields__", None)
    if fields is None:
        return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance) if field.init}

    members: dict[Any, Any] = {}
    for name, field in fields.items():
        if skip_unset and name not in getattr(instance, "model_fields_set", fields):
            continue
        alias = field.validation_alias or name
        if isinstance(alias, AliasChoices):
            alias = alias.choices[0]
        value = getattr(instance, name)
        if any(mark is Json or type(mark) is Json for mark in field.metadata):
            value = dumps(json_data(value, skip_unset=skip_unset))
        members = _with_member(members, alias.path if isinstance(alias, AliasPath) else [alias], value)
    return members | (getattr(instance, "model_extra", None) or {})


def _with_member(holder: Any, path: Sequence[str | int], value: Any) -> Any:
    """Put `value` at `path` in `holder`, which may be `None`. Objects and lists are made as the path needs them."""
    if not path:
        return value
    step, *rest = path
    if isinstance(step, str):
        holder = holder or {}
        holder[step] = _with_member(holder.get(step), rest, value)
        return holder
    holder = holder or []
    needed_length = step + 1 if step >= 0 else -step
    holder += [None] * (needed_length - len(holder))
    holder[step] = _with_member(holder[step], rest, value)
    return holder


def _reply_text(answer: Any, mode: Mode) -> str:
    """Write the reply that a model should give for this answer in this mode."""
    if isinstance(mode.plan, tuple):
        return _with_spans_encoded(answer, mode.compiled.output, mode.plan)
    if mode.plan is not None:
        return dumps(mode.plan.encode(answer))
    if mode.compiled.schema is not None:
        return dumps(answer)
    return str(answer)


def _with_spans_encoded(text: str, output: Tagged, plans: Sequence[Plan]) -> str:
    """Rewrite the JSON after each tag of a tagged text into the shape of that tag's plan."""
    plan_by_begin = {tag.begin: plan for tag, plan in zip(output.tags, plans, strict=True)}
    decoder = json.JSONDecoder(parse_float=Decimal)
    written = ""
    while begins := [begin for begin in plan_by_begin if begin in text]:
        begin = min(begins, key=lambda begin: (text.index(begin), -len(begin)))
        before, _, text = text.partition(begin)
        text = text.lstrip()
        value, end = decoder.raw_decode(text)
        written += before + begin + dumps(plan_by_begin[begin].encode(value))
        text = text[end:].lstrip()
    return written + text
