"""Takes the tool calls out of a reply's text while it streams.

The grammar has already made sure that every trigger starts a well-formed call, so the splitter only follows along:

    TEXT ──the trigger──▶ OPENING ──a tool's whole opening──▶ ARGUMENTS ──the JSON closes──▶ CLOSING ──▶ TEXT

Text stays text, and arguments become `ToolCallDelta`s. The opening and the closing are dropped.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from jsonrail.backends._base import Delta, ToolCallDelta, ToolDefinition
from jsonrail.backends._local.decoding._call_format import CallFormat, shown_name
from jsonrail.backends._local.decoding._json_cursor import JsonCursor, LexerState


class _State(Enum):
    TEXT = auto()
    OPENING = auto()
    ARGUMENTS = auto()
    CLOSING = auto()


class CallSplitter:
    """Splits the deltas of one reply."""

    def __init__(self, call_format: CallFormat, tools: Sequence[ToolDefinition]) -> None:
        self._trigger = call_format.trigger
        self._closing = call_format.after_arguments
        self._names_by_opening = {call_format.opening(shown_name(tool)): tool.name for tool in tools}
        self._state = _State.TEXT
        #: Characters that are not yet known to be text, or the part of an opening or a closing that has been read.
        self._held = ""
        self._cursor = JsonCursor()
        self._index = -1
        self._text = ""
        self._pieces: list[ToolCallDelta] = []

    def split(self, delta: Delta) -> Delta:
        """Return the delta with the calls in its text moved to `tool_calls`."""
        self._text, self._pieces = "", []
        for character in delta.text:
            match self._state:
                case _State.TEXT:
                    self._read_text(character)
                case _State.OPENING:
                    self._read_opening(character)
                case _State.ARGUMENTS:
                    self._read_arguments(character)
                case _State.CLOSING:
                    self._read_closing(character)
        if delta.finish and self._state is _State.TEXT:
            self._text += self._held
        return replace(delta, text=self._text, tool_calls=self._pieces)

    def _read_text(self, character: str) -> None:
        self._held += character
        while not self._trigger.startswith(self._held):
            self._text += self._held[0]
            self._held = self._held[1:]
        if self._held == self._trigger:
            self._state = _State.OPENING

    def _read_opening(self, character: str) -> None:
        self._held += character
        name = self._names_by_opening.get(self._held)
        if name is not None:
            self._index += 1
            self._pieces.append(ToolCallDelta(self._index, f"call_{secrets.token_hex(12)}", name))
            self._state, self._held, self._cursor = _State.ARGUMENTS, "", JsonCursor(LexerState.JSON)

    def _read_arguments(self, character: str) -> None:
        if not self._pieces:
            self._pieces.append(ToolCallDelta(self._index))
        self._pieces[-1] = replace(self._pieces[-1], arguments=self._pieces[-1].arguments + character)
        self._cursor = self._cursor.after(character.encode())
        if not self._cursor.in_json:
            self._state = _State.CLOSING if self._closing else _State.TEXT

    def _read_closing(self, character: str) -> None:
        self._held += character
        if self._held == self._closing:
            self._state, self._held = _State.TEXT, ""
