"""The finished elements of one list in a reply, each as its own type."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jsonrail._compiling._output import CompiledOutput
from jsonrail._types._errors import ConfigError
from jsonrail.calls._reading import taken_back
from jsonrail.guard import Event, Guard, Restart, ValueDone
from jsonrail_schema._for_sdk import split_pointer


class Items:
    """Raises `InvalidOutput` for what fails the attempt."""

    def __init__(self, compiled: CompiledOutput, pointer: str) -> None:
        from jsonrail_schema._for_sdk import may_hold_list

        if compiled.schema is None or not may_hold_list(compiled.schema, pointer):
            raise ConfigError(
                f"The output has no list at {pointer!r}.",
                hint='Give a JSON Pointer with the keys as they are in the JSON, such as "/lines", or "" for the root.',
            )
        self._pointer = pointer
        self._is_element = re.compile(re.escape(pointer) + r"/\d+").fullmatch
        self._finished: deque[ValueDone] = deque()
        self._given: list[Any] = []
        #: An element could not be judged alone, so the rest come from the validated value.
        self._waiting = False

    def note(self, event: Event) -> None:
        if type(event) is Restart:
            self._finished.clear()
            self._waiting = False
            if self._given:
                raise taken_back()
        elif type(event) is ValueDone and self._is_element(event.pointer):
            self._finished.append(event)

    def ready(self, guard: Guard[Any]) -> Iterator[Any]:
        while self._finished and not self._waiting:
            event = self._finished.popleft()
            try:
                self._given.append(guard.item(event.pointer, event.value))
            except ConfigError:
                self._waiting = True
            else:
                yield self._given[-1]

    def rest(self, value: Any) -> list[Any]:
        """The elements that had to wait for the whole value."""
        if not self._waiting:
            return []
        try:
            elements = list(_inside(value, self._pointer))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ConfigError(
                f"The validated value has no list at {self._pointer!r}.", hint="Use stream.result() for this type."
            ) from error
        if elements[: len(self._given)] != self._given:
            raise taken_back()
        return elements[len(self._given) :]


def _inside(value: Any, pointer: str) -> Iterable[Any]:
    for step in split_pointer(pointer):
        value = _unrooted(value)
        if isinstance(value, Mapping | Sequence):
            value = value[step] if isinstance(value, Mapping) else value[int(step)]
        else:
            fields = getattr(type(value), "__pydantic_fields__", {})
            names = (name for name, field in fields.items() if step in (field.alias, field.validation_alias))
            value = getattr(value, next(names, step))
    found: Iterable[Any] = _unrooted(value)
    return found


def _unrooted(value: Any) -> Any:
    return value.root if getattr(value, "__pydantic_root_model__", False) else value
