"""The async client."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import partial
from os import PathLike
from typing import Any, Self, Unpack, overload

import anyio
from typing_extensions import TypeForm

from jsonrail._bulk._pool import Pool, Prompts, check_arguments
from jsonrail._bulk._run import BulkRun
from jsonrail._calls._question import Question, check_examples, is_slow_to_make
from jsonrail._calls._size import in_thread, is_large_output
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._client._stream import Stream
from jsonrail._client._tracebacks import ShortTraceback
from jsonrail._outputs._output import compile_output
from jsonrail._strategies import answer, check_calibration
from jsonrail._strategies._escalation import SecondModels, escalated
from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Options, Settings, Value
from jsonrail._types._outputs import Output, T
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result
from jsonrail.backends._base import Backend
from jsonrail.backends._local import Local
from jsonrail.backends._remote import DIALECTS, Remote
from jsonrail_schema import JsonrailError


class BulkOptions(Options[Value], total=False):
    """The keyword arguments of `map` and `as_completed`, beside those of a call."""

    concurrency: int
    progress: bool
    store: str | PathLike[str] | None
    retry_failed: bool


class Client:
    """Gets validated values from a model.

    Each backend is a `Remote`, a `Local` or a string such as `"openai:gpt-5.4-mini"`; those after the first are
    fallbacks. With none, it runs the default model on the local engine. Options are the defaults of its calls.
    """

    def __init__(self, *backends: Backend | str, **options: Unpack[Options]) -> None:
        self._settings = Settings().updated(options)
        self._endpoints = [Endpoint(to_backend(backend)) for backend in backends or [Local()]]
        self._second_models = SecondModels(self._settings, to_backend)

    def __repr__(self) -> str:
        return f"Client({', '.join(endpoint.backend.name for endpoint in self._endpoints)})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def load(self) -> None:
        """Download and load the local models now, fallbacks included, rather than when a call first needs them."""
        for endpoint in (*self._endpoints, *self._second_models.endpoints):
            await endpoint.backend.load()

    async def aclose(self) -> None:
        """Close the backends' connections and unload their models."""
        with anyio.CancelScope(shield=True):
            for endpoint in (*self._endpoints, *self._second_models.endpoints):
                await endpoint.backend.aclose()

    @overload
    async def structured(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> T: ...
    @overload
    async def structured(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> T: ...
    async def structured(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Any:
        """The model's answer, as a valid `output`."""
        return (await self.generate(prompt, output, **options)).value

    @overload
    async def generate(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> Result[T]: ...
    @overload
    async def generate(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> Result[T]: ...
    async def generate(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Result[Any]:
        """Like `structured`, with the reply's evidence, text, repairs, usage, timings and attempts."""
        with ShortTraceback():
            question = await Question.prepare(prompt, output, self._settings.updated(options))
            second = self._second_models.endpoint_for(question.settings)
            return (await escalated(await answer(question, self._endpoints), second)).result()

    @overload
    def stream(self, prompt: Prompt, output: Output[T], **options: Unpack[Options[T]]) -> Stream[T]: ...
    @overload
    def stream(self, prompt: Prompt, output: TypeForm[T], **options: Unpack[Options[T]]) -> Stream[T]: ...
    def stream(self, prompt: Prompt, output: Any, **options: Unpack[Options]) -> Stream[Any]:
        """A call whose value can be watched as it grows. Use it in `async with`."""
        settings = self._settings.updated(options)
        if settings.samples > 1 or settings.escalate:
            raise ConfigError(
                "A call with several samples or a second model cannot be streamed, since its value is chosen last.",
                hint="Use generate, or pass samples=1 and escalate=False.",
            )
        make_question = partial(Question.of, prompt, output, settings)
        return Stream(self._endpoints, make_question, slow_to_make=is_slow_to_make(prompt, output, settings))

    @overload
    async def map(
        self, prompts: Prompts, output: Output[T], **options: Unpack[BulkOptions[T]]
    ) -> list[Result[T] | JsonrailError]: ...
    @overload
    async def map(
        self, prompts: Prompts, output: TypeForm[T], **options: Unpack[BulkOptions[T]]
    ) -> list[Result[T] | JsonrailError]: ...
    async def map(
        self, prompts: Prompts, output: Any, **options: Unpack[BulkOptions]
    ) -> list[Result[Any] | JsonrailError]:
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
        outcomes: dict[int, Result[Any] | JsonrailError] = {}
        async with self.as_completed(prompts, output, **options) as done:
            try:
                async for index, outcome in done:
                    outcomes[index] = outcome
            except Exception as bug:
                vars(bug)["outcomes"] = outcomes
                bug.add_note(f"Its attribute `outcomes` holds the {len(outcomes)} that were finished, by index.")
                raise
        return [outcomes[index] for index in range(len(outcomes))]

    @overload
    def as_completed(
        self, prompts: Prompts, output: Output[T], **options: Unpack[BulkOptions[T]]
    ) -> AbstractAsyncContextManager[AsyncIterator[tuple[int, Result[T] | JsonrailError]]]: ...
    @overload
    def as_completed(
        self, prompts: Prompts, output: TypeForm[T], **options: Unpack[BulkOptions[T]]
    ) -> AbstractAsyncContextManager[AsyncIterator[tuple[int, Result[T] | JsonrailError]]]: ...
    @asynccontextmanager
    async def as_completed(
        self, prompts: Prompts, output: Any, **options: Unpack[BulkOptions]
    ) -> AsyncIterator[AsyncIterator[tuple[int, Result[Any] | JsonrailError]]]:
        """Like `map` in constant memory: `async with` gives `(index, outcome)` pairs as the calls finish."""
        concurrency, progress = options.pop("concurrency", 16), options.pop("progress", False)
        path, retry_failed = options.pop("store", None), options.pop("retry_failed", False)
        settings, store = self._settings.updated(options), None
        if path is not None:
            from jsonrail._bulk.store import Store

            store = path if isinstance(path, Store) else Store(path, retry_failed=retry_failed)
        # A mistake in the arguments, the output or the examples would fail every prompt, so it raises here.
        check_arguments(prompts, concurrency)
        compiled = await in_thread(compile_output, output) if is_large_output(output) else compile_output(output)
        await check_examples(settings, compiled)
        check_calibration(settings.calibration, compiled, self._endpoints)
        run = BulkRun(self._endpoints, self._second_models, compiled, settings, store)
        with ExitStack() as stack:
            if store:
                await store.open(compiled, settings, self._endpoints[0].backend)
                stack.callback(store.close)
            pool = Pool(run.outcome_of, concurrency, store.finish if store else None)
            async with pool.running(prompts, progress=progress) as outcomes:
                yield outcomes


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
            hint='For an address, pass Remote("model", base_url=...). Otherwise write "<where>:<model>", as in '
            f'"openai:gpt-5.4-mini". <where> is local, {", ".join(DIALECTS)}.',
        )
    return Remote(model, dialect=DIALECTS[dialect])
