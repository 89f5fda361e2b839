"""The job of `Client`: a prompt in, one output out."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from jsonrail._config import Settings
from jsonrail._spec import resolve
from jsonrail.backends._base import JsonSchema, Profile, Request
from jsonrail.calls._ladder import Form, forms
from jsonrail.calls._prompt import Correction, Prompt, instructed, texts, to_messages
from jsonrail.calls._quotes import QuotedPassages
from jsonrail.calls._reading import Reading

# The engine is greedy unless told otherwise, and would fail the same way again.
_UNSTICKING_TEMPERATURE = 0.7


class OutputJob:
    def __init__(self, prompt: Prompt, output: Any, settings: Settings) -> None:
        self.spec = resolve(output)
        self._messages = to_messages(prompt)
        self._settings = settings
        #: The latest reply.
        self.reading: Reading

    def forms(self, profile: Profile) -> Iterator[Form]:
        return forms(self.spec, profile)

    def begin(
        self, backend: str, profile: Profile, form: Form, correction: Correction | None
    ) -> tuple[Request, Reading]:
        settings = self._settings
        shown = profile.shows_schema and form.mode == "full" and isinstance(form.constraint, JsonSchema)
        # Below the rungs that carry the schema, the prompt is all that the model has to go on.
        needed = form.mode in ("json", "prompt") or (settings.schema_in_prompt and not shown)
        messages = instructed(self._messages, form) if needed else self._messages
        temperature = settings.temperature
        if temperature is None and profile.target == "local" and correction and correction.stuck:
            temperature = _UNSTICKING_TEMPERATURE
        request = Request(
            messages=[*messages, *(correction.messages() if correction else ())],
            constraint=form.constraint,
            max_tokens=settings.max_tokens,
            temperature=temperature,
            top_p=settings.top_p,
            seed=settings.seed,
            extra_body=settings.extra_body,
        )
        self.reading = Reading(backend, form, settings, self._passages if profile.cuts_strings else None)
        return request, self.reading

    @cached_property
    def _passages(self) -> QuotedPassages:
        return QuotedPassages(texts(self._messages))
