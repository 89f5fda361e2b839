"""Client CPU time a stream with 50, 500 and 5,000 streams at once. Fails on a false timeout or any other error."""

import asyncio
import resource
import sys
import time

from jsonrail import Client, JsonrailError, Remote, Timeouts
from jsonrail.testing import Reply
from tests.benchmarks.contenders import MODEL, print_table, server_process, setting
from tests.support.faults import GOOD, NOTE, Note

STREAMS = (50, 500, 5000)
TIMEOUTS = Timeouts(first_token=6, between_tokens=6)
#: Seconds between tokens. Slow replies last long enough for every stream to be open at once.
PACES = {"A token in 3 s": 3.0, "Full speed": 0.0}


def answer(request):
    return Reply(GOOD, delay=float(request.json["messages"][-1]["content"]))


async def run(base_url, streams, pace):
    remote = Remote(MODEL, base_url=base_url, dialect="generic", max_connections=streams)
    async with Client(remote, timeouts=TIMEOUTS, max_attempts=1) as client:
        await client.structured("0", Note)
        started = time.process_time()
        outcomes = await client.map([str(pace)] * streams, Note, concurrency=streams)
        seconds = time.process_time() - started
    results = [outcome for outcome in outcomes if not isinstance(outcome, JsonrailError)]
    assert all(result.value == NOTE for result in results)
    slowest = max(result.attempts[0].timings.first_token for result in results) - pace
    return seconds / streams, slowest, streams - len(results)


def main():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(STREAMS) + 1000, hard))
    rows = []
    with server_process(answer) as (base_url, peak):
        for name, pace in PACES.items():
            costs = []
            for streams in STREAMS:
                cost, slowest, errors = asyncio.run(run(base_url, streams, pace))
                costs.append(cost)
                figures = f"{cost * 1000:.2f} ms", f"{cost / costs[0]:.2f}x", f"{slowest:.2f} s"
                rows.append([name, f"{streams:,}", f"{peak():,}", *figures, errors])
    print(setting(), "\n")
    header = ["Replies", "Streams", "Most sockets open", "CPU a stream", "Against 50", "Worst delay of a first token"]
    print_table([*header, "Errors"], rows)
    sys.exit(any(row[-1] for row in rows))


if __name__ == "__main__":
    main()
