"""What a tenant's backend costs to make, and what blocking code pays for running its own code on its own thread."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Annotated

from pydantic import AfterValidator

from jsonrail import Client, Remote, SyncClient
from jsonrail.testing import Reply
from tests.benchmarks.contenders import print_table, server_process, setting

#: The replies, by their prompt, each with the number of calls in a round.
REPLIES = {
    "A short reply": (Reply("[1, 2, 3]"), 100),
    "4 KB at once": (Reply(json.dumps(list(range(800)))), 10),
    "1 KB, a frame every 5 ms": (Reply(json.dumps(list(range(220))), delay=0.005), 1),
}
OUTPUTS = {"No validator": list[int], "A validator": Annotated[list[int], AfterValidator(sorted)]}
ROUNDS = 5
VALIDATOR_SECONDS = 0.5


def answer(request):
    return REPLIES[request.json["messages"][-1]["content"].split("\n")[0]][0]


def cpu_seconds(work, count):
    started = time.process_time()
    for _ in range(count):
        work()
    return (time.process_time() - started) / count


def tenants():
    """These make no request."""
    remotes = {
        "openai": Remote("m", dialect="openai", api_key="a"),
        "azure": Remote("m", dialect="azure", base_url="https://example.openai.azure.com", api_key="a"),
        "vertex": Remote("m", dialect="vertex", project="p", region="us-east5", api_key="a"),
        "bedrock": Remote("m", dialect="bedrock", region="eu-west-1", api_key="a"),
    }
    for name, remote in remotes.items():
        rounds = [cpu_seconds(lambda r=remote: r.replace(api_key="b", model="n"), 1000) for _ in range(ROUNDS)]
        yield name, f"{median(rounds) * 1e6:.0f} µs"


def blocking_ratio(remote, prompt, output):
    count = REPLIES[prompt][1]

    async def awaited():
        for _ in range(count):
            await client.structured(prompt, output)

    def ratio():
        blocking = cpu_seconds(lambda: blocking_client.structured(prompt, output), count)
        return blocking * count / cpu_seconds(lambda: runner.run(awaited()), 1)

    with SyncClient(remote) as blocking_client, asyncio.Runner() as runner:
        client = Client(remote)
        ratio()
        return f"{median(ratio() for _ in range(ROUNDS)):.2f}"


def slow_validators(remote, threads):
    output = Annotated[list[int], AfterValidator(lambda _: time.sleep(VALIDATOR_SECONDS))]
    with SyncClient(remote) as client, ThreadPoolExecutor(threads) as pool:
        client.structured("A short reply", output)
        started = time.perf_counter()
        list(pool.map(lambda _: client.structured("A short reply", output), range(threads)))
        return time.perf_counter() - started


def main():
    print(setting(), "\n")
    print_table(["Dialect", "CPU time of `replace`"], tenants())
    with server_process(answer) as (base_url, _):
        remote = Remote("m", base_url=base_url, dialect="vllm")
        rows = [(prompt, *(blocking_ratio(remote, prompt, each) for each in OUTPUTS.values())) for prompt in REPLIES]
        print_table(["CPU time of `SyncClient`, over that of `Client`", *OUTPUTS], rows)
        ratio = slow_validators(remote, 6) / slow_validators(remote, 1)
        print(f"With a validator that waits {VALIDATOR_SECONDS} s, six threads take {ratio:.2f} times as long as one.")


if __name__ == "__main__":
    main()
