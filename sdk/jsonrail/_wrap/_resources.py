"""Carries Python types between the package's methods and a guarded call.

The package turns Pydantic types into schemas before it makes a request, and parses the text again afterwards. So its
resources get a subclass that sends the types along, and that puts the guard's values into the `stream` helpers' events.
The subclass looks each method up when it is called, so a patch on the package's class counts whenever it is made.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from jsonrail._wrap._reply import WrappedReply

T = TypeVar("T")

_TYPES_KEY = "jsonrail.types"


@dataclass
class OutputTypes:
    """The Python types behind a request's schemas, so that their validators run and can be asked about again."""

    content: type | None = None
    tools: Mapping[str, type] = field(default_factory=dict)
    #: Gives the reply of the guarded call that took these types, once that has begun.
    current_reply: Callable[[], WrappedReply[Any]] | None = None

    @classmethod
    def of(cls, output: object, tools: Iterable[Any]) -> OutputTypes:
        functions = (tool.get("function", tool) for tool in tools if isinstance(tool, Mapping))
        # `openai.pydantic_function_tool` leaves the model on the dict that it makes.
        models = {function["name"]: function.model for function in functions if hasattr(function, "model")}
        return cls(output if isinstance(output, type) else None, models)


def carry_types(resource: T, format_argument: str) -> T:
    """Make the resource send along the types in its tools, and in the argument of this name."""
    resource.__class__ = _carrying_class(cast(Any, type(resource)), format_argument)
    return resource


def take_types(options: Any) -> OutputTypes:
    """Take the types out of the package's record of a request."""
    extra_body = dict(options.extra_json or {})
    if _TYPES_KEY not in extra_body:
        return OutputTypes()
    types: OutputTypes = extra_body.pop(_TYPES_KEY)
    options.extra_json = extra_body or None
    return types


@functools.cache
def _carrying_class(base: type, format_argument: str) -> type:
    subclass: Any = type(base.__name__, (base,), {"__module__": base.__module__})
    for name in ("create", "parse", "stream"):
        setattr(subclass, name, _carrying_method(subclass, name, format_argument))
    return cast(type, subclass)


def _carrying_method(subclass: Any, name: str, format_argument: str) -> Callable[..., Any]:
    def call(resource: Any, /, *positional: Any, **arguments: Any) -> Any:
        if arguments.get("tools") and not isinstance(arguments["tools"], list | tuple):
            arguments["tools"] = list(arguments["tools"])  # It may be an iterator, and is read twice.
        types = OutputTypes.of(arguments.get(format_argument), arguments.get("tools") or ())
        if not (types.content or types.tools):
            return getattr(super(subclass, resource), name)(*positional, **arguments)
        result = getattr(super(subclass, _posting(resource, types)), name)(*positional, **arguments)
        return _restoring_manager(result, types) if name == "stream" else result

    async def awaited(resource: Any, /, *positional: Any, **arguments: Any) -> Any:
        return await call(resource, *positional, **arguments)

    # Frameworks read the signature, and ask whether the method is async.
    original = inspect.unwrap(getattr(subclass, name))
    return functools.wraps(original)(awaited if inspect.iscoroutinefunction(original) else call)


def _posting(resource: Any, types: OutputTypes) -> Any:
    """A copy of the resource, whose requests have the types in their extra body."""

    def post(path: str, *, options: Mapping[str, Any], **arguments: Any) -> Any:
        extra_body = {**(options.get("extra_json") or {}), _TYPES_KEY: types}
        return resource._post(path, options={**options, "extra_json": extra_body}, **arguments)

    carrier = copy.copy(resource)
    carrier._post = post
    return carrier


def _restoring_manager(manager: Any, types: OutputTypes) -> Any:
    """Make a `stream` helper's context manager give a stream with the guard's values."""
    if type(manager).__module__.startswith("openai."):  # Otherwise a mock or a tracer has taken its place.
        manager.__class__ = _restoring_class(cast(Any, type(manager)))
        manager._jsonrail_types = types
    return manager


@functools.cache
def _restoring_class(base: Any) -> type:
    def enter(manager: Any) -> Any:
        return _restoring_stream(base.__enter__(manager), manager._jsonrail_types.current_reply)

    async def enter_async(manager: Any) -> Any:
        return _restoring_stream(await base.__aenter__(manager), manager._jsonrail_types.current_reply)

    methods: dict[str, Any] = {"__enter__": enter} if hasattr(base, "__enter__") else {"__aenter__": enter_async}
    return type(base.__name__, (base,), methods)


def _restoring_stream(stream: Any, reply: Callable[[], WrappedReply[Any]] | None) -> Any:
    """Step into the object by which a helper turns the chunks of chat, or the events of a response, into its own."""
    if reply is None:
        return stream
    state = stream._state
    name = "handle_chunk" if hasattr(state, "handle_chunk") else "handle_event"
    handle = getattr(state, name)

    def handle_and_restore(frame: Any) -> list[Any]:
        events = list(handle(frame))
        for event in events:
            reply().restore_class_in_event(event, frame)
        return events

    setattr(state, name, handle_and_restore)
    if final_completion := getattr(state, "get_final_completion", None):
        state.get_final_completion = lambda: reply().with_classes_restored(final_completion())
    return stream
