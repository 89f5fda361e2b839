"""What a scripted model says, how fast it says it, and how it fails.

A `Reply` describes one answer. `steps` turns it into timed pieces, which `ScriptedBackend` yields as deltas and
`ScriptedServer` writes as frames. For example, `Reply("[1, 2]", delay=0.1, fault="stall")` gives:

    ScriptStep(0.1, "text", "[1, "), ScriptStep(0.1, "text", "2]"), ScriptStep(30.0, "nothing", "")
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar, get_args

from jsonrail._types._errors import ConfigError
from jsonrail._types._result import Finish, Usage

Fault = Literal["no_headers", "stall", "keep_alives", "empty_deltas", "endless_reasoning", "drop", "close", "linger"]
#: What a step sends. "tool" starts a tool call and carries the tool's name, and "nothing" is only a pause.
PieceKind = Literal["text", "reasoning", "refusal", "tool", "arguments", "keep_alive", "nothing"]

#: The kind and the text of the piece that each endless fault repeats.
_ENDLESS_PIECES: dict[Fault | None, tuple[PieceKind, str]] = {
    "keep_alives": ("keep_alive", ""),
    "empty_deltas": ("text", ""),
    "endless_reasoning": ("reasoning", "Hmm. "),
}
_ENDLESS_DELAY = 0.002


@dataclass(frozen=True)
class Reply:
    """One scripted reply. The model reasons, writes its text, calls its tools, and then finishes or fails."""

    #: A string is sent `chunk` characters at a time. A list of strings is sent as exactly those pieces.
    text: str | Sequence[str] = ""
    _: KW_ONLY
    #: The number of characters in a piece.
    chunk: int = 4
    #: Seconds to wait before the first piece.
    wait: float = 0.0
    #: Seconds to wait before each piece.
    delay: float = 0.0
    #: Reasoning, which is sent before the text.
    reasoning: str = ""
    #: The model's words in declining to answer.
    refusal: str = ""
    #: Pairs of a function's name and the JSON text of its arguments. Each call gets an id of its own.
    tool_calls: Sequence[tuple[str, str]] = ()
    #: The natural logarithm of each piece's probability, for a request that asks for logprobs. Each piece of `text`
    #: stands for one token. By default the chat protocol gives each token -0.5, and all else gives no logprobs. With
    #: an empty list, the chat protocol gives none either.
    logprobs: Sequence[float] | None = None
    #: The texts of the further choices, for a request with `n`. If there are too few, `text` is repeated.
    alternatives: Sequence[str] = ()
    #: Why the reply ends.
    finish: Finish = "stop"
    #: The token counts to report. By default they are ten input tokens, and one output token for each piece.
    usage: Usage | None = None

    #: What happens in place of a proper ending.
    fault: Fault | None = None
    #: Text that is repeated endlessly after `text`, or after `raw`.
    tail: str = ""
    #: Seconds after which an endless reply or fault gives up and closes the connection.
    lasts: float = 30.0
    #: An error message. Under status 200 it comes inside the stream, after the text.
    error: str | None = None
    #: The code of an error inside the stream.
    error_code: int = 500
    #: The HTTP status. Any other than 200 makes the reply an error response.
    status: int = 200
    #: Headers to add to the response.
    headers: Mapping[str, str] = field(default_factory=dict)
    #: The whole body of the response, as text or as JSON, in place of anything the model says.
    body: str | Mapping[str, Any] | None = None
    #: Whether to answer a streaming request with one whole JSON document.
    ignore_stream: bool = False
    #: Bytes to stream in place of frames. Each member of a list is one HTTP chunk.
    raw: Sequence[bytes] | bytes | None = None

    def __post_init__(self) -> None:
        _require_one_of("fault", self.fault, (None, *get_args(Fault)))
        _require_one_of("finish", self.finish, get_args(Finish))
        if self.chunk < 1:
            raise ConfigError(f"A chunk of {self.chunk} characters holds no text.", hint="Use chunk=1 or more.")
        if self.logprobs:
            _check_logprobs(self.logprobs, len(pieces(self.text, self.chunk)))


def _require_one_of(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise ConfigError(f"Unknown {name} {value!r}.", hint=f"Use one of {', '.join(map(repr, allowed))}.")


def _check_logprobs(logprobs: Sequence[float], piece_count: int) -> None:
    if len(logprobs) != piece_count:
        raise ConfigError(
            f"The reply has {len(logprobs)} logprobs for {piece_count} pieces of text.",
            hint="Give the text as a list of tokens, with one logprob for each.",
        )
    if not all(logprob <= 0 for logprob in logprobs):
        raise ConfigError("A logprob must be 0 or less.", hint="For a probability p, give math.log(p).")


class ScriptStep(NamedTuple):
    """One thing to send, after a pause of so many seconds."""

    pause: float
    kind: PieceKind
    text: str = ""
    logprob: float | None = None


def pieces(text: str | Sequence[str], chunk: int) -> Sequence[str]:
    """Cut a string into pieces of `chunk` characters. A list has been cut already."""
    if isinstance(text, str):
        return [text[start : start + chunk] for start in range(0, len(text), chunk)]
    return text


def scripted_tokens(reply: Reply) -> list[tuple[str, float]]:
    """Each piece of the text with its logprob. The list is empty if the reply scripts no logprobs."""
    if not reply.logprobs:
        return []
    return list(zip(pieces(reply.text, reply.chunk), reply.logprobs, strict=True))


def steps(reply: Reply) -> Iterator[ScriptStep]:
    """Everything that the reply sends before its finish reason or its error."""
    if reply.wait:
        yield ScriptStep(reply.wait, "nothing")
    for piece in pieces(reply.reasoning, reply.chunk):
        yield ScriptStep(reply.delay, "reasoning", piece)
    for piece, logprob in itertools.zip_longest(pieces(reply.text, reply.chunk), reply.logprobs or ()):
        yield ScriptStep(reply.delay, "text", piece, logprob)
    for piece in pieces(reply.refusal, reply.chunk):
        yield ScriptStep(reply.delay, "refusal", piece)
    for name, arguments in reply.tool_calls:
        yield ScriptStep(reply.delay, "tool", name)
        for piece in pieces(arguments, reply.chunk):
            yield ScriptStep(reply.delay, "arguments", piece)

    if reply.fault in _ENDLESS_PIECES:
        yield from _endlessly(reply, *_ENDLESS_PIECES[reply.fault])
    elif reply.tail:
        yield from _endlessly(reply, "text", reply.tail)
    elif reply.fault in ("stall", "no_headers"):
        yield ScriptStep(reply.lasts, "nothing")


def _endlessly(reply: Reply, kind: PieceKind, text: str) -> Iterator[ScriptStep]:
    end = time.monotonic() + reply.lasts
    while time.monotonic() < end:
        yield ScriptStep(reply.delay or _ENDLESS_DELAY, kind, text)


def finishes(reply: Reply) -> bool:
    """Whether the reply gets as far as its finish reason."""
    return reply.fault in (None, "linger") and not reply.tail and reply.error is None


def usage_of(reply: Reply, pieces_sent: int) -> Usage:
    return reply.usage or Usage(input_tokens=10, output_tokens=pieces_sent)


RequestT = TypeVar("RequestT")


class Script(Generic[RequestT]):
    """Hands out replies in order. The last one repeats."""

    def __init__(self, replies: Sequence[Reply | str | Callable[[RequestT], Reply | str]]) -> None:
        if not replies or not all(isinstance(reply, Reply | str) or callable(reply) for reply in replies):
            raise ConfigError(
                "A script needs one or more replies.",
                hint="Give each as a string, a Reply or a function of the request. For a dict, use json.dumps.",
            )
        self._entries = itertools.chain(replies, itertools.repeat(replies[-1]))
        self._call_numbers = itertools.count()

    def answer(self, request: RequestT) -> Reply:
        """The reply to the next request."""
        entry = next(self._entries)
        reply = entry(request) if callable(entry) else entry
        return Reply(reply) if isinstance(reply, str) else reply

    def new_call_ids(self, reply: Reply) -> list[str]:
        """An id for each of a reply's tool calls. No id comes twice, even if the reply is repeated."""
        return [f"call_{next(self._call_numbers)}" for _ in reply.tool_calls]
