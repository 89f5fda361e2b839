"""The speed of hybrids with a state for each slot, beside the same models on the runner for one request at a time.

python -m tests.benchmarks.local_hybrids [--rounds N] [--only FAMILY]

Each model has random weights, the width of its family's smallest model and a quarter of its depth. It is made to write
the right answers, so the work is that of real replies. The times are the process's CPU time.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import anyio
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from jsonrail import Client, Local
from jsonrail.backends._local.loading import _probe
from tests.local.driving import engine_of, steer
from tests.local.extractions import SCHEMA, extractions
from tests.support import needs

ALONE, BATCH = 3, 16
MODELS = {
    "qwen3_5_text": {
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "layer_types": ["linear_attention"] * 3 + ["full_attention"] + ["linear_attention"] * 2,
    },
    "granitemoehybrid": {
        "hidden_size": 768,
        "shared_intermediate_size": 2048,
        "num_local_experts": 0,
        "num_attention_heads": 12,
        "num_key_value_heads": 4,
        "mamba_n_heads": 48,
        "mamba_d_state": 128,
        "layer_types": ["linear_attention"] * 5 + ["full_attention"] + ["linear_attention"] * 2,
    },
    "lfm2": {
        "hidden_size": 1024,
        "intermediate_size": 6656,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "layer_types": ["conv", "conv", "full_attention", "conv"],
    },
}
SERIAL = "serial runner"
CONTENDERS = {SERIAL: 1, "max_batch=1": 1, f"max_batch={BATCH}": BATCH}


def save_model(kind, folder, tokenizer):
    depth = len(MODELS[kind]["layer_types"])
    sizes = {"vocab_size": len(tokenizer), "num_hidden_layers": depth, "eos_token_id": tokenizer.eos_token_id}
    config = AutoConfig.for_model(kind, **sizes, **MODELS[kind])
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@contextmanager
def contender(name, folder, tokenizer):
    """Give a function that answers cases, and returns the CPU time that it took."""
    local, scripts = Local(folder, device="cpu", dtype="float32", max_batch=CONTENDERS[name]), {}
    client = Client(local, schema_in_prompt=False, max_attempts=1)
    refusal = patch.object(_probe, "find_mixers", side_effect=NotImplementedError("this is the baseline"))
    with refusal if name == SERIAL else nullcontext():
        engine = anyio.run(engine_of, local)
    steer(engine, lambda prompt, reply: scripts[tuple(prompt)][len(reply) : len(reply) + 1])

    def run(cases):
        for messages, value in cases:
            prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
            scripts[tuple(prompt)] = tokenizer.encode(json.dumps(value), add_special_tokens=False)
        start = time.process_time()
        results = anyio.run(lambda: client.map([messages for messages, _ in cases], SCHEMA, concurrency=BATCH))
        seconds = time.process_time() - start
        assert [result.value for result in results] == [value for _, value in cases]
        return seconds

    yield run
    anyio.run(client.aclose)


def race(kind, tokenizer, rounds):
    """The times of each contender, by the number of requests at once."""
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        save_model(kind, folder, tokenizer)
        runs = {name: stack.enter_context(contender(name, folder, tokenizer)) for name in CONTENDERS}
        for run in runs.values():
            run(extractions(2))  # This warms up, and leaves the shared prefix in the cache.
        for number in range(1, rounds + 1):
            cases = extractions(ALONE + BATCH, seed=number)
            for batch in [*([case] for case in cases[:ALONE]), cases[ALONE:]]:
                for name, run in runs.items():
                    times[name, len(batch)].append(run(batch))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", choices=MODELS)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(needs.MODEL)
    print(f"| Model | Contender | Speed alone | Speed for {BATCH} at once |\n|---|---|---|---|")
    for kind in [arguments.only] if arguments.only else MODELS:
        times = race(kind, tokenizer, arguments.rounds)
        for name in CONTENDERS:
            cells = []
            for size in (1, BATCH):
                ratios = [serial / own for serial, own in zip(times[SERIAL, size], times[name, size], strict=True)]
                cells.append(f"{statistics.median(ratios):.1f}× ({statistics.median(times[name, size]):.2f} s)")
            print(f"| {kind} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
