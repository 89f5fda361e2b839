"""The client's CPU time and memory with partial results on, against bare httpx with `json.loads` on each frame."""

import argparse
import asyncio
import json
import random
import string
import time
import tracemalloc
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from statistics import median

import httpx
from pydantic import BaseModel

from jsonrail import Timeouts, Usage
from jsonrail.testing import Reply
from jsonrail.testing._frames import ChatFrames
from jsonrail.testing._script import pieces
from tests.benchmarks.contenders import MODEL, PEERS, jsonrail, print_table, server_process, setting

KILOBYTES = (1, 10, 30, 100, 1000)
PACED_KILOBYTES = 4
# A peer goes on to the next size only while one call takes it less CPU time than this.
PEER_SECONDS = 3.0
FLOOR, AS_TYPE, AS_SCHEMA = "httpx + json.loads", "jsonrail, Pydantic type", "jsonrail, JSON Schema"


class Line(BaseModel):
    id: int
    name: str
    price: float
    tags: list[str]


class Invoice(BaseModel):
    lines: list[Line]


class Essay(BaseModel):
    text: str


SHAPES = {"list": Invoice, "string": Essay}


@cache
def document(shape, kilobytes):
    chance = random.Random(0)

    def words(count):
        return ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(count)]

    parts, size = [], 0
    while size < kilobytes * 1000:
        line = {"id": len(parts), "name": " ".join(words(3)), "price": chance.randint(1, 9999) / 100, "tags": words(2)}
        parts.append(line if shape == "list" else " ".join(words(12)) + ".")
        size += len(json.dumps(parts[-1])) + 2 * (shape == "list")
    return json.dumps({"lines": parts} if shape == "list" else {"text": "\n".join(parts)})


@cache
def rendered(shape, kilobytes):
    """Frames made in advance, so that the server stays ahead of every client."""
    frames = ChatFrames(Reply(), {"model": MODEL}, "generic")
    body = [frames.piece("text", piece) for piece in pieces(document(shape, kilobytes), 4)]
    return [frame.encode() for frame in (frames.start(), *body, frames.finish(Usage()), frames.done())]


def answer(request):
    content = request.json["messages"][-1]["content"]
    shape, kilobytes, delay = content.split()[:3]
    return Reply(raw=rendered(shape, int(kilobytes)), delay=float(delay))


@asynccontextmanager
async def floor(base_url, timeouts):
    async def call(prompt, output):
        body, texts = {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "stream": True}, []
        async with client.stream("POST", f"{base_url}/chat/completions", json=body) as response:
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    texts.append(json.loads(line[6:])["choices"][0]["delta"].get("content", ""))
        return json.loads("".join(texts))

    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        yield call


async def cpu_seconds(name, call, shape, kilobytes, delay=0.0):
    output = SHAPES[shape].model_json_schema() if name == AS_SCHEMA else SHAPES[shape]
    started = time.process_time()
    value = await call(f"{shape} {kilobytes} {delay}", output)
    seconds = time.process_time() - started
    assert (value.model_dump() if isinstance(value, BaseModel) else value) == json.loads(document(shape, kilobytes))
    return seconds


async def in_turns(calls, shape, kilobytes, delay=0.0):
    """Median CPU seconds. The contenders take turns, since a machine drifts. A slow call is not repeated."""
    runs = {name: [] for name in calls}
    for _ in range(3 if kilobytes >= 1000 or delay else 7):
        for name, call in calls.items():
            if name not in PEERS or sum(runs[name]) < 1:
                runs[name].append(await cpu_seconds(name, call, shape, kilobytes, delay))
    return {name: median(seconds) for name, seconds in runs.items()}


async def peak_bytes(call, shape, kilobytes):
    tracemalloc.start()
    await call(f"{shape} {kilobytes} 0", SHAPES[shape])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


async def measure(base_url, peers):
    contenders = {FLOOR: floor, AS_TYPE: jsonrail, AS_SCHEMA: jsonrail, **peers}
    curves, memory = {}, []
    async with AsyncExitStack() as stack:
        calls = {name: await stack.enter_async_context(make(base_url, Timeouts())) for name, make in contenders.items()}
        for shape, output in SHAPES.items():
            for name, call in calls.items():
                await cpu_seconds(name, call, shape, 1)
            left, columns = dict(calls), {}
            for size in KILOBYTES:
                columns[size] = await in_turns(left, shape, size)
                left = {n: call for n, call in left.items() if n not in PEERS or columns[size][n] < PEER_SECONDS}
            curves[shape] = columns
            paced = await in_turns(calls, shape, PACED_KILOBYTES, delay=0.001)
            print_costs(shape, contenders, [*columns.items(), (PACED_KILOBYTES, paced)])

            text = document(shape, KILOBYTES[-1])
            tracemalloc.start()
            value = output.model_validate_json(text)
            sizes = [tracemalloc.get_traced_memory()[0]]
            tracemalloc.stop()
            del value
            sizes += [await peak_bytes(calls[name], shape, KILOBYTES[-1]) for name in (FLOOR, AS_TYPE)]
            memory.append([f"A long {shape}", *(f"{size / len(text):.1f}x" for size in sizes)])
    print_table(["Peak memory over the text's size, 1 MB", "The value alone", FLOOR, AS_TYPE], memory)
    return curves


def print_costs(shape, names, columns):
    def cell(name, kilobytes, seconds):
        if name == FLOOR:
            return f"{seconds[name] / (len(document(shape, kilobytes)) / 4) * 1e6:.0f} µs a frame"
        return f"{seconds[name] / seconds[FLOOR]:.2f}x" if name in seconds else ""

    header = [f"A long {shape}", *(f"{size:,} KB" for size in KILOBYTES), f"{PACED_KILOBYTES} KB, paced"]
    print_table(header, [[name, *(cell(name, *column) for column in columns)] for name in names])


def plot(curves, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "plot", "font.family": "sans-serif"})
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for panel, (shape, columns) in zip(panels, curves.items(), strict=True):
        for name in columns[KILOBYTES[0]]:
            sizes = [size for size in columns if name in columns[size]]
            style = {"color": "grey", "linestyle": "--"} if name == FLOOR else {"marker": "."}
            panel.loglog(sizes, [columns[size][name] * 1000 for size in sizes], label=name, **style)
        panel.set(title=f"A long {shape}", xlabel="Reply, KB")
        panel.minorticks_off()
        for axis in panel.xaxis, panel.yaxis:
            axis.set_major_formatter("{x:,.0f}")
    panels[0].set_ylabel("Client CPU, ms")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--plot", metavar="FILE.svg")
    arguments = parser.parse_args()
    peers = {} if arguments.no_peers else PEERS
    print(setting(peers), "\n")
    with server_process(answer) as (base_url, _):
        curves = asyncio.run(measure(base_url, peers))
    if arguments.plot:
        plot(curves, arguments.plot)


if __name__ == "__main__":
    main()
