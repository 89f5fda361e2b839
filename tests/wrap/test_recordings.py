"""Recorded replies of real servers give a program the same through a wrapped client as through an unwrapped one.

A sample is replayed. Set JSONRAIL_ALL_RECORDINGS to replay them all.
"""

import json
import os
import re
from collections import defaultdict

import openai
import pytest

from jsonrail import wrap
from jsonrail._wrap._http import http
from tests.support.needs import corpus

pytestmark = pytest.mark.anyio

SAMPLE_STEP = 12


def data(text):
    """JSON is compared by its value, since a checked document may be spaced in another way."""
    try:
        return json.loads(text or "{}") or {}
    except (TypeError, ValueError):
        return text


def add_piece(calls, piece):
    function = piece.get("function") or {}
    call_id, index = piece.get("id"), piece.get("index")
    repeats_its_name = calls and index is not None and index == calls[-1]["index"]
    if function.get("name") and not (repeats_its_name and call_id in (calls[-1]["id"], None, "")):
        calls.append({"id": call_id, "index": index, "name": function["name"], "text": ""})
    if own := [call for call in calls if call["index"] == index] or calls:
        own[-1]["text"] += function.get("arguments") or ""


def chat_story(frames):
    texts, calls, story = defaultdict(str), [], {}
    for frame in frames:
        story["usage"] = frame.get("usage") or story.get("usage")
        for choice in frame.get("choices") or ():
            said = (choice.get("message") if len(frames) == 1 else None) or choice.get("delta") or {}
            if choice.get("finish_reason"):
                story["finish"] = choice["finish_reason"]
            for key in ("content", "refusal", "reasoning", "reasoning_content"):
                if said.get(key) and isinstance(said[key], str):
                    texts[key, choice.get("index") or 0] += said[key]
            for piece in said.get("tool_calls") or ():
                add_piece(calls, piece)
    story["calls"] = [(call["id"], call["name"], data(call["text"])) for call in calls]
    return story | {key: data(text) for key, text in texts.items()}


def item_story(item):
    parts = [(part.get("type"), data(part.get("text"))) for part in item.get("content") or ()]
    return item.get("type"), item.get("id"), item.get("call_id"), item.get("name"), data(item.get("arguments")), parts


def responses_story(frames):
    last = frames[-1].get("response") or frames[-1]
    return {
        "ending": (last.get("status"), last.get("usage")),
        "output": [item_story(item) for item in last.get("output") or ()],
        "items": [item_story(frame["item"]) for frame in frames if frame.get("type") == "response.output_item.done"],
        "other events": [kind for frame in frames if not (kind := frame.get("type") or "").endswith(".delta")],
    }


async def story(recording, prepare):
    """What the program learns from its call."""
    streamed = recording["stream"]
    headers = {"content-type": "text/event-stream" if streamed else "application/json"}
    transport = http.MockTransport(lambda _: http.Response(200, headers=headers, content=recording["body"].encode()))
    http_client = http.AsyncClient(transport=transport, trust_env=False)
    client = prepare(openai.AsyncOpenAI(base_url="http://127.0.0.1:9/v1", api_key="k", http_client=http_client))
    ask = {"model": "m", "stream": streamed, "extra_body": {**(recording["request"] or {}), "stream": streamed}}
    try:
        if recording["protocol"] == "chat":
            answer, tell = await client.chat.completions.create(messages=[], **ask), chat_story
        else:
            answer, tell = await client.responses.create(**ask), responses_story
        frames = [frame async for frame in answer] if streamed else [answer]
    except openai.OpenAIError as error:
        return {"error": isinstance(error, openai.APIError) or repr(error)}
    return tell([frame.to_dict(warnings=False) for frame in frames])


def differs_on_purpose(recording, usual, ours):
    """An error that the package overlooks is raised, a runaway is stopped, and an answer is taken out of its prose."""
    if "error" in ours:
        return "Runaway" in str(ours["error"]) or bool(re.search(r'"error":\s*\{', recording["body"]))
    answer = ("content", 0)
    was_repaired = isinstance(usual.get(answer), str) and isinstance(ours.get(answer), dict)
    return was_repaired and ours == {**usual, answer: ours[answer], "finish": "stop"}


@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_a_wrapped_client_tells_the_same_story(protocol):
    recordings = [each for each in corpus("recordings") if (each["protocol"], each["status"]) == (protocol, 200)]
    differences = []
    for recording in recordings[:: 1 if os.environ.get("JSONRAIL_ALL_RECORDINGS") else SAMPLE_STEP]:
        usual = await story(recording, lambda client: client)
        ours = await story(recording, lambda client: wrap(client, on_invalid="return", max_attempts=1))
        if ours != usual and not differs_on_purpose(recording, usual, ours):
            fields = [key for key in usual | ours if usual.get(key) != ours.get(key)]
            differences.append((recording["source"], {key: (usual.get(key), ours.get(key)) for key in fields}))
    assert differences == []
