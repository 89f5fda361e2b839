import json

import pytest

from jsonrail.testing import Reply, ScriptedServer

FORMATS = {"date": "2026-03-14"}


def instance(schema, root):
    """Some value that fits the plain schemas of the docs and examples."""
    if "$ref" in schema:
        return instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema or "enum" in schema:
        return instance(schema["anyOf"][0], root) if "anyOf" in schema else schema["enum"][0]
    match schema["type"]:
        case "object":
            return {key: instance(inner, root) for key, inner in schema["properties"].items()}
        case "array":
            return [instance(schema["items"], root)]
        case "string":
            return FORMATS.get(schema.get("format"), "Ada")
    return {"boolean": True, "null": None}.get(schema["type"], 3)


def answer(request):
    if request.json.get("tools") and request.json["messages"][-1]["role"] != "tool":
        function = request.json["tools"][0]["function"]
        return Reply(tool_calls=[(function["name"], json.dumps(instance(*[function["parameters"]] * 2)))])
    if schema := request.json.get("response_format", {}).get("json_schema", {}).get("schema"):
        return json.dumps(instance(schema, schema))
    return "1975" if "Jaws" in json.dumps(request.json) else 'Meet <hero>{"name": "Ada", "armor": "plate"}</hero>.'


@pytest.fixture
def server(monkeypatch):
    """Stands in for every provider that the docs name."""
    with ScriptedServer(answer) as server:
        for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST"):
            monkeypatch.setenv(name, server.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        yield server
