"""Real replies and errors of hosted and local servers, replayed through `Remote` and cut at odd places.

The expected values of the replies were read by a model-written program that shares no code with jsonrail. The causes
of the errors are model-labelled.
"""

import base64
import json
import random
import re
from collections import Counter

import httpx
import pytest

from jsonrail import JsonrailError, Remote
from jsonrail.backends._protocols import finish_of
from tests.remote.wire import ask, calls_of
from tests.support.needs import corpus

pytestmark = pytest.mark.anyio

#: Where our reading differs on purpose: the protocol, the fields, what the body holds, and why.
DIFFERENCES = [
    ("chat", {"tool_calls"}, r'"function_call":\s*\{', "A call in the older form is a tool call."),
    ("responses", {"tool_calls"}, "custom_tool_call", "A call of a custom tool is a tool call."),
    ("responses", {"reasoning"}, "max_output_tokens", "The streamed summary counts, where the last event has another."),
    ("anthropic", {"refusal"}, "stop_details", "The explanation of a refusal is kept."),
]
#: The class for an error that has these words. The first that fits counts.
CAUSES_BY_WORDS = [
    ("tool_use_failed", "InvalidOutput"),
    ("content_filter", "Refused"),
    ("output limit was reached|Token limit reached", "Truncated"),
    ("(?i)context (length|size|window)|is too long", "PromptTooLong"),
    ("insufficient_quota|monthly included credits", "RateLimited, final"),
    ("multimodal_not_enabled|support image input|hint: if this is unexpected|unknown format", "ServerError, final"),
    ("requires --jinja|Cannot use both", "ServerError, final"),
    ("Incorrect API key", "AuthenticationError"),
    ("(?i)model not (exist|found)|valid.model|model_not_found|supported API model names", "ModelNotFound"),
]
CAUSES_BY_STATUS = {401: "AuthenticationError", 403: "AuthenticationError", 404: "ModelNotFound", 429: "RateLimited"}


def body_of(recording):
    return base64.b64decode(recording["body_base64"]) if recording.get("body_base64") else recording["body"].encode()


class Replayer:
    def __init__(self):
        self.chance = random.Random(0)
        self.client = httpx.AsyncClient(transport=httpx.MockTransport(self.respond), trust_env=False)

    def remote(self, recording):
        self.recording = recording
        api = recording["protocol"]
        return Remote("m", base_url="http://127.0.0.1", dialect="generic", api=api, http_client=self.client)

    def respond(self, _):
        body = body_of(self.recording)
        cuts = sorted(self.chance.choices(range(len(body) + 1), k=5))

        async def chunks():
            for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True):
                yield body[start:end]

        headers = {name: value for name, value in self.recording["headers"].items() if "content-" not in name.lower()}
        return httpx.Response(self.recording["status"], headers=headers, content=chunks())


@pytest.fixture(scope="module")
def recordings():
    return corpus("recordings")


def parsed(arguments):
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments


def differing_fields(reply, expected):
    usage = reply.usage and {
        "input": reply.usage.input_tokens,
        "output": reply.usage.output_tokens,
        "reasoning": reply.usage.reasoning_tokens,
        "cached": reply.usage.cached_tokens,
    }
    pairs = {
        "text": (reply.text, expected["text"]),
        "reasoning": (reply.reasoning, expected["reasoning"]),
        "refusal": (reply.refusal, expected["refusal"]),
        "usage": (usage, expected["usage"]),
        "finish": (reply.finish, finish_of((expected["finish"] or "").replace("completed", "stop"))),
        "tool_calls": (
            [(name, parsed(arguments)) for name, arguments in calls_of(reply)],
            [(call["name"], parsed(call["arguments"])) for call in expected["tool_calls"]],
        ),
    }
    return {field for field, (ours, theirs) in pairs.items() if ours != theirs}


def has_a_reason(recording, fields):
    return any(
        recording["protocol"] == protocol and fields <= allowed and re.search(sign, recording["body"])
        for protocol, allowed, sign, _ in DIFFERENCES
    )


async def test_replies(recordings):
    replayer, total, differing, unexplained = Replayer(), Counter(), Counter(), []
    for recording in recordings:
        if recording["expected"]["error"]:
            continue
        total[recording["protocol"]] += 1
        if fields := differing_fields(await ask(replayer.remote(recording)), recording["expected"]):
            differing[recording["protocol"]] += 1
            if not has_a_reason(recording, fields):
                unexplained.append((recording["source"]["path"], fields))
    print({protocol: f"{count - differing[protocol]} of {count}" for protocol, count in total.items()})
    assert not unexplained
    assert len(total) == 4
    assert all(differing[protocol] <= count / 100 for protocol, count in total.items())


async def test_logprobs_are_read_wherever_there_are_some(recordings):
    replayer, providers, spelling = Replayer(), set(), 0
    with_logprobs = [
        recording
        for recording in recordings
        if re.search(r'"(logprob|token_logprobs)":\s*\[?\s*[-0-9]', recording["body"])
        and not recording["expected"]["error"]
        and recording["expected"]["text"]
    ]
    for recording in with_logprobs:
        reply = await ask(replayer.remote(recording))
        assert reply.logprobs, recording["source"]["path"]
        tokens = [token.token if isinstance(token.token, bytes) else token.token.encode() for token in reply.logprobs]
        spelling += reply.text.strip().encode() in b"".join(tokens)
        providers.add(recording["provider"])
    print(f"The tokens hold the text in {spelling} of {len(with_logprobs)} replies, of {sorted(providers)}.")
    assert spelling >= 0.8 * len(with_logprobs) > 0


def cause_of(recording):
    said = recording["expected"]["error"]
    for words, cause in CAUSES_BY_WORDS:
        if re.search(words, said):
            return cause
    status = recording["status"]
    return CAUSES_BY_STATUS.get(status, "ServerError" if status >= 500 else "ServerError, final")


async def test_errors(recordings):
    """No constraint is sent, so none of these may be blamed on one. `test_failures` has the refused schemas."""
    replayer, wrong = Replayer(), []
    failures = [recording for recording in recordings if recording["expected"]["error"]]
    for recording in failures:
        with pytest.raises(JsonrailError) as raised:
            await ask(replayer.remote(recording))
        cause = type(raised.value).__name__
        if cause in ("ServerError", "RateLimited") and not raised.value.retryable:
            cause += ", final"
        if cause != cause_of(recording):
            wrong.append((cause_of(recording), cause, raised.value.message))
    assert failures
    assert not wrong
