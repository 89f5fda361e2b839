"""The kinds of file that `jsonrail batch` reads and writes."""

import csv
import gzip
import json
import time
from pathlib import Path

import pytest

from jsonrail._cli import _ask
from jsonrail.testing import Reply, ScriptedServer
from tests.cli.test_batch import hero, names, records

TABLE = 'id,body,team\n1,"Zoë, the ""bold""\nknight",red\n2,Bo,blue\n'
NAMES = ['Hero: Zoë, the "bold"\nknight', "Hero: Bo"]


@pytest.fixture
def batch(run):
    with ScriptedServer(hero) as server:
        flags = "-s", "hero.json", "--base-url", server.base_url
        yield lambda source, *more: run("batch", source, "out.jsonl", *flags, *more)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (TABLE, "utf-8"),
        (TABLE.replace("\n", "\r\n"), "utf-8-sig"),
        ('sep=;\nID; Body ;team;;\n1;"Zoë, the ""bold""\nknight";red;;\n;;;;\n2;Bo;blue', "cp1252"),
        ('Heroes of 2026\n\nid\tbody\tteam\n1\t"Zoë, the ""bold""\nknight"\tred\n2\tBo\tblue\n\n', "utf-16"),
    ],
)
def test_a_table_gives_the_same_records_however_it_was_saved(batch, content, encoding):
    Path("in.csv").write_bytes(content.encode(encoding))
    assert batch("in.csv", "--template", "Hero: {body}", "--encoding", encoding.removesuffix("-sig")).exit_code == 0
    assert names() == NAMES
    assert [(record["id"], record["columns"]["team"]) for record in records()] == [("1", "red"), ("2", "blue")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TABLE.encode("cp1252"), "--encoding cp1252"),
        (b"id,story\n1,A\n", "no header with 'body'"),
        (b"body,Body\nA,B\n", "two columns named"),
        (b'id,body\n1,"A\n2,B\n', "never closed"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_before_any_request(batch, content, words):
    Path("in.csv").write_bytes(content)
    assert words in batch("in.csv", "--template", "{body}").stderr
    assert not Path("out.jsonl").exists()


def test_a_json_array_keeps_its_other_keys_and_braces_in_a_template_stay_text(batch):
    Path("in.json").write_text(json.dumps([{"body": "{id}", "n": 1}, {"n": 2}, {"body": None}], indent=2))
    batch("in.json", "--template", '{body} {{n}} {"a": 1}')
    assert names() == ['{id} {n} {"a": 1}', "ConfigError", "ConfigError"]
    assert records()[0]["columns"] == {"body": "{id}", "n": 1}


def test_each_text_file_of_a_folder_is_an_input(batch):
    Path("in/more").mkdir(parents=True)
    for name, content in {"a.txt": b"\xef\xbb\xbfA", "more/b.md": b"B", ".c.txt": b"C"}.items():
        Path("in", name).write_bytes(content)
    batch("in")
    assert [(record["id"], record["value"]["name"]) for record in records()] == [("a.txt", "A"), ("more/b.md", "B")]


def test_the_values_are_written_as_a_table_whose_cells_stay_text(batch):
    Path("in.csv").write_text('text,name\n=1+1,@x\n-5.50,\n"",y\n')
    for _ in range(2):
        batch("in.csv", "--csv", "values.csv")
        with open("values.csv", encoding="utf-8-sig", newline="") as file:
            assert list(csv.reader(file)) == [
                ["id", "name", "error", "value.name", "armor"],
                ["", "'@x", "", "'=1+1", "plate"],
                ["", "", "", "-5.50", "plate"],
                ["", "y", "ConfigError", "", ""],
            ]


def test_a_run_ends_with_its_totals_and_stores_evidence_on_request(batch):
    Path("in.jsonl").write_text('"Ada"\n{oops\n')
    printed = batch("in.jsonl", "--evidence").stderr
    assert all(
        line in printed for line in ("Errors: ConfigError 1", "Requests in this run: 1", "Tokens: 10 in", "Cost:")
    )
    assert [records()[0]["evidence"]["/name"][end] for end in ("start", "end")] == [0, 3]


def test_a_fallback_and_extra_fields_reach_the_server(run):
    Path("in.jsonl").write_text('"Ada"\n')
    with ScriptedServer(Reply(status=404, error="model not found"), hero) as server:
        flags = "--base-url", server.base_url, "-m", "a", "--fallback", "b", "--extra-body", '{"top_k": 5}'
        assert run("batch", "in.jsonl", "out.jsonl", "-s", "hero.json", *flags).exit_code == 0
    assert [(request.json["model"], request.json["top_k"]) for request in server.requests] == [("a", 5), ("b", 5)]


def test_ask_joins_a_piped_document_to_its_question_and_finds_evidence_in_it(run):
    with ScriptedServer('{"name": "Ada", "armor": "plate"}') as server:
        flags = "-s", "hero.json", "--base-url", server.base_url, "--evidence"
        printed = json.loads(run("ask", "Who?", *flags, input="Dear Ada").stdout)
    assert server.requests[0].json["messages"][-1]["content"] == "Who?\n\nDear Ada"
    assert (printed["value"]["name"], printed["evidence"]["/name"]["start"]) == ("Ada", 5)


def test_ask_says_when_it_is_waiting_for_standard_input(run, monkeypatch):
    monkeypatch.setattr(_ask, "_NOTE_AFTER", 0)
    monkeypatch.setattr(_ask, "read_text", lambda path: time.sleep(0.3) or "")
    with ScriptedServer(hero) as server:
        done = run("ask", "Ada", "-s", "hero.json", "--base-url", server.base_url)
    assert (done.exit_code, "< /dev/null" in done.stderr) == (0, True)


def test_edited_columns_reach_the_records_and_the_table_without_a_request(batch):
    for team in ("red", "blue"):
        Path("in.csv").write_text(f"id,text,team,error\n1,Ada,{team},none\n")
        printed = batch("in.csv", "--csv", "values.csv").stderr
    assert "Requests in this run: 0" in printed
    assert [record["columns"]["team"] for record in records()] == ["blue"]
    assert Path("values.csv").read_text("utf-8-sig").splitlines() == [
        "id,team,error,result.error,name,armor",
        "1,blue,none,,Ada,plate",
    ]


@pytest.mark.parametrize("content", ['text\n"Ada, Bo"\nCy; Di\n', 'text\nAda, Bo\n"Cy; Di"\n'])
def test_a_table_of_one_column_is_read_whichever_delimiter_its_spreadsheet_has(batch, content):
    Path("in.csv").write_text(content)
    batch("in.csv")
    assert names() == ["Ada, Bo", "Cy; Di"]


def test_json_rows_have_the_ids_that_format_1_gave_them(batch):
    Path("in.jsonl").write_text('{"ID": 7, "prompt": "Ada"}\n{"id": "", "prompt": "Bo"}\n')
    batch("in.jsonl")
    assert [(record["id"], record.get("columns")) for record in records()] == [(None, {"ID": 7}), ("", None)]


def test_json_lines_may_be_gzipped_and_a_broken_archive_is_refused(batch):
    packed = gzip.compress(b'"A"\n{"text": "B"}\n')
    for broken in packed[:-10], b'"A"\n':
        Path("in.jsonl.gz").write_bytes(broken)
        assert "cannot be unpacked" in batch("in.jsonl.gz").stderr
    assert not Path("out.jsonl").exists()
    Path("in.jsonl.gz").write_bytes(packed)
    batch("in.jsonl.gz")
    assert names() == ["A", "B"]


def test_the_totals_say_why_rows_failed(batch):
    Path("in.jsonl").write_text('{"body": "A"}\n{"body": "B"}\n')
    assert "The first ConfigError: Line 1 holds no prompt." in batch("in.jsonl").stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["--html", "page.html"],
        ["--threshold", "0.7"],
        ["--csv", "nowhere/values.csv"],
        ["--evidence", "--html", "in.jsonl"],
    ],
)
def test_flags_that_cannot_work_are_refused_before_any_request(batch, flags):
    Path("in.jsonl").write_text('"A"\n')
    assert batch("in.jsonl", *flags).exit_code == 2
    assert not Path("out.jsonl").exists()
