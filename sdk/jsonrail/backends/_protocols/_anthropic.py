"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jsonrail._types._prompts import SYSTEM_ROLES, Message
from jsonrail._types._result import Usage
from jsonrail.backends._base import Request, ToolDefinition
from jsonrail.backends._protocols._dialect import Dialect
from jsonrail.backends._protocols._fields import Fields, token_count, without, without_none
from jsonrail.backends._protocols._history import STATE_KEY
from jsonrail.backends._protocols._messages import (
    NO_PARAMETERS,
    OPENAI_BREAKPOINT,
    Part,
    call_arguments,
    image_url,
    inline_data,
    parts_of,
)
from jsonrail.backends._protocols._providers import claude_reasoning
from jsonrail.backends._protocols._reader import ReplyReader, arguments_text

# The field is required, and thinking counts against it.
_DEFAULT_MAX_TOKENS = 16_384
_TOOL_CHOICES = {"required": {"type": "any"}, "none": {"type": "none"}}
_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")


def anthropic_fields(request: Request, dialect: Dialect) -> Fields:
    """This API has neither a seed nor token probabilities."""
    system, turns = conversation(request.messages)
    fields = without_none(
        system=system or None,
        messages=turns,
        max_tokens=request.max_tokens or _default_max_tokens(request),
        temperature=request.temperature,
        top_p=request.top_p,
    )
    if request.reasoning:
        fields |= claude_reasoning(request.reasoning)
    if request.tools:
        fields["tools"] = [_tool(tool) for tool in request.tools]
        if request.tool_choice != "auto":
            fields["tool_choice"] = _TOOL_CHOICES[request.tool_choice]
    return fields


def _default_max_tokens(request: Request) -> int:
    """The limit has to be above any budget for thinking, and to leave room for the answer."""
    budget = token_count(request.extra_body, "thinking.budget_tokens")
    return max(_DEFAULT_MAX_TOKENS, budget + _DEFAULT_MAX_TOKENS // 2)


def _tool(tool: ToolDefinition) -> Fields:
    return without_none(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters or NO_PARAMETERS,
        strict=tool.strict or None,
        cache_control=tool.cache_control,
    )


def conversation(messages: Sequence[Message]) -> tuple[list[Part], list[Fields]]:
    """The blocks of the system prompt, and the turns, which have to alternate between user and assistant."""
    system: list[Part] = []
    turns: list[Fields] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = _blocks(message)
        if message["role"] in SYSTEM_ROLES:
            system += blocks
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return system, turns


def _blocks(message: Message) -> list[Part]:
    # The API refuses a blank text block.
    blocks = [_block(part) for part in parts_of(message) if part["type"] != "text" or part["text"].strip()]
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
    for call in message.get("tool_calls") or ():
        name = call["function"]["name"]
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": call_arguments(call)})
    return [*message.get(STATE_KEY, ()), *blocks]


def _block(part: Part) -> Part:
    """Parts that are already in Anthropic's form pass through."""
    if part["type"] == "image_url":
        kind, source = "image", _source(image_url(part))
    elif part["type"] == "file" and "file_id" in part["file"]:
        kind, source = "document", {"type": "file", "file_id": part["file"]["file_id"]}
    elif part["type"] == "file":
        kind, source = "document", _source(part["file"]["file_data"])
    else:
        return without(part, OPENAI_BREAKPOINT)
    return without_none(type=kind, source=source, cache_control=part.get("cache_control"))


def _source(url: str) -> Fields:
    inline = inline_data(url)
    if inline is None:
        return {"type": "url", "url": url}
    return {"type": "base64", "media_type": inline.media_type.replace("image/jpg", "image/jpeg"), "data": inline.base64}


class AnthropicReader(ReplyReader):
    """Reads the events of a stream, or the whole message of a server that does not stream.

    With a hosted tool such as web search, the model may write a draft, call the tool, and write again. A constraint
    applies to each of those texts, and only the last is the answer. So when a request has both, text is held back until
    the reply ends, and what came before a hosted call is reported as reasoning.
    """

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._may_draft = request.constraint is not None and _has_hosted_tools(request.extra_body)
        self._draft: list[str] = []
        self._counts: Fields = {}
        #: The type of the latest content block.
        self._block_type = "text"
        #: The start and the deltas of the latest block, if it is thinking that has to be sent back.
        self._thinking: list[Fields] = []

    def read(self, frame: Fields) -> None:
        match frame.get("type"):
            case "content_block_delta":
                self._read_content(frame["delta"])
            case "content_block_start":
                self._begin_block(frame["content_block"])
            case "message_start":
                self._read_message(frame["message"])
            case "message_delta":
                self._read_ending(frame["delta"])
                self._read_usage(frame.get("usage"))
            case "message_stop":
                self.done = True
            case "message":
                self._read_message(frame)
            case "ping":
                self._busy = self._in_hidden_work
                return
            case _:
                return
        self._recognised = True

    def end(self) -> None:
        self._end_thinking()
        self._text += self._draft
        self._draft = []

    @property
    def _in_hidden_work(self) -> bool:
        """Thinking may not be shown, hosted tools take their time, and an argument is held back until it is whole."""
        return self._block_type != "text"

    def _read_message(self, message: Fields) -> None:
        for block in message.get("content") or ():
            self._begin_block(block)
        self._read_ending(message)
        self._read_usage(message.get("usage"))

    def _begin_block(self, block: Fields) -> None:
        self._end_thinking()
        self._block_type = block.get("type", "text")
        if self._block_type == "redacted_thinking":
            self._add_state(block)
        if self._block_type == "tool_use":
            # In a stream the input starts as {}, and the real one follows as text.
            self._begin_call(block.get("id"), block["name"], arguments_text(block.get("input") or None))
        elif self._block_type in _HOSTED_CALLS:
            self._reasoning += self._draft
            self._draft = []
        self._read_content(block)

    def _read_content(self, content: Fields) -> None:
        self._busy = self._in_hidden_work
        if self._issuer and self._block_type == "thinking":
            self._thinking.append(content)
        if text := content.get("text"):
            self._add_text(self._draft if self._may_draft else self._text, text)
            self._busy = self._may_draft
        elif thinking := content.get("thinking"):
            self._add_text(self._reasoning, thinking)
        elif self._block_type == "tool_use":
            self._continue_call(self._call_count - 1, arguments_text(content.get("partial_json")))

    def _end_thinking(self) -> None:
        pieces, self._thinking = self._thinking, []
        # The API takes no thinking back without its signature, which comes last.
        if signature := "".join(piece.get("signature") or "" for piece in pieces):
            thinking = "".join(piece.get("thinking") or "" for piece in pieces)
            self._add_state({"type": "thinking", "thinking": thinking, "signature": signature})

    def _read_ending(self, state: Fields) -> None:
        reason = state.get("stop_reason")
        if not reason:
            return
        self.end()
        self._busy = False
        self._finished(reason)
        if self._finish == "refused":
            self._add_text(self._refusal, (state.get("stop_details") or {}).get("explanation"))

    def _read_usage(self, usage: Fields | None) -> None:
        if not usage:
            return
        # The first event has the counts of the input, and the last may leave them out.
        self._counts |= without_none(**usage)
        counts = self._counts
        cached = token_count(counts, "cache_read_input_tokens")
        written = token_count(counts, "cache_creation_input_tokens")
        prompt = token_count(counts, "input_tokens") + cached + written
        thinking = token_count(counts, "output_tokens_details.thinking_tokens")
        for_an_hour = token_count(counts, "cache_creation.ephemeral_1h_input_tokens")
        output = token_count(counts, "output_tokens")
        self._usage = Usage(prompt, output, thinking, cached, written, cache_write_1h_tokens=for_an_hour)


def _has_hosted_tools(extra_body: Mapping[str, object]) -> bool:
    return bool(extra_body.get("tools") or extra_body.get("mcp_servers"))
