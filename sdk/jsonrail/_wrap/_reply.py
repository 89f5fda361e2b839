"""What the chat and responses APIs share in passing a reply on to the program.

Each JSON content in the server's frames goes through a `CheckedDocument`, and the frames are given out with the checked
text in place of the model's. Function calls go to the same reader as those of `Tools`, and get new frames at the end.

A stream flows until a tool call begins, and the rest is held until the verdict. So the program may have had the words
"Let me look." of a reply whose call then fails. The retry is held whole, and a `StreamTranscript` of what the program
has had fits it on to those words. The program sees one reply: the words, the valid calls, and the corrected call.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, Generic, TypeVar, cast

from jsonrail._calls.tools._call import CheckedText
from jsonrail._calls.tools._reader import CallReader, Offer
from jsonrail._calls.tools._retry import FailedTurn, RetryHistory
from jsonrail._types._errors import OutputError, Runaway, Truncated
from jsonrail._types._result import Finish
from jsonrail._wrap._document import CheckedDocument, DocumentOpener, ProgramCall
from jsonrail._wrap._frames import DeltaWithFrames, FrameReader
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._base import Delta
from jsonrail.backends._protocols import Fields

T = TypeVar("T")

#: Where a content is in a reply: its choice, or its output item and its part.
Place = tuple[int, int]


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
    #: What reads the server's response. There is one from the first delta on.
    reader: FrameReader

    def __init__(
        self,
        request: ProgramRequest,
        opener: DocumentOpener | None,
        transcript: TranscriptT,
        history: RetryHistory,
    ) -> None:
        self._request = request
        self._opener = opener
        self._transcript = transcript
        self._history = history
        self._kept = cast("list[ProgramCall]", [*history.kept, *history.postponed])
        self._contents: dict[Place, CheckedDocument | None] = {}
        #: The reader of each choice that calls a function.
        self._calls: dict[int, CallReader] = {}
        #: The same for every choice, once the reply has ended.
        self._judged: dict[int, CallReader] = {}
        self._latest: CheckedDocument | None = None
        # Frames are held until one has real output, since a stream that has given nothing can always be retried.
        self._held: list[Fields] = []
        self._has_output = False
        self._has_ending = False
        self._words: list[str] = []
        self._state: list[Any] = []
        #: How the server has ended the reply, if it has.
        self._finish_reason: Finish | None = None

    @abstractmethod
    def whole(self, frames: list[Fields]) -> Fields:
        """The body of an unstreamed response."""

    @abstractmethod
    def with_classes_restored(self, parsed: T) -> T:
        """Put the guard's values in what the package has parsed, wherever its own may be of the wrong class.

        The model shows which class of a union it means by the keys that it writes, even as null. The program's shape
        leaves such keys out, and the package parses that text. A chat message also gets back its withheld words.
        """

    @abstractmethod
    def restore_class_in_event(self, event: Any, frame: Any) -> None:
        """Do the same for an event that a `stream` helper has made of this frame."""

    @abstractmethod
    def _describe(self, call: ProgramCall, choice: int, number: int) -> None:
        """Give a new call what the frames say of it."""

    @abstractmethod
    def _rewrite(self, frame: Fields) -> Iterator[Fields]:
        """The frames to give out for this one, in a checked reply."""

    @abstractmethod
    def _add_ending(self) -> None:
        """Close every document of a checked reply, and complete `_held` with all that was waiting for the verdict."""

    # For the call

    def encode(self, frame: Fields) -> bytes:
        return b"data: %s\n\n" % json.dumps(frame).encode()

    def cut_completion(self) -> Fields:
        """The completion that the package's errors for a finish reason carry."""
        message: Fields = {"role": "assistant", "content": self.words or None}
        if self._calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
                for call in self._written_calls()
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
        return self._finish_reason is not None and not any(isinstance(error, Runaway) for error in self._errors())

    def unchecked_rest(self) -> list[Fields]:
        """The rest of a reply that has failed, for the program's own checks."""
        if self._finish_reason != "stop":
            cut = Truncated("The reply was cut.")
            for document in self._content_documents():
                if not (document.closed or document.complete or document.error):
                    document.fail(cut)
            for reader in self._calls.values():
                reader.cut_off(cut)
        self._end()
        return self._give_held()

    def cut_off(self) -> list[Fields]:
        return self._give_held() + self._transcript.cut_off()

    # For the next attempt

    @property
    def failure(self) -> OutputError | None:
        """The first error of a document that was read on."""
        return next(self._errors(), None)

    @property
    def words(self) -> str:
        """The model's text outside its calls."""
        return "".join(self._words)

    @property
    def reasoning_state(self) -> list[Any]:
        """The reasoning that the server wants back with the results of these calls."""
        return self._state

    def as_failed_turn(self) -> FailedTurn:
        """With several choices, a retry shows the calls of one that failed."""
        failed = (reader for reader in self._calls.values() if any(call.error for call in reader.own))
        return FailedTurn(next(failed, self._calls.get(0)), self.words, self.reasoning_state)

    # For the attempt loop

    @property
    def text(self) -> str:
        if self._calls:
            return "\n".join(map(str, self._written_calls()))
        return self._latest.text if self._latest else self.words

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
        if calls := self._written_calls():
            return calls[-1].data
        return self._latest.guarded.snapshot() if self._latest else None

    def take(self, delta: Delta) -> Iterator[list[Fields]]:
        assert isinstance(delta, DeltaWithFrames)
        self.reader = delta.reader
        if self._request.checked:
            self._words.append(delta.text)
            self._state += [block["data"] for block in delta.reasoning_state]
            for frame in delta.frames:
                self._held += self._rewrite(frame)
            for choice, piece in delta.function_pieces:
                if choice not in self._calls:
                    self._calls[choice] = self._new_call_reader(choice)
                list(self._calls[choice].feed(piece))
            self._finish_reason = delta.finish or self._finish_reason
            for reader in self._calls.values() if delta.finish == "length" else ():
                reader.raise_rejection()  # Unlike the token limit, this can be corrected.
        else:
            self._held += delta.frames
            # The input of a hosted tool is no output in a `Delta`, but the program is waiting to show it.
            if not self._has_output:
                self._has_output = delta.has_output or any(frame.get("delta") for frame in delta.frames)
        if self._held and self._is_flowing:
            yield self._give_held()

    def end(self) -> Iterator[list[Fields]]:
        if self._request.checked:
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
            if self._request.checked:
                self._transcript.record(frames)
        return frames

    def _end(self) -> None:
        if not self._has_ending:
            self._has_ending = True
            for choice in {0, *self._calls}:
                self._judged[choice] = self._calls.get(choice) or self._new_call_reader(choice)
                list(self._judged[choice].finish(self.words if self._request.answers_in_prose else ""))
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

    def _new_call_reader(self, choice: int) -> CallReader:
        assert self._opener
        names, open_call = self._opener.functions.names, partial(self._open_call, choice)
        has_others = not names or self._request.may_have_other_tools
        return self._history.new_reader(Offer(names, open_call, self._opener.reading, has_others))

    def _open_call(self, choice: int, name: str, number: int) -> ProgramCall:
        assert self._opener
        call = self._opener.for_call(name)
        self._describe(call, choice, number)
        return call

    def _written_calls(self) -> list[ProgramCall]:
        return cast("list[ProgramCall]", [call for reader in self._calls.values() for call in reader.written.values()])

    def _calls_to_give(self, choice: int = 0) -> list[ProgramCall]:
        return cast("list[ProgramCall]", self._judged[choice].calls if choice in self._judged else [])

    def _errors(self) -> Iterator[OutputError]:
        readers = (self._calls | self._judged).values()
        errors = [document.error for document in self._content_documents()]
        errors += [call.error for call in self._written_calls()] + [reader.error for reader in readers]
        return filter(None, errors)

    def _content_documents(self) -> list[CheckedDocument]:
        return [document for document in self._contents.values() if document]

    def _content_document(self, place: Place) -> CheckedDocument | None:
        """The document of the content at this place, which is opened at its first use."""
        if place not in self._contents:
            self._contents[place] = self._opener.for_content() if self._opener else None
        self._latest = self._contents[place] or self._latest
        return self._contents[place]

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


def restore_class(holder: Any, attribute: str, document: CheckedText | None) -> None:
    """A text may fit several classes of a union, and then only the guard's value has the one that was meant."""
    guarded = document.guarded if document and document.is_valid else None
    if guarded is None or guarded.value is None or getattr(holder, attribute, None) is None:
        return
    if any(guarded.branch_choices()):
        setattr(holder, attribute, guarded.value)
