"""A scripted model with no socket."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import get_args

import anyio

from jsonrail._types._errors import ConfigError, ConnectionFailed
from jsonrail.backends._base import Backend, Constraint, Delta, Profile, Request
from jsonrail.backends.remote._failures import classify
from jsonrail.testing._script import Reply, Script, finishes, steps, usage_of


class ScriptedBackend(Backend):
    """A backend that gives its replies in order, and repeats the last.

    A reply is a string, a `Reply`, or a function of the request that returns one or raises.
    """

    def __init__(
        self,
        *replies: Reply | str | Callable[[Request], Reply | str],
        name: str = "scripted",
        _profile: Profile | None = None,
    ) -> None:
        self._script = Script(replies)
        self._name = name
        self._profile = _profile or Profile("generic", takes=frozenset(get_args(Constraint)))
        #: Every request so far, with its `messages`, `constraint` and sampling settings.
        self.requests: list[Request] = []
        #: The number of replies that are being read now.
        self.open_streams = 0

    @property
    def name(self) -> str:
        return self._name

    async def profile(self) -> Profile:
        return self._profile

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        self.requests.append(request)
        reply = self._script.answer(request)
        constrained = request.constraint is not None
        if reply.status != 200:
            await anyio.sleep(reply.wait)
            raise classify(reply.status, reply.headers, reply.body or reply.error, constrained=constrained)
        if reply.raw is not None or reply.body is not None or reply.tool_calls:
            raise ConfigError("Raw bytes, bodies and tool calls exist only over HTTP.", hint="Use ScriptedServer.")
        self.open_streams += 1
        try:
            sent = 0
            for pause, kind, piece in steps(reply):
                await anyio.sleep(pause)
                sent += bool(piece)
                yield Delta(
                    text=piece if kind == "text" else "",
                    reasoning=piece if kind == "reasoning" else "",
                    refusal=piece if kind == "refusal" else "",
                )
            if reply.error is not None:
                frame = {"message": reply.error, "code": reply.error_code}
                raise classify(200, reply.headers, frame, constrained=constrained)
            if reply.fault == "drop":
                raise ConnectionFailed(f"The connection to {self.name} was lost.", retryable=True)
            if finishes(reply):
                yield Delta(finish=reply.finish, usage=usage_of(reply, sent))
            if reply.fault == "linger":
                await anyio.sleep(reply.lasts)
        finally:
            self.open_streams -= 1
