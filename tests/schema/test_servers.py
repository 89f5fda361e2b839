"""Plans against the real grammar compilers, and against real servers."""

import json

import httpx
import pytest

from jsonrail_schema import simplify
from tests.schema.test_round_trips import EVERYTHING, Everything
from tests.support.cases import SCHEMAS, SPARQL, TWELVE_LISTS
from tests.support.compilers import COMPILERS

CASES = [(case["schema"], case["valid"]) for case in SCHEMAS] + [
    (Everything.model_json_schema(), [EVERYTHING]),
    ({"properties": {'é"]': {"type": "null"}}, "additionalProperties": {"type": "integer"}}, [{'é"]': None, "n": 1}]),
    ({"pattern": r"^-?[0-9]+(\.[0-9]+)?$"}, ["-1.5"]),
    (TWELVE_LISTS, [{"c": ["x"]}]),
    (SPARQL, [{"classes": "x", "variables": [{"name": "y"}]}]),
]


@pytest.mark.model
@pytest.mark.parametrize("target", ["local", "vllm", "tgi"])
def test_the_compiled_grammar_admits_every_encoded_value(target):
    compile_ = COMPILERS[target]()
    for schema, values in CASES:
        plan = simplify(schema, target)
        accepts = compile_(plan.schema)
        assert not accepts("{]")
        for value in values:
            assert accepts(json.dumps(plan.encode(value), ensure_ascii=False)), plan.schema


def ask(server, sent):
    body = {
        "model": server.model,
        "messages": [{"role": "user", "content": "Say hello."}],
        "max_tokens": 4,
        "temperature": 0,
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "strict": True, "schema": sent}},
    }
    response = httpx.post(f"{server.base_url}/chat/completions", json=body, timeout=120, trust_env=False)
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


@pytest.mark.live
@pytest.mark.parametrize(("target", "fixture"), [("llamacpp", "llama_server"), ("ollama", "ollama_server")])
def test_the_server_stays_armed(target, fixture, request):
    """Left free, the model answers in prose. So a reply that opens as JSON shows that the grammar was accepted."""
    server = request.getfixturevalue(fixture)
    for schema, _ in CASES:
        sent = simplify(schema, target).schema
        assert ask(server, sent).lstrip()[:1] in ("{", "[", '"'), sent
    assert server.alive()
