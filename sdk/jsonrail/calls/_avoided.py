"""The constraints that an endpoint should not be sent for a while.

Without its constraint a model makes more mistakes, so a verdict against one is made with care:

- It needs an error that names the constraint, or a weaker sign in two calls with no success in between.
- It holds only for the kind of request that caused it. A server may refuse a schema beside an image, and take it alone.
- It expires, and it is logged as a warning.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Hashable

from jsonrail.calls._modes import Mode

logger = logging.getLogger("jsonrail")

#: How long a verdict holds, in seconds, if the server has said that it refuses the constraint.
STATED = 3600.0
#: How long any other verdict holds. It may rest on no more than the server's load.
INFERRED = 600.0
_REMEMBERED = 1024

_Key = tuple[bytes, Hashable]


class Avoided:
    """One endpoint's verdicts and suspicions, each for a mode's constraint in one kind of request."""

    def __init__(self) -> None:
        self._avoided_until: dict[_Key, float] = {}
        self._suspected_until: dict[_Key, float] = {}

    def includes(self, mode: Mode, kind: Hashable) -> bool:
        return _holds(self._avoided_until, mode, kind)

    def add(self, mode: Mode, kind: Hashable, seconds: float, reason: str) -> None:
        """Avoid the constraint. `reason` is a sentence for the log, without its full stop."""
        if not self.includes(mode, kind):
            logger.warning("%s. For %d minutes, calls like this one skip the mode %r.", reason, seconds / 60, mode.name)
        _remember(self._avoided_until, mode, kind, seconds)

    def suspect(self, mode: Mode, kind: Hashable, reason: str) -> None:
        """Note a sign against the constraint, and avoid it if this is the second."""
        if _holds(self._suspected_until, mode, kind):
            self.add(mode, kind, INFERRED, f"{reason}, twice in a row")
        else:
            _remember(self._suspected_until, mode, kind, INFERRED)

    def clear_suspicion(self, mode: Mode, kind: Hashable) -> None:
        if self._suspected_until:
            self._suspected_until.pop((mode.fingerprint, kind), None)


def _holds(expiries: dict[_Key, float], mode: Mode, kind: Hashable) -> bool:
    # A fingerprint takes time to compute, and there is usually nothing to look up.
    if not expiries or not mode.asks_anything:
        return False
    return time.monotonic() < expiries.get((mode.fingerprint, kind), -math.inf)


def _remember(expiries: dict[_Key, float], mode: Mode, kind: Hashable, seconds: float) -> None:
    if len(expiries) >= _REMEMBERED:
        oldest = next(iter(expiries))
        del expiries[oldest]
    expiries[mode.fingerprint, kind] = time.monotonic() + seconds
