"""What a scripted model says, how fast, and how it fails."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal, TypeVar, get_args

from jsonrail._types._errors import ConfigError
from jsonrail._types._result import Usage
from jsonrail.backends._base import Finish

Fault = Literal["no_headers", "stall", "keep_alives", "empty_deltas", "endless_reasoning", "drop", "close", "linger"]
Kind = Literal["text", "reasoning", "refusal", "tool", "arguments", "keep_alive", "nothing"]
#: Seconds to wait, then what to send.
Step = tuple[float, Kind, str]

_ENDLESS: dict[Fault | None, tuple[Kind, str]] = {
    "keep_alives": ("keep_alive", ""),
    "empty_deltas": ("text", ""),
    "endless_reasoning": ("reasoning", "Hmm. "),
}
_ENDLESS_DELAY = 0.002


@dataclass(frozen=True)
class Reply:
    """One scripted reply. The model reasons, writes its text, calls its tools, and then finishes or fails."""

    #: A string is sent `chunk` characters at a time, and a list of strings as it is cut.
    text: str | Sequence[str] = ""
    _: KW_ONLY
    chunk: int = 4
    #: Seconds before the first piece.
    wait: float = 0.0
    #: Seconds before each piece.
    delay: float = 0.0
    reasoning: str = ""
    refusal: str = ""
    #: Pairs of a function's name and the JSON text of its arguments.
    tool_calls: Sequence[tuple[str, str]] = ()
    #: The texts of further choices, for a request with `n`. Missing ones repeat `text`.
    alternatives: Sequence[str] = ()
    finish: Finish = "stop"
    #: By default, ten input tokens and one output token a piece.
    usage: Usage | None = None

    #: What happens in place of a proper ending.
    fault: Fault | None = None
    #: Text that is repeated endlessly after `text`, or after `raw`.
    tail: str = ""
    #: Seconds after which anything endless gives up and closes the connection.
    lasts: float = 30.0
    #: An error message. Under status 200 it comes inside the stream, after the text, and carries `error_code`.
    error: str | None = None
    error_code: int = 500
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    #: The whole body of the response, as text or as JSON, in place of anything the model says.
    body: str | Mapping[str, Any] | None = None
    #: Answer a streaming request with one whole JSON document.
    ignore_stream: bool = False
    #: Bytes to stream in place of frames, one HTTP chunk each.
    raw: Sequence[bytes] | bytes | None = None

    def __post_init__(self) -> None:
        for name, value, allowed in (
            ("fault", self.fault, (None, *get_args(Fault))),
            ("finish", self.finish, get_args(Finish)),
        ):
            if value not in allowed:
                raise ConfigError(f"Unknown {name} {value!r}.", hint=f"Use one of {', '.join(map(repr, allowed))}.")
        if self.chunk < 1:
            raise ConfigError(f"A chunk of {self.chunk} characters holds no text.", hint="Use chunk=1 or more.")


def pieces(text: str | Sequence[str], chunk: int) -> Sequence[str]:
    return [text[start : start + chunk] for start in range(0, len(text), chunk)] if isinstance(text, str) else text


def steps(reply: Reply) -> Iterator[Step]:
    """Everything up to the ending."""
    if reply.wait:
        yield reply.wait, "nothing", ""
    parts: list[tuple[Kind, str | Sequence[str]]] = [
        ("reasoning", reply.reasoning),
        ("text", reply.text),
        ("refusal", reply.refusal),
    ]
    for name, arguments in reply.tool_calls:
        parts += ("tool", [name]), ("arguments", arguments)
    for kind, text in parts:
        for piece in pieces(text, reply.chunk):
            yield reply.delay, kind, piece
    if reply.tail or reply.fault in _ENDLESS:
        kind, piece = _ENDLESS.get(reply.fault, ("text", reply.tail))
        end = time.monotonic() + reply.lasts
        while time.monotonic() < end:
            yield reply.delay or _ENDLESS_DELAY, kind, piece
    elif reply.fault in ("stall", "no_headers"):
        yield reply.lasts, "nothing", ""


def finishes(reply: Reply) -> bool:
    """Whether the reply gets as far as its finish reason."""
    return reply.fault in (None, "linger") and not reply.tail and reply.error is None


def usage_of(reply: Reply, sent: int) -> Usage:
    return reply.usage or Usage(input_tokens=10, output_tokens=sent)


R = TypeVar("R")


class Script(Generic[R]):
    """Hands out replies in order. The last one repeats."""

    def __init__(self, replies: Sequence[Reply | str | Callable[[R], Reply | str]]) -> None:
        if not replies or not all(isinstance(reply, Reply | str) or callable(reply) for reply in replies):
            raise ConfigError(
                "A script needs one or more replies.",
                hint="Give each as a string, a Reply or a function of the request. For a dict, use json.dumps.",
            )
        self._replies = list(reversed(replies))

    def answer(self, request: R) -> Reply:
        entry = self._replies.pop() if len(self._replies) > 1 else self._replies[0]
        reply = entry(request) if callable(entry) else entry
        return Reply(reply) if isinstance(reply, str) else reply
