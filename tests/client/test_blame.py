"""When a constraint is given up for later calls, and for how long."""

import logging

import anyio
import pytest

from jsonrail import Client, ConstraintRefused, ReasoningTimeout, Timeouts, Truncated
from jsonrail._calls.recovery import _avoided
from jsonrail.backends import Backend, Delta
from jsonrail.testing import Reply, ScriptedBackend
from tests.support.models import GOOD, HERO, WRONG_ENUM, Hero

pytestmark = pytest.mark.anyio

REFUSAL = Reply(status=400, error="Invalid schema for response_format")
WITH_IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]


def unexplained(request):
    error = ConstraintRefused("Bad Request", status=400)
    error.explained = False
    raise error


async def first_mode(client, prompt="Go", **options):
    return (await client.generate(prompt, Hero, **options)).attempts[0].mode


@pytest.mark.parametrize("sign", [unexplained, WRONG_ENUM])
async def test_a_weak_sign_counts_only_when_it_repeats_without_a_success_between(sign):
    client = Client(ScriptedBackend(sign, GOOD, GOOD, sign, GOOD, sign, GOOD))
    assert [await first_mode(client) for _ in range(5)] == ["full", "full", "full", "full", "json"]


async def test_stray_errors_in_a_long_run_do_not_add_up_to_a_verdict():
    client = Client(ScriptedBackend(*[unexplained, GOOD, GOOD] * 3, *[unexplained, GOOD] * 3, GOOD))
    assert {await first_mode(client) for _ in range(10)} == {"full"}


async def test_a_verdict_is_logged_and_expires(monkeypatch, caplog):
    now = [0.0]
    monkeypatch.setattr(_avoided, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now[0])}))
    client = Client(ScriptedBackend(REFUSAL, GOOD, name="picky"))
    assert [await first_mode(client), await first_mode(client)] == ["full", "json"]
    [warning] = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert warning == "picky refused a constraint. For 60 minutes, calls like this one skip the mode 'full'."
    now[0] += 3601
    assert await first_mode(client) == "full"


@pytest.mark.parametrize("kind", [{"prompt": WITH_IMAGE}, {"reasoning": "high"}, {"extra_body": {"tools": []}}])
async def test_a_verdict_holds_only_for_its_kind_of_request(kind):
    client = Client(ScriptedBackend(REFUSAL, GOOD))
    await first_mode(client, **kind)
    assert [await first_mode(client, **kind), await first_mode(client)] == ["json", "full"]


class Replay(Backend):
    name = "replay"

    def __init__(self, *steps):
        self.steps = steps

    async def stream(self, request):
        for step in self.steps:
            if isinstance(step, Delta):
                yield step
            else:
                await anyio.sleep(step)


@pytest.mark.parametrize(
    "steps",
    [
        [Delta(reasoning="Hm.", finish="stop"), 0.6, Delta(text=GOOD), Delta(finish="stop")],
        [Delta(text=GOOD[:9], finish="stop"), 0.6, Delta(text=GOOD[9:], finish="stop")],
    ],
)
async def test_a_finish_reason_that_comes_early_does_not_end_the_reply(steps):
    assert await Client(Replay(*steps), max_attempts=1).structured("Go", Hero) == HERO


async def test_an_early_finish_reason_does_not_vouch_for_text_that_follows_it():
    with pytest.raises(Truncated):
        await Client(Replay(Delta(reasoning="Hm.", finish="stop"), Delta(text="41")), max_attempts=1).structured(
            "Go", int
        )


async def test_hidden_thinking_before_the_first_token_is_on_the_reasoning_clock():
    thinking = [Delta(busy=True), 0.1] * 6
    client = Client(Replay(*thinking, Delta(text=GOOD, finish="stop")), max_attempts=1)
    assert await client.structured("Go", Hero, timeouts=Timeouts(first_token=0.3)) == HERO
    with pytest.raises(ReasoningTimeout):
        await client.structured("Go", Hero, timeouts=Timeouts(reasoning=0.3))
