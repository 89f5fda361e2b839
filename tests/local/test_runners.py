"""Every way to run a pass gives the logits of a plain forward pass. Nothing here needs a download."""

import copy
import platform
import random

import pytest
import torch

from jsonrail.backends._local.loading._linear import PackedLinear, can_pack, to_float32
from jsonrail.backends._local.loading._probe import runner_for
from jsonrail.backends._local.runners._graphs import agree
from jsonrail.backends._local.runners._llama import LeanLlama
from jsonrail.backends._local.runners._ragged import Ragged
from jsonrail.backends._local.runners._runner import Feed
from jsonrail.backends._local.runners._serial import Serial
from tests.local.tiny import tiny_model

SLIDING = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 16}
GRANITE_4 = {"position_embedding_type": "rope", "shared_intermediate_size": 48, "mamba_n_heads": 8}
# Its full layers have larger heads, and the last reuses the keys and values of the one before.
GEMMA_4 = {
    "num_hidden_layers": 3,
    "num_kv_shared_layers": 1,
    "layer_types": ["sliding_attention", "full_attention", "full_attention"],
    "vocab_size_per_layer_input": 256,
    "hidden_size_per_layer_input": 8,
}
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
    "gpt_oss": {"head_dim": 8, "num_local_experts": 4, **SLIDING},
    "gemma4_text": {"head_dim": 8, "global_head_dim": 16, "sliding_window": 20, **GEMMA_4},
}
SERIAL = {
    "bloom": {},
    "mamba": {},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 20},
}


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
    "window and sinks": ("gpt_oss", BATCHED["gpt_oss"]),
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


def own_forward(model):
    assert not isinstance(load(model), Serial)
    return Ragged(model, 3, parameters=1)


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


@pytest.mark.parametrize("ends", [[19, 20, 21, 22, 31, 32, 33, 34, 41, 70], [15, 45, 46, 70], [50, 51, 32, 33, 25]])
@pytest.mark.parametrize("name", THRESHOLDS)
def test_logits_match_a_plain_pass_on_both_sides_of_a_threshold(name, ends):
    """Feeds stop on the threshold, or jump across it, or are taken back to before it."""
    kind, settings = THRESHOLDS[name]
    model = tiny_model(kind, **copy.deepcopy(settings))
    reference, runner = copy.deepcopy(model), load(model)
    tokens, cached = random.Random(0).choices(range(3, 256), k=70), 0
    for end in ends:
        start = runner.resume_point(0, min(cached, end - 1))
        logits = runner.forward([Feed(0, start, tokens[start:end], [end - start - 1])])
        torch.testing.assert_close(logits[0], plain(reference, tokens[:end])[-1], atol=2e-3, rtol=1e-3)
        cached = end


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_cudnn_attention_is_off_during_a_pass_and_only_then(kind):
    model, switches = tiny_model(kind), []
    runner = load(model)
    model.get_input_embeddings().register_forward_hook(
        lambda *_: switches.append(torch.backends.cuda.cudnn_sdp_enabled())
    )
    runner.forward([Feed(0, 0, SAMPLE, [15])])
    assert switches == [False]
    assert torch.backends.cuda.cudnn_sdp_enabled()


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
