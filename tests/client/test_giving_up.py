"""What a call that has given up says, and which frames its traceback has."""

import pickle
import re
import traceback
from typing import Annotated

import openai
import pytest
from pydantic import AfterValidator

from jsonrail import Client, InvalidOutput, JsonrailError, Remote, SyncClient, Timeouts, Tools, wrap
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.support.models import FAILS_VALIDATOR, GOOD, Hero

pytestmark = pytest.mark.anyio

FAILURES = {
    "validator": FAILS_VALIDATOR,
    "syntax": '{"name": 7}',
    "outage": Reply(status=500),
    "lost connection": Reply('{"na', fault="drop"),
    "stall": Reply('{"na', fault="stall"),
}
ONCE = {"max_attempts": 1, "timeouts": Timeouts(between_tokens=0.05)}


def remote(server, model="small"):
    return Remote(model, base_url=server.base_url, dialect="openai", api_key="k")


def frames(error):
    """The file and the function of each frame that Python would print, those of the causes included."""
    return re.findall(r'File "(.+)", line \d+, in (\S+)', "".join(traceback.format_exception(error)))


def others_than_the_callers(error):
    assert any(file == __file__ for file, _ in frames(error))
    return [function for file, function in frames(error) if file != __file__]


async def test_the_error_names_each_model_and_counts_its_attempts():
    with ScriptedServer(FAILS_VALIDATOR) as server:
        place = server.base_url.split("/")[2]
        async with Client(remote(server), remote(server, "large"), max_attempts=2) as client:
            with pytest.raises(InvalidOutput) as both:
                await client.structured("Go", Hero)
        async with Client(remote(server)) as client:
            [one] = await client.map(["Go"], Hero)
    assert str(one).endswith(f"\nThe call gave up after 3 attempts with small at {place}.")
    assert str(both.value).endswith(f"after 4 attempts: 2 with small at {place}, 2 with large at {place}.")
    assert str(pickle.loads(pickle.dumps(one))) == str(one)


async def test_a_stored_error_reads_the_same(tmp_path):
    client = Client(ScriptedBackend(FAILS_VALIDATOR))
    [first], [again] = [await client.map(["Go"], Hero, store=tmp_path / "run.jsonl") for _ in range(2)]
    assert not again.attempts
    assert str(again) == str(first)


@pytest.mark.parametrize(("output", "reply"), [(Hero, FAILS_VALIDATOR), (Tools(Hero, answer=None), "Hello")])
async def test_it_does_not_advise_what_has_just_been_done(output, reply):
    with pytest.raises(InvalidOutput) as caught:
        await Client(ScriptedBackend(reply)).structured("Go", output)
    assert caught.value.hint
    assert "again" not in str(caught.value)


@pytest.mark.parametrize("reply", FAILURES.values(), ids=FAILURES)
async def test_its_traceback_has_the_callers_frames_and_few_others(reply):
    with ScriptedServer(reply) as server:
        async with Client(remote(server), **ONCE) as client:
            with pytest.raises(JsonrailError) as called:
                await client.structured("Go", Hero)
            with pytest.raises(JsonrailError) as streamed:
                async with client.stream("Go", Hero) as stream:
                    await stream.result()
    assert len(others_than_the_callers(called.value)) <= 2
    assert len(others_than_the_callers(streamed.value)) <= 2


@pytest.mark.parametrize("reply", FAILURES.values(), ids=FAILURES)
def test_so_it_is_in_blocking_code(reply):
    with ScriptedServer(reply) as server, SyncClient(remote(server), **ONCE) as client:
        with pytest.raises(JsonrailError) as called:
            client.structured("Go", Hero)
        with pytest.raises(JsonrailError) as streamed, client.stream("Go", Hero) as stream:
            list(stream.partials(typed=True))
    assert len(others_than_the_callers(called.value)) <= 2
    assert len(others_than_the_callers(streamed.value)) <= 2


def test_a_wrapped_call_says_the_same_without_the_frames_of_the_attempt_loop():
    with ScriptedServer(FAILS_VALIDATOR) as server, openai.OpenAI(base_url=server.base_url, api_key="k") as plain:
        chat = wrap(plain, dialect="openai").chat.completions
        with pytest.raises(InvalidOutput, match="after 3 attempts with small at") as caught:
            chat.parse(model="small", messages=[{"role": "user", "content": "Go"}], response_format=Hero)
    assert {"steps", "finish", "_run"}.isdisjoint(others_than_the_callers(caught.value))


async def test_a_check_that_objects_keeps_its_frames():
    def is_new(hero):
        raise ValueError("The name is taken.")

    with pytest.raises(InvalidOutput) as caught:
        await Client(ScriptedBackend(GOOD)).structured("Go", Hero, check=is_new)
    assert (__file__, "is_new") in frames(caught.value)


async def test_a_bug_in_a_validator_keeps_its_whole_traceback():
    def invert(number):
        return 1 / number

    with pytest.raises(ZeroDivisionError) as caught:
        await Client(ScriptedBackend("[0]")).structured("Go", list[Annotated[int, AfterValidator(invert)]])
    assert {"invert", "steps", "generate"} <= {function for _, function in frames(caught.value)}


async def test_so_does_a_bug_of_ours(monkeypatch):
    monkeypatch.setattr("jsonrail._calls._exchange.Exchange._judge_ending", None)
    with pytest.raises(TypeError) as caught:
        await Client(ScriptedBackend(GOOD)).structured("Go", Hero)
    assert {"ask", "steps", "generate"} <= {function for _, function in frames(caught.value)}
