"""Turns a question into the request of each attempt, and the reader of its reply."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from jsonrail._calls._failures import Failure
from jsonrail._calls._modes import Mode, modes, with_letters_of
from jsonrail._calls._question import Question
from jsonrail._calls._size import LONG_SOURCE, estimate_tokens, has_many_quotes, is_large_output
from jsonrail._calls._traits import CallTraits
from jsonrail._calls.judging._cut_strings import CutStringDetector
from jsonrail._calls.judging._guarded_reply import GuardedReply
from jsonrail._calls.judging._output_reply import OutputReply
from jsonrail._calls.judging._second_request import SecondRequest
from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.prompting._instructions import instructed
from jsonrail._calls.prompting._tool_history import for_mode
from jsonrail._types._errors import InvalidOutput
from jsonrail._types._guard_options import GuardOptions
from jsonrail._types._prompts import Message
from jsonrail.backends._base import JsonSchema, Profile, Request
from jsonrail_schema import JsonrailError

#: The temperature for a request that has to differ from an earlier one, where the backend would otherwise be greedy.
_VARIED_TEMPERATURE = 0.7


class OutputJob:
    """The `Job` of one call that asks a question."""

    def __init__(self, question: Question, can_retry: Callable[[JsonrailError], bool] | None = None) -> None:
        self.question = question
        self._second_request = SecondRequest(question.settings.max_attempts, can_retry)
        self._options = replace(question.guard_options, refuses_losses=self._second_request.is_due)

    def traits(self) -> CallTraits:
        """Describe the call to the attempt loop."""
        question, prompt = self.question, self._options.prompt
        return CallTraits(
            kind=self._kind(),
            large=is_large_output(question.output) or has_many_quotes(prompt) or self._quotes_from_long_source,
            prompt_tokens=estimate_tokens(sum(len(text) for text in prompt)),
            has_side_effects=question.output.calls_functions,
            bulk=question.task is not None,
            task_id=question.task.id if question.task else None,
            check=self._check if question.settings.check else None,
        )

    async def _check(self, reply: OutputReply) -> InvalidOutput | None:
        return await self.question.objection_to(reply.value)

    def _kind(self) -> Hashable:
        """Sets apart the requests that a server may treat differently, although their constraint is the same."""
        contents = [message.get("content") for message in self.question.messages]
        parts = [part for content in contents if isinstance(content, list) for part in content]
        part_types = {str(part.get("type")) for part in parts if isinstance(part, Mapping)}
        return (
            frozenset(part_types - {"text"}),
            frozenset(self.question.settings.extra_body),
            self.question.settings.reasoning,
        )

    def modes(self, profile: Profile) -> Iterator[Mode]:
        return (with_letters_of(self._options.prompt, mode) for mode in modes(self.question.output, profile))

    def begin(
        self, backend: str, profile: Profile, mode: Mode, correction: Correction | None
    ) -> tuple[Request, OutputReply]:
        request = self._request(self._messages_for(profile, mode, correction), profile, mode, correction)
        options, cut_detector = self._prepare_reading(profile, correction)
        reply = GuardedReply(backend, profile, mode, options, cut_detector)
        self._second_request.watch(reply)
        return request, reply

    def failed(self, reply: Any, failure: Failure) -> None:
        """The next request needs only the correction that `begin` is given."""

    def _request(self, messages: list[Message], profile: Profile, mode: Mode, correction: Correction | None) -> Request:
        settings = self.question.settings
        return Request(
            messages=messages,
            constraint=mode.constraint,
            max_tokens=settings.max_tokens,
            temperature=self._temperature(profile, correction),
            top_p=settings.top_p,
            seed=None if settings.seed is None else settings.seed + self.question.sample,
            extra_body=settings.extra_body,
            logprobs=settings.gathers_evidence or (self.question.output.has_quoted and profile.free_logprobs),
            reasoning=settings.reasoning,
        )

    def _prepare_reading(
        self, profile: Profile, correction: Correction | None
    ) -> tuple[GuardOptions, CutStringDetector | None]:
        """Return what one reply is read with. Only a backend whose grammar can cut strings needs a detector."""
        if self.question.source and self._quotes_from_long_source:
            # This method then runs in a worker thread, while the guard's lookups will not.
            self.question.source.prepare()
        self._second_request.begin_attempt(correction)
        options = self._options
        if correction and correction.collect_all_errors:
            options = replace(options, all_errors=True)
        return options, self._cut_detector if profile.cuts_strings else None

    @property
    def _quotes_from_long_source(self) -> bool:
        source = self.question.source
        return self.question.output.has_quoted and source is not None and len(source.text) > LONG_SOURCE

    def _messages_for(self, profile: Profile, mode: Mode, correction: Correction | None) -> list[Message]:
        messages = self.question.examples.insert_into(self.question.messages, mode)
        if any(message.get("tool_calls") for message in messages):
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
        return self.question.settings.schema_in_prompt and not server_shows_it

    def _temperature(self, profile: Profile, correction: Correction | None) -> float | None:
        given = self.question.settings.temperature
        greedy_by_default = given is None and profile.greedy_by_default
        if self.question.sample > 0 and (given == 0 or greedy_by_default):
            # Greedy samples would all be the same, and their agreement would say nothing.
            return _VARIED_TEMPERATURE
        if greedy_by_default and correction and correction.stuck:
            return _VARIED_TEMPERATURE
        return given

    @cached_property
    def _cut_detector(self) -> CutStringDetector:
        return CutStringDetector(self._options.prompt)
