"""What the protocols share in reading a reply: bytes go in, and deltas come out.

`feed` takes whatever one read from the network gave, and returns one `Delta` for all the frames in it. `deltas` is the
loop around it, for a caller that says how to read.

A subclass knows one protocol. Its `read` takes a frame and adds to the lists that the next delta is made of. An error
in mid-stream ends the reply, but is raised only afterwards, so the text that came before it is not lost.
"""

from __future__ import annotations

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from decimal import Decimal
from typing import Any

from jsonrail._types._result import Finish, Usage
from jsonrail.backends._base import Delta, TokenLogprob, ToolCallDelta
from jsonrail.backends._protocols._failures import ResponseHead
from jsonrail.backends._protocols._fields import Fields
from jsonrail.backends._protocols._framing import DONE, BadFrame, Framer

_REASONS: dict[Finish, tuple[str, ...]] = {
    "stop": ("stop", "end_turn", "stop_sequence", "eos_token", "eos", "tool_calls", "tool_use", "function_call"),
    "length": ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "refused": (
        *("content_filter", "refusal", "content_filtered", "guardrail_intervened"),
        *("safety", "recitation", "prohibited_content", "language", "blocklist", "spii", "model_armor", "escalation"),
        *("image_safety", "image_recitation", "image_prohibited_content"),
    ),
    "invalid": (
        *("schema_enforcement_failed", "repetition", "malformed_model_output", "malformed_tool_use"),
        *("malformed_response", "malformed_function_call", "unexpected_tool_call", "too_many_tool_calls"),
    ),
}
_FINISHES = {reason: finish for finish, reasons in _REASONS.items() for reason in reasons}
_ABORTS = ("abort", "aborted", "server_interrupted", "insufficient_system_resource", "error")
_SHOWN_BYTES = 4096
_TAIL_CHARACTERS = 16


class ErrorFrame(Exception):
    """The server reported an error inside a 200 response."""

    def __init__(self, frame: Fields) -> None:
        self.frame = frame


def finish_of(reason: str) -> Finish | None:
    """What a server's finish reason means. One which says that the server gave up raises `ErrorFrame`.

    An unknown reason is no finish at all, so that only a document that is whole by itself can pass.
    """
    name = reason.lower().partition(":")[0]
    if name in _ABORTS:
        raise ErrorFrame({"error": {"message": f"it stopped generating, for the reason {name!r}"}})
    return _FINISHES.get(name)


def arguments_text(arguments: Any) -> str:
    """A tool call's arguments as JSON text. Some servers send them as an object."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def made_up_call_id() -> str:
    """A tool's result has to name the call that it answers, and some servers give their calls no id."""
    return f"call_{secrets.token_hex(6)}"


def _model_named_in(first_frame: Fields) -> str | None:
    match first_frame:
        case {"model": str(model)} | {"message": {"model": str(model)}} | {"response": {"model": str(model)}}:
            return model
        case {"modelVersion": str(model)}:
            return model.removeprefix("models/")
    return None


class ReplyReader(ABC):
    """Reads the body of one 200 response, and of those that continue it."""

    new_framer = Framer

    def __init__(self) -> None:
        #: Nothing more is to be read: the server has said so, the body has ended, or the reply has failed.
        self.done = False
        #: The reply ended because the server said that it was over, and not merely because the body did.
        self.ended_by_server = False
        #: The server has paused the reply, and goes on if the request is sent again with these fields.
        self.continuation: Fields | None = None
        # What the next delta will hold.
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        self._tool_calls: list[ToolCallDelta] = []
        self._logprobs: list[TokenLogprob] = []
        self._finish: Finish | None = None
        self._usage: Usage | None = None
        self._charged: Decimal | None = None
        self._busy = False
        self._model: str | None = None
        self._state: list[Fields] = []
        #: Without an issuer to tag it with, reasoning state is not gathered.
        self._issuer: str | None = None
        #: A frame of this protocol has come.
        self._recognised = False
        self._call_count = 0
        self._answer_taken = False
        self._taken_tail = ""
        self._framer = self.new_framer()
        self._failure: ErrorFrame | BadFrame | None = None
        self._body_start = b""
        self._high_surrogate = ""

    def gather_state(self, issuer: str) -> None:
        """Hand out `Delta.reasoning_state` too, in this issuer's name. Call this before the first `feed`."""
        self._issuer = issuer

    def resume(self) -> None:
        """Get ready for the response to the `continuation`."""
        self.done, self.continuation, self._framer = False, None, self.new_framer()

    @abstractmethod
    def read(self, frame: Fields) -> None:
        """Read one frame. Its types need no checks: an error that a wrong type causes is reported as a bad frame."""

    def error_in(self, frame: Fields) -> Fields | None:
        """The error that this frame reports, if it is one."""
        return frame if frame.get("error") or frame.get("object") == "error" else None

    def end(self) -> None:  # noqa: B027
        """The reply is over, and has not failed. This is the time to release what was held back."""

    async def deltas(self, head: ResponseHead, read: Callable[[], Awaitable[bytes]]) -> AsyncGenerator[Delta, None]:
        """Yield a delta for each read of the body, and then raise what went wrong with the reply, if anything did."""
        request_id, quotas = head.request_id, head.quotas
        while not self.done:
            delta = self.feed(await read())
            delta.request_id = request_id
            if quotas:
                delta.quotas, quotas = quotas, []
            yield delta
        self._raise_for_failure(head)

    def feed(self, data: bytes) -> Delta:
        """Read more of the body, or its end if `data` is empty."""
        if not self._recognised:
            self._body_start = (self._body_start + data)[:_SHOWN_BYTES]
        try:
            self._read_frames(self._framer.feed(data) if data else self._framer.close())
            if self.done or not data:
                self.ended_by_server = self.done
                self.done = True
                self.end()
        except (ErrorFrame, BadFrame) as failure:
            self._failure, self.done = failure, True
        except (AttributeError, LookupError, TypeError):
            self._failure, self.done = BadFrame("a frame of an unknown shape"), True
        return self._take()

    def _raise_for_failure(self, head: ResponseHead) -> None:
        if isinstance(self._failure, ErrorFrame):
            raise head.rejection(self._failure.frame)
        if self._failure:
            raise head.unreadable(str(self._failure))
        if self._recognised:
            return
        # An event stream that held only keep-alives has merely ended early.
        if self._framer.saw_stray_line or self._body_start.lstrip().startswith((b"{", b"[")):
            raise head.not_a_reply(self._body_start)

    @property
    def _answer_began(self) -> bool:
        return self._answer_taken or bool(self._text or self._refusal or self._tool_calls)

    def _text_ends_with(self, ending: str) -> bool:
        """Whether the text so far has this short ending, before any blanks."""
        return (self._taken_tail + "".join(self._text)).rstrip().endswith(ending)

    def _add_text(self, pieces: list[str], text: Any) -> None:
        if not text:
            return
        if type(text) is not str:
            raise TypeError("The text is not a string.")
        pieces.append(text)

    def _begin_call(self, call_id: str | None, name: str, arguments: str = "") -> None:
        """Begin the next call. They are numbered from 0."""
        self._tool_calls.append(ToolCallDelta(self._call_count, call_id or made_up_call_id(), name, arguments))
        self._call_count += 1

    def _continue_call(self, index: int, arguments: str) -> None:
        if arguments:
            self._tool_calls.append(ToolCallDelta(index, arguments=arguments))

    def _add_state(self, data: Fields) -> None:
        if self._issuer and data:
            self._state.append({"issuer": self._issuer, "data": data})

    def _finished(self, reason: str) -> None:
        self._finish = finish_of(reason) or self._finish

    def _read_frames(self, frames: Iterable[Any]) -> None:
        for frame in frames:
            if type(frame) is dict:
                if error := self.error_in(frame):
                    raise ErrorFrame(error)
                if not self._recognised:
                    self._model = _model_named_in(frame)
                self.read(frame)
            elif frame is DONE:
                self.done = self._recognised = True
            elif type(frame) is list:  # Gemini wraps its errors in a list.
                self._read_frames(frame)
            if self.done:
                return

    def _take(self) -> Delta:
        """All that has been read since the last delta."""
        delta = Delta("".join(self._text), "".join(self._reasoning), "".join(self._refusal), self._finish, self._usage)
        self._text, self._reasoning, self._refusal, self._finish, self._usage = [], [], [], None, None
        delta.busy, self._busy = self._busy, False
        delta.charged = self._charged
        if self._model:
            delta.model, self._model = self._model, None
        if self._tool_calls:
            delta.tool_calls, self._tool_calls = self._tool_calls, []
        if self._state:
            delta.reasoning_state, self._state = self._state, []
        if self._logprobs:
            delta.logprobs, self._logprobs = self._logprobs, []
        if self._high_surrogate or not delta.text.isascii():
            delta.text = self._whole_characters(delta)
        self._answer_taken = self._answer_taken or delta.has_answer
        self._taken_tail = (self._taken_tail + delta.text)[-_TAIL_CHARACTERS:]
        return delta

    def _whole_characters(self, delta: Delta) -> str:
        """Join surrogate pairs. A server that counts in UTF-16 can put the halves of an emoji in two frames."""
        text, self._high_surrogate = self._high_surrogate + delta.text, ""
        if "\ud800" <= text[-1] <= "\udbff" and not delta.finish:
            text, self._high_surrogate = text[:-1], text[-1]
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
