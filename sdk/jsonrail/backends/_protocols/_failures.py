"""Turns a failed response into the error that tells the caller what to do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jsonrail._types._errors import ConstraintRefused, OutputError, ServerError
from jsonrail.backends._base import Quota
from jsonrail.backends._protocols._causes import UNEXPLAINED, Cause, find_cause
from jsonrail.backends._protocols._complaints import Complaint, quote, read_complaint, retry_after
from jsonrail.backends._protocols._quotas import read_quotas, seconds_until_available
from jsonrail_schema import JsonrailError

# An error inside a 200 stream often has a name in place of a status.
_STATUS_BY_LABEL = {
    r"rate_limit|resource_exhausted|too_many_requests|insufficient_quota|throttling": 429,
    r"authentication|permission": 401,
    r"invalid_|bad_?request|validation|content_filter|policy|image|data_residency": 400,
}
_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_SHOULD_RETRY = {"true": True, "false": False}


@dataclass(eq=False, repr=False)
class Rejection(Exception):
    """A server's error, on its way to the `Amender`, which either corrects the request or raises `error`."""

    error: JsonrailError
    status: int
    complaint: Complaint
    cause: Cause
    #: The error's body, or its frame.
    body: object

    @property
    def asks_for_responses(self) -> bool:
        """Whether the server takes this request only on the Responses API."""
        return self.complaint.search(r"v1/responses|chat_completions_not_available") is not None


@dataclass(frozen=True)
class ResponseHead:
    """What is known of a response before its body, which is all that its errors need."""

    status: int
    #: The names are in lower case, or the mapping ignores case.
    headers: Mapping[str, str]
    #: How messages name the server.
    server: str = "The server"
    #: What must not be repeated if the server echoes it.
    secrets: Iterable[str] = ()
    #: The request had a constraint.
    constrained: bool = False
    #: The request had tools, which the attempt loop can offer in a simpler form if they are refused.
    has_tools: bool = False

    @property
    def request_id(self) -> str | None:
        return next(filter(None, map(self.headers.get, _ID_HEADERS)), None)

    @property
    def quotas(self) -> list[Quota]:
        return read_quotas(self.headers)

    def rejection(self, body: object) -> Rejection:
        """Judge the body of an error response, or an error frame in a 200 stream."""
        complaint = read_complaint(body)
        if self.status < 300:
            lead, status = f"{self.server} failed in mid-stream", _status_in_stream(complaint)
            # The headers were sent before the error happened, so their Retry-After is not about it.
            delay = retry_after({}, complaint)
        else:
            lead, status = f"{self.server} answered {self.status}", self.status
            delay = retry_after(self.headers, complaint)
        said = quote(complaint.message or self.headers.get("location", ""), self.secrets)
        message = f"{lead}: {said}" if said else f"{lead}."
        cause = find_cause(
            status, complaint, constrained=self.constrained, has_tools=self.has_tools, has_delay=delay is not None
        )
        if self.status == 429 and cause.retryable and delay is None:
            delay = seconds_until_available(self.headers)
        return Rejection(self._error(cause, message, status, delay), status, complaint, cause, body)

    def unreadable(self, what: str) -> ServerError:
        """The error for a stream with a bad frame."""
        return ServerError(
            f"{self.server} sent {quote(what, self.secrets)}.",
            hint="Check that `dialect` names this server, and any proxy that rewrites responses.",
            status=self.status,
            request_id=self.request_id,
            retryable=True,
        )

    def not_a_reply(self, body: bytes) -> ServerError:
        """The error for a 200 response that is in none of the protocol's forms."""
        gist = quote(read_complaint(body).message, self.secrets)
        return ServerError(
            f"{self.server} answered with something other than a chat reply: {gist}",
            hint="Check base_url and dialect, and whether a proxy wants you to sign in.",
            status=self.status,
            request_id=self.request_id,
        )

    def _error(self, cause: Cause, message: str, status: int, delay: float | None) -> JsonrailError:
        if issubclass(cause.error, OutputError):
            return cause.error(message, hint=cause.hint, keyword=cause.keyword)
        retryable = _SHOULD_RETRY.get(self.headers.get("x-should-retry", ""), cause.retryable)
        error = cause.error(
            message, hint=cause.hint, status=status, request_id=self.request_id, retryable=retryable, retry_after=delay
        )
        if isinstance(error, ConstraintRefused):
            error.explained = cause is not UNEXPLAINED
        return error


def classify(
    status: int,
    headers: Mapping[str, str],
    body: object,
    *,
    constrained: bool = False,
    server: str = "The server",
    secrets: Iterable[str] = (),
) -> JsonrailError:
    """The error for a failed response: a `ServerError`, or an `OutputError` where the server blames the generation.

    `body` is bytes, text or parsed JSON. For an error inside a stream, `status` is 200 and `body` is the frame.
    """
    lower_headers = {name.lower(): value for name, value in headers.items()}
    return ResponseHead(status, lower_headers, server, secrets, constrained).rejection(body).error


def _status_in_stream(complaint: Complaint) -> int:
    if complaint.status:
        return complaint.status
    return next((status for label, status in _STATUS_BY_LABEL.items() if complaint.is_labelled(label)), 500)
