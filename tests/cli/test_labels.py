"""`--labels`: a person's corrections, from the review page's file or from a table that a spreadsheet has saved."""

import json
import shutil
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from jsonrail import ConfigError, load_labels
from jsonrail._cli._cells import Cells
from jsonrail._cli._export import Original
from jsonrail._evaluation._fields import root_field
from jsonrail.testing import ScriptedServer
from tests.cli.orders import ANSWERS, RIGHT, SCHEMA, TEXTS, read_rows, reader, write_job, write_rows

STORED = Path(__file__).parents[1] / "stored" / "labels"


@pytest.fixture
def server():
    with ScriptedServer(reader(ANSWERS), dialect="vllm") as server:
        yield server


@pytest.fixture
def batch(run, server):
    write_job()

    def batch(*flags, results="out.jsonl", evidence=("--evidence",)):
        job = "in.jsonl", results, "-s", "schema.json", "--base-url", server.base_url
        return run("batch", *job, "--csv", "values.csv", *evidence, *flags)

    return batch


@pytest.fixture
def figures(run):
    def figures(labels):
        done = run("eval", "in.jsonl", "-s", "schema.json", "--results", "out.jsonl", "--labels", labels, "--json")
        [model] = json.loads(done.stdout)["models"]
        return {name: (round(model["accuracy_by_field"][name] * n), n) for name, n in model["values_by_field"].items()}

    return figures


def write_labels(*labels, version=1):
    Path("labels.json").write_text(json.dumps({"format": "jsonrail-labels", "version": version, "labels": labels}))


def cells(*names):
    return [tuple(row[name] for name in names) for row in read_rows()]


def edit(*changes, delimiter=",", name="values.csv"):
    rows = [row | change for row, change in zip(read_rows(), changes, strict=True)]
    write_rows(rows[::-1], name, delimiter)


def shown_answers(request):
    return [json.loads(each["content"]) for each in request.json["messages"] if each["role"] == "assistant"]


# The file of labels


@pytest.mark.parametrize("name", ["1-labels.json", "1-values.csv"])
def test_what_a_release_has_stored_is_read_whole(batch, name):
    shutil.copy(STORED / name, name)
    assert "1 wholly checked, and 1 in part" in batch("--labels", name).stderr
    assert cells("total", "day", "checked") == [
        ("1200.5", "2026-03-14", "yes"),
        ("3.142", "2026-02-01", ""),
        ("8", "", ""),
    ]


def test_a_program_reads_the_labels():
    first, last = load_labels(STORED / "1-labels.json")
    assert (first.id, first.value, first.is_complete) == ("001", RIGHT["001"], True)
    assert (last.id, last.checked, last.is_complete) == ("003", {"/day"}, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a file of labels"),
        ('{"format": "jsonrail-labels", "version": 2}', "newer jsonrail"),
        ('{"format": "jsonrail-labels", "version": 1, "labels": [{"id": 1, "value": 1, "chekced": []}]}', "Label 1"),
        ('{"format": "jsonrail-labels", "version": 1, "labels": [{"value": 1, "checked": ["a"]}]}', "JSON Pointers"),
    ],
)
def test_a_file_that_is_no_labels_is_refused(tmp_path, text, cause):
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_labels(tmp_path / "labels.json")


def test_labels_override_the_table_with_no_request_and_teach_new_rows(batch, server):
    batch()
    write_labels({"id": "001", "value": RIGHT["001"]}, {"id": "003", "value": RIGHT["003"], "checked": ["/day"]})
    asked = len(server.requests)
    assert "given without examples: 2" in batch("--labels", "labels.json").stderr
    assert len(server.requests) == asked
    assert cells("total", "day", "doubtful") == [
        ("1200.5", "2026-03-14", ""),
        ("3.142", "2026-02-01", ""),
        ("8", "", ""),
    ]

    write_job(TEXTS | {"004": "Order 0099, paid."})
    assert batch("--labels", "labels.json").exit_code == 0
    assert [shown_answers(request) for request in server.requests[asked:]] == [[RIGHT["001"]]]
    assert batch().exit_code == 0


def test_no_row_is_shown_its_own_label(batch, run, server):
    write_labels(*({"id": name, "value": value} for name, value in RIGHT.items()))
    batch("--labels", "labels.json", "--examples", "5")
    run("eval", "in.jsonl", "-s", "schema.json", "--base-url", server.base_url, "--labels", "labels.json")
    assert len(server.requests) == 6
    for request in server.requests:
        others = [value for name, value in RIGHT.items() if TEXTS[name] not in request.json["messages"][-1]["content"]]
        assert sorted(shown_answers(request), key=str) == sorted(others, key=str)


def test_what_is_unchecked_is_neither_judged_nor_kept_from_an_earlier_answer(batch, figures):
    earlier = ANSWERS["001"] | {"code": "old", "total": 1200.5}
    earlier["lines"] = [{"product": "gold", "count": 1}, {"product": "tea", "count": 7}]
    write_labels({"id": "001", "value": earlier, "checked": ["/total", "/lines/0/count", "/lines/1/product"]})
    batch("--labels", "labels.json", "--threshold", "1")
    [first, *_] = read_rows()
    assert (first["code"], first["total"]) == ("0042", "1200.5")
    assert set(first["doubtful"].split()) == {"/code", "/day", "/unit", "/paid", "/lines/0/product", "/lines/1/count"}
    assert json.loads(first["lines"]) == [{"product": "gold", "count": 1}, {"product": "tea", "count": 2}]
    assert figures("labels.json") == {"/total": (0, 1), "/lines/*/product": (1, 1), "/lines/*/count": (0, 1)}


def test_a_label_follows_its_text_through_a_template_and_never_goes_to_another_text(batch):
    shutil.copy(STORED / "1-labels.json", "labels.json")
    write_job(TEXTS | {"003": "Another order."})
    done = batch("--labels", "labels.json", "--template", "Read this:\n{text}")
    assert 'input is gone or has changed: 1, first the id "003"' in done.stderr
    assert cells("total", "day") == [("1200.5", "2026-03-14"), ("3.142", "2026-02-01"), ("8", "2026-12-25")]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([{"id": "9", "value": {"total": 1}}], "No label of labels.json belongs to one of the inputs"),
        ([{"id": "001", "value": {"totl": 1}}], 'The key "totl" is not among'),
        ([{"id": "001", "value": {"total": n}} for n in (1, 2)], "two labels for line 1"),
    ],
)
def test_labels_that_cannot_be_used_cost_no_request(batch, server, labels, cause):
    write_labels(*labels)
    assert cause in batch("--labels", "labels.json").stderr
    assert not server.requests


# A corrected table

#: How spreadsheets save the first two rows, with the first one's total corrected.
SAVED = {
    "german": (";", ("14.03.2026", "1.200,50"), ("01.02.2026", "3,142")),
    "german, with short years": (";", ("14.03.26", "1200,5"), ("01.02.26", "3,142")),
    "american": (",", ("3/14/26", "$1,200.50"), ("2/1/26", "3.142")),
    "british": ("\t", ("14-Mar-26", "1.2005E+03"), ("01-Feb-26", "3.142")),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("evidence", [["--evidence"], []], ids=["for review", "plain"])
def test_a_table_gives_the_same_labels_however_a_spreadsheet_saves_it(batch, saved, evidence):
    delimiter, first, second = saved
    batch(evidence=evidence)
    mark = {"checked": "X"}
    edit(
        {"id": "1", "code": "42", "paid": "TRUE", "day": first[0], "total": first[1], **mark},
        {"id": "2", "code": "77", "paid": "TRUE", "day": second[0], "total": second[1], **mark},
        {"id": "3", "day": "", **mark},
        delimiter=delimiter,
    )
    assert batch("--labels", "values.csv", evidence=evidence).exit_code == 0
    assert cells("id", "code", "day", "total", "paid", "checked") == [
        ("001", "0042", "2026-03-14", "1200.5", "true", "yes"),
        ("002", "0077", "2026-02-01", "3.142", "true", "yes"),
        ("003", "'=B3", "", "8", "true", "yes"),
    ]


def test_only_corrected_cells_and_marked_rows_are_labels_in_every_later_round(batch, figures):
    batch()
    lines = json.dumps([{"product": "tea", "count": 2}, {"product": "jam", "count": 9}])
    edit({"total": "1200.5", "code": "42", "lines": lines}, {"checked": "yes", "code": "78"}, {"day": "12/25/2026"})
    expected = dict.fromkeys(["/day", "/unit", "/paid", "/lines/*/count"], (1, 1))
    expected |= {"/code": (0, 1), "/total": (1, 2), "/lines/*/product": (1, 2)}
    for _ in range(2):
        assert figures("values.csv") == expected
        batch("--labels", "values.csv")
        assert cells("code", "checked") == [("0042", ""), ("0078", "yes"), ("'=B3", "")]


def test_rows_of_items_can_be_corrected_added_and_deleted(batch, figures):
    flags = "--csv-rows", "/lines"
    batch(*flags)
    tea, _gold, salt, none = read_rows()
    jam = tea | {"lines.product": "jam", "lines.count": "3"}
    oil = {"id": "1", "lines.product": "oil", "lines.count": "4"}
    write_rows([none, oil, salt | {"checked": "x"}, tea | {"total": "1200.5"}, jam])
    for _ in range(2):
        batch(*flags, "--labels", "values.csv")
        assert cells("id", "total", "lines.product", "lines.count") == [
            *(("001", "1200.5", *item) for item in (("tea", "2"), ("jam", "3"), ("oil", "4"))),
            ("002", "3.142", "salt", "5"),
            ("003", "8", "", ""),
        ]
        # Nobody has checked the tea.
        assert figures("values.csv")["/lines/*/product"] == (1, 3)


@pytest.mark.parametrize("rows_flags", [[], ["--csv-rows", "/lines"]], ids=["inputs", "items"])
@pytest.mark.parametrize("deleted", [None, ["original"], ["original", "checked", "unit", "lines.count"]], ids=str)
def test_a_models_values_are_no_labels_in_a_table_without_originals(batch, run, server, deleted, rows_flags):
    batch(*rows_flags, evidence=["--evidence"] if deleted else [])
    changes = {"001": {"total": "1200.5"}, "002": {}, "003": {"day": ""}}
    rows = [row | changes[row["id"]] for row in read_rows()]
    write_rows([{name: cell for name, cell in row.items() if name not in (deleted or ())} for row in rows], "mine.csv")

    flags, asked = [*rows_flags, "--labels", "mine.csv"], len(server.requests)
    refusals = (
        batch(*flags, results="new.jsonl"),
        run("eval", "in.jsonl", "-s", "schema.json", "--results", "out.jsonl", "--labels", "mine.csv"),
    )
    assert all("nothing tells your corrections" in done.stderr for done in refusals)
    assert "0 wholly checked, and 2 in part" in batch(*flags, evidence=["--evidence"] if deleted else []).stderr
    assert set(cells("total", "day", "unit")) == {
        ("1200.5", "2026-03-14", "mW"),
        ("3.142", "2026-02-01", "mW"),
        ("8", "", "mW"),
    }
    assert len(server.requests) == asked
    checked = {(row["id"], *Original.decoded(row["original"]).checked) for row in read_rows()}
    assert checked == {("001", "/total"), ("002",), ("003", "/day")}


def test_only_marked_rows_count_where_there_is_nothing_to_compare_with(batch, server):
    batch(evidence=[])
    edit({"total": "1200.5"}, {"checked": "x"}, {})
    asked = len(server.requests)
    done = batch("--labels", "values.csv", results="new.jsonl")
    assert 'neither a mark nor an "original": 2' in done.stderr
    assert {each["code"] for request in server.requests[asked:] for each in shown_answers(request)} == {"0077"}


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ([], {"lines": '[{"product": "salt", "count": 5}]'}),
        (["--csv-rows", "/lines"], {"lines.product": "salt", "lines.count": "5"}),
    ],
)
def test_a_table_whose_rows_have_all_failed_can_be_filled_in(run, flags, lines):
    write_job()
    typed = {"code": "0077", "day": "2026-02-01", "total": "3.142", "unit": "mW", "paid": "true", **lines}
    with ScriptedServer("{}", dialect="vllm") as server:
        job = "batch", "in.jsonl", "out.jsonl", "-s", "schema.json", "--base-url", server.base_url, "--evidence"
        assert run(*job, "--csv", "values.csv", *flags).exit_code == 1
        assert list(read_rows()[0]) == ["id", "error", *typed, "checked", "original"]
        edit({}, typed | {"checked": "x"}, {})
        done = run(*job, "--csv", "values.csv", *flags, "--labels", "values.csv")
    assert "1 wholly checked, and 0 in part" in done.stderr
    assert cells(*typed) == [("",) * len(typed), tuple(typed.values()), ("",) * len(typed)]


def test_a_deleted_item_may_be_the_only_correction(batch):
    batch("--csv-rows", "/lines")
    write_rows([row for row in read_rows() if row["lines.product"] != "gold"])
    assert batch("--csv-rows", "/lines", "--labels", "values.csv").exit_code == 0
    assert cells("lines.product") == [("tea",), ("salt",), ("",)]


def test_nested_objects_maps_and_rows_without_ids(run):
    address = {"type": ["object", "null"], "properties": {"city": {"type": "string"}}, "required": ["city"]}
    stock = {"type": "object", "additionalProperties": {"type": "integer"}}
    write_job(schema={"properties": {"id": {"type": "string"}, "to": address, "stock": stock}})
    Path("in.jsonl").write_text('"One"\n"Two"\n')
    answers = {"id": "a", "to": {"city": "Oslo"}, "stock": {"tea": 1}}, {"id": "b", "to": None, "stock": {"jam": 2}}
    with ScriptedServer(lambda r: json.dumps(answers["Two" in str(r.json["messages"])]), dialect="vllm") as server:
        flags = "in.jsonl", "out.jsonl", "-s", "schema.json", "--base-url", server.base_url, "--csv", "values.csv"
        run("batch", *flags, "--evidence")
        edit({"value.id": "z", "stock.tea": "", "stock.jam": "5"}, {"to.city": "Lima"})
        run("batch", *flags, "--evidence", "--labels", "values.csv")
    assert cells("value.id", "to.city", "stock.tea", "stock.jam") == [("z", "Oslo", "", "5"), ("b", "Lima", "", "2")]


@pytest.mark.parametrize(
    ("written", "saved", "read"),
    [
        ("12.50", "12,5", "12.50"),
        ("12.50", "Dez 50", "12.50"),
        ("25/12/2018", "12/25/18", "25/12/2018"),
        ("08:12", "8:12:00 AM", "08:12"),
        ("4006381333931", "4.00638E+12", "4006381333931"),
        ("1234567890123456789", "1234567890123450000", "1234567890123456789"),
        ("true", "TRUE", "true"),
        ("4006381333931123456", "4.00638133393112E+018", "4006381333931123456"),
        ("12e3", "1.20E+04", "12e3"),
        ("50%", "50.00%", "50%"),
        ("7.5%", "7,50 %", "7.5%"),
        ("1/2", "01/02/27", "1/2"),
        ("12.5", "12. Mai", "12.5"),
        ("1-2", "02-Jan", "1-2"),
        ("MAR-1", "03/01/27", "MAR-1"),
        ("SEPT2", "2-Sep", "SEPT2"),
        ("50%", "5%", "5%"),
        ("50%", "15.00%", "15.00%"),
        ("1/2", "01/03/27", "01/03/27"),
        ("1/2", "5 May", "5 May"),
        ("8", "008", "008"),
        ("1234567891", "1234567890", "1234567890"),
        ("RM 12.50", "12.5", "12.5"),
        ("25/12/2018", "26/12/2018", "26/12/2018"),
    ],
)
def test_a_text_that_a_spreadsheet_has_respelled_is_told_from_a_correction(written, saved, read):
    assert Cells([]).read(saved, root_field(str), str, written) == read


def test_a_date_that_a_person_has_completed_from_the_input_is_a_correction():
    assert Cells([]).read("12/25/18", root_field(str), lambda: "Due on 12/25/18.", "12/25") == "12/25/18"


class Price(BaseModel):
    amount: Decimal
    at: datetime | None = None
    tags: list[str] = []


@pytest.mark.parametrize(
    ("output", "answer", "flags", "change", "corrected"),
    [
        (["--choice", "yes", "--choice", "no"], "yes", [], {"value": "No"}, "no"),
        (["-s", f"{__name__}:Price"], '{"amount": "12.50"}', [], {"amount": "1.234,50"}, "1234.50"),
        (["-s", f"{__name__}:Price"], '{"amount": 1}', [], {"at": "14.03.2026 18:12"}, "2026-03-14T18:12:00"),
        (["-s", f"{__name__}:Price"], '{"amount": 1, "tags": ["a"]}', ["--csv-rows", "/tags"], {"tags": "b"}, "b"),
        (["-s", "list.json"], '[{"count": 1}]', ["--csv-rows", ""], {"count": "2"}, "2"),
        (["-s", "list.json"], "not JSON", ["--csv-rows", ""], {"count": "2"}, "2"),
    ],
    ids=["choice", "decimal", "datetime", "list of texts", "list at the root", "failed input"],
)
def test_other_kinds_of_output(run, output, answer, flags, change, corrected):
    write_job({1: "A text."})
    Path("list.json").write_text(json.dumps({"type": "array", "items": {"properties": {"count": {"type": "integer"}}}}))
    with ScriptedServer(answer, dialect="vllm") as server:
        job = "in.jsonl", "out.jsonl", *output, "--base-url", server.base_url, "--max-attempts", "1", "--evidence"
        run("batch", *job, "--csv", "values.csv", *flags)
        edit(change | {"checked": "x"}, delimiter=";")
        for _ in range(2):
            assert (
                "1 wholly checked" in run("batch", *job, "--csv", "values.csv", *flags, "--labels", "values.csv").stderr
            )
            assert cells(*change, "checked") == [(corrected, "yes")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"total": "1.200"}, "Line 4 of values.csv has an unusable 'total'. \"1.200\" is ambiguous"),
        ({"total": "12. Mai"}, "is a date"),
        ({"total": "lots"}, "not a number"),
        ({"day": "02/03/2026"}, "may be 2026-03-02 or 2026-02-03"),
        ({"code": "#NAME?"}, "a spreadsheet's error"),
        ({"code": "4,00638E+12"}, "last digits a spreadsheet has dropped"),
        ({"code": "4.00638E+012"}, "last digits a spreadsheet has dropped"),
        ({"unit": "mw"}, "is not among"),
        ({"lines": "[{"}, "is not valid JSON"),
        ({"checked": "later"}, 'has "later" in the column'),
        ({"original": "jr1_abc"}, "damaged cell"),
        ({"id": "002"}, "Sort whole rows"),
    ],
)
def test_a_cell_that_cannot_be_trusted_is_named_and_the_table_stays(batch, change, cause):
    batch()
    edit(change, {}, {}, delimiter=";")
    before = Path("values.csv").read_bytes()
    done = batch("--labels", "values.csv")
    assert (done.exit_code, Path("values.csv").read_bytes()) == (1, before)
    assert cause in done.stderr


def test_a_column_of_a_persons_own_table_that_is_not_read_is_named(batch):
    Path("own.csv").write_text("id,Code,totl\n001,0042,5\n")
    assert 'no field has their name: ["totl"]' in batch("--labels", "own.csv").stderr


def test_an_id_that_may_have_lost_zeros_is_refused_if_that_matters(batch):
    write_job(TEXTS | {"1": "Another order."})
    Path("own.csv").write_text("ID,Total\n1,5\n")
    assert "may be 001 or 1" in batch("--labels", "own.csv").stderr


@pytest.mark.parametrize(
    ("text", "tally"),
    [
        ("text;total\nOrder 1;1.200\nOrder 2;8,00\n", 0.5),
        ("text,total\nOrder 1,8.000\n", 1),
        ("text;total\nOrder 1;8.000\n", None),
    ],
    ids=["grouped", "decimal point", "either"],
)
def test_a_labelled_tables_numbers_follow_its_own_convention(run, server, text, tally):
    write_job()
    Path("rows.csv").write_text(text)
    done = run("eval", "rows.csv", "-s", "schema.json", "--base-url", server.base_url, "--json")
    assert json.loads(done.stdout)["models"][0]["accuracy"] == tally if tally else "is ambiguous" in done.stderr


# Several files


@pytest.mark.parametrize("names", [["labels.json", "values.csv"], ["values.csv", "labels.json"]])
def test_the_corrections_of_the_page_and_of_the_table_are_combined(batch, names):
    batch()
    tea, gold = ANSWERS["001"]["lines"]
    # The page has removed an item that the table still has, and has put a new one in front of the other.
    on_page = ANSWERS["001"] | {"total": 1200.5, "lines": [{"product": "oil", "count": 4}, tea]}
    checked = ["/total", "/lines", "/lines/0/product", "/lines/0/count"]
    write_labels({"id": "001", "value": on_page, "checked": checked})
    edit({"code": "42b", "lines": json.dumps([tea | {"count": 7}, gold])}, {"checked": "x"}, {"day": ""})
    for _ in range(2):
        assert "1 wholly checked, and 2 in part" in batch("--labels", names[0], "--labels", names[1]).stderr
        first, _, last = read_rows()
        assert (first["code"], first["total"], last["day"]) == ("42b", "1200.5", "")
        assert json.loads(first["lines"]) == [{"product": "oil", "count": 4}, tea | {"count": 7}]
        assert Original.decoded(first["original"]).checked == sorted([*checked, "/code", "/lines/1/count"])


@pytest.mark.parametrize(
    ("on_page", "checked", "in_table", "place"),
    [
        ({"total": 1200.5}, "/total", {"total": "12"}, "/total"),
        ({"total": None}, "/total", {"total": "12"}, "/total"),
        ({"total": 1200.5}, "/total", {"total": ""}, "/total"),
        ({"lines": ANSWERS["001"]["lines"][:1]}, "/lines", {"checked": "x"}, "/lines/1"),
    ],
)
def test_files_that_contradict_each_other_are_refused(batch, on_page, checked, in_table, place):
    batch()
    write_labels({"id": "001", "value": ANSWERS["001"] | on_page, "checked": [checked]})
    edit(in_table, {}, {})
    done = batch("--labels", "labels.json", "--labels", "values.csv")
    assert f"in labels.json and values.csv differ in {place}" in " ".join(done.stderr.split())
    assert done.exit_code == 1


def test_corrections_that_the_new_table_lacks_can_be_added_as_the_note_says(batch):
    batch()
    write_labels({"id": "001", "value": {"total": 1200.5}})
    edit({"code": "42b"}, {}, {})
    assert "add --labels values.edited-1.csv" in batch("--labels", "labels.json").stderr
    batch("--labels", "labels.json", "--labels", "values.edited-1.csv")
    assert cells("code", "total")[0] == ("42b", "1200.5")


# Nothing is overwritten


@pytest.mark.parametrize("flags", [[], ["--labels", "values.csv"]])
def test_a_table_that_was_edited_is_kept_and_one_that_was_not_is_replaced(batch, flags):
    batch()
    batch("--threshold", "1")
    for number in 1, 2:
        edit({"note": f"Ask again {number}"}, {}, {})
        edited = Path("values.csv").read_bytes()
        assert f"is kept as values.edited-{number}.csv" in batch(*flags).stderr
        assert Path(f"values.edited-{number}.csv").read_bytes() == edited
    assert len(list(Path().glob("values*"))) == 3


def test_a_field_has_one_column_whichever_rows_have_a_column_of_its_name(batch):
    rows = [{"id": 1, "text": "One", "Total": "mine"}, {"id": 2, "text": "Two"}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    batch()
    assert cells("Total", "value.total") == [("mine", "8"), ("", "8")]
    assert SCHEMA["properties"].keys() - read_rows()[0].keys() == {"total"}
