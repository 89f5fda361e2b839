"""Calibration and escalation from the command line."""

import json
import re
from pathlib import Path

import pytest

from jsonrail import Calibration
from jsonrail.testing import Reply, ScriptedServer
from tests.cli.orders import read_rows, write_job
from tests.evaluation.pages import parse

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TEXTS = {number: f"Parcel {number} goes from Lima to Oslo." for number in range(110)}
#: The small model is wrong about these, and less sure of them, although not enough to be doubted.
HARD = range(0, 110, 5)


def answer(request):
    number = int(re.search(r"Parcel (\d+)", request.json["messages"][-1]["content"])[1])
    is_wrong = request.json["model"] == "small" and number in HARD
    return Reply(['{"city": "', "Lima" if is_wrong else "Oslo", '"}'], logprobs=[0, -0.5 if is_wrong else -0.001, 0])


@pytest.fixture
def server():
    with ScriptedServer(answer, dialect="vllm") as server:
        yield server


@pytest.fixture
def command(run, server):
    write_job(TEXTS, SCHEMA)
    return lambda *arguments: run(*arguments, "-s", "schema.json", "--base-url", server.base_url, "-m", "small")


def label(count):
    labels = [{"id": number, "value": {"city": "Oslo"}} for number in range(count)]
    Path("labels.json").write_text(json.dumps({"format": "jsonrail-labels", "version": 1, "labels": labels}))


def doubtful():
    return [int(row["id"]) for row in read_rows() if row["doubtful"]]


def test_labels_calibrate_the_stored_answers_of_their_own_kind(command, server):
    batch = "batch", "in.jsonl", "out.jsonl", "--evidence", "--csv", "values.csv", "--labels", "labels.json"
    label(0)
    command(*batch)
    assert doubtful() == []

    label(10)
    assert re.search(r"cannot promise 95% precision.* about \d+ more", command(*batch).stderr)
    assert doubtful() == []
    assert "nothing is accepted" in command(*batch, "--precision", "95%").stderr
    assert doubtful() == list(range(10, 110))

    label(100)
    assert "promise 95% precision from" in command(*batch, "--html", "review.html").stderr
    assert doubtful() == [100, 105]
    assert len(parse(Path("review.html").read_text("utf-8")).with_class("jr-answer")) == 2
    assert len(server.requests) == len(TEXTS)

    write_job(TEXTS | {111: "Parcel 111 goes to Oslo."}, SCHEMA)
    assert "Answers with examples: None of their values is labelled" in command(*batch).stderr
    assert doubtful() == [100, 105]
    command(*batch, "--precision", "95%")
    assert doubtful() == [100, 105, 111]


def test_eval_saves_a_calibration_by_which_batch_and_ask_escalate(command, run, server):
    label(100)
    command("eval", "in.jsonl", "--labels", "labels.json", "--examples", "0", "--save-calibration", "fit.json")
    assert (Calibration.load("fit.json").model, Calibration.load("fit.json").labels) == ("small", 100)

    flags = "--calibration", "fit.json", "--escalate", "large"
    done = command("batch", "in.jsonl", "out.jsonl", "--csv", "values.csv", *flags)
    assert f"Escalated to the second model: {len(HARD)}" in done.stderr
    assert {row["city"] for row in read_rows()} == {"Oslo"}
    assert sum(request.json["model"] == "large" for request in server.requests) == len(HARD)
    assert json.loads(command("ask", TEXTS[0], *flags).stdout) == {"city": "Oslo"}

    other = "batch", "in.jsonl", "other.jsonl", "-s", "schema.json", "--base-url", server.base_url, "-m", "large"
    assert "is for the model small" in run(*other, "--calibration", "fit.json").stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ("batch", "in.jsonl", "out.jsonl", "--examples", "2"),
        ("batch", "in.jsonl", "out.jsonl", "--evidence", "--precision", "0.9"),
        ("batch", "in.jsonl", "out.jsonl", "--evidence", "--labels", "labels.json", "--html", "labels.json"),
        ("eval", "in.jsonl", "--labels", "labels.json", "--save-calibration", "labels.json"),
        ("eval", "in.jsonl", "--labels", "labels.json", "--save-calibration", "fit.json", "-m", "large"),
    ],
)
def test_flags_that_do_not_go_together_cost_no_request(command, server, arguments):
    label(1)
    assert (command(*arguments).exit_code, server.requests) == (2, [])
