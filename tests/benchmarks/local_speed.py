"""The speed of the local engine and its peers, which take turns on the same cases. There are two parts:

- extraction: short extractions, alone and 16 at once.
- long: one request at a time, for free prose and for an extraction from a prompt of 2,000 tokens.

python -m tests.benchmarks.local_speed [--against generate outlines llama_server ollama] [--rounds N] [--only PART]

Linux only, for the memory figures. `local_gpu` is the benchmark that needs no weights.
"""

import argparse
import multiprocessing
import os
import random
import re
import statistics
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil

from tests.benchmarks.local_contenders import BATCH, CONTENDERS, Setup
from tests.local.extractions import extractions, right_fields
from tests.support import needs

ALONE = 4
LONG_PROMPT = 2000
TOPICS = ["a lighthouse keeper", "how bread is made", "a journey by night train", "why rivers bend", "the first map"]


def serve(name, setup, pipe):
    """Each contender has a process of its own, and so a peak of memory of its own."""
    with CONTENDERS[name](setup) as run:
        while cases := pipe.recv():
            start = time.perf_counter()
            texts = run(cases)
            pipe.send((time.perf_counter() - start, texts, setup.counts.pop() if setup.counts else None))
        pipe.send(peak_memory(setup.device, is_server=name in ("llama_server", "ollama")))


def peak_memory(device, *, is_server):
    if device != "cpu" and not is_server:
        import torch

        return torch.cuda.max_memory_allocated()
    processes = psutil.Process().children(recursive=True) if is_server else [psutil.Process()]
    return sum(
        1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{p.pid}/status").read_text())[1]) for p in processes
    )


def describe(device, dtype):
    """The processor, and the dtype that all in-process contenders get."""
    import torch

    from jsonrail.backends._local.loading._load import pick_dtype

    dtype = str(pick_dtype(dtype, torch.device(device))).removeprefix("torch.")
    if device != "cpu":
        return torch.cuda.get_device_name(), dtype
    name = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads", dtype


@contextmanager
def contenders(names, setup, memory):
    """Start the contenders, and give a function that has each run the same cases. `memory` gets their peaks."""
    spawn, pipes = multiprocessing.get_context("spawn"), {}
    for name in names:
        pipes[name], theirs = spawn.Pipe()
        spawn.Process(target=serve, args=(name, setup, theirs)).start()
        theirs.close()

    def take_turns(label, cases):
        for name, pipe in pipes.items():
            pipe.send(cases)
            seconds, texts, counts = pipe.recv()
            print(f"{label}, {name}: {seconds:.2f} s", file=sys.stderr)
            yield name, seconds, texts, counts

    try:
        yield take_turns
        for name, pipe in pipes.items():
            pipe.send(None)
            memory[name] = pipe.recv()
    finally:
        for pipe in pipes.values():
            pipe.close()


def race(names, setup, rounds):
    turns, memory = defaultdict(list), {}
    with contenders(names, setup, memory) as take_turns:
        # Round 0 warms up. Every round has new cases, so that caches hold only the prefix that all cases share.
        for number in range(rounds + 1):
            cases = extractions(ALONE + BATCH, seed=number)
            for batch in [*([case] for case in cases[:ALONE]), cases[ALONE:]]:
                for name, seconds, texts, counts in take_turns(f"round {number}, {len(batch)} at once", batch):
                    right = sum(right_fields(text, value) for text, (_, value) in zip(texts, batch, strict=True))
                    if number:
                        turns[name, len(batch)].append((seconds, right, counts))
    return turns, memory


def long_extraction(tokenizer, seed):
    """An extraction whose system prompt starts with a log that no cache has seen."""
    ((messages, value),) = extractions(1, seed)
    pick, log = random.Random(seed), ""
    while True:
        log += f"Order {pick.randrange(10**4)} left bay {pick.randrange(90)} with {pick.randrange(500)} crates.\n"
        padded = [{"role": "system", "content": log + messages[0]["content"]}, *messages[1:]]
        if len(tokenizer.apply_chat_template(padded, add_generation_prompt=True, return_dict=False)) >= LONG_PROMPT:
            return padded, value


def weights_reader(setup):
    """A function that times one read of as many bytes as the model's weights take in 16 bits."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        parameters = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(setup.model)).num_parameters()
    weights = torch.ones(parameters // 2, dtype=torch.float32, device=setup.device)

    def read():
        start = time.perf_counter()
        weights.sum().item()
        return time.perf_counter() - start

    return lambda: statistics.median(read() for _ in range(9))


def race_long(names, setup, rounds):
    """The seconds for each token of prose, for each long prompt and for reading the weights, and the prose itself."""
    from transformers import AutoTokenizer

    tokenizer, time_a_read = AutoTokenizer.from_pretrained(setup.model), weights_reader(setup)
    times, prose = defaultdict(list), defaultdict(list)
    with contenders(names, replace(setup, slots=1, context=2 * LONG_PROMPT), {}) as take_turns:
        list(take_turns("warming up", extractions(1)))
        for number in range(rounds):
            messages = [{"role": "user", "content": f"Write a long story about {TOPICS[number % len(TOPICS)]}."}]
            for name, seconds, (text,), _ in take_turns(f"round {number}, prose", [(messages, None)]):
                times[name, "prose"].append(seconds / len(tokenizer.encode(text, add_special_tokens=False)))
                prose[name].append(text)
            times["read"].append(time_a_read())
            for name, seconds, *_ in take_turns(f"round {number}, long prompt", [long_extraction(tokenizer, number)]):
                times[name, "prompt"].append(seconds)
    return times, prose


def ratio(numerators, denominators):
    """The median of the ratios of pairs, and their range."""
    ratios = [above / below for above, below in zip(numerators, denominators, strict=True)]
    return f"{statistics.median(ratios):.1f}x ({min(ratios):.1f}-{max(ratios):.1f})"


def report_long(names, times, prose):
    print(f"Reading the 16-bit weights once takes {1000 * statistics.median(times['read']):.1f} ms.")
    print("| Contender | Prose, ms a token | Speed | Time of a read | Same as generate | 2,000 tokens, s | Speed |")
    for name in names:
        same = sum(ours == theirs for ours, theirs in zip(prose[name], prose["generate"], strict=True))
        cells = [
            name,
            f"{1000 * statistics.median(times[name, 'prose']):.1f}",
            ratio(times["generate", "prose"], times[name, "prose"]),
            ratio(times[name, "prose"], times["read"]),
            f"{same}/{len(prose[name])}",
            f"{statistics.median(times[name, 'prompt']):.2f}",
            ratio(times["generate", "prompt"], times[name, "prompt"]),
        ]
        print("|", " | ".join(cells), "|")


def report(names, turns, memory, rounds):
    print("| Contender | Alone, s | Speed | 16 at once, s | Speed | Right fields | Tokens a pass | Peak memory, MB |")
    for name in names:
        cells = [name]
        for size in (1, BATCH):
            times, base = ([turn[0] for turn in turns[each, size]] for each in (name, "generate"))
            cells += [f"{statistics.median(times):.2f}", ratio(base, times)]
        right = sum(turn[1] for size in (1, BATCH) for turn in turns[name, size])
        counts = [turn[2] for turn in turns[name, 1] if turn[2]]
        cells += [f"{right}/{5 * rounds * (ALONE + BATCH)}"]
        cells += [f"{sum(tokens for tokens, _ in counts) / sum(passes for _, passes in counts):.1f}" if counts else "-"]
        print("|", " | ".join([*cells, f"{memory[name] / 1e6:,.0f}"]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=needs.MODEL)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--against", nargs="*", choices=list(CONTENDERS)[1:], default=[])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["extraction", "long"])
    arguments = parser.parse_args()
    names = list(dict.fromkeys(["jsonrail", "generate", *arguments.against]))
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    processor, dtype = describe(arguments.device, arguments.dtype)
    setup = Setup(arguments.model, arguments.device, dtype, replay=False)
    print(f"{arguments.model}, {dtype}, {processor}")
    if arguments.only != "long":
        report(names, *race(names, setup, arguments.rounds), arguments.rounds)
    if arguments.only != "extraction":
        report_long(names, *race_long(names, setup, arguments.rounds))


if __name__ == "__main__":
    main()
