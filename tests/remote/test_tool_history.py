"""Conversations with tool calls: what each provider wants back, and what must not reach another."""

import copy
import json
import re

import pytest

from jsonrail import ConstraintRefused, Remote, ServerError
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.test_requests import ZOOM, body_sent
from tests.remote.wire import MESSAGES, ask, at, replaying, stream_of

pytestmark = pytest.mark.anyio


def conversation(call_id="abcdef123", **more):
    call = {"id": call_id, "type": "function", "function": {"name": "zoom", "arguments": '{"a": 1}'}}
    return [
        *MESSAGES,
        {"role": "assistant", "content": None, "tool_calls": [call], **more},
        {"role": "tool", "tool_call_id": call_id, "content": "Done."},
    ]


def chat(*deltas):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return [*chunks, {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}]


def block(start, *deltas):
    yield {"type": "content_block_start", "content_block": start}
    yield from ({"type": "content_block_delta", "delta": delta} for delta in deltas)


SIGNED = {"google": {"thought_signature": "SEALED"}}
ITEM = {"type": "reasoning", "summary": [], "encrypted_content": "SEALED"}
DETAIL = {"type": "reasoning.text", "index": 0}
# The dialect and protocol, the frames of a reply, where its state goes in the next request, and what it is there.
CASES = {
    "anthropic": (
        ("anthropic", None),
        [
            *block({"type": "thinking", "thinking": ""}, {"thinking": "H"}, {"thinking": "m"}, {"signature": "SEALED"}),
            *block({"type": "redacted_thinking", "data": "SEALED"}),
            *block({"type": "thinking", "thinking": "This was cut before its signature."}),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        ],
        lambda body: body["messages"][1]["content"][:-1],
        [
            {"type": "thinking", "thinking": "Hm", "signature": "SEALED"},
            {"type": "redacted_thinking", "data": "SEALED"},
        ],
    ),
    "responses": (
        ("openai", "responses"),
        [
            {"type": "response.output_item.done", "output_index": 0, "item": {**ITEM, "id": "rs_1"}},
            {"type": "response.completed", "response": {"output": [{**ITEM, "id": "rs_1"}]}},
        ],
        lambda body: (body["input"][1:-2], body["include"]),
        ([ITEM], ["reasoning.encrypted_content"]),
    ),
    "deepseek": (
        ("deepseek", None),
        chat({"reasoning_content": "SEA"}, {"reasoning_content": "LED"}),
        lambda body: body["messages"][1]["reasoning_content"],
        "SEALED",
    ),
    "openrouter": (
        ("openrouter", None),
        chat(
            *(
                {"reasoning_details": [DETAIL | more]}
                for more in ({"text": "H"}, {"text": "m"}, {"signature": "SEALED"})
            )
        ),
        lambda body: body["messages"][1]["reasoning_details"],
        [{**DETAIL, "text": "Hm", "signature": "SEALED"}],
    ),
    "gemini": (
        ("gemini", None),
        chat({"tool_calls": [{"function": {"name": "zoom", "arguments": "{}"}, "extra_content": SIGNED}]}),
        lambda body: body["messages"][1]["tool_calls"][0]["extra_content"],
        SIGNED,
    ),
}
SPEAKERS = [*(case[0] for case in CASES.values()), ("openai", "chat"), ("ollama", None)]


@pytest.mark.parametrize(("speaker", "frames", "place", "expected"), CASES.values(), ids=CASES)
async def test_reasoning_goes_back_to_its_own_provider_and_to_no_other(speaker, frames, place, expected):
    remote = replaying([stream_of(frame) for frame in frames], speaker[0], api=speaker[1])
    assert not (await ask(remote)).reasoning_state
    stored = json.loads(json.dumps((await ask(remote, tools=[ZOOM])).reasoning_state))
    messages = conversation(reasoning_state=stored)
    for listener in SPEAKERS:
        body = await body_sent(*listener, messages=messages, tools=[ZOOM])
        assert "reasoning_state" not in json.dumps(body)
        if listener == speaker:
            assert place(body) == expected
        else:
            assert "SEALED" not in json.dumps(body)


async def test_one_generic_server_does_not_get_anothers_reasoning():
    reply = await ask(replaying([stream_of(*chat({"reasoning_content": "Hm."}))]), tools=[ZOOM])
    body = await body_sent("generic", messages=conversation(reasoning_state=reply.reasoning_state))
    assert body["messages"] == conversation()


@pytest.mark.parametrize(
    ("dialect", "call_id", "pattern"),
    [
        ("mistral", "toolu_01GJrc9e18HKuxkSRdtVsBBA", "[A-Za-z0-9]{9}"),
        ("mistral", "abcdef123", "abcdef123"),
        ("anthropic", "functions.zoom:0", "[A-Za-z0-9_-]+"),
        ("openai", "chatcmpl-tool-" + "0" * 32, ".{1,40}"),
        ("vllm", "functions.zoom:0", r"functions\.zoom:0"),
    ],
)
async def test_a_call_and_its_result_get_one_id_that_the_server_takes(dialect, call_id, pattern):
    messages = conversation(call_id)
    before = copy.deepcopy(messages)
    sent = json.dumps((await body_sent(dialect, messages=messages))["messages"])
    of_call, of_result = re.findall(r'"(?:id|tool_call_id|tool_use_id)": "([^"]*)"', sent)
    assert of_call == of_result
    assert re.fullmatch(pattern, of_call)
    assert messages == before


@pytest.mark.parametrize(
    ("status", "message", "error"),
    [
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser', ConstraintRefused),
        (400, "registry.ollama.ai/library/m does not support tools", ConstraintRefused),
        (400, "Too many strict tools (21).", ConstraintRefused),
        (400, "Invalid schema for function 'zoom': 'required' is required.", ConstraintRefused),
        (400, "model features function calling not support", ConstraintRefused),
        (404, "No endpoints found that support tool use.", ConstraintRefused),
        (500, "tools param requires --jinja flag", ConstraintRefused),
        (400, "No tool output found for tool call call-a.", ServerError),
        (400, "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'.", ServerError),
        (400, "`tool_use` ids were found without `tool_result` blocks immediately after", ServerError),
        (400, "Invalid 'temperature': decimal above maximum value.", ServerError),
    ],
)
async def test_refused_tools_are_a_refused_constraint_and_a_broken_history_is_not(status, message, error):
    with ScriptedServer(Reply(status=status, error=message)) as server, pytest.raises(ServerError) as raised:
        await ask(at(server, dialect="generic"), tools=[ZOOM], tool_choice="required")
    assert (type(raised.value), raised.value.retryable, len(server.requests)) == (error, False, 1)


async def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning_again():
    refusal = Reply(status=400, error="Encrypted content is not supported with this model.")
    with ScriptedServer(refusal, "ok") as server:
        await ask(at(server, dialect="openai", api="responses"), tools=[ZOOM], logprobs=True)
    assert server.requests[1].json["include"] == ["message.output_text.logprobs"]


@pytest.mark.parametrize(("dialect", "takes_tools"), [("vllm", True), ("ollama", True), ("tgi", False)])
async def test_the_profile_says_whether_tools_can_be_sent(dialect, takes_tools):
    assert (await Remote("m", dialect=dialect).profile()).takes_tools == takes_tools


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ("deepseek", "The `reasoning_content` in the thinking mode must be passed back to the API."),
        ("gemini", "Function call is missing a thought_signature in functionCall parts."),
    ],
)
@pytest.mark.parametrize("is_behind_a_gateway", [False, True])
async def test_another_models_calls_get_a_stand_in_for_the_state_that_is_demanded(
    provider, message, is_behind_a_gateway
):
    def script(request):
        turn = request.json["messages"][1]
        state = turn.get("reasoning_content") if provider == "deepseek" else turn["tool_calls"][0].get("extra_content")
        return "ok" if state else Reply(status=400, error=message)

    with ScriptedServer(script) as server:
        remote = at(server, dialect="litellm" if is_behind_a_gateway else provider)
        await ask(remote, messages=conversation(), tools=[ZOOM])
    assert len(server.requests) == 1 + is_behind_a_gateway


async def test_a_stand_in_does_not_replace_what_the_caller_has_kept():
    messages = conversation(reasoning_content="Mine.")
    assert (await body_sent("deepseek", messages=messages))["messages"] == messages


@pytest.mark.parametrize(
    ("dialect", "api", "data", "error"),
    [
        (
            "anthropic",
            "anthropic",
            {"type": "thinking", "thinking": "", "signature": "SEALED"},
            {"message": "Invalid `signature` in `thinking` block. The block is bound to a different conversation."},
        ),
        ("openai", "responses", ITEM, {"message": "It could not be verified.", "code": "invalid_encrypted_content"}),
    ],
)
async def test_state_that_no_longer_holds_is_left_out_of_that_request_alone(dialect, api, data, error):
    messages = conversation(reasoning_state=[{"issuer": f"{dialect}/{api}", "data": data}])
    with ScriptedServer(Reply(status=400, body={"error": error}), "ok") as server:
        remote = at(server, dialect=dialect, api=api)
        for sent in messages, messages, conversation():
            await ask(remote, messages=sent, tools=[ZOOM], reasoning="low")
    refused, amended, later, without_state = (request.json for request in server.requests)
    assert later == refused != amended == without_state
