"""The doubtful values of `jsonrail batch`, in its totals, its table and its page."""

import csv
import json
from pathlib import Path

import pytest

from jsonrail.testing import Reply, ScriptedServer
from tests.cli.orders import ANSWERS, TEXTS, reader, write_job
from tests.evaluation.pages import parse

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ROWS = [{"id": "a", "text": "To Oslo."}, {"id": "b", "text": "Fail."}, {"id": "<c>", "text": "To <b>Lima</b>."}]


def always_oslo(request):
    if request.json["messages"][-1]["content"].startswith("Fail."):
        return Reply(status=400)
    return Reply('{"city": "Oslo"}', logprobs=[])


@pytest.fixture
def server():
    with ScriptedServer(always_oslo) as server:
        yield server


@pytest.fixture
def batch(run, server):
    Path("city.json").write_text(json.dumps(SCHEMA))
    Path("in.json").write_text(json.dumps(ROWS))
    arguments = "batch", "in.json", "out.jsonl", "-s", "city.json", "--base-url", server.base_url, "--evidence"
    return lambda *flags: run(*arguments, "--html", "page.html", "--csv", "values.csv", *flags)


def page():
    return parse(Path("page.html").read_text("utf-8"))


def sources():
    return [source.text for source in page().with_class("jr-source")]


def test_an_invented_value_is_counted_listed_and_shown_beside_its_source(batch):
    for _ in "first run", "resumed run":
        assert "Values with a confidence below 0.5: 1 of 2" in batch().stderr
        assert sources() == ["To <b>Lima</b>."]
        assert 'line 3 (id "<c>")' in page().text
        with open("values.csv", encoding="utf-8-sig", newline="") as file:
            assert [row["doubtful"] for row in csv.DictReader(file)] == ["", "", "/city"]


def test_a_file_of_a_folder_is_named_without_a_line(run):
    write_job()
    Path("in").mkdir()
    Path("in/first.txt").write_text(TEXTS["001"])
    with ScriptedServer(reader(ANSWERS), dialect="vllm") as server:
        run(
            "batch",
            "in",
            "out.jsonl",
            "-s",
            "schema.json",
            "--base-url",
            server.base_url,
            "--evidence",
            "--html",
            "r.html",
        )
    assert "<h2 hidden>first.txt</h2>" in Path("r.html").read_text()


def test_the_threshold_decides_what_is_shown(batch):
    batch("--threshold", "1")
    assert sources() == ["To <b>Lima</b>.", "To Oslo."]
    batch("--threshold", "0")
    assert sources() == []
    assert "There are none." in page().text


def test_a_page_that_leaves_answers_out_says_so(batch, monkeypatch):
    monkeypatch.setattr("jsonrail._evaluation._review_page._MOST_SHOWN", 1)
    batch("--threshold", "1")
    assert sources() == ["To <b>Lima</b>."]
    assert "Only the 1 least sure" in page().text


def test_samples_give_each_value_its_agreement(batch):
    batch("--samples", "3")
    assert "100% of samples" in page().text


def test_a_value_is_never_shown_beside_a_text_that_was_edited_during_the_run(run):
    def edit_the_input(request):
        Path("in.json").write_text('["To Rome."]')
        return '{"city": "Oslo"}'

    Path("city.json").write_text(json.dumps(SCHEMA))
    Path("in.json").write_text('["To Lima."]')
    with ScriptedServer(edit_the_input) as server:
        flags = "-s", "city.json", "--base-url", server.base_url, "--evidence", "--html", "page.html"
        assert "has changed during the run" in run("batch", "in.json", "out.jsonl", *flags).stderr
    assert not Path("page.html").exists()
