"""The pause that a 429 or an outage puts on a whole endpoint.

A pause lasts as long as the server asks. After it, one request goes ahead as a probe, and the others wait a moment to
see whether that fails too. If the server does not say how long to wait, the first pause is short, since one refusal may
mean only that one request did not fit. While the probes keep failing, the pauses grow.

For example, 429s without `Retry-After` give pauses of about 0.1, 0.1, 0.2, 0.4, 0.8, 1.6, 3 and 3 s.
"""

from __future__ import annotations

import math

from jsonrail._types._errors import RateLimited, ServerError

#: The first pause, in seconds.
_SHORTEST_AFTER_429 = 0.1
_SHORTEST_IN_OUTAGE = 0.5
#: A pause doubles up to this many seconds. After that it is a share of the time that the failures have lasted.
_DOUBLES_UP_TO = 3.0
_SHARE_OF_FAILING = 1 / 16
#: The others wait for a probe's fate for at most this many seconds. A refusal comes sooner than a first token does.
_LONGEST_PROBE_WAIT = 2.0


class Pause:
    """Says until when an endpoint's requests are held back by its failures."""

    def __init__(self) -> None:
        #: The end of the pause that the server has asked for, and of the whole pause.
        self.asked_until = -math.inf
        self.until = -math.inf
        self._began_at = -math.inf
        #: When the first of the pauses began that have followed one another without a success.
        self._first_began_at: float | None = None
        #: When the latest pause's probe was sent, if it has been, and for how long the others wait for it.
        self._probe_sent_at: float | None = -math.inf
        self._probe_wait = 0.0

    @property
    def due(self) -> float:
        """The earliest time for the next request."""
        if self._probe_sent_at is None:
            return self.until
        return max(self.until, self._probe_sent_at + self._probe_wait)

    def began_before(self, sent_at: float) -> bool:
        """Say whether a request was sent after the pause began. An earlier one tells nothing about the present."""
        return sent_at > self._began_at

    def sent(self, now: float) -> None:
        if self._probe_sent_at is None:
            self._probe_sent_at = now

    def reset(self) -> None:
        """Stop waiting for the probe, and let the next pause be a short one again."""
        self._probe_wait = 0.0
        self._first_began_at = None

    def end(self) -> None:
        """Note that a request which was sent during or after the pause has been answered."""
        self.reset()
        self.asked_until = self.until = -math.inf

    def failed(self, error: ServerError, sent_at: float, now: float) -> None:
        if error.retry_after:
            self.asked_until = max(self.asked_until, now + error.retry_after)
            self.until = max(self.until, self.asked_until)
        if not self.began_before(sent_at):
            return

        # An answer can take long, but a probe that was not refused already shows that a limit had room.
        probe_passed = isinstance(error, RateLimited) and sent_at != self._probe_sent_at
        if self._first_began_at is None or probe_passed:
            self._first_began_at = now
        self._began_at = now
        self._probe_sent_at = None
        if isinstance(error, RateLimited):
            shortest = _SHORTEST_AFTER_429
            # The probe's refusal would take about as long as this one did.
            self._probe_wait = min(2 * (now - sent_at) + _SHORTEST_AFTER_429, _LONGEST_PROBE_WAIT)
        else:
            shortest = _SHORTEST_IN_OUTAGE
            self._probe_wait = _LONGEST_PROBE_WAIT
        if not error.retry_after:
            lasted = now - self._first_began_at
            length = max(shortest, min(lasted, _DOUBLES_UP_TO), lasted * _SHARE_OF_FAILING)
            self.until = max(self.until, now + length)
