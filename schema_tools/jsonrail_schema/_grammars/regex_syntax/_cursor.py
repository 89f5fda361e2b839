"""A position in the text of a regex, which the parser of its structure and the parser of its characters share."""

from __future__ import annotations

import re
from typing import NoReturn

from jsonrail_schema._errors import SchemaError


class Cursor:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self.offset = 0
        #: The first construct that was read and that an expression cannot hold, such as "a lookahead".
        self.inexact: str | None = None

    def at_end(self) -> bool:
        return self.offset == len(self._pattern)

    def comes_next(self, token: re.Pattern[str]) -> bool:
        return token.match(self._pattern, self.offset) is not None

    def next(self) -> str:
        """Read one character."""
        self.offset += 1
        return self._pattern[self.offset - 1]

    def skip(self, text: str) -> bool:
        """Read `text` if it comes next, and say whether it did."""
        if not self._pattern.startswith(text, self.offset):
            return False
        self.offset += len(text)
        return True

    def take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        """Read a match of `token` if one comes next."""
        found = token.match(self._pattern, self.offset)
        if found:
            self.offset = found.end()
        return found

    def note_inexact(self, construct: str) -> None:
        """Record that a construct was replaced by something that matches more."""
        self.inexact = self.inexact or construct

    def fail(self, problem: str, offset: int) -> NoReturn:
        raise SchemaError(
            f"The regex is malformed at character {offset + 1}: {problem}.",
            hint="To match a special character itself, put a backslash before it.",
        )
