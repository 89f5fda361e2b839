"""Paged passes and their graphs give the logits of a plain forward pass. Nothing here needs a download."""

import copy
import random
import sys
from functools import partial
from unittest.mock import patch

import pytest
import torch

from jsonrail import OutOfMemory
from jsonrail.backends._local.loading._paging import TRIAL_LENGTH, pages_correctly
from jsonrail.backends._local.runners import _paged
from jsonrail.backends._local.runners._paged import Paged
from jsonrail.backends._local.runners._runner import Feed
from jsonrail.backends._local.runners._serial import Serial
from tests.local.kernels import KERNEL, interpreted, plain_attention, stand_in
from tests.local.test_runners import BATCHED, CONTEXT, SAMPLE, exercise, inference_mode, load, plain, rope  # noqa: F401
from tests.local.tiny import tiny_model


@pytest.fixture(autouse=True)
def kernel(monkeypatch):
    """Plain attention stands in for the kernel, and the memory of a new cache is NaN, so it must not be read."""
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *size, **options: _spoiled(empty(*size, **options)))
    with stand_in():
        yield


def _spoiled(tensor):
    return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor


def paged(model, pages=9):
    assert not isinstance(load(model), Serial)
    return Paged(model, 3, CONTEXT, pages)


def padded(model, capture=lambda function: function):
    """A runner whose graphs run their Python again."""
    runner = paged(model)
    with patch.object(_paged, "_GRAPH_TOKENS", (2, 16, 512)):
        runner.capture_graphs(capture)
    return runner


@pytest.fixture(params=[load, paged, padded])
def make(request):
    return request.param


@pytest.mark.parametrize("kind", BATCHED)
def test_paged_logits_match_a_plain_pass(kind):
    model = tiny_model(kind, **BATCHED[kind])
    reference = copy.deepcopy(model)
    exercise(paged(model), reference)


@pytest.mark.parametrize("kind", ["gemma2", "gemma4_text", "gpt_oss"])
def test_with_the_interpreted_kernel_paged_logits_match_a_plain_pass(kind, monkeypatch):
    monkeypatch.delitem(sys.modules, KERNEL)
    pytest.importorskip(KERNEL)
    model = tiny_model(kind, **BATCHED[kind] | {"num_key_value_heads": 1})
    reference = copy.deepcopy(model)
    with interpreted():
        exercise(paged(model), reference, lengths=(23, 30), steps=2)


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


def test_slots_share_the_pages_and_a_full_cache_changes_nothing():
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


def passes_the_trial():
    model = tiny_model()
    sample = (SAMPLE * 20)[:TRIAL_LENGTH]
    expected = plain(model, sample)
    load(model)
    return pages_correctly(model, None, sample, expected)


def test_the_trial_at_load_finds_that_triton_is_missing(monkeypatch, caplog):
    assert passes_the_trial()
    monkeypatch.delitem(sys.modules, KERNEL)
    monkeypatch.setitem(sys.modules, "triton", None)
    assert not passes_the_trial()
    assert "without paged attention" in caplog.text


@pytest.mark.parametrize("fault", ["pages", "scale"])
def test_the_trial_at_load_finds_a_wrong_kernel(fault, caplog):
    def wrong(queries, keys, values, attention, *, pages, **options):
        if fault == "pages":
            return plain_attention(queries, keys, values, attention, pages=pages.flip(1), **options)
        return plain_attention(queries, keys, values, attention._replace(scale=1.0), pages=pages, **options)

    with stand_in(wrong):
        assert not passes_the_trial()
    assert "without paged attention" in caplog.text


def test_a_prompt_chunk_computes_no_logits(make):
    assert make(tiny_model()).forward([Feed(0, 0, SAMPLE, [])]).shape == (0, 256)


def test_a_model_that_reads_its_tensors_is_never_captured(caplog):
    dynamic, captures = rope("dynamic", factor=2.0), []
    exercise(padded(tiny_model(**dynamic), captures.append), tiny_model(**dynamic))
    assert "waits for the device" in caplog.text
    assert not captures


def _freezes_its_inputs(function):
    logits = function()
    return partial(logits.copy_, logits.clone())


def _refuses(function):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("capture", "reason"),
    [
        (_refuses, "not permitted"),
        (lambda function: lambda: None, "differs"),
        (_freezes_its_inputs, "differs"),
        (lambda function: lambda: function().mul_(1.5), "differs"),
    ],
)
def test_a_bad_graph_warns_once_and_passes_run_eagerly(capture, reason, caplog):
    exercise(padded(tiny_model(), capture), tiny_model())
    (warning,) = caplog.records
    assert reason in warning.getMessage()


def test_a_step_takes_the_smallest_graph_that_was_captured_and_holds_it(caplog):
    sizes, replays = iter([512, 16, 2]), []

    def capture(function):
        if (size := next(sizes)) == 16:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return lambda: (replays.append(size), function())

    runner, expected = padded(tiny_model(), capture), plain(tiny_model(), SAMPLE * 33)
    assert "out of memory" in caplog.text
    # The last two steps have too many tokens, and too many picks, for any graph.
    for tokens, picks, graphs in [(1, 1, [2]), (2, 2, [2]), (3, 1, [512]), (513, 1, []), (40, 40, [])]:
        replays.clear()
        logits = runner.forward([Feed(0, 0, (SAMPLE * 33)[:tokens], list(range(tokens - picks, tokens)))])
        torch.testing.assert_close(logits, expected[tokens - picks : tokens], atol=2e-3, rtol=1e-3)
        assert replays == graphs
