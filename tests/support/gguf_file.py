"""Write a model of the Llama architecture as an 8-bit GGUF file, for llama-server and Ollama."""

import json
import os
import struct
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jsonrail-test")


def gguf_file(model):
    """The path of the model's GGUF file, which is made on first use. `model` is a name on the hub, or a folder."""
    is_folder = Path(model).is_dir()
    name = Path(model).name if is_folder else model.replace("/", "--")
    path = CACHE / f"{name}-q8_0.gguf"
    if not path.exists():
        from huggingface_hub import snapshot_download

        files = ["config.json", "tokenizer*.json", "model.safetensors"]
        folder = model if is_folder else snapshot_download(model, allow_patterns=files)
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        _convert(Path(folder), unfinished)
        unfinished.replace(path)
    return path


def _convert(folder, path):
    import gguf

    config, tokenizer, chat = (
        json.loads((folder / f"{name}.json").read_text("utf-8")) for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(float(config.get("rope_parameters", config)["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])

    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    tokens |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    kinds = {
        token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    # llama.cpp knows each way to split a text by a name. Granite's is the one that it calls "dbrx".
    is_smollm = "Digits" in json.dumps(tokenizer["pre_tokenizer"])
    writer.add_tokenizer_pre("smollm" if is_smollm else "dbrx")
    writer.add_token_list([tokens[number] for number in numbers])
    writer.add_token_types([kinds.get(number, gguf.TokenType.NORMAL) for number in numbers])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat.get("chat_template") or (folder / "chat_template.jinja").read_text("utf-8"))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(folder / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates the two halves of a head, and llama.cpp rotates adjacent pairs.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.F32 if weights.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    import numpy

    raw = numpy.memmap(path, mode="r")
    (size,) = struct.unpack("<Q", raw[:8].tobytes())
    for name, info in json.loads(raw[8 : 8 + size].tobytes()).items():
        if name != "__metadata__":
            assert info["dtype"] in ("BF16", "F32"), f"{name} is {info['dtype']}"
            start, end = (8 + size + offset for offset in info["data_offsets"])
            data = numpy.array(raw[start:end])
            if info["dtype"] == "BF16":  # numpy has no bfloat16, which is the top half of a float32.
                data = data.view("<u2").astype("<u4") << 16
            yield name, data.view("<f4").reshape(info["shape"])
