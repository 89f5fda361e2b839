"""Bedrock's Converse API.

Its requests are Anthropic's under other names. So the draft of a request is in Anthropic's form, on which the
amendments work, and `bedrock_route` respells it each time that it is sent.
"""

from __future__ import annotations

import base64
import itertools
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote

from jsonrail._types._errors import ConfigError
from jsonrail._types._result import Usage
from jsonrail.backends._base import Request
from jsonrail.backends._protocols._anthropic import anthropic_fields
from jsonrail.backends._protocols._dialect import Dialect
from jsonrail.backends._protocols._event_stream import EventStreamFramer
from jsonrail.backends._protocols._fields import Fields, Route, merged, token_count, without_empty, without_none
from jsonrail.backends._protocols._framing import BadFrame
from jsonrail.backends._protocols._messages import Part
from jsonrail.backends._protocols._reader import ReplyReader, arguments_text

_SETTINGS = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP"}
_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "text/plain": "txt",
}


def bedrock_fields(request: Request, dialect: Dialect) -> Fields:
    """This API has no way to forbid a call, other than to hide the tools."""
    tools = () if request.tool_choice == "none" else request.tools
    fields = anthropic_fields(replace(request, tools=tools, reasoning=None), dialect)
    if not (request.max_tokens or dialect.quirks.needs_max_tokens):
        del fields["max_tokens"]
    return fields | dialect.quirks.reasoning_fields(request.reasoning) if request.reasoning else fields


def bedrock_route(base: str, draft: Fields, dialect: Dialect) -> Route:
    """What is left of the draft in the end is already in Bedrock's form: the schema, and the caller's `extra_body`."""
    rest = dict(draft)
    method = "converse-stream" if rest.pop("stream", False) else "converse"
    path = f"{base}/model/{quote(rest.pop('model'), safe='')}/{method}"
    tools = [entry for tool in rest.pop("tools", ()) for entry in _tool(tool)]
    writer = _BlockWriter(has_tools=bool(tools or rest.get("toolConfig")))
    additional = {name: rest.pop(name) for name in ("thinking", "reasoning_effort") if name in rest}
    body = without_empty(
        system=writer.blocks(rest.pop("system", ())),
        messages=[writer.turn(turn) for turn in rest.pop("messages")],
        inferenceConfig={name: rest.pop(ours) for ours, name in _SETTINGS.items() if ours in rest},
        toolConfig=without_empty(tools=tools, toolChoice={"any": {}} if rest.pop("tool_choice", None) else None),
        outputConfig=rest.pop("output_config", None),
        additionalModelRequestFields=additional | rest.pop("reasoning", {}),
    )
    return Route(path, merged(body, rest))


def _tool(tool: Fields) -> list[Fields]:
    if "input_schema" not in tool:
        return [tool]  # It is a hosted tool, from `extra_body`.
    specification = without_empty(
        name=tool["name"],
        description=tool.get("description"),
        inputSchema={"json": tool["input_schema"]},
        strict=tool.get("strict"),
    )
    return [{"toolSpec": specification}, *_cache_point(tool)]


def _cache_point(marked: Part) -> list[Fields]:
    control = marked.get("cache_control")
    return [{"cachePoint": without_none(type="default", ttl=control.get("ttl"))}] if control else []


class _BlockWriter:
    """Respells the content blocks of one request. One that offers no tools may hold calls only as text."""

    def __init__(self, *, has_tools: bool) -> None:
        self._has_tools = has_tools
        self._document_numbers = itertools.count(1)

    def turn(self, turn: Fields) -> Fields:
        content = self.blocks(turn["content"])
        if any("document" in block for block in content) and not any("text" in block for block in content):
            content.append({"text": "The document is attached."})  # The API takes none without some text.
        return {"role": turn["role"], "content": content}

    def blocks(self, parts: list[Part]) -> list[Fields]:
        return [block for part in parts for block in (*self._respelled(part), *_cache_point(part))]

    def _respelled(self, part: Part) -> Iterator[Fields]:
        match part:
            case {"type": "text", "text": text}:
                yield {"text": text}
            case {"type": "thinking", "thinking": text, "signature": signature}:
                yield {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}
            case {"type": "redacted_thinking", "data": data}:
                yield {"reasoningContent": {"redactedContent": data}}
            case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
                if self._has_tools:
                    yield {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}
                else:
                    yield {"text": f"Call {call_id}: {name}({arguments_text(arguments)})"}
            case {"type": "tool_result", "tool_use_id": call_id, "content": list(content)}:
                # A cache point cannot stand inside a result.
                blocks = [block for inner in content for block in self._respelled(inner)]
                if self._has_tools:
                    yield {"toolResult": {"toolUseId": call_id, "content": blocks}}
                else:
                    yield from ({"text": f"The result of call {call_id}:"}, *blocks)
                yield from [point for inner in content for point in _cache_point(inner)][-1:]
            case {"type": "image", "source": {"media_type": str(media_type), "data": data}}:
                yield {"image": {"format": media_type.removeprefix("image/"), "source": {"bytes": data}}}
            case {"type": "document", "source": {"media_type": kind, "data": data}} if kind in _DOCUMENT_FORMATS:
                # The names have to differ, and a file's own may have characters that the API refuses.
                name = f"Document {next(self._document_numbers)}"
                yield {"document": {"format": _DOCUMENT_FORMATS[kind], "name": name, "source": {"bytes": data}}}
            case {"type": kind}:
                raise ConfigError(
                    f"Bedrock cannot take this {kind} part. It takes text, and images and documents as data.",
                    hint="Send the file itself, as a URL of the form data:application/pdf;base64,...",
                )
            case _:
                yield dict(part)  # It is in Bedrock's own form, from `extra_body`.


class BedrockReader(ReplyReader):
    """Reads the events of a stream, or a whole reply. The usage comes last, after the stop reason."""

    new_framer = EventStreamFramer

    def __init__(self) -> None:
        super().__init__()
        #: The open block is a call of one of the caller's tools, and not of a hosted one.
        self._in_call = False
        #: The pieces of the open block, if it is reasoning.
        self._thinking: list[Fields] = []

    def read(self, frame: Fields) -> None:
        match frame:
            case {"contentBlockDelta": event}:
                self._read_content(event["delta"])
            case {"contentBlockStart": event}:
                self._begin_block(event["start"])
            case {"contentBlockStop": _} | {"messageStart": _}:
                self._end_block()
            case {"messageStop": event}:
                self._read_ending(event)
            case {"metadata": event}:
                self._read_usage(event.get("usage"))
            case {"output": {"message": message}}:
                for block in message["content"]:
                    self._begin_block(block)
                    self._read_content(block)
                self._read_ending(frame)
                self._read_usage(frame.get("usage"))
            case _:
                return
        self._recognised = True

    def _begin_block(self, start: Fields) -> None:
        self._end_block()
        call = start.get("toolUse")
        if call and call.get("type") != "server_tool_use":
            self._begin_call(call.get("toolUseId"), call["name"])
            self._in_call = True
        self._busy = True

    def _read_content(self, content: Fields) -> None:
        # Reasoning may be hidden, hosted tools take their time, and Claude holds an argument back until it is whole.
        self._busy = content.get("text") is None
        match content:
            case {"text": text}:
                self._add_text(self._text, text)
            case {"citationsContent": cited}:
                for piece in cited.get("content") or ():
                    self._add_text(self._text, piece.get("text"))
            case {"toolUse": call} if self._in_call:
                self._continue_call(self._call_count - 1, arguments_text(call.get("input")))
            case {"reasoningContent": reasoning}:
                self._thinking.append(reasoning.get("reasoningText") or reasoning)
                self._add_text(self._reasoning, self._thinking[-1].get("text"))

    def _end_block(self) -> None:
        pieces, self._thinking, self._in_call = self._thinking, [], False
        if signature := "".join(piece.get("signature") or "" for piece in pieces):
            thinking = "".join(piece.get("text") or "" for piece in pieces)
            self._add_state({"type": "thinking", "thinking": thinking, "signature": signature})
        elif redacted := [piece["redactedContent"] for piece in pieces if piece.get("redactedContent")]:
            self._add_state({"type": "redacted_thinking", "data": _joined(redacted)})

    def _read_ending(self, event: Fields) -> None:
        self._end_block()
        self._busy = False
        self._finished(event["stopReason"])

    def _read_usage(self, usage: Fields | None) -> None:
        if usage:
            cached, written = token_count(usage, "cacheReadInputTokens"), token_count(usage, "cacheWriteInputTokens")
            prompt = token_count(usage, "inputTokens") + cached + written
            details = usage.get("cacheDetails") or ()
            for_an_hour = sum(token_count(detail, "inputTokens") for detail in details if detail.get("ttl") == "1h")
            output = token_count(usage, "outputTokens")
            self._usage = Usage(prompt, output, 0, cached, written, cache_write_1h_tokens=for_an_hour)


def _joined(pieces: list[str]) -> str:
    """Each piece of a blob is in Base64 by itself, with padding of its own."""
    try:
        return base64.b64encode(b"".join(map(base64.b64decode, pieces))).decode()
    except ValueError:
        raise BadFrame("reasoning that is not in Base64") from None
