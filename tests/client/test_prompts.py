import pytest

from jsonrail import Client
from jsonrail.backends import JsonSchema, Profile
from jsonrail.testing import ScriptedBackend
from jsonrail_schema._rewrite._sketch import sketch
from tests.support.models import GOOD, Hero

TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "drawn"),
    [
        (Hero.model_json_schema(), '{"name": string, "armor": "leather" | "plate"}'),
        ({"type": "object", "additionalProperties": {"type": ["integer", "null"]}}, "{string: integer | null, ...}"),
        ({"type": "array", "prefixItems": [TEXT, {}], "items": False}, "[string, any]"),
        (
            {"type": "array", "items": {**TEXT, "format": "date"}, "uniqueItems": True},
            "// must not repeat an item\n[string /* Format: YYYY-MM-DD. */, ...]",
        ),
        (
            {
                "properties": {"a": {**TEXT, "description": "Two\nlines"}, "b": {"type": "number", "minimum": 0}},
                "required": ["b"],
            },
            '{\n  "a": string, // optional; Two lines\n  "b": number // must be at least 0\n}',
        ),
    ],
)
def test_a_sketch_tells_the_shape_and_the_rules(schema, drawn):
    assert sketch(schema) == drawn


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"$ref": "#"}},
        {**TEXT, "not": {"pattern": "x"}},
        {"type": "array", "contains": TEXT},
        {"properties": {"a": TEXT, "b": TEXT}, "dependentRequired": {"a": ["b"]}},
    ],
)
def test_what_a_sketch_cannot_tell_is_left_to_the_schema(schema):
    assert sketch(schema) is None


@pytest.mark.anyio
async def test_without_a_constraint_the_description_ends_the_last_message_and_images_stay():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    backend = ScriptedBackend(GOOD, _profile=Profile("generic", frozenset()))
    await Client(backend).structured([{"role": "user", "content": [image]}], Hero)
    [message] = backend.requests[0].messages
    assert message["content"][0] == image
    assert message["content"][1]["text"].endswith(sketch(Hero.model_json_schema()))


@pytest.mark.anyio
@pytest.mark.parametrize(("answer", "place"), [(GOOD, 0), ("Hello.", -1)])
async def test_the_description_does_not_come_between_a_worked_example_and_the_answer(answer, place):
    backend = ScriptedBackend(GOOD, _profile=Profile("generic", frozenset()))
    turns = [("user", "One"), ("assistant", answer), ("user", "Two")]
    await Client(backend).structured([{"role": role, "content": text} for role, text in turns], Hero)
    assert backend.requests[0].messages[place]["content"].endswith(sketch(Hero.model_json_schema()))


@pytest.mark.anyio
async def test_a_server_that_shows_the_schema_itself_gets_the_prompt_alone():
    backend = ScriptedBackend(GOOD, _profile=Profile("openai", frozenset({JsonSchema}), shows_schema=True))
    await Client(backend).structured("Go", Hero)
    assert backend.requests[0].messages == [{"role": "user", "content": "Go"}]
