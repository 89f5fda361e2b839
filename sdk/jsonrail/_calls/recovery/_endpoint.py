"""What a client remembers about each of its backends between calls.

Each backend has a circuit breaker. After two failures in a row the circuit opens, and new calls start at the next
backend. When the cooldown is over, one call is let through as a trial. If the backend answers, the circuit closes.
Otherwise it stays open for twice as long: 15 s, then 30 s, and so on up to 240 s.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from jsonrail._calls.recovery._avoided import Avoided
from jsonrail._calls.throttling._sharing import Throttles, throttles_of
from jsonrail.backends._base import Backend

_FAILURES_TO_OPEN = 2
_FIRST_COOLDOWN = 15.0
_LONGEST_COOLDOWN = 240.0


class CircuitBreaker:
    """Keeps new calls away from a backend that is failing."""

    def __init__(self) -> None:
        self._failures = 0
        self._cooldown = _FIRST_COOLDOWN
        self._open_until = -math.inf

    def record_success(self) -> None:
        self._failures = 0
        self._cooldown = _FIRST_COOLDOWN

    def record_failure(self) -> None:
        self._failures += 1
        if self._failures >= _FAILURES_TO_OPEN:
            self._open_until = time.monotonic() + self._cooldown

    def admit(self) -> bool:
        """Say whether a new call should try the backend. Admitting a trial call starts the next cooldown."""
        if self._failures < _FAILURES_TO_OPEN:
            return True
        if time.monotonic() < self._open_until:
            return False
        self._cooldown = min(self._cooldown * 2, _LONGEST_COOLDOWN)
        self._open_until = time.monotonic() + self._cooldown
        return True


class Endpoint:
    """A backend, with what has been learned about it."""

    def __init__(self, backend: Backend, avoided: Avoided | None = None) -> None:
        self.backend = backend
        self.avoided = avoided or Avoided()
        self.breaker = CircuitBreaker()

    @property
    def throttles(self) -> Throttles:
        """All clients that were given this backend share them."""
        return throttles_of(self.backend)


def in_order(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    """Start at the first endpoint whose breaker admits the call. Those that were passed over are the last resort."""
    for index, endpoint in enumerate(endpoints):
        if endpoint.breaker.admit():
            return [*endpoints[index:], *endpoints[:index]]
    return list(endpoints)
