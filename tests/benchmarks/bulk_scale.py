"""CPU time a task and peak memory, for tasks through `as_completed` and `jsonrail batch`, fresh and then resumed.

Each run has a process of its own, and a scripted model with no socket, so that only the bulk machinery is measured.
The numbers of tasks may be given as arguments.
"""

import asyncio
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from jsonrail import Client, Task
from jsonrail._cli import main as command
from jsonrail._cli._options import Model
from jsonrail.backends import Backend, Delta
from tests.benchmarks.contenders import print_table, setting

SIZES = (10_000, 100_000)
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class Instant(Backend):
    name = "instant"

    async def stream(self, request):
        yield Delta(text='{"n": 1}', finish="stop")


def as_completed(count, folder):
    async def run():
        tasks = (Task(f"Document {number}", id=number) for number in range(count))
        async with Client(Instant()).as_completed(tasks, SCHEMA, store=folder / "results.jsonl") as outcomes:
            async for _ in outcomes:
                pass

    asyncio.run(run())


def batch(count, folder):
    with (folder / "prompts.csv").open("w") as file:
        file.write("id,text\n")
        file.writelines(f"{number},Document {number}\n" for number in range(count))
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    arguments = ["batch", folder / "prompts.csv", folder / "results.jsonl", "-s", folder / "schema.json"]
    with mock.patch.object(Model, "client", mock.AsyncMock(return_value=Client(Instant()))):
        try:
            command([str(argument) for argument in arguments])
        except SystemExit as ended:
            if ended.code:
                raise


def measure(way, count):
    with tempfile.TemporaryDirectory() as folder:
        seconds = []
        for _ in "fresh", "resumed":
            started = time.process_time()
            way(count, Path(folder))
            seconds.append((time.process_time() - started) / count)
        with Path(folder, "results.jsonl").open() as records:
            assert sum('"value"' in record for record in records) == count
    return *seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    rows, sizes = [], [int(count) for count in sys.argv[1:]] or SIZES
    for way in (as_completed, batch):
        runs = []
        for count in sizes:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, resumed, megabytes = pool.apply(measure, (way, count))
            runs.append(seconds)
            figures = (
                f"{seconds * 1000:.2f} ms",
                f"{seconds / runs[0]:.2f}x",
                f"{resumed * 1000:.2f} ms",
                f"{megabytes:.0f} MB",
            )
            rows.append([way.__name__, f"{count:,}", *figures])
    print(setting(), "\n")
    print_table(["Through", "Tasks", "CPU a task", f"Against {sizes[0]:,}", "Resumed", "Peak memory"], rows)


if __name__ == "__main__":
    main()
