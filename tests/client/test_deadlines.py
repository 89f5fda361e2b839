import time
from contextlib import asynccontextmanager

import anyio
import pytest

import jsonrail
from jsonrail import Client, Timeouts
from jsonrail.backends import Delta
from jsonrail.testing import Reply, ScriptedBackend
from tests.support.models import GOOD, HERO, Hero

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("reply", "timeouts", "error"),
    [
        (Reply(fault="stall"), Timeouts(first_token=0.1), jsonrail.FirstTokenTimeout),
        (Reply(fault="empty_deltas"), Timeouts(first_token=0.1), jsonrail.FirstTokenTimeout),
        (Reply('{"na', fault="empty_deltas"), Timeouts(between_tokens=0.1), jsonrail.StallTimeout),
        (Reply(reasoning="Hm", fault="stall"), Timeouts(between_tokens=0.1), jsonrail.StallTimeout),
        (Reply(fault="endless_reasoning"), Timeouts(reasoning=0.1), jsonrail.ReasoningTimeout),
        (Reply("<think>" + str(7**999), delay=0.02), Timeouts(reasoning=0.1), jsonrail.ReasoningTimeout),
        (Reply(GOOD, delay=0.1), Timeouts(total=0.25), jsonrail.TotalTimeout),
    ],
)
async def test_each_clock_raises_its_own_error_and_closes_the_stream(reply, timeouts, error):
    backend = ScriptedBackend(reply)
    with pytest.raises(error) as caught:
        await Client(backend, timeouts=timeouts, max_attempts=1).structured("Go", Hero)
    assert (type(caught.value), backend.open_streams) == (error, 0)


async def test_a_backend_that_never_waits_is_still_stopped():
    class Busy(ScriptedBackend):
        async def stream(self, request):
            for _ in range(10**8):
                yield Delta()

    with pytest.raises(jsonrail.FirstTokenTimeout):
        await Client(Busy(""), timeouts=Timeouts(first_token=0.01), max_attempts=1).structured("Go", Hero)


async def test_the_total_covers_all_attempts():
    with pytest.raises(jsonrail.TotalTimeout) as caught:
        await Client(ScriptedBackend(Reply(fault="stall")), max_attempts=99).structured(
            "Go", Hero, timeouts=Timeouts(first_token=0.1, total=1)
        )
    assert 1 < len(caught.value.attempts) <= 10


async def test_reasoning_stops_the_first_token_clock():
    backend = ScriptedBackend(Reply(GOOD, reasoning="x" * 80, delay=0.04))
    assert await Client(backend, timeouts=Timeouts(first_token=0.5), max_attempts=1).structured("Go", Hero) == HERO


async def test_a_slow_consumer_does_not_trip_the_between_token_clock():
    client = Client(ScriptedBackend(Reply(GOOD, chunk=20)), timeouts=Timeouts(0.3, 0.3), max_attempts=1)
    async with client.stream("Go", Hero) as stream:
        async for _ in stream.partials():
            await anyio.sleep(0.4)
        assert (await stream.result()).value == HERO


class Slow(ScriptedBackend):
    loading = queueing = 0

    async def load(self):
        await anyio.sleep(self.loading)

    @asynccontextmanager
    async def slot(self):
        await anyio.sleep(self.queueing)
        yield


async def test_loading_is_off_every_clock_and_queueing_is_only_on_the_total():
    backend = Slow(GOOD)
    client = Client(backend, max_attempts=1)
    backend.loading = 0.6
    assert await client.structured("Go", Hero, timeouts=Timeouts(total=0.5)) == HERO
    backend.loading, backend.queueing = 0, 0.6
    assert await client.structured("Go", Hero, timeouts=Timeouts(first_token=0.5)) == HERO
    with pytest.raises(jsonrail.TotalTimeout):
        await client.structured("Go", Hero, timeouts=Timeouts(total=0.1))


async def test_cancelling_closes_the_stream_and_is_not_retried():
    backend = ScriptedBackend(Reply('{"na', fault="stall"))
    with anyio.move_on_after(0.3) as scope:
        await Client(backend).structured("Go", Hero)
    assert (scope.cancelled_caught, backend.open_streams, len(backend.requests)) == (True, 0, 1)


async def block_the_loop(after, seconds):
    await anyio.sleep(after)
    time.sleep(seconds)


@pytest.mark.parametrize(("blocked_after", "blocked_for"), [(0, 0.7), (0, 0.45), (0.15, 0.7)])
async def test_time_in_which_our_own_loop_is_blocked_does_not_count_against_the_server(blocked_after, blocked_for):
    class ManyHops(ScriptedBackend):
        async def stream(self, request):
            for delta in (Delta(), Delta(text=GOOD[:5]), Delta(text=GOOD[5:], finish="stop")):
                for _ in range(5):
                    await anyio.sleep(0.01)
                yield delta

    client = Client(ManyHops(""), timeouts=Timeouts(first_token=0.5, between_tokens=0.5), max_attempts=1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(block_the_loop, blocked_after, blocked_for)
        assert await client.structured("Go", Hero) == HERO


async def test_a_silent_server_is_still_found_out_by_a_loop_that_is_always_busy():
    async def keep_blocking():
        while True:
            await block_the_loop(0, 0.03)

    client = Client(ScriptedBackend(Reply(fault="stall")), timeouts=Timeouts(first_token=0.05, total=None))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_blocking)
        with pytest.raises(jsonrail.FirstTokenTimeout):
            await client.structured("Go", Hero, max_attempts=1)
        tasks.cancel_scope.cancel()
