"""Every way to run a pass gives the logits of a plain forward pass. Nothing here needs a download."""

import copy
import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from jsonrail._types._errors import OutOfMemory
from jsonrail.backends.local.loading._linear import PackedLinear, can_pack, to_float32
from jsonrail.backends.local.loading._probe import layout_of, runner_for, slots_that_fit
from jsonrail.backends.local.runners._fixed import Fixed
from jsonrail.backends.local.runners._graphs import Graphs, agree, cuda_capture
from jsonrail.backends.local.runners._ragged import Ragged
from jsonrail.backends.local.runners._runner import Feed
from jsonrail.backends.local.runners._serial import Serial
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
SAMPLE = list(range(5, 21))
CONTEXT = 700


@pytest.fixture(autouse=True)
def inference_mode():
    with torch.inference_mode():
        yield


def load(model, context=CONTEXT):
    return runner_for(model, SAMPLE, slots=3, context=context, parameters=1)


def fixed(model, graphs=None):
    assert not isinstance(load(model), Serial)
    return Fixed(model, 3, CONTEXT, layout_of(model), graphs)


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


@pytest.mark.parametrize("make", [load, fixed])
@pytest.mark.parametrize("kind", BATCHED)
def test_batched_cached_logits_match_a_plain_pass(kind, make):
    model = tiny_model(kind, **BATCHED[kind])
    reference = copy.deepcopy(model)
    runner = make(model)
    assert not isinstance(runner, Serial)
    exercise(runner, reference)


@pytest.mark.parametrize("make", [load, fixed])
def test_slots_outgrow_their_first_size(make):
    exercise(make(tiny_model()), tiny_model(), lengths=[150], steps=4)


@pytest.mark.parametrize("make", [load, fixed])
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


def test_rescaled_positions_are_batched_only_below_the_length_where_they_change():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    settings = {"rope_parameters": rope, "original_max_position_embeddings": 128}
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


def test_slots_are_sized_from_free_memory():
    layout = [(8, 256)] * 32  # An 8B Llama, whose 8,192 positions take 1 GiB.
    assert slots_that_fit(layout, 8192, torch.bfloat16, 8 * 2**30) == 4
    with pytest.raises(OutOfMemory, match="lower context"):
        slots_that_fit(layout, 8192, torch.bfloat16, 2**30)


@pytest.mark.filterwarnings("error:CUDA graphs are off")
@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_a_recorded_pass_serves_new_inputs_without_its_python(kind):
    """A trace is like a CUDA graph: it repeats operations on the same memory, with every Python value frozen."""
    replays = []

    def capture(function):
        trace = make_fx(function)()
        return lambda: replays.append(trace())

    model = tiny_model(kind, **BATCHED[kind])
    graphs, reference = Graphs(torch.device("cpu"), capture), copy.deepcopy(model)
    exercise(fixed(model, graphs), reference, lengths=(1, 2, 3), steps=16)
    assert len(replays) > 2 * len(graphs._graphs) > 0


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3"])
def test_a_fixed_pass_stays_on_its_device_and_reads_nothing_back(kind):
    """Tensors on the meta device have no values to read, and do not mix with those on the CPU."""
    model = tiny_model(kind, **BATCHED[kind])
    load(model)
    runner = Fixed(model.to("meta", torch.bfloat16), 3, CONTEXT, layout_of(model), None)
    logits = runner.forward([Feed(0, 0, SAMPLE * 3, [47]), Feed(2, 5, SAMPLE[:3], [1, 2])])
    assert (logits.shape, logits.device.type, logits.dtype) == ((3, 256), "meta", torch.bfloat16)


def test_a_model_that_reads_its_tensors_is_never_captured():
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
    captures = []
    runner = fixed(tiny_model(rope_parameters=rope), Graphs(torch.device("cpu"), captures.append))
    with pytest.warns(RuntimeWarning, match="waits for the device"):
        exercise(runner, tiny_model(rope_parameters=rope))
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
def test_a_bad_graph_warns_once_and_passes_run_eagerly(capture, reason):
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        exercise(fixed(tiny_model(), Graphs(torch.device("cpu"), capture)), tiny_model())
    assert len(caught) == 1


@pytest.mark.cuda
@pytest.mark.filterwarnings("error:CUDA graphs are off")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["llama", "qwen3", "mistral", "gemma3_text"])
def test_cuda_graphs_match_a_plain_pass(kind, dtype):
    model = tiny_model(kind, **BATCHED[kind], initializer_range=0.1).to("cuda", dtype)
    reference = copy.deepcopy(model)
    runner = load(model)
    assert isinstance(runner, Fixed)
    exercise(runner, reference, steps=24)
    assert runner._graphs._graphs


@pytest.mark.cuda
def test_a_replayed_pass_does_not_wait_for_the_device():
    model = tiny_model().to("cuda", torch.bfloat16)
    runner = fixed(model, Graphs(model.device, cuda_capture(model.device)))
    feeds = [Feed(0, 0, SAMPLE, [15]), Feed(1, 0, SAMPLE[:3], [1, 2])]
    expected = runner.forward(feeds)
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = runner.forward(feeds)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert agree(logits, expected)
