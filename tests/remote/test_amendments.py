"""A rejected request is corrected within its attempt, and the correction is remembered."""

import pytest

from jsonrail import Client, ConstraintRefused, PromptTooLong, ServerError
from jsonrail.backends import JsonSchema, ToolDefinition
from jsonrail.backends._protocols import _amender
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.test_dialects import S
from tests.remote.wire import ask, at

pytestmark = pytest.mark.anyio

ANSWER = '{"a": 1}'


def refusing(field, message, status=400, **error):
    """A script for a server that rejects every request with this field."""
    rejection = Reply(status=status, body={"error": {"message": message, **error}})
    return lambda request: rejection if field in request.json else ANSWER


def has(server, field):
    return [field in request.json for request in server.requests]


@pytest.mark.parametrize(
    ("api", "field", "status", "message"),
    [
        ("chat", "logprobs", 400, "Unsupported parameter: 'logprobs' is not supported with this model."),
        ("chat", "logprobs", 400, "Logprobs are not enabled for this model"),
        ("chat", "logprobs", 400, "logprobs cannot be combined with a json_schema"),
        ("chat", "logprobs", 403, "You are not allowed to request logprobs from this model"),
        ("chat", "logprobs", 500, "logprobs is not supported with tools + stream"),
        ("chat", "logprobs", 404, "No endpoints found that can handle the requested parameters."),
        ("chat", "logprobs", 400, "Provider returned error"),
        ("responses", "include", 400, "logprobs are not supported with reasoning models."),
    ],
)
async def test_refused_logprobs_cost_neither_an_attempt_nor_the_schema(caplog, api, field, status, message):
    with ScriptedServer(refusing(field, message, status)) as server:
        remote = at(server, dialect="generic", api=api)
        assert [(await ask(remote, JsonSchema(S), logprobs=True)).text for _ in range(2)] == [ANSWER] * 2
    assert has(server, field) == [True, False, False]
    assert all(has(server, "response_format" if api == "chat" else "text"))
    assert ["logprobs" in record.message for record in caplog.records] == [True]


async def test_logprobs_are_not_blamed_for_a_refused_schema():
    with ScriptedServer(refusing("response_format", "Bad Request")) as server:
        remote = at(server, dialect="generic")
        with pytest.raises(ConstraintRefused) as raised:
            await ask(remote, JsonSchema(S), logprobs=True)
        await ask(remote, logprobs=True)
    assert (has(server, "logprobs"), raised.value.explained) == ([True, False, True], False)


async def test_a_correction_holds_for_its_kind_of_request_and_expires(monkeypatch):
    def script(request):
        both = {"tools", "logprobs"} <= request.json.keys()
        return Reply(status=400, error="No logprobs beside tools") if both else ANSWER

    tools = [ToolDefinition("ping")]
    with ScriptedServer(script) as server:
        remote = at(server, dialect="generic")
        for offered in tools, (), tools:
            await ask(remote, logprobs=True, tools=offered)
        monkeypatch.setattr(_amender, "_REMEMBERED_SECONDS", 0)
        remote = at(server, dialect="generic")
        for _ in range(2):
            await ask(remote, logprobs=True, tools=tools)
    assert has(server, "logprobs") == [True, False, True, False, True, False, True, False]


@pytest.mark.parametrize(
    ("dialect", "settings", "field", "error", "instead"),
    [
        ("gemini", {"seed": 1}, "seed", {"message": 'Unknown name "seed": Cannot find field.'}, None),
        ("generic", {"seed": 1}, "seed", {"message": [{"type": "extra_forbidden", "loc": ["seed"]}]}, "random_seed"),
        (
            "azure",
            {"max_tokens": 1},
            "max_completion_tokens",
            {"message": "Unrecognized request argument supplied: max_completion_tokens"},
            "max_tokens",
        ),
        ("anthropic", {"temperature": 0}, "temperature", {"message": "`temperature` is deprecated here."}, None),
        (
            "anthropic",
            {"temperature": 1, "top_p": 0.5},
            "top_p",
            {"message": "`temperature` and `top_p` cannot both be specified for this model."},
            "temperature",
        ),
        (
            "openai",
            {"temperature": 0},
            "temperature",
            {"message": "Only the default works.", "param": "temperature", "code": "unsupported_value"},
            None,
        ),
        ("openai", {"reasoning": "low"}, "reasoning_effort", {"message": "Unknown argument: reasoning_effort"}, None),
        ("ollama", {"reasoning": "low"}, "think", {"message": '"m" does not support thinking'}, None),
    ],
)
async def test_a_field_that_is_refused_by_name(caplog, dialect, settings, field, error, instead):
    with ScriptedServer(refusing(field, **error), dialect=dialect) as server:
        remote = at(server, dialect=dialect)
        for _ in range(2):
            assert (await ask(remote, JsonSchema(S), **settings)).text == ANSWER
    assert has(server, field) == [True, False, False]
    assert instead is None or server.requests[2].json[instead] == 1
    assert len(caplog.records) == (0 if instead in ("random_seed", "max_tokens") else 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": 9}, "Invalid 'temperature': decimal above maximum value."),
        ({"temperature": 0}, "Invalid schema: the property 'temperature' has an unsupported format."),
        ({"extra_body": {"temperature": 0}}, "'temperature' is not supported."),
    ],
    ids=["out of range", "a property's name", "the caller's own spelling"],
)
async def test_a_field_that_is_not_ours_to_drop(settings, message):
    with ScriptedServer(refusing("temperature", message)) as server, pytest.raises(ServerError):
        await ask(at(server, dialect="generic"), JsonSchema(S), **settings)
    assert len(server.requests) == 1


async def test_the_models_name_is_not_taken_for_a_complaint():
    script = Reply(status=400, error="Unknown trouble")
    with ScriptedServer(script, model="seed-stream") as server, pytest.raises(ServerError):
        await ask(at(server, dialect="generic"), seed=1)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("dialect", "effort", "field", "message", "nearest"),
    [
        ("openai", "none", "reasoning_effort", "'reasoning_effort' does not support 'none' with this model.", "low"),
        ("ollama", "low", "think", 'think value "low" is not supported for this model', True),
        (
            "anthropic",
            "medium",
            "thinking",
            "adaptive thinking is not supported on this model",
            {"type": "enabled", "budget_tokens": 4096},
        ),
    ],
)
async def test_a_level_of_reasoning_that_the_model_lacks(dialect, effort, field, message, nearest):
    with ScriptedServer(Reply(status=400, error=message), ANSWER, dialect=dialect) as server:
        await ask(at(server, dialect=dialect), JsonSchema(S), reasoning=effort)
    body = server.requests[1].json
    assert body[field] == nearest
    assert "effort" not in body.get("output_config", {})


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("max_tokens=4096 cannot be greater than max_model_len=2048. Please request fewer output tokens.", None),
        ("max_completion_tokens is too large: 4096.This model supports at most 2048 completion tokens.", None),
        (
            "This model's maximum context length is 2048 tokens on this server. You requested a total of 4130 tokens: "
            "34 tokens from the input messages and 4096 tokens for the completion.",
            2014,
        ),
    ],
)
async def test_a_limit_above_the_context(message, limit):
    with ScriptedServer(Reply(status=400, error=message), ANSWER) as server:
        await ask(at(server, dialect="generic"), max_tokens=4096)
    assert [request.json.get("max_tokens") for request in server.requests] == [4096, limit]


async def test_a_prompt_that_fills_the_context_is_too_long():
    message = "This model's maximum context length is 2048 tokens. You requested 3000 tokens from the input messages."
    with ScriptedServer(Reply(status=400, error=message)) as server, pytest.raises(PromptTooLong):
        await ask(at(server, dialect="generic"), max_tokens=100)
    assert len(server.requests) == 1


async def test_a_template_without_a_system_role_gets_its_words_from_the_user():
    def template(request):
        has_system = request.json["messages"][0]["role"] == "system"
        return Reply(status=400, error="System role not supported") if has_system else ANSWER

    with ScriptedServer(template, dialect="vllm") as server:
        async with Client(at(server)) as client:
            results = [await client.generate("Count.", S) for _ in range(2)]
    assert [[attempt.mode for attempt in result.attempts] for result in results] == [["full"], ["full"]]
    first, second, third = (request.json["messages"] for request in server.requests)
    assert second == third == [{"role": "user", "content": f"{first[0]['content']}\n\nCount."}]
