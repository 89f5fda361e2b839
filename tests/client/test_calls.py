import dataclasses
import enum
import json
import logging
import pickle
from typing import Literal

import pytest

import jsonrail
from jsonrail import Choice, Client, ConfigError, Grammar, Regex, SchemaError, Tag, Tagged, Timeouts, Usage
from jsonrail._outputs._output import compile_output
from jsonrail.backends import JsonSchema, Profile
from jsonrail.testing import Reply, ScriptedBackend
from jsonrail_schema import simplify
from tests.support.models import FAILS_VALIDATOR, GOOD, HERO, STOCK, STOCK_VALUE, WRONG_ENUM, Hero

pytestmark = pytest.mark.anyio


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


@dataclasses.dataclass
class Point:
    x: int
    y: int


def on_the_wire(output, value):
    return json.dumps(simplify(compile_output(output).schema, "generic").encode(value))


@pytest.mark.parametrize(
    ("output", "data", "value"),
    [
        (Hero, {"name": "Ada", "armor": "plate"}, HERO),
        (Point, {"x": 1, "y": 2}, Point(1, 2)),
        (list[int], [1, 2], [1, 2]),
        (dict[str, Point], {"a": {"x": 1, "y": 2}}, {"a": Point(1, 2)}),
        (Literal["yes", "no"], "no", "no"),
        (Mood, "sad", Mood.SAD),
        (int | None, None, None),
        (STOCK, STOCK_VALUE, STOCK_VALUE),
    ],
)
async def test_the_value_comes_back_in_the_callers_type(output, data, value):
    assert await Client(ScriptedBackend(on_the_wire(output, data))).structured("Go", output) == value


@pytest.mark.parametrize(
    ("output", "text"),
    [(Regex(r"\d{3}"), "204"), (Choice("yes", "no"), "no"), (Grammar('start: "a"+ "b"'), "aab")],
)
async def test_text_outputs_go_as_they_are_and_give_a_string(output, text):
    backend = ScriptedBackend(text)
    assert await Client(backend).structured("Go", output) == text
    assert backend.requests[0].constraint == output


async def test_a_choice_goes_as_an_enum_to_a_server_that_takes_only_schemas():
    backend = ScriptedBackend('{"value": "no"}', _profile=Profile("openai", frozenset({JsonSchema})))
    assert await Client(backend).structured("Go", Choice("yes", "no")) == "no"
    assert backend.requests[0].constraint.schema["properties"]["value"]["enum"] == ["yes", "no"]


async def test_tagged_gives_the_text_and_validated_spans():
    text = f"Meet <hero>{GOOD}</hero> today."
    backend = ScriptedBackend(text)
    value = await Client(backend).structured("Go", Tagged(Tag("<hero>", Hero, "</hero>")))
    assert (value.text, [span.value for span in value.spans]) == (text, [HERO])
    assert backend.requests[0].constraint.tags[0].schema["type"] == "object"


async def test_the_result_adds_up_its_attempts():
    backend = ScriptedBackend(
        Reply(FAILS_VALIDATOR, usage=Usage(5, 7)), Reply(GOOD, reasoning="Hm.", usage=Usage(9, 2))
    )
    result = await Client(backend).generate("Go", Hero)
    assert (result.value, result.text, result.reasoning, result.usage) == (HERO, GOOD, "Hm.", Usage(14, 9))
    assert [(attempt.text, attempt.error is None) for attempt in result.attempts] == [
        (FAILS_VALIDATOR, False),
        (GOOD, True),
    ]
    assert 0 <= result.timings.first_token <= result.timings.total


async def test_the_schema_joins_the_callers_system_message_without_changing_it():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go"}]
    backend = ScriptedBackend(GOOD)
    await Client(backend).structured(messages, Hero)
    system, user = backend.requests[0].messages
    assert system["content"].startswith("Be brief.")
    assert '"leather"' in system["content"]
    assert (user, messages[0]["content"]) == (messages[1], "Be brief.")


async def test_a_call_overrides_the_clients_options():
    backend = ScriptedBackend(GOOD)
    await Client(backend, temperature=1, seed=3).structured("Go", Hero, temperature=0, schema_in_prompt=False)
    request = backend.requests[0]
    assert (request.temperature, request.seed, len(request.messages)) == (0, 3, 1)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Client("gpt-5.4-mini"), "openai:gpt-5.4-mini"),
        (lambda: Client(object()), "not a backend"),
        (lambda: Client(max_attempts=0), "max_attempts"),
        (lambda: Client(timeouts=5), "Timeouts("),
        (lambda: Client(limits={"size": 9}), "Limits("),
        (lambda: Client(on_attempt=[]), "on_attempt"),
        (lambda: Client(temprature=0), "temprature"),
        (lambda: Timeouts(total=-1), "positive"),
        (lambda: Client(ScriptedBackend("")).stream([], Hero), "prompt"),
        (lambda: Client(ScriptedBackend("")).stream(Hero, Hero), "prompt"),
    ],
)
def test_a_wrong_argument_is_named(make, words):
    with pytest.raises(ConfigError) as caught:
        make()
    assert words in str(caught.value)


@pytest.mark.parametrize("schema", [{"type": "nonsense"}, {"$ref": "#/nowhere"}, {"type": "integer", "enum": ["a"]}])
async def test_a_bad_schema_is_never_sent(schema):
    backend = ScriptedBackend(GOOD)
    with pytest.raises(SchemaError):
        await Client(backend).structured("Go", schema)
    assert not backend.requests


async def test_each_attempt_reaches_the_hook_and_the_log_without_the_prompt_or_the_reply(caplog):
    seen = []

    async def hook(attempt):
        seen.append(attempt)

    with caplog.at_level(logging.DEBUG, "jsonrail"):
        result = await Client(ScriptedBackend(WRONG_ENUM, GOOD), on_attempt=hook).generate("secret plans", Hero)
    assert tuple(seen) == result.attempts
    assert len(caplog.records) == 2
    assert not any(word in caplog.text + repr(seen) for word in ("secret", "Ada", "silk"))


async def test_an_error_survives_pickling():
    with pytest.raises(jsonrail.InvalidOutput) as caught:
        await Client(ScriptedBackend(WRONG_ENUM)).structured("Go", Hero)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.keyword, len(copy.attempts)) == (str(caught.value), "enum", 3)
