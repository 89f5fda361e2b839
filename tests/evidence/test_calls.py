"""Evidence from a whole call."""

import json
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel

from jsonrail import Client, Local, Quoted, Remote
from jsonrail.testing import Reply, ScriptedBackend
from tests.support import needs

pytestmark = pytest.mark.anyio

TEXT = "🚚 Send 12 crates\r\nto Oslo."


class Shipment(BaseModel):
    crates: int
    city: Annotated[str | None, Quoted()]
    urgent: bool


async def test_a_retry_names_the_passage_that_a_quoted_string_may_mean():
    backend = ScriptedBackend('"5/3/2024"', '"5 March 2024"')
    assert await Client(backend).structured("Due 5 March 2024", Annotated[str, Quoted()]) == "5 March 2024"
    assert 'The nearest there is "5 March 2024"' in backend.requests[1].messages[-1]["content"]
    assert "2024-03-05" not in str(backend.requests[1].messages)


async def test_a_retry_offers_the_passage_or_null_and_does_not_repeat_a_value_that_was_nearly_right():
    replies = [json.dumps({"crates": 12, "city": city, "urgent": False}) for city in ("Osloo", "Oslo")]
    backend = ScriptedBackend(*(Reply(text, chunk=2) for text in replies))
    assert (await Client(backend).structured(TEXT, Shipment)).city == "Oslo"
    assert '"city": "Oslo" or null' in backend.requests[1].messages[-1]["content"]
    assert backend.requests[1].messages[-2]["content"] == '{"crates": 12, "city": null, "urgent": false}'
    assert "Osloo" not in str(backend.requests[1].messages)


@pytest.mark.parametrize("kind", [str, date])
async def test_a_retry_lists_the_dates_of_the_source_for_a_date_that_it_lacks(kind):
    backend = ScriptedBackend('"2024-03-09"', '"2024-03-05"')
    await Client(backend).structured("Sent 1/2/24, due 5 March 2024. Sent 1/2/24.", Annotated[kind, Quoted()])
    assert 'The dates there are: "1/2/24", "5 March 2024".' in backend.requests[1].messages[-1]["content"]


async def check_evidence(backend):
    async with Client(backend, temperature=0) as client:
        example = ("Lima needs 3 crates.", Shipment(crates=3, city="Lima", urgent=False))
        result = await client.generate(TEXT, Shipment, examples=[example], evidence=True)
    crates, city, urgent = result.evidence.values()
    assert [TEXT[found.start : found.end] for found in (crates, city)] == ["12", "Oslo"]
    assert urgent.start is None
    assert all(0 < found.probability < 1 for found in (crates, city, urgent))


@pytest.mark.model
async def test_the_local_engine_gives_each_value_a_probability():
    await check_evidence(Local(needs.MODEL))


@pytest.mark.live
async def test_llama_server_gives_each_value_a_probability(llama_server):
    await check_evidence(Remote(llama_server.model, base_url=llama_server.base_url))
