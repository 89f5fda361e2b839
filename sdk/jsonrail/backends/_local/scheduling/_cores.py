"""Keeps the threads of a pass on the CPU to as many as there are cores for them.

Torch's threads meet hundreds of times in a pass, and the first to arrive spins. If two of them share a core, each
meeting takes a time slice of the operating system. So one other busy program can make a pass ten times as slow as it
would be on a single thread.
"""

from __future__ import annotations

import os
import time
from functools import partial
from typing import NamedTuple

import psutil
import torch

from jsonrail.backends._local._threads import in_thread

# The operating system counts in hundredths of a second, so it takes this many seconds of work to judge the cores.
_PERIOD = 0.25
# A core counts as free if other work takes no more than this share of it.
_SLACK = 0.3


class _Clocks(NamedTuple):
    wall: float
    thread: float
    process: float
    #: The sum over the cores on which this process may run.
    idle: float


class ThreadLimit:
    """Sets how many threads torch uses for the thread that made this object, up to the number that it used then."""

    def __init__(self) -> None:
        self._most = torch.get_num_threads()
        self._start: _Clocks | None = None
        #: The time at work since the last judgement, and the time on all cores that the work had or could have had.
        self._seconds = self._core_seconds = 0.0

    def before_step(self) -> None:
        if self._most > 1 and self._start is None:
            self._start = _read_clocks()

    def after_step(self, *, goes_on: bool) -> None:
        """What other programs do while the engine sleeps does not count, so it must say whether its work `goes_on`."""
        start = self._start
        if start is None or (goes_on and time.monotonic() < start.wall + _PERIOD):
            return
        end, threads = _read_clocks(), torch.get_num_threads()
        # The program's other threads compete for the cores too, so at most the share of torch's threads counts.
        used = min(end.process - start.process, threads * (end.thread - start.thread))
        self._start = None
        self._seconds += end.wall - start.wall
        self._core_seconds += used + end.idle - start.idle
        if self._seconds >= _PERIOD:
            wanted = min(max(int(self._core_seconds / self._seconds + _SLACK), 1), self._most)
            self._seconds = self._core_seconds = 0.0
            if wanted != threads:
                _set_own_threads(wanted)


def _read_clocks() -> _Clocks:
    busy = [core.user + core.system + getattr(core, "nice", 0.0) for core in psutil.cpu_times(percpu=True)]
    # A container may list only its own cores, and then their numbers are not those of the affinity.
    if hasattr(os, "sched_getaffinity") and max(allowed := os.sched_getaffinity(0)) < len(busy):
        busy = [busy[core] for core in allowed]
    # A sandbox may report no use at all. Its cores then seem idle, and nothing is limited.
    now = time.monotonic()
    return _Clocks(now, time.thread_time(), time.process_time(), idle=now * len(busy) - sum(busy))


def _set_own_threads(count: int) -> None:
    """Torch keeps this number for each thread, but also makes it the default for new ones, which is undone here."""
    default = in_thread(torch.get_num_threads, "threads").result()
    torch.set_num_threads(count)
    in_thread(partial(torch.set_num_threads, default), "threads").result()
