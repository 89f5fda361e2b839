"""Tells apart the tool calls in one choice of a chat stream.

OpenAI numbers its calls from 0, and gives each its id and name in its first piece. Other servers and gateways:

- leave the index out, start it at 1, send 0 for every call, or a new one for every piece;
- give no ids, the same id to every call, or a new id to every piece;
- repeat the name in every piece, send it in parts, or send it after the arguments.

So no one field is trusted. A call that is sent twice comes out twice under one id, which the reader of calls notices.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from jsonrail.backends._base import ToolCallDelta
from jsonrail.backends._protocols._reader import made_up_call_id


@dataclass
class _StreamedCall:
    number: int
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        """Whether its arguments are all there. A `{}` is not enough, since it may only hold their place."""
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        try:
            return bool(json.loads("".join(self.arguments).removeprefix("{}")))
        except (ValueError, RecursionError):
            return False


class ChatCalls:
    """Turns the server's pieces into `ToolCallDelta`s."""

    def __init__(self) -> None:
        self._calls: list[_StreamedCall] = []
        self._by_index: dict[int | None, _StreamedCall] = {}
        self._by_id: dict[str | None, _StreamedCall] = {}
        self._id_prefix = made_up_call_id()

    def read(self, index: int | None, call_id: str | None, name: str, text: str) -> tuple[int, ToolCallDelta | None]:
        """Return the number of the call that a piece belongs to, and what to pass on. A call waits for its name."""
        call = self._named(index, call_id, name, text) if name else self._unnamed(index, call_id)
        self._by_index[index] = call
        if call_id:
            call.id = call.id or call_id
            self._by_id[call.id] = call
        if text:
            call.arguments.append(text)
        if name and not call.name:
            call.name = name
            # Without ids, only the index can show that a call has come again.
            made_up = made_up_call_id() if index is None else f"{self._id_prefix}{index}"
            return call.number, ToolCallDelta(call.number, call.id or made_up, name, "".join(call.arguments))
        if name and name != call.name:
            call.name += name
            return call.number, ToolCallDelta(call.number, name=call.name, arguments=text)
        return call.number, ToolCallDelta(call.number, arguments=text) if call.name and text else None

    def without_a_name(self) -> Iterator[ToolCallDelta]:
        """At the end of the reply, give up the arguments that are still waiting, so that they fail as a call."""
        for call in self._calls:
            if call.arguments and not call.name:
                text, call.arguments = "".join(call.arguments), []
                yield ToolCallDelta(call.number, call.id or made_up_call_id(), "", text)

    def _unnamed(self, index: int | None, call_id: str | None) -> _StreamedCall:
        call = self._by_index.get(index)
        if call is None or call.id != call_id:
            call = self._by_id.get(call_id, call)
        if call is None and not call_id and self._calls and not self._calls[-1].is_whole:
            return self._calls[-1]
        return call or self._new(call_id)

    def _named(self, index: int | None, call_id: str | None, name: str, text: str) -> _StreamedCall:
        call = self._by_index.get(index) or self._by_id.get(call_id)
        if call is None:
            return self._new(call_id)
        if not call.name:
            return call
        if name != call.name:
            is_more_of_the_name = call.id and not call_id and not call.arguments
            return call if is_more_of_the_name else self._new(call_id)
        opens_arguments = text.lstrip().startswith("{")
        if text and not opens_arguments and call.arguments and not call.is_whole:
            return call
        if call_id and call.id and call_id != call.id:
            return self._new(call_id)
        if index not in self._by_index or (index is None and not call_id):
            return self._new(call_id)
        return self._new(call_id or call.id) if opens_arguments and call.is_whole else call

    def _new(self, call_id: str | None) -> _StreamedCall:
        self._calls.append(_StreamedCall(len(self._calls), call_id))
        return self._calls[-1]
