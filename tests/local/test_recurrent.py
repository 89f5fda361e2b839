"""Hybrids are batched with a recurrent state for each slot, and give the logits of a plain forward pass."""

import copy
import random
from itertools import pairwise
from unittest.mock import patch

import anyio
import pytest
import torch
from transformers import AutoModelForCausalLM

from jsonrail import Client
from jsonrail.backends._local.loading._linear import to_float32
from jsonrail.backends._local.runners._recurrent import Recurrent
from jsonrail.backends._local.runners._runner import Feed
from jsonrail.backends._local.runners._serial import Serial
from tests.local.conftest import Bench
from tests.local.driving import ask_now, record
from tests.local.fake_cuda import fake_cuda
from tests.local.test_runners import SAMPLE, SERIAL, load, plain
from tests.local.tiny import tiny_model

LAYERS = {"num_hidden_layers": 3, "layer_types": ["linear_attention", "full_attention", "linear_attention"]}
DELTA_RULE = LAYERS | {
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 16}
CONV = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 8, "mamba_chunk_size": 20}
HYBRIDS = {
    "qwen3_5_text": DELTA_RULE,
    "qwen3_5_moe_text": DELTA_RULE | SHARED_EXPERT,
    "qwen3_next": DELTA_RULE | SHARED_EXPERT,
    "lfm2": CONV | {"conv_bias": True},
    "lfm2_moe": CONV | EXPERTS | {"num_dense_layers": 1},
    "granitemoehybrid": LAYERS | MAMBA | {"num_local_experts": 3, "shared_intermediate_size": 48},
    "nemotron_h": {
        "num_hidden_layers": 5,
        "hybrid_override_pattern": "M-*ME",
        "head_dim": 8,
        "mamba_num_heads": 8,
        "mamba_head_dim": 8,
        "ssm_state_size": 8,
        "n_groups": 2,
        # transformers 5.17 keeps to this limit in a scan and not in a single step, so its own two paths differ.
        "time_step_min": 1e-9,
        "chunk_size": 20,
        "n_routed_experts": 3,
        "moe_intermediate_size": 16,
        "moe_shared_expert_intermediate_size": 16,
    },
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "olmo_hybrid": DELTA_RULE,
    "mamba2": {"chunk_size": 20, "num_heads": 8, "head_dim": 8, "n_groups": 1, "state_size": 8},
}


@pytest.fixture(autouse=True)
def inference_mode():
    with torch.inference_mode():
        yield


def tiny_hybrid(kind, **settings):
    """A new model's states fade within a few tokens, which would hide a wrong one. These last for dozens."""
    model = tiny_model(kind, **copy.deepcopy(HYBRIDS[kind]) | settings)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data.fill_(-4.0)
    return model


def assert_same(logits, expected):
    torch.testing.assert_close(logits, expected, atol=3e-3, rtol=1e-3)


def exercise(runner, reference, steps=10):
    """Random steps in which slots are cut back, take each other's prefixes and begin new requests, as in the engine."""
    pick, held = random.Random(0), [[] for _ in range(3)]
    for step in range(steps):
        if step % 4 == 3:
            source, target = pick.sample(range(3), 2)
            held[target] = held[source][: runner.resume_point(source, len(held[source]) - pick.choice([0, 1]))]
            runner.copy(source, target, len(held[target]))
        if step == 6:
            held[0] = []
        feeds = []
        for slot in pick.sample(range(3), pick.choice([2, 3, 3])):
            kept = held[slot][: max(len(held[slot]) - pick.choice([0, 0, 0, 2, 30]), 0)]
            start = runner.resume_point(slot, len(kept))
            new = pick.choices(range(3, 256), k=pick.choice([1, 1, 1, 3, 3, 20, 70]))
            held[slot] = kept + new
            last = len(held[slot]) - start - 1
            feeds.append(Feed(slot, start, held[slot][start:], sorted({last - pick.randrange(len(new)), last})))
        expected = torch.cat([plain(reference, held[feed.slot])[feed.start :][feed.wanted] for feed in feeds])
        assert_same(runner.forward(feeds), expected)


@pytest.mark.parametrize("kind", HYBRIDS)
def test_batched_logits_match_a_plain_pass(kind, caplog):
    model = tiny_hybrid(kind)
    reference, runner = copy.deepcopy(model), load(model)
    assert isinstance(runner, Recurrent), caplog.text
    exercise(runner, reference)


@pytest.mark.parametrize("kind", ["qwen3_5_text", "lfm2", "granitemoehybrid"])
def test_packed_weights_are_batched_too(kind):
    model = tiny_hybrid(kind).bfloat16()
    reference = copy.deepcopy(model).float()
    to_float32(model)
    exercise(load(model), reference, steps=3)


@pytest.mark.parametrize("kind", ["qwen3_5_text", "lfm2", "nemotron_h"])
def test_bfloat16_passes_the_trial(kind):
    assert isinstance(load(tiny_hybrid(kind, initializer_range=0.1).bfloat16()), Recurrent)


@pytest.mark.parametrize(("free_states", "slots"), [(1, 1), (45, 2), (1000, 3)])
def test_a_card_gets_only_the_slots_whose_states_fit(free_states, slots):
    state_bytes = 2 * 32 * 3 * 4  # Two layers keep three tokens of 32 numbers.
    with fake_cuda(), patch.object(torch.cuda, "mem_get_info", return_value=(free_states * state_bytes, 0)):
        assert load(tiny_hybrid("lfm2").to("cuda")).slots == slots


def test_the_linear_layers_of_a_mixer_run_once_for_feeds_of_all_lengths():
    model = tiny_hybrid("qwen3_5_text")
    runner, calls = load(model), []
    for layer in model.model.layers[0].linear_attn.children():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda layer, inputs, _: calls.append(inputs[0].shape[-2]))
    runner.forward([Feed(slot, 0, SAMPLE[: slot + 1], []) for slot in range(3)])
    assert calls == [6] * 5


@pytest.mark.parametrize("fails_in_the_pass", [True, False])
def test_feeds_can_be_run_again_after_a_failure(fails_in_the_pass):
    """The engine does that if a pass fails half way, or if the sampler fails after it."""
    model = tiny_hybrid("granitemoehybrid")
    expected, runner = plain(model, SAMPLE), load(model)
    runner.forward([Feed(0, 0, SAMPLE[:5], []), Feed(1, 0, SAMPLE[:9], [])])
    feeds = [Feed(0, 5, SAMPLE[5:6], [0]), Feed(1, 9, SAMPLE[9:10], [0])]
    if fails_in_the_pass:
        with model.model.layers[-1].register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
            runner.forward(feeds)
    else:
        runner.forward(feeds)
    assert_same(torch.cat([runner.forward([feed]) for feed in feeds]), expected[[5, 9]])


def test_a_slot_keeps_few_states_and_can_go_back_a_short_way_at_little_cost():
    runner, end = load(tiny_hybrid("lfm2")), 0
    for bookmark in (10, 30, 50):
        runner.bookmark(0, bookmark)
        runner.forward([Feed(0, end, [7] * 20, [])])
        end += 20
    while end < 400:
        runner.forward([Feed(0, end, [7] * 9, [2, 8])])
        end += 9
        assert len(runner._slots[0].checkpoints) <= 1 + 7
        assert all(length - runner.resume_point(0, length) < 64 for length in range(max(end - 64, 0), end))
    assert [runner.resume_point(0, length) for length in (29, 30, 55)] == [0, 30, 50]


def test_a_mixer_that_forgets_its_state_is_found_though_the_logits_hardly_show_it(caplog):
    model = tiny_model("jamba", **SERIAL["jamba"], initializer_range=0.02).bfloat16()
    assert isinstance(load(model), Serial)
    assert "only one token at a time" in caplog.text


def test_a_hybrid_whose_tokens_also_meet_outside_its_mixers_runs_serially(caplog):
    model = tiny_hybrid("lfm2")
    model.model.layers[0].feed_forward.register_forward_hook(lambda _, __, output: output.cumsum(dim=1))
    expected = plain(model, SAMPLE)
    runner = load(model)
    assert isinstance(runner, Serial)
    assert "its batched logits differ" in caplog.text
    assert_same(runner.forward([Feed(0, 0, SAMPLE, [15])]), expected[-1:])


class CheckedBench(Bench):
    """`errors` says how far each row of logits was from a plain pass over that request's tokens."""

    def __init__(self, folder):
        super().__init__(folder)
        self.errors = []
        self._reference = AutoModelForCausalLM.from_pretrained(folder)
        attention = self.engine.runner._attention
        self._forward, attention.forward = attention.forward, self._checked_forward

    def _checked_forward(self, feeds):
        logits = self._forward(feeds)
        tokens = {slot.index: job.generation.tokens for job, slot in self.engine._scheduler.running.items()}
        expected = [
            self._reference(
                input_ids=torch.tensor([tokens[feed.slot][: feed.start] + feed.tokens]),
                logits_to_keep=torch.tensor(feed.wanted, dtype=torch.long) + feed.start,
            ).logits[0]
            for feed in feeds
        ]
        self.errors += (logits - torch.cat(expected)).abs().amax(dim=-1).tolist()
        return logits


@pytest.fixture(scope="module", params=["qwen3_5_text", "granitemoehybrid"])
def loaded_hybrid(request, tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("hybrid")
    tiny_hybrid(request.param, vocab_size=len(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    bench = CheckedBench(folder)
    yield bench
    anyio.run(bench.local.aclose)


@pytest.fixture
def hybrid(loaded_hybrid):
    loaded_hybrid.errors.clear()
    loaded_hybrid.passes.clear()
    return loaded_hybrid


def test_a_clients_requests_are_batched_and_share_their_prefix(hybrid):
    rules = "Read each order, and say where its crates go and how many of them there are. " * 5
    cities = ["Oslo", "Lima", "Hanoi", "Cape Town", "Krakow", "Osaka", "Quito"]
    prompts = [f"{rules}{city} needs {number} crates." for number, city in enumerate(cities)]
    schema = record(city={"enum": cities}, is_urgent="boolean").schema
    hybrid.wants('{"city": "Cape Town", "is_urgent": false}')
    results = anyio.run(Client(hybrid.local, schema_in_prompt=False, max_attempts=1).map, prompts, schema)

    assert [result.value for result in results] == [{"city": "Cape Town", "is_urgent": False}] * 7
    assert max(hybrid.errors) < 0.01
    assert max(len(feeds) for feeds in hybrid.passes) > 2
    # The first request does not know where the others will part from it, so only the second saves the state there.
    shared = len(hybrid.vocabulary.encode(rules.encode()))
    assert sum(result.usage.cached_tokens >= shared for result in results) >= 5


@pytest.mark.parametrize(
    ("prompt", "schema", "written", "meant"),
    [
        ("Go.", {"type": "string", "format": "date"}, '"5 January 2026"', '"2026-01-05"'),
        ("Go.", "number", "1,234.50", "1234.50"),
        ("Go.", "string", '"the "old" map"', r'"the \"old\" map"'),
        ("A sofa for 1,499.00", "number", "1", "1"),
        ("Ask for Maria Lopez, or Maria Lane.", "string", '"Maria Lo"', '"Maria Lo"'),
    ],
    ids=["date", "number", "quotes", "second look", "wrong draft"],
)
def test_the_state_follows_a_reply_that_is_cut_back(prompt, schema, written, meant, hybrid):
    hybrid.wants(f'{{"a": {written}, "b": true}}')
    reply = ask_now(hybrid.local, prompt, record(a=schema, b="boolean"))
    assert reply.text.startswith(f'{{"a": {meant}, "b": ')
    assert any(later.start < earlier.end for (earlier,), (later,) in pairwise(hybrid.passes))
    assert max(hybrid.errors) < 0.01
