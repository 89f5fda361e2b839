"""What to do after a failed attempt. The table in docs/recovery.md is this file in prose."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from jsonrail._calls._job import Job
from jsonrail._calls._modes import Mode, with_fixed_separators, with_withheld_constraints
from jsonrail._calls.judging import _blame
from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.recovery._avoided import INFERRED, STATED
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._calls.throttling._turns import Turns
from jsonrail._types import _errors as errors
from jsonrail._types._outputs import Tagged
from jsonrail.backends._base import JsonObject, Profile
from jsonrail_schema import JsonrailError

_LONGEST_BACKOFF = 8.0
_LONGEST_WAIT_WITH_A_FALLBACK = 2.0
_LONGEST_WAIT_WITHOUT_A_FALLBACK = 120.0


class Next(Enum):
    RETRY = auto()
    FAIL_OVER = auto()
    RAISE = auto()


class Recovery:
    """The state of one call at one endpoint: the mode to ask in, the attempts left, and the wait before the next.

    `last` says that no fallback follows this endpoint. `patience` is how long bulk work waits out an outage here.
    """

    def __init__(self, endpoint: Endpoint, job: Job[Any], *, last: bool, patience: float | None = None) -> None:
        self.endpoint = endpoint
        #: What the next request tells the model about its last reply.
        self.correction: Correction | None = None
        #: The same, but only if the latest attempt is the one that it corrects.
        self.mistake: Correction | None = None
        #: The seconds to wait before the next request.
        self.delay = 0.0
        self._job = job
        self._kind = job.kind
        self._longest_wait = _LONGEST_WAIT_WITHOUT_A_FALLBACK if last else _LONGEST_WAIT_WITH_A_FALLBACK
        self.turns = Turns(endpoint.throttles.usual, patience or self._longest_wait, bulk=job.is_bulk)
        self._last = last
        self._attempts_left = job.settings.max_attempts
        self._server_retries_left = job.server_retries
        self._failures = 0
        self._profile: Profile | None = None
        self._mode: Mode | None = None
        self._lower_modes: Iterator[Mode] = iter(())
        self._refusals: list[tuple[Mode, errors.ConstraintRefused]] = []
        self._constraint_was_ignored = False

    def mode(self, profile: Profile) -> Mode:
        """Choose the mode of the next request."""
        if self._mode is None or profile != self._profile:
            self._profile = profile
            self._lower_modes = self._job.modes(profile)
            self._mode = next(self._lower_modes)
        while self.endpoint.avoided.includes(self._mode, self._kind):
            self._step_down()
        return self._mode

    def answered(self) -> None:
        """Note that the endpoint is sending output, which shows that its refusals were about the constraints."""
        self.turns.answered()
        self.endpoint.breaker.record_success()
        while self._refusals:
            mode, refusal = self._refusals.pop()
            name = self.endpoint.backend.name
            if refusal.explained:
                self.endpoint.avoided.add(mode, self._kind, STATED, f"{name} refused a constraint")
            else:
                self.endpoint.avoided.suspect(mode, self._kind, f"{name} refused a request until it stepped down")

    def succeeded(self) -> None:
        assert self._mode
        self.endpoint.avoided.clear_suspicion(self._mode, self._kind)

    def after(self, error: JsonrailError, reply: str, seconds_left: float) -> Next:
        """Decide what follows a failed attempt, and prepare the next request if there is to be one."""
        self.delay, self.mistake = 0.0, None
        if isinstance(error, errors.ConstraintRefused) and self._mode and self._mode.asks_anything:
            # Stepping down after a refusal costs no attempt.
            self._refusals.append((self._mode, error))
            self._step_down()
            return Next.RETRY
        if self._job.make_room(error, reply):
            return Next.RETRY
        # A reply that a lost connection has cut off counts as that loss.
        failure = error.__cause__ if isinstance(error, errors.Truncated) else error
        if isinstance(failure, errors.ServerError) and failure.retryable:
            free_wait = self.turns.free_wait_after(failure)
            if free_wait is not None:
                self.delay = free_wait
                return Next.RETRY

        has_tries_left = self._spend_attempt(error)
        if isinstance(error, errors.OutputError):
            decision = self._after_output_error(error, reply)
        else:
            decision = self._after_server_error(error)
        if decision is Next.RETRY and (not has_tries_left or self.delay >= seconds_left):
            return Next.FAIL_OVER
        return decision

    def final_error(self, error: JsonrailError) -> JsonrailError:
        """Choose the error to give up with. Invalid replies that follow an ignored constraint are blamed on that."""
        is_explained = isinstance(error, errors.ConstraintIgnored | errors.StringCut)
        if self._constraint_was_ignored and isinstance(error, errors.InvalidOutput) and not is_explained:
            return _blame.as_ignored(error, self.endpoint.backend.name)
        return error

    def _spend_attempt(self, error: JsonrailError) -> bool:
        """Count a failure, and say whether another request is allowed."""
        self._failures += 1
        if self._server_retries_left is not None and isinstance(error, errors.ServerError):
            self._server_retries_left -= 1
            return self._server_retries_left >= 0
        self._attempts_left -= 1
        return self._attempts_left > 0

    def _after_output_error(self, error: errors.OutputError, reply: str) -> Next:
        assert self._mode
        assert self._profile
        match error:
            case errors.Truncated() if isinstance(error.__cause__, errors.ConnectionFailed):
                return self._after_server_error(error.__cause__)
            case errors.Refused() | errors.Runaway(kind="size"):
                return Next.RAISE
            case errors.TokenLimitReached() | errors.ToolCalledInstead():
                return Next.RAISE
            case errors.InvalidOutput(keyword="json") if self._has_asked_about_an_example:
                # The model has said that it has no answer. Pressed for JSON, it would give the example.
                return Next.RAISE
            case errors.GrammarRestarted():
                # The last mode has no grammar that the server could restart.
                *_, self._mode = self._lower_modes
                return Next.RETRY
            case errors.StringCut():
                self._mode = next(mode for mode in self._lower_modes if not mode.is_enforced)
                return Next.RETRY
            case errors.Runaway(kind="whitespace" | "digits") if self._mode.constraint and self._profile.cuts_strings:
                self._mode = with_fixed_separators(self._mode, self._profile) or next(self._lower_modes)
                return Next.RETRY
            case errors.ConstraintIgnored():
                self._constraint_was_ignored = True
                reason = f"{self.endpoint.backend.name} ignored a constraint"
                self.endpoint.avoided.suspect(self._mode, self._kind, reason)
                self._step_down()
            case errors.NoToolCalled() if self._mode.tools and Tagged in self._profile.takes:
                # The server takes tools but does not enforce a required call, which a grammar for tags does.
                self._mode = next(mode for mode in self._lower_modes if not mode.tools)
            case errors.InvalidOutput() if self._attempts_left > 0:
                stricter = with_withheld_constraints(self._mode, self._profile, error.keyword)
                if stricter and not self.endpoint.avoided.includes(stricter, self._kind):
                    self._mode = stricter
        self.correction = Correction.after(self.correction, reply, error, attempts_left=self._attempts_left)
        self.mistake = self.correction
        return Next.RETRY

    @property
    def _has_asked_about_an_example(self) -> bool:
        return self.correction is not None and isinstance(self.correction.error, errors.PossibleExample)

    def _after_server_error(self, error: JsonrailError) -> Next:
        match error:
            case errors.AuthenticationError():
                return Next.RAISE
            case errors.ReasoningTimeout():
                return Next.FAIL_OVER
            case errors.FirstTokenTimeout() | errors.StallTimeout():
                self.endpoint.breaker.record_failure()
                if isinstance(error, errors.FirstTokenTimeout):
                    self._avoid_slow_constraint()
                return Next.RETRY if self._last else Next.FAIL_OVER
            case errors.ServerError(retryable=True):
                # One key's limit is no reason to keep the calls of other keys away.
                if not (isinstance(error, errors.RateLimited) and self.endpoint.backend.fetch_key):
                    self.endpoint.breaker.record_failure()
                if isinstance(error, errors.ConnectionFailed) and not self._last:
                    return Next.FAIL_OVER
                return self._wait_or_fail_over(error)
            case errors.ModelNotFound():
                self.endpoint.breaker.record_failure()
                return Next.FAIL_OVER
            case errors.ServerError():
                return Next.FAIL_OVER
        return Next.RAISE

    def _step_down(self) -> None:
        self._mode = next(self._lower_modes)

    def _avoid_slow_constraint(self) -> None:
        """Step down at a server that may still be compiling the constraint, since a second copy would add to that."""
        if not (self._mode and self._mode.asks_anything and self._profile and self._profile.keeps_compiling):
            return
        if not isinstance(self._mode.constraint, JsonObject):
            reason = f"{self.endpoint.backend.name} sent no first token under a constraint"
            self.endpoint.avoided.add(self._mode, self._kind, INFERRED, reason)
        self._step_down()

    def _wait_or_fail_over(self, error: errors.ServerError) -> Next:
        self.delay = self._backoff() if error.retry_after is None else error.retry_after
        return Next.RETRY if self.delay <= self._longest_wait else Next.FAIL_OVER

    def _backoff(self) -> float:
        """An exponential backoff with jitter, in seconds."""
        import tenacity

        state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        state.attempt_number = self._failures
        exponential = tenacity.wait_exponential(self._job.settings.backoff, _LONGEST_BACKOFF)
        jitter = tenacity.wait_random(0.75, 1)
        return exponential(state) * jitter(state)
