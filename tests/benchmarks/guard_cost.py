"""The guard's own CPU time for each character, verdict included, against the size of the reply."""

import json
import random
import time
import tracemalloc
from typing import Literal

from pydantic import BaseModel

from jsonrail.guard import Guard
from tests.guard.feeding import pieces


class Line(BaseModel):
    id: int
    name: str
    price: float
    unit: Literal["kg", "box", "each"]
    tags: list[str]


class Invoice(BaseModel):
    lines: list[Line]


class Essay(BaseModel):
    text: str


WORDS = ["alder", "birch", "cedar", "dogwood", "elm", "fir", "ginkgo", "hazel", "ironwood", "juniper", "larch"]


def long_list(size, pick):
    lines = [
        {
            "id": n,
            "name": f"{pick(WORDS)} {n}",
            "price": n % 997 / 4,
            "unit": pick(["kg", "box"]),
            "tags": [pick(WORDS)],
        }
        for n in range(size // 84)
    ]
    return json.dumps({"lines": lines})


def long_string(size, pick):
    return json.dumps({"text": "".join(pick(WORDS) + pick(" " * 15 + "\n") for _ in range(size * 10 // 65))})


def read(output, parts):
    guard = Guard(output)
    for part in parts:
        guard.feed(part)
    guard.finish()


def microseconds(output, text, piece):
    parts, times = pieces(text, piece), []
    for _ in range(max(3_000_000 // len(text) // 10, 3)):
        started = time.process_time()
        read(output, parts)
        times.append(time.process_time() - started)
    return min(times) / len(text) * 1e6


def peak_memory(output, text):
    parts = pieces(text, 2048)
    tracemalloc.start()
    read(output, parts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / len(text)


def main():
    pick, sizes = random.Random(0).choice, (10_000, 100_000, 1_000_000)
    print("| Reply | Output | Piece | 10 KB | 100 KB | 1 MB | Peak memory / reply |\n|---|---|---|---|---|---|---|")
    for name, model, make in (("List", Invoice, long_list), ("String", Essay, long_string)):
        texts = [make(size, pick) for size in sizes]
        for kind, output in (("model", model), ("schema", model.model_json_schema())):
            for piece in (2048, 4):
                costs = " | ".join(f"{microseconds(output, text, piece):.2f}" for text in texts)
                print(f"| {name} | {kind} | {piece} | {costs} | {peak_memory(output, texts[1]):.0f} |")


if __name__ == "__main__":
    main()
