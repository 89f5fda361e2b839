"""The forms that a prompt can take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


class AnyDocument(Protocol):
    """A `jsonrail.Document`, which these types lie below and so cannot name."""

    name: str

    @property
    def text(self) -> str: ...


#: A message in the form of OpenAI's chat completions, such as `{"role": "user", "content": "Hello"}`.
Message = Mapping[str, Any]
#: A piece of one user message: text, a file, or a content part in OpenAI's form.
Part = str | Path | AnyDocument | Mapping[str, Any]
#: Text or a file, the parts of one user message, or a list of messages.
Prompt = str | Path | AnyDocument | Sequence[Part] | Sequence[Message]


@dataclass(frozen=True)
class JsonContent:
    """The content of a message, as data that is written out only if somebody asks for the message."""

    data: Any


class FilledTemplate(str):
    """A prompt that was made from a template, whose own words are no source of values."""

    #: The same text with spaces in place of the template's words, so that offsets hold for both.
    fillings: str
