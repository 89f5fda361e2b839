import re

import anyio
import pytest
from pydantic import BaseModel, Field

import jsonrail
from jsonrail import Client, Grammar, Regex, Tag, Tagged, Timeouts
from jsonrail._calls.recovery import _endpoint
from jsonrail.backends import JsonObject, JsonSchema, Profile
from jsonrail.testing import Reply, ScriptedBackend
from tests.support.live import modes_of
from tests.support.models import FAILS_VALIDATOR, GOOD, HERO, WRONG_ENUM, Hero

pytestmark = pytest.mark.anyio

BOUNDED = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
REFUSAL = Reply(status=400, error="Invalid schema for response_format")
DOWN = Reply(status=503, error="Try later")
VLLM = Profile("vllm", frozenset({JsonSchema, JsonObject}), keeps_compiling=True)


async def test_an_invalid_reply_is_shown_to_the_model_with_the_validators_words():
    backend = ScriptedBackend(FAILS_VALIDATOR, GOOD)
    result = await Client(backend).generate("Go", Hero)
    *_, reply, complaint = backend.requests[1].messages
    assert (result.value, modes_of(result)) == (HERO, ["full", "full"])
    assert reply == {"role": "assistant", "content": FAILS_VALIDATOR}
    assert "a name starts with a capital" in complaint["content"]


async def test_giving_up_carries_every_attempt():
    with pytest.raises(jsonrail.InvalidOutput) as caught:
        await Client(ScriptedBackend(FAILS_VALIDATOR), max_attempts=2).structured("Go", Hero)
    assert type(caught.value) is jsonrail.InvalidOutput
    assert [attempt.partial for attempt in caught.value.attempts] == [{"name": "ada", "armor": "plate"}] * 2


async def test_refusals_step_down_cost_no_attempt_and_are_remembered():
    backend = ScriptedBackend(REFUSAL, REFUSAL, REFUSAL, '{"n": 1}', _profile=VLLM)
    client = Client(backend, max_attempts=1, schema_in_prompt=False)
    assert modes_of(await client.generate("Go", BOUNDED)) == ["full", "structure", "json", "prompt"]
    assert "at least 1" in backend.requests[-1].messages[-1]["content"]
    assert modes_of(await client.generate("Go", BOUNDED)) == ["prompt"]
    assert modes_of(await client.generate("Go", {**BOUNDED, "properties": {"n": {"const": 1}}})) == ["full"]


async def test_a_refusal_that_was_not_about_the_schema_is_not_remembered():
    bad_request = Reply(status=400, error="No.")
    client = Client(ScriptedBackend(*[bad_request] * 4, '{"n": 1}', _profile=VLLM))
    with pytest.raises(jsonrail.ServerError):
        await client.structured("Go", BOUNDED)
    assert modes_of(await client.generate("Go", BOUNDED)) == ["full"]


async def test_the_whole_schema_is_enforced_on_every_rung():
    with pytest.raises(jsonrail.InvalidOutput) as caught:
        await Client(ScriptedBackend(REFUSAL, '{"n": 0}', _profile=VLLM)).structured("Go", BOUNDED)
    assert (caught.value.keyword, type(caught.value)) == ("minimum", jsonrail.InvalidOutput)


@pytest.mark.parametrize("text", [WRONG_ENUM, "I would rather chat."])
async def test_a_server_that_ignores_the_constraint_is_named(text):
    with pytest.raises(jsonrail.ConstraintIgnored, match="sloppy ignored the constraint") as caught:
        await Client(ScriptedBackend(text, name="sloppy")).structured("Go", Hero)
    assert modes_of(caught.value)[:2] == ["full", "json"]


async def test_a_compiling_server_never_gets_a_timed_out_constraint_again():
    backend = ScriptedBackend(Reply(fault="stall"), '{"n": 1}', _profile=VLLM)
    client = Client(backend, timeouts=Timeouts(first_token=0.3))
    assert modes_of(await client.generate("Go", BOUNDED)) == ["full", "structure"]
    assert modes_of(await client.generate("Go", BOUNDED)) == ["structure"]


@pytest.mark.parametrize("runaway", [Reply('{"n":', tail="\n \t"), Reply('{"n": 1', tail="0000")])
@pytest.mark.parametrize(("takes", "mode"), [({Grammar}, "grammar"), ({Regex}, "grammar"), (set(), "structure")])
async def test_a_runaway_gets_fixed_separators_where_the_server_takes_them(runaway, takes, mode):
    backend = ScriptedBackend(runaway, '{"n": 1}', _profile=Profile("vllm", frozenset({JsonSchema, *takes})))
    assert modes_of(await Client(backend).generate("Go", BOUNDED)) == ["full", mode]
    assert type(backend.requests[1].constraint) in (takes or {JsonSchema})


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply('{"name": "A', finish="length"), jsonrail.Truncated),
        (Reply(refusal="I cannot."), jsonrail.Refused),
        (Reply(GOOD, finish="refused"), jsonrail.Refused),
        (Reply(status=401, error="Bad key"), jsonrail.AuthenticationError),
    ],
)
async def test_what_asking_again_cannot_mend_raises_at_once(reply, error):
    fallback = ScriptedBackend(GOOD)
    with pytest.raises(error) as caught:
        await Client(ScriptedBackend(reply, GOOD), fallback).structured("Go", Hero)
    assert (len(caught.value.attempts), fallback.requests) == (1, [])


LOOP = Reply('{"name": "', tail="and the river, ")


async def test_a_loop_is_not_shown_to_the_model_again():
    backend = ScriptedBackend(LOOP, GOOD)
    assert await Client(backend).structured("Go", Hero) == HERO
    assert str(backend.requests[1].messages).count("the river") <= 1


@pytest.mark.parametrize(
    ("target", "reply", "given", "temperatures"),
    [
        ("local", LOOP, None, [None, 0.7, 0.7]),
        ("local", WRONG_ENUM, None, [None, None, 0.7]),
        ("local", LOOP, 0, [0, 0, 0]),
        ("vllm", LOOP, None, [None, None, None]),
    ],
)
async def test_a_greedy_engine_that_is_stuck_samples(target, reply, given, temperatures):
    backend = ScriptedBackend(reply, reply, GOOD, _profile=Profile(target, greedy_by_default=target == "local"))
    assert await Client(backend).structured("Go", Hero, temperature=given) == HERO
    assert [request.temperature for request in backend.requests] == temperatures


@pytest.mark.parametrize("reply", [Reply(reasoning="Hmm.", finish="length"), Reply("<think>Hmm.", finish="length")])
async def test_a_limit_spent_on_reasoning_is_named(reply):
    with pytest.raises(jsonrail.Truncated, match="before it began its answer"):
        await Client(ScriptedBackend(reply)).structured("Go", Hero)


@pytest.mark.parametrize("ending", [{"finish": "length"}, {"fault": "close"}, {"fault": "drop"}])
async def test_text_that_only_looks_whole_needs_a_good_finish(ending):
    with pytest.raises((jsonrail.Truncated, jsonrail.ConnectionFailed)):
        await Client(ScriptedBackend(Reply("41", **ending)), backoff=0).structured("Go", Regex(r"\d+"))


@pytest.mark.parametrize("ending", [{"finish": "length"}, {"fault": "close"}, {"fault": "linger"}, {"tail": " \n"}])
async def test_a_whole_document_needs_no_finish(ending):
    result = await Client(ScriptedBackend(Reply(GOOD, **ending))).generate("Go", Hero)
    assert (result.value, len(result.attempts)) == (HERO, 1)


async def test_backoff_doubles_and_retry_after_overrides_it(monkeypatch):
    waits, sleep = [], anyio.sleep

    async def record(seconds):
        waits.append(seconds)
        await sleep(0)

    monkeypatch.setattr(anyio, "sleep", record)
    limited = Reply(status=429, error="Slow down", headers={"retry-after": "7"})
    await Client(ScriptedBackend(DOWN, DOWN, limited, GOOD), max_attempts=4, backoff=1).structured("Go", Hero)
    first, second, third = filter(None, waits)
    assert (0.75 <= first <= 1, 1.5 <= second <= 2, third) == (True, True, 7)


async def test_a_wait_past_the_total_deadline_raises_the_rate_limit_now():
    limited = Reply(status=429, error="Slow down", headers={"retry-after": "60"})
    with pytest.raises(jsonrail.RateLimited) as caught:
        await Client(ScriptedBackend(limited), timeouts=Timeouts(total=30)).structured("Go", Hero)
    assert caught.value.retry_after == 60


@pytest.mark.parametrize(
    ("failure", "tries"),
    [(DOWN, 3), (FAILS_VALIDATOR, 3), (Reply(fault="stall"), 1), (Reply(status=404, error="model not found"), 1)],
)
async def test_backends_are_tried_in_order(failure, tries):
    backends = ScriptedBackend(failure, name="first"), ScriptedBackend(GOOD, name="second")
    result = await Client(*backends, backoff=0, timeouts=Timeouts(first_token=0.3)).generate("Go", Hero)
    assert [attempt.backend for attempt in result.attempts] == ["first"] * tries + ["second"]
    assert len(backends[1].requests[0].messages) == 2


async def test_a_failing_backend_rests_and_is_then_tried_again(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(_endpoint, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now[0])}))
    client = Client(
        ScriptedBackend(DOWN, DOWN, DOWN, GOOD, name="first"), ScriptedBackend(GOOD, name="second"), backoff=0
    )

    async def served_by():
        return [attempt.backend for attempt in (await client.generate("Go", Hero)).attempts]

    assert await served_by() == ["first"] * 3 + ["second"]
    assert await served_by() == ["second"]
    now[0] += 16
    assert [await served_by(), await served_by()] == [["first"], ["first"]]


async def test_a_resting_backend_is_still_the_last_resort():
    client = Client(ScriptedBackend(DOWN, DOWN, DOWN, GOOD), ScriptedBackend(GOOD, DOWN), backoff=0)
    assert [await client.structured("Go", Hero) for _ in range(2)] == [HERO, HERO]


@pytest.mark.parametrize(
    ("target", "reply"),
    [
        ("openai", ""),
        ("openai", Reply(reasoning="Hmm.")),
        ("openai", '{"name": "\\ud83d x", "armor": "plate"}'),
        ("anthropic", '{"name": "Ada", "armor": "Plate"}'),
    ],
)
async def test_what_a_grammar_can_produce_is_no_sign_that_it_was_ignored(target, reply):
    profile = Profile(target, frozenset({JsonSchema}), loose_enum_case=target == "anthropic")
    client = Client(ScriptedBackend(reply, GOOD, _profile=profile))
    assert modes_of(await client.generate("Go", Hero)) == ["full", "full"]


@pytest.mark.parametrize("replies", [[FAILS_VALIDATOR], [FAILS_VALIDATOR, "[]"] * 3, [LOOP]])
async def test_no_request_is_repeated_to_the_letter_after_an_invalid_reply(replies):
    backend = ScriptedBackend(*replies, _profile=Profile())
    with pytest.raises(jsonrail.OutputError):
        await Client(backend, max_attempts=5).structured("Go", Hero)
    assert len({repr(request.messages) for request in backend.requests}) == 5


class Counts(BaseModel):
    a: int = Field(ge=0)
    b: int = Field(ge=0)
    c: int = Field(ge=0)


async def test_a_first_bad_reply_is_stopped_at_once_and_the_second_is_told_all_its_errors():
    wrong = Reply('{"a": -1, "b": -1, "c": -1}', chunk=2)
    backend = ScriptedBackend(wrong, wrong, '{"a": 1, "b": 1, "c": 1}')
    first, second, _ = (await Client(backend).generate("Go", Counts)).attempts
    assert ('"c"' in first.text, '"c"' in second.text) == (False, True)
    assert all(f"/{key}" in backend.requests[2].messages[-1]["content"] for key in "abc")


@pytest.mark.parametrize(("takes", "mode"), [({Grammar}, "grammar"), ({Regex}, "grammar"), (set(), "full")])
async def test_a_retry_carries_the_constraint_that_only_the_client_checked(takes, mode):
    backend = ScriptedBackend('"Ticket"', '"Tick"', _profile=Profile("vllm", frozenset({JsonSchema, *takes})))
    assert modes_of(await Client(backend).generate("Go", {"type": "string", "maxLength": 4})) == ["full", mode]
    if takes == {Regex}:
        pattern = backend.requests[1].constraint.pattern
        assert (bool(re.fullmatch(pattern, '"Tick"')), bool(re.fullmatch(pattern, '"Ticket"'))) == (True, False)


async def test_a_function_that_has_run_is_not_run_for_another_reply():
    paid = []

    def refund(order: int) -> str:
        paid.append(order)
        return "sent"

    with pytest.raises(jsonrail.InvalidOutput):
        await Client(ScriptedBackend('{"order": 7}')).structured("Go", refund, check=lambda value: False)
    with pytest.raises(jsonrail.ConfigError, match="Each sample"):
        await Client(ScriptedBackend('{"order": 7}')).structured("Go", refund, samples=2)
    assert paid == [7]


async def test_tags_that_a_server_refuses_are_sent_as_a_grammar():
    backend = ScriptedBackend(REFUSAL, f"<h>{GOOD}</h>", _profile=Profile("vllm", frozenset({Tagged, Grammar})))
    result = await Client(backend).generate("Go", Tagged(Tag("<h>", Hero, "</h>")))
    assert (modes_of(result), result.value.spans[0].value) == (["full", "grammar"], HERO)
    assert backend.requests[1].constraint.syntax == "gbnf"
