"""Frames as servers other than OpenAI write them, and programs that must see what they saw unwrapped."""

import json
import threading
from decimal import Decimal
from unittest.mock import ANY

import anyio
import openai
import pytest
from pydantic import BaseModel

import jsonrail
from jsonrail import wrap
from jsonrail._wrap._http import http
from jsonrail.testing import Reply, ScriptedServer
from jsonrail_schema import simplify
from tests.support.models import GOOD, Hero
from tests.wrap.conftest import accumulated, done, each

pytestmark = pytest.mark.anyio

ASK = {"model": "m", "messages": [{"role": "user", "content": "Go"}]}
HEAD = {"id": "c1", "created": 0, "model": "m", "system_fingerprint": None}
USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
FORMAT = {"type": "json_schema", "json_schema": {"name": "hero", "schema": Hero.model_json_schema()}}
FUNCTION = {"name": "hero", "parameters": Hero.model_json_schema()}
TOOLS = [{"type": "function", "function": FUNCTION}]
OTHER = '{"name": "Bo", "armor": "leather"}'


def chunk(delta, finish=None, usage=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": None, **more}
    return {**HEAD, "object": "chat.completion.chunk", "choices": [choice], "usage": usage}


def events(*frames):
    return http.Response(200, text="".join(f"data: {json.dumps(frame)}\n\n" for frame in frames) + "data: [DONE]\n\n")


def plain(handler):
    transport = http.MockTransport(lambda request: handler(json.loads(request.content)))
    http_client = http.AsyncClient(transport=transport)
    return openai.AsyncOpenAI(base_url="http://127.0.0.1:9/v1", api_key="k", http_client=http_client)


def sending(*frames):
    return wrap(plain(lambda _: events(*frames)), max_attempts=1)


def completion(content, finish="stop"):
    message = {"role": "assistant", "content": content, "refusal": None, "annotations": [], "tool_calls": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish}
    return {**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}


@pytest.mark.parametrize("asked", [{}, {"response_format": FORMAT}, {"tools": TOOLS}, {"n": 2}])
async def test_a_whole_reply_comes_back_field_for_field(asked):
    client = plain(lambda _: http.Response(200, json=completion(GOOD)))
    assert (await wrap(client).chat.completions.create(**ASK, **asked)).to_dict() == completion(GOOD)


@pytest.mark.parametrize("asked", [{}, {"response_format": FORMAT}])
async def test_what_every_chunk_repeats_is_not_joined(asked):
    more = {"content_filter_results": {"hate": {"filtered": False, "severity": "safe"}}, "index": None}
    client = sending(
        chunk({"role": "assistant", "content": GOOD[:9], "channel": "final"}, **more),
        chunk({"role": None, "content": GOOD[9:], "channel": "final", "tool_calls": None}, "stop", USAGE, **more),
    )
    [choice] = (await client.chat.completions.create(**ASK, **asked)).choices
    assert (choice.index, choice.message.content, choice.message.channel) == (0, GOOD, "final")
    assert choice.content_filter_results == more["content_filter_results"]


@pytest.mark.parametrize(
    ("headers", "frame", "choice", "field"),
    [
        ({"server": "llama.cpp"}, {}, {}, "json_schema"),
        ({"x-compute-type": "gpu"}, {}, {}, "value"),
        ({}, {"system_fingerprint": "vllm-0.35.0"}, {}, "json_schema"),
        ({}, {"prompt_token_ids": None}, {}, "json_schema"),
        ({}, {"system_fingerprint": "fp_ollama"}, {}, "json_schema"),
        ({}, {}, {"matched_stop": None}, "json_schema"),
    ],
    ids=["llamacpp", "tgi", "vllm", "vllm's first chunk", "ollama", "sglang"],
)
async def test_a_server_is_recognised_by_its_first_reply(headers, frame, choice, field):
    def handler(body):
        sent.append(body["response_format"])
        response = events({**chunk({"content": '{"code": "AB"}'}, "stop", **choice), **frame})
        response.headers.update(headers)
        return response

    schema = {"properties": {"code": {"type": "string", "pattern": "^[A-Z]{2}$"}}, "required": ["code"]}
    sent, client = [], wrap(plain(handler))
    for _ in range(2):
        await client.chat.completions.create(**ASK, response_format={**FORMAT, "json_schema": {"schema": schema}})
    assert ['"pattern"' in json.dumps(form) for form in sent] == [False, True]
    assert field in sent[1]


async def test_usage_beside_the_last_content_is_streamed_once():
    client = sending(chunk({"role": "assistant", "content": GOOD}, "stop", USAGE))
    stream = await client.chat.completions.create(**ASK, response_format=FORMAT, stream=True)
    assert [entry.usage.total_tokens async for entry in stream if entry.usage] == [7]


def call(arguments=None, name=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


FIRST, SECOND = {"id": "a", "type": "function"}, {"id": "b", "type": "function"}


async def test_each_choice_has_its_own_calls_and_a_custom_one_passes_as_it_came():
    custom = {"index": 1, "id": "c", "type": "custom", "custom": {"name": "shell", "input": "ls"}}
    first = chunk({"tool_calls": [call(GOOD, "hero", index=0, **FIRST), custom]}, "tool_calls")
    second = chunk({"tool_calls": [call(OTHER, "hero", index=0, **FIRST)]}, "tool_calls")
    second["choices"][0]["index"] = 1
    answer = await sending(first, second).chat.completions.create(**ASK, tools=TOOLS, n=2)
    [hero, shell], [other] = (choice.message.tool_calls for choice in answer.choices)
    assert (hero.function.arguments, shell.custom.input, other.function.arguments) == (GOOD, "ls", OTHER)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "pieces",
    [
        [[call(GOOD, "hero", **FIRST)], [call(OTHER, "hero", **SECOND)]],
        [[call(GOOD, "hero", **FIRST), call(OTHER, "hero", **SECOND)]],
        [[call(GOOD, "hero", index=0, **FIRST)], [call(OTHER, "hero", index=0, **SECOND)]],
        [[call(GOOD, "hero", index=None, **FIRST)], [call(OTHER[:5], "hero", **SECOND)], [call(OTHER[5:])]],
        [[call(index=1, **FIRST)], [call(GOOD, "hero", index=1)], [call(OTHER, "hero", index=2, **SECOND)]],
        [[call(json.loads(GOOD), "hero", index=0, **FIRST)], [call(json.loads(OTHER), "hero", index=1, **SECOND)]],
    ],
    ids=["no index", "one chunk", "always zero", "null index", "late name", "objects"],
)
async def test_tool_calls_are_told_apart_however_they_are_numbered(pieces, streamed):
    frames = [chunk({"tool_calls": calls}) for calls in pieces]
    completions = sending(chunk({"role": "assistant"}), *frames, chunk({}, "tool_calls")).chat.completions
    if streamed:
        answer = await accumulated(completions.create(**ASK, tools=TOOLS, stream=True))
    else:
        answer = await completions.create(**ASK, tools=TOOLS)
    calls = answer.choices[0].message.tool_calls
    assert [(made.id, made.function.arguments) for made in calls] == [("a", GOOD), ("b", OTHER)]


@pytest.mark.parametrize("reason", ["length", "content_filter", "recitation"])
async def test_prose_that_was_cut_is_returned_although_tools_were_offered(reason):
    answer = await sending(chunk({"content": "Once upon"}, reason)).chat.completions.create(**ASK, tools=TOOLS)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Once upon", reason)


async def test_a_tool_call_that_was_cut_raises():
    client = sending(chunk({"tool_calls": [call(GOOD[:12], "hero", index=0, **FIRST)]}, "length"))
    with pytest.raises(openai.LengthFinishReasonError):
        await client.chat.completions.create(**ASK, tools=TOOLS)


async def test_a_refusal_keeps_its_finish_reason():
    client = sending(chunk({"refusal": "No."}, "content_filter"))
    [choice] = (await client.chat.completions.create(**ASK, response_format=FORMAT)).choices
    assert (choice.message.refusal, choice.finish_reason) == ("No.", "content_filter")


async def test_a_call_in_the_older_form_stands_in_for_the_content():
    client = sending(chunk({"function_call": {"name": "hero", "arguments": GOOD}}, "function_call"))
    answer = await client.chat.completions.create(**ASK, functions=[FUNCTION], response_format=FORMAT)
    assert answer.choices[0].message.function_call.arguments == GOOD


async def test_prose_of_a_response_that_was_cut_is_returned_although_tools_were_offered(serve):
    _, client = serve(Reply("Once upon", finish="length"))
    response = await done(client.responses.create(model="m", input="Go", tools=[{"type": "function", **FUNCTION}]))
    assert (response.output_text, response.status) == ("Once upon", "incomplete")


async def test_a_response_keeps_what_the_server_says_of_its_settings():
    echo = {"text": {"format": {"type": "text"}, "verbosity": "low"}, "tools": [{"type": "mcp", "headers": None}]}
    client = sending({"type": "response.completed", "response": {"status": "completed", "output": [], **echo}})
    tools = [{"type": "mcp", "headers": {"key": "secret"}}, {"type": "function", **FUNCTION}]
    response = await client.responses.create(model="m", input="Go", tools=tools, text={"verbosity": "low"})
    assert {key: response.to_dict()[key] for key in echo} == echo


async def test_a_plain_stream_of_events_still_ends_with_its_failure():
    failed = {"type": "response.failed", "response": {"status": "failed", "error": {"code": "server_error"}}}
    stream = await sending(failed).responses.create(model="m", input="Go", stream=True)
    assert [event.type async for event in stream] == ["response.failed"]


@pytest.mark.parametrize("asked", [{}, {"response_format": FORMAT}])
@pytest.mark.parametrize(
    "complaint",
    ["Your organization must be verified to stream this model.", "Cannot use tools with stream", "No streaming"],
)
async def test_a_server_that_will_not_stream_is_asked_as_the_caller_would_have(asked, complaint):
    def handler(body):
        if body.get("stream") or "stream_options" in body:
            return http.Response(400, json={"error": {"message": complaint}})
        return http.Response(200, json=completion(GOOD))

    answer = await wrap(plain(handler)).chat.completions.create(**ASK, **asked)
    assert answer.choices[0].message.content == GOOD


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"type": "invalid_request_error", "code": "context_length_exceeded"}, openai.BadRequestError),
        ({"type": "tokens", "code": "rate_limit_exceeded"}, openai.RateLimitError),
    ],
)
async def test_an_error_inside_the_stream_of_an_unstreamed_call_is_a_status_error(fields, error):
    with pytest.raises(error) as caught:
        await sending({"error": {"message": "No.", **fields}}).chat.completions.create(**ASK)
    assert caught.value.code == fields["code"]


@pytest.mark.parametrize("choices", [[None], "ab", [{"delta": {"content": 5}}], [{"delta": {"tool_calls": [1]}}]])
async def test_a_malformed_frame_is_an_error_of_both_trees(choices):
    with pytest.raises(jsonrail.ServerError) as caught:
        await sending({"choices": choices}).chat.completions.create(**ASK, response_format=FORMAT)
    assert isinstance(caught.value, openai.APIError)


async def test_an_invalid_schema_is_an_error_of_both_trees():
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "nonsense"}}}
    with pytest.raises(jsonrail.SchemaError) as caught:
        await sending().chat.completions.create(**ASK, response_format=form)
    assert isinstance(caught.value, openai.OpenAIError)


@pytest.mark.parametrize("reply", [Reply(fault="no_headers"), Reply("Once", fault="stall")])
async def test_the_clients_own_timeout_still_holds(serve, reply):
    _, client = serve(reply, timeouts=jsonrail.Timeouts(total=20))
    with pytest.raises(openai.APITimeoutError) as caught:
        await done(client.with_options(timeout=0.3, max_retries=0).chat.completions.create(**ASK))
    assert not isinstance(caught.value, jsonrail.TotalTimeout)


@pytest.mark.parametrize(("options", "requests"), [({}, 5), ({"max_attempts": 2}, 2), ({"max_attempts": 9}, 5)])
async def test_a_plain_call_has_the_clients_retries_up_to_max_attempts(serve, options, requests):
    server, client = serve(Reply(status=500, error="Oops"), **options)
    with pytest.raises(openai.InternalServerError):
        await done(client.with_options(max_retries=4).chat.completions.create(**ASK))
    assert len(server.requests) == requests


async def test_a_stream_can_be_closed_while_another_task_or_thread_reads_it(serve):
    server, client = serve(Reply("Once", fault="stall"), timeouts=jsonrail.Timeouts(total=20))
    stream = await done(client.chat.completions.create(**ASK, stream=True))

    async def read():
        with pytest.raises(openai.APIConnectionError):
            [entry async for entry in each(stream)] if hasattr(stream, "__aiter__") else await blocking(list, stream)

    blocking = anyio.to_thread.run_sync
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        await anyio.sleep(0.3)
        await done(stream.close())
    assert server.wait_closed()


def test_closing_a_blocking_client_stops_its_thread():
    with ScriptedServer(GOOD) as server:
        before = set(threading.enumerate())
        with wrap(openai.OpenAI(base_url=server.base_url, api_key="k")) as client:
            client.chat.completions.create(**ASK)
        assert not any("portal" in thread.name for thread in set(threading.enumerate()) - before)


STOCK = {"type": "object", "properties": {"stock": {"additionalProperties": {"type": "integer"}, "type": "object"}}}


@pytest.mark.parametrize(
    "field",
    [
        lambda schema: {"response_format": {"type": "json", "value": schema}},
        lambda schema: {"response_format": {"type": "json_object", "value": schema}},
        lambda schema: {"response_format": {"type": "json_schema", "value": {"name": "n", "schema": schema}}},
        lambda schema: {"response_format": {"type": "json_object", "schema": schema}},
        lambda schema: {"json_schema": schema},
        lambda schema: {"guided_json": schema},
        lambda schema: {"structured_outputs": {"json": schema}},
    ],
)
async def test_a_schema_in_a_servers_own_field_is_rewritten_in_place_and_checked(field):
    replies, sent = ['{"stock": "none"}', '{"stock": [{"key": "tea", "value": 3}]}'], []

    def handler(body):
        sent.append(body)
        return events(chunk({"content": replies.pop()}, "stop"))

    create = wrap(plain(handler), max_attempts=1).chat.completions.create
    answer = await create(**ASK, extra_body=field(STOCK))
    assert json.loads(answer.choices[0].message.content) == {"stock": {"tea": 3}}
    assert sent[0] == {**ASK, **field(simplify(STOCK).schema), "stream": True, "stream_options": ANY}
    with pytest.raises(jsonrail.InvalidOutput):
        await create(**ASK, extra_body=field(STOCK))


class Price(BaseModel):
    amount: Decimal


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_parsed_decimal_keeps_every_digit(streamed):
    pieces = ['{"amount": 1234567', "8901234567.891 ", "}"]
    completions = sending(*(chunk({"content": piece}) for piece in pieces), chunk({}, "stop")).chat.completions
    if streamed:
        async with completions.stream(**ASK, response_format=Price) as stream:
            answer = await stream.get_final_completion()
    else:
        answer = await completions.parse(**ASK, response_format=Price)
    assert answer.choices[0].message.parsed.amount == Decimal("12345678901234567.891")


@pytest.mark.parametrize("words", ["\n\n", "Let me call."])
async def test_words_before_a_tool_call_are_not_parsed_as_the_answer(words):
    client = sending(chunk({"content": words}), chunk({"tool_calls": [call(GOOD, "Hero", **FIRST)]}, "tool_calls"))
    answer = await client.chat.completions.parse(
        **ASK, response_format=Price, tools=[openai.pydantic_function_tool(Hero)]
    )
    message = answer.choices[0].message
    assert (message.parsed, message.tool_calls[0].function.parsed_arguments) == (None, Hero.model_validate_json(GOOD))
    assert message.content == words


async def test_a_plain_call_needs_no_finish_reason():
    answer = await sending(chunk({"content": "Hello"})).chat.completions.create(**ASK)
    assert answer.choices[0].message.content == "Hello"


async def test_content_that_changes_from_parts_to_strings_keeps_all_its_text():
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    contents = ["", [thought("Adding ")], [thought("up."), {"type": "text", "text": "7"}], "25"]
    client = sending(*(chunk({"content": content}) for content in contents), chunk({}, "stop"))
    answer = await client.chat.completions.create(**ASK)
    assert answer.choices[0].message.content == [thought("Adding up."), {"type": "text", "text": "725"}]


async def test_prose_that_the_server_aborted_is_returned_as_it_would_be_unwrapped():
    [choice] = (await sending(chunk({"content": "Once upon"}, "abort")).chat.completions.create(**ASK)).choices
    assert (choice.message.content, choice.finish_reason) == ("Once upon", "abort")


@pytest.mark.parametrize("field", [{"logprobs": True}, {"temperature": 0}, {"max_tokens": 5}, {"stream": True}])
async def test_a_field_of_the_programs_own_is_never_amended(serve, field):
    [name] = field
    server, client = serve(Reply(status=400, error=f"'{name}' is not supported. Try 'max_completion_tokens'."))
    with pytest.raises(openai.BadRequestError):
        await done(client.chat.completions.create(**ASK, **field))
    assert len(server.requests) == 1


async def test_a_dialect_of_ones_own_brings_its_rules_and_its_fields(serve):
    harbour = jsonrail.Dialect("harbour", like="tgi", target="vllm", extra_body={"berth": 4, "user": "dialect"})
    server, client = serve('{"stock": {"tea": 3}}', dialect=harbour)
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": STOCK}}
    await done(client.chat.completions.create(**ASK, response_format=form, user="program"))
    sent = server.requests[0].json
    assert sent["response_format"] == {"type": "json", "value": simplify(STOCK, "vllm").schema}
    assert (sent["berth"], sent["user"]) == (4, "program")


@pytest.mark.parametrize("asked", [{}, {"tools": TOOLS}])
async def test_a_completion_that_came_whole_needs_no_finish_reason(asked):
    client = wrap(plain(lambda _: http.Response(200, json=completion("Hello", finish=""))), max_attempts=1)
    assert (await client.chat.completions.create(**ASK, **asked)).choices[0].message.content == "Hello"


async def test_whole_calls_need_no_finish_reason_but_a_cut_one_fails():
    whole, cut = (sending(chunk({"tool_calls": [call(text, "hero", **FIRST)]})) for text in (GOOD, GOOD[:9]))
    answer = await whole.chat.completions.create(**ASK, tools=TOOLS)
    assert answer.choices[0].message.tool_calls[0].function.arguments == GOOD
    with pytest.raises(jsonrail.Truncated):
        await cut.chat.completions.create(**ASK, tools=TOOLS)
