import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from jsonrail.testing import Reply, ScriptedServer

STORED = Path(__file__).parent / "results-v1.jsonl"


def hero(request):
    return json.dumps({"name": request.json["messages"][1]["content"], "armor": "plate"})


def arguments(server):
    return "batch", "in.jsonl", "out.jsonl", "-s", "hero.json", "--base-url", server.base_url, "--max-attempts", "1"


def records():
    return sorted(
        map(json.loads, Path("out.jsonl").read_text("utf-8-sig").splitlines()), key=lambda record: record["line"]
    )


def names():
    return [record["value"]["name"] if "value" in record else record["error"]["type"] for record in records()]


def write(*prompts):
    Path("in.jsonl").write_text("".join(json.dumps(prompt) + "\n" for prompt in prompts))


@pytest.mark.parametrize("flag", ["--timeout", "--first-token-timeout"])
def test_a_hint_names_the_flag_to_raise(run, flag):
    write("A")
    with ScriptedServer(lambda _: Reply("{}", delay=5)) as server:
        flags = (
            "-s",
            "hero.json",
            "--base-url",
            server.base_url,
            "--dialect",
            "vllm",
            "--max-attempts",
            "1",
            flag,
            "0.2",
        )
        for command in ["ask", "A"], ["batch", "in.jsonl", "out.jsonl", "--outage-timeout", "0.2"]:
            assert f"aise {flag}" in run(*command, *flags).stderr


def test_each_kind_of_line_gets_a_record_and_a_bad_one_stops_nothing(run):
    lines = [b'"A"', b'{"id": 7, "prompt": "B"}', b"{oops", b'{"id": "x"}', b'"caf\xe9"', b'"A"']
    Path("in.jsonl").write_bytes(b"\n".join([*lines, b'{"messages": [{"role": "user", "content": "C"}]}']))
    with ScriptedServer(hero) as server:
        result = run(*arguments(server))
    assert names() == ["A", "B", "ConfigError", "ConfigError", "ConfigError", "A", "C"]
    assert [record["id"] for record in records()][:4] == [None, 7, None, "x"]
    assert (result.exit_code, result.stdout, "4 succeeded and 3 failed" in result.stderr) == (1, "", True)


def test_an_edited_or_resaved_input_repeats_nothing(run):
    write("A", "B", "A")
    with ScriptedServer(hero) as server:
        run(*arguments(server))
        Path("in.jsonl").write_text('\n"New"\n\n"B"\n"A"\n  \n"A"', encoding="utf-8-sig", newline="\r\n")
        Path("out.jsonl").write_text(Path("out.jsonl").read_text().strip(), encoding="utf-8-sig", newline="\r\n")
        assert run(*arguments(server)).exit_code == 0
    assert (sorted(names()), len(server.requests)) == (["A", "A", "B", "New"], 4)


def test_records_follow_their_rows_and_those_of_changed_rows_are_marked(run):
    def current():
        return {record["line"]: record["value"]["name"] for record in records() if not record.get("outdated")}

    with ScriptedServer(hero) as server:
        for prompts in (["A", "B"], ["New", "A", "C"], ["B"], ["B", "A"]):
            write(*prompts)
            run(*arguments(server))
            assert current() == dict(enumerate(prompts, 1))
    assert len(server.requests) == len(records()) == 4


def test_a_killed_run_loses_and_repeats_nothing(run):
    prompts = [f"P{number}" for number in range(30)]
    write(*prompts)
    stuck = threading.Event()
    with ScriptedServer(*[hero] * 10, lambda _: stuck.set() or Reply(fault="stall"), hero) as server:
        process = subprocess.Popen([sys.executable, "-m", "jsonrail", *arguments(server), "--concurrency", "1"])
        assert stuck.wait(120)
        assert "Another batch" in run(*arguments(server)).stderr
        process.kill()
        process.wait()
        assert run(*arguments(server)).exit_code == 0
    assert (names(), len(server.requests)) == (prompts, 31)


@pytest.mark.parametrize("kept", [1, 8, 40, -2])
def test_a_record_torn_in_mid_write_is_made_again(run, kept):
    write("A", "B")
    with ScriptedServer(hero) as server:
        run(*arguments(server))
        first, second = Path("out.jsonl").read_bytes().splitlines(keepends=True)
        Path("out.jsonl").write_bytes(first + second[:kept])
        run(*arguments(server))
    assert (names(), len(server.requests)) == (["A", "B"], 3)


def test_an_outage_is_retried_by_the_next_run_and_a_rejected_reply_only_on_request(run):
    write("A", "B")
    with ScriptedServer(Reply(status=503, error="Down"), Reply('{"na', finish="length"), hero) as server:
        run(*arguments(server), "--concurrency", "1", "--outage-timeout", "0.1")
        assert names() == ["ServerError", "Truncated"]
        assert (run(*arguments(server)).exit_code, names()) == (1, ["A", "Truncated"])
        assert (run(*arguments(server), "--retry-failed").exit_code, names()) == (0, ["A", "B"])


def test_a_wrong_key_stops_the_batch_and_marks_nothing_done(run):
    write("A", "B")
    with ScriptedServer(Reply(status=401, error="Bad key")) as server:
        result = run(*arguments(server))
    assert (result.exit_code, "AuthenticationError" in result.stderr, records()) == (1, True, [])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("My notes", "is not a result"),
        ('{"version": 4, "key": "", "output_key": ""}\n', "newer jsonrail"),
        ('{"version": 1, "key": "", "output_key": "other"}\n', "another schema"),
    ],
)
def test_a_file_that_is_not_this_batchs_results_is_left_alone(run, content, words):
    write("A")
    Path("out.jsonl").write_text(content)
    with ScriptedServer(hero) as server:
        assert words in run(*arguments(server)).stderr
    assert Path("out.jsonl").read_text() == content


def test_results_stored_in_format_1_are_resumed(run):
    Path("hero.json").write_text(
        '{"type": "object", "properties": {"name": {"type": "string"}, "armor": {"type": "string"}},'
        ' "required": ["name", "armor"]}'
    )
    write("A", {"id": 7, "prompt": "B"}, "C")
    Path("out.jsonl").write_bytes(STORED.read_bytes())
    with ScriptedServer(hero) as server:
        run(*arguments(server))
    assert (names(), len(server.requests)) == (["A", "Truncated", "C"], 1)
