"""The loop that corrects a rejected request and sends it again, within one attempt.

For example, a server answers 400 "logprobs are not supported". The request goes out again without them, and the
attempt loop sees only the reply to that second request. Once that reply has begun, the correction is known to be the
right one, and for the next hour it is made before a request is sent. Each amendment is used once for a request, so
the loop ends.
"""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from jsonrail.backends._base import Delta
from jsonrail.backends.protocols._amendments import AMENDMENTS, REASONING_FIELDS, Amendment
from jsonrail.backends.protocols._failures import Rejection
from jsonrail.backends.protocols._fields import Fields

# The server may be upgraded, or a gateway may route the model elsewhere.
_REMEMBERED_SECONDS = 3600.0


@dataclass(frozen=True)
class _TriedAmendment:
    """An amendment, and the rejection that called for it."""

    amendment: Amendment
    rejection: Rejection
    expires: float

    def applied_to(self, body: Fields, fixed: Collection[str]) -> Fields | None:
        """The corrected body, or `None` if this would change nothing, or would change a fixed field."""
        amended = self.amendment.amend(self.rejection, body)
        if amended is None or amended == body or any(amended.get(name) != body.get(name) for name in fixed):
            return None
        return amended


class Amender:
    """Sends the requests for one model on one server, and remembers which corrections they need.

    `warn` is called once for each correction by which the caller loses something, with words that follow the server's
    name in a sentence.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        #: The lasting corrections for each kind of request.
        self._memory: dict[str, dict[Amendment, _TriedAmendment]] = {}

    async def stream(
        self, body: Fields, send: Callable[[Fields], AsyncGenerator[Delta, None]], fixed: Collection[str]
    ) -> AsyncGenerator[Delta, None]:
        """Yield the deltas of `send(body)`, which raises `Rejection` for a server's error.

        The fields in `fixed` are those that the caller spelled out, and they are never changed.
        """
        kind = _kind_of_request(body)
        for correction in list(self._memory.get(kind, {}).values()):
            if time.monotonic() < correction.expires:
                body = correction.applied_to(body, fixed) or body
        made: list[_TriedAmendment] = []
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
            found = None if answered else _find_correction(rejection, body, fixed, made)
            if found is None:
                raise rejection.error
            correction, body = found
            made.append(correction)

    def _remember(self, corrections: Sequence[_TriedAmendment], kind: str) -> None:
        for correction in corrections:
            amendment, memory = correction.amendment, self._memory.setdefault(kind, {})
            if amendment.warning and amendment not in memory:
                self._warn(amendment.warning)
            if amendment.lasting:
                memory[amendment] = correction


def _kind_of_request(body: Fields) -> str:
    """Servers refuse some fields only beside tools, or only while the model reasons."""
    return repr((bool(body.get("tools")), [body.get(name) for name in REASONING_FIELDS]))


def _find_correction(
    rejection: Rejection, body: Fields, fixed: Collection[str], made: Sequence[_TriedAmendment]
) -> tuple[_TriedAmendment, Fields] | None:
    """The first unused amendment that answers the rejection, with the body that it gives."""
    used = {correction.amendment for correction in made}
    for amendment in AMENDMENTS:
        if amendment in used or rejection.status not in amendment.statuses:
            continue
        correction = _TriedAmendment(amendment, rejection, time.monotonic() + _REMEMBERED_SECONDS)
        if amended := correction.applied_to(body, fixed):
            return correction, amended
    return None
