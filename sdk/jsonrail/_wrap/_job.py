"""The job of a wrapped call: the program's own request, with its schemas rewritten and its reply checked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jsonrail._compiling._output import CompiledOutput, compile_output
from jsonrail._types._errors import ConfigError, InvalidOutput
from jsonrail._types._options import Settings
from jsonrail._wrap._channel import Channel
from jsonrail._wrap._chat_reply import ChatReply
from jsonrail._wrap._reply import OpenChannel, WrappedReply
from jsonrail._wrap._requests import ProgramRequest, Variation
from jsonrail._wrap._responses_reply import ResponsesReply
from jsonrail._wrap._server import Server
from jsonrail.backends._base import JsonObject, JsonSchema, Profile, Request
from jsonrail.backends.protocols import Fields, constraint_fields, is_self_hosted
from jsonrail.calls._correction import Correction
from jsonrail.calls._messages import last_user_text, texts
from jsonrail.calls._modes import Mode, modes, schema_mode
from jsonrail.calls._quotes import QuotedPassages
from jsonrail.calls._reading import GuardedReply
from jsonrail.calls._size import LONG_SOURCE, has_many_quotes, is_large_output

if TYPE_CHECKING:
    from jsonrail._sources import Source

_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True)
class OutputTypes:
    """The Python types behind a request's schemas, so that their validators run and can be asked about again."""

    content: type | None = None
    tools: Mapping[str, type] = field(default_factory=dict)

    @classmethod
    def of(cls, output: object, tools: Iterable[Any]) -> OutputTypes:
        functions = (tool.get("function", tool) for tool in tools if isinstance(tool, Mapping))
        # `openai.pydantic_function_tool` leaves the model on the dict that it makes.
        models = {function["name"]: function.model for function in functions if hasattr(function, "model")}
        return cls(output if isinstance(output, type) else None, models)


@dataclass(frozen=True)
class WrappedRequest(Request):
    """A request that is already written. The program may use any field of the API, which a `Request` cannot hold."""

    body: Fields = field(default_factory=dict, repr=False)


class WrappedJob:
    """A `Job` whose steps are lists of frames for the program."""

    def __init__(self, request: ProgramRequest, types: OutputTypes, server: Server, settings: Settings) -> None:
        self._request = request
        self._server = server
        self._settings = settings
        self._content: CompiledOutput | None = None
        if request.wants_json:
            self._content = compile_output(types.content or request.format.get("schema", _ANY_OBJECT))
        self._functions = {function["name"]: function for function in request.functions}
        self._arguments = {
            name: compile_output(types.tools.get(name) or function.get("parameters") or _ANY_OBJECT)
            for name, function in self._functions.items()
        }
        self._outputs = [compiled for compiled in (self._content, *self._arguments.values()) if compiled]
        self._source = _source_of(request) if any(compiled.has_quoted for compiled in self._outputs) else None
        #: The latest reply.
        self.reply = self._new_reply(lambda _: None)

    @property
    def is_large(self) -> bool:
        """Whether rewriting the schemas, or scanning the prompt, would hold the event loop for long."""
        if not self._request.checked:
            return False
        outputs = [compiled.output for compiled in self._outputs]
        return self._has_long_source or is_large_output(outputs) or has_many_quotes(self._request.messages)

    @property
    def _has_long_source(self) -> bool:
        return self._source is not None and len(self._source.text) > LONG_SOURCE

    def modes(self, profile: Profile) -> Iterator[Mode]:
        compiled = self._content or compile_output(_ANY_OBJECT)
        if self._content and "schema" in self._request.format:
            yield from modes(compiled, profile)
            return
        if self._content:
            yield Mode("json", compiled, JsonObject())
        elif any(map(self._server_compiles, self._functions.values())):
            for mode in Mode("full", compiled), Mode("structure", compiled):
                # This constraint is never sent. It stands for the tools' schemas, so that a refusal is remembered.
                schemas = {name: tool.constraint for name, tool in self._tool_modes(mode, profile).items()}
                yield replace(mode, constraint=JsonSchema(schemas))
        yield Mode("prompt", compiled)

    def begin(
        self, backend: str, profile: Profile, mode: Mode, correction: Correction | None
    ) -> tuple[Request, WrappedReply]:
        tool_modes = self._tool_modes(mode, profile)
        all_errors = correction is not None and correction.collect_all_errors
        if self._source and self._has_long_source:
            self._source.prepare()  # This method then runs in a worker thread, while the guard's lookups will not.

        def open_channel(tool: str | None) -> Channel | None:
            if tool is None and self._content is None:
                return None
            if tool is not None and tool not in tool_modes:
                raise self._unknown_tool(tool)
            options = replace(
                self._settings.guard_options, prompt=self._prompt_texts, source=self._source, all_errors=all_errors
            )
            own_mode = mode if tool is None else tool_modes[tool]
            # Beside tools, prose is a right answer too, and not every server constrains their arguments.
            reading = GuardedReply(backend, profile, own_mode, options, self._passages, blames=not tool_modes)
            return Channel(reading, live=self._request.streamed, tool=tool)

        self.reply = self._new_reply(open_channel)
        body = self._body(mode, tool_modes, correction)
        return WrappedRequest(self._request.messages, mode.constraint, body=body), self.reply

    def _new_reply(self, open_channel: OpenChannel) -> WrappedReply:
        reply_class = ChatReply if self._request.api == "chat" else ResponsesReply
        return reply_class(self._request, open_channel)

    def _body(self, mode: Mode, tool_modes: Mapping[str, Mode], correction: Correction | None) -> Fields:
        output_format, own_fields = self._format(mode)
        variation = Variation(
            output_format,
            {name: _function_to_send(function, tool_modes[name], mode) for name, function in self._functions.items()},
            described=mode if self._describes_output(mode) else None,
            correction=correction.messages() if correction else (),
        )
        extra_body = self._server.dialect_for(self._request).extra_body
        defaults = {name: value for name, value in extra_body.items() if value is not None}
        return defaults | self._request.varied(variation) | own_fields

    def _describes_output(self, mode: Mode) -> bool:
        """The program's own words stay as they are, unless the format that it asked for has had to be given up."""
        if self._content is None:
            return False
        gave_up = mode.name == "prompt" or (mode.name == "json" and "schema" in self._request.format)
        return gave_up or self._settings.schema_in_prompt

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

    def _tool_modes(self, mode: Mode, profile: Profile) -> dict[str, Mode]:
        """How each tool's arguments are asked for, when the call as a whole is in this mode."""
        tool_modes = {}
        for name, compiled in self._arguments.items():
            if mode.name != "prompt" and self._server_compiles(self._functions[name]):
                tool_modes[name] = schema_mode(compiled, profile, structure_only=mode.name == "structure")
            else:
                tool_modes[name] = Mode("prompt", compiled)
        return tool_modes

    def _server_compiles(self, function: Fields) -> bool:
        """Hosted APIs compile only strict tools, and other servers may compile any."""
        if "parameters" not in function:
            return False
        return bool(function.get("strict")) or is_self_hosted(self._server.dialect_for(self._request))

    def _unknown_tool(self, tool: str) -> InvalidOutput:
        return InvalidOutput(
            f"The model called {tool!r}, which is not one of its functions ({', '.join(self._functions)}).",
            keyword="tool",
            hint="Describe the tools more clearly, or set tool_choice.",
        )

    @cached_property
    def _prompt_texts(self) -> tuple[str, ...]:
        return tuple(texts(self._request.messages))

    @cached_property
    def _passages(self) -> QuotedPassages:
        return QuotedPassages(self._prompt_texts)


def _source_of(request: ProgramRequest) -> Source:
    """The text in which `Quoted` values must stand."""
    from jsonrail._sources import Source

    text = last_user_text(request.messages)
    if not text.strip():
        raise ConfigError(
            "The output has Quoted values, but there is no text to quote from.",
            hint="Put the text in the last user message.",
        )
    return Source(text)


def _function_to_send(function: Fields, tool_mode: Mode, call_mode: Mode) -> Fields:
    if isinstance(tool_mode.constraint, JsonSchema):
        return {**function, "parameters": tool_mode.constraint.schema}
    if call_mode.name == "prompt" and function.get("strict"):
        return {**function, "strict": False}
    return function
