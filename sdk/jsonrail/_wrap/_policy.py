"""Joins the options of `wrap` with the client's own `timeout` and `max_retries`, which keep their meaning."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import openai

from jsonrail._types._options import Settings, Timeouts
from jsonrail._wrap._http import http
from jsonrail._wrap._requests import ProgramRequest


@dataclass(frozen=True)
class CallPolicy:
    """How long a call may take, how often it is retried, and what happens when no reply is valid."""

    settings: Settings
    #: Whether `wrap` was given `max_attempts`, and `timeouts`.
    has_max_attempts: bool
    has_timeouts: bool
    #: `on_invalid` is "return".
    returns_invalid: bool
    #: How often a server's failure is retried, where that is counted apart from `max_attempts`.
    server_retries: int | None = None
    #: The seconds in which each reply must be whole.
    reply_timeout: float | None = None

    def for_call(self, client: Any, options: Any, request: ProgramRequest) -> CallPolicy:
        """The policy of one call. `options` is the package's record of its request."""
        retries = options.get_max_retries(client.max_retries)
        attempts, server_retries = self.settings.max_attempts, None
        if not request.checked:
            attempts = min(retries + 1, attempts) if self.has_max_attempts else retries + 1
        elif not self.has_max_attempts:
            server_retries = retries

        timeouts, read_timeout = self.settings.timeouts, _chosen_read_timeout(client, options)
        if read_timeout and not self.has_timeouts:
            timeouts = _at_least(timeouts, read_timeout, requests=retries + 1)
        return replace(
            self,
            settings=replace(self.settings, max_attempts=attempts, timeouts=timeouts),
            server_retries=server_retries,
            # Unwrapped, the server would be silent until its reply is whole, so the read timeout would bound all of it.
            reply_timeout=None if request.streamed else read_timeout,
        )


def timeout_phases(client: Any, options: Any) -> dict[str, float | None]:
    """The program's timeout for each phase. It has given a number, or a `Timeout` of httpx or httpx2."""
    timeout = client.timeout if isinstance(options.timeout, openai.NotGiven) else options.timeout
    phases: dict[str, float | None] = (timeout if hasattr(timeout, "as_dict") else http.Timeout(timeout)).as_dict()
    return phases


def _chosen_read_timeout(client: Any, options: Any) -> float | None:
    """The read timeout, if the program has chosen one."""
    phases = timeout_phases(client, options)
    return None if phases == openai.DEFAULT_TIMEOUT.as_dict() else phases["read"]


def _at_least(defaults: Timeouts, read_timeout: float, *, requests: int) -> Timeouts:
    """Our default deadlines must not end a call that the program has said it will wait for."""
    return replace(
        defaults,
        first_token=max(defaults.first_token or 0, read_timeout),
        reasoning=max(defaults.reasoning or 0, read_timeout),
        total=max(defaults.total or 0, read_timeout * requests),
    )
