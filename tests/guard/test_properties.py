"""Properties that hold for any reply, with json.loads and jsonschema as the oracles."""

import copy
import json

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from jsonrail import Guard, TextAdded, Truncated, ValueDone
from jsonrail_schema import simplify
from tests.guard import fuzz
from tests.guard.feeding import array, obj, pieces, run

TRICKY = st.lists(st.sampled_from([*"\"'\\/{}[],: \n\t#a1é🚀„", "```", "</think>", "True"]), max_size=8).map("".join)
NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False)


def nested(scalars, keys):
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=8
    )


ANY_DATA = nested(st.none() | st.booleans() | NUMBERS | TRICKY | st.text(max_size=5), TRICKY)
LAYOUTS = st.fixed_dictionaries(
    {
        "ensure_ascii": st.booleans(),
        "indent": st.sampled_from([None, 0, 2, "\t"]),
        "separators": st.sampled_from([(",", ":"), (", ", ": "), (" , ", " : ")]),
    }
)
SIZES = st.integers(1, 9)

# Schemas and data come from a small world, so that data often fits.
KEYS = st.sampled_from(["a", "ab", "b"])
SMALL_DATA = nested(st.sampled_from([None, True, 0, 1, 1.0, 2.5, 12, "", "a", "ab", "b1"]), KEYS)
COUNTS = st.integers(0, 2)
TYPE = st.sampled_from(["object", "array", "string", "integer", "number", "boolean", "null"])


def merged(keywords):
    one = st.one_of([values.map(lambda found, name=name: (name, found)) for name, values in keywords.items()])
    return st.lists(one, min_size=1, max_size=3).map(dict)


ASSERTIONS = {
    "type": TYPE | st.lists(TYPE, min_size=2, max_size=4, unique=True),
    "enum": st.lists(SMALL_DATA, min_size=1, max_size=3),
    "pattern": st.sampled_from(["^a", "^a*$", "b", r"^[ab]\d?$"]),
    "required": st.lists(KEYS, max_size=2, unique=True),
    "uniqueItems": st.just(True),
    "multipleOf": st.sampled_from([0.5, 2]),
    **dict.fromkeys(("minimum", "exclusiveMaximum", "minLength", "maxLength"), COUNTS),
    **dict.fromkeys(("minItems", "maxItems", "minProperties", "maxProperties"), COUNTS),
}


def applicators(inner):
    below = inner | st.just({"$ref": "#"})
    return merged(
        ASSERTIONS
        | dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), st.lists(inner, min_size=1, max_size=3))
        | dict.fromkeys(("not", "if", "then", "else", "contains", "propertyNames", "unevaluatedProperties"), inner)
        | dict.fromkeys(("items", "additionalProperties"), below)
        | dict.fromkeys(("properties", "patternProperties"), st.dictionaries(KEYS, below, max_size=2))
    )


SCHEMAS = applicators(st.recursive(st.booleans() | merged(ASSERTIONS), applicators, max_leaves=5))


@settings(max_examples=300)
@given(ANY_DATA, LAYOUTS, SIZES, st.booleans())
def test_valid_json_comes_through_unchanged(data, layout, size, repair):
    text = json.dumps(data, **layout)
    found = run({}, pieces(text.encode(), size), repair=repair)
    assert repr((found.value, found.error, found.repairs)) == repr((json.loads(text), None, ()))


@given(st.lists(ANY_DATA, max_size=2), LAYOUTS, st.sampled_from(["", "```json\n", "Here: "]))
def test_no_cut_off_document_is_closed_up(data, layout, lead):
    text = json.dumps({"a": data}, **layout)
    assume("</think>" not in text or lead != "Here: ")
    for cut in range(1, len(text)):
        assert type(run({}, [lead + text[:cut]]).error) is Truncated, text[:cut]


@settings(max_examples=300)
@given(SCHEMAS, st.lists(SMALL_DATA, min_size=4, max_size=8), SIZES)
def test_the_verdict_is_jsonschema_s_and_no_prefix_of_a_valid_document_is_rejected(schema, instances, size):
    for data in instances:
        text = json.dumps(data)
        found = run(schema, pieces(text, size), repair=False)
        assert found == run(schema, [text], repair=False)
        assert (not found.error) == Draft202012Validator(schema).is_valid(data), (data, found.error)
        assert found.error or run(schema, text).value == data


@settings(max_examples=1000)
@given(st.binary(min_size=2, max_size=2), st.lists(st.sampled_from(fuzz.FRAGMENTS), max_size=12))
def test_the_cuts_never_matter_and_only_our_errors_come_out(options, fragments):
    fuzz.check(options + "".join(fragments).encode())


def grows_into(old, new):
    """Whether only the newest member has changed, and only by growing."""
    if type(old) is not type(new):
        return False
    if isinstance(old, dict):
        return list(new)[: len(old)] == list(old) and grows_into(list(old.values()), list(new.values()))
    if isinstance(old, list):
        last = len(old) - 1
        return not old or (len(new) > last and old[:last] == new[:last] and grows_into(old[last], new[last]))
    return new.startswith(old) if isinstance(old, str) else old == new


def assert_partials_hold(guard, parts, data):
    """Each partial leads to the value, stays as it was, and is new exactly when the revision is."""
    seen, texts, revision = [], {}, 0
    for part in parts:
        for event in guard.feed(part):
            if type(event) is TextAdded:
                texts[event.pointer] = texts.get(event.pointer, "") + event.text
            else:
                assert type(event) is ValueDone
                assert texts.pop(event.pointer, event.value) == event.value
        partial = guard.snapshot()
        assert (guard.revision > revision) == (partial != (seen[-1][0] if seen else None))
        revision = guard.revision
        if partial is not None:
            assert not seen or grows_into(seen[-1][0], partial)
            seen.append((partial, copy.deepcopy(partial)))
    assert guard.finish() == guard.snapshot() == data
    assert not texts
    assert all(partial == then for partial, then in seen)


@settings(max_examples=200)
@given(st.lists(ANY_DATA, max_size=3), LAYOUTS, SIZES)
def test_partials_only_grow(data, layout, size):
    assert_partials_hold(Guard({}), pieces(json.dumps(data, **layout), size), data)


ROWS = array(
    {
        "type": "object",
        "properties": {
            "note": {"type": "string"},
            "map": {"type": "object", "additionalProperties": {"type": "string"}},
            "pair": {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "string"}], "items": False},
            "pet": {"oneOf": [obj(cat={"enum": ["tabby", "tom"]}), obj(dog=array({"type": "number"}))]},
        },
        "additionalProperties": False,
    }
)
ROW = st.fixed_dictionaries(
    {},
    optional={
        "note": TRICKY,
        "map": st.dictionaries(TRICKY, TRICKY, max_size=2),
        "pair": st.tuples(st.integers(), TRICKY).map(list),
        "pet": st.just({"cat": "tom"}) | st.fixed_dictionaries({"dog": st.lists(NUMBERS, max_size=2)}),
    },
)
PLANS = [simplify(ROWS, target) for target in ("openai", "anthropic", "gemini", "tgi")]


@given(st.lists(ROW, max_size=3), st.sampled_from(PLANS), SIZES)
def test_partials_only_grow_through_a_wire_shape(data, plan, size):
    assert_partials_hold(Guard(ROWS, plan=plan), pieces(json.dumps(plan.encode(data)), size), data)
