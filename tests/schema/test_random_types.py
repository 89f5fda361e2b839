"""For random Pydantic types, on every target: no reply gives another class than its own, and no instance is lost.

The round trips in `test_round_trips.py` start from plain JSON, so they cannot see a lost class. These go the other way.
Set JSONRAIL_RANDOM_TYPES to try more types than the default.
"""

import datetime as dt
import enum
import itertools
import json
import os
import re
from collections import Counter
from decimal import Decimal
from random import Random

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from jsonrail import Guard, InvalidOutput
from jsonrail._outputs._output import compile_output
from jsonrail_schema import simplify
from jsonrail_schema._rewrite._encode import ClassFields
from tests.schema.test_round_trips import DISTINCT
from tests.support.random_types import RandomTypes, members_of, random_reply

TYPES = int(os.environ.get("JSONRAIL_RANDOM_TYPES", "50"))
TRIES = 4


@pytest.fixture(scope="module")
def kinds():
    return [RandomTypes(Random(seed)).kind(depth=1 + seed % 3) for seed in range(TYPES)]


def read(output, plan, reply):
    guard = Guard(output, plan=plan, repair=False)
    guard.feed(json.dumps(reply))
    return guard.finish()


def has_opaque_part(plan):
    """Past a limit, a part is sent without its schema, and so without the classes in it."""
    return any(change.kind == "client" and change.keyword == "type" for change in plan.changes)


def classes_in(value):
    own = [type(value).__name__] if isinstance(value, BaseModel) else []
    return tuple(sorted(itertools.chain(own, *map(classes_in, members_of(value)))))


def readings(root, reply, schema=None):
    """For each way in which a reply fits the schema that was sent, the classes that it was written in."""
    schema = root if schema is None else schema
    if isinstance(schema, bool):
        return {()} if schema else set()
    if "$ref" in schema:
        return readings(root, reply, root["$defs"][schema["$ref"].rpartition("/")[2]])
    if "anyOf" in schema:
        found = set().union(*(readings(root, reply, branch) for branch in schema["anyOf"]))
    elif schema.get("type") == "object" and isinstance(reply, dict) and reply.keys() >= set(schema["required"]):
        schemas = [schema["properties"].get(key, schema["additionalProperties"]) for key in reply]
        found = joint_readings(root, reply.values(), schemas)
    elif schema.get("type") == "array" and isinstance(reply, list):
        schemas = itertools.chain(schema.get("prefixItems", ()), itertools.repeat(schema.get("items", False)))
        found = joint_readings(root, reply, schemas) if len(reply) >= schema.get("minItems", 0) else set()
    else:
        is_container = schema.get("type") in ("object", "array")
        return {()} if not is_container and Draft202012Validator(schema).is_valid(reply) else set()
    # A nullable class may have its description on the union around it.
    own = re.findall(r"<(Class\d+)>", schema.get("description", "")) if is_written(reply, schema) else []
    return {tuple(sorted((*own, *classes))) for classes in found}


def is_written(reply, schema):
    stands_for_absent = "anyOf" in schema and isinstance(reply, dict) and re.fullmatch(r"omitted(_\d)?", "".join(reply))
    return isinstance(reply, dict) and not (stands_for_absent and f'{{"{"".join(reply)}": null}}' in str(schema))


def joint_readings(root, values, schemas):
    each = [readings(root, value, schema) for value, schema in zip(values, schemas, strict=False)]
    return {tuple(sorted(itertools.chain(*combination))) for combination in itertools.product(*each)}


@pytest.mark.parametrize("target", DISTINCT)
def test_a_reply_gives_the_classes_that_it_was_written_in_or_an_error(kinds, target):
    outcomes = Counter()
    for seed, kind in enumerate(kinds):
        plan = simplify(compile_output(kind.annotation).schema, target)
        if has_opaque_part(plan):
            continue
        sent, random = plan.schema, Random(seed)
        for _ in range(TRIES):
            reply = random_reply(sent, random)
            written = readings(sent, reply)
            assert written, (seed, reply)
            try:
                value = read(kind.annotation, plan, reply)
            except InvalidOutput:
                outcomes["error"] += 1
                continue
            assert classes_in(value) in written, (seed, reply, value)
            outcomes["value"] += 1
    assert outcomes["value"] > 10 * outcomes["error"]


def as_data(value):
    """An instance as JSON data, with all its fields."""
    match value:
        case BaseModel():
            fields = type(value).model_fields
            data = {field.alias or name: as_data(getattr(value, name)) for name, field in fields.items()}
            return ClassFields(data, type(value).__name__)
        case dict():
            return ClassFields({key: as_data(inner) for key, inner in value.items()}, title="")
        case list() | tuple():
            return [as_data(inner) for inner in value]
        case enum.Enum():
            return value.value
        case dt.date():
            return value.isoformat()
        case Decimal():
            return str(value)
    return value


@pytest.mark.parametrize("target", DISTINCT)
def test_every_instance_can_be_written_and_comes_back(kinds, target):
    for seed, kind in enumerate(kinds):
        plan = simplify(compile_output(kind.annotation).schema, target)
        sent = plan.schema
        for _ in range(TRIES):
            instance = kind.make(2)
            reply = json.loads(json.dumps(plan.encode(as_data(instance))))
            assert Draft202012Validator(sent).is_valid(reply), (seed, instance, reply)
            value = read(kind.annotation, plan, reply)
            # Where maps are sent as they are, a class and a map with the same keys are the same text.
            may_be_a_map = '"additionalProperties": {' in json.dumps(sent) and len(readings(sent, reply)) > 1
            if not has_opaque_part(plan) and not may_be_a_map:
                assert classes_in(value) == classes_in(instance), (seed, instance, reply, value)
                assert as_data(value) == as_data(instance), (seed, instance, reply, value)
