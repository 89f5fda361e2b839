"""Batching, cancelling, loading, failing and exiting."""

import gc
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import torch

from jsonrail import Choice, ConfigError, Local, ModelNotFound, OutOfMemory, PromptTooLong, Regex, ServerError
from jsonrail.backends import Request
from jsonrail.backends._local.loading import _load
from jsonrail.backends._local.runners._paged import Paged
from jsonrail.backends._local.runners._serial import Serial
from tests.local.driving import ask, ask_now, engine_of, record, together
from tests.local.extractions import extractions
from tests.local.kernels import stand_in
from tests.local.tiny import save_tiny

pytestmark = pytest.mark.anyio
ENDLESS = Request([{"role": "user", "content": "Go"}], Regex("[a-z]{3000}"))
LETTERS = Regex("[a-z]{30}")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)


async def test_calls_share_passes_and_the_rest_wait_for_room(bench):
    replies = await together(*(ask(bench.local, f"Go {n}", Regex("[0-9]{40}")) for n in range(9)))
    assert [reply.finish for reply in replies] == ["stop"] * 9
    assert max(map(len, bench.passes)) == 4


async def test_a_call_joins_and_leaves_while_another_runs_and_closing_stops_the_work(bench):
    stream = bench.local.stream(ENDLESS)
    await anext(stream)
    assert (await ask(bench.local, "Well?", Choice("yes", "no"))).finish == "stop"
    assert len(bench.engine._scheduler.running) == 1
    await stream.aclose()
    passes = len(bench.passes)
    await until(lambda: not bench.engine._scheduler.running)
    assert len(bench.passes) <= passes + 1


async def test_cancelled_calls_give_their_room_back(bench):
    async with anyio.create_task_group() as tasks:
        for _ in range(7):
            tasks.start_soon(ask, bench.local, "Go", ENDLESS.constraint)
        await until(lambda: len(bench.engine._scheduler.running) == 4)
        tasks.cancel_scope.cancel()
    await until(lambda: not bench.engine._scheduler.running)
    with anyio.fail_after(60):
        async with bench.local.slot(), bench.local.slot(), bench.local.slot(), bench.local.slot():
            with anyio.move_on_after(0.05) as fifth:
                async with bench.local.slot():
                    pass
    assert fifth.cancelled_caught


async def test_a_shared_prefix_is_computed_once(bench, anyio_backend):
    system = {"role": "system", "content": anyio_backend + " rule" * 300}
    calls = [ask(bench.local, [system, {"role": "user", "content": f"{n}"}], Choice("a", "b")) for n in range(6)]
    cached = sorted(reply.usage.cached_tokens for reply in await together(*calls))
    assert cached[0] < 10 < 300 < cached[1]
    assert sum(len(feed.tokens) for feeds in bench.passes for feed in feeds) < 400
    assert sum(len(feed.wanted) for feeds in bench.passes for feed in feeds) == 6


async def test_a_long_prompt_is_taken_in_parts_while_others_decode(bench, anyio_backend):
    stream = bench.local.stream(ENDLESS)
    await anext(stream)
    await ask(bench.local, anyio_backend + " long" * 900, Choice("a", "b"))
    await stream.aclose()
    parts = [feeds for feeds in bench.passes if any(len(feed.tokens) > 100 for feed in feeds)]
    assert [len(feeds) for feeds in parts] == [2, 2]
    await until(lambda: not bench.engine._scheduler.running)


async def test_a_slow_compilation_holds_up_nobody_and_can_be_cancelled(bench, monkeypatch):
    build, started, release = bench.engine.compiler._build, threading.Event(), threading.Event()

    def slow(lark):
        if "slow" in lark:
            started.set()
            release.wait(60)
        return build(lark)

    monkeypatch.setattr(bench.engine.compiler, "_build", slow)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask, bench.local, "Go", Choice("slow", str(id(tasks))))
        await until(started.is_set)
        assert (await ask(bench.local, "Go", Choice("quick", str(id(tasks))))).finish == "stop"
        tasks.cancel_scope.cancel()
    release.set()


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda logits: torch.empty(2**50), OutOfMemory),
        (lambda logits: logits[10**6], ServerError),
    ],
)
async def test_a_request_that_breaks_a_pass_fails_alone(bench, fault, error):
    prompts = ["one", "poison", "three"]
    expected = [(await ask(bench.local, prompt, LETTERS)).text for prompt in prompts[::2]]
    forward, (poison,) = bench.engine.runner.forward, bench.vocabulary.encode(b" poison")

    def faulty(feeds):
        logits = forward(feeds)
        return fault(logits) if any(poison in feed.tokens for feed in feeds) else logits

    bench.engine.runner.forward = faulty
    first, failure, third = await together(*(ask(bench.local, p.replace("poi", "a poi"), LETTERS) for p in prompts))
    assert type(failure) is error
    assert [first.text, third.text] == expected


async def test_overflowed_logits_are_an_error(bench):
    forward = bench.engine.runner.forward
    bench.engine.runner.forward = lambda feeds: forward(feeds) * torch.nan
    with pytest.raises(ServerError, match="bfloat16"):
        await ask(bench.local, "Go", LETTERS, temperature=1)


@pytest.mark.parametrize("words", [1024, 1_000_000])
async def test_a_prompt_past_the_context_is_refused(bench, words):
    with pytest.raises(PromptTooLong, match="1,024 tokens"):
        await ask(bench.local, " a" * words)
    assert (await ask(bench.local, "Go", LETTERS)).finish == "stop"


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_concurrent_callers_share_one_load_and_closing_is_not_final(folder, monkeypatch, capfd):
    loads, load = [], _load.load_engine
    monkeypatch.setattr(_load, "load_engine", lambda options: loads.append(threading.get_ident()) or load(options))
    local = Local(folder)
    with anyio.move_on_after(0.01):
        await local.load()
    assert await together(local.load(), local.load()) == [None, None]
    assert len(loads) == 1
    assert loads != [threading.get_ident()]
    stream = local.stream(ENDLESS)
    await anext(stream)
    await local.aclose()
    with pytest.raises(ServerError, match="closed"):
        _ = [delta async for delta in stream]
    assert (await ask(local, "Go", LETTERS)).finish == "stop"
    await local.aclose()
    assert capfd.readouterr().out == ""


def test_event_loops_may_come_go_and_overlap(bench):
    def run(backend):
        return anyio.run(ask, bench.local, "Go", LETTERS, backend=backend).text

    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(run, ["asyncio", "trio"] * 6))) == 1


def test_an_engine_whose_device_has_failed_is_loaded_again(folder, new_bench):
    def broken(*arguments):
        raise RuntimeError("device-side assert triggered")

    bench = new_bench(folder)
    bench.engine.runner.forward = bench.engine.runner.clear = broken
    with pytest.raises(ServerError, match="device-side assert"):
        ask_now(bench.local, "Go", LETTERS)
    bench.engine.stopped.result(60)
    assert ask_now(bench.local, "Go", LETTERS).finish == "stop"


def test_a_forgotten_engine_stops_its_thread(folder):
    stopped = anyio.run(engine_of, Local(folder)).stopped
    gc.collect()
    assert stopped.result(60) is None


@stand_in()
@pytest.mark.parametrize("pages", [8, 3, 2])
def test_the_paged_path_gives_the_same_replies(bench, folder, new_bench, monkeypatch, pages):
    """With few pages, requests have to wait for room, and prefix caches are evicted."""

    def paged(model, sample, *, slots, context, **settings):
        runner_for(model, sample, slots=slots, context=context, **settings)
        return Paged(model, slots, context, pages)

    runner_for = _load.runner_for
    monkeypatch.setattr(_load, "runner_for", paged)
    constraint = record(a={"type": "string", "maxLength": 20}, b="boolean")
    texts = [
        [reply.text for reply in anyio.run(together, *(ask(local, each, constraint) for each, _ in extractions(6)))]
        for local in (bench.local, new_bench(folder, context=512).local)
    ]
    assert texts[0] == texts[1]


def test_a_serial_model_serves_concurrent_calls_and_keeps_its_quotes(tmp_path, tokenizer, new_bench):
    bench = new_bench(save_tiny(tmp_path, tokenizer, "mamba"))
    assert isinstance(bench.engine.runner, Serial)
    bench.wants('{"a": "say "hi" now", "b": 1}')
    calls = [ask(bench.local, f'{n} say "hi" now', record(a="string", b="integer")) for n in range(3)]
    assert [json.loads(reply.text) for reply in anyio.run(together, *calls)] == [{"a": 'say "hi" now', "b": 1}] * 3


@pytest.mark.parametrize(
    "options",
    [
        {"model": ""},
        {"model": None},
        {"device": "gpu"},
        {"dtype": "int8"},
        {"whitespace": " "},
        {"max_batch": 0},
        {"max_batch": 10**9},
        {"context": "4096"},
        {"reasoning_tokens": -1},
        {"trust_remote_code": "no"},
        {"revision": 3},
    ],
)
def test_a_bad_option_is_named_at_once(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Local(**options)


@pytest.mark.parametrize(("options", "words"), [({"device": "cuda:99"}, "CUDA"), ({"context": 2000}, "1,024")])
def test_what_the_machine_or_the_model_lacks_is_named(folder, options, words):
    with pytest.raises(ConfigError, match=words):
        anyio.run(Local(folder, **options).load)


def test_a_missing_model_is_named_and_can_be_supplied_later(tmp_path, folder):
    local = Local(tmp_path / "model")
    with pytest.raises(ModelNotFound, match="no folder"):
        anyio.run(local.load)
    (tmp_path / "model").mkdir()
    with pytest.raises(ModelNotFound, match=r"config\.json"):
        anyio.run(local.load)
    shutil.copy(folder / "config.json", tmp_path / "model")
    with pytest.raises(ConfigError, match="tokenizer"):
        anyio.run(local.load)
    with pytest.raises(ModelNotFound, match="is a file"):
        anyio.run(Local(tmp_path / "model" / "config.json").load)
    shutil.copytree(folder, tmp_path / "model", dirs_exist_ok=True)
    assert ask_now(local, "Go", LETTERS).finish == "stop"


def test_a_checkpoint_with_missing_weights_is_refused(tmp_path, folder):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 3}))
    with pytest.raises(ConfigError, match="weights"):
        anyio.run(Local(tmp_path).load)


def test_a_models_own_code_is_not_run_unless_asked_for(tmp_path):
    config = {"model_type": "homemade", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ConfigError, match="trust_remote_code=True"):
        anyio.run(Local(tmp_path).load)
    assert not (tmp_path / "ran").exists()


def run_program(program, *arguments):
    head = "import sys, anyio\nfrom jsonrail.backends._local import Local\n"
    return subprocess.run([sys.executable, "-c", head + program, *arguments], capture_output=True, text=True)


def test_without_the_extra_the_error_has_the_install_command():
    done = run_program("assert 'torch' not in sys.modules\nsys.modules['torch'] = None\nanyio.run(Local().load)")
    assert "ConfigError" in done.stderr
    assert 'pip install ".[local]"' in done.stderr


def test_the_process_exits_cleanly_while_engines_decode_idle_and_load(folder):
    program = """
from jsonrail import Regex
from jsonrail.backends import Request
idle, busy, loading = (Local(sys.argv[1]) for _ in range(3))
async def main():
    await idle.load()
    await busy.load()
    engine = await busy._loader.engine()
    with anyio.move_on_after(0.3):
        await loading.load()
    await engine.submit(engine.prepare(Request([{"content": "Go"}], Regex("[a-z]{3000}")))).get()
anyio.run(main)
"""
    done = run_program(program, str(folder))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
