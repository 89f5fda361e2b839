"""The request that the program made, in either of the package's two APIs, and how each attempt varies it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._messages import instructed, part_types, texts
from jsonrail._types._prompts import Message
from jsonrail._wrap._own_schema import find_own_schema, with_schema_at
from jsonrail.backends._base import Request
from jsonrail.backends._protocols import STATE_KEY, Api, Fields, input_items, with_state_restored, without

#: Fields that point to what the server has stored, or that declare tools in the older form.
_OTHER_SOURCES_OF_TOOLS = ("previous_response_id", "conversation", "prompt", "functions")
#: A prompt of this many characters fits any context.
_SHORT_PROMPT = 2000


@dataclass(frozen=True)
class Variation:
    """What one attempt changes in the program's request."""

    #: The output format to ask for, in the form of `ProgramRequest.format`. `None` asks for none.
    format: Fields | None
    #: The function tools that are sent in another form, by name.
    functions: dict[str, Fields]
    #: The mode whose output is to be described in the prompt, if any.
    described: Mode | None
    #: Failed replies and their faults, as chat messages, to follow the program's.
    retry_turns: Sequence[Message]
    #: The server has stored the program's messages with an earlier attempt, so they are not sent again.
    input_is_stored: bool = False

    def sent_for(self, function: Fields) -> Fields:
        return self.functions.get(function["name"], function)


@dataclass(frozen=True)
class WrappedRequest(Request):
    """A request that is already written. The program may use any field of the API, which a `Request` cannot hold."""

    body: Fields = field(default_factory=dict, repr=False)


class ProgramRequest(ABC):
    """The body that the package was about to send, and its parts in one form for both APIs."""

    api: Api
    #: We ask for the usage, which shows a cut prompt, although the program's stream is not to have it.
    hides_usage = False
    #: The server adds each finished attempt, with its input, to a conversation that it keeps.
    is_stored = False

    def __init__(self, body: Fields, output_format: Fields, functions: list[Fields], messages: list[Message]) -> None:
        self.body = body
        #: The output format, as one flat object: `type` and, for a schema, `name` and `schema`.
        self.format = output_format
        #: The function tools, each as one flat object with `name`, `parameters` and `strict`.
        self.functions = functions
        self.messages = messages
        self._items = [message for message in messages if isinstance(message, Mapping)]
        self.choices: int = body.get("n") or 1
        #: The program asked for a stream. The server is asked for one in any case.
        self.streamed = bool(body.get("stream"))
        is_replaced = any(item.get("type") == "configuration_update" and item.get("text") for item in self._items)
        #: The format asks for JSON, and no item of the conversation has put another in its place.
        self.wants_json = output_format.get("type") in ("json_schema", "json_object") and not is_replaced
        #: The reply has something to check. Otherwise the call gets the deadlines and nothing else.
        self.checked = self.wants_json or bool(functions)
        #: The package lets a plain stream end where it will, and leaves events of failure to the program.
        self.passes_through = self.streamed and not self.checked

    @abstractmethod
    def varied(self, variation: Variation) -> Fields:
        """The body of one attempt."""

    @property
    def forces_a_call(self) -> bool:
        choice = self.body.get("tool_choice")
        is_named = isinstance(choice, Mapping) and choice.get("type") == "function"
        return bool(self.functions) and (choice == "required" or is_named)

    @property
    def answers_in_prose(self) -> bool:
        """Whether the reply's text is one answer in free text, in place of which the model could call a function."""
        return self.choices == 1 and not self.wants_json and self.body.get("tool_choice") != "none"

    @property
    def names_declared_elsewhere(self) -> set[str]:
        """The names in the tools that items of the conversation add, replace or remove."""
        return {name for item in self._items for name in _names_in(item.get("tools"))}

    @property
    def may_have_other_tools(self) -> bool:
        """Whether the model may have been offered tools that are not among `functions`."""
        if len(self.body.get("tools") or ()) > len(self.functions) or any(map(self.body.get, _OTHER_SOURCES_OF_TOOLS)):
            return True
        return any(item.get("tools") or item.get("type") == "item_reference" for item in self._items)

    @property
    def kind(self) -> Hashable:
        """What sets this request apart from others, for a server that takes a schema in some and not in others."""
        return frozenset(self.body), part_types(self._items)

    @property
    def fixed_fields(self) -> Collection[str]:
        """The fields that stay even if the server refuses them, which are all but those that we add."""
        return self.body if self.streamed else without(self.body, "stream", "stream_options")


class ChatRequest(ProgramRequest):
    api = "chat"

    def __init__(self, body: Fields) -> None:
        self._own_schema = find_own_schema(body)
        if self._own_schema:
            output_format: Fields = {"type": "json_schema", "name": "output", "schema": self._own_schema.schema}
        else:
            response_format = body.get("response_format") or {}
            output_format = {**response_format.get("json_schema", {}), "type": response_format.get("type")}
        functions = [tool["function"] for tool in body.get("tools") or () if _is_chat_function(tool)]
        super().__init__(body, output_format, functions, list(body.get("messages") or ()))
        if self.streamed and self.checked and "stream_options" not in body:
            self.hides_usage = sum(map(len, texts(self.messages))) > _SHORT_PROMPT

    def varied(self, variation: Variation) -> Fields:
        body = {**self._with_format(variation.format), "stream": True}
        if not self.streamed or self.hides_usage:
            body["stream_options"] = {"include_usage": True}
        if variation.functions:
            body["tools"] = [
                {**tool, "function": variation.sent_for(tool["function"])} if _is_chat_function(tool) else tool
                for tool in body["tools"]
            ]
        messages = instructed(self.messages, variation.described) if variation.described else self.messages
        turns = [with_state_restored(turn) if STATE_KEY in turn else turn for turn in variation.retry_turns]
        body["messages"] = [*messages, *turns]
        return body

    def _with_format(self, wanted: Fields | None) -> Fields:
        body, own_schema = self.body, self._own_schema
        if own_schema and wanted and "schema" in wanted:
            return with_schema_at(own_schema.path, body, wanted["schema"])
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

    def __init__(self, body: Fields) -> None:
        output_format = (body.get("text") or {}).get("format") or {}
        functions = [tool for tool in body.get("tools") or () if _is_function(tool)]
        items = body.get("input") or []
        messages: list[Message] = [{"role": "user", "content": items}] if isinstance(items, str) else list(items)
        super().__init__(body, output_format, functions, messages)
        self.is_stored = bool(body.get("conversation")) and body.get("store") is not False

    def varied(self, variation: Variation) -> Fields:
        body = {**self.body, "stream": True}
        if self.wants_json and variation.format != self.format:
            body["text"] = {**body.get("text", {}), "format": variation.format or {"type": "text"}}
        if variation.functions:
            body["tools"] = [variation.sent_for(tool) if _is_function(tool) else tool for tool in body["tools"]]
        added = [item for turn in variation.retry_turns for item in input_items(turn)]
        if mode := variation.described:
            # It goes in the input, since JSON mode looks for the word "JSON" only there.
            added.insert(0, {"role": "system", "content": mode.compiled.describe(mode.plan)})
        if variation.input_is_stored:
            body["input"] = added
        elif added:
            body["input"] = [*self.messages, *added]
        return body


def _is_function(tool: object) -> bool:
    return isinstance(tool, Mapping) and tool.get("type") == "function" and isinstance(tool.get("name"), str)


def _is_chat_function(tool: object) -> bool:
    match tool:
        case {"type": "function", "function": {"name": str()}}:
            return True
    return False


def _names_in(value: object) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for member in value:
            yield from _names_in(member)
    elif isinstance(value, Mapping):
        if isinstance(value.get("name"), str):
            yield value["name"]
        yield from _names_in(list(without(dict(value), "parameters").values()))
