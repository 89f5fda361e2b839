"""What second requests for quoted values cost and bring, against the last release, which makes none.

The default model extracts a labelled corpus, with every field quoted and no evidence. Each tree runs in a process
of its own, and the two take turns on the same rows. The exit status is 1 if this tree misses one of its limits.
"""

import argparse
import os
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager

import jsonrail
from tests.benchmarks import against_release, contenders
from tests.benchmarks import evidence_data as data
from tests.local.driving import engine_of, together, watch
from tests.support import release

MAX_CPU_RATIO, MAX_F1_LOSS, MAX_FAILED_SHARE = 1.5, 0.02, 0.03


@asynccontextmanager
async def quoted_calls(dtype):
    """Give a function that extracts some rows at once, and returns their values and what they cost."""
    local = jsonrail.Local(device="cpu", dtype=dtype)
    passes = watch((await engine_of(local)).runner)

    async def extract(rows):
        passes.clear()
        started = time.process_time()
        results = await together(*(client.generate(row.text, row.quoted_schema, system=row.task) for row in rows))
        cost = Counter({"CPU seconds": time.process_time() - started, "Passes": len(passes)})
        cost["Tokens fed"] = sum(len(feed.tokens) for feeds in passes for feed in feeds)
        for result in results:
            if isinstance(result, Exception) and not isinstance(result, jsonrail.OutputError):
                raise result
            cost.update({"Requests": len(result.attempts), "Failed calls": isinstance(result, Exception)})
        return [{} if isinstance(result, Exception) else result.value for result in results], cost

    async with jsonrail.Client(local, max_tokens=220, timeouts=jsonrail.Timeouts(None, None, None)) as client:
        yield extract


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=release.RELEASE, metavar="COMMIT")
    parser.add_argument("--corpus", choices=["requests", "receipts"], default="requests")
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument("--rows", type=int, default=175, help="the most rows to take")
    parser.add_argument("--at-once", type=int, default=16, help="how many calls a tree makes in one turn")
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    print(f"{contenders.setting()}, against {arguments.against}\n")

    rows = getattr(data, arguments.corpus)(arguments.part, arguments.rows)
    values, costs = ([], []), (Counter(), Counter())
    with (
        release.unpacked(arguments.against) as old_tree,
        against_release.workers(old_tree, quoted_calls, arguments.dtype) as pair,
    ):
        for first in range(0, len(rows), arguments.at_once):
            for tree, (more_values, cost) in enumerate(pair.run(rows[first : first + arguments.at_once])):
                values[tree].extend(more_values)
                costs[tree].update(cost)

    old, new = costs
    old_f1, new_f1 = (data.f1(rows, each) for each in values)
    table = [[name, f"{old[name]:,.0f}", f"{new[name]:,.0f}"] for name in new]
    contenders.print_table(
        [f"{len(rows)} rows", "Release", "This tree"], [*table, ["F1", f"{old_f1:.3f}", f"{new_f1:.3f}"]]
    )
    ratio = new["CPU seconds"] / old["CPU seconds"]
    print(f"This tree takes {ratio:.2f} times the CPU.")
    if ratio > MAX_CPU_RATIO or old_f1 - new_f1 > MAX_F1_LOSS or new["Failed calls"] > MAX_FAILED_SHARE * len(rows):
        sys.exit("This tree is too slow, too often wrong, or fails too often.")


if __name__ == "__main__":
    main()
