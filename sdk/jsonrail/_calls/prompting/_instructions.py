"""Describes the output in the prompt, since a grammar alone does not tell the model what its fields mean."""

from __future__ import annotations

from collections.abc import Sequence

from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._messages import SYSTEM_ROLES, texts, with_text
from jsonrail._types._prompts import Message


def instructed(messages: Sequence[Message], mode: Mode) -> list[Message]:
    """Return the messages with the output's description added, as a rule to the system message."""
    description = mode.compiled.describe(mode.plan)
    ends_with_user = bool(messages) and messages[-1].get("role") == "user"
    if mode.name in ("json", "prompt") and ends_with_user and not _has_json_answer(messages):
        # With no grammar or example to guide them, small models follow only what they have just read.
        return [*messages[:-1], with_text(messages[-1], description)]
    return with_instruction(messages, description)


def with_instruction(messages: Sequence[Message], description: str) -> list[Message]:
    """Return the messages with text added to the system message."""
    if messages and messages[0].get("role") in SYSTEM_ROLES:
        # Many templates take only one system message.
        return [with_text(messages[0], description), *messages[1:]]
    return [{"role": "system", "content": description}, *messages]


def _has_json_answer(messages: Sequence[Message]) -> bool:
    answers = [message for message in messages if message.get("role") == "assistant"]
    return any(text.lstrip().startswith(("{", "[")) for text in texts(answers))
