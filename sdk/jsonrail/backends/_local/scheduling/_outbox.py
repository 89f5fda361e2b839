"""Carries deltas from the decode thread to one caller's event loop."""

from __future__ import annotations

import threading
from collections.abc import Callable

import anyio

from jsonrail._threads._waiting import setter_for_threads
from jsonrail.backends._base import Delta
from jsonrail_schema import JsonrailError


class Outbox:
    """Joins the deltas that have not been read, so a slow reader never holds the engine up.

    Nothing is joined to a delta with repairs, since its end shows which value they concern.
    """

    def __init__(self) -> None:
        #: Set by the reader when it leaves. The engine then drops the request before its next step.
        self.abandoned = False
        self._pending: list[Delta] = []
        self._error: JsonrailError | None = None
        self._wake_reader: Callable[[], None] | None = None
        self._lock = threading.Lock()

    def put(self, delta: Delta) -> None:
        with self._lock:
            if self._pending and not self._pending[-1].repairs:
                earlier = self._pending.pop()
                delta.text = earlier.text + delta.text
                delta.reasoning = earlier.reasoning + delta.reasoning
                if earlier.logprobs:
                    delta.logprobs = [*earlier.logprobs, *delta.logprobs]
            self._pending.append(delta)
            self._wake()

    def note_queued(self) -> None:
        """Tell the reader that the request is waiting for its turn, unless there is something better to read."""
        with self._lock:
            if not self._pending:
                self._pending.append(Delta(queued=True))
                self._wake()

    def fail(self, error: JsonrailError) -> None:
        with self._lock:
            self._error = error
            self._wake()

    async def get(self) -> Delta:
        """Wait for the next delta. An error is raised once the text before it has been read."""
        while True:
            with self._lock:
                if self._pending:
                    return self._pending.pop(0)
                if self._error:
                    raise self._error
                ready = anyio.Event()
                self._wake_reader = setter_for_threads(ready)
            await ready.wait()

    def _wake(self) -> None:
        if self._wake_reader:
            self._wake_reader()
            self._wake_reader = None
