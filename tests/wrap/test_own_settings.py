"""What the program has set on its client, or patched on the package, keeps its meaning."""

import inspect
from contextlib import suppress
from unittest import mock

import openai
import pytest

from jsonrail import Timeouts
from jsonrail._wrap._policy import _at_least
from jsonrail.testing import Reply
from tests.support.models import GOOD, HERO, WRONG_ENUM, Hero
from tests.wrap.conftest import done, each

pytestmark = pytest.mark.anyio

ASK = {"model": "m", "messages": [{"role": "user", "content": "Go"}]}
BUSY = Reply(status=503, headers={"retry-after-ms": "1"})
HAS_OBSERVERS = "on_retry" in inspect.signature(openai.OpenAI).parameters


async def test_the_timeout_bounds_a_whole_reply_but_only_the_gaps_of_a_stream(serve):
    _, client = serve(Reply("x" * 16, chunk=1, delay=0.05))
    create = client.with_options(timeout=0.5, max_retries=0).chat.completions.create
    with pytest.raises(openai.APITimeoutError):
        await done(create(**ASK))
    chunks = [chunk async for chunk in each(await done(create(**ASK, stream=True)))]
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_a_long_timeout_lengthens_the_default_deadlines():
    assert _at_least(Timeouts(), 1800, requests=3) == Timeouts(first_token=1800, reasoning=1800, total=5400)


async def test_max_retries_counts_the_servers_failures_and_not_the_models(serve):
    server, client = serve(BUSY, BUSY, WRONG_ENUM, BUSY, BUSY, GOOD, WRONG_ENUM, BUSY)
    completion = await done(client.with_options(max_retries=4).chat.completions.parse(**ASK, response_format=Hero))
    assert completion.choices[0].message.parsed == HERO
    assert [request.headers["x-stainless-retry-count"] for request in server.requests] == list("012345")
    with pytest.raises(openai.InternalServerError):
        await done(client.with_options(max_retries=0).chat.completions.parse(**ASK, response_format=Hero))
    assert len(server.requests) == 8


@pytest.mark.skipif(not HAS_OBSERVERS, reason="this version of openai has no observers")
@pytest.mark.parametrize("last", [GOOD, BUSY, Reply(status=401)])
async def test_observers_hear_what_they_would_unwrapped(serve, last):
    server, client = serve(BUSY, last, BUSY, last)
    plain = openai.AsyncOpenAI if isinstance(client, openai.AsyncOpenAI) else openai.OpenAI

    async def heard(client):
        retries, calls = [], []
        observed = client.with_options(on_retry=retries.append, on_call_finished=calls.append)
        with suppress(openai.APIStatusError):
            await done(observed.chat.completions.parse(**ASK, response_format=Hero))
        [call] = calls
        assert {retry.call_id for retry in retries} == {call.call_id}
        told = [(r.attempt, r.max_attempts, r.reason, r.status_code, r.planned_delay, r.delay_source) for r in retries]
        return told, call.outcome, call.stop_reason, call.attempts_sent, call.status_code

    unwrapped = plain(base_url=server.base_url, api_key="k")
    assert await heard(client) == await heard(unwrapped)
    await done(unwrapped.close())


@pytest.mark.parametrize("method", ["parse", "request"])
async def test_a_patch_that_is_made_after_first_use_sees_the_programs_own_call(serve, method):
    server, client = serve(GOOD)
    await done(client.chat.completions.parse(**ASK, response_format=Hero))
    is_async = isinstance(client, openai.AsyncOpenAI)
    resources = openai.resources.chat
    owners = (resources.AsyncCompletions, openai.AsyncOpenAI) if is_async else (resources.Completions, openai.OpenAI)
    owner = owners[0] if method == "parse" else owners[1]
    with mock.patch.object(owner, method, new=(mock.AsyncMock if is_async else mock.Mock)(return_value=7)) as patched:
        assert await done(client.chat.completions.parse(**ASK, response_format=Hero)) == 7
    if method == "parse":
        patched.assert_called_once_with(**ASK, response_format=Hero)
    assert len(server.requests) == 1


async def test_a_content_filters_error_has_the_completion(serve):
    _, client = serve(Reply('{"name": "A', finish="refused"))
    with pytest.raises(openai.ContentFilterFinishReasonError) as caught:
        await done(client.chat.completions.parse(**ASK, response_format=Hero))
    [choice] = caught.value.completion.choices
    assert (choice.finish_reason, choice.message.content) == ("content_filter", '{"name": "A')
