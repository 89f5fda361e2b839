"""Checks the bodies that each dialect sends against the request type in its vendor's SDK."""

import pkgutil
from contextlib import suppress
from datetime import date
from typing import Literal

from pydantic import BaseModel

from jsonrail import ConfigError, OutputError, Remote, SyncClient, Tools
from jsonrail.testing import Reply, ScriptedServer
from tests.vendors.shapes import mismatches

_CHAT = "types.chat.completion_create_params:CompletionCreateParams"
#: The request type for each dialect and protocol.
REQUEST_TYPES = {
    ("openai", "chat"): f"openai.{_CHAT}",
    ("openai", "responses"): "openai.types.responses.response_create_params:ResponseCreateParams",
    ("anthropic", "anthropic"): "anthropic.types.message_create_params:MessageCreateParams",
    ("cerebras", "chat"): f"cerebras.cloud.sdk.{_CHAT}",
    ("fireworks", "chat"): f"fireworks.{_CHAT}",
    ("groq", "chat"): f"groq.{_CHAT}",
    ("mistral", "chat"): "mistralai.client.models:ChatCompletionStreamRequest",
    ("ollama", "ollama"): "ollama._types:ChatRequest",
    ("openrouter", "chat"): "openrouter.components:ChatRequest",
    ("perplexity", "responses"): "perplexity.types.response_create_params:ResponseCreateParams",
    ("together", "chat"): f"together.{_CHAT}",
}
_RECORDED = "Recordings show that the server takes it."
_LIVE = "The live tests show that the server takes it."
_CORRECTED = "It is left out if the server refuses it."
#: Where a body departs from its type on purpose, and why.
DEPARTURES = {
    ("openai", "responses"): {
        "/input/content cannot be 'list'": "An assistant's message has no id. llama-server takes no shorter form.",
    },
    ("anthropic", "anthropic"): {"/temperature is unknown": _RECORDED, "/top_p is unknown": _RECORDED},
    ("fireworks", "chat"): {"/stream_options is unknown": _CORRECTED},
    ("groq", "chat"): {"/stream_options is unknown": _RECORDED},
    ("ollama", "ollama"): {
        "/shift is unknown": _LIVE,
        "/truncate is unknown": _LIVE,
        "/tools/function/parameters/additionalProperties is unknown": _LIVE,
        "/tools/function/parameters/description is unknown": _LIVE,
        "/tools/function/parameters/title is unknown": _LIVE,
    },
    ("perplexity", "responses"): {"/temperature is unknown": _CORRECTED, "/top_p is unknown": _CORRECTED},
    ("together", "chat"): {
        "/messages/tool_calls/index is missing": "The type is that of a streamed call, and we send OpenAI's form.",
        "/stream_options is unknown": _CORRECTED,
        "/tools/function/strict is unknown": "It is OpenAI's form, and a call steps down if it is refused.",
    },
}


class Order(BaseModel):
    """Place an order."""

    size: Literal["small", "large"]
    due: date | None = None


def _about(part):
    return [{"role": "user", "content": [{"type": "text", "text": "Read this."}, part]}]


_CALL = {"id": "call_1", "type": "function", "function": {"name": "Order", "arguments": '{"size": "small"}'}}
_TOOL_LOOP = [
    {"role": "user", "content": "Order one."},
    {"role": "assistant", "content": "At once.", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "Done."},
]
#: The prompt, the output and the settings of calls that use every field between them.
CALLS = [
    ("Order one.", Order, {"system": "Be brief.", "temperature": 0, "top_p": 0.5, "seed": 1, "max_tokens": 99}),
    ("Order one.", Order, {"evidence": True}),
    *(("Order one.", Order, {"reasoning": effort}) for effort in ("none", "low", "medium", "high")),
    ("Order one.", Tools(Order, answer=int), {}),
    (_TOOL_LOOP, Tools(Order), {}),
    (_about({"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}), Order, {}),
    (_about({"type": "file", "file": {"file_data": "data:application/pdf;base64,QUJD"}}), Order, {}),
    (_about({"type": "file", "file": {"file_id": "file_1"}}), Order, {}),
]


def bodies_sent(dialect, api):
    """The first request of a call is refused and no reply is valid, so lower modes and retries are sent too."""
    for prompt, output, settings in CALLS:
        with ScriptedServer(Reply(status=400, error="Invalid schema"), '{"size": "huge"}') as server:
            remote = Remote("m", base_url=server.base_url, dialect=dialect, api=api)
            with SyncClient(remote) as client, suppress(OutputError, ConfigError):  # Some providers take no files.
                client.generate(prompt, output, max_attempts=2, **settings)
        yield from (request.json for request in server.requests)


def drift():
    for (dialect, api), type_name in REQUEST_TYPES.items():
        kind, bodies = pkgutil.resolve_name(type_name), list(bodies_sent(dialect, api))
        print(f"{dialect} ({api}): {len(bodies)} bodies")
        found = {mismatch for body in bodies for mismatch in mismatches(body, kind)}
        known = DEPARTURES.get((dialect, api), {}).keys()
        yield from (f"{dialect} ({api}): {mismatch}." for mismatch in sorted(found - known))
        yield from (f"{dialect} ({api}): remove {gone!r} from DEPARTURES." for gone in sorted(known - found))
