"""The job of `Client`: a prompt in, one output out."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from jsonrail._compiling._output import compile_output
from jsonrail._types._options import Settings
from jsonrail.backends._base import JsonSchema, Profile, Request
from jsonrail.calls._modes import Mode, modes
from jsonrail.calls._prompt import Correction, Prompt, instructed, texts, to_messages
from jsonrail.calls._quotes import QuotedPassages
from jsonrail.calls._reading import GuardedReply

# The engine is greedy unless told otherwise, and would fail the same way again.
_UNSTICKING_TEMPERATURE = 0.7


class OutputJob:
    def __init__(self, prompt: Prompt, output: Any, settings: Settings) -> None:
        self.compiled = compile_output(output)
        self._messages = to_messages(prompt)
        self._settings = settings
        #: The latest reply.
        self.reading: GuardedReply

    def modes(self, profile: Profile) -> Iterator[Mode]:
        return modes(self.compiled, profile)

    def begin(
        self, backend: str, profile: Profile, mode: Mode, correction: Correction | None
    ) -> tuple[Request, GuardedReply]:
        settings = self._settings
        shown = profile.shows_schema and mode.name == "full" and isinstance(mode.constraint, JsonSchema)
        # Below the rungs that carry the schema, the prompt is all that the model has to go on.
        needed = mode.name in ("json", "prompt") or (settings.schema_in_prompt and not shown)
        messages = instructed(self._messages, mode) if needed else self._messages
        temperature = settings.temperature
        if temperature is None and profile.greedy_by_default and correction and correction.stuck:
            temperature = _UNSTICKING_TEMPERATURE
        request = Request(
            messages=[*messages, *(correction.messages() if correction else ())],
            constraint=mode.constraint,
            max_tokens=settings.max_tokens,
            temperature=temperature,
            top_p=settings.top_p,
            seed=settings.seed,
            extra_body=settings.extra_body,
        )
        self.reading = GuardedReply(backend, mode, settings, self._passages if profile.cuts_strings else None)
        return request, self.reading

    @cached_property
    def _passages(self) -> QuotedPassages:
        return QuotedPassages(texts(self._messages))
