"""OpenAI's Responses API."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from jsonrail._types._prompts import Message
from jsonrail._types._result import Usage
from jsonrail.backends._base import Request
from jsonrail.backends._protocols._dialect import Dialect
from jsonrail.backends._protocols._fields import (
    Fields,
    dollars_charged,
    read_logprobs,
    token_count,
    without,
    without_none,
)
from jsonrail.backends._protocols._history import STATE_KEY
from jsonrail.backends._protocols._messages import (
    ANTHROPIC_BREAKPOINT,
    OPENAI_BREAKPOINT,
    Part,
    function_fields,
    image_url,
    is_plain_text,
    named_file,
    no_files,
    parts_of,
    text_of,
)
from jsonrail.backends._protocols._reader import ReplyReader, arguments_text, finish_of

#: The entries of `include` that ask for token probabilities, and for reasoning in a form that can be sent back.
INCLUDE_LOGPROBS = "message.output_text.logprobs"
INCLUDE_REASONING = "reasoning.encrypted_content"

_CALL_ITEMS = ("function_call", "custom_tool_call")
# This block of state says that the message's text was commentary. The API asks to be told so when it is sent back.
_COMMENTARY = {"phase": "commentary"}
# Reasoning, and the calls of tools that the provider runs itself, such as "web_search_call".
_HIDDEN_WORK = re.compile(r"reasoning|(?<!function)(?<!custom_tool)_call")


def responses_fields(request: Request, dialect: Dialect) -> Fields:
    quirks = dialect.quirks
    if quirks.file_part is None and any(part["type"] == "file" for each in request.messages for part in parts_of(each)):
        raise no_files(dialect.name)
    items = [item for message in request.messages for item in input_items(message)]
    fields = without_none(
        input=[_plain_message(item) if "role" in item else item for item in items] if quirks.plain_messages else items,
        store=False,  # By default the provider keeps every request and reply.
        max_output_tokens=request.max_tokens,
        temperature=request.temperature,
        top_p=request.top_p,
    )
    if request.tools:
        # Unlike chat completions, this API takes a tool to be strict unless it is told otherwise.
        fields["tools"] = [
            {"type": "function", **function_fields(tool), "strict": tool.strict} for tool in request.tools
        ]
        fields["include"] = [INCLUDE_REASONING]
        if request.tool_choice != "auto":
            fields["tool_choice"] = request.tool_choice
    if request.reasoning:
        fields["reasoning"] = {"effort": quirks.least_effort if request.reasoning == "none" else request.reasoning}
    if request.logprobs:
        fields.setdefault("include", []).append(INCLUDE_LOGPROBS)
    return fields


def input_items(message: Message) -> Iterator[Fields]:
    """The input items for a message. Tool calls and their results are items of their own."""
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": _content(message)}
        return
    state = message.get(STATE_KEY, ())
    yield from (item for item in state if item != _COMMENTARY)
    if message["role"] != "assistant":
        yield {"role": message["role"], "content": _content(message)}
    elif text := text_of(message):
        # OpenAI also takes the short form above for an assistant's message, but llama-server does not.
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        yield item | _COMMENTARY if _COMMENTARY in state else item
    for call in message.get("tool_calls") or ():
        function = call["function"]
        arguments = arguments_text(function.get("arguments")) or "{}"
        yield {"type": "function_call", "call_id": call["id"], "name": function["name"], "arguments": arguments}


def _plain_message(item: Fields) -> Fields:
    content = item["content"]
    if item["role"] == "assistant":
        content = content[0]["text"]
    elif isinstance(content, list):
        content = [without(part, "detail") for part in content]
    return {"type": "message", "role": item["role"], "content": content}


def _content(message: Message) -> str | list[Part]:
    parts = [without(part, ANTHROPIC_BREAKPOINT) for part in parts_of(message)]
    if all(map(is_plain_text, parts)):
        return text_of(message)
    return [{**_part(part), **without_none(prompt_cache_breakpoint=part.get(OPENAI_BREAKPOINT))} for part in parts]


def _part(part: Part) -> Part:
    """Parts that are already in this API's form pass through."""
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            image = part["image_url"]
            detail = "auto" if isinstance(image, str) else image.get("detail", "auto")
            return {"type": "input_image", "image_url": image_url(part), "detail": detail}
        case "file":
            return {"type": "input_file", **named_file(part)}
    return part


@dataclass(eq=False)
class StreamedCall:
    """A tool call, with its item as the stream last gave it."""

    number: int
    item: Fields
    arguments: list[str] = field(default_factory=list)
    is_done: bool = False


class ResponsesReader(ReplyReader):
    """Reads the events of a stream, or the whole response of a server that does not stream.

    A reply is a list of output items. Each comes in deltas, again in full when it is done, and once more in the last
    event. Servers leave out any of the three, so an item is read from the first that holds its text. Gateways
    give several calls one index, or one call several, so a call is found by its ids where those tell.

    A message that is marked as commentary says what the model is about to do, and is held until that is known. Before
    a tool call it is the reply's text, as such words are in the other protocols. Otherwise it counts as reasoning,
    since it is no part of the answer. That is always so in a `constrained` reply, where it could pass for the answer.
    """

    def __init__(self, *, constrained: bool) -> None:
        super().__init__()
        self._constrained = constrained
        #: The output items whose text has been read, by their index.
        self._read_items: set[int] = set()
        self.calls: list[StreamedCall] = []
        #: The call of each such item in the last event's output, by its index there.
        self.listed_calls: dict[int, StreamedCall] = {}
        self._calls_by_index: dict[int, StreamedCall] = {}
        self._commentary_items: set[int] = set()
        self._held_commentary: list[str] = []
        self._kept_as_state: set[int] = set()

    def error_in(self, frame: Fields) -> Fields | None:
        if frame.get("type") == "response.failed":
            return {"error": frame["response"].get("error") or "the response failed"}
        if frame.get("type") == "error":
            return frame
        return super().error_in(frame)

    def read(self, frame: Fields) -> None:
        kind = frame.get("type") or ""
        if frame.get("object") == "response":
            self._read_response(frame)
        elif not kind.startswith("response."):
            return
        elif kind.endswith(".delta"):
            self._read_delta(kind, frame)
        elif kind in ("response.completed", "response.incomplete"):
            self._read_response(frame["response"])
        else:
            self._read_progress(kind, frame)
        self._recognised = True

    def end(self) -> None:
        self._release_commentary(self._reasoning)

    def _read_delta(self, kind: str, frame: Fields) -> None:
        index, delta = frame.get("output_index", 0), frame.get("delta")
        self._busy = False
        if kind == "response.output_text.delta":
            self._read_answer(index, delta, frame.get("logprobs"))
        elif kind == "response.refusal.delta":
            self._add_text(self._refusal, delta)
        elif kind.startswith("response.reasoning"):
            self._add_text(self._reasoning, delta)
        elif call := self._call_written_by(frame):
            self._add_arguments(call, arguments_text(delta))
        else:
            self._busy = True  # The model is writing the input of a hosted tool.
        if delta:
            self._read_items.add(index)

    def _read_answer(self, index: int, text: object, logprobs: object) -> None:
        if index in self._commentary_items:
            self._add_text(self._reasoning if self._constrained else self._held_commentary, text)
            self._busy = not self._constrained
            return
        self._release_commentary(self._reasoning)
        self._add_text(self._text, text)
        if logprobs:
            self._logprobs += read_logprobs(logprobs)

    def _release_commentary(self, pieces: list[str]) -> None:
        pieces += self._held_commentary
        self._held_commentary.clear()

    def _read_progress(self, kind: str, frame: Fields) -> None:
        item = frame.get("item") or {}
        index = frame.get("output_index", 0)
        if kind == "response.output_item.added":
            self._begin_item(index, item)
        elif kind == "response.output_item.done" and item.get("type") in _CALL_ITEMS:
            self._read_call(self._call_ended_by(index, item), item)
        elif kind == "response.output_item.done":
            self._read_item(index, item)
        elif kind == "response.function_call_arguments.done" and (call := self._call_written_by(frame)):
            self._complete_arguments(call, frame)
        self._busy = _HIDDEN_WORK.search(f"{kind} {item.get('type', '')}") is not None

    def _begin_item(self, index: int, item: Fields) -> None:
        if item.get("phase") == "commentary":
            self._commentary_items.add(index)
        if item.get("type") in _CALL_ITEMS:
            self._calls_by_index[index] = self._new_call(item)

    def _new_call(self, item: Fields) -> StreamedCall:
        if self._held_commentary:
            self._add_state(dict(_COMMENTARY))
            self._release_commentary(self._text)
        call = StreamedCall(len(self.calls), dict(item))
        self.calls.append(call)
        self._begin_call(item.get("call_id"), item.get("name") or "")
        return call

    def _call_written_by(self, frame: Fields) -> StreamedCall | None:
        """The call whose input an event has, unless that is a hosted tool's."""
        call, item_id = self._calls_by_index.get(frame.get("output_index", 0)), frame.get("item_id")
        if item_id and (call is None or call.item.get("id") != item_id):
            call = next((other for other in reversed(self.calls) if other.item.get("id") == item_id), call)
        if call is None and self.calls and frame["type"].startswith("response.function_call_arguments"):
            return self.calls[-1]
        return call

    def _call_ended_by(self, index: int, item: Fields) -> StreamedCall:
        here = [self._calls_by_index[index]] if index in self._calls_by_index else []
        unfinished = [call for call in [*here, *self.calls] if not call.is_done]
        call = _with_id_of(item, unfinished) or next((call for call in here if not call.is_done), None)
        call = call or self._new_call(item)
        call.item |= item
        return call

    def _read_call(self, call: StreamedCall, item: Fields) -> None:
        call.is_done = True
        self._complete_arguments(call, item)

    def _complete_arguments(self, call: StreamedCall, holder: Fields) -> None:
        """Add what the whole arguments have beyond their deltas, which may have been only a placeholder."""
        whole, streamed = arguments_text(holder.get("arguments") or holder.get("input")), "".join(call.arguments)
        if whole.startswith(streamed) or streamed == "{}":
            self._add_arguments(call, whole.removeprefix(streamed))

    def _add_arguments(self, call: StreamedCall, text: str) -> None:
        call.arguments.append(text)
        self._continue_call(call.number, text)

    def _read_listed_calls(self, output: list[Fields]) -> None:
        """Match the last event's calls with the streamed ones, by their ids or else in order. Any others are new."""
        items = {index: item for index, item in enumerate(output) if item.get("type") in _CALL_ITEMS}
        unmatched = self.calls.copy()
        for index, item in items.items():
            if call := _with_id_of(item, unmatched):
                unmatched.remove(call)
                self.listed_calls[index] = call
        for index, item in items.items():
            if index not in self.listed_calls:
                self.listed_calls[index] = unmatched.pop(0) if unmatched else self._new_call(item)
            self._read_call(self.listed_calls[index], item)

    def _read_item(self, index: int, item: Fields) -> None:
        """Read a whole item that is no call, unless it has come in deltas."""
        self._begin_item(index, item)
        if item.get("type") == "reasoning":
            self._keep_reasoning(index, item)
        if index in self._read_items:
            return
        self._read_items.add(index)
        if item.get("type") == "reasoning":
            for part in item.get("summary") or item.get("content") or ():
                self._add_text(self._reasoning, part.get("text"))
        elif item.get("type") == "message":
            for part in item.get("content") or ():
                self._read_answer(index, part.get("text"), part.get("logprobs"))
                self._add_text(self._refusal, part.get("refusal"))

    def _keep_reasoning(self, index: int, item: Fields) -> None:
        # The provider has stored nothing, so the item is of use only with its content, and its id would not be found.
        if index not in self._kept_as_state and (item.get("encrypted_content") or item.get("content")):
            self._kept_as_state.add(index)
            self._add_state(without_none(**without(item, "id", "status")))

    def _read_response(self, response: Fields) -> None:
        # The last event may list fewer items than were streamed, and its indexes would then be those of other items.
        # So its text is read only if the answer has not come in any other way.
        output = response.get("output") or []
        if not self._answer_began:
            for index, item in enumerate(output):
                if item.get("type") not in _CALL_ITEMS:
                    self._read_item(index, item)
        self._read_listed_calls(output)
        if usage := response.get("usage"):
            self._charged = dollars_charged(usage)
            self._usage = Usage(
                token_count(usage, "input_tokens"),
                token_count(usage, "output_tokens"),
                token_count(usage, "output_tokens_details.reasoning_tokens"),
                token_count(
                    usage, "input_tokens_details.cached_tokens", "input_tokens_details.cache_read_input_tokens"
                ),
                token_count(
                    usage, "input_tokens_details.cache_write_tokens", "input_tokens_details.cache_creation_input_tokens"
                ),
            )
        status = response.get("status") or "completed"
        if status == "completed":
            self._finish = "stop"
        elif status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason") or ""
            self._finish = finish_of(reason) or "length"
        self._busy = False
        self.done = True


def _with_id_of(item: Fields, calls: list[StreamedCall]) -> StreamedCall | None:
    return next((call for call in calls if call.item.get("call_id") == item.get("call_id")), None)
