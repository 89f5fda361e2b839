"""How one call waits for its turn at an endpoint's throttle, and whose fault its failures are.

A single call spends an attempt on every failure. Bulk work spends only time on a 429 or an outage. It must still tell
those from a failure that its own prompt causes, or one such prompt would hold up the others and never end. So each
failure is one of three things:

    the endpoint's    Calls fail one after another, or a 429 comes that no bad prompt explains. All requests pause.
    the prompt's      It fails again although other prompts were answered meanwhile. The call spends an attempt.
    not known yet     The call waits by itself, and the other prompts go on.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import anyio

from jsonrail._calls.deadlines._clocks import CallClock
from jsonrail._calls.throttling._failures import Failures, Ticket
from jsonrail._calls.throttling._slots import current_slot
from jsonrail._calls.throttling._throttle import Throttle
from jsonrail._types._errors import ConnectionFailed, RateLimited, ServerError

#: These statuses are about the server as a whole. A plain 500 is more often about one request.
_OUTAGE_STATUSES = {502, 503, 504, 529}
#: A call that is passed over once is at fault, unless bad luck can explain that. It then takes this many times.
_PASSES_UNDER_A_LIMIT = 3
_PASSES_AMONG_MANY_FAILURES = 10
#: A rate limit refills within this many seconds.
_REFILL_TIME = 60.0
#: Prompts of up to this many tokens all count as equally short.
_SHORT_PROMPT = 250
#: A call that waits by itself does so for a share of the time that it has been failing, within these seconds.
_SHARE_OF_FAILING = 1 / 4
_SHORTEST_WAIT = 0.5
_LONGEST_WAIT = 8.0


class Fault(Enum):
    """Whose fault a failure is, as in the table above."""

    ENDPOINT = auto()
    PROMPT = auto()
    NOT_KNOWN_YET = auto()


@dataclass
class Setbacks:
    """The failures of one call that came before any output."""

    #: How often another prompt has been answered between two failures of this one.
    times_passed_over: int
    count: int = 0
    first_at: float = math.inf
    first_429_at: float = math.inf
    #: The call is passed over when a request with a higher number is answered.
    requests_before: float = math.inf

    def note(self, error: ServerError, throttle: Throttle) -> bool:
        """Record a failure, and say whether the call has been passed over since its last one."""
        now = throttle.now()
        was_passed_over = throttle.failures.last_answered.number > self.requests_before
        self.count += 1
        self.first_at = min(self.first_at, now)
        if isinstance(error, RateLimited):
            self.first_429_at = min(self.first_429_at, now)
        if was_passed_over or self.count == 1:
            # An answer can take longer than a wait does, so the mark stays until one has passed it.
            self.requests_before = throttle.requests_sent
        return was_passed_over

    def limit_may_be_refilling(self, now: float) -> bool:
        return self.first_429_at <= now < self.first_429_at + _REFILL_TIME

    def limit_has_refilled(self, now: float) -> bool:
        return now > self.first_429_at + _REFILL_TIME


class Turns:
    """One call's turns at one throttle. It waits for at most `patience` seconds on an endpoint that is failing."""

    def __init__(self, throttle: Throttle, patience: float, *, bulk: bool) -> None:
        self.throttle = throttle
        self._patience = patience
        self._bulk = bulk
        self._ticket: Ticket | None = None
        #: The call's place among all those at the endpoint.
        self._number = 0
        self._had_output = False
        self._was_cut = False
        self._setbacks = Setbacks(times_passed_over=int(bulk and current_slot.get().failed_alone_before))

    @property
    def has_begun(self) -> bool:
        return self._ticket is not None

    @property
    def _failures(self) -> Failures:
        return self.throttle.failures

    async def wait(self, clock: CallClock, prompt_tokens: int) -> None:
        """Wait until the next request may be sent. `finished` must follow."""
        if self._bulk:
            # A long queue is what bulk work expects, and `patience` bounds the wait for an endpoint that is down.
            admit = partial(self.throttle.admit_bulk, is_first=self._ticket is None)
            admit_now = self.throttle.admit_with_priority if self._has_priority() else admit
            self._ticket = await clock.off_the_clock(admit_now(self._patience, prompt_tokens))
        elif ticket := self.throttle.admit_at_once(prompt_tokens):
            self._ticket = ticket
        else:
            # A retry has already waited for as long as its own error said.
            patience = min(self._patience, clock.left) if self._ticket is None else 0.0
            self._ticket = await clock.wait(lambda: self.throttle.admit_single(patience, prompt_tokens))
        with self.throttle.lock:
            self._number = self._number or self._failures.number_call()
        self._had_output = False

    async def rest(self, clock: CallClock, seconds: float) -> None:
        """Wait before a retry. Bulk work that was refused lets another prompt run meanwhile."""
        if self._bulk and self._setbacks.count and not (self._had_output or self._has_priority()):
            await clock.off_the_clock(current_slot.get().wait_aside(seconds))
        else:
            await anyio.sleep(seconds)

    def answered(self) -> None:
        assert self._ticket
        self._had_output = True
        with self.throttle.lock:
            self._failures.answered(self._ticket, after_a_429=self._setbacks.first_429_at < math.inf)
            self.throttle.answered(self._ticket)

    def finished(self, tokens: int) -> None:
        assert self._ticket
        self.throttle.finished(self._ticket, tokens)

    def free_wait_after(self, error: ServerError) -> float | None:
        """Judge a retryable failure. Return the seconds before a retry that costs no attempt, if there is to be one."""
        if self._had_output:
            # An outage begins by cutting the replies that are under way. A second cut is the prompt's own.
            is_first_cut, self._was_cut = not self._was_cut, True
            return 0.0 if self._bulk and is_first_cut else None
        if self._ticket is None:
            return None
        with self.throttle.lock:
            match self._whose_fault(self._ticket, error):
                case Fault.PROMPT:
                    others_were_answered = self._setbacks.times_passed_over or self._failures.last_answered.number
                    error.is_about_the_prompt = bool(others_were_answered)
                    return None
                case Fault.NOT_KNOWN_YET:
                    seconds = self._own_wait(error)
                    gives_up_at = max(self._setbacks.first_at, self.throttle.last_answer) + self._patience
                    return seconds if self.throttle.now() + seconds < gives_up_at else None
                case Fault.ENDPOINT:
                    self.throttle.failed(self._ticket, error)
                    if not (self._bulk and self.throttle.is_worth_waiting_for(self._patience)):
                        return None
                    return 0.0 if self._has_priority() else self._own_wait(error)

    def _whose_fault(self, ticket: Ticket, error: ServerError) -> Fault:
        """Record a failure, and judge it."""
        setbacks = self._setbacks
        was_passed_over = setbacks.note(error, self.throttle)
        if setbacks.count == 1 and not setbacks.times_passed_over:
            self._failures.first_request_failed(self._number, ticket)
        if self._failures.hit_every_call:
            return Fault.ENDPOINT
        if not (self._has_priority() or self._may_need_room()):
            setbacks.times_passed_over += was_passed_over
            self._learn_of_bad_prompts(error, was_passed_over=was_passed_over)
        is_alone = setbacks.count > 1 and not (was_passed_over or self.throttle.in_flight)
        if self._is_own_fault(error, is_alone=is_alone):
            return Fault.PROMPT
        if self._bulk and not (is_alone or self._meets_a_limit(error)):
            return Fault.NOT_KNOWN_YET
        return Fault.ENDPOINT

    def _learn_of_bad_prompts(self, error: ServerError, *, was_passed_over: bool) -> None:
        """Tell the endpoint if this prompt has shown itself to be bad, and undo what its 429s did to the pace."""
        now = self.throttle.now()
        bad_statuses = self._failures.statuses_of_bad_prompts
        if not (isinstance(error, RateLimited) and self._failures.show_a_limit(now)):
            if was_passed_over and self._failures.are_rare:
                bad_statuses.add(error.status)
            has_waited_as_asked = self._setbacks.count > 1 and bool(error.retry_after)
            if isinstance(error, RateLimited) and (was_passed_over or has_waited_as_asked):
                self.throttle.forget_pace()
        elif error.status not in bad_statuses and self._setbacks.limit_has_refilled(now):
            bad_statuses.add(error.status)
            self.throttle.forget_pace()

    def _is_own_fault(self, error: ServerError, *, is_alone: bool) -> bool:
        if self._setbacks.times_passed_over >= _PASSES_AMONG_MANY_FAILURES:
            return True
        if self._may_need_room() or not (self._failures.are_rare or is_alone):
            return False
        has_refilled = self._setbacks.limit_has_refilled(self.throttle.now())
        if is_alone and self._failures.last_answered.number and has_refilled:
            return True  # It is the last of its run, and any limit has had time to refill.
        if isinstance(error, RateLimited) and self._failures.show_a_limit(self.throttle.now()):
            return self._setbacks.times_passed_over >= (
                1 if is_alone and self._failures.are_rare else _PASSES_UNDER_A_LIMIT
            )
        if not (isinstance(error, RateLimited | ConnectionFailed) or error.status in _OUTAGE_STATUSES):
            return True
        # The last prompts of a run have none behind them, so they are judged by what earlier ones have shown.
        return self._setbacks.times_passed_over > 0 or (
            self._setbacks.count > 1 and error.status in self._failures.statuses_of_bad_prompts
        )

    def _meets_a_limit(self, error: ServerError) -> bool:
        """Say whether a 429 of this call alone should slow the others down."""
        is_one_of_many = self._setbacks.count == 1 and not self._failures.are_rare
        return isinstance(error, RateLimited) and (self._has_priority() or is_one_of_many)

    def _own_wait(self, error: ServerError) -> float:
        failing_for = self.throttle.now() - self._setbacks.first_at
        return error.retry_after or min(max(failing_for * _SHARE_OF_FAILING, _SHORTEST_WAIT), _LONGEST_WAIT)

    def _has_priority(self) -> bool:
        """Under a limit on tokens, short prompts would take each bit of room before there was enough for a long one.

        So a refused call goes ahead of the others: once, and under a real limit until that has refilled. This holds
        them all up, so it stops for prompts of ordinary length once a bad prompt has been found.
        """
        now = self.throttle.now()
        if not self._setbacks.limit_may_be_refilling(now):
            return False
        if self._failures.show_a_limit(now):
            return 429 not in self._failures.statuses_of_bad_prompts or self._may_need_room()
        is_lone = self._setbacks.count == 1 and not self._failures.hit_every_call
        return is_lone and 429 not in self._failures.statuses_of_bad_prompts

    def _may_need_room(self) -> bool:
        """An answer to a much shorter prompt does not show that a limit on tokens had room for this one."""
        assert self._ticket
        is_long = self._ticket.prompt_tokens > 2 * max(self._failures.last_answered.prompt_tokens, _SHORT_PROMPT)
        return is_long and self._setbacks.limit_may_be_refilling(self.throttle.now())
