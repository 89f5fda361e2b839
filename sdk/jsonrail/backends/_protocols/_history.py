"""Fits a conversation to the server that is to continue it, which need not be the one that began it.

Two things in a conversation belong to one provider. Some providers want their model's reasoning back, signed or
encrypted, together with the results of its tool calls. A reader hands that out as blocks like this one, which return in
the assistant message's key "reasoning_state":

    {"issuer": "anthropic/anthropic", "data": {"type": "thinking", "thinking": "...", "signature": "..."}}

And some providers take only their own form of id for a tool call. The caller's messages are never changed.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from jsonrail._types._prompts import Message
from jsonrail.backends._protocols._dialect import Dialect
from jsonrail.backends._protocols._fields import without

STATE_KEY = "reasoning_state"
# An id of this many hexadecimal digits suits every provider.
_NEW_ID_LENGTH = 9


def issuer_of(dialect: Dialect, model: str) -> str:
    """Names who can read a block of state. One dialect may stand for many servers, which the model tells apart."""
    issuer = f"{dialect.name}/{dialect.api}"
    has_one_maker = dialect.quirks.hosted and dialect.api != "bedrock"
    return issuer if has_one_maker else f"{issuer}/{model}"


def fitted_history(messages: Sequence[Message], dialect: Dialect, model: str) -> list[Message]:
    """The messages with ids that this server takes. Under `STATE_KEY` they have the data of its own blocks, if any."""
    fitted = []
    for message in messages:
        if STATE_KEY in message:
            message = _with_own_state(message, issuer_of(dialect, model))
        if dialect.quirks.call_id_pattern:
            message = _with_accepted_ids(message, dialect.quirks.call_id_pattern)
        fitted.append(message)
    return fitted


def _with_own_state(message: Message, issuer: str) -> Message:
    own = [block["data"] for block in message[STATE_KEY] or () if block.get("issuer") == issuer]
    return {**message, STATE_KEY: own} if own else without(message, STATE_KEY)


def _with_accepted_ids(message: Message, pattern: str) -> Message:
    if message.get("tool_call_id"):
        return {**message, "tool_call_id": _accepted_id(message["tool_call_id"], pattern)}
    if message.get("tool_calls"):
        calls = [{**call, "id": _accepted_id(call["id"], pattern)} for call in message["tool_calls"]]
        return {**message, "tool_calls": calls}
    return message


def _accepted_id(call_id: str, pattern: str) -> str:
    """A digest gives a call and its result the same id, and the same one in every later request."""
    if re.fullmatch(pattern, call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:_NEW_ID_LENGTH]
