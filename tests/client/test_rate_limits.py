"""Bulk work under rate limits and outages, on a virtual clock."""

import asyncio
import gc
import math
import random
import selectors
import weakref
from dataclasses import replace
from unittest.mock import patch

import anyio
import pytest
import trio
import trio.testing

import jsonrail
from jsonrail import Client, Regex, Timeouts, Usage
from jsonrail._calls.throttling._throttle import Throttle
from jsonrail.testing import Reply, ScriptedBackend
from tests.support.limited import FixedWindow, Limited, SlidingWindow, TokenBucket, refusing

ONE = Regex("1")
DOWN = Reply(status=503, error="Down")


def on_a_virtual_clock(main):
    """trio runs the tasks that are ready in a random order, and a backoff has jitter. Both are seeded here."""
    random.seed(0)
    with patch.multiple("trio._core._run", _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=random.Random(0)):
        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def run_map(*backends, prompts, **options):
    """Returns the outcomes, and the seconds that they took."""

    async def main():
        return await Client(*backends).map(prompts, ONE, **options), anyio.current_time()

    return on_a_virtual_clock(main)


def failures(outcomes):
    return [type(outcome) for outcome in outcomes if isinstance(outcome, Exception)]


@pytest.mark.parametrize("retry_after", [True, False])
@pytest.mark.parametrize(
    ("limiter", "limit", "seconds", "server"),
    [
        (TokenBucket, 5, 1, {}),
        (FixedWindow, 5, 1, {}),
        (FixedWindow, 60, 60, {}),
        (SlidingWindow, 60, 60, {}),
        (TokenBucket, 30_000, 60, {"by_tokens": True}),
        (FixedWindow, 30_000, 60, {"by_tokens": True}),
        (SlidingWindow, 30_000, 60, {"by_tokens": True}),
        (TokenBucket, 3_000, 1, {"by_tokens": True}),
        (TokenBucket, 5, 1, {"outage": (20, 80)}),
        (SlidingWindow, 5, 1, {"outage": (20, 80)}),
        (TokenBucket, 5, 1, {"outage": (20, 80), "status": 500}),
    ],
)
def test_no_prompt_fails_and_the_allowed_rate_is_used(limiter, limit, seconds, server, retry_after):
    backend = Limited(limiter(limit, seconds), retry_after=retry_after, **server)

    async def main():
        return await Client(backend).map(["Go"] * 400, ONE), backend.share_of_rate()

    outcomes, share = on_a_virtual_clock(main)
    assert failures(outcomes) == []
    assert share >= 0.85
    assert backend.wasted <= 0.15 * backend.requests


def test_a_slow_beginning_is_not_taken_for_a_low_limit():
    async def prompts():
        for number in range(420):
            await anyio.sleep(2 if number < 20 else 0)
            yield "Go"

    _, seconds = run_map(Limited(FixedWindow(5, 1)), prompts=prompts())
    assert 400 / (seconds - 40) >= 0.8 * 5


def test_a_high_concurrency_starts_slowly_and_is_soon_reached():
    backend = Limited(TokenBucket(5, 1))
    run_map(backend, prompts=["Go"] * 250, concurrency=200)
    assert backend.wasted <= 0.15 * backend.requests
    _, seconds = run_map(ScriptedBackend(Reply("1", wait=30)), prompts=["Go"] * 200, concurrency=200)
    assert 30 < seconds < 31


@pytest.mark.parametrize("retry_after", [True, False])
def test_short_prompts_do_not_crowd_a_long_one_out_of_a_limit_on_tokens(retry_after):
    backend = Limited(TokenBucket(30_000, 60), by_tokens=True, retry_after=retry_after)
    outcomes, _ = run_map(backend, prompts=["500"] * 80 + ["20000"] + ["500"] * 300)
    assert failures(outcomes) == []


def test_a_prompt_that_is_always_refused_fails_alone():
    def reply(request):
        return Reply(status=429) if request.messages[-1]["content"].startswith("Never") else Reply("1", wait=0.5)

    outcomes, _ = run_map(ScriptedBackend(reply), prompts=["Go"] * 20 + ["Never"] + ["Go"] * 100)
    assert failures(outcomes) == [jsonrail.RateLimited]


class VirtualLoop(asyncio.SelectorEventLoop):
    """An asyncio loop that moves its clock on in place of waiting."""

    now = 0.0

    def __init__(self):
        selector = selectors.DefaultSelector()
        select = selector.select

        def skip_wait(timeout):
            events = select(0)
            self.now += 0 if events else timeout or 0
            return events

        selector.select = skip_wait
        super().__init__(selector)

    def time(self):
        return self.now


def test_a_limit_goes_by_the_clock_of_an_asyncio_loop_that_has_its_own():
    backend = ScriptedBackend("1")
    backend.rpm = 600

    async def main():
        await Client(backend).map(["Go"] * 21, ONE)
        return anyio.current_time()

    # The second loop starts at 0 again, and must not wait for the times of the first.
    for _ in range(2):
        seconds = anyio.run(main, backend_options={"loop_factory": VirtualLoop})
        assert seconds == pytest.approx(2, rel=0.1)


def test_a_stated_limit_outlives_the_client_but_not_the_backend():
    async def main():
        backend = ScriptedBackend("1")
        backend.rpm = 6
        for _ in range(3):
            await Client(backend).structured("Go", ONE)
            gc.collect()
        watched = weakref.ref(backend)
        del backend
        gc.collect()
        return anyio.current_time(), watched()

    assert on_a_virtual_clock(main) == (pytest.approx(20, rel=0.05), None)


@pytest.mark.parametrize(("stated", "server"), [({"rpm": 120}, {}), ({"tpm": 60_000}, {"by_tokens": True})])
def test_a_stated_limit_wastes_no_request_even_for_single_calls(stated, server):
    [limit] = stated.values()
    backend = Limited(TokenBucket(limit / 10, 6), **server)
    vars(backend).update(stated)

    async def main():
        client = Client(backend)
        async with anyio.create_task_group() as tasks:
            for _ in range(100):
                tasks.start_soon(client.structured, "Go", ONE)
        return backend.share_of_rate()

    assert on_a_virtual_clock(main) >= 0.85
    assert backend.wasted == 0


def test_rate_limit_headers_spare_most_refusals():
    wasted = []
    for sends_quotas in (False, True):
        backend = Limited(TokenBucket(100, 60))
        backend.sends_quotas = sends_quotas
        run_map(backend, prompts=["Go"] * 250)
        wasted.append(backend.wasted)
    assert wasted[1] < wasted[0] / 3


def test_an_endpoint_that_stays_down_fails_the_prompts_after_the_stated_time(caplog):
    outcomes, seconds = run_map(ScriptedBackend(DOWN), prompts=["Go"] * 40, timeouts=Timeouts(no_progress=100))
    assert failures(outcomes) == [jsonrail.ServerError] * 40
    assert 85 < seconds < 115
    assert "seems to be down" in caplog.text


def test_a_pause_longer_than_the_stated_time_is_not_waited_for():
    outcomes, seconds = run_map(ScriptedBackend(Reply(status=429, headers={"retry-after": "3600"})), prompts=["Go"] * 3)
    assert (failures(outcomes), seconds) == ([jsonrail.RateLimited] * 3, 0)


def test_a_prompt_that_crashes_the_server_fails_alone_and_soon():
    def reply(request):
        return Reply(status=500) if request.messages[-1]["content"] == "Crash" else Reply("1", wait=0.01)

    outcomes, seconds = run_map(ScriptedBackend(reply), prompts=["Go", "Go", "Go", "Crash", "Go"], concurrency=2)
    assert failures(outcomes) == [jsonrail.ServerError]
    assert seconds < 10


def test_with_a_dead_fallback_bulk_work_waits_for_the_model_that_is_only_limited():
    outcomes, _ = run_map(Limited(FixedWindow(30, 60)), ScriptedBackend(DOWN), prompts=["Go"] * 80)
    assert failures(outcomes) == []


def test_a_single_call_keeps_a_pause_that_another_was_told_of_but_still_spends_attempts():
    backend = ScriptedBackend(Reply(status=429, headers={"retry-after": "20"}), "1")

    async def main():
        client = Client(backend, max_attempts=1)
        with pytest.raises(jsonrail.RateLimited):
            await client.structured("Go", ONE)
        await client.structured("Go", ONE)
        return anyio.current_time()

    assert on_a_virtual_clock(main) == 20


@pytest.mark.parametrize("status", [401, 404])
def test_a_refused_key_or_an_unknown_model_stops_further_requests(status):
    backend = ScriptedBackend("1", Reply(status=status, error="The model m was not found, or the key is bad."))
    outcomes, _ = run_map(backend, prompts=["Go"] * 100, concurrency=1)
    assert (len(failures(outcomes)), len(set(failures(outcomes))), len(backend.requests)) == (99, 1, 2)


def test_an_outage_of_plain_500s_costs_no_prompt_when_calls_go_one_at_a_time():
    outcomes, _ = run_map(Limited(outage=(5, 65), status=500), prompts=["Go"] * 20, concurrency=1)
    assert failures(outcomes) == []


def test_an_outage_of_long_ago_does_not_use_up_the_patience_of_new_work():
    backend = ScriptedBackend(*[DOWN] * 8, "1")

    async def main():
        client = Client(backend)
        with pytest.raises(jsonrail.ServerError):
            await client.structured("Go", ONE)
        await anyio.sleep(3600)
        return await client.map(["Go"], ONE)

    assert failures(on_a_virtual_clock(main)) == []


@pytest.mark.parametrize("fault", ["drop", "close"])
def test_a_reply_that_an_outage_cuts_costs_no_attempt_but_one_that_is_always_cut_does(fault):
    cut = Reply(reasoning="Hm", fault=fault)
    outcomes, _ = run_map(ScriptedBackend(cut, DOWN, DOWN, "1"), prompts=["Go"], max_attempts=1)
    assert failures(outcomes) == []
    [error], _ = run_map(ScriptedBackend(cut), prompts=["Go"], max_attempts=1)
    assert len(error.attempts) == 2


def test_a_stated_limit_on_tokens_holds_for_long_prompts_from_the_start_and_across_clients():
    sent_at = []

    def reply(request):
        sent_at.append(anyio.current_time())
        return Reply("1", wait=100, usage=Usage(10_000, 1))

    backend = ScriptedBackend(reply)
    backend.tpm = 60_000

    async def main():
        async with anyio.create_task_group() as tasks:
            for _ in range(2):
                tasks.start_soon(Client(backend).map, ["word" * 10_000] * 2, ONE)

    on_a_virtual_clock(main)
    assert sent_at == pytest.approx([0, 10, 20, 30], rel=0.05)


def test_an_unknown_model_with_a_fallback_is_not_asked_for_every_prompt():
    unknown = ScriptedBackend(Reply(status=404, error="The model m was not found."))
    outcomes, _ = run_map(unknown, ScriptedBackend("1"), prompts=["Go"] * 30, concurrency=1)
    assert (failures(outcomes), len(unknown.requests)) == ([], 2)


def run_with_bad_prompts(backend, bad, count, **options):
    """Returns the seconds that the run took, once it is clear that only the bad prompts failed."""
    outcomes, seconds = run_map(backend, prompts=["Bad" if n in bad else "Go" for n in range(count)], **options)
    assert {number for number, outcome in enumerate(outcomes) if isinstance(outcome, Exception)} == set(bad)
    return seconds


REFUSALS = [(500, {}), (504, {}), (403, {}), (429, {}), (429, {"retry-after": "1"})]


@pytest.mark.parametrize(
    ("count", "bad", "concurrency", "latency"),
    [
        (400, range(19, 400, 20), 16, 1),
        (400, random.Random(7).sample(range(400), 20), 16, 1),
        (400, range(100, 120), 16, 1),
        (100, range(0, 100, 20), 16, 20),
        (60, range(19, 60, 20), 1, 1),
    ],
    ids=["up to the last", "at random", "in a row", "slow replies", "one at a time"],
)
@pytest.mark.parametrize(("status", "headers"), REFUSALS)
def test_prompts_that_are_always_refused_fail_alone(status, headers, count, bad, concurrency, latency):
    backend = refusing(status, latency=latency, headers=headers)
    assert run_with_bad_prompts(backend, bad, count, concurrency=concurrency) <= 1.5 * count * latency / concurrency


@pytest.mark.parametrize(("status", "headers"), REFUSALS)
def test_more_bad_prompts_in_a_row_than_there_are_slots_are_not_waited_out_as_an_outage(status, headers):
    assert run_with_bad_prompts(refusing(status, headers=headers), range(20, 28), 120, concurrency=4) < 100


def test_a_prompt_that_waits_for_a_retry_is_not_held_up_by_an_input_that_waits_for_it():
    async def main():
        first_is_done = anyio.Event()

        async def prompts():
            yield "Bad"
            await first_is_done.wait()

        with anyio.fail_after(60):
            async with Client(refusing(500)).as_completed(prompts(), ONE, concurrency=1) as outcomes:
                async for _ in outcomes:
                    first_is_done.set()
        return anyio.current_time()

    assert on_a_virtual_clock(main) < 5


def test_a_last_prompt_that_gets_429s_waits_only_until_any_limit_has_refilled():
    assert 60 < run_with_bad_prompts(refusing(429), [20], 21) < 75
    outcomes, _ = run_map(Limited(SlidingWindow(20, 60), retry_after=False), prompts=["Go"] * 21)
    assert failures(outcomes) == []


def test_a_prompt_that_gets_a_500_spends_its_attempts_even_when_it_is_the_only_one():
    [error], seconds = run_map(refusing(500), prompts=["Bad"])
    assert len(error.attempts) == 3
    assert seconds < 5


@pytest.mark.parametrize("status", [500, 429, 403])
def test_a_resume_with_only_bad_prompts_left_does_not_take_them_for_an_outage(status, tmp_path):
    prompts = [f"Bad {number}" if number % 20 == 7 else f"Go {number}" for number in range(120)]
    for _ in range(2):
        outcomes, seconds = run_map(refusing(status), prompts=prompts, store=tmp_path / "run.jsonl")
    assert [bool(outcome.attempts) for outcome in outcomes] == [prompt.startswith("Bad") for prompt in prompts]
    assert seconds < 5


def test_prompts_that_are_always_refused_do_not_each_hold_up_a_real_limit():
    class LimitedAndRefusing(Limited):
        async def stream(self, request):
            if request.messages[-1]["content"].startswith("Bad"):
                raise jsonrail.RateLimited("No.", status=429, retryable=True)
            async for delta in super().stream(request):
                yield delta

    # The first of them has a minute's priority, as it might be a long prompt under a limit on tokens. None is near
    # the end, where no later answer could show that it is bad, and it would wait for the limit to refill.
    assert run_with_bad_prompts(LimitedAndRefusing(TokenBucket(5, 1)), range(7, 340, 20), 400) <= 60 + 1.5 * 80


def test_a_long_prompt_waits_for_room_although_short_ones_are_never_refused():
    backend = Limited(TokenBucket(30_000, 60), by_tokens=True, retry_after=False, latency=2)
    long = "20000 " + "word" * 20_000
    outcomes, _ = run_map(backend, prompts=[long, long] + ["50"] * 100, concurrency=2)
    assert failures(outcomes) == []


@pytest.mark.parametrize("retry_after", [True, False])
def test_twenty_programs_that_share_a_limit_lose_no_prompt(retry_after):
    bucket, outcomes = TokenBucket(10, 1), []

    async def program():
        outcomes.extend(await Client(Limited(bucket, retry_after=retry_after)).map(["Go"] * 30, ONE))

    async def main():
        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(program)

    on_a_virtual_clock(main)
    assert (len(outcomes), failures(outcomes)) == (600, [])


@pytest.mark.parametrize("answered_before", [0, 5, 100, 390])
def test_one_long_pause_costs_little_more_than_its_length(answered_before):
    good = Reply("1", wait=1)
    backend = ScriptedBackend(*[good] * answered_before, Reply(status=429, headers={"retry-after": "60"}), good)
    outcomes, seconds = run_map(backend, prompts=["Go"] * 400)
    assert failures(outcomes) == []
    assert 60 < seconds < 25 + 65


def test_no_header_holds_bulk_work_for_longer_than_the_stated_time():
    good = Reply("1", wait=1)
    backend = ScriptedBackend(*[good] * 5, Reply(status=429, headers={"retry-after": "3600"}), good)
    outcomes, seconds = run_map(backend, prompts=["Go"] * 40, concurrency=4)
    assert (failures(outcomes), seconds) == ([jsonrail.RateLimited], pytest.approx(10, abs=2))

    backend = Limited(TokenBucket(2, 24 * 3600))
    backend.sends_quotas = True
    _, seconds = run_map(backend, prompts=["Go"] * 2, concurrency=1, timeouts=Timeouts(no_progress=30))
    assert seconds == pytest.approx(31, abs=1)


@pytest.mark.parametrize(
    "refusal",
    [
        Reply(status=403, body="<h1>403 Forbidden</h1>"),
        Reply(status=402, error="Payment required"),
        Reply(status=429, body={"error": {"message": "You exceeded your quota.", "code": "insufficient_quota"}}),
    ],
    ids=["every prompt is forbidden", "no credit", "no quota"],
)
def test_a_refusal_that_waiting_cannot_mend_stops_the_run(refusal):
    backend = ScriptedBackend(refusal)
    outcomes, _ = run_map(backend, prompts=["Go"] * 200)
    assert len(failures(outcomes)) == 200
    assert len(backend.requests) <= 40


def test_the_probe_does_not_wait_for_a_newer_prompt_that_has_just_been_cancelled():
    async def main():
        throttle = Throttle(ScriptedBackend("1"))
        for _ in range(2):
            ticket = await throttle.admit_bulk(300, 0, is_first=True)
            throttle.failures.first_request_failed(throttle.failures.number_call(), ticket)
        throttle.failed(ticket, jsonrail.ServerError("Down.", status=503, retryable=True))
        older, newer = (asyncio.create_task(throttle.admit_bulk(300, 0, is_first=True)) for _ in range(2))
        await asyncio.sleep(0)
        # The older call wakes to find the pause over, before the newer one has heard that it is cancelled.
        throttle.answered(replace(ticket, sent_at=math.inf))
        newer.cancel()
        return await older

    assert asyncio.run(main()).number == 3
