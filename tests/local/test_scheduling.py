"""The order of prefills, their clocks, and a cache whose memory the slots share."""

import time

import anyio

from jsonrail import Choice, Client, FirstTokenTimeout, Regex, Timeouts
from jsonrail.backends import Request
from jsonrail.backends._local.scheduling import _engine
from tests.local.driving import ask, ask_now, together

YES_OR_NO = Choice("yes", "no")


def prompts(count, words):
    return [f"{chr(65 + number)} " + "car " * words for number in range(count)]


def submit_at_once(bench, texts, constraint):
    """Queue the requests in order while the decode thread is held, and return their replies' texts."""
    engine = bench.engine
    generations = [engine.prepare(Request([{"role": "user", "content": text}], constraint)) for text in texts]
    forward, outboxes = engine.runner.forward, []

    def held(feeds):
        while len(outboxes) < len(texts):
            time.sleep(0.001)
        return forward(feeds)

    async def read(outbox):
        deltas = [await outbox.get()]
        while not deltas[-1].finish:
            deltas.append(await outbox.get())
        return "".join(delta.text for delta in deltas)

    engine.runner.forward = held
    for generation in generations:
        outboxes.append(engine.submit(generation))
    return anyio.run(together, *map(read, outboxes))


def test_prompts_are_read_in_order_of_arrival_beside_the_decodes(folder, new_bench):
    bench = new_bench(folder)
    bench.engine.runner.chunk = 64
    texts = [text + "box " * more for text, more in zip(prompts(4, 200), [90, 60, 30, 0], strict=True)]
    submit_at_once(bench, texts, Regex("[0-9]{20}"))
    prefills = [feed.slot for feeds in bench.passes for feed in feeds if len(feed.tokens) > 30]
    assert prefills == sorted(prefills)
    assert set(prefills) == {0, 1, 2, 3}
    with_first = [index for index, feeds in enumerate(bench.passes) if any(feed.slot == 0 for feed in feeds)]
    assert with_first == list(range(len(with_first)))
    assert any(len(bench.passes[index]) > 2 for index in with_first)


def slow_down(bench, seconds):
    forward = bench.engine.runner.forward
    bench.engine.runner.chunk = 64
    bench.engine.runner.forward = lambda feeds: time.sleep(seconds) or forward(feeds)


def generate_all(bench, texts, first_token):
    async def run():
        client = Client(bench.local, timeouts=Timeouts(first_token=first_token), max_attempts=1)
        return await together(*(client.structured(text, YES_OR_NO) for text in texts))

    return anyio.run(run)


def test_waiting_behind_other_prefills_is_off_the_first_token_clock(folder, new_bench):
    """A prompt takes three steps of 0.1 s, and all of them take over thirty."""
    bench = new_bench(folder, max_batch=16)
    slow_down(bench, 0.1)
    assert set(generate_all(bench, prompts(16, 130), first_token=2)) <= {"yes", "no"}
    assert len(bench.passes) > 30


def test_a_requests_own_prefill_is_on_its_clock(folder, new_bench):
    bench = new_bench(folder)
    slow_down(bench, 0.1)
    results = generate_all(bench, prompts(2, 900), first_token=0.5)
    assert [type(result) for result in results] == [FirstTokenTimeout] * 2


def share_memory(runner, tokens):
    """Make a CPU runner fail like a paged one if its slots hold more than `tokens` in all."""
    held = dict.fromkeys(range(runner.slots), 0)
    forward, copy, clear = runner.forward, runner.copy, runner.clear

    def take(lengths):
        if not runner.has_room(lengths):
            raise MemoryError
        held.update(lengths)

    runner.has_room = lambda lengths: sum((held | dict(lengths)).values()) <= tokens
    runner.forward = lambda feeds: take({feed.slot: feed.end for feed in feeds}) or forward(feeds)
    runner.copy = lambda source, target, length: take({target: length}) or copy(source, target, length)
    runner.clear = lambda slot: take({slot: 0}) or clear(slot)


def test_requests_that_outgrow_a_shared_cache_are_preempted_and_give_the_same_replies(folder, new_bench):
    bench, digits, texts = new_bench(folder), Regex("[0-9]{170}"), prompts(3, 5)
    expected = submit_at_once(bench, texts, digits)
    bench = new_bench(folder)
    share_memory(bench.engine.runner, 400)
    assert submit_at_once(bench, texts, digits) == expected
    assert max(map(len, bench.passes)) == 3
    assert any(len(feed.tokens) > 90 for feeds in bench.passes for feed in feeds)


def test_a_prompt_waits_for_memory_and_prefix_caches_make_way(folder, new_bench):
    bench = new_bench(folder)
    share_memory(bench.engine.runner, 600)
    replies = anyio.run(together, *(ask(bench.local, text, YES_OR_NO) for text in prompts(4, 400)))
    assert [reply.finish for reply in replies] == ["stop"] * 4
    assert max(map(len, bench.passes)) == 1


def test_a_prefix_that_cannot_be_copied_is_taken_over(folder, new_bench):
    bench = new_bench(folder)
    share_memory(bench.engine.runner, 600)
    ask_now(bench.local, "car " * 100 + "box " * 400, YES_OR_NO)
    assert ask_now(bench.local, "car " * 100 + "bag " * 50, YES_OR_NO).usage.cached_tokens > 100


def test_on_a_gpu_a_reply_is_delivered_once_the_next_pass_has_been_launched(folder, new_bench, monkeypatch):
    monkeypatch.setattr(_engine, "_DELTA_INTERVAL", 0)
    events, send_delta = [], _engine._send_delta
    monkeypatch.setattr(_engine, "_send_delta", lambda job: events.append("delta") or send_delta(job))
    bench = new_bench(folder)
    forward = bench.engine.runner.forward
    bench.engine.runner.forward = lambda feeds: events.append("pass") or forward(feeds)
    bench.wants("one two")
    assert ask_now(bench.local, "Go").text == "one two"
    assert events == ["pass", "delta"] * 3

    events.clear()
    bench.engine.runner.is_asynchronous = True
    assert ask_now(bench.local, "Go").text == "one two"
    assert events == ["pass", "pass", "delta", "pass", "delta", "delta"]


def test_only_a_short_prompt_with_a_known_grammar_is_prepared_on_the_event_loop(bench):
    def is_quick(content):
        return bench.engine.prepares_quickly(Request([{"role": "user", "content": content}], constraint))

    constraint = Regex("on the loop|on a thread")
    assert not is_quick("Go")
    ask_now(bench.local, "Go", constraint)
    assert is_quick("Go")
    assert not is_quick("Go on. " * 1000)
    assert not is_quick([{"type": "image_url", "image_url": {"url": "data:,"}}])
