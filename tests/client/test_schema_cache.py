"""A schema that the caller's own code has a say in is made for each call, and other types are compiled once."""

import json
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import openai
import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, create_model
from pydantic_core import core_schema

from jsonrail import Guard, Quoted, Remote, SyncClient, Tools, wrap
from jsonrail._outputs._output import compile_output
from jsonrail.testing import ScriptedServer

tenant = ContextVar("tenant")


def list_labels(schema):
    schema["enum"] = [tenant.get()]


class SchemaHook:
    def __get_pydantic_json_schema__(self, schema, handler):
        return {**handler(schema), "enum": [tenant.get()]}


class TypeHook:
    def __get_pydantic_core_schema__(self, source, handler):
        return core_schema.literal_schema([tenant.get()])


class ByField(BaseModel):
    folder: str = Field(json_schema_extra=list_labels)


class ByAnnotation(BaseModel):
    folder: Annotated[str, SchemaHook()]


class ByConfig(BaseModel):
    model_config = ConfigDict(json_schema_extra=lambda schema: list_labels(schema["properties"]["folder"]))
    folder: str


class ByOverride(BaseModel):
    folder: str

    @classmethod
    def model_json_schema(cls):
        schema = super().model_json_schema()
        list_labels(schema["properties"]["folder"])
        return schema


@dataclass
class ByType:
    folder: Annotated[str, TypeHook()]


def file_under(folder: Annotated[str, SchemaHook()]):
    """File the letter."""


def obey(request):
    return json.dumps({"folder": "Acme" if "Acme" in json.dumps(request.json) else "Birch"})


@pytest.fixture
def server():
    with ScriptedServer(obey) as server:
        yield server


@pytest.fixture
def client(server):
    with SyncClient(Remote("m", base_url=server.base_url, dialect="openai", api_key="k")) as client:
        yield client


@pytest.mark.parametrize("output", [ByField, ByAnnotation, ByConfig, ByOverride, ByType])
def test_each_tenant_is_sent_its_own_labels(client, output):
    for name in ("Acme", "Birch", "Acme"):
        tenant.set(name)
        assert client.structured("File this.", output).folder == name
        with client.stream("File this.", output) as stream:
            assert list(stream.partials())[-1] == {"folder": name}


@pytest.mark.parametrize("tool", [ByField, file_under])
def test_so_it_is_for_a_tool(client, server, tool):
    tools = Tools(tool)
    for name in ("Acme", "Birch"):
        tenant.set(name)
        client.structured("File this.", tools)
        assert server.requests[-1].json["tools"][0]["function"]["parameters"]["properties"]["folder"]["enum"] == [name]


@pytest.mark.parametrize("output", [ByField, ByOverride])
def test_and_through_a_wrapped_client(server, output):
    with openai.OpenAI(base_url=server.base_url, api_key="k") as plain:
        completions = wrap(plain, dialect="openai").chat.completions
        for name in ("Acme", "Birch"):
            tenant.set(name)
            completion = completions.parse(
                model="m", messages=[{"role": "user", "content": "File this."}], response_format=output
            )
            assert completion.choices[0].message.parsed.folder == name


def test_a_wrapped_tool_keeps_the_labels_that_it_was_made_with(server):
    tenant.set("Acme")
    tool = openai.pydantic_function_tool(ByField)
    tenant.set("Birch")
    with openai.OpenAI(base_url=server.base_url, api_key="k") as plain:
        wrap(plain, dialect="openai").chat.completions.create(
            model="m", messages=[{"role": "user", "content": "File this."}], tools=[tool]
        )
    assert server.requests[-1].json["tools"][0]["function"]["parameters"]["properties"]["folder"]["enum"] == ["Acme"]


def test_labels_that_are_changed_in_place_are_noticed(client):
    labels = ["Acme"]
    output = create_model("Filing", folder=(str, Field(json_schema_extra={"enum": labels})))
    assert client.structured("File this.", output).folder == "Acme"
    labels[:] = ["Birch"]
    assert client.structured("File this.", output).folder == "Birch"


def test_a_rebuilt_model_is_noticed():
    filing = create_model("Filing", folder=(Literal["Acme"], ...))
    Guard(filing), Guard(list[filing])
    filing.model_fields["folder"].annotation = Literal["Birch"]
    filing.model_rebuild(force=True)
    for output, text in [(filing, '{"folder": "Birch"}'), (list[filing], '[{"folder": "Birch"}]')]:
        guard = Guard(output)
        guard.feed(text)
        assert "Birch" in repr(guard.finish())


def test_a_plain_type_is_compiled_once(monkeypatch):
    class Plain(BaseModel):
        kind: Enum("Kind", {"LETTER": "letter"})
        sent: date = Field(json_schema_extra={"examples": ["2026-01-05"]})
        link: HttpUrl
        sender: Annotated[str, Quoted()]

    outputs = [Plain, list[Plain], dict[str, Annotated[HttpUrl, Field(description="A link")]]]
    compiled = [compile_output(output) for output in outputs]
    monkeypatch.delattr("pydantic.TypeAdapter.json_schema")
    assert [compile_output(output) for output in outputs] == compiled
