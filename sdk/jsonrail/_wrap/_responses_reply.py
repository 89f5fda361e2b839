"""Passes the events of a response on to the program, with their documents checked.

The Responses API says everything several times: in deltas, in a `.done` event for the text, for its part and for its
item, and in the last event. All of them have to tell the same story, so each repetition gets the checked text in
place of the model's. An event that repeats an unfinished document waits, with all that follow it, for the last event,
which may say that the reply was cut. A function call gets all its events anew, once it has been judged.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from typing import Any, TypeVar, cast

from jsonrail._calls.tools._retry import RetryHistory
from jsonrail._wrap._document import CheckedDocument, DocumentOpener, ProgramCall
from jsonrail._wrap._frames import CALL_BEGINS, TEXT, EventReader, is_function_call
from jsonrail._wrap._reply import WrappedReply, restore_class
from jsonrail._wrap._requests import ProgramRequest
from jsonrail._wrap._responses_transcript import (
    ResponsesTranscript,
    closing_events,
    is_last,
    item_events,
    output_of,
    with_items_ahead,
)
from jsonrail.backends._protocols import Fields

T = TypeVar("T")

_POSITION_FIELDS = ("item_id", "output_index", "content_index")


class ResponsesReply(WrappedReply[ResponsesTranscript]):
    reader: EventReader

    def __init__(
        self,
        request: ProgramRequest,
        opener: DocumentOpener | None,
        transcript: ResponsesTranscript,
        history: RetryHistory,
    ) -> None:
        super().__init__(request, opener, transcript, history)
        #: The response as the latest event gave it, and its output items by their index.
        self._response: Fields = {}
        self._items: dict[int, Fields] = {}
        self._waiting: deque[Fields] = deque()
        #: The index of the first function call, from which on items are numbered anew.
        self._first_call_index: int | None = None

    def whole(self, frames: list[Fields]) -> Fields:
        response: Fields = next(frame["response"] for frame in reversed(frames) if is_last(frame))
        return {**response, "output": output_of(frames)}

    def encode(self, frame: Fields) -> bytes:
        if self._request.checked:
            frame["sequence_number"] = next(self._transcript.sequence_numbers)
        name = " ".join(frame.get("type", "").split())  # A line break would start another field of the event.
        return b"event: %s\n%s" % (name.encode(), super().encode(frame))

    def with_classes_restored(self, parsed: T) -> T:
        output = cast(Any, parsed).output
        calls = [item for item in output if item.type == "function_call" and not getattr(item, "namespace", None)]
        for item, call in zip(calls, self._calls_to_give(), strict=False):
            restore_class(item, "parsed_arguments", call)
        for part in (part for item in output if item.type == "message" for part in item.content):
            self._restore_class_of_text(part)
        return parsed

    def restore_class_in_event(self, event: Any, frame: Any) -> None:
        if event.type == f"{TEXT}.done":
            self._restore_class_of_text(event)
        elif event.type == "response.completed":
            self.with_classes_restored(event.response)

    @property
    def can_be_retried(self) -> bool:
        """A stored call needs a result before the conversation goes on, and only function calls get one from us."""
        has_other_calls = any(item.get("call_id") and not is_function_call(item) for item in self._items.values())
        return super().can_be_retried and not (self._request.is_stored and self.was_finished and has_other_calls)

    def cut_off(self) -> list[Fields]:
        return [frame for frame in super().cut_off() if frame.get("type") != CALL_BEGINS]

    def _restore_class_of_text(self, holder: Any) -> None:
        for document in self._content_documents():
            if document.written == getattr(holder, "text", None):
                restore_class(holder, "parsed", document)

    def _describe(self, call: ProgramCall, choice: int, number: int) -> None:
        call.fields, call.reasoning = self.reader.calls[number].item, self.reader.reasoning_before[number]

    def _rewrite(self, frame: Fields) -> Iterator[Fields]:
        kind = frame.get("type")
        if isinstance(frame.get("response"), dict):
            self._response = frame["response"]
            self._restore_schemas(self._response)
        if kind == "response.output_item.added":
            self._items[frame["output_index"]] = frame.get("item") or {}
        elif kind == CALL_BEGINS and self._first_call_index is None:
            self._first_call_index = max([*self._items, *(index for index, _ in self._contents)], default=-1) + 1
        if kind == f"{TEXT}.delta":
            frame["delta"] = self._checked_text(self._document_at(frame), frame.get("delta") or "")
            if not frame["delta"] and not frame.get("logprobs"):
                return
        elif frame.get("delta"):
            self._has_output = True
        self._waiting.append(frame)
        while self._waiting and not self._must_wait(self._waiting[0]):
            yield from self._release(self._waiting.popleft())

    def _restore_schemas(self, response: Fields) -> None:
        """A response echoes the request, and the program knows nothing of the rewritten schemas."""
        if self._request.wants_json:
            response["text"] = {**(response.get("text") or {}), "format": self._request.format}
        functions = {function["name"]: function for function in self._request.functions}
        for tool in response.get("tools") or ():
            if tool.get("type") == "function":
                own = functions.get(tool.get("name"), {})
                if "parameters" in own and tool.get("parameters") != own["parameters"]:
                    tool["strict"] = own.get("strict", False)
                tool |= own

    def _add_ending(self) -> None:
        frames = list(self._waiting)
        if not any(map(is_last, frames)):
            frames += self._missing_ending()
        for frame in frames:
            self._held += self._release(frame)
        ahead = list(takewhile(self._kept.__contains__, self._calls_to_give()))
        if self._calls:
            self._put_in_calls(behind=self._items_of(self._kept[len(ahead) :]))
        if items := self._items_of(ahead):
            events = [event for index, item in enumerate(items) for event in item_events(index, item)]
            self._held = with_items_ahead(self._held, items, events)

    def _items_of(self, kept: list[ProgramCall]) -> list[Fields]:
        items: list[Fields] = []
        for call in kept:
            items += [item for item in call.reasoning if not self._transcript.has(item)]
            items.append(_as_item(call, call.fields) | {"status": "completed"})
        return items

    def _put_in_calls(self, behind: list[Fields]) -> None:
        """Give the reply's own calls their events, and their places in the last one. Repeats are left out."""
        given = set(self._calls_to_give())
        calls = {number: call for number, call in self._calls[0].written.items() if call in given}
        first = self._first_call_index
        assert first is not None
        indexes, new_indexes = {index: index for index in range(first)}, count(first)
        frames, self._held = self._held, []
        for frame in frames:
            if frame.get("type") == CALL_BEGINS:
                if call := calls.get(frame["number"]):
                    self._held += item_events(next(new_indexes), _as_item(call, call.fields))
                continue
            if "output_index" in frame:
                if frame["output_index"] not in indexes:
                    indexes[frame["output_index"]] = next(new_indexes)
                frame["output_index"] = indexes[frame["output_index"]]
            elif is_last(frame):
                self._held += [event for item in behind for event in item_events(next(new_indexes), item)]
                if output := frame["response"].get("output"):
                    frame["response"]["output"] = [*self._listed(output, dict(calls)), *behind]
            self._held.append(frame)

    def _listed(self, output: list[Fields], calls: dict[int, ProgramCall]) -> Iterator[Fields]:
        for index, item in enumerate(output):
            if not is_function_call(item):
                yield item
            elif call := calls.pop(self.reader.listed_calls[index].number, None):
                yield _as_item(call, item)
        yield from (_as_item(call, call.fields) for call in calls.values())

    def _missing_ending(self) -> list[Fields]:
        """The events that a server would have ended with, for one whole document that it never ended."""
        [((output_index, _), document)] = self._contents.items()
        assert document
        part = {"type": "output_text", "text": "", "annotations": []}
        known = self._items.get(output_index, {})
        item = {"type": "message", "role": "assistant", **known, "status": "completed", "content": [part]}
        self._items[output_index] = item
        events = [] if document.closed else closing_events(output_index, item)
        output = [self._items[index] for index in sorted(self._items)]
        response = {**self._response, "status": "completed", "output": output}
        return [*events, {"type": "response.completed", "response": response}]

    def _must_wait(self, frame: Fields) -> bool:
        if is_last(frame):
            return True
        documents = [document for document, *_ in self._repetitions(frame)]
        if self._request.is_stored:
            # Closing a document that is read on would give out its text even if it is invalid.
            return bool(documents)
        return any(not (document.closed or document.complete) for document in documents)

    def _release(self, frame: Fields) -> Iterator[Fields]:
        """The event with its documents in the program's shape, after the rest of their deltas."""
        for document, holder, position in self._repetitions(frame):
            if not document.closed:
                # A document that had no deltas is read from its repetition.
                rest = "" if document.text else document.feed(holder.get("text") or "")
                rest += self._close(document, beside_calls=self._calls_tools)
                if not is_last(frame):
                    where = {name: position[name] for name in _POSITION_FIELDS if name in position}
                    yield {"type": f"{TEXT}.delta", **where, "delta": rest, "logprobs": []}
            holder["text"] = document.written
        if is_last(frame):
            self._require_answer(frame["response"])
            if self._is_only_content and self._ended_well:
                frame["type"] = "response.completed"
                frame["response"] |= {"status": "completed", "incomplete_details": None}
        yield frame

    def _require_answer(self, response: Fields) -> None:
        """Fail a response that has no document, no call and no refusal, by closing an empty document."""
        has_call = any(item.get("type") not in ("message", "reasoning") for item in self._items.values())
        parts = [part for item in response.get("output") or () for part in item.get("content") or ()]
        refuses = any(part.get("type") == "refusal" for part in parts)
        if self._contents or self._kept or self.reader.calls or has_call or refuses:
            return
        if document := self._content_document((0, 0)):
            self._close(document)

    @property
    def _calls_tools(self) -> bool:
        items = [*self._items.values(), *(self._response.get("output") or ())]
        return bool(self._kept or self.reader.calls) or any(str(item.get("type")).endswith("_call") for item in items)

    def _repetitions(self, frame: Fields) -> list[tuple[CheckedDocument, Fields, Fields]]:
        """Each checked document that the event holds whole, with the object whose "text" it is, and its position."""
        kind = frame.get("type")
        found: list[tuple[Fields, Fields]] = []
        items: Iterable[tuple[int, Fields]] = ()
        if kind == f"{TEXT}.done":
            found = [(frame, frame)]
        elif kind == "response.content_part.done" and frame["part"].get("type") == "output_text":
            found = [(frame["part"], frame)]
        elif kind == "response.output_item.done":
            items = [(frame["output_index"], frame["item"])]
        elif is_last(frame):
            items = enumerate(frame["response"].get("output") or ())
        for index, item in items:
            self._items[index] = item
            for number, part in enumerate(item.get("content") or ()):
                if item.get("type") == "message" and part.get("type") == "output_text":
                    found.append((part, {"item_id": item.get("id"), "output_index": index, "content_index": number}))
        return [(document, holder, at) for holder, at in found if (document := self._document_at(at))]

    def _document_at(self, position: Fields) -> CheckedDocument | None:
        index = position.get("output_index", 0)
        if self._items.get(index, {}).get("phase") == "commentary":
            return None  # Commentary is not the answer.
        return self._content_document((index, position.get("content_index", 0)))


def _as_item(call: ProgramCall, item: Fields) -> Fields:
    """The server's item for a call, with the checked arguments. It keeps its id, unless another call has that."""
    own_id = {} if call.id == call.given_id else {"call_id": call.id}
    return {**item, **own_id, "arguments": call.for_program}
