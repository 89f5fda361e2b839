"""SmolLM2-135M itself."""

import json
from typing import Literal

import anyio
import jsonschema
import pytest
from pydantic import BaseModel, Field, create_model

from jsonrail import Client, InvalidOutput, Local
from jsonrail.backends import JsonSchema
from tests.benchmarks.local_contenders import Setup, generate
from tests.benchmarks.local_quotes import copy_quotes
from tests.local.driving import ask, engine_of, together, watch
from tests.local.extractions import SCHEMA, extractions, right_fields
from tests.support import needs
from tests.support.cases import CHARACTER, SPARQL, TWELVE_LISTS

pytestmark = [pytest.mark.model, pytest.mark.anyio]


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def local(request):
    local = Local(needs.MODEL, device=request.param, dtype="float32")
    yield local
    anyio.run(local.aclose)


async def test_replies_are_those_of_generate_in_far_fewer_passes(local):
    cases = extractions(2)
    with generate(Setup(needs.MODEL, "cpu", "float32", replay=False)) as run:
        expected = run(cases)
    passes = watch((await engine_of(local)).runner)
    replies = [await ask(local, messages, JsonSchema(SCHEMA)) for messages, _ in cases]
    assert [reply.text for reply in replies] == expected
    assert sum(reply.usage.output_tokens for reply in replies) > 3 * len(passes)
    batched = await together(*(ask(local, messages, JsonSchema(SCHEMA)) for messages, _ in cases))
    assert [reply.text for reply in batched] == expected


async def test_no_sentence_is_cut_at_a_quote(local):
    verdicts = [verdict for verdict, _ in await copy_quotes(local)]
    assert set(verdicts) <= {"exact", "changed"}
    assert verdicts.count("exact") >= 5


@pytest.mark.parametrize(
    ("prompt", "schema"),
    [
        ("Give me a character description", CHARACTER),
        ("Put one fruit in each list.", TWELVE_LISTS),
        ("Who wrote Dune?", SPARQL),
    ],
    ids=["character", "twelve lists", "sparql"],
)
async def test_schemas_that_hang_servers_and_loop_models(local, prompt, schema):
    result = await Client(local).generate(prompt, schema, max_tokens=400, max_attempts=1)
    jsonschema.validate(result.value, schema)
    assert result.value
    assert result.attempts[0].mode == "full"


class Book(BaseModel):
    year: str | None = None
    author: str | None = None
    title: str | None = None


async def test_a_model_that_starts_with_the_last_key_keeps_the_others(local):
    book = Book(title="Dune", author="Herbert", year="1965")
    assert await Client(local).structured('{"title": "Dune", "author": "Herbert", "year": "1965"}', Book) == book


async def test_a_currency_that_is_not_listed_becomes_null(local):
    output = create_model("Record", currency=Literal["USD", "EUR"] | None)
    # Shown the members, this small model writes the first of them by itself, whatever the price is in.
    result = await Client(local, schema_in_prompt=False).generate(
        "The price is 40 British pounds. What is the currency code?",
        output,
        system='Reply with only JSON of this form:\n{"currency": string | null}',
    )
    assert result.value.currency is None
    assert [(repair.kind, repair.pointer, repair.written) for repair in result.repairs] == [
        ("overruled", "/currency", "GBP")
    ]


async def test_a_number_that_the_model_knows_is_not_cut_to_fit_a_bound(local):
    output = create_model("Record", days=(int, Field(le=99)))
    with pytest.raises(InvalidOutput, match="365 must be at most 99"):
        await Client(local).structured("How many days are in a year?", output, max_attempts=1)


async def test_a_bare_number_ends(local):
    assert 0 <= await Client(local).structured("What is 2+2?", int, max_tokens=30, max_attempts=1) < 100


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
async def test_bfloat16_is_batched_and_extracts(device):
    local = Local(needs.MODEL, device=device, dtype="bfloat16")
    ((messages, value),) = extractions(1)
    reply = await ask(local, messages, JsonSchema(SCHEMA))
    assert (await engine_of(local)).runner.slots > 1
    assert list(json.loads(reply.text)) == list(value)
    assert right_fields(reply.text, value) >= 3
    await local.aclose()
