"""Tools, logprobs, reasoning, images and files, in each protocol's spelling."""

import pytest

from jsonrail import Client, ConfigError, Usage
from jsonrail.backends import JsonSchema, ToolDefinition
from jsonrail.backends._protocols import without
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.test_dialects import CONVERSATION, PICTURE, S
from tests.remote.wire import ask, at, calls_of

pytestmark = pytest.mark.anyio

ZOOM = ToolDefinition("zoom", S, "Look closer.", strict=True)
FUNCTION = {"name": "zoom", "description": "Look closer.", "parameters": S}
PDF_URL = "data:application/pdf;base64,QUJD"
PDF = {"type": "file", "file": {"filename": "scan.pdf", "file_data": PDF_URL}}
SERVERS = ["vllm", "sglang", "tgi", "llamacpp", "ollama", "lmstudio"]
PROTOCOLS = [("openai", "chat"), ("openai", "responses"), ("anthropic", None), ("ollama", None)]


async def body_sent(dialect, api=None, constraint=None, **settings):
    with ScriptedServer("ok", dialect=dialect) as server:
        await ask(at(server, dialect=dialect, api=api), constraint, **settings)
    return server.requests[0].json


async def added_fields(dialect, api=None, **settings):
    plain, body = await body_sent(dialect, api), await body_sent(dialect, api, **settings)
    return {name: value for name, value in body.items() if name not in plain}


@pytest.mark.parametrize(
    ("dialect", "api", "tool", "demand"),
    [
        ("openai", "chat", {"type": "function", "function": {**FUNCTION, "strict": True}}, "required"),
        ("openai", "responses", {"type": "function", **FUNCTION, "strict": True}, "required"),
        (
            "anthropic",
            None,
            {"name": "zoom", "description": "Look closer.", "input_schema": S, "strict": True},
            {"type": "any"},
        ),
        ("ollama", None, {"type": "function", "function": FUNCTION}, None),
    ],
)
async def test_tools(dialect, api, tool, demand):
    assert without(await added_fields(dialect, api, tools=[ZOOM]), "include") == {"tools": [tool]}
    assert (await body_sent(dialect, api, tools=[ZOOM], tool_choice="required")).get("tool_choice") == demand


async def test_a_call_is_ruled_out_for_ollama_by_hiding_the_tools():
    assert await added_fields("ollama", tools=[ZOOM], tool_choice="none") == {}


async def test_hosted_tools_go_beside_the_requests_own():
    body = await body_sent("openai", "responses", tools=[ZOOM], extra_body={"tools": [{"type": "web_search"}]})
    assert [tool["type"] for tool in body["tools"]] == ["function", "web_search"]


@pytest.mark.parametrize("ignore_stream", [False, True])
@pytest.mark.parametrize(("dialect", "api"), PROTOCOLS[:2])
async def test_tool_calls_come_back(dialect, api, ignore_stream):
    calls = [("zoom", '{"a": 1}'), ("zoom", '{"a": 2}')]
    with ScriptedServer(Reply("Looking.", tool_calls=calls, ignore_stream=ignore_stream), dialect=dialect) as server:
        reply = await ask(at(server, dialect=dialect, api=api), tools=[ZOOM])
    assert (reply.text, calls_of(reply), reply.finish) == ("Looking.", calls, "stop")


@pytest.mark.parametrize(
    ("dialect", "api", "fields"),
    [
        ("openai", "chat", {"logprobs": True}),
        ("openai", "responses", {"include": ["message.output_text.logprobs"]}),
        ("llamacpp", None, {"logprobs": True, "top_logprobs": 1}),
        ("together", None, {"logprobs": 1}),
        ("ollama", None, {"logprobs": True}),
        ("groq", None, {}),
        ("anthropic", None, {}),
    ],
)
async def test_logprobs(dialect, api, fields):
    assert await added_fields(dialect, api, logprobs=True) == fields


@pytest.mark.parametrize(
    ("dialect", "api", "off", "low"),
    [
        ("openai", "chat", {"reasoning_effort": "none"}, {"reasoning_effort": "low"}),
        ("openai", "responses", {"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "low"}}),
        ("openrouter", None, {"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "low"}}),
        ("ollama", None, {"think": False}, {"think": "low"}),
        (
            "anthropic",
            None,
            {"thinking": {"type": "disabled"}},
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
        ),
        (
            "deepseek",
            None,
            {"thinking": {"type": "disabled"}},
            {"thinking": {"type": "enabled"}, "reasoning_effort": "low"},
        ),
        (
            "together",
            None,
            {"reasoning": {"enabled": False}},
            {"reasoning": {"enabled": True}, "reasoning_effort": "low"},
        ),
        (
            "vllm",
            None,
            {"chat_template_kwargs": {"enable_thinking": False}},
            {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "low"}},
        ),
    ],
)
async def test_reasoning(dialect, api, off, low):
    assert [await added_fields(dialect, api, reasoning=effort) for effort in ("none", "low")] == [off, low]


async def test_anthropic_gets_its_effort_beside_its_schema():
    body = await body_sent("anthropic", constraint=JsonSchema(S), reasoning="high")
    assert body["output_config"] == {"effort": "high", "format": {"type": "json_schema", "schema": S}}


async def test_anthropics_default_limit_is_above_a_thinking_budget():
    body = await body_sent("anthropic", extra_body={"thinking": {"type": "enabled", "budget_tokens": 20_000}})
    assert body["max_tokens"] > 20_000


def asking_about(*parts):
    return [{"role": "user", "content": [{"type": "text", "text": "Read."}, *parts]}]


@pytest.mark.parametrize(
    ("dialect", "api", "part", "expected"),
    [
        ("openai", "chat", PDF, PDF),
        (
            "openai",
            "chat",
            {"type": "file", "file": {"file_data": PDF_URL}},
            {"type": "file", "file": {"filename": "document.pdf", "file_data": PDF_URL}},
        ),
        ("mistral", None, PDF, {"type": "document_url", "document_url": PDF_URL}),
        ("mistral", None, {"type": "file", "file": {"file_id": "f1"}}, {"type": "file", "file_id": "f1"}),
        ("gemini", None, PDF, {"type": "image_url", "image_url": {"url": PDF_URL}}),
        ("vllm", None, PICTURE, PICTURE),
        ("openai", "responses", PDF, {"type": "input_file", "filename": "scan.pdf", "file_data": PDF_URL}),
        (
            "openai",
            "responses",
            PICTURE,
            {"type": "input_image", "image_url": PICTURE["image_url"]["url"], "detail": "auto"},
        ),
        (
            "anthropic",
            None,
            {**PDF, "cache_control": {"type": "ephemeral"}},
            {
                "type": "document",
                "source": {"type": "base64", "media_type": "application/pdf", "data": "QUJD"},
                "cache_control": {"type": "ephemeral"},
            },
        ),
    ],
)
async def test_images_and_files(dialect, api, part, expected):
    body = await body_sent(dialect, api, messages=asking_about(part))
    [message] = body.get("messages") or body["input"]
    assert message["content"][1:] == [expected]


@pytest.mark.parametrize("dialect", [*SERVERS, "groq", "cerebras", "together", "deepseek", "fireworks", "perplexity"])
async def test_a_file_is_refused_where_the_server_takes_none(dialect):
    with pytest.raises(ConfigError, match="holds a file"):
        await body_sent(dialect, messages=asking_about(PDF))


async def test_a_conversation_for_the_responses_api():
    body = await body_sent("openai", "responses", JsonSchema(S), messages=CONVERSATION, max_tokens=7, seed=1)
    del body["input"][1]  # The message with the image is tested above.
    assert body == {
        "model": "scripted",
        "input": [
            {"role": "developer", "content": "Be brief."},
            {"type": "function_call", "call_id": "c1", "name": "zoom", "arguments": '{"by": 2}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Done."},
            {"role": "user", "content": "Well?"},
        ],
        "store": False,
        "max_output_tokens": 7,
        "stream": True,
        "text": {"format": {"type": "json_schema", "name": "output", "strict": True, "schema": S}},
    }


async def test_a_call_through_the_responses_api_is_asked_again_and_can_be_stored():
    with ScriptedServer('{"a": "one"}', Reply('{"a": 1}', reasoning="Hm.", usage=Usage(3, 4))) as server:
        async with Client(at(server, api="responses", extra_body={"store": True})) as client:
            result = await client.generate("Go.", S)
    assert (result.value, result.reasoning, result.attempts[-1].usage) == ({"a": 1}, "Hm.", Usage(3, 4))
    assert [(request.path, request.json["store"]) for request in server.requests] == [("/v1/responses", True)] * 2
