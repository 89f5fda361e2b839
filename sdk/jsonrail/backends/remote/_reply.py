"""The body of a 200 response, as deltas."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable
from typing import TYPE_CHECKING

from jsonrail._types._errors import ServerError
from jsonrail.backends._base import Delta
from jsonrail.backends.remote._failures import describe, request_id
from jsonrail.backends.remote._framing import BadFrame, Framer
from jsonrail.backends.remote._protocol import ErrorFrame, Protocol

if TYPE_CHECKING:
    from jsonrail.backends.remote._transport import Response

_SHOWN_BYTES = 4096
# The end of the body follows the last frame at once. Reading it lets the connection be used again.
_END_SECONDS = 0.1


async def read_reply(
    response: Response, protocol: Protocol, server: str, secrets: Iterable[str]
) -> AsyncGenerator[Delta, None]:
    """One delta for each read from the network. Raises `ErrorFrame`, after the text that came before it."""
    framer, start, reply_id = Framer(), b"", request_id(response.headers)
    try:
        while not protocol.done:
            data = await response.read()
            if not protocol.recognised:
                start = (start + data)[:_SHOWN_BYTES]
            fault = None
            try:
                protocol.read_all(framer.feed(data) if data else framer.close())
            except (ErrorFrame, BadFrame) as error:
                fault = error
            delta = protocol.take()
            delta.request_id = reply_id
            yield delta
            if fault:
                raise fault
            if not data:
                break
        else:
            await response.read_up_to(_SHOWN_BYTES, _END_SECONDS)
    except BadFrame as error:
        raise ServerError(
            f"{server} sent {error}.",
            hint="Check that `dialect` names this server, and any proxy that rewrites responses.",
            status=response.status,
            request_id=reply_id,
            retryable=True,
        ) from error
    # An event stream that held only keep-alives has merely ended early.
    if not protocol.recognised and (framer.stray or start.lstrip()[:1] in (b"{", b"[")):
        raise ServerError(
            f"{server} answered with something other than a chat reply: {describe(start, secrets)}",
            hint="Check base_url and dialect, and whether a proxy wants you to sign in.",
            status=response.status,
            request_id=reply_id,
        )
