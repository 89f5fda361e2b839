"""The command line shows each quoted value that was left out, with or without --evidence."""

import csv
import json
from pathlib import Path

import pytest

from jsonrail.testing import ScriptedServer

REPLY = '{"name": "Jane Doe"}'


@pytest.fixture
def flags(run):
    name = {"type": ["string", "null"], "x-quoted": True}
    Path("name.json").write_text(json.dumps({"type": "object", "properties": {"name": name}, "required": ["name"]}))
    with ScriptedServer(REPLY) as server:
        yield "-s", "name.json", "--base-url", server.base_url


@pytest.mark.parametrize("evidence", [(), ("--evidence",)])
def test_a_template_is_no_source_and_the_table_shows_the_doubt(run, flags, evidence):
    Path("in.csv").write_text("body\nPlease send a catalogue.\nI am JANE DOE.\n")
    template = "Give the name, such as Jane Doe: {body}"
    run("batch", "in.csv", "out.jsonl", *flags, "--template", template, "--csv", "out.csv", *evidence)
    rows = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert [(row["name"], row["doubtful"]) for row in rows] == [("", "/name"), ("JANE DOE", "")]


def test_ask_and_check_name_what_was_left_out(run, flags):
    Path("text.txt").write_text("Hello")
    asked = run("ask", "Hello", *flags)
    checked = run("check", "-s", "name.json", "--source", "text.txt", input=REPLY)
    for outcome in (asked, checked):
        assert json.loads(outcome.stdout) == {"name": None}
        assert 'Doubtful: /name, where ["Jane Doe"] was left out.' in outcome.stderr
