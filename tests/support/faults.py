"""The fault matrix: what servers and models really do, and how each must end. The scenarios are model-written."""

import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from pydantic import BaseModel

from jsonrail import (
    ConnectionFailed,
    FirstTokenTimeout,
    InvalidOutput,
    RateLimited,
    ReasoningTimeout,
    Refused,
    Runaway,
    ServerError,
    StallTimeout,
    Truncated,
)
from jsonrail.testing import Reply


class Note(BaseModel):
    mood: Literal["calm", "angry"]
    score: int
    tags: list[str]
    text: str


@dataclass(frozen=True)
class Fault:
    name: str
    reply: Reply
    #: The right value, or the right class of error, for a call that makes one attempt.
    right: Note | type[Exception]
    dialect: str = "generic"
    #: The client must hang up before the server has sent this many pieces. It leaves room for a busy machine.
    stops_within: int | None = None

    @property
    def openai_style(self):
        return self.dialect not in ("anthropic", "ollama")


PROMPT = "Write a note."
NOTE = Note(mood="calm", score=7, tags=["sea", "night"], text="The café closed at nine. 🌙")
SEPARATED = NOTE.model_copy(update={"text": "one\u2028two\u2029three\x85four"})
GOOD = NOTE.model_dump_json()
HALF = GOOD[: GOOD.index(" at nine")]
_START = '{"mood":"calm","score":'
_LONG = json.dumps({"mood": "sleepy", "score": 7, "tags": [], "text": " ".join(map(str, range(1000, 2600)))})
_PAGE = "<html><head><title>{}</title></head><body><h1>{}</h1></body></html>"
# Runaways come at 100 tokens a second.
_PACE = 0.01


def _event(delta, finish=None):
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    choices = [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish}]
    return f"data: {json.dumps({**chunk, 'choices': choices}, ensure_ascii=False)}\n\n".encode()


def _inside_each_character(data):
    cuts = [0, *(at for at, byte in enumerate(data) if byte & 0xC0 == 0x80), len(data)]
    return [data[start:end] for start, end in pairwise(cuts)]


_WHOLE = _event({"content": GOOD}) + _event({}, "stop")

FAULTS = [
    Fault("a good reply", Reply(GOOD), NOTE),
    Fault("no headers", Reply(fault="no_headers"), FirstTokenTimeout),
    Fault("headers, then silence", Reply(fault="stall"), FirstTokenTimeout),
    Fault("endless keep-alives", Reply(fault="keep_alives", delay=0.05), FirstTokenTimeout),
    Fault("endless empty deltas", Reply(fault="empty_deltas", delay=0.05), FirstTokenTimeout),
    Fault("endless reasoning", Reply(fault="endless_reasoning", delay=_PACE), ReasoningTimeout),
    Fault("a stall in mid-value", Reply(HALF, fault="stall"), StallTimeout),
    Fault("keep-alives in mid-value", Reply(HALF, fault="keep_alives", delay=_PACE), StallTimeout),
    Fault("endless whitespace", Reply(_START, tail="  \n", delay=_PACE), Runaway, stops_within=200),
    Fault("endless digits", Reply(_START + "1", tail="000", delay=_PACE), Runaway, stops_within=200),
    Fault("an endless phrase", Reply(HALF, tail=" and so on", delay=_PACE), Runaway, stops_within=300),
    Fault("an endless list", Reply(_START + '7,"tags":[', tail='"sea",', delay=_PACE), Runaway, stops_within=300),
    Fault("a whole value, then endless whitespace", Reply(GOOD, tail="\n  ", delay=_PACE), NOTE, stops_within=200),
    Fault("a wrong enum, then 2,000 tokens", Reply(_LONG, delay=0.001), InvalidOutput, stops_within=1000),
    Fault("the token limit in mid-value", Reply(HALF, finish="length"), Truncated),
    Fault("a dropped connection in mid-value", Reply(HALF, fault="drop"), ConnectionFailed),
    Fault("a clean close in mid-value", Reply(HALF, fault="close"), Truncated),
    Fault("a finish reason, then no `[DONE]`", Reply(GOOD, fault="linger"), NOTE),
    *[
        Fault(f"{server}'s error inside a 200{more}", Reply(HALF, error="The engine died."), ServerError, dialect)
        for server, dialect, more in (
            ("OpenAI", "openai", ""),
            ("Gemini", "gemini", ""),
            ("vLLM", "vllm", ", then `[DONE]`"),
            ("SGLang", "sglang", ", then `[DONE]`"),
            ("llama.cpp", "llamacpp", ""),
            ("Anthropic", "anthropic", ""),
            ("Ollama", "ollama", ""),
        )
    ],
    Fault("TGI's error inside a 200", Reply(HALF, error="Request failed during generation"), ServerError, "tgi"),
    Fault(
        "older llama.cpp's `error:` field",
        Reply(raw=[_event({"content": HALF}), b'error: {"code":500,"message":"The engine died."}\n\ndata: [DONE]\n\n']),
        ServerError,
        "llamacpp",
    ),
    Fault("429", Reply(status=429, headers={"Retry-After": "0"}), RateLimited),
    Fault("a proxy's HTML with 502", Reply(status=502, body=_PAGE.format("502", "Bad Gateway")), ServerError),
    Fault("a proxy's HTML with 200", Reply(body=_PAGE.format("Sign in", "Sign in")), ServerError),
    Fault("`stream` is ignored", Reply(GOOD, ignore_stream=True), NOTE),
    Fault("an endless line", Reply(raw=b"data: ", tail="x" * 500_000, delay=_PACE, lasts=10), ServerError),
    Fault("UTF-8 split between packets", Reply(raw=_inside_each_character(_WHOLE), delay=_PACE), NOTE),
    Fault("U+2028 in a string", Reply(SEPARATED.model_dump_json()), SEPARATED),
    Fault("no blank line after the last event", Reply(raw=_event({"content": GOOD}, "stop").rstrip()), NOTE),
    Fault("a refusal", Reply(refusal="I cannot help with that."), Refused, "openai"),
    Fault("a content filter in mid-value", Reply(HALF, finish="refused"), Refused, "openai"),
]
