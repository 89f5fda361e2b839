"""What the attempt loop needs of a call: a request for each attempt, and a handler for its reply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar

from jsonrail._calls._modes import Mode
from jsonrail._calls._size import LONG_SOURCE, has_many_quotes
from jsonrail._calls.judging._cut_strings import CutStringDetector
from jsonrail._calls.judging._guarded_reply import Reading
from jsonrail._calls.prompting._correction import Correction
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._options import Settings
from jsonrail.backends._base import Delta, Profile, Request
from jsonrail_schema import JsonrailError

if TYPE_CHECKING:
    from jsonrail._sources import Source

#: What a reply's handler yields to the call's consumer, such as a list of events.
StepT = TypeVar("StepT")
StepT_co = TypeVar("StepT_co", covariant=True)


class ReplyHandler(Protocol[StepT_co]):
    """Judges one reply as it arrives, and turns it into steps for the call's consumer.

    `take` and `end` are generators. Making a step may run the caller's validators.
    """

    @property
    def text(self) -> str:
        """The reply so far, as the model wrote it."""

    @property
    def thinking(self) -> bool:
        """The latest text was reasoning, not the answer."""

    @property
    def complete(self) -> bool:
        """The answer is whole, whether or not the server goes on to say so."""

    @property
    def settled(self) -> bool:
        """The answer is whole and only noise follows, so reading can stop."""

    def snapshot(self) -> Any:
        """Return the value so far."""

    def take(self, delta: Delta) -> Iterator[StepT_co]:
        """Read more of the reply. This raises an `OutputError` once the reply is hopeless."""

    def end(self) -> Iterator[StepT_co]:
        """Judge the whole reply, and give the last steps."""


ReplyT_co = TypeVar("ReplyT_co", bound=ReplyHandler[Any], covariant=True)


@dataclass(frozen=True)
class ModelMistake:
    """The reply was rejected, and the same model is to be told why."""

    correction: Correction


@dataclass(frozen=True)
class CheckFailed:
    """The reply was valid, and the caller's `check` has rejected it as a whole."""

    correction: Correction


@dataclass(frozen=True)
class Interrupted:
    """The model made no mistake. The server failed, or the mode has changed."""


@dataclass(frozen=True)
class FailedOver:
    """The call has moved to a fallback, which is not shown another model's mistakes."""


#: Why an attempt has failed, when another is to follow.
Failure: TypeAlias = ModelMistake | CheckFailed | Interrupted | FailedOver


class Job(ABC, Generic[ReplyT_co]):
    """What a call asks for. `Client` has one kind of job, and `wrap` has another.

    Its replies are read with the `options`, and their `Quoted` values, if they can have any, are in `quoted_from`.
    """

    #: What is learned about a constraint from one call holds only for calls of the same kind.
    kind: Hashable = None
    #: About how many tokens the prompt has, for a limit on those.
    prompt_tokens = 0
    #: The call is one of many, so a 429 or an outage costs it time and not attempts.
    is_bulk = False
    #: The id of the call's `Task`, in bulk work.
    task_id: Any = None
    #: Validating a reply runs the caller's function, so no second reply may follow one that has passed.
    has_side_effects = False
    #: Judging a reply may run the caller's own code.
    has_validators = False
    #: How often a `ServerError` is retried, if that is counted apart from `max_attempts`.
    server_retries: int | None = None

    def __init__(self, settings: Settings, options: GuardOptions, quoted_from: Source | None, is_large: bool) -> None:
        self.settings = settings
        self.options = options
        self._long_source = quoted_from if quoted_from and len(quoted_from.text) > LONG_SOURCE else None
        #: Building a request takes long enough to belong in a worker thread.
        self.is_large = is_large or self._long_source is not None or has_many_quotes(options.prompt)

    @abstractmethod
    def modes(self, profile: Profile) -> Iterator[Mode]:
        """Yield the ways to ask a backend of this profile, the most constrained first."""

    @abstractmethod
    def begin(self, reading: Reading, mode: Mode, correction: Correction | None) -> tuple[Request, ReplyT_co]:
        """Build the request of one attempt, and the handler for its reply."""

    async def check(self, reply: Any) -> JsonrailError | None:
        """Run the `check` of the settings on a valid reply. The objection that it returns fails the attempt."""
        return None

    def make_room(self, error: JsonrailError, reply: str) -> bool:
        """Shorten what we have added to the prompt, if that may be why an attempt failed. Say whether it was done."""
        return False

    def failed(self, reply: Any, failure: Failure) -> None:
        """Hear why another attempt follows. `reply` is the failed one's handler, or `None` if it never began."""

    def reading(self, backend: str, profile: Profile, correction: Correction | None) -> Reading:
        """Say how the next reply is to be read. Only a backend whose grammar can cut strings needs a detector."""
        if self._long_source:
            # This method then runs in a worker thread, while the guard's lookups will not.
            self._long_source.prepare()
        options = self.options
        if correction and correction.collect_all_errors:
            options = replace(options, all_errors=True)
        cut_detector = self._cut_detector if profile.cuts_strings else None
        rejections = correction.rejections if correction else 0
        return Reading(
            backend, profile, options, cut_detector, may_be_retried=rejections + 1 < self.settings.max_attempts
        )

    @cached_property
    def _cut_detector(self) -> CutStringDetector:
        return CutStringDetector(self.options.prompt)
