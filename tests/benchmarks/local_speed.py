"""Short extractions, alone and 16 at once, by the local engine and its peers. Contenders take turns on the same cases.

python -m tests.benchmarks.local_speed [--against generate outlines llama_server ollama] [--rounds N]
python -m tests.benchmarks.local_speed --device cuda --replay [--model FOLDER]

With --replay only the model's config and tokenizer are read. The weights are random, and every contender is made to
write the right answer's tokens, so the work is that of a real reply. Linux only, for the memory figures.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.benchmarks.local_contenders import BATCH, CONTENDERS, Setup
from tests.local.extractions import extractions, right_fields
from tests.support import needs

ALONE = 4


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


def random_copy(model, folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model), dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    return folder


def describe(device, dtype):
    """The processor, and the dtype that all in-process contenders get."""
    import torch

    from jsonrail.backends.local.loading._load import pick_dtype

    dtype = str(pick_dtype(dtype, torch.device(device))).removeprefix("torch.")
    if device != "cpu":
        return torch.cuda.get_device_name(), dtype
    name = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads", dtype


def race(names, setup, rounds):
    spawn, pipes = multiprocessing.get_context("spawn"), {}
    for name in names:
        pipes[name], theirs = spawn.Pipe()
        spawn.Process(target=serve, args=(name, setup, theirs)).start()
        theirs.close()
    turns = defaultdict(list)
    # Round 0 warms up. Every round has new cases, so that caches hold only the prefix that all cases share.
    for number in range(rounds + 1):
        cases = extractions(ALONE + BATCH, seed=number)
        for batch in [*([case] for case in cases[:ALONE]), cases[ALONE:]]:
            for name, pipe in pipes.items():
                pipe.send(batch)
                seconds, texts, counts = pipe.recv()
                right = sum(right_fields(text, value) for text, (_, value) in zip(texts, batch, strict=True))
                print(f"round {number}, {name}, {len(batch)} at once: {seconds:.2f} s", file=sys.stderr)
                if number:
                    turns[name, len(batch)].append((seconds, right, counts))
    memory = {}
    for name, pipe in pipes.items():
        pipe.send(None)
        memory[name] = pipe.recv()
    return turns, memory


def report(names, turns, memory, rounds):
    print("| Contender | Alone, s | Speed | 16 at once, s | Speed | Right fields | Tokens a pass | Peak memory, MB |")
    for name in names:
        cells = [name]
        for size in (1, BATCH):
            times, base = ([turn[0] for turn in turns[each, size]] for each in (name, "generate"))
            ratios = [theirs / ours for ours, theirs in zip(times, base, strict=True)]
            cells += [f"{statistics.median(times):.2f}"]
            cells += [f"{statistics.median(ratios):.1f}x ({min(ratios):.1f}-{max(ratios):.1f})"]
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
    parser.add_argument("--replay", action="store_true")
    arguments = parser.parse_args()
    names = list(dict.fromkeys(["jsonrail", "generate", *arguments.against]))
    if arguments.replay and len(names) > 2:
        parser.error("only generate can replay tokens")
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    processor, dtype = describe(arguments.device, arguments.dtype)
    with ExitStack() as stack:
        model = arguments.model
        if arguments.replay:
            model = random_copy(model, stack.enter_context(tempfile.TemporaryDirectory()))
        turns, memory = race(names, Setup(model, arguments.device, dtype, arguments.replay), arguments.rounds)
    print(f"\n{arguments.model}{', replayed' if arguments.replay else ''}, {dtype}, {processor}")
    report(names, turns, memory, arguments.rounds)


if __name__ == "__main__":
    main()
