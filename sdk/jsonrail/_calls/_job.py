"""The job of `Client`: one prompt goes in, and one output comes out."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from jsonrail._calls._modes import Mode, modes
from jsonrail._calls._size import LONG_SOURCE, estimate_tokens, has_many_quotes, is_large_output
from jsonrail._calls._traits import CallTraits
from jsonrail._calls.judging._cut_strings import CutStringDetector
from jsonrail._calls.judging._guarded_reply import GuardedReply
from jsonrail._calls.judging._output_reply import OutputReply
from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.prompting._examples import Examples
from jsonrail._calls.prompting._instructions import instructed
from jsonrail._calls.prompting._messages import last_user_text, texts, to_messages, with_system
from jsonrail._outputs._output import compile_output
from jsonrail._types._errors import ConfigError, InvalidOutput
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._options import Settings
from jsonrail._types._prompts import Message, Prompt
from jsonrail._types._task import Task
from jsonrail.backends._base import JsonSchema, Profile, Request

if TYPE_CHECKING:
    from jsonrail._sources import Source

#: The temperature for a request that has to differ from an earlier one, where the backend would otherwise be greedy.
_VARIED_TEMPERATURE = 0.7


class OutputJob:
    """Builds each attempt's request. Mistakes in the prompt, the output or the examples raise on construction."""

    def __init__(self, prompt: Prompt, output: Any, settings: Settings) -> None:
        self.compiled = compile_output(output)
        #: The conversation as the caller gave it.
        self.prompt = to_messages(prompt)
        self._messages = with_system(self.prompt, settings.system)
        self._texts = tuple(texts(self._messages))
        self._examples = Examples(settings.examples, self.compiled)
        self.settings = settings
        self._gathers_evidence = settings.evidence or settings.samples > 1
        #: The text in which values are looked up, if this call does that and has any.
        self.source = self._find_source() if self._gathers_evidence or self.compiled.has_quoted else None
        if self.compiled.has_quoted and self.source is None:
            raise ConfigError(
                "The output has Quoted values, but there is no text to quote from.",
                hint="Put the text in the last user message, or pass it as source=...",
            )
        if self.compiled.calls_functions and settings.samples > 1:
            raise ConfigError("Each sample would run the output's function.", hint="Ask for its arguments as a model.")
        #: Which of the call's samples this job asks for. Sample 0 is the request that a plain call makes.
        self._sample = 0
        #: The latest reply.
        self.reply: OutputReply

    def for_sample(self, number: int) -> Self:
        """Return a job that asks the same question again, with other random choices."""
        job = copy.copy(self)
        job._sample = number
        return job

    @property
    def guard_options(self) -> GuardOptions:
        return replace(
            self.settings.guard_options,
            prompt=self._texts,
            source=self.source,
            track_positions=self._gathers_evidence,
        )

    def traits(self, task: Task | None) -> CallTraits:
        """Describe the call to the attempt loop. Only a call of bulk work has a `task`."""
        return CallTraits(
            kind=self._kind(),
            large=is_large_output(self.compiled) or has_many_quotes(self._texts) or self._quotes_from_long_source,
            prompt_tokens=estimate_tokens(sum(len(text) for text in self._texts)),
            has_side_effects=self.compiled.calls_functions,
            bulk=task is not None,
            task_id=task.id if task else None,
            check=self._run_check if self.settings.check else None,
        )

    def _kind(self) -> Hashable:
        """Sets apart the requests that a server may treat differently, although their constraint is the same."""
        contents = [message.get("content") for message in self._messages]
        parts = [part for content in contents if isinstance(content, list) for part in content]
        part_types = {str(part.get("type")) for part in parts if isinstance(part, Mapping)}
        return frozenset(part_types - {"text"}), frozenset(self.settings.extra_body), self.settings.reasoning

    def modes(self, profile: Profile) -> Iterator[Mode]:
        return modes(self.compiled, profile)

    def begin(
        self, backend: str, profile: Profile, mode: Mode, correction: Correction | None
    ) -> tuple[Request, OutputReply]:
        request = self._request(self._messages_for(profile, mode, correction), profile, mode, correction)
        options, cut_detector = self._prepare_reading(profile, correction)
        self.reply = GuardedReply(backend, profile, mode, options, cut_detector)
        return request, self.reply

    def _request(self, messages: list[Message], profile: Profile, mode: Mode, correction: Correction | None) -> Request:
        settings = self.settings
        return Request(
            messages=messages,
            constraint=mode.constraint,
            max_tokens=settings.max_tokens,
            temperature=self._temperature(profile, correction),
            top_p=settings.top_p,
            seed=None if settings.seed is None else settings.seed + self._sample,
            extra_body=settings.extra_body,
            logprobs=self._gathers_evidence,
            reasoning=settings.reasoning,
        )

    def _prepare_reading(
        self, profile: Profile, correction: Correction | None
    ) -> tuple[GuardOptions, CutStringDetector | None]:
        """Return what one reply is read with. Only a backend whose grammar can cut strings needs a detector."""
        if self.source and self._quotes_from_long_source:
            # This method then runs in a worker thread, while the guard's lookups will not.
            self.source.prepare()
        options = self.guard_options
        if correction and correction.collect_all_errors:
            options = replace(options, all_errors=True)
        return options, self._cut_detector if profile.cuts_strings else None

    async def _run_check(self) -> None:
        """Run the caller's `check` on a valid value. Its objection is raised as an `InvalidOutput`."""
        check = self.settings.check
        if check is None:
            return
        hint = "The `check` that was given to this call rejected the value."
        try:
            verdict = check(self.reply.value)
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except ValueError as error:
            raise InvalidOutput(str(error) or "The value is wrong.", keyword="check", hint=hint) from error
        if _is_false(verdict):
            name = getattr(check, "__name__", type(check).__name__)
            raise InvalidOutput(f"The value did not pass the check {name}.", keyword="check", hint=hint)

    @property
    def _quotes_from_long_source(self) -> bool:
        return self.compiled.has_quoted and self.source is not None and len(self.source.text) > LONG_SOURCE

    def _find_source(self) -> Source | None:
        from jsonrail._sources import Source

        text = self.settings.source
        if text is None:
            text = last_user_text(self._messages)
        return Source(text) if text.strip() else None

    def _messages_for(self, profile: Profile, mode: Mode, correction: Correction | None) -> list[Message]:
        messages = self._examples.insert_into(self._messages, mode)
        if any(message.get("tool_calls") for message in messages):
            from jsonrail._calls.tools._history import for_mode

            messages = for_mode(messages, mode, as_text=not profile.takes_tools)
        if self._describes_output(profile, mode):
            messages = instructed(messages, mode)
        if correction:
            messages += correction.messages()
        return messages

    def _describes_output(self, profile: Profile, mode: Mode) -> bool:
        if mode.name in ("json", "prompt"):
            # These modes do not carry the schema, so the prompt is all that the model has to go on.
            return True
        server_shows_it = profile.shows_schema and mode.name == "full" and isinstance(mode.constraint, JsonSchema)
        return self.settings.schema_in_prompt and not server_shows_it

    def _temperature(self, profile: Profile, correction: Correction | None) -> float | None:
        given = self.settings.temperature
        greedy_by_default = given is None and profile.greedy_by_default
        if self._sample > 0 and (given == 0 or greedy_by_default):
            # Greedy samples would all be the same, and their agreement would say nothing.
            return _VARIED_TEMPERATURE
        if greedy_by_default and correction and correction.stuck:
            return _VARIED_TEMPERATURE
        return given

    @cached_property
    def _cut_detector(self) -> CutStringDetector:
        return CutStringDetector(self._texts)


def _is_false(verdict: object) -> bool:
    """Say whether a check returned False, as Python's own or as NumPy's. `None` and an empty list are no objection."""
    return type(verdict).__name__ in ("bool", "bool_") and not verdict
