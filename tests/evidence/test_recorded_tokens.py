"""The tokens of real servers' replies, matched to their text."""

import json
import re

import pytest

from jsonrail._evidence._alignment import logprobs_by_pointer
from jsonrail.backends import Request
from tests.remote.wire import MESSAGES, replaying
from tests.support import needs

pytestmark = pytest.mark.anyio


async def replay(record):
    """The text, the reasoning and the tokens of a recorded reply."""
    body = record["body"] if isinstance(record["body"], str) else json.dumps(record["body"])
    dialect = "ollama" if record["protocol"] == "ollama" else "generic"
    remote = replaying([body.encode()], dialect, headers={"content-type": record["headers"].get("content-type", "")})
    deltas = [delta async for delta in remote.stream(Request(MESSAGES, logprobs=True))]
    await remote.aclose()
    text, reasoning = "".join(delta.text for delta in deltas), "".join(delta.reasoning for delta in deltas)
    return text, reasoning, [token for delta in deltas for token in delta.logprobs]


async def test_every_word_of_the_recorded_replies_gets_its_tokens():
    replies = 0
    for record in needs.corpus("recordings"):
        if record["protocol"] == "responses" or not re.search(r'logprobs?\\?": ?\[?-?\d', json.dumps(record["body"])):
            continue
        text, reasoning, tokens = await replay(record)
        words = {str(match.start()): match.span() for match in re.finditer(r"\S+", text)}
        if tokens and words:
            found = logprobs_by_pointer(tokens, text, reasoning, words)
            assert found.keys() == words.keys(), record["source"]
            replies += 1
    assert replies > 50
