"""Joins the output of several replies into the events of one response.

A response is a list of output items, and every event about an item has its index. Items from elsewhere go at the front
of the list, so the reply's own move up. For example, the program has had a message, one call of the failed reply was
valid, and the retry has a message and a call:

    0  message       given already, and closed here if the server had not yet done so
    1  valid call    its events are made here
    2  new call      it was item 1 of the retry, whose message is left out
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from itertools import count

from jsonrail._wrap._frames import ARGUMENTS, TEXT
from jsonrail._wrap._reply import StreamTranscript
from jsonrail.backends._protocols import Fields

_LAST_EVENTS = ("response.completed", "response.incomplete")
_OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress")


def is_last(frame: Fields) -> bool:
    return frame.get("type") in _LAST_EVENTS


class ResponsesTranscript(StreamTranscript):
    def __init__(self) -> None:
        self.sequence_numbers = count()
        self._response: Fields = {}
        self._items: dict[int, Fields] = {}
        #: The text so far of each item that has not been closed.
        self._open_texts: defaultdict[int, list[str]] = defaultdict(list)

    def record(self, frames: list[Fields]) -> None:
        for frame in frames:
            kind, index = frame.get("type"), frame.get("output_index", 0)
            if kind in _OPENING_EVENTS:
                self._response = frame.get("response") or {}
            elif kind == "response.output_item.added":
                self._items[index] = frame.get("item") or {}
                self._open_texts[index] = []
            elif kind == f"{TEXT}.delta":
                self._open_texts[index].append(frame["delta"])
            elif kind == "response.output_item.done":
                self._items[index] = frame["item"]
                self._open_texts.pop(index, None)

    def has(self, item: Fields) -> bool:
        return any(given.get("id") == item.get("id") for given in self._items.values())

    def continued_by(self, frames: list[Fields]) -> list[Fields]:
        events = self._close_items()
        given = list(self._items.values())
        output = output_of(frames)
        left_out = set()
        if _has_type(given, "message") and _has_type(output, "function_call"):
            left_out = {index for index, item in enumerate(output) if item.get("type") == "message"}
        rest = [frame for frame in frames if frame.get("type") not in _OPENING_EVENTS]
        return with_items_ahead(rest, given, events, left_out=left_out)

    def cut_off(self) -> list[Fields]:
        self._close_items()  # Their closing events are left out, since the package would parse the text in them.
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        response = {**self._response, **ending, "output": list(self._items.values())}
        return [{"type": "response.incomplete", "response": response}]

    def _close_items(self) -> list[Fields]:
        events = []
        for index, pieces in self._open_texts.items():
            item = {"type": "message", **self._items.get(index, {}), "status": "completed"}
            if item["type"] == "message":
                item["content"] = [{"type": "output_text", "text": "".join(pieces), "annotations": []}]
            self._items[index] = item
            events += closing_events(index, item)
        return events


def with_items_ahead(
    frames: list[Fields], items: list[Fields], events: list[Fields], *, left_out: Collection[int] = ()
) -> list[Fields]:
    """A whole reply's events, with these items and their `events` first, and without its items of those indexes."""
    output = [*items, *(item for index, item in enumerate(output_of(frames)) if index not in left_out)]
    joined = [frame for frame in frames if frame.get("type") in _OPENING_EVENTS] + events
    for frame in frames:
        index = frame.get("output_index")
        if frame.get("type") in _OPENING_EVENTS or index in left_out:
            continue
        if index is not None:
            frame = {**frame, "output_index": index + len(items) - sum(gone < index for gone in left_out)}
        if is_last(frame):
            frame = {**frame, "response": {**frame["response"], "output": output}}
        joined.append(frame)
    return joined


def item_events(index: int, item: Fields) -> list[Fields]:
    """All the events of a function call, or of an item of reasoning."""
    added = {"type": "response.output_item.added", "output_index": index, "item": item}
    if item["type"] != "function_call":
        return [added, *closing_events(index, item)]
    position = {"item_id": item.get("id"), "output_index": index}
    return [
        {**added, "item": {**item, "arguments": "", "status": "in_progress"}},
        {"type": f"{ARGUMENTS}.delta", **position, "delta": item["arguments"]},
        {"type": f"{ARGUMENTS}.done", **position, "name": item.get("name"), "arguments": item["arguments"]},
        *closing_events(index, item),
    ]


def closing_events(index: int, item: Fields) -> list[Fields]:
    """The events that end an item. A message has one part."""
    done = {"type": "response.output_item.done", "output_index": index, "item": item}
    if item["type"] != "message":
        return [done]
    [part] = item["content"]
    position = {"item_id": item.get("id"), "output_index": index, "content_index": 0}
    return [
        {"type": f"{TEXT}.done", **position, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", **position, "part": part},
        done,
    ]


def output_of(frames: list[Fields]) -> list[Fields]:
    """A whole reply's items. Some servers list none in the last event, and then those that were streamed count."""
    listed: list[Fields] | None = next(frame for frame in frames if is_last(frame))["response"].get("output")
    return listed or [frame["item"] for frame in frames if frame.get("type") == "response.output_item.done"]


def _has_type(items: list[Fields], kind: str) -> bool:
    return any(item.get("type") == kind for item in items)
