"""A Python type gets the value that the model meant, where Pydantic alone would give another."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Union
from uuid import uuid4

import pytest
from pydantic import (
    UUID4,
    AfterValidator,
    AliasChoices,
    AliasPath,
    AnyUrl,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    NaiveDatetime,
    TypeAdapter,
)
from typing_extensions import TypedDict

from jsonrail import ConfigError, Guard, InvalidOutput, SchemaError, SyncClient, Tools
from jsonrail._outputs._output import compile_output
from jsonrail.testing import ScriptedBackend
from jsonrail_schema import simplify
from jsonrail_schema._rewrite._targets import TARGETS
from tests.guard.feeding import error, run, value

# What is sent


@pytest.mark.parametrize(
    ("output", "admitted", "forbidden"),
    [
        (time, ["09:30", "09:30:00", "09:30:00.5+01:00"], ["9:30", "09:30:00.0000000"]),
        (datetime, ["2031-03-04T09:30:00", "2031-03-04T09:30Z"], ["2031-03-04T09:30:00.0000000"]),
        (AwareDatetime, ["2031-03-04T09:30:00Z"], ["2031-03-04T09:30:00", "2031-03-04T09:30:00.0000000Z"]),
        (NaiveDatetime, ["2031-03-04T09:30:00.25"], ["2031-03-04T09:30:00Z"]),
        (timedelta, ["PT1H30S", "-P1DT0.5S", "P1Y35D"], ["P", "PT", "90 minutes"]),
        (HttpUrl, ["https://münchen.de/été?a=1"], ["www.example.com", "mailto:a@example.com"]),
        (AnyUrl, ["mailto:a@example.com"], ["example"]),
        (UUID4, [str(uuid4())], ["12"]),
    ],
)
def test_the_sent_format_is_what_the_type_accepts(output, admitted, forbidden):
    sent = compile_output(output).schema
    for text in admitted:
        assert value(sent, json.dumps(text)) == text
        assert value(output, json.dumps(text)) == TypeAdapter(output).validate_python(text)
    for text in forbidden:
        assert error(sent, json.dumps(text))


class Order(BaseModel):
    total: int = Field(0, validation_alias=AliasPath("amounts", "total"))
    tax: int = Field(validation_alias=AliasPath("amounts", "tax"))
    first: str = Field(validation_alias=AliasPath("names", 0))
    second: str = Field(validation_alias=AliasPath("names", 1))
    last: int = Field(validation_alias=AliasPath("counts", -1))
    code: str = Field(validation_alias=AliasChoices(AliasPath("ids", "code"), "sku"))


@pytest.mark.parametrize("target", TARGETS)
def test_a_field_is_asked_for_where_its_alias_path_leads(target):
    data = {"amounts": {"total": 250, "tax": 20}, "names": ["Ila", "Bo"], "counts": [7], "sku": "A"}
    schema = compile_output(Order).schema
    assert schema["required"] == list(schema["properties"]) == list(data)
    plan = simplify(schema, target)
    wire = json.dumps(plan.encode(data))
    assert not run(plan.schema, [wire]).error
    assert run(Order, [wire], plan=plan).value == Order.model_validate(data)


def book(
    total: Annotated[int, Field(validation_alias=AliasPath("amounts", "total"))],
    code: Annotated[str, Field(validation_alias=AliasChoices("sku", "id"))] = "",
):
    return total, code


@pytest.mark.parametrize("target", TARGETS)
def test_so_is_the_parameter_of_a_function(target):
    plan = simplify(compile_output(book).schema, target)
    wire = json.dumps(plan.encode({"amounts": {"total": 250}, "sku": "A"}))
    assert not run(plan.schema, [wire]).error
    assert run(book, [wire], plan=plan).value == (250, "A")


@pytest.mark.filterwarnings("error")
def test_so_is_the_parameter_of_a_tool():
    (tool,) = compile_output(Tools(book)).tools
    assert list(tool.arguments.schema["properties"]) == ["amounts", "sku"]


# Numbers and dates


@pytest.mark.parametrize(
    ("output", "text"),
    [
        *((kind, text) for kind in (Decimal, float, int) for text in ('"1,234.50"', '"1.234,50"', '"12,5"')),
        (int, '"12.000"'),
        *((datetime, text) for text in ('"20260105"', "20260105", '"2026"', "20260105093000")),
        (date, '"20217600"'),
        (datetime | str, '"20260105"'),
        (time, "930"),
        (time, "9.30"),
    ],
)
def test_a_number_is_not_read_as_another_value(output, text):
    assert error(list[output | None], f"[{text}]").pointer == "/0"


def test_that_holds_under_a_second_alias_but_not_where_the_number_has_another_reader():
    class Visit(BaseModel):
        when: datetime = Field(validation_alias=AliasChoices("at", "when"))

    assert error(Visit, '{"when": 20260105}').pointer == "/when"
    assert value(list[datetime | float], "[2026]") == [2026.0]
    assert value(list[date | str], '["2026"]') == ["2026"]
    compact = Annotated[datetime, BeforeValidator(datetime.fromisoformat)]
    assert value(list[compact], '["20260105"]') == [datetime(2026, 1, 5)]


@pytest.mark.parametrize("text", ["1767571200", '"1767571200"', "1767571200000"])
def test_a_real_unix_time_is_still_read(text):
    assert value(list[datetime], f"[{text}]") == [datetime(2026, 1, 5, tzinfo=UTC)]


@pytest.mark.parametrize(
    "output", [Decimal | str, str | Decimal, float | Decimal, date | Decimal, str | Decimal | None]
)
def test_a_decimal_keeps_its_digits_beside_any_type(output):
    assert value(list[output], "[1234.123456789012345678]") == [Decimal("1234.123456789012345678")]


def test_the_other_types_of_the_union_keep_their_values():
    assert repr(value(list[str | Decimal], '[1.10, "1.10"]')) == "[Decimal('1.10'), '1.10']"
    assert repr(value(list[float | Decimal], "[1.10]")) == "[1.1]"


def test_digits_that_cannot_be_kept_are_an_error():
    strict = Annotated[Decimal, Field(strict=True)]
    assert error(list[str | strict], "[0.1234567890123456789012]").pointer == "/0"


# Objects with none of the type's keys


class Crew(BaseModel):
    sailors: list[str] = []


class Ship(BaseModel):
    crew: Crew | None = None


class Optionals(TypedDict, total=False):
    sailors: list[str]


@pytest.mark.parametrize(
    ("output", "text", "pointer"),
    [
        (Crew, '{"Sailors": ["Ila"]}', ""),
        (Crew, 'Here it is: {"error": "I cannot open the list"}', ""),
        (Crew | Ship, '{"parameter": {"sailors": []}}', ""),
        (Crew | dict[str, int], '{"note": 1}', ""),
        (Optionals, '{"people": []}', ""),
        (Ship, '{"crew": {"people": ["Ila"]}}', "/crew"),
        (list[Crew], '[{}, {"people": ["Ila"]}]', "/1"),
    ],
)
def test_a_foreign_object_is_not_an_instance_of_defaults(output, text, pointer):
    found = error(output, text)
    assert (found.keyword, found.pointer) == ("properties", pointer)


def test_an_object_may_be_empty_or_have_further_keys():
    class Open(Crew):
        model_config = ConfigDict(extra="allow")

    assert value(Crew, "{}") == value(Crew, '{"sailors": [], "note": 1}') == Crew()
    assert value(Open, '{"note": 1}').note == 1
    assert value(dict[str, int] | Crew, '{"note": 1}') == {"note": 1}
    assert value(Crew, 'Given {"note": 1}, the answer is {"sailors": ["Ila"]}').sailors == ["Ila"]


# Functions


@pytest.fixture
def refund():
    def refund(order: int) -> str:
        refund.orders.append(order)
        return "sent"

    refund.orders = []
    return refund


def test_a_function_runs_once_when_the_reply_is_finished(refund):
    guard = Guard(dict[str, list[refund]])
    guard.feed('{"a": [{"order": 1}]}</think>{"a": [{"order": 7}]}\n{"a": [{"order": 7}]}')
    assert refund.orders == []
    assert guard.finish() == guard.finish() == {"a": ["sent"]}
    assert refund.orders == [7]


def test_a_function_does_not_run_for_a_branch_that_is_only_tried(refund):
    guard = Guard(Union[tuple[refund, Crew], tuple[refund, Annotated[int, AfterValidator(abs)]]])  # noqa: UP007
    guard.feed('[{"order": "7"}, 1]')
    assert (guard.finish(), refund.orders) == (("sent", 1), [7])


def test_a_function_does_not_run_for_a_reply_that_fails_or_for_an_item(refund):
    backend = ScriptedBackend('[{"order": 7}, {"order": "x"}]', '[{"order": 7}, {"order": 8}]')
    with SyncClient(backend, backoff=0) as client, client.stream("Refund both.", list[refund]) as stream:
        assert list(stream.items("")) == ["sent", "sent"]
    assert refund.orders == [7, 8]
    with pytest.raises(ConfigError):
        Guard(list[refund]).item("/0", {"order": 9})


def test_a_function_that_might_run_twice_is_refused(refund):
    with pytest.raises(SchemaError, match="refund"):
        Guard(Annotated[list[refund], AfterValidator(sorted)])


# The validation context


def is_known(name, info):
    assert name in info.context["names"]
    return name


def test_the_context_reaches_the_validators_of_the_value_and_of_an_item():
    output, context = list[Annotated[str, AfterValidator(is_known)]], {"names": ["Ila"]}
    assert value(output, '["Ila"]', context=context) == ["Ila"]
    assert error(output, '["Bo"]', context=context).keyword == "validator"
    guard = Guard(output, context=context)
    assert guard.item("/0", "Ila") == "Ila"
    with pytest.raises(InvalidOutput):
        guard.item("/0", "Bo")
