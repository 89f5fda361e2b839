"""The limits that somebody has stated: the caller by `rpm` and `tpm`, or the server in its rate-limit headers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jsonrail.backends._base import Backend, Quota

#: The margin by which a stated limit is undercut, since requests do not reach the server evenly.
_MARGIN = 1.02
#: What a request is taken to use until one has finished, and the weight of each new one in the moving average.
_FIRST_GUESS_OF_TOKENS = 1000
_NEWEST_WEIGHT = 0.2


class StatedLimits:
    """Spaces requests evenly, since servers enforce a limit "a minute" over shorter spans too."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._rpm_due = -math.inf
        self._tpm_due = -math.inf
        self._average_tokens: float | None = None

    @property
    def due(self) -> float:
        """The earliest time for the next request, by `rpm` and `tpm`."""
        return max(self._rpm_due, self._tpm_due)

    def reserve(self, prompt_tokens: int, now: float) -> float:
        """Count a request that is being sent, and return the tokens that are set aside for it."""
        tokens = max(self._expected_tokens(), prompt_tokens)
        if self._backend.rpm:
            self._rpm_due = now + _seconds_for(1, self._backend.rpm)
        if self._backend.tpm:
            self._tpm_due = now + _seconds_for(tokens, self._backend.tpm)
        return tokens

    def settle(self, reserved: float, used: int) -> None:
        """Replace the tokens that were set aside for a request by those that it has used."""
        if used:
            average = self._average_tokens or used
            self._average_tokens = average + _NEWEST_WEIGHT * (used - average)
        if self._backend.tpm:
            self._tpm_due += _seconds_for(used - reserved, self._backend.tpm)

    def interval_for(self, quotas: Sequence[Quota], in_flight: int) -> float:
        """Return the seconds to leave between requests. A limit that is nearly spent is used as fast as it refills."""
        interval = 0.0
        for quota in quotas:
            cost = 1 if quota.unit == "requests" else self._expected_tokens()
            if quota.remaining < cost * (in_flight + 1):
                seconds_a_unit = quota.resets_in / max(quota.limit - quota.remaining, cost)
                interval = max(interval, cost * seconds_a_unit)
        return interval

    def _expected_tokens(self) -> float:
        return self._average_tokens or _FIRST_GUESS_OF_TOKENS


def _seconds_for(amount: float, limit_a_minute: float) -> float:
    return amount * 60 / limit_a_minute * _MARGIN
