"""Servers with rate limits and outages, for a virtual clock or a real one."""

import math
import random
from collections import deque

import anyio

from jsonrail import RateLimited, ServerError, Usage
from jsonrail.backends import Backend, Delta, Quota
from jsonrail.testing import Reply, ScriptedBackend


class TokenBucket:
    """Refills steadily, and holds what `limit` allows in `seconds`."""

    def __init__(self, limit, seconds):
        self.limit, self.seconds = limit, seconds
        self.level, self.at = limit, 0.0

    def wait_for(self, cost, now):
        """Take `cost` and return 0, or return the seconds until it could be taken."""
        self.level, self.at = min(self.limit, self.level + (now - self.at) * self.limit / self.seconds), now
        if self.level < cost - 1e-9:
            return (cost - self.level) * self.seconds / self.limit
        self.level -= cost
        return 0


class FixedWindow:
    def __init__(self, limit, seconds):
        self.limit, self.seconds = limit, seconds
        self.window, self.used = 0, 0

    def wait_for(self, cost, now):
        if now // self.seconds != self.window:
            self.window, self.used = now // self.seconds, 0
        if self.used + cost > self.limit:
            return (self.window + 1) * self.seconds - now
        self.used += cost
        return 0


class SlidingWindow:
    def __init__(self, limit, seconds):
        self.limit, self.seconds = limit, seconds
        self.taken = deque()

    def wait_for(self, cost, now):
        while self.taken and self.taken[0][0] <= now - self.seconds:
            self.taken.popleft()
        excess = sum(amount for _, amount in self.taken) + cost - self.limit
        if excess <= 0:
            self.taken.append((now, cost))
            return 0
        for at, amount in self.taken:
            excess -= amount
            if excess <= 0:
                return max(at + self.seconds - now, 1e-6)
        return self.seconds


class Limited(Backend):
    """Answers "1" after about `latency` seconds, unless its limiter or an outage refuses the request.

    A prompt that is a number uses that many tokens. Any other request uses from 100 to 900.
    """

    name = "limited"

    def __init__(self, limiter=None, *, retry_after=True, by_tokens=False, latency=0.5, outage=None, status=503):
        self.limiter, self.retry_after, self.by_tokens = limiter, retry_after, by_tokens
        self.latency, self.outage, self.status = latency, outage, status
        self.sends_quotas = False
        self.requests = self.wasted = self.used = 0
        self.random = random.Random(0)
        self.started = None

    async def stream(self, request):
        if self.started is None:
            self.started = anyio.current_time()
        self.requests += 1
        await anyio.sleep(self.random.uniform(0.01, 0.04))
        now = anyio.current_time() - self.started
        if self.outage and self.outage[0] <= now < self.outage[1]:
            self.wasted += 1
            raise ServerError("Down.", status=self.status, retryable=True)
        tokens = self.tokens_for(request.messages)
        cost = tokens if self.by_tokens else 1
        if self.limiter and (wait := self.limiter.wait_for(cost, now)):
            self.wasted += 1
            retry_after = math.ceil(wait) if self.retry_after else None
            raise RateLimited("Slow down.", status=429, retryable=True, retry_after=retry_after)
        self.used += cost
        if self.sends_quotas:
            bucket = self.limiter
            resets_in = (bucket.limit - bucket.level) * bucket.seconds / bucket.limit
            yield Delta(
                quotas=[Quota("tokens" if self.by_tokens else "requests", bucket.limit, bucket.level, resets_in)]
            )
        await anyio.sleep(self.latency * self.random.uniform(0.5, 1.5))
        yield Delta(text="1", finish="stop", usage=Usage(tokens - 1, 1))

    def tokens_for(self, messages):
        prompt = messages[-1]["content"].split()[0]
        return int(prompt) if prompt.isdigit() else self.random.randint(100, 900)

    def share_of_rate(self):
        """What has been used, against what the limit's steady rate allows in the time that the server was up."""
        seconds = anyio.current_time() - self.started
        if self.outage:
            seconds -= self.outage[1] - self.outage[0]
        return self.used / (seconds * self.limiter.limit / self.limiter.seconds)


def refusing(status, *, latency=1.0, headers=None):
    """A server with no limit, which always refuses the prompt "Bad"."""

    def reply(request):
        if request.messages[-1]["content"].startswith("Bad"):
            return Reply(status=status, headers=headers or {}, wait=0.05)
        return Reply("1", wait=latency)

    return ScriptedBackend(reply)
