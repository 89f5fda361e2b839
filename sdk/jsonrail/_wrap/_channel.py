"""One JSON document inside a reply, such as a message's content or a tool call's arguments."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jsonrail.backends._base import Delta
from jsonrail.calls._pacing import Pacer
from jsonrail.calls._reading import GuardedReply, taken_back
from jsonrail.guard import Restart
from jsonrail_schema._for_sdk import dumps

Write = Callable[[Any], str]


class Channel:
    """Takes the model's text and gives clean JSON in the caller's shape: as it grows if `live`, else at the end."""

    def __init__(self, reading: GuardedReply, *, live: bool, label: str = "") -> None:
        self.reading = reading
        #: Says what the text is, when it is shown to the model again.
        self.label = label
        self.closed = False
        self._live = live
        # The package will parse the text as a Python type.
        self._typed = reading.compiled.adapter is not None
        # Pydantic reads a JSON number as a float, so a Decimal keeps its digits only in a string.
        self._quotes_digits = reading.compiled.has_decimals
        self._pacer = Pacer(exact=True)
        self._cursor = _Cursor()
        self._written: list[str] = []

    @property
    def written(self) -> str:
        return "".join(self._written)

    def feed(self, text: str) -> str:
        if self.closed:
            return ""
        for events in self.reading.feed(Delta(text=text)):
            if self._written and any(type(event) is Restart for event in events):
                raise taken_back()
        if not self._live or self.reading.guard.tentative:
            return ""
        partial = self._pacer.partial(self.reading)
        return "" if partial is Pacer.NOTHING else self._write(partial, whole=False)

    def close(self) -> str:
        """Validate the document, and give the rest of its text. Only now does the text become whole JSON."""
        if self.closed:
            return ""
        reading = self.reading
        list(reading.finish())
        value = reading.guard.snapshot(exact=True)
        if not (self._written or reading.guard.repairs or reading.reshapes or self._needs_quotes(value)):
            return self._pass_on()
        self.closed = True
        return self._write(value, whole=True)

    def set_aside(self) -> str:
        """Close on text that is no answer. It is left out if the package would fail to parse it."""
        self.closed = True
        return "" if self._typed else self._pass_on()

    def _needs_quotes(self, value: Any) -> bool:
        return self._quotes_digits and _quoting_digits(value) != dumps(value)

    def _pass_on(self) -> str:
        """Give the text as the model wrote it."""
        self.closed = True
        self._written.append(self.reading.text)
        return self.reading.text

    def _write(self, value: Any, *, whole: bool) -> str:
        text = "".join(_extend(self._cursor, value, whole, _quoting_digits if self._quotes_digits else dumps))
        self._written.append(text)
        return text


def _quoting_digits(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


@dataclass
class _Cursor:
    """How much of one value has been written."""

    started: bool = False
    string: str = ""
    members: int = 0
    child: _Cursor | None = None


def _extend(cursor: _Cursor, value: Any, whole: bool, write: Write) -> Iterator[str]:
    """The text that follows what `cursor` has passed. A partial only ever grows at its last member."""
    if not cursor.started and (whole or not isinstance(value, str | list | dict)):
        cursor.started = True
        yield write(value)
    elif isinstance(value, str):
        if not value.startswith(cursor.string):
            raise taken_back()
        yield dumps(value[len(cursor.string) :])[cursor.started : None if whole else -1]
        cursor.started, cursor.string = True, value
    elif isinstance(value, list | dict):
        yield from _extend_members(cursor, value, whole, write)


def _extend_members(cursor: _Cursor, value: Any, whole: bool, write: Write) -> Iterator[str]:
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    if not cursor.started:
        cursor.started = True
        yield opening
    keyed = isinstance(value, dict)
    for member in list(islice(value, cursor.members, None)):
        if cursor.child is None:
            cursor.child = _Cursor()
            yield (", " if cursor.members else "") + (f"{dumps(member)}: " if keyed else "")
        finished = whole or cursor.members < len(value) - 1
        yield from _extend(cursor.child, value[member] if keyed else member, finished, write)
        if finished:
            cursor.members, cursor.child = cursor.members + 1, None
    if whole:
        yield closing
