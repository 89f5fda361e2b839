"""`map` under rate limits and an outage: prompts that fail, the share of the allowed rate used, and requests wasted.

It runs on a virtual clock. With `--sockets` it runs in real time over HTTP instead, all cases at once. With `--best` it
shows what a short window of tokens allows a client that knows the limit, but not what each request will use.
`--crowd` raises the concurrency from 16 to 200. `--bad` shows what prompts that are always refused cost the others.
"""

import asyncio
import logging
import math
import random
import sys
import time
from contextlib import ExitStack

import trio
import trio.testing

from jsonrail import Client, Regex, Remote, Usage
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.benchmarks.contenders import print_table
from tests.support.limited import FixedWindow, Limited, SlidingWindow, TokenBucket, refusing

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
CONCURRENCY = 200 if "--crowd" in sys.argv else 16


def cell(outcomes, share, model):
    failed = sum(isinstance(outcome, Exception) for outcome in outcomes)
    return f"{failed} / {share:.0%} / {model.wasted / model.requests:.0%}"


async def virtually(model):
    outcomes = await Client(model).map(["Go"] * PROMPTS, Regex("1"), concurrency=CONCURRENCY)
    return cell(outcomes, model.share_of_rate(), model)


def over_http(model):
    """Return a script that answers as `model` would."""

    def answer(request):
        model.started = model.started or time.monotonic()
        model.requests += 1
        now, tokens = time.monotonic() - model.started, model.tokens_for(request.json["messages"])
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
        outcomes = await client.map(["Go"] * PROMPTS, Regex("1"), concurrency=CONCURRENCY)
    return cell(outcomes, model.share_of_rate(), model)


async def all_in_real_time(models):
    with ExitStack() as stack:
        servers = [stack.enter_context(ScriptedServer(over_http(model))) for model in models]
        return await asyncio.gather(*map(in_real_time, models, servers))


def fixed_schedule(limiter, group, seconds, retry_after):
    """Send `group` requests at once every so many `seconds`. Return the shares of the rate used and of them wasted."""
    rng = random.Random(0)
    now = used = sent = wasted = 0
    while sent < 5000:
        due = now + seconds
        for arrival in sorted(now + rng.uniform(0.01, 0.04) for _ in range(group)):
            tokens = rng.randint(100, 900)
            sent += 1
            if wait := limiter.wait_for(tokens, arrival):
                wasted += 1
                due = max(due, arrival + math.ceil(wait)) if retry_after else due
            else:
                used += tokens
        now = due
    return used / now / limiter.limit, wasted / sent


def print_best_schedules():
    schedules = {
        "An even pace": [(1, 10 / tenths) for tenths in range(30, 80)],
        "One burst in each window": [(group, seconds) for group in range(4, 9) for seconds in (1, 1.015, 1.03)],
    }
    rows = []
    for name, choices in schedules.items():
        for retry_after in (True, False):
            row = [name, "yes" if retry_after else "no"]
            for scheme in SCHEMES.values():
                shares = [fixed_schedule(scheme(3_000, 1), *choice, retry_after) for choice in choices]
                row.append(f"{max(used for used, wasted in shares if wasted <= 0.15):.0%}")
            rows.append(row)
    print("The largest share of 3,000 tokens a second that can be used while at most 15% of requests are wasted.\n")
    print_table(["Schedule", "Retry-After", *SCHEMES], rows)


def seconds_taken(model, bad=()):
    async def run():
        outcomes = await Client(model).map(["Bad" if n in bad else "Go" for n in range(PROMPTS)], Regex("1"))
        assert {n for n, outcome in enumerate(outcomes) if isinstance(outcome, Exception)} == set(bad)
        return trio.current_time()

    return trio.run(run, clock=trio.testing.MockClock(autojump_threshold=0))


def print_cost_of_bad_prompts():
    usual = seconds_taken(refusing(500))
    places = {"At random": random.Random(7).sample(range(PROMPTS), PROMPTS // 20), "In a row": range(100, 120)}
    refusals = {
        "500": (500, {}),
        "403": (403, {}),
        "429": (429, {}),
        "Retry-After: 1": (429, {"retry-after": "1"}),
    }
    rows = [
        [
            name,
            *(
                f"{seconds_taken(refusing(status, headers=headers), bad) / usual:.2f}"
                for status, headers in refusals.values()
            ),
        ]
        for name, bad in places.items()
    ]
    print(f"The time of a run with 5% bad prompts, against the {usual:.0f} s of one without.\n")
    print_table(["Bad prompts", *refusals], rows)
    good, pause = Reply("1", wait=1), Reply(status=429, headers={"retry-after": "60"})
    cost = seconds_taken(ScriptedBackend(*[good] * 100, pause, good)) - usual
    print(f"One 429 with Retry-After: 60 costs {cost:.0f} s.")


def main():
    if "--best" in sys.argv:
        print_best_schedules()
        return
    logging.disable(logging.WARNING)
    if "--bad" in sys.argv:
        print_cost_of_bad_prompts()
        return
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
