"""What happens to each input of `map` or `as_completed`: it is looked up in the store, or asked and then stored."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeGuard

from jsonrail._bulk._pool import Outcome
from jsonrail._bulk._row import Row
from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._calls.throttling._slots import current_slot
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._strategies import Shelf, answer, check_calibration
from jsonrail._strategies._escalation import SecondModels, escalated
from jsonrail._types._errors import AuthenticationError, ModelNotFound, RateLimited
from jsonrail._types._options import Settings, Task
from jsonrail._types._prompts import Prompt
from jsonrail_schema import JsonrailError, SchemaError

if TYPE_CHECKING:
    from jsonrail._bulk.store import Store

#: A firewall gives a 403 for what one prompt says. Only this many in a row show that the key is refused.
_MOST_FORBIDDEN_IN_A_ROW = 24


def is_fatal(outcome: object) -> TypeGuard[JsonrailError]:
    """Say whether an outcome is an error that every input would get. It stops further requests, and is not stored."""
    if isinstance(outcome, RateLimited):
        return outcome.status is not None and not outcome.retryable  # The quota is spent.
    return isinstance(outcome, SchemaError | AuthenticationError | ModelNotFound) and not _was_forbidden(outcome)


def _was_forbidden(outcome: object) -> bool:
    """Say whether the input's own request got a 403."""
    return isinstance(outcome, AuthenticationError) and outcome.status == 403 and bool(outcome.attempts)


class BulkRun:
    """The state that the inputs of one `map` or `as_completed` share."""

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        second_models: SecondModels,
        compiled: CompiledOutput,
        settings: Settings,
        store: Store | None,
    ) -> None:
        self._second_models = second_models
        self._endpoints = endpoints
        self._compiled = compiled
        self._settings = settings
        self._store = store
        self._fatal_error: JsonrailError | None = None
        self._forbidden_in_a_row = 0
        for endpoint in filter(None, (*endpoints, second_models.endpoint_for(settings))):
            endpoint.throttles.renew_patience()

    async def outcome_of(self, index: int, given: Prompt | Task) -> Outcome:
        """Return an input's result or error. A bug in the caller's code is raised, with a note that names the input."""
        task = given if isinstance(given, Task) else Task(given)
        if self._store:
            self._store.raise_write_error()
        try:
            outcome = await self._look_up_or_ask(index, task)
        except Exception as bug:
            named = "" if task.id is None else f" (id {task.id!r})"
            bug.add_note(f"This was raised for the input at index {index}{named}.")
            raise
        self._forbidden_in_a_row = self._forbidden_in_a_row + 1 if _was_forbidden(outcome) else 0
        if isinstance(outcome, Answer):
            return outcome.result()
        _drop_tracebacks(outcome)
        if is_fatal(outcome) or self._forbidden_in_a_row >= _MOST_FORBIDDEN_IN_A_ROW:
            # The inputs that follow make no requests, so their error has no attempts.
            self._fatal_error = copy.copy(outcome)
            self._fatal_error.attempts = ()
        return outcome

    async def _look_up_or_ask(self, index: int, task: Task) -> Answer | JsonrailError:
        store = self._store
        try:
            if isinstance(task, Row) and task.error:
                raise task.error
            settings = self._settings.updated(task.options)
            question = await Question.prepare(task.prompt, self._compiled, settings, task)
            check_calibration(settings.calibration, self._compiled, self._endpoints)
        except JsonrailError as error:
            if store:
                store.keep(store.place_of(index, task, None), None, error)
            return error
        if store is None:
            return await self._ask(question)

        place = store.place_of(index, task, question)
        if stored := await store.find(place, question):
            if isinstance(stored, Answer) and stored.first and store.awaits_escalation(place):
                stored = await escalated(stored.first, self._second_models.endpoint_for(question.settings))
                if stored.escalated and not stored.escalation_error:
                    await store.keep_answer(place, question, stored)
            return stored
        current_slot.get().failed_alone_before = store.failed_alone(place)
        answered = await self._ask(question, store.shelf_at(place))
        if isinstance(answered, Answer):
            await store.keep_answer(place, question, answered)
        elif not is_fatal(answered):
            store.keep(place, question, answered)
        return answered

    async def _ask(self, question: Question, shelf: Shelf | None = None) -> Answer | JsonrailError:
        if self._fatal_error:
            return self._fatal_error
        try:
            second = self._second_models.endpoint_for(question.settings)
            return await escalated(await answer(question, self._endpoints, shelf), second)
        except JsonrailError as error:
            return error


def _drop_tracebacks(outcome: JsonrailError) -> None:
    """A traceback keeps its call's frames alive, and with them the guard and the indexes of the source."""
    errors: list[BaseException] = [outcome, *(attempt.error for attempt in outcome.attempts if attempt.error)]
    for error in errors:
        error.__traceback__ = None
        # Pydantic's error holds those that validators have raised.
        details = error.errors() if hasattr(error, "error_count") and hasattr(error, "errors") else []
        inner = [detail.get("ctx", {}).get("error") for detail in details]
        linked = [error.__cause__, error.__context__, *inner]
        errors += [each for each in linked if isinstance(each, BaseException) and each not in errors]
