"""Learns from a server's 429s how many requests a second it accepts.

Time is divided into periods. A period ends when sending resumes after a 429. Whatever the server's scheme is (a token
bucket, a fixed window or a sliding one), it is in much the same state at both ends of a period. So the requests that it
accepted during the period, divided by its length, are its rate. Suppose that it takes 60 requests in 4 s, and refuses
the rest until 60 s have passed. The next period then starts at one request a second.

That figure is too low if we sent too slowly, and a limit may be raised. So the pace grows during a period, slowly at
first and then ever faster, as in TCP's CUBIC. When it meets the limit, the next period starts a little below that pace.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from dataclasses import dataclass

#: The pace grows by this share during the expected length of a period.
_GROWTH = 0.05
#: A period is expected to hold this many requests, and to last this many times its pause, up to a limit in seconds.
#: Those bound the shares of the requests and of the time that finding the limit wastes.
_REQUESTS_A_PERIOD = 12
_PAUSES_A_PERIOD = 25
_LONGEST_PERIOD = 120.0
#: The share of a refused pace that is kept. It is less after an overshoot, when the pace had grown by this factor.
_KEPT = 0.95
_KEPT_AFTER_OVERSHOOT = 0.8
_OVERSHOOT = 1.25
#: After a period of fewer requests than this, the pace is at most so many times the recent rate.
_FEW_REQUESTS = 4
_ABOVE_RECENT = 1.15
#: The first pause sets no pace if it lasts for more seconds than this.
_LONG_PAUSE = 3.0
#: Servers count over a minute at most, so older requests say little about their state.
_LONGEST_WINDOW = 60.0
#: The recent rate is taken over this many seconds, which hold a whole window and the pause that runs past its end.
_RECENT = 75.0


@dataclass
class _Period:
    started: float
    #: The pace at the start, in requests a second. The first period has none.
    first_pace: float | None = None
    expected_length: float = 0.0
    #: The requests that were sent and, so far, not refused.
    accepted: int = 0
    refused_at: float | None = None
    #: A request was refused after the pause too, which a stray 429 does not explain.
    outlasted_pause: bool = False
    #: The period has no pace, although it follows a refusal.
    is_second_try: bool = False

    def growth(self, now: float) -> float:
        """Return the factor by which the pace has grown since the start."""
        return 1 + _GROWTH * ((now - self.started) / self.expected_length) ** 3

    def begun_again(self, now: float) -> _Period:
        return _Period(now, self.first_pace, self.expected_length)


class LearnedRate:
    """The pace for one endpoint. Until the first 429 there is none."""

    def __init__(self) -> None:
        self._period: _Period | None = None
        self._last_period: _Period | None = None
        self._last_sent = 0.0
        self._was_down = False
        #: When each of the recently accepted requests was sent, and since when requests have been paced.
        self._recent: deque[float] = deque()
        self._paced_since = 0.0

    @property
    def interval(self) -> float:
        """The seconds to leave between two requests."""
        period = self._period
        if period is None or period.first_pace is None:
            return 0.0
        return 1 / (period.first_pace * period.growth(self._last_sent))

    def sent(self, now: float) -> None:
        while self._recent and self._recent[0] < now - _RECENT:
            self._recent.popleft()
        period = self._period
        was_idle = now - self._last_sent > _LONGEST_WINDOW + self.interval
        if period is None or (was_idle and period.refused_at is None):
            period = _Period(now)
        elif self._was_down:
            # The time of an outage says nothing about the limit.
            self._last_period = None
            self._paced_since = now
            period = period.begun_again(now)
        elif period.refused_at is not None:
            self._last_period = period
            if period.first_pace is None:
                self._paced_since = now
            period = _next_period(period, period.refused_at, now, self._recent_rate(now))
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
            self._period.outlasted_pause = True

    def down(self) -> None:
        self._was_down = True

    def _recent_rate(self, now: float) -> float:
        """Return the requests a second that have been accepted lately, which is steadier than one period's figure."""
        rate = len(self._recent) / _RECENT
        if 0 < now - self._paced_since < _RECENT:
            # The burst before the first 429 may have used up what a whole minute allows, so a shorter span omits it.
            paced = len(self._recent) - bisect_left(self._recent, self._paced_since)
            rate = max(rate, paced / (now - self._paced_since))
        return rate


def _next_period(ended: _Period, refused_at: float, now: float, recent_rate: float) -> _Period:
    length = now - ended.started
    if ended.accepted <= 0 or length <= 0:
        return ended.begun_again(now)
    rate = ended.accepted / length
    pause = now - refused_at
    if ended.first_pace is None:
        is_repeated = ended.outlasted_pause or (ended.is_second_try and refused_at - ended.started < _LONGEST_WINDOW)
        if pause > _LONG_PAUSE and not is_repeated:
            # One long pause would give a very low pace. It may be a stray, so the limit has to be met again.
            return _Period(now, is_second_try=True)
        # The first figure is far too low if the work began slowly, so the pace is raised quickly.
        return _Period(now, rate, expected_length=2 * max(pause, 1 / rate))

    refused_pace = ended.first_pace * ended.growth(refused_at)
    if ended.accepted < _FEW_REQUESTS:
        # Either the pace is far too high, or a few long requests happened to come together.
        pace = min(refused_pace * _KEPT, recent_rate * _ABOVE_RECENT)
    elif ended.growth(refused_at) > _OVERSHOOT:
        pace = refused_pace * _KEPT_AFTER_OVERSHOOT
    else:
        pace = refused_pace * _KEPT
    pace = max(pace, rate, recent_rate)
    by_pause = min(_PAUSES_A_PERIOD * pause, _LONGEST_PERIOD)
    return _Period(now, pace, expected_length=max(by_pause, _REQUESTS_A_PERIOD / pace))
