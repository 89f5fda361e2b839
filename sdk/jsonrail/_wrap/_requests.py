"""The request that the program made, in either of the package's two APIs, and how each attempt varies it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from jsonrail._wrap._own_schema import find_own_schema
from jsonrail.backends._base import Message
from jsonrail.backends.protocols import Api, Fields, without
from jsonrail.calls._modes import Mode
from jsonrail.calls._prompt import describe, instructed


@dataclass(frozen=True)
class Variation:
    """What one attempt changes in the program's request."""

    #: The output format to ask for, in the form of `ProgramRequest.format`. `None` asks for none.
    format: Fields | None
    #: The function tools to send, by name.
    functions: dict[str, Fields]
    #: The mode whose output is to be described in the prompt, if any.
    described: Mode | None
    #: A failed reply and its fault, to follow the program's messages.
    correction: Sequence[Message]


class ProgramRequest(ABC):
    """The body that the package was about to send."""

    api: Api

    def __init__(self, body: Fields) -> None:
        self.body = body
        #: The program asked for a stream. The server is asked for one in any case.
        self.streamed = bool(body.get("stream"))

    @property
    @abstractmethod
    def format(self) -> Fields:
        """The output format, as one flat object: `type` and, for a schema, `name` and `schema`."""

    @property
    @abstractmethod
    def functions(self) -> list[Fields]:
        """The function tools, each as one flat object with `name`, `parameters` and `strict`."""

    @property
    @abstractmethod
    def messages(self) -> Sequence[Message]: ...

    @abstractmethod
    def varied(self, variation: Variation) -> Fields:
        """The body of one attempt."""

    @property
    def wants_json(self) -> bool:
        return self.format.get("type") in ("json_schema", "json_object")

    @property
    def checked(self) -> bool:
        """Whether the reply has anything to check. Otherwise the call gets the deadlines and nothing else."""
        return self.wants_json or bool(self.functions)

    @property
    def passes_through(self) -> bool:
        """The package lets a plain stream end where it will, and leaves events of failure to the program."""
        return self.streamed and not self.checked

    @property
    def choices(self) -> int:
        return self.body.get("n") or 1

    @property
    def kind(self) -> Hashable:
        """What sets this request apart from others, for a server that takes a schema in some and not in others."""
        contents = [message.get("content") for message in self.messages if isinstance(message, Mapping)]
        parts = [part for content in contents if isinstance(content, list) for part in content]
        part_types = frozenset(str(part.get("type")) for part in parts if isinstance(part, Mapping))
        return frozenset(self.body), part_types

    @property
    def fixed_fields(self) -> Collection[str]:
        """The fields that stay even if the server refuses them, which are all but those that we add."""
        return self.body if self.streamed else without(self.body, "stream", "stream_options")


class ChatRequest(ProgramRequest):
    api = "chat"

    def __init__(self, body: Fields) -> None:
        super().__init__(body)
        self._own_schema = find_own_schema(body)

    @property
    def format(self) -> Fields:
        if self._own_schema:
            return {"type": "json_schema", "name": "output", "schema": self._own_schema.schema}
        response_format = self.body.get("response_format") or {}
        return {**response_format.get("json_schema", {}), "type": response_format.get("type")}

    @property
    def functions(self) -> list[Fields]:
        return [tool["function"] for tool in self.body.get("tools") or () if _is_function(tool)]

    @property
    def messages(self) -> Sequence[Message]:
        return list(self.body.get("messages") or ())

    def varied(self, variation: Variation) -> Fields:
        body = {**self._with_format(variation.format), "stream": True}
        if not self.streamed:
            body["stream_options"] = {"include_usage": True}
        if variation.functions:
            body["tools"] = [
                {**tool, "function": variation.functions[tool["function"]["name"]]} if _is_function(tool) else tool
                for tool in body["tools"]
            ]
        messages = instructed(self.messages, variation.described) if variation.described else self.messages
        body["messages"] = [*messages, *variation.correction]
        return body

    def _with_format(self, wanted: Fields | None) -> Fields:
        body, own_schema = self.body, self._own_schema
        if own_schema and wanted and "schema" in wanted:
            return own_schema.replaced_in(body, wanted["schema"])
        if own_schema:
            body = without(body, own_schema.path[0])
        if wanted is None:
            return without(body, "response_format")
        if wanted == self.format:
            return body
        response_format = {"type": wanted["type"]}
        if details := without(wanted, "type"):
            response_format["json_schema"] = details
        return {**body, "response_format": response_format}


class ResponsesRequest(ProgramRequest):
    api = "responses"

    @property
    def format(self) -> Fields:
        return (self.body.get("text") or {}).get("format") or {}

    @property
    def functions(self) -> list[Fields]:
        return [tool for tool in self.body.get("tools") or () if _is_function(tool)]

    @property
    def messages(self) -> Sequence[Message]:
        items = self.body.get("input") or []
        return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)

    def varied(self, variation: Variation) -> Fields:
        body = {**self.body, "stream": True}
        if variation.format != self.format:
            body["text"] = {**body.get("text", {}), "format": variation.format or {"type": "text"}}
        if variation.functions:
            body["tools"] = [
                variation.functions[tool["name"]] if _is_function(tool) else tool for tool in body["tools"]
            ]
        added = list(variation.correction)
        if variation.described:
            # It goes in the input, since JSON mode looks for the word "JSON" only there.
            added.insert(0, {"role": "system", "content": describe(variation.described)})
        if added:
            body["input"] = [*self.messages, *added]
        return body


def _is_function(tool: Fields) -> bool:
    return tool.get("type") == "function"
