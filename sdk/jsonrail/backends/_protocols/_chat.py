"""OpenAI's chat completions, which most servers speak."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from jsonrail._types._prompts import SYSTEM_ROLES, Message
from jsonrail._types._result import Usage
from jsonrail.backends._base import Request, ToolCallDelta, ToolDefinition
from jsonrail.backends._protocols._chat_calls import ChatCalls
from jsonrail.backends._protocols._chat_state import ChatState, with_stand_ins, with_state_restored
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
    Part,
    function_fields,
    is_plain_text,
    named_file,
    no_files,
    text_of,
)
from jsonrail.backends._protocols._reader import ErrorFrame, ReplyReader, arguments_text


def chat_fields(request: Request, dialect: Dialect) -> Fields:
    quirks = dialect.quirks
    messages = with_stand_ins(request.messages, quirks.stand_in_state) if quirks.stand_in_state else request.messages
    fields: Fields = {"messages": [_message(message, dialect) for message in messages]}
    fields["stream_options"] = {"include_usage": True}
    fields["temperature"] = request.temperature
    if request.top_p != 1 or quirks.takes_top_p_of_one:
        fields["top_p"] = request.top_p
    fields[quirks.seed_field] = request.seed
    fields[quirks.max_tokens_field] = request.max_tokens or quirks.default_max_tokens
    if request.tools:
        fields["tools"] = [_tool(tool, dialect) for tool in request.tools]
        if request.tool_choice != "auto":
            fields["tool_choice"] = request.tool_choice
    if request.reasoning:
        fields |= quirks.reasoning_fields(request.reasoning)
    if request.logprobs:
        fields |= quirks.logprobs_fields
    if request.constraint is not None:
        fields |= quirks.beside_constraint
    return without_none(**fields)


def _message(message: Message, dialect: Dialect) -> Message:
    if STATE_KEY in message:
        message = with_state_restored(message)
    if message["role"] == "developer" and not dialect.quirks.has_developer_role:
        message = {**message, "role": "system"}
    if isinstance(message.get("content"), list | tuple):
        message = {**message, "content": [_part(part, dialect) for part in message["content"]]}
        if message["role"] in SYSTEM_ROLES and all(map(is_plain_text, message["content"])):
            # Some providers and chat templates take a system message only as a string.
            message = {**message, "content": text_of(message)}
    return message


def _part(part: str | Part, dialect: Dialect) -> Part:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if dialect.quirks.hosted and not dialect.quirks.passes_cache_control:
        part = without(part, ANTHROPIC_BREAKPOINT)
    if part.get("type") != "file" or "file" not in part:
        return part
    file = named_file(part)
    match dialect.quirks.file_part, file:
        case None, _:
            raise no_files(dialect.name)
        case "document_url", {"file_data": url}:
            return {"type": "document_url", "document_url": url}
        case "document_url", {"file_id": file_id}:
            return {"type": "file", "file_id": file_id}
        case "image_url", {"file_data": url}:
            return {"type": "image_url", "image_url": {"url": url}}
    return {**part, "file": file}


def _tool(tool: ToolDefinition, dialect: Dialect) -> Fields:
    function = function_fields(tool)
    if tool.strict:
        function["strict"] = True
    cache_control = tool.cache_control if dialect.quirks.passes_cache_control else None
    return without_none(type="function", function=function, cache_control=cache_control)


class ChatReader(ReplyReader):
    """Reads chat chunks, or the whole completion of a server that does not stream.

    It also brings each frame into OpenAI's own form, in place, for a subclass that passes frames on: every choice that
    it reads has a `delta`, and tool calls are numbered from 0 and have their arguments as text.
    """

    #: Whether to read the further choices that `n` asks for. Their text runs together with that of the first.
    reads_every_choice = False

    def __init__(self) -> None:
        super().__init__()
        self._calls: defaultdict[int, ChatCalls] = defaultdict(ChatCalls)
        self._chat_state = ChatState()
        self._streamed = False
        self._had_finish_reason = False
        #: The choices that said "stop" while they were still reasoning.
        self._stopped_early: set[int] = set()

    def unfinished_state(self) -> Fields:
        """The reasoning state of a reply that is stopped before its end."""
        return self._chat_state.data()

    def read(self, frame: Fields) -> None:
        for choice in frame.get("choices") or ():
            self._recognised = True
            index = choice.get("index") or 0
            if index and not self.reads_every_choice:
                continue
            delta = choice.get("delta")
            if delta and "message" not in choice:
                self._streamed = True
            else:
                delta = choice["delta"] = self._delta_or_message(frame, choice)
            # Nearly every frame holds some text and nothing else.
            content = delta.get("content")
            if type(content) is str and content and len(delta) == 1:
                self._text.append(content)
            else:
                self._read_delta(index, delta)
            if logprobs := choice.get("logprobs"):
                self._logprobs += read_logprobs(logprobs)
            if reason := choice.get("finish_reason"):
                self._read_ending(frame, index, delta, reason)
        if usage := frame.get("usage"):
            self._usage, self._charged = _usage(usage), dollars_charged(usage)

    def end(self) -> None:
        self._hand_out_state()
        for index in self._calls:
            self._end_calls(index)
        if self.ended_by_server or not self._answer_began:
            for index in self._stopped_early:
                self.choice_finished(index, "stop")
        # Some servers never give a finish reason. [DONE] alone proves nothing, since gateways send it after a cut, so
        # the text has to show its own end. The guard sees that for a bare document, and a code fence is the other way.
        if self.ended_by_server and not self._had_finish_reason and self._text_ends_with("```"):
            self.choice_finished(0, "stop")

    def choice_finished(self, index: int, reason: str) -> None:
        self._finished(reason)

    def add_call_piece(self, choice_index: int, piece: ToolCallDelta) -> None:
        self._tool_calls.append(piece)

    def _delta_or_message(self, frame: Fields, choice: Fields) -> Fields:
        """What is new in a choice that has a message, or lacks a delta.

        A server that ignores `stream` sends a message, perhaps beside an empty delta. But a server that streams may
        repeat all that it has sent as a message, in its last frame or in each.
        """
        delta: Fields = choice.get("delta") or {}
        message: Fields | None = choice.pop("message", None)
        if delta.get("content") or delta.get("tool_calls") or _reasoning(delta):
            self._streamed = True
            return delta
        if not message or (self._streamed and self._answer_began):
            return delta
        frame["object"] = "chat.completion.chunk"
        for position, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = position
        return message

    def _read_delta(self, index: int, delta: Fields) -> None:
        content = delta.get("content")
        if type(content) is list:
            self._add_text(self._reasoning, _content_thinking(content))
            content = content_text(content)
        self._add_text(self._text, content)
        if reasoning := _reasoning(delta):
            self._add_text(self._reasoning, reasoning)
        if refusal := delta.get("refusal"):
            self._add_text(self._refusal, refusal)
        for piece in delta.get("tool_calls") or ():
            piece["index"] = self._read_call(index, piece)
        older_form = delta.get("function_call")
        if older_form and any(older_form.values()):
            self._read_call(index, {"index": 0, "function": older_form})
        if self._issuer:
            self._chat_state.add(delta)

    def _hand_out_state(self) -> None:
        self._add_state(self._chat_state.data())
        self._chat_state = ChatState()

    def _read_call(self, choice_index: int, piece: Fields) -> int:
        """Read a piece of a tool call, and return the call's number."""
        function = piece.get("function") or piece.get("custom") or {}
        if function.get("arguments") is not None:
            function["arguments"] = arguments_text(function["arguments"])
        arguments = function.get("arguments") or arguments_text(function.get("input"))
        number, to_pass_on = self._calls[choice_index].read(
            piece.get("index"), piece.get("id"), function.get("name") or "", arguments
        )
        if to_pass_on:
            self.add_call_piece(choice_index, to_pass_on)
        return number

    def _end_calls(self, choice_index: int) -> None:
        for piece in self._calls[choice_index].without_a_name():
            self.add_call_piece(choice_index, piece)

    def _read_ending(self, frame: Fields, index: int, delta: Fields, reason: str) -> None:
        self._had_finish_reason = True
        groq = frame.get("x_groq") or {}
        if groq.get("error"):
            raise ErrorFrame({"error": groq["error"]})
        if groq.get("usage"):
            self._usage = _usage(groq["usage"])
        # Some servers say "stop" with the reasoning, and send the answer afterwards. That finish waits for the end.
        if reason == "stop" and _reasoning(delta) and not self._answer_began:
            self._stopped_early.add(index)
        else:
            self._stopped_early.discard(index)
            self._hand_out_state()
            self._end_calls(index)
            self.choice_finished(index, reason)


def content_text(parts: list[Fields]) -> str:
    """The answer's text in content that came as a list of parts, as that of Mistral's reasoning models does."""
    return "".join(part.get("text") or "" for part in parts if part["type"] == "text")


def _content_thinking(parts: list[Fields]) -> str:
    return "".join(content_text(part["thinking"]) for part in parts if part["type"] == "thinking")


def _reasoning(delta: Fields) -> Any:
    if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
        return reasoning
    if details := delta.get("reasoning_details"):
        return "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
    return None


def _usage(usage: Fields) -> Usage:
    prompt, completion = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    # Gemini and xAI count reasoning in the total, but not in the completion.
    unlisted = max(token_count(usage, "total_tokens") - prompt - completion, 0)
    reasoning = token_count(usage, "completion_tokens_details.reasoning_tokens", "reasoning_tokens")
    cached = token_count(
        usage, "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"
    )
    written = token_count(usage, "prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens")
    return Usage(prompt, completion + unlisted, reasoning or unlisted, cached, written)
