"""Decides which request runs in which slot, what it reuses there, and how many tokens it feeds in a step.

A slot is one sequence's room in the runner's key-value cache. A finished request leaves its tokens in the slot as a
prefix cache. A new request starts from the longest prefix of its prompt that any slot holds, and it waits if a running
request is about to compute a longer one. So of five requests with the same prompt, the first computes it and the other
four copy it. This module deals in integers only.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field

from jsonrail.backends.local.decoding._generation import Generation
from jsonrail.backends.local.scheduling._outbox import Outbox

# A request waits for another one's prefill only if that saves it this many tokens.
_WORTH_WAITING = 16
# Every request may feed this many tokens in a step, however many others share the step.
_MIN_CHUNK = 16

#: Copies a prefix between slots. Its arguments are the source's index, the target's index and the prefix's length.
CopyPrefix = Callable[[int, int, int], None]


@dataclass(eq=False)
class Slot:
    index: int
    #: The tokens whose keys and values the slot holds.
    tokens: list[int] = field(default_factory=list)


@dataclass(eq=False)
class Job:
    """A request inside the engine, and the way back to its caller."""

    generation: Generation
    outbox: Outbox


class Scheduler:
    """Shares `slots` slots, and about `chunk` tokens a step, among jobs. Without `copy`, no prefix is reused."""

    def __init__(self, slots: int, chunk: int, copy: CopyPrefix | None) -> None:
        self.waiting: list[Job] = []
        self.running: dict[Job, Slot] = {}
        #: The least recently used slot comes first.
        self.idle = [Slot(index) for index in range(slots)]
        self._chunk = chunk
        self._copy = copy

    def jobs(self) -> list[Job]:
        return [*self.waiting, *self.running]

    def admit(self, job: Job) -> None:
        """Move a waiting job into a slot that holds as much of its prompt as any does, unless it should wait."""
        if not self.idle:
            return
        # The last token is always fed, because its logits are needed.
        prompt = job.generation.tokens[:-1]
        if self._copy is None:
            self._start(job, self.idle[0], cached=0)
            return

        lengths = {slot: common_prefix_length(slot.tokens, prompt) for slot in [*self.idle, *self.running.values()]}
        source = max(lengths, key=lambda slot: lengths[slot])
        cached = lengths[source]
        for other in self.running:
            if common_prefix_length(other.generation.tokens, prompt) >= cached + _WORTH_WAITING:
                return

        # An idle slot is taken over, unless most of what it holds would be lost to later requests.
        takes_over = source in self.idle and 2 * cached >= len(source.tokens)
        target = source if takes_over else self.idle[0]
        if cached and target is not source:
            self._copy(source.index, target.index, cached)
        self._start(job, target, cached)

    def remove(self, job: Job) -> None:
        if job in self.running:
            self.idle.append(self.running.pop(job))
        elif job in self.waiting:
            self.waiting.remove(job)

    def tokens_to_feed(self) -> dict[Job, int]:
        """How many uncached tokens each running job feeds next. Short ones go whole, and long ones split the rest."""
        uncached = {job: len(job.generation.tokens) - len(slot.tokens) for job, slot in self.running.items()}
        counts: dict[Job, int] = {}
        budget = self._chunk
        for job in sorted(uncached, key=lambda job: uncached[job]):
            even_share = budget // (len(uncached) - len(counts))
            counts[job] = min(uncached[job], max(even_share, _MIN_CHUNK))
            budget -= counts[job]
        return counts

    def _start(self, job: Job, slot: Slot, cached: int) -> None:
        slot.tokens = job.generation.tokens[:cached]
        job.generation.cached_tokens = min(cached, job.generation.prompt_length)
        self.waiting.remove(job)
        self.idle.remove(slot)
        self.running[job] = slot


def common_prefix_length(first: list[int], second: list[int]) -> int:
    # A binary search compares whole slices in C, which is much faster than a Python loop over a long prompt.
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])
