"""What a wrapped client knows of its server. It sends no probe: the program makes no request that it did not before."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from jsonrail._wrap._api import Api, Json
from jsonrail.backends._base import JsonObject, JsonSchema
from jsonrail.backends.remote._dialects import DIALECTS, Dialect
from jsonrail.calls._endpoint import Avoided


class Server:
    def __init__(self, dialect: Dialect | None) -> None:
        self.avoided = Avoided()
        self._dialect = dialect

    @property
    def dialect(self) -> Dialect:
        return self._dialect or DIALECTS["generic"]

    def notice(self, headers: Mapping[str, str], frames: Sequence[Json] = ()) -> None:
        """Learn the dialect from the marks that self-hosted servers leave on their replies."""
        if self._dialect:
            return
        first = frames[0] if frames else {}
        fingerprint = str(first.get("system_fingerprint"))
        marks = {
            "llamacpp": headers.get("server") == "llama.cpp",
            "tgi": "x-compute-type" in headers,
            "vllm": fingerprint.startswith("vllm-"),
            "ollama": fingerprint == "fp_ollama",
            "sglang": any("matched_stop" in choice for choice in first.get("choices") or ()),
        }
        self._dialect = next((DIALECTS[name] for name, seen in marks.items() if seen), None)


def as_spoken(dialect: Dialect, api: Api) -> Dialect:
    """The dialect, less what this client or this request cannot carry."""
    if dialect.protocol != "chat" or "messages" not in api.body:
        return replace(dialect, constraints=DIALECTS["generic"].constraints)
    if api.functions:
        # Servers refuse a grammar beside tools.
        spellings = dialect.constraints.items()
        return replace(dialect, constraints={kind: how for kind, how in spellings if kind in (JsonSchema, JsonObject)})
    return dialect
