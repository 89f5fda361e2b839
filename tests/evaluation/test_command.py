"""`jsonrail eval`, against a server on loopback."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from jsonrail._cli import main
from jsonrail.testing import Reply, ScriptedServer
from tests.evaluation.pages import parse
from tests.support.needs import MODEL

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "crates": {"type": "integer"}},
    "required": ["city", "crates"],
}
CITIES = ["Oslo", "Lima", "Tromsø", "Cairo", "Quito", "Hanoi"]
ROWS = [
    {"id": f"r{n}", "prompt": f"Send {n} crates to {city}.", "expected": {"city": city, "crates": n}}
    for n, city in enumerate(CITIES, 2)
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
TEXT = "\n".join(LINES)
MARKUP = "<script>alert(1)</script>\x1b[2J"


def answer(request):
    """The model "good" reads the prompt, "down" fails, and any other makes up the city."""
    if request.json["model"] == "down":
        return Reply(status=400, error=MARKUP)
    crates, city = re.search(r"Send (\d+) crates to (\w+)", request.json["messages"][-1]["content"]).groups()
    return json.dumps({"city": city if request.json["model"] == "good" else MARKUP, "crates": int(crates)})


@pytest.fixture
def server():
    with ScriptedServer(answer) as server:
        yield server


@pytest.fixture
def run(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))

    def run(*flags, text=TEXT, name="rows.jsonl"):
        (tmp_path / name).write_bytes(text.encode())
        arguments = ["eval", name, "-s", "schema.json", "--max-attempts", "1", "--base-url", server.base_url, *flags]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


def table(text):
    return {label: cells for label, *cells in (re.split(r"\s{2,}", line) for line in text.splitlines())}


def test_models_are_compared_side_by_side(run):
    done = run("-m", "good", "-m", "bad", "--precision", "90%")
    rows = table(done.stdout)
    assert done.exit_code == 0
    assert rows["Model"] == ["good", "bad"]
    assert rows["Right values"] == ["100.0%", "50.0%"]
    assert rows["/city"] == ["100.0% of 6", "0.0% of 6"]
    assert rows["AUROC"] == ["-", "1.00"]
    assert rows["Precision, without nulls"] == rows["Recall"] == ["100.0%", "50.0%"]
    assert "good: 6 labelled examples cannot promise 90% precision, so nothing is accepted. Label about" in done.stdout
    assert "Threshold for 90% precision" in rows
    assert rows["Input tokens a call"] == ["10", "10"]


def test_json_and_samples(run, server):
    [model] = json.loads(run("-m", "bad", "--json", "--samples", "3", "--precision", "60%").stdout)["models"]
    assert model["accuracy_by_field"] == {"/city": 0, "/crates": 1}
    assert (model["accepted"], model["accepted_precision"]) == (0.5, 1)
    assert (model["calibrated"]["accepted"], model["calibration"]["labels"]) == (0.5, 6)
    assert (model["usage"]["input_tokens"], len(server.requests)) == (180, 18)


def test_the_page_has_the_plot_and_the_doubtful_values_and_all_text_stays_text(run, tmp_path):
    text = "\n".join(json.dumps(row | {"id": MARKUP, "prompt": row["prompt"] + MARKUP[:25]}) for row in ROWS)
    done = run("-m", "<b>bad</b>", "-m", "down", "--html", "page.html", text=text)
    assert done.exit_code == 1
    assert "down: ServerError ended 6 of the calls, first line 1" in done.stdout
    assert "\x1b" not in done.stdout

    page = parse((tmp_path / "page.html").read_text("utf-8"))
    assert [line.text for line in page.with_tag("polyline")] == ["<b>bad</b>"] * 4
    first = page.with_class("jr-example")[0]
    assert first.with_class("jr-source")[0].text == "Send 2 crates to Oslo." + MARKUP[:25]
    assert "expected Oslo" in first.text


def test_the_plot_has_the_measured_points(run, tmp_path):
    run("-m", "bad", "--html", "page.html", "--precision", "60%")
    page, reliability = parse((tmp_path / "page.html").read_text("utf-8")).with_tag("svg")
    ticks = [text for text in page.with_tag("text") if re.fullmatch(r"\d+%", text.text)]
    left, right = (float(tick.attributes["x"]) for tick in (ticks[0], ticks[-2]))
    bottom, top = (float(tick.attributes["y"]) - 4 for tick in (ticks[1], ticks[-1]))
    assert [tick.text for tick in (*ticks[:2], *ticks[-2:])] == ["0%", "50%", "100%", "100%"]
    [line, _], [dot, _] = page.with_tag("polyline"), page.with_tag("circle")
    assert line.attributes["points"].endswith(f"{(left + right) / 2},{top} {right},{bottom}")
    assert (float(dot.attributes["cx"]), float(dot.attributes["cy"])) == ((left + right) / 2, top)
    # The invented cities are all wrong, and the numbers all right. A calibration moves them towards the corners.
    wrong, right_, calibrated_wrong, calibrated_right = (dot.attributes for dot in reliability.with_tag("circle"))
    assert [float(dot["cy"]) for dot in (wrong, right_, calibrated_wrong, calibrated_right)] == [bottom, top] * 2
    assert float(calibrated_wrong["cx"]) <= float(wrong["cx"]) < float(right_["cx"]) < float(calibrated_right["cx"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
        "\n".join(line.replace('.",', '.\u2028",') for line in LINES),
        "\n".join(re.sub(r'"crates": (\d)', r'"crates": "\1"', line) for line in LINES),
        "\n".join(
            re.sub(r'"prompt": (".*?")', r'"messages": [{"role": "user", "content": \1}]', line) for line in LINES
        ),
    ],
    ids=["windows", "line separator", "quoted numbers", "messages"],
)
def test_other_ways_to_write_the_file_give_the_same(run, text):
    [model] = json.loads(run("-m", "good", "--json", text=text).stdout)["models"]
    assert (model["calls"], model["accuracy"]) == (6, 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prompt,city", "Line 3 is not JSON"),
        ('"Hi"', 'no "expected" in line 3'),
        ('{"body": "Hi", "expected": {}}', "Line 3 holds no prompt"),
        ('{"prompt": "Hi", "fields": {}}', 'Beside its prompt it has ["fields"]'),
        ('{"id": 7, "prompt": "Hi", "expected": {"City": "Oslo"}}', "The label of line 3 (id 7)"),
        ('{"prompt": "Hi", "expected": {"crates": NaN}}', "not a number"),
    ],
)
def test_a_bad_line_is_named_before_any_request(run, server, line, cause):
    done = run("-m", "good", text=f"{LINES[0]}\n\n{line}")
    assert (done.exit_code, server.requests) == (1, [])
    assert cause in done.stderr


@pytest.mark.parametrize("flags", [("--precision", "95"), ("--html", "rows.jsonl"), ("--html", "nowhere/page.html")])
def test_wrong_flags_cost_no_request(run, server, flags):
    assert (run("-m", "good", *flags).exit_code, server.requests) == (2, [])


def test_a_slip_in_a_later_models_name_leaves_the_figures_that_were_paid_for(run, monkeypatch):
    with ScriptedServer(Reply(status=404, error="The model `lrage` does not exist.")) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "its-own")
        done = run("-m", "good", "-m", "openai:lrage")
    assert (done.exit_code, table(done.stdout)["Right values"]) == (1, ["100.0%"])
    assert "ModelNotFound" in done.stderr


def test_an_address_and_a_key_go_to_one_provider_only(run, server, monkeypatch):
    with ScriptedServer(answer) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "its-own")
        assert run("-m", "openai:good", "-m", "bad", "--api-key", "secret").exit_code == 0
    for each, expected in (provider, ("good", "Bearer its-own")), (server, ("bad", "Bearer secret")):
        assert {(request.json["model"], request.headers["authorization"]) for request in each.requests} == {expected}


def test_a_spreadsheet_has_a_column_for_each_field(run, tmp_path):
    fields = {"is_urgent": {"type": "boolean"}, "tags": {"type": "array", "items": {"type": "string"}}}
    (tmp_path / "schema.json").write_text(json.dumps({"properties": SCHEMA["properties"] | fields}))
    text = 'Body;City;Crates;Is urgent;Tags;Checked by\r\nSend 2 crates to Oslo;Oslo;2;TRUE;"[""a""]";Bo\r\n'
    text += "Send 3 crates to Lima;Lima;4;;;Bo\r\n"
    done = run("-m", "good", "--json", "--template", "Order: {body}", text=text, name="rows.csv")
    [model] = json.loads(done.stdout)["models"]
    assert model["accuracy_by_field"] == {"/city": 1, "/crates": 0.5, "/is_urgent": 0.5, "/tags/*": 0.5}


@pytest.mark.model
def test_the_local_model_beside_a_server(run):
    done = run("-m", f"local:{MODEL}", "-m", "good", "--json", text="\n".join(LINES[:3]))
    local, good = json.loads(done.stdout)["models"]
    assert (local["failures"], local["values_by_field"]) == ({}, {"/city": 3, "/crates": 3})
    assert local["accuracy"] >= 0.5
    assert good["accuracy"] == 1


@pytest.fixture
def batch(run, server, tmp_path):
    def batch(model, *flags):
        (tmp_path / "all.jsonl").write_text(TEXT, encoding="utf-8")
        arguments = ["batch", "all.jsonl", f"{model}.jsonl", "-s", "schema.json", "-m", model, *flags]
        CliRunner().invoke(main, [*arguments, "--base-url", server.base_url], catch_exceptions=False)

    return batch


def judge_stored(text, *flags):
    Path("some.jsonl").write_text(text, encoding="utf-8")
    return CliRunner().invoke(main, ["eval", "some.jsonl", "-s", "schema.json", *flags], catch_exceptions=False)


def test_stored_results_give_the_same_figures_as_asking_again(run, batch):
    batch("bad", "--evidence")
    stored, asked = json.loads(run("--results", "bad.jsonl", "-m", "bad", "--json").stdout)["models"]
    assert stored == asked | {"name": "bad.jsonl", "seconds": None, "median_seconds": None}


def test_some_rows_of_several_runs_are_judged_without_a_request_or_a_write(batch, server):
    for model in "good", "bad", "down":
        batch(model, "--evidence")
    with open("bad.jsonl", "ab") as killed:
        killed.write(b'{"version": 2, "li')
    before = len(server.requests), Path("bad.jsonl").read_bytes()

    runs = "--results", "good.jsonl", "--results", "bad.jsonl", "--results", "down.jsonl"
    rows = table(judge_stored("\n".join([LINES[4], LINES[1]]), *runs, "--html", "page.html").stdout)
    assert rows["Right values"] == ["100.0%", "50.0%", "0.0%"]
    assert rows["Failed calls"] == ["0 of 2", "0 of 2", "2 of 2"]
    assert (len(server.requests), Path("bad.jsonl").read_bytes()) == before
    sources = {source.text for source in parse(Path("page.html").read_text("utf-8")).with_class("jr-source")}
    assert sources == {ROWS[4]["prompt"], ROWS[1]["prompt"]}


@pytest.mark.parametrize(
    ("batch_flags", "text", "eval_flags", "cause"),
    [
        ([], TEXT, [], "holds no confidences"),
        (
            ["--evidence"],
            TEXT.replace("Send 3", "Send 33"),
            [],
            'no record for 1 of the 6 rows, first line 2 (id "r3")',
        ),
        (["--evidence"], TEXT, ["--html", "good.jsonl"], "cannot be the same file"),
    ],
    ids=["no evidence", "another text", "overwritten"],
)
def test_results_that_cannot_be_judged_are_refused(batch, batch_flags, text, eval_flags, cause):
    batch("good", *batch_flags)
    assert cause in judge_stored(text, "--results", "good.jsonl", *eval_flags).stderr


def test_results_for_another_schema_are_refused(batch):
    batch("good", "--evidence")
    Path("schema.json").write_text(json.dumps(SCHEMA | {"required": []}))
    assert "another schema" in judge_stored(TEXT, "--results", "good.jsonl").stderr


def test_the_right_answers_may_have_another_name(run):
    text = TEXT.replace('"expected"', '"gold"')
    assert "--expected NAME" in run("-m", "good", text=text).stderr
    assert table(run("-m", "good", "--expected", "gold", text=text).stdout)["Right values"] == ["100.0%"]
