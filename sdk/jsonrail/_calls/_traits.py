"""What the attempt loop needs to know about a call, besides its job and the caller's options."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any

from jsonrail_schema import JsonrailError


@dataclass(frozen=True, kw_only=True)
class CallTraits:
    #: What is learned about a constraint from one call holds only for calls of the same kind.
    kind: Hashable = None
    #: Building a request takes long enough to belong in a worker thread.
    large: bool = False
    #: About how many tokens the prompt has, for a limit on those.
    prompt_tokens: int = 0
    #: The call is one of many, so a 429 or an outage costs it time and not attempts.
    bulk: bool = False
    #: Validating a reply runs the caller's function, so no second reply may follow one that has passed.
    has_side_effects: bool = False
    #: The id of the call's `Task`, in bulk work.
    task_id: Any = None
    #: Runs the caller's check on each valid reply. The objection that it returns fails the attempt.
    check: Callable[[Any], Awaitable[JsonrailError | None]] | None = None
    #: How often a `ServerError` is retried, if that is counted apart from `max_attempts`.
    server_retries: int | None = None
    #: Says whether the consumer could still use another reply after this error.
    can_retry: Callable[[JsonrailError], bool] | None = None
    #: It is awaited before each retry, with the error and the seconds of the wait that follows.
    on_retry: Callable[[JsonrailError, float], Awaitable[None]] | None = None
