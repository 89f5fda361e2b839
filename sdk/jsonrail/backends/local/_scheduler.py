"""Which request runs in which slot, what it finds there, and how much it feeds in a step. Integers only."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field

from jsonrail.backends.local._outbox import Outbox
from jsonrail.backends.local._reply import Reply

# A request waits a step for another's prefill only if that saves it this many tokens.
_WORTH_WAITING = 16


@dataclass(eq=False)
class Slot:
    index: int
    #: The tokens whose keys and values it holds. They outlive their request, for the next one with the same prefix.
    tokens: list[int] = field(default_factory=list)


@dataclass(eq=False)
class Job:
    reply: Reply
    outbox: Outbox


class Scheduler:
    """`copy` moves a prefix between slots. Without it, nothing is reused."""

    def __init__(self, slots: int, chunk: int, copy: Callable[[int, int, int], None] | None) -> None:
        self.waiting: list[Job] = []
        self.running: dict[Job, Slot] = {}
        #: Least recently used first.
        self.idle = [Slot(index) for index in range(slots)]
        self._chunk, self._copy = chunk, copy

    def admit(self, job: Job) -> None:
        """Move a waiting job into a slot that holds as much of its prompt as any does, unless it should wait."""
        if not self.idle:
            return
        prompt = job.reply.tokens[: job.reply.cacheable]
        slot, shared = self.idle[0], 0
        if self._copy:
            lengths = {other: shared_length(other.tokens, prompt) for other in [*self.idle, *self.running.values()]}
            source = max(lengths, key=lengths.__getitem__)
            shared = lengths[source]
            if any(shared_length(other.reply.tokens, prompt) >= shared + _WORTH_WAITING for other in self.running):
                return
            # An idle slot is taken over, unless most of what it holds would be lost for others.
            if source in self.idle and 2 * shared >= len(source.tokens):
                slot = source
            elif shared and source is not slot:
                self._copy(source.index, slot.index, shared)
        slot.tokens = prompt[:shared]
        job.reply.cached_tokens = min(shared, job.reply.prompt_length)
        self.waiting.remove(job)
        self.idle.remove(slot)
        self.running[job] = slot

    def remove(self, job: Job) -> None:
        if job in self.running:
            self.idle.append(self.running.pop(job))
        elif job in self.waiting:
            self.waiting.remove(job)

    def shares(self) -> dict[Job, int]:
        """How many uncached tokens each running job feeds next. Short ones go whole; long ones split the rest."""
        pending = {job: len(job.reply.tokens) - len(slot.tokens) for job, slot in self.running.items()}
        shares: dict[Job, int] = {}
        budget = self._chunk
        for job in sorted(pending, key=pending.__getitem__):
            shares[job] = min(pending[job], max(budget // (len(pending) - len(shares)), _WORTH_WAITING))
            budget -= shares[job]
        return shares


def shared_length(first: list[int], second: list[int]) -> int:
    """The length of the common prefix."""
    return bisect_left(range(1, min(len(first), len(second)) + 1), True, key=lambda n: first[:n] != second[:n])
