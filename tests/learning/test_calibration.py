"""Fitting a calibration, keeping it in a file, and calling with it."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import anyio
import pytest
from pydantic import BaseModel, Field

from jsonrail import (
    AuthenticationError,
    Calibration,
    Choice,
    Client,
    ConfigError,
    Document,
    Nearest,
    Quoted,
    Regex,
    Task,
    evaluate,
)
from jsonrail._strategies._second_look import SECOND_LOOK_NOTE
from jsonrail.testing import Reply, ScriptedBackend

pytestmark = pytest.mark.anyio
STORED = Path(__file__).with_name("calibration-1.json")


class Order(BaseModel):
    city: str
    buyer: str
    code: str | None
    note: str | None
    goods: list[str]


def row(number):
    """Every fourth order has a second kind of goods, and every second one a code."""
    goods = ["Tea", "Jam"] if number % 4 == 0 else ["Tea"]
    code = f"K{number}" if number % 2 else None
    text = f"Order {number} of Ada via Bergen for Oslo. Code: {code or 'none'}. Goods: {', '.join(goods)}"
    return text, {"city": "Oslo", "buyer": "Ada", "code": code, "note": None, "goods": goods}


def prompt_of(request):
    turns = [message["content"] for message in request.messages if message["role"] == "user"]
    return [turn for turn in turns if not turn.startswith(SECOND_LOOK_NOTE)][-1]


def reply(request):
    """This model gives no probabilities. It misses every code and all goods but the first, and errs on some buyers."""
    number = int(re.search(r"Order (\d+)", prompt_of(request))[1])
    buyer = "Bergen" if number % 5 == 0 else "Ada"
    return json.dumps({"city": "Oslo", "buyer": buyer, "code": None, "note": None, "goods": ["Tea"]})


def faultless(request):
    return json.dumps(row(int(re.search(r"Order (\d+)", request.messages[-1]["content"])[1]))[1])


LABELLED = [row(number) for number in range(100)]
TEXT = row(1001)[0]


@pytest.fixture(scope="module")
def report():
    return anyio.run(evaluate, Client(ScriptedBackend(reply)), LABELLED, Order).models[0]


@pytest.fixture(scope="module")
def calibration(report):
    return report.calibration


def confidences(result):
    return {pointer: found.confidence for pointer, found in result.evidence.items()}


async def test_confidence_becomes_the_share_that_is_right_for_values_nulls_and_lists(calibration):
    result = await Client(ScriptedBackend(reply)).generate(TEXT, Order, calibration=calibration)
    expected = {"/city": 1, "/buyer": 0.8, "/code": 0.5, "/note": 1, "/goods/0": 1, "/goods": 1}
    assert confidences(result) == pytest.approx(expected, abs=0.05)
    assert result.threshold == calibration.threshold
    assert result.doubtful() == ["/code", "/buyer"]
    assert result.doubtful(0) == []
    assert "2 of 6 doubtful" in result.to_html()


async def test_a_list_that_stops_short_is_doubtful(calibration):
    result = await Client(ScriptedBackend(reply), calibration=calibration).generate(row(1004)[0], Order)
    assert "/goods" in result.doubtful()


async def test_an_absent_key_is_judged_like_a_null():
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in ("city", "code", "note")}}
    labelled = [(text, {key: label[key] for key in schema["properties"]}) for text, label in LABELLED]
    client = Client(ScriptedBackend('{"city": "Oslo"}'))
    [report] = (await evaluate(client, labelled, schema)).models
    result = await client.generate(TEXT, schema, calibration=report.calibration)
    assert confidences(result) == pytest.approx({"/city": 1, "/code": 0.5, "/note": 1}, abs=0.05)
    assert result.doubtful() == ["/code"]


def test_the_report_has_recall_beside_precision(report):
    assert (report.precision, report.recall) == (280 / 300, 280 / 375)
    assert report.calibrated.calibration_error < 0.05 < report.calibration_error
    assert report.calibrated.accepted_precision >= 0.95


async def test_too_few_labels_accept_nothing_and_the_number_that_is_asked_for_is_enough():
    client = Client(ScriptedBackend(faultless))
    few = (await evaluate(client, LABELLED[:10], Order)).models[0].calibration
    assert (few.threshold, few.labels, few.more_labels) == (None, 10, 40)
    result = await client.generate(TEXT, Order, calibration=few)
    assert sorted(result.doubtful()) == sorted(result.evidence)
    enough = (await evaluate(client, LABELLED[:50], Order)).models[0].calibration
    assert (await client.generate(row(77)[0], Order, calibration=enough)).doubtful() == []


async def test_what_was_left_out_stays_doubtful_however_likely_it_is():
    class Sale(BaseModel):
        city: str
        note: Annotated[str | None, Quoted()]

    client = Client(ScriptedBackend('{"city": "Oslo", "note": "Fragile"}'), max_attempts=1)
    [report] = (await evaluate(client, [(text, {"city": "Oslo", "note": None}) for text, _ in LABELLED], Sale)).models
    result = await client.generate(TEXT, Sale, calibration=report.calibration)
    assert result.doubtful() == ["/note"]
    assert result.evidence["/note"].confidence > 0.9


async def test_the_examples_tell_a_right_value_from_a_wrong_one_that_is_in_the_text_too():
    def sale(number):
        return f"Paid {number + 500} in cash. Total {number} today.", {"total": number}

    def often_the_cash(request):
        cash, total = map(int, re.findall(r"\d+", prompt_of(request)))
        return json.dumps({"total": cash if total % 3 == 0 else total})

    class Sale(BaseModel):
        total: int

    labelled = [sale(number) for number in range(100, 200)]
    client = Client(ScriptedBackend(often_the_cash), examples=Nearest(labelled))
    [report] = (await evaluate(client, labelled, Sale)).models
    assert report.calibrated.auroc == 1
    results = await client.map([sale(300)[0], sale(301)[0]], Sale, calibration=report.calibration)
    assert [result.doubtful() for result in results] == [["/total"], []]


@pytest.mark.parametrize(
    ("known", "given", "is_slip"),
    [
        ("Harbour Lane Bakery", "Harbour Lame Bakery", True),
        ("Harbour Lane Bakery", "Fuel Stop", False),
        ("1022.50", "1022.90", False),
    ],
)
async def test_a_long_value_that_nearly_is_an_examples_is_a_sign(known, given, is_slip):
    client = Client(ScriptedBackend(json.dumps(given)), examples=[(f"Sold by {known}", known)])
    result = await client.generate(f"Sold by {given}", str, evidence=True)
    assert ("example nearly has it" in result.features.by_pointer[""].signs) == is_slip


async def test_streams_and_documents_are_calibrated_like_plain_calls(calibration):
    client = Client(ScriptedBackend(reply), calibration=calibration)
    plain = await client.generate(TEXT, Order)
    async with client.stream(TEXT, Order) as stream:
        streamed = await stream.result()
    for result in (streamed, await client.generate(Document.from_pages([TEXT]), Order)):
        assert (result.doubtful(), result.threshold) == (plain.doubtful(), calibration.threshold)


async def test_a_fallbacks_answer_is_promised_nothing(calibration):
    client = Client(ScriptedBackend(Reply(status=500)), ScriptedBackend(reply, name="spare"), backoff=0)
    result = await client.generate(TEXT, Order, calibration=calibration)
    assert sorted(result.doubtful()) == sorted(result.evidence)


# Another model or output


class WithNumber(Order):
    code: int | None


class WithDescription(Order):
    city: str = Field(description="Where it comes from")


async def call(client, output, calibration, how):
    if how == "stream":
        client.stream(TEXT, output, calibration=calibration)
    elif how == "map":
        await client.map([TEXT], output, calibration=calibration)
    elif how == "task":
        raise (await client.map([Task(TEXT, calibration=calibration)], output))[0]
    await client.generate(TEXT, output, calibration=calibration)


@pytest.mark.parametrize("how", ["generate", "stream", "map", "task"])
@pytest.mark.parametrize(
    ("name", "output", "message"),
    [
        ("other", Order, "for the model scripted, not other"),
        ("scripted", WithNumber, r'another output. These fields differ: \["/code"\]'),
        ("scripted", WithDescription, r'differ: \["/city"\]'),
        ("scripted", Choice("yes", "no"), "another output"),
    ],
)
async def test_another_model_or_output_is_an_error_before_any_request(calibration, how, name, output, message):
    model = ScriptedBackend(reply, name=name)
    with pytest.raises(ConfigError, match=message):
        await call(Client(model), output, calibration, how)
    assert not model.requests


async def test_a_types_own_schema_is_the_same_output_and_another_pattern_is_not(calibration):
    result = await Client(ScriptedBackend(reply)).generate(TEXT, Order.model_json_schema(), calibration=calibration)
    assert result.doubtful() == ["/code", "/buyer"]
    client = Client(ScriptedBackend("12"))
    [report] = (await evaluate(client, [("12 crates", "12")], Regex(r"\d+"))).models
    assert (await client.generate("12 more", Regex(r"\d+"), calibration=report.calibration)).doubtful() == [""]
    with pytest.raises(ConfigError, match="another output"):
        await client.generate("12 more", Regex(r"\d\d"), calibration=report.calibration)


def test_a_path_is_no_calibration():
    with pytest.raises(ConfigError, match=r"Calibration\.load"):
        Client(ScriptedBackend(reply), calibration="orders.json")


# The file


async def test_a_file_gives_the_same_calibration_and_holds_no_data(tmp_path):
    labelled = [(f"Ada has {number}.", {"Ada": number}) for number in range(3)]
    [report] = (await evaluate(Client(ScriptedBackend('{"Ada": 1}')), labelled, dict[str, int])).models
    report.calibration.save(tmp_path / "c.json")
    assert Calibration.load(tmp_path / "c.json") == report.calibration
    assert "Ada" not in (tmp_path / "c.json").read_text()


async def test_a_file_of_format_1_keeps_its_meaning(monkeypatch):
    """Never write this file again. If a sign has to change its meaning, give it a new name."""
    # A conflict would hold these confidences down, whatever the file says.
    monkeypatch.setattr("jsonrail._strategies._second_look._FEWEST_LABELS", 1_000)
    client = Client(ScriptedBackend(reply), examples=Nearest(LABELLED), calibration=Calibration.load(STORED))
    result = await client.generate(row(1020)[0], Order)
    expected = {"/city": 1, "/buyer": 0.05, "/code": 0.42, "/note": 0.97, "/goods/0": 0.99, "/goods": 0.05}
    assert confidences(result) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved_again_loads(tmp_path, encoding):
    (tmp_path / "c.json").write_text(STORED.read_text(), encoding, newline="\r\n")
    assert Calibration.load(tmp_path / "c.json") == Calibration.load(STORED)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer jsonrail"),
        (lambda text: text[:200], "not JSON"),
        (lambda text: "", "not JSON"),
        (lambda text: "[]", "is no calibration"),
        (lambda text: '{"version": 3, "value": 1}', "is no calibration"),
        (lambda text: text.replace('"threshold"', '"thresold"'), "damaged. threshold: Field required"),
        (lambda text: re.sub(r'"threshold": [\d.]+', '"threshold": 95', text), "damaged.*at most 1"),
        (lambda text: re.sub(r'"bias": [-\d.]+', '"bias": NaN', text), "damaged. weights: value: bias"),
        (lambda text: re.sub(r'"bias": [-\d.]+', '"bias": "1"', text), "damaged. weights: value: bias"),
    ],
)
def test_a_later_or_broken_file_is_a_clear_error(tmp_path, change, message):
    (tmp_path / "c.json").write_text(change(STORED.read_text()))
    with pytest.raises(ConfigError, match=message):
        Calibration.load(tmp_path / "c.json")


def test_a_missing_file_is_a_clear_error(tmp_path):
    with pytest.raises(ConfigError, match="cannot be read: No such file"):
        Calibration.load(tmp_path / "c.json")


# Stores and escalation


async def test_a_store_is_scored_again_by_each_runs_calibration_with_no_request(calibration, tmp_path):
    model, path = ScriptedBackend(reply), tmp_path / "results.jsonl"
    client = Client(model, examples=Nearest(LABELLED))
    [raw] = await client.map([TEXT], Order, evidence=True, store=path)
    model.requests.clear()
    for each in (calibration, replace(calibration, threshold=None), calibration):
        fresh = await Client(ScriptedBackend(reply), examples=Nearest(LABELLED)).generate(TEXT, Order, calibration=each)
        [stored] = await client.map([TEXT], Order, calibration=each, store=path)
        assert (stored.evidence, stored.doubtful()) == (fresh.evidence, fresh.doubtful())
        record = json.loads(path.read_text())
        assert {pointer: found["confidence"] for pointer, found in record["evidence"].items()} == confidences(fresh)
        assert record["threshold"] == each.threshold
    [again] = await client.map([TEXT], Order, evidence=True, store=path)
    assert (again.evidence, again.threshold, len(model.requests)) == (raw.evidence, 0.5, 0)
    assert "threshold" not in json.loads(path.read_text())


async def test_a_record_without_features_is_calibrated_too(calibration, tmp_path):
    client, path = Client(ScriptedBackend(reply), calibration=calibration), tmp_path / "results.jsonl"
    await Client(ScriptedBackend(reply)).map([TEXT], Order, evidence=True, store=path)
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "features"}) + "\n")
    [stored] = await client.map([TEXT], Order, store=path)
    assert (stored.attempts, stored.evidence) == ((), (await client.generate(TEXT, Order)).evidence)


async def test_the_calibration_decides_what_is_escalated_and_leaves_the_second_answer_alone(calibration, tmp_path):
    client = Client(ScriptedBackend(reply), escalate=ScriptedBackend(faultless, name="large"))
    assert not (await client.generate(TEXT, Order)).escalated
    [fresh], [stored] = [
        await client.map([TEXT], Order, calibration=calibration, store=tmp_path / "results.jsonl") for _ in range(2)
    ]
    for result in (fresh, stored):
        assert (result.value.code, result.doubtful(), result.first.doubtful()) == ("K1001", [], ["/code", "/buyer"])
    assert (stored.attempts, stored.evidence) == ((), fresh.evidence)


async def test_an_evaluation_shows_what_escalation_bought_and_fits_the_first_answers(report, calibration):
    def large(request):
        return Reply(status=400) if "Order 10 " in request.messages[-1]["content"] else faultless(request)

    client = Client(ScriptedBackend(reply), calibration=calibration, escalate=ScriptedBackend(large, name="large"))
    evaluation = await evaluate(client, LABELLED, Order)
    [both] = evaluation.models
    assert (both.escalated, both.wholly_right, both.accuracy_unescalated) == (1, 0.99, report.accuracy)
    assert both.calibration == calibration
    assert re.search(r"Calls escalated +100.0%\nRight values without that +81.9%", str(evaluation))
    assert "The second model failed on 1 of the escalated calls" in evaluation.to_html()


async def test_nothing_is_accepted_from_a_server_that_has_stopped_giving_logprobs():
    with_logprobs = Client(ScriptedBackend(lambda request: Reply([faultless(request)], logprobs=[-0.1])))
    calibration = (await evaluate(with_logprobs, LABELLED[:30], Order, precision=0.9)).models[0].calibration
    assert (await with_logprobs.generate(TEXT, Order, calibration=calibration)).doubtful() == []
    result = await Client(ScriptedBackend(faultless)).generate(TEXT, Order, calibration=calibration)
    assert set(result.doubtful()) == set(result.evidence) >= {"/city", "/buyer"}


async def test_a_later_models_wrong_key_does_not_lose_the_earlier_reports():
    clients = {"good": Client(ScriptedBackend(faultless)), "refused": Client(ScriptedBackend(Reply(status=401)))}
    with pytest.raises(AuthenticationError) as caught:
        await evaluate(clients, LABELLED[:3], Order)
    assert [report.accuracy for report in caught.value.evaluation.models] == [1]
