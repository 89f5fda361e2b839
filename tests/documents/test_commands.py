"""The command line takes documents and folders of them, and a store keeps the parts of a long one."""

import csv
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner
from pydantic import AfterValidator, BaseModel

from jsonrail import Document, Refused, SyncClient
from jsonrail._cli import main
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.documents.files import pdf, scan, table
from tests.documents.readers import NUMBER, TEXT, list_of, object_of, reader, shown
from tests.documents.test_parts import CONTRACT, LINES, ROWS, STATEMENT, TERMS, Statement, statement_in, terms_in
from tests.evaluation.pages import parse

INVOICE = {"number": "A-17", "lines": [{"product": "Hammer", "price": 12.5}, {"product": "Chisel", "price": 7.25}]}
SCHEMA = object_of(number=TEXT, lines=list_of(product=TEXT, price=NUMBER))
PDF = pdf([(50, 50, "Invoice A-17")], [(50, 50, "Terms")], table([("Hammer", "12.50"), ("Chisel", "7.25")]))


@pytest.fixture
def server():
    with ScriptedServer(json.dumps(INVOICE), dialect="vllm") as server:
        yield server


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """Runs a command in a folder that holds a.pdf and the schema."""
    monkeypatch.chdir(tmp_path)
    Path("schema.json").write_text(json.dumps(SCHEMA))
    Path("a.pdf").write_bytes(PDF)
    flags = ["--schema", "schema.json", "--base-url", server.base_url]
    return lambda *arguments: CliRunner().invoke(main, [*arguments, *flags], catch_exceptions=False)


def records(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def prompts(server):
    return [request.json["messages"][-1]["content"] for request in server.requests]


@pytest.mark.parametrize("question", [[], ["Read A-17."]])
def test_ask_gives_the_page_and_box_of_each_value(run, server, question):
    printed = json.loads(run("ask", *question, "a.pdf", "--evidence").stdout)
    assert prompts(server) == ["\n\n".join([*question, Document("a.pdf").text])]
    assert [found["page"] for found in printed["evidence"].values()] == [1, 3, 3, 3, 3]
    assert len(printed["evidence"]["/number"]["boxes"]) == 1


def test_every_file_of_a_folder_gets_a_record_but_the_commands_own(run, server):
    Path("b.html").write_text("<p>Holm &amp; Sons</p>")
    Path("c.pdf").write_bytes(PDF[:200])
    Path("d.xlsx").write_bytes(b"PK")
    with Path("e.txt").open("wb") as huge:
        huge.truncate(2**31)
    for _ in range(2):
        done = run("batch", ".", "out.jsonl", "--evidence", "--html", "review.html", "--csv", "values.csv")
        errors = {
            record["id"]: record.get("error", {}).get("message", "")
            for record in sorted(records(), key=lambda record: record["id"])
        }
        assert (done.exit_code, list(errors)) == (1, ["a.pdf", "b.html", "c.pdf", "d.xlsx", "e.txt"])
        assert re.fullmatch(r",,c.pdf is a broken.*unknown kind.*larger than 50 MB.*", ",".join(errors.values()), re.S)
    assert sorted(prompts(server)) == ["Holm & Sons", Document("a.pdf").text]


def test_the_table_and_the_review_page_say_which_files_failed_and_why(run):
    Path("a.json").write_text('{"number": "A-17"}')
    Path("b.txt").touch()
    run("batch", ".", "out.jsonl", "--evidence", "--html", "review.html", "--csv", "values.csv")
    with open("values.csv", encoding="utf-8-sig", newline="") as file:
        errors = {row["id"]: row["error"] for row in csv.DictReader(file)}
    assert errors == {"a.json": "", "a.pdf": "", "b.txt": "ConfigError"}
    [failed] = parse(Path("review.html").read_text("utf-8")).with_class("jr-failed")
    assert failed.text.endswith("ConfigError: There is no text in b.txt.")


def test_offsets_count_in_a_text_files_own_content(run):
    text = "A line.\r\n" * 20 + "Invoice A-17"
    Path("in").mkdir()
    Path("in/a.txt").write_bytes(text.encode())
    run("batch", "in", "out.jsonl", "--evidence")
    found = records()[0]["evidence"]["/number"]
    assert text[found["start"] : found["end"]] == "A-17"


def test_a_template_stands_around_a_document(run, server):
    run("batch", "a.pdf", "out.jsonl", "--template", "Read {id}:{text}Be exact.")
    assert prompts(server) == [f"Read a.pdf:\n\n{Document('a.pdf').text}\n\nBe exact."]


def test_the_table_has_pages_and_a_row_for_each_item(run):
    def table_of(*flags):
        run("batch", "a.pdf", "out.jsonl", "--evidence", "--csv", "values.csv", *flags)
        with open("values.csv", encoding="utf-8-sig", newline="") as file:
            return [",".join(row[:-2]) for row in csv.reader(file)]  # The last two are for a reviewer.

    assert table_of()[0] == "id,error,doubtful,number,number.page,lines,lines.page"
    assert table_of("--csv-rows", "/lines") == [
        "id,error,doubtful,number,number.page,lines.product,lines.product.page,lines.price,lines.price.page",
        "a.pdf,,,A-17,1,Hammer,3,12.5,3",
        "a.pdf,,,A-17,1,Chisel,3,7.25,3",
    ]
    assert run("batch", "a.pdf", "out.jsonl", "--csv", "values.csv", "--csv-rows", "/line").exit_code == 2


def test_the_review_page_draws_the_pages_with_doubtful_values_and_a_few_more(run):
    fillers = [[(50, 50, "Terms and conditions")]] * 4
    rows = table([("Hammer", "12.50"), ("chisel", "7.25")])
    Path("a.pdf").write_bytes(pdf(*fillers, [(50, 50, "Invoice A-17")], rows))
    run("batch", "a.pdf", "out.jsonl", "--evidence", "--html", "review.html")
    page = parse(Path("review.html").read_text("utf-8"))
    assert [name.text for name in page.with_class("jr-sheet-name")] == [f"a.pdf, page {n}" for n in (1, 2, 5, 6)]


@pytest.mark.parametrize("labelled", [".", "labels.jsonl"])
def test_eval_takes_labels_beside_the_files_or_in_rows_that_name_them(run, server, labelled):
    label = INVOICE | {"number": "A-18"}
    if labelled == ".":
        Path("a.json").write_text(json.dumps(label))
    else:
        Path(labelled).write_text(json.dumps({"file": "a.pdf", "expected": label}))
    assert re.search(r"/number +0(\.0)?% of 1", run("eval", labelled).stdout)
    assert prompts(server) == [Document("a.pdf").text]


def test_a_second_run_asks_only_for_the_parts_that_have_no_answer(tmp_path):
    store, read = tmp_path / "out.jsonl", reader(statement_in, reply=200)

    def fails_near_the_end(request):
        is_last_part = LINES[-1] in shown(request) and LINES[0] not in shown(request)
        return Reply(refusal="No.", wait=0.5) if is_last_part else read(request)

    first, second = ScriptedBackend(fails_near_the_end), ScriptedBackend(read)
    with SyncClient(first) as client:
        assert isinstance(client.map([STATEMENT], Statement, store=store, evidence=True)[0], Refused)
    with SyncClient(second) as client:
        [result] = client.map([STATEMENT], Statement, store=store, evidence=True, retry_failed=True)
    assert len(first.requests) > 5
    assert [LINES[-1] in shown(request) for request in second.requests] == [True]
    assert (result.value.model_dump()["rows"], result.evidence["/rows/40/payee"].page) == (ROWS, 2)
    assert len(records(store)) == 1


def test_a_kill_repeats_only_the_parts_in_flight(tmp_path, monkeypatch):
    def read(request):
        return json.dumps(statement_in(request.json["messages"][-1]["content"]))

    def stalls_at_the_end(request):
        return (
            Reply(fault="stall", lasts=300) if LINES[-1] in request.json["messages"][-1]["content"] else read(request)
        )

    def command(server):
        return ["batch", "in", "out.jsonl", "--schema=schema.json", "--part-tokens=200", "--base-url", server.base_url]

    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("in/statement.txt").write_text(STATEMENT.text)
    Path("schema.json").write_text(json.dumps(Statement.model_json_schema()))
    with ScriptedServer(stalls_at_the_end, dialect="vllm") as first:
        process = subprocess.Popen([sys.executable, "-m", "jsonrail", *command(first)])
        # Every part but the last has its record by now.
        while process.poll() is None and not (
            any(LINES[-1] in prompt for prompt in prompts(first))
            and Path("out.jsonl").read_text().count("\n") == len(first.requests) - 1 > 2
        ):
            time.sleep(0.05)
        assert process.poll() is None
        process.kill()
        process.wait()
    with ScriptedServer(read, dialect="vllm") as second:
        assert CliRunner().invoke(main, command(second)).exit_code == 0
    assert [LINES[-1] in prompt for prompt in prompts(second)] == [True]
    assert [record["value"]["rows"] for record in records()] == [ROWS]


def test_a_stored_result_has_its_conflicts_boxes_and_uncovered_lines(tmp_path):
    def skips_a_row(text):
        return {"account": "A-17", "rows": [row for row in statement_in(text)["rows"] if row != ROWS[5]]}

    jobs = [(CONTRACT, TERMS, terms_in), (STATEMENT, Statement, skips_a_row)]
    jobs.append((Document(PDF, name="a.pdf"), SCHEMA, lambda _: INVOICE))
    for number, (document, output, extract) in enumerate(jobs):
        options = {"store": tmp_path / f"{number}.jsonl", "evidence": True, "part_tokens": 180}
        with SyncClient(ScriptedBackend(reader(extract))) as client:
            [fresh], [stored] = (client.map([document], output, **options) for _ in range(2))
        assert fresh.conflicts or fresh.uncovered or fresh.evidence["/number"].boxes
        assert (stored.evidence, stored.conflicts, stored.uncovered) == (
            fresh.evidence,
            fresh.conflicts,
            fresh.uncovered,
        )
        assert not stored.attempts


def test_a_stored_part_does_not_show_what_the_type_would_mask(tmp_path):
    class Masked(BaseModel):
        account: Annotated[str, AfterValidator(lambda _: "hidden")]

    def fails_at_the_end(request):
        return Reply(refusal="No.", wait=0.3) if LINES[-1] in shown(request) else reader(statement_in)(request)

    with SyncClient(ScriptedBackend(fails_at_the_end)) as client:
        client.map([STATEMENT], Masked, store=tmp_path / "out.jsonl", part_tokens=200, evidence=True)
    assert any("part_of" in record for record in records(tmp_path / "out.jsonl"))
    assert "A-17" not in (tmp_path / "out.jsonl").read_text()


def test_two_long_scans_with_one_name_are_two_inputs(tmp_path):
    for total, size in [(1, (600, 800)), (2, (500, 700))]:

        def page(canvas, size=size):
            canvas.setPageSize(size)
            scan(canvas)

        with SyncClient(ScriptedBackend(json.dumps({"total": total}))) as client:
            document = Document(pdf(*[page] * 9), name="scan.pdf")
            [result] = client.map([document], object_of(total=NUMBER), store=tmp_path / "out.jsonl")
        assert result.value == {"total": total}
