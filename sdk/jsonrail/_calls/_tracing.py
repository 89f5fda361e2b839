"""OpenTelemetry spans for each call and each of its attempts, by the semantic conventions for generative AI.

An application that has set up a tracer provider has imported the API. So this module looks for it among the loaded
modules, and never imports it otherwise.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from jsonrail._calls.prompting._messages import texts
from jsonrail._types._options import Settings
from jsonrail._types._prompts import Message
from jsonrail._types._result import Attempt, Usage
from jsonrail.backends._base import Backend, Delta

#: The conventions' own switch for recording prompts and replies, and its values that put them on spans.
_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_VALUES = {"true", "span_only", "span_and_event"}
#: The providers that the conventions call by another name.
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
}


def start_trace(call_id: str, task_id: Any, settings: Settings) -> CallTrace | None:
    """Start the span of a call under the current one. Returns `None` if the application records no traces."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    trace = CallTrace(call_id, task_id, settings)
    return trace if trace.is_recording else None


class CallTrace:
    """The span of one call. It is never made current, since a call is a generator that its consumer suspends."""

    def __init__(self, call_id: str, task_id: Any, settings: Settings) -> None:
        from opentelemetry import trace

        self._settings = settings
        self._tracer = trace.get_tracer("jsonrail")
        ids = {"jsonrail.call.id": call_id, "jsonrail.task.id": None if task_id is None else str(task_id)}
        self._span = self._tracer.start_span("jsonrail.call", attributes=_known(ids))
        self._attempts = 0
        self._captures = os.environ.get(_CAPTURE_VARIABLE, "").lower() in _CAPTURE_VALUES
        #: What has come in the current attempt, if its content is to be recorded.
        self._deltas: list[Delta] = []
        self.is_recording = self._span.is_recording()

    def note(self, delta: Delta) -> None:
        if self._captures and delta.has_answer:
            self._deltas.append(delta)

    def add(self, attempt: Attempt, backend: Backend) -> None:
        """Add the span of an attempt that has just ended."""
        from opentelemetry import trace

        self._attempts += 1
        ended = time.time_ns()
        span = self._tracer.start_span(
            f"chat {backend.model or backend.name}",
            context=trace.set_span_in_context(self._span),
            kind=trace.SpanKind.CLIENT,
            attributes=_known(self._request_attributes(backend) | _reply_attributes(attempt)),
            start_time=ended - int(attempt.timings.total * 1e9),
        )
        if self._captures:
            span.set_attributes(_content_attributes(attempt, self._deltas))
            self._deltas = []
        _end(span, attempt.error, ended)

    def end(self, error: BaseException | None) -> None:
        self._span.set_attribute("jsonrail.attempts", self._attempts)
        _end(self._span, error, time.time_ns())

    def _request_attributes(self, backend: Backend) -> dict[str, Any]:
        provider = backend.provider or backend.name
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
            "gen_ai.request.model": backend.model or backend.name,
            "gen_ai.request.max_tokens": self._settings.max_tokens,
            "gen_ai.request.temperature": self._settings.temperature,
            "gen_ai.request.top_p": self._settings.top_p,
            "gen_ai.request.seed": self._settings.seed,
        }


def _reply_attributes(attempt: Attempt) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.response.model": attempt.model,
        "gen_ai.response.finish_reasons": [attempt.finish_reason] if attempt.finish_reason else None,
        "gen_ai.response.time_to_first_chunk": attempt.timings.first_token,
        "jsonrail.mode": attempt.mode,
        "jsonrail.request.id": attempt.request_id,
    }
    if attempt.usage != Usage():
        attributes |= {
            "gen_ai.usage.input_tokens": attempt.usage.input_tokens,
            "gen_ai.usage.output_tokens": attempt.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": attempt.usage.cached_tokens,
            "gen_ai.usage.reasoning.output_tokens": attempt.usage.reasoning_tokens,
            "gen_ai.usage.cache_write.input_tokens": attempt.usage.cache_write_tokens,
            "jsonrail.usage.estimated": attempt.usage.estimated,
        }
    return attributes


def _content_attributes(attempt: Attempt, deltas: list[Delta]) -> dict[str, str]:
    """Describe the prompt and the reply. Images and files are left out."""
    prompt = [{"role": message.get("role"), "parts": _parts(message)} for message in attempt.messages]
    parts = _parts(_as_message(deltas))
    reply = {"role": "assistant", "parts": parts, "finish_reason": attempt.finish_reason or "error"}
    return {
        "gen_ai.input.messages": json.dumps(prompt, default=str),
        "gen_ai.output.messages": json.dumps([reply]),
    }


def _as_message(deltas: list[Delta]) -> Message:
    calls: defaultdict[int, dict[str, Any]] = defaultdict(lambda: {"function": {"arguments": ""}})
    for piece in (piece for delta in deltas for piece in delta.tool_calls):
        call = calls[piece.index]
        call["id"] = piece.id or call.get("id")
        call["function"]["name"] = piece.name or call["function"].get("name")
        call["function"]["arguments"] += piece.arguments
    return {"role": "assistant", "content": "".join(delta.text for delta in deltas), "tool_calls": list(calls.values())}


def _parts(message: Message) -> list[dict[str, Any]]:
    if message.get("role") == "tool":
        return [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": "".join(texts(message))}]
    parts: list[dict[str, Any]] = [{"type": "text", "content": text} for text in texts(message) if text]
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        arguments = function.get("arguments")
        with suppress(TypeError, ValueError, RecursionError):  # What is not JSON is recorded as it was written.
            arguments = json.loads(arguments or "{}")
        parts.append({"type": "tool_call", "id": call.get("id"), "name": function.get("name"), "arguments": arguments})
    return parts


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _end(span: Any, error: BaseException | None, at: int) -> None:
    from opentelemetry.trace import StatusCode

    if error is not None:
        # A span gets the error's class and not its message, which can quote the prompt or the reply.
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(StatusCode.ERROR)
    span.end(at)
