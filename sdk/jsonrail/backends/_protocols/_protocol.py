"""The table of wire protocols, and how a request's body is put together."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jsonrail._types._errors import ConfigError
from jsonrail.backends._base import Request
from jsonrail.backends._protocols._anthropic import AnthropicReader, anthropic_fields
from jsonrail.backends._protocols._chat import ChatReader, chat_fields
from jsonrail.backends._protocols._dialect import Dialect, constraint_fields
from jsonrail.backends._protocols._fields import Fields, without
from jsonrail.backends._protocols._history import fitted_history, issuer_of
from jsonrail.backends._protocols._ollama import OllamaReader, ollama_fields
from jsonrail.backends._protocols._quirks import Api
from jsonrail.backends._protocols._reader import ReplyReader
from jsonrail.backends._protocols._responses import ResponsesReader, responses_fields

# Each of these holds one constraint or one setting, and a mixture of two would be neither.
_NEVER_MERGED = ("response_format", "format", "guided_json", "thinking")


@dataclass(frozen=True)
class WireProtocol:
    """How to write a request and read its reply."""

    #: Gives the path of the endpoint, from the path of the base URL.
    path: Callable[[str], str]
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
        """The whole body of a streamed request."""
        try:
            messages = fitted_history(request.messages, dialect, model)
            fields = self.fields(replace(request, messages=messages), dialect)
        except (AttributeError, LookupError, TypeError) as error:
            raise ConfigError(
                f"A message of the prompt is malformed ({type(error).__name__}: {error}).",
                hint='Use OpenAI\'s form: content is a string, or parts such as {"type": "text", "text": "..."}.',
            ) from error
        fields = without(fields, *dialect.quirks.lacks_fields)
        ours = _merged({"model": model, **fields, "stream": True}, constraint_fields(dialect, request.constraint))
        body = _merged(ours, request.extra_body)
        if "tools" in ours and request.extra_body.get("tools"):
            # Hosted tools can only be asked for in `extra_body`, and they go beside the request's own.
            body["tools"] = [*ours["tools"], *request.extra_body["tools"]]
        return {name: value for name, value in body.items() if value is not None}


PROTOCOLS: Mapping[Api, WireProtocol] = {
    "chat": WireProtocol(lambda base: f"{base}/chat/completions", chat_fields, lambda _: ChatReader()),
    "responses": WireProtocol(
        lambda base: f"{base}/responses",
        responses_fields,
        lambda request: ResponsesReader(constrained=request.constraint is not None),
    ),
    "anthropic": WireProtocol(lambda base: f"{base}/messages", anthropic_fields, AnthropicReader, ("max_tokens",)),
    "ollama": WireProtocol(
        lambda base: f"{base.removesuffix('/v1')}/api/chat", ollama_fields, lambda _: OllamaReader()
    ),
}


def with_extra_body(request: Request, *defaults: Mapping[str, Any]) -> Request:
    """The request with these fields beneath its own `extra_body`. Later ones override earlier ones."""
    if not any(defaults):
        return request
    extra_body: Fields = {}
    for layer in (*defaults, request.extra_body):
        extra_body = _merged(extra_body, layer)
    return replace(request, extra_body=extra_body)


def _merged(fields: Mapping[str, Any], extra: Mapping[str, Any]) -> Fields:
    """Merge one level deep, so that Ollama's `options` and the like are added to and not replaced."""
    merged = dict(fields)
    for name, value in extra.items():
        if isinstance(value, Mapping) and isinstance(merged.get(name), Mapping) and name not in _NEVER_MERGED:
            merged[name] = {**merged[name], **value}
        else:
            merged[name] = value
    return merged
