"""The longest time for which one large call holds the event loop.

A watcher asks to be woken every millisecond, and notes the CPU time that the whole process has used in between. That
counts a worker thread which keeps the interpreter's lock, and leaves out other programs on the machine. A run of the
garbage collector stops every thread, so the table also gives the longest stall without those.
"""

import asyncio
import gc
import json
import time
from typing import Annotated

from pydantic import BaseModel, TypeAdapter, create_model

from jsonrail import Client, Quoted, Remote
from jsonrail.testing import Reply
from tests.benchmarks.contenders import MODEL, print_table, server_process, setting


class Row(BaseModel):
    name: str
    n: int


def rows(count):
    return json.dumps([{"name": f"item {n}", "n": n} for n in range(count)])


def wide_schema():
    group = {f"key{key}": {"type": "string", "maxLength": 40} for key in range(10)}
    return {"type": "object", "properties": {f"group{n}": {"type": "object", "properties": group} for n in range(100)}}


def answer(request):
    word = request.json["messages"][-1]["content"].split()[0]
    if word == "Rows":
        return Reply(rows(42_000), chunk=10**7)
    if word == "Quote":
        return Reply(json.dumps([f"item {n}" for n in range(0, 30_000, 30)]), chunk=10**7)
    return {"Object": "{}", "List": "[]"}[word]


class CollectorClock:
    """Adds up the CPU time of the garbage collector."""

    finished, started = 0.0, None

    def __call__(self, phase, info):
        self.finished, self.started = self.seconds, time.process_time() if phase == "start" else None

    @property
    def seconds(self):
        # A worker thread can lose the interpreter's lock after a collection, before it has reported the end.
        return self.finished + (time.process_time() - self.started if self.started else 0.0)


async def longest_stall(call, collector):
    longest = longest_without_collector = 0.0

    async def watch():
        nonlocal longest, longest_without_collector
        while True:
            before, collector_before = time.process_time(), collector.seconds
            await asyncio.sleep(0.001)
            stall = time.process_time() - before
            longest = max(longest, stall)
            longest_without_collector = max(longest_without_collector, stall - (collector.seconds - collector_before))

    watcher = asyncio.create_task(watch())
    await asyncio.sleep(0.01)
    started = time.process_time()
    await call
    total = time.process_time() - started
    await asyncio.sleep(0.01)
    watcher.cancel()
    return [f"{seconds * 1000:.0f} ms" for seconds in (total, longest, longest_without_collector)]


async def collect():
    gc.collect()


async def validate(adapter, text):
    adapter.validate_json(text)


async def run(base_url):
    quoted = list[Annotated[str, Quoted()]]
    cases = {
        "A new JSON Schema of 1,000 properties": ("Object", wide_schema()),
        "A new Pydantic model of 1,000 fields": (
            "Object",
            create_model("Wide", **{f"f{n}": (int, 0) for n in range(1000)}),
        ),
        "A prompt with 480 KB of JSON": (f"List {rows(14_800)}", list[Row]),
        "A reply of 1.4 MB in one frame": ("Rows", list[Row]),
        "1,000 quoted values from a source of 1 MB": (f"Quote {rows(30_000)}", quoted),
    }
    async with Client(Remote(MODEL, base_url=base_url, dialect="vllm")) as client:
        for output in (list[Row], quoted):
            await client.structured("List nothing, so that all modules are loaded.", output)
        gc.collect()
        gc.callbacks.append(collector := CollectorClock())
        calls = {name: client.structured(*arguments) for name, arguments in cases.items()}
        calls["For comparison: Pydantic alone on the 1.4 MB"] = validate(TypeAdapter(list[Row]), rows(42_000))
        calls["For comparison: one `gc.collect()`"] = collect()
        return [[name, *await longest_stall(call, collector)] for name, call in calls.items()]


def main():
    with server_process(answer) as (base_url, _):
        table = asyncio.run(run(base_url))
    print(setting(), "\n")
    print_table(["Call", "CPU time", "Longest stall", "Without the collector"], table)


if __name__ == "__main__":
    main()
