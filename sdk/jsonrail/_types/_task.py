"""A prompt with an id and options of its own, for bulk work."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Unpack

from jsonrail._types._options import Options
from jsonrail._types._prompts import Prompt


@dataclass(init=False)
class Task:
    """One input of `map` or `as_completed`.

    Args:
        prompt: What a single call would take as its prompt.
        id: Names the task in attempts, traces, errors and the store. A store needs it to be JSON data or a UUID.
        **options: Any options of a call. They override those that were given to `map`.
    """

    prompt: Prompt = field(repr=False)
    id: Any
    options: Options = field(repr=False)

    def __init__(self, prompt: Prompt, *, id: Any = None, **options: Unpack[Options]) -> None:
        self.prompt = prompt
        self.id = id
        self.options = options
