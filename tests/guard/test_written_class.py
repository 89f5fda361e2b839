"""A member of a union gets the class that the model wrote, or the reply is an error."""

import json
from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    RootModel,
    WrapValidator,
    create_model,
    model_validator,
)
from typing_extensions import TypedDict

from jsonrail import Guard, InvalidOutput, Quoted
from jsonrail._outputs._output import compile_output
from jsonrail_schema import simplify


def read(output, data, target=None, **options):
    plan = simplify(compile_output(output).schema, target) if target else None
    guard = Guard(output, plan=plan, **options)
    guard.feed(json.dumps(data))
    return guard.finish()


class Approve(BaseModel):
    order: int
    notify: bool = True


class Reject(BaseModel):
    order: int
    reason: str = "none"

    @model_validator(mode="after")
    def has_a_reason(self):
        if not self.reason:
            raise ValueError("Give a reason.")
        return self


class Complain(BaseModel):
    order: int
    words: Annotated[str, Quoted()] = ""


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


@pytest.mark.parametrize("target", [None, "openai", "anthropic", "vllm"])
def test_a_class_that_refuses_the_value_does_not_give_way_to_another(target):
    assert read(list[Approve | Reject], [{"order": 7, "reason": "late"}], target) == [Reject(order=7, reason="late")]
    with pytest.raises(InvalidOutput, match="Give a reason") as caught:
        read(list[Approve | Reject], [{"order": 7, "reason": ""}], target)
    assert "Approve" not in str(caught.value)


@pytest.mark.parametrize("data", [{"order": 7, "reason": 5}, {"order": 7, "notify": "maybe"}])
def test_without_a_plan_the_keys_show_the_class(data):
    with pytest.raises(InvalidOutput):
        read(Approve | Reject, data)
    with pytest.raises(InvalidOutput):
        read(list[Approve] | list[Reject], [data])
    assert read(Approve | Reject, {"order": 7}) == Approve(order=7)
    assert read(Approve | Reject, {"order": "7", "reason": "late"}) == Reject(order=7, reason="late")


@pytest.mark.parametrize("target", [None, "openai", "vllm"])
def test_a_quoted_key_that_the_source_lacks_does_not_make_another_class(target):
    data = [{"order": 1, "words": "invented"}, {"order": 2, "words": "too late"}, {"order": 3, "notify": False}]
    expected = [Complain(order=2, words="Too late"), Approve(order=3, notify=False)]
    assert read(list[Approve | Complain], data, target, source="Too late!") == expected


@pytest.mark.parametrize("target", [None, "vllm"])
def test_a_missing_tag_is_not_guessed(target):
    with pytest.raises(InvalidOutput, match=r'"kind".*"cat", "dog"'):
        read(Cat | Dog, {"name": "Rex"}, target)
    assert read(Dog | Cat, {"name": "Tom", "lives": 3}, target) == Cat(name="Tom", lives=3)
    assert read(Dog | None, {"name": "Rex"}, target) == Dog(name="Rex")


@pytest.mark.parametrize(("first", "second"), [((1,), (2,)), ((True,), (False,)), (("a", "b"), ("c",))])
def test_nor_is_a_missing_tag_of_another_kind(first, second):
    one, other = (create_model("Tagged", tag=(Literal[tags], tags[0])) for tags in (first, second))
    with pytest.raises(InvalidOutput, match="missing"):
        read(one | other, {})
    assert type(read(one | other, {"tag": second[0]})) is other


def test_a_field_that_pydantic_would_ignore_is_not_asked_for():
    @dataclass
    class Line:
        price: float
        total: float = field(default=0, init=False)

    assert list(compile_output(Line).schema["properties"]) == ["price"]


class Settings(BaseModel):
    volume: int = 0


@pytest.mark.parametrize("free_form", [dict, dict[str, Any], Any])
@pytest.mark.parametrize("target", ["openai", "anthropic", "vllm"])
def test_a_map_does_not_lose_its_keys_to_a_class(free_form, target):
    output, data = list[Settings | free_form], [{"volume": 1, "colour": "red"}, {"size": 2}, {"volume": 3}]
    plan = simplify(compile_output(output).schema, target)
    assert read(output, plan.encode(data), target) == [*data[:2], Settings(volume=3)]


def test_nor_does_it_inside_a_class_that_keeps_other_keys():
    class Open(BaseModel, extra="allow"):
        settings: Settings | dict[str, Any]

    assert read(Open, {"settings": {"size": 2}}, "vllm").settings == {"size": 2}


class Crew(BaseModel):
    sailors: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def accept_old_name(cls, data):
        return {"sailors": data["hands"]} if "hands" in data else data


def test_foreign_keys_that_a_before_validator_ignores_do_not_give_defaults():
    with pytest.raises(InvalidOutput, match="none of the keys"):
        read(Crew, {"error": "I cannot open the list"})
    assert read(Crew, {"hands": ["Ila"]}) == Crew(sailors=["Ila"])
    assert read(Crew, {}) == Crew()
    assert read(Crew, {"result": {"sailors": ["Ila"]}}, coerce=True) == Crew(sailors=["Ila"])


def test_other_collections_keep_the_digits_of_a_decimal():
    digits = "1234.123456789012345678"
    guard = Guard(tuple[deque[Decimal], OrderedDict[str, Decimal]])
    guard.feed(f'[[{digits}], {{"a": {digits}}}]')
    assert guard.finish() == (deque([Decimal(digits)]), {"a": Decimal(digits)})


# On OpenAI's target this can only be a `Reject`, but it decodes to what Pydantic would take for an `Approve`.
REJECT, REJECTED = {"order": 7, "reason": None}, Reject(order=7)


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        (date | str, "2031-03-04", date(2031, 3, 4)),
        (date | str, "soon", "soon"),
        (str | date, "2031-03-04", "2031-03-04"),
        (time | str | None, "10:00", time(10)),
        (UUID | str, str(UUID(int=7)), UUID(int=7)),
        (list[date | str], ["2031-03-04", "soon"], [date(2031, 3, 4), "soon"]),
        (list[date] | list[str], ["2031-03-04"], [date(2031, 3, 4)]),
        (Annotated[date, Field(strict=True)], "2031-03-04", date(2031, 3, 4)),
        (Annotated[date, AfterValidator(lambda day: day)] | str, "2031-03-04", date(2031, 3, 4)),
        (Annotated[str, AfterValidator(lambda _, info: info.mode)], "", "json"),
        (Annotated[date | str, BeforeValidator(str.strip)], " soon ", "soon"),
    ],
)
def test_a_field_beside_a_written_class_is_read_as_from_json(kind, written, meant):
    entry = create_model("Entry", action=(Approve | Reject, ...), when=(kind, ...))
    found = read(entry, {"action": REJECT, "when": written}, "openai")
    assert (found.action, found.when, type(found.when)) == (Reject(order=7), meant, type(meant))


def renumbered(data):
    return {**data, "order": int(str(data["order"]).lstrip("#")) + 1000}


class Defer(BaseModel):
    order: int
    days: list[int] = Field(default_factory=list)


@pytest.mark.parametrize(
    "validator", [BeforeValidator(renumbered), WrapValidator(lambda data, handler: handler(renumbered(data)))]
)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (REJECT, Reject(order=1007)),
        ({"order": "#7", "reason": None}, Reject(order=1007)),
        ({"order": 7, "days": None}, Defer(order=1007)),
        ({"order": "#7", "notify": None}, Approve(order=1007)),
    ],
)
def test_a_validator_around_a_union_sees_plain_data(validator, written, meant):
    assert read(list[Annotated[Approve | Reject | Defer, validator]], {"value": [written]}, "openai") == [meant]


Doubled = Annotated[int, AfterValidator(lambda number: 2 * number)]


class Amendment(TypedDict):
    order: Doubled
    note: NotRequired[str]


class Pair(NamedTuple):
    first: int
    second: Doubled


class Revalidated(BaseModel, revalidate_instances="always"):
    order: Doubled
    note: str = ""


@pytest.mark.parametrize(
    ("output", "written", "meant"),
    [
        (Approve | dict[str, Doubled], [{"key": "order", "value": 2}], {"order": 4}),
        (Approve | Amendment, {"order": 2, "note": None}, {"order": 4}),
        (Approve | Revalidated, {"order": 2, "note": None}, Revalidated(order=2)),
        (list[int] | Pair, {"0": 1, "1": 2}, Pair(1, 4)),
        (list[int] | tuple[Doubled, Doubled], {"0": 1, "1": 2}, (2, 4)),
    ],
)
def test_the_validators_of_a_written_branch_change_it_once(output, written, meant):
    assert read(output, {"value": written}, "openai") == meant


@pytest.mark.parametrize(
    ("output", "written", "meant"),
    [
        (create_model("Row", __base__=Approve, __cls_kwargs__={"from_attributes": True}) | Reject, REJECT, REJECTED),
        (Approve | dict[str, int], [{"key": "order", "value": 7}], {"order": 7}),
    ],
)
def test_an_earlier_branch_of_an_ordered_union_does_not_take_the_value(output, written, meant):
    assert read(Annotated[output, Field(union_mode="left_to_right")], {"value": written}, "openai") == meant


class Keep(BaseModel):
    order: int


class Drop(BaseModel):
    order: int


def positive(data):
    return {**data, "order": abs(data["order"])}


def all_positive(items):
    return [positive(item) for item in items]


def by_order(items):
    return sorted((item for item in items if item["order"] > -9), key=lambda item: item["order"])


@pytest.mark.parametrize(
    ("output", "meant"),
    [
        (list[Annotated[Keep | Drop, BeforeValidator(positive)]], [Drop(order=9), Keep(order=2), Drop(order=7)]),
        (Annotated[list[Keep | Drop], BeforeValidator(all_positive)], [Drop(order=9), Keep(order=2), Drop(order=7)]),
        (Annotated[list[Keep | Drop], BeforeValidator(by_order)], [Drop(order=-7), Keep(order=-2)]),
        (Iterable[Keep | Drop], [Drop(order=-9), Keep(order=-2), Drop(order=-7)]),
        (RootModel[list[Keep | Drop]], RootModel[list[Keep | Drop]]([Drop(order=-9), Keep(order=-2), Drop(order=-7)])),
    ],
)
def test_classes_with_the_same_keys_pass_through_validators_as_plain_data(output, meant):
    written = [{"Drop": {"order": -9}}, {"Keep": {"order": -2}}, {"Drop": {"order": -7}}]
    assert read(output, {"value": written}, "openai") == meant


def test_a_class_that_a_validator_both_copies_and_moves_is_not_guessed():
    output = Annotated[list[Keep | Drop], BeforeValidator(lambda items: all_positive(items[1:]))]
    with pytest.raises(InvalidOutput, match="cannot be kept"):
        read(output, {"value": [{"Keep": {"order": 1}}, {"Drop": {"order": 2}}]}, "openai")


class Cleaned(BaseModel):
    action: Keep | Drop

    @model_validator(mode="before")
    @classmethod
    def clean(cls, data):
        data = json.loads(json.dumps(data))
        return {"action": positive(data["action"])}


class Initialised(BaseModel):
    action: Keep | Drop

    def __init__(self, **fields):
        super().__init__(**fields)


class Inlined(BaseModel):
    action: Approve | Reject

    @classmethod
    def model_json_schema(cls, **options):
        schema = super().model_json_schema(**options)
        schema["properties"]["action"]["anyOf"] = [schema["$defs"]["Approve"], schema["$defs"]["Reject"]]
        return {key: value for key, value in schema.items() if key != "$defs"}


@pytest.mark.parametrize("output", [Cleaned, Initialised])
def test_the_class_around_a_union_may_have_code_of_its_own(output):
    assert read(output, {"action": {"Drop": {"order": 7}}}, "openai").action == Drop(order=7)


def test_or_a_schema_of_its_own():
    assert read(Inlined, {"action": REJECT}, "openai").action == REJECTED
