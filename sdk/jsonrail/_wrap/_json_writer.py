"""Writes a growing value as JSON text that only ever gets longer.

A stream cannot take text back, so each partial value is written as what it adds to the one before:

    {"a": "x"}                {"a": "x
    {"a": "xy", "b": [1]}     y", "b": [1
    the same, now whole       ]}

This works because a partial grows only at its end: a string gets longer, and in a list or an object only the last
member can still change. A `JsonWriter` follows one value, and has a writer of its own for that last member.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

from jsonrail._calls.judging._guarded_reply import taken_back
from jsonrail_schema._for_sdk import dumps


class JsonWriter:
    """`dump` writes a value that comes whole."""

    def __init__(self, dump: Callable[[Any], str]) -> None:
        self._dump = dump
        self._started = False
        self._string = ""
        self._whole_members = 0
        self._last_member: JsonWriter | None = None

    def extend(self, value: Any, *, whole: bool) -> str:
        """The text that follows what has been written. If the value is `whole`, the text closes it."""
        started, self._started = self._started, True
        can_grow = isinstance(value, str | list | dict)
        if not started and (whole or not can_grow):
            return self._dump(value)
        if not can_grow:
            return ""
        if isinstance(value, str):
            opening, added, closing = '"', self._added_characters(value), '"'
        elif isinstance(value, list):
            opening, added, closing = "[", self._added_members(value, whole), "]"
        else:
            opening, added, closing = "{", self._added_members(value, whole), "}"
        if not started:
            return opening + added
        return added + closing if whole else added

    def _added_characters(self, string: str) -> str:
        if not string.startswith(self._string):
            raise taken_back()
        added, self._string = string[len(self._string) :], string
        return dumps(added)[1:-1]

    def _added_members(self, container: list[Any] | dict[str, Any], whole: bool) -> str:
        pieces = []
        for entry in islice(container, self._whole_members, None):
            if self._last_member is None:
                self._last_member = JsonWriter(self._dump)
                if self._whole_members:
                    pieces.append(", ")
                if isinstance(container, dict):
                    pieces.append(f"{dumps(entry)}: ")
            member = container[entry] if isinstance(container, dict) else entry
            member_is_whole = whole or self._whole_members < len(container) - 1
            pieces.append(self._last_member.extend(member, whole=member_is_whole))
            if member_is_whole:
                self._whole_members += 1
                self._last_member = None
        return "".join(pieces)
