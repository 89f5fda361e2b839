"""Reads the caller's messages, which are in OpenAI's chat form, so that each protocol can write them in its own."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jsonrail._types._errors import ConfigError
from jsonrail._types._prompts import Message
from jsonrail.backends._base import ToolDefinition
from jsonrail.backends._protocols._fields import Fields, without_none

#: A part of a message's content, such as `{"type": "text", "text": "Hello"}`.
Part = Mapping[str, Any]

#: The keys that mark a part as the end of a prefix to cache. An API refuses that of another, so it is left out there.
ANTHROPIC_BREAKPOINT = "cache_control"
OPENAI_BREAKPOINT = "prompt_cache_breakpoint"
NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


class InlineData(NamedTuple):
    """The contents of a data URL."""

    media_type: str
    base64: str


def parts_of(message: Message) -> list[Part]:
    """A message's content as a list of typed parts."""
    content = message.get("content") or []
    if isinstance(content, str | Mapping):
        content = [content]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]


def text_of(message: Message) -> str:
    return "\n\n".join(part["text"] for part in parts_of(message) if part["type"] == "text")


def is_plain_text(part: Part) -> bool:
    """Say whether a part is text without a cache breakpoint, so that a string can stand for it."""
    return part.get("type") == "text" and part.keys().isdisjoint((ANTHROPIC_BREAKPOINT, OPENAI_BREAKPOINT))


def image_url(part: Part) -> str:
    image = part["image_url"]
    url: str = image if isinstance(image, str) else image["url"]
    return url


def named_file(part: Part) -> Fields:
    """The fields of a file part. OpenAI refuses inline data that has no file name."""
    file = dict(part["file"])
    if "file_data" in file:
        file.setdefault("filename", "document.pdf")
    return file


def inline_data(url: str) -> InlineData | None:
    """What a base64 data URL holds, or `None` for any other URL."""
    head = re.match(r"data:([^;,]*)[^,]*;base64,", url)
    if head is None:
        return None
    return InlineData(head[1], "".join(url[head.end() :].split()))


def no_files(server: str) -> ConfigError:
    return ConfigError(
        f"The prompt holds a file, and {server} takes none.",
        hint="Send the file's text, or its pages as images to a model that reads images.",
    )


def call_arguments(call: Mapping[str, Any]) -> Any:
    """A tool call's arguments as an object. OpenAI's form holds them as JSON text."""
    arguments = call["function"].get("arguments") or {}
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments)
    except ValueError as error:
        raise ConfigError(
            f"The arguments of a tool call in the prompt are not JSON: {error}.", hint="Write them with json.dumps."
        ) from error


def function_fields(tool: ToolDefinition) -> Fields:
    """A tool as OpenAI describes a function."""
    return without_none(name=tool.name, description=tool.description, parameters=tool.parameters or NO_PARAMETERS)
