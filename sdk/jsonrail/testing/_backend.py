"""A scripted model with no socket."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import get_args

import anyio

from jsonrail._types._errors import ConfigError, ConnectionFailed
from jsonrail.backends._base import Backend, Constraint, Delta, Profile, Request, TokenLogprob, ToolCallDelta
from jsonrail.backends._protocols import classify
from jsonrail.testing._script import Reply, Script, ScriptStep, finishes, steps, usage_of


class ScriptedBackend(Backend):
    """A backend that gives its replies in order, and repeats the last.

    Args:
        *replies: Each is a string, a `Reply`, or a function of the `Request` that returns one of those or raises.
        name: The backend's name in attempts and error messages.
    """

    def __init__(
        self,
        *replies: Reply | str | Callable[[Request], Reply | str],
        name: str = "scripted",
        _profile: Profile | None = None,
    ) -> None:
        self._script = Script(replies)
        self._name = name
        self._profile = _profile or Profile("generic", takes=frozenset(get_args(Constraint)), takes_tools=True)
        #: Every request so far, with its `messages`, `constraint` and sampling settings.
        self.requests: list[Request] = []
        #: The number of replies that are being read at this moment.
        self.open_streams = 0

    @property
    def name(self) -> str:
        return self._name

    async def profile(self) -> Profile:
        return self._profile

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        self.requests.append(request)
        reply = self._script.answer(request)
        constrained = request.constraint is not None or bool(request.tools)
        if reply.status != 200:
            await anyio.sleep(reply.wait)
            raise classify(reply.status, reply.headers, reply.body or reply.error, constrained=constrained)
        if reply.raw is not None or reply.body is not None:
            raise ConfigError("Raw bytes and bodies exist only over HTTP.", hint="Use ScriptedServer.")
        writer = _DeltaWriter(self._script.new_call_ids(reply), with_logprobs=request.logprobs)
        self.open_streams += 1
        try:
            pieces_sent = 0
            for step in steps(reply):
                await anyio.sleep(step.pause)
                if step.text:
                    pieces_sent += 1
                yield writer.delta(step)
            if reply.error is not None:
                frame = {"message": reply.error, "code": reply.error_code}
                raise classify(200, reply.headers, frame, constrained=constrained)
            if reply.fault == "drop":
                raise ConnectionFailed(f"The connection to {self.name} was lost.", retryable=True)
            if finishes(reply):
                yield Delta(finish=reply.finish, usage=usage_of(reply, pieces_sent))
            if reply.fault == "linger":
                await anyio.sleep(reply.lasts)
        finally:
            self.open_streams -= 1


class _DeltaWriter:
    """Turns the steps of one reply into deltas."""

    def __init__(self, call_ids: Sequence[str], *, with_logprobs: bool) -> None:
        self._call_ids = call_ids
        self._with_logprobs = with_logprobs
        self._call_index = -1

    def delta(self, step: ScriptStep) -> Delta:
        match step.kind:
            case "text" if self._with_logprobs and step.logprob is not None:
                return Delta(text=step.text, logprobs=[TokenLogprob(step.text, step.logprob)])
            case "text":
                return Delta(text=step.text)
            case "reasoning":
                return Delta(reasoning=step.text)
            case "refusal":
                return Delta(refusal=step.text)
            case "tool":
                self._call_index += 1
                call_id = self._call_ids[self._call_index]
                return Delta(tool_calls=[ToolCallDelta(self._call_index, id=call_id, name=step.text)])
            case "arguments":
                return Delta(tool_calls=[ToolCallDelta(self._call_index, arguments=step.text)])
            case "keep_alive" | "nothing":
                return Delta()
