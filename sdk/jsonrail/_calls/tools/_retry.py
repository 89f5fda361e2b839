"""A retry as a tool exchange, for `Tools` and for `wrap`.

The failed reply goes back as an assistant turn with its calls, and each call gets its verdict as its result. A model
that is shown its call as prose copies that form, and then makes no call at all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.prompting._messages import with_text
from jsonrail._types._errors import OutputError
from jsonrail._types._prompts import Message

ACCEPTED = "This call is valid, and will be run later. Do not make it again."


def rejection(correction: Correction, error: OutputError, pointer: str) -> str:
    """Return the verdict on a call whose arguments have this error at `pointer`."""
    instruction = "Make it again, corrected, and then any further calls that you need."
    return replace(correction, error=error).complaint("This call", pointer, instruction)


def rest_rejected(correction: Correction) -> str:
    """Return the note for a reply whose fault lay in none of its calls."""
    return f"The rest of your reply was rejected: {correction.error.message} Write that again."


def tool_exchange(
    content: str, reasoning_state: Sequence[Any], verdicts: Sequence[tuple[Mapping[str, Any], str]], note: str
) -> list[Message]:
    """Return the turn and its results, of which `note` ends the last. Each verdict comes with its call's entry."""
    turn: dict[str, Any] = {"role": "assistant", "content": content or None}
    turn["tool_calls"] = [entry for entry, _ in verdicts]
    if reasoning_state:
        turn["reasoning_state"] = reasoning_state
    results: list[Message] = [
        {"role": "tool", "tool_call_id": entry["id"], "content": verdict} for entry, verdict in verdicts
    ]
    results[-1] = with_text(results[-1], note)
    return [turn, *results]
