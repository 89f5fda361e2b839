"""Decides which request runs in which slot, what it reuses there, and how many tokens it feeds in a step.

A slot is one sequence's room in the runner's key-value cache. A finished request leaves its tokens in the slot as a
prefix cache. A new request starts from the longest prefix of its prompt that any slot holds, and it waits if a running
request is about to compute a longer one. So of five requests with the same prompt, the first computes it and the other
four copy it.

Every step feeds the requests that are decoding. What is left of its budget of tokens goes to prompts, in the order of
their arrival, so the first of sixteen long prompts is answered as soon as it would be alone.

On a GPU the slots share one pool of memory. When it runs short, the prefix caches of idle slots are evicted first. Then
the newest request is preempted: it gives up its slot, and computes its tokens again once there is room. This module
deals in integers only.
"""

from __future__ import annotations

import itertools
import operator
from dataclasses import dataclass, field

from jsonrail.backends._local.decoding._generation import Generation
from jsonrail.backends._local.runners._images import EncodedImages
from jsonrail.backends._local.runners._runner import MAX_DRAFT, Runner
from jsonrail.backends._local.scheduling._outbox import Outbox

# A request waits for another one's prefill only if that saves it this many tokens.
_WORTH_WAITING = 16
# This many tokens of a prompt are fed in a step, however many requests are decoding. So few never wait for their turn.
_MIN_CHUNK = 16
# A request joins others only if the cache has room for this much of its reply, so that it is not preempted at once.
_HEADROOM = 128


@dataclass(eq=False)
class Slot:
    index: int
    #: The tokens whose keys and values the slot holds.
    tokens: list[int] = field(default_factory=list)


@dataclass(eq=False)
class EngineJob:
    """A request inside the engine, and the way back to its caller."""

    generation: Generation
    outbox: Outbox
    images: EncodedImages | None = None
    #: An earlier job has a lower number.
    arrival: int = field(default_factory=itertools.count().__next__)
    #: No token has been picked for it since it got its slot.
    is_in_prefill: bool = True
    #: The time before which its caller is sent no more text, unless the reply is over.
    next_delta_at: float = 0.0


class Scheduler:
    """Shares a runner's slots, its memory and the tokens of each step among jobs."""

    def __init__(self, runner: Runner) -> None:
        self.waiting: list[EngineJob] = []
        self.running: dict[EngineJob, Slot] = {}
        #: The least recently used slot comes first.
        self.idle = [Slot(index) for index in range(runner.slots)]
        self._runner = runner
        self._reuses_prefixes = runner.step_cost is not None

    def jobs(self) -> list[EngineJob]:
        return [*self.waiting, *self.running]

    def has_room_for(self, job: EngineJob) -> bool:
        """Whether a waiting job could run beside the running ones, if every prefix cache were evicted."""
        if not self.idle:
            return False
        if not self.running:
            return True
        lengths = {slot.index: 0 for slot in self.idle} | self._needed_lengths()
        lengths[self.idle[0].index] = _needed_length(job) + _HEADROOM
        return self._runner.has_room(lengths)

    def admit(self, job: EngineJob) -> None:
        """Move a job that has room into a slot that holds as much of its prompt as any does, unless it should wait."""
        if not self._reuses_prefixes:
            self._start(job, self.idle[0], cached=0)
            return

        # The last token is always fed, because its logits are needed.
        prompt = job.generation.tokens[:-1]
        source, cached, longest = self.idle[0], 0, 0
        for slot in [*self.idle, *self.running.values()]:
            if _may_share(slot.tokens, prompt, cached + 1):
                shared = common_prefix_length(slot.tokens, prompt)
                longest = max(longest, shared)
                if (length := self._runner.resume_point(slot.index, shared)) > cached:
                    source, cached = slot, length
        for other, slot in self.running.items():
            if _may_share(other.generation.tokens, prompt, cached + _WORTH_WAITING):
                coming = common_prefix_length(other.generation.tokens, prompt)
                if coming >= cached + _WORTH_WAITING and coming > common_prefix_length(slot.tokens, prompt):
                    return

        # An idle slot is taken over, unless most of what it holds would be lost to later requests.
        takes_over = source in self.idle and 2 * cached >= len(source.tokens)
        target = source if takes_over else self.idle[0]
        needed = self._needed_lengths() | {target.index: _needed_length(job)}
        has_room = self._evict_until_room(needed, spared=(source, target))
        if not has_room and source in self.idle:
            # There is no room for a second copy of the prefix.
            target = source
        if cached and target is not source:
            self._runner.copy(source.index, target.index, cached)
        self._runner.bookmark(target.index, longest if longest >= cached + _WORTH_WAITING else cached)
        self._start(job, target, cached)

    def make_room_for_step(self) -> None:
        """Evict prefix caches, and then preempt the newest jobs, until the running jobs can grow by a step."""
        while not self._evict_until_room(self._needed_lengths()) and len(self.running) > 1:
            newest = max(self.running, key=lambda job: job.arrival)
            self.idle.append(self.running.pop(newest))
            newest.is_in_prefill = True
            self.waiting.insert(0, newest)

    def evict_prefix_caches(self) -> bool:
        """Empty the idle slots. Returns whether any of them held something."""
        held_something = any(slot.tokens for slot in self.idle)
        for slot in self.idle:
            self._empty(slot)
        return held_something

    def remove(self, job: EngineJob) -> None:
        if job in self.running:
            self.idle.append(self.running.pop(job))
        elif job in self.waiting:
            self.waiting.remove(job)

    def tokens_to_feed(self) -> dict[EngineJob, int]:
        """How many uncached tokens each job feeds next. A job whose prefill has to wait is left out."""
        chunk = self._runner.chunk
        uncached = {job: len(job.generation.tokens) - len(slot.tokens) for job, slot in self.running.items()}
        counts = {
            job: min(count, chunk) for job, count in uncached.items() if count <= _MIN_CHUNK or not job.is_in_prefill
        }
        budget = max(chunk - sum(counts.values()), _MIN_CHUNK)
        prefilling = [job for job in uncached if job not in counts]
        for job in sorted(prefilling, key=lambda job: job.arrival):
            if budget == 0:
                break
            counts[job] = min(uncached[job], budget)
            budget -= counts[job]
        return counts

    def _start(self, job: EngineJob, slot: Slot, cached: int) -> None:
        slot.tokens = job.generation.tokens[:cached]
        job.generation.cached_tokens = min(cached, job.generation.prompt_length)
        self.waiting.remove(job)
        self.idle.remove(slot)
        self.running[job] = slot

    def _needed_lengths(self) -> dict[int, int]:
        return {slot.index: _needed_length(job) for job, slot in self.running.items()}

    def _evict_until_room(self, lengths: dict[int, int], spared: tuple[Slot, ...] = ()) -> bool:
        """Empty idle slots, the least recently used first, until `lengths` fit. Returns whether they do."""
        for slot in self.idle:
            if self._runner.has_room(lengths):
                return True
            if slot not in spared:
                self._empty(slot)
        return self._runner.has_room(lengths)

    def _empty(self, slot: Slot) -> None:
        slot.tokens = []
        self._runner.clear(slot.index)


def _needed_length(job: EngineJob) -> int:
    """The most tokens that the job's slot can hold after the next step."""
    return len(job.generation.tokens) + MAX_DRAFT


def common_prefix_length(first: list[int], second: list[int]) -> int:
    # These iterators compare in C, which is much faster than a Python loop over a long prompt.
    differences = itertools.compress(itertools.count(), map(operator.ne, first, second))
    return next(differences, min(len(first), len(second)))


def _may_share(first: list[int], second: list[int], length: int) -> bool:
    """Rules out most pairs that lack a common prefix of this length, by one token."""
    return len(first) >= length <= len(second) and first[length - 1] == second[length - 1]
