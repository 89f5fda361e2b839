"""The commands of the recipes run as they are printed, against a server on loopback."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

from click.testing import CliRunner

from jsonrail._cli import main
from jsonrail.testing import Reply, ScriptedServer
from tests.cli.orders import read_rows, write_rows
from tests.documents.files import pdf, table
from tests.evaluation.pages import parse

ROOT = Path(__file__).parents[2]
COMMANDS = list(map(shlex.split, re.findall(r"^jsonrail (.*)", (ROOT / "docs/recipes.md").read_text("utf-8"), re.M)))
RECEIPTS = [json.loads(line) for line in (ROOT / "examples/receipts.jsonl").read_text("utf-8").splitlines()]


def nearly_right(request):
    """Give each receipt's label, except that the first one's total is its cash, and is written unsurely."""
    [receipt] = [row for row in RECEIPTS if row["text"] == request.json["messages"][-1]["content"]]
    is_wrong = receipt["id"] == 1
    answer = receipt["expected"] | ({"total": 10} if is_wrong else {})
    start, key, total = json.dumps(answer).removesuffix("}").partition('"total": ')
    return Reply([start + key, total, "}"], logprobs=[0, -6 if is_wrong else 0, 0])


def test_from_a_folder_of_pdfs_to_a_table(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    Path("invoices").mkdir()
    rows = [("Hammer", "2", "12.50"), ("Chisel", "3", "7.25"), ("Pliers", "4", "9.75")]
    Path("invoices/a.pdf").write_bytes(pdf([(50, 50, "Invoice A-17")], table(rows)))
    lines = [{"product": product, "quantity": int(count), "price": float(price)} for product, count, price in rows[:2]]
    with ScriptedServer(json.dumps({"number": "A-17", "date": None, "total": None, "lines": lines})) as server:
        assert CliRunner().invoke(main, [*COMMANDS[0], "--base-url", server.base_url]).exit_code == 0

    with open("lines.csv", encoding="utf-8-sig", newline="") as file:
        cells = [(row["lines.product"], row["lines.price.page"], row["doubtful"]) for row in csv.DictReader(file)]
    assert cells == [("Hammer", "2", "/lines"), ("Chisel", "2", "/lines")]
    assert len(parse(Path("review.html").read_text("utf-8")).with_class("jr-left-out")) == 1


def test_extract_measure_and_review(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    _, extract, measure, review, learn = COMMANDS
    with ScriptedServer(nearly_right) as server:
        model = ["--base-url", server.base_url]
        runs = [CliRunner().invoke(main, command) for command in (extract + model, measure, review + model)]

    assert [done.exit_code for done in runs] == [0, 0, 0]
    assert len(server.requests) == len(RECEIPTS)
    assert re.search(r"/total +87.5% of 8", runs[1].stdout)
    assert "HARBOUR CAFE" in parse(Path("review.html").read_text("utf-8")).with_class("jr-source")[0].text
    with open("values.csv", encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["doubtful"] == "/total"

    first, *others = read_rows()
    write_rows([first | {"total": "9.40", "checked": "x"}, *others])
    with ScriptedServer(nearly_right) as server:
        assert CliRunner().invoke(main, [*learn, "--base-url", server.base_url]).exit_code == 0
    assert all("HARBOUR CAFE" in str(request.json["messages"]) for request in server.requests)
    assert (read_rows()[0]["total"], read_rows()[0]["doubtful"]) == ("9.4", "")
