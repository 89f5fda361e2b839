"""A rejected request is corrected within its attempt, and the correction is remembered."""

import pytest

from jsonrail import Client, ConstraintRefused, PromptTooLong, ServerError
from jsonrail.backends import JsonSchema, ToolDefinition
from jsonrail.backends._protocols import _amender, without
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


@pytest.mark.parametrize(
    "message",
    ["max_tokens is below the minimum. Expected a value >= 16, but got 5.", "max_tokens must be greater than 15"],
)
async def test_a_limit_that_is_too_low_is_not_lifted(message):
    with first_refused(message) as server, pytest.raises(ServerError):
        await ask(at(server, dialect="generic"), max_tokens=5)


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


def first_refused(message, status=400, dialect="generic"):
    return ScriptedServer(Reply(status=status, error=message), ANSWER, dialect=dialect)


@pytest.mark.parametrize(
    ("dialect", "status", "message"),
    [
        ("deepseek", 400, "Thinking mode does not support this tool_choice"),
        ("anthropic", 400, "Thinking may not be enabled when tool_choice forces tool use."),
        ("anthropic", 400, 'tool_choice: type "tool" and "any" are not supported for this model.'),
        ("openrouter", 404, "No endpoints found that support the provided 'tool_choice' value."),
    ],
)
async def test_a_refused_forced_call_costs_nothing_else(dialect, status, message):
    with first_refused(message, status, dialect) as server:
        remote = at(server, dialect=dialect)
        for _ in range(2):
            await ask(remote, tools=[ToolDefinition("zoom", S, strict=True)], tool_choice="required", reasoning="low")
    first, second, third = (request.json for request in server.requests)
    assert second == third == without(first, "tool_choice") != first


@pytest.mark.parametrize(
    ("dialect", "field", "status", "message"),
    [
        ("generic", "temperature", 400, "temperature is not supported together with response_format"),
        ("generic", "temperature", 400, "invalid temperature: only 1 is allowed for this model"),
        ("vllm", "chat_template_kwargs", 400, "Unrecognized request argument supplied: chat_template_kwargs"),
        ("openrouter", "temperature", 404, "No endpoints found that can handle the requested parameters."),
    ],
)
async def test_a_refused_field_costs_nothing_else(dialect, field, status, message):
    with first_refused(message, status, dialect) as server:
        await ask(at(server, dialect=dialect), JsonSchema(S), temperature=0, reasoning="low")
    first, second = (request.json for request in server.requests)
    assert second == without(first, field) != first


async def test_greedy_sampling_gets_the_top_p_that_mistral_demands():
    with first_refused("top_p must be 1 when using greedy sampling.") as server:
        remote = at(server, dialect="mistral")
        for temperature in 0, 0.5:
            await ask(remote, temperature=temperature)
    assert [request.json.get("top_p") for request in server.requests] == [None, 1, None]


@pytest.mark.parametrize(
    ("refused", "message", "nearest"),
    [
        ("none", "`reasoning_effort` must be one of `low`, `medium`, or `high`", "low"),
        ("none", "reasoning_effort does not support 'none'. Supported values are: 'minimal' and 'low'.", "minimal"),
        ("none", "Budget 0 is invalid. This model only works in thinking mode.", "low"),
        ("none", "Reasoning is mandatory for this endpoint and cannot be disabled.", "low"),
        ("low", "reasoning_effort low is not supported for this model, supported values: ['high', 'none']", "high"),
        ("high", "Invalid reasoning effort. Valid values: low, medium", "medium"),
        ("medium", "`reasoning_effort` must be one of `none` or `default`", None),
    ],
)
async def test_the_nearest_level_is_read_from_the_refusal(refused, message, nearest):
    with first_refused(message) as server:
        await ask(at(server, dialect="generic"), JsonSchema(S), reasoning=refused)
    assert server.requests[1].json.get("reasoning_effort") == nearest


@pytest.mark.parametrize(
    ("message", "thinking", "effort"),
    [
        ('To turn thinking off, send {"type": "between_tools"} instead of {"type": "disabled"}', "between_tools", None),
        ('"thinking.type.disabled" is not supported for this model. Use "thinking.type.adaptive".', "adaptive", "low"),
    ],
)
async def test_claude_thinks_as_little_as_it_can(message, thinking, effort):
    with first_refused(message, dialect="anthropic") as server:
        await ask(at(server, dialect="anthropic"), JsonSchema(S), reasoning="none")
    first, second = (request.json for request in server.requests)
    assert (second["thinking"], second["output_config"].get("effort")) == ({"type": thinking}, effort)
    assert second["output_config"]["format"] == first["output_config"]["format"]


@pytest.mark.parametrize(
    ("dialect", "message", "limit"),
    [
        ("openai", "The context length is 4,096. You requested 4,130 (34 in messages, 4096 in the completion).", 4062),
        ("anthropic", "input length and `max_tokens` exceed context limit: 198000 + 4096 > 200000", 2000),
        ("anthropic", "max_tokens: 4096 > 3000, the maximum number of output tokens for claude-3-20240307", 3000),
        ("tgi", "`inputs` tokens + `max_new_tokens` must be <= 2048. Given: 34 `inputs` tokens and 4096", 2014),
        ("generic", "Error code: 400 - context length is 2048, not 4246 (100 text, 50 tools, 4096 output)", 1898),
        ("vllm", "The context length is 4100. You requested 4096 output tokens and at least 5 input tokens.", None),
        ("groq", "`max_tokens` must be less than or equal to `2048`", None),
        ("generic", "That is more than the context can hold.", None),
    ],
)
async def test_a_limit_is_lowered_however_the_refusal_is_worded(dialect, message, limit):
    with first_refused(message, dialect=dialect) as server:
        await ask(at(server, dialect=dialect), JsonSchema(S), max_tokens=4096)
    body = server.requests[1].json
    assert body.get("max_tokens", body.get("max_completion_tokens")) == limit


@pytest.mark.parametrize(
    "message",
    [
        "prompt is too long: 200100 tokens > 200000 maximum",
        "request (2009 tokens) exceeds the available context size (512 tokens), try increasing it",
        "The context length is 2048. You requested 7096 tokens (3000 in the messages, 4096 in the completion).",
    ],
)
async def test_a_prompt_that_no_limit_would_make_room_for_is_sent_once(message):
    with first_refused(message) as server, pytest.raises(PromptTooLong):
        await ask(at(server, dialect="generic"), max_tokens=4096)
