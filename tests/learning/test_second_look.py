"""With evidence, a value that stands where a pool's labels would not have it is asked for once more."""

import json
import random
from datetime import date

import pytest
from pydantic import BaseModel

from jsonrail import Client, Document, Nearest, Regex, SyncClient, Task, Timeouts, evaluate
from jsonrail._calls.prompting import _nearest
from jsonrail._strategies._second_look import SECOND_LOOK_NOTE
from jsonrail.testing import Reply, ScriptedBackend
from tests.benchmarks import evidence_data

pytestmark = pytest.mark.anyio

SHOPS = ("Corner Bakery", "Fuel Stop", "Harbour Books", "Green Grocer", "Night Owl Cafe")
AMOUNTS = ("net", "total", "cash")
LAYOUT = "{shop}\nSold on {day}\nSubtotal {net}\nAmount payable {total}\nCash {cash}\nThank you"
CHINESE = "商店{shop}，日期{day}，小计{net}元，应付{total}元，现金{cash}元，谢谢光临"


class Receipt(BaseModel):
    shop: str
    total: float | None


def receipts(count, layout=LAYOUT, label=lambda shop, total, **_: {"shop": shop, "total": float(total)}):
    chance = random.Random(0)
    for _ in range(count):
        net, total, cash = (f"{cents / 100:.2f}" for cents in sorted(chance.sample(range(1000, 9000), 3)))
        day = f"{chance.randrange(1, 28)} March 2024"
        facts = {"shop": chance.choice(SHOPS), "day": day, "net": net, "total": total, "cash": cash}
        yield layout.format(**facts), label(**facts)


def new_receipt(layout=LAYOUT):
    return layout.format(shop="Fuel Stop", day="9 May 2024", net="11.00", total="12.50", cash="20.00")


POOL = list(receipts(20))
CASH, RIGHT = '{"shop": "Fuel Stop", "total": 20}', '{"shop": "Fuel Stop", "total": 12.5}'


async def extract(*replies, prompt=None, output=Receipt, pool=POOL, **options):
    backend = ScriptedBackend(*replies)
    client = Client(backend, examples=Nearest(pool), **{"evidence": True, **options})
    return await client.generate(prompt or new_receipt(), output), backend.requests


def suggested(request):
    note, passages = request.messages[-1]["content"].split("\n")
    assert note == SECOND_LOOK_NOTE
    return json.loads(passages)


@pytest.mark.parametrize("layout", [LAYOUT, CHINESE, LAYOUT.replace("\n", "\r\n"), LAYOUT.replace("\n", " ")])
async def test_the_model_is_shown_the_passage_that_the_labels_point_to(layout):
    text = new_receipt(layout)
    result, (first, second) = await extract(CASH, RIGHT, prompt=text, pool=list(receipts(20, layout)))
    assert second.messages[:-2] == first.messages
    assert json.loads(second.messages[-2]["content"]) == json.loads(CASH)
    assert suggested(second) == {"total": "12.50"}
    assert result.value == Receipt(shop="Fuel Stop", total=12.5)
    assert text[result.evidence["/total"].start : result.evidence["/total"].end] == "12.50"
    assert len(result.attempts) == 2


async def test_a_changed_value_is_doubtful_and_the_first_one_is_its_conflict():
    result, _ = await extract(Reply(CASH, reasoning="It was paid."), RIGHT)
    assert (result.doubtful(), result.reasoning) == (["/total"], "It was paid.")
    assert [other.value for other in result.conflicts["/total"]] == [20]


@pytest.mark.parametrize("total", [None, 77.7])
async def test_what_replaces_a_null_or_an_invented_value_is_doubtful_too(total):
    result, _ = await extract(CASH.replace("20", json.dumps(total)), RIGHT)
    assert (result.value.total, result.doubtful(), result.conflicts["/total"][0].value) == (12.5, ["/total"], total)


async def test_a_right_null_is_not_offered_the_number_that_stands_beside_it_in_other_texts():
    chance, pool = random.Random(0), []
    for number in range(18):
        account, order = chance.sample(range(10_000, 99_999), 2)
        lines = [f"Account {account}", f"{('Order', 'PO', 'Ref')[number % 3]} {order}", "Goods follow", "Regards"]
        chance.shuffle(lines)
        pool.append(("\n".join(lines), {"order": order}))
    schema = {"properties": {"order": {"type": ["integer", "null"]}}, "required": ["order"]}
    for order, requests_made in (("", 1), ("Order 33333\n", 2)):
        text = f"Goods follow\nAccount 11111\n{order}Regards"
        _, requests = await extract('{"order": null}', prompt=text, output=schema, pool=pool)
        assert len(requests) == requests_made


async def test_a_right_answer_takes_one_request():
    result, requests = await extract(RIGHT)
    assert (len(requests), result.doubtful()) == (1, [])


@pytest.mark.parametrize("second", [CASH, CASH.replace("20", "11"), CASH.replace("20", "null"), Reply(status=400)])
async def test_unless_the_model_takes_the_passage_its_value_stands_and_is_doubtful(second):
    result, requests = await extract(CASH, second)
    assert (result.value.total, result.doubtful()) == (20, ["/total"])
    assert [(other.value, result.source[other.start : other.end]) for other in result.conflicts["/total"]] == [
        ("12.50", "12.50")
    ]
    assert len(result.attempts) == len(requests) > 1
    assert result.attempts[-1].error is None


async def test_the_other_values_of_the_second_reply_are_not_taken():
    result, _ = await extract(CASH, '{"shop": "Thank you", "total": 12.5}')
    assert result.value == Receipt(shop="Fuel Stop", total=12.5)


async def test_a_change_must_pass_the_callers_check():
    result, _ = await extract(CASH, RIGHT, check=lambda receipt: receipt.total > 15)
    assert (result.value.total, len(result.attempts)) == (20, 2)


async def test_the_total_deadline_covers_both_requests():
    late = Reply(RIGHT, wait=1.2)
    result, _ = await extract(Reply(CASH, wait=1.2), late, timeouts=Timeouts(None, None, 2))
    assert result.value.total == 20


@pytest.mark.parametrize("options", [{"evidence": False}, {"pool": POOL[:7]}])
async def test_there_is_no_second_request_without_evidence_or_with_few_labels(options):
    result, requests = await extract(CASH, RIGHT, **options)
    assert (result.value.total, len(requests)) == (20, 1)


async def test_labels_that_follow_no_rule_suggest_nothing():
    chance = random.Random(1)
    pool = list(receipts(60, label=lambda shop, **facts: {"shop": shop, "total": float(facts[chance.choice(AMOUNTS)])}))
    result, requests = await extract(CASH, pool=pool)
    assert len(requests) == 1
    # Stored calibrations weigh this sign. If its value has to change, give it a new name.
    assert result.features.by_pointer["/total"].signs["labels' support"] == pytest.approx(-0.419, abs=0.01)


async def test_a_date_and_an_absent_key_are_found_in_a_nested_object():
    class Sale(BaseModel):
        day: date
        total: float = 0

    class Slip(BaseModel):
        sale: Sale
        notes: list[str]

    def label(day, total, **_):
        return Slip(sale=Sale(day=date(2024, 3, int(day.split()[0])), total=total), notes=["Thank you"])

    wrong = '{"sale": {"day": "2024-03-01"}, "notes": []}'
    right = '{"sale": {"day": "2024-05-09", "total": 12.5}, "notes": ["Cash"]}'
    result, requests = await extract(wrong, right, output=Slip, pool=list(receipts(20, label=label)))
    assert suggested(requests[1]) == {"sale": {"day": "9 May 2024", "total": "12.50"}}
    assert result.value == Slip(sale=Sale(day=date(2024, 5, 9), total=12.5), notes=[])


async def test_a_stream_reports_the_passage_without_asking_again():
    backend = ScriptedBackend(CASH, RIGHT)
    async with Client(backend, examples=Nearest(POOL), evidence=True).stream(new_receipt(), Receipt) as stream:
        result = await stream.result()
    assert (result.doubtful(), result.conflicts["/total"][0].value, len(backend.requests)) == (["/total"], "12.50", 1)


@pytest.mark.parametrize(
    ("output", "label", "first", "second"),
    [
        (dict[str, float], lambda total: {"paid": total}, '{"paid": 20}', '{"paid": 12.5}'),
        (float, float, '{"value": 20}', '{"value": 12.5}'),
    ],
)
async def test_an_entry_of_a_map_and_a_lone_value_are_looked_at_too(output, label, first, second):
    pool = list(receipts(20, label=lambda total, **_: label(float(total))))
    assert (await extract(first, second, output=output, pool=pool))[0].value == label(12.5)


async def test_text_that_is_not_json_takes_one_request():
    pool = list(receipts(20, label=lambda total, **_: total))
    result, requests = await extract("20.00", output=Regex(r"\d+\.\d\d"), pool=pool)
    assert (result.value, len(requests)) == ("20.00", 1)


async def test_a_class_of_a_union_is_not_offered_the_field_of_another():
    class Sale(BaseModel):
        total: float

    class Refund(BaseModel):
        amount: float

    pool = list(receipts(20, label=lambda total, **_: Sale(total=total)))
    result, requests = await extract('{"amount": 20}', '{"total": 12.5}', output=Sale | Refund, pool=pool)
    assert (result.value, len(requests)) == (Refund(amount=20), 1)


async def test_a_negative_amount_is_another_value():
    result, _ = await extract(CASH.replace("20", "-12.5"), RIGHT, prompt=new_receipt().replace("20.00", "-12.50"))
    assert result.value.total == 12.5


@pytest.mark.parametrize("printed", ["1 234.50", "1.234,50", "1,234.50"])
async def test_a_piece_of_the_right_number_is_not_suggested(printed):
    result, requests = await extract(RIGHT.replace("12.5", "1234.5"), prompt=new_receipt().replace("12.50", printed))
    assert (result.doubtful(), len(requests)) == ([], 1)


async def test_a_rows_own_source_is_learned_from():
    pool = [(Task(f"Receipt {number}", source=text), label) for number, (text, label) in enumerate(POOL)]
    result, _ = await extract(CASH, RIGHT, prompt="A receipt", source=new_receipt(), pool=pool)
    assert result.value.total == 12.5


async def test_a_documents_changed_value_and_its_conflict_have_their_page():
    result, _ = await extract(CASH, RIGHT, prompt=Document.from_pages([new_receipt()]))
    assert (result.value.total, result.evidence["/total"].page, result.conflicts["/total"][0].page) == (12.5, 1, 1)


async def test_a_rows_own_label_does_not_count():
    text = new_receipt()
    own = [(Task(f"{text} {number}", id=1), {"shop": "Fuel Stop", "total": 20}) for number in range(40)]
    for task_id, total in ((1, 12.5), (2, 20)):
        client = Client(ScriptedBackend(CASH, RIGHT), examples=Nearest(POOL + own), evidence=True)
        [result] = await client.map([Task(text, id=task_id)], Receipt)
        assert result.value.total == total


async def test_a_large_pool_also_learns_from_the_old_rows_that_a_prompt_is_shown(monkeypatch):
    monkeypatch.setattr(_nearest, "_LEARNED_CHARACTERS", 1_000)
    others = [(f"Memo {number}: nothing was bought.", {"shop": "Nobody", "total": None}) for number in range(100)]
    backend = ScriptedBackend(CASH, RIGHT)
    client = Client(backend, examples=Nearest(POOL + others, k=8), evidence=True)
    assert (await client.generate(new_receipt(), Receipt)).value.total == 12.5


async def test_a_stored_answer_keeps_the_change_and_its_conflict(tmp_path):
    for backend in (ScriptedBackend(CASH, RIGHT), ScriptedBackend(Reply(status=400))):
        client = Client(backend, examples=Nearest(POOL), evidence=True)
        [result] = await client.map([new_receipt()], Receipt, store=tmp_path / "results.jsonl")
        assert (result.value.total, result.conflicts["/total"][0].value, result.doubtful()) == (12.5, 20, ["/total"])
    assert not backend.requests


async def test_a_calibration_learns_to_doubt_a_value_that_the_model_insists_on():
    pool = list(receipts(80))
    labels = dict(pool)

    def answer(request):
        """Every third receipt is answered with its cash, however often the model is asked."""
        text = [message["content"] for message in request.messages if message["content"] in labels][-1]
        cash = float(text.split("Cash ")[1].split()[0])
        return json.dumps({**labels[text], "total": cash} if list(labels).index(text) % 3 == 0 else labels[text])

    evaluation = await evaluate(Client(ScriptedBackend(answer), examples=Nearest(pool)), pool, Receipt)
    calibration = evaluation.models[0].calibration
    assert calibration.weights["value"]["labels' support"] > 0
    assert (await extract(CASH, calibration=calibration))[0].doubtful() == ["/total"]
    assert (await extract(RIGHT, calibration=calibration))[0].doubtful() == []
    without_pool = await Client(ScriptedBackend(RIGHT)).generate(new_receipt(), Receipt, calibration=calibration)
    assert (without_pool.threshold, len(without_pool.doubtful())) == (None, 2)


def test_a_blocking_client_takes_a_second_look_too():
    with SyncClient(ScriptedBackend(CASH, RIGHT), examples=Nearest(POOL), evidence=True) as client:
        assert client.structured(new_receipt(), Receipt).total == 12.5


async def test_on_real_receipts_wrong_totals_are_questioned_and_right_answers_seldom():
    rows = evidence_data.receipts("tune", 100)
    pool = Nearest([(row.text, row.value) for row in rows[:70]])
    found = questioned = 0
    for row in rows[70:]:
        backend = ScriptedBackend(json.dumps(row.value))
        await Client(backend, examples=pool, evidence=True).generate(row.text, row.schema)
        questioned += len(backend.requests) > 1
        backend = ScriptedBackend(json.dumps({**row.value, "total": "0.00"}))
        await Client(backend, examples=pool, evidence=True).generate(row.text, row.schema)
        total = suggested(backend.requests[1]).get("total") if len(backend.requests) > 1 else None
        found += evidence_data.is_right(row, "total", total)
    assert found >= 15
    assert questioned <= 5
