"""The constraints that an endpoint should not be sent for a while.

Without its constraint a model makes more mistakes, so a verdict against one is made with care:

- It needs an error that names the constraint, or a weaker sign in two calls with no success in between. Among
  thousands of calls two stray errors will meet, so that number grows at a server whose signs keep proving false.
- It holds only for the kind of request that caused it. A server may refuse a schema beside an image, and take it alone.
- It expires, and it is logged as a warning.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Hashable
from dataclasses import dataclass

from jsonrail._calls._modes import Mode

logger = logging.getLogger("jsonrail")

#: How long a verdict holds, in seconds, if the server has said that it refuses the constraint.
STATED = 3600.0
#: How long any other verdict holds. It may rest on no more than the server's load.
INFERRED = 600.0
_REMEMBERED = 1024
#: How many weak signs in a row make a verdict. Repeated false alarms raise the number.
_FEWEST_SIGNS = 2
_MOST_SIGNS = 8

_Key = tuple[bytes, Hashable]


@dataclass
class _Standing:
    """What an endpoint has shown about one constraint in one kind of request."""

    avoided_until: float = -math.inf
    #: The weak signs since the last success, and when they will be forgotten.
    signs: int = 0
    signs_expire: float = -math.inf
    #: How often a success has followed a sign.
    false_alarms: int = 0

    @property
    def signs_needed(self) -> int:
        return min(max(self.false_alarms + 1, _FEWEST_SIGNS), _MOST_SIGNS)


class Avoided:
    """One endpoint's verdicts and suspicions, each for a mode's constraint in one kind of request."""

    def __init__(self) -> None:
        self._standings: dict[_Key, _Standing] = {}

    def includes(self, mode: Mode, kind: Hashable) -> bool:
        standing = self._find(mode, kind)
        return standing is not None and time.monotonic() < standing.avoided_until

    def add(self, mode: Mode, kind: Hashable, seconds: float, reason: str) -> None:
        """Avoid the constraint. `reason` is a sentence for the log, without its full stop."""
        if not self.includes(mode, kind):
            logger.warning("%s. For %d minutes, calls like this one skip the mode %r.", reason, seconds / 60, mode.name)
        self._find_or_add(mode, kind).avoided_until = time.monotonic() + seconds

    def suspect(self, mode: Mode, kind: Hashable, reason: str) -> None:
        """Note a weak sign against the constraint, and avoid it if there have been enough of them."""
        standing, now = self._find_or_add(mode, kind), time.monotonic()
        if now >= standing.signs_expire:
            standing.signs = 0
        standing.signs += 1
        standing.signs_expire = now + INFERRED
        if standing.signs >= standing.signs_needed:
            self.add(mode, kind, INFERRED, f"{reason}, {standing.signs} times in a row")

    def clear_suspicion(self, mode: Mode, kind: Hashable) -> None:
        """Note that the constraint has worked."""
        standing = self._find(mode, kind)
        if standing and standing.signs:
            standing.signs = 0
            standing.false_alarms += 1

    def _find(self, mode: Mode, kind: Hashable) -> _Standing | None:
        # A fingerprint takes time to compute, and there is usually nothing to look up.
        if not self._standings or not mode.asks_anything:
            return None
        return self._standings.get((mode.fingerprint, kind))

    def _find_or_add(self, mode: Mode, kind: Hashable) -> _Standing:
        key = (mode.fingerprint, kind)
        if key not in self._standings and len(self._standings) >= _REMEMBERED:
            oldest = next(iter(self._standings))
            del self._standings[oldest]
        return self._standings.setdefault(key, _Standing())
