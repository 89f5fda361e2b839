"""Turns a prompt, in any of its forms, into a list of messages."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonrail._types._errors import ConfigError
from jsonrail._types._prompts import FilledTemplate, Message, Prompt

SYSTEM_ROLES = ("system", "developer")
_MATERIAL_ROLES = ("user", "tool", "function")
#: Where a message, or a part of one, has its text. A tool's result has an "output" in the Responses API.
_TEXT_KEYS = ("content", "text", "output")

#: The image formats that servers take. `mimetypes` is no help here, since its answers depend on the machine.
_IMAGE_TYPES = {
    ".gif": "image/gif",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".webp": "image/webp",
}
#: No hosted API takes a larger file inside a request.
_MAX_FILE_BYTES = 50_000_000
_FILE_HINT = f"A prompt's file must be UTF-8 text, a PDF or an image ({', '.join(_IMAGE_TYPES)})."


def to_messages(prompt: Prompt) -> list[Message]:
    """Return the prompt's messages. Text, files and content parts become one user message."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    members = [prompt] if isinstance(prompt, Path) else prompt
    if isinstance(members, Sequence) and members:
        messages = [member for member in members if isinstance(member, Mapping) and "role" in member]
        if len(messages) == len(members):
            return messages
        if not messages:
            return [{"role": "user", "content": _content([_part(member) for member in members])}]
    raise _not_a_prompt()


def with_system(messages: Sequence[Message], system: str | None) -> list[Message]:
    """Put `system` first. It joins a system message that is there already, since many templates take only one."""
    if not system:
        return list(messages)
    first, *rest = messages
    if first.get("role") not in SYSTEM_ROLES:
        return [{"role": "system", "content": system}, *messages]
    content = first.get("content") or ""
    if isinstance(content, str):
        return [with_text({**first, "content": system}, content), *rest]
    return [{**first, "content": [_text_part(system), *content]}, *rest]


def with_text(message: Message, text: str) -> Message:
    """Return a copy of the message with `text` added at its end."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return {**message, "content": "\n\n".join(paragraph for paragraph in (content, text) if paragraph)}
    return {**message, "content": [*content, _text_part(text)]}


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
    if _has_media(material):
        return None
    system = [message for message in messages if message.get("role") in SYSTEM_ROLES]
    for part in (material, system):
        text = "\n\n".join(each.fillings if isinstance(each, FilledTemplate) else each for each in texts(part))
        if text.strip():
            return text
    return None


def _has_media(value: Any) -> bool:
    """Say whether messages or their content parts hold anything but text."""
    if isinstance(value, Mapping):
        members = [value[key] for key in _TEXT_KEYS if key in value]
        return _has_media(members) if members else "role" not in value
    return isinstance(value, list | tuple) and any(map(_has_media, value))


def _content(parts: list[Mapping[str, Any]]) -> str | list[Mapping[str, Any]]:
    # Plain text goes as one string, which servers and chat templates without vision take too.
    if all(part.keys() == {"type", "text"} for part in parts):
        return "\n\n".join(texts(parts))
    return parts


def _part(member: object) -> Mapping[str, Any]:
    if isinstance(member, str):
        return _text_part(member)
    if isinstance(member, Path):
        try:
            return _file_part(member)
        except OSError as error:
            raise ConfigError(f"Cannot read {member}: {error.strerror}.", hint="Check the path.") from error
    if isinstance(member, Mapping) and "type" in member:
        return member
    raise _not_a_prompt()


def _text_part(text: str) -> Mapping[str, Any]:
    return {"type": "text", "text": text}


def _file_part(path: Path) -> Mapping[str, Any]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {_MAX_FILE_BYTES // 10**6} MB.", hint="Split it or shrink it.")
    suffix = path.suffix.lower()
    if suffix in _IMAGE_TYPES:
        return {"type": "image_url", "image_url": {"url": _data_url(path, _IMAGE_TYPES[suffix])}}
    if suffix == ".pdf":
        return {"type": "file", "file": {"filename": path.name, "file_data": _data_url(path, "application/pdf")}}
    try:
        return _text_part(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text (byte {error.start}).", hint=_FILE_HINT) from error


def _data_url(path: Path, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _not_a_prompt() -> ConfigError:
    return ConfigError(
        "The prompt is neither text, nor a list of text and files, nor a list of messages.",
        hint='Pass a string, ["Read this.", Path("scan.pdf")], or [{"role": "user", "content": "..."}].',
    )
