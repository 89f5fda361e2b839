"""The decode thread. Requests join and leave between steps, and a step is one forward pass for all of them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from itertools import accumulate, islice
from queue import SimpleQueue
from threading import RLock
from typing import Any, NamedTuple

import torch

from jsonrail._types._errors import ServerError
from jsonrail.backends._base import Request
from jsonrail.backends.local._compile import Compiler
from jsonrail.backends.local._drafts import Record
from jsonrail.backends.local._failures import translated
from jsonrail.backends.local._options import Options
from jsonrail.backends.local._outbox import Outbox
from jsonrail.backends.local._plan import Answer, Plan
from jsonrail.backends.local._prompt import Prompter
from jsonrail.backends.local._rail import Rail
from jsonrail.backends.local._reply import Reply
from jsonrail.backends.local._runner import MAX_ASKS, Feed, Runner
from jsonrail.backends.local._sampling import choose, logprobs_of
from jsonrail.backends.local._scheduler import Job, Scheduler, shared_length
from jsonrail.backends.local._threads import Room, in_thread
from jsonrail.backends.local._vocabulary import Vocabulary
from jsonrail_schema import JsonrailError


class _Work(NamedTuple):
    job: Job
    feed: Feed
    plan: Plan


class Engine:
    def __init__(self, runner: Runner, tokenizer: Any, vocabulary: Vocabulary, context: int, options: Options) -> None:
        self.runner = runner
        self.room = Room(runner.slots)
        self._context, self._reasoning_tokens = context, options.reasoning_tokens
        self._prompter = Prompter(tokenizer, vocabulary, context, reasons=options.reasoning_tokens > 0)
        self.compiler = Compiler(vocabulary, options.whitespace)
        self.record = Record()
        self._scheduler = Scheduler(runner.slots, runner.chunk, None if runner.step_cost is None else runner.copy)
        self._arrivals: SimpleQueue[Job | None] = SimpleQueue()
        self.closed = False
        self._lock = RLock()
        self.stopped = in_thread(self._run, "decode", stop=self.close)

    def prepare(self, request: Request) -> Reply:
        """Tokenize and compile. This is the slow part of a request, so each does it on a thread of its own."""
        try:
            prompt = self._prompter.build(request.messages)
            rail = Rail(self.compiler.compile(request.constraint), request.constraint)
            return Reply(
                request, prompt, rail, self.record, context=self._context, reasoning_tokens=self._reasoning_tokens
            )
        except Exception as error:
            failure = translated(error)
        raise failure

    def submit(self, reply: Reply) -> Outbox:
        job = Job(reply, Outbox())
        with self._lock:
            if self.closed:
                raise _closed()
            if reply.is_over:
                _send(job)
            else:
                self._arrivals.put(job)
        return job.outbox

    def close(self) -> None:
        """Stop after the current step, and fail the requests that are left."""
        with self._lock:
            self.closed = True
            self._arrivals.put(None)

    def _run(self) -> None:
        failure = _closed()
        try:
            with torch.inference_mode():
                while self._take_arrivals():
                    self._admit()
                    self._step(self._plan())
        except Exception as error:  # Even cleaning up has failed, as it does after a fault in the device.
            failure = translated(error)
            self.close()
            self._take_arrivals()
        for job in [*self._scheduler.waiting, *self._scheduler.running]:
            job.outbox.fail(copy(failure))

    def _take_arrivals(self) -> bool:
        """Sleep until there is work. False once the engine is closed."""
        scheduler = self._scheduler
        while not (self._arrivals.empty() and (scheduler.waiting or scheduler.running)):
            if (job := self._arrivals.get()) is None:
                return False
            scheduler.waiting.append(job)
        return True

    def _admit(self) -> None:
        scheduler = self._scheduler
        for job in [*scheduler.waiting, *scheduler.running]:
            if job.outbox.abandoned:
                scheduler.remove(job)
        for job in list(scheduler.waiting):
            with self._failing_only(job):
                scheduler.admit(job)

    def _plan(self) -> list[_Work]:
        batch, shares, step_cost = [], self._scheduler.shares(), self.runner.step_cost
        for job, share in shares.items():
            with self._failing_only(job):
                slot, tokens = self._scheduler.running[job], job.reply.tokens
                start, plan = len(slot.tokens), Plan()
                most = 1 if step_cost is None else MAX_ASKS
                scored = [token.position for token in job.reply.unscored() if token.position < start + share][:most]
                if len(scored) == most:
                    share = scored[-1] + 1 - start
                elif start + share == len(tokens) and not job.reply.finish:
                    plan = job.reply.plan(None if step_cost is None else step_cost / len(shares), most - len(scored))
                wanted = [
                    position - start for position in [*(ask.position for ask in plan.asks), *scored, *plan.scored]
                ]
                feed = Feed(slot.index, start, tokens[start : start + share] + plan.draft, wanted)
                batch.append(_Work(job, feed, plan))
        return batch

    def _step(self, batch: list[_Work]) -> None:
        if not batch:
            return
        asks = [ask for work in batch for ask in work.plan.asks]
        firsts = [0, *accumulate(len(work.feed.wanted) for work in batch)]
        try:
            logits = self.runner.forward([work.feed for work in batch])
            asked = logits
            if len(asks) < len(logits):
                asked = logits[
                    [first + n for first, work in zip(firsts, batch, strict=False) for n in range(len(work.plan.asks))]
                ]
            answers = iter(choose(asked, asks) if asks else ())
        except Exception as error:
            failure = translated(error)
        else:
            for work, first in zip(batch, firsts, strict=False):
                with self._failing_only(work.job):
                    self._settle(work, list(islice(answers, len(work.plan.asks))), logits, first)
            return
        # Free what is only kept in hope, then let each request try alone, so that just the one at fault fails.
        freed = self._clear_idle()
        if freed or len(batch) > 1:
            for work in batch:
                self._step([work])
        else:
            self._fail(batch[0].job, failure)

    def _settle(self, work: _Work, answers: list[Answer | None], logits: torch.Tensor, first: int) -> None:
        job, feed, plan = work
        reply, slot = job.reply, self._scheduler.running[job]
        if None in answers:
            raise ServerError("The model's numbers overflowed.", hint='Use dtype="bfloat16" or dtype="float32".')
        reply.settle(plan, [answer for answer in answers if answer])
        # Rolling a draft back is forgetting it: the next feed writes over its positions.
        accepted = shared_length(feed.tokens, reply.tokens[feed.start :])
        if unscored := reply.unscored():
            rows = {feed.start + index: row for row, index in enumerate(feed.wanted, first) if index < accepted}
            known = [token for token in unscored if token.position in rows]
            values = logprobs_of(logits, [rows[token.position] for token in known], [token.token for token in known])
            for token, logprob in zip(known, values, strict=True):
                token.logprob = logprob
        slot.tokens += feed.tokens[: min(accepted, reply.cacheable - feed.start)]
        if reply.is_over:
            self._scheduler.remove(job)
        if feed.wanted:
            _send(job)

    @contextmanager
    def _failing_only(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(job, error)

    def _fail(self, job: Job, error: Exception) -> None:
        job.outbox.fail(translated(error))
        self._scheduler.remove(job)
        self._clear_idle()

    def _clear_idle(self) -> bool:
        held = any(slot.tokens for slot in self._scheduler.idle)
        for slot in self._scheduler.idle:
            slot.tokens = []
            self.runner.clear(slot.index)
        return held


def _send(job: Job) -> None:
    if delta := job.reply.delta():
        job.outbox.put(delta)


def _closed() -> JsonrailError:
    return ServerError("The local engine was closed during the request.", hint="Let calls end before closing.")
