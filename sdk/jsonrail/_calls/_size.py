"""Tells quickly whether preparing a call would hold the event loop for long.

Compiling and rewriting an output takes about a third of a millisecond for each property, and scanning a prompt for
quotes takes about 20 microseconds for each of them. A large call does that work in a worker thread. A small one
does not, since the hop would cost more than the work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar, get_args
from weakref import WeakKeyDictionary

import anyio.to_thread

from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._threads._caller import blocking_caller, on_caller
from jsonrail._types._outputs import Grammar, Regex, Tagged
from jsonrail._types._tools import Tools

R = TypeVar("R")

CHARACTERS_A_TOKEN = 4
_MANY_PARTS = 120
_MANY_QUOTES = 1_000
_LONG_GRAMMAR = 1_000
#: Indexing a source of this many characters takes about 20 ms.
LONG_SOURCE = 10_000

_is_large: WeakKeyDictionary[CompiledOutput, bool] = WeakKeyDictionary()


async def in_thread(function: Callable[..., R], *arguments: Any) -> R:
    """Run work that would hold the event loop for long. A blocking caller lends its own thread, which is idle."""
    run = on_caller if blocking_caller() else in_worker_thread
    return await run(function, *arguments)


async def in_worker_thread(function: Callable[..., R], *arguments: Any) -> R:
    """Run work that has no code of the caller's in it. A cancelled caller does not wait for it."""
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)


def estimate_tokens(characters: int) -> int:
    return math.ceil(characters / CHARACTERS_A_TOKEN)


def has_many_quotes(texts: Sequence[str]) -> bool:
    return sum(text.count('"') for text in texts) > _MANY_QUOTES


def is_large_output(output: Any) -> bool:
    if isinstance(output, CompiledOutput):
        if (is_large := _is_large.get(output)) is None:
            is_large = _is_large[output] = is_large_output(output.output)
        return is_large
    if isinstance(output, Regex):
        return len(output.pattern) > _LONG_GRAMMAR
    if isinstance(output, Grammar):
        return len(output.text) > _LONG_GRAMMAR
    return _is_large_class(output) if isinstance(output, type) else _has_many_parts(output)


@lru_cache(maxsize=256)
def _is_large_class(output: type) -> bool:
    return _has_many_parts(output)


def _has_many_parts(output: Any) -> bool:
    """Count the output's subschemas, fields and values, and stop as soon as there are many."""
    parts = [output]
    seen: set[int] = set()
    for part in parts:
        if id(part) not in seen:
            seen.add(id(part))
            parts.extend(_inner_parts(part))
        if len(parts) > _MANY_PARTS:
            return True
    return False


def _inner_parts(part: Any) -> Sequence[Any]:
    if isinstance(part, dict):
        return [value for value in part.values() if isinstance(value, dict | list)]
    if isinstance(part, list):
        return part
    if isinstance(part, Tools):
        return [*part.tools, part.answer]
    if isinstance(part, Tagged):
        return [tag.schema for tag in part.tags]
    if isinstance(part, type):
        fields: Mapping[str, Any] | None = getattr(part, "__pydantic_fields__", None)
        if fields is not None:
            return [field.annotation for field in fields.values()]
        return [*getattr(part, "__annotations__", {}).values(), *getattr(part, "__members__", ())]
    return get_args(part)
