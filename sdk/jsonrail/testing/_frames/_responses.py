"""OpenAI's Responses API.

A response is a list of output items: reasoning, a message, function calls. A stream opens each item while it is still
empty, sends its content in deltas, and closes it by sending it again whole. For a message, the events are:

    output_item.added, content_part.added, output_text.delta, ..., output_text.done, content_part.done, output_item.done

The finished items are built from the script first. The stream then moves on to the next item whenever the kind of piece
changes or a tool call begins.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jsonrail._types._result import Usage
from jsonrail.testing._dialects import error_body
from jsonrail.testing._frames._base import Frames, Json, logprob_entry, named_event
from jsonrail.testing._script import PieceKind, Reply, scripted_tokens

#: How the names of the `.delta` and `.done` events begin, for each kind of piece.
_EVENT_STEMS: dict[PieceKind, str] = {
    "text": "output_text",
    "reasoning": "reasoning_summary_text",
    "refusal": "refusal",
    "arguments": "function_call_arguments",
}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "refused": "content_filter"}


class ResponsesFrames(Frames):
    def __init__(self, reply: Reply, request: Mapping[str, Any], dialect: str, call_ids: Sequence[str] = ()) -> None:
        super().__init__(reply, request, dialect, call_ids)
        self._wants_logprobs = "message.output_text.logprobs" in (request.get("include") or ())
        self._items = self._finished_items()
        self._sequence_number = -1
        #: The position of the open item in `_items`, and the kind of piece that it takes.
        self._index = -1
        self._open_kind: PieceKind | None = None

    def start(self) -> str:
        nothing_yet: Json = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        response = self.whole(Usage()) | nothing_yet
        created = self._event("response.created", response=response)
        return created + self._event("response.in_progress", response=response)

    def keep_alive(self) -> str:
        return self._event("keepalive")

    def piece(self, kind: PieceKind, text: str, logprob: float | None = None) -> str:
        if kind == "tool":
            return self._close_item() + self._open_item("arguments")
        frames = ""
        if kind != self._open_kind:
            frames = self._close_item() + self._open_item(kind)
        logprobs = []
        if self._wants_logprobs and logprob is not None:
            logprobs.append(logprob_entry(text, logprob))
        return frames + self._item_event(f"{_EVENT_STEMS[kind]}.delta", delta=text, logprobs=logprobs)

    def error(self, message: str) -> str:
        return self._event("error", **error_body("openai", message, self.reply.error_code, in_stream=True))

    def finish(self, usage: Usage) -> str:
        response = self.whole(usage)
        return self._close_item() + self._event(f"response.{response['status']}", response=response)

    def whole(self, usage: Usage) -> Json:
        reason = _INCOMPLETE_REASONS.get(self.reply.finish)
        return {
            "id": "resp_scripted",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "output": self._items,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": self.request.get("tools", []),
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "total_tokens": usage.total_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            },
        }

    def _finished_items(self) -> list[Json]:
        """The output items, in the order in which their pieces come."""
        reply = self.reply
        items: list[Json] = []
        if reply.reasoning or reply.fault == "endless_reasoning":
            items.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": reply.reasoning}]})
        if self.text or reply.tail or reply.fault == "empty_deltas":
            part: Json = {"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}
            if self._wants_logprobs:
                part["logprobs"] = [logprob_entry(*token) for token in scripted_tokens(reply)]
            items.append({"type": "message", "role": "assistant", "content": [part]})
        if reply.refusal:
            part = {"type": "refusal", "refusal": reply.refusal}
            items.append({"type": "message", "role": "assistant", "content": [part]})
        for call_id, (name, arguments) in zip(self.call_ids, reply.tool_calls, strict=True):
            items.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments})
        return [{"id": f"item_{index}", "status": "completed", **item} for index, item in enumerate(items)]

    def _open_item(self, kind: PieceKind) -> str:
        self._open_kind = kind
        # The pieces of an endless fault can come after the last item. They open that item again.
        self._index = min(self._index + 1, len(self._items) - 1)
        item = self._items[self._index]
        frames = self._item_event("output_item.added", item={**_emptied(item), "status": "in_progress"})
        for part in item.get("content", ()):
            frames += self._item_event("content_part.added", part=_emptied(part))
        for part in item.get("summary", ()):
            frames += self._item_event("reasoning_summary_part.added", part=_emptied(part))
        return frames

    def _close_item(self) -> str:
        if self._open_kind is None:
            return ""
        item = self._items[self._index]
        # A message and a reasoning item have one part each. A function call holds its content itself.
        [part] = item.get("content") or item.get("summary") or [item]
        content = {key: part[key] for key in ("text", "refusal", "arguments", "name", "logprobs") if key in part}
        frames = self._item_event(f"{_EVENT_STEMS[self._open_kind]}.done", **content)
        if item["type"] == "message":
            frames += self._item_event("content_part.done", part=part)
        return frames + self._item_event("output_item.done", item=item)

    def _item_event(self, event: str, /, **fields: Any) -> str:
        """An event about the open item."""
        part_index = "summary_index" if self._open_kind == "reasoning" else "content_index"
        place = {"item_id": self._items[self._index]["id"], "output_index": self._index, part_index: 0}
        return self._event(f"response.{event}", **place, **fields)

    def _event(self, event: str, /, **fields: Any) -> str:
        self._sequence_number += 1
        return named_event(event, **fields, sequence_number=self._sequence_number)


def _emptied(item_or_part: Json) -> Json:
    """An item or a part as it is before its first delta."""
    empty: Json = {"content": [], "summary": [], "logprobs": [], "text": "", "refusal": "", "arguments": ""}
    return {key: empty.get(key, value) for key, value in item_or_part.items()}
