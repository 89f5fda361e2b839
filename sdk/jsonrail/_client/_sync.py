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
from jsonrail._types._events import Event
from jsonrail._types._options import Options
from jsonrail._types._outputs import Output, T
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result
from jsonrail.backends._base import Backend
from jsonrail_schema import JsonrailError


class SyncStream(Generic[T]):
    """A blocking `Stream`. Use it in `with`."""

    def __init__(self, stream: Stream[T], portal: Portal) -> None:
        self._stream = stream
        self._portal = portal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._portal.call(self._stream.__aexit__)

    def result(self) -> Result[T]:
        """See `Stream.result`."""
        return self._portal.call(self._stream.result)

    def events(self) -> Iterator[Event]:
        """See `Stream.events`."""
        return self._portal.iterate(self._stream.events())

    @overload
    def partials(self, *, typed: Literal[True]) -> Iterator[T]: ...
    @overload
    def partials(self, *, typed: bool = False) -> Iterator[Any]: ...
    def partials(self, *, typed: bool = False) -> Iterator[Any]:
        """See `Stream.partials`."""
        return self._portal.iterate(self._stream.partials(typed=typed))

    @overload
    def items(self, pointer: str = "") -> Iterator[Any]: ...
    @overload
    def items(self, pointer: str, item_type: type[ItemT]) -> Iterator[ItemT]: ...
    @overload
    def items(self, pointer: str, item_type: TypeForm[ItemT]) -> Iterator[ItemT]: ...
    def items(self, pointer: str = "", item_type: Any = Any) -> Iterator[Any]:
        """See `Stream.items`."""
        return self._portal.iterate(self._stream.items(pointer, item_type))


class SyncClient:
    """`Client` for scripts and notebooks: the same arguments and methods, blocking. Threads may share one."""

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
        """See `Client.load`."""
        self._portal.call(self._client.load)

    def close(self) -> None:
        """Close the backends and stop the client's thread."""
        if self._portal.started:
            self._portal.call(self._client.aclose)
            self._portal.close()

    @overload
    def structured(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> T: ...
    @overload
    def structured(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> T: ...
    def structured(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Any:
        """See `Client.structured`."""
        return self.generate(prompt, output, **options).value

    @overload
    def generate(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> Result[T]: ...
    @overload
    def generate(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> Result[T]: ...
    def generate(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Result[Any]:
        """See `Client.generate`."""
        return self._portal.call(lambda: self._client.generate(prompt, output, **options))

    @overload
    def stream(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> SyncStream[T]: ...
    @overload
    def stream(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> SyncStream[T]: ...
    def stream(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> SyncStream[Any]:
        """See `Client.stream`."""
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
        """See `Client.map`."""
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
        """See `Client.as_completed`."""
        with self._portal.iterate_inside(self._client.as_completed(prompts, output, **options)) as done:
            yield done
