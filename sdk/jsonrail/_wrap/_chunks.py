"""Chat chunks: brought into OpenAI's own form, whichever server wrote them, and joined into a whole completion."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from jsonrail._wrap._api import Json

# The strings that come in pieces. Any other is repeated whole.
_FRAGMENTED = {"content", "refusal", "reasoning", "reasoning_content", "arguments", "input", "text", "summary"}


class Tidier:
    """Serves one reply. A frame of an unknown shape raises `AttributeError`, `LookupError` or `TypeError`."""

    def __init__(self) -> None:
        self._calls: defaultdict[int, _Numbering] = defaultdict(_Numbering)

    def tidied(self, frame: Json) -> Json:
        for choice in frame.get("choices") or ():
            choice["index"] = choice.get("index") or 0
            if "message" in choice and "delta" not in choice:
                # The server does not stream.
                frame["object"], choice["delta"] = "chat.completion.chunk", choice.pop("message")
                for position, call in enumerate((choice["delta"] or {}).get("tool_calls") or ()):
                    call["index"] = position
            delta = choice["delta"] = choice.get("delta") or {}
            if not isinstance(delta.get("content") or "", str | list):
                raise TypeError("content")
            for call in delta.get("tool_calls") or ():
                call["index"] = self._calls[choice["index"]].of(call)
                function = call.get("function") or {}
                if not isinstance(function.get("arguments"), str | None):
                    function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        return frame


class _Numbering:
    """Numbers a choice's tool calls from 0. Servers leave the index out, start it at 1, or send 0 for every call."""

    def __init__(self) -> None:
        self._latest: dict[int | None, int] = {}
        #: Each call's id and name, once it has a name.
        self._named: list[tuple[str, str] | None] = []

    def of(self, call: Json) -> int:
        given, name = call.get("index"), (call.get("function") or {}).get("name")
        number = self._latest.get(given)
        if number is None or (name and self._is_another(number, call.get("id"), name, given)):
            number = self._latest[given] = len(self._named)
            self._named.append(None)
        if name and not self._named[number]:
            self._named[number] = (call.get("id") or "", name)
        return number

    def _is_another(self, number: int, call_id: str | None, name: str, given: int | None) -> bool:
        if (known := self._named[number]) is None:
            return False
        return name != known[1] or (call_id != known[0] if call_id and known[0] else given is None)


def joined(frames: list[Json]) -> Json:
    """The completion that an unstreamed request would have got."""
    body: Json = {}
    choices: dict[int, Json] = {}
    for frame in frames:
        body |= {key: value for key, value in frame.items() if value or key not in body}
        for choice in frame.get("choices") or ():
            _merge(choices.setdefault(choice["index"], {}), choice)
    body.pop("obfuscation", None)
    return {**body, "object": "chat.completion", "choices": [_whole(choices[index]) for index in sorted(choices)]}


def _whole(merged: Json) -> Json:
    choice: Json = _spelled(merged)
    message = {"role": "assistant", "content": None, **choice.pop("delta")}
    for call in message.get("tool_calls") or ():
        del call["index"]
    if any(message.get(key) for key in ("tool_calls", "function_call", "refusal")):
        message["content"] = message["content"] or None
    return {**choice, "message": {**message, "refusal": message.get("refusal") or None}}


class _Fragments(list[str]):
    """A string in the making. Joined once, since adding to a string in a dict copies it."""


def _merge(total: Json, more: Json) -> None:
    for key, value in more.items():
        known = total.get(key)
        if isinstance(value, dict):
            total[key] = known = known if isinstance(known, dict) else {}
            _merge(known, value)
        elif key == "tool_calls" and value:
            total[key] = known = known or []
            for call in value:
                known += [{} for _ in range(len(known), call["index"] + 1)]
                _merge(known[call["index"]], call)
        elif isinstance(value, list):
            total[key] = known = known if type(known) is list else []
            known += value
        elif isinstance(value, str) and key in _FRAGMENTED:
            total[key] = known = known if isinstance(known, _Fragments) else _Fragments()
            known.append(value)
        elif value or not known:
            total[key] = known if value is None else value


def _spelled(value: Any) -> Any:
    if isinstance(value, _Fragments):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _spelled(inner) for key, inner in value.items()}
    return [_spelled(inner) for inner in value] if isinstance(value, list) else value
