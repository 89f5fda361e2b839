"""A call in progress, seen as events, partial values or finished items."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Any, Generic, Self, cast

from jsonrail._client._items import Items
from jsonrail._types._errors import ConfigError, InvalidOutput
from jsonrail._types._options import Settings
from jsonrail._types._outputs import T
from jsonrail._types._result import Result
from jsonrail.calls._endpoint import Endpoint
from jsonrail.calls._job import OutputJob
from jsonrail.calls._loop import Call
from jsonrail.calls._pacing import Pacer
from jsonrail.guard import Event, Restart
from jsonrail_schema import JsonrailError


class Stream(Generic[T]):
    """The reply to one call. Use it in `async with`: leaving the block closes the connection.

    The views share one reply, so each sees only what the others have not yet read.
    """

    def __init__(self, endpoints: Sequence[Endpoint], job: OutputJob, settings: Settings) -> None:
        self._job = job
        self._call = Call(endpoints, job, settings)
        self._steps = self._call.steps()
        self._unread: deque[Event] = deque()
        self._outcome: Result[T] | JsonrailError | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._steps.aclose()

    async def result(self) -> Result[T]:
        """Read the rest of the reply and return the validated result."""
        while await self._advance():
            self._unread.clear()
        return cast("Result[T]", self._outcome)

    async def events(self) -> AsyncIterator[Event]:
        """Text added to a string, a value finished, and a `Restart` when all that came before is void."""
        while self._unread or await self._advance():
            while self._unread:
                yield self._unread.popleft()

    async def partials(self) -> AsyncIterator[Any]:
        """The value so far, as plain dicts and lists that never change. The last one is the whole value."""
        pacer = Pacer()
        going = True
        while going:
            going = await self._advance()
            self._unread.clear()
            reading = self._job.reading
            if (partial := pacer.partial(reading, final=not going)) is not Pacer.NOTHING:
                yield partial

    async def items(self, pointer: str = "") -> AsyncIterator[Any]:
        """Each finished element of the list at `pointer`, validated as its own type.

        An item cannot be taken back, so once one is out a failure raises instead of being retried.
        """
        items = Items(self._job.compiled, pointer)
        going = True
        while going:
            going = bool(self._unread) or await self._advance()
            guard = self._job.reading.guard
            try:
                while self._unread:
                    items.note(self._unread.popleft())
                # After prose the list may be a draft, so its items wait for the end of the reply.
                for item in () if going and guard.tentative else items.ready(guard):
                    self._call.committed = True
                    yield item
            except InvalidOutput as error:
                if not going:
                    raise
                await self._advance(error)
        for item in items.rest(self._job.reading.value):
            yield item

    async def _advance(self, fault: JsonrailError | None = None) -> bool:
        """Read one more step, or fail the current attempt with `fault`. False when the call has succeeded."""
        if isinstance(self._outcome, JsonrailError):
            raise self._outcome
        if self._outcome:
            return False
        try:
            if fault:
                self._unread.clear()
            step = await (self._steps.athrow(fault) if fault else anext(self._steps))
        except StopAsyncIteration:
            self._outcome = self._ending()
            return await self._advance()
        except JsonrailError as error:
            self._outcome = error
            raise
        self._unread.extend([step] if isinstance(step, Restart) else step)
        return True

    def _ending(self) -> Result[T] | JsonrailError:
        attempts = tuple(self._call.attempts)
        if not attempts or attempts[-1].error:
            return ConfigError(
                "The stream was closed before its reply was whole.",
                hint="Await stream.result() inside the `async with` block.",
            )
        reading = self._job.reading
        return Result(
            value=cast(T, reading.value),
            text=attempts[-1].text,
            reasoning=reading.reasoning,
            repairs=reading.guard.repairs,
            timings=self._call.timings,
            attempts=attempts,
        )
