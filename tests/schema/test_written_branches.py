"""The caller gets the class that the model wrote, whatever decoding does to the reply."""

import dataclasses
import datetime as dt
import json
from decimal import Decimal
from typing import Annotated, Any, Literal, Union

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from jsonrail import Guard, InvalidOutput, Limits, Quoted, Remote, SyncClient
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._output import compile_output
from jsonrail._types._guard_options import GuardOptions
from jsonrail.testing import ScriptedServer
from jsonrail_schema import simplify, to_gbnf
from jsonrail_schema._for_sdk import BranchChoice
from jsonrail_schema._grammars._recogniser import Recogniser
from tests.schema.test_round_trips import DISTINCT, record


class Approve(BaseModel):
    order: int
    notify: bool = True


class Reject(BaseModel):
    order: int
    reason: str = ""


class Hold(BaseModel):
    order: int


class Cancel(BaseModel):
    order: int


class Note(BaseModel):
    text: str = ""


class Yes(BaseModel):
    pass


class No(BaseModel):
    pass


class Decision(BaseModel):
    action: Approve | Reject


REJECT = {"order": 7, "reason": None}
APPROVE = {"order": 7, "notify": None}


def plan_for(output, target="openai"):
    return simplify(compile_output(output).schema, target)


def read(output, reply, target="openai", **options):
    """The value of a reply, which has to be one that the schema that is sent admits."""
    plan = plan_for(output, target)
    Draft202012Validator(plan.schema).validate(reply)
    guard = Guard(output, plan=plan, **options)
    guard.feed(json.dumps(reply))
    return guard.finish()


def client_of(server, **options):
    return SyncClient(Remote("m", base_url=server.base_url, dialect="openai", api_key="k"), max_attempts=1, **options)


def test_a_null_that_is_decoded_away_still_tells_the_class():
    with ScriptedServer(json.dumps({"action": REJECT})) as server, client_of(server) as client:
        action = client.structured("Reject order 7.", Decision).action
    assert action == Reject(order=7)
    assert action.model_fields_set == {"order"}


def test_streamed_items_have_their_written_classes():
    with (
        ScriptedServer(json.dumps({"value": [REJECT, APPROVE, REJECT]})) as server,
        client_of(server) as client,
        client.stream("Decide.", list[Approve | Reject]) as stream,
    ):
        assert list(stream.items()) == [Reject(order=7), Approve(order=7), Reject(order=7)]


@dataclasses.dataclass
class Defer:
    order: int
    days: list[int] = dataclasses.field(default_factory=list)


class Approvals(BaseModel):
    each: list[Approve]


class Rejections(BaseModel):
    each: list[Reject]
    by: str = ""


IN_ORDER = Annotated[Approve | Reject, Field(union_mode="left_to_right")]


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (Approve | Hold, {"order": 7}, Hold(order=7)),
        (Approve | Defer, {"order": 7, "days": None}, Defer(7)),
        (IN_ORDER, {"order": 7, "reason": "late"}, Reject(order=7, reason="late")),
        (list[Approve] | list[Reject], [REJECT], [Reject(order=7)]),
        (dict[str, Approve | Reject], [{"value": REJECT, "key": "a"}], {"a": Reject(order=7)}),
        (Approvals | Rejections, {"each": [], "by": None}, Rejections(each=[])),
        (Approve | dict[str, Decimal], [{"key": "order", "value": 7}], {"order": Decimal(7)}),
        (Yes | dict[str, dt.date], [{"key": "a", "value": "2031-03-04"}], {"a": dt.date(2031, 3, 4)}),
        (Note | dict[str, Hold], [{"key": "a", "value": {"order": 7}}], {"a": Hold(order=7)}),
        (Note | dict[str, list[Hold]], [{"key": "a", "value": [{"order": 7}]}], {"a": [Hold(order=7)]}),
        (list[int] | tuple[int, int], {"0": 1, "1": 2}, (1, 2)),
        (tuple[int, int] | list[int], [1, 2], [1, 2]),
        (Hold | Cancel, {"Cancel": {"order": 7}}, Cancel(order=7)),
        (Yes | No, {"No": {}}, No()),
        (list[Hold] | list[Cancel], {"Cancel": [{"order": 7}]}, [Cancel(order=7)]),
    ],
)
def test_branches_that_look_alike_once_decoded(output, reply, value):
    assert read(output, {"value": reply}) == value


@pytest.mark.parametrize("target", DISTINCT)
def test_classes_with_the_same_keys_are_sent_under_their_names(target):
    class Step(BaseModel):
        action: Hold | Cancel

    assert read(Step, {"action": {"Hold": {"order": 7}}}, target).action == Hold(order=7)
    assert read(Step, {"action": {"Cancel": {"order": 7}}}, target).action == Cancel(order=7)


def test_an_example_is_shown_as_its_own_class():
    with ScriptedServer('{"value": {"Hold": {"order": 1}}}') as server, client_of(server) as client:
        client.structured("Hold order 1.", Hold | Cancel, examples=[("Cancel order 7.", Cancel(order=7))])
    [shown] = [message["content"] for message in server.requests[0].json["messages"] if message["role"] == "assistant"]
    assert json.loads(shown) == {"value": {"Cancel": {"order": 7}}}


def test_the_classes_can_be_stored_beside_the_plain_data():
    output = list[Approve | Reject]
    first = CallGuard(compile_output(output), plan_for(output), GuardOptions())
    first.feed(json.dumps({"value": [REJECT, APPROVE]}))
    first.finish()
    [stored] = json.loads(json.dumps(first.branch_choices()))
    options = GuardOptions(branch_choices=[BranchChoice(*fields) for fields in stored])
    second = CallGuard(compile_output(output), None, options)
    second.feed(json.dumps(first.snapshot()))
    assert second.finish() == [Reject(order=7), Approve(order=7)]


def test_the_function_that_the_model_wrote_is_the_one_that_runs():
    calls = []

    def approve(order: int, notify: bool = True):
        calls.append("approve")

    def reject(order: int, reason: str = ""):
        calls.append("reject")

    read(list[Union[approve, reject]], {"value": [REJECT, APPROVE]})  # noqa: UP007
    assert calls == ["reject", "approve"]


class Refund(BaseModel):
    order: int
    cents: int = 1

    @field_validator("order")
    @classmethod
    def is_known(cls, order, info: ValidationInfo):
        if order not in (info.context or [7]):
            raise ValueError("there is no such order")
        return order

    @model_validator(mode="after")
    def with_fee(self):
        self.cents += 100
        return self


def test_validators_of_the_written_class_change_it_once_and_get_the_context():
    assert read(list[Approve | Refund], {"value": [{"order": 8, "cents": None}]}, context=[8])[0].cents == 101


def test_a_value_that_its_written_class_refuses_is_an_error_and_not_another_class():
    with pytest.raises(InvalidOutput, match="no such order") as caught:
        read(list[Approve | Refund], {"value": [{"order": 8, "cents": None}]})
    assert caught.value.pointer == "/0/order"


def test_the_fields_beside_a_union_are_read_as_from_json():
    class Entry(BaseModel):
        model_config = ConfigDict(strict=True)
        action: Approve | Reject
        day: dt.date
        pair: tuple[int, int]

    class Priced(BaseModel):
        action: Approve | Reject
        price: Decimal | str

    entry = read(Entry, {"action": REJECT, "day": "2031-03-04", "pair": {"0": 1, "1": 2}})
    assert entry == Entry(action=Reject(order=7), day=dt.date(2031, 3, 4), pair=(1, 2))
    guard = Guard(Priced, plan=plan_for(Priced))
    guard.feed('{"action": {"order": 7, "reason": null}, "price": 1234.123456789012345678}')
    assert guard.finish() == Priced(action=Reject(order=7), price=Decimal("1234.123456789012345678"))
    assert type(guard.finish().price) is Decimal


def test_the_class_survives_a_conversion_and_a_coercion():
    class Ticket(BaseModel):
        action: Approve | Reject
        level: Literal["low", "high"]

    guard = Guard(Ticket, plan=plan_for(Ticket), coerce=True)
    guard.feed('{"action": {"order": "7", "reason": null}, "level": "LOW"}')
    assert guard.finish() == Ticket(action=Reject(order=7), level="low")


def test_the_class_survives_when_an_earlier_item_is_left_out():
    class Praise(BaseModel):
        text: Annotated[str, Quoted()]
        stars: int = 5

    class Complaint(BaseModel):
        text: Annotated[str, Quoted()]
        urgent: bool = False

    reply = {"value": [{"text": "invented", "stars": None}, {"text": "cold soup", "urgent": None}]}
    assert read(list[Praise | Complaint], reply, source="We had cold soup.") == [Complaint(text="cold soup")]


class Left(BaseModel):
    next: "Left | Right | None" = None
    a: int = 0


class Right(BaseModel):
    next: "Left | Right | None" = None
    b: int = 0


def test_a_value_too_deep_to_follow_is_our_own_error():
    guard = Guard(Left | Right, plan=plan_for(Left | Right), limits=Limits(depth=5000, repetition=10**6))
    with pytest.raises(InvalidOutput, match="too deeply"):
        guard.feed('{"value": ' + '{"b": null, "next": ' * 2000 + "null" + "}" * 2001)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


@pytest.mark.parametrize("target", DISTINCT)
@pytest.mark.parametrize("pet", [Cat | Dog, Annotated[Cat | Dog, Field(discriminator="kind")], Cat | Hold | None])
def test_a_tag_cannot_be_null_or_left_out_even_if_it_has_a_default(pet, target):
    class Owner(BaseModel):
        friend: pet

    plan = plan_for(Owner, target)
    sent = Draft202012Validator(plan.schema)
    assert sent.is_valid({"friend": {"kind": "cat", "name": "Tom"}})
    assert not sent.is_valid({"friend": {"kind": None, "name": "Tom"}})
    assert not sent.is_valid({"friend": {"name": "Tom"}})
    assert plan.encode({"friend": {"name": "Tom"}}) == {"friend": {"kind": "cat", "name": "Tom"}}


@pytest.mark.parametrize("target", DISTINCT)
def test_a_field_whose_default_is_none_is_a_plain_nullable_field(target):
    class Form(BaseModel):
        note: str | None = None
        tags: dict[str, Any] | None = None
        order: int

    plan = plan_for(Form, target)
    assert plan.schema["properties"]["note"]["anyOf"] == [{"type": "string"}, {"type": "null"}]
    assert "omitted" not in json.dumps(plan.schema)
    assert read(Form, plan.encode({"order": 7}), target) == Form(order=7)


@pytest.mark.parametrize(
    "schema",
    [
        record({"a": {"type": ["string", "null"], "default": "x"}}),
        record({"a": {"type": ["string", "null"], "default": None}}) | {"maxProperties": 0},
        record({"a": {"type": ["string", "null"], "default": None}, "b": {}}) | {"dependentRequired": {"a": ["b"]}},
    ],
)
def test_absent_stays_apart_from_null_where_they_differ(schema):
    plan = simplify(schema, "openai")
    assert plan.decode(plan.encode({})) == {}


@pytest.mark.parametrize("structure_only", [False, True])
@pytest.mark.parametrize("target", DISTINCT)
def test_a_grammar_of_the_same_wire_shape_can_hold_the_withheld_constraints(target, structure_only):
    code = {"type": "string", "pattern": r"^\d+$", "maxLength": 4}
    stock = {"type": "object", "additionalProperties": {"type": "integer", "minimum": 1}}
    plan = simplify(record({"code": code, "stock": stock}, ["code", "stock"]), target, structure_only=structure_only)
    grammar = to_gbnf(plan.schema_with_all_constraints())

    def admits(value):
        recogniser = Recogniser(grammar, "gbnf")
        return recogniser.feed(json.dumps(plan.encode(value))) is None and recogniser.accepts()

    assert admits({"code": "2019", "stock": {"tea": 1}})
    assert not admits({"code": "Tick", "stock": {"tea": 1}})
    assert not admits({"code": "20190", "stock": {"tea": 1}})
    assert not admits({"code": "2019", "stock": {"tea": 0}})
