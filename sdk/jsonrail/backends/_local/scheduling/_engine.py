"""The decode thread, which does continuous batching: requests join and leave between steps.

A step is one forward pass for all running requests, in four parts:

1. Admit. Abandoned requests are dropped, and waiting ones get a slot of the key-value cache.
2. Plan. Each request says which tokens it feeds, and where it needs a token picked.
3. Run. The runner computes the logits, and the sampler picks the tokens.
4. Settle. Each request takes its picks. Those that a grammar refuses are made again under its mask.

The new text then goes to the callers' outboxes. Reading it, and preparing the requests that follow, is about half of
the host's work, and shares the interpreter's lock with this thread. So on a GPU the text is sent only once the next
pass has been launched, and the callers work while this thread waits for the device.

A request that has to sit a step out is told so, and its caller's deadline starts again.

An error fails only the request that caused it. If a shared pass fails, each of its requests is run again alone.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from copy import copy
from queue import SimpleQueue
from threading import RLock
from typing import Any, NamedTuple

import torch

from jsonrail._threads._waiting import SharedSemaphore
from jsonrail._types._errors import ServerError
from jsonrail.backends._base import Request
from jsonrail.backends._local._config import EngineConfig
from jsonrail.backends._local._failures import free_unused_memory, translated
from jsonrail.backends._local._threads import in_thread
from jsonrail.backends._local.decoding._call_format import find_call_format
from jsonrail.backends._local.decoding._compile import GrammarCompiler
from jsonrail.backends._local.decoding._generation import Generation
from jsonrail.backends._local.decoding._grammar import GrammarState
from jsonrail.backends._local.decoding._prompt import PromptBuilder
from jsonrail.backends._local.decoding._sampling import pick_tokens
from jsonrail.backends._local.decoding._speculation import AcceptanceRates
from jsonrail.backends._local.decoding._step import Pick, PickRequest, Sampling, StepPlan
from jsonrail.backends._local.decoding._vocabulary import Vocabulary
from jsonrail.backends._local.images._encoder import ImageEncoder, Vision
from jsonrail.backends._local.runners._image_passes import run_feeds
from jsonrail.backends._local.runners._images import EncodedImages
from jsonrail.backends._local.runners._runner import Feed, Runner
from jsonrail.backends._local.scheduling._cores import ThreadLimit
from jsonrail.backends._local.scheduling._outbox import Outbox
from jsonrail.backends._local.scheduling._scheduler import EngineJob, Scheduler, common_prefix_length
from jsonrail_schema import JsonrailError

# A delta costs its caller more than a token costs the engine, so a request gets at most one in this many seconds.
_DELTA_INTERVAL = 0.05
_FEW_MESSAGES = 32
_SHORT_PROMPT = 4000


class _Work(NamedTuple):
    """One job's part in a step."""

    job: EngineJob
    feed: Feed
    plan: StepPlan


class _Settling(NamedTuple):
    """A job that is taking its picks, which start at this row of the step's logits."""

    job: EngineJob
    first_row: int
    steps: Generator[tuple[int, PickRequest], Pick, None]


class Engine:
    """A loaded model and the thread that runs it. `prepare`, `submit` and `close` may be called from any thread."""

    def __init__(
        self,
        runner: Runner,
        tokenizer: Any,
        vocabulary: Vocabulary,
        context: int,
        config: EngineConfig,
        reasoning_sampling: Sampling,
        vision: Vision | str = "It has no vision tower.",
    ) -> None:
        self.runner = runner
        self.compiler = GrammarCompiler(vocabulary, config.whitespace)
        #: Callers hold this while their request runs, so that no more are submitted than there are slots.
        self.free_slots = SharedSemaphore(runner.slots)
        self.closed = False
        #: How the model writes tool calls, if its chat template shows that.
        self.call_format = find_call_format(tokenizer)
        self._context = context
        self._reasoning_tokens = config.reasoning_tokens
        self._reasoning_sampling = reasoning_sampling
        self._image_encoder = None if isinstance(vision, str) else vision.encoder
        processor = vision if isinstance(vision, str) else vision.processor
        self._prompt_builder = PromptBuilder(tokenizer, vocabulary, context, processor)
        self._rates = AcceptanceRates()
        self._scheduler = Scheduler(runner)
        #: The jobs that have taken picks since the last deltas were sent.
        self._advanced: deque[EngineJob] = deque()
        #: `None` tells the decode thread to stop.
        self._arrivals: SimpleQueue[EngineJob | None] = SimpleQueue()
        self._lock = RLock()
        #: Completes when the decode thread has ended.
        self.stopped = in_thread(self._run, "decode", stop=self.close)

    def prepares_quickly(self, request: Request) -> bool:
        """Whether `prepare` will take about a millisecond, which is too little to be worth a thread."""
        if request.tools or not self.compiler.is_at_hand(request.constraint):
            return False
        contents = [message.get("content") for message in request.messages if message.keys() == {"role", "content"}]
        texts = [content for content in contents if isinstance(content, str)]
        return len(texts) == len(request.messages) <= _FEW_MESSAGES and sum(map(len, texts)) <= _SHORT_PROMPT

    def prepare(self, request: Request) -> Generation:
        """Tokenize the prompt and compile the grammar. Either can take seconds."""
        reasoning_tokens = 0 if request.reasoning == "none" else self._reasoning_tokens
        reasoning = request.reasoning if reasoning_tokens else "none"
        try:
            prompt = self._prompt_builder.build(request.messages, reasoning, request.tools)
            may_choose = len(request.tools) > (1 if request.tool_choice == "required" else 0)
            before_name = self.call_format.before_name if self.call_format and may_choose else ""
            grammar = GrammarState(self.compiler.compile(request.constraint), request.constraint, before_name)
            generation = Generation(
                request,
                prompt,
                grammar,
                self._rates,
                context=self._context,
                reasoning_tokens=reasoning_tokens,
                reasoning_sampling=self._reasoning_sampling,
            )
            grammar.compiled.last_used_for = request.constraint
            return generation
        except Exception as error:
            failure = translated(error)
        raise failure

    def image_encoder(self) -> ImageEncoder:
        """What encodes the `image_inputs` of a prepared request."""
        if (encoder := self._image_encoder) is None:
            raise _closed_error()
        return encoder

    def submit(self, generation: Generation, images: EncodedImages | None = None) -> Outbox:
        """Queue a prepared request. Its deltas, or its error, arrive in the outbox."""
        job = EngineJob(generation, Outbox(), images)
        with self._lock:
            if self.closed:
                raise _closed_error()
            if generation.finish:
                # The grammar has forced the whole reply.
                _send_delta(job)
            else:
                self._arrivals.put(job)
        return job.outbox

    def close(self) -> None:
        """Stop after the current step, and fail the requests that are left."""
        with self._lock:
            self.closed = True
            self._arrivals.put(None)

    def _run(self) -> None:
        failure = _closed_error()
        try:
            threads = ThreadLimit()
            with torch.inference_mode():
                while self._wait_for_work():
                    if not self.runner.is_asynchronous:
                        threads.before_step()
                    self._admit()
                    batch = self._plan()
                    self._step(batch)
                    threads.after_step(goes_on=bool(self._scheduler.jobs()))
                    self._tell_queued_jobs(batch)
                    if not (self.runner.is_asynchronous and self._scheduler.running):
                        self._send_deltas()
        except Exception as error:
            # Even cleaning up after a request has failed, as it does after a fault in the device.
            failure = translated(error)
            self.close()
            self._wait_for_work()  # This collects the jobs that arrived before the engine closed.
        self._send_deltas()
        for job in self._scheduler.jobs():
            job.outbox.fail(copy(failure))
        # Callers may still refer to the engine, and they must not keep the weights and the cache alive.
        del self.runner, self._scheduler
        self._image_encoder = None
        free_unused_memory()

    def _wait_for_work(self) -> bool:
        """Collect the new jobs, and sleep while there are no jobs at all. Returns False once the engine is closed."""
        while not self._arrivals.empty() or not self._scheduler.jobs():
            job = self._arrivals.get()
            if job is None:
                return False
            self._scheduler.waiting.append(job)
        return True

    def _admit(self) -> None:
        for job in self._scheduler.jobs():
            if job.outbox.abandoned:
                self._scheduler.remove(job)
        for job in list(self._scheduler.waiting):
            if not self._scheduler.has_room_for(job):
                break  # Later jobs wait too, or a long prompt might never get its turn.
            with self._failing_only(job):
                self._scheduler.admit(job)
        self._scheduler.make_room_for_step()

    def _plan(self) -> list[_Work]:
        token_counts = self._scheduler.tokens_to_feed()
        batch = []
        for job, count in token_counts.items():
            try:
                batch.append(self._plan_job(job, count, batch_size=len(token_counts)))
            except Exception as error:
                self._fail(job, error)
        return batch

    def _plan_job(self, job: EngineJob, count: int, batch_size: int) -> _Work:
        slot, tokens = self._scheduler.running[job], job.generation.tokens
        start = len(slot.tokens)
        if job.images:
            count = job.images.next_stop(start + count) - start
        if start + count < len(tokens):
            plan = StepPlan()  # This is a chunk of a long prompt, and nothing is picked before its end.
        elif self.runner.step_cost is None:
            plan = job.generation.plan(None)
        else:
            # The requests of a batch share a step's fixed cost, so a right draft saves each of them less.
            plan = job.generation.plan(self.runner.step_cost / batch_size)
        wanted = [planned.position - start for planned in plan.picks]
        feed = Feed(slot.index, start, tokens[start : start + count] + plan.draft, wanted, job.images)
        return _Work(job, feed, plan)

    def _step(self, batch: list[_Work]) -> None:
        if not batch:
            return
        try:
            logits = run_feeds(self.runner, [work.feed for work in batch])
            self._send_deltas()
            requests = [request for job, _, plan in batch for request in job.generation.pick_requests(plan)]
            picks = pick_tokens(logits, requests) if requests else []
        except Exception as error:
            failure = translated(error)
        else:
            self._settle_all(batch, logits, picks)
            return
        # This stands outside the `except` block, whose traceback would keep the failed pass's tensors alive.
        self._recover(batch, failure)

    def _send_deltas(self) -> None:
        now = time.monotonic()
        while self._advanced:
            job = self._advanced.popleft()
            if job.generation.is_over or now >= job.next_delta_at:
                with self._failing_only(job):
                    if _send_delta(job):
                        job.next_delta_at = now + _DELTA_INTERVAL

    def _tell_queued_jobs(self, batch: list[_Work]) -> None:
        """Keep the step that has just run off the clocks of the jobs that had no part in it."""
        served = {work.job for work in batch}
        for job in self._scheduler.jobs():
            if job not in served:
                job.outbox.note_queued()

    def _recover(self, batch: list[_Work], failure: JsonrailError) -> None:
        """Free memory after a failed pass, and run each request alone, so that only the one at fault fails."""
        has_freed_memory = self._scheduler.evict_prefix_caches()
        if len(batch) == 1 and not has_freed_memory:
            self._fail(batch[0].job, failure)
            return
        for work in batch:
            self._step([work])

    def _settle_all(self, batch: list[_Work], logits: torch.Tensor, picks: list[Pick | None]) -> None:
        """Settle the jobs side by side, so that the picks which their grammars refuse are made again in one call."""
        settling: list[_Settling] = []
        row = 0
        for work in batch:
            end = row + len(work.plan.picks)
            settling.append(_Settling(work.job, row, self._settle(work, picks[row:end])))
            row = end
        answers: list[Any] = [None] * len(settling)
        while True:
            refused, rows, requests = [], [], []
            for each, answer in zip(settling, answers, strict=True):
                try:
                    index, request = each.steps.send(answer)
                except StopIteration:
                    pass
                except Exception as error:
                    self._fail(each.job, error)
                else:
                    refused.append(each)
                    rows.append(each.first_row + index)
                    requests.append(request)
            if not refused:
                return
            try:
                settling, answers = refused, pick_tokens(torch.stack([logits[row] for row in rows]), requests)
            except Exception as error:
                for each in refused:
                    self._fail(each.job, error)
                return

    def _settle(self, work: _Work, picks: list[Pick | None]) -> Generator[tuple[int, PickRequest], Pick, None]:
        job, feed, plan = work
        generation, slot = job.generation, self._scheduler.running[job]
        if None in picks:
            raise ServerError("The model's numbers overflowed.", hint='Use dtype="bfloat16" or dtype="float32".')
        yield from generation.settle(plan, [pick for pick in picks if pick])

        # The slot keeps the tokens that are still in the transcript, but for the last, whose logits are needed next.
        # A rejected draft is only forgotten: the next feed writes over its positions.
        slot.tokens += feed.tokens
        unchanged = min(feed.start, generation.transcript.take_shortest_cut(), len(generation.tokens) - 1)
        kept = unchanged + common_prefix_length(slot.tokens[unchanged:], generation.tokens[unchanged:-1])
        del slot.tokens[self.runner.resume_point(slot.index, kept) :]

        if generation.is_over:
            self._scheduler.remove(job)
        if picks:
            job.is_in_prefill = False
            self._advanced.append(job)

    @contextmanager
    def _failing_only(self, job: EngineJob) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(job, error)

    def _fail(self, job: EngineJob, error: Exception) -> None:
        self._send_deltas()
        job.outbox.fail(translated(error))
        self._scheduler.remove(job)
        self._scheduler.evict_prefix_caches()


def _send_delta(job: EngineJob) -> bool:
    """Pass on what is new in a job's reply, and its error if it has one. Returns whether there was a delta."""
    generation = job.generation
    for repaired in generation.take_repairs():
        job.outbox.put(repaired)
    if delta := generation.take_delta():
        job.outbox.put(delta)
    if generation.error:
        job.outbox.fail(generation.error)
    return delta is not None


def _closed_error() -> JsonrailError:
    return ServerError("The local engine was closed during the request.", hint="Let calls end before closing.")
