"""The CPU time of typed partials and items against the size of the reply, beside plain partials and no view at all."""

import asyncio
import random
import time

from pydantic import TypeAdapter

from jsonrail import Client
from jsonrail.testing import Reply, ScriptedBackend
from tests.benchmarks.guard_cost import Essay, Invoice, Line, long_list, long_string

PIECE = 4
SIZES = {"10 KB": 10_000, "100 KB": 100_000, "1 MB": 1_000_000}
VIEWS = {
    "`partials()`": lambda stream: stream.partials(),
    "`partials(typed=True)`": lambda stream: stream.partials(typed=True),
    "`items(pointer, Line)`": lambda stream: stream.items("/lines", Line),
}


async def seconds(output, text, view=None):
    """The least of three calls' CPU times, and how many values the view gave."""
    times, count = [], 0
    for _ in range(3):
        started = time.process_time()
        async with Client(ScriptedBackend(Reply(text, chunk=PIECE))).stream("Go", output) as stream:
            count = sum([1 async for _ in view(stream)]) if view else 0
            await stream.result()
        times.append(time.process_time() - started)
    return min(times), count


def seconds_of_parsing_again(output, text):
    """What it takes to validate the whole text so far after each piece. Every hundredth piece stands for the others."""
    adapter, started = TypeAdapter(output), time.process_time()
    for end in range(50 * PIECE, len(text), 100 * PIECE):
        adapter.validate_json(text[:end], experimental_allow_partial=True)
    return (time.process_time() - started) * 100


async def main():
    pick = random.Random(0).choice
    print("| Reply | View |", " | ".join(SIZES), "|")
    print("|---" * (len(SIZES) + 2) + "|")
    for name, output, make in (("List", Invoice, long_list), ("String", Essay, long_string)):
        texts = [make(size, pick) for size in SIZES.values()]
        bases = [(await seconds(output, text))[0] for text in texts]
        per_character = (f"{base / len(text) * 1e6:.1f} µs" for base, text in zip(bases, texts, strict=True))
        print(f"| {name} | `result()` alone, for each character |", " | ".join(per_character), "|")
        for label, view in list(VIEWS.items())[: 3 if output is Invoice else 2]:
            runs = [await seconds(output, text, view) for text in texts]
            cells = (f"{taken / base:.2f}x ({count:,})" for (taken, count), base in zip(runs, bases, strict=True))
            print(f"| {name} | {label} |", " | ".join(cells), "|", flush=True)
        if output is Invoice:
            again = (seconds_of_parsing_again(dict[str, list[Line]], text) for text in texts[:2])
            cells = (f"{taken / base:.0f}x" for taken, base in zip(again, bases, strict=False))
            print(f"| {name} | Validating the text so far after each piece |", " | ".join(cells), "| |")


if __name__ == "__main__":
    asyncio.run(main())
