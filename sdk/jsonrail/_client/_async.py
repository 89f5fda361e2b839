"""The async client."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, Self, Unpack, overload

import anyio
from typing_extensions import TypeForm

from jsonrail._client import _bulk
from jsonrail._client._samples import best_of
from jsonrail._client._stream import Stream
from jsonrail._compiling._output import compile_output
from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Options, Settings
from jsonrail._types._outputs import Output, T
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result
from jsonrail.backends._base import Backend
from jsonrail.backends.local import Local
from jsonrail.backends.remote import DIALECTS, Remote
from jsonrail.calls._endpoint import Endpoint
from jsonrail.calls._job import OutputJob
from jsonrail_schema import JsonrailError


class Client:
    """Gets validated values from a model.

    Each backend is a `Remote`, a `Local` or a string such as `"openai:gpt-4o-mini"`; those after the first are
    fallbacks. With none, it runs the default model on the local engine. Options are the defaults of its calls.
    """

    def __init__(self, *backends: Backend | str, **options: Unpack[Options]) -> None:
        self._settings = Settings().updated(options)
        self._endpoints = [Endpoint(to_backend(backend)) for backend in backends or [Local()]]

    def __repr__(self) -> str:
        return f"Client({', '.join(endpoint.backend.name for endpoint in self._endpoints)})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def load(self) -> None:
        """Download and load the local models now, fallbacks included, rather than when a call first needs them."""
        for endpoint in self._endpoints:
            await endpoint.backend.load()

    async def aclose(self) -> None:
        """Close the backends' connections and unload their models."""
        with anyio.CancelScope(shield=True):
            for endpoint in self._endpoints:
                await endpoint.backend.aclose()

    @overload
    async def structured(self, prompt: Prompt, output: Output[T], **options: Unpack[Options]) -> T: ...
    @overload
    async def structured(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options]) -> T: ...
    async def structured(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Any:
        """The model's answer, as a valid `output`."""
        return (await self.generate(prompt, output, **options)).value

    @overload
    async def generate(self, prompt: Prompt, output: Output[T], **options: Unpack[Options]) -> Result[T]: ...
    @overload
    async def generate(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options]) -> Result[T]: ...
    async def generate(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Result[Any]:
        """Like `structured`, with the reply's evidence, text, repairs, usage, timings and attempts."""
        return await self._generate(prompt, output, self._settings.updated(options))

    @overload
    def stream(self, prompt: Prompt, output: Output[T], **options: Unpack[Options]) -> Stream[T]: ...
    @overload
    def stream(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options]) -> Stream[T]: ...
    def stream(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Stream[Any]:
        """A call whose value can be watched as it grows. Use it in `async with`."""
        settings = self._settings.updated(options)
        if settings.samples > 1:
            raise ConfigError(
                "A call with several samples cannot be streamed, since its value is chosen only at the end.",
                hint="Use generate, or pass samples=1.",
            )
        return Stream(self._endpoints, OutputJob(prompt, output, settings), settings)

    @overload
    async def map(
        self,
        prompts: _bulk.Prompts,
        output: Output[T],
        *,
        concurrency: int = ...,
        progress: bool = ...,
        **options: Unpack[Options],
    ) -> list[Result[T] | JsonrailError]: ...
    @overload
    async def map(
        self,
        prompts: _bulk.Prompts,
        output: TypeForm[T],
        *,
        concurrency: int = ...,
        progress: bool = ...,
        **options: Unpack[Options],
    ) -> list[Result[T] | JsonrailError]: ...
    async def map(
        self,
        prompts: _bulk.Prompts,
        output: Any,
        *,
        concurrency: int = 16,
        progress: bool = False,
        **options: Unpack[Options],
    ) -> list[Result[Any] | JsonrailError]:
        """A result or an error for each prompt, in the prompts' order."""
        async with self.as_completed(prompts, output, concurrency=concurrency, progress=progress, **options) as done:
            outcomes = {index: outcome async for index, outcome in done}
        return [outcomes[index] for index in range(len(outcomes))]

    @overload
    def as_completed(
        self,
        prompts: _bulk.Prompts,
        output: Output[T],
        *,
        concurrency: int = ...,
        progress: bool = ...,
        **options: Unpack[Options],
    ) -> AbstractAsyncContextManager[AsyncIterator[tuple[int, Result[T] | JsonrailError]]]: ...
    @overload
    def as_completed(
        self,
        prompts: _bulk.Prompts,
        output: TypeForm[T],
        *,
        concurrency: int = ...,
        progress: bool = ...,
        **options: Unpack[Options],
    ) -> AbstractAsyncContextManager[AsyncIterator[tuple[int, Result[T] | JsonrailError]]]: ...
    def as_completed(
        self,
        prompts: _bulk.Prompts,
        output: Any,
        *,
        concurrency: int = 16,
        progress: bool = False,
        **options: Unpack[Options],
    ) -> AbstractAsyncContextManager[AsyncIterator[tuple[int, Result[Any] | JsonrailError]]]:
        """Like `map` in constant memory: `async with` gives `(index, outcome)` pairs as the calls finish."""
        # A mistake in the output or the options would fail every prompt, so it raises here.
        compiled, settings = compile_output(output), self._settings.updated(options)

        async def call(prompt: Prompt) -> Result[Any]:
            return await self._generate(prompt, compiled, settings)

        return _bulk.as_completed(prompts, call, concurrency, progress)

    async def _generate(self, prompt: Prompt, output: Any, settings: Settings) -> Result[Any]:
        async def ask(job: OutputJob) -> Result[Any]:
            async with Stream[Any](self._endpoints, job, settings) as stream:
                return await stream.result()

        job = OutputJob(prompt, output, settings)
        if settings.samples > 1:
            return await best_of(settings.samples, job, ask)
        return await ask(job)


def to_backend(backend: Backend | str) -> Backend:
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise ConfigError(
            f"A {type(backend).__name__} is not a backend.",
            hint="Pass a Remote, a Local or a string. An OpenAI client goes to jsonrail.wrap instead.",
        )
    prefix, _, model = (part.strip() for part in backend.partition(":"))
    dialect = prefix.lower()
    if dialect == "local":
        return Local(model) if model else Local()
    if dialect not in DIALECTS or not model:
        raise ConfigError(
            f"{backend!r} does not say where the model runs.",
            hint=f'Write "<where>:<model>", as in "openai:gpt-4o-mini". <where> is local, {", ".join(DIALECTS)}.',
        )
    return Remote(model, dialect=dialect)
