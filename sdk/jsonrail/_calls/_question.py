"""What a call asks: a prompt, an output and options."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jsonrail._calls._size import in_thread, in_worker_thread, is_large_output
from jsonrail._calls.prompting._examples import Examples
from jsonrail._calls.prompting._material import Material, has_documents
from jsonrail._calls.prompting._messages import source_text, to_messages, with_system
from jsonrail._documents import Contents
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._output import compile_output
from jsonrail._threads._caller import on_caller
from jsonrail._types._errors import ConfigError, InvalidOutput
from jsonrail._types._options import ExamplePool, Settings, Task, Timeouts
from jsonrail._types._prompts import Message, Prompt

if TYPE_CHECKING:
    from jsonrail._sources import Source


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Question:
    """One thing to ask. It never changes, so it can be asked many times, at once, and of any model."""

    #: The conversation as the caller gave it.
    prompt: Sequence[Message]
    #: The conversation with the system message of the settings.
    messages: Sequence[Message]
    output: CompiledOutput
    settings: Settings
    examples: Examples
    #: The text in which values are looked up, if this call does that and has any.
    source: Source | None
    #: The files with whose text the source begins, if it does.
    files: Contents | None = None
    #: The prompt as its documents and what stands around them, if it has any. Only those may be read in parts.
    material: Material | None = None
    #: Which of a call's samples this is. Sample 0 is the request that a plain call makes.
    sample: int = 0
    #: The input of bulk work that the question comes from.
    task: Task | None = None
    #: Whether it waits out a rate limit or an outage, if it is bulk work.
    is_patient: bool = True

    @classmethod
    def of(cls, prompt: Prompt, output: Any, settings: Settings, task: Task | None = None) -> Question:
        """Make a question from a caller's arguments. A mistake in the prompt, the output or the examples raises."""
        compiled = compile_output(output)
        conversation = to_messages(prompt)
        messages = with_system(conversation, settings.system)
        if isinstance(settings.examples, ExamplePool):
            examples = settings.examples._pick(prompt, task, compiled, settings.part_tokens)
        else:
            examples = Examples.of(settings.examples, compiled)
        material = Material.of(prompt)
        source = files = None
        if settings.gathers_evidence or compiled.has_quoted or material:
            known = Material.of(prompt, with_pdfs=True) if settings.source is None else None
            looked_in = to_messages(known.as_source(is_needed=compiled.has_quoted)) if known else messages
            source = source_of(looked_in, settings.source, is_needed=compiled.has_quoted)
            files = known.contents if known and source else None
        if compiled.calls_functions and (settings.samples > 1 or settings.escalate):
            raise ConfigError(
                "Each sample, and a second model, would run the output's function again.",
                hint="Ask for its arguments as a model.",
            )
        return cls(
            prompt=conversation,
            messages=messages,
            output=compiled,
            settings=settings,
            examples=examples,
            source=source,
            files=files,
            material=material,
            task=task,
        )

    @classmethod
    async def prepare(cls, prompt: Prompt, output: Any, settings: Settings, task: Task | None = None) -> Question:
        """Do what `of` does, in a worker thread if that would hold the event loop for long."""
        if has_documents(prompt):
            return await in_worker_thread(cls.of, prompt, output, settings, task)
        if is_slow_to_make(prompt, output, settings):
            return await in_thread(cls.of, prompt, output, settings, task)
        return cls.of(prompt, output, settings, task)

    @property
    def total_timeout(self) -> float | None:
        """The seconds for all its requests together. The default suits one request, so a document has it for each."""
        total = self.settings.timeouts.total
        return None if self.material and total == Timeouts().total else total

    async def objection_to(self, value: Any) -> InvalidOutput | None:
        """Run the caller's `check` on a valid value, and return its objection if it has one."""
        check = self.settings.check
        if check is None:
            return None
        try:
            verdict = await on_caller(check, value)
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except ValueError as error:
            return _objection(str(error) or "The value is wrong.", cause=error)
        if _is_false(verdict):
            return _objection(f"The value did not pass the check {getattr(check, '__name__', type(check).__name__)}.")
        return None


def is_slow_to_make(prompt: Prompt, output: Any, settings: Settings) -> bool:
    """Say whether `Question.of` would hold the event loop for long."""
    return is_large_output(output) or has_documents(prompt) or isinstance(settings.examples, ExamplePool)


async def check_examples(settings: Settings, output: CompiledOutput) -> None:
    """Raise a `ConfigError` unless every example that a call could be shown fits its output."""
    if isinstance(settings.examples, ExamplePool):
        await in_thread(settings.examples._check, output)
    else:
        Examples.of(settings.examples, output)


def source_of(messages: Sequence[Message], given: str | None, *, is_needed: bool) -> Source | None:
    """Return the text in which values are looked up: the `given` one, or else the material of the messages."""
    from jsonrail._sources import Source

    text = source_text(messages) if given is None else given
    if text is not None and (source := Source(text)).text.strip():
        return source
    if is_needed:
        raise ConfigError(
            "The output has Quoted values, but there is no text to quote from, or the prompt has an image or a file.",
            hint="Put the text in a user message, or pass it to a Client as source=...",
        )
    return None


def _objection(message: str, cause: ValueError | None = None) -> InvalidOutput:
    error = InvalidOutput(message, keyword="check", hint="The `check` that was given to this call rejected the value.")
    error.__cause__ = cause
    return error


def _is_false(verdict: object) -> bool:
    """Say whether a check returned False, as Python's own or as NumPy's. `None` and an empty list are no objection."""
    return type(verdict).__name__ in ("bool", "bool_") and not verdict
