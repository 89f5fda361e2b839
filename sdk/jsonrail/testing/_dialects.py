"""How each server introduces itself and words its errors."""

from __future__ import annotations

from typing import Any

#: The version that each self-hosted server reports by default.
VERSIONS = {"vllm": "0.35.0", "sglang": "1.0.1", "tgi": "3.3.7", "llamacpp": "b9222", "ollama": "0.24.0"}

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    422: "invalid_request_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    529: "overloaded_error",
}


def pages(dialect: str, version: str, model: str) -> dict[str, Any]:
    """The JSON that a server gives for GET requests, by path."""
    owner = {"tgi": model, "ollama": "library"}.get(dialect, dialect)
    version_pages: dict[str, dict[str, Any]] = {
        "vllm": {"/version": {"version": version}},
        "sglang": {"/server_info": {"version": version}},
        "tgi": {"/info": {"model_id": model, "router": "text-generation-router", "version": version}},
        "llamacpp": {"/props": {"build_info": version}},
        "ollama": {"/api/version": {"version": version}},
    }
    models = {"object": "list", "data": [{"id": model, "object": "model", "created": 0, "owned_by": owner}]}
    return {"/v1/models": models, **version_pages.get(dialect, {})}


def error_body(dialect: str, message: str, code: int, *, in_stream: bool) -> Any:
    """An error as that server words it: in the body of an error response, or in a frame of a 200 stream."""
    kind = _ERROR_TYPES.get(code, "server_error")
    match dialect:
        case "anthropic":
            return {"type": "error", "error": {"type": kind, "message": message}}
        case "ollama":
            return {"error": message}
        case "tgi" if in_stream:
            return {"error": {"message": message, "http_status_code": 422}}
        case "tgi":
            return {"error": message, "error_type": "validation" if code in (400, 422) else "generation"}
        case "sglang":
            flat = {"object": "error", "message": message, "type": kind, "param": None, "code": code}
            return {"error": flat} if in_stream else flat
        case "gemini":
            nested = {"error": {"code": code, "message": message}}
            return nested if in_stream else [nested]
        case "vertex":
            return {"error": {"code": code, "message": message}}
        case "bedrock":
            return {"message": message}
        case "vllm" | "llamacpp":
            return {"error": {"message": message, "type": kind, "param": None, "code": code}}
        case _:
            return {"error": {"message": message, "type": kind, "param": None, "code": None}}
