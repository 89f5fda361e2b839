"""Calls to a live server, with settings that suit a small model on a busy CPU."""

import json

from jsonrail import Client, Remote, Timeouts

_SETTINGS = {"temperature": 0, "seed": 1, "max_tokens": 250, "timeouts": Timeouts(300, 300, 500)}


def at(server, **arguments):
    return Remote(server.model, **{"base_url": server.base_url, "api_key": server.api_key} | arguments)


def client_of(remote, **settings):
    return Client(remote, **_SETTINGS | settings)


async def generate(server, prompt, output, **settings):
    async with client_of(at(server)) as client:
        return await client.generate(prompt, output, **settings)


def modes_of(result):
    return [attempt.mode for attempt in result.attempts]


def holding(value):
    return {"type": "object", "properties": {"value": value}, "required": ["value"]}


def by_example(question, answer, *topics):
    """A model this small fills an open list for ever, unless it has seen answers that end."""
    messages = []
    for topic in topics:
        messages.append({"role": "user", "content": question.format(topic)})
        messages.append({"role": "assistant", "content": json.dumps(answer(topic), ensure_ascii=False)})
    return messages[:-1]
