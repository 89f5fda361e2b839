"""The table of wire protocols, and how a request's body is put together."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jsonrail._types._errors import ConfigError
from jsonrail.backends._base import Request
from jsonrail.backends._protocols._anthropic import AnthropicReader, anthropic_fields
from jsonrail.backends._protocols._bedrock import BedrockReader, bedrock_fields, bedrock_route
from jsonrail.backends._protocols._chat import ChatReader, chat_fields
from jsonrail.backends._protocols._dialect import Dialect, constraint_fields
from jsonrail.backends._protocols._fields import Fields, Route, merged, without
from jsonrail.backends._protocols._gemini import GeminiReader, gemini_fields, gemini_route, model_path
from jsonrail.backends._protocols._history import fitted_history, issuer_of
from jsonrail.backends._protocols._ollama import OllamaReader, ollama_fields
from jsonrail.backends._protocols._quirks import Api
from jsonrail.backends._protocols._reader import ReplyReader
from jsonrail.backends._protocols._responses import ResponsesReader, responses_fields

#: The version of the Messages API on Vertex that matches the one which the dialect "anthropic" asks for.
_ANTHROPIC_ON_VERTEX = "vertex-2023-10-16"


@dataclass(frozen=True)
class WireProtocol:
    """How to write a request and read its reply."""

    #: Gives what is sent, from the path of the base URL and the result of `body`, as it has been amended.
    route: Callable[[str, Fields, Dialect], Route]
    #: Gives the fields for a request's messages, settings and tools.
    fields: Callable[[Request, Dialect], Fields]
    reader: Callable[[Request], ReplyReader]
    #: The fields that other protocols can do without, and this one cannot.
    required: tuple[str, ...] = ()

    def reader_for(self, model: str, request: Request, dialect: Dialect) -> ReplyReader:
        reader = self.reader(request)
        if request.tools:  # Only a conversation with tool calls needs the model's reasoning back.
            reader.gather_state(issuer_of(dialect, model))
        return reader

    def body(self, model: str, request: Request, dialect: Dialect) -> Fields:
        """The whole body of a streamed request. For a cloud it is a draft, which `route` respells."""
        try:
            messages = fitted_history(request.messages, dialect, model)
            fields = self.fields(replace(request, messages=messages), dialect)
        except (AttributeError, LookupError, TypeError) as error:
            raise ConfigError(
                f"A message of the prompt is malformed ({type(error).__name__}: {error}).",
                hint='Use OpenAI\'s form: content is a string, or parts such as {"type": "text", "text": "..."}.',
            ) from error
        fields = without(fields, *dialect.quirks.lacks_fields)
        ours = merged({"model": model, **fields, "stream": True}, constraint_fields(dialect, request.constraint))
        body = merged(ours, request.extra_body)
        if "tools" in ours and request.extra_body.get("tools"):
            # Hosted tools can only be asked for in `extra_body`, and they go beside the request's own.
            body["tools"] = [*ours["tools"], *request.extra_body["tools"]]
        return {name: value for name, value in body.items() if value is not None}


def _anthropic_route(base: str, body: Fields, dialect: Dialect) -> Route:
    if dialect.quirks.cloud != "google":
        return Route(f"{base}/messages", body)
    method = "streamRawPredict" if body.get("stream") else "rawPredict"
    path = model_path(base, body["model"], "anthropic")
    return Route(f"{path}:{method}", {"anthropic_version": _ANTHROPIC_ON_VERTEX, **without(body, "model")})


PROTOCOLS: Mapping[Api, WireProtocol] = {
    "chat": WireProtocol(
        lambda base, body, _: Route(f"{base}/chat/completions", body), chat_fields, lambda _: ChatReader()
    ),
    "responses": WireProtocol(
        lambda base, body, _: Route(f"{base}/responses", body),
        responses_fields,
        lambda request: ResponsesReader(constrained=request.constraint is not None),
    ),
    "anthropic": WireProtocol(_anthropic_route, anthropic_fields, AnthropicReader, ("max_tokens",)),
    "ollama": WireProtocol(
        lambda base, body, _: Route(f"{base.removesuffix('/v1')}/api/chat", body),
        ollama_fields,
        lambda _: OllamaReader(),
    ),
    "gemini": WireProtocol(gemini_route, gemini_fields, GeminiReader),
    "bedrock": WireProtocol(bedrock_route, bedrock_fields, lambda _: BedrockReader()),
}


def with_extra_body(request: Request, *defaults: Mapping[str, Any]) -> Request:
    """The request with these fields beneath its own `extra_body`. Later ones override earlier ones."""
    if not any(defaults):
        return request
    extra_body: Fields = {}
    for layer in (*defaults, request.extra_body):
        extra_body = merged(extra_body, layer)
    return replace(request, extra_body=extra_body)
