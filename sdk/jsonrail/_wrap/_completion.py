"""Joins chat chunks into the completion that an unstreamed request would have got.

Servers add fields of their own, and the program may read them, so chunks are merged field by field without a list of
what to expect. Objects are merged, lists are extended, the strings that come in pieces are joined, and for anything
else the latest value that is not empty counts.
"""

from __future__ import annotations

from itertools import groupby
from typing import Any

from jsonrail.backends._protocols import Fields, content_text

# Any other string is repeated whole in each chunk.
_COME_IN_PIECES = {"refusal", "reasoning", "reasoning_content", "arguments", "input", "text", "summary"}


class _Pieces(list[str]):
    """A string in the making. It is joined once, since adding to a string in a dict copies it."""


class _Content(list[str | Fields]):
    """A message's content in the making. Mistral's reasoning models send lists of parts, and then strings."""


def join_chunks(chunks: list[Fields]) -> Fields:
    body: Fields = {}
    choices: dict[int, Fields] = {}
    for chunk in chunks:
        body |= {key: value for key, value in chunk.items() if value or key not in body}
        for choice in chunk.get("choices") or ():
            _merge(choices.setdefault(choice["index"], {}), choice)
    body.pop("obfuscation", None)  # This is padding that only streams have.
    whole_choices = [_whole_choice(choices[index]) for index in sorted(choices)]
    return {**body, "object": "chat.completion", "choices": whole_choices}


def _whole_choice(merged: Fields) -> Fields:
    choice: Fields = _joined(merged)
    message = {"role": "assistant", "content": None, **choice.pop("delta")}
    for call in message.get("tool_calls") or ():
        del call["index"]
    if any(message.get(key) for key in ("tool_calls", "function_call", "refusal")):
        message["content"] = message["content"] or None
    message["refusal"] = message.get("refusal") or None
    return {**choice, "message": message}


def _merge(total: Fields, more: Fields, *, is_delta: bool = False) -> None:
    for key, value in more.items():
        if is_delta and key == "content" and isinstance(value, str | list):
            _container(total, key, _Content).extend([value] if isinstance(value, str) else value)
        elif isinstance(value, dict):
            _merge(_container(total, key, dict), value, is_delta=key == "delta")
        elif key == "tool_calls" and value:
            _merge_calls(_container(total, key, list), value)
        elif isinstance(value, list):
            _container(total, key, list).extend(value)
        elif isinstance(value, str) and key in _COME_IN_PIECES:
            _container(total, key, _Pieces).append(value)
        elif value is None:
            total.setdefault(key, None)
        elif value or not total.get(key):
            total[key] = value


def _container(total: Fields, key: str, kind: type) -> Any:
    """The container that gathers a field's values. It takes the place of anything else that the field held."""
    if type(total.get(key)) is not kind:
        total[key] = kind()
    return total[key]


def _merge_calls(calls: list[Fields], pieces: list[Fields]) -> None:
    for piece in pieces:
        while len(calls) <= piece["index"]:
            calls.append({})
        _merge(calls[piece["index"]], piece)


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, _Content):
        return _joined_content(value)
    if isinstance(value, dict):
        return {key: _joined(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_joined(inner) for inner in value]
    return value


def _joined_content(pieces: _Content) -> str | list[Fields]:
    """A string, unless the content has parts other than text. Then each run of text or of thinking is one part."""
    parts = [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces if piece]
    if all(part["type"] == "text" for part in parts):
        return content_text(parts)
    joined: list[Fields] = []
    for kind, group in groupby(parts, key=lambda part: part["type"]):
        run = list(group)
        if kind == "text":
            joined.append({"type": "text", "text": content_text(run)})
        elif kind == "thinking":
            thoughts = _Content(thought for part in run for thought in part["thinking"])
            thinking = _joined_content(thoughts)
            if isinstance(thinking, str):
                thinking = [{"type": "text", "text": thinking}]
            joined.append({**run[-1], "thinking": thinking})
        else:
            joined += run
    return joined
