"""The options `system`, `examples`, `context` and `check`, and files in a prompt."""

import base64
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

import anyio
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, Json, RootModel, field_serializer, field_validator

from jsonrail import Choice, Client, ConfigError, InvalidOutput, RateLimited, Regex, Tag, Tagged, Timeouts, TotalTimeout
from jsonrail.backends import JsonSchema, Profile
from jsonrail.testing import Reply, ScriptedBackend
from tests.support.models import GOOD, HERO, STOCK, STOCK_VALUE, Hero

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def sent(prompt, output=Hero, reply=GOOD, profile=None, **options):
    backend = ScriptedBackend(reply, _profile=profile)
    await Client(backend, schema_in_prompt=False).structured(prompt, output, **options)
    return backend.requests[0].messages


async def test_system_comes_first_and_joins_the_prompts_own():
    assert await sent("Go", system="Be brief.") == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go"},
    ]
    prompt = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Go"}]
    assert [message["content"] for message in await sent(prompt, system="Be brief.")] == ["Be brief.\n\nBe kind.", "Go"]


async def test_examples_stand_between_the_system_message_and_the_prompt():
    messages = await sent("Go", system="Extract.", examples=[("One", HERO), ("Two", json.loads(GOOD))])
    assert [(message["role"], message["content"]) for message in messages] == [
        ("system", "Extract."),
        ("user", "One"),
        ("assistant", GOOD),
        ("user", "Two"),
        ("assistant", GOOD),
        ("user", "Go"),
    ]


class Colour(Enum):
    RED = "red"


@dataclass
class Size:
    width: int


class Tags(RootModel[set[str]]):
    pass


class Awkward(BaseModel):
    total: Decimal = Field(validation_alias=AliasChoices("Total", "sum"), serialization_alias="other")
    net: int = Field(0, validation_alias=AliasPath("amounts", "net"))
    day: date
    counts: dict[int, Colour]
    size: Size
    tags: Tags
    note: str | None = None
    legacy: int = None

    @field_serializer("day")
    def for_people(self, day):
        return day.strftime("%d %B")


AWKWARD = Awkward(
    Total=Decimal("12345678901234567.890"),
    amounts={"net": 3},
    day=date(2026, 1, 5),
    counts={1: Colour.RED},
    size=Size(2),
    tags={"é"},
)


@pytest.mark.parametrize("target", ["openai", "anthropic", "vllm", "tgi", "local"])
@pytest.mark.parametrize("takes", [frozenset({JsonSchema}), frozenset()])
@pytest.mark.parametrize(
    ("output", "answer"),
    [(STOCK, STOCK_VALUE), (Awkward, AWKWARD), (list[Hero], [HERO]), (Choice("a", "b"), "b"), (Regex(r"\d+"), "12")],
)
async def test_a_model_that_copies_an_example_gives_its_value(target, takes, output, answer):
    backend = ScriptedBackend(lambda request: request.messages[-2]["content"], _profile=Profile(target, takes))
    assert await Client(backend, max_attempts=1).structured("Go", output, examples=[("One", answer)]) == answer


async def test_the_spans_of_a_tagged_example_are_in_the_sent_shape():
    backend = ScriptedBackend(lambda request: request.messages[-2]["content"])
    example = f"Here: <s>{json.dumps(STOCK_VALUE)}</s> and that is all."
    value = await Client(backend).structured("Go", Tagged(Tag("<s>", STOCK, "</s>")), examples=[("One", example)])
    assert [span.value for span in value.spans] == [STOCK_VALUE]
    assert value.text.endswith("</s> and that is all.")


@pytest.mark.parametrize(
    ("output", "examples", "words"),
    [
        (Hero, [("One", HERO), ("Two", {"name": "Ada"})], "example 2 does not fit"),
        (Choice("a", "b"), [("One", "c")], "example 1 does not fit"),
        (Choice("a", "b"), [("One", 1)], "must be text"),
        (Hero, [HERO], "pairs"),
        (Hero, ("One", HERO), "pairs"),
    ],
)
async def test_a_wrong_example_is_refused_before_any_request(output, examples, words):
    backend = ScriptedBackend(GOOD)
    with pytest.raises(ConfigError, match=words):
        await Client(backend).structured("Go", output, examples=examples)
    assert backend.requests == []


def not_ada(hero):
    if hero.name == "Ada":
        raise ValueError("Ada is not in the database.")


async def async_not_ada(hero):
    await anyio.sleep(0)
    not_ada(hero)


@pytest.mark.parametrize(
    ("check", "words"),
    [(not_ada, "not in the database"), (async_not_ada, "not in the database"), (lambda hero: hero != HERO, "check")],
)
async def test_a_checks_objection_is_shown_to_the_model(check, words):
    backend = ScriptedBackend(GOOD, GOOD.replace("Ada", "Bea"))
    result = await Client(backend).generate("Go", Hero, check=check)
    assert (result.value.name, result.attempts[0].error.keyword) == ("Bea", "check")
    assert words in backend.requests[1].messages[-1]["content"]


async def test_a_check_that_never_passes_ends_in_invalid_output():
    with pytest.raises(InvalidOutput, match="not in the database") as caught:
        await Client(ScriptedBackend(GOOD), check=not_ada).structured("Go", Hero)
    assert (type(caught.value), len(caught.value.attempts)) == (InvalidOutput, 3)


async def test_a_bug_in_a_check_reaches_the_caller_and_a_slow_one_meets_the_deadline():
    with pytest.raises(AttributeError):
        await Client(ScriptedBackend(GOOD)).structured("Go", Hero, check=lambda hero: hero.age)
    with pytest.raises(TotalTimeout):
        await Client(ScriptedBackend(GOOD), timeouts=Timeouts(total=0.3)).structured(
            "Go", Hero, check=lambda hero: anyio.sleep_forever()
        )


async def test_text_images_and_pdfs_become_one_user_message(tmp_path):
    (tmp_path / "scan.PDF").write_bytes(b"%PDF-1.4")
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8")
    [message] = await sent(["Read these.", tmp_path / "scan.PDF", tmp_path / "photo.jpg"])
    pdf = "data:application/pdf;base64," + base64.b64encode(b"%PDF-1.4").decode()
    assert message == {
        "role": "user",
        "content": [
            {"type": "text", "text": "Read these."},
            {"type": "file", "file": {"filename": "scan.PDF", "file_data": pdf}},
            {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,/9g="}},
        ],
    }


async def test_a_text_file_joins_the_text_however_it_was_saved(tmp_path):
    (tmp_path / "letter.txt").write_bytes("\ufeffDear Zoë,\r\nhello".encode())
    assert await sent(["Read this.", tmp_path / "letter.txt"]) == await sent("Read this.\n\nDear Zoë,\nhello")


async def test_a_file_that_cannot_be_sent_is_named(tmp_path):
    (tmp_path / "sheet.xlsx").write_bytes(b"PK\x03\x04\xff\xfe")
    with (tmp_path / "huge.pdf").open("wb") as file:
        file.truncate(60_000_000)
    for name, words in [("sheet.xlsx", "not UTF-8"), ("huge.pdf", "larger than 50 MB"), ("gone.png", "Cannot read")]:
        with pytest.raises(ConfigError, match=words):
            await sent(["Read this.", tmp_path / name])


@pytest.mark.parametrize("prompt", [[], [1], ["Text", {"role": "user", "content": "Go"}], [{"content": "Go"}], b"Go"])
async def test_what_is_no_prompt_is_refused(prompt):
    with pytest.raises(ConfigError, match="The prompt is neither"):
        await sent(prompt)


class Customer(BaseModel):
    id: int

    @field_validator("id")
    @classmethod
    def known(cls, number, info):
        if number not in info.context["customers"]:
            raise ValueError("There is no such customer.")
        return number


async def test_context_reaches_validators_for_the_value_and_for_items():
    client = Client(ScriptedBackend('[{"id": 9}]', '[{"id": 7}]', _profile=Profile()), context={"customers": [7]})
    async with client.stream("Go", list[Customer]) as stream:
        assert [customer.id async for customer in stream.items()] == [7]
        assert "no such customer" in (await stream.result()).attempts[0].error.message


async def test_a_failure_of_a_call_that_the_check_makes_is_not_blamed_on_the_model():
    judge = Client(ScriptedBackend(Reply(status=429)), max_attempts=1)
    backend = ScriptedBackend(GOOD)
    with pytest.raises(RateLimited):
        await Client(backend).structured("Go", Hero, check=lambda hero: judge.structured(hero.name, bool))
    assert len(backend.requests) == 1


async def test_an_example_may_have_fields_that_are_read_from_a_list_or_from_json_in_a_string():
    class Place(BaseModel):
        north: int = Field(validation_alias=AliasPath("at", 1))
        east: int = Field(validation_alias=AliasPath("at", 0))
        codes: Json[list[int]]

    place = Place.model_validate({"at": [1, 2], "codes": "[3]"})
    backend = ScriptedBackend(lambda request: request.messages[-2]["content"])
    assert await Client(backend).structured("Go", Place, examples=[("Here", place)]) == place


async def test_a_check_may_return_the_false_of_numpy():
    numpy = pytest.importorskip("numpy")
    verdicts = iter([numpy.False_, []])
    result = await Client(ScriptedBackend(GOOD)).generate("Go", Hero, check=lambda hero: next(verdicts))
    assert len(result.attempts) == 2
