"""Every way to run a pass gives the logits of a plain forward pass. Nothing here needs a download."""

import copy
import platform
import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from jsonrail import OutOfMemory
from jsonrail.backends._local.loading._linear import PackedLinear, can_pack, to_float32
from jsonrail.backends._local.loading._paging import TRIAL_LENGTH
from jsonrail.backends._local.loading._probe import pages_correctly, runner_for
from jsonrail.backends._local.runners._graphs import Graphs, agree, cuda_capture
from jsonrail.backends._local.runners._llama import LeanLlama
from jsonrail.backends._local.runners._paged import Paged
from jsonrail.backends._local.runners._ragged import Ragged
from jsonrail.backends._local.runners._runner import Feed
from jsonrail.backends._local.runners._serial import Serial
from tests.local.flash import flash_on_cpu, paged_kernel, skip_without_paging
from tests.local.tiny import tiny_model

SLIDING = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 16}
GRANITE_4 = {"position_embedding_type": "rope", "shared_intermediate_size": 48, "mamba_n_heads": 8}
BATCHED = {
    "llama": {},
    "mistral": {"sliding_window": 20},
    "mixtral": {"num_local_experts": 3},
    "qwen2": {"use_sliding_window": True, **SLIDING},
    "qwen3": {"head_dim": 16},
    "qwen2_moe": {"use_sliding_window": True, "num_experts": 4, "moe_intermediate_size": 16, **SLIDING},
    "gemma2": {"head_dim": 8, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8, **SLIDING},
    "gemma3_text": {"head_dim": 8, **SLIDING},
    "phi3": {},
    "olmo2": {},
    "granite": {"logits_scaling": 4.0, "attention_multiplier": 0.5},
    "granitemoehybrid": {"layer_types": ["attention"] * 2, "num_local_experts": 0, **GRANITE_4},
    "gpt2": {},
    "gpt_neox": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3},
    "deepseek_v3": {"num_key_value_heads": 4, **LATENT},
}
SERIAL = {
    "bloom": {},
    "mamba": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "gpt_oss": {"head_dim": 8, "num_local_experts": 4, **SLIDING},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 20},
}
# The paged kernel cannot cap scores, and needs keys and values of one size.
UNPAGED = ["gemma2", "deepseek_v3"]
PAGED = [kind for kind in BATCHED if kind not in UNPAGED]


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, **parameters}}


# Each of these models changes its behaviour at some length from 20 to 32.
SWITCH = {"original_max_position_embeddings": 32}
LONGROPE = {"short_factor": [1.0] * 4, "long_factor": [1.0, 2.4, 6.0, 14.6], **SWITCH}
THRESHOLDS = {
    "longrope": ("phi3", rope("longrope", **LONGROPE) | SWITCH),
    "partial longrope": (
        "phi3",
        rope("longrope", short_factor=[1.0] * 2, long_factor=[2.0, 9.0], partial_rotary_factor=0.5, **SWITCH) | SWITCH,
    ),
    "longrope and a window": ("phi3", rope("longrope", **LONGROPE) | SWITCH | {"sliding_window": 20}),
    "longrope in llama": ("llama", rope("longrope", factor=32.0, **LONGROPE)),
    "longrope with two scales": ("phimoe", rope("longrope", short_mscale=1.0, long_mscale=1.3, **LONGROPE)),
    "yarn": ("qwen2", rope("yarn", factor=32.0, **SWITCH)),
    "llama3 rope": ("llama", rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **SWITCH)),
    "queries scaled by position": ("ministral3", rope("yarn", factor=32.0, llama_4_scaling_beta=0.5, **SWITCH)),
    "chunked attention": (
        "llama4_text",
        {"head_dim": 8, "attention_chunk_size": 20, "floor_scale": 32, "no_rope_layers": [1, 0], "moe_layers": []},
    ),
    "window in every layer": ("mistral", {"sliding_window": 20}),
    "window in later layers": ("qwen3", {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}),
    "window and capped scores": ("gemma2", BATCHED["gemma2"]),
    "window with its own rope": ("gemma3_text", BATCHED["gemma3_text"]),
    "window in cohere": ("cohere2", SLIDING),
    "window in olmo": ("olmo3", SLIDING),
    "window in starcoder": ("starcoder2", {"sliding_window": 20}),
    "window and sinks": ("gpt_oss", SERIAL["gpt_oss"]),
    "recurrent chunks": ("mamba2", {"chunk_size": 20, "num_heads": 8, "head_dim": 8, "n_groups": 1, "state_size": 8}),
}
SAMPLE = list(range(5, 21))
CONTEXT = 700


@pytest.fixture(autouse=True)
def inference_mode():
    with torch.inference_mode():
        yield


def load(model, context=CONTEXT):
    return runner_for(model, SAMPLE, slots=3, context=context, parameters=1)


@pytest.fixture
def flash():
    with flash_on_cpu():
        yield


def own_forward(model):
    assert not isinstance(load(model), Serial)
    return Ragged(model, 3, parameters=1)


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


def plain(model, tokens):
    return model(input_ids=torch.tensor([tokens], device=model.device)).logits[0]


def exercise(runner, reference, *, lengths=(1, 1, 3, 9, 40), steps=8):
    """Random steps in which slots join, are cut back and take each other's prefixes."""
    pick, held = random.Random(0), [[] for _ in range(runner.slots)]
    for step in range(steps):
        if step == 4:
            held[2] = held[0][: len(held[0]) // 2 + 1]
            runner.copy(0, 2, len(held[2]))
        feeds = []
        for slot in pick.sample(range(3), 3 if step < 2 else pick.randint(1, 3)):
            start = max(len(held[slot]) - pick.choice([0, 0, 2]), 0)
            tokens = [pick.randrange(3, 256) for _ in range(pick.choice(lengths))]
            held[slot] = held[slot][:start] + tokens
            feeds.append(Feed(slot, start, tokens, sorted({pick.randrange(len(tokens)), len(tokens) - 1})))
        expected = torch.cat([plain(reference, held[feed.slot])[feed.start :][feed.wanted] for feed in feeds])
        logits = runner.forward(feeds)
        if logits.dtype == torch.float32:
            torch.testing.assert_close(logits, expected, atol=2e-3, rtol=1e-3)
        else:
            assert agree(logits, expected)


@pytest.mark.parametrize("kind", BATCHED)
def test_batched_cached_logits_match_a_plain_pass(kind):
    model = tiny_model(kind, **BATCHED[kind])
    reference = copy.deepcopy(model)
    exercise(own_forward(model), reference)


@pytest.mark.filterwarnings("error:Some steps run without")
@pytest.mark.parametrize("kind", PAGED)
def test_paged_logits_match_a_plain_pass(kind, flash):
    model = tiny_model(kind, **BATCHED[kind])
    reference = copy.deepcopy(model)
    # Graphs bring padding with them, but a model that reads its tensors cannot be captured.
    exercise(paged(model) if kind in ("mixtral", "qwen2_moe", "opt") else padded(model), reference)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid"])
def test_the_lean_pass_matches_a_plain_pass(kind, packed):
    factors = {"embedding_multiplier": 3.0, "residual_multiplier": 0.3} if "granite" in kind else {}
    model = tiny_model(kind, **BATCHED[kind], **factors, rms_norm_eps=0.1)
    # A new model's norms are all ones and its biases all zeros, which would hide it if they were left out.
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter += 0.3 * torch.randn(parameter.shape, generator=generator)
        if packed:
            parameter.data = parameter.data.bfloat16()
    reference = copy.deepcopy(model).float()
    to_float32(model)
    runner = load(model)
    assert isinstance(runner._lean, LeanLlama)
    exercise(runner, reference)
    exercise(runner, reference, lengths=[1])


@pytest.mark.parametrize("settings", [{"num_local_experts": 3}, {"position_embedding_type": "nope"}])
def test_other_kinds_of_granite_are_not_tried_on_the_lean_pass(settings, caplog):
    model = tiny_model("granitemoehybrid", **BATCHED["granitemoehybrid"] | settings)
    reference = copy.deepcopy(model)
    exercise(load(model), reference)
    assert "runs its own forward pass" not in caplog.text


def test_a_model_that_the_lean_pass_gets_wrong_runs_its_own(caplog):
    model = tiny_model()
    model.model.layers[0].mlp.act_fn = torch.nn.Tanh()
    reference = copy.deepcopy(model)
    exercise(load(model), reference)
    assert "runs its own forward pass" in caplog.text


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


@pytest.mark.parametrize("ends", [[19, 20, 21, 22, 31, 32, 33, 34, 41, 70], [15, 45, 46, 70], [50, 51, 32, 33, 25]])
@pytest.mark.parametrize("name", THRESHOLDS)
def test_logits_match_a_plain_pass_on_both_sides_of_a_threshold(name, ends):
    """Feeds stop on the threshold, or jump across it, or are taken back to before it."""
    kind, settings = THRESHOLDS[name]
    model = tiny_model(kind, **copy.deepcopy(settings))
    reference, runner = copy.deepcopy(model), load(model)
    tokens, cached = random.Random(0).choices(range(3, 256), k=70), 0
    for end in ends:
        start = min(cached, end - 1)
        logits = runner.forward([Feed(0, start, tokens[start:end], [end - start - 1])])
        torch.testing.assert_close(logits[0], plain(reference, tokens[:end])[-1], atol=2e-3, rtol=1e-3)
        cached = end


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


@pytest.mark.parametrize("kind", SERIAL)
def test_other_architectures_run_serially_on_their_own_cache(kind, caplog):
    model = tiny_model(kind, **SERIAL[kind])
    tokens = list(range(3, 60))
    expected = plain(model, tokens)
    runner = load(model)
    assert isinstance(runner, Serial)
    assert "one request at a time" in caplog.text
    # The fourth feed repeats a token, and the last starts another request.
    for start, end in [(0, 30), (30, 31), (31, 36), (35, 36), (36, 57), (0, 4)]:
        logits = runner.forward([Feed(0, start, tokens[start:end], [end - start - 1])])
        torch.testing.assert_close(logits[0], expected[end - 1], atol=2e-3, rtol=1e-3)


def test_a_model_with_attention_alone_is_batched_though_its_architecture_is_called_stateful():
    model = tiny_model("granitemoehybrid", **BATCHED["granitemoehybrid"])
    model._is_stateful = True  # transformers 5.17 says this of every Granite 4.
    assert isinstance(load(model), Ragged)


def test_rescaled_positions_are_batched_only_below_the_length_where_they_change():
    settings = rope("longrope", short_factor=[1.0] * 4, long_factor=[4.0] * 4)
    settings["original_max_position_embeddings"] = 128
    assert isinstance(load(tiny_model("phi3", **settings), context=128), Ragged)
    assert isinstance(load(tiny_model("phi3", **settings), context=129), Serial)


@pytest.mark.parametrize("kind", ["llama", "qwen2", "gemma2", "mixtral", "mamba"])
def test_packed_weights_compute_as_float32_does(kind):
    model = tiny_model(kind, **(BATCHED | SERIAL)[kind])
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    expected = plain(copy.deepcopy(model).float(), SAMPLE)
    to_float32(model)
    assert any(isinstance(module, PackedLinear) for module in model.modules()) == (can_pack() and kind != "mamba")
    torch.testing.assert_close(plain(model, SAMPLE), expected, atol=1e-3, rtol=1e-3)


def test_weights_that_float16_would_change_are_not_packed():
    wide, huge = tiny_model(), tiny_model().bfloat16()
    huge.lm_head.weight[0, 0] = 1e6
    for model in (wide, huge):
        to_float32(model)
        assert type(model.lm_head) is torch.nn.Linear


def test_layers_are_joined_only_if_all_of_them_can_be_packed():
    model = tiny_model()
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    model.model.layers[0].self_attn.k_proj.float()
    reference = copy.deepcopy(model).float()
    to_float32(model)
    runner = load(model)
    assert runner._lean is not None
    exercise(runner, reference)


@pytest.mark.parametrize("machine", ["aarch64", "arm64", "ppc64le"])
def test_weights_are_packed_only_on_x86(machine, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    model = tiny_model().bfloat16()
    to_float32(model)
    assert type(model.lm_head) is torch.nn.Linear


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
