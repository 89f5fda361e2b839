"""What Gemini, Claude on Vertex and Bedrock are sent, and what comes back through a client."""

import json
from dataclasses import replace

import botocore.session
import pytest
from botocore.validate import validate_parameters
from pydantic import BaseModel, Field

from jsonrail import (
    Client,
    ConfigError,
    InvalidOutput,
    RateLimited,
    Refused,
    Remote,
    Timeouts,
    Tools,
    Truncated,
    Usage,
)
from jsonrail.backends import ToolDefinition
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.wire import ask, calls_of, replaying, stream_of

pytestmark = pytest.mark.anyio

GEMINI = {"model": "gemini-2.5-flash", "dialect": "gemini", "api": "gemini"}
VERTEX_GEMINI = {"model": "gemini-2.5-flash", "dialect": "vertex"}
VERTEX_CLAUDE = {"model": "claude-haiku-4-5@20251001", "dialect": "vertex"}
BEDROCK_CLAUDE = {"model": "us.anthropic.claude-haiku-4-5-20251001-v1:0", "dialect": "bedrock"}
NOVA = {"model": "amazon.nova-lite-v1:0", "dialect": "bedrock"}
CLOUDS = [GEMINI, VERTEX_GEMINI, VERTEX_CLAUDE, BEDROCK_CLAUDE, NOVA]

SIGNATURE = "c2NyaXB0ZWQ="
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/jpg;base64,AAAA"}}
PDF = {"type": "file", "file": {"filename": "a.b.pdf", "file_data": "data:application/pdf;base64,BBBB"}}
CALLS = Reply(reasoning="Hm.", tool_calls=[("weather", '{"city": "Oslo"}'), ("weather", '{"city": "Rome"}')])
CONVERSE = botocore.session.Session().get_service_model("bedrock-runtime").operation_model("ConverseStream")


class Hero(BaseModel):
    age: int = Field(ge=1)


def weather(city: str):
    return city


def on(server, cloud, **arguments):
    return Remote(base_url=server.base_url, **cloud, **arguments)


def bodies(server):
    """Those for Bedrock have to fit botocore's model of the service."""
    for request in server.requests:
        if "/converse" in request.path:
            validate_parameters({"modelId": "m", **request.json}, CONVERSE.input_shape)
    return [request.json for request in server.requests]


async def body_sent(cloud, *parts, **settings):
    with ScriptedServer("ok") as server:
        await ask(on(server, cloud), messages=[{"role": "user", "content": list(parts or ["Hi"])}], **settings)
    return bodies(server)[-1]


async def tool_loop(first, second=None, output=None, replies=("Sunny.",)):
    """The bodies of a request that gets two calls, and of those that give their results."""
    with ScriptedServer(CALLS, *replies) as server:
        async with Client(on(server, first)) as one, Client(on(server, second or first)) as other:
            result = await one.generate("Weather?", Tools(weather))
            assert [call.arguments for call in result.value.calls] == [{"city": "Oslo"}, {"city": "Rome"}]
            messages = [*result.messages, *(call.reply("Sunny") for call in result.value.calls)]
            await other.generate(json.loads(json.dumps(messages)), output or Tools(weather))
    return bodies(server)


@pytest.mark.parametrize("cloud", CLOUDS, ids=lambda cloud: f"{cloud['dialect']}:{cloud['model']}")
async def test_a_value_comes_with_its_usage_and_cost(cloud):
    with ScriptedServer(Reply('{"age": 7}', reasoning="Hm.", usage=Usage(900, 20, cached_tokens=600))) as server:
        async with Client(on(server, cloud)) as client:
            result = await client.generate("A hero.", Hero)
    [attempt] = result.attempts
    assert (result.value, result.usage, attempt.mode) == (Hero(age=7), Usage(900, 20, cached_tokens=600), "full")
    assert attempt.cost > 0
    assert attempt.request_id == "req_1"


async def test_bedrock_counts_what_is_written_to_its_cache():
    usage = Usage(900, 20, cache_write_tokens=700, cache_write_1h_tokens=300)
    with ScriptedServer(Reply("ok", usage=usage)) as server:
        assert (await ask(on(server, BEDROCK_CLAUDE))).usage == usage


@pytest.mark.parametrize("cloud", [GEMINI, VERTEX_CLAUDE, NOVA])
async def test_no_call_of_a_malformed_reply_is_handed_out(cloud):
    with ScriptedServer(
        replace(CALLS, finish="invalid"), Reply(tool_calls=[("weather", '{"city": "Bern"}')])
    ) as server:
        async with Client(on(server, cloud), backoff=0) as client, client.stream("Weather?", Tools(weather)) as stream:
            assert [call.arguments async for call in stream.items()] == [{"city": "Bern"}]


async def test_each_takes_a_schema_in_its_own_way():
    with ScriptedServer('{"age": 7}') as server:
        for cloud in GEMINI, VERTEX_CLAUDE, NOVA:
            async with Client(on(server, cloud)) as client:
                await client.generate("A hero.", Hero, system="Be brief.")
    gemini, claude, bedrock = bodies(server)
    assert gemini.keys() == {"systemInstruction", "contents", "generationConfig"}
    assert gemini["generationConfig"]["responseMimeType"] == "application/json"
    assert gemini["generationConfig"]["responseJsonSchema"]["properties"]["age"]["minimum"] == 1
    assert claude.keys() == {"anthropic_version", "system", "messages", "max_tokens", "stream", "output_config"}
    assert bedrock.keys() == {"system", "messages", "outputConfig"}
    in_bedrock = json.loads(bedrock["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
    assert in_bedrock == claude["output_config"]["format"]["schema"]
    assert "minimum" not in in_bedrock["properties"]["age"]


async def test_settings_and_extra_body():
    settings = {"max_tokens": 7, "temperature": 0, "top_p": 0.5, "seed": 0, "logprobs": True}
    body = await body_sent(GEMINI, extra_body={"generationConfig": {"topK": 3}, "labels": {"a": "b"}}, **settings)
    expected = {"maxOutputTokens": 7, "temperature": 0, "topP": 0.5, "seed": 0, "responseLogprobs": True, "topK": 3}
    assert (body["generationConfig"], body["labels"]) == (expected, {"a": "b"})
    body = await body_sent(NOVA, extra_body={"inferenceConfig": {"stopSequences": ["x"]}}, **settings)
    assert body["inferenceConfig"] == {"maxTokens": 7, "temperature": 0, "topP": 0.5, "stopSequences": ["x"]}


async def test_reasoning():
    for effort, config in (
        ("none", {"thinkingBudget": 0}),
        ("low", {"thinkingLevel": "LOW", "includeThoughts": True}),
    ):
        assert (await body_sent(GEMINI, reasoning=effort))["generationConfig"] == {"thinkingConfig": config}
    assert (await body_sent(BEDROCK_CLAUDE, reasoning="low"))["outputConfig"] == {"effort": "low"}
    for model, fields in (
        ("anthropic.claude", {"thinking": {"type": "adaptive"}}),
        ("us.amazon.nova-2", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "low"}}),
        ("openai.gpt-oss", {"reasoning_effort": "low"}),
    ):
        assert (await body_sent({**NOVA, "model": model}, reasoning="low"))["additionalModelRequestFields"] == fields


async def test_images_and_pdfs():
    linked = {"type": "image_url", "image_url": "gs://bucket/a.png?v=1"}
    assert (await body_sent(GEMINI, IMAGE, PDF, linked))["contents"][0]["parts"] == [
        {"inlineData": {"mimeType": "image/jpeg", "data": "AAAA"}},
        {"inlineData": {"mimeType": "application/pdf", "data": "BBBB"}},
        {"fileData": {"mimeType": "image/png", "fileUri": "gs://bucket/a.png?v=1"}},
    ]
    cached = {**PDF, "cache_control": {"type": "ephemeral"}}
    assert (await body_sent(NOVA, IMAGE, PDF, cached))["messages"][0]["content"] == [
        {"image": {"format": "jpeg", "source": {"bytes": "AAAA"}}},
        {"document": {"format": "pdf", "name": "Document 1", "source": {"bytes": "BBBB"}}},
        {"document": {"format": "pdf", "name": "Document 2", "source": {"bytes": "BBBB"}}},
        {"cachePoint": {"type": "default"}},
        {"text": "The document is attached."},
    ]
    for cloud, part in (NOVA, linked), (GEMINI, {"type": "hologram"}):
        with pytest.raises(ConfigError, match="cannot take"):
            await body_sent(cloud, part)


async def test_gemini_gets_its_signature_back_on_the_same_call():
    first, second = await tool_loop(GEMINI)
    assert first["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]["required"] == ["city"]
    assert first["toolConfig"] == {"functionCallingConfig": {"mode": "VALIDATED"}}
    oslo, rome = ({"functionCall": {"name": "weather", "args": {"city": city}}} for city in ("Oslo", "Rome"))
    assert second["contents"][1:] == [
        {"role": "model", "parts": [{**oslo, "thoughtSignature": SIGNATURE}, rome]},
        {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"output": "Sunny"}}}] * 2},
    ]


async def test_gemini_gets_its_own_ids_and_the_signature_of_its_text_back():
    parts = [
        {"text": "Wait.", "thoughtSignature": "text"},
        {"functionCall": {"name": "weather", "id": "g7", "args": {"city": "Oslo"}}, "thoughtSignature": "call"},
    ]
    reply = {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}
    with ScriptedServer(Reply(body=reply), "Sunny.") as server:
        async with Client(on(server, GEMINI)) as client:
            result = await client.generate("Weather?", Tools(weather))
            await client.generate([*result.messages, result.value.calls[0].reply("Sunny")], Tools(weather))
    _, turn, results = server.requests[1].json["contents"]
    assert turn["parts"] == parts
    assert results["parts"][0]["functionResponse"]["id"] == "g7"


async def test_bedrock_gets_its_signed_reasoning_back():
    first, second = await tool_loop(BEDROCK_CLAUDE)
    assert first["toolConfig"]["tools"][0]["toolSpec"].keys() == {"name", "inputSchema", "strict"}
    _, turn, results = second["messages"]
    assert turn["content"][0] == {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": SIGNATURE}}}
    assert [block["toolUse"]["toolUseId"] for block in turn["content"][1:]] == ["call_0", "call_1"]
    assert results["content"][1] == {"toolResult": {"toolUseId": "call_1", "content": [{"text": "Sunny"}]}}


@pytest.mark.parametrize(("first", "second"), [(BEDROCK_CLAUDE, GEMINI), (GEMINI, NOVA), (BEDROCK_CLAUDE, NOVA)])
async def test_a_tool_loop_moves_on_without_the_state_of_another_model(first, second):
    _, body = await tool_loop(first, second)
    assert SIGNATURE not in json.dumps(body)
    assert json.dumps(body).count("skip_thought_signature_validator") == (second is GEMINI)


async def test_bedrock_gets_calls_as_text_where_there_are_no_tools():
    _, body = await tool_loop(NOVA, output=Hero, replies=['{"age": 7}'])
    assert not any(word in json.dumps(body) for word in ("toolConfig", "toolUse", "toolResult"))
    assert all(word in json.dumps(body) for word in ("Oslo", "Rome", "Sunny"))


async def test_stale_reasoning_is_left_out_on_bedrock():
    stale = Reply(status=400, error="messages.1.content.0: Invalid `signature` in `thinking` block")
    _, refused, amended = await tool_loop(BEDROCK_CLAUDE, replies=[stale, "Sunny."])
    assert amended["messages"][1]["content"] == refused["messages"][1]["content"][1:]


async def test_a_call_is_forced_or_forbidden():
    tools = [ToolDefinition("f")]
    for choice, mode in ("required", "ANY"), ("none", "NONE"):
        body = await body_sent(GEMINI, tools=tools, tool_choice=choice)
        assert body["toolConfig"]["functionCallingConfig"]["mode"] == mode
    assert (await body_sent(NOVA, tools=tools, tool_choice="required"))["toolConfig"]["toolChoice"] == {"any": {}}
    assert "toolConfig" not in await body_sent(NOVA, tools=tools, tool_choice="none")


FORCED = {"tools": [ToolDefinition("f", strict=True)], "tool_choice": "required"}
INSTRUCTED = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize(
    ("cloud", "settings", "complaints", "gone", "there"),
    [
        (GEMINI, {"logprobs": True}, ["LogProbs is not supported in streaming mode"], "Logprobs", "streamGenerate"),
        (GEMINI, {"reasoning": "low"}, ["Thinking level is not supported for this model."], "Level", 'Budget": 1024'),
        (
            GEMINI,
            {"reasoning": "none"},
            ["Budget 0 is invalid. This model only works in thinking mode.", "Thinking level is not supported."],
            "Level",
            'Budget": 1024',
        ),
        (GEMINI, INSTRUCTED, ["Developer instruction is not enabled for gemma"], "systemInstruction", "Be brief."),
        (NOVA, INSTRUCTED, ["This model doesn't support system messages."], "system", "Be brief."),
        (NOVA, FORCED, ["This model doesn't support the toolConfig.toolChoice.any field."], "toolChoice", "strict"),
        (NOVA, FORCED, ["This model doesn't support tool use in streaming mode."], "converse-stream", "toolChoice"),
        (
            NOVA,
            {"max_tokens": 9999},
            ["The maximum tokens exceeds the model limit of 5000."],
            "9999",
            "Hi",
        ),
        (NOVA, {"reasoning": "low"}, ["extraneous key [reasoningConfig] is not permitted"], "reasoning", "Hi"),
        (BEDROCK_CLAUDE, {"reasoning": "low"}, ["adaptive thinking is not supported"], "effort", "budget_tokens"),
        (VERTEX_CLAUDE, {"temperature": 0}, ["`temperature` is deprecated"], "temperature", "streamRawPredict"),
    ],
)
async def test_a_refused_field_costs_that_field_alone(cloud, settings, complaints, gone, there):
    with ScriptedServer(*(Reply(status=400, error=complaint) for complaint in complaints), "ok") as server:
        assert (await ask(on(server, cloud), **settings)).text == "ok"
    last = server.requests[-1].path + json.dumps(bodies(server)[-1])
    assert gone not in last
    assert there in last


@pytest.mark.parametrize(
    ("cloud", "complaint"),
    [
        (NOVA, "This model doesn't support the outputConfig field. Remove outputConfig and try again."),
        (VERTEX_CLAUDE, "Organization Policy constraint constraints/vertexai.allowedPartnerModelFeatures violated"),
        (GEMINI, "The specified schema produces a constraint that has too many states for serving."),
    ],
)
async def test_a_refused_schema_steps_down(cloud, complaint):
    def answer(request):
        is_constrained = any(name in request.body for name in (b"json_schema", b"responseJsonSchema"))
        return Reply(status=400, error=complaint) if is_constrained else '{"age": 7}'

    with ScriptedServer(answer) as server:
        async with Client(on(server, cloud), backoff=0) as client:
            assert await client.structured("A hero.", Hero) == Hero(age=7)


def candidate(*parts, **fields):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2}
    return {"candidates": [{"content": {"parts": list(parts)}, **fields}], "usageMetadata": usage}


async def test_a_paused_reply_is_continued_and_both_requests_are_counted():
    paused = Reply(body=candidate({"text": '{"age": 4'}, finishReason="CONTINUATION", continuationToken="dG9r"))
    with ScriptedServer(paused, Reply("2}", usage=Usage(12, 1)), paused) as server:
        async with Client(on(server, GEMINI), max_attempts=1) as client:
            result = await client.generate("A hero.", Hero)
            assert (result.value, result.usage) == (Hero(age=42), Usage(22, 3))
            assert server.requests[1].json == {**server.requests[0].json, "continuationToken": "dG9r"}
    with ScriptedServer(Reply(body=candidate(finishReason="CONTINUATION", continuationToken="dG9r"))) as server:
        async with Client(on(server, GEMINI), max_attempts=1) as client:
            with pytest.raises(Truncated):
                await client.generate("A hero.", Hero)
    assert len(server.requests) == 17


@pytest.mark.parametrize(
    ("frame", "error"),
    [
        ({"promptFeedback": {"blockReason": "OTHER"}}, Refused),
        (candidate({"text": '{"age": 7}'}, finishReason="SPII"), Refused),
        (candidate(finishReason="MALFORMED_FUNCTION_CALL"), InvalidOutput),
    ],
)
async def test_how_gemini_stops(frame, error):
    async with Client(replaying([stream_of(frame)], "vertex"), max_attempts=1) as client:
        with pytest.raises(error):
            await client.structured("A hero.", Hero)


@pytest.mark.parametrize("text", ["Blocked by the guardrail.", '{"age": 7}'])
async def test_a_guardrail_is_a_refusal_whatever_it_lets_through(text):
    with ScriptedServer(Reply(refusal=text, delay=0.01)) as server:
        async with Client(on(server, NOVA)) as client:
            with pytest.raises(Refused):
                await client.structured("A hero.", Hero)


async def test_streamed_arguments_are_put_together():
    pieces = [
        {"jsonPath": "$.stops[0].city", "stringValue": "Os"},
        {"jsonPath": "$.stops[0].city", "stringValue": "lo"},
        {"jsonPath": "$.stops[1]['in days']", "numberValue": 0},
        {"jsonPath": "$.note", "nullValue": None},
    ]
    calls = [{"name": "plan", "willContinue": True}, {"partialArgs": pieces, "willContinue": True}, {}]
    reply = await ask(replaying([stream_of(*(candidate({"functionCall": call}) for call in calls))], "vertex"))
    assert calls_of(reply) == [("plan", '{"stops": [{"city": "Oslo"}, {"in days": 0}], "note": null}')]


async def test_a_call_that_gemini_holds_back_is_no_stall():
    frames = [
        candidate({"text": "Wait."}),
        candidate({"functionCall": {"name": "weather", "args": {"city": "Oslo"}}}, finishReason="STOP"),
    ]
    with ScriptedServer(Reply(raw=[stream_of(frame) for frame in frames], delay=0.3)) as server:
        async with Client(on(server, GEMINI), timeouts=Timeouts(between_tokens=0.1), max_attempts=1) as client:
            assert len((await client.structured("Weather?", Tools(weather))).calls) == 1


@pytest.mark.parametrize(("window", "retryable"), [("PerMinute", True), ("PerDay", False)])
async def test_only_a_quota_that_soon_returns_is_waited_for(window, retryable):
    details = [{"violations": [{"quotaId": f"GenerateRequests{window}PerProject-FreeTier"}]}, {"retryDelay": "7s"}]
    body = {"error": {"code": 429, "message": "Please check your plan and billing details.", "details": details}}
    with pytest.raises(RateLimited) as raised:
        await ask(replaying([json.dumps(body).encode()], "vertex", status=429))
    assert (raised.value.retryable, raised.value.retry_after) == (retryable, 7)


async def test_a_results_file_of_the_compatible_endpoint_resumes(tmp_path):
    store = tmp_path / "results.jsonl"
    with ScriptedServer('{"age": 7}') as server:
        # The second has no key, so it could not ask again.
        for backend in on(server, {**GEMINI, "api": "chat"}), f"gemini:{GEMINI['model']}":
            async with Client(backend) as client:
                assert [result.value for result in await client.map(["A hero."], Hero, store=store)] == [Hero(age=7)]
