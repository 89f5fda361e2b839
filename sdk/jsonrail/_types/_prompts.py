"""The forms that a prompt can take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from jsonrail._types._errors import ConfigError


class AnyDocument(Protocol):
    """A `jsonrail.Document`, which these types lie below and so cannot name."""

    name: str

    @property
    def text(self) -> str: ...


@dataclass(frozen=True)
class File:
    """A file in memory, such as an upload. It goes into a prompt wherever a `Path` does, and is sent as it is.

    Args:
        data: The file's bytes.
        media_type: "application/pdf", an image type such as "image/png", or a text type such as "text/csv". Text is
            UTF-8, unless the type names a charset.
        name: What errors and evidence call the file. Some providers show a PDF's name to the model.
    """

    data: bytes = field(repr=False)
    media_type: str
    name: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not (isinstance(self.data, bytes | bytearray | memoryview) and isinstance(self.media_type, str)):
            raise ConfigError(
                f"A File needs bytes and a media type, and got {type(self.data).__name__} and {self.media_type!r:.50}.",
                hint='Write File(upload.read(), "image/png"). For a file on disk, pass a Path.',
            )
        object.__setattr__(self, "data", bytes(self.data))


#: A message in the form of OpenAI's chat completions, such as `{"role": "user", "content": "Hello"}`.
Message = Mapping[str, Any]
SYSTEM_ROLES = ("system", "developer")
#: A piece of one user message: text, a file, or a content part in OpenAI's form.
Part = str | Path | File | AnyDocument | Mapping[str, Any]
#: Text or a file, the parts of one user message, or a list of messages.
Prompt = str | Path | File | AnyDocument | Sequence[Part] | Sequence[Message]
#: A system message: text, or blocks such as `{"type": "text", "text": "...", "cache_control": {"type": "ephemeral"}}`.
System = str | Sequence[str | Mapping[str, Any]]


@dataclass(frozen=True)
class JsonContent:
    """The content of a message, as data that is written out only if somebody asks for the message."""

    data: Any


class FilledTemplate(str):
    """A prompt that was made from a template, whose own words are no source of values."""

    #: The same text with spaces in place of the template's words, so that offsets hold for both.
    fillings: str
