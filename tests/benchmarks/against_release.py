"""The client's CPU time and the local engine's speed in this tree, against the last release, in one run.

Each tree runs in a process of its own, and is driven through the public API. The two take turns on the same cases,
which are those of `client_cpu` and `local_speed`. The exit status is 1 if a median ratio is more than a tenth worse.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import statistics
import sys
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import jsonrail
from tests.benchmarks import client_cpu, contenders
from tests.local.extractions import SCHEMA, extractions, right_fields
from tests.support import needs, release

TOLERANCE = 1.1
#: The kilobytes of a reply, the seconds between its frames, and how many calls each tree makes in a round.
CLIENT_CASES = [(1, 0, 30), (10, 0, 10), (100, 0, 3), (client_cpu.PACED_KILOBYTES, 0.001, 1)]
#: In a round, each tree makes this many extractions one at a time, and then one batch.
ALONE, BATCH = 6, 16


@asynccontextmanager
async def client_calls(base_url):
    """Give a function that makes one streamed call, and returns its CPU seconds."""
    async with contenders.jsonrail(base_url, jsonrail.Timeouts()) as call:
        yield lambda name, *case: client_cpu.cpu_seconds(name, call, *case)


@asynccontextmanager
async def local_calls(model):
    """Give a function that extracts from some cases at once, and returns the seconds and the number of right fields."""

    async def extract(cases):
        started = time.perf_counter()
        results = await client.map([messages for messages, _ in cases], SCHEMA, concurrency=BATCH)
        seconds = time.perf_counter() - started
        right = 0
        for result, (_, value) in zip(results, cases, strict=True):
            if isinstance(result, jsonrail.OutputError):
                continue  # A call without a value has no right fields.
            if isinstance(result, Exception):
                raise result
            right += right_fields(json.dumps(result.value), value)
        return seconds, right

    # With dtype="auto" each tree would time the dtypes for itself, and the two might choose differently.
    local = jsonrail.Local(model, device="cpu", dtype="float32", max_batch=BATCH)
    async with jsonrail.Client(local, schema_in_prompt=False, max_tokens=96, max_attempts=1) as client:
        yield extract


def serve(tree, calls, argument, pipe):
    """The body of a worker: run each job that comes down the pipe, until `None` comes."""
    assert Path(jsonrail.__file__).is_relative_to(tree), f"{jsonrail.__file__} is not in {tree}"

    async def run():
        async with calls(argument) as call:
            while job := await asyncio.to_thread(pipe.recv):
                pipe.send(await call(*job))

    asyncio.run(run())


@contextmanager
def worker(tree, calls, argument):
    """Start a process that imports jsonrail from `tree`, and give a function that runs one job in it."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(tree, calls, argument, theirs))
    # A spawned process starts with its parent's sys.path.
    own_path = sys.path.copy()
    sys.path[:0] = release.source_folders(tree)
    process.start()
    sys.path[:] = own_path
    theirs.close()

    def run(*job):
        ours.send(job)
        return ours.recv()

    try:
        yield run
    finally:
        if process.is_alive():
            ours.send(None)
        process.join()


class Pair:
    """The workers of the release and of this tree. They swap places at every job, so that neither always goes first."""

    def __init__(self, old, new):
        self._old, self._new = old, new
        self._old_goes_first = False

    def run(self, *job):
        """The outcomes of one job in the release and in this tree."""
        self._old_goes_first = not self._old_goes_first
        if self._old_goes_first:
            return self._old(*job), self._new(*job)
        new = self._new(*job)
        return self._old(*job), new


@contextmanager
def workers(old_tree, calls, argument):
    with ExitStack() as stack:
        yield Pair(*(stack.enter_context(worker(tree, calls, argument)) for tree in (old_tree, release.ROOT)))


def client_times(old_tree, rounds):
    """The pairs of CPU times for each case. A process can be lucky throughout, so each round starts new ones."""
    outputs = [(name, shape) for shape in client_cpu.SHAPES for name in (client_cpu.AS_TYPE, client_cpu.AS_SCHEMA)]
    times = {}
    with contenders.server_process(client_cpu.answer) as (base_url, _):
        for _ in range(rounds):
            with workers(old_tree, client_calls, base_url) as pair:
                for name, shape in outputs:
                    pair.run(name, shape, 1)  # The first call compiles the output.
                    for kilobytes, delay, calls in CLIENT_CASES:
                        label = f"A long {shape}, {name.removeprefix('jsonrail, ')}, {kilobytes:,} KB"
                        if delay:
                            label += ", paced"
                        times.setdefault(label, []).extend(
                            pair.run(name, shape, kilobytes, delay) for _ in range(calls)
                        )
    return times


def local_times(old_tree, rounds, model):
    """The pairs of wall times for each size of batch, and how many fields the release and this tree got right."""
    times = {}
    old_right = new_right = 0
    with workers(old_tree, local_calls, model) as pair:
        pair.run(extractions(BATCH, seed=0))  # The first batch loads the model and fills the prefix cache.
        for number in range(1, rounds + 1):
            cases = extractions(ALONE + BATCH, seed=number)
            batches = [[case] for case in cases[:ALONE]] + [cases[ALONE:]]
            for batch in batches:
                (old_seconds, old_fields), (new_seconds, new_fields) = pair.run(batch)
                times.setdefault(f"{len(batch)} at once", []).append((old_seconds, new_seconds))
                old_right += old_fields
                new_right += new_fields
    return times, old_right, new_right


def report(title, times):
    """Print one table, and return the cases in which this tree is too slow."""
    rows, too_slow = [], []
    for label, pairs in times.items():
        ratios = [new / old for old, new in pairs]
        ratio = statistics.median(ratios)
        milliseconds = [f"{statistics.median(column) * 1000:,.1f}" for column in zip(*pairs, strict=True)]
        rows.append([label, *milliseconds, f"{ratio:.2f}x", f"{min(ratios):.2f}-{max(ratios):.2f}", len(pairs)])
        if ratio > TOLERANCE:
            too_slow.append(label)
    contenders.print_table([title, "Release, ms", "This tree, ms", "Median ratio", "Range", "Turns"], rows)
    return too_slow


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=release.RELEASE, metavar="COMMIT")
    parser.add_argument("--only", choices=["client", "local"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--model", default=needs.MODEL)
    arguments = parser.parse_args()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    print(f"{contenders.setting()}, against {arguments.against}\n")

    too_slow = []
    with release.unpacked(arguments.against) as old_tree:
        if arguments.only != "local":
            too_slow += report("Client CPU", client_times(old_tree, arguments.rounds))
        if arguments.only != "client":
            times, old_right, new_right = local_times(old_tree, arguments.rounds, arguments.model)
            too_slow += report(f"Local wall time, {arguments.model}", times)
            print(f"Right fields: {old_right} in the release, {new_right} in this tree.")
    if too_slow:
        sys.exit(f"More than a tenth slower than the release: {'; '.join(too_slow)}.")


if __name__ == "__main__":
    main()
