"""A member of a union gets the class that the model wrote, or the reply is an error."""

import json
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from inspect import signature
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, WrapValidator, create_model, model_validator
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
def test_a_quoted_key_that_is_left_out_still_shows_the_class(target):
    data = [{"order": 1, "words": "invented"}, {"order": 2, "words": "too late"}, {"order": 3, "notify": False}]
    expected = [Complain(order=1), Complain(order=2, words="Too late"), Approve(order=3, notify=False)]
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


@pytest.mark.skipif("extra" not in signature(BaseModel.model_validate).parameters, reason="It needs Pydantic 2.12.")
@pytest.mark.parametrize("free_form", [dict, dict[str, Any], Any])
@pytest.mark.parametrize("target", ["openai", "anthropic", "vllm"])
def test_a_map_does_not_lose_its_keys_to_a_class(free_form, target):
    output, data = list[Settings | free_form], [{"volume": 1, "colour": "red"}, {"size": 2}, {"volume": 3}]
    plan = simplify(compile_output(output).schema, target)
    assert read(output, plan.encode(data), target) == [*data[:2], Settings(volume=3)]


def test_a_map_that_cannot_be_kept_is_an_error():
    class Open(BaseModel, extra="allow"):
        settings: Settings | dict[str, Any]

    with pytest.raises(InvalidOutput, match="free-form"):
        read(Open, {"settings": {"size": 2}}, "vllm")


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
REJECT = {"order": 7, "reason": None}


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        (date | str, "2031-03-04", date(2031, 3, 4)),
        (date | str, "soon", "soon"),
        (str | date, "2031-03-04", "2031-03-04"),
        (time | str | None, "10:00", time(10)),
        (UUID | str, str(UUID(int=7)), UUID(int=7)),
        (list[date | str], ["2031-03-04", "soon"], [date(2031, 3, 4), "soon"]),
        (Annotated[date | str, BeforeValidator(str.strip)], " soon ", "soon"),
    ],
)
def test_a_union_of_scalars_beside_a_written_class_is_read_as_from_json(kind, written, meant):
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
        (list[int] | Pair, {"0": 1, "1": 2}, Pair(1, 4)),
        (list[int] | tuple[Doubled, Doubled], {"0": 1, "1": 2}, (2, 4)),
    ],
)
def test_the_validators_of_a_written_branch_change_it_once(output, written, meant):
    assert read(output, {"value": written}, "openai") == meant


def test_a_class_that_would_be_changed_twice_is_an_error():
    with pytest.raises(InvalidOutput, match="cannot be kept"):
        read(Approve | Revalidated, {"value": {"order": 2, "note": None}}, "openai")


@pytest.mark.parametrize(
    ("output", "written"),
    [
        (create_model("Row", __base__=Approve, __cls_kwargs__={"from_attributes": True}) | Reject, REJECT),
        (Approve | dict[str, int], [{"key": "order", "value": 7}]),
    ],
)
def test_so_is_a_branch_that_an_earlier_one_takes_in_an_ordered_union(output, written):
    with pytest.raises(InvalidOutput, match="cannot be kept"):
        read(Annotated[output, Field(union_mode="left_to_right")], {"value": written}, "openai")
