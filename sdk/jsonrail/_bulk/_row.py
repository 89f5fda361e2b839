"""A task that comes from a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Task
from jsonrail._types._prompts import Prompt
from jsonrail_schema._for_sdk import abbreviate


class Row(Task):
    """One that cannot be used has an `error`, so that it gets a record and stops nothing."""

    def __init__(
        self, prompt: Prompt, line: int, *, id: Any, columns: Mapping[str, Any], error: ConfigError | None = None
    ) -> None:
        super().__init__(prompt, id=id)
        self.line = line
        #: What the row holds beside its id and its prompt.
        self.columns = columns
        self.error = error
        #: Names the row in messages and pages.
        self.name = f"line {line}" if id is None else f"line {line} (id {abbreviate(id)})"
