"""The guard's own CPU time and peak memory for each character, verdict included, against the size of the reply."""

import json
import random
import time
import tracemalloc
from typing import Literal

from pydantic import BaseModel

from jsonrail import Guard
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


def peak_bytes(function, *arguments):
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def row(output, parse, text):
    """Microseconds, then peak bytes, for each character: the guard's and those of parsing the text whole."""
    times = [microseconds(output, text, piece) for piece in (4, 2048)]
    arriving = (text[start : start + 4] for start in range(0, len(text), 4))
    peaks = peak_bytes(read, output, arriving), peak_bytes(parse, text)
    return [*(f"{time:.2f}" for time in times), *(f"{peak / len(text):.0f}" for peak in peaks)]


def main():
    pick = random.Random(0).choice
    print("| Reply | Output | Size | µs, pieces of 4 | µs, pieces of 2,048 | Peak bytes | Peak bytes, parsed whole |")
    print("|---" * 7 + "|")
    for name, model, make in (("List", Invoice, long_list), ("String", Essay, long_string)):
        outputs = ("model", model, model.model_validate_json), ("schema", model.model_json_schema(), json.loads)
        for kind, output, parse in outputs:
            for label, size in (("10 KB", 10_000), ("100 KB", 100_000), ("1 MB", 1_000_000)):
                print("|", " | ".join((name, kind, label, *row(output, parse, make(size, pick)))), "|", flush=True)


if __name__ == "__main__":
    main()
