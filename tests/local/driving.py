"""Calling a `Local` without a client, and watching its forward passes."""

import anyio

from jsonrail.backends import Delta, JsonSchema, Request


async def ask(local, prompt, constraint=None, **settings):
    """The whole reply as one delta."""
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    whole = Delta()
    async with local.slot():
        async for delta in local.stream(Request(messages, constraint, **settings)):
            whole.text += delta.text
            whole.reasoning += delta.reasoning
            whole.logprobs = [*whole.logprobs, *delta.logprobs]
            whole.tool_calls = [*whole.tool_calls, *delta.tool_calls]
            whole.finish, whole.usage = delta.finish, delta.usage
    return whole


async def together(*calls):
    """Await all at once. Each gives its result or its exception, in order."""
    results = [None] * len(calls)

    async def run(index, call):
        try:
            results[index] = await call
        except Exception as error:
            results[index] = error

    async with anyio.create_task_group() as tasks:
        for index, call in enumerate(calls):
            tasks.start_soon(run, index, call)
    return results


async def engine_of(local):
    return await local._loader.engine()


def watch(runner):
    """A list that gets the feeds of every forward pass from now on."""
    passes, forward = [], runner.forward

    def recording(feeds):
        passes.append(list(feeds))
        return forward(feeds)

    runner.forward = recording
    return passes


def decode_steps(passes):
    """How many times a request took part in a pass and chose a token."""
    return sum(bool(feed.wanted) for feeds in passes for feed in feeds)


def steer(engine, wishes, gap=100):
    """Make the model want `wishes(prompt, reply so far)`: a list of tokens, best first. The passes stay real.

    `gap` is the difference between the logits of one token and the next.
    """
    import torch

    forward = engine.runner.forward

    def steered(feeds):
        logits = forward(feeds)
        replies = {slot.index: job.generation for job, slot in engine._scheduler.running.items()}
        contexts = [
            (replies[feed.slot], replies[feed.slot].tokens[: feed.start] + feed.tokens[: index + 1])
            for feed in feeds
            for index in feed.wanted
        ]
        cells = [
            (row, token, 1000 - gap * rank)
            for row, (reply, tokens) in enumerate(contexts)
            for rank, token in enumerate(wishes(tokens[: reply.prompt_length], tokens[reply.prompt_length :]))
        ]
        if cells:
            rows, tokens, values = torch.tensor(cells).to(logits.device, non_blocking=True).T
            logits[rows.long(), tokens.long()] = values.to(logits.dtype)
        return logits

    engine.runner.forward = steered


def ask_now(local, prompt, constraint=None, **settings):
    return anyio.run(lambda: ask(local, prompt, constraint, **settings))


def record(**properties):
    """A constraint for an object that has exactly these properties, each a type's name or a schema."""
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return JsonSchema(
        {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    )
