"""What to do after a failed attempt. The table in docs/retries.md is this file in prose."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum, auto

from jsonrail._types import _errors as errors
from jsonrail._types._options import Settings
from jsonrail.backends._base import JsonObject, Profile
from jsonrail.calls._endpoint import Endpoint
from jsonrail.calls._modes import Mode, tightened
from jsonrail.calls._prompt import Correction
from jsonrail_schema import JsonrailError

_LONGEST_BACKOFF = 8.0
# With a fallback at hand, a longer wait than this is not worth it.
_PATIENCE, _PATIENCE_ALONE = 2.0, 120.0
# A timeout may have been the server's load, and one reply that broke the constraint a fluke, so those verdicts expire.
_DOUBTFUL_FOR = 600.0


class Next(Enum):
    RETRY = auto()
    FAIL_OVER = auto()
    RAISE = auto()


class Recovery:
    """One call's dealings with one endpoint: the form to ask in, the attempts left, and the wait before the next."""

    def __init__(
        self, endpoint: Endpoint, ladder: Callable[[Profile], Iterator[Mode]], settings: Settings, *, last: bool
    ) -> None:
        self.endpoint = endpoint
        self.correction: Correction | None = None
        self.delay = 0.0
        self._ladder = ladder
        self._settings = settings
        self._last = last
        self._counted = 0
        self._profile: Profile | None = None
        self._modes: Iterator[Mode] = iter(())
        self._mode: Mode | None = None
        self._refused: list[Mode] = []
        self._ignored: errors.ConstraintIgnored | None = None

    def mode(self, profile: Profile) -> Mode:
        if self._mode is None or profile != self._profile:
            self._profile, self._modes = profile, self._ladder(profile)
            self._mode = next(self._modes)
        while self._mode in self.endpoint.avoided:
            self._mode = next(self._modes)
        return self._mode

    def answered(self) -> None:
        """The endpoint is sending output, which shows that its refusals were about the constraints."""
        self.endpoint.answered()
        while self._refused:
            self.endpoint.avoided.add(self._refused.pop())

    def after(self, error: JsonrailError, reply: str, seconds_left: float) -> Next:
        self.delay = 0.0
        if isinstance(error, errors.ConstraintRefused) and self._mode and self._mode.constraint:
            self._refused.append(self._mode)
            self._mode = next(self._modes)
            return Next.RETRY
        self._counted += 1
        step = self._after_output(error, reply) if isinstance(error, errors.OutputError) else self._after_server(error)
        if step is Next.RETRY and (self._counted >= self._settings.max_attempts or self.delay >= seconds_left):
            return Next.FAIL_OVER
        return step

    def cause(self, error: JsonrailError) -> JsonrailError:
        """The error to give up with. Invalid replies that follow an ignored constraint have that as their cause."""
        if self._ignored and type(error) is errors.InvalidOutput:
            return ignored(error, self.endpoint.backend.name)
        return error

    def _after_output(self, error: errors.OutputError, reply: str) -> Next:
        assert self._mode
        assert self._profile
        match error:
            case errors.Truncated() if isinstance(error.__cause__, errors.ConnectionFailed):
                return self._after_server(error.__cause__)
            case errors.Refused() | errors.Runaway(kind="size"):
                return Next.RAISE
            case errors.Truncated() if error.keyword == "max_tokens":
                return Next.RAISE
            case errors.StringCut():
                *_, self._mode = self._modes
                return Next.RETRY
            case errors.Runaway(kind="whitespace" | "digits") if self._mode.constraint and self._profile.cuts_strings:
                self._mode = tightened(self._mode, self._profile) or next(self._modes)
                return Next.RETRY
            case errors.ConstraintIgnored():
                self._ignored = error
                self.endpoint.avoided.add(self._mode, _DOUBTFUL_FOR)
        # A model that is shown its loop goes on with it.
        looped = isinstance(error, errors.Runaway) and error.kind == "repetition"
        earlier = self.correction
        stuck = looped or bool(earlier and (earlier.stuck or earlier.reply == reply))
        self.correction = Correction("" if looped else reply, error, stuck)
        return Next.RETRY

    def _after_server(self, error: JsonrailError) -> Next:
        match error:
            case errors.AuthenticationError():
                return Next.RAISE
            case errors.ReasoningTimeout():
                return Next.FAIL_OVER
            case errors.FirstTokenTimeout() | errors.StallTimeout():
                self.endpoint.failed()
                if isinstance(error, errors.FirstTokenTimeout):
                    self._spare_compiler()
                return Next.RETRY if self._last else Next.FAIL_OVER
            case errors.ServerError(retryable=True):
                self.endpoint.failed()
                if isinstance(error, errors.ConnectionFailed) and not self._last:
                    return Next.FAIL_OVER
                self.delay = self._backoff() if error.retry_after is None else error.retry_after
                return Next.RETRY if self.delay <= (_PATIENCE_ALONE if self._last else _PATIENCE) else Next.FAIL_OVER
            case errors.ServerError():
                return Next.FAIL_OVER
        return Next.RAISE

    def _spare_compiler(self) -> None:
        if not (self._mode and self._mode.constraint and self._profile and self._profile.keeps_compiling):
            return
        if not isinstance(self._mode.constraint, JsonObject):
            self.endpoint.avoided.add(self._mode, _DOUBTFUL_FOR)
        self._mode = next(self._modes)

    def _backoff(self) -> float:
        import tenacity

        state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        state.attempt_number = self._counted
        first = self._settings.backoff
        return tenacity.wait_exponential(first, _LONGEST_BACKOFF)(state) * tenacity.wait_random(0.75, 1)(state)


def ignored(error: errors.InvalidOutput, backend: str) -> errors.ConstraintIgnored:
    named = errors.ConstraintIgnored(
        error.message,
        pointer=error.pointer,
        keyword=error.keyword,
        offset=error.offset,
        hint=f"{backend} ignored the constraint that it was sent. Check its dialect and version with `jsonrail probe`.",
    )
    named.partial, named.__cause__ = error.partial, error
    return named
