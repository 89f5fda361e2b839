"""Which requests share a throttle: those to one backend with one key, from any client, thread or event loop."""

from __future__ import annotations

import asyncio
import hashlib
import os
import sys
import time
import weakref
from collections.abc import Callable

from anyio.lowlevel import RunVar

from jsonrail._calls.deadlines._watchdog import EventLoop, running_loop
from jsonrail._calls.throttling._throttle import Throttle
from jsonrail.backends._base import Backend

_REMEMBERED_KEYS = 1024

#: The throttles, by the id of their backend, which need not be hashable.
_of_process: dict[int, Throttles] = {}
#: Those of an event loop that has a clock of its own, whose times mean nothing outside it.
_of_loop: RunVar[dict[int, Throttles]] = RunVar("throttles")


class Throttles:
    """The throttles of one backend. A server limits each key by itself, while `rpm` and `tpm` hold for all of them."""

    def __init__(self, backend: Backend, now: Callable[[], float]) -> None:
        #: The throttle of a backend whose key never changes.
        self.usual = Throttle(backend, now)
        #: The others, by a digest of their key. The one that was used longest ago comes first.
        self._of_keys: dict[bytes, Throttle] = {}

    def for_key(self, key: str) -> Throttle:
        digest = hashlib.sha256(key.encode(errors="replace")).digest()
        with self.usual.lock:
            throttle = self._of_keys.pop(digest) if digest in self._of_keys else self.usual.sibling()
            self._of_keys[digest] = throttle
            if len(self._of_keys) > _REMEMBERED_KEYS:
                del self._of_keys[next(iter(self._of_keys))]
            return throttle

    def renew_patience(self) -> None:
        with self.usual.lock:
            for throttle in (self.usual, *self._of_keys.values()):
                throttle.renew_patience()


def throttles_of(backend: Backend) -> Throttles:
    loop = running_loop()
    if _has_own_clock(loop):
        known, now = _of_loop.get({}), loop.time
        _of_loop.set(known)
    else:
        known, now = _of_process, time.monotonic
    if id(backend) not in known:
        # They live as long as the backend, so they must not keep that alive.
        known.setdefault(id(backend), Throttles(weakref.proxy(backend), now))
        weakref.finalize(backend, known.pop, id(backend), None)
    return known[id(backend)]


def _has_own_clock(loop: EventLoop) -> bool:
    """Each run of trio has one. So has an asyncio loop that overrides `time`, as tests do to skip their waits."""
    if isinstance(loop, asyncio.BaseEventLoop):
        return type(loop).time is not asyncio.BaseEventLoop.time
    return not isinstance(loop, asyncio.AbstractEventLoop)


if sys.platform != "win32":
    # A fork has none of its parent's requests in flight.
    os.register_at_fork(after_in_child=_of_process.clear)
