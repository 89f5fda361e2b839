"""Multimodal and quantised checkpoints, devices, the log, and the memory that a load leaves behind."""

import gc
import json
import logging
import shutil
import weakref

import anyio
import pytest
import torch
import transformers

from jsonrail import Choice, ConfigError, Local, OutOfMemory, Regex, ServerError
from jsonrail.backends._local.loading import _load
from jsonrail.backends._local.loading._checkpoint import Checkpoint
from tests.local.driving import ask_now, engine_of
from tests.local.tiny import tiny_model
from tests.local.tiny_vision import TEXT

PIXTRAL = {"model_type": "pixtral", "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
PIXTRAL |= {"num_attention_heads": 2, "head_dim": 8, "image_size": 28, "patch_size": 14}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]}}
VISION_MODELS = {
    "Ministral 3": ("mistral3", {"model_type": "ministral3"}, PIXTRAL),
    "Mistral Small 3": ("mistral3", {"model_type": "mistral", "sliding_window": None}, PIXTRAL),
    "Qwen2.5-VL": ("qwen2_5_vl", MROPE, QWEN_VISION),
    "Qwen3-VL": ("qwen3_vl", MROPE, QWEN_VISION | {"deepstack_visual_indexes": [0]}),
}


def save_vision_model(folder, tokenizer, name):
    kind, text, vision = VISION_MODELS[name]
    text_config = TEXT | text | {"vocab_size": len(tokenizer)}
    config = transformers.AutoConfig.for_model(kind, text_config=text_config, vision_config=dict(vision))
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def assert_answers_like(bench, model, tokenizer):
    """The engine's greedy reply is what plain passes of `model` give."""
    messages = [{"role": "user", "content": "Is it raining?"}]
    tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    start = len(tokens)
    with torch.inference_mode():
        for _ in range(6):
            tokens.append(int(model(input_ids=torch.tensor([tokens])).logits[0, -1].argmax()))
    expected = bench.vocabulary.decode(tokens[start:]).decode()
    assert ask_now(bench.local, messages, max_tokens=6).text == expected
    assert ask_now(bench.local, messages, Choice("yes", "no")).text in ("yes", "no")


@pytest.mark.parametrize("name", VISION_MODELS)
def test_a_vision_language_model_answers_text_in_batches(tmp_path, tokenizer, new_bench, name):
    model = save_vision_model(tmp_path, tokenizer, name)
    bench = new_bench(tmp_path)
    assert bench.engine.runner.slots == 4
    assert_answers_like(bench, model, tokenizer)


def test_gemma_3n_answers_without_the_packages_of_its_towers(tmp_path, tokenizer, new_bench):
    from safetensors.torch import save_file

    config = transformers.Gemma3nTextConfig(
        **TEXT | {"num_hidden_layers": 4, "initializer_range": 0.1},
        vocab_size=len(tokenizer),
        vocab_size_per_layer_input=len(tokenizer),
        hidden_size_per_layer_input=4,
        laurel_rank=4,
        num_kv_shared_layers=2,
        sliding_window=8,
        layer_types=["sliding_attention", "full_attention"] * 2,
        activation_sparsity_pattern=[0.5, 0.0, 0.0, 0.0],
    )
    torch.manual_seed(0)
    model = transformers.Gemma3nForCausalLM(config).eval()
    # The published checkpoints name their weights like this.
    weights = {f"model.language_model.{name}": weight for name, weight in model.model.state_dict().items()}
    save_file(weights | {"model.vision_tower.timm_model.stem.weight": torch.ones(1)}, tmp_path / "model.safetensors")
    whole = {"model_type": "gemma3n", "text_config": config.to_dict()}
    (tmp_path / "config.json").write_text(json.dumps(whole))
    tokenizer.save_pretrained(tmp_path)
    bench = new_bench(tmp_path)
    assert bench.engine.runner.slots == 4
    assert_answers_like(bench, model, tokenizer)


def test_a_chat_template_is_found_in_the_processors_file(tmp_path, tokenizer, new_bench):
    save_vision_model(tmp_path, tokenizer, "Mistral Small 3")
    (tmp_path / "chat_template.jinja").unlink()
    template = "[INST]{{ messages[0].content }}[/INST]"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    bench = new_bench(tmp_path)
    ask_now(bench.local, "Go", max_tokens=1)
    assert bench.vocabulary.decode(bench.passes[0][0].tokens) == b"[INST]Go[/INST]"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_4_bit_checkpoint_runs_on_the_cpu(tmp_path, tokenizer, new_bench, dtype):
    pytest.importorskip("bitsandbytes")
    tiny_model(vocab_size=len(tokenizer), hidden_size=64, intermediate_size=64).bfloat16().save_pretrained(tmp_path)
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=settings, device_map="cpu")
    model.save_pretrained(tmp_path / "small")
    tokenizer.save_pretrained(tmp_path / "small")
    bench = new_bench(tmp_path / "small", dtype=dtype)
    assert bench.engine.runner.slots == 4
    assert ask_now(bench.local, "Go", Regex("[a-z]{8}")).finish == "stop"


@pytest.mark.parametrize(
    ("quantization", "words"),
    [
        ({"quant_method": "awq", "bits": 4}, "pip install gptqmodel"),
        ({"quant_method": "gptq", "bits": 4}, "pip install optimum"),
        ({"quant_method": "exl2", "bits": 4}, "quantised with 'exl2'"),
    ],
)
def test_a_quantised_checkpoint_that_cannot_run_says_what_it_needs(tmp_path, folder, quantization, words):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "quantization_config": quantization}))
    with pytest.raises(ConfigError, match=words):
        anyio.run(Local(tmp_path, device="cpu").load)


def test_weights_are_loaded_onto_the_device_and_not_moved_there(folder, monkeypatch):
    monkeypatch.setattr(transformers.PreTrainedModel, "to", lambda *_, **__: pytest.fail("The model was moved."))
    model = Checkpoint(Local(folder)._config).load_model(torch.bfloat16, torch.device("meta"))
    assert {tensor.device.type for tensor in [*model.parameters(), *model.buffers()]} == {"meta"}


def test_no_kernels_are_fetched_from_the_hub(folder):
    assert not Checkpoint(Local(folder)._config).load_model(torch.float32, torch.device("cpu")).use_kernels


def test_mps_is_refused_where_it_is_missing_and_marked_untested_elsewhere(folder, monkeypatch, caplog):
    monkeypatch.setattr(torch.mps, "device_count", lambda: 0)
    with pytest.raises(ConfigError, match="no MPS devices"):
        anyio.run(Local(folder, device="mps").load)
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    assert _load._pick_device("mps") == torch.device("mps")
    assert "untested" in caplog.text


@pytest.mark.parametrize(
    ("driver", "device", "warnings"), [("nvidia-smi", "auto", 1), ("nvidia-smi", "cpu", 0), (None, "auto", 0)]
)
def test_a_fall_to_the_cpu_beside_a_gpu_is_a_warning(monkeypatch, caplog, driver, device, warnings):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(shutil, "which", lambda name: driver)
    assert _load._pick_device(device) == torch.device("cpu")
    assert [record.levelname for record in caplog.records] == ["WARNING"] * warnings


def test_the_log_names_the_device_the_slots_and_the_batching(folder, new_bench, caplog):
    with caplog.at_level(logging.INFO, "jsonrail"):
        new_bench(folder)
    assert "runs on cpu in float32, with 4 slots of up to 1,024 tokens. Requests are batched." in caplog.text


@pytest.mark.parametrize("overflows", [False, True])
def test_a_model_that_overflows_in_float16_is_found_at_load(tmp_path, tokenizer, new_bench, monkeypatch, overflows):
    model = tiny_model(vocab_size=len(tokenizer))
    if overflows:
        model.model.layers[0].mlp.down_proj.weight.data *= 2e4
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    # This is the choice for a card below compute capability 8.
    monkeypatch.setattr(_load, "pick_dtype", lambda name, device: torch.float16)
    bench = new_bench(tmp_path, dtype="auto")
    assert bench.engine.runner._model.dtype == (torch.float32 if overflows else torch.float16)
    if overflows:
        assert_answers_like(bench, model, tokenizer)
        with pytest.raises(ConfigError, match="overflows in float16"):
            new_bench(tmp_path, dtype="float16")


def watch_weights(monkeypatch, then):
    """A list that gets a weak reference to a weight of each model that is loaded."""
    weights = []

    def runner_for(model, *arguments, **settings):
        weights.append(weakref.ref(model.get_input_embeddings().weight))
        return then(model, *arguments, **settings)

    monkeypatch.setattr(_load, "runner_for", runner_for)
    return weights


@pytest.mark.parametrize(
    ("cause", "reported"), [(OutOfMemory, OutOfMemory), (MemoryError, OutOfMemory), (KeyError, ServerError)]
)
def test_the_error_of_a_failed_load_does_not_hold_the_weights(folder, monkeypatch, cause, reported):
    def fail(model, *arguments, **settings):
        raise cause("No room.")

    weights = watch_weights(monkeypatch, fail)
    with pytest.raises(reported) as caught:
        anyio.run(Local(folder).load)
    assert caught.value.__traceback__
    assert weights[0]() is None


def test_closing_frees_the_weights_and_then_empties_torchs_cache(folder, monkeypatch):
    weights, alive = watch_weights(monkeypatch, _load.runner_for), []
    local = Local(folder, device="cpu")
    engine = anyio.run(engine_of, local)
    ask_now(local, "Go", Choice("yes", "no"))
    gc.collect()
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: alive.append(weights[0]() is not None))
    anyio.run(local.aclose)
    assert engine.closed
    assert alive[-1:] == [False]
