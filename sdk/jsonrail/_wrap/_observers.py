"""Reports a guarded call to the client's own `on_retry` and `on_call_finished`, which recent versions have."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import openai

from jsonrail._threads._caller import on_caller
from jsonrail._types._errors import ConnectionFailed, DeadlineExceeded, ServerError
from jsonrail._wrap._http import http
from jsonrail_schema import JsonrailError

T = TypeVar("T")


def unobserved(client: T) -> T:
    """The client to send each attempt with. The package would report every one of them as a whole call."""
    if getattr(client, "_on_call_finished", None) is None:
        return client
    sender = copy.copy(client)
    vars(sender)["_on_call_finished"] = None
    return sender


class Observers:
    """Fills in `observation`, the package's record of one call. It is `None` if nobody is watching."""

    def __init__(self, client: Any, observation: Any) -> None:
        self._client = client
        self._observation = observation

    def sending(self) -> None:
        if self._observation:
            self._observation.attempts += 1
            self._observation.status_code = self._observation.request_id = None

    def answered(self, response: http.Response) -> None:
        if self._observation:
            self._observation.status_code = response.status_code
            self._observation.request_id = response.headers.get("x-request-id")

    def gave_up(self, error: JsonrailError) -> None:
        if self._observation and isinstance(error, ServerError | DeadlineExceeded):
            is_final = isinstance(error, ServerError) and not error.retryable
            self._observation.stop_reason = "non_retryable" if is_final else "retries_exhausted"

    async def retrying(self, error: JsonrailError, delay: float, attempt: int, max_retries: int) -> None:
        """Report the wait that follows a failure of the server or of the connection."""
        if not self._observation:
            return
        self._observation.total_wait += delay
        if self._client._on_retry is None:
            return
        from openai import _retry

        event = self._observation.retry_event(
            attempt=attempt,
            max_retries=max_retries,
            reason=_reason(error),
            server_delay=getattr(error, "retry_after", None),
            planned_delay=delay,
            source=_delay_source(error),
        )
        if isinstance(self._client, openai.AsyncOpenAI):
            await _retry.notify_async(self._client._on_retry, event)
        else:
            await on_caller(_retry.notify, self._client._on_retry, event)


def _reason(error: JsonrailError) -> str:
    if isinstance(error, DeadlineExceeded) or isinstance(error.__cause__, openai.APITimeoutError):
        return "timeout"
    if isinstance(error, ConnectionFailed) or not isinstance(error, ServerError):
        return "connection"
    return "http"


def _delay_source(error: JsonrailError) -> str:
    if isinstance(error.__cause__, openai.APIStatusError):
        for header in ("retry-after-ms", "retry-after"):
            if header in error.__cause__.response.headers:
                return header
    return "backoff"
