"""The job of a wrapped call: the caller's own request, with its schemas rewritten and its reply checked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from jsonrail._compiling._output import CompiledOutput, compile_output
from jsonrail._types._errors import InvalidOutput
from jsonrail._types._options import Settings
from jsonrail._wrap._api import Api, Json, Reply
from jsonrail._wrap._channel import Channel
from jsonrail._wrap._server import as_spoken
from jsonrail.backends._base import JsonObject, JsonSchema, Profile, Request
from jsonrail.backends.remote._dialects import DIALECTS
from jsonrail.calls._correction import Correction
from jsonrail.calls._messages import texts
from jsonrail.calls._modes import Mode, modes, schema_mode
from jsonrail.calls._quotes import QuotedPassages
from jsonrail.calls._reading import GuardedReply

_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True)
class Types:
    """The Python types behind a request's schemas, so that their validators run and can be asked about again."""

    content: type | None = None
    tools: Mapping[str, type] = field(default_factory=dict)

    @classmethod
    def of(cls, output: object, tools: Iterable[Any]) -> Types:
        functions = (tool.get("function", tool) for tool in tools if isinstance(tool, Mapping))
        models = {function["name"]: function.model for function in functions if hasattr(function, "model")}
        return cls(output if isinstance(output, type) else None, models)


class WrappedJob:
    def __init__(self, api: Api, types: Types, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self._content: CompiledOutput | None = None
        if api.wants_json:
            self._content = compile_output(types.content or api.format.get("schema", _ANY_OBJECT))
        self._tools = {
            function["name"]: compile_output(
                types.tools.get(function["name"]) or function.get("parameters") or _ANY_OBJECT
            )
            for function in api.functions
        }
        #: The latest reply.
        self.reply: Reply = api.reply(None)

    def modes(self, profile: Profile) -> Iterator[Mode]:
        compiled = self._content or compile_output(_ANY_OBJECT)
        if self._content and "schema" in self._api.format:
            yield from modes(compiled, profile)
            return
        if self._content:
            yield Mode("json", compiled, JsonObject())
        elif any(_is_compiled(function, profile) for function in self._api.functions):
            for structure_only in (False, True):
                rung = Mode("structure" if structure_only else "full", compiled)
                sent = {name: mode.constraint for name, mode in self._tool_modes(rung, profile).items()}
                yield replace(rung, constraint=JsonSchema(sent))
        yield Mode("prompt", compiled)

    def begin(self, backend: str, profile: Profile, mode: Mode, correction: Correction | None) -> tuple[Request, Reply]:
        api, tools = self._api, self._tool_modes(mode, profile)

        def open_channel(tool: str | None) -> Channel | None:
            if tool is None and self._content is None:
                return None
            if tool is not None and tool not in tools:
                raise InvalidOutput(
                    f"The model called {tool!r}, which is not one of its functions ({', '.join(tools)}).",
                    keyword="tool",
                    hint="Describe the tools more clearly, or set tool_choice.",
                )
            # Prose is a right answer where a tool call would be too, and not every server constrains tools.
            reading = GuardedReply(
                backend,
                profile,
                mode if tool is None else tools[tool],
                self._settings.guard_options,
                self._passages,
                blames=not tools,
            )
            return Channel(reading, live=api.live, label="" if tool is None else f"Call to {tool}: ")

        self.reply = api.reply(open_channel if api.checked else None)
        # The caller's own words stay as they are, unless the format has had to be given up.
        lowered = mode.name == "prompt" or (mode.name == "json" and "schema" in api.format)
        told = self._content and (lowered or self._settings.schema_in_prompt)
        wanted, own_fields = self._format(mode, profile)
        body = api.varied(
            wanted,
            {function["name"]: _function(function, tools[function["name"]], mode) for function in api.functions},
            mode if told else None,
            correction.messages() if correction else [],
        )
        return Request((), mode.constraint, extra_body=body | own_fields), self.reply

    def _format(self, mode: Mode, profile: Profile) -> tuple[Json | None, Json]:
        """The format in OpenAI's terms, or else the fields that this server has for it."""
        if self._content is None:
            return self._api.format, {}
        fields = as_spoken(DIALECTS[str(profile.target)], self._api).constraint_fields(mode.constraint)
        match fields.get("response_format"):
            case {"json_schema": {"schema": schema}}:
                return {**self._api.format, "schema": schema, "strict": True}, {}
            case {"type": "json_object"}:
                return {"type": "json_object"}, {}
        return None, fields

    def _tool_modes(self, rung: Mode, profile: Profile) -> dict[str, Mode]:
        return {
            function["name"]: schema_mode(compiled, profile, structure_only=rung.name == "structure")
            if rung.name != "prompt" and _is_compiled(function, profile)
            else Mode("prompt", compiled)
            for function in self._api.functions
            for compiled in [self._tools[function["name"]]]
        }

    @cached_property
    def _passages(self) -> QuotedPassages:
        return QuotedPassages(texts(self._api.messages))


def _is_compiled(function: Json, profile: Profile) -> bool:
    """Hosted APIs compile only strict tools, and other servers may compile any."""
    return "parameters" in function and bool(function.get("strict") or DIALECTS[str(profile.target)].self_hosted)


def _function(function: Json, mode: Mode, rung: Mode) -> Json:
    if isinstance(mode.constraint, JsonSchema):
        return {**function, "parameters": mode.constraint.schema}
    return {**function, "strict": False} if rung.name == "prompt" and function.get("strict") else function
