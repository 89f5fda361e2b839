"""Reads the rate limits that a provider reports in the headers of its responses."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Literal

from jsonrail.backends._base import Quota

# The header that says what remains of a limit. Its neighbours have "limit" and "reset" in place of "remaining".
_REMAINING = re.compile(
    r"x-ratelimit-remaining-(requests|req|tokens)(-(?P<window>60-second|minute|hour|day|month))?"
    r"|anthropic-ratelimit-(requests|(input-|output-)?tokens)-remaining"
)
_WINDOW_SECONDS = {"hour": 3600.0, "day": 86_400.0, "month": 30 * 86_400.0}
_UNIT_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h)"
#: A length of time such as "1m30s".
DURATION = f"(?:{_DURATION_PART})+"
# A number above this is a point in time, since no window lasts for years.
_LONGEST_DELAY = 1e9


def read_quotas(headers: Mapping[str, str]) -> list[Quota]:
    """The limits in these headers, whose names are in lower case."""
    quotas = []
    for name in headers:
        found = _REMAINING.fullmatch(name)
        if found is None:
            continue
        limit, remaining = _number(headers.get(name.replace("-remaining", "-limit"))), _number(headers[name])
        if not limit or remaining is None:
            continue
        resets_in = _seconds_until(headers.get(name.replace("-remaining", "-reset"), ""))
        if resets_in is None:
            resets_in = _WINDOW_SECONDS.get(found["window"], 60.0)
        unit: Literal["requests", "tokens"] = "tokens" if "-tokens" in name else "requests"
        quotas.append(Quota(unit, limit, remaining, resets_in))
    return quotas


def seconds_until_available(headers: Mapping[str, str]) -> float | None:
    """How long the limits that are used up take to reset, if the headers show any."""
    return max((quota.resets_in for quota in read_quotas(headers) if quota.remaining == 0), default=None)


def seconds_in(duration: str) -> float:
    """The length of a `DURATION`."""
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(_DURATION_PART, duration))


def _number(text: str | None) -> float | None:
    with suppress(ValueError):
        number = float(text or "")
        if 0 <= number < math.inf:  # Azure sends -1 for what it does not know.
            return number
    return None


def _seconds_until(reset: str) -> float | None:
    """Read a number of seconds, a duration such as "1m30s", or a point in time."""
    number = _number(reset)
    if number is not None:
        return number if number < _LONGEST_DELAY else max(number - time.time(), 0.0)
    if re.fullmatch(DURATION, reset):
        return seconds_in(reset)
    with suppress(ValueError, OverflowError):
        return max(datetime.strptime(reset, "%Y-%m-%dT%H:%M:%S%z").timestamp() - time.time(), 0.0)
    return None
