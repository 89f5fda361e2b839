"""Turns a question into the request of each attempt, and the reader of its reply."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from jsonrail._calls._job import Job
from jsonrail._calls._modes import Mode, modes, with_letters_of
from jsonrail._calls._question import Question
from jsonrail._calls._size import estimate_tokens, is_large_output
from jsonrail._calls.judging._guarded_reply import GuardedReply, Reading
from jsonrail._calls.judging._second_request import SecondRequest
from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.prompting._messages import instructed, part_types, texts
from jsonrail._calls.prompting._tool_history import for_mode
from jsonrail._types._errors import InvalidOutput, Misquoted, PromptTooLong, TokenLimitReached
from jsonrail._types._prompts import Message
from jsonrail.backends._base import JsonSchema, Profile, Request
from jsonrail_schema import JsonrailError

if TYPE_CHECKING:
    from jsonrail._calls.tools._reply import ToolsReply

#: The temperature for a request that has to differ from an earlier one, where the backend would otherwise be greedy.
_VARIED_TEMPERATURE = 0.7


#: The handler of a reply to a question. Its steps are lists of events.
OutputReply: TypeAlias = "GuardedReply | ToolsReply"


class OutputJob(Job[OutputReply]):
    """The job of one call that asks a question."""

    def __init__(self, question: Question, can_retry: Callable[[JsonrailError], bool]) -> None:
        self.question = question
        self._examples = question.examples
        self._second_request = SecondRequest(question.settings.max_attempts, can_retry)
        options = replace(
            question.settings.guard_options,
            prompt=tuple(texts(question.messages)),
            source=question.source,
            prefers_doubt=question.settings.gathers_evidence,
            track_positions=question.settings.gathers_evidence,
            refuses_losses=self._second_request.worth_asking_for,
            near_misses={},
            shows_reasoning=True,
        )
        quoted_from = question.source if question.output.has_quoted else None
        super().__init__(question.settings, options, quoted_from, is_large_output(question.output))
        self.kind = self._kind()
        self.prompt_tokens = estimate_tokens(sum(map(len, options.prompt)))
        self.has_validators = question.output.has_validators
        self.has_side_effects = question.output.calls_functions
        if question.task:
            self.is_bulk, self.task_id = question.is_patient, question.task.id

    async def check(self, reply: OutputReply) -> InvalidOutput | None:
        return await self.question.objection_to(reply.value)

    def make_room(self, error: JsonrailError, reply: str) -> bool:
        material = self.question.material
        # A document can be divided, which gains more as long as it is longer than its examples.
        rest = len(material.contents.text) if material else 0
        if isinstance(error, TokenLimitReached) and self.settings.max_tokens is None:
            # The reply may have met the end of the context. Only examples that are longer than it can matter much.
            rest = max(rest, len(reply))
        elif not isinstance(error, PromptTooLong):
            return False
        shorter = self._examples.shortened(rest)
        self._examples = shorter or self._examples
        return shorter is not None

    def _kind(self) -> Hashable:
        """Sets apart the requests that a server may treat differently, although their constraint is the same."""
        media = part_types(self.question.messages) - {"text"}
        return media, frozenset(self.settings.extra_body), self.settings.reasoning

    def modes(self, profile: Profile) -> Iterator[Mode]:
        return (with_letters_of(self.options.prompt, mode) for mode in modes(self.question.output, profile))

    def begin(self, reading: Reading, mode: Mode, correction: Correction | None) -> tuple[Request, OutputReply]:
        messages = self._messages_for(reading.profile, mode, correction)
        if correction and isinstance(correction.error, Misquoted):
            reading = replace(reading, options=replace(reading.options, kept_values=correction.error.found))
        reply = GuardedReply(reading, mode)
        self._second_request.begin_attempt(correction, reply)
        return self._request(messages, reading.profile, mode, correction), reply

    def _request(self, messages: list[Message], profile: Profile, mode: Mode, correction: Correction | None) -> Request:
        settings = self.settings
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

    def _messages_for(self, profile: Profile, mode: Mode, correction: Correction | None) -> list[Message]:
        messages = self._examples.insert_into(self.question.messages, mode)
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
        return self.settings.schema_in_prompt and not server_shows_it

    def _temperature(self, profile: Profile, correction: Correction | None) -> float | None:
        given = self.settings.temperature
        greedy_by_default = given is None and profile.greedy_by_default
        if self.question.sample > 0 and (given == 0 or greedy_by_default):
            # Greedy samples would all be the same, and their agreement would say nothing.
            return _VARIED_TEMPERATURE
        if greedy_by_default and correction and correction.stuck:
            return _VARIED_TEMPERATURE
        return given
