"""Real servers, running SmolLM2-135M. What only vLLM and SGLang are tested for is in tests/servers."""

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
    Truncated,
)
from jsonrail.backends import JsonSchema
from tests.remote.wire import ask
from tests.support.cases import CHARACTER, SPARQL, TWELVE_LISTS
from tests.support.live import at, by_example, client_of, generate, holding, modes_of
from tests.support.servers import QUICK, SLOW, WITH_XGRAMMAR, on

pytestmark = [pytest.mark.anyio, pytest.mark.live]

ONE_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="

everywhere = on(*QUICK, *SLOW)
#: For tests that are long, or do not depend on the grammar back end.
on_each_program = on(*QUICK, *WITH_XGRAMMAR)
with_grammars = on("llamacpp", *SLOW)


def lists(**filled):
    return dict.fromkeys(TWELVE_LISTS["properties"], ()) | filled


def analysis(book):
    empty = {name: [] if part["type"] == "array" else "" for name, part in SPARQL["properties"].items()}
    return empty | {"main_intent": "author", "key_entities": [book], "properties": "wrote"}


@on_each_program
async def test_the_server_is_identified(server):
    identity = await at(server).identify()
    assert identity.dialect == server.dialect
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
@on_each_program
async def test_schemas_that_hang_servers_and_loop_models(server, prompt, schema):
    result = await generate(server, prompt, schema)
    jsonschema.validate(result.value, schema)
    assert modes_of(result) == ["full"]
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
@everywhere
async def test_schemas_that_disarm_or_crash_servers(server, prompt, schema):
    result = await generate(server, prompt, schema, max_attempts=1)
    jsonschema.validate(result.value, schema)
    assert modes_of(result) == ["full"]


@everywhere
async def test_the_constraint_is_what_shapes_the_reply(server):
    schema = holding({"type": "string", "pattern": r"^Q\d{3}-z$"})
    result = await generate(server, "Say hello.", schema, schema_in_prompt=False, max_attempts=1)
    assert re.fullmatch(r"Q\d{3}-z", result.value["value"])


@everywhere
async def test_a_choice(server):
    assert (await generate(server, "Say hello.", Choice('a "b"', "c.d"), max_attempts=1)).value in ('a "b"', "c.d")


@pytest.mark.parametrize(
    "output",
    [
        Regex(r"Q\d{3}-[xyz]"),
        Grammar('start: "Q" DIGIT~3 "-" ("x" | "y" | "z")\n%import common.DIGIT'),
        Grammar('root ::= "Q" [0-9]{3} "-" [xyz]', "gbnf"),
        Grammar('root ::= true "-" false\ntrue ::= "Q" [0-9]{3}\nfalse ::= [xyz]', "gbnf"),
    ],
    ids=["regex", "lark", "gbnf", "rules named like keywords"],
)
@with_grammars
async def test_text_outputs(server, output):
    result = await generate(server, "Say hello.", output, schema_in_prompt=False, max_attempts=1)
    assert re.fullmatch(r"Q\d{3}-[xyz]", result.value)
    assert modes_of(result) == ["full"]


@with_grammars
async def test_tags(server):
    output = Tagged(Tag("<call>", CHARACTER, "</call>"), at_least_one=True, stop_after_first=True)
    result = await generate(server, "Give me a character.", output, max_attempts=1)
    (span,) = result.value.spans
    jsonschema.validate(span.value, CHARACTER)
    assert result.attempts[-1].mode != "prompt"


@everywhere
async def test_logprobs_spell_the_reply(server):
    schema = holding({"enum": ["tea", "café"]}) | {"additionalProperties": False}
    reply = await ask(at(server), JsonSchema(schema), logprobs=True, max_tokens=40, temperature=0)
    tokens = [token.token if isinstance(token.token, bytes) else token.token.encode() for token in reply.logprobs]
    # The grammar of llama-server lets the model open a code fence, which is in the tokens and not in the text.
    assert json.loads(reply.text)
    assert reply.text.strip() in b"".join(tokens).decode()
    assert all(token.logprob <= 0 for token in reply.logprobs)
    assert len({token.logprob for token in reply.logprobs}) > 1


@pytest.mark.parametrize("effort", ["none", "low"])
@on_each_program
async def test_a_model_that_cannot_reason_still_answers(server, effort):
    result = await generate(server, "Say hello.", Choice("a", "b"), reasoning=effort, max_attempts=1)
    assert result.value in ("a", "b")


@on("ollama")
async def test_an_image_that_the_server_would_ignore_is_refused(server):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ONE_PIXEL}"}}
    with pytest.raises(ServerError, match="reads no images"):
        await generate(server, [{"role": "user", "content": [image]}], CHARACTER)


@on("ollama")
async def test_a_prompt_that_the_server_cuts_is_too_long(server):
    prompt = " ".join(f"Clause {number} applies." for number in range(200))
    as_an_old_release = {"truncate": None, "shift": None, "options": {"num_ctx": 300, "num_predict": 4}}
    async with Client(Remote(server.model, base_url=server.origin, extra_body=as_an_old_release)) as client:
        with pytest.raises(PromptTooLong, match="read only"):
            await client.structured(prompt, Choice("a", "b"))


async def test_an_image_for_a_model_without_eyes_is_blamed_on_the_image(llama_server):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ONE_PIXEL}"}}
    with pytest.raises(ServerError, match="kind of input") as raised:
        await generate(llama_server, [{"role": "user", "content": [image]}], CHARACTER)
    assert len(raised.value.attempts) == 1


@on_each_program
async def test_the_responses_api(server):
    async with client_of(at(server, api="responses"), max_tokens=100) as client:
        result = await client.generate(
            by_example("Name: {}", lambda name: {"value": name}, "a", "b", "c"), holding({"type": "string"})
        )
    assert "value" in result.value
    assert result.usage.output_tokens > 0


@on_each_program
async def test_the_token_limit(server):
    with pytest.raises(Truncated, match="max_tokens") as raised:
        await generate(server, "Give me a character description", CHARACTER, max_tokens=5)
    assert [attempt.usage.output_tokens for attempt in raised.value.attempts] == [5]


@on_each_program
async def test_a_prompt_that_is_too_long_is_not_cut(server):
    with pytest.raises(PromptTooLong, match="ctx" if server.dialect in QUICK else "context length"):
        await generate(server, "The quick brown fox. " * 2500, CHARACTER)


@everywhere
async def test_a_refused_schema(server):
    with pytest.raises(ConstraintRefused):
        await ask(at(server), JsonSchema(holding({"type": "nonsense"})), max_tokens=5)


@on("ollama", "vllm")
async def test_an_unknown_model(server):
    async with Client(Remote("no-such-model", base_url=server.origin, api_key=server.api_key)) as client:
        with pytest.raises(ModelNotFound, match=server.model):
            await client.structured("Say hello.", CHARACTER)
