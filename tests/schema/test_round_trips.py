"""Values survive each target's form, and the form obeys the target's rules."""

import datetime as dt
import decimal
import enum
import json
import pathlib
import uuid
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import AnyUrl, BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

from jsonrail_schema import JsonrailError, simplify
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._rewrite._targets import TARGETS
from jsonrail_schema._values._values import equality_key
from tests.support.cases import SCHEMAS
from tests.support.needs import corpus
from tests.support.rules import CHECKERS
from tests.support.trips import Trip

DISTINCT = [name for name in TARGETS if name not in ("sglang", "ollama")]


def assert_exact(schema, values, target, **options):
    plan = simplify(schema, target, **options)
    assert target not in CHECKERS or CHECKERS[target](plan.schema) == []
    for value in values:
        wire = json.loads(json.dumps(plan.encode(value)))
        Draft202012Validator(plan.schema).validate(wire)
        assert equality_key(plan.decode(wire)) == equality_key(value)
    return plan


@pytest.mark.parametrize("structure_only", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_cases(target, structure_only):
    for case in SCHEMAS:
        plan = assert_exact(case["schema"], case["valid"], target, structure_only=structure_only)
        validator = Validator(case["schema"])
        assert all(validator.first_error(value) for value in case["invalid"])
        for change in plan.changes:
            place = case["schema"]
            for step in change.pointer.split("/")[1:]:
                place = place[int(step) if isinstance(place, list) else step.replace("~1", "/").replace("~0", "~")]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    age: int = 1


class Dog(BaseModel):
    model_config = ConfigDict(extra="allow")
    kind: Literal["dog"]
    age: int | None
    friend: "Dog | None" = None


class Everything(BaseModel):
    price: Annotated[decimal.Decimal, Field(max_digits=6, decimal_places=2)]
    when: dt.datetime
    span: dt.timedelta
    file: pathlib.Path
    blob: bytes
    link: AnyUrl
    key: uuid.UUID
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    point: tuple[int, str]
    tags: set[str]
    by_colour: dict[Colour, int]
    by_code: dict[Annotated[str, Field(pattern=r"^\d+$")], list[float]]
    loose: dict[str, Any]
    free: JsonValue = None
    mixed: Literal[1, "one", None, True] = None


EVERYTHING = {
    "price": "12.50",
    "when": "2024-02-29T10:00:00Z",
    "span": "P1D",
    "file": "a/b",
    "blob": "xyz",
    "link": "https://example.com/",
    "key": "123e4567-e89b-12d3-a456-426614174000",
    "pet": {"kind": "dog", "age": None, "friend": {"kind": "dog", "age": 2, "friend": None}},
    "point": [1, "a"],
    "tags": ["x"],
    "by_colour": {"blue": 2},
    "by_code": {"12": [1.5]},
    "loose": {"a": {"b": [None]}, "c": "[1]"},
    "mixed": True,
}


@pytest.mark.parametrize("target", DISTINCT)
def test_what_pydantic_emits(target):
    other = EVERYTHING | {"pet": {"kind": "cat"}, "price": 3, "free": None, "mixed": None}
    assert_exact(Everything.model_json_schema(), [EVERYTHING, other], target)
    assert Everything.model_validate(other)


@pytest.mark.parametrize("target", DISTINCT)
@pytest.mark.parametrize("size", [2, 40])
def test_a_map_whose_keys_are_an_integer_enum(size, target):
    level = enum.IntEnum("Level", [f"L{number}" for number in range(size)])
    assert_exact(TypeAdapter(dict[level, str]).json_schema(), [{"2": "x"}], target)


def record(properties, required=()):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def test_a_sample_of_real_schemas():
    faults, total = [], 0
    for number, case in enumerate(corpus("schemabench")[::12]):
        target, trip = DISTINCT[number % len(DISTINCT)], Trip(case["schema"])
        plan = simplify(case["schema"], target)
        assert target not in CHECKERS or CHECKERS[target](plan.schema) == [], case["name"]
        values = [test["data"] for test in case["tests"] if test["valid"]]
        total += len(values)
        faults += filter(None, (trip.fault(plan, value) for value in values))
    assert len(faults) <= 0.02 * total, faults


# Small alphabets make the branches of unions collide, with one another and with the wrappers' own keys.
KEYS = st.sampled_from(["a", "b", "value", "key", "json", "omitted", "0", 'q"', "q'", "other_keys", "option_2"])
SCALARS = st.sampled_from([None, True, 0, 1.5, 2**70, "", "a", "1", "null", "[]", 'q"', "q'", "{"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2), max_leaves=4
)
OF_TYPE = {"null": st.none(), "integer": st.integers(0, 2), "string": SCALARS.filter(lambda x: isinstance(x, str))}


@st.composite
def typed(draw, depth=3):
    """A schema that declares all its keys, and a strategy for its values."""
    forms = ["scalar", "enum", "any"] + ["list", "tuple", "map", "record", "record", "union", "union"] * bool(depth)
    form = draw(st.sampled_from(forms))
    if form == "scalar":
        name = draw(st.sampled_from(sorted(OF_TYPE)))
        return {"type": name}, OF_TYPE[name]
    if form == "enum":
        values = draw(st.lists(VALUES, min_size=1, max_size=3))
        return {"enum": values}, st.sampled_from(values)
    if form == "any":
        return {}, VALUES
    parts = draw(st.lists(typed(depth - 1), min_size=2, max_size=3))
    schemas, values = [schema for schema, _ in parts], [strategy for _, strategy in parts]
    if form == "union":
        return {"anyOf": schemas}, st.one_of(values)
    if form == "list":
        return {"type": "array", "items": schemas[0]}, st.lists(values[0], max_size=2)
    if form == "map":
        return {"type": "object", "additionalProperties": schemas[0]}, st.dictionaries(KEYS, values[0], max_size=2)
    is_open = draw(st.booleans())
    if form == "tuple":
        least = draw(st.integers(0, len(parts) - 1))
        schema = {"type": "array", "prefixItems": schemas[1:], "items": is_open and schemas[0], "minItems": least}
        whole = st.tuples(*values[1:], *[values[0]] * 2 * is_open)
        return schema, st.builds(lambda items, cut: list(items[:cut]), whole, st.integers(least, 4))
    keys = draw(st.lists(KEYS, min_size=len(parts) - 1, max_size=len(parts) - 1, unique=True))
    required = [key for key in keys if draw(st.booleans())]
    by_key = dict(zip(keys, values[1:], strict=True))
    optional = {key: by_key[key] for key in keys if key not in required} | (
        {"z": values[0]} if is_open and schemas[0] else {}
    )
    schema = record(dict(zip(keys, schemas[1:], strict=True)), required) | {
        "additionalProperties": is_open and schemas[0]
    }
    return schema, st.fixed_dictionaries({key: by_key[key] for key in required}, optional=optional)


@settings(max_examples=250)
@given(typed(), st.data())
def test_any_value_of_any_schema_comes_back_the_same(case, data):
    schema, strategy = case
    values = data.draw(st.lists(strategy, min_size=2, max_size=4))
    for target in ("openai", "azure", "anthropic", "gemini", "vllm", "tgi", "llamacpp", "local"):
        assert_exact(schema, values, target)


@settings(max_examples=150)
@given(typed(), VALUES, st.sampled_from(DISTINCT))
def test_decoding_anything_gives_a_value_or_our_own_error(case, value, target):
    plan = simplify(case[0], target)
    try:
        json.dumps(plan.decode(value))
    except JsonrailError as error:
        assert "form that was asked for" in error.message  # noqa: PT017
