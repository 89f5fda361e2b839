"""Replies as servers really send them: probabilities, calls, misplaced answers, hidden work and rate limits."""

import asyncio
import gc
import json
import time
from contextlib import aclosing
from datetime import UTC, datetime

import pytest

import jsonrail
from jsonrail import Client, Regex, Remote, Tools, Usage
from jsonrail.backends import JsonSchema, Quota, Request, TokenLogprob
from jsonrail.backends._protocols import classify
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.test_dialects import S
from tests.remote.wire import MESSAGES, ask, at, calls_of, capture, events, frame, replaying, stream_of

pytestmark = pytest.mark.anyio

ANSWER = '{"a": 1}'


def choice(**fields):
    return {"choices": [fields]}


async def deltas_of(remote, constraint=None, **settings):
    async with aclosing(remote.stream(Request(MESSAGES, constraint, **settings))) as deltas:
        return [delta async for delta in deltas]


ENTRY = {"token": "\ufffd", "logprob": -0.5, "bytes": [195]}
HALF_A_LETTER = (TokenLogprob(b"\xc3", -0.5),)


@pytest.mark.parametrize(
    ("api", "sent", "tokens"),
    [
        ("chat", choice(delta={}, logprobs={"content": [ENTRY]}), HALF_A_LETTER),
        ("chat", choice(delta={}, logprobs={"content": [{**ENTRY, "bytes": "ww=="}]}), HALF_A_LETTER),
        ("chat", choice(delta={}, logprobs={"content": [{"token": "a", "logprob": 0}]}), (TokenLogprob("a", 0),)),
        (
            "chat",
            choice(delta={}, logprobs={"tokens": ["a", "b"], "token_logprobs": [-1, -2]}),
            (TokenLogprob("a", -1), TokenLogprob("b", -2)),
        ),
        ("chat", choice(delta={}, logprobs={"content": None, "reasoning_content": [ENTRY]}), ()),
        ("responses", {"type": "response.output_text.delta", "delta": "", "logprobs": [ENTRY]}, HALF_A_LETTER),
        ("ollama", {"message": {"content": ""}, "logprobs": [ENTRY]}, HALF_A_LETTER),
    ],
)
async def test_each_shape_of_logprobs(api, sent, tokens):
    assert (await ask(replaying([stream_of(sent)], api=api))).logprobs == tokens


@pytest.mark.parametrize(
    "logprobs",
    [-0.5, "many", {"content": [None, {"token": "a"}, {"logprob": "x"}]}, {"tokens": ["a"], "token_logprobs": []}],
)
async def test_logprobs_that_cannot_be_read_do_not_fail_the_reply(logprobs):
    reply = await ask(replaying([stream_of(choice(delta={"content": "ok"}, logprobs=logprobs, finish_reason="stop"))]))
    assert (reply.text, reply.finish, reply.logprobs) == ("ok", "stop", ())


@pytest.mark.parametrize("server", ["vllm", "sglang"])
async def test_real_replies_of_vllm_and_sglang(server):
    plain, scored = [await ask(capture(f"{server}-{name}", server)) for name in ("json-schema", "logprobs-schema")]
    assert (json.loads(plain.text), plain.finish) == ({"city": "Paris"}, "stop")
    assert b"".join(token.token for token in scored.logprobs).startswith(scored.text.encode())
    calling = await ask(capture(f"{server}-tools-required", server))
    [(name, arguments)] = calls_of(calling)
    assert (name, arguments[0], calling.finish) == ("weather", "[", "length")


@pytest.mark.parametrize(
    ("name", "error"),
    [
        *[(f"{server}-bad-schema", "ConstraintRefused") for server in ("vllm", "sglang")],
        *[(f"{server}-bad-key", "AuthenticationError") for server in ("vllm", "sglang")],
        *[(f"{server}-prompt-too-long", "PromptTooLong") for server in ("vllm", "sglang")],
        *[(f"{server}-max-tokens-too-large", "ServerError") for server in ("vllm", "sglang")],
        ("sglang-prompt-plus-max-tokens", "PromptTooLong"),
        ("vllm-unknown-model", "ModelNotFound"),
        ("vllm-bad-type", "ServerError"),
        ("vllm-no-system-role", "ServerError"),
    ],
)
async def test_real_errors_of_vllm_and_sglang(name, error):
    with pytest.raises(jsonrail.ServerError) as raised:
        await ask(capture(name, "generic"), JsonSchema(S))
    assert (type(raised.value).__name__, raised.value.retryable) == (error, False)


def anthropic_stream(*blocks, reason="end_turn"):
    frames = [{"type": "content_block_start", "content_block": block} for block in blocks]
    return [stream_of(one) for one in (*frames, {"type": "message_delta", "delta": {"stop_reason": reason}})]


async def test_anthropics_own_calls_are_read_and_its_hosted_ones_are_not():
    def call(kind, name, *pieces):
        yield {"type": "content_block_start", "content_block": {"type": kind, "id": "c", "name": name, "input": {}}}
        yield from ({"type": "content_block_delta", "delta": {"partial_json": piece}} for piece in pieces)

    frames = [*call("server_tool_use", "web_search", "{}"), *call("tool_use", "zoom", '{"a"', ": 1}")]
    assert calls_of(await ask(replaying([stream_of(*frames)], "anthropic"))) == [("zoom", ANSWER)]


async def test_ollamas_calls_get_ids_and_their_arguments_as_text():
    calls = [{"function": {"name": "zoom", "arguments": {"a": 1}}}] * 2
    reply = await ask(replaying([stream_of({"message": {"tool_calls": calls}, "done": True})], "ollama"))
    assert calls_of(reply) == [("zoom", ANSWER)] * 2
    assert len({piece.id for piece in reply.tool_calls}) == 2


async def test_a_call_whose_name_comes_after_its_id_begins_with_both():
    pieces = [{"index": 1, "id": "c1"}, {"index": 1, "function": {"name": "zoom", "arguments": ANSWER}}]
    reply = await ask(replaying([stream_of(*(choice(delta={"tool_calls": [piece]}) for piece in pieces))]))
    assert (calls_of(reply), reply.tool_calls[0].id) == ([("zoom", ANSWER)], "c1")


async def test_claudes_draft_before_a_hosted_tool_is_not_the_answer():
    chunks = anthropic_stream(
        {"type": "text", "text": '{"a": 0}'}, {"type": "server_tool_use"}, {"type": "text", "text": ANSWER}
    )
    reply = await ask(replaying(chunks, "anthropic"), JsonSchema(S), extra_body={"tools": [{"type": "web_search"}]})
    assert (reply.text, reply.reasoning) == (ANSWER, '{"a": 0}')


def said(text, phase):
    return {"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]}


def response_of(*items):
    """A `Remote` that streams these output items of the Responses API."""
    done = [{"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)]
    frames = [*done, {"type": "response.completed", "response": {"output": items}}]
    return replaying([stream_of(each) for each in frames], api="responses")


LOOKING = said("Looking.", "commentary")
LOOK_UP = {"type": "function_call", "call_id": "a", "name": "look_up", "arguments": "{}"}


@pytest.mark.parametrize(
    ("following", "constraint", "text", "reasoning"),
    [
        ([LOOK_UP], None, "Looking.", ""),
        ([LOOK_UP], JsonSchema({}), "", "Looking."),
        ([said("Oslo", "final_answer")], None, "Oslo", "Looking."),
        ([], None, "", "Looking."),
    ],
    ids=["before a call", "under a schema", "before the answer", "alone"],
)
async def test_commentary_is_never_the_answer(following, constraint, text, reasoning):
    reply = await ask(response_of(LOOKING, *following), constraint, extra_body={"tools": [{"name": "look_up"}]})
    assert (reply.text, reply.reasoning) == (text, reasoning)


async def test_the_words_before_a_call_go_back_as_commentary():
    def look_up():
        """Look it up."""

    async with Client(response_of(LOOKING, LOOK_UP)) as client:
        result = await client.generate("Where is it?", Tools(look_up))
    assert (result.value.answer, result.messages[-1]["content"]) == (None, "Looking.")
    with ScriptedServer("Oslo") as server:
        async with Client(Remote("m", base_url=server.base_url, dialect="generic", api="responses")) as client:
            await client.generate([*result.messages, result.value.calls[0].reply("Oslo")], Tools(look_up))
    assert server.requests[0].json["input"][1:3] == [LOOKING, LOOK_UP]


async def test_pings_show_work_only_while_claude_thinks():
    ping = stream_of({"type": "ping"})
    thinking, text, _ = anthropic_stream({"type": "thinking", "thinking": ""}, {"type": "text", "text": "a"})
    deltas = await deltas_of(replaying([ping, thinking, ping, text, ping], "anthropic"))
    assert [delta.busy for delta in deltas[:5]] == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("script", "text"),
    [
        (Reply("", reasoning=ANSWER), ANSWER),
        (Reply("", tool_calls=[("json_tool_call", ANSWER)]), ANSWER),
        (Reply('{"a": 2}', reasoning=ANSWER), '{"a": 2}'),
        (Reply("", reasoning=f"Perhaps {ANSWER}"), ""),
        (Reply("", reasoning=ANSWER, finish="length"), ""),
        (Reply("", tool_calls=[("one", ANSWER), ("other", ANSWER)]), ""),
    ],
)
async def test_an_answer_in_the_wrong_field_counts_only_if_nothing_else_could_be_meant(script, text):
    with ScriptedServer(script) as server:
        remote = at(server, dialect="generic")
        assert (await ask(remote, JsonSchema(S))).text == text
        assert (await ask(remote)).text == script.text


async def test_a_last_frame_that_repeats_the_reply_is_not_added():
    body = events(frame("4"), frame("2")) + stream_of(choice(message={"content": "42"}, finish_reason="stop"))
    async with Client(replaying([body]), max_attempts=1) as client:
        assert await client.structured("Go.", Regex(r"\d+")) == "42"


@pytest.mark.parametrize(
    ("rest", "finishes"),
    [
        ([], [None, "stop"]),
        ([events(frame("so far"))], [None] * 3),
        ([events(frame("all")), events(b"[DONE]")], [None, None, "stop"]),
    ],
)
async def test_a_stop_in_mid_reasoning_waits_for_a_proper_end(rest, finishes):
    deltas = await deltas_of(replaying([events(frame(None, "stop", reasoning="Hm.")), *rest]))
    assert [delta.finish for delta in deltas] == finishes


@pytest.mark.parametrize(
    ("api", "sent", "usage"),
    [
        ("chat", {**choice(finish_reason="stop"), "x_groq": {"usage": {"prompt_tokens": 5}}}, Usage(5)),
        ("chat", {**choice(), "usage": {"prompt_tokens": 5, "prompt_cache_hit_tokens": 3}}, Usage(5, cached_tokens=3)),
        (
            "anthropic",
            {"type": "message", "usage": {"input_tokens": 1, "cache_creation_input_tokens": 4}},
            Usage(5, cache_write_tokens=4),
        ),
        (
            "responses",
            {"object": "response", "usage": {"input_tokens": 5, "input_tokens_details": {"cache_write_tokens": 4}}},
            Usage(5, cache_write_tokens=4),
        ),
    ],
)
async def test_each_providers_usage(api, sent, usage):
    assert (await ask(replaying([stream_of(sent)], api=api))).usage == usage


@pytest.mark.parametrize(
    ("api", "sent"),
    [
        ("chat", {"model": "m-1", **choice(delta={})}),
        ("responses", {"type": "response.created", "response": {"model": "m-1"}}),
        ("anthropic", {"type": "message_start", "message": {"model": "m-1"}}),
        ("ollama", {"model": "m-1", "message": {"content": ""}}),
    ],
)
async def test_the_model_that_answers(api, sent):
    assert (await deltas_of(replaying([stream_of(sent)], api=api)))[0].model == "m-1"


def limit(name, allowed, remaining, reset=None):
    values = {"limit": allowed, "remaining": remaining, "reset": reset}
    return {name.format(kind): value for kind, value in values.items() if value}


@pytest.mark.parametrize(
    ("headers", "quotas"),
    [
        (limit("X-RateLimit-{}-Requests", "50", "49", "1m30.5s"), [Quota("requests", 50, 49, 90.5)]),
        (limit("x-ratelimit-{}-tokens", "6000", "5987", "125ms"), [Quota("tokens", 6000, 5987, 0.125)]),
        (limit("x-ratelimit-{}-tokens-day", "9", "0", "18058.5"), [Quota("tokens", 9, 0, 18058.5)]),
        (limit("x-ratelimit-{}-req-minute", "100", "90"), [Quota("requests", 100, 90, 60)]),
        (limit("x-ratelimit-{}-requests-hour", "100", "90", "soon"), [Quota("requests", 100, 90, 3600)]),
        (limit("anthropic-ratelimit-tokens-{}", "9", "8", "2025-03-15T13:07:36Z"), [Quota("tokens", 9, 8, 0)]),
        (limit("x-ratelimit-{}-tokens", "-1", "-1", "0"), []),
        (limit("x-ratelimit-{}-input-images", "9", "8", "1ms"), []),
    ],
)
async def test_rate_limits_come_with_the_first_delta(headers, quotas):
    first, *others = await deltas_of(replaying([events(frame("a")), events(frame("b"))], headers=headers))
    assert list(first.quotas) == quotas
    assert not any(delta.quotas for delta in others)


def test_a_429_without_a_delay_waits_for_the_limit_that_is_used_up():
    soon = datetime.fromtimestamp(time.time() + 600, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    requests = limit("anthropic-ratelimit-requests-{}", "50", "0", soon)
    tokens = limit("x-ratelimit-{}-tokens", "9", "8", "2h")
    assert classify(429, requests | tokens, b"").retry_after == pytest.approx(600, abs=60)
    assert classify(429, requests | {"retry-after": "2"}, b"").retry_after == 2
    assert classify(429, tokens, b"").retry_after is None


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_loops_that_are_closed_by_hand_do_not_pile_up_their_sockets():
    with ScriptedServer("ok") as server:
        remote = at(server, dialect="generic")
        for _ in range(5):
            loop = asyncio.new_event_loop()
            loop.run_until_complete(ask(remote))
            loop.close()
        asyncio.run(ask(remote))
        gc.collect()
        assert server.wait_closed()
