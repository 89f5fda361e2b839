"""Each row of `jsonrail batch` reaches the model whole or gets an error, and each cell that it writes stays text."""

import csv
import json
from pathlib import Path

import pytest

from jsonrail.testing import ScriptedServer
from tests.cli.test_batch import hero, names, records

BAD = "ConfigError"


@pytest.fixture
def batch(run):
    def batch(name, content, *flags):
        Path(name).write_text(content, encoding="utf-8")
        source = Path(name).parts[0]
        done = run("batch", source, "out.jsonl", "-s", "hero.json", "--base-url", server.base_url, *flags)
        assert done.exit_code == (not Path("out.jsonl").exists() or BAD in names())
        return done

    with ScriptedServer(hero) as server:
        yield batch


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("in.tsv", 'id\ttext\n1\t"Best\n2\tWobbly\n3\tIt is 17"\n4\t"Ok"\n', [BAD, "Ok"]),
        ("in.tsv", 'id\ttext\n1\t"Best" she said\n2\t"Open\n', ['"Best" she said', '"Open']),
        ("in.tsv", 'text\tid\n"Best\t1\nIt is 17"\t2\n', [BAD]),
        ("in.tsv", 'id\ttext\n1\t"Two\n""lines"""\n', ['Two\n"lines"']),
        ("in.tsv", 'text\n"Best\nIt is 17"\nFine\n', [BAD, "Fine"]),
        ("in.csv", "id,text\n1,A\n2,Well, no quotes\n3,B\n", ["A", BAD, "B"]),
        ("in.csv", 'id,text\n1,A\n2,"Best" she said\n3,B\n', ["A", BAD, "B"]),
        ("in.csv", "prompt,text\nWho?,Ada\nWho is Bo?,Bo\n,Cy\n", ["Who?\n\nAda", "Who is Bo?", "Cy"]),
        ("in.jsonl", '{"messages": [{"role": "user", "content": "Who?"}], "text": "Ada"}', [BAD]),
        (
            "in.jsonl",
            '{"text": NaN}\n" \\n"\n"\\u200b"\n[{"role": "user", "content": " "}]\n"NaN"',
            [BAD] * 4 + ["NaN"],
        ),
        ("in.jsonl", '"A"\r{"text": "B"},\r"C"', ["A", "B", "C"]),
        ("in.jsonl", '[\n  {\n    "text": "A"\n  },\n  "B"\n]\n', ["A", "B"]),
        ("in.jsonl", '{"text": "A", "text": "B"}\n"C"', [BAD, "C"]),
    ],
)
def test_a_row_is_asked_whole_or_gets_an_error(batch, name, content, expected):
    batch(name, content)
    assert names() == expected


def test_a_template_of_blank_columns_is_not_asked(batch):
    batch("in.jsonl", '{"a": NaN, "b": " "}\n{"a": NaN, "b": 0}', "--template", "Is {a}{b} so?")
    assert names() == [BAD, "Is 0 so?"]


def test_a_number_reaches_the_prompt_and_the_table_as_it_was_written(batch):
    row = '{"a": 1.10, "b": [1e3, {"c": 0.00}], "d": 1.000000000000000025}'
    batch("in.jsonl", row, "--template", "{a} {b} {d}", "--csv", "values.csv")
    assert names() == ['1.10 [1e3, {"c": 0.00}] 1.000000000000000025']
    with open("values.csv", encoding="utf-8-sig", newline="") as file:
        [cells] = csv.DictReader(file)
    assert (cells["a"], cells["d"]) == ("1.10", "1.000000000000000025")


def test_a_column_without_a_name_is_kept(batch):
    batch("in.csv", ",text,\n7,Ada,\n")
    assert records()[0]["columns"] == {"column 1": "7"}


def test_an_array_that_is_cut_off_is_refused(batch):
    assert "is not valid JSON" in batch("in.json", '[{"text": "A"},\n"B"\n').stderr


def test_no_file_of_a_folder_is_left_out_in_silence(batch):
    Path("in").mkdir()
    Path("in/b.pdf").touch()
    Path("in/logo.png").touch()
    batch("in/a.txt", "A")
    assert names() == ["A", BAD, BAD]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "text", ["paid;=1+1;", "a\t@SUM(1)", "a\r\n+1+1", 'a;"=1', "a; -1+1", "\n=1", "\r=1", "\x1b]0;x\x07\0\u202e"]
)
def test_a_written_cell_is_no_formula_and_has_no_control_characters(batch, text, delimiter):
    batch("in.jsonl", json.dumps({"text": "A", "note": text, "list": [text], f"a{text}": 1}), "--csv", "values.csv")
    with open("values.csv", encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]
    assert all(character.isprintable() or character in "\t\n" for character in "".join(cells).replace("\r\n", ""))
