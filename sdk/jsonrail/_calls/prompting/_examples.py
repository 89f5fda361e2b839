"""Worked examples, shown to the model as earlier turns of the conversation.

A model copies the shape of its examples. So each answer is written in the shape that this attempt asks for, which is
not always the caller's: a strict server gets `{"counts": [{"key": "bolt", "value": 12}]}` for a map, for instance.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._messages import SYSTEM_ROLES, to_messages
from jsonrail._guard._guard import Guard
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._prompts import Message, Prompt
from jsonrail_schema import SchemaError


class Examples:
    """The caller's examples for one output. An answer that does not fit the output is a `ConfigError`."""

    def __init__(self, pairs: Sequence[tuple[Prompt, Any]], compiled: CompiledOutput) -> None:
        self._prompts = [to_messages(prompt) for prompt, _ in pairs]
        self._answers: list[Any] = []
        for number, (_, answer) in enumerate(pairs, 1):
            try:
                self._answers.append(compiled.example_data(answer, _read))
            except OutputError as error:
                raise ConfigError(
                    f"The answer of example {number} does not fit the output. {error.message}",
                    pointer=error.pointer,
                    hint="Give a value of the output's type, or the plain data of a right reply.",
                ) from error

    def insert_into(self, messages: Sequence[Message], mode: Mode) -> list[Message]:
        """Put the examples after the system message, ahead of the conversation."""
        start = 0
        while start < len(messages) and messages[start].get("role") in SYSTEM_ROLES:
            start += 1
        return [*messages[:start], *self._turns(mode), *messages[start:]]

    def _turns(self, mode: Mode) -> Iterator[Message]:
        for number, (prompt, answer) in enumerate(zip(self._prompts, self._answers, strict=True), 1):
            try:
                reply = mode.compiled.write_example(answer, mode.plan)
            except (SchemaError, ValueError) as error:
                raise ConfigError(
                    f"The answer of example {number} cannot be written in the shape that this server takes: {error}",
                    hint="Simplify the example. `jsonrail schema` shows what the server is sent.",
                ) from error
            yield from prompt
            yield {"role": "assistant", "content": reply}


def _read(output: Any, text: str, _: int) -> Any:
    guard = Guard(output)
    guard.feed(text)
    return guard.finish()
