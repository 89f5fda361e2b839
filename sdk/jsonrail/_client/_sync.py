"""The blocking client: `Client`, called through a portal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, Literal, Self, Unpack, overload

from typing_extensions import TypeForm

from jsonrail._bulk._pool import Prompts
from jsonrail._client._async import BulkOptions, Client
from jsonrail._client._items import ItemT
from jsonrail._client._portal import Portal
from jsonrail._client._stream import Stream
from jsonrail._client._tracebacks import ShortTraceback
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._output import compile_output
from jsonrail._types._events import Event
from jsonrail._types._options import Options
from jsonrail._types._outputs import Output, T
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result
from jsonrail.backends._base import Backend
from jsonrail_schema import JsonrailError


class SyncStream(Generic[T]):
    """The reply to one blocking call. Use it in `with`: leaving the block closes the connection.

    The views share one reply, so each sees only what the others have not yet read.
    """

    def __init__(self, stream: Stream[T], portal: Portal) -> None:
        self._stream = stream
        self._portal = portal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._portal.finish(self._stream.__aexit__)

    def result(self) -> Result[T]:
        """Read the rest of the reply, and return the validated result."""
        return self._portal.call(self._stream.result)

    def events(self) -> Iterator[Event]:
        """Yield an event when reasoning or a string grows or a value is finished, and a `Restart` before a retry."""
        return self._portal.iterate(self._stream.events())

    @overload
    def partials(self, *, typed: Literal[True]) -> Iterator[T]: ...
    @overload
    def partials(self, *, typed: bool = False) -> Iterator[Any]: ...
    def partials(self, *, typed: bool = False) -> Iterator[Any]:
        """Yield the value so far, as plain dicts and lists that never change. The last one is the whole value.

        Args:
            typed: Whether to yield the output's own type instead. Its finished parts are validated, and a field that
                has not arrived is None, or an empty list.
        """
        return self._portal.iterate(self._stream.partials(typed=typed))

    @overload
    def items(self, pointer: str = "") -> Iterator[Any]: ...
    @overload
    def items(self, pointer: str, item_type: type[ItemT]) -> Iterator[ItemT]: ...
    @overload
    def items(self, pointer: str, item_type: TypeForm[ItemT]) -> Iterator[ItemT]: ...
    def items(self, pointer: str = "", item_type: Any = Any) -> Iterator[Any]:
        """Yield each finished element of the list at the JSON Pointer `pointer`, validated as its own type.

        An item cannot be taken back, so once one is out a failure raises instead of being retried.

        Args:
            pointer: Where the list is. For a `Tools` output, the default list is that of its calls.
            item_type: The type of the elements, for type checkers. Plain data, as from a JSON Schema, is validated as
                this type. An element of another class is a `ConfigError`.
        """
        return self._portal.iterate(self._stream.items(pointer, item_type))


class SyncClient:
    """Gets validated values from a model, without `await`. Threads may share one.

    Each backend is a `Remote`, a `Local` or a string such as `"openai:gpt-5.4-mini"`; those after the first are
    fallbacks. With none, it runs the default model on the local engine. Options are the defaults of its calls.

    Validators, checks, hooks and the inputs of `map` run on the thread that made the call.
    """

    def __init__(self, *backends: Backend | str, **options: Unpack[Options]) -> None:
        self._client = Client(*backends, **options)
        self._portal = Portal()

    def __repr__(self) -> str:
        return f"Sync{self._client!r}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def load(self) -> None:
        """Download and load the local models now, fallbacks included, rather than when a call first needs them."""
        self._portal.call(self._client.load)

    def close(self) -> None:
        """Close the backends' connections and unload their models."""
        if self._portal.started:
            self._portal.finish(self._client.aclose)
            self._portal.close()

    @overload
    def structured(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> T: ...
    @overload
    def structured(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> T: ...
    def structured(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Any:
        """The model's answer, as a valid `output`."""
        return self.generate(prompt, output, **options).value

    @overload
    def generate(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> Result[T]: ...
    @overload
    def generate(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> Result[T]: ...
    def generate(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Result[Any]:
        """Like `structured`, with the reply's evidence, text, repairs, usage, timings and attempts."""
        output = _compiled(output)
        return self._portal.call(lambda: self._client.generate(prompt, output, **options))

    @overload
    def stream(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> SyncStream[T]: ...
    @overload
    def stream(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> SyncStream[T]: ...
    def stream(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> SyncStream[Any]:
        """A call whose value can be watched as it grows. Use it in `with`."""
        return SyncStream(self._client.stream(prompt, output, **options), self._portal)

    @overload
    def map(
        self, prompts: Prompts, output: Output[T], **options: Unpack[BulkOptions[T]]
    ) -> list[Result[T] | JsonrailError]: ...
    @overload
    def map(
        self, prompts: Prompts, output: TypeForm[T], **options: Unpack[BulkOptions[T]]
    ) -> list[Result[T] | JsonrailError]: ...
    def map(self, prompts: Prompts, output: Any, **options: Unpack[BulkOptions]) -> list[Result[Any] | JsonrailError]:
        """Return a result or an error for each prompt, in the prompts' order.

        A 429 or an outage slows the calls down instead of failing them. After a refused key or an unknown model, the
        remaining prompts get that error without a request.

        Args:
            prompts: An iterable or async iterable of prompts and `Task`s.

        Keyword Args:
            concurrency (int): The most calls that run at once, 16 by default.
            progress (bool): Whether to show a progress bar on standard error.
            store (str | PathLike): A JSON Lines file that keeps each outcome, so that a later run can resume.
            retry_failed (bool): Whether to ask again where the store has a rejected reply.
        """
        output = _compiled(output)
        return self._portal.call(lambda: self._client.map(prompts, output, **options))

    @overload
    def as_completed(
        self, prompts: Prompts, output: Output[T], **options: Unpack[BulkOptions[T]]
    ) -> AbstractContextManager[Iterator[tuple[int, Result[T] | JsonrailError]]]: ...
    @overload
    def as_completed(
        self, prompts: Prompts, output: TypeForm[T], **options: Unpack[BulkOptions[T]]
    ) -> AbstractContextManager[Iterator[tuple[int, Result[T] | JsonrailError]]]: ...
    @contextmanager
    def as_completed(
        self, prompts: Prompts, output: Any, **options: Unpack[BulkOptions]
    ) -> Iterator[Iterator[tuple[int, Result[Any] | JsonrailError]]]:
        """Like `map` in constant memory: `with` gives `(index, outcome)` pairs as the calls finish."""
        output = _compiled(output)
        with self._portal.iterate_inside(self._client.as_completed(prompts, output, **options)) as done:
            yield done


def _compiled(output: Any) -> CompiledOutput:
    """Compile an output on the caller's thread, since a type's own hooks may take part in its schema."""
    with ShortTraceback():
        return compile_output(output)
