"""Functions as outputs, run exactly once.

Pydantic takes a function as a type: it validates the arguments and calls the function at once. But a reply may be
validated many times: for each branch of a union, for each draft, and again in the next attempt when a later item is
wrong. So the guard validates against a copy of the core schema in which each function only returns a `DeferredCall`.
When the reply has proved to be the answer, `run_calls` makes the calls.

For the output `list[refund]`, the reply `[{"order": 7}]` validates to `[DeferredCall(refund, (), {"order": 7})]`, and
`run_calls` turns that into `[refund(order=7)]`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import core_schema

from jsonrail._outputs._core import Core, is_schema, reachable, subparts, walk_core
from jsonrail_schema import SchemaError

#: The schemas that may lie above a function. They make plain containers, in which `run_calls` can find a deferred call.
_TRANSPARENT = {
    *("definitions", "definition-ref", "call", "arguments", "default", "nullable", "union"),
    *("list", "tuple", "set", "frozenset", "dict", "typed-dict", "typed-dict-field"),
}


@dataclass(frozen=True, eq=False)
class DeferredCall:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _is_call(schema: Core) -> bool:
    # Some releases of Pydantic build a NamedTuple by a call of its class.
    return schema["type"] == "call" and not isinstance(schema["function"], type)


def has_calls(schema: Core) -> bool:
    return any(_is_call(inner) for inner in walk_core(schema))


def defer_calls(root: Core) -> Any:
    """A copy of a core schema that validates to deferred calls. Raises `SchemaError` where that cannot be done."""
    _refuse_hidden_calls(root)
    return _deferred(root)


def _refuse_hidden_calls(root: Core) -> None:
    """A class or a validator above a function would be handed the deferred call in place of its result."""
    opaque = [schema for schema in walk_core(root) if schema["type"] not in _TRANSPARENT]
    for schema in reachable(root, opaque):
        if _is_call(schema):
            name = getattr(schema["function"], "__name__", "a function")
            raise SchemaError(
                f"The function {name} lies inside a class or a validator, where it might be run twice.",
                hint="Give the function itself as the output, or a list, tuple, dict or union of functions.",
            )


def _deferred(part: Any) -> Any:
    if is_schema(part) and part["type"] not in _TRANSPARENT:
        return part
    copy = dict(part) if isinstance(part, dict) else list(part)
    for key, inner in subparts(part).items():
        copy[key] = _deferred(inner)
    if isinstance(copy, dict) and is_schema(part) and _is_call(part):
        copy["function"] = lambda *args, **kwargs: DeferredCall(part["function"], args, kwargs)
        copy.pop("return_schema", None)
        # In a union, a call may have been validated on its own already, and then comes as a Python object.
        reference = copy.pop("ref", None)
        from_python = core_schema.union_schema([core_schema.is_instance_schema(DeferredCall), copy])
        return core_schema.json_or_python_schema(copy, from_python, ref=reference)
    return tuple(copy) if isinstance(part, tuple) else copy


def run_calls(value: Any) -> Any:
    """The value with each deferred call replaced by its result. The calls are made in the order of the reply."""
    if isinstance(value, DeferredCall):
        return value.function(*run_calls(value.args), **run_calls(value.kwargs))
    if type(value) is dict:
        return {key: run_calls(inner) for key, inner in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)([run_calls(inner) for inner in value])
    return value
