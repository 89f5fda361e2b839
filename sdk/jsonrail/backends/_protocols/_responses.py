"""OpenAI's Responses API."""

from __future__ import annotations

import re
from collections.abc import Iterator

from jsonrail._types._prompts import Message
from jsonrail._types._result import Usage
from jsonrail.backends._base import Request
from jsonrail.backends._protocols._dialect import Dialect
from jsonrail.backends._protocols._fields import Fields, token_count, without, without_none
from jsonrail.backends._protocols._history import STATE_KEY
from jsonrail.backends._protocols._logprobs import read_logprobs
from jsonrail.backends._protocols._messages import Part, function_fields, image_url, named_file, parts_of, text_of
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
    fields = without_none(
        input=[item for message in request.messages for item in input_items(message)],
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
        fields["reasoning"] = {"effort": request.reasoning}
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


def _content(message: Message) -> str | list[Part]:
    parts = parts_of(message)
    if all(part["type"] == "text" for part in parts):
        return text_of(message)
    return [_part(part) for part in parts]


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


class ResponsesReader(ReplyReader):
    """Reads the events of a stream, or the whole response of a server that does not stream.

    A reply is a list of output items. Each comes in deltas, again in full when it is done, and once more in the last
    event. Servers leave out any of the three, so an item is read from the first that holds its text.

    A message that is marked as commentary says what the model is about to do, and is held until that is known. Before
    a tool call it is the reply's text, as such words are in the other protocols. Otherwise it counts as reasoning,
    since it is no part of the answer. That is always so in a `constrained` reply, where it could pass for the answer.
    """

    def __init__(self, *, constrained: bool) -> None:
        super().__init__()
        self._constrained = constrained
        #: The output items whose text has been read, by their index.
        self._read_items: set[int] = set()
        #: The number of each tool call, by its item's index.
        self._call_numbers: dict[int, int] = {}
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
        elif index in self._call_numbers:
            self._continue_call(self._call_numbers[index], arguments_text(delta))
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
        if kind == "response.output_item.added":
            self._begin_item(frame.get("output_index", 0), item)
        elif kind == "response.output_item.done":
            self._read_item(frame.get("output_index", 0), item)
        self._busy = _HIDDEN_WORK.search(f"{kind} {item.get('type', '')}") is not None

    def _begin_item(self, index: int, item: Fields) -> None:
        if item.get("phase") == "commentary":
            self._commentary_items.add(index)
        if item.get("type") in _CALL_ITEMS and index not in self._call_numbers:
            if self._held_commentary:
                self._add_state(dict(_COMMENTARY))
                self._release_commentary(self._text)
            number = len(self._call_numbers)
            self._call_numbers[index] = number
            self._begin_call(number, item.get("call_id"), item.get("name") or "", "")

    def _read_item(self, index: int, item: Fields) -> None:
        """Read a whole item, unless it has come in deltas."""
        self._begin_item(index, item)
        if item.get("type") == "reasoning":
            self._keep_reasoning(index, item)
        if index in self._read_items:
            return
        self._read_items.add(index)
        if item.get("type") in _CALL_ITEMS:
            self._continue_call(self._call_numbers[index], arguments_text(item.get("arguments") or item.get("input")))
        elif item.get("type") == "reasoning":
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
        # So it is read only if the answer, or the arguments of a call, have not come in any other way.
        lacks_arguments = any(index not in self._read_items for index in self._call_numbers)
        if not self._answer_began or lacks_arguments:
            for index, item in enumerate(response.get("output") or ()):
                self._read_item(index, item)
        if usage := response.get("usage"):
            self._usage = Usage(
                token_count(usage, "input_tokens"),
                token_count(usage, "output_tokens"),
                token_count(usage, "output_tokens_details.reasoning_tokens"),
                token_count(usage, "input_tokens_details.cached_tokens"),
                token_count(usage, "input_tokens_details.cache_write_tokens"),
            )
        status = response.get("status") or "completed"
        if status == "completed":
            self._finish = "stop"
        elif status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason") or ""
            self._finish = finish_of(reason) or "length"
        self._busy = False
        self.done = True
