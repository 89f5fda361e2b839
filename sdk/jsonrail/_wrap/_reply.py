"""What the chat and responses APIs share in passing a reply on to the program.

The program gets the server's own frames, since they hold far more than a `Delta` does. A reply passes through here
twice:

1. The backend calls `receive` with the bytes of each read. The protocol's reader makes a delta of them, by which the
   attempt loop runs its clocks, and the frames ride along in that delta.
2. The loop calls `feed` with the delta. Each JSON document in the frames goes through a `CheckedDocument`, and the
   frames are given out with the checked text in place of the model's.

A stream flows until a tool call begins, and the rest is held until the verdict. So the program may have had the words
"Let me look." of a reply whose call then fails. The retry is held whole, and a `StreamTranscript` of what the program
has had fits it on to those words. The program sees one reply: the words, the valid calls, and the corrected call.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from jsonrail._calls.tools._call import new_call_id
from jsonrail._types._errors import OutputError, Truncated
from jsonrail._types._result import Finish
from jsonrail._wrap._document import CheckedDocument, DocumentOpener
from jsonrail._wrap._http import http
from jsonrail._wrap._requests import ProgramRequest
from jsonrail._wrap._retries import FunctionCall
from jsonrail.backends._base import Delta
from jsonrail.backends._protocols import Fields, ReplyReader

T = TypeVar("T")

#: Where a document is in a reply: a choice and a number in it, or an output item and its part.
Place = tuple[int, int]


@dataclass(slots=True)
class DeltaWithFrames(Delta):
    """A delta, and the frames that it was read from."""

    frames: Sequence[Fields] = ()


class StreamTranscript(ABC):
    """What the program has been given of a stream, over all the attempts of a call."""

    #: The reply that gave the first frames.
    first_reply: object = None

    @abstractmethod
    def record(self, frames: list[Fields]) -> None: ...

    @abstractmethod
    def continued_by(self, frames: list[Fields]) -> list[Fields]:
        """All the frames of a later reply, changed so that they go on from the recorded ones."""

    @abstractmethod
    def cut_off(self) -> list[Fields]:
        """The frames that end the stream as the token limit would."""


TranscriptT = TypeVar("TranscriptT", bound=StreamTranscript)


class WrappedReply(ABC, Generic[TranscriptT]):
    """A `ReplyHandler` whose steps are lists of frames for the program. Without an `opener`, nothing is checked."""

    #: What follows the last frame of a stream.
    trailer = b""

    def __init__(
        self,
        request: ProgramRequest,
        opener: DocumentOpener | None,
        transcript: TranscriptT,
        kept: Sequence[FunctionCall],
    ) -> None:
        self._request = request
        self._checked = request.checked
        self._opener = opener
        self._transcript = transcript
        self._kept = kept
        self._contents: dict[Place, CheckedDocument | None] = {}
        self._calls: dict[Place, FunctionCall] = {}
        self._latest: CheckedDocument | None = None
        #: The frames that the reader has read since the last delta.
        self._received: list[Fields] = []
        # Frames are held until one has real output, since a stream that has given nothing can always be retried.
        self._held: list[Fields] = []
        self._has_output = False
        self._has_ending = False
        self._words: list[str] = []
        self._state: list[Any] = []
        #: How the server has ended the reply, if it has.
        self._finish_reason: Finish | None = None
        #: The server's response, once its headers have come.
        self.response: http.Response | None = None

    @abstractmethod
    def new_reader(self) -> ReplyReader:
        """The reader for a response, which adds each of its frames to `_received`."""

    @abstractmethod
    def whole(self, frames: list[Fields]) -> Fields:
        """The body of an unstreamed response."""

    @abstractmethod
    def with_classes_restored(self, parsed: T) -> T:
        """Put the guard's values in what the package has parsed, wherever its own may be of the wrong class.

        The model shows which class of a union it means by the keys that it writes, even as null. The program's shape
        leaves such keys out, and the package parses that text.
        """

    @abstractmethod
    def restore_class_in_event(self, event: Any, frame: Any) -> None:
        """Do the same for an event that a `stream` helper has made of this frame."""

    @abstractmethod
    def _finish(self, delta: Delta, reader: ReplyReader) -> Finish | None:
        """How the reply has ended, if it has. Prose may end for any reason, as it would unwrapped."""

    @abstractmethod
    def _rewrite(self, frame: Fields) -> Iterator[Fields]:
        """The frames to give out for this one, in a checked reply."""

    @abstractmethod
    def _add_ending(self) -> None:
        """Close every document of a checked reply, and complete `_held` with all that was waiting for the verdict."""

    # For the backend and the call

    def receive(self, reader: ReplyReader, data: bytes) -> DeltaWithFrames:
        delta = reader.feed(data)
        frames = self._received.copy()
        self._received.clear()
        if self._checked:
            self._words.append(delta.text)
            self._state += [block["data"] for block in delta.reasoning_state]
        may_end_anywhere = reader.done and self._request.passes_through
        return DeltaWithFrames(
            text=delta.text + delta.refusal,  # To the program, a refusal is an answer like any other.
            reasoning=delta.reasoning,
            tool_calls=delta.tool_calls,
            usage=delta.usage,
            busy=delta.busy,
            model=delta.model,
            finish="stop" if may_end_anywhere else self._finish(delta, reader),
            frames=frames,
        )

    def encode(self, frame: Fields) -> bytes:
        return b"data: %s\n\n" % json.dumps(frame).encode()

    def cut_completion(self) -> Fields:
        """The completion that the package's errors for a finish reason carry."""
        message: Fields = {"role": "assistant", "content": self.words or None}
        if self._calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
                for call in self._calls.values()
            ]
        reason = "content_filter" if self._finish_reason == "refused" else "length"
        return {"object": "chat.completion", "choices": [{"index": 0, "finish_reason": reason, "message": message}]}

    @property
    def has_streamed_a_document(self) -> bool:
        return self._transcript.first_reply is self and any(document.written for document in self._content_documents())

    @property
    def can_be_retried(self) -> bool:
        """Whether another reply could go on from what the program has been given."""
        if self._transcript.first_reply is not self:
            return True
        return bool(self._calls) and self._request.choices == 1 and not self.has_streamed_a_document

    @property
    def was_finished(self) -> bool:
        """Whether the server has ended the reply, and all of it has been read."""
        return self._finish_reason is not None and not any(document.ran_away for document in self._documents())

    def unchecked_rest(self) -> list[Fields]:
        """The rest of a reply that has failed, for the program's own checks."""
        if self._finish_reason != "stop":
            for document in self._documents():
                if not (document.closed or document.complete or document.error):
                    document.fail(Truncated("The reply was cut."))
        self._end()
        return self._give_held()

    def cut_off(self) -> list[Fields]:
        return self._give_held() + self._transcript.cut_off()

    # For the next attempt

    @property
    def failure(self) -> OutputError | None:
        """The first error of a document that was read on."""
        return next((document.error for document in self._documents() if document.error), None)

    @property
    def words(self) -> str:
        """The model's text outside its calls."""
        return "".join(self._words)

    @property
    def reasoning_state(self) -> list[Any]:
        """The reasoning that the server wants back with the results of these calls."""
        return self._state

    def calls_to_answer(self) -> list[FunctionCall]:
        """The calls of a failed reply that a retry shows: those of the choice that failed, but for repeats."""
        for call in self._calls.values():
            if call.document and call.document.complete:
                with suppress(OutputError):  # The document keeps its error.
                    call.document.close()
        failed = (place for place, call in self._calls.items() if call.document and call.document.error)
        choice = self._choice_of(next(failed, (0, 0)))
        return [call for call in self._calls_to_give(choice) if call not in self._kept]

    # For the attempt loop

    @property
    def text(self) -> str:
        if not self._calls:
            return self._latest.text if self._latest else ""
        return "\n".join(f"Call to {call.name}: {call.text}" for call in self._calls.values())

    @property
    def thinking(self) -> bool:
        return self._latest is not None and self._latest.guarded.thinking

    @property
    def complete(self) -> bool:
        return self._is_only_content and all(document.complete for document in self._content_documents())

    @property
    def settled(self) -> bool:
        return self._is_only_content and all(document.guarded.settled for document in self._content_documents())

    def snapshot(self) -> Any:
        return self._latest.guarded.snapshot() if self._latest else None

    def feed(self, delta: Delta) -> Iterator[list[Fields]]:
        assert isinstance(delta, DeltaWithFrames)
        if self._checked:
            for frame in delta.frames:
                self._held += self._rewrite(frame)
            self._finish_reason = delta.finish or self._finish_reason
        else:
            self._held += delta.frames
            # The input of a hosted tool is no output in a `Delta`, but the program is waiting to show it.
            if not self._has_output:
                self._has_output = delta.has_output or any(frame.get("delta") for frame in delta.frames)
        if self._held and self._is_flowing:
            yield self._give_held()

    def finish(self) -> Iterator[list[Fields]]:
        if self._checked:
            self._end()
        if self.failure:
            raise self.failure
        yield self._give_held()

    @property
    def _is_flowing(self) -> bool:
        is_first = self._transcript.first_reply in (None, self) and not self._kept
        return self._request.streamed and self._has_output and is_first and not self._calls

    def _give_held(self) -> list[Fields]:
        frames, self._held = self._held, []
        if self._transcript.first_reply not in (None, self):
            return self._transcript.continued_by(frames)
        if self._request.streamed:
            self._transcript.first_reply = self
            if self._checked:
                self._transcript.record(frames)
        return frames

    def _end(self) -> None:
        if not self._has_ending:
            self._has_ending = True
            self._add_ending()

    @property
    def _ended_well(self) -> bool:
        """The documents are whole and valid, even if whitespace then ran on to the limit."""
        return self.failure is None and self._finish_reason not in ("refused", "invalid")

    @property
    def _is_only_content(self) -> bool:
        """Each choice has one checked document, and no tool call. After a call another may always follow."""
        return not self._calls and len(self._contents) == self._request.choices and all(self._contents.values())

    # Documents

    def _choice_of(self, place: Place) -> int:
        return 0

    def _calls_to_give(self, choice: int = 0) -> list[FunctionCall]:
        """The calls that earlier replies left, and then those of this one that do not repeat them."""
        own = [call for place, call in self._calls.items() if self._choice_of(place) == choice]
        own = [call for call in own if not any(call.repeats(kept) for kept in self._kept)]
        for kept in self._kept:
            if any(kept.id == other.id for other in [*self._kept, *own] if other is not kept):
                kept.id = new_call_id()
        return [*self._kept, *own]

    def _content_documents(self) -> list[CheckedDocument]:
        return [document for document in self._contents.values() if document]

    def _documents(self) -> list[CheckedDocument]:
        return [*self._content_documents(), *(call.document for call in self._calls.values() if call.document)]

    def _content_document(self, place: Place) -> CheckedDocument | None:
        """The document of the content at this place, which is opened at its first use."""
        if place not in self._contents:
            self._contents[place] = self._opener.for_content() if self._opener else None
        self._latest = self._contents[place] or self._latest
        return self._contents[place]

    def _begin_call(self, place: Place, call_id: str | None, name: str, fields: Fields) -> FunctionCall:
        assert self._opener
        document = self._opener.for_call(name)
        call = self._calls[place] = FunctionCall(call_id, name, document, fields)
        self._latest = document or self._latest
        if document and document.error and not self._opener.reads_on:
            raise document.error
        return call

    def _checked_text(self, document: CheckedDocument | None, text: str) -> str:
        """The text to give out for this piece of the model's."""
        if document:
            text = document.feed(text)
        if text:
            self._has_output = True
        return text

    def _close(self, document: CheckedDocument, *, beside_calls: bool = False) -> str:
        """Validate a document, and return the rest of its text."""
        self._latest = document
        if beside_calls and not document.written and not document.complete:
            # Words that introduce a tool call are not an answer.
            return document.set_aside()
        return document.close()


def restore_class(holder: Any, attribute: str, document: CheckedDocument | None) -> None:
    if document and getattr(holder, attribute, None) is not None and document.text_hides_classes:
        setattr(holder, attribute, document.guarded.value)
