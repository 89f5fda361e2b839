"""granite-4.0-350m as a Llama checkpoint, for the tests' servers, which load only that architecture.

It is the smallest model at hand that was trained to call tools. It differs from Llama in four constant factors, and
each of those can be multiplied into the weights beside it. So the checkpoint computes the same function.
"""

import math

from tests.support.gguf_file import CACHE

GRANITE = "ibm-granite/granite-4.0-350m"
#: The model's own chat template, for text and tools, in Ollama's template language.
OLLAMA_TEMPLATE = """<|start_of_role|>system<|end_of_role|>
{{- if .System }}{{ .System }}

{{ end -}}
You are a helpful assistant with access to the following tools. You may call one or more tools to assist with the user \
query.

You are provided with function signatures within <tools></tools> XML tags:
<tools>
{{- range .Tools }}
{{ json . }}
{{- end }}
</tools>

For each tool call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>. If a tool does not exist in the provided list of tools, notify the user that you do not have the ability \
to fulfill the request.<|end_of_text|>
{{ range .Messages }}
{{- if eq .Role "user" }}<|start_of_role|>user<|end_of_role|>{{ .Content }}<|end_of_text|>
{{ else if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response><|end_of_text|>
{{ else if eq .Role "assistant" }}<|start_of_role|>assistant<|end_of_role|>{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|end_of_text|>
{{ end }}
{{- end }}<|start_of_role|>assistant<|end_of_role|>"""

_SAME_IN_LLAMA = [
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "max_position_embeddings",
    "rope_parameters",
    "rms_norm_eps",
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
]


def granite_as_llama():
    """The checkpoint's folder, which is made on first use."""
    folder = CACHE / "granite-as-llama"
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        _convert(unfinished)
        unfinished.replace(folder)
    return str(folder)


def _convert(folder):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

    granite = AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(GRANITE)
    sizes = {name: getattr(granite.config, name) for name in _SAME_IN_LLAMA}
    config = LlamaConfig(**sizes, intermediate_size=granite.config.shared_intermediate_size, tie_word_embeddings=False)
    llama = LlamaForCausalLM(config)
    llama.load_state_dict(dict(_llama_weights(granite)))

    sample = tokenizer("Both models must give this sentence the same logits.", return_tensors="pt")
    with torch.inference_mode():
        torch.testing.assert_close(llama(**sample).logits, granite(**sample).logits, atol=1e-2, rtol=0)
    llama.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _llama_weights(granite):
    config = granite.config
    head_size = config.hidden_size // config.num_attention_heads
    factors = {
        "embed_tokens": config.embedding_multiplier,
        "q_proj": config.attention_multiplier * math.sqrt(head_size),  # Llama divides the scores by that root.
        "o_proj": config.residual_multiplier,
        "output_linear": config.residual_multiplier,
        "lm_head": 1 / config.logits_scaling,
    }
    for name, weights in granite.state_dict().items():
        layer = name.split(".")[-2]
        if layer == "input_linear":
            gate, up = weights.chunk(2)
            yield name.replace("shared_mlp.input_linear", "mlp.gate_proj"), gate
            yield name.replace("shared_mlp.input_linear", "mlp.up_proj"), up
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weights * factors.get(layer, 1)
