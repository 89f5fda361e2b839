"""Writes a conversation with tool calls in it for one mode.

`Result.messages` holds calls in OpenAI's form, with the caller's own names and shapes, so it can go to any backend. On
the way out, each call gets the name and the shape that this request offers, since a model copies its earlier calls.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._messages import texts, with_text
from jsonrail._outputs._tools import safe_name
from jsonrail._types._prompts import Message
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import dumps

#: The tags of a call, where tools are offered in the prompt.
TRIGGER = "<call "
END_TAG = "</call>"


def begin_tag(name: str) -> str:
    return f'{TRIGGER}name="{name}">'


def call_entry(call_id: str, name: str, data: Any) -> dict[str, Any]:
    """Return one member of an assistant message's "tool_calls"."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": dumps(data)}}


def call_ids(messages: Sequence[Message]) -> list[str]:
    return [call.get("id") for message in messages for call in message.get("tool_calls") or ()]


def for_mode(messages: Sequence[Message], mode: Mode, *, as_text: bool) -> list[Message]:
    """Return the messages as this mode sends them. With `as_text`, calls and results become ordinary turns."""
    written = [_with_calls_as_sent(message, mode) for message in messages]
    return as_plain_turns(written) if as_text else written


def as_plain_turns(messages: Sequence[Message]) -> list[Message]:
    """Write calls and their results as text, for a server or a chat template that knows no tools."""
    names: dict[str, str] = {}
    turns: list[Message] = []
    follows_a_result = False
    for message in messages:
        is_result = message.get("role") == "tool"
        if message.get("tool_calls"):
            lines = list(texts(message))
            for call in message["tool_calls"]:
                name = call["function"]["name"]
                names[call.get("id")] = name
                lines.append(begin_tag(name) + _arguments_text(call["function"]) + END_TAG)
            turns.append({"role": "assistant", "content": "\n".join(lines).strip()})
        elif is_result:
            name = names.get(message.get("tool_call_id", ""), "tool")
            result = f'<result name="{name}">{"".join(texts(message))}</result>'
            if follows_a_result:
                # Some templates refuse two user turns in a row.
                turns[-1] = with_text(turns[-1], result)
            else:
                turns.append({"role": "user", "content": result})
        elif follows_a_result and message.get("role") == "user" and isinstance(message.get("content"), str):
            turns[-1] = with_text(turns[-1], message["content"])
        else:
            turns.append(message)
        follows_a_result = is_result
    return turns


def _with_calls_as_sent(message: Message, mode: Mode) -> Message:
    if not message.get("tool_calls"):
        return message
    return {**message, "tool_calls": [_call_as_sent(call, mode) for call in message["tool_calls"]]}


def _call_as_sent(call: Mapping[str, Any], mode: Mode) -> Mapping[str, Any]:
    if "function" not in call:
        return call  # It is of a kind that only its server knows.
    return {**call, "function": _function_as_sent(call["function"], mode)}


def _function_as_sent(function: Mapping[str, Any], mode: Mode) -> Mapping[str, Any]:
    arguments = _arguments_text(function)
    for index, tool in enumerate(mode.compiled.tools):
        if tool.name != function["name"]:
            continue
        if isinstance(mode.plan, tuple):
            # Arguments that do not fit the tool, such as those of a rejected call, stay as they are.
            with suppress(SchemaError, ValueError):
                arguments = dumps(mode.plan[index].encode(json.loads(arguments, parse_float=Decimal)))
        # A rejected call may have had no arguments yet, or a list, and servers take only an object.
        return {"name": tool.sent_name, "arguments": arguments if arguments.lstrip().startswith("{") else "{}"}
    return {"name": safe_name(function["name"]), "arguments": arguments}


def _arguments_text(function: Mapping[str, Any]) -> str:
    arguments = function.get("arguments") or "{}"
    return arguments if isinstance(arguments, str) else dumps(arguments)
