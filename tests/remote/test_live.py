"""Real llama-server and real Ollama, running SmolLM2-135M."""

import json
import re

import jsonschema
import pytest

from jsonrail import (
    Choice,
    Client,
    ConstraintRefused,
    Grammar,
    ModelNotFound,
    PromptTooLong,
    Regex,
    Remote,
    ServerError,
    Tag,
    Tagged,
    Timeouts,
    Truncated,
)
from jsonrail.backends._base import JsonSchema
from tests.remote.wire import ask, at
from tests.support.cases import CHARACTER, SPARQL, TWELVE_LISTS

pytestmark = [pytest.mark.anyio, pytest.mark.live]

ONE_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
SETTINGS = {"temperature": 0, "seed": 1, "max_tokens": 250, "timeouts": Timeouts(total=500)}


@pytest.fixture(params=["llama_server", "ollama_server"])
def server(request):
    server = request.getfixturevalue(request.param)
    yield server
    assert server.alive()


async def generate(server, prompt, output, **settings):
    async with Client(at(server), **SETTINGS | settings) as client:
        return await client.generate(prompt, output)


def holding(value):
    return {"type": "object", "properties": {"value": value}, "required": ["value"]}


def by_example(question, answer, *topics):
    """A model this small fills an open list for ever, unless it has seen answers that end."""
    messages = []
    for topic in topics:
        messages.append({"role": "user", "content": question.format(topic)})
        messages.append({"role": "assistant", "content": json.dumps(answer(topic))})
    return messages[:-1]


def lists(**filled):
    return dict.fromkeys(TWELVE_LISTS["properties"], ()) | filled


def analysis(book):
    empty = {name: [] if part["type"] == "array" else "" for name, part in SPARQL["properties"].items()}
    return empty | {"main_intent": "author", "key_entities": [book], "properties": "wrote"}


async def test_the_server_is_identified(server, request):
    identity = await at(server).identify()
    assert identity.dialect == ("llamacpp" if "llama_server" in request.node.callspec.params.values() else "ollama")
    assert identity.version
    assert identity.models[0].startswith(server.model)


@pytest.mark.parametrize(
    ("prompt", "schema"),
    [
        ("Give me a character description", CHARACTER),
        (by_example("List the fruit: {}", lambda fruit: lists(a=[fruit]), "pear", "plum", "apple"), TWELVE_LISTS),
        (by_example("Analyse: who wrote {}?", analysis, "Emma", "Ulysses", "Dune"), SPARQL),
    ],
    ids=["character", "twelve lists", "sparql"],
)
async def test_schemas_that_hang_servers_and_loop_models(server, prompt, schema):
    result = await generate(server, prompt, schema)
    jsonschema.validate(result.value, schema)
    assert [attempt.mode for attempt in result.attempts] == ["full"]
    assert result.usage.input_tokens > result.usage.cached_tokens >= 0
    assert result.usage.output_tokens > 0


TREE = {
    "type": "object",
    "properties": {"name": {"enum": ["oak", "elm"]}, "child": {"anyOf": [{"type": "null"}, {"$ref": "#"}]}},
    "required": ["name", "child"],
}


@pytest.mark.parametrize(
    ("prompt", "schema"),
    [
        ("The year is 1969. What is the year?", holding({"type": "string", "pattern": r"^\d{4}$"})),
        ("The city is Oslo. What is the city?", holding({"type": "string", "maxLength": 5000})),
        ("The code is abc. What is the code?", holding({"type": "string", "pattern": "^(?=.*[a-z]).{2,}$"})),
        ("The year is 1969. What is the year?", holding({"type": "string", "pattern": "[0-9]{4}"})),
        ('An oak with no child is {"name": "oak", "child": null}. Describe an elm with no child.', TREE),
    ],
    ids=["digit class", "long maximum", "lookahead", "unanchored", "root reference"],
)
async def test_schemas_that_disarm_or_crash_servers(server, prompt, schema):
    result = await generate(server, prompt, schema, max_attempts=1)
    jsonschema.validate(result.value, schema)
    assert [attempt.mode for attempt in result.attempts] == ["full"]


async def test_the_constraint_is_what_shapes_the_reply(server):
    schema = holding({"type": "string", "pattern": r"^Q\d{3}-z$"})
    result = await generate(server, "Say hello.", schema, schema_in_prompt=False, max_attempts=1)
    assert re.fullmatch(r"Q\d{3}-z", result.value["value"])


async def test_a_choice(server):
    assert (await generate(server, "Say hello.", Choice('a "b"', "c.d"), max_attempts=1)).value in ('a "b"', "c.d")


@pytest.mark.parametrize(
    "output",
    [
        Regex(r"Q\d{3}-[xyz]"),
        Grammar('start: "Q" DIGIT~3 "-" ("x" | "y" | "z")\n%import common.DIGIT'),
        Grammar('root ::= "Q" [0-9]{3} "-" [xyz]', "gbnf"),
    ],
    ids=["regex", "lark", "gbnf"],
)
async def test_text_outputs_on_llama_server(llama_server, output):
    result = await generate(llama_server, "Say hello.", output, schema_in_prompt=False, max_attempts=1)
    assert re.fullmatch(r"Q\d{3}-[xyz]", result.value)


async def test_tags_on_llama_server(llama_server):
    output = Tagged(Tag("<call>", CHARACTER, "</call>"), at_least_one=True, stop_after_first=True)
    (span,) = (await generate(llama_server, "Give me a character.", output, max_attempts=1)).value.spans
    jsonschema.validate(span.value, CHARACTER)


async def test_logprobs_spell_the_reply(server):
    reply = await ask(at(server), JsonSchema(holding({"enum": ["tea", "café"]})), logprobs=True, max_tokens=40)
    tokens = [token.token if isinstance(token.token, bytes) else token.token.encode() for token in reply.logprobs]
    # The grammar of llama-server lets the model open a code fence, which is in the tokens and not in the text.
    assert json.loads(reply.text)
    assert reply.text.strip() in b"".join(tokens).decode()
    assert all(token.logprob <= 0 for token in reply.logprobs)
    assert len({token.logprob for token in reply.logprobs}) > 1


@pytest.mark.parametrize("effort", ["none", "low"])
async def test_a_model_that_cannot_reason_still_answers(server, effort):
    result = await generate(server, "Say hello.", Choice("a", "b"), reasoning=effort, max_attempts=1)
    assert result.value in ("a", "b")


async def test_an_image_for_a_model_without_eyes_is_blamed_on_the_image(llama_server):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ONE_PIXEL}"}}
    with pytest.raises(ServerError, match="kind of input") as raised:
        await generate(llama_server, [{"role": "user", "content": [image]}], CHARACTER)
    assert len(raised.value.attempts) == 1


async def test_the_responses_api(server):
    async with Client(at(server, api="responses"), max_tokens=100, temperature=0) as client:
        result = await client.generate(
            by_example("Name: {}", lambda name: {"value": name}, "a", "b", "c"), holding({"type": "string"})
        )
    assert "value" in result.value
    assert result.usage.output_tokens > 0


async def test_the_token_limit(server):
    with pytest.raises(Truncated, match="max_tokens") as raised:
        await generate(server, "Give me a character description", CHARACTER, max_tokens=5)
    assert [attempt.usage.output_tokens for attempt in raised.value.attempts] == [5]


async def test_a_prompt_that_is_too_long_is_not_cut(server):
    with pytest.raises(PromptTooLong, match="ctx"):
        await generate(server, "The quick brown fox. " * 2500, CHARACTER)


async def test_a_refused_schema(server):
    with pytest.raises(ConstraintRefused):
        await ask(at(server), JsonSchema(holding({"type": "nonsense"})), max_tokens=5)


async def test_an_unknown_model_on_ollama(ollama_server):
    async with Client(Remote("no-such-model", base_url=ollama_server.origin)) as client:
        with pytest.raises(ModelNotFound, match=ollama_server.model):
            await client.structured("Say hello.", CHARACTER)
