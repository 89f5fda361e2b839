"""Tool calls as an output: what is asked for, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, overload

from typing_extensions import TypeForm

from jsonrail._types._outputs import Gives, Output, T
from jsonrail._types._prompts import Message
from jsonrail_schema import SchemaError


@dataclass(frozen=True)
class ToolCall:
    """One call that the model wants made. jsonrail never makes it."""

    id: str
    #: The tool's name as you gave it, even if a server was sent another.
    name: str
    #: The validated arguments: a dict of keyword arguments for a function, an instance for a Pydantic model, and plain
    #: JSON data for a tool that was given as a dict.
    arguments: Any

    def reply(self, result: Any) -> Message:
        """Return the message that gives the model this call's result. Anything but a string is sent as JSON."""
        from pydantic_core import to_json

        content = result if isinstance(result, str) else to_json(result, fallback=str).decode()
        return {"role": "tool", "tool_call_id": self.id, "content": content}


@dataclass(frozen=True)
class Step(Generic[T]):
    """The value of a `Tools` output. It has either calls or an answer."""

    calls: tuple[ToolCall, ...]
    answer: T | None


@dataclass(frozen=True, init=False)
class Tools(Gives[Step[T]]):
    """The model calls one or more of the tools, or answers.

    Args:
        *tools: Functions, Pydantic models, or dicts in the tool form of OpenAI, Anthropic or MCP.
        answer: `str` lets the model answer in free text, and a type or JSON Schema in that form. `None` demands a call.
    """

    tools: tuple[Any, ...]
    answer: Any

    @overload
    def __init__(self: Tools[str], *tools: Any) -> None: ...
    @overload
    def __init__(self: Tools[None], *tools: Any, answer: None) -> None: ...
    @overload
    def __init__(self, *tools: Any, answer: Output[T]) -> None: ...
    @overload
    def __init__(self, *tools: Any, answer: TypeForm[T]) -> None: ...
    @overload
    def __init__(self: Tools[Any], *tools: Any, answer: Any) -> None: ...
    def __init__(self, *tools: Any, answer: Any = str) -> None:
        if not tools:
            raise SchemaError("Tools needs at least one tool.", hint="Write Tools(get_order) or Tools(*tools).")
        object.__setattr__(self, "tools", tools)
        object.__setattr__(self, "answer", answer)
