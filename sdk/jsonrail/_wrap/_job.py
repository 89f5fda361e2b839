"""The job of a wrapped call: the program's own request, with its schemas rewritten and its reply checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jsonrail._calls._job import Failure, Job, ModelMistake
from jsonrail._calls._modes import Mode, modes
from jsonrail._calls._question import source_of
from jsonrail._calls._size import is_large_output
from jsonrail._calls.judging._guarded_reply import Reading
from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.prompting._messages import texts
from jsonrail._calls.tools._retry import RetryHistory
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._output import compile_output
from jsonrail._wrap._backend import KnownServer
from jsonrail._wrap._chat_reply import ChatReply, ChatTranscript
from jsonrail._wrap._document import DocumentOpener
from jsonrail._wrap._policy import CallPolicy
from jsonrail._wrap._reply import WrappedReply
from jsonrail._wrap._requests import ProgramRequest, Variation, WrappedRequest
from jsonrail._wrap._resources import OutputTypes
from jsonrail._wrap._responses_reply import ResponsesReply
from jsonrail._wrap._responses_transcript import ResponsesTranscript
from jsonrail._wrap._tools import ANY_OBJECT, ProgramTools
from jsonrail.backends._base import JsonObject, JsonSchema, Profile, Request, ToolDefinition
from jsonrail.backends._protocols import Fields, constraint_fields, is_self_hosted


@dataclass(frozen=True)
class WrappedMode(Mode):
    """The mode of the content, with that of each tool which the server is asked to enforce."""

    of_tools: Mapping[str, Mode] = field(default_factory=dict)

    @classmethod
    def of(cls, content: Mode, of_tools: Mapping[str, Mode]) -> WrappedMode:
        tools = tuple(
            ToolDefinition(name, mode.constraint.schema, strict=True)
            for name, mode in of_tools.items()
            if isinstance(mode.constraint, JsonSchema)
        )
        return cls(content.name, content.compiled, content.constraint, content.plan, tools, of_tools=of_tools)


class WrappedJob(Job[WrappedReply[Any]]):
    """A job whose steps are lists of frames for the program."""

    def __init__(self, request: ProgramRequest, types: OutputTypes, server: KnownServer, policy: CallPolicy) -> None:
        self._request = request
        self._server = server
        self._returns_invalid = policy.returns_invalid
        self._content: CompiledOutput | None = None
        if request.wants_json:
            self._content = compile_output(types.content or request.format.get("schema", ANY_OBJECT))
        self._functions = ProgramTools(request, types.tools, server)
        outputs: list[CompiledOutput] = [function.exact for function in self._functions.checked.values()]
        if self._content:
            outputs.append(self._content)
        has_quoted = any(compiled.has_quoted for compiled in outputs)
        source = source_of(request.messages, None, is_needed=True) if has_quoted else None
        options = replace(
            policy.settings.guard_options,
            prompt=tuple(texts(request.messages)) if request.checked else (),
            source=source,
            # A response has no place for a doubt, so no quoted value is ever left out.
            refuses_losses=lambda misses: misses,
            near_misses={},
        )
        super().__init__(policy.settings, options, source, is_large_output([compiled.output for compiled in outputs]))
        self.has_validators = any(compiled.has_validators for compiled in outputs)
        self.kind, self.server_retries = request.kind, policy.server_retries
        # One retry cannot add to several choices. And a stored call that has had a verdict cannot take a second result.
        self._history = RetryHistory(keeps_calls=request.choices == 1 and not request.is_stored)
        #: The server has stored the program's messages.
        self._input_is_stored = False
        self._transcript = ChatTranscript() if request.api == "chat" else ResponsesTranscript()

    def modes(self, profile: Profile) -> Iterator[Mode]:
        """The content's modes, beside tools that are enforced. Only the last mode gives up on the tools."""
        dialect = self._server.dialect_for(self._request)
        for content in self._content_modes(profile):
            of_tools = self._functions.modes(profile, dialect, structure_only=content.name == "structure")
            if content.constraint or of_tools:
                yield WrappedMode.of(content, of_tools)
        yield WrappedMode("prompt", self._content or compile_output(ANY_OBJECT))

    def _content_modes(self, profile: Profile) -> Iterator[Mode]:
        if self._content is None or self._format_is_unused:
            # These modes ask nothing of the content, and are named for what they ask of the tools.
            compiled = self._content or compile_output(ANY_OBJECT)
            yield from (Mode("full", compiled), Mode("structure", compiled))
        elif "schema" in self._request.format:
            yield from modes(self._content, profile)
        else:
            yield from (Mode("json", self._content, JsonObject()), Mode("prompt", self._content))

    @property
    def _format_is_unused(self) -> bool:
        """The reply will be a call, so the format has no use. Self-hosted servers refuse the two together."""
        dialect = self._server.dialect_for(self._request)
        return self._request.forces_a_call and is_self_hosted(dialect) and dialect.quirks.enforces_tools

    def begin(self, reading: Reading, mode: Mode, correction: Correction | None) -> tuple[Request, WrappedReply[Any]]:
        assert isinstance(mode, WrappedMode)
        opener = None
        if self._request.checked:
            # Only a reply that is read to its end is known to have been stored.
            reading = replace(reading, reads_on=self._returns_invalid or self._request.is_stored)
            content = mode if self._content else None
            opener = DocumentOpener(reading, content, self._functions, mode.of_tools, live=self._request.streamed)
        request = WrappedRequest(self._request.messages, mode.constraint, tools=mode.tools, body=self._body(mode))
        if isinstance(self._transcript, ChatTranscript):
            return request, ChatReply(self._request, opener, self._transcript, self._history)
        return request, ResponsesReply(self._request, opener, self._transcript, self._history)

    def failed(self, reply: WrappedReply[Any] | None, failure: Failure) -> None:
        if reply is None:
            return
        if not (self._request.is_stored and reply.was_finished and reply.failure):
            self._history.learn(reply.as_failed_turn(), failure)
            return
        # The model will see a stored reply again, so it is told the fault even if that lay with a grammar.
        if not isinstance(failure, ModelMistake):
            failure = ModelMistake(Correction.after(None, reply.text, reply.failure, attempts_left=0))
        self._history.learn_from_stored(reply.as_failed_turn(), failure.correction)
        self._input_is_stored = True

    def _body(self, mode: WrappedMode) -> Fields:
        output_format, own_fields = self._format(mode)
        variation = Variation(
            output_format,
            {function["name"]: function for function in self._functions.to_send(mode.of_tools)},
            described=mode if self._describes_output(mode) else None,
            retry_turns=self._history.turns,
            input_is_stored=self._input_is_stored,
        )
        extra_body = self._server.dialect_for(self._request).extra_body
        defaults = {name: value for name, value in extra_body.items() if value is not None}
        return defaults | self._request.varied(variation) | own_fields

    def _describes_output(self, mode: Mode) -> bool:
        """The program's own words stay as they are, unless the format that it asked for has had to be given up."""
        if self._content is None or self._request.forces_a_call:
            return False
        gave_up = mode.name == "prompt" or (mode.name == "json" and "schema" in self._request.format)
        return gave_up or self.settings.schema_in_prompt

    def _format(self, mode: Mode) -> tuple[Fields | None, Fields]:
        """The format in OpenAI's terms, or else `None` and the fields that this server has for it."""
        if self._content is None:
            return self._request.format, {}
        fields = constraint_fields(self._server.dialect_for(self._request), mode.constraint)
        match fields:
            case {"response_format": {"json_schema": {"schema": schema}}} | {"text": {"format": {"schema": schema}}}:
                return {**self._request.format, "schema": schema, "strict": True}, {}
            case {"response_format": {"type": "json_object"}} | {"text": {"format": {"type": "json_object"}}}:
                return {"type": "json_object"}, {}
        return None, fields
