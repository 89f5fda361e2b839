"""What only real vLLM and SGLang are tested for. `nox -s servers` runs this."""

import json
import re
import subprocess
import sys
from typing import Literal

import anyio
import pytest
from pydantic import BaseModel

from jsonrail import AuthenticationError, Regex, Tag, Tagged
from jsonrail.backends import JsonObject, JsonSchema
from tests.remote.wire import ask
from tests.support.cases import QUOTES
from tests.support.live import at, by_example, client_of, generate, holding, modes_of
from tests.support.servers import SLOW, SMALL_CONTEXT, WITH_XGRAMMAR, on

pytestmark = [pytest.mark.anyio, pytest.mark.live]

on_both = on(*WITH_XGRAMMAR)
with_each_back_end = on(*SLOW)
DRINK = holding({"enum": ["tea", "café"]})


@on_both
async def test_json_mode(server):
    prompt = by_example("Name: {}", lambda name: {"name": name}, "Ada", "Bo", "Cy")
    assert isinstance(json.loads((await ask(at(server), JsonObject(), messages=prompt, temperature=0)).text), dict)


@with_each_back_end
async def test_tags_that_the_model_is_free_to_leave_out(server):
    """These go in the older form of structural tag."""
    prompt = [
        {"role": "user", "content": "Mark the number 4."},
        {"role": "assistant", "content": "Here: <n>[4]</n>"},
        {"role": "user", "content": "Mark the number 7."},
        {"role": "assistant", "content": "Here: <n>[7]</n>"},
        {"role": "user", "content": "Mark the number 9."},
    ]
    output = Tagged(Tag("<n>", list[Literal[1]], "</n>"))
    result = await generate(server, prompt, output, schema_in_prompt=False, max_attempts=1, max_tokens=40)
    # Only a grammar could make the model write 1.
    assert set(result.value.spans[0].value) == {1}
    assert result.attempts[-1].mode != "prompt"


@with_each_back_end
@pytest.mark.parametrize("keyword", ["patternProperties", "propertyNames"])
async def test_the_keys_of_a_map_follow_their_pattern(server, keyword):
    pattern, values = "^Q[0-9]$", {"type": "integer"}
    maps = {
        "patternProperties": {"patternProperties": {pattern: values}, "additionalProperties": False},
        "propertyNames": {"propertyNames": {"pattern": pattern}, "additionalProperties": values},
    }
    prompt = by_example("Age: {}", lambda age: {"age": age}, 3, 5, 8)
    schema = {"type": "object", **maps[keyword]}
    result = await generate(server, prompt, schema, schema_in_prompt=False, max_attempts=1, max_tokens=40)
    assert result.value
    assert modes_of(result) == ["full"]


@with_each_back_end
async def test_text_that_is_spelled_like_a_special_token_stays_in_its_string(server):
    sentences = [f"{verb} <filename> first." for verb in ("Read", "Save", "Print", "Open")]
    prompt = by_example("Copy: {}", lambda sentence: {"value": sentence}, *sentences)
    schema = JsonSchema(holding({"type": "string"}) | {"additionalProperties": False})
    reply = await ask(at(server), schema, messages=prompt, temperature=0, max_tokens=30, logprobs=True)
    written = b"".join(token.token for token in reply.logprobs).decode()
    assert reply.text == written.removesuffix("<|im_end|>")
    if server.name == "sglang":
        # The other grammars mask the special token, and this model knows no other way to spell it.
        assert json.loads(reply.text) == {"value": "Open <filename> first."}


class Copy(BaseModel):
    sentence: str


@with_each_back_end
@pytest.mark.parametrize("sentence", QUOTES[:4], ids=range(4))
async def test_a_quotation_mark_does_not_cut_a_string(server, sentence):
    """Under a grammar, a quote that the model fails to escape ends the string, and the value is valid but wrong."""
    prompt = by_example("Copy: {}", lambda text: {"sentence": text}, "It rained all day.", "Bo went home.", sentence)
    result = await generate(server, prompt, Copy, schema_in_prompt=False, max_tokens=60)
    # This model may leave the marks out, but every word has to be there.
    assert result.value.sentence.replace('"', "") == sentence.replace('"', "")


class Answer(BaseModel):
    city: Literal["Paris", "Lima"]
    coin: Literal["heads", "tails"]


@with_each_back_end
async def test_evidence_has_the_probability_of_each_value(server):
    prompt = "Paris is the capital of France. Name the capital of France, and toss a coin."
    result = await generate(server, prompt, Answer, evidence=True, max_attempts=1)
    city, coin = result.evidence["/city"], result.evidence["/coin"]
    assert (city.value, city.start) == ("Paris", 0)
    # The grammar left two choices for each, and the likelier one was taken.
    assert 0.3 < coin.probability < 1
    assert 0.3 < city.probability < 1
    assert coin.probability != city.probability


@on_both
@pytest.mark.parametrize("max_tokens", [SMALL_CONTEXT - 10, 2 * SMALL_CONTEXT], ids=["with the prompt", "alone"])
async def test_a_token_limit_above_the_context_costs_no_attempt(server, max_tokens):
    result = await generate(server, "Name a drink.", DRINK, max_tokens=max_tokens, max_attempts=1)
    assert modes_of(result) == ["full"]


@on_both
@pytest.mark.parametrize("key", ["wrong", ""])
async def test_a_bad_key(server, key):
    async with client_of(at(server, api_key=key)) as client:
        with pytest.raises(AuthenticationError):
            await client.generate("Name a drink.", DRINK)


@on("vllm")
async def test_a_template_without_a_system_role(server):
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('System role not supported') }}"
        "{% endif %}{{ m.content }}\n{% endfor %}"
    )
    result = await generate(server, "Name a drink.", DRINK, extra_body={"chat_template": template}, max_attempts=1)
    assert modes_of(result) == ["full"]


def probe(server, key):
    command = [sys.executable, "-m", "jsonrail", "probe", server.origin, "--api-key", key, "--json"]
    return subprocess.run(command, capture_output=True, text=True)


@on_both
def test_probe_on_a_small_context(server):
    done = probe(server, server.api_key)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["dialect"], report["models"], report["schema"]) == (server.dialect, [server.model], "enforced")


@on_both
def test_probe_names_a_bad_key(server):
    done = probe(server, "wrong")
    assert done.returncode != 0
    assert "AuthenticationError" in done.stderr


def running_requests(server):
    if server.dialect == "vllm":
        return float(re.search(r"^vllm:num_requests_running\S* (\S+)", server.get("/metrics").text, re.MULTILINE)[1])
    return sum(load["num_running_reqs"] for load in server.get("/v1/loads").json()["loads"])


async def until_running(server, count):
    with anyio.fail_after(30):
        while running_requests(server) != count:
            await anyio.sleep(0.1)


@on_both
async def test_a_cancelled_call_ends_the_servers_request(server):
    # Each digit is one token, so on a CPU this reply takes longer than `until_running` waits.
    endless = Regex("[0-9]{1800}")
    await until_running(server, 0)
    async with client_of(at(server), max_tokens=1900) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.generate, "Count.", endless)
            await until_running(server, 1)
            group.cancel_scope.cancel()
        # The client is still open, so it is the cancellation that has to end the request.
        await until_running(server, 0)
