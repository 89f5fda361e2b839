"""`escalate` sends a call with a doubtful value to a second model."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from jsonrail import Client, ConfigError, Document, Remote, SyncClient, Task, Timeouts, Usage
from jsonrail._calls._question import Question
from jsonrail._types._options import Settings
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer

pytestmark = pytest.mark.anyio

TEXT = "Corner Bakery, 12 Mill Lane. Bread and Cake and Tea. Total 12.50"


class Receipt(BaseModel):
    shop: str
    total: Decimal
    goods: list[str] = []


def reply(shop="Corner Bakery", total="12.50", **more):
    return json.dumps({"shop": shop, "total": total, **more})


RIGHT, INVENTED = reply(), reply(total="99.10")


def models(first, *second):
    return ScriptedBackend(first, name="small"), ScriptedBackend(*second, name="large")


async def test_an_answer_without_doubt_is_not_escalated_and_has_its_evidence():
    small, large = models(RIGHT, RIGHT)
    result = await Client(small).generate(TEXT, Receipt, escalate=large)
    assert (result.escalated, result.first, large.requests) == (False, None, [])
    assert result.evidence["/total"].start == TEXT.index("12.50")


@pytest.mark.parametrize("prompt", [TEXT, Document.from_pages([TEXT])], ids=["text", "document"])
async def test_the_second_answer_is_the_result_and_says_where_the_models_differ(prompt):
    small, large = models(Reply(INVENTED, usage=Usage(10, 1)), Reply(RIGHT, usage=Usage(200, 20)))
    result = await Client(small, escalate=large).generate(prompt, Receipt)
    assert (result.value.total, result.first.value.total) == (Decimal("12.50"), Decimal("99.10"))
    assert {pointer: found.agreement for pointer, found in result.evidence.items()} == {"/shop": 1, "/total": 0.5}
    assert (result.escalated, result.doubtful(), result.conflicts) == (True, [], {})
    assert [attempt.backend for attempt in result.attempts] == ["small", "large"]
    assert result.usage == Usage(210, 21)
    assert large.requests[0].messages == small.requests[0].messages


async def test_another_spelling_of_a_value_is_no_difference():
    small, large = models(reply(shop="Invented Stores 7", total="12.5"), RIGHT)
    result = await Client(small, escalate=large).generate(TEXT, Receipt)
    assert result.evidence["/total"].agreement == 1


async def test_overruling_a_value_that_was_not_doubtful_is_a_conflict():
    small, large = models(INVENTED, reply(shop="Mill Lane"))
    result = await Client(small, escalate=large).generate(TEXT, Receipt)
    assert (result.value.shop, result.doubtful()) == ("Mill Lane", ["/shop"])
    assert [other.value for other in result.conflicts["/shop"]] == ["Corner Bakery"]


async def test_an_item_that_the_second_model_leaves_out_makes_its_list_doubtful():
    small, large = models(reply(total="99.10", goods=["Bread", "Cake", "Tea"]), reply(goods=["Cake", "Tea"]))
    result = await Client(small, escalate=large).generate(TEXT, Receipt)
    assert result.doubtful() == ["/goods"]
    assert [other.value for other in result.conflicts["/goods"]] == ["Bread"]
    assert result.evidence["/goods/0"].agreement == 1


@pytest.mark.parametrize(
    "failure", ["not JSON", Reply(status=503), Reply(status=401)], ids=["invalid", "outage", "refused key"]
)
async def test_if_the_second_model_fails_the_first_answer_stands_and_stays_doubtful(failure, caplog):
    small, large = models(INVENTED, failure)
    client = Client(small, escalate=large, backoff=0)
    results = [await client.generate(TEXT, Receipt), *await client.map([TEXT] * 3, Receipt)]
    for result in results:
        assert (result.value.total, result.doubtful(), result.escalated) == (Decimal("99.10"), ["/total"], True)
        assert [attempt.backend for attempt in result.attempts if attempt.error is None] == ["small"]
        assert result.attempts[-1].backend == "small"
    assert sum(len(result.attempts) - 1 for result in results) >= len(large.requests) > 0
    assert "The escalation to large failed" in caplog.text


async def test_bulk_work_waits_out_the_second_models_rate_limit():
    small, large = models(INVENTED, Reply(status=429), Reply(status=429), RIGHT)
    [result] = await Client(small, escalate=large, max_attempts=1).map([Task(TEXT, id="r1")], Receipt)
    assert result.value.total == Decimal("12.50")
    assert {attempt.task_id for attempt in result.attempts} == {"r1"}


async def test_the_total_deadline_covers_both_models():
    small, large = models(Reply(INVENTED, wait=1), Reply(RIGHT, wait=2.5))
    result = await Client(small, escalate=large, timeouts=Timeouts(total=3)).generate(TEXT, Receipt)
    assert (result.value.total, result.escalated) == (Decimal("99.10"), True)


@pytest.mark.parametrize(
    ("prompt", "total", "shared"),
    [(TEXT, 900, 900), (Document.from_pages([TEXT]), 60, 60), (Document.from_pages([TEXT]), 900, None)],
)
def test_a_document_has_the_default_total_for_each_request(prompt, total, shared):
    assert Question.of(prompt, Receipt, Settings(timeouts=Timeouts(total=total))).total_timeout == shared


async def test_only_the_first_model_gives_several_samples():
    small, large = models(reply(total="99.10", shop="Nowhere 77"), RIGHT)
    await Client(small, escalate=large, samples=3).generate(TEXT, Receipt)
    assert (len(small.requests), len(large.requests)) == (3, 1)


async def test_a_store_keeps_the_escalated_answer(tmp_path):
    small, large = models(INVENTED, RIGHT)
    for _ in range(2):
        [result] = await Client(small, escalate=large).map([TEXT], Receipt, store=tmp_path / "results.jsonl")
        assert (result.value.total, result.escalated) == (Decimal("12.50"), True)
        assert result.evidence["/total"].agreement == 0.5
    assert (len(small.requests), len(large.requests)) == (1, 1)


@pytest.mark.parametrize(
    ("failure", "retry_failed", "total"),
    [(Reply(status=503), False, "12.50"), ("not JSON", False, "99.10"), ("not JSON", True, "12.50")],
    ids=["outage", "rejected", "rejected, and asked again"],
)
async def test_a_store_escalates_again_where_a_failure_may_have_passed(tmp_path, failure, retry_failed, total):
    small, large = models(INVENTED, failure, RIGHT)
    client = Client(small, escalate=large, max_attempts=1)
    for _ in range(3):
        [result] = await client.map([TEXT], Receipt, store=tmp_path / "results.jsonl", retry_failed=retry_failed)
    assert (result.value.total, result.attempts, len(small.requests)) == (Decimal(total), (), 1)


async def test_what_cannot_be_escalated_is_refused_before_any_request():
    def pay(total: float) -> float:
        return total

    small, large = models(RIGHT, RIGHT)
    client = Client(small, escalate=large)
    with pytest.raises(ConfigError, match="run the output's function again"):
        await client.generate(TEXT, pay)
    with pytest.raises(ConfigError, match="escalate=False"):
        client.stream(TEXT, Receipt)
    with pytest.raises(ConfigError, match="does not say where the model runs"):
        await client.generate(TEXT, Receipt, escalate="some-large-model")
    with pytest.raises(ConfigError, match="not a backend"):
        await client.map([TEXT], Receipt, escalate=True)
    assert small.requests == []
    async with client.stream(TEXT, Receipt, escalate=False) as stream:
        assert (await stream.result()).value.shop == "Corner Bakery"


def test_a_client_closes_its_second_model():
    with ScriptedServer(RIGHT) as server:
        with SyncClient(ScriptedBackend(INVENTED), escalate=Remote("large", base_url=server.base_url)) as client:
            assert client.structured(TEXT, Receipt).total == Decimal("12.50")
        assert server.wait_closed()
