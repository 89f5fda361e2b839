"""The reasoning that chat servers want back with the results of tool calls, each in a field of its own.

DeepSeek and the servers that follow it have `reasoning_content`. OpenRouter has `reasoning_details`, with the
upstream's signatures. Gemini has a thought signature in `extra_content`, on the message or on a call. Whichever of
them a reply had is sent back in the same place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from jsonrail._types._prompts import Message
from jsonrail.backends._protocols._fields import Fields, without, without_none
from jsonrail.backends._protocols._history import STATE_KEY


class ChatState:
    """Gathers those fields from the deltas of one reply."""

    def __init__(self) -> None:
        self._reasoning: list[str] = []
        self._details: list[Fields] = []
        self._extra_content: Fields | None = None
        #: The `extra_content` of each call, by the call's number. The keys are strings, as they would be in JSON.
        self._of_calls: dict[str, Fields] = {}

    def add(self, delta: Fields) -> None:
        """Take note of a delta whose tool calls have been numbered."""
        self._reasoning.append(delta.get("reasoning_content") or "")
        self._details += delta.get("reasoning_details") or ()
        self._extra_content = delta.get("extra_content") or self._extra_content
        for call in delta.get("tool_calls") or ():
            if call.get("extra_content"):
                self._of_calls[str(call["index"])] = call["extra_content"]

    def data(self) -> Fields:
        """What to send back, which is empty if the reply had none of the fields."""
        return without_none(
            reasoning_content="".join(self._reasoning) or None,
            reasoning_details=list(_whole_details(self._details)) or None,
            extra_content=self._extra_content,
            of_calls=self._of_calls or None,
        )


def with_state_restored(message: Message) -> Message:
    """The message with its state in the server's own fields. A field that is filled already stays as it is."""
    restored = without(message, STATE_KEY)
    for data in message[STATE_KEY]:
        restored |= {name: restored.get(name) or value for name, value in without(data, "of_calls").items()}
        of_calls = data.get("of_calls")
        if of_calls and restored.get("tool_calls"):
            restored["tool_calls"] = [
                {**without_none(extra_content=of_calls.get(str(number))), **call}
                for number, call in enumerate(restored["tool_calls"])
            ]
    return restored


def with_stand_ins(messages: Sequence[Message], stand_in: Fields) -> Sequence[Message]:
    """Give the model's turns of a tool loop this state wherever they lack their own, since the server demands some."""
    if not any(message.get("tool_calls") for message in messages):
        return messages
    return [
        with_state_restored({**message, STATE_KEY: [*message.get(STATE_KEY, ()), stand_in]})
        if message["role"] == "assistant"
        else message
        for message in messages
    ]


def _whole_details(pieces: list[Fields]) -> Iterator[Fields]:
    """A detail's text is streamed in pieces, and its signature comes last. Encrypted details come whole."""
    for (kind, _), group in groupby(pieces, key=lambda piece: (piece.get("type"), piece.get("index"))):
        run = list(group)
        text_key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind or "")
        if text_key is None:
            yield from run
            continue
        whole = {key: value for piece in run for key, value in piece.items() if value not in (None, "")}
        yield {**whole, text_key: "".join(piece.get(text_key) or "" for piece in run)}
