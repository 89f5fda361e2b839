"""Real replies and errors of Gemini, Vertex and Bedrock, cut at odd places. The errors' causes are model-labelled."""

import json
import re
from collections import Counter

import pytest
from botocore.eventstream import EventStreamBuffer

from jsonrail import JsonrailError
from jsonrail.backends._protocols._event_stream import EventStreamFramer
from tests.remote.test_recordings import Replayer, body_of, differing_fields
from tests.remote.wire import ask, calls_of
from tests.support.needs import corpus

pytestmark = pytest.mark.anyio

FINISHES = {
    **dict.fromkeys(["STOP", "end_turn", "tool_use"], "stop"),
    **dict.fromkeys(["MAX_TOKENS", "max_tokens"], "length"),
    **dict.fromkeys(["SAFETY", "MODEL_ARMOR", "guardrail_intervened"], "refused"),
    "UNEXPECTED_TOOL_CALL": "invalid",
}
STREAMED_ARGUMENTS = {
    "read_theme": [{}, {"id": "A"}, {"id": "B"}, {"id": "C"}],
    "getWeather": [{"location": "Boston"}, {"location": "San Francisco"}],
}
CAUSES_BY_WORDS = {
    "security token|API key not valid": "AuthenticationError",
    "Input Tokens Exceeded|input token count": "PromptTooLong",
    "on-demand throughput|end of its life|identifier is invalid|is not found|model name format": "ModelNotFound",
    "exceeded your current quota": "RateLimited, retryable",
    "": "ServerError",
}


@pytest.fixture(scope="module")
def recordings():
    return corpus("cloud-recordings")


def corrected(recording):
    """The expected reading, and why it is not the corpus's own, where that would lose text or make a wrong call."""
    expected, body = recording["expected"], body_of(recording)
    calls = expected["tool_calls"]
    if b"server_tool_use" in body:
        own = [call for call in calls if not call["name"].startswith("nova_")]
        expected, reason = {**expected, "tool_calls": own}, "a hosted tool's call is not the caller's"
    elif b"partialArgs" in body:
        arguments = map(json.dumps, STREAMED_ARGUMENTS[calls[0]["name"]])
        whole = [{**call, "arguments": text} for call, text in zip(calls, arguments, strict=True)]
        expected, reason = {**expected, "tool_calls": whole}, "streamed arguments count"
    else:
        reason = None
    if b"citationsContent" in body:
        blocks = json.loads(body)["output"]["message"]["content"]
        pieces = [piece for block in blocks for piece in block.get("citationsContent", {}).get("content", [block])]
        text = "".join(piece.get("text", "") for piece in pieces)
        if text != expected["text"]:
            expected, reason = {**expected, "text": text}, "cited text is text"
    return expected, reason if expected != recording["expected"] else None


async def test_replies(recordings):
    replayer, counts, wrong = Replayer(), Counter(), []
    for recording in recordings:
        if recording["expected"]["error"]:
            continue
        expected, reason = corrected(recording)
        reply = await ask(replayer.remote(recording))
        fields = differing_fields(reply, expected) - {"finish"}
        if reply.finish == "refused":
            fields -= {"refusal"}  # The corpus does not keep the explanation.
        if fields or reply.finish != FINISHES[expected["finish"]]:
            wrong.append((recording["source"]["path"], fields, reply.finish, calls_of(reply)))
        counts[recording["protocol"], reason or "as in the corpus"] += 1
    print(dict(counts))
    assert not wrong
    assert {protocol for protocol, _ in counts} == {"gemini", "bedrock"}


async def test_errors(recordings):
    replayer = Replayer()
    failures = [recording for recording in recordings if recording["expected"]["error"]]
    for recording in failures:
        with pytest.raises(JsonrailError) as raised:
            await ask(replayer.remote(recording))
        right = next(cause for words, cause in CAUSES_BY_WORDS.items() if re.search(words, recording["body"]))
        assert type(raised.value).__name__ + ", retryable" * raised.value.retryable == right, raised.value.message
    print(f"{len(failures)} errors")
    assert failures


async def test_the_logprobs_spell_the_text(recordings):
    replies = [await ask(Replayer().remote(one)) for one in recordings if b"chosenCandidates" in body_of(one)]
    assert replies
    assert all("".join(token.token for token in reply.logprobs) == reply.text for reply in replies)


def test_binary_frames_are_read_as_botocore_reads_them(recordings):
    streams = [body_of(recording) for recording in recordings if recording.get("body_base64")]
    for stream in streams:
        oracle, framer = EventStreamBuffer(), EventStreamFramer()
        oracle.add_data(stream)
        frames = [frame for start in range(0, len(stream), 7) for frame in framer.feed(stream[start : start + 7])]
        assert frames == [{message.headers[":event-type"]: json.loads(message.payload)} for message in oracle]
    assert streams
