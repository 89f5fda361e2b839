"""Paged passes and their graphs give the logits of a plain forward pass. Nothing here needs a download."""

import copy
import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from jsonrail import OutOfMemory
from jsonrail.backends._local.loading._paging import TRIAL_LENGTH, pages_correctly
from jsonrail.backends._local.runners._graphs import Graphs, agree, cuda_capture
from jsonrail.backends._local.runners._paged import Paged
from jsonrail.backends._local.runners._ragged import Ragged
from jsonrail.backends._local.runners._runner import Feed
from jsonrail.backends._local.runners._serial import Serial
from tests.local.flash import flash_on_cpu, paged_kernel, skip_without_paging
from tests.local.test_runners import BATCHED, CONTEXT, SAMPLE, exercise, inference_mode, load, plain, rope  # noqa: F401
from tests.local.tiny import tiny_model

# The paged kernel cannot cap scores, and needs keys and values of one size.
UNPAGED = ["gemma2", "deepseek_v3", "gpt_oss"]
PAGED = [kind for kind in BATCHED if kind not in UNPAGED]


@pytest.fixture
def flash():
    with flash_on_cpu():
        yield


def paged(model, graphs=None, pages=9):
    assert not isinstance(load(model), Serial)
    return Paged(model, 3, CONTEXT, pages, graphs)


def rerun(function):
    """A stand-in for a capture."""
    return function


def padded(model):
    return paged(model, Graphs(model.device, rerun))


@pytest.fixture(params=[load, paged, padded])
def make(request):
    if request.param is not load:
        request.getfixturevalue("flash")
    return request.param


@pytest.mark.filterwarnings("error:Some steps run without")
@pytest.mark.parametrize("kind", PAGED)
def test_paged_logits_match_a_plain_pass(kind, flash):
    model = tiny_model(kind, **BATCHED[kind])
    reference = copy.deepcopy(model)
    # Graphs bring padding with them, but a model that reads its tensors cannot be captured.
    exercise(paged(model) if kind in ("mixtral", "qwen2_moe", "opt") else padded(model), reference)


def test_slots_outgrow_their_first_size(make):
    exercise(make(tiny_model()), tiny_model(), lengths=[150], steps=4)


def test_a_long_prefix_is_copied_and_continued_token_by_token(make):
    """The tokens cross the edge of a page, and the source then changes the positions that were copied."""
    tokens = random.Random(0).choices(range(3, 256), k=516)
    runner, expected = make(tiny_model()), plain(tiny_model(), tokens)
    runner.forward([Feed(0, 0, tokens, [])])
    runner.copy(0, 1, 510)
    runner.forward([Feed(0, 200, [7] * 100, [])])
    for position in range(510, 516):
        logits = runner.forward([Feed(2, position - 510, [9], []), Feed(1, position, [tokens[position]], [0])])
        torch.testing.assert_close(logits[0], expected[position], atol=2e-3, rtol=1e-3)


def test_slots_share_the_pages_and_a_full_cache_changes_nothing(flash):
    runner, tokens = paged(tiny_model(), pages=3), SAMPLE * 20
    runner.forward([Feed(0, 0, tokens[:300], []), Feed(1, 0, tokens[:5], [])])
    assert runner.has_room({0: 512, 1: 256})
    assert not runner.has_room({2: 1})
    with pytest.raises(OutOfMemory):
        runner.forward([Feed(0, 3, [9], [0]), Feed(2, 0, [9], [0])])
    with pytest.raises(OutOfMemory):
        runner.copy(1, 2, 5)
    runner.clear(1)
    assert runner.has_room({0: CONTEXT + 100})
    logits = runner.forward([Feed(2, 0, [9], []), Feed(0, 300, tokens[300:], [19])])
    torch.testing.assert_close(logits[0], plain(tiny_model(), tokens)[-1], atol=2e-3, rtol=1e-3)


def passes_the_trial(kind, **settings):
    model = tiny_model(kind, **BATCHED[kind] | settings)
    sample = (SAMPLE * 20)[:TRIAL_LENGTH]
    expected = plain(model, sample)
    load(model)
    return pages_correctly(model, sample, expected)


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", *UNPAGED])
def test_the_trial_at_load_pages_only_what_the_kernel_can_serve(kind, flash, caplog):
    assert passes_the_trial(kind) == (kind in PAGED)
    assert ("without paged attention" in caplog.text) == (kind in UNPAGED)


def test_the_trial_at_load_finds_a_missing_kernel(caplog):
    assert not passes_the_trial("llama")
    assert "without paged attention" in caplog.text


@pytest.mark.parametrize(
    "fault",
    [
        lambda options: {"block_table": options["block_table"].flip(1)},
        lambda options: {"scale": 1.0},
        lambda options: {"window_size_left": -1},
    ],
    ids=["pages", "scale", "window"],
)
def test_the_trial_at_load_finds_a_wrong_kernel(fault, caplog):
    with flash_on_cpu(lambda *args, **options: paged_kernel(*args, **options | fault(options))):
        assert not passes_the_trial("mistral", sliding_window=512)
    assert "without paged attention" in caplog.text


def test_a_prompt_chunk_computes_no_logits(make):
    assert make(tiny_model()).forward([Feed(0, 0, SAMPLE, [])]).shape == (0, 256)


@pytest.mark.filterwarnings("error:Some steps run without")
@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_a_recorded_pass_serves_new_inputs_without_its_python(kind, flash):
    """A trace is like a CUDA graph: it repeats operations on the same memory, with every Python value frozen."""
    replays = []

    def capture(function):
        trace = make_fx(function)()
        return lambda: replays.append(trace())

    model = tiny_model(kind, **BATCHED[kind])
    graphs, reference = Graphs(torch.device("cpu"), capture), copy.deepcopy(model)
    exercise(paged(model, graphs), reference, lengths=(1, 2, 3), steps=16)
    assert len(replays) > 2 * len(graphs._graphs) > 0


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "gemma3_text", "phi3"])
def test_a_paged_pass_stays_on_its_device_and_reads_nothing_back(kind):
    """Tensors on the meta device have no values to read, and do not mix with those on the CPU."""
    skip_without_paging()
    model = tiny_model(kind, **BATCHED[kind])
    load(model)
    runner = Paged(model.to("meta", torch.bfloat16), 3, CONTEXT, 9, None)
    logits = runner.forward([Feed(0, 0, SAMPLE * 3, [47]), Feed(2, 5, SAMPLE[:3], [1, 2])])
    assert (logits.shape, logits.device.type, logits.dtype) == ((3, 256), "meta", torch.bfloat16)


def test_a_model_that_reads_its_tensors_is_never_captured(flash):
    dynamic = rope("dynamic", factor=2.0)
    captures = []
    runner = paged(tiny_model(**dynamic), Graphs(torch.device("cpu"), captures.append))
    with pytest.warns(RuntimeWarning, match="waits for the device"):
        exercise(runner, tiny_model(**dynamic))
    assert not captures


def _refuses(function):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("capture", "reason"),
    [
        (_refuses, "not permitted"),
        (lambda function: lambda: None, "differs"),
        (lambda function: lambda: function().mul_(1.5), "differs"),
    ],
)
def test_a_bad_graph_warns_once_and_passes_run_eagerly(capture, reason, flash):
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        exercise(paged(tiny_model(), Graphs(torch.device("cpu"), capture)), tiny_model())
    assert len(caught) == 1


def test_a_shape_that_cannot_be_captured_leaves_the_others_their_graphs():
    captures, replays = [], []

    def capture(function):
        captures.append(function)
        if len(captures) == 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return lambda: replays.append(function())

    def replays_of(shape):
        replays.clear()
        assert graphs.run(shape, lambda tokens: tokens[None] * 2.0, torch.arange(3), 1).tolist() == [[0, 2, 4]]
        return len(replays)

    graphs = Graphs(torch.device("cpu"), capture)
    replays_of("earlier")
    with pytest.warns(RuntimeWarning, match="out of memory"):
        replays_of("large")
    replays_of("later")
    assert [replays_of(shape) for shape in ("earlier", "large", "later")] == [1, 0, 1]
    assert len(captures) == 3


@pytest.mark.cuda
@pytest.mark.filterwarnings("error:Some steps run without")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["llama", "qwen3", "mistral", "gemma3_text"])
def test_cuda_graphs_match_a_plain_pass(kind, dtype):
    model = tiny_model(kind, **BATCHED[kind], initializer_range=0.1).to("cuda", dtype)
    reference = copy.deepcopy(model)
    runner = load(model)
    assert isinstance(runner, Paged)
    exercise(runner, reference, steps=24)
    assert runner._graphs._graphs


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["llama", "mixtral", *UNPAGED])
def test_float32_on_cuda_matches_a_plain_pass_without_paging(kind):
    model = tiny_model(kind, **BATCHED[kind]).to("cuda")
    reference = copy.deepcopy(model)
    runner = load(model)
    assert isinstance(runner, Ragged)
    exercise(runner, reference)


@pytest.mark.cuda
def test_a_replayed_pass_does_not_wait_for_the_device():
    model = tiny_model().to("cuda", torch.bfloat16)
    runner = paged(model, Graphs(model.device, cuda_capture(model.device)))
    feeds = [Feed(0, 0, SAMPLE, [15]), Feed(1, 0, SAMPLE[:3], [1, 2])]
    expected = runner.forward(feeds)
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = runner.forward(feeds)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert agree(logits, expected)
