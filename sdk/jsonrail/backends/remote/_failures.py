"""Read what a server says went wrong, in any of their shapes, and choose the error that tells the caller what to do."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from jsonrail._types._errors import (
    AuthenticationError,
    ConstraintRefused,
    ModelNotFound,
    PromptTooLong,
    RateLimited,
    Refused,
    ServerError,
)
from jsonrail_schema import JsonrailError

_QUOTED_CHARACTERS = 400

_BAD_KEY = r"api[ _-]?key (not valid|expired)|(invalid|incorrect)[ _](x-)?api[ _-]?key|valid api key"
_QUOTA = r"insufficient_quota|credit balance|spend(ing)?[ _-](cap|limit)|usage limits?\b|billing_(hard|not|error)"
_TOO_LONG = (
    r"context_length_exceeded|context (length|size|window)|prompt is too long|maximum model length|input token count"
    r"|`inputs`.* must (be <=|have less)|(input|prompt) (length|is longer).* (exceeds|than)"
)
_NO_MODEL = r"model_not_found|deploymentnotfound|\bmodel( \S+)? (is |was )?(not found|does not exist)|invalid model"
_FILTERED = r"content_filter|content_policy_violation|responsibleaipolicy"
_TRANSIENT = r"overloaded|queue is full|loading model|server busy|failed during generation|incomplete.generation"
_CONSTRAINT = (
    r"schema|grammar|response_?format|output_config|text\.format|structured.output|structural.tag|guided_|regex|ebnf"
    r"|json[_ ](object|mode)|invalid format|too many states|generate parser|initialize samplers"
    # How Ollama reports a grammar that killed its runner. Sending it again would kill the next one.
    r"|runner has unexpectedly stopped|vocabulary required for format"
)
_OTHER_FIELD = (
    r"temperature|top_[pk]|max_(\w+_)?tokens|\bseed\b|stream_options|\bmessages\b|\broles?\b|image|multimodal|\btools?\b"
    r"|(unknown|unrecognized|unsupported)[ _](request )?(parameter|argument|name|value)|api.version|https"
)
#: An error inside a 200 stream often has a name in place of a status.
_STATUS_BY_NAME = {
    r"rate_limit|resource_exhausted|too_many_requests": 429,
    r"authentication|permission": 401,
    r"invalid_|bad_?request|validation": 400,
}


@dataclass(frozen=True)
class _Complaint:
    message: str
    #: The error's type, code and parameter: words for matching, not for showing.
    labels: str = ""
    status: int | None = None

    def says(self, pattern: str) -> bool:
        return re.search(pattern, f"{self.labels} {self.message[:2000]}", re.IGNORECASE) is not None


def classify(
    status: int,
    headers: Mapping[str, str],
    body: object,
    *,
    constrained: bool = False,
    server: str = "The server",
    secrets: Iterable[str] = (),
) -> JsonrailError:
    """The error for a failed response: a `ServerError`, or `Refused` for a filtered prompt.

    `body` is bytes, text or parsed JSON. For an error inside a stream, `status` is 200 and `body` is the frame.
    """
    headers = {name.lower(): value for name, value in headers.items()}
    complaint = _read(body)
    lead = f"{server} failed in mid-stream" if status < 300 else f"{server} answered {status}"
    said = quote(complaint.message or headers.get("location", ""), secrets)
    message = f"{lead}: {said}" if said else f"{lead}."
    if status < 300:
        named = (code for pattern, code in _STATUS_BY_NAME.items() if re.search(pattern, complaint.labels, re.I))
        status = complaint.status or next(named, 500)
    if status == 400 and re.search(_FILTERED, complaint.labels, re.IGNORECASE):
        return Refused(message, hint="The provider's content filter blocked the prompt. Reword it.")
    wait = _retry_after(headers, complaint.message)
    kind, retryable, hint = _diagnose(status, complaint, constrained, wait)
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    return kind(
        message, hint=hint, status=status, request_id=request_id(headers), retryable=retryable, retry_after=wait
    )


def request_id(headers: Mapping[str, str]) -> str | None:
    return headers.get("x-request-id") or headers.get("request-id") or headers.get("apim-request-id")


def describe(body: object, secrets: Iterable[str]) -> str:
    """The gist of a body that was not expected."""
    return quote(_read(body).message, secrets)


def quote(text: str, secrets: Iterable[str]) -> str:
    """A server's words as one short, printable line without keys."""
    for secret in sorted(secrets, key=len, reverse=True):
        # A placeholder key such as "x" or "ollama" must not blank out parts of ordinary words.
        text = text.replace(secret, "***") if len(secret) > 7 else re.sub(rf"\b{re.escape(secret)}\b", "***", text)
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: _QUOTED_CHARACTERS * 4]).split())
    line = re.sub(r"\bsk-[\w*.-]{8,}", "***", line)
    return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}..."


def _diagnose(
    status: int, complaint: _Complaint, constrained: bool, wait: float | None
) -> tuple[type[ServerError], bool, str]:
    says = complaint.says
    if status == 413 or (status != 429 and says(_TOO_LONG)):
        return PromptTooLong, False, "Shorten the prompt, lower max_tokens, or give the model a longer context."
    # A refused schema is quoted in the message, and its property names could pass for any other complaint.
    if constrained and status in (400, 422, 424, 500, 501) and says(_CONSTRAINT):
        return ConstraintRefused, False, "Simplify the schema, or check that `dialect` names this server."
    if 300 <= status < 400:
        return ServerError, False, "Redirects are not followed, to keep keys safe. Set base_url to the new address."
    if status == 407:
        return AuthenticationError, False, "Put the proxy's user name and password in its URL."
    if status == 402 or (status < 500 and wait is None and says(_QUOTA)):
        return RateLimited, False, "The quota is spent, so waiting will not help. Check the account's billing."
    if status == 429:
        return RateLimited, True, "Lower the concurrency, or add a fallback backend."
    if says(_NO_MODEL) or (status == 404 and says(r"\bmodels?\b")):
        return ModelNotFound, False, "Check the model's name. `jsonrail probe` lists what a server has."
    if status in (401, 403) or says(_BAD_KEY):
        return AuthenticationError, False, "Check the API key, and that it may use this model."
    if status in (404, 405):
        return ServerError, False, "Nothing answers chat requests at this path. Check base_url and dialect."
    if status in (408, 409, 424) or (status >= 500 and status != 501) or says(_TRANSIENT):
        return ServerError, True, "Try again later, or add a fallback backend."
    if constrained and status in (400, 422) and not says(_OTHER_FIELD):
        return ConstraintRefused, False, "If the schema is not the cause, check the messages and extra_body."
    return ServerError, False, "Check the messages, the sampling settings and extra_body."


def _read(body: Any) -> _Complaint:
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            title = re.search(r"<title>([^<]*)", body, re.IGNORECASE)
            return _Complaint(title[1] if title else re.sub(r"<[^<>]*>", " ", body))
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, Mapping):
        return _Complaint(str(body or ""))
    fields = {**body, **body["error"]} if isinstance(body.get("error"), Mapping) else body
    message = next((fields[key] for key in ("message", "error", "detail") if fields.get(key)), body or "")
    labels = [fields.get(key) for key in ("type", "error_type", "code", "status", "http_status_code", "param")]
    return _Complaint(
        message if isinstance(message, str) else json.dumps(message, default=str),
        " ".join(label for label in labels if isinstance(label, str)),
        next((label for label in labels if isinstance(label, int) and 400 <= label < 600), None),
    )


def _retry_after(headers: Mapping[str, str], message: str) -> float | None:
    # Gemini gives the delay only in its message.
    in_words = re.search(r"retry in ([\d.]+)s", message)
    for text, unit in (
        (headers.get("retry-after-ms", ""), 0.001),
        (headers.get("retry-after", ""), 1),
        (in_words[1] if in_words else "", 1),
    ):
        try:
            date = parsedate_tz(text)
            seconds = mktime_tz(date) - time.time() if date else float(text) * unit
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
