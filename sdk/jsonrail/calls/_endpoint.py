"""What a client remembers about each of its backends, between calls."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from jsonrail.backends._base import Backend
from jsonrail.calls._modes import Mode

_FAILURES_BEFORE_REST = 2
_FIRST_REST, _LONGEST_REST = 15.0, 240.0
_REMEMBERED_FORMS = 1024


class Avoided:
    """The constraints that an endpoint should not be sent again."""

    def __init__(self) -> None:
        self._until: dict[bytes, float] = {}

    def add(self, mode: Mode, seconds: float = math.inf) -> None:
        if len(self._until) >= _REMEMBERED_FORMS:
            del self._until[next(iter(self._until))]
        self._until[mode.fingerprint] = time.monotonic() + seconds

    def __contains__(self, mode: Mode) -> bool:
        if not self._until or mode.constraint is None:
            return False
        return time.monotonic() < self._until.get(mode.fingerprint, -math.inf)


class Endpoint:
    """A backend and its health."""

    def __init__(self, backend: Backend, avoided: Avoided | None = None) -> None:
        self.backend = backend
        self.avoided = avoided or Avoided()
        self._failures = 0
        self._rest = _FIRST_REST
        self._rests_until = -math.inf

    def answered(self) -> None:
        self._failures, self._rest, self._rests_until = 0, _FIRST_REST, -math.inf

    def failed(self) -> None:
        self._failures += 1
        if self._failures >= _FAILURES_BEFORE_REST:
            self._rests_until = time.monotonic() + self._rest

    def take_turn(self) -> bool:
        """Whether a new call should try this endpoint. After a rest one call does, while the others stay away."""
        if self._failures < _FAILURES_BEFORE_REST:
            return True
        if time.monotonic() < self._rests_until:
            return False
        self._rest = min(self._rest * 2, _LONGEST_REST)
        self._rests_until = time.monotonic() + self._rest
        return True


def in_order(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    """The caller's order, except that resting endpoints ahead of the first fit one become the last resort."""
    first = next((index for index, endpoint in enumerate(endpoints) if endpoint.take_turn()), 0)
    return [*endpoints[first:], *endpoints[:first]]
