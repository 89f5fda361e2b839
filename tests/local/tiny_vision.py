"""Tiny vision models with random weights, in real architectures and with their real processors."""

import json

import pytest
import torch
import transformers

from tests.local.tiny import byte_tokenizer

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "initializer_range": 0.3,
    "max_position_embeddings": 1024,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TOWER |= {"initializer_range": 0.3, "patch_size": 4}
QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
QWEN_TOWER |= {"initializer_range": 0.3, "patch_size": 4}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}}
# The window is shorter than an image, and much shorter than a prompt.
SLIDING = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
RECURRENT = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
RECURRENT |= {"linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
RECURRENT |= {"rope_parameters": MROPE["rope_parameters"] | {"partial_rotary_factor": 1.0}}

_SPECIAL = ["<image>", "<open>", "<close>", "<video>", "<sound>"]
_IMAGE, _OPEN, _CLOSE, _VIDEO, _SOUND = range(259, 264)
_NAMES = {"image_token": "<image>", "video_token": "<video>", "audio_token": "<sound>"}
_NAMES |= {"boi_token": "<open>", "eoi_token": "<close>", "boa_token": "<open>", "eoa_token": "<close>"}
_TEMPLATE = (
    "<s>{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
    "{{ part.text if part.type == 'text' else 'IMAGE' }}{% endfor %}</s>{% endfor %}assistant: "
)


def _qwen(kind, processor, text, tower):
    ids = {"video_token_id": _VIDEO, "vision_start_token_id": _OPEN, "vision_end_token_id": _CLOSE}
    sizes = {"patch_size": 4, "size": {"shortest_edge": 64, "longest_edge": 2048}}
    return {
        "config": {"model_type": kind, "text_config": text, "vision_config": QWEN_TOWER | tower, **ids},
        "images": {"image_processor_type": "Qwen2VLImageProcessor", **sizes},
        "processor": {"processor_class": processor},
        "written": "<open><image><close>",
    }


MODELS = {
    "Qwen2.5-VL": _qwen("qwen2_5_vl", "Qwen2_5_VLProcessor", MROPE, {"window_size": 16}),
    "Qwen3-VL": _qwen("qwen3_vl", "Qwen3VLProcessor", MROPE, {"deepstack_visual_indexes": [0]}),
    "Qwen3.5": _qwen("qwen3_5", "Qwen3VLProcessor", RECURRENT, {}),
    "Gemma 3": {
        "config": {
            "model_type": "gemma3",
            "text_config": SLIDING | {"query_pre_attn_scalar": 16},
            "vision_config": TOWER | {"image_size": 32},
            "mm_tokens_per_image": 16,
        },
        "images": {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 32, "width": 32}},
        "processor": {"processor_class": "Gemma3Processor", "image_seq_length": 16},
        "written": "<open>",
    },
    "Gemma 4": {
        "config": {
            "model_type": "gemma4",
            "text_config": SLIDING
            | {"use_bidirectional_attention": "vision", "global_head_dim": 16, "initializer_range": 0.1}
            | {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": 288},
            "vision_config": TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 64},
            "video_token_id": _VIDEO,
            "audio_token_id": _SOUND,
        },
        "images": {"image_processor_type": "Gemma4ImageProcessor", "patch_size": 4, "max_soft_tokens": 70},
        "processor": {"processor_class": "Gemma4Processor"},
        "written": "<image>",
    },
    "LLaVA": {
        "config": {
            "model_type": "llava",
            "text_config": {"model_type": "llama"},
            "vision_config": TOWER | {"model_type": "clip_vision_model", "image_size": 16},
            "vision_feature_layer": -1,
        },
        "images": {"image_processor_type": "CLIPImageProcessor", "size": 16, "crop_size": 16},
        "processor": {"processor_class": "LlavaProcessor", "patch_size": 4},
        "written": "<image>",
    },
}


def skip_where_torchvision_is_needed():
    if transformers.__version__.startswith("5.17.") and not transformers.utils.is_torchvision_available():
        pytest.skip("In transformers 5.17, the processors of SmolVLM and Gemma 4 need torchvision.")


def _tokenizer():
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(_SPECIAL, special_tokens=True)
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizer.backend_tokenizer, **tokenizer.special_tokens_map, extra_special_tokens=_NAMES
    )


def save_tiny_vision(folder, name):
    """Save a whole checkpoint, and return its model."""
    if name == "Gemma 4":
        skip_where_torchvision_is_needed()
    parts = json.loads(json.dumps(MODELS[name]))
    settings = parts["config"] | {"text_config": TEXT | parts["config"]["text_config"] | {"vocab_size": 288}}
    config = transformers.AutoConfig.for_model(**settings)
    config.image_token_id = _IMAGE
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
        # Gemma 3's projector starts as zeros, so that every image would look the same.
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=0.1)
    model.save_pretrained(folder)
    tokenizer = _tokenizer()
    tokenizer.chat_template = _TEMPLATE.replace("IMAGE", parts["written"])
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(parts["images"]))
    (folder / "processor_config.json").write_text(json.dumps(parts["processor"]))
    return model
