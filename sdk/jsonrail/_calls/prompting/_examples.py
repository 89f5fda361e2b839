"""Worked examples, shown to the model as earlier turns of the conversation.

A model copies the shape of its examples. So each answer is written in the shape that this attempt asks for, which is
not always the caller's: a strict server gets `{"counts": [{"key": "bolt", "value": 12}]}` for a map, for instance.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._messages import to_messages
from jsonrail._guard._guard import Guard
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._prompts import SYSTEM_ROLES, Message, Prompt
from jsonrail_schema import SchemaError

if TYPE_CHECKING:
    from jsonrail._evidence._locator import Locator
    from jsonrail._sources import Source


@dataclass(frozen=True)
class Example:
    """A prompt and its right answer."""

    #: Its place among the caller's examples, counted from 1.
    number: int
    messages: Sequence[Message]
    #: The answer as plain data, or as text.
    answer: Any
    #: How like the prompt it is, from 0 to 1, if `Nearest` has picked it.
    similarity: float | None = None


class Examples:
    """The examples that one question is shown."""

    #: Whether they were picked from a pool.
    has_pool = False

    def __init__(self, shown: Sequence[Example]) -> None:
        self.shown = shown

    @staticmethod
    def of(pairs: Sequence[tuple[Prompt, Any]], compiled: CompiledOutput) -> Examples:
        """Check the caller's own list. An answer that does not fit the output is a `ConfigError`."""
        return Examples(
            [
                Example(number, to_messages(prompt), answer_data(number, answer, compiled))
                for number, (prompt, answer) in enumerate(pairs, 1)
            ]
        )

    def shortened(self, rest: int) -> Examples | None:
        """Return examples of about half the size, if they may be changed and take more than `rest` characters."""
        return None

    def locator(self, source: Source) -> Locator | None:
        """Return what the labels of their pool say about the question's source. It may take seconds."""
        return None

    def insert_into(self, messages: Sequence[Message], mode: Mode) -> list[Message]:
        """Put the examples after the system message, ahead of the conversation."""
        start = 0
        while start < len(messages) and messages[start].get("role") in SYSTEM_ROLES:
            start += 1
        return [*messages[:start], *self._turns(mode), *messages[start:]]

    def _turns(self, mode: Mode) -> Iterator[Message]:
        for example in self.shown:
            try:
                reply = mode.compiled.write_example(example.answer, mode.plan)
            except (SchemaError, ValueError) as error:
                raise ConfigError(
                    f"The answer of example {example.number} cannot be written in this server's shape: {error}",
                    hint="Simplify the example. `jsonrail schema` shows what the server is sent.",
                ) from error
            yield from example.messages
            yield {"role": "assistant", "content": reply}


def answer_data(number: int, answer: Any, compiled: CompiledOutput) -> Any:
    try:
        return compiled.example_data(answer, _read)
    except OutputError as error:
        raise ConfigError(
            f"The answer of example {number} does not fit the output. {error.message}",
            pointer=error.pointer,
            hint="Give a value of the output's type, or the plain data of a right reply.",
        ) from error


def _read(output: Any, text: str, _: int) -> Any:
    guard = Guard(output)
    guard.feed(text)
    return guard.finish()
