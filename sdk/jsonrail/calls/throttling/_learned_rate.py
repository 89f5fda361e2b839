"""Learns from a server's 429s how many requests a second it accepts.

Time is divided into periods. A period ends when sending resumes after a 429. Whatever the server's scheme is (a token
bucket, a fixed window or a sliding one), it is in much the same state at both ends of a period. So the requests that it
accepted during the period, divided by its length, are its rate. Suppose that it takes 60 requests in 4 s, and refuses
the rest until 60 s have passed. The next period then starts at one request a second.

That figure is too low if we sent too slowly, and a limit may be raised. So the pace grows during a period, slowly at
first and then ever faster, as in TCP's CUBIC. When it meets the limit, the next period starts a little below that pace.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

#: The pace grows by this share during the expected length of a period.
_GROWTH = 0.07
#: A period is expected to hold this many requests, and to last this many times its pause, up to a limit in seconds.
#: Those bound the shares of the requests and of the time that finding the limit wastes.
_REQUESTS_A_PERIOD = 12
_PAUSES_A_PERIOD = 25
_LONGEST_PERIOD = 120.0
#: The share of a refused pace that is kept, if that pace was reached gently, was reached fast, or failed at once.
_KEPT_IF_GENTLE, _KEPT_IF_FAST, _KEPT_IF_FAR_OFF = 0.93, 0.8, 0.3
_FEW_REQUESTS = 4
#: Servers count over a minute at most, so older requests say nothing about their state.
_LONGEST_WINDOW = 60.0
#: The pace never falls below the average of this many seconds. Under a limit on tokens, a short request can slip
#: through a window that is nearly full, and the tiny period that it makes is no measure of the rate.
_RECENT = 75.0


@dataclass
class _Period:
    started: float
    #: The pace at the start, in requests a second. The first period has none.
    rate: float | None = None
    expected_length: float = 0.0
    #: The requests that were sent and, so far, not refused.
    accepted: int = 0
    refused_at: float | None = None

    def pace(self, now: float) -> float | None:
        if self.rate is None:
            return None
        return self.rate * (1 + _GROWTH * ((now - self.started) / self.expected_length) ** 3)


class LearnedRate:
    """The pace for one endpoint. Until the first 429 there is none."""

    def __init__(self) -> None:
        self._period: _Period | None = None
        self._last_period: _Period | None = None
        self._last_sent = 0.0
        self._was_down = False
        #: When each of the recently accepted requests was sent.
        self._recent: deque[float] = deque()

    @property
    def interval(self) -> float:
        """The seconds to leave between two requests."""
        pace = self._period.pace(self._last_sent) if self._period else None
        return 1 / pace if pace else 0.0

    def sent(self, now: float) -> None:
        while self._recent and self._recent[0] < now - _RECENT:
            self._recent.popleft()
        period = self._period
        if period is None or (period.refused_at is None and now - self._last_sent > _LONGEST_WINDOW + self.interval):
            period = _Period(now)
        elif self._was_down:
            # The time of an outage says nothing about the limit.
            self._last_period = None
            period = _Period(now, period.rate, period.expected_length)
        elif period.refused_at is not None:
            self._last_period = period
            period = _next_period(period, period.refused_at, now, least_rate=len(self._recent) / _RECENT)
        period.accepted += 1
        self._recent.append(now)
        self._period, self._last_sent, self._was_down = period, now, False

    def refused(self, sent_at: float, now: float) -> None:
        period = self._period
        if period is None or sent_at < period.started:
            return
        period.accepted -= 1
        if self._recent:
            self._recent.pop()
        if period.refused_at is None:
            period.refused_at = now
        if period.accepted == 0 and self._last_period:
            # Sending resumed too soon, so the last period has not ended after all.
            self._period = self._last_period

    def down(self) -> None:
        self._was_down = True


def _next_period(ended: _Period, refused_at: float, now: float, *, least_rate: float) -> _Period:
    length = now - ended.started
    if ended.accepted <= 0 or length <= 0:
        return _Period(now, ended.rate, ended.expected_length)
    rate = ended.accepted / length
    refused_pace = ended.pace(refused_at)
    if refused_pace is None:
        # The first figure is rough, so the pace is raised quickly.
        return _Period(now, rate, 2 * length)

    if ended.accepted < _FEW_REQUESTS:
        kept = _KEPT_IF_FAR_OFF
    elif refused_pace > rate * 1.25:
        kept = _KEPT_IF_FAST
    else:
        kept = _KEPT_IF_GENTLE
    rate = max(rate, refused_pace * kept, least_rate)
    by_pause = min(_PAUSES_A_PERIOD * (now - refused_at), _LONGEST_PERIOD)
    return _Period(now, rate, max(by_pause, _REQUESTS_A_PERIOD / rate))
