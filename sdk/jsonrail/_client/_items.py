"""The finished elements of one list in a reply, each as its own type.

An element that has been handed out cannot be taken back. So when the reply starts again, its first elements must be
the ones that are already out. They are compared and skipped, and handing out resumes after them.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from typing_extensions import is_typeddict

from jsonrail._calls.judging._guarded_reply import taken_back
from jsonrail._calls.judging._partials import GrowingReply
from jsonrail._guard._document import Document
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput
from jsonrail._outputs._output import compile_output
from jsonrail._types._errors import ConfigError
from jsonrail._types._events import Event, Restart, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema._for_sdk import feed_value, split_pointer

ItemT = TypeVar("ItemT")


class Items:
    """Collects the elements of the list at `pointer` from a reply's events. An `InvalidOutput` fails the attempt."""

    def __init__(self, compiled: CompiledOutput, pointer: str, item_type: Any, context: Any) -> None:
        found = compiled.list_at(pointer)
        if found is None:
            raise ConfigError(
                f"The output has no list at {pointer!r}.",
                hint='Give a JSON Pointer with the keys as they are in the JSON, such as "/lines", or "" for the root.',
            )
        self._pointer = found
        self._item_type = item_type
        self._context = context
        self._is_plain_data = compiled.gives_plain_data
        self._element_pointer = re.compile(re.escape(found) + r"/\d+")
        self._finished: deque[ValueDone] = deque()
        #: The elements that have been handed out, as JSON data and as the caller's type.
        self._given_data: list[Any] = []
        self._given: list[Any] = []
        #: After a restart, the data of those elements that the new reply has yet to repeat.
        self._to_repeat: deque[Any] = deque()
        #: An element could not be validated alone, so the rest come from the validated value.
        self._needs_whole_value = False

    @property
    def has_finished(self) -> bool:
        """Whether an element is waiting for `ready`."""
        return bool(self._finished)

    def note(self, event: Event) -> None:
        if type(event) is Restart and (self._pointer + "/").startswith(event.pointer + "/"):
            self._finished.clear()
            self._to_repeat = deque(self._given_data)
            self._needs_whole_value = False
        elif type(event) is ValueDone and self._element_pointer.fullmatch(event.pointer):
            if not self._to_repeat:
                self._finished.append(event)
            elif event.value != self._to_repeat.popleft():
                raise taken_back()

    def ready(self, reply: GrowingReply) -> Iterator[Any]:
        """Validate and yield the elements that have been finished."""
        while self._finished and not self._needs_whole_value:
            event = self._finished.popleft()
            try:
                element = reply.item(event.pointer, event.value)
            except ConfigError:
                self._needs_whole_value = True
                return
            typed = self._as_item_type(element, event.pointer)
            self._given_data.append(event.value)
            self._given.append(element)
            yield typed

    def rest(self, value: Any) -> list[Any]:
        """Return the elements that had to wait for the whole value."""
        if self._to_repeat:
            raise taken_back()
        if not self._needs_whole_value:
            return []
        try:
            elements = list(_list_at(value, self._pointer))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ConfigError(
                f"The validated value has no list at {self._pointer!r}.", hint="Use stream.result() for this type."
            ) from error
        if elements[: len(self._given)] != self._given:
            raise taken_back()
        rest = enumerate(elements[len(self._given) :], len(self._given))
        return [self._as_item_type(element, f"{self._pointer}/{index}") for index, element in rest]

    def _as_item_type(self, element: Any, pointer: str) -> Any:
        """An element that the output's own type has validated is not validated again."""
        if self._item_type is Any or (not self._is_plain_data and _is_instance(element, self._item_type)):
            return element
        if not (self._is_plain_data or type(element) in (dict, list)):
            expected = self._item_type.__name__ if isinstance(self._item_type, type) else repr(self._item_type)
            raise ConfigError(
                f"The item at {pointer!r} has the type {type(element).__name__}, not {expected:.100}.",
                hint="Give items() the type of the list's elements. For a list of a union, give the whole union.",
            )
        options = GuardOptions(context=self._context)
        document = Document(self._compiled_item, None, 0, options, pointer=pointer)
        feed_value(json_data(element, skip_unset=False), document.builder)
        document.validate()
        return document.result()

    @cached_property
    def _compiled_item(self) -> JsonOutput:
        compiled = compile_output(self._item_type)
        if not isinstance(compiled, JsonOutput):
            raise ConfigError(f"{self._item_type!r:.100} is not the type of an item.", hint="Give a Python type.")
        return compiled


def _is_instance(value: Any, annotation: Any) -> bool:
    """`isinstance` for any annotation. It goes by the outermost class, and believes a form that has none."""
    origin = get_origin(annotation) or annotation
    if origin is Annotated:
        return _is_instance(value, get_args(annotation)[0])
    if origin in (Union, UnionType):
        return any(_is_instance(value, branch) for branch in get_args(annotation))
    try:
        return isinstance(value, dict if is_typeddict(origin) else origin)
    except TypeError:
        return True


def _list_at(value: Any, pointer: str) -> Iterable[Any]:
    for step in split_pointer(pointer):
        value = _member(_unwrap_root_model(value), step)
    found: Iterable[Any] = _unwrap_root_model(value)
    return found


def _member(value: Any, key: str) -> Any:
    """Follow one step of a JSON Pointer in a validated value, whose attributes may have other names than their keys."""
    if isinstance(value, Mapping):
        return value[key]
    if isinstance(value, Sequence):
        return value[int(key)]
    for name, field in getattr(type(value), "__pydantic_fields__", {}).items():
        if key in (field.alias, field.validation_alias, *getattr(field.validation_alias, "choices", ())):
            return getattr(value, name)
    return getattr(value, key)


def _unwrap_root_model(value: Any) -> Any:
    return value.root if getattr(value, "__pydantic_root_model__", False) else value
