"""`Local`, the backend that runs the bundled engine."""

from __future__ import annotations

import os
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from jsonrail._threads._waiting import result_of
from jsonrail._types._errors import ConfigError
from jsonrail.backends._base import Backend, Constraint, Delta, Profile, Request
from jsonrail.backends._local._config import Dtype, EngineConfig, Whitespace
from jsonrail.backends._local._threads import in_thread
from jsonrail.backends._local.decoding._call_format import CallFormat
from jsonrail.backends._local.decoding._call_splitter import CallSplitter
from jsonrail.backends._local.loading._loader import Loader

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
_PROFILE = Profile(
    "local",
    frozenset(get_args(Constraint)),
    cuts_strings=False,
    unbounded_padding=False,
    greedy_by_default=True,
    free_logprobs=True,
)
_PROFILE_WITH_TOOLS = replace(_PROFILE, takes_tools=True)


class Local(Backend):
    """Runs a Hugging Face model in this process, under a grammar. Concurrent calls share forward passes.

    Args:
        model: A Hugging Face id, or a folder that holds the model and its tokenizer.
        device: "cpu", "cuda", "cuda:1" or the untested "mps". "auto" is CUDA if there is one, and else the CPU.
        dtype: "auto" is whichever the device runs faster.
        whitespace: What may stand between the parts of a JSON document.
        max_batch: The most requests that run at once. A request's first-token clock starts with its own prefill.
        context: The most tokens of a prompt and its reply together. By default the model's own, up to 8,192 on CUDA.
        reasoning_tokens: How long a reasoning model may think before it has to answer.
        trust_remote_code: Run the Python files that come with the model.
        revision: A branch, tag or commit of the model's repository.
        image_settings: Overrides what a vision model's preprocessor_config.json says, such as the `size` of images.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: str = "auto",
        dtype: Dtype = "auto",
        whitespace: Whitespace = "spaced",
        max_batch: int = 16,
        context: int | None = None,
        reasoning_tokens: int = 1024,
        trust_remote_code: bool = False,
        revision: str | None = None,
        image_settings: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise ConfigError(f"The model is a {type(model).__name__}.", hint="Pass a Hugging Face id or a folder.")
        self._config = EngineConfig(
            model=os.path.expanduser(os.fspath(model).strip()),
            device=str(device).strip().lower(),
            dtype=dtype,
            whitespace=whitespace,
            max_batch=max_batch,
            context=context,
            reasoning_tokens=reasoning_tokens,
            trust_remote_code=trust_remote_code,
            revision=revision,
            image_settings=image_settings,
        )
        self.model = self._config.model
        self.provider = "local"
        self._loader = Loader(self._config)
        finalizer = weakref.finalize(self, self._loader.release)
        finalizer.atexit = False  # At exit, `_threads` stops the engine.

    def __repr__(self) -> str:
        return f"Local({self._config.model!r})"

    @property
    def name(self) -> str:
        return f"local:{self._config.model}"

    @property
    def options(self) -> Mapping[str, Any]:
        """The revision, and the settings that shape a reply."""
        options = {name: getattr(self._config, name) for name in ("revision", "whitespace", "reasoning_tokens")}
        if self._config.image_settings:
            options["image_settings"] = dict(self._config.image_settings)
        return options

    async def load(self) -> None:
        """Download the model if need be, and load it. Concurrent callers share one load."""
        await self._loader.engine()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Wait until fewer than `max_batch` requests are running."""
        engine = await self._loader.engine()
        async with engine.free_slots.enter():
            yield

    async def profile(self) -> Profile:
        """Every constraint is enforced. Tools are taken if the model's chat template has a format for their calls."""
        engine = await self._loader.engine()
        return _PROFILE_WITH_TOOLS if engine.call_format else _PROFILE

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        """Generate the reply. Closing the generator takes the request out of the engine before its next step."""
        engine = await self._loader.engine()
        splitter = None
        if request.tools:
            request, splitter = self._with_call_grammar(request, engine.call_format)
        if engine.prepares_quickly(request):
            generation = engine.prepare(request)
        else:
            generation = await result_of(in_thread(partial(engine.prepare, request), "compile"))
        images = None
        if inputs := generation.image_inputs:
            encoder = engine.image_encoder()
            while (encoding := encoder.try_to_start(inputs)) is None:
                await result_of(encoder.free)
                yield Delta(queued=True)
            images = await result_of(encoding)
        outbox = engine.submit(generation, images)
        try:
            while True:
                delta = await outbox.get()
                yield splitter.split(delta) if splitter else delta
                if delta.finish:
                    return
        finally:
            outbox.abandoned = True

    async def aclose(self) -> None:
        """Unload the model. The next call loads it again."""
        if stopping := self._loader.release():
            await result_of(stopping)

    def _with_call_grammar(
        self, request: Request, call_format: CallFormat | None
    ) -> tuple[Request, CallSplitter | None]:
        """Give a request with tools the constraint that enforces their calls, and return what reads those calls."""
        if call_format is None:
            raise ConfigError(
                f"The chat template of {self.model!r} has no format for tool calls that the local engine can enforce.",
                hint="Pass Tools(...) as the output of a Client, which then describes the tools in the prompt.",
            )
        if request.tool_choice == "none":
            return request, None
        if request.constraint is not None:
            raise ConfigError(
                "The local engine cannot enforce a constraint beside tools.", hint="Pass Tools(..., answer=YourType)."
            )
        constraint = call_format.constraint(request.tools, required=request.tool_choice == "required")
        return replace(request, constraint=constraint), CallSplitter(call_format, request.tools)
