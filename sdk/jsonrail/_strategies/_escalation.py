"""Asks a second model when the first one's answer has a doubtful value."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import anyio

from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls._size import in_thread
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._strategies import answer
from jsonrail._strategies._evidence import with_conflicts
from jsonrail._strategies._follow_ups import in_time_left
from jsonrail._types._errors import RateLimited
from jsonrail._types._evidence import Evidence
from jsonrail._types._options import Settings
from jsonrail._types._result import Attempt, Timings
from jsonrail.backends._base import Backend
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import child_pointer, split_pointer

logger = logging.getLogger("jsonrail")


class SecondModels:
    """The models that one client escalates to."""

    def __init__(self, defaults: Settings, to_backend: Callable[[Any], Backend]) -> None:
        self._to_backend = to_backend
        self._default = defaults.escalate
        #: The client's own: its default, and those that it has made of a call's string.
        self._kept: dict[str | None, Endpoint] = {}
        self.endpoint_for(defaults)

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(self._kept.values())

    def endpoint_for(self, settings: Settings) -> Endpoint | None:
        """Return a call's second model, if it has one. A mistake in its name raises."""
        given = settings.escalate
        if not given:
            return None
        if not isinstance(given, str) and given is not self._default:
            return Endpoint(self._to_backend(given))
        name = given if isinstance(given, str) else None
        if name not in self._kept:
            self._kept[name] = Endpoint(self._to_backend(given))
        return self._kept[name]


async def escalated(first: Answer, endpoint: Endpoint | None) -> Answer:
    """Return the second model's answer if the first has a doubtful value, with the attempts of both."""
    doubts = first.result().doubtful() if endpoint else []
    question = in_time_left(first) if doubts else None
    if not (endpoint and question):
        return first
    settings = replace(question.settings, escalate=False, calibration=None, evidence=True, samples=1)
    started = anyio.current_time()
    failed: list[Attempt] = []
    second = await _ask(replace(question, settings=settings), endpoint, failed)
    timings = Timings(first.timings.first_token, first.timings.total + anyio.current_time() - started)
    if isinstance(second, JsonrailError):
        attempts = (*failed, *first.attempts)
        return replace(first, attempts=attempts, timings=timings, escalated=True, first=first, escalation_error=second)
    second = await in_thread(_compared, second, first, set(doubts))
    attempts = (*first.attempts, *failed, *second.attempts)
    return replace(second, question=first.question, attempts=attempts, timings=timings, escalated=True, first=first)


async def _ask(question: Question, endpoint: Endpoint, failed: list[Attempt]) -> Answer | JsonrailError:
    """Bulk work waits out a rate limit here, but not an outage, since it has an answer to go on with."""
    try:
        return await answer(replace(question, is_patient=False), [endpoint])
    except JsonrailError as error:
        failed += error.attempts
        failure = error
    if question.task and isinstance(failure, RateLimited) and failure.retryable:
        try:
            return await answer(question, [endpoint])
        except JsonrailError as error:
            failed += error.attempts
            failure = error
    logger.warning("The escalation to %s failed with %s.", endpoint.backend.name, type(failure).__name__)
    return failure


def _compared(second: Answer, first: Answer, doubts: set[str]) -> Answer:
    """Note for each value whether both models gave it. Overruling a value that was not doubtful is a conflict."""
    from jsonrail._evidence._gather import agreement_by_pointer

    assert first.evidence is not None
    assert second.evidence is not None
    output = first.question.output
    shares = agreement_by_pointer(second.data, [first.data], output)
    evidence = {}
    for pointer, found in second.evidence.items():
        evidence[pointer] = replace(found, agreement=shares.get(pointer))
        earlier = first.evidence.get(pointer)
        is_contested = pointer in second.conflicts or pointer in second.uncovered or found.left_out
        if earlier and earlier.value == found.value and pointer not in doubts and not is_contested:
            # The first model's value would have been accepted, and a second that agrees is no cause for doubt.
            evidence[pointer] = replace(evidence[pointer], confidence=max(found.confidence, earlier.confidence))

    overruled: dict[str, list[Evidence]] = {}
    for pointer, share in agreement_by_pointer(first.data, [second.data], output).items():
        earlier = first.evidence.get(pointer)
        if share < 1 and earlier and earlier.value is not None and pointer not in doubts:
            overruled.setdefault(_place_in(second.data, pointer), []).append(earlier)
    # These confidences draw on both answers, so no calibration can make them again from features.
    return with_conflicts(replace(second, evidence=evidence, features=None), overruled)


def _place_in(data: Any, pointer: str) -> str:
    """Follow a pointer of the other answer through objects. It stops at a list, whose items may have other indexes."""
    place = ""
    for key in split_pointer(pointer):
        if not isinstance(data, Mapping):
            break
        place, data = child_pointer(place, key), data.get(key)
    return place
