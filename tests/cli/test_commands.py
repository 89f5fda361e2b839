import json
import os
import pty
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from jsonrail.testing import Reply, ScriptedServer
from tests.support.models import GOOD, WRONG_ENUM

ASK = ("ask", "Go", "--schema", "hero.json")


@pytest.mark.parametrize("schema", ["hero.json", "tests.support.models:Hero"])
@pytest.mark.parametrize("model", [(), ("--model", "scripted"), ("--model", "vllm:scripted")])
def test_ask_prints_plain_json_into_a_pipe(run, schema, model):
    with ScriptedServer(f"```json\n{GOOD}\n```") as server:
        result = run("ask", "-", "--schema", schema, "--base-url", server.base_url, *model, input="Héros")
    assert (result.exit_code, result.stdout, result.stderr) == (0, GOOD + "\n", "")
    assert (server.requests[0].json["model"], server.requests[0].json["messages"][-1]["content"]) == (
        "scripted",
        "Héros",
    )


def test_ask_shows_the_value_growing_on_a_terminal_and_obeys_nothing_in_it(run):
    reply = Reply(['{"name": "Ad', 'a\\u001b]0;x\\u0007\\u009b[red]", "armor": "plate"}'], delay=0.5)
    leader, follower = pty.openpty()
    with ScriptedServer(reply) as server:
        command = [sys.executable, "-m", "jsonrail", *ASK, "--base-url", server.base_url]
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
        process = subprocess.Popen(command, stdout=follower, env=environment)
        os.close(follower)
        screen = b""
        with suppress(OSError):
            while data := os.read(leader, 4096):
                screen += data
        os.close(leader)
    assert process.wait() == 0
    assert all(text in screen.decode() for text in ('"Ad"', "\\u009b[red]"))
    assert not any(text in screen.decode() for text in ("\x1b]0", "\x9b"))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply('{"na', finish="length"), ["Truncated", "--max-tokens"]),
        (Reply(status=404, error="The model `m` does not exist"), ["ModelNotFound", "scripted"]),
        (Reply(WRONG_ENUM), ["ConstraintIgnored", "/armor"]),
    ],
)
def test_a_failed_call_is_a_message_and_a_status(run, reply, words):
    with ScriptedServer(reply) as server:
        result = run(*ASK, "--base-url", server.base_url, "--model", "m")
    assert (result.exit_code, result.stdout) == (1, "")
    assert all(word in result.stderr for word in words), result.stderr


def test_a_refused_connection_and_a_missing_key_are_named(run):
    assert "OPENAI_API_KEY" in run(*ASK, "--model", "openai:gpt-5.4-mini").stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}"
        assert run(*ASK, "--base-url", url, "--model", "m", "--max-attempts", "1").stderr.startswith("ConnectionFailed")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read"),
        (b'{"type": "object",}', "line 1 column"),
        (b'{"type": "nonsense"}', "/type"),
        (b"[1]", "does not hold a JSON Schema"),
        ('{"title": "é"}'.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_bad_schema_file_is_named(run, content, words):
    if content:
        Path("bad.json").write_bytes(content)
    result = run("check", "--schema", "bad.json", input=GOOD)
    assert (result.exit_code, words in result.stderr) == (1, True), result.stderr


def test_check_reports_repairs_and_reads_windows_files_the_same(run):
    reply = 'Here:\n{"name": "Ada\nKing", "armor": "plate",}\n'
    Path("reply.txt").write_text(reply, encoding="utf-8-sig", newline="\r\n")
    Path("hero.json").write_text(Path("hero.json").read_text(), encoding="utf-8-sig", newline="\r\n")
    saved, piped = run("check", "reply.txt", "-s", "hero.json"), run("check", "-s", "hero.json", input=reply)
    assert json.loads(saved.stdout) == {"name": "Ada\nKing", "armor": "plate"}
    assert "Repaired trailing_comma (line 3" in saved.stderr
    assert (saved.stdout, saved.stderr) == (piped.stdout, piped.stderr)
    assert run("check", "reply.txt", "-s", "hero.json", "--no-repair").exit_code == 1


def test_check_says_where_a_reply_goes_wrong(run):
    result = run("check", "-s", "hero.json", input=WRONG_ENUM)
    assert (result.exit_code, "(line 1, column 27)\nAt: /armor" in result.stderr) == (1, True), result.stderr


def test_check_takes_text_outputs(run):
    assert run("check", "--regex", r"\d+", input="42\n").stdout == "42\n"
    assert run("check", "--choice", "a", "--choice", "b", input="c").exit_code == 1
    assert run("check", input="c").exit_code == 2


@pytest.mark.parametrize(
    ("replies", "verdict"),
    [
        (['{"probe_q7": "zx-41"}'], "enforced"),
        (["Hello there!"], "ignored"),
        ([Reply(status=400, error="The completion would exceed the context."), '{"probe_q7": "zx-41"}'], "enforced"),
        ([Reply(status=400, error="Bad schema"), "Hello!"], "refused"),
    ],
)
def test_probe_tells_what_a_server_does_with_a_schema(run, replies, verdict):
    with ScriptedServer(*replies, dialect="vllm", version="0.35.0") as server:
        report = json.loads(run("probe", server.base_url, "--json").stdout)
    assert (report["dialect"], report["version"], report["schema"]) == ("vllm", "0.35.0", verdict)
    assert report["first_token"] > 0
    assert "zx-41" not in json.dumps(server.requests[0].json["messages"])


@pytest.mark.live
def test_probe_knows_llama_server(run, llama_server):
    output = run("probe", llama_server.base_url).stdout
    assert "llamacpp" in output
    assert "JSON Schema:  enforced" in output
