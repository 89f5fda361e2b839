"""Which values count as right."""

import datetime
import json
import math
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from jsonrail import AuthenticationError, Choice, Client, ConfigError, Regex, Tag, Tagged, evaluate
from jsonrail.backends import Profile
from jsonrail.testing import Reply, ScriptedBackend

pytestmark = pytest.mark.anyio


class Line(BaseModel):
    name: str
    count: int = 1


class Address(BaseModel):
    city: str
    street: str | None = None


class Order(BaseModel):
    buyer: str | None = Field(None, alias="buyerName")
    total: Decimal | None = None
    day: datetime.date | None = None
    paid: bool | None = None
    size: Literal["small", "large"] | None = None
    address: Address | None = None
    lines: list[Line] = []
    tags: list[str] = []
    stock: dict[str, int] = {}
    point: tuple[int, int] | None = None


def answering(*replies):
    """A backend that enforces nothing is answered in the caller's own shape."""
    texts = [reply if isinstance(reply, Reply) else json.dumps(reply) for reply in replies]
    return Client(ScriptedBackend(*texts, _profile=Profile()), max_attempts=1)


async def report(*pairs, output=Order, **options):
    labelled = [(f"Text {number}", label) for number, (label, _) in enumerate(pairs)]
    client = answering(*(answer for _, answer in pairs))
    [model] = (await evaluate(client, labelled, output, concurrency=1, **options)).models
    return model


def tally(model):
    return {
        field: (round(model.accuracy_by_field[field] * count), count) for field, count in model.values_by_field.items()
    }


@pytest.mark.parametrize(
    ("key", "label", "answer", "right"),
    [
        ("buyerName", "Zoë  Smith", " ZOE\u0308 smith", True),
        ("buyerName", "Ann", "Anne", False),
        ("buyerName", "007", "7", False),
        ("buyerName", "Nitromed Inc.", "NitroMed, Inc", True),
        ("buyerName", "No.2,Mill Lane", "No 2, Mill Lane", True),
        ("buyerName", "Lot 1.5", "Lot 1,5", False),
        ("buyerName", "Lot 39,47400 Klang", "Lot 39, 47400 Klang", True),
        ("buyerName", "Lot 1,500", "Lot 1, 500", False),
        ("buyerName", "Lot .5", "Lot 5", False),
        ("buyerName", "C++", "C#", False),
        ("buyerName", ".", None, False),
        ("buyerName", 1234, "1234", True),
        ("buyerName", "", None, True),
        ("buyerName", None, "Ann", False),
        ("buyerName", "Ann", None, False),
        ("total", "12.50", 12.5, True),
        ("total", 0.1, "0.10", True),
        ("total", Decimal("12345678901234567.01"), "12345678901234567.02", False),
        ("total", "1.234,50", 1234.5, True),
        ("day", "5 January 2026", "2026-01-05", True),
        ("total", 0, None, False),
        ("day", datetime.date(2026, 1, 5), "2026-01-05", True),
        ("day", "2026-01-05", "2026-05-01", False),
        ("paid", False, None, False),
        ("paid", True, True, True),
        ("size", "Small", "small", True),
    ],
)
async def test_scalars_are_compared_by_what_they_mean(key, label, answer, right):
    assert tally(await report(({key: label}, {key: answer}))) == {f"/{key}": (int(right), 1)}


async def test_exact_counts_case():
    assert (await report(({"buyerName": "Ann"}, {"buyerName": "ann"}), exact=True)).accuracy == 0


@pytest.mark.parametrize("members", [("mW", "MW"), ("No.", "No"), ("m²", "m2"), ("a b", "a  b"), ("", None)])
async def test_two_members_of_an_enum_are_never_the_same(members):
    first, second = members
    assert (await report((first, second), (first, first), (second, second), output=Literal[members])).accuracy == 2 / 3


async def test_a_label_between_two_members_of_an_enum_is_refused():
    with pytest.raises(ConfigError, match='"mw" is not among'):
        await report(("mw", "MW"), output=Literal["mW", "MW"])


async def test_a_field_that_no_label_has_is_not_judged_and_one_that_some_have_is_expected_to_be_absent():
    model = await report(
        ({"buyerName": "Ann", "paid": True}, {"buyerName": "Ann", "paid": True, "size": "large"}),
        ({"buyerName": "Bo"}, {"buyerName": "Bo", "paid": True}),
        ({"buyerName": "Cy"}, {"buyerName": "Cy"}),
    )
    assert tally(model) == {"/buyerName": (3, 3), "/paid": (2, 3)}
    assert "/size" in model.unscored_fields
    assert (model.accuracy, model.wholly_right) == (5 / 6, 2 / 3)


@pytest.mark.parametrize(
    ("label", "answer", "expected"),
    [
        ({"tags": ["a", "b", "c"]}, {"tags": ["C", "b"]}, {"/tags/*": (2, 3)}),
        ({"tags": ["a", "b"]}, {"tags": ["x", "a"]}, {"/tags/*": (1, 2)}),
        ({"tags": ["a"]}, {"tags": ["a", "a"]}, {"/tags/*": (1, 2)}),
        ({"tags": []}, {"tags": ["a"]}, {"/tags/*": (0, 1)}),
        ({"point": [1, 2]}, {"point": [2, 1]}, {"/point/0": (0, 1), "/point/1": (0, 1)}),
        ({"stock": {"tea": 1, "jam": 2}}, {"stock": {"tea": 1, "oil": 2}}, {"/stock/*": (1, 3)}),
        ({"address": {"city": "Oslo"}}, {"address": None}, {"/address/city": (0, 1), "/address": (0, 1)}),
        (
            {"lines": [{"name": "tea"}, {"name": "jam", "count": 2}, {"name": "oil", "count": 3}]},
            {"lines": [{"name": "oil", "count": 4}, {"name": "tea"}]},
            {"/lines/*/name": (2, 3), "/lines/*/count": (1, 3)},
        ),
    ],
)
async def test_containers(label, answer, expected):
    assert tally(await report((label, answer))) == expected


async def test_an_invented_object_is_wrong_and_a_rightly_empty_list_is_right():
    model = await report(
        ({"address": {"city": "Oslo"}, "tags": ["a"]}, {"address": {"city": "Oslo"}, "tags": ["a"]}),
        ({"address": None, "tags": []}, {"address": {"city": "Lima"}, "tags": []}),
    )
    assert tally(model) == {"/address/city": (1, 2), "/tags/*": (2, 2)}


async def test_order_does_not_count_for_numbers_whose_hashes_collide():
    assert (await report(([-1, -2], [-2, -1]), output=list[int])).accuracy == 1


async def test_an_instance_is_a_label_and_validators_apply():
    class Person(BaseModel):
        name: Annotated[str, AfterValidator(lambda name: name.removeprefix("Dr "))]

    assert (await report((Person(name="Ann"), {"name": "Dr Ann"}), output=Person)).accuracy == 1


async def test_confidence_follows_a_value_that_a_validator_moves():
    reply = Reply(['["', "zoo", '", "', "ant", '"]'], logprobs=[0, math.log(0.99), 0, math.log(0.01), 0])
    client = answering(reply)
    evaluation = await evaluate(client, [("The zoo.", ["zoo"])], Annotated[list[str], AfterValidator(sorted)])
    assert evaluation.models[0].auroc == 1


async def test_a_json_schema_fills_in_no_default():
    schema = {"type": "object", "properties": {"a": {"type": "integer", "default": 1}, "b": {"type": "integer"}}}
    model = await report(({"a": 2, "b": 1}, {"a": 2, "b": 1}), ({"b": 1}, {"b": 1}), output=schema)
    assert tally(model) == {"/a": (2, 2), "/b": (2, 2)}


@pytest.mark.parametrize("output", [Choice("yes", "no"), Regex("yes|no")])
async def test_text_outputs(output):
    assert tally(await report(("yes", Reply("yes")), ("yes", Reply("no")), output=output)) == {"": (1, 2)}


async def test_every_value_of_a_failed_call_is_wrong_and_its_tokens_count():
    label = {"buyerName": "Ann", "paid": None}
    model = await report(
        (label, label), (label, Reply('{"buyerName": "Ann"', finish="length")), (label, Reply(status=400))
    )
    assert tally(model) == {"/buyerName": (1, 3), "/paid": (1, 3)}
    assert model.failures == {"Truncated": 1, "ServerError": 1}
    assert model.usage.input_tokens == 20


async def test_a_wrong_key_stops_the_evaluation():
    with pytest.raises(AuthenticationError):
        await report(({"paid": True}, Reply(status=401)))


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ({"buyer": "Ann"}, 'The key "buyer" is not among ["buyerName"'),
        ({"lines": [{"nmae": "tea"}]}, "/lines/0"),
        ({"total": "N/A"}, "not a number"),
        ({"total": "#DIV/0!"}, "not a number"),
        ({"total": "Err:502"}, "not a number"),
        ({"total": "<5"}, "not a number"),
        ({"total": "1,200"}, "ambiguous. Write it as 1200 or 1.200"),
        ({"total": math.nan}, "not a JSON value"),
        ({"day": "01/02/2026"}, "ambiguous. Write it as 2026-02-01 or 2026-01-02"),
        ({"day": "soon"}, 'not a date such as "2026-01-31"'),
        ({"size": "medium"}, 'not among ["small"'),
        ({"paid": "yes"}, "a type that the output does not have"),
        ({"buyerName": 616.60}, "must be in quotes"),
        ({"paid": 1}, "a type that the output does not have"),
        ({"tags": "tea"}, "a type that the output does not have"),
        ({"buyerName": ["Ann"]}, "no array here"),
        ('{"paid": true}', "a type that the output does not have"),
    ],
)
async def test_a_label_that_no_answer_could_match_is_refused_before_any_request(label, cause):
    backend = ScriptedBackend("{}")
    with pytest.raises(ConfigError, match="example 2") as raised:
        await evaluate(Client(backend), [("One", {"paid": True}), ("Two", label)], Order)
    assert cause in str(raised.value)
    assert backend.requests == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"clients": "openai:gpt-5.4-mini"}, "no client"),
        ({"clients": {}}, "no client"),
        ({"labelled": []}, "no labelled examples"),
        ({"labelled": [{"prompt": "a", "expected": {}}]}, "not a pair"),
        ({"labelled": [("a", {})]}, "no value to judge"),
        ({"labelled": [(7, {"paid": True})]}, "prompt of example 1"),
        ({"precision": 95}, "precision is 95"),
        ({"output": Tagged(Tag("<a>", Order, "</a>"))}, "no fields to judge"),
    ],
)
async def test_wrong_arguments_are_named(changes, cause):
    arguments = {"clients": answering({}), "labelled": [("a", {"paid": True})], "output": Order}
    with pytest.raises(ConfigError, match=cause):
        await evaluate(**arguments | changes)
