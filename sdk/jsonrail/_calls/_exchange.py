"""One request and its reply, under the clocks."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, closing, nullcontext, suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any, Generic

import anyio

from jsonrail._calls._job import Job, ReplyHandler, ReplyT_co, StepT
from jsonrail._calls._modes import Mode
from jsonrail._calls._size import estimate_tokens, in_worker_thread
from jsonrail._calls.deadlines._clocks import CallClock, ReplyClock
from jsonrail._calls.judging._cut_prompts import raise_if_cut
from jsonrail._calls.prompting._messages import texts
from jsonrail._calls.recovery._policy import Recovery
from jsonrail._guard._errors import runaway
from jsonrail._threads._caller import blocking_caller, is_nested_call
from jsonrail._types._errors import (
    ConnectionFailed,
    FirstTokenTimeout,
    InvalidOutput,
    Refused,
    StallTimeout,
    TokenLimitReached,
    Truncated,
)
from jsonrail._types._prompts import Message
from jsonrail._types._result import Attempt, Finish, Timings, Usage
from jsonrail.backends._base import Backend, Delta, Profile, Request
from jsonrail_schema import JsonrailError

#: After the finish reason only the usage is still to come, and it is not worth a long wait.
_USAGE_GRACE = 0.5
#: A refusal is read up to this length, which is plenty for an error's message.
_REFUSAL_CHARACTERS = 2000
#: While a delta longer than this is being read, other tasks get their turns.
_LONG_DELTA = 8192
#: A key may be a token that expires, so it is fetched again after a wait of this many seconds.
_KEY_SECONDS = 5.0


class Exchange(Generic[ReplyT_co]):
    """Sends a job's request to one backend, and feeds the reply to the job's handler."""

    def __init__(self, job: Job[ReplyT_co], recovery: Recovery, call_clock: CallClock, call_id: str) -> None:
        self._max_size = job.options.limits.size
        self._job = job
        self._recovery = recovery
        self._call_clock = call_clock
        self._call_id = call_id
        self.backend: Backend = recovery.endpoint.backend
        self._clock: ReplyClock | None = None
        self._mode: Mode | None = None
        #: The handler of the reply, once the request has been built.
        self.handler: ReplyT_co | None = None
        self._messages: Sequence[Message] = ()
        self._usage = Usage()
        self._charged: Decimal | None = None
        self._characters_read = 0
        self._has_reasoning = False
        self._model: str | None = None
        self._request_id: str | None = None
        self._finish: Finish | None = None
        self._refusal = ""
        #: Is given each delta, for a trace that records the reply.
        self.on_delta: Callable[[Delta], None] | None = None
        #: The handler has accepted the whole reply.
        self.was_validated = False
        #: The consumer has also taken its last step without objecting.
        self.succeeded = False

    @property
    def had_output(self) -> bool:
        return self._clock is not None and self._clock.first_token is not None

    async def steps(self: Exchange[ReplyHandler[StepT]]) -> AsyncGenerator[StepT, None]:
        """Wait for a turn, send the request, and yield the handler's steps. A failed attempt raises."""
        await self._call_clock.off_the_clock(self.backend.load())
        async with AsyncExitStack() as stack:
            key = await self._choose_throttle()
            fetched_at = self._call_clock.loop.time()
            await self._wait_for_turn(stack)
            self._clock = clock = ReplyClock(self._call_clock, self.backend.name)
            stack.callback(clock.close)
            profile = await clock.wait(self.backend.profile)
            request, handler = await self._prepare(profile)
            self.handler, self._messages = handler, request.messages
            if key and self._call_clock.loop.time() < fetched_at + _KEY_SECONDS:
                request = replace(request, key=key)
            deltas = self.backend.stream(request)
            stack.push_async_callback(_hang_up, deltas)

            while not handler.settled:
                delta = await self._receive(deltas, clock, handler)
                if delta is None:
                    break
                if delta.has_output:
                    if clock.first_token is None:
                        self._recovery.answered()
                    clock.progressed(reasoning=False)
                self._note(delta)
                try:
                    steps = handler.take(delta)
                    while (step := await self._next_step(steps)) is not None:
                        yield step
                        if delta.answer_length > _LONG_DELTA:
                            await anyio.lowlevel.checkpoint()
                except InvalidOutput:
                    if _ends_with_a_bracket(delta):
                        await self._await_usage(deltas, clock)
                    raise
                self._set_next_deadline(clock, delta, handler)

        if profile.cuts_prompts and not request.extra_body.get("truncate"):
            raise_if_cut(request.messages, self._usage, self.backend.name)
        self._judge_ending(handler)
        steps = handler.end()
        while (step := await self._next_step(steps)) is not None:
            self.was_validated = True
            yield step
        self.succeeded = True

    def attempt(self, error: JsonrailError | None) -> Attempt:
        """Describe this exchange, now that it has succeeded or ended in `error`."""
        text, partial = "", None
        if self.handler:
            text, partial = self.handler.text, self.handler.snapshot()
        if error and error.partial is None:
            error.partial = partial
        timings = Timings(None, 0.0)
        if self._clock:
            timings = Timings(self._clock.first_token, self._clock.elapsed)
        return Attempt(
            backend=self.backend.name,
            mode=self._mode.name if self._mode else None,
            error=error,
            text=text,
            partial=partial,
            usage=self._usage_or_estimate(),
            timings=timings,
            request_id=self._request_id or getattr(error, "request_id", None),
            call_id=self._call_id,
            task_id=self._job.task_id,
            messages=self._messages,
            provider=self.backend.provider,
            model=self._model or self.backend.model,
            finish_reason=self._finish,
            charged=self._charged,
        )

    async def _next_step(self, steps: Iterator[StepT]) -> StepT | None:
        if self._job.has_validators and blocking_caller():
            return await self._call_clock.on_caller(lambda: next(steps, None))
        return next(steps, None)

    async def _choose_throttle(self) -> str | None:
        """Where keys differ between calls, a call stays with the throttle of its first one. Return that key."""
        if self.backend.fetch_key is None or self._recovery.turns.has_begun:
            return None
        with closing(ReplyClock(self._call_clock, self.backend.name)) as clock:
            key = await clock.wait(self.backend.fetch_key)
        self._recovery.turns.throttle = self._recovery.endpoint.throttles.for_key(key)
        return key

    async def _wait_for_turn(self, stack: AsyncExitStack) -> None:
        """Pass the endpoint's throttle, and take one of the backend's slots. Closing `stack` gives both back."""
        turns = self._recovery.turns
        await turns.wait(self._call_clock, self._job.prompt_tokens)
        stack.callback(lambda: turns.finished(self._usage_or_estimate().total_tokens))
        slot = self.backend.slot()
        # Most backends have no slots, and a deadline around nothing would cost each request its setup.
        # A nested blocking call takes none, since the calls that have them may be waiting for its thread.
        if not (isinstance(slot, nullcontext) or is_nested_call()):
            await self._call_clock.wait(lambda: stack.enter_async_context(slot))

    async def _prepare(self, profile: Profile) -> tuple[Request, ReplyT_co]:
        if self._job.is_large:
            return await self._call_clock.wait(lambda: in_worker_thread(self._build_request, profile))
        return self._build_request(profile)

    def _build_request(self, profile: Profile) -> tuple[Request, ReplyT_co]:
        self._mode, correction = self._recovery.mode(profile), self._recovery.correction
        return self._job.begin(self._job.reading(self.backend.name, profile, correction), self._mode, correction)

    def _usage_or_estimate(self) -> Usage:
        """Servers report usage last, so a reply that was stopped early has none, although it is billed."""
        if not self._characters_read or (self._finish and self._usage.output_tokens):
            return self._usage
        prompt_characters = sum(len(text) for text in texts(self._messages))
        return replace(
            self._usage,
            input_tokens=self._usage.input_tokens or estimate_tokens(prompt_characters),
            output_tokens=max(self._usage.output_tokens, estimate_tokens(self._characters_read)),
            estimated=True,
        )

    async def _receive(
        self, deltas: AsyncGenerator[Delta, None], clock: ReplyClock, handler: ReplyHandler[Any]
    ) -> Delta | None:
        """Wait for the next delta. `None` means that the reply is over."""
        try:
            return await clock.wait(deltas.__anext__)
        except StopAsyncIteration:
            return None
        except (FirstTokenTimeout, StallTimeout, ConnectionFailed):
            # Silence or a lost connection does no harm once the answer is whole.
            if self._finish or handler.complete:
                return None
            raise

    async def _await_usage(self, deltas: AsyncGenerator[Delta, None], clock: ReplyClock) -> None:
        """Wait a moment for the usage of a reply that failed on a closing bracket, and so is probably over."""
        clock.shorten(_USAGE_GRACE)
        with suppress(StopAsyncIteration, JsonrailError):
            while not self._usage.output_tokens:
                delta = await clock.wait(deltas.__anext__)
                if delta.text.strip() or delta.tool_calls:
                    return
                self._note(delta)

    def _note(self, delta: Delta) -> None:
        self._characters_read += delta.answer_length + len(delta.reasoning)
        self._usage = delta.usage or self._usage
        if delta.charged is not None:
            self._charged = delta.charged
        if self.on_delta:
            self.on_delta(delta)
        self._model = delta.model or self._model
        if delta.quotas:
            self._recovery.turns.throttle.note_quotas(delta.quotas)
        self._request_id = delta.request_id or self._request_id
        if delta.finish or (self._finish == "stop" and delta.has_output):
            # Output after a "stop" shows that the reply had not ended.
            self._finish = delta.finish
        if delta.refusal:
            self._refusal += delta.refusal
            if len(self._refusal) > _REFUSAL_CHARACTERS:
                raise self._refused()
        # A guard bounds the text that it reads, but never sees reasoning that comes in a field of its own.
        self._has_reasoning = self._has_reasoning or bool(delta.reasoning)
        if self._has_reasoning and self._characters_read > self._max_size:
            raise runaway("size", self._max_size, None)

    def _set_next_deadline(self, clock: ReplyClock, delta: Delta, handler: ReplyHandler[Any]) -> None:
        """Tell the clock what kind of wait follows a delta that the handler has read."""
        # Only the handler can tell that plain text lies inside a think block.
        if (handler.thinking or not delta.has_answer) and delta.has_output:
            clock.progressed(reasoning=True)
        if delta.busy:
            clock.busy()
        if delta.queued:
            clock.queued()
        if self._finish and not self._finish_may_be_early(delta, handler):
            clock.shorten(_USAGE_GRACE)

    def _finish_may_be_early(self, delta: Delta, handler: ReplyHandler[Any]) -> bool:
        """Some proxies mark the end of the reasoning with "stop", or every frame that has output."""
        return self._finish == "stop" and not handler.complete and (delta.has_output or not handler.text)

    def _judge_ending(self, handler: ReplyHandler[Any]) -> None:
        """Success needs a good finish reason, or a document whose own end shows that nothing is missing."""
        if self._refusal or self._finish == "refused":
            raise self._refused()
        if self._finish == "invalid":
            message = f"{self.backend.name} reports that the reply broke the schema."
            raise InvalidOutput(message, hint="Simplify the schema, or use a stronger model.")
        if self._finish == "stop" or handler.complete or handler.settled:
            return
        if self._finish == "length" and (handler.thinking or not handler.text):
            raise TokenLimitReached(
                "The model reached the token limit before it began its answer.",
                keyword="max_tokens",
                offset=len(handler.text),
                hint="Reasoning counts against max_tokens. Raise that, or lower the model's reasoning effort.",
            )
        if self._finish == "length":
            raise TokenLimitReached(
                f"The reply was cut at the token limit, after {len(handler.text)} characters.",
                keyword="max_tokens",
                offset=len(handler.text),
                hint="Raise max_tokens, or bound the schema's strings and lists so that the reply is shorter.",
            )
        raise Truncated(
            f"{self.backend.name} ended the stream without a finish reason, before the reply was whole.",
            offset=len(handler.text),
            hint="Look in the server's log, and check any proxy that limits how long a response may take.",
        ) from ConnectionFailed("The stream ended early.", retryable=True)

    def _refused(self) -> Refused:
        reason = " ".join(self._refusal[:_REFUSAL_CHARACTERS].split()) or "a content filter stopped the reply."
        return Refused(f"{self.backend.name} declined: {reason}", hint="Change the prompt: asking again will not help.")


def _ends_with_a_bracket(delta: Delta) -> bool:
    text = delta.tool_calls[-1].arguments if delta.tool_calls else delta.text
    return text.rstrip().endswith(("}", "]"))


async def _hang_up(deltas: AsyncGenerator[Delta, None]) -> None:
    # The scope is shielded so that a cancelled call still closes its connection.
    with anyio.CancelScope(shield=True):
        await deltas.aclose()
