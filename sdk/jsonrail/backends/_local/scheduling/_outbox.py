"""Carries deltas from the decode thread to one caller's event loop."""

from __future__ import annotations

import threading
from concurrent.futures import Future

from jsonrail.backends._base import Delta
from jsonrail.backends._local._threads import result_of
from jsonrail_schema import JsonrailError


class Outbox:
    """Holds one delta, into which later ones are joined, so a slow reader never holds the engine up."""

    def __init__(self) -> None:
        #: Set by the reader when it leaves. The engine then drops the request before its next step.
        self.abandoned = False
        self._pending: Delta | None = None
        self._error: JsonrailError | None = None
        self._ready: Future[None] = Future()
        self._lock = threading.Lock()

    def put(self, delta: Delta) -> None:
        with self._lock:
            if self._pending:
                delta.text = self._pending.text + delta.text
                delta.reasoning = self._pending.reasoning + delta.reasoning
                if self._pending.logprobs:
                    delta.logprobs = [*self._pending.logprobs, *delta.logprobs]
            self._pending = delta
            self._wake()

    def note_queued(self) -> None:
        """Tell the reader that the request is waiting for its turn, unless there is something better to read."""
        with self._lock:
            if self._pending is None:
                self._pending = Delta(queued=True)
                self._wake()

    def fail(self, error: JsonrailError) -> None:
        with self._lock:
            self._error = error
            self._wake()

    async def get(self) -> Delta:
        """Wait for the next delta. An error is raised once the text before it has been read."""
        await result_of(self._ready)
        with self._lock:
            delta, self._pending = self._pending, None
            if self._error is None:
                self._ready = Future()
            elif delta is None:
                raise self._error
        assert delta is not None
        return delta

    def _wake(self) -> None:
        if not self._ready.done():
            self._ready.set_result(None)
