"""Files from memory, and system messages in blocks."""

from typing import Annotated, get_args

import pytest
from pydantic import BaseModel

from jsonrail import Client, ConfigError, DialectName, Document, File, Quoted, Remote
from jsonrail.backends._protocols import DIALECTS
from jsonrail.testing import ScriptedBackend, ScriptedServer
from tests.documents import files
from tests.support.models import GOOD, Hero

pytestmark = pytest.mark.anyio

PROTOCOLS = [
    ("openai", "chat"),
    ("openai", "responses"),
    ("anthropic", None),
    ("gemini", "gemini"),
    ("bedrock", None),
    ("ollama", None),
]
MARK = {"cache_control": {"type": "ephemeral"}}
OPENAI_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}
RULES = {"type": "text", "text": "Rules."}
TODAY = {"type": "text", "text": "Today."}


async def body_sent(dialect, api, prompt, **options):
    with ScriptedServer(GOOD, dialect=dialect) as server:
        async with Client(Remote("m", base_url=server.base_url, dialect=dialect, api=api, api_key="k")) as client:
            await client.structured(prompt, Hero, **options)
    return server.requests[0].json


@pytest.mark.parametrize(("dialect", "api"), PROTOCOLS)
async def test_a_file_is_sent_as_its_path_would_be(dialect, api, tmp_path):
    kinds = {"a.png": "image/png", "a.jpg": " Image/JPG", "a.csv": "text/csv; charset=utf-8"}
    if dialect != "ollama":
        kinds["document.pdf"] = "application/pdf"
    data = "\ufeffÅs\r\n1".encode()
    for name in kinds:
        (tmp_path / name).write_bytes(data)
    from_memory = await body_sent(dialect, api, ["Read.", *(File(bytearray(data), kind) for kind in kinds.values())])
    assert from_memory == await body_sent(dialect, api, ["Read.", *(tmp_path / name for name in kinds)])


async def test_text_is_read_in_the_charset_that_its_type_names():
    backend = ScriptedBackend(GOOD)
    await Client(backend).structured(File("Ås".encode("latin-1"), 'text/plain; Charset="ISO-8859-1"'), Hero)
    assert backend.requests[0].messages[-1]["content"] == "Ås"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: File("scan.png", "image/png"), "needs bytes"),
        (lambda: File(b"x", None), "needs bytes and a media type"),
        (lambda: File(b"", "image/png", name="scan.png"), "scan.png is empty"),
        (lambda: File(b"x", "application/octet-stream"), "octet-stream"),
        (lambda: File(b"x", "png"), "'png'"),
        (lambda: File(b"\xff", "text/plain"), "not UTF-8"),
        (lambda: File(b"x", "text/plain; charset=none"), "cannot be read as none"),
        (lambda: File(bytes(50_000_001), "image/png"), "larger than 50 MB"),
        (lambda: b"\x89PNG", "Bytes go in File"),
    ],
)
async def test_a_file_that_cannot_be_sent_is_refused_before_any_request(make, message):
    backend = ScriptedBackend(GOOD)
    with pytest.raises(ConfigError, match=message):
        await Client(backend).structured(["Read.", make()], Hero)
    assert not backend.requests


class Named(BaseModel):
    name: Annotated[str, Quoted]


async def test_a_files_text_is_the_source_of_quoted_values():
    client = Client(ScriptedBackend('{"name": "Wren"}'), evidence=True)
    assert (await client.generate(File(b"Signed by Wren", "text/plain"), Named)).evidence["/name"].start == 10
    result = await client.generate(
        File(files.pdf([(50, 50, "Cover")], [(50, 50, "Signed by Wren")]), "application/pdf"), Named
    )
    assert result.evidence["/name"].page == 2
    with pytest.raises(ConfigError, match="has an image"):
        await client.generate(["Wren", File(b"x", "image/png")], Named)


async def test_a_store_knows_a_file_by_its_bytes(tmp_path):
    backend = ScriptedBackend(GOOD)
    for contents in ([b"one"], [b"two", b"one"]):
        await Client(backend).map([File(data, "image/png") for data in contents], Hero, store=tmp_path / "run.jsonl")
    assert len(backend.requests) == 2


@pytest.mark.parametrize(
    ("dialect", "api", "path", "sent"),
    [
        ("anthropic", None, ["system"], [RULES | MARK, TODAY]),
        ("openrouter", None, ["messages", 0, "content"], [RULES | MARK, TODAY]),
        ("bedrock", None, ["system"], [{"text": "Rules."}, {"cachePoint": {"type": "default"}}, {"text": "Today."}]),
        ("gemini", "gemini", ["systemInstruction", "parts"], [{"text": "Rules."}, {"text": "Today."}]),
        ("openai", "chat", ["messages", 0, "content"], "Rules.\n\nToday."),
        ("groq", None, ["messages", 0, "content"], "Rules.\n\nToday."),
        ("openai", "responses", ["input", 0, "content"], "Rules.\n\nToday."),
        ("ollama", None, ["messages", 0, "content"], "Rules.\n\nToday."),
    ],
)
async def test_a_cache_breakpoint_goes_where_it_is_understood(dialect, api, path, sent):
    system = await body_sent(dialect, api, "Go", system=[RULES | MARK, "Today."])
    for step in path:
        system = system[step]
    assert system[: len(sent)] == sent


async def test_openais_own_breakpoint_is_kept_for_it_alone():
    system = [RULES | OPENAI_MARK]
    assert (await body_sent("openai", "chat", "Go", system=system))["messages"][0]["content"] == system
    [block] = (await body_sent("openai", "responses", "Go", system=system))["input"][0]["content"]
    assert block == RULES | OPENAI_MARK | {"type": "input_text"}
    assert (await body_sent("anthropic", None, "Go", system=system))["system"][0] == RULES


async def test_the_cached_block_stays_first_and_whole_in_every_part_of_a_document():
    backend = ScriptedBackend("[]")
    document = Document.from_pages([f"Page {number} says little. " * 40 for number in range(3)])
    await Client(backend).structured(document, list[str], system=[RULES | MARK], part_tokens=300)
    assert len(backend.requests) > 1
    assert all(request.messages[0]["content"][0] == RULES | MARK for request in backend.requests)


@pytest.mark.parametrize("system", [RULES, [{"role": "system", "content": "Rules."}], [7], b"Rules."])
def test_a_system_message_of_another_form_is_refused(system):
    with pytest.raises(ConfigError, match="system is"):
        Client(ScriptedBackend(GOOD), system=system)


def test_the_type_of_dialect_names_has_every_dialect():
    assert get_args(DialectName) == ("auto", *DIALECTS)
