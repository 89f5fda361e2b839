"""`map` under rate limits and an outage: prompts that fail, the share of the allowed rate used, and requests wasted.

It runs on a virtual clock. With `--sockets` it runs in real time over HTTP instead, all cases at once.
"""

import asyncio
import logging
import math
import sys
import time
from contextlib import ExitStack

import trio
import trio.testing

from jsonrail import Client, Regex, Remote, Usage
from jsonrail.testing import Reply, ScriptedServer
from tests.benchmarks.contenders import print_table
from tests.support.limited import FixedWindow, Limited, SlidingWindow, TokenBucket

LIMITS = {
    "5 requests a second": (5, 1, {}),
    "60 requests a minute": (60, 60, {}),
    "30,000 tokens a minute": (30_000, 60, {"by_tokens": True}),
    "5 a second, and a 60 s outage": (5, 1, {"outage": (20, 80)}),
    "1 request a second": (1, 1, {}),
    "3,000 tokens a second": (3_000, 1, {"by_tokens": True}),
}
SCHEMES = {"Token bucket": TokenBucket, "Fixed window": FixedWindow, "Sliding window": SlidingWindow}
PROMPTS = 400


def cell(outcomes, share, model):
    failed = sum(isinstance(outcome, Exception) for outcome in outcomes)
    return f"{failed} / {share:.0%} / {model.wasted / model.requests:.0%}"


async def virtually(model):
    outcomes = await Client(model).map(["Go"] * PROMPTS, Regex("1"))
    return cell(outcomes, model.share_of_rate(), model)


def over_http(model):
    """Return a script that answers as `model` would."""

    def answer(request):
        model.started = model.started or time.monotonic()
        model.requests += 1
        now, tokens = time.monotonic() - model.started, model.random.randint(100, 900)
        cost = tokens if model.by_tokens else 1
        if model.outage and model.outage[0] <= now < model.outage[1]:
            model.wasted += 1
            return Reply(status=503)
        if wait := model.limiter.wait_for(cost, now):
            model.wasted += 1
            return Reply(status=429, headers={"retry-after": str(math.ceil(wait))} if model.retry_after else {})
        model.used += cost
        return Reply("1", wait=model.latency, usage=Usage(tokens - 1, 1))

    return answer


async def in_real_time(model, server):
    async with Client(Remote("m", base_url=server.base_url, dialect="generic")) as client:
        outcomes = await client.map(["Go"] * PROMPTS, Regex("1"))
    return cell(outcomes, model.share_of_rate(), model)


async def all_in_real_time(models):
    with ExitStack() as stack:
        servers = [stack.enter_context(ScriptedServer(over_http(model))) for model in models]
        return await asyncio.gather(*map(in_real_time, models, servers))


def main():
    logging.disable(logging.WARNING)
    sockets = "--sockets" in sys.argv
    limits = dict(list(LIMITS.items())[:4]) if sockets else LIMITS
    schemes = {"Token bucket": TokenBucket, "Fixed window": FixedWindow} if sockets else SCHEMES
    cases = [(name, retry_after) for name in limits for retry_after in (True, False)]
    models = []
    for name, retry_after in cases:
        limit, seconds, server = limits[name]
        models += [Limited(scheme(limit, seconds), retry_after=retry_after, **server) for scheme in schemes.values()]
    if sockets:
        cells = iter(asyncio.run(all_in_real_time(models)))
    else:
        cells = (trio.run(virtually, model, clock=trio.testing.MockClock(autojump_threshold=0)) for model in models)
    rows = [[name, "yes" if retry_after else "no", *(next(cells) for _ in schemes)] for name, retry_after in cases]
    print("Each cell is: prompts that failed / share of the allowed rate used / requests wasted.\n")
    print_table(["Limit", "Retry-After", *schemes], rows)


if __name__ == "__main__":
    main()
