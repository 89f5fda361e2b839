"""What a call does about a quoted value that is not found, and which text it looks in."""

import json
import math
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from jsonrail import Client, ConfigError, InvalidOutput, Quoted, Tools
from jsonrail.backends import Backend, Delta, Profile, TokenLogprob
from jsonrail.testing import Reply, ScriptedBackend

pytestmark = pytest.mark.anyio

TEXT = "Ada Lind ordered tea and choc cake."


class Order(BaseModel):
    guest: Annotated[str | None, Quoted()]
    dishes: list[Annotated[str, Quoted()]]


def order(guest="Ada Lind", *dishes):
    return json.dumps({"guest": guest, "dishes": dishes})


def client_of(*replies, **options):
    return Client(ScriptedBackend(*replies), backoff=0, **options)


async def test_a_value_that_is_found_needs_no_second_request_and_is_not_doubtful():
    result = await client_of(order("ADA LIND", "tea")).generate(TEXT, Order)
    assert (result.value.guest, len(result.attempts), result.doubtful()) == ("Ada Lind", 1, [])


async def test_the_model_is_shown_the_nearest_passage_and_may_copy_it():
    result = await client_of(order(None, "chocolate cake"), order(None, "choc cake")).generate(TEXT, Order)
    assert (result.value.dishes, result.doubtful()) == (["choc cake"], [])
    assert '"choc cake"' in result.attempts[1].messages[-1]["content"]


@pytest.mark.parametrize("evidence", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "left_out"),
    [
        (order("Ada Lindt"), order(None), {"/guest": ["Ada Lindt"]}),
        (order(None, "tea", "chocolate cake"), order(None, "tea"), {"/dishes": ["chocolate cake"]}),
        (order(None, "chocolate cake", "tea"), order(None, "tea"), {"/dishes": ["chocolate cake"]}),
        (order(None, "chocolate cake", "tea"), order(None, "tea", "choc cake"), {}),
        (order("Bo", "tea", "soup"), order(None, "tea"), {}),
    ],
    ids=["null", "last item", "first item", "corrected", "no trace"],
)
async def test_a_near_value_that_the_model_gives_up_is_doubtful(first, second, left_out, evidence):
    result = await client_of(first, second).generate(TEXT, Order, evidence=evidence)
    assert {pointer: result.evidence[pointer].left_out for pointer in result.doubtful(0.01)} == left_out


@pytest.mark.parametrize(("second", "doubtful"), [("[7]", [""]), ("[1200, 7]", [])])
async def test_a_number_that_the_model_gives_up_is_doubtful(second, doubtful):
    result = await client_of("[-1200, 7]", second).generate("Paid 1,200 and 7", list[Annotated[int, Quoted()]])
    assert result.doubtful() == doubtful


async def test_a_near_argument_that_the_model_gives_up_is_doubtful():
    replies = (Reply(tool_calls=[("Order", order(guest))]) for guest in ("Ada Lindt", None))
    result = await client_of(*replies).generate(TEXT, Tools(Order))
    assert result.doubtful() == ["/calls/0/arguments/guest"]


@pytest.mark.parametrize("evidence", [False, True])
async def test_a_near_item_is_never_left_out(evidence):
    with pytest.raises(InvalidOutput, match=r"chocolate cake.*choc cake"):
        await client_of(order(None, "chocolate cake")).generate(TEXT, Order, evidence=evidence)


async def test_a_near_nullable_value_fails_the_call_unless_the_caller_reads_evidence():
    client = client_of(order("Ada Lindt"))
    with pytest.raises(InvalidOutput):
        await client.generate(TEXT, Order)
    result = await client.generate(TEXT, Order, evidence=True)
    assert (result.value.guest, len(result.attempts), result.doubtful()) == (None, 2, ["/guest"])


@pytest.mark.parametrize("evidence", [False, True])
@pytest.mark.parametrize(("max_attempts", "requests"), [(1, 1), (3, 2)])
async def test_a_value_without_a_trace_is_asked_for_once_more_and_is_then_doubtful(evidence, max_attempts, requests):
    client = client_of(order("Bo", "soup", "tea"), max_attempts=max_attempts)
    result = await client.generate(TEXT, Order, evidence=evidence)
    assert (result.value, len(result.attempts)) == (Order(guest=None, dishes=["tea"]), requests)
    assert result.doubtful() == ["/guest", "/dishes"]
    assert [result.evidence[pointer].left_out for pointer in result.doubtful()] == [["Bo"], ["soup"]]
    assert result.evidence["/guest"].confidence == 0


async def test_one_second_request_names_all_the_values_and_offers_null():
    result = await client_of(order("Bo", "soup"), order(None)).generate(TEXT, Order)
    complaint = result.attempts[1].messages[-1]["content"]
    assert all(words in complaint for words in ('"Bo"', '"soup"', "write null"))


class Visit(BaseModel):
    guest: Annotated[str | None, Quoted()]
    cups: Annotated[int | None, Quoted()]
    dish: Annotated[str | None, Quoted()]


@pytest.mark.parametrize("evidence", [False, True])
@pytest.mark.parametrize("dish", ["choc cakes", "soup"])
async def test_a_second_request_does_not_cost_the_values_that_were_found(dish, evidence):
    first = json.dumps({"guest": "ada lind", "dish": dish, "cups": 2})
    second = json.dumps({"guest": None, "dish": "choc cake", "cups": None})
    result = await client_of(first, second).generate(f"{TEXT} 2 cups.", Visit, evidence=evidence)
    assert result.value == Visit(guest="Ada Lind", cups=2, dish="choc cake")
    assert sorted(result.doubtful(0.01)) == ["/cups", "/guest"]


async def test_a_check_can_still_have_a_found_value_made_null():
    first, second = (json.dumps({"guest": guest, "cups": None, "dish": "tea"}) for guest in ("Ada", None))
    result = await client_of(first, second).generate(TEXT, Visit, check=lambda visit: visit.guest is None)
    assert (result.value.guest, result.doubtful()) == (None, [])


class Guessing(Backend):
    """It gives a name that is not in the text, with the given probability."""

    name = "guessing"

    def __init__(self, probability):
        self.tokens = [TokenLogprob('{"guest": ', 0), TokenLogprob('"Bo"', math.log(probability))]
        self.tokens.append(TokenLogprob(', "dishes": []}', 0))

    async def profile(self):
        return Profile(free_logprobs=True)

    async def stream(self, request):
        yield Delta(text=order("Bo"), logprobs=self.tokens if request.logprobs else (), finish="stop")


@pytest.mark.parametrize(("probability", "requests"), [(0.3, 1), (0.999, 2)])
async def test_a_guess_is_not_worth_a_second_request(probability, requests):
    result = await Client(Guessing(probability), backoff=0).generate(TEXT, Order)
    assert (len(result.attempts), result.doubtful()) == (requests, ["/guest"])


@pytest.mark.parametrize(("description", "requests"), [("A name, such as Bo", 1), ("A name, such as Bob", 2)])
async def test_a_value_that_was_taken_from_its_own_description_is_a_guess(description, requests):
    class Described(Order):
        guest: Annotated[str | None, Quoted(), Field(description=description)]

    result = await Client(Guessing(0.999), backoff=0).generate(TEXT, Described)
    assert (len(result.attempts), result.doubtful()) == (requests, ["/guest"])


class Miscopying(Guessing):
    """Beside its guess it miscopies a dish. Asked again, it gives null and the right dish."""

    async def stream(self, request):
        if any(message["role"] == "assistant" for message in request.messages):
            yield Delta(text=order(None, "choc cake"), finish="stop")
        else:
            tokens = [*self.tokens[:2], TokenLogprob(', "dishes": ["choc cakes"]}', 0)]
            yield Delta(text=order("Bo", "choc cakes"), logprobs=tokens, finish="stop")


@pytest.mark.parametrize(("probability", "is_named", "doubtful"), [(0.3, False, ["/guest"]), (0.999, True, [])])
async def test_a_request_for_another_value_does_not_name_a_guess_which_stays_doubtful(probability, is_named, doubtful):
    result = await Client(Miscopying(probability), backoff=0).generate(TEXT, Order)
    *_, reply, complaint = [message["content"] for message in result.attempts[1].messages]
    assert reply.startswith('{"guest": null')
    assert ('"Bo"' in complaint, result.doubtful()) == (is_named, doubtful)
    assert result.value == Order(guest=None, dishes=["choc cake"])


async def test_a_stream_that_has_handed_out_items_ends_with_a_doubt():
    async with client_of(order(None, "tea", "soup")).stream(TEXT, Order) as stream:
        assert [dish async for dish in stream.items("/dishes")] == ["tea"]
        assert (await stream.result()).doubtful() == ["/dishes"]


async def test_a_function_runs_only_once():
    guests = []

    def greet(guest: Annotated[str | None, Quoted()]):
        guests.append(guest)

    await client_of('{"guest": "Bo"}', '{"guest": "Ada"}').generate(TEXT, greet)
    assert guests == ["Ada"]


async def test_the_arguments_of_a_tool_follow_the_same_rules():
    client = client_of(Reply(tool_calls=[("Order", order("Bo", "soup"))]))
    result = await client.generate(TEXT, Tools(Order))
    assert len(result.attempts) == 2
    assert result.doubtful() == ["/calls/0/arguments/guest", "/calls/0/arguments/dishes"]


async def test_a_doubt_survives_the_store(tmp_path):
    for _ in range(2):
        [result] = await client_of(order("Bo", "tea")).map([TEXT], Order, store=tmp_path / "results.jsonl")
    assert (result.attempts, result.doubtful(), result.evidence["/guest"].left_out) == ((), ["/guest"], ["Bo"])


async def test_the_source_is_what_the_user_and_the_tools_have_said():
    call = {"id": "c", "type": "function", "function": {"name": "menu", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "List dishes, such as soup."},
        {"role": "user", "content": "Ada Lind ordered."},
        {"role": "assistant", "content": "Perhaps fish.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "tea"},
        {"role": "user", "content": "Now give me the order."},
    ]
    examples = [("Bo had rice.", {"guest": "Bo", "dishes": ["rice"]})]
    client = client_of(order("Ada Lind", "soup", "fish", "tea", "rice"))
    result = await client.generate(messages, Order, examples=examples)
    assert result.value == Order(guest="Ada Lind", dishes=["tea"])


async def test_a_system_message_is_the_source_if_it_is_all_there_is():
    assert (await client_of(order()).structured([{"role": "system", "content": TEXT}], Order)).guest == "Ada Lind"


async def test_a_prompt_with_an_image_needs_a_source():
    prompt = ["Read this.", {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}]
    client = client_of(order())
    with pytest.raises(ConfigError, match="an image"):
        await client.structured(prompt, Order)
    assert (await client.structured(prompt, Order, source=TEXT)).guest == "Ada Lind"
    assert (await client.generate(prompt, dict, evidence=True)).doubtful() == []
