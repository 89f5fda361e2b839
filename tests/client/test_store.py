"""`Task`, and the store of `map`."""

import json
from dataclasses import make_dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, NamedTuple, NewType

import pytest
from pydantic import AliasPath, BaseModel, Field, create_model, field_validator
from typing_extensions import TypeAliasType

from jsonrail import Choice, Client, ConfigError, InvalidOutput, Quoted, SyncClient, Tag, Tagged, Task
from jsonrail.backends import Profile
from jsonrail.testing import ScriptedBackend
from tests.support.models import GOOD, STOCK, STOCK_VALUE, Hero, Line

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.jsonl"


def echo(name="scripted"):
    """A model that replies with its prompt."""

    def reply(request):
        return next(message["content"] for message in request.messages if message["role"] == "user").split("\n\n")[0]

    return ScriptedBackend(reply, name=name, _profile=Profile())


def records(store):
    return [json.loads(line) for line in store.read_text().splitlines()]


class Price(BaseModel):
    cents: Decimal = Field(validation_alias="euros", serialization_alias="amount")

    @field_validator("cents")
    @classmethod
    def from_euros(cls, value, info):
        return value * (info.context or 100)


@pytest.mark.parametrize(
    ("output", "reply"),
    [
        (Price, '{"euros": 1234567890.1234567890123}'),
        (list[Hero], f"[{GOOD}]"),
        (STOCK, json.dumps(STOCK_VALUE)),
        ({"type": "number"}, "0.1"),
        (str, '"\\u2028 \\u001b"'),
        (Choice("a", "b"), "b"),
        (Tagged(Tag("<p>", Price, "</p>")), 'It costs <p>{"euros": 2}</p>.'),
    ],
)
async def test_a_second_run_gives_the_same_values_without_a_request(store, output, reply):
    backend = echo()
    [first], [second] = [await Client(backend).map([reply], output, store=store) for _ in range(2)]
    assert (second.value, type(second.value), len(backend.requests)) == (first.value, type(first.value), 1)
    assert records(store)[0]["model"] == "scripted"


class Approve(BaseModel):
    order: int


class Reject(BaseModel):
    order: int


async def test_a_stored_value_keeps_the_class_that_the_model_chose(store):
    backend = ScriptedBackend(lambda request: request.messages[-2]["content"])
    for _ in range(2):
        [result] = await Client(backend).map(["Go"], Approve | Reject, examples=[("No", Reject(order=7))], store=store)
        assert (result.value, len(backend.requests)) == (Reject(order=7), 1)


async def test_a_tasks_options_and_id_reach_its_call(store):
    tasks = [Task('{"euros": 2}', id="a", context=10), Task('{"euros": 2}', id=("b", 1)), '{"euros": 3}']
    results = await Client(echo()).map(tasks, Price, store=store)
    assert [(result.value.cents, result.attempts[0].task_id) for result in results] == [
        (20, "a"),
        (200, ("b", 1)),
        (300, None),
    ]


async def test_evidence_is_stored_too(store):
    backend = ScriptedBackend('{"value": "Oslo"}')
    runs = [await Client(backend).map(["To Oslo."], Annotated[str, Quoted()], store=store, evidence=True) for _ in "12"]
    [[first], [second]] = runs
    assert (second.evidence, second.source, len(backend.requests)) == (first.evidence, "To Oslo.", 1)


async def test_an_edited_task_replaces_its_record_and_other_records_stay(store):
    backend = echo()
    await Client(backend).map([Task("1", id="a"), Task("2", id="b"), "3"], int, store=store)
    await Client(backend).map([Task("4", id="a")], int, store=store)
    assert sorted((record["value"], record["id"]) for record in records(store)) == [(2, "b"), (3, None), (4, "a")]
    await Client(backend).map([Task("4", id="a", system="Be exact.")], int, store=store)
    assert (len(backend.requests), len(records(store))) == (5, 3)


async def test_tasks_that_share_an_id_or_a_prompt_each_keep_a_record(store):
    backend, tasks = echo(), [Task("1", id=7), Task("2", id=7), Task("2", id=7)]
    for _ in range(2):
        await Client(backend).map(tasks, int, store=store)
    assert (len(backend.requests), len(records(store))) == (3, 3)


async def test_a_file_in_a_prompt_counts_by_its_content(store, tmp_path):
    for text in ("1", "2"):
        (tmp_path / "letter.txt").write_text(text)
        [result] = await Client(echo()).map([[tmp_path / "letter.txt"]], int, store=store)
        assert result.value == int(text)


@pytest.mark.parametrize(
    ("model", "output", "options", "words"),
    [
        ("large", list[Hero], {}, "by the model small, not large"),
        ("small", list[Hero], {"system": "In French."}, "another value of system"),
        ("small", list[Hero], {"examples": [("Go", [])], "temperature": 1}, "examples, temperature"),
        ("small", list[Line], {}, "another schema"),
        ("small", list[create_model("Hero", name=str)], {}, "another schema"),
    ],
)
async def test_old_answers_are_never_passed_off_as_new(store, model, output, options, words):
    await Client(echo("small")).map(["[]"], list[Hero], store=store)
    before = store.read_bytes()
    with pytest.raises(ConfigError, match=words):
        await Client(echo(model)).map(["[]"], output, store=store, **options)
    assert store.read_bytes() == before


async def test_a_rejected_reply_is_remembered_until_it_is_asked_for_again(store):
    client = Client(ScriptedBackend("x", '{"value": 1}'), max_attempts=1)
    outcomes = [(await client.map(["Go"], int, store=store, retry_failed=again))[0] for again in (False, False, True)]
    assert [isinstance(outcome, InvalidOutput) for outcome in outcomes] == [True, True, False]
    assert len(records(store)) == 1


async def test_a_stored_error_reads_as_it_did_at_first(store):
    client = Client(ScriptedBackend('{"a": "x"}'), max_attempts=1)
    output = {"properties": {"a": {"type": "integer"}}}
    [first], [second] = [await client.map(["Go"], output, store=store) for _ in range(2)]
    assert (str(second), second.pointer, second.hint) == (str(first), "/a", first.hint)
    assert first.hint


async def test_a_stored_value_that_is_no_longer_valid_is_asked_again(store):
    class Named(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def known(cls, name, info):
            if name not in info.context:
                raise ValueError("unknown")
            return name

    client = Client(ScriptedBackend('{"name": "Ada"}', '{"name": "Bea"}'))
    await client.map(["Go"], Named, store=store, context=["Ada"])
    [result] = await client.map(["Go"], Named, store=store, context=["Bea"])
    assert [result.value.name] == [record["value"]["name"] for record in records(store)] == ["Bea"]


async def test_a_bug_in_a_validator_names_its_task_and_keeps_what_was_paid_for(store):
    class Bill(BaseModel):
        currency: str

        @field_validator("currency")
        @classmethod
        def known(cls, value):
            return {"EUR": "EUR"}[value]

    backend = echo()
    tasks = [Task(json.dumps({"currency": "CHF" if n == 9 else "EUR"}), id=f"bill-{n}") for n in range(100)]
    with pytest.raises(KeyError) as caught:
        await Client(backend).map(tasks, Bill, store=store, concurrency=4)
    assert "index 9 (id 'bill-9')" in caught.value.__notes__[0]
    assert len(caught.value.outcomes) == len(records(store)) == len(backend.requests) - 1 < 20


def test_a_sync_client_can_be_used_inside_its_own_map():
    with SyncClient(echo()) as client:
        results = client.map((str(client.structured("1", int)) for _ in range(2)), int)
    assert [result.value for result in results] == [1, 1]


FORMAT_1 = (
    '{"version": 1, "line": 1, "id": null, "value": [{"name": "Ada", "armor": "plate"}], "repairs": [], "attempts": 1, '
    '"usage": {}, "key": "845b440c9a8e4d4f1470d58d-1", "output_key": "dcb452a982945e5e2957930d"}\n'
)


async def test_a_file_of_format_1_resumes_for_its_own_list_and_for_no_other(store):
    store.write_text(FORMAT_1)
    backend = echo()
    [result] = await Client(backend).map(["Go"], list[Hero], store=store)
    assert (result.value[0].name, backend.requests, store.read_text()) == ("Ada", [], FORMAT_1)
    with pytest.raises(ConfigError, match="another schema"):
        await Client(backend).map(["Go"], list[Line], store=store)


async def test_a_file_of_format_2_resumes(store):
    """The fixture must stay as it is. If this fails, a fingerprint has changed and users' files no longer open."""
    store.write_bytes((Path(__file__).parent / "results-v2.jsonl").read_bytes())
    backend = echo()
    [result] = await Client(backend).map([Task(f"[{GOOD}]", id=1, seed=3)], list[Hero], store=store, system="Copy.")
    assert (result.value[0].name, backend.requests) == ("Ada", [])


async def opens_for(store, written, opened):
    """Say whether a file that was written for one output opens for another."""
    store.unlink(missing_ok=True)
    await Client(echo(), max_attempts=1).map(["?"], written, store=store)
    try:
        await Client(echo()).map([], opened, store=store)
    except ConfigError:
        return False
    return True


async def test_the_spelling_of_an_output_does_not_matter(store):
    from typing import List, Optional  # noqa: UP035

    assert await opens_for(store, Optional[List[Hero]], list[Hero] | None)  # noqa: UP006, UP045
    assert await opens_for(store, Choice("a", "b"), Choice("b", "a"))
    assert await opens_for(store, {"type": "string", "enum": ["a", "b"]}, {"enum": ["b", "a"], "type": "string"})


@pytest.mark.parametrize(
    "make",
    [
        lambda text: create_model("A", __doc__=text, a=str),
        lambda text: create_model("A", a=(str, Field(pattern=text))),
        lambda text: create_model("A", a=(str, Field(alias=text))),
        lambda text: create_model("A", a=(str, "" if text == "x" else ...)),
        lambda text: list[Annotated[str, Field(description=text)]],
        lambda text: TypeAliasType("A", list[create_model(text, a=str)]),
        lambda text: NewType("A", create_model(text, a=str)),
        lambda text: NamedTuple("A", [(text, int)]),
        lambda text: create_model("A", a=(str, text)),
        lambda text: create_model("A", a=(str, Field(examples=[text]))),
        lambda text: create_model("A", a=(str, Field(json_schema_extra={"description": text}))),
        lambda text: create_model("A", a=(str, Field(validation_alias=AliasPath("b", text)))),
        lambda text: create_model("A", a=str, __config__={"extra": "forbid" if text == "x" else "allow"}),
        lambda text: make_dataclass("A", [("a", str, Field(description=text))]),
        lambda text: {"properties": dict.fromkeys("ab" if text == "x" else "ba", True)},
        lambda text: Tagged(Tag("<a>", int, "</a>"), at_least_one=text == "x"),
    ],
)
async def test_whatever_the_model_is_told_of_an_output_is_part_of_its_key(store, make):
    assert await opens_for(store, make("x"), make("x"))
    assert not await opens_for(store, make("x"), make("y"))


async def test_a_context_need_not_be_comparable(store):
    class Table:
        def __ne__(self, other):
            raise ValueError("The truth value of a table is ambiguous.")

    [result] = await Client(echo()).map(["1"], int, store=store, context=Table())
    assert result.value == 1


async def test_a_stored_result_continues_its_conversation_even_after_a_power_cut(store):
    [first] = await Client(echo()).map(["[1]"], list[int], store=store)
    store.write_bytes(store.read_bytes() + bytes(100))
    [second] = await Client(echo()).map(["[1]"], list[int], store=store)
    assert (second.messages, second.attempts, len(records(store))) == (first.messages, (), 1)
