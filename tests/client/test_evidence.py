"""The options `evidence`, `source` and `samples`."""

import json
from collections.abc import Iterable
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, computed_field

from jsonrail import Client, ConfigError, InvalidOutput
from jsonrail.backends import Profile
from jsonrail.testing import Reply, ScriptedBackend
from tests.support.models import GOOD, HERO, WRONG_ENUM, Hero

pytestmark = pytest.mark.anyio

STORY = "🛡 The knight Ada wears plate."


async def test_values_are_looked_up_in_the_last_user_message_unless_a_source_is_given():
    client = Client(ScriptedBackend(GOOD), evidence=True, system="Ada?", examples=[("Ada", HERO)])
    for prompt, options in [(STORY, {}), ("Who is it?", {"source": STORY})]:
        result = await client.generate(prompt, Hero, **options)
        found = result.evidence["/name"]
        assert (result.source, STORY[found.start : found.end], found.agreement) == (STORY, "Ada", None)


async def test_a_stream_has_evidence_too_and_the_invented_value_is_the_doubtful_one():
    async with Client(ScriptedBackend('["Ada", "Zebedee"]')).stream(STORY, list[str], evidence=True) as stream:
        result = await stream.result()
    assert result.doubtful(1.01) == ["/1", "/0"]
    assert result.doubtful(0) == []


async def test_what_a_default_factory_made_has_evidence():
    class Knight(BaseModel):
        name: str
        id: UUID = Field(default_factory=uuid4)
        arms: list[str] = Field(default_factory=lambda: ["sword"])

        @computed_field
        def title(self) -> str:
            raise NotImplementedError

    client = Client(ScriptedBackend('[{"name": "Ada"}]'))
    result = await client.generate(STORY, list[Knight], evidence=True, samples=2)
    values = {pointer: found.value for pointer, found in result.evidence.items()}
    assert values == {"/0/name": "Ada", "/0/id": str(result.value[0].id), "/0/arms/0": "sword"}
    assert result.doubtful(0.5) == []


async def test_evidence_does_not_use_up_an_iterator_in_the_value():
    result = await Client(ScriptedBackend("[1, 2]")).generate(STORY, Iterable[int], evidence=True)
    assert list(result.value) == [1, 2]


async def test_a_call_without_evidence_asks_for_no_logprobs_and_says_how_to_get_it():
    backend = ScriptedBackend(GOOD)
    result = await Client(backend).generate(STORY, Hero)
    assert (backend.requests[0].logprobs, result.evidence) == (False, {})
    with pytest.raises(KeyError, match="evidence=True"):
        result.evidence["/name"]
    with pytest.raises(ConfigError, match="evidence=True"):
        result.doubtful(0.5)


def by_seed(*replies):
    return lambda request: replies[request.seed]


async def test_the_value_is_the_sample_that_agrees_most_with_the_others():
    heroes = [("Bea", "plate"), ("Ada", "leather"), ("Ada", "plate"), ("Ada", "plate")]
    backend = ScriptedBackend(by_seed(*(json.dumps({"name": name, "armor": armor}) for name, armor in heroes)))
    result = await Client(backend).generate(STORY, Hero, samples=4, seed=0)
    assert (result.value, result.text, len(result.attempts)) == (HERO, GOOD, 4)
    assert [found.agreement for found in result.evidence.values()] == [0.75, 0.75]


@pytest.mark.parametrize(
    ("greedy", "given", "temperatures"),
    [(True, None, [None, 0.7]), (False, None, [None, None]), (False, 0, [0, 0.7]), (True, 0.2, [0.2, 0.2])],
)
async def test_only_the_first_sample_may_be_greedy(greedy, given, temperatures):
    backend = ScriptedBackend(GOOD, _profile=Profile(greedy_by_default=greedy))
    await Client(backend).generate(STORY, Hero, samples=2, seed=0, temperature=given)
    by_number = sorted(backend.requests, key=lambda request: request.seed)
    assert [request.temperature for request in by_number] == temperatures


async def test_samples_run_at_once():
    def reply(request):
        open_streams.append(backend.open_streams)
        return Reply(GOOD, wait=0.2)

    open_streams, backend = [], ScriptedBackend(reply)
    await Client(backend).generate(STORY, Hero, samples=3)
    assert open_streams == [0, 1, 2]


async def test_a_failed_sample_has_no_vote_and_only_all_of_them_fail_the_call():
    client = Client(ScriptedBackend(by_seed(WRONG_ENUM, GOOD, GOOD)), max_attempts=1, seed=0)
    result = await client.generate(STORY, Hero, samples=3)
    assert (result.evidence["/name"].agreement, [bool(attempt.error) for attempt in result.attempts]) == (
        1,
        [True, False, False],
    )
    with pytest.raises(InvalidOutput) as caught:
        await Client(ScriptedBackend(WRONG_ENUM), max_attempts=1).generate(STORY, Hero, samples=3)
    assert len(caught.value.attempts) == 3


async def test_samples_cannot_be_streamed():
    with pytest.raises(ConfigError, match="cannot be streamed"):
        Client(ScriptedBackend(GOOD)).stream(STORY, Hero, samples=2)
