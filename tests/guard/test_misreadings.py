"""What Pydantic's lax mode would turn into another value is an error, and what it reads rightly is not."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import IntEnum
from typing import Annotated, Any, Literal, NamedTuple

import openai
import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, create_model, model_validator
from typing_extensions import TypedDict

from jsonrail import Guard, InvalidOutput, Remote, SchemaError, SyncClient, Tools, wrap
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.guard.feeding import error, value


class Stars(IntEnum):
    NONE = 0
    ONE = 1


class Tidied(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def tidy(cls, data):
        return {key.strip(): member for key, member in data.items()}


class Nothing(BaseModel):
    note: str = ""


def blank_is_none(written):
    return None if written == "" else written


def as_parameter(kind):
    def function(field: kind):
        return field

    return function


PLACES = {
    "field": lambda kind: create_model("Form", field=(kind | None, ...)),
    "second alias": lambda kind: create_model("Form", f=(kind, Field(validation_alias=AliasChoices("f", "field")))),
    "field validator": lambda kind: create_model("Form", field=(Annotated[kind, BeforeValidator(blank_is_none)], ...)),
    "model validator": lambda kind: create_model("Form", __base__=Tidied, field=(kind, ...)),
    "union of classes": lambda kind: create_model("Form", field=(kind, ...)) | Nothing,
    "named tuple": lambda kind: NamedTuple("Form", [("field", kind)]),
    "function": as_parameter,
    "map": lambda kind: dict[str, kind],
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [
        (date, [0, "0", 0.0, -86400], "2026-01-05"),
        (datetime, [0, 1, -1, 12, 1.5, "0000000000", 99999999999], 1767571200),
        (timedelta, [90], "PT90M"),
        (float, [True, False, "NaN", "-inf", "Infinity", "1e999"], "1.5"),
        (int, [True, False, "12.000"], "12"),
        (Stars, [True, False], 1),
        (Literal[1, 2], [True], 1),
    ],
)
def test_a_scalar_is_not_turned_into_another_value(place, kind, wrong, right):
    output = PLACES[place](kind)
    for written in wrong:
        assert error(output, json.dumps({"field": written})).pointer == "/field", written
    assert value(output, json.dumps({"field": right}))


@pytest.mark.parametrize(
    ("output", "written", "meant"),
    [
        (int | bool, True, True),
        (int | Any, True, True),
        (float | str, "NaN", "NaN"),
        (date | int, 0, 0),
        (Literal[True], True, True),
        (bool, 1, True),
        (timedelta, 0, timedelta()),
        (Annotated[float, Field(allow_inf_nan=True)], "inf", math.inf),
        (Annotated[date | None, BeforeValidator(lambda written: written or None)], 0, None),
        (Annotated[int, BeforeValidator(int)], True, 1),
        (Annotated[timedelta, BeforeValidator(lambda minutes: 60 * minutes)], 90, timedelta(minutes=90)),
    ],
)
def test_a_type_that_has_a_meaning_for_it_keeps_that(output, written, meant):
    assert repr(value(list[output], json.dumps([written]))) == repr([meant])


def test_the_key_of_a_map_is_not_misread_either():
    assert error(dict[datetime, int], '{"2026": 1}')
    assert value(dict[datetime, int], '{"2026-01-05T10:00": 1}') == {datetime(2026, 1, 5, 10): 1}


class Job(BaseModel):
    name: str
    dry_run: bool = False
    category: str | None = None
    line2: str = ""
    rate: int = 0
    owner: str = Field("", validation_alias=AliasChoices("by", "author"))


@dataclass
class JobRecord:
    name: str
    dry_run: bool = False


class JobDict(TypedDict, total=False):
    name: str
    dry_run: bool


class OpenJob(Job, extra="allow"):
    pass


class Named(BaseModel):
    name: str


@pytest.mark.parametrize("key", ["dry-run", "dryRun", "Dry Run", "DRY_RUN", "dryrun", "run_dry", "dry_runs", "dyr_run"])
@pytest.mark.parametrize(
    "output", [Job, JobRecord, JobDict, Job | Named, Named | Job, create_model("Both", __base__=(Job, Tidied))]
)
def test_a_near_spelling_of_an_absent_field_is_an_error(output, key):
    found = error(list[output], json.dumps([{"name": "a", key: True}]))
    assert (found.keyword, found.pointer) == ("additionalProperties", "/0")
    assert f'"{key}" must be spelt "dry_run"' in found.message


@pytest.mark.parametrize(
    ("output", "members", "key"),
    [
        (Job, {"categories": "a"}, "category"),
        (Job, {"catégory": "a"}, "category"),
        (Job, {"category": None, "Category": "a"}, "category"),
        (Job, {"owner": "Ila"}, "by"),
        (OpenJob, {"dry-run": True}, "dry_run"),
    ],
)
def test_so_are_these(output, members, key):
    assert f'spelt "{key}"' in error(output, json.dumps({"name": "a", **members})).message


class Contact(BaseModel):
    name: str
    phone_number: str | None = None
    description: str = ""
    email: str | None = None


@pytest.mark.parametrize(
    ("written", "key"),
    [
        *((written, "phone_number") for written in ("phone", "Telephone", "phoneNo", "contact_phone", "phone1")),
        ("desc", "description"),
        ("email_address", "email"),
    ],
)
def test_a_key_with_a_word_of_an_absent_field_is_an_error_that_leaves_the_choice(written, key):
    message = error(Contact, json.dumps({"name": "a", written: "555"})).message
    assert f'If it stands for "{key}", spell it so. If not, leave it out.' in message


@pytest.mark.parametrize(
    ("output", "members"),
    [
        (Contact, {"phone": None, "city": "Oslo"}),
        (Contact, {"phone": "1", "phone_number": "2"}),
        (Job, {"line3": "a", "date": "b"}),
        (OpenJob, {"hourly_rate": 1}),
        (Contact | create_model("Short", __base__=Named, phone=(str, "")), {"phone": "1"}),
        (Job, {"comment": "", "line3": "", "date": ""}),
        (Job, {"dry_run": True, "dryRun": True}),
        (Job, {"author": "Ila", "owner": "Ila"}),
        (OpenJob, {"categories": []}),
        (Job | create_model("Other", __base__=Named, rates=(list[int], [])), {"rates": [1]}),
    ],
)
def test_other_keys_are_not(output, members):
    assert value(output, json.dumps({"name": "a", **members})).name == "a"


@pytest.mark.parametrize("dialect", ["openai", "vllm", "deepseek"])
def test_a_call_asks_again_for_the_right_key(dialect):
    replies = '{"name": "a", "dry-run": true}', '{"name": "a", "dry_run": true}'
    with ScriptedServer(*replies, dialect=dialect) as server:
        remote = Remote("m", base_url=server.base_url, dialect=dialect, api_key="k")
        with SyncClient(remote, backoff=0) as client:
            assert client.structured("Only pretend.", Job).dry_run


def test_so_does_a_call_of_a_tool():
    replies = [Reply(tool_calls=[("Job", json.dumps({"name": "a", key: True}))]) for key in ("dry-run", "dry_run")]
    with SyncClient(ScriptedBackend(*replies), backoff=0) as client:
        assert client.structured("Only pretend.", Tools(Job)).calls[0].arguments.dry_run


def test_a_wrapped_client_asks_again_for_the_right_key():
    replies = '{"name": "a", "dry-run": true}', '{"name": "a", "dry_run": true}'
    with ScriptedServer(*replies) as server, openai.OpenAI(base_url=server.base_url, api_key="k") as plain:
        completion = wrap(plain, dialect="deepseek", backoff=0).chat.completions.parse(
            model="m", messages=[{"role": "user", "content": "Only pretend."}], response_format=Job
        )
    assert completion.choices[0].message.parsed.dry_run


def is_even(number):
    assert number % 2 == 0
    return number


Even = Annotated[int, AfterValidator(is_even)]


class Rows(BaseModel):
    rows: Iterable[Even]


def test_an_iterable_is_validated_whole():
    assert error(list[Rows], '[{"rows": [2, 3]}]').pointer == "/0/rows/1"
    assert value(Iterable[Even] | Iterable[str], '["a"]') == ["a"]
    with pytest.raises(InvalidOutput):
        Guard(list[Rows]).item("/0", {"rows": [3]})
    with SyncClient(ScriptedBackend("[3]", "[4]"), backoff=0) as client:
        assert client.structured("Give even numbers.", Iterable[Even]) == [4]


@pytest.mark.filterwarnings("error")
def test_dumping_an_iterable_does_not_use_it_up():
    found = value(Rows, '{"rows": [2, 4]}')
    assert found.model_dump_json() == found.model_dump_json() == '{"rows":[2,4]}'
    assert found.rows == [2, 4]


PARTY = {"type": "object", "properties": {"name": {"type": "string"}}}


@pytest.mark.parametrize(
    "output",
    [
        {"buyer": PARTY, "seller": PARTY},
        {"Invoice": PARTY},
        {"Buyer": PARTY, "Seller": PARTY},
        {"title": "Deal", "buyer": PARTY},
        {"name": "The buyer's name", "age": 30},
        {"tags": ["string"]},
        {"buyer": {"name": "string"}},
    ],
)
def test_a_dict_that_is_not_a_schema_is_refused(output):
    with pytest.raises(SchemaError, match="not a schema"):
        Guard(output)
