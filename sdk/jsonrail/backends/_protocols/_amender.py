"""The loop that amends a rejected request and sends it again, within one attempt.

For example, a server answers 400 "logprobs are not supported". The request goes out again without them, and the
attempt loop sees only the reply to that second request. Once that reply has begun, the amendment is known to be the
right one, and for the next hour it is made before a request is sent. Each amendment is used once for a request, so
the loop ends.
"""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from jsonrail.backends._base import Delta
from jsonrail.backends._protocols._amendments import AMENDMENTS, REASONING_FIELDS, Amendment
from jsonrail.backends._protocols._failures import Rejection
from jsonrail.backends._protocols._fields import Fields

# The server may be upgraded, or a gateway may route the model elsewhere.
_REMEMBERED_SECONDS = 3600.0


@dataclass(frozen=True)
class _AppliedAmendment:
    """An amendment, and the rejection that called for it."""

    amendment: Amendment
    rejection: Rejection
    expires: float

    def amend(self, body: Fields, fixed: Collection[str]) -> Fields | None:
        """The amended body, or `None` if this would change nothing, or would change a fixed field."""
        amended = self.amendment.amend(self.rejection, body)
        if amended is None or amended == body or any(amended.get(name) != body.get(name) for name in fixed):
            return None
        return amended


class Amender:
    """Sends the requests for one model on one server, and remembers which amendments they need.

    `warn` is called once for each amendment by which the caller loses something, with words that follow the server's
    name in a sentence.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        #: The lasting amendments for each kind of request.
        self._memory: dict[str, dict[Amendment, _AppliedAmendment]] = {}

    async def stream(
        self,
        body: Fields,
        send: Callable[[Fields], AsyncGenerator[Delta, None]],
        fixed: Collection[str],
        required: Collection[str] = (),
    ) -> AsyncGenerator[Delta, None]:
        """Yield the deltas of `send(body)`, which raises `Rejection` for a server's error.

        The fields in `fixed` are those that the caller spelled out, and they are never changed. Those that the
        protocol has `required` are never left out.
        """
        kind = _kind_of_request(body)
        for remembered in list(self._memory.get(kind, {}).values()):
            if time.monotonic() < remembered.expires:
                body = remembered.amend(body, fixed) or body
        made: list[_AppliedAmendment] = []
        while True:
            answered = False
            try:
                async with aclosing(send(body)) as deltas:
                    async for delta in deltas:
                        if not answered and delta.has_output:
                            answered = True
                            self._remember(made, kind)
                        yield delta
                return
            except Rejection as raised:
                # A remembered rejection must not keep the request's frames alive.
                rejection = raised.with_traceback(None)
            found = None if answered else _find_amendment(rejection, body, fixed, required, made)
            if found is None:
                raise rejection.error
            applied, body = found
            made.append(applied)

    def _remember(self, made: Sequence[_AppliedAmendment], kind: str) -> None:
        for applied in made:
            amendment, memory = applied.amendment, self._memory.setdefault(kind, {})
            if amendment.warning and amendment not in memory:
                self._warn(amendment.warning)
            if amendment.lasting:
                memory[amendment] = applied


def _kind_of_request(body: Fields) -> str:
    """Servers refuse some fields only beside tools, or only while the model reasons."""
    return repr((bool(body.get("tools")), [body.get(name) for name in REASONING_FIELDS]))


def _find_amendment(
    rejection: Rejection,
    body: Fields,
    fixed: Collection[str],
    required: Collection[str],
    made: Sequence[_AppliedAmendment],
) -> tuple[_AppliedAmendment, Fields] | None:
    """The first unused amendment that answers the rejection, with the body that it gives."""
    used = {applied.amendment for applied in made}
    for amendment in AMENDMENTS:
        if amendment in used or rejection.status not in amendment.statuses:
            continue
        applied = _AppliedAmendment(amendment, rejection, time.monotonic() + _REMEMBERED_SECONDS)
        amended = applied.amend(body, fixed)
        if amended and all(name in amended for name in required if name in body):
            return applied, amended
    return None
