"""Turns a prompt, in any of its forms, into a list of messages, and adds our own words to those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._files import file_part, image_part, text_part
from jsonrail._documents import SEPARATOR, Contents, Document, contents_of
from jsonrail._types._errors import ConfigError
from jsonrail._types._prompts import SYSTEM_ROLES, File, FilledTemplate, Message, Prompt, System

_MATERIAL_ROLES = ("user", "tool", "function")
#: Where a message, or a part of one, has its text. A tool's result has an "output" in the Responses API.
_TEXT_KEYS = ("content", "text", "output")

#: The most scanned pages that go into one request. Servers limit the number of images, and the request's size.
MAX_SCANS = 8


def to_messages(prompt: Prompt) -> list[Message]:
    """Return the prompt's messages. Text, files and content parts become one user message."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    members = [prompt] if isinstance(prompt, Path | File | Document) else prompt
    if isinstance(members, Sequence) and members:
        messages = [member for member in members if isinstance(member, Mapping) and "role" in member]
        if len(messages) == len(members):
            return messages
        if not messages:
            return [{"role": "user", "content": _content([part for member in members for part in _parts(member)])}]
    raise _not_a_prompt()


def with_system(messages: Sequence[Message], system: System | None) -> list[Message]:
    """Put `system` first. It joins a system message that is there already, since many templates take only one."""
    if not system:
        return list(messages)
    first, *rest = messages
    if first.get("role") not in SYSTEM_ROLES:
        first, rest = {"role": "system"}, list(messages)
    return [{**first, "content": joined_content(system, first.get("content"))}, *rest]


def joined_content(*contents: System | None) -> str | list[Mapping[str, Any]]:
    """Return the contents of several messages as that of one. Strings make a string, and blocks stay blocks."""
    given = [content for content in contents if content]
    if all(isinstance(content, str) for content in given):
        return "\n\n".join(texts(given))
    blocks = [block for content in given for block in ([content] if isinstance(content, str) else content)]
    return [text_part(block) if isinstance(block, str) else block for block in blocks]


def with_text(message: Message, text: str) -> Message:
    """Return a copy of the message with `text` added at its end."""
    return {**message, "content": joined_content(message.get("content"), text)}


def texts(value: Any) -> Iterator[str]:
    """Yield the text of messages or of their content parts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key in _TEXT_KEYS:
            if key in value:
                yield from texts(value[key])
    elif isinstance(value, Sequence):
        for member in value:
            yield from texts(member)


def source_text(messages: Sequence[Message]) -> str | None:
    """Return all the text that the model is given as material, with a blank line between its parts.

    That is what the user and the tools have said, or else the system message. `None` means that there is no text, or
    that the material has an image or a file, whose text is not known.
    """
    material = [message for message in messages if message.get("role") in _MATERIAL_ROLES or "output" in message]
    if has_media(material):
        return None
    system = [message for message in messages if message.get("role") in SYSTEM_ROLES]
    for part in (material, system):
        text = "\n\n".join(each.fillings if isinstance(each, FilledTemplate) else each for each in texts(part))
        if text.strip():
            return text
    return None


def has_media(value: Any) -> bool:
    """Say whether messages or their content parts hold anything but text."""
    if isinstance(value, Mapping):
        members = [value[key] for key in _TEXT_KEYS if key in value]
        return has_media(members) if members else "role" not in value
    return isinstance(value, list | tuple) and any(map(has_media, value))


def part_types(messages: Sequence[Message]) -> frozenset[str]:
    """Return the types of the messages' content parts, such as "image_url"."""
    contents = [message.get("content") for message in messages]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    return frozenset(str(part.get("type")) for part in parts if isinstance(part, Mapping))


def _content(parts: list[Mapping[str, Any]]) -> str | list[Mapping[str, Any]]:
    # Plain text goes as one string, which servers and chat templates without vision take too.
    if all(part.keys() == {"type", "text"} for part in parts):
        return "\n\n".join(texts(parts))
    return parts


def _parts(member: object) -> list[Mapping[str, Any]]:
    if isinstance(member, str):
        return [text_part(member)]
    if isinstance(member, Path | File):
        return [file_part(member)]
    if isinstance(member, Document):
        return _document_parts(contents_of(member))
    if isinstance(member, Mapping) and "type" in member:
        return [member]
    raise _not_a_prompt()


def _document_parts(contents: Contents) -> list[Mapping[str, Any]]:
    """Return a document's text, with the picture of each scan in its place."""
    parts, written = [], 0
    # A document with more scans is never sent whole, so drawing them here would be wasted.
    if len(contents.scans) <= MAX_SCANS:
        for page in contents.scans:
            assert page.picture
            parts += [text_part(contents.text[written : page.end]), image_part(page.picture())]
            written = page.end + len(SEPARATOR)
    if written < len(contents.text):
        parts.append(text_part(contents.text[written:]))
    return parts


def _not_a_prompt() -> ConfigError:
    return ConfigError(
        "The prompt is neither text, nor a list of text and files, nor a list of messages.",
        hint='Pass a string, ["Read this.", Path("scan.pdf")], or [{"role": "user", "content": "..."}]. '
        "Bytes go in File(data, media_type).",
    )


def instructed(messages: Sequence[Message], mode: Mode) -> list[Message]:
    """Return the messages with the output's description added, as a rule to the system message.

    A grammar alone does not tell the model what its fields mean.
    """
    description = mode.compiled.describe(mode.plan)
    ends_with_user = bool(messages) and messages[-1].get("role") == "user"
    if mode.name in ("json", "prompt") and ends_with_user and not _has_json_answer(messages):
        # With no grammar or example to guide them, small models follow only what they have just read.
        return [*messages[:-1], with_text(messages[-1], description)]
    return with_instruction(messages, description)


def with_instruction(messages: Sequence[Message], description: str) -> list[Message]:
    """Return the messages with text added to the system message."""
    if messages and messages[0].get("role") in SYSTEM_ROLES:
        # Many templates take only one system message.
        return [with_text(messages[0], description), *messages[1:]]
    return [{"role": "system", "content": description}, *messages]


def _has_json_answer(messages: Sequence[Message]) -> bool:
    answers = [message for message in messages if message.get("role") == "assistant"]
    return any(text.lstrip().startswith(("{", "[")) for text in texts(answers))
