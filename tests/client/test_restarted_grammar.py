"""TGI restarts its grammar after 1,024 tokens. The server here is modelled on its source."""

import json

import pytest
from pydantic import BaseModel

from jsonrail import ConstraintIgnored, InvalidOutput, Remote, SyncClient
from jsonrail.testing import ScriptedServer

WORDS = " ".join(f"w{number}" for number in range(400))


class Note(BaseModel):
    text: str
    numbers: list[int]


SHORT = {"text": "a", "numbers": [1]}
LONG = {"text": WORDS, "numbers": [1, 2]}


def restarting_at(marker):
    def reply(request):
        if "long" not in str(request.json["messages"]):
            return json.dumps(SHORT)
        whole = json.dumps(LONG)
        if "response_format" not in request.json:
            return whole
        return whole[: whole.index(marker)] + json.dumps(SHORT)

    return reply


def client_of(server):
    return SyncClient(Remote("m", base_url=server.base_url), backoff=0)


@pytest.mark.parametrize("marker", ["w399", '"numbers"', "[1", "2]"], ids=["string", "key", "value", "item"])
def test_a_long_reply_is_asked_for_without_the_grammar_and_short_ones_keep_it(marker):
    with ScriptedServer(restarting_at(marker), dialect="tgi") as server, client_of(server) as client:
        for _ in range(3):
            result = client.generate("A long note.", Note)
            assert result.value == Note(**LONG)
            assert [attempt.mode for attempt in result.attempts] == ["full", "prompt"]
        assert [attempt.mode for attempt in client.generate("A note.", Note).attempts] == ["full"]


def test_the_error_names_the_cause():
    with (
        ScriptedServer(restarting_at("2]"), dialect="tgi") as server,
        client_of(server) as client,
        pytest.raises(InvalidOutput, match="restarts its grammar after 1,024 tokens"),
    ):
        client.generate("A long note.", Note, max_attempts=1)


def test_a_short_malformed_reply_is_still_blamed_on_the_server():
    with (
        ScriptedServer('{"text": 1}', dialect="tgi") as server,
        client_of(server) as client,
        pytest.raises(ConstraintIgnored),
    ):
        client.generate("A note.", Note, max_attempts=1)
