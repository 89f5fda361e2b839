"""A call in progress, seen as events, partial values or finished items.

The attempt loop is a generator, and nothing runs unless a view pulls on it. `_advance` takes one step from it, and puts
that step's events in a queue. Each view is a loop around `_advance`: `events` empties the queue to its caller, `items`
picks finished elements from it, and `partials` and `result` discard it and look at the reply itself. When the generator
ends, its outcome is kept, so that every later read gives the same result or error.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, cast, overload

from typing_extensions import TypeForm

from jsonrail._calls._ask import answer_of, call_for
from jsonrail._calls._question import Question
from jsonrail._calls._size import in_thread
from jsonrail._calls.judging._partials import GrowingReply, PartialValues
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._client._items import Items, ItemT
from jsonrail._client._tracebacks import shorten
from jsonrail._outputs._kinds import ToolsOutput
from jsonrail._strategies import check_calibration, point_to_documents, scored, streamed
from jsonrail._threads._caller import EachOnCaller, on_caller
from jsonrail._types._errors import ConfigError, InvalidOutput, PromptTooLong, StringCut
from jsonrail._types._events import Event, Restart
from jsonrail._types._outputs import T
from jsonrail._types._result import Result
from jsonrail._types._tools import ToolCall
from jsonrail_schema import JsonrailError

if TYPE_CHECKING:
    from jsonrail._strategies.parts._reader import Reader
    from jsonrail._strategies.parts._streaming import PartsReply


class Stream(Generic[T]):
    """The reply to one call. Use it in `async with`: leaving the block closes the connection.

    The views share one reply, so each sees only what the others have not yet read.
    """

    def __init__(
        self, endpoints: Sequence[Endpoint], make_question: Callable[[], Question], *, slow_to_make: bool
    ) -> None:
        self._endpoints = endpoints
        self._make_question = make_question
        self._unread: deque[Event] = deque()
        self._outcome: Result[T] | JsonrailError | None = None
        self._started = False
        #: `items` has handed out something that it cannot take back.
        self._is_committed = False
        #: What reads a document in parts, and its reply once the document has turned out not to fit.
        self._reader: Reader | None = None
        self._parts: PartsReply | None = None
        # Mistakes in the arguments raise here, unless finding them would hold the event loop for long.
        if not slow_to_make:
            self._start(make_question())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._started:
            await self._steps.aclose()
        else:
            self._outcome = _closed_too_soon()

    async def result(self) -> Result[T]:
        """Read the rest of the reply, and return the validated result."""
        while await self._advance():
            self._unread.clear()
        return cast("Result[T]", self._outcome)

    async def events(self) -> AsyncIterator[Event]:
        """Yield an event when reasoning or a string grows or a value is finished, and a `Restart` before a retry."""
        while self._unread or await self._advance():
            while self._unread:
                yield self._unread.popleft()

    @overload
    def partials(self, *, typed: Literal[True]) -> AsyncIterator[T]: ...
    @overload
    def partials(self, *, typed: bool = False) -> AsyncIterator[Any]: ...
    async def partials(self, *, typed: bool = False) -> AsyncIterator[Any]:
        """Yield the value so far, as plain dicts and lists that never change. The last one is the whole value.

        Args:
            typed: Whether to yield the output's own type instead. Its finished parts are validated, and a field that
                has not arrived is None, or an empty list.
        """
        await self._ensure_started()
        values = PartialValues("typed" if typed and not self._question.output.gives_plain_data else "plain")
        is_running = True
        while is_running:
            is_running = await self._advance()
            self._unread.clear()
            take = partial(values.partial, self._reply, final=not is_running)
            value = await on_caller(take) if typed else take()
            if value is not PartialValues.NOTHING:
                yield value

    @overload
    def items(self, pointer: str = "") -> AsyncIterator[Any]: ...
    @overload
    def items(self, pointer: str, item_type: type[ItemT]) -> AsyncIterator[ItemT]: ...
    @overload
    def items(self, pointer: str, item_type: TypeForm[ItemT]) -> AsyncIterator[ItemT]: ...
    async def items(self, pointer: str = "", item_type: Any = Any) -> AsyncIterator[Any]:
        """Yield each finished element of the list at the JSON Pointer `pointer`, validated as its own type.

        An item cannot be taken back, so once one is out a failure raises instead of being retried.

        Args:
            pointer: Where the list is. For a `Tools` output, the default list is that of its calls.
            item_type: The type of the elements, for type checkers. Plain data, as from a JSON Schema, is validated as
                this type. An element of another class is a `ConfigError`.
        """
        await self._ensure_started()
        items = Items(self._question.output, pointer, item_type, self._question.settings.context)
        while self._unread or await self._advance():
            try:
                while self._unread:
                    items.note(self._unread.popleft())
                if not items.has_finished or self._items_must_wait():
                    continue
                async for item in EachOnCaller(items.ready(self._reply)):
                    # A retry keeps the tool calls that are out, so they do not rule one out.
                    self._is_committed = not isinstance(item, ToolCall)
                    yield item
            except InvalidOutput as error:
                await self._fail_attempt(error)
        async for item in EachOnCaller(items.ready(self._reply)):
            yield item
        for item in await on_caller(items.rest, self._reply.value):
            yield item

    @property
    def _reply(self) -> GrowingReply:
        return self._parts or self._call.reply

    def _items_must_wait(self) -> bool:
        """A list after prose may be a draft, and a tool call must not be run before the caller's check has seen it."""
        if isinstance(self._question.output, ToolsOutput):
            return self._question.settings.check is not None
        return self._reply.tentative

    async def _fail_attempt(self, error: InvalidOutput) -> None:
        """Raise the error inside the attempt loop, which treats it like one of the guard's."""
        self._unread.clear()
        await self._take(self._steps.athrow(error))

    def _can_retry(self, error: JsonrailError) -> bool:
        # A cut string is only a suspicion. The reply may be right, and a second one can show that.
        return not self._is_committed or isinstance(error, StringCut)

    def _start(self, question: Question) -> None:
        check_calibration(question.settings.calibration, question.output, self._endpoints)
        self._question = question
        self._call = call_for(question, self._endpoints, self._can_retry)
        self._steps = self._call.steps()
        self._started = True

    async def _ensure_started(self) -> None:
        """Compile a large output in a worker thread, so that other calls are not held up."""
        if not self._started:
            self._start(await in_thread(self._make_question))
        if self._question.material and self._reader is None:
            from jsonrail._strategies.parts._reader import Reader

            reader = Reader(self._question, self._endpoints)
            if not await reader.fits():
                self._read_in_parts(reader)
            self._reader = reader

    def _read_in_parts(self, reader: Reader) -> None:
        from jsonrail._strategies.parts._streaming import PartsReply

        self._parts = PartsReply(self._question, reader)
        self._steps = self._parts.steps()

    async def _go_on_in_parts(self, error: JsonrailError) -> JsonrailError | None:
        """After a document's one request has failed, start again in parts, or return the error to end with."""
        if self._reader is None and isinstance(error, PromptTooLong):
            point_to_documents(error)
        if self._reader is None or self._parts:
            return error
        try:
            await self._reader.divide_after(error)
        except JsonrailError as final:
            return final
        self._read_in_parts(self._reader)
        if any(attempt.text for attempt in error.attempts):
            self._unread.append(Restart(error.message))
        return None

    async def _advance(self) -> bool:
        """Read one more step of the call. Returns False once the call has succeeded, and raises if it has failed."""
        if self._outcome is None:
            await self._ensure_started()
            await self._take(anext(self._steps))
        if isinstance(self._outcome, JsonrailError):
            shorten(self._outcome)
            raise self._outcome
        return self._outcome is None

    async def _take(self, next_step: Awaitable[list[Event] | Restart]) -> None:
        """Queue the events of the next step, or note how the call has ended."""
        try:
            step = await next_step
        except StopAsyncIteration:
            self._outcome = await self._conclude()
        except JsonrailError as error:
            self._outcome = await self._go_on_in_parts(error)
        else:
            self._unread.extend([step] if isinstance(step, Restart) else step)

    async def _conclude(self) -> Result[T] | JsonrailError:
        if self._parts:
            answer = self._parts.answer
            return (await scored(answer, self._endpoints)).result() if answer else _closed_too_soon()
        attempts = self._call.attempts
        if not attempts or attempts[-1].error:
            return _closed_too_soon()
        return (await scored(await streamed(answer_of(self._question, self._call)), self._endpoints)).result()


def _closed_too_soon() -> ConfigError:
    return ConfigError(
        "The stream was closed before its reply was whole.", hint="Await stream.result() inside the `async with` block."
    )
