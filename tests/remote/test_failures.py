"""Each server's words for a failure lead to the right error."""

import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsonrail import (
    AuthenticationError,
    ConstraintRefused,
    InvalidOutput,
    ModelNotFound,
    PromptTooLong,
    RateLimited,
    Refused,
    ServerError,
    Truncated,
)
from jsonrail.backends._protocols import classify
from jsonrail_schema import JsonrailError


def nested(message, **fields):
    return {"error": {"message": message, **fields}}


def tgi(message):
    return nested(message, http_status_code=422)


FINAL = [
    (400, nested("Invalid schema for response_format 'output': 'allOf' is not permitted."), ConstraintRefused),
    (400, nested("Invalid schema: 'context_length', 'image' and 'api_key' must be required"), ConstraintRefused),
    (400, nested("'response_format' of type 'json_schema' is not supported with this model."), ConstraintRefused),
    (400, nested("Schema is too complex for compilation", type="invalid_request_error"), ConstraintRefused),
    (400, [nested("The specified schema has too many states for serving", code=400)], ConstraintRefused),
    (400, nested("Failed to initialize samplers"), ConstraintRefused),
    (400, "", ConstraintRefused),
    (422, {"detail": [{"loc": ["body", "response_format"], "msg": "Extra inputs"}]}, ConstraintRefused),
    (500, {"error": "invalid format: expected a schema"}, ConstraintRefused),
    (200, nested("Invalid structured outputs: no", type="BadRequestError", code=400), ConstraintRefused),
    (200, nested("Grammar preprocessing timed out", object="error", code=400), ConstraintRefused),
    (200, tgi("Input validation error: grammar is not supported"), ConstraintRefused),
    (200, {"error": "cannot compile regex from schema", "error_type": "validation"}, ConstraintRefused),
    (
        400,
        nested("Unsupported value: 'temperature' does not support 0 with this model.", param="temperature"),
        ServerError,
    ),
    (400, nested("Unknown parameter: 'top_k'.", code="unknown_parameter"), ServerError),
    (400, nested("messages: roles must alternate"), ServerError),
    (400, nested("max_tokens: 99999 > 8192, which is the maximum"), ServerError),
    (400, "<html><title>400 The plain HTTP request was sent to HTTPS port</title></html>", ServerError),
    (404, {"detail": "Not Found"}, ServerError),
    (308, "", ServerError),
    (501, "", ServerError),
    (
        400,
        nested("This model's maximum context length is 8192 tokens (90 in the response_format schema)"),
        PromptTooLong,
    ),
    (400, nested("Your input is too large.", code="context_length_exceeded"), PromptTooLong),
    (400, nested("request exceeds the available context size", type="exceed_context_size_error"), PromptTooLong),
    (400, nested("prompt is too long: 210000 tokens > 200000 maximum"), PromptTooLong),
    (400, [nested("The input token count (9) exceeds the maximum number of tokens allowed (8).")], PromptTooLong),
    (400, {"error": "the input length exceeds the context length"}, PromptTooLong),
    (200, tgi("Input validation error: `inputs` must have less than 1024 tokens. Given: 2000"), PromptTooLong),
    (413, "<html><title>413 Request Entity Too Large</title></html>", PromptTooLong),
    (
        404,
        nested("The model `x` does not exist or you do not have access to it.", code="model_not_found"),
        ModelNotFound,
    ),
    (404, {"error": "model 'x' not found"}, ModelNotFound),
    (404, nested("model: claude-x", type="not_found_error"), ModelNotFound),
    (404, nested("The API deployment for this resource does not exist.", code="DeploymentNotFound"), ModelNotFound),
    (400, nested("model 'x' not found"), ModelNotFound),
    (401, nested("Incorrect API key provided"), AuthenticationError),
    (403, "Forbidden", AuthenticationError),
    (407, "", AuthenticationError),
    (400, [nested("API key not valid. Please pass a valid API key.", status="INVALID_ARGUMENT")], AuthenticationError),
    (429, nested("You exceeded your current quota", type="insufficient_quota"), RateLimited),
    (400, nested("Your credit balance is too low to access the API."), RateLimited),
    (429, nested("You have reached your monthly spend cap.", type="rate_limit_error"), RateLimited),
    (402, nested("Payment required"), RateLimited),
    (400, nested("The response was filtered", code="content_filter"), Refused),
    (400, nested("The prompt was flagged under the usage policy.", code="invalid_prompt"), Refused),
    (400, nested("Output blocked by content filtering policy"), Refused),
    (403, nested("This model requires moderation, and the input was flagged."), Refused),
    (400, nested("Invalid schema: 'flagged' and 'content_filter' must be required"), ConstraintRefused),
    (400, nested("The JSON does not match the schema", code="json_validate_failed"), InvalidOutput),
    (400, nested("Could not finish the message because max_tokens or model output limit was reached."), Truncated),
    (400, nested("Model Not Exist"), ModelNotFound),
    (400, nested("acme/typo is not a valid model ID"), ModelNotFound),
    (400, nested("These messages are too long.", type="too_many_prompt_tokens"), PromptTooLong),
    (400, nested("This model's maximum prompt length is 1000 but the request has 2000 tokens."), PromptTooLong),
    (400, nested("input length and `max_tokens` exceed context limit: 9 + 9 > 10"), PromptTooLong),
    (429, nested("Request too large for m (TPM): Limit 10, Requested 20.", code="rate_limit_exceeded"), PromptTooLong),
    (400, nested("Provider returned error", metadata={"raw": '{"error": "prompt is too long"}'}), PromptTooLong),
    (404, nested("No endpoints found that can handle the requested parameters."), ConstraintRefused),
    (422, nested("The budget is used up.", type="budget_exceeded", code="422"), RateLimited),
    (400, nested("unsupported content[].type"), ServerError),
    (400, nested("output_config.effort: This model does not support the effort parameter."), ServerError),
    (500, nested("image input is not supported - hint: you may need to provide the mmproj"), ServerError),
]
PASSING = [
    (429, nested("Rate limit reached. Add a payment method at /account/billing."), RateLimited),
    (429, [nested("You exceeded your current quota, check your billing. Please retry in 2.5s.")], RateLimited),
    (200, {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}}, RateLimited),
    (200, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, ServerError),
    (200, tgi("Model is overloaded"), ServerError),
    (200, tgi("Request failed during generation: Server error: CUDA out of memory"), ServerError),
    (200, nested("The request queue is full.", code=503), ServerError),
    (200, {"error": "an error was encountered while running the model"}, ServerError),
    (503, nested("Loading model", type="unavailable_error"), ServerError),
    (502, "<html><head><title>502 Bad Gateway</title></head></html>", ServerError),
    (529, nested("Overloaded"), ServerError),
    (408, "", ServerError),
]


@pytest.mark.parametrize(
    ("status", "body", "kind", "retryable"), [(*case, False) for case in FINAL] + [(*case, True) for case in PASSING]
)
def test_classification(status, body, kind, retryable):
    error = classify(status, {}, (body if isinstance(body, str) else json.dumps(body)).encode(), constrained=True)
    assert (type(error).__name__, getattr(error, "retryable", False)) == (kind.__name__, retryable)
    assert len(str(error).splitlines()) == 2
    assert "<html" not in str(error)


def test_nothing_is_refused_where_no_constraint_was_sent():
    assert type(classify(400, {}, nested("Invalid schema"))) is ServerError


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "2"}, 2),
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "1", "retry-after-ms": "0"}, 1),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert classify(429, headers, b"").retry_after == seconds


def test_retry_after_as_a_date():
    date = formatdate(time.time() + 600, usegmt=True)
    assert classify(503, {"retry-after": date}, b"").retry_after == pytest.approx(600, abs=60)


def test_the_retry_after_of_a_200_is_not_about_an_error_in_its_stream():
    assert classify(200, {"retry-after": "55"}, nested("Busy", type="overloaded_error")).retry_after is None


def test_a_402_with_a_delay_clears_by_itself():
    assert classify(402, {"retry-after": "1"}, nested("Too much in flight.")).retryable


def test_a_gateways_error_shows_the_upstreams_own_words():
    error = classify(400, {}, nested("Provider returned error", metadata={"raw": json.dumps(nested("No such berth"))}))
    assert error.message.endswith("Provider returned error: No such berth")


def test_the_server_can_forbid_or_permit_a_retry():
    assert not classify(500, {"x-should-retry": "false"}, b"").retryable
    assert classify(400, {"x-should-retry": "true"}, b"").retryable


def test_a_message_is_short_printable_and_free_of_keys():
    said = "key hunter2hunter2 or sk-proj-abc***xyz or x, next \x1b[2J\n" + "long " * 1000
    error = classify(401, {"X-Request-Id": "req_7"}, nested(said), secrets=["hunter2hunter2", "x"])
    assert "key *** or *** or ***, next" in error.message
    assert error.message.isprintable()
    assert len(error.message) < 500
    assert (error.status, error.request_id) == (401, "req_7")


KEYS = st.sampled_from(["error", "message", "detail", "code", "type", "status"])
BODIES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
)


@given(st.integers(200, 599), BODIES, st.text())
def test_any_body_gives_one_of_our_errors(status, body, wait):
    assert isinstance(classify(status, {"retry-after": wait}, body, constrained=True), JsonrailError)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("code", ["invalid_prompt", "bio_policy", "misalignment_policy_violation"])
def test_a_block_by_policy_is_a_refusal(code, status):
    body = {"error": {"code": code, "message": "We've limited access to this content."}}
    assert type(classify(status, {}, body, constrained=True)) is Refused


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ({"details": [{"@type": "QuotaFailure"}, {"@type": "RetryInfo", "retryDelay": "4.25s"}]}, 4.25),
        ({"metadata": {"retry_after_seconds": 7}}, 7),
        ({"metadata": {"raw": '{"error": {"details": [{"retryDelay": "3s"}]}}'}}, 3),
        ({"message": "Please try again in 1m2.5s."}, 62.5),
        ({"message": "Please try again in 250ms."}, 0.25),
        ({"message": "Please retry after 20 seconds."}, 20),
        ({"details": "None", "metadata": {"retry_after_seconds": "soon"}}, None),
    ],
)
def test_a_wait_that_only_the_body_gives(error, seconds):
    assert classify(429, {}, {"error": {"message": "Slow down.", **error}}).retry_after == seconds


def test_a_spent_allowance_of_output_tokens_sets_the_wait():
    headers = {"anthropic-ratelimit-output-tokens-limit": "80000", "anthropic-ratelimit-output-tokens-remaining": "0"}
    assert classify(429, headers, "Slow down.").retry_after == 60
