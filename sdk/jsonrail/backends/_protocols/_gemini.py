"""Gemini's own protocol, on the Gemini API and on Vertex.

The draft of a request has its settings under their usual names, on which the amendments work, and its conversation as
turns of typed blocks. `gemini_route` respells it each time that it is sent.

The model signs some parts of its reply, and wants each signature back on the same part. So the reader hands out blocks
of state, which return at the start of the assistant's turn:

    {"type": "call", "id": "call_1f", "has_own_id": False, "signature": "..."}    for each tool call
    {"type": "signed_text", "signature": "..."}
    {"type": "signed_part", "part": {...}}                                        for the work of a hosted tool
"""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

from jsonrail._types._errors import ConfigError
from jsonrail._types._result import Usage
from jsonrail.backends._base import Request
from jsonrail.backends._protocols._anthropic import conversation
from jsonrail.backends._protocols._dialect import Dialect
from jsonrail.backends._protocols._fields import (
    Fields,
    Route,
    merged,
    read_logprobs,
    token_count,
    without_empty,
    without_none,
)
from jsonrail.backends._protocols._framing import BadFrame
from jsonrail.backends._protocols._messages import NO_PARAMETERS, Part
from jsonrail.backends._protocols._providers import NO_SIGNATURE
from jsonrail.backends._protocols._reader import ErrorFrame, ReplyReader, arguments_text, made_up_call_id

_SETTINGS = {
    "max_tokens": "maxOutputTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "seed": "seed",
    "logprobs": "responseLogprobs",
}
_CALLING_MODES = {"required": "ANY", "none": "NONE"}
#: The finish reasons that blame the request or the account, each with the status that it stands for.
_REJECTIONS = {"MISSING_THOUGHT_SIGNATURE": 400, "PUP_LIMITED_DISABLED": 403}
# Each is billed with the whole prompt. A reply that needs more counts as cut off.
_MOST_CONTINUATIONS = 16
_PATH_STEP = re.compile(r"\.([^.\[]+)|\['(.*?)'\]|\[(\d+)\]")


def gemini_fields(request: Request, dialect: Dialect) -> Fields:
    system, turns = conversation(request.messages)
    fields = without_none(
        system=system or None,
        messages=turns,
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        top_p=request.top_p,
        seed=request.seed,
        logprobs=request.logprobs or None,
        reasoning_effort=request.reasoning,
    )
    if request.tools:
        declarations = [
            without_none(name=tool.name, description=tool.description)
            | {"parametersJsonSchema": tool.parameters or NO_PARAMETERS}
            for tool in request.tools
        ]
        fields["tools"] = [{"functionDeclarations": declarations}]
        fields["tool_choice"] = request.tool_choice
        fields["strict"] = all(tool.strict for tool in request.tools)
    return fields


def gemini_route(base: str, draft: Fields, dialect: Dialect) -> Route:
    """What is left of the draft in the end is already in Gemini's form: the schema, the tools and `extra_body`."""
    rest = dict(draft)
    method = "streamGenerateContent?alt=sse" if rest.pop("stream", False) else "generateContent"
    path = model_path(base, rest.pop("model"), "google" if dialect.quirks.cloud else None)
    mode = "VALIDATED" if rest.pop("strict", False) else None
    mode = _CALLING_MODES.get(rest.pop("tool_choice", None), mode)
    settings = {name: rest.pop(ours) for ours, name in _SETTINGS.items() if ours in rest}
    thinking = _thinking(rest.pop("reasoning_effort", None), rest.pop("thinking", {}).get("budget_tokens"))
    writer = _PartWriter()
    system = writer.parts(rest.pop("system", ()))
    body = without_empty(
        systemInstruction=without_empty(parts=system),
        contents=[writer.turn(turn) for turn in rest.pop("messages")],
        generationConfig=settings | without_empty(thinkingConfig=thinking),
        toolConfig=mode and {"functionCallingConfig": {"mode": mode}},
    )
    return Route(f"{path}:{method}", merged(body, rest))


def model_path(base: str, model: str, publisher: str | None) -> str:
    """Where one of Google's APIs has a model, however its name is written. Only Vertex has publishers."""
    if re.fullmatch(r"(tunedModels|endpoints)/[\w-]+", model):
        return f"{base}/{model}"
    name = quote(re.sub(r"^(publishers/)?(google/|anthropic/)?(models/)?", "", model), safe="@")
    return f"{base}/publishers/{publisher}/models/{name}" if publisher else f"{base}/models/{name}"


def _thinking(effort: str | None, budget: int | None) -> Fields:
    """The summaries of its thoughts show that a model is at work, so the deadline for reasoning applies."""
    if effort == "none":
        return {"thinkingBudget": 0}
    if effort:
        return {"thinkingLevel": effort.upper(), "includeThoughts": True}
    return {"thinkingBudget": budget, "includeThoughts": True} if budget else {}


class _PartWriter:
    """Respells the turns of one request, in order."""

    def __init__(self) -> None:
        #: The state of each of the model's own calls, and the tool of every call, by the call's id.
        self._states: dict[str, Part] = {}
        self._tools: dict[str, str] = {}

    def turn(self, turn: Fields) -> Fields:
        parts = self.parts(turn["content"])
        if calls := [part for part in parts if "functionCall" in part]:
            calls[0].setdefault("thoughtSignature", NO_SIGNATURE)
        signatures = [block["signature"] for block in turn["content"] if block["type"] == "signed_text"]
        texts = [part for part in parts if "text" in part]
        if signatures and texts:
            texts[-1]["thoughtSignature"] = signatures[-1]
        elif signatures:
            parts.append({"text": "", "thoughtSignature": signatures[-1]})
        return {"role": "model" if turn["role"] == "assistant" else "user", "parts": parts}

    def parts(self, blocks: list[Part]) -> list[Fields]:
        return [part for block in blocks for part in self._respelled(block)]

    def _respelled(self, block: Part) -> Iterator[Fields]:
        match block:
            case {"type": "text", "text": text}:
                yield {"text": text}
            case {"type": "call", "id": call_id}:
                self._states[call_id] = block
            case {"type": "signed_text"}:
                pass
            case {"type": "signed_part", "part": part}:
                yield dict(part)
            case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
                self._tools[call_id] = name
                signature = self._states.get(call_id, {}).get("signature")
                call = {**self._naming(call_id), "args": arguments}
                yield without_none(functionCall=call, thoughtSignature=signature)
            case {"type": "tool_result", "tool_use_id": call_id, "content": list(content)}:
                parts = self.parts(content)
                output = "\n\n".join(part["text"] for part in parts if "text" in part)
                yield {"functionResponse": {**self._naming(call_id), "response": {"output": output}}}
                yield from (part for part in parts if "text" not in part)
            case {"source": {"media_type": media_type, "data": data}}:
                yield {"inlineData": {"mimeType": media_type, "data": data}}
            case {"source": {"url": str(uri)} | {"file_id": str(uri)}}:
                usual_type = "image/jpeg" if block["type"] == "image" else "application/pdf"
                media_type = mimetypes.guess_type(urlsplit(uri).path)[0] or usual_type
                yield {"fileData": {"mimeType": media_type, "fileUri": uri}}
            case {"input_audio": {"format": audio_format, "data": data}}:
                yield {"inlineData": {"mimeType": f"audio/{audio_format}", "data": data}}
            case _:
                raise ConfigError(
                    f"Gemini cannot take this {block['type']} part.", hint="Send text, images, audio or files."
                )

    def _naming(self, call_id: str) -> Fields:
        """A call and its result are named by their tool, and by an id only if the model gave one."""
        if call_id not in self._tools:
            raise ConfigError(
                f"The prompt has a result for the call {call_id!r}, but not that call.",
                hint="Put the assistant's message that made the call ahead of its result.",
            )
        has_own_id = self._states.get(call_id, {}).get("has_own_id")
        return without_none(name=self._tools[call_id], id=call_id if has_own_id else None)


class GeminiReader(ReplyReader):
    """Each frame has the shape of a whole reply, and none marks the end of the stream."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._may_call = bool(request.tools) and request.tool_choice != "none"
        #: The arguments of the latest call, while more of them are to come.
        self._arguments: Fields = {}
        self._continuations = 0
        #: The usage of the requests that this one continues, and that together with its own.
        self._earlier_usage = self._total_usage = Usage()

    def read(self, frame: Fields) -> None:
        if frame.keys().isdisjoint(("candidates", "promptFeedback", "usageMetadata")):
            return
        self._recognised = True
        self._read_usage(frame.get("usageMetadata") or {})
        feedback = frame.get("promptFeedback") or {}
        if reason := feedback.get("blockReason"):
            self._finish = "refused"
            self._add_text(self._refusal, feedback.get("blockReasonMessage") or f"The prompt was blocked: {reason}.")
        for candidate in frame.get("candidates") or ():
            if not candidate.get("index"):
                self._read_candidate(candidate)

    def resume(self) -> None:
        super().resume()
        self._earlier_usage = self._total_usage

    def _read_candidate(self, candidate: Fields) -> None:
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._read_part(part)
        chosen = (candidate.get("logprobsResult") or {}).get("chosenCandidates") or ()
        # Google leaves out a field whose value is zero.
        self._logprobs += read_logprobs([{**token, "logprob": token.get("logProbability", 0)} for token in chosen])
        if reason := candidate.get("finishReason"):
            self._read_ending(reason, candidate)

    def _read_part(self, part: Fields) -> None:
        signature = part.get("thoughtSignature")
        if "functionCall" in part:
            self._read_call(part["functionCall"], signature)
        elif "text" in part and not part.get("thought"):
            self._add_text(self._text, part["text"])
            if signature:
                self._add_state({"type": "signed_text", "signature": signature})
            if part["text"]:
                self._busy = self._may_call  # A call that follows is held back until it is whole.
            return
        else:
            self._add_text(self._reasoning, part.get("text"))
            if signature:
                self._add_state({"type": "signed_part", "part": part})
        self._busy = True

    def _read_call(self, call: Fields, signature: str | None) -> None:
        """A call comes whole, unless `extra_body` has asked Vertex to stream its arguments."""
        if "name" in call:
            call_id = call.get("id") or made_up_call_id()
            self._begin_call(call_id, call["name"])
            self._arguments = call.get("args") or {}
            self._add_state({"type": "call", "id": call_id, "has_own_id": "id" in call, "signature": signature})
        elif not self._call_count:
            raise BadFrame("a call without a name")
        for piece in call.get("partialArgs") or ():
            _add_argument(self._arguments, piece)
        if not call.get("willContinue"):
            self._continue_call(self._call_count - 1, arguments_text(self._arguments))

    def _read_ending(self, reason: str, candidate: Fields) -> None:
        token = candidate.get("continuationToken")
        self._busy = False
        if reason in _REJECTIONS:
            raise ErrorFrame(
                {"error": {"code": _REJECTIONS[reason], "message": candidate.get("finishMessage", reason)}}
            )
        if reason != "CONTINUATION":
            self._finished(reason)
        elif token and self._continuations < _MOST_CONTINUATIONS:
            self._continuations += 1
            self.continuation, self._busy = {"continuationToken": token}, True
        else:
            self._finish = "length"
        if self._finish == "refused":
            self._add_text(self._refusal, candidate.get("finishMessage"))

    def _read_usage(self, usage: Fields) -> None:
        if prompt := token_count(usage, "promptTokenCount"):
            thoughts = token_count(usage, "thoughtsTokenCount")
            output = token_count(usage, "candidatesTokenCount") + thoughts
            own = Usage(prompt, output, thoughts, token_count(usage, "cachedContentTokenCount"))
            self._usage = self._total_usage = self._earlier_usage + own


def _add_argument(arguments: Fields, piece: Fields) -> None:
    """Put a streamed value where its path, such as `$.stops[0].city`, says. A string may come in several pieces."""
    steps = [int(index) if index else key or quoted for key, quoted, index in _PATH_STEP.findall(piece["jsonPath"])]
    container: Any = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        empty: Any = "" if following is None else [] if isinstance(following, int) else {}
        if isinstance(container, dict):
            container.setdefault(step, empty)
        elif step == len(container):
            container.append(empty)
        if following is not None:
            container = container[step]
    if "stringValue" in piece:
        container[steps[-1]] += piece["stringValue"]
    else:
        container[steps[-1]] = piece.get("numberValue", piece.get("boolValue"))
