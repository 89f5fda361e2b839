"""Python types. Whatever the caller's type would accept is never stopped early."""

import json
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    Json,
    NaiveDatetime,
    OnErrorOmit,
    PlainValidator,
    RootModel,
    SecretStr,
    StrictInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    create_model,
    model_validator,
)
from typing_extensions import TypedDict

from jsonrail import Guard, InvalidOutput, SchemaError
from jsonrail._outputs._output import compile_output
from tests.guard.feeding import error, pieces, run, stops


class Colour(Enum):
    RED = "red"
    GREEN = "green"


class AnyCase(Enum):
    RED = "red"

    @classmethod
    def _missing_(cls, value):
        return cls.RED if str(value).lower() == "red" else None


class Level(IntEnum):
    LOW = 1


@dataclass
class Point:
    a: int
    b: int = 0


class Pair(NamedTuple):
    a: int
    b: int = 0


class Options(TypedDict):
    a: int
    b: NotRequired[str]


class Wrapped(BaseModel):
    a: int

    @model_validator(mode="before")
    @classmethod
    def from_anything(cls, data):
        return data if isinstance(data, dict) and "a" in data else {"a": 0}


class Tree(BaseModel):
    a: int
    b: list["Tree"] = []


class Cat(BaseModel):
    a: Literal["red"]
    b: int = 0


class Dog(BaseModel):
    a: Literal["green"]


def model(a, config=None, **more):
    return create_model("Model", a=a, __config__=ConfigDict(**config or {}), **more)


#: Pydantic would take an object with none of its keys, and the guard does not.
AllDefaults = model((int, Field(default_factory=int)))

TYPES = [
    *(int, float, bool, str, bytes, None, Any, Decimal, complex, StrictInt, SecretStr, Path, UUID, HttpUrl),
    *(date, datetime, timedelta, Colour, AnyCase, Level, Literal["red", 1, None], Literal[True], Json[list[int]]),
    *(int | str, float | None, Colour | bool, Decimal | str, Decimal | int, int | Decimal, list[int] | list[Colour]),
    *(list[int], set[int], tuple[int, str], tuple[int, ...], tuple[()], list[OnErrorOmit[int]]),
    *(dict[str, int], dict[int, int], dict[Colour, int], dict[Literal["a", "b"], Any]),
    *(Point, Pair, Options, Wrapped, Tree, RootModel[list[int]], Cat | Dog),
    Annotated[Cat | Dog, Field(discriminator="a")],
    Annotated[int, Field(gt=0, le=5)],
    Annotated[float, Field(ge=0.1, multiple_of=0.1)],
    Annotated[Decimal, Field(max_digits=2)],
    Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, max_length=3)],
    Annotated[str, Field(pattern=r"^\w+$", min_length=2)],
    Annotated[set[int], Field(max_length=1)],
    Annotated[list[OnErrorOmit[int]], Field(max_length=1)],
    Annotated[Colour, BeforeValidator(lambda found: str(found).lower())],
    Annotated[list[int], BeforeValidator(lambda found: found if isinstance(found, list) else [found])],
    Annotated[str, AfterValidator(str.strip), Field(max_length=3)],
    Annotated[int, PlainValidator(lambda found: len(str(found)))],
    model(int, {"extra": "forbid"}),
    model(int, {"extra": "allow"}),
    model(int, {"strict": True}),
    model(str, {"coerce_numbers_to_str": True}),
    model(str, {"str_strip_whitespace": True, "str_max_length": 3}),
    model(Colour, {"use_enum_values": True}),
    model((int, Field(alias="b"))),
    model((int, Field(alias="b")), {"populate_by_name": True, "extra": "forbid"}),
    model(int, {"alias_generator": str.upper}),
    model((int, Field(validation_alias=AliasChoices("b", "a")))),
    model((int, Field(validation_alias=AliasPath("b", 0))), {"extra": "forbid"}),
    AllDefaults,
    model((int, Field(validation_alias="b")), b=(Any, None)),
]
SCALARS = [
    *(None, True, False, 0, 1, 2, -1, 7, 1.0, 0.3, 1.5, 1e20, 2**70, "", "1", " 1 ", "1.0", "1_0", "+1", "1e2", "inf"),
    *("yes", "OFF", "t", "red", "RED", " red ", "green", "été", "1+2j", "[1]", "2024-02-29", "2024-02-29T10:00:00Z"),
    *("P1D", "https://example.com", "12345678123456781234567812345678"),
]
CONTAINERS = [
    *([], [1], [1, 1], [1, "2"], [1, "x"], ["red"], {}, {"1": 1}, {"red": 1}, {"A": 1}, {"b": 1}, {"b": [1, "x"]}),
    *({"a": "x", "b": 1}, {"a": 1, "b": "x"}, {"b": "1", "a": "red"}, {"a": 1, "z": []}, {"a": 1, "b": [{"a": "2"}]}),
    *({"a": inner} for inner in (1, "1", 1.0, 1.5, None, "red", " red ", "green")),
]


def is_misread(data, read):
    """Whether Pydantic has made a number of a boolean, an infinity of a word, or a time of a number."""
    if isinstance(data, bool) and type(read) in (int, float, Level):
        return True
    if isinstance(read, date):
        return read.year in (1969, 1970)
    return (isinstance(read, timedelta) and bool(read) and data != "P1D") or (type(read) is float and data == "inf")


@pytest.mark.parametrize("inner", TYPES, ids=lambda found: str(found)[:50])
def test_the_verdict_is_pydantic_s(inner):
    # A type that is used twice becomes a shared definition, which is translated apart.
    for output, frame in ((list[inner], "[%s]"), (tuple[inner, inner | None if inner else None], "[%s, null]")):
        adapter, accepted = TypeAdapter(output), 0
        for data in SCALARS + CONTAINERS:
            text = frame % json.dumps(data)
            found = run(output, pieces(text, 3))
            try:
                expected = adapter.validate_json(text)
            except ValidationError:
                assert type(found.error) is InvalidOutput, text
            else:
                if inner is AllDefaults and data and "a" not in data:
                    assert found.error.keyword == "properties", text
                    continue
                if found.error and is_misread(data, expected[0]):
                    continue
                assert found.value == expected, (text, found.error)
                accepted += 1
        assert accepted


@pytest.mark.parametrize(
    ("output", "text", "keyword", "pointer"),
    [
        (Point, '{"a": "‸x', "type", "/a"),
        (Point, '{"a": ‸[', "type", "/a"),
        (list[Point], "[{‸}", "required", "/0"),
        (list[StrictInt], '[‸"', "type", "/0"),
        (list[str], "[‸1", "type", "/0"),
        (list[Colour], '["gr‸a', "enum", "/0"),
        (dict[Colour, int], '{"‸b', "propertyNames", ""),
        (tuple[int, int], "[1, 2, ‸3", "maxItems", ""),
        (Cat | Dog, '{"a": "‸b', "enum", "/a"),
        (Tree, '{"b": [{"b": [{"a": ‸n', "type", "/b/0/b/0/a"),
        (model(int, {"extra": "forbid"}), '{"‸b', "additionalProperties", ""),
        (model((int, Field(alias="b"))), '{"b": ‸{', "type", "/b"),
        (model((str, Field(max_length=2))), '{"a": "ab‸c', "maxLength", "/a"),
        (model((str, Field(pattern="^[a-z]+$"))), '{"a": "ab‸1', "pattern", "/a"),
        (model((int, Field(le=5))), '{"a": ‸6,', "maximum", "/a"),
        (model(date), '{"a": "soon‸",', "format", "/a"),
    ],
)
def test_what_the_type_cannot_accept_is_stopped_early(output, text, keyword, pointer):
    assert stops(output, text)[:3] == (InvalidOutput, keyword, pointer)


def test_models_that_are_used_twice_are_checked_early_too():
    class Line(BaseModel):
        colour: Colour
        name: Annotated[str, Field(max_length=2)]

    output = model(list[Line], b=(Line, ...))
    assert stops(output, '{"a": [{"colour": "‸b')[1] == "enum"
    assert stops(output, '{"a": [{"name": "ab‸c')[1] == "maxLength"
    assert stops(output, '{"a": [{"name": "ab"‸}')[1] == "required"


def test_the_caller_s_validators_run_once_at_the_end():
    seen = []

    def even(number):
        seen.append(number)
        assert number % 2 == 0, "odd"
        return number

    found = run(list[Annotated[int, AfterValidator(even)]], "[2, 3]").error
    assert (found.keyword, found.pointer, seen) == ("validator", "/1", [2, 3])
    assert isinstance(found.__cause__, ValidationError)


@pytest.mark.parametrize(
    ("output", "good", "bad"),
    [
        (Decimal, "-1.50", "transfer"),
        (NaiveDatetime, "2024-02-29T10:00:00", "2024-02-29T10:00:00Z"),
        (Annotated[str, Field(pattern=r"^\w+ [\w.-]+\\w$")], r"José 李-Ж.\w", r"José !\w"),
        (dict[int, str], {"-1": ""}, {"one": ""}),
        (dict[float, str], {"1.5": ""}, {"one": ""}),
        (dict[Decimal, str], {"1.5": ""}, {"one": ""}),
        (dict[bool, str], {"true": ""}, {"maybe": ""}),
    ],
)
def test_the_schema_that_is_sent_fits_the_type(output, good, bad):
    sent = compile_output(output).schema
    assert not run(sent, [json.dumps(good)]).error
    assert not run(output, [json.dumps(good)]).error
    assert run(sent, [json.dumps(bad)]).error


def test_an_echo_of_the_schema_does_not_pass_as_all_defaults():
    output = model((int, 0))
    assert error(output, json.dumps(compile_output(output).schema)).keyword == "json"


@pytest.mark.parametrize("output", [Cat(a="red"), Point(1), type("Plain", (), {})])
def test_what_pydantic_cannot_use_is_a_schema_error(output):
    with pytest.raises(SchemaError):
        Guard(output)
