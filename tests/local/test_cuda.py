"""The whole engine on CUDA. Each test runs on the fake device, and those that can also run on a real one."""

import copy
import re
from contextlib import ExitStack, nullcontext
from functools import partial

import anyio
import pytest
import torch

from jsonrail import Local, OutOfMemory, Regex
from jsonrail.backends._local.decoding._sampling import pick_tokens
from jsonrail.backends._local.decoding._step import PickRequest
from jsonrail.backends._local.loading._probe import runner_for
from jsonrail.backends._local.runners import _paged
from jsonrail.backends._local.runners._graphs import CudaCapture, Graphs, agree
from jsonrail.backends._local.runners._paged import Paged
from jsonrail.backends._local.runners._ragged import Ragged
from jsonrail.backends._local.runners._recurrent import Recurrent
from jsonrail.backends._local.runners._runner import MAX_DRAFT, MAX_PICKS, Feed
from jsonrail.backends._local.runners._serial import Serial
from tests.benchmarks import local_gpu
from tests.local.driving import ask, together
from tests.local.extractions import extractions
from tests.local.fake_cuda import fake_cuda
from tests.local.kernels import stand_in
from tests.local.test_recurrent import tiny_hybrid
from tests.local.test_runners import BATCHED, SAMPLE, exercise, load
from tests.local.tiny import byte_tokenizer, save_tiny, tiny_model


@pytest.fixture
def fake(monkeypatch):
    """Makes a fake device. Each of its operations is slow, so it gets fewer graphs and a smaller chunk."""
    monkeypatch.setattr(_paged, "_GRAPH_TOKENS", (2, 32))
    monkeypatch.setattr(Paged, "chunk", 64)
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(fake_cuda(**settings))


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request):
    if request.param == "fake":
        request.getfixturevalue("fake")()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"), byte_tokenizer())


def on_gpu(kind="llama", dtype=torch.bfloat16):
    return tiny_model(kind, **BATCHED.get(kind, {}), initializer_range=0.1).to("cuda", dtype)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "jsonrail"]


def assert_has_every_graph(runner, caplog):
    assert warnings_in(caplog) == []
    assert sorted(shape.tokens for shape in runner._graphs.shapes) == list(_paged._GRAPH_TOKENS)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, "bfloat16") for kind in ("granitemoehybrid", "qwen3", "gemma2", "gemma4_text", "gpt_oss")),
        ("mistral", "float16"),
        ("deepseek_v3", "float32"),
    ],
)
@torch.inference_mode()
def test_pages_and_graphs_give_the_logits_of_a_plain_pass(gpu, kind, dtype, caplog):
    model = on_gpu(kind, getattr(torch, dtype))
    reference = copy.deepcopy(model)
    runner = load(model)
    assert isinstance(runner, Paged)
    assert (runner._lean is not None) == (kind in ("granitemoehybrid", "qwen3", "mistral"))
    if kind == "gpt_oss" and torch.cuda.get_device_capability()[0] not in (9, 10):
        assert "no grouped kernel" in caplog.text
    else:
        assert_has_every_graph(runner, caplog)
    exercise(runner, reference)


@torch.inference_mode()
def test_a_pass_and_the_copy_of_a_prefix_do_not_wait_for_the_device(gpu):
    runner = load(on_gpu())
    replayed, eager = [Feed(0, 0, SAMPLE, [15]), Feed(1, 0, SAMPLE[:3], [1, 2])], [Feed(2, 0, SAMPLE * 40, [15])]
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = [runner.forward(feeds) for feeds in (replayed, eager)]
        runner.copy(2, 1, 300)
        runner.clear(2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert agree(logits[0][:1], logits[1])


def replies(local):
    """Greedy and sampled requests at once, with a shared prefix, forced text and probabilities."""
    calls = [ask(local, messages[-1:], Regex("[a-z]{6}"), logprobs=True) for messages, _ in extractions(2)]
    calls.append(ask(local, "Go", Regex("[a-c]{4}, then [0-9]{2}"), temperature=0.8, top_p=0.9, seed=1))
    return [reply.text for reply in anyio.run(together, *calls)]


def test_the_engine_replies_as_it_does_on_the_cpu(gpu, folder, new_bench, caplog):
    expected = replies(new_bench(folder).local)
    bench = new_bench(folder, device="cuda")
    assert_has_every_graph(bench.engine.runner, caplog)
    assert replies(bench.local) == expected


def test_without_the_kernel_the_engine_still_batches(gpu, folder, new_bench, caplog):
    def refuse(*arguments, **options):
        raise RuntimeError("Failed to find C compiler.")

    expected = replies(new_bench(folder).local)
    with stand_in(refuse):
        bench = new_bench(folder, device="cuda")
    assert isinstance(bench.engine.runner, Ragged)
    assert "without paged attention and CUDA graphs, so more slowly: Failed to find" in caplog.text
    assert replies(bench.local) == expected


def test_a_serial_model_replies_as_it_does_on_the_cpu(gpu, tmp_path, new_bench):
    save_tiny(tmp_path, byte_tokenizer(), "bloom")
    bench = new_bench(tmp_path, device="cuda")
    assert isinstance(bench.engine.runner, Serial)
    assert replies(bench.local) == replies(new_bench(tmp_path).local)


@pytest.mark.parametrize("kind", ["qwen3_5_text", "granitemoehybrid"])
def test_a_hybrid_replies_as_it_does_on_the_cpu(gpu, kind, tmp_path, new_bench):
    tokenizer = byte_tokenizer()
    tiny_hybrid(kind, vocab_size=len(tokenizer)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    bench = new_bench(tmp_path, device="cuda")
    assert isinstance(bench.engine.runner, Recurrent)
    assert replies(bench.local) == replies(new_bench(tmp_path).local)


@torch.inference_mode()
def test_a_rejected_graph_leaves_the_others_working(gpu, caplog):
    device, weight = torch.device("cuda"), torch.eye(64, device="cuda")
    graphs, capture, calls = Graphs(device), CudaCapture(device), iter(range(1, 99))
    blank, sample = torch.zeros(8, 64), torch.arange(8 * 64.0).view(8, 64)
    graphs.record("right", capture, lambda inputs: inputs @ weight, blank, sample)
    graphs.record("wrong", capture, lambda inputs: inputs @ weight * next(calls), blank, sample)
    del capture
    torch.cuda.empty_cache()
    assert "differs from the eager one" in caplog.text
    assert list(graphs.shapes) == ["right"]
    assert torch.equal(graphs.replay("right", sample + 1).cpu(), sample + 1)


def test_requests_capture_nothing_and_a_step_waits_once_unless_the_grammar_refuses_a_pick(fake, folder, new_bench):
    device = fake()
    bench = new_bench(folder, device="cuda")
    captures, waits = device.captures, device.waits
    replies(bench.local)
    assert device.captures == captures > 0
    # The random model is refused at every pick, and the requests share the calls that pick again.
    most_picks = [max(len(feed.wanted) for feed in feeds) for feeds in bench.passes]
    assert device.waits - waits <= sum(1 + picks for picks in most_picks if picks)

    bench.passes.clear()
    waits = device.waits
    bench.wants("a long reply")
    calls = [ask(bench.local, "Go", Regex("[a-z ]+"), temperature=temperature) for temperature in (0, 1)]
    assert [reply.text for reply in anyio.run(together, *calls)] == ["a long reply"] * 2
    assert device.waits - waits == sum(any(feed.wanted for feed in feeds) for feeds in bench.passes)


@torch.inference_mode()
def test_the_cache_leaves_room_for_the_largest_step(fake):
    """The model has many logits and large pages, on a card that cannot give each slot a whole context."""
    device = fake()
    model = tiny_model(vocab_size=4000, head_dim=128, max_position_embeddings=2048).to("cuda", torch.bfloat16)
    device.memory = device.allocated + 2**25
    runner = runner_for(model, SAMPLE, slots=16, context=2048, parameters=1)
    assert not runner.has_room(dict.fromkeys(range(16), 2048))
    logits = runner.forward([Feed(slot, 0, [5] * MAX_DRAFT, list(range(MAX_PICKS))) for slot in range(16)])
    assert all(pick_tokens(logits, [PickRequest(None, 1.0, 0.9, 0.5)] * len(logits)))


def test_a_card_that_is_too_small_for_the_context_is_refused_at_load(fake, tmp_path):
    fake(memory=2**31)
    save_tiny(tmp_path, byte_tokenizer(), head_dim=256, max_position_embeddings=2**20)
    with pytest.raises(OutOfMemory, match=r"1,048,576 tokens needs 8\.9 GiB"):
        anyio.run(Local(tmp_path, device="cuda", dtype="float32", context=2**20).load)


def test_an_old_card_computes_in_float16_and_gives_experts_no_graphs(fake, tmp_path, new_bench, caplog):
    fake(capability=(7, 5))
    save_tiny(tmp_path, byte_tokenizer(), "mixtral", **BATCHED["mixtral"], initializer_range=0.1)
    runner = new_bench(tmp_path, device="cuda", dtype="auto").engine.runner
    assert (runner._model.dtype, list(runner._graphs.shapes)) == (torch.float16, [])
    assert "no grouped kernel" in caplog.text


FAULTS = {
    "on the same device": lambda queries: queries + torch.zeros(queries.shape[-1]),
    "copies from the host during a capture": lambda queries: queries + torch.zeros(1).to("cuda", non_blocking=True),
    "tensor copies from the host": lambda queries: queries * torch.tensor([1.0], device="cuda"),
    "__getitem__ copies from the host": lambda queries: queries[list(range(len(queries)))],
    "where waits for the device": lambda queries: queries[torch.where(queries[:, 0, 0] < torch.inf)],
    "waits for the device in the middle of a pass": lambda queries: queries * bool(queries.isfinite().all()),
}


@pytest.mark.parametrize("words", FAULTS)
@torch.inference_mode()
def test_the_fake_device_finds_a_fault_in_a_pass(fake, words, monkeypatch, caplog):
    fake()
    attend = _paged._PagedPass.attend
    monkeypatch.setattr(
        _paged._PagedPass, "attend", lambda self, first, *rest: attend(self, FAULTS[words](first), *rest)
    )
    runner = load(on_gpu(dtype=torch.float32))
    with pytest.raises(AssertionError):
        assert_has_every_graph(runner, caplog)
    (warning,) = warnings_in(caplog)
    assert words in warning


def test_the_fake_device_finds_a_mixed_device_in_a_request(fake, folder, new_bench):
    fake()
    bench = new_bench(folder, device="cuda")
    forward = bench.engine.runner.forward
    bench.engine.runner.forward = lambda feeds: forward(feeds) + torch.zeros(1)
    (error,) = anyio.run(together, ask(bench.local, "Go", Regex("[a-z]{3}")))
    assert "on the same device" in str(error)


def test_the_fake_device_finds_a_graph_that_was_freed(fake):
    fake()
    stream, graphs = torch.cuda.Stream(), [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    for index in range(2):
        with torch.cuda.graph(graphs[index], stream=stream):
            torch.ones(1, device="cuda")
    graphs.pop()
    with pytest.raises(RuntimeError, match="illegal memory access"):
        graphs[0].replay()


@pytest.mark.parametrize("has_kernel", [True, False])
def test_the_benchmark_prints_its_three_targets_and_fails_on_the_slow_path(fake, has_kernel, monkeypatch, capsys):
    fake()
    monkeypatch.setattr(local_gpu, "fake_cuda", nullcontext if has_kernel else partial(stand_in, None))
    for name, value in {"ALONE": 1, "BATCH": 2, "STEPS": 1}.items():
        monkeypatch.setattr(local_gpu, name, value)
    if not has_kernel:
        monkeypatch.setattr(local_gpu, "race", lambda *_: dict.fromkeys([1, 2], ((1.0, 6.0),)))
    assert local_gpu.main(["--rehearse"]) == (0 if has_kernel else 1)
    report = capsys.readouterr().out
    assert re.findall(r"\| at \w+ (.*)× \|", report) == ["8", "5", "1.5"]
    if not has_kernel:
        assert "6.00× as fast (6.00-6.00) | at least 8× | no |" in report
        assert "6.00× as fast (6.00-6.00) | at least 5× | yes |" in report
        assert "without paged attention" in report
